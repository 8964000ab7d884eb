"""Attention in one kernel for each pass, with the dropout on its weights."""

import math
from typing import Any

from dl4py.compiler.native import Native, is_dense_tensor
from dl4py.compiler.patterns.random import Uniform, uniform
from dl4py.compiler.patterns.table import pattern
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Constant, Node, Type, Value
from dl4py.kernels import attention
from dl4py.kernels.buffer import Buffer
from dl4py.ops.attention import Attention
from dl4py.ops.elementwise import Binary

_BIAS_GROUPS = 4  # of examples, each with a gradient of its own for a bias that all share


class FlashAttention(Native):
    """(`Attention`'s six inputs, any key for dropout) → the result, the softmax's statistics."""

    scale: float
    nan_to_zero: bool
    bias_trains: bool
    dropout: tuple[float, float] | None
    """The interval of uniform numbers for which dropout keeps a weight."""

    def infer(self, q: Type, k: Type, v: Type, *_: Type | None) -> tuple[Type, Type]:
        statistics = attention.statistics_shape(*q.sizes[:3])
        return q.with_shape(*q.shape[:3], v.shape[3]), q.with_shape(*statistics)

    def vjp(self, grads: tuple[Value, ...], outputs: tuple[Value, ...], *inputs: Any) -> Any:
        return FlashAttentionGradients(self).outputs(*outputs, grads[0], *inputs)

    def operands(self, *inputs: Any) -> attention.Operands:
        q, k, v, bias, mask, kept, *key = inputs
        dropout = self.dropout and attention.Dropout(uniform, tuple(key), *self.dropout)
        return attention.Operands(q, k, v, bias, mask, kept, dropout, self.scale)

    def lower(self, node: Node, *inputs: Buffer | None) -> tuple[Buffer, Buffer]:
        return attention.attend(self.operands(*inputs), self.nan_to_zero)


class FlashAttentionGradients(Native):
    """(the forward op's outputs, a gradient, its inputs) → those of q, k, v and the bias."""

    forward: FlashAttention

    def infer(self, *types: Any) -> tuple[Type, ...]:
        q, k, v, bias = types[3:7]
        if not self.forward.bias_trains:
            return q, k, v
        batch = q.sizes[0]
        is_shared = bias.rank < 4 or bias.sizes[0] == 1
        groups = math.ceil(batch / math.ceil(batch / _BIAS_GROUPS)) if is_shared else batch
        return q, k, v, bias.with_shape(groups, *q.shape[1:3], k.shape[2])

    def lower(self, node: Node, *inputs: Any) -> tuple[Buffer, ...]:
        y, statistics, dy, *operands = inputs
        groups = node.outputs[3].type.sizes[0] if self.forward.bias_trains else 0
        return attention.gradients(self.forward.operands(*operands), y, statistics, dy, groups)


def _as_dropout(kept: Value, scores: tuple[int, ...]) -> tuple[Any, ...] | None:
    """The interval that is kept, and the key."""
    match kept.producer:
        case Node(
            Binary("less" | "greater_equal" as test),
            [Value(producer=Node(Uniform(shape), inputs)), Value(producer=Node(Constant(bound)))],
        ) if shape == scores and bound.size == 1:
            return (0.0, bound.item()) if test == "less" else (bound.item(), 1.0), *inputs[:2]
    return None


@pattern(Attention)
def flash_attention(node: Node, uses: Uses) -> Any:
    op: Any = node.op
    q, k, v, bias, mask, kept = inputs = list[Any]([*node.inputs, None, None][:6])
    if q.dtype != "float32" or not all(map(is_dense_tensor, inputs)):
        return None
    scores = *q.shape[:3], k.shape[2]
    if any(x and not _broadcasts(x.shape, scores) for x in inputs[3:]):
        return None  # PyTorch says what is wrong
    interval, *key = (kept and _as_dropout(kept, scores)) or [None]
    flash = FlashAttention(op.scale, op.nan_to_zero, bias in uses.trainable, interval)
    return flash.outputs(q, k, v, bias, mask, None if key else kept, *key)[0]


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    pairs = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(n in (1, size) for n, size in pairs)
