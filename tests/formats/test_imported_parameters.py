"""Imported weights have the roles and scopes of the source's parameters, and train as those do."""

import copy
import warnings
from collections import OrderedDict
from functools import partial

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from scipy import fft, signal
from support.freezing import freeze
from support.small_models import keras_norms, onnx_model
from torch import nn

import dl4py
from dl4py.train import Sgd, TrainingConfig

pytestmark = pytest.mark.filterwarnings("ignore::dl4py.errors.PortabilityWarning")

rng = np.random.default_rng(0)
IDS, IMAGES = rng.integers(0, 11, (3, 5)), rng.normal(size=(3, 3, 9, 7)).astype("float32")
ROWS = rng.normal(size=(5, 6)).astype("float32")


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def exported(model, x, path, opset=17, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # this exporter is deprecated, and made most files in use
        names = {"input_names": ["x"], "output_names": ["y"]}
        example = (torch.tensor(x),)
        torch.onnx.export(
            model.eval(), example, path, opset_version=opset, dynamo=False, **names, **options
        )
    return path


def traits(sd):
    return sorted((x.scope, x.role, x.in_batch_norm) for x in sd._parameters() if x.trainable)


def assert_trains_as(model, sd, x, steps=3):
    """Whatever is tied, untied or frozen by mistake shows in the steps after the first."""
    target = rng.normal(size=sd.output(x).shape).astype("float32")
    error = sd["y"] - sd.placeholder("target", target.shape)
    sd.set_loss_variables(sd.mean(error * error))
    sd.training_config = TrainingConfig(updater=Sgd(0.1), features="x", labels="target")
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append(nn.functional.mse_loss(model(torch.tensor(x)), torch.tensor(target)))
        losses[-1].backward()
        optimizer.step()
    scores = sd.fit([(x, target)] * steps, progress=False).scores
    assert scores == pytest.approx([loss.item() for loss in losses], rel=1e-4)
    expected = model(torch.tensor(x)).detach()
    np.testing.assert_allclose(sd["y"].eval({"x": x}), expected, rtol=1e-4, atol=2e-5)


class RmsNorm(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))

    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln, self.fc, self.post = nn.LayerNorm(8), nn.Linear(8, 8), nn.LayerNorm(8)
        nn.init.zeros_(self.fc.bias)

    def forward(self, x):
        return x + self.post(self.fc(self.ln(x)).tanh())


class LanguageModel(nn.Module):
    """With equal biases and norms, a block that is called twice, and a tied output layer."""

    def __init__(self):
        super().__init__()
        self.words, self.blocks = nn.Embedding(11, 8), nn.ModuleList([Block(), Block()])
        self.rms, self.head = RmsNorm(8), nn.Linear(8, 11, bias=False)
        self.head.weight = self.words.weight

    def forward(self, ids):
        first, second = self.blocks
        return self.head(self.rms(second(second(first(self.words(ids))))))


BLOCK = [("fc", "weight"), ("fc", "bias")]
BLOCK += [(norm, role) for norm in ("ln", "post") for role in ("norm_scale", "norm_shift")]
LANGUAGE_MODEL = sorted(
    [(f"blocks.{i}.{scope}", role, False) for i in (0, 1) for scope, role in BLOCK]
    + [("words", "embedding", False), ("rms", "norm_scale", False)]
)


def without_identities(path):
    """As ONNX's optimisers leave a file: the equal parameters are one initializer."""
    model = onnx.load(path)
    sources = {x.output[0]: x.input[0] for x in model.graph.node if x.op_type == "Identity"}
    nodes = [x for x in model.graph.node if x.op_type != "Identity"]
    for node in nodes:
        node.input[:] = [sources.get(name, name) for name in node.input]
    graph = model.graph
    graph.CopyFrom(helper.make_graph(nodes, "merged", graph.input, graph.output, graph.initializer))
    onnx.save(model, path)


@pytest.mark.parametrize("opset", [14, 17], ids=["norms spelled out", "norm ops"])
@pytest.mark.parametrize("optimised", [False, True])
def test_equal_parameters_train_apart_and_tied_ones_together(opset, optimised, tmp_path):
    model = LanguageModel()
    path = exported(model, IDS, tmp_path / "m.onnx", opset)
    if optimised:
        without_identities(path)
    sd = dl4py.load(path)
    assert traits(sd) == LANGUAGE_MODEL
    assert {"blocks.1.fc.bias", "blocks.1.ln.weight", "words.weight"} <= set(sd.variables)
    assert_trains_as(model, sd, IDS)


