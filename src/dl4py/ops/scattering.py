"""Ops that read or write single elements, or slices, at computed positions.

A negative index counts from the end, and one outside its axis is a DataError.
"""

import math
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import torch
from torch import Tensor

from dl4py.errors import DataError, ShapeError
from dl4py.graph import Shape, Trait, Type, Value
from dl4py.graph.types import UnknownRank, clash, format_shape, same_dtype, unify
from dl4py.ops.elementwise import WITHOUT_KERNELS, cast
from dl4py.ops.indexing import checked_indices, index_outside
from dl4py.ops.record import Array, Composite, Primitive, Sample, Samples, distinct
from dl4py.ops.reduction import comparable, from_comparable
from dl4py.ops.requiring import is_below, require
from dl4py.ops.shape import pack, unpack, unsqueeze

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min"]
"""How an update meets what is there. With "none" it replaces it, and the last update wins."""


class WithinRange(Composite):
    """Integers as int64, refusing all but those from 0 to `count` - 1. `what` names them."""

    what: str = "indices"
    integer_inputs = (1,)
    traits = Trait.ROWWISE

    def infer(self, x: Type, count: Type) -> Type:
        _check_integers(x, self.what)
        if not count.values or not isinstance(limit := count.values[0], int):
            return Type("int64", x.dims)  # without values, or the planner would drop the check
        for value in x.values or ():
            if isinstance(value, int) and not 0 <= value < limit:
                raise ShapeError(self._complaint(limit, value))
        return Type("int64", x.dims, x.values if None not in (x.values or ()) else None)

    def run(self, x: Tensor, count: list[int]) -> Tensor:
        x = x.long()
        if (bad := index_outside(x, 0, count[0])) is not None:
            raise DataError(self._complaint(count[0], bad))
        return x

    def decompose(self, x: Value, count: Value) -> Value:
        indices = cast(x, "int64")
        return require(indices, is_below(indices, *unpack(count)), f"{self.what} are out of range")

    def _complaint(self, count: int, found: int) -> str:
        return f"expected {self.what} from 0 to {count - 1}, found {found}"

    def reference(self, x: Array, count: Array) -> Array:
        return x.astype("int64")

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), np.array([[4, 0, 2], [1, 1, 3]], "int32"), [5])
        yield Sample(cls("labels"), [0, -1], [5], rejected="labels from 0 to 4, found -1")


class GatherElements(Primitive):
    """NumPy's `take_along_axis`, without broadcasting: the result has the shape of the indices."""

    axis: int
    traits = Trait.TAKES_POSITIONS

    def infer(self, x: Type, indices: Type) -> Type:
        _check_along(x, indices, self.axis)
        return x.with_shape(*indices.shape)

    def run(self, x: Tensor, indices: Tensor) -> Tensor:
        return x.gather(self.axis, checked_indices(indices, x.shape[self.axis]))

    def reference(self, x: Array, indices: Array) -> Any:
        return x[_coordinates(indices, self.axis)]

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(-1), distinct(2, 5), [[4, 0, 4], [1, -1, 2]])
        yield Sample(cls(0), distinct(4, 5), [[3, 0, 1], [1, 1, 2]])
        yield Sample(cls(0), distinct(4, 2), [[3, 0, 1]], rejected="reach beyond axis 1")


class ScatterElements(Primitive):
    """A copy of `x` with updates at the places that GatherElements reads."""

    axis: int
    reduction: Reduction = "none"

    def infer(self, x: Type, indices: Type, updates: Type) -> Type:
        _check_along(x, indices, self.axis)
        _check_updates(x, updates, indices.shape)
        return x.without_values()

    def run(self, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        _check_shape(tuple(updates.shape), tuple(indices.shape))
        places = torch.arange(x.numel(), device=x.device).reshape(x.shape)
        rows = GatherElements(self.axis).run(places, indices).flatten()
        return _scatter(x.reshape(-1, 1), rows, updates.reshape(-1, 1), self.reduction).view_as(x)

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        return _scattered(x, _coordinates(indices, self.axis), updates, self.reduction)

    @classmethod
    def samples(cls) -> Samples:
        for reduction in get_args(Reduction):
            yield Sample(cls(1, reduction), distinct(3, 5), [[4, 0, 4], [1, -1, 2]], distinct(2, 3))
        yield Sample(cls(0), distinct(3), [0, 1], distinct(3), rejected="updates of the shape [2]")


class GatherND(Primitive):
    """The last axis of the indices holds coordinates in the first axes of `x`.

    The first `batch_axes` axes of the two go together, and the coordinates start after them.
    """

    batch_axes: int = 0
    traits = Trait.TAKES_POSITIONS

    def infer(self, x: Type, indices: Type) -> Type:
        _check_integers(indices)
        if indices.rank <= self.batch_axes:
            raise ShapeError(f"the indices need at least {self.batch_axes + 1} axes")
        if not isinstance(depth := indices.shape[-1], int):
            raise UnknownRank
        if depth > (most := x.rank - self.batch_axes):
            raise ShapeError(f"expected at most {most} coordinates, found {depth}")
        pairs = zip(x.shape[: self.batch_axes], indices.shape, strict=False)
        batch = [unify(a, b, "the batch sizes") for a, b in pairs]
        picks = indices.shape[self.batch_axes : -1]
        return x.with_shape(*batch, *picks, *x.shape[self.batch_axes + depth :])

    def run(self, x: Tensor, indices: Tensor) -> Tensor:
        table, rows = _as_rows(x, indices, self.batch_axes)
        slices = x.shape[self.batch_axes + indices.shape[-1] :]
        return table.index_select(0, rows).reshape(indices.shape[:-1] + slices)

    def reference(self, x: Array, indices: Array) -> Any:
        batch = np.indices(indices.shape[:-1])[: self.batch_axes]
        return x[(*batch, *np.moveaxis(indices, -1, 0))]

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), distinct(3, 4, 5), [[[2, 0]], [[-1, 3]], [[2, 0]], [[0, 1]]])
        yield Sample(cls(), distinct(3, 4), [2, 1])
        yield Sample(cls(1), distinct(2, 4, 5), [[[3], [0], [3]], [[1], [-2], [0]]])
        yield Sample(cls(), distinct(3), [[0, 1]], rejected="at most 1 coordinates, found 2")


