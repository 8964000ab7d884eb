"""Ops that pick or replace elements, by their positions or by their values."""

from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias

from dl4py import ops
from dl4py.errors import FormatError
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.operands import scalar
from dl4py.graph import Op, Value
from dl4py.graph.usage import TABLE
from dl4py.library.rules import indexing
from dl4py.ops import scattering, searching
from dl4py.ops.elementwise import floor_div, floor_mod
from dl4py.ops.ranges import positions
from dl4py.ops.scattering import Reduction

_Reduction: TypeAlias = Literal[Reduction, "mean"]


@rule("Gather", form="lookup", roles=TABLE)
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.gather(x, indices, axis)


@rule("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return scattering.gather_elements(x, indices, axis)


@rule("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return scattering.GatherND(batch_dims)(x, indices)


def _scattered(
    scatter: Callable[[Reduction], Op], x: Value, indices: Value, updates: Value, how: _Reduction
) -> Value:
    if how != "mean":
        return scatter(how)(x, indices, updates)
    # What is there counts as one of the terms. Integers round down.
    add, wide = scatter("add"), "float64" if x.type.is_float else "int64"
    terms = [ops.cast(x, wide), ops.cast(updates, wide)]
    ones = [ops.full(ops.sizes(term), 1, term) for term in terms]
    sums, counts = (add(start, indices, more) for start, more in (terms, ones))
    return ops.cast(sums / counts if x.type.is_float else floor_div(sums, counts), x.dtype)


@rule("Scatter", "ScatterElements")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: _Reduction = "none"
) -> Value:
    return _scattered(partial(scattering.ScatterElements, axis), x, indices, updates, reduction)


@rule("ScatterND")
def scatter_nd(
    x: Value, indices: Value, updates: Value, *, reduction: _Reduction = "none"
) -> Value:
    return _scattered(scattering.ScatterND, x, indices, updates, reduction)


@rule("TensorScatter")
def tensor_scatter(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    """Writes `update` along an axis of `cache`, from each example's own start."""
    places, length = positions(update, axis), ops.size(cache, axis)
    if starts:
        places = places + ops.unsqueeze(starts, *range(1, update.rank))
    if mode == "circular":
        places = floor_mod(places, length)
    places = scattering.within_range(places, length, "places to write to")
    return scattering.scatter_elements(cache, ops.expand(places, ops.sizes(update)), update, axis)


@rule("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    return indexing.reverse_sequence(x, lengths, sequence_axis=time_axis, batch_axis=batch_axis)


@rule("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    kept = ops.reshape(searching.nonzero(condition), [-1])
    return ops.gather(ops.reshape(x, [-1]) if axis is None else x, kept, axis or 0)


@rule("NonZero")
def nonzero(x: Value) -> Value:
    return ops.transpose(searching.nonzero(x), (1, 0))


@rule("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> tuple[Value, ...]:
    slices = ops.reshape(x, [-1]) if axis is None else x
    return searching.Unique(axis or 0, bool(sorted)).outputs(slices)


@rule("TopK")
def top_k(
    x: Value,
    count: Value | None = None,
    *,
    axis: int = -1,
    k: int | None = None,
    largest: int = 1,
    sorted: int = 1,
) -> tuple[Value, ...]:
    """Always sorted, since without `sorted` any order will do."""
    if k is None and count is None:
        raise FormatError("expected k, as an input or as an attribute")
    return searching.top_k(x, scalar(count) if count else k or 0, axis, smallest=not largest)
