"""What files spell out becomes one op, with the values and gradients of the plain plan."""

import math
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from support.graphs import placeholder

import dl4py
from dl4py import ops
from dl4py.compiler.simplify.planner import needed_nodes, plan
from dl4py.graph import Graph, Type
from dl4py.ops import formulas
from dl4py.ops.deconvolution import ConvTranspose
from dl4py.ops.einsum import Einsum
from dl4py.ops.elementwise import (
    Cast,
    erf,
    erfc,
    is_nan,
    maximum,
    minimum,
    relu6,
    rsqrt,
    softplus,
    sqrt,
)
from dl4py.ops.layer_norm import LayerNorm
from dl4py.ops.normalization import MovingAverage
from dl4py.ops.passthrough import stop_gradient
from dl4py.ops.record import distinct
from dl4py.ops.scattering import GatherND
from dl4py.ops.shape import squeeze
from dl4py.runtime import Executor, Variables, to_numpy


class Case(NamedTuple):
    build: Any
    shapes: list
    steps: str | None
    """The ops that the first input passes through; None if they must stay as they were written."""


X, ROOT = (2, 3, 7, 5), math.sqrt(2 / math.pi)


def mean(x, axis=-1):
    return ops.reduce("mean", x, [axis], keep_dims=True)


def last(x):
    return ops.move_axis(x, 1, -1)


def first(x):
    return ops.move_axis(x, -1, 1)


def activation(build, steps):
    return Case(build, [X], steps)


def norm_of_pytorch(x, gamma, beta, axis=-1, variance_axis=None):
    centred = x - mean(x, axis)
    return centred / sqrt(mean(centred**2, variance_axis or axis) + 1e-3) * gamma + beta


def norm_of_tensorflow(x, gamma, beta):
    centred = x - stop_gradient(centre := mean(x))
    scale = rsqrt(mean(centred * centred) + 1e-3) * gamma
    return x * scale + (beta - centre * scale)


def norm_of_keras(x, gamma, beta):
    centred = x - stop_gradient(centre := mean(x))
    variance = maximum(mean(centred * centred) - mean(centred) ** 2, 0)
    return (x - centre) * (rsqrt(variance + 1e-3) * gamma) + beta


def norm_with_a_detached_mean(x):
    centred = x - stop_gradient(mean(x))
    return centred * rsqrt(mean(centred * centred) + 1e-3)


def attention(q, k, v, bias=None, axis=-1):
    scores = q @ ops.move_axis(k, 2, 3) / 2.5
    return ops.softmax(bias + scores if bias else scores, axis) @ v


def attention_of_keras(q, k, v):
    weights = ops.softmax(Einsum("BTNH,BSNH->BNTS")(q, k) * 0.4, -1)
    return Einsum("BNTS,BSNH->BTNH")(weights, v)


def constant(array, like):
    return like.graph.constant(np.asarray(array), like.dtype)


def attending(scores=lambda s: s, weights=lambda p: p, keys=lambda k: ops.move_axis(k, -1, -2)):
    """Attention with changes to its scores, to its weights, or to how the keys are transposed."""
    return lambda q, k, v: weights(ops.softmax(scores(q @ keys(k) * 0.4), -1)) @ v


def attention_case(steps="Attention", **changes):
    return Case(attending(**changes), QKV, steps)


def guarded(p):
    return ops.where(is_nan(p), 0, p)


def keys_of_dynamo(k):
    return ops.reshape(ops.move_axis(ops.reshape(k, [-1, 11, 5]), 1, 2), [2, 3, 5, 11]) * 0.7


def attention_of_onnx(q, k, v):
    bias = ops.expand(constant(np.where(REAL, 0, -np.inf), q), [2, 1, 7, 11])
    is_empty = ops.equal(ops.reduce("max", bias, [3], keep_dims=True), -np.inf)
    return attending(lambda s: s + bias, lambda p: ops.where(is_empty, 0, p))(q, k, v)


def masked_between_reshapes(s):
    return ops.reshape(ops.reshape(s, [2, 3, 7, 11]) + constant(-1e4 * ~REAL, s), [6, 7, 11])