class ScatterND(Primitive):
    """A copy of `x` with updates at the places that GatherND reads."""

    reduction: Reduction = "none"

    def infer(self, x: Type, indices: Type, updates: Type) -> Type:
        _check_updates(x, updates, GatherND().infer(x, indices).shape)
        return x.without_values()

    def infer_unranked(self, x: Type, *others: Type) -> Type:
        return x.without_values()

    def run(self, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        table, rows = _as_rows(x, indices, 0)
        _check_shape(tuple(updates.shape), (*indices.shape[:-1], *x.shape[indices.shape[-1] :]))
        updates = updates.reshape(len(rows), table.shape[1])
        return _scatter(table, rows, updates, self.reduction).view_as(x)

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        return _scattered(x, tuple(np.moveaxis(indices, -1, 0)), updates, self.reduction)

    @classmethod
    def samples(cls) -> Samples:
        at = [[2, 0], [-1, 3], [2, 0], [0, 1]]
        for reduction in get_args(Reduction):
            yield Sample(cls(reduction), distinct(3, 4, 5), at, distinct(4, 5))
        yield Sample(cls("add"), [1, 2, 3], [1], 7)
        yield Sample(cls(), distinct(3, 4), at, distinct(3), rejected="updates of the shape [4]")


def _check_integers(indices: Type, what: str = "indices") -> None:
    if "int" not in indices.dtype:
        raise ShapeError(f"{what} must be integers, found {indices.dtype}")


def _check_along(x: Type, indices: Type, axis: int) -> None:
    _check_integers(indices)
    if indices.rank != x.rank:
        raise ShapeError(f"expected indices with {x.rank} axes, found {indices.rank}")
    for i, (size, used) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if i != x.axis(axis) and isinstance(size, int) and isinstance(used, int) and used > size:
            raise ShapeError(f"the indices reach beyond axis {i}")


def _check_updates(x: Type, updates: Type, shape: Shape) -> None:
    same_dtype(x, updates)
    _check_shape(updates.shape, shape)


def _check_shape(updates: Shape, expected: Shape) -> None:
    if len(updates) != len(expected) or any(map(clash, updates, expected)):
        raise ShapeError(
            f"expected updates of the shape {format_shape(expected)}, found {format_shape(updates)}"
        )


def _as_rows(x: Tensor, indices: Tensor, batch_axes: int) -> tuple[Tensor, Tensor]:
    """`x` as a matrix with a row for each slice that can be picked, and the rows that are."""
    batch, picks = x.shape[:batch_axes], indices.shape[batch_axes:-1]
    rows = torch.arange(math.prod(batch), device=x.device).reshape((*batch, *[1] * len(picks)))
    for size, coordinate in zip(x.shape[batch_axes:], indices.unbind(-1), strict=False):
        rows = rows * size + checked_indices(coordinate, size)
    depth = batch_axes + indices.shape[-1]
    table = x.reshape(math.prod(x.shape[:depth]), math.prod(x.shape[depth:]))
    return table, rows.expand(indices.shape[:-1]).flatten()


def _scatter(table: Tensor, rows: Tensor, updates: Tensor, reduction: Reduction) -> Tensor:
    if (dtype := table.dtype) in WITHOUT_KERNELS:
        if reduction in ("add", "mul"):
            return _scatter(table.long(), rows, updates.long(), reduction).to(dtype)
        result = _scatter(comparable(table), rows, comparable(updates), reduction)
        return from_comparable(result, dtype)
    if reduction == "add":
        return table.index_add(0, rows, updates)
    if reduction == "none":
        # torch leaves open which of two writes to a row lasts, and gives a gradient to both.
        turns = torch.arange(len(rows), device=rows.device)
        last = turns.new_zeros(len(table)).scatter_reduce(0, rows, turns, "amax")[rows] == turns
        return table.index_copy(0, rows[last], updates[last])
    kind = {"mul": "prod", "max": "amax", "min": "amin"}[reduction]
    return table.scatter_reduce(0, rows[:, None].expand_as(updates), updates, kind)


def _coordinates(indices: Array, axis: int) -> tuple[Array, ...]:
    grid: list[Any] = list(np.indices(indices.shape))
    grid[axis] = indices
    return tuple(grid)


def _scattered(x: Array, at: tuple[Array, ...], updates: Array, reduction: Reduction) -> Array:
    result = x.copy()
    if reduction == "none":
        result[at] = updates
    else:
        ufuncs = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        ufuncs[reduction].at(result, at, updates)
    return result


def within_range(indices: Value, count: int | Value, what: str = "indices") -> Value:
    return WithinRange(what)(indices, pack([count], indices))


def gather_elements(x: Value, indices: Value, axis: int) -> Value:
    return GatherElements(axis)(x, indices)


def scatter_elements(
    x: Value, indices: Value, updates: Value, axis: int, reduction: Reduction = "none"
) -> Value:
    return ScatterElements(axis, reduction)(x, indices, updates)


def scatter_rows(x: Value, indices: Value, updates: Value, reduction: Reduction = "none") -> Value:
    """`x` with updates at the places that `gather` reads along axis 0."""
    return ScatterND(reduction)(x, unsqueeze(indices, -1), updates)
