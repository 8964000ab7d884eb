"""What the cases cannot retrace: random draws, and the places where DL4J's training is wrong."""

import numpy as np
import pytest
import scipy
from support.jvm import JavaError

import dl4py
from dl4py import DataSet, nn, train
from dl4py.errors import PortabilityWarning, UnsupportedError

NO_WORKSPACES = "org.deeplearning4j.nn.workspace.LayerWorkspaceMgr.noWorkspaces()"
RNG = np.random.default_rng(0)
DATA = DataSet(RNG.normal(size=(3, 4)), np.eye(2)[[0, 1, 1]])
BY_EPOCH = train.MapSchedule({0: 0.1, 2: 0.7}, schedule_type="epoch")


def network(*layers, inputs=4, **settings):
    layers = layers or [nn.DenseLayer(n_out=5), nn.OutputLayer(n_out=2)]
    inputs = nn.InputType.feed_forward(inputs) if isinstance(inputs, int) else inputs
    settings = {"updater": train.Sgd(), "dtype": "float64"} | settings
    return nn.MultiLayerNetwork(layers, input_type=inputs, **settings)


def java_network(jvm, settings):
    return jvm.build(
        f"new NeuralNetConfiguration.Builder().dataType(DataType.DOUBLE){settings}.list()"
        ".layer(new OutputLayer.Builder().nIn(4).nOut(2).build()).build()"
    )


def training_settings(net):
    names = "updater", "dropout", "weight_noise", "constraints"
    return [getattr(layer, name, None) for layer in net.layers.values() for name in names]


def across(jvm, ours, tmp_path, warning=None):
    path = tmp_path / "model.zip"
    if warning:
        with pytest.warns(PortabilityWarning, match=warning):
            dl4py.save(ours, path)
    else:
        dl4py.save(ours, path)
    assert training_settings(dl4py.load(path)) == training_settings(ours)
    return jvm.load(path)


def in_third_epoch(ours):
    ours.training_state.clock = ours.training_state.clock._replace(epoch=2)
    return ours


def assert_same_distribution(ours, theirs):
    """Rounded, since DL4J draws with float32's precision and a spike must not split in two."""
    samples = (np.round(x.ravel(), 4) for x in (ours, theirs))
    assert scipy.stats.ks_2samp(*samples).statistic < 0.025  # 20,000 draws stay under 0.02
    assert np.mean(ours == 0) == pytest.approx(np.mean(theirs == 0), abs=0.02)
    assert ours.mean() == pytest.approx(theirs.mean(), abs=0.05 * theirs.std())
    assert ours.var() == pytest.approx(theirs.var(), rel=0.06)


@pytest.mark.parametrize("value", [0.7, BY_EPOCH], ids=["fixed", "scheduled"])
@pytest.mark.parametrize(
    "noise",
    [
        lambda value: nn.Dropout(keep=value),
        lambda value: nn.SpatialDropout(keep=value),
        lambda value: nn.AlphaDropout(keep=value, alpha=1.2, lambda_=0.8),
        nn.GaussianDropout,
        nn.GaussianNoise,
    ],
    ids=["plain", "spatial", "alpha", "gaussian_dropout", "gaussian_noise"],
)
def test_dropout_draws_as_dl4j_does(jvm, tmp_path, noise, value):
    x = np.full((200, 100, 3), 1.5)
    layers = nn.DropoutLayer(dropout=noise(value)), nn.RnnOutputLayer(n_out=2)
    ours = in_third_epoch(network(*layers, inputs=nn.InputType.recurrent(100, 3)))
    theirs = across(jvm, ours, tmp_path).evaluate(
        "model.getLayer(0).conf().getLayer().getIDropout()"
        f".applyDropout(arrays[0], arrays[0].ulike(), 0, 2, {NO_WORKSPACES})",
        x,
    )
    found = ours.output(x, ["0"], train=True)["0"]
    assert_same_distribution(found, theirs)
    assert np.ptp(found, axis=2).any() == np.ptp(theirs, axis=2).any()
    np.testing.assert_array_equal(ours.output(x, ["0"])["0"], x)


