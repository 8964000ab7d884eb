"""Drops the nodes that do nothing, and cancels those that only rearrange."""

from dataclasses import replace

import numpy as np

from dl4py.graph import Constant, Graph, Node, Op, Value
from dl4py.ops.elementwise import Binary, Cast, Clip, Unary
from dl4py.ops.indexing import Concat, Pad
from dl4py.ops.passthrough import EnsureShape, Identity, LoosenShape
from dl4py.ops.reduction import Reduce
from dl4py.ops.requiring import After
from dl4py.ops.shape import Expand, Reshape, Transpose
from dl4py.runtime.rewrites.table import Inputs, rewrite


@rewrite(Identity, LoosenShape, After, Transpose, EnsureShape, Reshape, Expand, for_export=True)
def drop_identities(op: Op, inputs: Inputs) -> Value | None:
    match op, inputs:
        case Identity(), [x] if type(op) is Identity:
            return x
        case LoosenShape(), [x]:
            return x
        case After(), [x, *checks] if all(
            y and isinstance(y.producer.op, Constant) for y in checks
        ):
            return x
        case Transpose(order), [x] if order == tuple(range(len(order))):
            return x
        case EnsureShape(), [Value() as x] if x.type.is_static and op.infer(x.type):
            return x
        case Reshape() | Expand(), [Value() as x, Value() as shape] if x.type.is_static:
            return x if shape.type.values == x.shape else None
    return None


@rewrite(Transpose, for_export=True)
def merge_transposes(op: Op, inputs: Inputs) -> Value | None:
    match op, inputs:
        case Transpose(outer), [Value(producer=Node(Transpose(inner), [Value() as x]))]:
            return Transpose(tuple(inner[axis] for axis in outer))(x)
    return None


@rewrite(Transpose, for_export=True)
def transpose_by_reshaping(op: Op, inputs: Inputs) -> Value | None:
    """After a reshape, moving only axes of size 1 is the same reshape with another shape."""
    match op, inputs:
        case Transpose(order), [Value(producer=Node(Reshape(), [Value() as x, _])) as reshaped]:
            if reshaped.type.is_static:
                moved = [axis for axis in order if reshaped.shape[axis] != 1]
                if moved == sorted(moved):
                    return Reshape()(x, [reshaped.type.sizes[axis] for axis in order])
    return None


@rewrite(Reshape, for_export=True)
def merge_reshapes(op: Op, inputs: Inputs) -> Value | None:
    match op, inputs:
        case Reshape(), [Value(producer=Node(Reshape(), [Value() as x, _])) as between, shape]:
            return op(x, shape) if x.type.is_static and between.type.is_static else None
    return None


@rewrite(Reshape)
def reshape_without_transposing(op: Op, inputs: Inputs) -> Value | None:
    """Before a reshape, moving only axes of size 1 does nothing."""
    match inputs:
        case [Value(producer=Node(Transpose(order), [Value() as x])), shape] if x.type.is_static:
            moved = [axis for axis in order if x.shape[axis] != 1]
            if moved == sorted(moved):
                Graph.infer(op, inputs)  # so that an error speaks of the shape as it was written
                return op(x, shape)
    return None


@rewrite(Unary, Binary, Cast, Clip, Pad, Concat, Reduce, for_export=True)
def delay_transposes(op: Op, inputs: Inputs) -> Value | None:
    """Compute first and transpose afterwards.

    A channels-last graph has a transpose on each side of every spatial op. This carries the one
    after an op on to the one before the next, where they cancel.
    """
    operands = [x for x in inputs if x]
    orders = {x.producer.op.permutation for x in operands if isinstance(x.producer.op, Transpose)}
    if len(orders) != 1 or len(order := orders.pop()) < 4:
        return None
    if not all(_is_free_to_transpose(x, len(order)) for x in operands):
        return None
    Graph.infer(op, inputs)  # so that an error speaks of the axes as they were written
    left = list(order)
    match op:
        case Pad(pads):
            op = replace(op, pads=tuple(pads[axis] for axis in np.argsort(order)))
        case Concat(axis):
            op = Concat(order[axis])
        case Reduce("sum" | "mean", [*axes], keep_dims):
            op = replace(op, axes=(moved := tuple(order[axis] for axis in axes)))
            left = [axis for axis in order if keep_dims or axis not in moved]
        case Reduce():
            return None
    result = op(*(_transposed_back(x, order) for x in operands))
    return Transpose(tuple(map(sorted(left).index, left)))(result)


def _is_free_to_transpose(x: Value, rank: int) -> bool:
    """Whether it is the result of a transpose, or at most a vector."""
    if isinstance(x.producer.op, Transpose):
        return True
    return x.type.is_static and x.rank <= rank and sum(n != 1 for n in x.shape) <= 1


def _transposed_back(x: Value, order: tuple[int, ...]) -> Value:
    back = np.argsort(order).tolist()
    if isinstance(x.producer.op, Transpose):
        return Transpose(tuple(back))(x)
    sizes = (1,) * (len(order) - x.rank) + x.type.sizes
    return Reshape()(x, [sizes[axis] for axis in back]) if x.rank else x