@pytest.mark.parametrize("opset", [14, 17])
def test_a_second_call_is_told_from_a_module_with_its_name(opset, tmp_path):
    fc, ln = nn.Linear(6, 6), nn.LayerNorm(6)
    layers = OrderedDict(fc=fc, ln=ln, tanh=nn.Tanh(), ln_1=nn.LayerNorm(6))
    model = nn.Sequential(*[nn.Sequential(layers)] * 2)
    sd = dl4py.load(exported(model, ROWS, tmp_path / "m.onnx", opset))
    assert len(traits(sd)) == 6
    assert_trains_as(model, sd, ROWS)


def test_untrained_copies_of_a_layer_train_apart(tmp_path):
    layer, x = nn.Sequential(nn.Linear(6, 6), nn.Tanh()), ROWS[None]
    model = nn.Sequential(layer, copy.deepcopy(layer))
    assert_trains_as(model, dl4py.load(exported(model, x, tmp_path / "m.onnx")), x)


def test_layers_that_share_a_weight_and_a_bias_stay_tied(tmp_path):
    model = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6))
    model[2].weight, model[4].bias = model[0].weight, model[0].bias
    assert_trains_as(model, dl4py.load(exported(model, ROWS, tmp_path / "m.onnx")), ROWS)


def test_without_scopes_a_bias_goes_by_its_weight(tmp_path):
    nodes = [("Gemm", "x v b", "h"), ("Gemm", "h w b", "i"), ("Gemm", "i v b", "y")]
    arrays = {"v": rng.random((6, 6)), "w": rng.random((6, 6)), "b": rng.random(6)}
    sd = dl4py.load(
        onnx_model(tmp_path / "m.onnx", nodes, {"x": ("float32", [5, 6])}, ["y"], arrays)
    )
    assert [sd._graph[name].producer.inputs[2].name for name in "hiy"] == ["b", "b_1", "b"]


@pytest.mark.parametrize("suffix", [".fb", ".onnx"])
def test_our_files_keep_roles_and_scopes(suffix, tmp_path):
    model = LanguageModel()
    sd = dl4py.load(exported(model, IDS, tmp_path / "source.onnx"))
    dl4py.save(sd, path := tmp_path / f"saved{suffix}")
    loaded = dl4py.load(path)
    assert traits(loaded) == LANGUAGE_MODEL
    assert {x.origin.scope for x in loaded._graph.nodes} >= {"blocks.0.fc", "blocks.1.post"}
    assert_trains_as(model, loaded, IDS)


def test_a_network_reopens_from_onnx_with_its_layers_as_scopes(tmp_path):
    layers = [
        dl4py.nn.DenseLayer(n_out=4, name="block.1", activation="relu"),
        dl4py.nn.BatchNormalization(name="norm"),
        dl4py.nn.OutputLayer(n_out=2, name="out"),
    ]
    network = dl4py.nn.MultiLayerNetwork(layers, input_type=dl4py.nn.InputType.feed_forward(6))
    dl4py.save(network, tmp_path / "m.onnx")
    assert traits(dl4py.load(tmp_path / "m.onnx")) == traits(network)


def test_a_convolution_keeps_its_scope_when_a_batch_norm_is_folded_into_it(tmp_path):
    stage = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU())
    model = nn.Sequential(stage, nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.PReLU(4))
    assert traits(dl4py.load(exported(model, IMAGES, tmp_path / "m.onnx"))) == [
        ("0.0", "bias", False),
        ("0.0", "weight", False),
        ("1", "norm_scale", True),
        ("1", "norm_shift", True),
        ("2", "norm_scale", False),
        ("2", "norm_shift", False),
        ("3", "weight", False),
    ]


def test_the_dynamo_exporters_scopes_are_read_from_its_metadata(tmp_path):
    nodes = [("MatMul", "x val_3", "h"), ("MatMul", "h val_12", "y")]
    arrays = {"val_3": rng.random((6, 6)), "val_12": rng.random((6, 2))}
    path = onnx_model(tmp_path / "m.onnx", nodes, {"x": ("float32", [5, 6])}, ["y"], arrays)
    model = onnx.load(path)
    scopes = ["", "body", "body.0.fc", "linear"], ["", "head", "linear_1"]
    for node, names in zip(model.graph.node, scopes, strict=True):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(names))
    onnx.save(model, path)
    assert traits(dl4py.load(path)) == [("body.0.fc", "weight", False), ("head", "weight", False)]


