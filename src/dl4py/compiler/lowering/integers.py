"""Arithmetic on integers, which floats could not hold."""

import math
from typing import Any

from dl4py.compiler.lowering.table import lowers
from dl4py.graph import Node, Op
from dl4py.kernels import integers
from dl4py.kernels.buffer import Buffer, last
from dl4py.ops.elementwise import Binary, Cast, Unary, Where
from dl4py.ops.reduction import ArgMax, Cumulative, Reduce
from dl4py.ops.scattering import ScatterElements
from dl4py.ops.searching import TopK

_MOST = 1 << 15  # elements. With more, PyTorch's vectors and threads are worth a call
_SHORT = 256
_REDUCTIONS = {"sum": "add", "min": "minimum", "max": "maximum"}


def _are_few_integers(node: Node) -> bool:
    """Or bools."""
    values = filter(None, (*node.inputs, *node.outputs))
    return all(not x.type.is_float and math.prod(x.type.sizes) <= _MOST for x in values)


def _has_rule(node: Node) -> bool:
    has_integers = any(x and "int" in x.dtype for x in (*node.inputs, *node.outputs))
    return has_integers and node.op.label in integers.RULES and _are_few_integers(node)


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


@lowers(Cumulative, when=_are_few_integers)
def cumulative(op: Cumulative, node: Node, x: Buffer) -> Buffer:
    """Such as the positions that RoBERTa and BLOOM count from their masks."""
    rule = "mul" if op.product else "add"
    return integers.accumulated(rule, x.transpose(op.axis)).transpose(op.axis)


def _are_few_floats(node: Node) -> bool:
    x: Any = node.inputs[0]
    return bool(x.dtype == "float32" and math.prod(x.type.sizes) <= _MOST // 4)


@lowers(ArgMax, when=_are_few_floats)
def argmax(op: ArgMax, node: Node, x: Buffer) -> Buffer:
    return integers.argmax(x.permute(*last(op.axis, x.ndim)), smallest=op.smallest)


def _are_short_vectors(node: Node) -> bool:
    """Such as the lengths of a batch's sequences, which PyTorch's packed sequences sort."""
    inputs = filter(None, node.inputs)
    is_plain = getattr(node.op, "reduction", "none") == "none"
    return is_plain and all(
        "int" in x.dtype and x.rank == 1 and x.type.sizes[0] <= _SHORT for x in inputs
    )


@lowers(TopK, when=_are_short_vectors)
def top_k(op: TopK, node: Node, x: Buffer, k: list[int]) -> tuple[Buffer, Buffer]:
    return integers.top_k(x, *k, smallest=op.smallest)


@lowers(ScatterElements, when=_are_short_vectors)
def scatter(op: Op, node: Node, x: Buffer, indices: Buffer, updates: Buffer) -> Buffer:
    return integers.scattered(x, indices, updates)
