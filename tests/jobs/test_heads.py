import warnings

import numpy as np
import pytest
from support.small_models import onnx_model, run_onnx

import dl4py
from dl4py import ConfigurationError, DataError, nn
from dl4py.jobs.head import find_cut, find_cuts
from dl4py.jobs.models import type_at

Y = np.arange(30) % 3


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def finetune(*arguments, **options):
    return dl4py.finetune(*arguments, epochs=1, held_out=0, progress=False, **options)


@pytest.fixture
def graph(tmp_path):
    def made(nodes, inputs, **arrays):
        inputs = inputs if isinstance(inputs, dict) else {"x": ("float32", [None, *inputs])}
        return dl4py.load(onnx_model(tmp_path / "m.onnx", nodes, inputs, ["y"], arrays))

    return made


@pytest.mark.parametrize(
    ("shape", "nodes", "format"),
    [
        ((3, 8), [("Relu", "c", "y")], "NCW"),
        ((3, 8), [("MaxPool", "c", "y", {"kernel_shape": [3]})], "NCW"),
        ((3, 8), [("InstanceNormalization", "c g g", "y")], "NCW"),
        ((3, 8), [("Transpose", "c", "y", {"perm": [0, 2, 1]})], "NWC"),
        (
            (3, 8),
            [("Reshape", "c groups", "r"), ("Relu", "r", "s"), ("Reshape", "s s3", "y")],
            "NCW",
        ),
        ((3, 8, 8), [("Relu", "c", "y")], "NCHW"),
        ((3, 8, 8), [("Transpose", "c", "t", {"perm": [0, 2, 3, 1]}), ("Relu", "t", "y")], "NHWC"),
    ],
)
def test_the_channel_axis_is_traced(graph, shape, nodes, format):
    arrays = {"w": normal(6, 3, *[1] * len(shape[1:])), "g": normal(6)}
    model = graph([("Conv", "x w", "c"), *nodes], shape, **arrays, groups=[0, 2, -1], s3=[0, 6, 8])
    assert (type_at(model, "y").size, type_at(model, "y").format) == (6, format)


@pytest.mark.parametrize("shift", [0, 5])
def test_features_that_differ_only_by_rounding_are_refused(graph, shift):
    nodes = [("Conv", "x w", "c"), ("InstanceNormalization", "c g b", "y")]
    model = graph(nodes, (3, 8), w=normal(6, 3, 1), g=np.ones(6), b=np.ones(6) * shift)
    with pytest.raises(DataError, match=r"same features.*cut="):
        finetune(model, (normal(30, 3, 8), Y))


def test_a_feature_that_differs_only_by_rounding_gets_no_weight(graph):
    x = np.stack([Y * 1e-3, 1e4 + normal(30) * 1e-3], axis=1).astype("float32")
    tuned = finetune(graph([("Relu", "x", "y")], (2,)), (x, Y), learning_rate=0)
    assert not tuned._variables["head_W"][1].any()
    assert tuned.output(x).argmax(1).tolist() == Y.tolist()


def encoder(graph, mask, padding, mixes=True):
    """Each token gets the sum of the real ones."""
    nodes = [
        ("Gather", "table ids", "tokens"),
        ("Not" if padding else "Identity", mask, "real"),
        ("Cast", "real", "floats", {"to": 1}),
        ("Unsqueeze", "floats two", "column"),
        ("Mul", "tokens column", "kept"),
        ("ReduceSum", "kept one", "sum") if mixes else ("Relu", "kept", "sum"),
        ("Add", "tokens sum", "y"),
    ]
    inputs = {"ids": ("int64", [None, None]), mask: ("bool", [None, None])}
    return graph(nodes, inputs, table=normal(5, 6), one=[1], two=[2])