@pytest.mark.parametrize(
    "noise",
    [
        nn.DropConnect(keep=0.7),
        nn.DropConnect(keep=BY_EPOCH),
        nn.WeightNoise(nn.NormalDistribution(0.2, 0.5)),
        nn.WeightNoise(nn.UniformDistribution(0.5, 2), additive=False),
        nn.WeightNoise(nn.TruncatedNormalDistribution(0.2, 0.5)),
    ],
    ids=["drop_connect", "scheduled", "normal", "uniform", "truncated"],
)
def test_weight_noise_draws_as_dl4j_does(jvm, tmp_path, noise):
    layer = nn.DenseLayer(n_out=200, activation="identity", weight_noise=noise)
    ours = in_third_epoch(network(layer, nn.OutputLayer(n_out=2), inputs=100))
    ours.set_param("0_W", np.full((100, 200), 1.5))
    theirs = across(jvm, ours, tmp_path).evaluate(
        "((BaseLayer) model.getLayer(0).conf().getLayer()).getWeightNoise()"
        f'.getParameter(model.getLayer(0), "W", 0, 2, true, {NO_WORKSPACES})'
    )
    assert_same_distribution(ours.output(np.eye(100), ["0"], train=True)["0"], theirs)
    assert (ours.output(np.eye(100), ["0"])["0"] == 1.5).all()


def test_dl4j_predicts_with_noise_on_biases(jvm, tmp_path):
    ours = network(weight_noise=nn.WeightNoise(nn.NormalDistribution(), apply_to_bias=True))
    theirs = across(jvm, ours, tmp_path, "predictions will be random")
    assert not np.allclose(theirs.output(DATA.features), theirs.output(DATA.features))
    np.testing.assert_array_equal(ours.output(DATA.features), network().output(DATA.features))


@pytest.mark.parametrize(
    ("layer", "inputs", "x"),
    [
        (nn.EmbeddingLayer(n_in=3, n_out=4), 1, [[2.0]]),
        (
            nn.Convolution1DLayer(n_out=4, kernel_size=2),
            nn.InputType.recurrent(3, 5),
            np.ones((1, 3, 5)),
        ),
    ],
    ids=["embedding", "convolution_1d"],
)
def test_dl4j_forgets_weight_noise_in_some_layers(jvm, tmp_path, layer, inputs, x):
    ours = network(layer, inputs=inputs, weight_noise=nn.WeightNoise(nn.NormalDistribution()))
    theirs = across(jvm, ours, tmp_path).evaluate("model.output(arrays[0], true)", np.array(x))
    np.testing.assert_allclose(theirs, ours.output(x), rtol=1e-6)
    assert not np.allclose(theirs, ours.output(x, train=True))


def test_dl4j_drops_rows_of_channels_last_images(jvm):
    theirs = jvm.evaluate(
        "new SpatialDropout(0.5)"
        f".applyDropout(arrays[0], arrays[0].ulike(), 0, 0, {NO_WORKSPACES})",
        x := np.ones((6, 5, 4, 3)),
    )
    inputs = nn.InputType.convolutional(5, 4, 3, format="NHWC")
    ours = network(nn.DropoutLayer(dropout=nn.SpatialDropout(keep=0.5)), inputs=inputs)
    assert not np.ptp(theirs, axis=(2, 3)).any()
    assert not np.ptp(ours.output(x, train=True), axis=(1, 2)).any()


