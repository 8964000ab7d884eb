"""Arithmetic on integers, which floats could not hold."""

import math
from typing import Any

from dl4py.compiler.lowering.table import lowers
from dl4py.graph import Node, Op
from dl4py.kernels import integers
from dl4py.kernels.buffer import Buffer
from dl4py.ops.elementwise import Binary, Cast, Unary, Where
from dl4py.ops.reduction import Reduce

_MOST = 1 << 15  # elements. With more, PyTorch's vectors and threads are worth a call
_REDUCTIONS = {"sum": "add", "min": "minimum", "max": "maximum"}


def _are_few_integers(node: Node) -> bool:
    values = [x for x in (*node.inputs, *node.outputs) if x]
    are_few = all(not x.type.is_float and math.prod(x.type.sizes) <= _MOST for x in values)
    return are_few and any("int" in x.dtype for x in values)


def _has_rule(node: Node) -> bool:
    return node.op.label in integers.RULES and _are_few_integers(node)


@lowers(Unary, Binary, Where, Cast, when=_has_rule)
def elementwise(op: Op, node: Node, *operands: Buffer) -> Buffer:
    [y] = node.outputs
    return integers.mapped(op.label, operands, y.type.sizes, y.dtype)


def _is_reduced(node: Node) -> bool:
    op: Any = node.op
    return op.kind in _REDUCTIONS and _are_few_integers(node)


@lowers(Reduce, when=_is_reduced)
def reduction(op: Reduce, node: Node, x: Buffer) -> Buffer:
    [y], axes = node.outputs, range(x.ndim) if op.axes is None else {n % x.ndim for n in op.axes}
    rows = x.permute(*sorted(range(x.ndim), key=lambda axis: axis in axes))
    length = math.prod(x.shape[axis] for axis in axes)
    return integers.reduced(_REDUCTIONS[op.kind], rows, length, y.dtype).view(*y.type.sizes)
