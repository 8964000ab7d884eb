"""Softmax and its relatives. Before opset 13 they take all axes from `axis` on as one."""

import math
from collections.abc import Callable

from dl4py import ops
from dl4py.formats.onnx import rule
from dl4py.graph import Value
from dl4py.ops.ranges import positions
from dl4py.ops.reduction import ArgMax


def _hardmax(x: Value, axis: int) -> Value:
    return ops.cast(ops.equal(positions(x, axis), ops.unsqueeze(ArgMax(axis)(x), axis)), x.dtype)


def along(function: Callable[[Value, int], Value], x: Value, axis: int | None, opset: int) -> Value:
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    axis = x.type.axis(1 if axis is None else axis)
    if axis == x.rank - 1:
        return function(x, axis)
    shape = ops.sizes(x)
    rows = ops.reshape(x, [*shape[:axis], math.prod(shape[axis:])])
    return ops.reshape(function(rows, axis), shape)


def _enter(op_type: str, function: Callable[[Value, int], Value]) -> None:
    @rule(op_type)
    def apply(x: Value, *, axis: int | None = None, opset: int) -> Value:
        return along(function, x, axis, opset)


_enter("Softmax", ops.softmax)
_enter("LogSoftmax", ops.log_softmax)
_enter("Hardmax", _hardmax)
