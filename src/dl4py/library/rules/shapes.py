"""Ops that read a shape, or give the same elements another."""

from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError
from dl4py.graph import Value, known_size
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.arguments import DType, DTypeCode, Flag
from dl4py.library.integers import as_shape, distinct_axes, either, only
from dl4py.ops import shape as core

C_ORDER, F_ORDER = ord("c"), ord("f")
IGNORES_TYPE = (
    "Called by name, ND4J ignores the type argument. SameDiff, like dl4py, gives the type that "
    "was asked for."
)


def is_column_major(order: int) -> bool:
    if order not in (C_ORDER, F_ORDER):
        raise ConfigurationError(f"the order is {C_ORDER} (c) or {F_ORDER} (f), found {order}")
    return order == F_ORDER


def element_count(sizes: core.Sizes) -> int | Value:
    count: int | Value = reduce(mul, sizes) if sizes else 1
    return count


def reversed_axes(x: Value) -> Value:
    return ops.transpose(x, range(x.rank)[::-1])


@named("reshape")
@sample(distinct(2, 3, 10), sizes=(-C_ORDER, 5, -1, 4))
@sample(distinct(2, 3, 10), sizes=(12, 5))
@sample(
    distinct(2, 3, 10),
    sizes=(-F_ORDER, 4, 15),
    reference=lambda x: x.reshape((4, 15), order="F"),
    differs="Asked for column-major order, ND4J reshapes a row-major array row by row. "
    "NumPy's `reshape(order='F')` agrees with dl4py.",
)
@sample(distinct(2, 6), np.array([3, -1], "int32"))
@sample(distinct(2, 6), [4, 3], sizes=-C_ORDER)
@sample(distinct(2, 6), sizes=(5, -1), rejected="cannot reshape [2, 6] to [5, -1]")
@sample(distinct(2, 6), sizes=(-2, -6), rejected="at least -1")
def reshape(x: Value, shape: Value | None = None, *, sizes: tuple[int, ...] = ()) -> Value:
    """The same elements in another shape, of which one size may be -1.

    `sizes` may start with -99 for row-major order, the default, or with -102 for column-major.
    """
    has_order = sizes[:1] in [(-C_ORDER,), (-F_ORDER,)]
    if shape is None or sizes[has_order:]:
        shape = core.pack(either(shape, sizes[has_order:], "the shape"), x)
    shape = as_shape(shape)
    if has_order and is_column_major(-sizes[0]):
        return reversed_axes(core.Reshape()(reversed_axes(x), ops.flip(shape, 0)))
    return core.Reshape()(x, shape)


@named("reshapeas", "reshape_as")
@sample(distinct(2, 6), distinct(4, 3))
def reshape_as(x: Value, like: Value) -> Value:
    """The same elements in the shape of another array."""
    return core.Reshape()(x, ops.shape_of(like))


@named("flatten")
@sample(distinct(2, 3), distinct(4), distinct(3, 2, 4), order=C_ORDER)
@sample(distinct(2, 3), distinct(3, 2, 4), order=F_ORDER)
@sample(distinct(2, 3), order=1, rejected="99 (c) or 102 (f)")
def flatten(first: Value, *others: Value, order: int = C_ORDER) -> Value:
    """The elements of all inputs in one vector, each read in the order 99 (c) or 102 (f)."""
    parts = [reversed_axes(x) if is_column_major(order) else x for x in (first, *others)]
    return ops.concat([ops.reshape(x, [-1]) for x in parts], 0)


@named("flatten_2d")
@sample(distinct(2, 3, 5), axis=1)
@sample(distinct(2, 3, 4, 5), axis=-2)
@sample(distinct(2, 3), axis=0)
def flatten_2d(x: Value, *, axis: int) -> Value:
    """A matrix whose rows are the axes before `axis`, and whose columns are the others."""
    sizes, cut = ops.sizes(x), axis if axis == x.rank else x.type.axis(axis)
    return ops.reshape(x, [element_count(sizes[:cut]), element_count(sizes[cut:])])


@named("permute")
@sample(distinct(2, 3, 5), axes=(2, 0, 1))
@sample(distinct(2, 3, 5), [1, 2, 0])
@sample(distinct(2, 3, 5))
@sample(distinct(2, 3, 5), axes=(1, 0), rejected="not an order of 3 axes")
@sample(distinct(2, 3), [1, 0], axes=(0, 1), rejected="found the axes twice")
def permute(x: Value, order: Value | None = None, *, axes: tuple[int, ...] = ()) -> Value:
    """The axes in the given order or, without one, reversed."""
    wanted = either(order, axes, "the axes")
    return ops.transpose(x, distinct_axes(x, wanted)) if wanted else reversed_axes(x)


