"""A list that is filled from one tensor and then read is that tensor."""

import numpy as np

from dl4py.compiler.simplify.rewrites.table import Inputs, rewrite
from dl4py.graph import Constant, Node, Op, Type, Value
from dl4py.ops.indexing import flip, gather
from dl4py.ops.lists import NewList, ReadList, WriteList
from dl4py.ops.ragged import JoinList
from dl4py.ops.record import Array
from dl4py.ops.shape import move_axis, reshape


def _array(x: Value | None) -> Array | None:
    return x.producer.op.array if x and isinstance(x.producer.op, Constant) else None


def is_empty(x: Value) -> bool:
    return isinstance(x.producer.op, NewList) and _array(x.producer.inputs[2]) == 0


def rows_of(x: Value | None, *item_shapes: Value | None) -> Value | None:
    """The tensor whose rows are all of a list's items, if they have these shapes."""
    match x and x.producer:
        case Node(WriteList(), [Value(producer=Node(NewList(), new)), indices, Value() as rows]):
            count = rows.type.sizes[0] if rows.type.dims and rows.type.is_static else 0
            order, length = _array(indices), _array(new[2])
            is_filled = (
                0 < count == length and order is not None and np.array_equal(order, range(count))
            )
            if is_filled and all(_admits(shape, rows) for shape in (new[1], *item_shapes)):
                return rows
    return None


def _admits(item_shape: Value | None, rows: Value) -> bool:
    if (sizes := _array(item_shape)) is None or not sizes.ndim:
        return sizes is not None
    stated = Type("", tuple(None if n == -1 else n for n in sizes.tolist()))
    return stated.admits(rows.shape[1:])


def picked(rows: Value, indices: Array) -> Value | None:
    """None if an index is outside, which is for the run to say."""
    count = rows.type.sizes[0]
    if not indices.size or indices.min() < 0 or indices.max() >= count:
        return None
    if np.array_equal(indices, range(count)):
        return rows
    return (
        flip(rows, 0) if np.array_equal(indices, range(count)[::-1]) else gather(rows, indices, 0)
    )


@rewrite(ReadList)
def read_rows(op: Op, inputs: Inputs) -> Value | None:
    rows, indices = rows_of(inputs[0], inputs[2]), _array(inputs[1])
    return picked(rows, indices) if rows and indices is not None else None


@rewrite(JoinList)
def joined_rows(op: Op, inputs: Inputs) -> Value | None:
    if not isinstance(op, JoinList) or not (rows := rows_of(inputs[0])):
        return None
    return move_axis(rows, 0, op.axis) if op.is_new else concatenated(rows, op.axis)


def concatenated(rows: Value, axis: int) -> Value:
    """Along an axis that each row has."""
    count, *sizes = rows.type.sizes
    sizes[axis := Type("", tuple(sizes)).axis(axis)] *= count
    return reshape(move_axis(rows, 0, axis), sizes)
