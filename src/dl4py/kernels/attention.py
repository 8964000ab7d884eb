"""softmax(scale·q·kᵀ + bias)·v and its gradients, by FlashAttention's method: no score is stored.

A block of queries is a panel, so the softmax needs no reduction across lanes, and keys and values
are not transposed. In the backward pass a task owns its sums for the keys and the values.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from dl4py.kernels import panels
from dl4py.kernels.assembly import hoisted
from dl4py.kernels.buffer import Buffer, empty, empty_like
from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.language import (
    LANE_NUMBERS,
    Int,
    Mask,
    Pointer,
    Register,
    Vec,
    accumulator,
    choose,
    clamp,
    clear,
    counter,
    first_lanes,
    floats,
    least,
    loop,
    scratch,
    when,
    words,
)
from dl4py.kernels.loops import add_up, dense
from dl4py.kernels.machine import LANES, LINE
from dl4py.kernels.panels import TILE, VECTORS, WIDTH, Matrix, load, store
from dl4py.kernels.scalar import bounded_exp, maximum
from dl4py.kernels.tiles import ceil_div, even_share, padded, tasks_for

_KEYS = 64  # in a block of scores
_MOST_PREFETCHED = 512  # keys. With more, the arithmetic takes far longer than the loads
_NEGLIGIBLE = 64.0  # a score so far below its query's largest has the weight 0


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


class _Heads(NamedTuple):
    """A matrix for each example and head."""

    start: Any
    batch_stride: Any
    head_stride: Any
    stride: Any
    rows: Any
    columns: Any

    @classmethod
    def of(cls, x: Buffer) -> "_Heads":
        x = x if x.strides[3] == 1 or x.shape[3] == 1 else dense(x)
        return cls(x, *(x.strides[n] if x.shape[n] > 1 else 0 for n in range(3)), *x.shape[2:])

    @property
    def width(self) -> Int:
        return Matrix(self.start, self.stride, self.rows, self.columns).width

    def at(self, example: Int, head: Int) -> Matrix:
        offset = example * self.batch_stride + head * self.head_stride
        return Matrix(self.start + offset, self.stride, self.rows, self.columns)


def _gaps(panel: Pointer, keys: Int) -> Pointer:
    """After a bias's panel: how far each key is below its query's largest, where that is least."""
    return panel + padded(keys, LANES) * WIDTH


@Kernel
def _pack_bias(task: Int, bias: _Heads, heads: int, out: _Heads) -> None:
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
        (_gaps(panel, keys) + key).store_first(-a.maximum(b).largest())


def _packed_bias(x: Buffer, keys: int) -> _Heads:
    """Or a mask. Each row is the panel of a block of queries. What is broadcast is packed once."""
    x = x[(None,) * (4 - x.ndim)]
    x = x[*(slice(None if stride else 1) for stride in x.strides[:3])]
    batch, heads, queries = x.shape[:3]
    blocks = ceil_div(queries, WIDTH)
    out = _Heads.of(empty(batch, heads, blocks, padded(keys, LANES) * (WIDTH + 1)))
    _pack_bias(batch * heads * blocks, _Heads.of(x.expand(*x.shape[:3], keys)), heads, out)
    return out


class _Inputs(NamedTuple):
    q: _Heads
    k: _Heads
    v: _Heads
    bias: _Heads | None
    mask: _Heads | None
    kept: _Heads | None
    dropout: Dropout | None
    scale: Any
    statistics: _Heads
    """For each block of queries, their largest scores and then 1 / the sums of their weights.
    One log-sum-exp would lose the sum where a large penalty masks all of a query's keys."""

    @classmethod
    def of(cls, x: Operands, statistics: Buffer) -> "_Inputs":
        q, k, v, kept_statistics = map(_Heads.of, (x.q, x.k, x.v, statistics))
        bias, mask, kept = (
            hoisted(_packed_bias, y, k.rows) if y else None for y in (x.bias, x.mask, x.kept)
        )
        return cls(q, k, v, bias, mask, kept, x.dropout, float(x.scale), kept_statistics)


