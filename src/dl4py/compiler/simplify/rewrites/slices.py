"""Slices move towards what they cut, so a fused projection splits alike in every spelling."""

import math

from dl4py.compiler.simplify.rewrites.patterns import is_sized
from dl4py.compiler.simplify.rewrites.table import Inputs, rewrite
from dl4py.graph import Constant, Graph, Node, Op, Value
from dl4py.ops.indexing import Concat, Slice, slice_axis
from dl4py.ops.shape import Reshape, Transpose


def _interval(op: Op, inputs: Inputs) -> tuple[Value, int, range] | None:
    """The tensor, the axis and what is taken of it, for a plain slice that is not empty."""
    x, *bounds = inputs
    arrays = [y.producer.op.array for y in bounds if y and isinstance(y.producer.op, Constant)]
    match op:
        case Slice([axis]) if x and is_sized(x) and len(arrays) == 3:
            Graph.infer(op, inputs)
            taken = range(x.type.sizes[axis])[slice(*(array.item() for array in arrays))]
            return (x, x.type.axis(axis), taken) if taken and taken.step == 1 else None
    return None


@rewrite(Slice)
def slice_earlier(op: Op, inputs: Inputs) -> Value | None:
    if not (found := _interval(op, inputs)):
        return None
    x, axis, taken = found
    sizes, start, stop = x.type.sizes, taken.start, taken.stop
    if len(taken) == sizes[axis]:
        return x
    match x.producer:
        case Node(Transpose(order) as transpose, [Value() as inner]) if is_sized(inner):
            return transpose(slice_axis(inner, order[axis], start, stop))
        case Node(Reshape(), [Value() as inner, _]) if is_sized(inner):
            # The axis must be the outermost part of one of the inner axes.
            before, old = math.prod(sizes[:axis]), inner.type.sizes
            for source, length in enumerate(old):
                if math.prod(old[:source]) == before and length % sizes[axis] == 0:
                    stride = length // sizes[axis]
                    part = slice_axis(inner, source, start * stride, stop * stride)
                    return Reshape()(part, [*sizes[:axis], len(taken), *sizes[axis + 1 :]])
        case Node(Concat(along), parts) if x.type.axis(along) == axis and is_sized(*parts):
            for piece in filter(None, parts):
                length = piece.type.sizes[axis]
                if start >= 0 and stop <= length:
                    return slice_axis(piece, axis, start, stop)
                start, stop = start - length, stop - length
    return None