@pytest.mark.parametrize("padding", [False, True])
@pytest.mark.parametrize("mask", ["padding_mask", "attention_mask", "m"])
def test_a_trial_finds_the_value_that_marks_padding(graph, mask, padding, tmp_path):
    real = np.arange(5) < np.arange(30)[:, None] % 2 + 2
    x = {"ids": np.where(real, Y[:, None], 3), mask: real != padding}
    source = encoder(graph, mask, padding)
    before = list(source._graph.values)
    found = finetune(source, (x, Y), out=tmp_path / "out.onnx").output(x)["head"]
    assert found.argmax(1).tolist() == Y.tolist()
    [other] = run_onnx(tmp_path / "out.onnx", x | {"ids": x["ids"] + ~real})
    np.testing.assert_allclose(other, found, atol=1e-5)
    assert list(source._graph.values) == before


def test_a_mask_that_no_trial_explains_is_not_passed_over(graph):
    ids, mask = np.tile(Y[:, None], 4), np.ones((30, 4), bool)
    with pytest.raises(ConfigurationError, match="'padding_mask' marks padding"):
        finetune(
            encoder(graph, "padding_mask", True, False), ({"ids": ids, "padding_mask": mask}, Y)
        )
    with pytest.warns(UserWarning, match="averages all steps"):
        finetune(encoder(graph, "mask", True, False), ({"ids": ids, "mask": mask}, Y))


WEIGHTS = {"w": (normal(4, 2) * 30).astype("int8"), "scale": [0.1, 0.2], "step": 0.1}
DYNAMIC = [
    ("DynamicQuantizeLinear", "h", "q s z"),
    ("Mul", "s scale", "scales"),
    ("MatMulInteger", "q w z", "product"),
    ("Cast", "product", "floats", {"to": 1}),
    ("Mul", "floats scales", "logits"),
]
STATIC = [("DequantizeLinear", "w step", "matrix"), ("MatMul", "h matrix", "logits")]


@pytest.mark.parametrize("head", [DYNAMIC, STATIC])
def test_a_quantised_head_is_replaced(graph, head):
    model = graph([("Relu", "x", "h"), *head, ("Softmax", "logits", "y")], (4,), **WEIGHTS)
    assert find_cut(model) == "h"
    x = np.eye(4, dtype="float32")[Y]
    assert finetune(model, (x, Y)).output(x).argmax(1).tolist() == Y.tolist()


def test_a_quantised_head_on_integers_is_refused(graph):
    nodes = [
        ("QuantizeLinear", "x step", "q"),
        ("Transpose", "q", "h", {"perm": [0, 1]}),
        ("MatMulInteger", "h w", "product"),
        ("Cast", "product", "y", {"to": 1}),
    ]
    with pytest.raises(ConfigurationError, match=r"takes 'h'.*before it was quantised"):
        find_cut(graph(nodes, (4,), **WEIGHTS))


def test_no_head_goes_on_probabilities_unasked(graph):
    nodes = [("Relu", "x", "h"), ("MatMul", "h w", "a"), ("Add", "a h", "b"), ("Softmax", "b", "y")]
    model, data = graph(nodes, (4,), w=normal(4, 4)), (normal(30, 4), Y)
    with pytest.raises(ConfigurationError, match=r"softmax.*cut=, such as 'h'"):
        finetune(model, data)
    assert finetune(model, data, cut="y").class_names == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("kernel", "end", "cut"),
    [
        ((1000, 6, 1, 1), "Identity", "h"),
        ((4, 6, 1, 1), "Identity", "h"),
        ((9, 6, 3, 3), "Softmax", "h"),
        ((9, 6, 1, 1), "Identity", "y"),
        ((4, 6, 3, 3), "Identity", "y"),
    ],
)
def test_a_convolutional_classifier_is_told_from_a_pooled_body(graph, kernel, end, cut):
    nodes = [("Conv", "x v", "h"), ("Conv", "h w", "c"), ("Relu", "c", "r")]
    nodes += [("GlobalAveragePool", "r", "p"), ("Flatten", "p", "f"), (end, "f", "y")]
    model = graph(nodes, (3, 5, 4), v=normal(6, 3, 1, 1), w=normal(*kernel))
    assert find_cut(model) == cut
    x = normal(30, 3, 5, 4) / 9 + np.eye(3)[Y, :, None, None]
    assert finetune(model, (x, Y)).output(x).argmax(1).tolist() == Y.tolist()


