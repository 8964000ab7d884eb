"""Creation ops: constant arrays, ranges, grids and masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Type, Value, known
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.arguments import DType, DTypeCode, Flag
from dl4py.library.dtypes import dtype_of_code
from dl4py.library.integers import as_shape, checked_sizes, either, only
from dl4py.library.rules.shapes import C_ORDER, IGNORES_TYPE, is_column_major
from dl4py.library.table import Context
from dl4py.ops.ranges import Range, arange
from dl4py.ops.shape import Expand


def _number(value: float, dtype: str, beside: Value) -> Value:
    """Converted as in C, which drops a fraction."""
    return beside.graph.active.constant(np.asarray(value).astype(dtype))


def _created_type(*_: Any, order_and_type: Sequence[int], dtype: str | None, **__: Any) -> str:
    if len(order_and_type) < 2:
        raise ConfigurationError(f"expected an order and a type, found {list(order_and_type)}")
    is_column_major(order_and_type[0])
    return dtype or dtype_of_code(order_and_type[1])


@named("create", gives=_created_type)
@sample([2, 3], order_and_type=(C_ORDER, 6), initialize=True)
@sample([2], order_and_type=(C_ORDER, 9) * 2, initialize=(True, True), dtype="int32")
def create(
    shape: Value,
    *,
    order_and_type: tuple[int, ...],
    initialize: tuple[bool, ...] = (),
    dtype: DType | None = None,
) -> Value:
    """An array of zeros, also where ND4J leaves it uninitialised. Java may repeat the arguments."""
    dtype = _created_type(order_and_type=order_and_type, dtype=dtype)
    return Expand()(_number(0, dtype, shape), as_shape(shape))


def _filling(value: float | None, whole: int | None) -> float:
    given = [number for number in (value, whole) if number is not None]
    if len(given) != 1:
        raise ConfigurationError(f"expected one number to fill with, found {given}")
    return given[0]


def _filled_type(_: Any, filling: Any = None, *, whole: Any, dtype: str | None, **__: Any) -> str:
    return dtype or (filling.dtype if filling else "float32" if whole is None else "int32")


@named("fill", gives=_filled_type)
@sample([2, 3], value=1.5)
@sample(np.array([2, 3], "int32"), whole=4)
@sample([2, 3], 0.7)
@sample([2], value=0.1, dtype="float64", reference=lambda _: [[0.1, 0.1]], differs=IGNORES_TYPE)
@sample([2, -3], value=1, rejected="at least 0")
@sample([2], rejected="one number to fill with")
def fill(
    shape: Value,
    filling: Value | None = None,
    *,
    value: float | None = None,
    whole: int | None = None,
    dtype: DType | None = None,
) -> Value:
    """An array that holds one number: an input or else a float or an integer argument."""
    dtype = _filled_type(shape, filling, whole=whole, dtype=dtype)
    number = ops.reshape(filling, []) if filling else _number(_filling(value, whole), dtype, shape)
    return Expand()(ops.cast(number, dtype), as_shape(shape))


def _like(x: Value, number: float, dtype: str | None = None) -> Value:
    return Expand()(_number(number, dtype or x.dtype, x), ops.shape_of(x))


@named("fill_as", "fill_like", "filllike")
@sample(distinct(2, 3), value=1.5)
@sample([1, 2], value=2.5)
@sample(distinct(2), whole=3)
def fill_as(x: Value, *, value: float | None = None, whole: int | None = None) -> Value:
    """An array with the shape and type of x, which holds one number."""
    return _like(x, _filling(value, whole))


@named("ones_as", "ones_like", gives=lambda x, dtype: dtype or 0)
@sd_method("sd.ones_like(x, dtype=None)")
@sample(distinct(2, 3))
@sample(distinct(2, 3), dtype="int32")
def ones_as(x: Value, *, dtype: DType | None = None) -> Value:
    """Ones in the shape of x and, by default, of its type."""
    return _like(x, 1, dtype)


@named("zeros_as", "zeroslike", "zeros_like", gives=lambda x, dtype: dtype or 0)
@sd_method("sd.zeros_like(x, dtype=None)")
@sample(distinct(2, 3))
@sample(distinct(2, 3), dtype="bool")
def zeros_as(x: Value, *, dtype: DType | None = None) -> Value:
    """Zeros in the shape of x and, by default, of its type."""
    return _like(x, 0, dtype)


def _range_type(*given: Value | Type, whole: Sequence[int], dtype: str | None, **_: Any) -> str:
    return dtype or (given[0].dtype if given else "int32" if whole else "float32")


def _count(start: Any, stop: Any, step: Any) -> int:
    """In the bounds' own precision, which decides whether a last step fits."""
    if step == 0 or not np.isfinite([start, stop, step]).all():
        raise ShapeError(f"cannot count from {start} to {stop} in steps of {step}")
    steps = int((stop - start) / step)
    return max(steps + int((stop - (start + steps * step)) * np.sign(step) > 0), 0)


