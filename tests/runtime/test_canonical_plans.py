"""What files spell out becomes one op, with the values and gradients of the plain plan."""

import math
from typing import Any, NamedTuple

import numpy as np
import pytest
from support.graphs import placeholder

from dl4py import ops
from dl4py.graph import Graph, Type
from dl4py.ops import formulas
from dl4py.ops.einsum import Einsum
from dl4py.ops.elementwise import erf, erfc, maximum, minimum, relu6, rsqrt, sqrt
from dl4py.ops.passthrough import stop_gradient
from dl4py.ops.record import distinct
from dl4py.runtime import Executor, Variables, to_numpy
from dl4py.runtime.planner import needed_nodes, plan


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


def grouped(size, groups):
    window = ops.Window(size, (2,) + (1,) * (len(size) - 1), padding="same")
    return lambda x, w, b: ops.conv(x, w, b, window, groups)


def padded_max(before, pads):
    return lambda x: ops.max_pool(ops.pad(before(x), pads), ops.Window((3, 2), (2, 1)))


def squeeze_and_excite(x, w):
    squeezed = ops.reduce("mean", x, [-1, -2], keep_dims=True)
    return ops.sigmoid(ops.conv(squeezed, w, None, ops.Window((1, 1)))) * x


ROWS, QKV = [(2, 7, 5), (5,), (5,)], [X, (2, 3, 11, 5), (2, 3, 11, 4)]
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
    "a factor of ones": activation(lambda x: np.ones((2, 1, 1, 1), x.dtype) * ops.tanh(x), "tanh"),
    "not all ones": activation(lambda x: ops.tanh(x) * np.array([1, 1, 2, 1, 1], x.dtype), None),
    "ones that add an axis": activation(
        lambda x: ops.tanh(x) * np.ones((4, 1, 1, 1, 1), x.dtype), None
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
    "keys that all heads share": Case(attention, [X, (2, 1, 11, 5), (2, 1, 11, 4)], None),
    "depthwise": Case(grouped((3, 2), 3), [X, (3, 1, 3, 2), (3,)], "DepthwiseConv"),
    "depthwise, multiplied": Case(
        grouped((3,), 5), [(2, 5, 7), (10, 1, 3), (10,)], "DepthwiseConv"
    ),
    "a padded channels-last input": Case(
        lambda x, w: ops.conv(
            first(ops.pad(x, [(1, 2), (0, 1), (0, 0)])), w, None, ops.Window((3, 2))
        ),
        [X, (4, 5, 3, 2)],
        "Transpose Conv",
    ),
    "wider groups": Case(grouped((3,), 2), [(3, 4, 7), (6, 2, 3), (6,)], None),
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


@pytest.mark.parametrize("name", ["BERT's GELU", "GELU with a power", "Keras's hard swish"])
def test_extreme_inputs(name):
    x = np.resize([np.inf, -np.inf, np.nan, 3e37, -3e37, 40, -40, 0], X)
    y, feeds = built(CASES[name].build, [x], "float32")
    planned, plain = (
        to_numpy(Executor(y.graph, Variables(), optimize=optimize).run(feeds, [y.name])[y.name])
        for optimize in (True, False)
    )
    np.testing.assert_allclose(planned, plain, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", ["BERT's GELU", "dense", "PyTorch's layer norm", "depthwise"])
def test_an_export_keeps_what_was_written(name):
    y, feeds = built(CASES[name].build, inputs_of(CASES[name]), "float32")
    assert steps_of(y, feeds, keep_sources=True) == steps_of(y, feeds, optimize=False)
