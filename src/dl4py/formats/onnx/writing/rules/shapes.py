"""Ops that read or change a shape, or that pick, join or surround elements."""

import numpy as np

from dl4py import ops
from dl4py.formats.onnx.writing.native import Native, native, natives
from dl4py.formats.onnx.writing.table import exports
from dl4py.formats.onnx.writing.transposes import before_transpose, reshaped_instead
from dl4py.graph import Constant, Node, Type, Value
from dl4py.ops.indexing import END, Concat, Gather, Pad, Slice, Split
from dl4py.ops.ranges import Range
from dl4py.ops.shape import Expand, Reshape, ShapeOf, Transpose, Unsqueeze


def as_int64(x: Value) -> Value:
    known = _whole(x)
    return ops.cast(x, "int64") if known is None else x.graph.active.constant(known)


def _whole(x: Value) -> np.ndarray | None:
    """The elements of a small integer tensor, if all are known."""
    if x.type.values is None or not all(isinstance(value, int) for value in x.type.values):
        return None
    return np.array(x.type.values, "int64").reshape(x.type.sizes)


@exports(ShapeOf)
def _shape_of(op: ShapeOf, x: Value) -> Value:
    if x.type.is_static:
        return x.graph.constant(x.shape, "int64")
    return native("Shape", x, dtype="int64")


@exports(Reshape)
def _reshape(op: Reshape, x: Value, shape: Value) -> Value:
    known = _whole(shape)
    if known is not None and 0 in known and -1 not in known:
        return x.graph.active.constant(np.empty(known.tolist(), x.dtype))
    match x.producer:
        case Node(
            Native("Reshape" | "Squeeze"), [Value() as source, Value(producer=Node(Constant()))]
        ):
            x = source
    if known is not None and x.type.dims and known.tolist() == [-1, *x.shape[1:]]:
        return x
    may_hold_zero = known is None or 0 in known  # which ONNX would read as "the input's size"
    return native("Reshape", x, as_int64(shape), allowzero=1 if may_hold_zero else None)


@exports(Unsqueeze)
def _unsqueeze(op: Unsqueeze, x: Value) -> Value:
    return native("Unsqueeze", x, op.axes) if op.axes else x


@exports(Transpose)
def _transpose(op: Transpose, x: Value) -> Value:
    order = op.permutation
    if earlier := before_transpose(x):
        x, order = earlier[0], tuple(earlier[1][axis] for axis in order)
    if order == tuple(sorted(order)):
        return x
    return reshaped_instead(x, order) or native("Transpose", x, perm=order)


@exports(Expand)
def _expand(op: Expand, x: Value, shape: Value) -> Value:
    return native("Expand", x, as_int64(shape))


@exports(Concat)
def _concat(op: Concat, *parts: Value) -> Value:
    return native("Concat", *parts, axis=op.axis) if len(parts) > 1 else parts[0]


@exports(Split)
def _split(op: Split, x: Value) -> tuple[Value, ...]:
    lengths = ops.expand(x.graph.constant(1, "int64"), [op.parts]) * ops.size(x, op.axis)
    length = x.type.dims and x.shape[op.axis]
    equal = [length // op.parts] * op.parts if isinstance(length, int) else None
    split = equal or native("Div", lengths, op.parts)
    return natives("Split", [x, split], [Type(x.dtype, None)] * op.parts, axis=op.axis)


@exports(Slice)
def _slice(op: Slice, x: Value, *bounds: Value) -> Value:
    if not op.axes:
        return x
    starts, stops, steps = map(as_int64, bounds)
    known = (bound.type.values or [None] * len(op.axes) for bound in (starts, stops, steps))
    if not all(
        (isinstance(step, int) and step > 0) or (start, stop) == (END, -END)
        for start, stop, step in zip(*known, strict=True)
    ):
        # Backwards from before the first element, Python picks nothing, and ONNX that element.
        lengths = ops.gather(ops.shape_of(x), op.axes, axis=0)
        is_outside = ops.logical_or(ops.less(starts, -lengths), ops.greater(stops, lengths))
        stops = ops.where(ops.logical_and(ops.less(steps, 0), is_outside), lengths, stops)
    return native("Slice", x, starts, stops, op.axes, steps)


@exports(Gather)
def _gather(op: Gather, x: Value, indices: Value) -> Value:
    picks = indices if indices.dtype == "int32" else as_int64(indices)
    return native("Gather", x, picks, axis=op.axis)


@exports(Pad)
def _pad(op: Pad, x: Value) -> Value:
    if not any(map(any, op.pads)):
        return x
    pads = [pad[side] for side in (0, 1) for pad in op.pads]
    return native("Pad", x, pads, np.array(op.fill).astype(x.dtype))


@exports(Range)
def _range(op: Range, *bounds: Value) -> Value:
    return native("Range", *bounds)
