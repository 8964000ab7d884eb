"""Ops that read or change the elements at given positions. As on a CPU, none may be negative.

An op that changes a variable gives the new value: in a frozen graph a constant stands there.
"""

from collections.abc import Callable
from typing import Literal, TypeAlias

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.formats.importing.rules import forward
from dl4py.formats.tensorflow import rule
from dl4py.formats.tensorflow.rules.operands import constant
from dl4py.formats.tensorflow.rules.shapes import fill
from dl4py.graph import Value, known_size
from dl4py.graph.usage import TABLE
from dl4py.library.indices import checked_coordinates, checked_rows, entries
from dl4py.library.integers import integer
from dl4py.library.rules import indexing
from dl4py.library.rules.scatter import SCATTERS, Scatter
from dl4py.ops import elementwise
from dl4py.ops.scattering import GatherND, within_range
from dl4py.ops.searching import nonzero
from dl4py.ops.shape import stack

Policy: TypeAlias = Literal["", "DEFAULT", "ERROR", "IGNORE"]
"""What to do about coordinates that are outside the tensor."""


@rule("Gather", form="lookup", roles=TABLE)
def gather(x: Value, indices: Value, *, validate_indices: bool = True) -> Value:
    return ops.gather(x, checked_rows(indices, x), 0)


@rule("GatherV2", form="lookup", roles=TABLE)
def gather_v2(x: Value, indices: Value, along: Value, *, batch_dims: int = 0) -> Value:
    axis = x.type.axis(integer(along, "the axis"))
    indices = checked_rows(indices, x, axis)
    if not (batch := batch_dims + indices.rank if batch_dims < 0 else batch_dims):
        return ops.gather(x, indices, axis)
    if not 0 < batch <= min(axis, indices.rank):
        raise ShapeError(f"expected at most {min(axis, indices.rank)} batch axes, found {batch}")
    picked = GatherND(batch)(ops.move_axis(x, axis, batch), ops.unsqueeze(indices, -1))
    for skipped in range(axis - batch):
        picked = ops.move_axis(picked, indices.rank + skipped, batch + skipped)
    return picked


def _are_inside(indices: Value, x: Value) -> Value:
    limits = ops.slice_axis(ops.shape_of(x), 0, stop=known_size(indices, -1))
    inside = ops.logical_and(ops.greater_equal(indices, 0), ops.less(indices, limits))
    return ops.reduce("min", inside, [-1])


@rule("GatherNd")
def gather_nd(x: Value, indices: Value, *, bad_indices_policy: Policy = "") -> Value:
    if bad_indices_policy != "IGNORE":
        return indexing.gather_nd(x, indices)
    inside = _are_inside(indices := ops.cast(indices, "int64"), x)
    picked = GatherND()(x, ops.where(ops.unsqueeze(inside, -1), indices, 0))
    inside = ops.unsqueeze(inside, *range(inside.rank, picked.rank))
    return ops.where(inside, picked, constant(0, x))


def _at_rows(scatter: Scatter) -> Callable[[Value, Value, Value], Value]:
    def apply(x: Value, indices: Value, updates: Value) -> Value:
        if updates.rank == 0:
            updates = ops.expand(updates, [*ops.sizes(indices), *ops.sizes(x)[1:]])
        return scatter(x, ops.unsqueeze(checked_rows(indices, x), -1), updates)

    return apply


def _at_coordinates(scatter: Scatter) -> Callable[..., Value]:
    def apply(
        x: Value, indices: Value, updates: Value, *, bad_indices_policy: Policy = ""
    ) -> Value:
        indices = ops.cast(ops.unsqueeze(indices, -1) if indices.rank == 1 else indices, "int64")
        if bad_indices_policy == "IGNORE":
            kept = nonzero(_are_inside(indices, x))
            indices, updates = GatherND()(indices, kept), GatherND()(updates, kept)
        return scatter(x, checked_coordinates(indices, x), updates)

    return apply


def _enter_for_variables(kind: str, scatter: Scatter) -> None:
    locks = kind == "Update"

    @rule(f"Scatter{kind}")
    def at_rows(x: Value, indices: Value, updates: Value, *, use_locking: bool = locks) -> Value:
        return _at_rows(scatter)(x, indices, updates)

    def at_coordinates(
        x: Value,
        indices: Value,
        updates: Value,
        *,
        use_locking: bool = locks,
        bad_indices_policy: Policy = "",
    ) -> Value:
        return _at_coordinates(scatter)(x, indices, updates, bad_indices_policy=bad_indices_policy)

    if kind not in ("Mul", "Div"):
        rule(f"ScatterNd{kind}")(at_coordinates)


for _kind, _scatter in SCATTERS.items():
    _enter_for_variables(_kind.title(), _scatter)
for _kind in ("Update", "Add", "Sub", "Max", "Min"):
    rule(f"TensorScatter{_kind}")(_at_coordinates(SCATTERS[_kind.lower()]))
for _kind in ("Update", "Add", "Sub"):
    rule(f"Inplace{_kind}")(_at_rows(SCATTERS[_kind.lower()]))
_add_at = rule("ScatterNdNonAliasingAdd")(_at_coordinates(SCATTERS["add"]))


@rule("ScatterNd", gives=1)
def scatter_nd(
    indices: Value, updates: Value, shape: Value, *, bad_indices_policy: Policy = ""
) -> Value:
    zeros = fill(shape, constant(0, updates))
    return _add_at(zeros, indices, updates, bad_indices_policy=bad_indices_policy)


@rule("SparseTensorDenseAdd", gives=1)
def sparse_tensor_dense_add(indices: Value, values: Value, shape: Value, dense: Value) -> Value:
    return _add_at(dense, indices, values)


@rule("SparseToDense", gives=2)
def sparse_to_dense(
    indices: Value, shape: Value, values: Value, default: Value, *, validate_indices: bool = True
) -> Value:
    indices = ops.unsqueeze(indices, *range(indices.rank, 2))
    values = ops.expand(values, [ops.size(indices, 0)])
    return _at_coordinates(SCATTERS["update"])(fill(shape, default), indices, values)


@rule("UnravelIndex")
def unravel_index(indices: Value, shape: Value) -> Value:
    rest = within_range(indices, ops.reduce("prod", ops.cast(shape, "int64")))
    coordinates = []
    for size in reversed(entries(shape, "the sizes")):
        coordinates.append(elementwise.floor_mod(rest, size))
        rest = elementwise.floor_div(rest, size)
    return ops.cast(stack(coordinates[::-1], 0), indices.dtype)


rule("InvertPermutation")(forward(indexing.invert_permutation))