def test_the_instance_norm_inside_a_dynamo_group_norm_does_not_train(tmp_path):
    nodes = [
        ("Reshape", "x groups", "grouped"),
        ("InstanceNormalization", "grouped val_1 val_2", "normal"),
        ("Reshape", "normal channels", "back"),
        ("Mul", "back val_3", "scaled"),
        ("Add", "scaled val_4", "y"),
    ]
    arrays = {"groups": [5, 2, 3], "channels": [5, 6], "val_1": np.ones(2), "val_2": np.zeros(2)}
    arrays |= {"val_3": np.ones(6), "val_4": np.zeros(6)}
    path = onnx_model(tmp_path / "m.onnx", nodes, {"x": ("float32", [5, 6])}, ["y"], arrays)
    model = onnx.load(path)
    for node in model.graph.node:
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'gn', 'group_norm']")
    onnx.save(model, path)
    assert_trains_as(nn.GroupNorm(2, 6), dl4py.load(path), ROWS)


def test_a_frozen_keras_model_has_its_layers_as_scopes(tmp_path):
    frozen = freeze(partial(keras_norms, 5), IDS.astype("int32"), tmp_path / "m.pb")
    sd = dl4py.load(frozen.path)
    assert [*dict.fromkeys(x.scope for x in sd._parameters())] == [
        f"net/{name}" for name in ("words", "batch_norm_like", "lstm", "stats", "dense")
    ]
    assert traits(sd) == sorted(
        [
            ("net/words", "embedding", False),
            ("net/batch_norm_like", "norm_scale", False),
            ("net/batch_norm_like", "norm_shift", False),
            *[("net/lstm", role, False) for role in ("weight", "weight", "bias")],
            ("net/stats", "norm_scale", True),
            ("net/stats", "norm_shift", True),
            ("net/dense", "weight", False),
            ("net/dense", "bias", False),
        ]
    )


def mel_filters(bins, count):
    mels = np.linspace(0, np.log1p(8000 / 700), count + 2)
    corners, hertz = 700 * np.expm1(mels), np.linspace(0, 8000, bins)
    return np.stack([np.interp(hertz, corners[i : i + 3], [0, 1, 0]) for i in range(count)], 1)


class Listener(nn.Module):
    """Fixed matrices before its layers, and a fixed mean and deviation after them."""

    def __init__(self):
        super().__init__()
        waves = (fft.fft(np.eye(32)) * signal.get_window("hann", 32))[:17]
        fixed = {
            "basis": np.concatenate([waves.real, waves.imag])[:, None],
            "mel": mel_filters(17, 8),
            "dct": fft.dct(np.eye(8), norm="ortho"),
            **{name: rng.uniform(1, 2, 8) for name in ("gain", "offset")},
            **{name: rng.uniform(1, 2, 2) for name in ("deviation", "mean")},
        }
        for name, array in fixed.items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32))
        self.fc = nn.Linear(8, 2)

    def forward(self, x):
        real, imaginary = torch.conv1d(x, self.basis, stride=16).transpose(1, 2).chunk(2, -1)
        cepstrum = torch.log1p((real**2 + imaginary**2) @ self.mel) @ self.dct
        return self.fc((cepstrum * self.gain + self.offset).tanh()) * self.deviation + self.mean


def test_filter_banks_and_the_units_of_an_output_do_not_train(tmp_path):
    model, x = Listener(), rng.normal(size=(3, 1, 96)).astype("float32")
    sd = dl4py.load(exported(model, x, tmp_path / "m.onnx"))
    assert traits(sd) == [("fc", "bias", False), ("fc", "weight", False)]
    assert_trains_as(model, sd, x)


class Calibrated(nn.Module):
    def __init__(self, scale, shift):
        super().__init__()
        self.fc, self.names = nn.Linear(6, 2), (scale, shift)
        for name in self.names:
            self.register_parameter(name, nn.Parameter(torch.rand(2) + 1))
        self.register_buffer("deviation", torch.tensor([2.0, 3.0]))
        self.register_buffer("mean", torch.tensor([0.5, 0.3]))

    def forward(self, x):
        scale, shift = map(self.get_parameter, self.names)
        return (self.fc(x) * scale + shift) * self.deviation + self.mean


