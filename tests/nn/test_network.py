import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.graphs import central_differences

import dl4py
from dl4py import ConfigurationError, DataError, ShapeError, nn
from dl4py.train import Adam, NoOp, StepSchedule

RNG = np.random.default_rng(0)
NCHW = RNG.normal(size=(4, 3, 7, 5))
CLASSES = np.array([0, 1, 1, 0])


def cnn(format="NCHW", **settings):
    layers = [
        nn.ConvolutionLayer(n_out=6, kernel_size=(3, 2), name="conv"),
        nn.ConvolutionLayer(n_out=4, kernel_size=2, dropout=nn.Dropout(keep=0.6)),
        nn.GlobalPoolingLayer(pooling_type="avg"),
        nn.OutputLayer(n_out=2),
    ]
    images = nn.InputType.convolutional(7, 5, 3, format=format)
    return nn.MultiLayerNetwork(layers, input_type=images, activation="tanh", **settings)


def test_dropout_on_a_convolution_is_the_same_in_both_layouts():
    first, last = cnn("NCHW", dtype="float64"), cnn("NHWC", dtype="float64")
    nhwc = NCHW.transpose(0, 2, 3, 1)
    dropped = first.output(NCHW, ["1"], train=True)["1"]
    assert not np.allclose(dropped, first.output(NCHW, ["1"])["1"])
    np.testing.assert_allclose(
        last.output(nhwc, ["1"], train=True)["1"], dropped.transpose(0, 2, 3, 1)
    )

    def loss(weights):
        last.set_param("conv_W", weights)
        return last.score(nhwc, CLASSES, train=True)

    gradient = last.gradients(nhwc, CLASSES)["conv_W"]
    np.testing.assert_allclose(gradient, first.gradients(NCHW, CLASSES)["conv_W"], atol=1e-12)
    np.testing.assert_allclose(
        gradient, central_differences(loss, last.param_table()["conv_W"]), atol=1e-8
    )


@pytest.mark.parametrize("call", ["output", "fit", "evaluate", "score"])
def test_the_wrong_layout_is_named_before_any_arithmetic(call, monkeypatch):
    net = cnn("NHWC")
    monkeypatch.setattr(torch, "convolution", None)
    with pytest.raises(ShapeError) as raised:
        getattr(net, call)(*[NCHW, CLASSES][: 1 if call == "output" else 2])
    for part in "'input'", "[batch, 7, 5, 3]", "[4, 3, 7, 5]", "NCHW", "x.transpose(0, 2, 3, 1)":
        assert part in str(raised.value)


def test_a_missing_batch_axis_is_named():
    with pytest.raises(ShapeError, match="batch axis seems to be missing"):
        cnn().output(NCHW[0])


def test_any_view_or_type_of_an_array_gives_the_same_and_is_left_alone():
    net, x = cnn(), NCHW.astype("float32")
    expected = net.output(x)
    read_only = x.copy()
    read_only.flags.writeable = False
    for given in np.asfortranarray(x), x[::-1].copy()[::-1], x.astype(">f4"), x.tolist(), read_only:
        np.testing.assert_allclose(net.output(given), expected, rtol=1e-5)
    table, kept = net.param_table(), expected.copy()
    weights = net.output({}, ["conv_W"])["conv_W"]
    net.fit(x, CLASSES, progress=False)
    np.testing.assert_equal((x, expected, weights), (NCHW.astype("float32"), kept, table["conv_W"]))


def test_threads_share_a_model():
    net = cnn()
    batches = [NCHW[: 1 + i % 4] + i for i in range(32)]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(net.output, batches))
    for batch, output in zip(batches, found, strict=True):
        np.testing.assert_allclose(output, net.output(batch), rtol=1e-5)


def test_parameters_go_by_layer_name_or_index_and_flatten_as_in_dl4j():
    net = cnn()
    net.set_params(np.arange(net.num_params()))
    table = net.param_table()
    assert list(table) == ["conv_b", "conv_W", "1_b", "1_W", "3_W", "3_b"]
    assert table["conv_W"][0, 0, 0].tolist() == [6, 7]
    assert np.diff(table["3_W"][:, 0]).tolist() == [1, 1, 1]
    with pytest.raises(ShapeError, match=f"{net.num_params()} parameters, but 3 were given"):
        net.set_params([1, 2, 3])


