"""precision="bfloat16", against float32 and against torch.autocast."""

import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.cases import each_variant
from support.graphs import placeholder
from support.oracle import needs_kernels
from torch.utils._python_dispatch import TorchDispatchMode
from typer.testing import CliRunner

import dl4py
from dl4py import nn, ops, zoo
from dl4py.cli.app import app
from dl4py.errors import ConfigurationError
from dl4py.graph import Graph
from dl4py.ops.attention import Attention
from dl4py.runtime import Executor, Variables
from dl4py.train import Adam

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(6, 2, 9, 7)).astype("float32"), np.array([0, 2, 1, 1, 0, 2])


def cnn(**options):
    layers = [
        nn.ConvolutionLayer(n_out=5, kernel_size=3, activation="identity", has_bias=False),
        nn.BatchNormalization(use_log_std=False),
        nn.ActivationLayer(activation="relu"),
        nn.ConvolutionLayer(n_out=4, kernel_size=2, activation="tanh"),
        nn.GlobalPoolingLayer(pooling_type="avg"),
        nn.OutputLayer(n_out=3),
    ]
    pictures = nn.InputType.convolutional(9, 7, 2)
    return nn.MultiLayerNetwork(layers, input_type=pictures, updater=Adam(0.02), **options)


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


class Calls(TorchDispatchMode):
    """The names of PyTorch's kernels, with the element type of each first operand."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, kernel, types, arguments=(), options=None):
        first = arguments[0] if arguments else None
        self.seen.append((kernel.overloadpacket.__name__, getattr(first, "dtype", None)))
        return kernel(*arguments, **options or {})


@pytest.fixture
def native(monkeypatch):
    monkeypatch.setattr("dl4py.compiler.precision.cpu_multiplies_bfloat16", lambda: True)


@pytest.mark.usefixtures("native")
def test_a_step_has_the_numbers_of_autocast():
    network = cnn(precision="bfloat16")
    p = {name: torch.tensor(x, requires_grad=True) for name, x in network.param_table().items()}
    with torch.autocast("cpu", torch.bfloat16):
        x = F.conv2d(torch.tensor(X).contiguous(memory_format=torch.channels_last), p["0_W"])
        x = F.batch_norm(x, None, None, p["1_gamma"].ravel(), p["1_beta"].ravel(), training=True)
        x = F.conv2d(x.relu(), p["3_W"], p["3_b"].ravel()).tanh().mean((2, 3))
        loss = F.cross_entropy(torch.addmm(p["5_b"], x, p["5_W"]), torch.tensor(Y))
    loss.backward()
    assert network.score(X, Y, train=True) == pytest.approx(loss.item(), rel=1e-6)
    exact = cnn().gradients(X, Y)
    for name, gradient in network.gradients(X, Y).items():
        assert gradient.dtype == "float32"
        assert distance(gradient, p[name].grad.numpy()) < 1e-3 < distance(gradient, exact[name])


def test_without_the_instructions_it_rounds_in_the_same_places(native, monkeypatch):
    expected, exact = cnn(precision="bfloat16").output(X), cnn().output(X)
    gradients = cnn(precision="bfloat16").gradients(X, Y)
    monkeypatch.setattr("dl4py.compiler.precision.cpu_multiplies_bfloat16", lambda: False)
    emulating = cnn(precision="bfloat16")
    assert distance(emulating.output(X), expected) < distance(exact, expected) / 10
    for name, gradient in emulating.gradients(X, Y).items():
        assert distance(gradient, gradients[name]) < 0.02


@pytest.mark.usefixtures("native")
@needs_kernels
def test_casts_between_neighbours_cancel_and_weights_are_cast_once():
    network = cnn(precision="bfloat16")
    network.output(X)
    with Calls() as calls:
        network.output(X)
    casts = [dtype for name, dtype in calls.seen if name == "_to_copy"]
    assert casts == [torch.float32, torch.bfloat16]  # in and out
    assert ("_softmax", torch.bfloat16) not in calls.seen


@pytest.mark.usefixtures("native")
def test_a_depthwise_convolution_stays_float32_on_a_cpu():
    def output(**options):
        layers = [nn.DepthwiseConvolution2D(kernel_size=3)]
        pictures = nn.InputType.convolutional(9, 7, 2)
        return nn.MultiLayerNetwork(layers, input_type=pictures, **options).output(X)

    np.testing.assert_array_equal(output(precision="bfloat16"), output())


def test_training_follows_float32_and_keeps_all_state_in_it():
    narrow, wide = cnn(precision="bfloat16"), cnn()
    narrow.output(X)  # the weights that this casts must not outlive their values
    scores = [network.fit(X, Y, epochs=20, progress=False).scores for network in (narrow, wide)]
    assert scores[0] != scores[1]
    np.testing.assert_allclose(*scores, atol=0.02)
    arrays = narrow.output(X), narrow.updater_state(), *narrow.param_table().values()
    assert {x.dtype.name for x in arrays} == {"float32"}
    assert distance(narrow.output(X), wide.output(X)) < 0.05
    assert distance(narrow.param_table()["1_var"], wide.param_table()["1_var"]) < 0.02


@each_variant(lambda variant: not (variant.case.random or variant.channels_last or variant.masked))
@pytest.mark.sweep
def test_every_layer_runs_and_stays_near_float32(variant):
    network = variant.network("float32")
    data = variant.data(network)
    score, gradients = network.score(data), network.gradients(data)
    network.precision = "bfloat16"
    assert network.score(data) == pytest.approx(score, rel=0.03, abs=0.01)
    found = network.gradients(data)
    flat = (np.concatenate([x[name].ravel() for name in gradients]) for x in (found, gradients))
    assert distance(*flat) < 0.3


def test_the_least_float32_still_masks_like_a_finite_number():
    graph, shape = Graph(), (2, 3, 4, 5)
    x = placeholder(graph, "x", *shape, dtype="float32")
    bias = np.zeros((2, 1, 1, 4), "float32")
    bias[0], bias[1, ..., 2:] = np.finfo("float32").min, -np.inf
    ops.named(Attention(0.4)(x, x, x, bias), "y")
    feeds = {"x": np.random.default_rng(1).normal(size=shape)}
    wide, narrow = (
        Executor(graph, Variables(precision=name)).run(feeds, ["y"])["y"].numpy()
        for name in ("float32", "bfloat16")
    )
    assert 0 < distance(narrow, wide) < 0.01


def test_copies_keep_the_precision_and_files_do_not(tmp_path):
    network = cnn(precision="bfloat16")
    copies = [
        pickle.loads(pickle.dumps(network)),
        network.to_computation_graph(),
        dl4py.TransferLearning(network).build(),
    ]
    dl4py.save(network, path := tmp_path / "model.zip")
    for one in *copies, dl4py.load(path, precision="bfloat16"):
        assert one.precision == "bfloat16"
        np.testing.assert_array_equal(one.output(X), network.output(X))
    graph = network.to_samediff()
    assert graph.precision == dl4py.TransferLearning(graph).build().precision == "bfloat16"
    network.precision = "float32"
    np.testing.assert_array_equal(dl4py.load(path).output(X), network.output(X))
    assert not np.array_equal(copies[0].output(X), network.output(X))


def test_every_way_to_make_a_model_takes_it():
    builder = nn.GraphBuilder(precision="bfloat16").add_input("x")
    builder.add_layer("y", nn.OutputLayer(n_in=2, n_out=3), "x").set_outputs("y")
    for make in dl4py.SameDiff, zoo.LeNet, zoo.MobileNetV1:
        assert make(precision="bfloat16").precision == builder.build().precision == "bfloat16"
    with pytest.raises(ConfigurationError, match="'tf32' or 'bfloat16', found 'float16'"):
        cnn().precision = "float16"


def test_the_command_line_takes_it(tmp_path):
    dl4py.save(cnn(), model := tmp_path / "model.zip")
    np.savez(data := tmp_path / "data.npz", x=np.tile(X, (4, 1, 1, 1)), y=np.tile(Y, 4))
    np.save(rows := tmp_path / "rows.npy", X)

    def run(precision, *arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "--precision", precision])
        assert result.exit_code == 0, result.output
        return result.output

    predict = "predict", model, rows, "--json"
    assert run("bfloat16", *predict) != run("float32", *predict)
    assert "ccuracy" in run("bfloat16", "evaluate", model, data)
    for name in "bfloat16", "float32":
        run(name, "finetune", model, data, "-o", tmp_path / f"{name}.zip", "--held-out", 0)
    narrow, wide = (dl4py.load(tmp_path / f"{x}.zip").params() for x in ("bfloat16", "float32"))
    assert 0 < distance(narrow, wide) < 0.1
