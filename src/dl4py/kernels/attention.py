"""softmax(scale·q·kᵀ + bias)·v, a few queries at a time, so that no score leaves the cache."""

import math
from typing import Any, NamedTuple

from torch import Tensor

from dl4py.kernels.activations import exp
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.language import (
    Int,
    Pointer,
    Register,
    Vec,
    accumulator,
    choose,
    first_lanes,
    floats,
    gather,
    lanes,
    least,
    loop,
    scratch,
)
from dl4py.kernels.machine import LANES
from dl4py.kernels.tiles import Tile, ceil_div, even_share, padded, tile_for

_MOST_FLOATS = 64 * 1024  # of one head's keys and values, of which each task makes a copy
_TASK_QUERIES = 256
_SCORES = tile_for(4 * LANES)


def takes(steps: int, key_size: int, value_size: int) -> bool:
    return padded(steps, _SCORES.width) * (key_size + padded(value_size, LANES)) <= _MOST_FLOATS


class _Heads(NamedTuple):
    """A [batch, heads, steps, size] tensor with no gaps along its last axis."""

    start: Any
    batch_step: int
    head_step: int
    step: int

    @classmethod
    def of(cls, x: Tensor) -> "_Heads":
        x = x if x.stride(3) == 1 else x.contiguous()
        return cls(x, *x.stride()[:3])

    def row(self, example: Int, head: Int, step: Int) -> Pointer:
        start: Pointer = self.start
        return start + (example * self.batch_step + head * self.head_step + step * self.step)


class _Sizes(NamedTuple):
    heads: int
    queries: int
    share: int
    keys: int
    key_size: int
    value_size: int


def _exponentiate(scores: Pointer, bias: Pointer | None, scale: Vec, keys: int) -> Vec:
    """The numerators of a softmax, in place, and the factor that makes them sum to 1."""
    peak, total = Register(floats(-math.inf)), accumulator()
    for at in lanes(keys):
        x = at.load(scores) * scale
        x = x if bias is None else x + at.load(bias)
        x = x if at.mask is None else choose(at.mask, x, floats(-math.inf))
        (scores + at.start).store(x)
        peak.value = x.maximum(peak.value)
    largest = peak.value.largest()
    largest = choose(largest.equals(-math.inf), 0, largest)  # a query that sees nothing gives 0
    for start in loop(keys, step=LANES):
        x = (scores + start).load() - largest
        (scores + start).store(weight := choose(x < -80, 0, exp(x)))
        total.value += weight
    summed = total.value.total()
    return choose(summed.equals(0), 0, 1 / summed)


@Kernel
def _attend(
    task: Int,
    q: _Heads,
    k: _Heads,
    v: _Heads,
    bias: _Heads | None,
    out: _Heads,
    scale: Vec,
    n: _Sizes,
    *,
    mixing: Tile,
) -> None:
    task, part = task.split(ceil_div(n.queries, n.share))
    example, head = task.split(n.heads)
    width, value_width = padded(n.keys, _SCORES.width), padded(n.value_size, mixing.width)
    keys, values = scratch(width * n.key_size), scratch(value_width * n.keys)
    scores, mixed = scratch(_SCORES.rows * width), scratch(_SCORES.rows * value_width)
    factors = scratch(_SCORES.rows * LANES)
    for first in loop(width, step=LANES):
        rows = [k.row(example, head, least(first + lane, n.keys - 1)) for lane in range(LANES)]
        panel = keys + (first - first % _SCORES.width) * n.key_size + first % _SCORES.width
        for i in loop(n.key_size):
            (panel + i * _SCORES.width).store(gather([row + i for row in rows]))
    for first in loop(value_width, step=LANES):
        panel = values + (first - first % mixing.width) * n.keys + first % mixing.width
        mask = first_lanes(n.value_size - first)
        for i in loop(n.keys):
            (panel + i * mixing.width).store((v.row(example, head, i) + first).load(mask))
    end = least(part * n.share + n.share, n.queries)
    for top in loop(end, start=part * n.share, step=_SCORES.rows):
        rows = [q.row(example, head, least(top + r, end - 1)) for r in range(_SCORES.rows)]
        for first in loop(width, step=_SCORES.width):
            sums = _SCORES.new_sums()
            _SCORES.accumulate(
                sums, lambda r, i: rows[r] + i, keys + first * n.key_size, n.key_size
            )
            _SCORES.spill(sums, scores + first, width)
        for row in loop(_SCORES.rows):
            added = None if bias is None else bias.row(example, head, least(top + row, end - 1))
            (factors + row * LANES).store(_exponentiate(scores + row * width, added, scale, n.keys))
        rows = [scores + r * width for r in range(mixing.rows)]
        for first in loop(value_width, step=mixing.width):
            sums = mixing.new_sums()
            mixing.accumulate(sums, lambda r, i: rows[r] + i, values + first * n.keys, n.keys)
            mixing.spill(sums, mixed + first, value_width)
        for row in loop(least(end - top, mixing.rows)):
            for at in lanes(n.value_size):
                x = at.load(mixed + row * value_width) * (factors + row * LANES).load()
                at.store(out.row(example, head, top + row), x)


def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    """The result lies in memory as [batch, steps, heads, size], where its heads join for free."""
    (batch, heads, queries, key_size), (keys, size) = q.shape, v.shape[2:]
    out = q.new_empty(batch, queries, heads, size).transpose(1, 2)
    added = None if bias is None else _Heads.of(bias.expand(batch, heads, queries, keys))
    sizes = _Sizes(heads, queries, even_share(queries, _TASK_QUERIES), keys, key_size, size)
    mixing = Tile(_SCORES.rows, min(ceil_div(size, LANES), _SCORES.vectors))
    operands = *map(_Heads.of, (q, k, v)), added, _Heads.of(out), float(scale), sizes
    _attend(batch * heads * ceil_div(queries, sizes.share), *operands, mixing=mixing)
    return out
