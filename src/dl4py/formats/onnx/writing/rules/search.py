"""Ops that combine, find or write elements along axes."""

from collections.abc import Callable, Sequence

import numpy as np

from dl4py import ops
from dl4py.formats.onnx.writing.native import native, natives
from dl4py.formats.onnx.writing.rules.shapes import as_int64
from dl4py.formats.onnx.writing.table import exports, refuse
from dl4py.graph import Type, Value
from dl4py.graph.macro import known_size
from dl4py.ops.elementwise import bitwise_xor, is_inf, log1p
from dl4py.ops.reduction import ArgMax, Cumulative, CumulativeLogSumExp, Reduce
from dl4py.ops.scattering import GatherElements, GatherND, ScatterElements, ScatterND
from dl4py.ops.searching import NonZero, SearchSorted, TopK, Unique, UnsortedTopK
from dl4py.ops.shape import Reshape

refuse(UnsortedTopK, because="its order is that of TensorFlow's heap. Ask for a sorted result")

_TOP_BIT = np.array(-(2**63))
_INDICES = Type("int64", None)


def _comparable(x: Value) -> Value:
    """ONNX Runtime orders no uint64, so that becomes an int64 of the same order."""
    return bitwise_xor(ops.cast(x, "int64"), _TOP_BIT) if x.dtype == "uint64" else x


def _restored(x: Value, dtype: str) -> Value:
    return ops.cast(bitwise_xor(x, _TOP_BIT), dtype) if dtype == "uint64" else x


@exports(Reduce)
def _reduce(op: Reduce, x: Value) -> Value:
    if op.axes == () or x.type.dims == ():
        return x
    kind = op.kind.removeprefix("first_")
    op_type = "ReduceLogSumExp" if kind == "logsumexp" else f"Reduce{kind.title()}"
    axes = op.axes and (sorted({*map(x.type.axis, op.axes)}) if x.type.dims else op.axes)
    if kind == "mean" and x.dtype == "float32" and axes == [2, 3] and x.rank == 4:
        # Unlike ReduceMean, it works on the blocked layout of ONNX Runtime's convolutions.
        means = native("GlobalAveragePool", x, shape=(*x.shape[:2], 1, 1))
        return means if op.keep_dims else native("Squeeze", means, axes)
    if kind in ("max", "min"):
        return _restored(native(op_type, _comparable(x), axes, keepdims=int(op.keep_dims)), x.dtype)
    if kind == "mean" and x.type.is_float:
        return _mean(x, axes, op.keep_dims)
    return native(op_type, x, axes, keepdims=int(op.keep_dims))


def _mean(x: Value, axes: Sequence[int] | None, keep_dims: bool) -> Value:
    dims = x.type.dims or (None,)
    reduced = [dims[axis] for axis in axes] if axes and x.type.dims else dims
    if not all(isinstance(size, int) and size for size in reduced):
        is_empty = ops.equal(native("Size", x, dtype="int64", shape=()), 0)  # ONNX gives 0 then
        return ops.where(is_empty, np.nan, native("ReduceMean", x, axes, keepdims=int(keep_dims)))
    return native("ReduceMean", x, axes, keepdims=int(keep_dims))


@exports(ArgMax)
def _arg_max(op: ArgMax, x: Value) -> Value:
    op_type, axis = "ArgMin" if op.smallest else "ArgMax", op.axis
    axis = x.type.axis(axis) if x.type.dims else axis
    return native(op_type, _comparable(x), dtype="int64", axis=axis, keepdims=0)


@exports(Cumulative)
def _cumulative(op: Cumulative, x: Value) -> Value:
    if op.product:
        return _running(ops.mul, 1, x, op.axis)
    return native("CumSum", x, np.array(op.axis))


@exports(CumulativeLogSumExp)
def _cumulative_log_sum_exp(op: CumulativeLogSumExp, x: Value) -> Value:
    def log_add_exp(a: Value, b: Value) -> Value:
        larger = ops.maximum(a, b)
        return ops.where(is_inf(larger), larger, larger + log1p(ops.exp(-ops.absolute(a - b))))

    return _running(log_add_exp, -np.inf, x, op.axis)