@pytest.mark.parametrize("names", [("weight", "bias"), ("gamma", "beta"), ("scale", "out_bias")])
def test_a_scale_and_shift_at_the_output_train_if_they_are_named_as_parameters(names, tmp_path):
    model = Calibrated(*names)
    assert_trains_as(model, dl4py.load(exported(model, ROWS, tmp_path / "m.onnx")), ROWS)


@pytest.mark.parametrize(
    "matrix",
    [
        np.eye(9),
        np.arange(81.0).reshape(9, 9),
        np.sin(np.arange(81.0)).reshape(9, 9),
        np.ones((9, 9)),
    ],
)
def test_other_regular_matrices_are_weights(matrix, tmp_path):
    nodes, inputs = [("MatMul", "x w", "y")], {"x": ("float32", [2, 9])}
    sd = dl4py.load(onnx_model(tmp_path / "m.onnx", nodes, inputs, ["y"], {"w": matrix}))
    assert sd["w"].kind == "variable"


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(6, 6), nn.Linear(6, 6)

    def forward(self, x):
        for turn in range(3):
            x = (self.down if turn else self.up)(x).tanh()
        return x


def loop_of_branches(model, path):
    """What Branching computes. Both branches hold a "w" and a "b" of their own."""

    def info(name, dtype=onnx.TensorProto.FLOAT, shape=ROWS.shape):
        return helper.make_tensor_value_info(name, dtype, shape)

    def branch(layer):
        arrays = {"w": layer.weight, "b": layer.bias}
        stored = [numpy_helper.from_array(x.detach().numpy(), name) for name, x in arrays.items()]
        gemm = helper.make_node("Gemm", ["h", "w", "b"], ["z"], transB=1)
        return helper.make_graph([gemm], "branch", [], [info("z")], stored)

    branches = {"then_branch": branch(model.down), "else_branch": branch(model.up)}
    step = [
        helper.make_node("Cast", ["turn"], ["is_later"], to=onnx.TensorProto.BOOL),
        helper.make_node("If", ["is_later"], ["chosen"], **branches),
        helper.make_node("Tanh", ["chosen"], ["next"]),
    ]
    turn, go = info("turn", onnx.TensorProto.INT64, []), info("go", onnx.TensorProto.BOOL, [])
    body = helper.make_graph(step, "step", [turn, go, info("h")], [go, info("next")])
    loop = helper.make_node("Loop", ["turns", "", "x"], ["y"], body=body)
    turns = numpy_helper.from_array(np.array(3), "turns")
    graph = helper.make_graph([loop], "model", [info("x")], [info("y")], [turns])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )
    return path


@pytest.mark.parametrize("suffix", [".fb", ".onnx"])
def test_weights_in_branches_in_a_loop_train_and_are_saved(suffix, tmp_path):
    model = Branching()
    sd = dl4py.load(loop_of_branches(model, tmp_path / "source.onnx"))
    assert_trains_as(model, sd, ROWS)
    sd.set_outputs("y")
    dl4py.save(sd, path := tmp_path / f"trained{suffix}")
    loaded = dl4py.load(path)
    assert traits(loaded) == traits(sd)
    np.testing.assert_allclose(
        loaded["y"].eval({"x": ROWS}), model(torch.tensor(ROWS)).detach(), atol=1e-5
    )


def test_a_graph_that_was_built_by_hand_gets_roles_from_its_ops():
    sd = dl4py.SameDiff()
    table, w = sd.var("a", rng.random((11, 6), "float32")), sd.var("b", ROWS.T)
    b, gain, gamma, beta = (sd.var(name, np.ones(5, "float32")) for name in "cdef")
    mean, variance = (sd.constant(name, np.ones(5, "float32")) for name in "gh")
    x = sd.gather(table, sd.placeholder("ids", (None,), "int32"), 0) @ w + b
    sd.nn.batch_norm(sd.nn.layer_norm(x, gain), mean, variance, gamma, beta)
    assert [(x.name, x.role, x.in_batch_norm) for x in sd._parameters()] == [
        ("a", "embedding", False),
        ("b", "weight", False),
        ("c", "bias", False),
        ("d", "norm_scale", False),
        ("e", "norm_scale", True),
        ("f", "norm_shift", True),
    ]
