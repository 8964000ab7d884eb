"""Arithmetic on integers in the table, against PyTorch's."""

import numpy as np
import pytest
import torch
from support.oracle import needs_kernels

from dl4py import ops
from dl4py.errors import DataError
from dl4py.graph import Graph, Type
from dl4py.kernels.integers import RULES
from dl4py.ops.elementwise import Binary, floor_div, trunc_div
from dl4py.ops.recurrent import StepsWithin
from dl4py.ops.reduction import ArgMax, Cumulative
from dl4py.ops.scattering import ScatterElements
from dl4py.ops.searching import TopK
from dl4py.runtime import Executor, Variables
from dl4py.runtime.timing import STOPWATCH, Stopwatch

pytestmark = needs_kernels


def same(build, *arrays):
    """Exactly, and with no call out."""
    graph, feeds = Graph(), {str(n): x for n, x in enumerate(arrays)}
    results = build(
        *(graph.placeholder(name, Type(x.dtype.name, x.shape)) for name, x in feeds.items())
    )
    names = [x.name for x in results]
    token = STOPWATCH.set(stopwatch := Stopwatch())
    try:
        found = Executor(graph, Variables()).run(feeds, names)
    finally:
        STOPWATCH.reset(token)
    assert not any(table.callouts for table in stopwatch.programs)
    for name, x in Executor(graph, Variables(), optimize=False).run(feeds, names).items():
        torch.testing.assert_close(found[name], x, rtol=0, atol=0)


def awkward(dtype):
    limits = np.iinfo(dtype)
    return np.array(
        [limits.min + 1, -(2**24) - 1, -7, -2, -1, 1, 2, 7, 2**24 + 1, limits.max], dtype
    )


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_every_binary_op(dtype):
    rules = [Binary(name) for name in RULES if name in Binary.table]
    same(
        lambda a, b: [op(a, b) for op in rules],
        np.insert(awkward(dtype), 0, 0)[:, None],
        awkward(dtype),
    )


def test_casts_and_choices():
    def build(a, flags):
        chosen = ops.where(flags, ops.absolute(a), 3)
        return [ops.cast(chosen, "int32"), ops.cast(flags, "int64"), ops.cast(a, "bool")]

    same(build, awkward("int64"), np.array([[True], [False]]))


def test_the_least_integer_over_minus_one_wraps_round():
    graph = Graph()
    y = floor_div(*(graph.placeholder(name, Type("int64", ())) for name in "ab"))
    feeds = {"a": np.array(-(2**63)), "b": np.array(-1)}
    assert Executor(graph, Variables()).run(feeds, [y.name])[y.name] == -(2**63)


def test_a_division_by_zero_is_explained():
    with pytest.raises(DataError, match="divided by zero"):
        same(lambda a, b: [trunc_div(a, b)], np.array([4, 5]), np.array([2, 0]))


@pytest.mark.parametrize("axes", [None, [0], [-1, 0], [1]])
def test_reductions(axes):
    def build(x):
        flags = ops.greater(x, 2)
        pairs = ("sum", x), ("min", x), ("max", x), ("min", flags), ("max", flags)
        return [ops.reduce(kind, y, axes) for kind, y in pairs]

    same(build, np.random.default_rng(0).integers(-9, 9, (3, 4, 5), "int32"))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("shape", [(3, 4, 5), (1, 23, 1)])
def test_running_sums_and_products(shape, dtype):
    running = [Cumulative(axis, product) for axis in (0, 1, -1) for product in (False, True)]
    same(lambda x: [op(x) for op in running], np.random.default_rng(0).integers(1, 9, shape, dtype))


def test_argmax_with_ties_and_nans():
    x = np.random.default_rng(0).choice([-np.inf, 0, 0, 1, 1, 2, np.inf, np.nan], (7, 4, 5))
    choices = [ArgMax(axis, smallest) for axis in (0, 1, -1) for smallest in (False, True)]
    same(lambda x: [op(x) for op in choices], x.astype("float32"))


def test_lengths_as_packed_sequences_sort_them():
    def build(lengths, x):
        longest, order = TopK(0).outputs(lengths, [6])
        inverse = ScatterElements(0)(order * 0, order, np.arange(6))
        return [inverse, StepsWithin()(x, longest), *TopK(-1, True).outputs(lengths, [3])]

    same(build, np.array([2, 5, 0, 5, 2, 3], "int32"), np.zeros((6, 5, 2), "float32"))