def _running(combine: Callable[[Value, Value], Value], start: float, x: Value, axis: int) -> Value:
    steps = ops.move_axis(x, axis, 0)
    initial = ops.full(ops.sizes(steps)[1:], start, x)
    _, totals = ops.scan(lambda total, item: [combine(total, item)] * 2, [initial], [steps])
    return ops.move_axis(Reshape()(totals, ops.shape_of(steps)), 0, axis)  # even if it is empty


@exports(TopK)
def _top_k(op: TopK, x: Value, k: Value) -> tuple[Value, Value]:
    keys = _comparable(x)
    types = [Type(keys.dtype, None), _INDICES]
    values, positions = natives(
        "TopK", [keys, as_int64(k)], types, axis=op.axis, largest=int(not op.smallest)
    )
    return _restored(values, x.dtype), positions


@exports(NonZero)
def _non_zero(op: NonZero, x: Value) -> Value:
    if x.rank == 0:
        return ops.slice_axis(op(ops.unsqueeze(x, 0)), 1, 0, 0)
    found = native("NonZero", ops.cast(x, "bool"), dtype="int64", shape=(x.rank, None))
    return ops.transpose(found, [1, 0])


@exports(Unique)
def _unique(op: Unique, x: Value) -> tuple[Value, ...]:
    keys, axis = _comparable(x), None if x.rank == 1 else x.type.axis(op.axis)
    types = [Type(keys.dtype, None), *[_INDICES] * 3]
    values, *rest = natives("Unique", [keys], types, axis=axis, sorted=int(op.is_sorted))
    return _restored(values, x.dtype), *rest


@exports(SearchSorted)
def _search_sorted(op: SearchSorted, ordered: Value, x: Value) -> Value:
    rows = ordered if ordered.rank == 1 else ops.unsqueeze(ordered, -2)
    is_later = (ops.greater if op.after_equals else ops.greater_equal)(rows, ops.unsqueeze(x, -1))
    return ops.reduce("sum", ops.cast(ops.logical_not(is_later), "int64"), [-1])


@exports(GatherElements)
def _gather_elements(op: GatherElements, x: Value, indices: Value) -> Value:
    return native("GatherElements", x, as_int64(indices), axis=op.axis)


@exports(GatherND)
def _gather_nd(op: GatherND, x: Value, indices: Value) -> Value:
    if indices.shape[-1] == 0 and not op.batch_axes:
        return ops.expand(x, [*ops.sizes(indices)[:-1], *ops.sizes(x)])
    return native("GatherND", x, as_int64(indices), batch_dims=op.batch_axes)


@exports(ScatterElements)
def _scatter_elements(op: ScatterElements, x: Value, indices: Value, updates: Value) -> Value:
    return native(
        "ScatterElements", x, as_int64(indices), updates, axis=op.axis, reduction=op.reduction
    )


@exports(ScatterND)
def _scatter_nd(op: ScatterND, x: Value, indices: Value, updates: Value) -> Value:
    """ONNX Runtime's ScatterND races where indices repeat. Its ScatterElements goes in turn."""
    depth = known_size(indices, -1)
    outer = ops.slice_axis(ops.shape_of(x), 0, 0, depth)
    count, width = ops.reduce("prod", outer), _count(x, depth, x.rank)
    places = Reshape()(native("Range", 0, count, 1, shape=(None,)), outer)
    picks = _count(indices, 0, -1)
    rows = ops.expand(ops.reshape(GatherND()(places, indices), [picks, 1]), [picks, width])
    table, changes = ops.reshape(x, [count, width]), ops.reshape(updates, [picks, width])
    return Reshape()(ScatterElements(0, op.reduction)(table, rows, changes), ops.shape_of(x))


def _count(x: Value, start: int, stop: int) -> Value:
    return ops.reduce("prod", ops.slice_axis(ops.shape_of(x), 0, start, stop))
