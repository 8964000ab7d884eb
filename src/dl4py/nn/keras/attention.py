"""Attention as Keras computes it. DL4J has no such layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from dl4py import limits, ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value, known_size
from dl4py.nn.dropout import Dropout
from dl4py.nn.initializers import Fans
from dl4py.nn.layer import TrainedLayer, WeightedLayer
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal
from dl4py.ops.attention import Attention
from dl4py.ops.ranges import arange


@dataclass(frozen=True, kw_only=True)
class _Attending(TrainedLayer):
    causal: bool = False
    """No step attends to a later one."""
    attention_dropout: Dropout | None = None
    """On the attention weights."""
    gives_weights: bool = False
    """The attention weights before dropout are a second output."""
    data_format: str | None = None

    def _attended(
        self, scope: Scope, scores: Value, values: Value, allowed: list[Value], *, exactly: bool
    ) -> Value:
        """A query that may attend to nothing gives zeros if `exactly`, or else the mean."""
        if allowed:
            mask = reduce(ops.logical_and, allowed)
            scores = ops.where(mask, scores, float(np.finfo(scores.dtype).min) / 2)
        weights = ops.softmax(scores, axis=-1)
        if allowed and exactly:
            weights = ops.where(mask, weights, 0)
        if self.gives_weights:
            scope.further_outputs.append(Signal.from_array(weights, None))
        if self.attention_dropout:
            weights = scope.by_mode(self.attention_dropout(weights), weights)
        return weights @ values


def _lags(queries: Value, keys: Value) -> Value:
    """[query steps, key steps]: by how much each key precedes each query."""
    rows, columns = (arange(ops.size(steps, -2), steps) for steps in (queries, keys))
    return ops.unsqueeze(rows, 1) - columns


def _real_steps(x: Signal, *new_axes: int) -> list[Value]:
    return [ops.unsqueeze(ops.not_equal(x.mask, 0), *new_axes)] if x.mask else []


def _features_last(x: Signal) -> Value:
    return ops.move_axis(x.value, 1, -1)


@dataclass(frozen=True, kw_only=True)
class MultiHeadAttention(_Attending, WeightedLayer):
    """Takes queries, then values (by default the queries), then keys (by default the values).

    Wq, Wk and Wv are [features, heads, head size], and Wo is [heads, value size, n_out]. Masked
    steps are never attended to, and the queries' mask is passed on. It applies no activation.
    """

    n_heads: int
    head_size: int
    value_size: int | None = None
    n_key_value_heads: int | None = None
    """Fewer than `n_heads` make it grouped-query attention."""
    n_out: int | None = None
    """By default the queries' size."""
    has_bias: bool = True
    sliding_window: int | None = None
    """A step attends only to those fewer than this many steps away."""
    has_gate: bool = False
    """Each head's output is scaled by sigmoid(queries·Wg + bg)."""
    attention_axes: Sequence[int] | None = None
    """Of time or space, the first being 1. By default all of them."""
    takes_attention_mask: bool = False
    """The last input is [batch, (heads,) query steps, key steps], with 0 where not to attend."""
    zeroes_unattended: bool = False
    """A masked query's heads give zeros, in place of the mean of all values."""

    def __post_init__(self) -> None:
        super().__post_init__()
        shared = self.n_key_value_heads or self.n_heads
        if min(self.n_heads, self.head_size, shared) < 1 or self.n_heads % shared:
            raise ConfigurationError(
                "expected a positive head_size, and n_heads that n_key_value_heads divides; "
                f"found {self.head_size}, {self.n_heads} and {self.n_key_value_heads}"
            )

    def build(self, scope: Scope, queries: Signal, *others: Signal) -> Signal:
        allowed = []
        if self.takes_attention_mask:
            mask, others = ops.not_equal(others[-1].to_array(), 0), others[:-1]
            allowed.append(ops.unsqueeze(mask, *range(1, 5 - mask.rank)))
        if len(others) > 2 or queries.rank < 3 or any(x.rank != queries.rank for x in others):
            found = " and ".join(str(x.to_array().type) for x in (queries, *others))
            raise ShapeError(f"it takes one to three sequences or images, found {found}")
        values = others[0] if others else queries
        keys = others[-1] if others else queries
        allowed += _real_steps(queries, 1, 3) + _real_steps(values, 1, 2) + _real_steps(keys, 1, 2)

        axes = self.attention_axes or range(1, queries.rank - 1)
        order = [0, *(a for a in range(1, queries.rank - 1) if a not in axes), *axes]
        moved = [
            ops.transpose(_features_last(x), [*order, x.rank - 1]) for x in (queries, keys, values)
        ]
        q, k, v = (_as_sequences(x, len(axes)) for x in moved)
        joined = self._attend(scope, q, k, v, allowed)
        n_out, width = self.n_out or queries.size, self.value_size or self.head_size
        w = scope.weight("Wo", (self.n_heads, width, n_out), Fans(self.n_heads * width, n_out))
        b = scope.bias("bo", n_out) if self.has_bias else None
        y = ops.linear(joined, ops.reshape(w, [-1, n_out]), b)
        y = ops.reshape(y, [*ops.sizes(moved[0])[:-1], n_out])
        return queries.like(
            ops.transpose(y, [0, y.rank - 1, *map(order.index, range(1, y.rank - 1))])
        )

    def _attend(self, scope: Scope, q: Value, k: Value, v: Value, allowed: list[Value]) -> Value:
        """[batch, steps, heads · value size]."""
        heads, shared = self.n_heads, self.n_key_value_heads or self.n_heads
        width = self.value_size or self.head_size
        queries = self._heads(scope, "q", q, heads, self.head_size)
        keys = self._heads(scope, "k", k, shared, self.head_size)
        gates = self._heads(scope, "g", q, heads, width) if self.has_gate else None
        values = self._heads(scope, "v", v, shared, width)
        if shared != heads:
            limits.spend_on_table("the indices of its heads", heads)
            sources = np.arange(heads) // (heads // shared)
            keys, values = (ops.gather(x, sources, axis=1) for x in (keys, values))
        if self.causal:
            allowed.append(ops.greater_equal(_lags(q, k), 0))
        if self.sliding_window:
            allowed.append(ops.less(ops.absolute(_lags(q, k)), self.sliding_window))
        scale = 1 / math.sqrt(self.head_size)
        if allowed or self.attention_dropout or self.gives_weights:
            scores = (queries * scale) @ ops.move_axis(keys, 2, 3)
            found = self._attended(scope, scores, values, allowed, exactly=self.zeroes_unattended)
        else:
            found = Attention(scale)(queries, keys, values, None)
        found = ops.move_axis(found * ops.sigmoid(gates) if gates else found, 1, 2)
        return ops.reshape(found, [*ops.sizes(q)[:2], heads * width])

    def _heads(self, scope: Scope, key: str, steps: Value, heads: int, size: int) -> Value:
        features = known_size(steps, 2)
        w = scope.weight(f"W{key}", (features, heads, size), Fans(features, heads * size))
        projected = ops.linear(steps, ops.reshape(w, [features, -1]))
        projected = ops.reshape(projected, [*ops.sizes(steps)[:2], heads, size])
        if self.has_bias:
            projected += scope.parameter(f"b{key}", (heads, size), self.bias_init or 0.0, "bias")
        return ops.move_axis(projected, 2, 1)


