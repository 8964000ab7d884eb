"""Ops that make a tensor from a few numbers."""

from typing import Literal

import numpy as np

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.element_types import dtype_of
from dl4py.formats.onnx.operands import scalar
from dl4py.graph import Value
from dl4py.library.integers import as_shape
from dl4py.ops.elementwise import ceil, is_finite
from dl4py.ops.ranges import Range, arange, positions
from dl4py.ops.record import Array
from dl4py.ops.requiring import require
from dl4py.ops.shape import Expand


@rule("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Value:
    fill = np.zeros((), "float32") if value is None else value
    if fill.size != 1:
        raise ShapeError(f"expected one number as the value, found {fill.size}")
    return Expand()(fill.reshape(()), as_shape(shape))


@rule("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: Literal[1, 11] = 1) -> Value:
    dtype, bounds = start.dtype, [*map(scalar, (start, limit, delta))]
    if not start.type.is_float:
        return Range()(*bounds)
    wide = "float64" if dtype == "float64" else dtype_of(stash_type)
    start, limit, delta = (ops.cast(x, wide) for x in bounds)
    count = ceil(ops.cast(limit - start, "float64") / ops.cast(delta, "float64"))
    count = require(count, is_finite(count), "a range needs finite bounds and a step other than 0")
    steps = ops.cast(arange(ops.cast(count, "int64"), start), wide)
    return ops.cast(start + steps * delta, dtype)


def _above_diagonal(x: Value) -> Value:
    """For each place in the matrices of `x`, how far it is above the main diagonal."""
    return positions(x, -1) - positions(x, -2)


@rule("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    ones = ops.equal(_above_diagonal(ops.ensure_shape(x, (None, None))), k)
    return ops.cast(ones, dtype_of(dtype) if dtype else x.dtype)


@rule("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    compare = ops.greater_equal if upper else ops.less_equal
    return ops.where(compare(_above_diagonal(x), scalar(k) if k else 0), x, np.zeros((), x.dtype))


@rule("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    """An index that is out of range turns nothing on."""
    count = ops.cast(scalar(depth), "int64")
    picks = ops.unsqueeze(ops.cast(indices, "int64"), axis)
    picks = ops.where(ops.less(picks, 0), picks + count, picks)
    later = picks.rank - picks.type.axis(axis)
    classes = ops.unsqueeze(arange(count, picks), *range(1, later))
    return ops.where(ops.equal(picks, classes), *(ops.gather(values, i, 0) for i in (1, 0)))