def test_two_averaged_heads_give_way_to_one_on_both_tokens(graph):
    nodes = [("MatMul", "x body", "tokens")]
    for token in "ab":
        nodes += [("Gather", f"tokens at_{token}", token, {"axis": 1})]
        nodes += [("Gemm", f"{token} w_{token} bias", f"scores_{token}")]
    nodes += [("Add", "scores_a scores_b", "sum"), ("Div", "sum two", "y")]
    heads = {"w_a": normal(6, 2), "w_b": -normal(6, 2), "bias": normal(2), "two": 2.0}
    model = graph(nodes, (3, 4), body=normal(4, 6), at_a=0, at_b=1, **heads)
    assert find_cuts(model) == ["a", "b"]
    x = np.zeros((30, 3, 4), "float32")
    x[Y == 1, 0], x[Y == 2, 1] = 1, 1  # neither token alone tells all classes
    assert finetune(model, (x, Y)).output(x).argmax(1).tolist() == Y.tolist()


@pytest.mark.parametrize("padding", ["same", "valid"])
def test_a_mask_that_keras_ends_still_keeps_the_padding_out(padding, tmp_path):
    import keras

    embedding, conv = keras.layers.Embedding(5, 6, mask_zero=True), keras.layers.Conv1D
    layers = [keras.Input((None,), dtype="int32"), embedding, conv(4, 3, padding=padding)]
    with warnings.catch_warnings(action="ignore"):
        keras.Sequential(layers).save(source := tmp_path / "m.keras")
    ids = np.where(np.arange(6) < np.arange(30)[:, None] % 2 + 3, Y[:, None] + 1, 0)
    if padding == "valid":
        with pytest.raises(ConfigurationError, match=f"ends at '{embedding.name}'"):
            finetune(source, (ids, Y))
        return
    tuned = finetune(source, (ids, Y), out=tmp_path / "out.onnx")
    [longer] = run_onnx(
        tmp_path / "out.onnx", {tuned.inputs[0]: np.pad(ids, [(0, 0), (0, 9)]).astype("float32")}
    )
    np.testing.assert_allclose(longer, tuned.output(ids), atol=1e-5)
    assert longer.argmax(1).tolist() == Y.tolist()


def test_a_scope_is_cut_at_its_result():
    sd = dl4py.SameDiff()
    x = sd.placeholder("x", (None, 4))
    with sd.name_scope("body"):
        x = x @ sd.var("a", normal(4, 5)) @ sd.var("b", normal(5, 6))
    sd.set_outputs(x @ sd.var("c", normal(6, 7)) @ sd.var("d", normal(7, 2)))
    assert finetune(sd, (normal(30, 4), Y), cut="body")._variables["head_W"].shape == (6, 3)


def test_a_networks_scope_is_cut_at_its_last_layer():
    builder = nn.GraphBuilder().add_input("x", nn.InputType.feed_forward(4))
    for name, source, sizes in ("body.a", "x", (4, 5)), ("body.b", "body.a", (5, 6)):
        builder.add_layer(name, nn.DenseLayer(n_in=sizes[0], n_out=sizes[1]), source)
    builder.add_layer("side.a", nn.DenseLayer(n_out=2), "body.b")
    builder.add_layer("side.b", nn.DenseLayer(n_out=2), "body.b")
    builder.add_vertex("both", nn.MergeVertex(), "side.a", "side.b")
    net, data = builder.set_outputs("both").build(), (normal(30, 4), Y)
    assert finetune(net, data, cut="body")._variables["head_W"].shape == (6, 3)
    with pytest.raises(ConfigurationError, match=r"ends in.*side.a.*side.b"):
        finetune(net, data, cut="side")


def test_a_torch_module_is_to_be_exported():
    import torch

    with pytest.raises(ConfigurationError, match=r"found a Linear.*torch.onnx.export"):
        finetune(torch.nn.Linear(4, 2), (normal(30, 4), Y))