def test_feed_forward_gives_every_layer_in_the_networks_layout():
    values = cnn("NHWC").feed_forward(NCHW.transpose(0, 2, 3, 1))
    shapes = [(4, 7, 5, 3), (4, 5, 4, 6), (4, 4, 3, 4), (4, 4), (4, 2)]
    assert [(k, v.shape) for k, v in values.items()] == [
        *zip(["input", "conv", "1", "2", "3"], shapes, strict=True)
    ]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_network_computes_trains_and_saves_in_its_type(dtype, tmp_path):
    net = cnn(dtype=dtype, updater=dl4py.train.Nesterovs(0.1))
    np.testing.assert_allclose(net.output(NCHW), cnn().output(NCHW), atol=2e-3)
    before = net.score(NCHW, CLASSES)
    net.fit(NCHW, CLASSES, epochs=10, progress=False)
    dl4py.save(net, tmp_path / "m.zip")
    loaded = dl4py.load(tmp_path / "m.zip")
    assert loaded.score(NCHW, CLASSES) < before
    assert (
        loaded.output(NCHW).dtype == loaded.params().dtype == loaded.updater_state().dtype == dtype
    )


def test_learning_rates_are_read_and_set_at_the_current_iteration():
    net = cnn(updater=Adam(StepSchedule(0.08, 0.5, 2)))
    net.fit([(NCHW, CLASSES)] * 5, progress=False)
    assert [net.get_learning_rate(layer) for layer in ("conv", 2, -1)] == [0.02, None, 0.02]
    net.set_learning_rate(0.3, layer="conv")
    net.set_learning_rate(StepSchedule(1.0, 0.1, 1, schedule_type="epoch"), layer=3)
    assert [net.get_learning_rate(layer) for layer in ("conv", 1, 3)] == [0.3, 0.02, 0.1]
    assert (net.iteration_count, net.epoch_count) == (5, 1)
    assert cnn(updater=NoOp()).get_learning_rate("conv") is None


def test_every_parameter_keeps_its_moments_when_one_rate_changes(tmp_path):
    def moments(net):
        return {
            name: [part.numpy(force=True).copy() for part in parts]
            for name, parts in net.training_state.updater.items()
        }

    net = cnn(updater=Adam(0.01))
    net.fit([(NCHW, CLASSES)] * 3, progress=False)
    before, one_block = moments(net), net.updater_state()
    net.set_learning_rate(0.5, layer=1)
    dl4py.save(net, tmp_path / "m.zip")
    loaded = dl4py.load(tmp_path / "m.zip")
    assert not np.array_equal(net.updater_state(), one_block)
    np.testing.assert_equal(moments(loaded), before)
    for model in net, loaded:
        model.fit([(NCHW, CLASSES)] * 2, progress=False)
    np.testing.assert_equal(loaded.params(), net.params())


def test_a_graph_made_from_a_list_trains_on_identically():
    net = cnn(updater=Adam(0.01))
    net.fit([(NCHW, CLASSES)] * 2, progress=False)
    graph = net.to_computation_graph()
    assert isinstance(graph, nn.ComputationGraph)
    scores = [model.fit([(NCHW, CLASSES)] * 3, progress=False).scores for model in (graph, net)]
    assert scores[0] == scores[1]


def test_several_inputs_and_outputs_go_by_name():
    graph = (
        nn.GraphBuilder()
        .add_layer("sum", nn.OutputLayer(n_out=1, activation="identity", loss="mse"), "a", "b")
        .add_layer("sign", nn.OutputLayer(n_out=2), "a")
        .add_input("a", nn.InputType.feed_forward(3))
        .add_input("b", nn.InputType.feed_forward(5))
        .set_outputs("sum", "sign")
        .build()
    )
    x, y = {"b": np.ones((4, 5)), "a": NCHW[:, :, 0, 0]}, {"sign": CLASSES, "sum": np.arange(4.0)}
    out = graph.output(x)
    expected = np.mean((out["sum"][:, 0] - y["sum"]) ** 2 - np.log(out["sign"][range(4), CLASSES]))
    assert graph.score(x, y) == pytest.approx(expected)
    assert list(graph.output({"a": x["a"]}, ["sign"])) == ["sign"]
    with pytest.raises(DataError, match="Pass a dict by those names"):
        graph.output([x["a"], x["b"]])
    with pytest.raises(ShapeError, match="must agree on batch, found 3 and 4"):
        graph.output(x | {"b": np.ones((3, 5))})
    with pytest.raises(DataError, match=re.escape("labels for ['sum'] are missing")):
        graph.fit(x, {"sign": CLASSES})