@named("range", gives=_range_type)
@sample(bounds=(1, 2, 0.3), dtype="float64")
@sample(bounds=(0, 0.9, 0.3))
@sample(bounds=(1, 1.3, 0.1))
@sample(bounds=4)
@sample(whole=(1, 8, 3))
@sample(1.0, 2.0, 0.3, constant=(0, 1, 2))
@sample(np.int32(4))
@sample(1, -6, -2, dtype="float32")
@sample(4, 4)
@sample(
    whole=(5, 0, -2),
    reference=lambda: np.arange(5, 0, -2, dtype="int32"),
    differs="ND4J drops the last element of a range that runs towards 0 and does not end on a "
    "whole step. NumPy's `arange` agrees with dl4py.",
)
@sample(bounds=(0, 1, 0), rejected="in steps of 0")
@sample(rejected="expected [start], stop, [step]")
def range_(
    context: Context,
    *given: Value,
    whole: tuple[int, ...] = (),
    bounds: tuple[float, ...] = (),
    dtype: DType | None = None,
) -> Value:
    """Numbers from start up to stop, as Python's `range` gives, from inputs or either arguments."""
    dtype = _range_type(*given, whole=whole, dtype=dtype)
    numbers = [*(ops.reshape(x, []) if x.rank else x for x in given)]
    numbers += map(context.constant, (*whole, *bounds))
    if len(numbers) not in (1, 2, 3) or sum(map(bool, (given, whole, bounds))) > 1:
        raise ConfigurationError(f"expected [start], stop, [step], found {len(numbers)} numbers")
    zero, one = (context.constant(number, numbers[0].dtype) for number in (0, 1))
    start, stop, step = [zero, *numbers, one] if len(numbers) == 1 else [*numbers, one][:3]
    if not any(x.type.is_float for x in numbers):
        return ops.cast(Range()(*(ops.cast(x, "int64") for x in (start, stop, step))), dtype)
    steps = arange(_count(*(known(x)[()] for x in (start, stop, step))), start)
    return ops.cast(start, dtype) + ops.cast(steps, dtype) * ops.cast(step, dtype)


def _spaced_type(*given: Value | Type, dtype: str | None, **_: Any) -> str:
    return dtype or (given[0].dtype if given else "float32")


@named("lin_space", "linspace", gives=_spaced_type)
@sample(1.0, -2.5, 5)
@sample(1.0, 2.0, 1)
@sample(1, 8, 3)
@sample(bounds=(1, 2), count=4, dtype="float64")
@sample(
    1.0,
    2.0,
    3,
    dtype="float32",
    constant=(0, 1),
    reference=lambda *_: np.linspace(1, 2, 3, dtype="float32"),
    differs=IGNORES_TYPE,
)
@sample(1.0, 2.0, rejected="start, stop and count")
def lin_space(
    context: Context,
    *given: Value,
    bounds: tuple[float, float] | None = None,
    count: int | None = None,
    dtype: DType | None = None,
) -> Value:
    """A number of evenly spaced values from start to stop, both included."""
    if len(given) != (0 if bounds else 3):
        raise ConfigurationError("expected start, stop and count, as inputs or as arguments")
    [count] = checked_sizes([only(either(given[2] if given else None, count, "count"), "count")])
    ends = given[:2] or map(context.constant, bounds or ())
    start, stop = (ops.cast(ops.reshape(x, []), "float64") for x in ends)
    steps = ops.cast(arange(count, start), "float64")
    spaced = start + steps * ((stop - start) / max(count - 1, 1))
    return ops.cast(spaced, _spaced_type(*given, dtype=dtype))


