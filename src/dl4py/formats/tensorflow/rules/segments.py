"""Ops that sort the rows of a tensor into groups, or count what falls into each."""

from collections.abc import Callable

import torch

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.formats.tensorflow import rule
from dl4py.formats.tensorflow.rules.indexing import gather
from dl4py.formats.tensorflow.rules.operands import DType, constant, extremes
from dl4py.graph import Value, known_shape
from dl4py.graph.usage import TABLE
from dl4py.library.indices import check_leading, count_needed, flat, number, tally
from dl4py.library.pairwise import DIVIDE
from dl4py.library.rules import histograms, segments
from dl4py.library.rules.scatter import SCATTERS
from dl4py.library.rules.segments import Combine, members
from dl4py.ops.ranges import arange
from dl4py.ops.requiring import require
from dl4py.ops.scattering import within_range


def _finite_extremes(x: Value) -> tuple[float, float]:
    if not x.type.is_float:
        return extremes(x)
    most = torch.finfo(getattr(torch, x.dtype)).max
    return -most, most


def _folded(kind: str, start: Callable[[Value], float]) -> Combine:
    def combine(x: Value, ids: Value, count: int | Value) -> Value:
        empty = ops.full([count, *ops.sizes(x)[ids.rank :]], start(x), x)
        return SCATTERS[kind.lower()](empty, ops.unsqueeze(ids, -1), x)

    return combine


_FOLDS = {
    "Sum": _folded("Add", lambda x: 0),
    "Prod": _folded("Mul", lambda x: 1),
    "Max": _folded("Max", lambda x: _finite_extremes(x)[0]),
    "Min": _folded("Min", lambda x: _finite_extremes(x)[1]),
}


def _averaged(divisor: Callable[[Value], Value]) -> Combine:
    def combine(x: Value, ids: Value, count: int | Value) -> Value:
        counts = ops.cast(ops.maximum(members(x, ids, count), 1), x.dtype)
        return DIVIDE.build(_FOLDS["Sum"](x, ids, count), divisor(counts))

    return combine


def _extreme_or_zero(kind: str) -> Combine:
    def combine(x: Value, ids: Value, count: int | Value) -> Value:
        best = _folded(kind, lambda x: extremes(x)[kind == "Min"])(x, ids, count)
        return ops.where(ops.greater(members(x, ids, count), 0), best, 0)

    return combine


_COMBINATIONS = _FOLDS | {
    "Max": _extreme_or_zero("Max"),
    "Min": _extreme_or_zero("Min"),
    "Mean": _averaged(ops.identity),
    "SqrtN": _averaged(ops.sqrt),
}


def _sorted(combine: Combine) -> Callable[..., Value]:
    def apply(x: Value, ids: Value, segment_count: Value | None = None) -> Value:
        check_leading(x, ids, "the segment ids")
        rising = ops.less_equal(ops.slice_axis(ids, 0, stop=-1), ops.slice_axis(ids, 0, start=1))
        ids = require(ids, rising, "the segment ids must be sorted")
        count = number(segment_count or count_needed(ids), None, "the number of segments")
        return combine(x, within_range(ids, count, "segment ids"), count)

    return apply


def _unsorted(combine: Combine) -> Callable[..., Value]:
    def apply(x: Value, ids: Value, segment_count: Value) -> Value:
        check_leading(x, ids, "the segment ids")
        ids, count = ops.cast(ids, "int64"), number(segment_count, None, "the number of segments")
        ids = require(ids, ops.less(ids, count), "a segment id is not below the number of segments")
        spared = ops.where(ops.less(ids, 0), count, ids)  # to a further segment, which is cut off
        return ops.slice_axis(combine(x, spared, count + 1), 0, stop=-1)

    return apply


def _sparse(combine: Combine) -> Callable[..., Value]:
    def apply(
        x: Value,
        rows: Value,
        ids: Value,
        segment_count: Value | None = None,
        *,
        sparse_gradient: bool = False,
    ) -> Value:
        return _sorted(combine)(gather(x, rows), ids, segment_count)

    return apply


for _kind, _combine in _FOLDS.items():
    rule(f"Segment{_kind}V2")(_sorted(_combine))
    rule(f"UnsortedSegment{_kind}")(_unsorted(_combine))
for _kind in (*_FOLDS, "Mean"):
    rule(f"Segment{_kind}")(_sorted(_COMBINATIONS[_kind]))
for _kind in ("Sum", "Mean", "SqrtN"):
    _names = f"SparseSegment{_kind}", f"SparseSegment{_kind}WithNumSegments"
    rule(*_names, roles=TABLE)(_sparse(_COMBINATIONS[_kind]))


@rule("DynamicPartition", gives=lambda *_, num_partitions: [0] * num_partitions)
def dynamic_partition(x: Value, partitions: Value, *, num_partitions: int) -> list[Value]:
    return segments.dynamic_partition(x, partitions, count=num_partitions)


rule("DynamicStitch", "ParallelDynamicStitch", gives=-1)(segments.dynamic_stitch)


@rule("Bincount", gives=2)
def bincount(values: Value, size: Value, weights: Value) -> Value:
    has_weights = 0 not in known_shape(weights)
    return dense_bincount(flat(values), size, flat(weights) if has_weights else weights)


@rule("DenseBincount", gives=2)
def dense_bincount(
    values: Value, size: Value, weights: Value, *, binary_output: bool = False
) -> Value:
    """A matrix is counted row by row. Empty weights stand for ones."""
    if values.rank > 2:
        raise ShapeError(f"expected at most 2 axes, found {values.type}")
    values = require(values, ops.greater_equal(values, 0), "only numbers from 0 on can be counted")
    count = number(size, None, "the size")
    bins = ops.minimum(ops.cast(values, "int64"), count)  # a further bin takes what is too large
    rows = ops.sizes(values)[:-1]
    if rows:
        bins += ops.unsqueeze(arange(rows[0], values), 1) * (count + 1)
    weights = constant(1, weights) if binary_output or 0 in known_shape(weights) else flat(weights)
    totals = tally(flat(bins), (count + 1) * (rows[0] if rows else 1), weights)
    totals = ops.slice_axis(ops.reshape(totals, [*rows, count + 1]), -1, stop=-1)
    return ops.minimum(totals, 1) if binary_output else totals


@rule("HistogramFixedWidth", gives="dtype")
def histogram_fixed_width(x: Value, limits: Value, bins: Value, *, dtype: DType = "int32") -> Value:
    x, limits = ops.cast(x, "float64"), ops.cast(limits, "float64")
    return ops.cast(histograms.histogram_fixed_width(x, limits, bins), dtype)
