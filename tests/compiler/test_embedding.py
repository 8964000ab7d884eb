"""Gathers and their gradients, against the interpreter."""

import numpy as np
import pytest
import torch
from support.oracle import check, executor, needs_kernels, normal

from dl4py import ops
from dl4py.errors import DataError
from dl4py.graph import Graph, Type
from dl4py.ops.lookup import AsIndices
from dl4py.ops.scattering import GatherElements, GatherND
from dl4py.runtime import Executor, Variables

pytestmark = needs_kernels


def indices(size, *shape, dtype="int64"):
    return np.asarray(np.random.default_rng(shape).integers(-size, size, shape), dtype)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((), "int64"), ((41,), "int32"), ((3, 1, 9), "int64")]
)
def test_any_axis_and_memory_order(order, axis, shape, dtype):
    def build(x, at):
        return ops.gather(ops.transpose(x, order), at, axis)

    for x in normal(5, 7, 19), normal(1, 6, 1):
        at = indices(x.shape[order[axis]], *shape, dtype=dtype)
        assert "PyTorch" not in check(build, x=x, at=at)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_table_of_several_tasks_with_gaps(axis):
    def build(x, at):
        return ops.gather(ops.slice_axis(x, 1, 2), at, axis)

    assert "PyTorch" not in check(build, x=normal(701, 93), at=indices([701, 91][axis], 4, 130))


@pytest.mark.parametrize("dtype", ["bool", "int32", "int64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_tables_of_other_types(dtype, axis):
    x, at = (indices(2**62, 5, 7) >> 1).astype(dtype), indices(5, 9)
    x = x & (normal(5, 7) > 0) if dtype == "bool" else x
    graph = Graph()
    table, picks = (graph.placeholder(name, Type.of(a)) for name, a in [("x", x), ("at", at)])
    y = ops.gather(table, picks, axis).name
    found = Executor(graph, Variables()).run({"x": x, "at": at}, [y])[y]
    np.testing.assert_array_equal(found, x.take(at, axis))


@pytest.mark.parametrize(
    ("op", "at"),
    [
        (GatherElements(1), indices(5, 3, 8, 2)),
        (GatherElements(-1), indices(6, 4, 5, 1)),
        (GatherND(), indices(4, 7, 2)),
        (GatherND(), indices(4, 3)),
        (GatherND(1), indices(5, 4, 3, 2)),
        (GatherND(2), indices(5, 4, 5, 1)),
    ],
)
def test_elements_and_coordinates(op, at):
    assert "PyTorch" not in check(lambda x, at: op(x, at), x=normal(4, 5, 6), at=at)


def test_many_elements_with_repeats():
    """As DeBERTa picks its relative positions' scores."""
    x, at = normal(5, 131, 67), indices(67, 5, 131, 90)
    assert "PyTorch" not in check(lambda x, at: GatherElements(-1)(x, at), x=x, at=at)


def test_tied_weights_have_one_gradient():
    def build(table, a, b):
        rows = ops.gather(table, a, 0) * ops.gather(table, b, 0)
        return rows @ ops.transpose(table, (1, 0))

    ran = check(build, table=normal(301, 24), a=indices(301, 3, 11), b=indices(301, 11))
    assert not ran & {"PyTorch", "add"}


def test_a_gradient_that_is_also_asked_for_is_not_added_to():
    def build(table, at):
        return ops.gather(table, at, 0) @ ops.named(ops.transpose(table, (1, 0)), "w")

    arrays = {"table": normal(31, 24), "at": indices(31, 11)}
    found, expected = (
        executor(build, arrays, dtype).gradients({}, "loss", ["table", "w"]).gradients
        for dtype in ("float32", "float64")
    )
    torch.testing.assert_close(found, expected, check_dtype=False, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("dtype", "bad"),
    [
        *(("int64", x) for x in (5, -6, 2**32, -(2**63))),
        ("int32", 2**31 - 1),
        *(("float32", x) for x in (5, -1, 1.5, np.nan, np.inf, 1e30)),
    ],
)
def test_a_bad_index_is_refused(dtype, bad):
    graph = Graph()
    at = graph.placeholder("at", Type(dtype, (3,)))
    table = graph.constant(normal(5, 2))
    y = ops.gather(table, AsIndices(5)(at) if dtype == "float32" else at, 0).name
    model = Executor(graph, Variables())
    with pytest.raises(DataError, match=r"out of bounds|expected whole indices"):
        model.run({"at": np.array([0, bad, 4], dtype)}, [y])
    found = model.run({"at": np.array([0, 2, 4], dtype)}, [y])[y]
    np.testing.assert_array_equal(found, normal(5, 2)[::2])