@all_ints
class _Tasks(NamedTuple):
    """Each takes a `group` of the examples, a `span` of the heads and a `share` of the queries."""

    batch: int
    heads: int
    queries: int
    group: int
    span: int
    share: int
    pace: int
    """For each tile of scores, so many rows of the next head are prefetched."""

    @classmethod
    def of(cls, x: Operands, group: int = 0) -> "_Tasks":
        """Queries are divided only if heads are few, since each part packs all keys and values."""
        (batch, heads, queries, _), keys, threads = x.q.shape, x.k.shape[2], torch.get_num_threads()
        wanted = tasks_for(x.q.size * keys + x.v.size * queries) if threads > 1 else 1
        groups = ceil_div(batch, group := group or even_share(batch, batch // (2 * wanted)))
        span = even_share(heads, groups * heads // (2 * wanted))
        whole = groups * ceil_div(heads, span)
        parts = 1 if whole % threads == 0 else ceil_div(wanted, whole)
        pace = ceil_div(WIDTH * TILE.rows, keys) if parts == 1 and keys <= _MOST_PREFETCHED else 0
        return cls(
            batch, heads, queries, group, span, padded(ceil_div(queries, parts), WIDTH), pace
        )

    @property
    def parts(self) -> int:
        return ceil_div(self.queries, self.share)

    @property
    def total(self) -> int:
        return ceil_div(self.batch, self.group) * ceil_div(self.heads, self.span) * self.parts


def _share(number: Int, size: int, total: int, step: int = 1) -> Iterator[Int]:
    return loop(least(number * size + size, total), start=number * size, step=step)


class _Task:
    """Writes the code that both passes have: the loops over heads, queries and keys, and scores."""

    def __init__(self, task: Int, x: _Inputs, n: _Tasks, *others: _Heads) -> None:
        self._x, self._n, self._touched = x, n, (x.q, x.k, x.v, *others)
        task, self.part = task.split(n.parts)
        self.group, self._span = task.split(ceil_div(n.heads, n.span))
        self._random_key = [y.broadcast() for y in x.dropout.key] if x.dropout else []
        self._rows: Int = padded(x.k.rows, TILE.rows)
        self._keys, self._values = (scratch(self.packed_size(y)) for y in (x.k, x.v))
        self._queries = scratch(_panel_size(x.q))

    def packed_size(self, x: _Heads) -> Int:
        return self._rows * x.width

    def heads(self) -> Iterator[tuple[Int, Int]]:
        x, n = self._x, self._n
        for example in _share(self.group, n.group, n.batch):
            for head in _share(self._span, n.span, n.heads):
                self._place, self._number = (example, head), example * n.heads + head
                following = (self._number + 1).split(n.heads)
                self._upcoming, self._fetched = [y.at(*following) for y in self._touched], counter()
                self.keys = x.k.at(example, head).pack(self._keys, self._rows)
                self.values = x.v.at(example, head).pack(self._values, self._rows)
                if x.bias:
                    self._key_bound = panels.magnitude(self._keys, self.packed_size(x.k) // WIDTH)
                    self._key_bound += _nan_unless_finite(self._values, self.packed_size(x.v))
                yield example, head

    def query_blocks(self) -> Iterator[Int]:
        x, n = self._x, self._n
        for top in _share(self.part, n.share, n.queries, WIDTH):
            x.q.at(*self._place).block(top).to_panel(self._queries, x.scale)
            self.used = n.queries - top
            self.statistics = x.statistics.at(*self._place).row(top // WIDTH)
            self._bias, self._mask, self._kept = (
                y and y.at(*self._place).row(top // WIDTH) for y in (x.bias, x.mask, x.kept)
            )
            numbers = (LANE_NUMBERS + words(self._number * n.queries + top + at) for at in VECTORS)
            self._positions = [y * words(x.k.rows) for y in numbers]
            yield top

    def key_blocks(self, poison: Vec | float = 0) -> Iterator[tuple[Int, Int]]:
        """The first and the end of each. Keys at either end are left out if all their weights must
        be 0, unless those would multiply something that is not finite, or `poison` is NaN."""
        keys, features = self._x.k.rows, self._x.k.columns
        first, end = counter(), counter(keys)
        if self._bias is not None:
            bound = (
                panels.magnitude(self._queries, features) * self._key_bound * features.to_floats()
            )
            # Each of two scores moves its bias by twice the bound at most, rounding included.
            least_gap = 4 * bound + _NEGLIGIBLE + poison
            first.value, end.value = end.value, first.value
            for key in loop(keys, step=TILE.rows):
                tile = first_lanes(count := least(keys - key, TILE.rows))
                is_hidden = (_gaps(self._bias, keys) + key).load(tile) > least_gap
                with when((tile & ~is_hidden).any()):
                    first.value, end.value = least(first.value, key), key + count
        for start in loop(end.value, start=first.value, step=_KEYS):
            yield start, least(start + _KEYS, end.value)

    def scores(self, first: Int, end: Int) -> Iterator[tuple[Int, list[Vec]]]:
        for top in loop(end, start=first, step=TILE.rows):
            self._prefetch()
            for key, found in panels.multiply(self.keys, top, self._queries, self.used):
                found = self.masked(key, found)
                if self._bias is not None:
                    found = [*map(Vec.__add__, found, load(self._bias, key))]
                yield key, found

    def masked(self, key: Int, vectors: list[Vec]) -> list[Vec]:
        return _where(_is_true(self._mask, key), vectors)

    def kept(self, key: Int) -> list[Mask]:
        if not (dropout := self._x.dropout):
            return _is_true(self._kept, key)
        positions = ((x + words(key)).bitcast() for x in self._positions)
        drawn = [dropout.uniform(*self._random_key, x) for x in positions]
        return [(x >= dropout.low) & (x < dropout.high) for x in drawn]

    def _prefetch(self) -> None:
        """A head's rows are short and far apart, so the processor does not foresee them."""
        first, end = self._fetched.value, least(self._fetched.value + self._n.pace, self._n.queries)
        for row in loop(end, start=first):
            for column in loop(self.keys.columns, step=LINE):
                for x in self._upcoming:
                    (x.start + (row * x.stride + column)).prefetch()
        self._fetched.value = end


def _panel_size(x: _Heads) -> Int:
    return x.width * WIDTH


def _nan_unless_finite(x: Pointer, count: Int) -> Vec:
    return 0 * panels.magnitude(x, count // WIDTH)


def _is_true(panel: Pointer | None, key: Int) -> list[Mask]:
    return [] if panel is None else [x > 0 for x in load(panel, key)]


def _where(masks: Sequence[Mask], vectors: list[Vec]) -> list[Vec]:
    """Elsewhere 0. Without masks, everywhere."""
    return [choose(mask, x, floats(0)) for mask, x in zip(masks, vectors, strict=False)] or vectors


def _weight(score: Vec, peak: Vec) -> Vec:
    x = score - peak
    return choose(x < -_NEGLIGIBLE, 0, bounded_exp(clamp(x, -_NEGLIGIBLE)))


def _finite(peaks: Sequence[Register[Vec]]) -> list[Vec]:
    """So that a query that sees nothing has weights of 0."""
    return [choose(x.value.equals(-math.inf), 0, x.value) for x in peaks]


@Kernel
def _attention(task: Int, x: _Inputs, n: _Tasks, out: _Heads, nan_to_zero: Int) -> None:
    own, block, y = _Task(task, x, n, out), scratch(_KEYS * WIDTH), scratch(_panel_size(out))
    for example, head in own.heads():
        for top in own.query_blocks():
            clear(y, _panel_size(out))
            peaks = [Register(floats(-math.inf)) for _ in VECTORS]
            totals = [accumulator() for _ in VECTORS]
            for first, end in own.key_blocks():
                before = [peak.value for peak in peaks]
                for key, scores in own.scores(first, end):
                    store(block, key - first, scores)
                    for peak, score in zip(peaks, scores, strict=True):
                        peak.value = peak.value.maximum(score)
                after, parts = _finite(peaks), [accumulator() for _ in VECTORS]
                for key in loop(end, start=first):
                    weights = [*map(_weight, load(block, key - first), after)]
                    store(block, key - first, _where(own.kept(key), weights))
                    for part, weight in zip(parts, weights, strict=True):
                        part.value += weight
                decays = [*map(_weight, before, after)]
                for total, decay, part in zip(totals, decays, parts, strict=True):
                    total.value = total.value * decay + part.value
                panels.add_to_panel(y, own.values.between(first, end), block, own.used, decays)
            inverses = own.statistics + WIDTH
            store(own.statistics, 0, _finite(peaks))
            store(inverses, 0, [choose(z.value.equals(0), 0, 1 / z.value) for z in totals])
            with when(Vec.__add__(*load(inverses)).is_nan().any() & (nan_to_zero >= 1)):
                _zero_nan_weights(y, inverses, own.values)
            out.at(example, head).block(top).from_panel(y, lambda lane: (inverses + lane).load())


def _zero_nan_weights(y: Pointer, inverses: Pointer, values: Matrix) -> None:
    """Weights of 0 still pass on a value that is not finite."""
    are_valid = [~x.is_nan() for x in load(inverses)]
    store(inverses, 0, _where(are_valid, load(inverses)))
    for feature in loop(values.columns):
        total = accumulator()
        for key in loop(values.rows):
            total.value += 0 * (values.row(key) + feature).broadcast()
        store(y, feature, map(choose, are_valid, load(y, feature), [total.value] * 2))


class _Gradients(NamedTuple):
    q: _Heads
    k: _Heads
    v: _Heads
    """These two have the examples once for each part of the queries."""
    bias: _Heads | None
    """Panels, for each group of examples."""


@Kernel
def _attention_gradients(
    task: Int, x: _Inputs, n: _Tasks, y: _Heads, dy: _Heads, out: _Gradients
) -> None:
    own = _Task(task, x, n, y, dy, out.q, out.k, out.v)
    dk, dv = (scratch(own.packed_size(z)) for z in (x.k, x.v))
    dq, q_room = (scratch(_panel_size(x.q)) for _ in range(2))
    y_panel, dy_panel, dy_room = (scratch(_panel_size(y)) for _ in range(3))
    weights, dscores = (scratch(_KEYS * WIDTH) for _ in range(2))
    for example, head in own.heads():
        clear(dk, own.packed_size(x.k))
        clear(dv, own.packed_size(x.v))
        for top in own.query_blocks():
            clear(dq, _panel_size(x.q))
            q_block, y_block, dy_block = (z.at(example, head).block(top) for z in (x.q, y, dy))
            q_strips, dy_strips = q_block.in_strips(q_room, x.scale), dy_block.in_strips(dy_room)
            y_block.to_panel(y_panel)
            dy_block.to_panel(dy_panel)
            means = _dot_products(y_panel, dy_panel, y.columns)  # of the weights' gradients
            peaks, inverses = load(own.statistics, 0), load(own.statistics, 1)
            if out.bias:
                dbias = out.bias.at(own.group, head).row(top // WIDTH)
                with when(example.equals(own.group * n.group)):
                    clear(dbias, out.bias.columns)
            for first, end in own.key_blocks(0 * (means[0] + means[1]).total()):
                for key, scores in own.scores(first, end):
                    store(weights, key - first, scores)
                for tile in loop(end, start=first, step=TILE.rows):
                    for key, found in panels.multiply(own.values, tile, dy_panel, own.used):
                        store(dscores, key - first, found)
                for key in loop(end, start=first):
                    p = [
                        *map(Vec.__mul__, map(_weight, load(weights, key - first), peaks), inverses)
                    ]
                    dp = _where(kept := own.kept(key), load(dscores, key - first))
                    ds = [a * (b - mean) for a, b, mean in zip(p, dp, means, strict=True)]
                    store(weights, key - first, _where(kept, p))
                    store(dscores, key - first, own.masked(key, ds))
                    if out.bias:
                        panels.add(dbias, key, ds)
                panels.add_to_rows(dv, first, end, weights, dy_strips)
                panels.add_to_rows(dk, first, end, dscores, q_strips)
                panels.add_to_panel(dq, own.keys.between(first, end), dscores, own.used)
            out.q.at(example, head).block(top).from_panel(dq, lambda _: x.scale)
        out.k.at(own.part * n.batch + example, head).unpack(dk)
        out.v.at(own.part * n.batch + example, head).unpack(dv)


def _dot_products(a: Pointer, b: Pointer, rows: Int) -> list[Vec]:
    totals = [accumulator() for _ in VECTORS]
    for row in loop(rows):
        for total, x, y in zip(totals, load(a, row), load(b, row), strict=True):
            total.value += x * y
    return [total.value for total in totals]


def _with_heads_joined(shape: Sequence[int], like: Buffer) -> Buffer:
    """As [batch, steps, heads, features], or with the steps first if `like` has them so."""
    is_time_major = like.shape[0] > 1 and like.strides[2] > like.strides[0] > 0
    return empty(*shape, order=(2, 0, 1, 3) if is_time_major else (0, 2, 1, 3))


def _empty_gradients(q: Buffer, k: Buffer, v: Buffer) -> list[Buffer]:
    """The thirds of one projection get the thirds of one gradient, which need no concatenation."""
    step = k.offset - q.offset
    whole = q.as_strided((3, *q.shape), (step, *q.strides))
    are_thirds = all(
        (x.storage, x.shape, x.strides, x.offset) == (q.storage, q.shape, q.strides, offset)
        for x, offset in [(k, k.offset), (v, k.offset + step)]
    )
    if are_thirds and whole.is_dense(whole.order) and q.strides[3] == 1:
        gradient = empty_like(whole)
        return [gradient[n] for n in range(3)]
    return [_with_heads_joined(x.shape, x) for x in (q, k, v)]


def statistics_shape(batch: int, heads: int, queries: int) -> tuple[int, ...]:
    return batch, heads, ceil_div(queries, WIDTH), 2 * WIDTH


def attend(x: Operands, nan_to_zero: bool) -> tuple[Buffer, Buffer]:
    """The result, and the statistics of the softmax that its gradients need."""
    y = _with_heads_joined((*x.q.shape[:3], x.v.shape[3]), x.q)
    statistics, n = empty(*statistics_shape(*y.shape[:3])), _Tasks.of(x)
    _attention(n.total, _Inputs.of(x, statistics), n, _Heads.of(y), int(nan_to_zero))
    return y, statistics


def gradients(
    x: Operands, y: Buffer, statistics: Buffer, dy: Buffer, bias_groups: int
) -> tuple[Buffer, ...]:
    """For q, k and v, and for the bias as a sum over each of so many groups of examples, if any."""
    (batch, heads, blocks, _), queries, keys = statistics.shape, x.q.shape[2], x.k.shape[2]
    n = _Tasks.of(x, bias_groups and ceil_div(batch, bias_groups))
    dq, dk, dv = _empty_gradients(x.q, x.k, x.v)
    parts = [z if n.parts == 1 else empty(n.parts * batch, *z.shape[1:]) for z in (dk, dv)]
    dbias = empty(bias_groups, heads, blocks, keys * WIDTH) if bias_groups else None
    out = _Gradients._make(z and _Heads.of(z) for z in (dq, *parts, dbias))
    _attention_gradients(n.total, _Inputs.of(x, statistics), n, _Heads.of(y), _Heads.of(dy), out)
    for part, total in zip(parts, (dk, dv), strict=True) if n.parts > 1 else ():
        add_up(part.view(n.parts, *total.shape), total)
    if not dbias:
        return dq, dk, dv
    by_key = dense(dbias.view(bias_groups, heads, blocks, keys, WIDTH).transpose(2, 3))
    return dq, dk, dv, by_key.view(*by_key.shape[:3], blocks * WIDTH).transpose()[:, :, :queries]