def heads_of_timm(x, w):
    parts = ops.transpose(ops.reshape(x @ w, [2, 7, 3, 4, 2]), [2, 0, 3, 1, 4])
    return squeeze(ops.slice_axis(parts, 0, 1, 2), 0)


def norm_by_batch_norm(x, gamma, beta):
    ones = np.ones(14, x.dtype)
    y, *_ = ops.BatchNormTraining(1e-3).outputs(ops.reshape(x, [1, 14, 5, 1]), ones, 0 * ones)
    return ops.reshape(y, [2, 7, 5]) * gamma + beta


def group_norm_by_sums(x):
    def average(y):
        return ops.reduce("sum", y, [1, 3], keep_dims=True) / np.full((2, 1, 7, 1), 15, x.dtype)

    centred = x - average(x)
    return centred * rsqrt(average(centred * centred) + 1e-3)


def group_norm_of_pytorch(x):
    groups = LayerNorm(1e-3, axis=2)(ops.reshape(x, [2, 3, -1]), None, None)
    return ops.reshape(groups * np.ones((3, 1), x.dtype) + np.zeros((3, 1), x.dtype), X)


def residual_in_one_dimension(x, w, gamma):
    window = ops.Window((3,), dilation=(2,), padding=((2, 2),))
    y, _, variance = ops.BatchNormTraining(1e-3).outputs(ops.conv(x, w, None, window), gamma, gamma)
    y = ops.concat([ops.relu(y + x), y], 1)
    y = ops.avg_pool(ops.max_pool(ops.pad(y, [(1, 0)]), ops.Window((2,), (2,))), ops.Window((2,)))
    return ops.reduce("mean", y, [-1]) * ops.reduce("sum", variance)


def conv1d_of_tensorflow(x, w, b):
    def layer(y):
        y = last(ops.conv(first(ops.unsqueeze(y, 1)), w, None, ops.Window((1, 3))))
        return ops.tanh(squeeze(y, 1) + b)

    return layer(layer(x))


def grouped(size, groups):
    window = ops.Window(size, (2,) + (1,) * (len(size) - 1), padding="same")
    return lambda x, w, b: ops.conv(x, w, b, window, groups)


def padded_max(before, pads):
    return lambda x: ops.max_pool(ops.pad(before(x), pads), ops.Window((3, 2), (2, 1)))


def squeeze_and_excite(x, w):
    squeezed = ops.reduce("mean", x, [-1, -2], keep_dims=True)
    return ops.sigmoid(ops.conv(squeezed, w, None, ops.Window((1, 1)))) * x


