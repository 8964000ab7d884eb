"""Ops that sort the rows of an array into groups."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch

from dl4py import limits, ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.indices import check_leading, count_needed, flat, number, tally, whole
from dl4py.ops.control import backward
from dl4py.ops.requiring import require
from dl4py.ops.scattering import GatherND, Reduction, ScatterND, scatter_rows, within_range
from dl4py.ops.searching import nonzero

Combine: TypeAlias = Callable[[Value, Value, int | Value], Value]
"""Takes the rows, their segments, and how many segments there are."""


def _folded(reduction: Reduction, start: float) -> Combine:
    def combine(x: Value, ids: Value, count: int | Value) -> Value:
        return scatter_rows(ops.full([count, *ops.sizes(x)[1:]], start, x), ids, x, reduction)

    return combine


def members(x: Value, ids: Value, count: int | Value, dtype: str = "int64") -> Value:
    """How many rows each segment has, shaped to broadcast against the result."""
    counts = tally(ids, count, x.graph.active.constant(1, "int64"))
    return ops.unsqueeze(ops.cast(counts, dtype), *range(1, x.rank))


_sum, _prod = _folded("add", 0), _folded("mul", 1)


def _mean(x: Value, ids: Value, count: int | Value) -> Value:
    return _sum(x, ids, count) / ops.maximum(members(x, ids, count, x.dtype), 1)


def _sqrt_n(x: Value, ids: Value, count: int | Value) -> Value:
    return _sum(x, ids, count) / ops.sqrt(ops.maximum(members(x, ids, count, x.dtype), 1))


def _extreme(reduction: Reduction, *, zero_if_empty: bool = False) -> Combine:
    def combine(x: Value, ids: Value, count: int | Value) -> Value:
        if x.dtype == "bool":
            raise ShapeError(f"expected numbers, found {x.type}")
        bounds = (torch.finfo if x.type.is_float else torch.iinfo)(getattr(torch, x.dtype))
        low, high = (-math.inf, math.inf) if x.type.is_float else (bounds.min, bounds.max)
        start, empty = (low, max(low, -bounds.max)) if reduction == "max" else (high, bounds.max)
        best = _folded(reduction, start)(x, ids, count)
        if x.type.is_float:
            # In ND4J, rows that tie each get the whole gradient.
            extremes = ops.where(ops.equal(x, ops.gather(best, ids, 0)), x, 0)
            best = ops.with_gradient_of(best, _sum(extremes, ids, count))
        return ops.where(members(x, ids, count, "bool"), best, 0 if zero_if_empty else empty)

    return combine


def _segment_ids(x: Value, ids: Value) -> Value:
    if ids.rank != 1:
        raise ShapeError(f"the segment ids must be a vector, found {ids.type}")
    check_leading(x, ids, "the segment ids")
    return whole(ids, "the segment ids")


def _gradients(
    forward: Callable[[Value], Value], x: Value, ids: Value, gradient: Value
) -> tuple[Value, Value]:
    return backward(lambda x: [forward(x)], [x], [gradient])[0], ops.identity(ids)


_ROWS, _TIED = distinct(5, 3), np.array([2.0, 2.0, 3.0])
_SORTED, _UNSORTED = np.array([0, 0, 1, 3, 3], "int32"), [3, 0, 3, 1, 0]


def _first(gradient: object, ids: object) -> object:
    """ND4J leaves the second output of some of these ops unset."""
    return gradient


def _sorted(kind: str, combine: Combine, empty: str) -> None:
    @named(f"segment_{kind}", data_decides_sizes=True)
    @sd_method(f"sd.segment_{kind}(x, ids)")
    @sample(_ROWS, _SORTED)
    @sample(distinct(5), _SORTED)
    @sample(_ROWS, _UNSORTED, rejected="must be sorted")
    @sample(_ROWS, [0, 1], rejected="must start with that of the segment ids")
    def rule(x: Value, segment_ids: Value) -> Value:
        ids = _segment_ids(x, segment_ids)
        rising = ops.less_equal(ops.slice_axis(ids, 0, stop=-1), ops.slice_axis(ids, 0, start=1))
        ids = require(ids, rising, f"the segment ids must be sorted. Use unsorted_segment_{kind}")
        count = count_needed(ids)
        return combine(x, within_range(ids, count, "segment ids"), count)

    @named(f"segment_{kind}_bp", gives=(0, 1))
    @sample(_ROWS, _SORTED, distinct(4, 3), canonical=_first)
    @sample(_TIED, [0, 0, 1], distinct(2), canonical=_first)
    def rule_bp(x: Value, segment_ids: Value, gradient: Value) -> tuple[Value, Value]:
        return _gradients(lambda x: rule(x, segment_ids), x, segment_ids, gradient)

    rule.__doc__ = f"The {kind} of the rows of each sorted id; {empty} for an id without rows."
    rule_bp.__doc__ = f"The backward pass of `segment_{kind}`, and the ids."


def _unsorted(kind: str, combine: Combine, meaning: str) -> None:
    @named(f"unsorted_segment_{kind}")
    @sd_method(
        f"sd.unsorted_segment_{kind}(x, ids, count: int | SDVariable)",
        inputs="x, ids, converters.if_variable(count)",
        count="converters.if_number(count)",
    )
    @sample(_ROWS, [2, 0, 2, 1, 0], count=3)
    @sample(distinct(5), [2, 0, 2, 1, 0], 3)
    @sample(_ROWS, _UNSORTED, count=5, constant=(0,))
    @sample(distinct(5), [1, -1, 1, 0, 0], count=2)
    @sample(_ROWS, _UNSORTED, count=3, rejected="segment ids from 0 to 2, found 3")
    def rule(
        x: Value, segment_ids: Value, count_input: Value | None = None, *, count: int | None = None
    ) -> Value:
        segments = number(count_input, count, "the number of segments")
        if isinstance(segments, int) and segments < 1:
            raise ConfigurationError(f"expected at least one segment, found {segments}")
        ids = _segment_ids(x, segment_ids)
        checked = within_range(ops.maximum(ids, 0), segments, "segment ids")
        # Rows with a negative id go to a spare segment, which is dropped.
        spared = ops.where(ops.less(ids, 0), segments, checked)
        return ops.slice_axis(combine(x, spared, segments + 1), 0, stop=-1)

    @named(f"unsorted_segment_{kind}_bp", gives=(0, 1))
    @sample(_ROWS, _UNSORTED, distinct(4, 3), count=4, canonical=_first)
    @sample(_TIED, [1, 1, 0], distinct(2), count=2, canonical=_first)
    def rule_bp(
        x: Value, segment_ids: Value, gradient: Value, *, count: int
    ) -> tuple[Value, Value]:
        return _gradients(lambda x: rule(x, segment_ids, count=count), x, segment_ids, gradient)

    rule.__doc__ = f"For each id below `count`, {meaning}. Negative ids are left out."
    rule_bp.__doc__ = f"The backward pass of `unsorted_segment_{kind}`, and the ids."


_sorted("sum", _sum, "0")
_sorted("prod", _prod, "1")
_sorted("mean", _mean, "0")
_sorted("max", _extreme("max", zero_if_empty=True), "0")
_sorted("min", _extreme("min", zero_if_empty=True), "0")
_unsorted("sum", _sum, "the sum of its rows, or 0")
_unsorted("prod", _prod, "the product of its rows, or 1")
_unsorted("mean", _mean, "the mean of its rows, or 0")
_unsorted("sqrt_n", _sqrt_n, "the sum of its rows over the root of their number, or 0")
_unsorted("max", _extreme("max"), "the maximum of its rows, or minus the type's greatest number")
_unsorted("min", _extreme("min"), "the minimum of its rows, or the type's greatest number")


def _places(x: Value, partitions: Value, count: int) -> list[Value]:
    """For each partition, the coordinates of its slices."""
    if count < 1:
        raise ConfigurationError(f"expected at least one partition, found {count}")
    limits.spend("folding_steps", count, "its partitions")
    check_leading(x, partitions, "the partitions")
    ids = within_range(whole(partitions, "partitions"), count, "partitions")
    return [nonzero(ops.equal(ids, partition)) for partition in range(count)]


@named("dynamic_partition", gives=lambda *_, count: [0] * count, data_decides_sizes=True)
@sd_method("sd.dynamic_partition(x, partitions, count)")
@sample(_ROWS, [0, 2, 0, 1, 2], count=3)
@sample(distinct(2, 3), [[0, 2, 0], [2, 2, 0]], count=3)
@sample(_ROWS, _UNSORTED, count=3, rejected="partitions from 0 to 2, found 3")
def dynamic_partition(x: Value, partitions: Value, *, count: int) -> list[Value]:
    """For each of `count` partitions, the slices of x that are marked with its number."""
    return [GatherND()(x, at) for at in _places(x, partitions, count)]


@named("dynamic_partition_bp", gives=(0, 1))
@sample(distinct(5), [0, 1, 0, 1, 1], distinct(2), distinct(3), count=2)
def dynamic_partition_bp(
    x: Value, partitions: Value, *gradients: Value, count: int
) -> tuple[Value, Value]:
    """The backward pass of `dynamic_partition`, and the partitions."""
    if len(gradients) != count:
        raise ConfigurationError(f"expected {count} gradients, found {len(gradients)}")
    result = ops.full(ops.sizes(x), 0, like=x)
    for at, gradient in zip(_places(x, partitions, count), gradients, strict=True):
        result = ScatterND("add")(result, at, gradient)
    return result, ops.identity(partitions)


@named("dynamic_stitch", gives=-1, data_decides_sizes=True)
@sample([0, 4], [[1, 4, 3]], distinct(2, 5), distinct(1, 3, 5))
@sample([2, 0], [1], distinct(2), distinct(1))
@sample([2, 0], [1], distinct(1), distinct(2), rejected="must start with that of its indices")
@sample([2, 0], [1], distinct(2), rejected="found 3 inputs")
def dynamic_stitch(*indices_then_data: Value) -> Value:
    """One array with the slices of several at their indices. The last for an index wins."""
    half, odd = divmod(len(indices_then_data), 2)
    if odd or not half:
        raise ConfigurationError(
            f"expected arrays of indices and as many of data, found {2 * half + odd} inputs"
        )
    ids, parts = [], []
    for indices, data in zip(indices_then_data[:half], indices_then_data[half:], strict=True):
        check_leading(data, indices, "its indices")
        ids.append(flat(whole(indices, "indices")))
        parts.append(ops.reshape(data, [-1, *ops.sizes(data)[indices.rank :]]))
    count = count_needed(rows := ops.concat(ids, 0))
    return _folded("none", 0)(ops.concat(parts, 0), within_range(rows, count), count)