@pytest.mark.parametrize(
    ("schedule", "java"),
    [
        (
            train.CycleSchedule(0.1, 0.9, 14, 3, 0.5, schedule_type="epoch"),
            "CycleSchedule(ScheduleType.EPOCH, 0.1, 0.9, 14, 3, 0.5)",
        ),
        (train.StepSchedule(1, 0.5, 0.1), "StepSchedule(ScheduleType.ITERATION, 1, 0.5, 0.1)"),
        (
            train.SigmoidSchedule(1, -90, 10),
            "SigmoidSchedule(ScheduleType.ITERATION, 1, -90, 10)",
        ),
        (
            train.RampSchedule(BY_EPOCH, 9),
            "RampSchedule(new MapSchedule(ScheduleType.EPOCH, Map.of(0, 0.1, 2, 0.7)), 9)",
        ),
    ],
    ids=["cycle", "step", "sigmoid", "ramp"],
)
def test_schedules_over_a_long_run(jvm, schedule, java):
    theirs = jvm.evaluate(
        f"return Nd4j.createFromArray(java.util.stream.IntStream.range(0, 64)"
        f".mapToDouble(i -> new {java}.valueAt(i, i / 2)).toArray());"
    )
    ours = [schedule.value_at(i, i // 2) for i in range(64)]
    np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-300)


def test_dl4j_reads_a_poly_schedule_as_growing(jvm, tmp_path):
    ours = network(updater=train.Sgd(train.PolySchedule(0.1, 2, 4)))
    ours.fit([DATA] * 2, progress=False)
    assert ours.get_learning_rate(0) == pytest.approx(0.1 * 0.5**2)
    theirs = across(jvm, ours, tmp_path, "PolySchedule grows")
    assert theirs.evaluate("model.getLearningRate(0)") == pytest.approx(0.1 * 1.5**2)
    assert training_settings(dl4py.load(theirs.save(tmp_path / "back.zip"))) == training_settings(
        ours
    )


def test_dl4j_cannot_store_a_ramp_and_gets_its_base(jvm, tmp_path):
    theirs = java_network(jvm, ".updater(new Sgd(new RampSchedule(new FixedSchedule(0.1), 4)))")
    path = theirs.save(tmp_path / "ramp.zip")
    with pytest.raises(JavaError, match="RampSchedule"):
        jvm.load(path)
    with pytest.raises(UnsupportedError, match="RampSchedule without its settings"):
        dl4py.load(path)
    theirs = across(
        jvm, network(updater=train.Sgd(train.RampSchedule(0.1, 4))), tmp_path, "warm-up"
    )
    assert theirs.evaluate("model.getLearningRate(0)") == 0.1


def test_ada_belief_steps_as_nd4js_kernel_does(jvm):
    ours = network(nn.OutputLayer(n_out=2), updater=train.AdaBelief(0.1, 0.8, 0.6, 0.01))
    for iteration in range(5):
        gradient = np.concatenate([g.ravel("F") for g in ours.gradients(DATA).values()])
        before, (mean, variance) = ours.params(), np.split(ours.updater_state(), 2)
        step, *state = jvm.evaluate(
            "Nd4j.exec(new org.nd4j.linalg.api.ops.impl.updaters.AdaBeliefUpdater("
            f"arrays[0], arrays[2], arrays[1], 0.1, 0.8, 0.6, 0.01, {iteration}));"
            "return Nd4j.stack(0, arrays);",
            *(gradient, mean, variance),
        )
        ours.fit([DATA], progress=False)
        np.testing.assert_allclose(ours.params(), before - step, rtol=1e-6)
        np.testing.assert_allclose(ours.updater_state(), np.concatenate(state), rtol=1e-6)


def test_dl4j_cannot_run_ada_belief_and_gets_adam(jvm, tmp_path):
    theirs = java_network(jvm, ".updater(new AdaBelief())")
    with pytest.raises(JavaError, match=r"AdaBelief\.instantiate"):
        theirs.fit(DATA)
    theirs.evaluate(f'ModelSerializer.writeModel(model, "{tmp_path}/a.zip", false); return 0;')
    ours = dl4py.load(tmp_path / "a.zip")
    assert ours.layers["0"].updater == train.AdaBelief()
    ours.fit([DATA], progress=False)
    theirs = across(jvm, ours, tmp_path, "Adam in place of AdaBelief")
    np.testing.assert_allclose(theirs.output(DATA.features), ours.output(DATA.features))
    np.testing.assert_array_equal(theirs.updater_state(), ours.updater_state())


def test_dl4j_misses_the_norm_at_a_rate_below_one(jvm, tmp_path):
    constraint = nn.MinMaxNormConstraint(1, 2, rate=0.5, dimensions=0, params=["W"])
    ours = network(nn.OutputLayer(n_out=2), updater=train.Sgd(0), constraints=constraint)
    ours.set_param("0_W", np.full((4, 2), 2.0))  # a norm of 4, so half of the way leads to 3
    theirs = across(jvm, ours, tmp_path, "rate below 1")
    ours.fit([DATA], progress=False)
    theirs.fit(DATA)
    np.testing.assert_allclose(np.linalg.norm(ours.param_table()["0_W"], axis=0), 3, rtol=1e-6)
    assert np.linalg.norm(theirs.params()[:4]) > 4


def test_dl4j_loses_small_gradients_in_float16(jvm):
    step = jvm.evaluate(
        "new Adam(0.01).instantiate(Nd4j.zeros(DataType.HALF, 4), true)"
        ".applyUpdater(arrays[0], 0, 0); return arrays[0];",
        np.array([0, 1e-3], "float16"),
    )
    assert not np.isfinite(step).any()


def test_dl4j_clips_the_statistics_of_a_batch_norm_that_learns_nothing(jvm, tmp_path):
    ours = network(
        nn.BatchNormalization(lock_gamma_beta=True),
        nn.OutputLayer(n_out=2),
        gradient_normalization="clip_element_wise_absolute_value",
        gradient_normalization_threshold=1e-4,
    )
    theirs = across(jvm, ours, tmp_path)
    ours.fit([DATA], progress=False)
    theirs.fit(DATA)
    np.testing.assert_allclose(np.abs(theirs.params()[:4]), 1e-4)
    np.testing.assert_allclose(ours.param_table()["0_mean"], 0.1 * DATA.features.mean(axis=0))
