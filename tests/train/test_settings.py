"""Updaters, penalties, constraints and noise as a user sets them."""

import pickle

import numpy as np
import pytest

import dl4py
from dl4py import nn, train
from dl4py.errors import ConfigurationError

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(6, 4)), np.array([0, 1, 1, 0, 1, 0])


def network(*hidden, **settings):
    layers = [*(hidden or [nn.DenseLayer(n_out=5)]), nn.OutputLayer(n_out=2)]
    return nn.MultiLayerNetwork(layers, input_type=nn.InputType.feed_forward(4), **settings)


def fitted(net, steps=1, x=X):
    net.fit([(x, Y)] * steps, progress=False)
    return net


@pytest.mark.parametrize(
    "updater",
    [
        *(kind(0.01) for kind in (train.Adam, train.AMSGrad, train.AdaMax, train.AdaBelief)),
        *(kind(0.01) for kind in (train.Nadam, train.RmsProp, train.AdaGrad)),
        train.AdaDelta(),
    ],
    ids=lambda updater: type(updater).__name__,
)
def test_float16_follows_float32_with_tiny_and_zero_gradients(updater):
    x = X * [1, 1, 1e-2, 0]
    half, single = (
        fitted(network(updater=updater, dtype=dtype, l1_bias=1e-5), 3, x)
        for dtype in ("float16", "float32")
    )
    assert half.updater_state().dtype == "float16"
    np.testing.assert_allclose(half.params(), single.params(), atol=0.01)


def test_constraints_pick_parameters_by_group_and_a_layers_own_come_first():
    net = network(
        nn.DenseLayer(n_out=5, constraints=nn.UnitNormConstraint(dimensions=0)),
        nn.DenseLayer(n_out=5, constraints=[]),
        nn.BatchNormalization(),
        bias_init=-1,
        constraints=nn.NonNegativeConstraint(params="all"),
    )
    table = fitted(net).param_table()
    np.testing.assert_allclose(np.linalg.norm(table["0_W"], axis=0), 1, rtol=1e-6)
    negative = {name for name, value in table.items() if value.min() < 0}
    assert negative == {"0_W", "0_b", "1_W", "1_b"}


def test_zero_norms_stay_zero():
    net = network(
        weight_init=nn.WeightInitConstant(0),
        activation="tanh",
        gradient_normalization="renormalize_l2_per_param_type",
        constraints=nn.UnitNormConstraint(dimensions=0),
    )
    assert not fitted(net).param_table()["0_W"].any()


def test_frozen_layers_take_no_constraints_or_noise():
    frozen = nn.FrozenLayerWithBackprop(nn.DenseLayer(n_out=5))
    net = network(
        frozen, constraints=nn.NonNegativeConstraint(), weight_noise=nn.DropConnect(keep=0.5)
    )
    before = net.output(X, ["0"])["0"]
    np.testing.assert_array_equal(fitted(net).output(X, ["0"], train=True)["0"], before)


def test_each_step_draws_new_noise_and_a_schedule_follows_the_clock():
    noise = nn.WeightNoise(nn.TruncatedNormalDistribution())
    scores = network(updater=train.Sgd(0), weight_noise=noise).fit([(X, Y)] * 3, progress=False)
    assert len(set(scores.scores)) == 3
    dropout = nn.Dropout(keep=train.MapSchedule({0: 1, 2: 0.5}))
    net = pickle.loads(pickle.dumps(network(updater=train.Sgd(0), dropout=dropout)))
    first, second, third = net.fit([(X, Y)] * 3, progress=False).scores
    assert first == second != third


def test_fine_tuning_sets_them_all_and_new_penalties_end_the_old():
    settings = {
        "weight_decay": 0.2,
        "gradient_normalization": "clip_l2_per_layer",
        "gradient_normalization_threshold": 0.1,
        "constraints": nn.MaxNormConstraint(0.5, dimensions=0),
        "weight_noise": nn.DropConnect(rate=0.1),
        "dropout": nn.GaussianNoise(0.1),
    }
    source = network(l1=0.1, l2=0.1, l2_bias=0.3)
    tuned = dl4py.TransferLearning(source).fine_tune_configuration(**settings).build()
    expected = network(l2_bias=0.3, **settings)
    np.testing.assert_array_equal(fitted(tuned, 2).params(), fitted(expected, 2).params())


def test_gain_init_is_a_network_setting():
    net = network(nn.DenseLayer(n_out=5, has_layer_norm=True), gain_init=0.5)
    assert (net.param_table()["0_g"] == 0.5).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: train.Adam(beta2=1), r"beta2 is a number in \[0, 1\)"),
        (lambda: train.Nesterovs(momentum="high"), "momentum is a number from 0 up or a schedule"),
        (lambda: train.MapSchedule({1: 0.1}), "start at the key 0"),
        (lambda: train.StepSchedule(1, 0.5, 0), "step must be above 0"),
        (lambda: nn.Dropout(rate=train.FixedSchedule(0.1)), r"Dropout\(keep=schedule\)"),
        (lambda: nn.DropConnect(), r"DropConnect\(keep=0.8\)"),
        (lambda: nn.GaussianDropout(1), r"rate is a number in \[0, 1\)"),
        (lambda: nn.WeightNoise(0.1), "expected a distribution"),
        (lambda: nn.NonNegativeConstraint(params="weight"), "Did you mean 'weights'"),
        (lambda: nn.MinMaxNormConstraint(2, 1), "min <= max"),
        (lambda: network(l2=-1), "layer '0'.*l2 coefficient is a number from 0 up"),
        (lambda: network(weight_noise=0.5), "expected nn.DropConnect"),
        (lambda: network(constraints="max_norm"), "expected a constraint"),
        (lambda: network(gradient_normalization="clip_l2"), "Choose from none, renormalize"),
        (
            lambda: network(constraints=nn.UnitNormConstraint(dimensions=2)),
            "UnitNormConstraint on W: expected dimensions from 0 to 1",
        ),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ConfigurationError, match=message):
        make()


def test_the_cosine_schedule_is_half_a_hann_window_and_is_saved(tmp_path):
    schedule = train.CosineSchedule(0.3, 7)
    found = [schedule.value_at(iteration, 0) for iteration in range(10)]
    np.testing.assert_allclose(found, [*0.3 * np.hanning(15)[7:], 0, 0], atol=1e-12)
    net = nn.MultiLayerNetwork([nn.OutputLayer(n_in=2, n_out=3)], updater=train.Sgd(schedule))
    with pytest.warns(dl4py.PortabilityWarning, match="CosineSchedule's initial value"):
        dl4py.save(net, tmp_path / "m.zip")
    assert dl4py.load(tmp_path / "m.zip").layers["0"].updater == train.Sgd(schedule)