@named("transpose")
@sd_method("sd.transpose(x)", doc="The axes in reverse order.")
@sample(distinct(2, 3, 5))
@sample(distinct(2, 3, 5), [1, 2, 0])
@sample(distinct(2, 3, 5), axes=(0, 2, 1))
def transpose(x: Value, order: Value | None = None, *, axes: tuple[int, ...] = ()) -> Value:
    """The axes reversed or, like `permute`, in a given order."""
    return permute(x, order, axes=axes)


@named("expand_dims")
@sd_method("sd.expand_dims(x, axis)")
@sample(distinct(2, 3), axis=1)
@sample(distinct(2, 3), -1)
@sample(distinct(2, 3), axis=3, rejected="no axis 3")
def expand_dims(x: Value, position: Value | None = None, *, axis: int | None = None) -> Value:
    """Inserts an axis of size 1."""
    return ops.unsqueeze(x, only(either(position, axis, "the axis"), "the axis"))


@named("squeeze")
@sample(distinct(2, 1, 3, 1), axes=1)
@sample(distinct(1, 2, 1, 3, 1), [0, -1])
@sample(distinct(1, 2, 1, 3))
@sample(distinct(2, 1, 3), axes=(0, 1))
def squeeze(x: Value, positions: Value | None = None, *, axes: tuple[int, ...] = ()) -> Value:
    """Drops the axes of size 1: all of them, or those among `axes`."""
    chosen = distinct_axes(x, either(positions, axes, "the axes"))
    return core.squeeze(x, *(axis for axis in chosen or range(x.rank) if known_size(x, axis) == 1))


def _index_type(*_: Any, dtype: str | None = None, code: str | None = None) -> str:
    return dtype or code or "int64"


@named("shape_of", "shape", gives=_index_type)
@sd_method("sd.shape(x)", doc="The sizes of the axes, as an int64 vector.")
@sample(distinct(2, 3, 5))
@sample(distinct(2, 3), code="int32")
def shape_of(x: Value, *, code: DTypeCode | None = None, dtype: DType | None = None) -> Value:
    """The sizes of the axes, as a vector."""
    return ops.cast(ops.shape_of(x), _index_type(dtype=dtype, code=code))


@named("shapes_of", "shape_n", gives=lambda *inputs: ["int64"] * len(inputs))
@sample(distinct(2, 3, 5), distinct(7))
def shapes_of(first: Value, *others: Value) -> tuple[Value, ...]:
    """The shape of each input."""
    return tuple(map(ops.shape_of, (first, *others)))


def _scalar(number: int | Value, beside: Value, dtype: str) -> Value:
    if isinstance(number, Value):
        return ops.cast(number, dtype)
    return beside.graph.active.constant(number, dtype)


@named("rank", gives="int32")
@sd_method("sd.rank")
@sample(distinct(2, 4, 5))
def rank(x: Value) -> Value:
    """The number of axes, as an int32 scalar."""
    return _scalar(x.rank, x, "int32")


@named("size", gives=_index_type)
@sd_method("sd.size(x)", doc="The number of elements, as an int64 scalar.")
@sample(distinct(2, 3, 5))
@sample(1.5)
@sample(distinct(2, 3), dtype="int32", reference=lambda x: np.int32(x.size), differs=IGNORES_TYPE)
def size(x: Value, *, dtype: DType | None = None) -> Value:
    """The number of elements."""
    return _scalar(element_count(ops.sizes(x)), x, _index_type(dtype=dtype))


@named("size_at", gives="int64")
@sd_method("sd.size_at(x, axis)")
@sample(distinct(2, 3, 5), axis=1)
@sample(distinct(2, 3, 5), axis=-1)
@sample(distinct(2, 3), axis=2, rejected="no axis 2")
def size_at(x: Value, *, axis: int) -> Value:
    """The size of one axis, as an int64 scalar."""
    return _scalar(ops.size(x, x.type.axis(axis)), x, "int64")


@named("order")
@sample(
    distinct(2, 3),
    column_major=True,
    reference=np.asfortranarray,
    differs="ND4J fails to run it. NumPy's `asfortranarray` agrees with dl4py.",
)
def order(x: Value, *, column_major: Flag) -> Value:
    """The same array. ND4J lays it out anew in memory, which changes no element."""
    return ops.identity(x)
