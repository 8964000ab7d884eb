"""The loop kernels on each layout that chooses one of them, beside the interpreter."""

import itertools
import math

import numpy as np
import pytest
from support.oracle import check, executor, needs_kernels, normal

from dl4py import ops
from dl4py.compiler import passes
from dl4py.compiler.fusion import Fused
from dl4py.graph import Graph, Type
from dl4py.ops.cross_entropy import SoftmaxCrossEntropy
from dl4py.ops.layer_norm import LayerNorm
from dl4py.runtime import Executor, Variables

pytestmark = needs_kernels


def run(build, x):
    graph = Graph()
    y = build(graph.placeholder("x", Type(x.dtype.name, x.shape)))
    return Executor(graph, Variables()).run({"x": x}, [y.name])[y.name].numpy()


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64", "bool"])
def test_transposing_copies_keep_every_bit(dtype):
    for sizes in itertools.product([2, 3, 4, 7, 16, 37, 300], repeat=2):
        bits = np.random.default_rng(sizes).integers(2**32, size=(2, *sizes), dtype="uint32")
        x = bits.view(dtype) if "32" in dtype else (bits * np.int64(-7) * (bits % 2)).astype(dtype)
        found = run(lambda x: ops.reshape(ops.transpose(x, [0, 2, 1]), [-1]), x)
        assert found.tobytes() == x.transpose(0, 2, 1).tobytes()


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_copies_of_short_rows_keep_every_bit(dtype):
    for shape in (41, 3, 5, 37, 2), (1, 3, 2, 17, 3), (300, 2, 3, 1, 4), (2, 19, 1, 300, 4):
        bits = np.random.default_rng(shape).integers(2**32, size=shape, dtype="uint32")
        x = bits.view(dtype) if "32" in dtype else (bits * np.int64(-7) * (bits % 2)).astype(dtype)
        found = run(lambda x: ops.reshape(ops.transpose(x, [0, 3, 2, 1, 4]), [-1]), x)
        assert found.tobytes() == x.transpose(0, 3, 2, 1, 4).tobytes()


@pytest.mark.parametrize(
    ("shape", "axis", "kernel"),
    [((300, 5), 1, "abreast"), ((2, 70, 37), 1, "abreast"), ((5, 1100), 1, "rows")],
)
def test_a_softmax_along_any_axis(shape, axis, kernel):
    assert kernel in check(lambda x: ops.softmax(x, axis), x=normal(*shape))


@pytest.mark.parametrize("axes", [(0, 2, 3), (0, 1), (1, 3), (2,), None])
@pytest.mark.parametrize("kind", ["sum", "max"])
def test_reductions_over_scattered_axes(kind, axes):
    ran = check(lambda x: ops.reduce(kind, x * 0.1 + 1, axes), x=normal(3, 5, 40, 70))
    assert "PyTorch" not in ran
    assert kind == "max" or "transpose" not in ran


@pytest.mark.parametrize("shape", [(1, 3_000_000), (3_000_000, 1), (300_000, 10), (1000, 3000)])
def test_long_sums_stay_accurate(shape):
    x = np.full(shape, 0.1, "float32")
    for axes in [0], [1], None:
        expected = x.sum(axes and tuple(axes), "float64")
        found = run(lambda x, axes=axes: ops.reduce("sum", x, axes), x)
        np.testing.assert_allclose(found, expected, rtol=3e-6)


def test_a_value_has_the_same_bits_in_every_pass():
    """Unrounded, the product would be off its row's maximum by enough to overflow."""
    found = run(lambda x: ops.softmax(x * 1.1e12, -1), x := normal(70, 100))
    np.testing.assert_array_equal(found, x == x.max(-1, keepdims=True))


@pytest.mark.parametrize("shape", [(5, 200), (400, 7), (3, 70, 40)])
def test_a_maximum_finds_nan_anywhere(shape):
    x = normal(*shape)
    x.flat[:: x.size // 7] = np.nan
    np.testing.assert_array_equal(run(lambda x: ops.reduce("max", x, [1]), x), x.max(1))


def loops_of(build, **arrays):
    """What each fused loop with a large tensor computes, for the output and all gradients."""
    found, fuse = [], passes.fuse

    def noting(function, stored):
        fuse(function, stored)
        fused = (node.op for node in function.graph.nodes if isinstance(node.op, Fused))
        found.extend(op for op in fused if not op.anchor and math.prod(op.shape) > 4096)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "fuse", noting)
        executor(build, arrays, "float32").gradients({}, "loss", [*arrays])
    assert "PyTorch" not in check(build, **arrays)
    return found


def test_a_residual_and_a_layer_norm_are_one_loop_in_each_pass():
    def build(x, skip, gamma, beta, w):
        return ops.linear(LayerNorm(1e-5)(x + skip, gamma, beta), w)

    vectors = {"gamma": normal(100), "beta": normal(100, seed=1), "w": normal(100, 3)}
    x = normal(3, 30, 100)
    forward, backward = loops_of(build, x=x, skip=x[::-1].copy(), **vectors)
    assert len(forward.formula.stages) == 3
    assert (len(backward.formula.stages), backward.sums) == (2, 2)


def test_a_cross_entropy_and_its_gradient_are_one_loop():
    def build(x):
        labels = x.graph.constant(np.eye(7, 1000), x.dtype)
        return ops.reduce("mean", SoftmaxCrossEntropy(1e-10, True)(labels, x))

    assert sum("exp" in op.label for op in loops_of(build, x=normal(7, 1000))) == 1


def test_the_widest_loop_that_the_fuser_makes():
    """No two of the seven axes merge, so each of the 97 operands has a stride for each."""
    graph, feeds = Graph(), {}

    def operand(n, dtype):
        shape = [4 if n >> axis & 1 else 1 for axis in range(7)]
        values = normal(*shape, seed=len(feeds))
        feeds[name := f"x{len(feeds)}"] = values > -2 if dtype == "bool" else values
        return graph.placeholder(name, Type(dtype, tuple(shape)))

    y = operand(127, "float32")
    for n in range(48):
        y = ops.where(operand(n, "bool"), y, operand(127 - n, "float32"))
    ours, plain = (Executor(graph, Variables(), optimize=x) for x in (True, False))
    np.testing.assert_array_equal(*(x.run(feeds, [y.name])[y.name] for x in (ours, plain)))
