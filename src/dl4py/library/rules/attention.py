"""Dot-product attention over sequences that lie as [batch, features, steps]."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.graph import Type, Value, known_size
from dl4py.graph.types import format_shape
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.arguments import Flag
from dl4py.library.windows import floats
from dl4py.ops.attention import Attention, join_heads, mask_bias, split_heads
from dl4py.ops.control import backward
from dl4py.ops.shape import squeeze

_QKV = distinct(2, 3, 4), distinct(2, 3, 5), distinct(2, 6, 5)
_HEADS = distinct(2, 7, 3, 4), distinct(2, 7, 3, 5), distinct(2, 7, 6, 5)
_PROJECTIONS = distinct(2, 4, 3), -distinct(2, 4, 3) / 3, distinct(2, 4, 6), distinct(8, 7)
_MASK = np.array([[1.0, 1, 1, 0, 0], [1, 0, 1, 1, 1]])


def _outputs(*types: Type, with_weights: bool, **_: Any) -> list[int]:
    return [0] * (1 + with_weights)


def _attend(
    q: Value, k: Value, v: Value, mask: Value | None, scaled: bool, with_weights: bool
) -> list[Value]:
    """What the queries find, for inputs as the core op's; then any weights, as ND4J's."""
    if mask and not mask.type.admits(wanted := (k.shape[0], k.shape[2])):
        raise ShapeError(f"expected a mask {format_shape(wanted)}, found {mask.type}")
    bias = mask and mask_bias(ops.cast(mask, floats(q).dtype))
    op = Attention(1 / math.sqrt(known_size(k, 3)) if scaled else 1.0)
    found = op(floats(q), k, v, bias)
    return [found, ops.move_axis(op.weights(q, k, bias), 2, 3)] if with_weights else [found]


def _by_step(inputs: Sequence[Value], *allowed: int) -> list[Value]:
    if (ranks := [x.rank for x in inputs]) not in [[rank] * len(inputs) for rank in allowed]:
        expected = " or all ".join(map(str, allowed))
        raise ShapeError(f"queries, keys and values must all have {expected} axes, found {ranks}")
    return [ops.move_axis(x, -1, -2) for x in inputs]


@named("dot_product_attention", gives=_outputs)
@sd_method("nn.dot_product_attention(queries, keys, values, mask=None, *, scaled) -> SDVariable")
@sample(*_QKV)
@sample(*_QKV, _MASK, scaled=False, with_weights=True, constant=(3,))
@sample(*_HEADS, _MASK, with_weights=True, constant=(3,))
@sample(*_QKV, _MASK.T, rejected="expected a mask [2, 5]")
@sample(*_QKV[:2], _HEADS[2], rejected="found [3, 3, 4]")
def dot_product_attention(
    queries: Value,
    keys: Value,
    values: Value,
    mask: Value | None = None,
    *,
    scaled: Flag = True,
    with_weights: Flag = False,
) -> list[Value]:
    """The values, weighted by softmax(keysᵀ·queries), all as [batch, features, steps].

    An axis of heads may follow the batch's. `mask` is [batch, steps], and 0 for the keys to
    leave out. `scaled` divides the scores by the root of the keys' size.
    """
    inputs = _by_step([queries, keys, values], 3, 4)
    q, k, v = inputs if queries.rank == 4 else [ops.unsqueeze(x, 1) for x in inputs]
    found, *weights = _attend(q, k, v, mask, scaled, with_weights)
    results = [ops.move_axis(found, 2, 3), *weights]
    return results if queries.rank == 4 else [squeeze(x, 1) for x in results]


@named("multi_head_dot_product_attention", gives=_outputs)
@sd_method(
    "nn.multi_head_dot_product_attention(queries, keys, values, wq, wk, wv, wo, mask=None, *, "
    "scaled) -> SDVariable"
)
@sample(*_QKV, *_PROJECTIONS)
@sample(*_QKV, *_PROJECTIONS, _MASK, scaled=False, with_weights=True, constant=(7,))
@sample(*_QKV, *_PROJECTIONS[::-1], rejected="found [2, 3, 3, 3]")
def multi_head_dot_product_attention(
    queries: Value,
    keys: Value,
    values: Value,
    wq: Value,
    wk: Value,
    wv: Value,
    wo: Value,
    mask: Value | None = None,
    *,
    scaled: Flag = True,
    with_weights: Flag = False,
) -> list[Value]:
    """`dot_product_attention` in several heads.

    wq, wk and wv [heads, head size, features] make them, and wo [heads · head size, out]
    joins them.
    """
    if (ranks := [w.rank for w in (wq, wk, wv, wo)]) != [3, 3, 3, 2]:
        raise ShapeError(f"expected projections with 3, 3, 3 and 2 axes, found {ranks}")
    q, k, v = map(split_heads, _by_step([queries, keys, values], 3), (wq, wk, wv))
    found, *weights = _attend(q, k, v, mask, scaled, with_weights)
    return [ops.move_axis(join_heads(found, wo), 1, 2), *weights]


@named("dot_product_attention_bp", gives=[0] * 3)
@sample(*_QKV, distinct(2, 6, 4))
@sample(*_HEADS, distinct(2, 7, 6, 4), _MASK, scaled=False)
def dot_product_attention_bp(
    queries: Value,
    keys: Value,
    values: Value,
    gradient: Value,
    mask: Value | None = None,
    *,
    scaled: Flag = True,
) -> tuple[Value, ...]:
    """The backward pass of `dot_product_attention`."""
    attend = partial(dot_product_attention, mask=mask, scaled=scaled)
    return backward(attend, [queries, keys, values], [gradient])


@named("multi_head_dot_product_attention_bp", gives=[0] * 7)
@sample(*_QKV, *_PROJECTIONS, distinct(2, 7, 4))
@sample(*_QKV, *_PROJECTIONS, distinct(2, 7, 4), _MASK, scaled=False)
def multi_head_dot_product_attention_bp(
    queries: Value,
    keys: Value,
    values: Value,
    wq: Value,
    wk: Value,
    wv: Value,
    wo: Value,
    gradient: Value,
    mask: Value | None = None,
    *,
    scaled: Flag = True,
) -> tuple[Value, ...]:
    """The backward pass of `multi_head_dot_product_attention`."""
    attend = partial(multi_head_dot_product_attention, mask=mask, scaled=scaled)
    return backward(attend, [queries, keys, values, wq, wk, wv, wo], [gradient])