@named("meshgrid", gives=lambda *vectors, cartesian: range(len(vectors)))
@sd_method("math.meshgrid(vectors: Inputs, cartesian=True)")
@sample(distinct(2), distinct(3), distinct(5))
@sample(distinct(2), distinct(3), cartesian=False)
@sample(distinct(3))
def meshgrid(first: Value, *others: Value, cartesian: Flag = True) -> tuple[Value, ...]:
    """Each vector spread over the grid of all. `cartesian` is NumPy's indexing "xy"."""
    vectors = [ops.reshape(x, [-1]) for x in (first, *others)]
    axes = [*range(len(vectors))]
    if cartesian:
        axes[:2] = reversed(axes[:2])
    grid = [ops.size(vectors[axis], 0) for axis in axes]
    return tuple(
        ops.expand(ops.unsqueeze(x, *range(1, len(axes) - axis)), grid)
        for x, axis in zip(vectors, axes, strict=True)
    )


@named("onehot", "one_hot", gives="dtype")
@sd_method(
    "sd.one_hot(indices, depth, axis=-1, on=1.0, off=0.0, dtype='float32')",
    doc="A new axis of size `depth` that is `on` at each index, and `off` elsewhere.",
)
@sample([[0, 2, -1], [5, 1, 3]], depth=4)
@sample([0, 2], axis=0, depth=3, on=2, off=-1, dtype="int32")
@sample([[0.0, 1.7, 3.2]], axis=-2, depth=4, constant=(0,))
@sample([0, 2], 3, 5.0, 1.0, constant=(2, 3))
@sample([0, 2], rejected="one number for the depth")
def onehot(
    indices: Value,
    classes: Value | None = None,
    hot: Value | None = None,
    cold: Value | None = None,
    *,
    axis: int = -1,
    depth: int | None = None,
    on: float = 1.0,
    off: float = 0.0,
    dtype: DType = "float32",
) -> Value:
    """A new axis that is `on` at each index and `off` elsewhere. Inputs override the arguments."""
    [depth] = checked_sizes([only(either(classes, depth, "the depth"), "the depth")])
    spread = ops.unsqueeze(ops.cast(indices, "int64"), axis)
    later = range(1, spread.rank - spread.type.axis(axis))
    is_hot = ops.equal(spread, ops.unsqueeze(arange(depth, indices), *later))
    choices = (x or _number(number, dtype, indices) for x, number in ((hot, on), (cold, off)))
    return ops.where(is_hot, *(ops.cast(x, dtype) for x in choices))


def _mask_type(*_: Any, code: str | None, dtype: str | None, **__: Any) -> str:
    return dtype or code or "bool"


@named("sequence_mask", gives=_mask_type, data_decides_sizes=True)
@sd_method(
    "sd.sequence_mask(lengths, width: int | SDVariable | None = None, dtype='float32')",
    doc="A new last axis that is 1 up to each length. It has `width` or the longest, if more.",
    inputs="lengths, converters.if_variable(width)",
    length="converters.if_number(width)",
)
@sample([[1, 3, 0], [2, 2, 4]])
@sample([1, 3], length=4, dtype="float32")
@sample([1, 3], length=2, code="int32")
@sample([1, 3], 5, dtype="float64")
def sequence_mask(
    lengths: Value,
    width: Value | None = None,
    *,
    length: int | None = None,
    code: DTypeCode | None = None,
    dtype: DType | None = None,
) -> Value:
    """A new last axis that is true up to each length. It is never shorter than the longest."""
    lengths = ops.cast(lengths, "int64")
    if width is None or length is not None:
        least = only(either(width, length, "the width") or [0], "the width")
        width = _number(least, "int64", lengths)
    longest = ops.reduce("max", ops.concat([ops.reshape(lengths, [-1]), as_shape(width)], 0))
    mask = ops.less(arange(longest, lengths), ops.unsqueeze(lengths, -1))
    return ops.cast(mask, _mask_type(code=code, dtype=dtype))
