"""Ops that rearrange elements. They launch nothing where strides can say it."""

from typing import Any

from dl4py.compiler.lowering.table import lowers
from dl4py.graph import Node, Op
from dl4py.kernels.assembly import require
from dl4py.kernels.buffer import Buffer, empty, empty_like
from dl4py.kernels.formula import Formula, Reduction, Term
from dl4py.kernels.loops import copy, evaluate, reshaped
from dl4py.kernels.scalar import RULES
from dl4py.ops.indexing import Pad, Slice
from dl4py.ops.requiring import After, Require
from dl4py.ops.shape import Expand, Reshape, Transpose, Unsqueeze

_NOT = RULES["logical_not"]
_ALL = Formula(1, (Term(_NOT, (0,)), Term(Reduction.MAX, (1,)), Term(_NOT, (2,))), (3,))


@lowers(Reshape, Unsqueeze)
def reshape(op: Op, node: Node, x: Buffer, *_: Any) -> Buffer:
    return reshaped(x, *node.outputs[0].type.sizes)


@lowers(Transpose)
def transpose(op: Transpose, node: Node, x: Buffer) -> Buffer:
    return x.permute(*op.permutation)


@lowers(Expand)
def expand(op: Op, node: Node, x: Buffer, _: Any) -> Buffer:
    return x.expand(*node.outputs[0].type.sizes)


@lowers(Slice)
def slice_(op: Slice, node: Node, x: Buffer, *bounds: list[int]) -> Buffer:
    for axis, *window in zip(op.axes, *bounds, strict=True):
        x = x[(*[slice(None)] * (axis % x.ndim), slice(*window))]
    return (
        copy(x, empty_like(x)) if min(x.strides, default=0) < 0 else x
    )  # PyTorch could not see it


@lowers(Pad)
def pad(op: Pad, node: Node, x: Buffer) -> Buffer:
    """A negative pad crops."""
    sizes = node.outputs[0].type.sizes
    taken = [slice(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(x.shape, op.pads, strict=True)]
    if max(map(max, op.pads), default=0) <= 0:
        return x[*taken]
    out = empty(*sizes, order=x.order, dtype=x.dtype)
    fill = float(op.fill != 0 if x.dtype == "bool" else op.fill)
    if any(part.start >= part.stop for part in taken):
        return copy(fill, out)
    inner = out
    for axis, (before, after) in enumerate(op.pads):
        start, stop, whole = max(before, 0), sizes[axis] - max(after, 0), [slice(None)] * axis
        for margin in slice(start), slice(stop, None):
            if range(sizes[axis])[margin]:
                copy(fill, inner[*whole, margin])
        inner = inner[*whole, start:stop]
    copy(x[*taken], inner)
    return out


@lowers(After)
def after(op: Op, node: Node, x: Buffer, *_: Buffer) -> Buffer:
    return x


@lowers(Require)
def require_(op: Op, node: Node, x: Buffer, condition: Buffer) -> Buffer:
    flat, holds = reshaped(condition, condition.size), empty(1, dtype="bool")
    evaluate(_ALL, flat.shape, [flat], [holds], along=[0])
    require(holds)
    return x
