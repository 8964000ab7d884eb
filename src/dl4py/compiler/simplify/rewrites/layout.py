"""Drops the nodes that do nothing, and cancels those that only rearrange."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dl4py.compiler.simplify.rewrites.patterns import is_sized
from dl4py.compiler.simplify.rewrites.table import Inputs, rewrite
from dl4py.graph import Constant, Graph, Node, Op, Value
from dl4py.ops.elementwise import Binary, Cast, Clip, Unary
from dl4py.ops.indexing import Concat, Pad
from dl4py.ops.passthrough import EnsureShape, Identity, LoosenShape
from dl4py.ops.reduction import Reduce
from dl4py.ops.requiring import After
from dl4py.ops.shape import Expand, Reshape, Transpose, Unsqueeze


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
            is_known = isinstance(shape.producer.op, Constant)
            may_fit = is_known and (isinstance(op, Expand) or shape.shape == (x.rank,))
            return x if may_fit and Graph.infer(op, inputs)[0].dims == x.shape else None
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


@rewrite(Unsqueeze)
def unsqueeze_by_reshaping(op: Op, inputs: Inputs) -> Value | None:
    [x] = inputs
    is_data = x and is_sized(x) and not x.type.values  # shapes are folded anyway
    return Reshape()(x, Graph.infer(op, inputs)[0].sizes) if is_data else None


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


def _merged_axes(old: Sequence[int], new: Sequence[int]) -> list[list[int]] | None:
    """The old axes that make up each new one, if a reshape splits none of them."""
    groups, axis = [], 0
    for size in new:
        start = axis
        while axis < len(old) and math.prod(old[start:axis]) < size:
            axis += 1
        if math.prod(old[start:axis]) != size:
            return None
        groups.append([*range(start, axis)])
    return [*groups, [*range(axis, len(old))]]  # and the unit axes that are left over


@rewrite(Reshape)
def transpose_between_reshapes(op: Op, inputs: Inputs) -> Value | None:
    """One reshape is enough, if the first only merges axes or the second only drops unit axes."""
    match inputs:
        case [Value(producer=Node(Transpose(order), [Value() as y])), shape]:
            x = y.producer.inputs[0] if isinstance(y.producer.op, Reshape) else None
        case _:
            return None
    if not x or not is_sized(x, y) or not (result := Graph.infer(op, inputs)[0]).is_static:
        return None
    if groups := _merged_axes(x.type.sizes, y.type.sizes):
        return op(Transpose(tuple(axis for i in (*order, -1) for axis in groups[i]))(x), shape)
    kept, wanted = [], [*result.sizes]
    for axis in order:
        if wanted[:1] == [y.shape[axis]]:
            kept.append(axis)
            del wanted[0]
    if wanted:
        return None
    reshaped = Reshape()(x, [y.type.sizes[axis] for axis in sorted(kept)])
    return Transpose(tuple(map(sorted(kept).index, kept)))(reshaped)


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