def _as_sequences(x: Value, count: int) -> Value:
    """The `count` axes before the features become the steps, and those before them the batch."""
    if x.rank == 3:
        return x
    *sizes, features = ops.sizes(x)
    return ops.reshape(x, [math.prod(sizes[:-count]), math.prod(sizes[-count:]), features])


@dataclass(frozen=True, kw_only=True)
class ScoredAttention(_Attending):
    """Luong's or Bahdanau's, with no projections. Takes queries, values and maybe keys."""

    score_mode: str = "dot"
    """ "dot", or "concat" and "additive", which scale before and after a tanh of the sum."""
    has_scale: bool = False
    zeroes_unattended: bool = True

    def build(self, scope: Scope, queries: Signal, values: Signal, *keys: Signal) -> Signal:
        q, k = _features_last(queries), _features_last(keys[0] if keys else values)
        shape = (queries.size if self.score_mode == "additive" else 1,)
        scale = scope.parameter("scale", shape, 1.0, "unregularized") if self.has_scale else 1.0
        if self.score_mode == "dot":
            scores = q @ ops.move_axis(k, -1, -2) * scale
        else:
            pairs = ops.unsqueeze(q, q.rank - 1) + ops.unsqueeze(k, k.rank - 2)
            if self.score_mode == "additive":
                terms = ops.tanh(pairs) * scale
            else:
                terms = ops.tanh(pairs * scale) * scope.parameter("w", (1,), 1.0, "unregularized")
            scores = ops.reduce("sum", terms, [-1])
        allowed = _real_steps(values, 1)
        if self.causal:
            allowed.append(ops.greater_equal(_lags(q, k), 0))
        found = self._attended(
            scope, scores, _features_last(values), allowed, exactly=self.zeroes_unattended
        )
        y = queries.like(ops.move_axis(found, -1, 1))
        return replace(y, value=y.value * y.broadcast_mask()) if y.mask else y
