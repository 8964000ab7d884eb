"""Attention that a file spells out, as the op.

The search goes backwards from the second matmul: through dropout and guards to the softmax, and
through scales, biases and masks to the first matmul.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dl4py.compiler.simplify.rewrites.patterns import (
    argument,
    is_plain,
    number,
    operands,
    scaled,
    scalings,
)
from dl4py.compiler.simplify.rewrites.table import Inputs, rewrite
from dl4py.graph import Constant, Graph, Node, Op, Value
from dl4py.ops.attention import Attention
from dl4py.ops.elementwise import Binary, Cast, Where, logical_and, logical_not, where
from dl4py.ops.linalg import MatMul
from dl4py.ops.reduction import Reduce, Softmax, reduce
from dl4py.ops.shape import Expand, Reshape, Transpose, move_axis

_DEPTH = 8  # of either search


@dataclass(frozen=True)
class _Parts:
    """Those of the op, with any leading axes. Its weights are multiplied by `gain`."""

    q: Value
    k: Value
    scale: float
    bias: Value | None = None
    mask: Value | None = None
    kept: Value | None = None
    gain: float = 1.0
    nan_to_zero: bool = False
    empty_rows_give_nan: bool = True
    """As a softmax of nothing but −∞ does, where the op gives zeros."""

    def with_leading(self, new: Sequence[int]) -> "_Parts":
        old = self.q.type.sizes[:-2]
        bias, mask, kept = (
            x and _regrouped(x, old, new) for x in (self.bias, self.mask, self.kept)
        )
        q, k = (_regrouped(x, old, new) for x in (self.q, self.k))
        return replace(self, q=q, k=k, bias=bias, mask=mask, kept=kept)


def _regrouped(x: Value, old: Sequence[int], new: Sequence[int]) -> Value:
    """Matrices that broadcast against the `old` leading axes, once those are reshaped to `new`."""
    *leading, rows, columns = (1,) * (len(old) + 2 - x.rank) + x.type.sizes
    if tuple(old) == tuple(new):
        return Reshape()(x, [*leading, rows, columns])
    if math.prod(leading) == 1:
        return Reshape()(x, [*[1] * len(new), rows, columns])
    return Reshape()(Expand()(x, [*old, rows, columns]), [*new, rows, columns])


def _without_scale(x: Value) -> tuple[Value, float]:
    *_, (x, k) = scalings(x)
    match x.producer:
        case Node(Transpose() | Reshape() as op, [Value() as inner, *shape]) if is_plain(inner):
            bare, more = _without_scale(inner)
            return x if bare is inner else op(bare, *shape), k * more
    return x, k


def _both(a: Value | None, b: Value) -> Value:
    return logical_and(a, b) if a else b


def _scores(x: Value, depth: int = _DEPTH) -> _Parts | None:
    """If x is where(mask, scale·q·kᵀ, 0) + bias."""

    def of(inner: Value | None) -> _Parts | None:
        return _scores(inner, depth - 1) if depth and inner and inner.shape == x.shape else None

    if (factor := scaled(x.producer)) and (found := of(factor[0])):
        bias = found.bias and found.bias * factor[1]
        return replace(found, scale=found.scale * factor[1], bias=bias)
    for name in "add", "sub":
        for inner, term in operands(x.producer, name):
            if found := of(inner):
                if found.bias:
                    return replace(found, bias=Binary(name)(found.bias, term))
                return replace(found, bias=term if name == "add" else -term)
    match x.producer:
        case Node(MatMul(), [Value() as a, Value() as b]) if is_plain(a, b) and b.rank > 1 < a.rank:
            (q, q_scale), (k, k_scale) = _without_scale(a), _without_scale(move_axis(b, -1, -2))
            q, k = (Expand()(y, [*x.type.sizes[:-2], 1, 1]) for y in (q, k))
            return _Parts(q, k, q_scale * k_scale)
        case Node(Where(), [Value() as condition, a, b]):
            if found := of(a):
                bias = where(condition, found.bias or 0, b)
                return replace(found, bias=bias, mask=_both(found.mask, condition))
            if found := of(b):
                bias = where(condition, a, found.bias or 0)
                return replace(found, bias=bias, mask=_both(found.mask, logical_not(condition)))
        case Node(Reshape(), [Value() as inner, _]) if depth and is_plain(inner):
            if inner.shape[-2:] == x.shape[-2:] and (found := _scores(inner, depth - 1)):
                return found.with_leading(x.type.sizes[:-2])
    return None


def _finds_empty_rows(condition: Value, bias: Value | None) -> bool:
    """Whether it is max(bias) = −∞ along the keys, as in ONNX's own Attention."""
    for largest, lowest in operands(condition.producer, "equal"):
        match largest.producer:
            case Node(Reduce("max", [axis], True), [Value() as x]) if number(lowest) == -math.inf:
                bare = x.producer.inputs[0] if isinstance(x.producer.op, Expand) else x
                return bare is bias and x.type.axis(axis) == x.rank - 1
    return False


