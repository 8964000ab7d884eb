"""Ops that count how often values occur."""

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Type, Value
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.arguments import DType, DTypeCode
from dl4py.library.indices import count_needed, flat, number, quotient, tally, whole
from dl4py.library.table import DTypes
from dl4py.ops.requiring import require
from dl4py.ops.scattering import within_range

_VALUES = np.array([[1, 3, 1], [0, 5, 3]], "int32")


def _weights(weights: Value | None, counted: Value, dtype: str) -> Value:
    if weights is None:
        return counted.graph.active.constant(1, dtype)
    if not weights.type.admits(counted.shape):
        raise ShapeError(f"expected a weight for each of {counted.type}, found {weights.type}")
    return ops.cast(flat(weights), dtype)


def _unless_empty(x: Value | None) -> Value | None:
    """Graphs from TensorFlow mark an input as absent by leaving it empty."""
    return None if x is None or (x.rank and 0 in x.shape) else x


def _bincount_gives(values: Type, *others: Type, dtype: str | None, **_: object) -> DTypes:
    return 1 if others else dtype or "int32"


@named("bincount", gives=_bincount_gives, data_decides_sizes=True)
@sample(_VALUES)
@sample(_VALUES, distinct(2, 3), min_length=8)
@sample(_VALUES, max_length=4)
@sample(_VALUES, max_length=9, dtype="float64")
@sample(_VALUES, np.int32(7), np.int32(9))
@sample(_VALUES, distinct(2, 3), np.int32(0), np.int32(3))
@sample([1, -1], rejected="found -1")
@sample(_VALUES, distinct(2), rejected="a weight for each")
def bincount(
    values: Value,
    *weights_then_lengths: Value,
    min_length: int = 0,
    max_length: int | None = None,
    dtype: DTypeCode | None = None,
) -> Value:
    """How often each of 0, 1, 2, … occurs, or the sum of its weights.

    After the values may come the weights, the least and the greatest length, or all three.
    The result has the type of the second input if there is one.
    """
    others = [*map(_unless_empty, weights_then_lengths)]
    if len(others) > 3:
        raise ConfigurationError(f"expected at most 4 inputs, found {len(others) + 1}")
    result = weights_then_lengths[0].dtype if others else dtype or "int32"
    if dtype not in (None, result):
        raise ShapeError(f"expected a second input of {dtype}, found {result}")
    weights = _weights(others[0] if len(others) % 2 else None, values, result)
    least, most = others[-2:] if len(others) > 1 else (None, None)
    bins = whole(flat(values), "values")
    bins = within_range(bins, needed := count_needed(bins), "values")
    length: int | Value = ops.maximum(needed, number(least, min_length, "min_length"))
    if most is None and max_length is None:
        return tally(bins, length, weights)
    if most is None and max_length is not None and max_length <= min_length:
        length = max_length
    else:
        length = ops.minimum(length, number(most, max_length, "max_length"))
    # Values that are too large go to a spare bin, which is dropped.
    return ops.slice_axis(tally(ops.minimum(bins, length), length + 1, weights), 0, stop=-1)


def _histogram(x: Value, low: Value, width: Value, bins: int | Value) -> Value:
    x = require(flat(x), ops.equal(x, x), "NaN belongs in no bin")
    last = ops.cast(bins - 1, x.dtype) if isinstance(bins, Value) else bins - 1
    places = ops.minimum(quotient(ops.maximum(x, low) - low, width), last)
    return tally(ops.cast(places, "int64"), bins, x.graph.active.constant(1, "int64"))


def _check_bins(bins: int | Value) -> None:
    if isinstance(bins, int) and bins < 1:
        raise ConfigurationError(f"expected at least one bin, found {bins}")


@named("histogram", gives="int64")
@sample(distinct(4, 5), bins=3, constant=(0,))
@sample(np.arange(8), bins=3)
@sample([1.5, 1.5], bins=3, constant=(0,))
@sample([1.5, np.inf], bins=3, rejected="must be finite")
def histogram(x: Value, *, bins: int) -> Value:
    """The counts in bins of equal width from the least element to the greatest.

    For integers the width is rounded down, and the last bin takes the rest.
    """
    _check_bins(bins)
    if 0 in x.shape:
        raise ShapeError(f"expected at least one element, found {x.type}")
    low = ops.reduce("min", x)
    span = ops.reduce("max", x) - low
    span = require(span, ops.equal(span - span, 0), "the elements must be finite")
    width = quotient(span, x.graph.active.constant(bins, x.dtype))
    # Without a width, all is in the first bin.
    has_width = ops.greater(width, 0)
    return _histogram(ops.where(has_width, x, low), low, ops.where(has_width, width, 1), bins)


@named("histogram_fixed_width", gives="int64")
@sample(distinct(4, 5), [-1.0, 1.5], bins=4, constant=(0, 1))
@sample(np.arange(8), [0, 7], 3)
@sample(distinct(4), [1.0, 1.0], rejected="too narrow")
def histogram_fixed_width(
    x: Value, value_range: Value, bins_input: Value | None = None, *, bins: int = 100
) -> Value:
    """The counts in bins of equal width over a range. The outer bins take what is outside it.

    For integers the width is rounded down.
    """
    _check_bins(count := number(bins_input, bins, "the number of bins"))
    edges = ops.cast(ops.ensure_shape(value_range, (2,)), x.dtype)
    low, high = (ops.gather(edges, side, 0) for side in (0, 1))
    parts = count if isinstance(count, Value) else x.graph.active.constant(count, "int64")
    parts = require(parts, ops.greater(parts, 0), "expected at least one bin")
    width = quotient(high - low, ops.cast(parts, x.dtype))
    width = require(width, ops.greater(width, 0), "the range is too narrow for its bins")
    return _histogram(x, low, width, count)


@named("confusion_matrix", gives="dtype", data_decides_sizes=True)
@sd_method(
    "sd.confusion_matrix(labels, predictions, classes=None, *, weights=None, dtype=None)",
    dtype="converters.count_type(dtype, weights)",
)
@sample([0, 2, 2, 1], [1, 2, 2, 0])
@sample([0.0, 1.0], [3.0, 1.0], constant=(0, 1))
@sample([0, 2, 2, 1], [1, 2, 2, 0], distinct(4), classes=4, dtype="float64")
@sample([0, 3], [1, 2], classes=3, rejected="labels from 0 to 2, found 3")
def confusion_matrix(
    labels: Value,
    predictions: Value,
    weights: Value | None = None,
    *,
    classes: int | None = None,
    dtype: DType = "int64",
) -> Value:
    """How often each label (row) met each prediction (column), or the sum of their weights.

    SameDiff's counts are int64, and its sums have the type of the weights, without a `dtype`.
    """
    if not labels.type.admits(predictions.shape):
        raise ShapeError(f"the labels are {labels.type}, but the predictions {predictions.type}")
    rows, columns = whole(flat(labels), "labels"), whole(flat(predictions), "predictions")
    count = count_needed(ops.concat([rows, columns], 0)) if classes is None else classes
    rows, columns = within_range(rows, count, "labels"), within_range(columns, count, "predictions")
    cells = rows * count + columns
    return ops.reshape(tally(cells, count * count, _weights(weights, labels, dtype)), [count] * 2)