ROWS, QKV = [(2, 7, 5), (5,), (5,)], [X, (2, 3, 11, 5), (2, 3, 11, 4)]
CAUSAL, KEPT = np.tri(7, 11, dtype=bool), distinct(2, 3, 7, 11) > -1
REAL = np.arange(11) < np.reshape([6, 9], (2, 1, 1, 1))
NO_KEYS = np.arange(11) < np.reshape([6, 0], (2, 1, 1, 1))
CASES = {
    "BERT's GELU": activation(lambda x: x * (erf(x / math.sqrt(2)) + 1) * 0.5, "erf_gelu"),
    "ONNX's GELU": activation(formulas.SPELLED_OUT["erf_gelu"], "erf_gelu"),
    "TensorFlow's GELU": activation(lambda x: 0.5 * x * erfc(-x * math.sqrt(0.5)), "erf_gelu"),
    "GELU of a product": activation(
        lambda x: formulas.SPELLED_OUT["erf_gelu"](x * x * 0.3), "mul mul erf_gelu"
    ),
    "GELU in another layout": activation(
        lambda x: formulas.SPELLED_OUT["tanh_gelu"](last(x)), "tanh_gelu Transpose"
    ),
    "GELU with a power": activation(
        lambda x: x * ((1 + ops.tanh(ROOT * (x**3 * 0.044715 + x))) / 2), "tanh_gelu"
    ),
    "DL4J's GELU is another function": activation(formulas.precise_gelu, None),
    "so is one with a rounded constant": activation(lambda x: x * (erf(x / 1.414) + 1) / 2, None),
    "and one with another input": activation(
        lambda x: ops.exp(x) * (erf(x / 2**0.5) + 1) / 2, None
    ),
    "mish": activation(lambda x: x * ops.tanh(softplus(x)), "mish"),
    "a factor of ones": activation(lambda x: np.ones((2, 1, 1, 1), x.dtype) * ops.tanh(x), "tanh"),
    "not all ones": activation(lambda x: ops.tanh(x) * np.array([1, 1, 2, 1, 1], x.dtype), None),
    "ones that add an axis": activation(
        lambda x: ops.tanh(x) * np.ones((4, 1, 1, 1, 1), x.dtype), "tanh Expand"
    ),
    "a constant that adds an axis": activation(
        lambda x: x * (erf(x / 2**0.5) + np.ones([1] * 5, x.dtype)) / 2, None
    ),
    "Keras's hard swish": activation(lambda x: x * (relu6(x + 3) / 6), "hard_swish"),
    "ONNX's hard swish": activation(lambda x: ops.clip(1 / 6 * x + 0.5, 0, 1) * x, "hard_swish"),
    "DL4J's hard sigmoid is flatter": activation(lambda x: x * formulas.hard_sigmoid(x), None),
    "swish backwards": activation(lambda x: ops.sigmoid(x) * x, "swish"),
    "relu, then a cap": activation(lambda x: minimum(6, ops.relu(x)), "relu6"),
    "relu, then a clip": activation(lambda x: ops.clip(ops.relu(x), high=6), "relu6"),
    "a cap, then relu": activation(lambda x: ops.relu(minimum(x, 6)), "relu6"),
    "another cap": activation(lambda x: minimum(ops.relu(x), 5), None),
    "dense": Case(lambda x, w, b: b + x @ w, [(2, 7, 5), (5, 3), (1, 3)], "Linear"),
    "dense, split into heads": Case(
        lambda x, w, b: ops.reshape(x @ w, [2, 7, 3, 4]) + b,
        [(14, 5), (5, 12), (3, 4)],
        "Linear Reshape",
    ),
    "a column is no bias": Case(lambda x, w, b: x @ w + b, [(3, 5), (5, 3), (3, 1)], "Linear add"),
    "nor is a vector across rows": Case(
        lambda x, w, b: ops.reshape(x @ w, [3, 7]) + b, [(7, 5), (5, 3), (7,)], "Linear Reshape add"
    ),
    "PyTorch's layer norm": Case(norm_of_pytorch, ROWS, "LayerNorm"),
    "TensorFlow's layer norm": Case(norm_of_tensorflow, ROWS, "LayerNorm"),
    "Keras's layer norm": Case(norm_of_keras, ROWS, "LayerNorm"),
    "layer norm of channels": Case(
        lambda *x: norm_of_pytorch(*x, axis=1),
        [(2, 7, 5), (7, 1), (7, 1)],
        "Transpose LayerNorm Transpose",
    ),
    "layer norm of pixels": Case(
        lambda x, *rest: norm_of_pytorch(last(x), *rest), [X, (3,), (3,)], "Transpose LayerNorm"
    ),
    "a scale for each step stays outside": Case(
        norm_of_pytorch, [(2, 5, 5), (5, 1), (5,)], "LayerNorm mul add"
    ),
    "a variance along another axis": Case(
        lambda *x: norm_of_pytorch(*x, variance_axis=1),
        ROWS,
        "reduce_mean sub pow reduce_mean add sqrt div mul add",
    ),
    "a detached mean has another gradient": Case(norm_with_a_detached_mean, ROWS[:1], None),
    "attention": Case(attention, QKV, "Attention"),
    "attention with a mask": Case(attention, [*QKV, (2, 1, 1, 11)], "Attention"),
    "attention with a vector": Case(attention, [*QKV, (11,)], "Attention"),
    "attention with scaled queries and keys": Case(
        lambda q, k, v: ops.softmax((q * 0.6) @ (ops.move_axis(k, 2, 3) * 0.7), 3) @ v,
        QKV,
        "Attention",
    ),
    "attention by einsums": Case(
        attention_of_keras,
        [(2, 7, 3, 5), (2, 11, 3, 5), (2, 11, 3, 4)],
        "Transpose Attention Transpose",
    ),
    "a softmax over the queries": Case(lambda *x: attention(*x, axis=2), QKV, None),
    "keys that all heads share": Case(attention, [X, (2, 1, 11, 5), (2, 1, 11, 4)], "Attention"),
    "attention with a guard against NaN": attention_case(weights=guarded),
    "attention with keys transposed at rank 3": attention_case(keys=keys_of_dynamo),
    "attention with a cast to its own type": attention_case(weights=lambda p: Cast(p.dtype)(p)),
    "ONNX's attention": Case(attention_of_onnx, QKV, "Attention"),
    "causal attention": attention_case(scores=lambda s: ops.where(~CAUSAL, -np.inf, s)),
    "attention with a filled sequence": attention_case(scores=lambda s: ops.where(NO_KEYS, s, -9)),
    "attention with a fill, then a bias": attention_case(
        scores=lambda s: (ops.where(CAUSAL, s, -2) - constant(2.0 * NO_KEYS, s)) / 3
    ),
    "attention with a bias, then two fills": attention_case(
        scores=lambda s: ops.where(REAL, ops.where(CAUSAL, s + constant(KEPT, s), -2), 1)
    ),
    "attention with ONNX's dropout": attention_case(
        "Attention mul", weights=lambda p: ops.where(KEPT, guarded(p) / 0.9, 0)
    ),
    "attention with our dropout": Case(
        lambda q, k, v, noise: (
            attending(weights=lambda p: p * (ops.cast(ops.less(noise, 0.5), p.dtype) / 0.9))(
                q, k, v
            )
            * ops.reduce("mean", noise)
        ),
        [*QKV, (2, 3, 7, 11)],
        "Attention mul mul",
    ),
    "attention at rank 3": Case(
        attending(masked_between_reshapes),
        [(6, 7, 5), (6, 11, 5), (6, 11, 4)],
        "Reshape Attention Reshape",
    ),
    "attention at rank 5": Case(
        attending(lambda s: ops.where(CAUSAL, s + constant(distinct(3, 1, 1, 11), s), -1)),
        [(2, 3, 6, 7, 5), (2, 3, 1, 11, 5), (3, 1, 11, 4)],
        "Reshape Attention Reshape",
    ),
    "attention with transposed scores": Case(
        lambda q, k, v: ops.softmax(ops.move_axis(k @ ops.move_axis(q, 2, 3), 2, 3), -1) @ v,
        QKV,
        "Attention",
    ),
    "weights that are filled with another number": attention_case(
        "MatMul mul Softmax Where MatMul", weights=lambda p: ops.where(KEPT, p, 0.1)
    ),
    "a negative scale": attention_case("MatMul mul mul Softmax MatMul", scores=lambda s: -s),
    "dense on flattened rows": Case(
        lambda x, w, b: ops.reshape(ops.linear(ops.reshape(x, [-1, 5]), w, b), [2, 7, -1]),
        [(2, 7, 5), (5, 3), (3,)],
        "Linear",
    ),
    "dense with a transposed weight": Case(
        lambda x, w, b: x @ ops.move_axis(w, 0, 1) + b, [(2, 7, 5), (3, 5), (3,)], "Linear"
    ),
    "dense into heads by an einsum": Case(
        lambda x, w, b: Einsum("abc,cde->abde")(x, w) + b,
        [(2, 7, 5), (5, 3, 4), (3, 4)],
        "Linear Reshape",
    ),
    "dense from heads by an einsum": Case(
        Einsum("abcd,dec->eab"), [X, (5, 4, 7)], "Reshape Linear Transpose"
    ),
    "an einsum that broadcasts": Case(Einsum("ab,bc->ac"), [(2, 1), (5, 3)], None),
    "an einsum that sums one operand": Case(Einsum("ab,bc->a"), [(2, 5), (5, 3)], None),
    "one third of a fused projection": Case(
        heads_of_timm, [(2, 7, 5), (5, 24)], "Linear Slice Reshape Transpose"
    ),
    "a slice inside a split axis": activation(
        lambda x: ops.slice_axis(ops.reshape(x, [3, 2, 35]), 1, 1), None
    ),
    "one of the stacked": activation(
        lambda x: ops.gather(
            ops.concat([ops.unsqueeze(f(x), 1) for f in (erf, ops.tanh)], 1), -1, 1
        ),
        "tanh",
    ),
    "a slice across the stacked": activation(
        lambda x: ops.slice_axis(ops.concat([x, ops.tanh(x)], 1), 1, 2, 4), None
    ),
    "indices that count": activation(lambda x: ops.gather(x, [[2, 3], [4, 5]], 2), "Slice Reshape"),
    "indices that wrap around": activation(lambda x: ops.gather(x, [-1, 0], 2), None),
    "every cell in order": activation(
        lambda x: GatherND()(x, np.argwhere(np.ones((2, 3)))), "Reshape"
    ),
    "every cell, out of order": activation(
        lambda x: GatherND()(x, np.argwhere(np.ones((2, 3)))[::-1].copy()), None
    ),
    "a condition that always holds": activation(
        lambda x: ops.where(np.ones((7, 1), bool), ops.tanh(x) / 1, erf(x)), "tanh"
    ),
    "dropout of nothing": activation(
        lambda x: ops.where(ops.greater_equal(ops.random("uniform", X, x), 0), erf(x), 0), "erf"
    ),
    "an expansion that broadcasting does": Case(
        lambda x, y: ops.tanh(ops.expand(x, X)) + y, [(3, 1, 5), X], "tanh add"
    ),
    "no padding": activation(lambda x: ops.pad(erf(x), [(0, 0)]), "erf"),
    "an average with no past": activation(
        lambda x: MovingAverage(0.0)(np.zeros(5, x.dtype), erf(x)), "erf"
    ),
    "RMS norm": activation(
        lambda x: x * (1 / sqrt(mean(x * x) + 1e-3)), "mul reduce_mean add rsqrt mul"
    ),
    "TensorFlow's fused layer norm": Case(norm_by_batch_norm, ROWS, "LayerNorm"),
    "TensorFlow's group norm": activation(group_norm_by_sums, "Transpose LayerNorm Transpose"),
    "PyTorch's group norm": activation(group_norm_of_pytorch, "Reshape LayerNorm Reshape"),
    "a 1-D network": Case(
        residual_in_one_dimension,
        [(2, 3, 11), (3, 3, 3), (3,)],
        "Reshape Conv BatchNormTraining Reshape add relu Concat Pad MaxPool AvgPool "
        "reduce_mean reduce_sum mul",
    ),
    "TensorFlow's 1-D convolutions": Case(
        conv1d_of_tensorflow,
        [(2, 7, 3), (3, 3, 1, 3), (3,)],
        "Reshape Transpose Conv tanh Conv tanh Transpose Reshape",
    ),
    "a transposed 1-D convolution": Case(
        lambda x, w, b: ConvTranspose(ops.Window((3,), (2,), padding="same"))(x, w, None) + b,
        [(2, 3, 7), (3, 4, 3), (4, 1)],
        "Reshape ConvTranspose Reshape",
    ),
    "depthwise": Case(grouped((3, 2), 3), [X, (3, 1, 3, 2), (3,)], "DepthwiseConv"),
    "depthwise, multiplied": Case(
        grouped((3,), 5), [(2, 5, 7), (10, 1, 3), (10,)], "Reshape DepthwiseConv Reshape"
    ),
    "a padded channels-last input": Case(
        lambda x, w: ops.conv(
            first(ops.pad(x, [(1, 2), (0, 1), (0, 0)])), w, None, ops.Window((3, 2))
        ),
        [X, (4, 5, 3, 2)],
        "Transpose Conv",
    ),
    "wider groups": Case(grouped((3, 2), 2), [(3, 4, 7, 5), (6, 2, 3, 2), (6,)], None),
    "a global average": Case(
        lambda x: ops.reshape(ops.avg_pool(x, ops.Window((7, 5))), [2, 3]), [X], "reduce_mean"
    ),
    "a padded average": Case(
        lambda x: ops.avg_pool(x, ops.Window((7, 5), padding="same")), [X], None
    ),
    "squeeze and excite": Case(
        squeeze_and_excite, [X, (3, 3, 1, 1)], "reduce_mean Reshape Conv sigmoid mul"
    ),
    "zeros around a relu": Case(padded_max(ops.relu, [(1, 2), (1, 0)]), [X], "relu MaxPool"),
    "zeros that can win": Case(padded_max(ops.tanh, [(1, 2), (1, 0)]), [X], None),
    "a window of only zeros": Case(padded_max(ops.relu, [(3, 0), (0, 0)]), [X], None),
    "unit axes before a reshape": Case(
        lambda x: ops.reshape(last(x), [6]), [(2, 3, 1, 1)], "Reshape"
    ),
}