def _weights(x: Value, depth: int = _DEPTH) -> _Parts | None:
    """If x is gain·where(kept, softmax(scores), 0)."""

    def of(inner: Value | None) -> _Parts | None:
        return _weights(inner, depth - 1) if depth and inner and inner.shape == x.shape else None

    if (factor := scaled(x.producer)) and (found := of(factor[0])):
        return replace(found, gain=found.gain * factor[1])
    for inner, noise in operands(x.producer, "mul"):
        *_, (ones, gain) = scalings(noise)
        match ones.producer:
            case Node(Cast(), [Value(dtype="bool") as kept]) if found := of(inner):
                return replace(found, kept=_both(found.kept, kept), gain=found.gain * gain)
    match x.producer:
        case Node(Softmax(axis, False), [Value() as scores]) if x.type.axis(axis) == x.rank - 1:
            return _scores(scores)
        case Node(Where(), [Value() as condition, Value() as a, Value() as b]):
            if number(b) == 0 and (found := of(a)):
                return replace(found, kept=_both(found.kept, condition))
            if number(a) == 0 and (found := of(b)):
                if argument(condition, "is_nan") is b:
                    return replace(found, nan_to_zero=True, empty_rows_give_nan=False)
                if _finds_empty_rows(condition, found.bias):
                    return replace(found, empty_rows_give_nan=False)
                return replace(found, kept=_both(found.kept, logical_not(condition)))
    return None


def _may_be_infinite(x: Value | None, depth: int = _DEPTH) -> bool:
    match x and depth and x.producer:
        case Node(Constant(array)):
            return bool(np.isinf(array).any())
        case Node(Where(), [_, *branches]):
            return any(_may_be_infinite(branch, depth - 1) for branch in branches)
        case Node(Reshape() | Expand(), [inner, _]):
            return _may_be_infinite(inner, depth - 1)
    return True


@rewrite(MatMul)
def find_attention(op: Op, inputs: Inputs) -> Value | None:
    weights, v = inputs
    if not weights or not v or not is_plain(weights, v) or min(weights.rank, v.rank) < 2:
        return None
    if not (parts := _weights(weights)) or not 0 < parts.scale < math.inf:
        return None
    [result], leading = Graph.infer(op, inputs), weights.type.sizes[:-2]
    if result.sizes[:-2] != leading:
        return None
    heads = math.prod(leading[:1]), math.prod(leading[1:])
    parts, v = parts.with_leading(heads), _regrouped(Expand()(v, [*leading, 1, 1]), leading, heads)
    bias = parts.bias
    if bias and parts.empty_rows_give_nan and _may_be_infinite(bias):
        bias += 0 * reduce("max", bias, [3], keep_dims=True)
    masks = (parts.mask, parts.kept) if parts.mask or parts.kept else ()
    attention = Attention(parts.scale, parts.nan_to_zero)
    return Reshape()(attention(parts.q, parts.k, v, bias, *masks) * parts.gain, result.sizes)
