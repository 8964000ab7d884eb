"""The operands as the kernels take them: a matrix for each head, and biases packed in panels."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dl4py.kernels.assembly import hoisted
from dl4py.kernels.attention.panels import VECTORS, WIDTH, Matrix, load, store
from dl4py.kernels.buffer import Buffer, empty
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.language import (
    Int,
    Pointer,
    Register,
    Vec,
    choose,
    floats,
    loop,
)
from dl4py.kernels.loops import dense
from dl4py.kernels.machine import LANES
from dl4py.kernels.scalar import maximum
from dl4py.kernels.tiles import ceil_div, padded


class Dropout(NamedTuple):
    """A weight is kept if its uniform number is at least `low`, and below `high`."""

    uniform: Callable[..., Vec]
    """From the key, and the bits of a weight's row-major position."""
    key: tuple[Any, ...]
    low: Any
    high: Any


class Operands(NamedTuple):
    """As the op `Attention` has them."""

    q: Buffer
    k: Buffer
    v: Buffer
    bias: Buffer | None
    mask: Buffer | None
    kept: Buffer | None
    dropout: Dropout | None
    """In the place of `kept`."""
    scale: float


class Heads(NamedTuple):
    """A matrix for each example and head."""

    start: Any
    batch_stride: Any
    head_stride: Any
    stride: Any
    rows: Any
    columns: Any

    @classmethod
    def of(cls, x: Buffer) -> "Heads":
        x = x if x.strides[3] == 1 or x.shape[3] == 1 else dense(x)
        return cls(x, *(x.strides[n] if x.shape[n] > 1 else 0 for n in range(3)), *x.shape[2:])

    @property
    def width(self) -> Int:
        return Matrix(self.start, self.stride, self.rows, self.columns).width

    def at(self, example: Int, head: Int) -> Matrix:
        offset = example * self.batch_stride + head * self.head_stride
        return Matrix(self.start + offset, self.stride, self.rows, self.columns)


def gaps(panel: Pointer, keys: Int) -> Pointer:
    """After a bias's panel: how far each key is below its query's largest, where that is least."""
    return panel + padded(keys, LANES) * WIDTH


@Kernel
def _pack_bias(task: Int, bias: Heads, heads: int, out: Heads) -> None:
    task, block = task.split(out.rows)
    place, keys = task.split(heads), bias.columns
    bias.at(*place).block(block * WIDTH).to_panel(panel := out.at(*place).row(block))
    for key in loop(padded(keys, LANES), start=keys):  # a tile's spare rows repeat the last key
        store(panel, key, load(panel, keys - 1))
    peaks = [Register(floats(-math.inf)) for _ in VECTORS]
    for key in loop(keys):
        for peak, x in zip(peaks, load(panel, key), strict=True):
            peak.value = maximum(peak.value, x)
    for key in loop(keys):
        rises = (x - peak.value for peak, x in zip(peaks, load(panel, key), strict=True))
        a, b = (choose(x.is_nan(), 0, x) for x in rises)
        (gaps(panel, keys) + key).store_first(-a.maximum(b).largest())


def _packed_bias(x: Buffer, keys: int) -> Heads:
    """Or a mask. Each row is the panel of a block of queries. What is broadcast is packed once."""
    x = x[(None,) * (4 - x.ndim)]
    x = x[*(slice(None if stride else 1) for stride in x.strides[:3])]
    batch, heads, queries = x.shape[:3]
    blocks = ceil_div(queries, WIDTH)
    out = Heads.of(empty(batch, heads, blocks, padded(keys, LANES) * (WIDTH + 1)))
    _pack_bias(batch * heads * blocks, Heads.of(x.expand(*x.shape[:3], keys)), heads, out)
    return out


class Inputs(NamedTuple):
    q: Heads
    k: Heads
    v: Heads
    bias: Heads | None
    mask: Heads | None
    kept: Heads | None
    dropout: Dropout | None
    scale: Any
    statistics: Heads
    """For each block of queries, their largest scores and then 1 / the sums of their weights.
    One log-sum-exp would lose the sum where a large penalty masks all of a query's keys."""

    @classmethod
    def of(cls, x: Operands, statistics: Buffer) -> "Inputs":
        q, k, v, kept_statistics = map(Heads.of, (x.q, x.k, x.v, statistics))
        bias, mask, kept = (
            hoisted(_packed_bias, y, k.rows) if y else None for y in (x.bias, x.mask, x.kept)
        )
        return cls(q, k, v, bias, mask, kept, x.dropout, float(x.scale), kept_statistics)


def with_heads_joined(shape: Sequence[int], like: Buffer) -> Buffer:
    """As [batch, steps, heads, features], or with the steps first if `like` has them so."""
    is_time_major = like.shape[0] > 1 and like.strides[2] > like.strides[0] > 0
    return empty(*shape, order=(2, 0, 1, 3) if is_time_major else (0, 2, 1, 3))


def statistics_shape(batch: int, heads: int, queries: int) -> tuple[int, ...]:
    return batch, heads, ceil_div(queries, WIDTH), 2 * WIDTH