def built(build, arrays, dtype):
    graph = Graph()
    feeds = {f"x{i}": array.astype(dtype) for i, array in enumerate(arrays)}
    return build(*(placeholder(graph, k, *x.shape, dtype=dtype) for k, x in feeds.items())), feeds


def steps_of(y, feeds, **options):
    types = {name: Type(x.dtype.name, x.shape) for name, x in feeds.items()}
    # Planned as a body is, a gradient may pass through any input.
    function = plan(y.graph, types, [y.name], training=True, is_body=True, **options)
    reached, labels = {function.graph[function.parameters[0]]}, []
    for node in needed_nodes(function.graph, [function.graph[function.results[0]]]):
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
            labels.append(node.op.label)
    return " ".join(labels)


def results(build, arrays, dtype, optimize):
    """The output, and the gradient for each input."""
    y, feeds = built(build, arrays, dtype)
    loss = ops.reduce("sum", y * distinct(*y.shape).astype(dtype))
    executor = Executor(y.graph, Variables(), optimize=optimize)
    found = executor.gradients(feeds, loss.name, list(feeds), [y.name])
    return [to_numpy(x) for x in (found.outputs[y.name], *found.gradients.values())]


def inputs_of(case):
    random = np.random.default_rng(0)
    x, *others = (random.normal(size=shape).astype("float32") for shape in case.shapes)
    return [3 * x, *others]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CASES)