ROWS = {"input_type": nn.InputType.feed_forward(3)}


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: nn.DenseLayer(n_out=2, dropout=0.8), ConfigurationError, "nn.Dropout(keep=0.8)"),
        (lambda: cnn(dropout=0.5), ConfigurationError, "nn.Dropout(rate=0.5)"),
        (lambda: nn.Dropout(keep=0.5, rate=0.5), ConfigurationError, "either keep or rate"),
        (lambda: cnn(updater="adam"), ConfigurationError, "such as Adam(1e-3)"),
        (lambda: cnn(weight_ini="relu"), ConfigurationError, "Did you mean 'weight_init'"),
        (lambda: cnn(device="tpu"), ConfigurationError, "'cpu', 'cuda'"),
        (lambda: cnn(device="cuda:99"), dl4py.UnsupportedError, "not available"),
        (lambda: cnn("NWC"), ConfigurationError, "expected 'NCHW' or 'NHWC'"),
        (
            lambda: nn.MultiLayerNetwork([nn.DenseLayer(n_out=2, activation="rleu")], **ROWS),
            ConfigurationError,
            "layer '0' (DenseLayer): there is no activation 'rleu'. Did you mean",
        ),
        (
            lambda: nn.MultiLayerNetwork([nn.DenseLayer(n_in=4, n_out=2)], **ROWS),
            ShapeError,
            "n_in is 4",
        ),
        (lambda: nn.MultiLayerNetwork([nn.DenseLayer(n_out=2)]), ShapeError, "Give the input type"),
        (
            lambda: nn.MultiLayerNetwork([nn.ConvolutionLayer(n_out=2, kernel_size=1)], **ROWS),
            ShapeError,
            "takes images and is given rows",
        ),
        (
            lambda: (
                nn.GraphBuilder().add_input("x").add_layer("a", nn.DenseLayer(n_out=1), "a").build()
            ),
            ConfigurationError,
            "cycle",
        ),
    ],
)
def test_mistakes_in_a_configuration_are_named(build, error, message):
    with pytest.raises(error, match=re.escape(message)):
        build()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_trains_as_the_cpu_does():
    layers = [
        nn.ConvolutionLayer(n_out=6, kernel_size=2),
        nn.BatchNormalization(),
        nn.OutputLayer(n_out=2),
    ]
    images = nn.InputType.convolutional(7, 5, 3)
    cpu, cuda = (
        nn.MultiLayerNetwork(
            layers, input_type=images, updater=Adam(), dtype="float64", device=device
        )
        for device in ("cpu", "cuda")
    )
    for net in cpu, cuda:
        net.fit(NCHW, CLASSES, epochs=3, progress=False)
    np.testing.assert_allclose(cuda.output(NCHW), cpu.output(NCHW), rtol=1e-6)


def test_rows_may_come_in_the_other_forms_that_dl4j_takes():
    layers = [nn.ConvolutionLayer(n_out=2, kernel_size=2), nn.OutputLayer(n_out=2)]
    flat = nn.MultiLayerNetwork(layers, input_type=nn.InputType.convolutional_flat(7, 5, 3))
    np.testing.assert_equal(flat.output(NCHW), flat.output(NCHW.reshape(4, -1)))
    indices = np.array([[3, 0, 1], [2, 2, 4]])
    sequences = nn.MultiLayerNetwork([nn.EmbeddingSequenceLayer(n_in=5, n_out=4)])
    np.testing.assert_equal(sequences.output(indices[:, None]), sequences.output(indices))
    single = nn.MultiLayerNetwork([nn.EmbeddingLayer(n_in=5, n_out=4)])
    np.testing.assert_equal(single.output(indices[0]), single.output(indices[0, :, None]))


def test_names_that_look_like_dl4js_own_survive_a_zip(tmp_path):
    layers = [nn.DenseLayer(n_out=3, name=name) for name in ("layer0", None, "layer1", "7")]
    net = nn.MultiLayerNetwork(layers, **ROWS)
    dl4py.save(net, tmp_path / "m.zip")
    assert list(dl4py.load(tmp_path / "m.zip").layers) == ["layer0", "1", "layer1", "7"]


def test_a_size_may_be_a_numpy_integer():
    layers = [
        nn.Deconvolution2D(n_out=np.int64(3), kernel_size=3),
        nn.OutputLayer(n_out=np.int32(2)),
    ]
    network = nn.MultiLayerNetwork(layers, input_type=nn.InputType.convolutional(4, 5, 2))
    assert network.output(np.ones((1, 2, 4, 5))).shape == (1, 2)