def test_the_plan(name, dtype):
    y, feeds = built(CASES[name].build, inputs_of(CASES[name]), dtype)
    assert steps_of(y, feeds) == (CASES[name].steps or steps_of(y, feeds, optimize=False))


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    build, arrays = CASES[name].build, inputs_of(CASES[name])
    planned, plain = (results(build, arrays, "float64", optimize) for optimize in (True, False))
    for found, expected in zip(planned, plain, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-10, strict=True)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.steps])
def test_a_large_mean_costs_no_more_digits_than_in_the_plain_plan(name):
    build, (x, *others) = CASES[name].build, inputs_of(CASES[name])
    arrays = [x + 300, *others]
    exact = results(build, arrays, "float64", optimize=False)
    planned, plain = (results(build, arrays, "float32", optimize) for optimize in (True, False))
    for found, rounded, expected in zip(planned, plain, exact, strict=True):
        # Rounding an input near 300 moves it by 1.5e-5.
        allowed = 4 * np.abs(rounded - expected).max() + 1.5e-5 * max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(found, expected, rtol=0, atol=allowed)


@pytest.mark.parametrize("penalty", [-1e9, np.finfo("float32").min, -np.inf])
def test_attention_to_a_sequence_that_is_all_padding(penalty):
    def masked(q, k, v):
        real = np.arange(11) < np.reshape([6, 0], (2, 1, 1, 1))
        return attention(q, k, v, q.graph.constant(np.where(real, 0, penalty), "float32"))

    arrays = inputs_of(Case(masked, [X, (2, 3, 11, 5), (2, 3, 11, 5)], None))
    planned, plain = (results(masked, arrays, "float32", optimize) for optimize in (True, False))
    y, feeds = built(masked, arrays, "float32")
    [inferred] = Executor(y.graph, Variables()).run(feeds, [y.name]).values()
    for found, expected in zip([to_numpy(inferred), *planned], [plain[0], *plain], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def planned_and_plain(build, arrays, dtype):
    y, feeds = built(build, arrays, dtype)
    return [
        to_numpy(Executor(y.graph, Variables(), optimize=optimize).run(feeds, [y.name])[y.name])
        for optimize in (True, False)
    ]


@pytest.mark.parametrize("spoiled", range(3), ids=["query", "key", "value"])
@pytest.mark.parametrize("guard", [guarded, lambda p: p], ids=["guarded", "unguarded"])
@pytest.mark.parametrize("fill", [False, True])
def test_attention_with_a_nan_and_a_query_without_keys(fill, guard, spoiled):
    def masked(s):
        return (
            ops.where(NO_KEYS, s, -np.inf)
            if fill
            else s + constant(np.where(NO_KEYS, 0, -np.inf), s)
        )

    arrays = inputs_of(attention_case())
    arrays[spoiled][0, 1, 6, 2] = np.nan
    planned, plain = planned_and_plain(attending(masked, guard), arrays, "float64")
    np.testing.assert_allclose(planned, plain, rtol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_random_chains_of_views(seed):
    random = np.random.default_rng(seed)

    def view(x):
        axis, sizes = int(random.integers(x.rank)), list(x.shape)
        match random.integers(6):
            case 0 | 1:
                return ops.transpose(x, random.permutation(x.rank).tolist())
            case 2:
                return ops.reshape(x, [*sizes[:axis], -1, *sizes[axis + 2 :]])
            case 3:
                part = int(random.choice([n for n in range(1, 7) if sizes[axis] % n == 0]))
                return ops.reshape(x, [*sizes[:axis], part, -1, *sizes[axis + 1 :]])
            case 4 if x.rank > 1:
                return ops.gather(x, int(random.integers(sizes[axis])), axis)
        return ops.slice_axis(x, axis, int(random.integers(sizes[axis])))

    for _ in range(50):
        chain = partial(reduce, lambda x, _: view(x), range(6))
        np.testing.assert_array_equal(
            *planned_and_plain(chain, [distinct(4, 1, 6, 3)], "float64"), strict=True
        )


@pytest.mark.parametrize("name", ["BERT's GELU", "GELU with a power", "Keras's hard swish"])
def test_extreme_inputs(name):
    x = np.resize([np.inf, -np.inf, np.nan, 3e37, -3e37, 40, -40, 0], X)
    planned, plain = planned_and_plain(CASES[name].build, [x], "float32")
    np.testing.assert_allclose(planned, plain, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", ["BERT's GELU", "dense", "PyTorch's layer norm", "depthwise"])
def test_an_export_keeps_what_was_written(name):
    y, feeds = built(CASES[name].build, inputs_of(CASES[name]), "float32")
    assert steps_of(y, feeds, keep_sources=True) == steps_of(y, feeds, optimize=False)


class Attending(torch.nn.Module):
    """Attention in three of PyTorch's spellings."""

    def __init__(self):
        super().__init__()
        self.heads = torch.nn.MultiheadAttention(12, 3, batch_first=True)

    def forward(self, x):
        real = x[..., 0] > -1
        x = self.heads(x, x, x, key_padding_mask=~real)[0]
        x = x.reshape(2, 7, 3, 4).transpose(1, 2)
        x = torch.nn.functional.scaled_dot_product_attention(x, x.sin(), x, real[:, None, None])
        scores = (x @ x.transpose(2, 3) / 2).masked_fill(torch.ones(7, 7).tril() == 0, -1e4)
        return scores.softmax(-1) @ x


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_attention_as_pytorch_exports_it(tmp_path):
    torch.manual_seed(0)
    module, x = Attending().eval(), torch.randn(2, 7, 12)
    torch.onnx.export(module, (x,), tmp_path / "m.onnx", input_names=["x"], dynamo=False)
    model, feeds = dl4py.load(tmp_path / "m.onnx"), {"x": x.numpy()}
    [name] = model.outputs
    steps = steps_of(model._graph[name], feeds).split()
    assert steps.count("Attention") == 3
    assert {"MatMul", "Softmax", "is_nan", "Gather"}.isdisjoint(steps)
    np.testing.assert_allclose(model.output(feeds, [name])[name], module(x).detach(), atol=1e-6)
