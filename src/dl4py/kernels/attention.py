"""softmax(scale·q·kᵀ + bias)·v and its gradients, by FlashAttention's method: no score is stored.

The lanes of a vector are queries. So the softmax needs no reduction across lanes, and keys and
values are multiplied as they lie. A *panel* has a row of `_QUERIES` floats for each feature or key.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from dl4py.kernels.assembly import hoisted
from dl4py.kernels.buffer import Buffer, empty
from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.language import (
    LANE_NUMBERS,
    Index,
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
    transposed,
    when,
    words,
)
from dl4py.kernels.loops import add_up, dense
from dl4py.kernels.machine import LANES
from dl4py.kernels.scalar import bounded_exp, maximum
from dl4py.kernels.tiles import Tile, ceil_div, even_share, padded, tasks_for

_TILE = Tile(LANES // 2, 2)
_QUERIES, _KEYS = _TILE.width, 64  # in a block of scores
_VECTORS = range(0, _QUERIES, LANES)
_NEGLIGIBLE = 64.0  # a score so far below its query's largest has the weight 0


class Dropout(NamedTuple):
    """A weight is kept if its uniform number is at least `low`, and below `high`."""

    uniform: Callable[..., Vec]
    """From the key, and the bits of a weight's row-major position."""
    key: tuple[Any, ...]
    low: Any
    high: Any


class Operands(NamedTuple):
    """Each buffer is [batch, heads, steps, features], or broadcasts against the scores."""

    q: Buffer
    k: Buffer
    v: Buffer
    bias: Buffer | None
    mask: Buffer | None
    """Where it is false, the score is the bias alone."""
    dropout: Dropout | None
    scale: float


class _Matrix(NamedTuple):
    start: Pointer
    stride: Int
    rows: Int
    columns: Int

    def block(self, top: Int) -> "_Matrix":
        return self._replace(start=self.row(top), rows=least(self.rows - top, _QUERIES))

    def row(self, number: Int) -> Pointer:
        """Past the end, the last one."""
        return self.start + least(number, self.rows - 1) * self.stride

    def pack(self, to: Pointer, rows: Index, factor: Vec | None = None) -> None:
        """Without gaps, and with zeros up to whole tiles."""
        width = padded(self.columns, _QUERIES)
        for row in loop(rows):
            source = self.row(row)
            for column in loop(width, step=LANES):
                x = (source + column).load(first_lanes(self.columns - column))
                (to + (row * width + column)).store(x if factor is None else x * factor)

    def unpack(self, source: Pointer) -> None:
        width = padded(self.columns, _QUERIES)
        for row in loop(self.rows):
            for column in loop(self.columns, step=LANES):
                x = (source + (row * width + column)).load()
                (self.row(row) + column).store(x, first_lanes(self.columns - column))

    def to_panel(self, panel: Pointer, factor: Vec | None = None) -> None:
        for first in loop(_QUERIES, step=LANES):
            rows = [self.row(first + n) for n in range(LANES)]
            for column in loop(self.columns, step=LANES):
                mask, to = first_lanes(self.columns - column), panel + (column * _QUERIES + first)
                for n, x in enumerate(transposed([(row + column).load(mask) for row in rows])):
                    (to + n * _QUERIES).store(x if factor is None else x * factor)

    def from_panel(self, panel: Pointer, factor: Callable[[Int], Vec]) -> None:
        for first in loop(self.rows, step=LANES):
            rows, scale = [self.row(first + n) for n in range(LANES)], factor(first)
            for column in loop(self.columns, step=LANES):
                mask, at = first_lanes(self.columns - column), panel + (column * _QUERIES + first)
                found = transposed([(at + n * _QUERIES).load() * scale for n in range(LANES)])
                for n in reversed(range(LANES)):  # the last row overwrites what is past the end
                    (rows[n] + column).store(found[n], mask)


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
        strides = (
            stride if n > 1 else 0 for n, stride in zip(x.shape, x.strides[:3], strict=False)
        )
        return cls(x, *strides, *x.shape[2:])

    def at(self, example: Int, head: Int) -> _Matrix:
        return _Matrix(
            self.start + (example * self.batch_stride + head * self.head_stride), *self[3:]
        )


class _Panels(NamedTuple):
    """A bias or a mask: a panel for each block of queries, and after it each key's gap.

    That is how far the key's bias is below the largest, for the query where this is least.
    """

    start: Any
    batch_stride: Any
    head_stride: Any
    block_stride: Any

    def at(self, example: Int, head: Int, top: Int) -> Pointer:
        start: Pointer = self.start + (example * self.batch_stride + head * self.head_stride)
        return start + top // _QUERIES * self.block_stride


def _gaps(panel: Pointer, keys: Int) -> Pointer:
    return panel + padded(keys, LANES) * _QUERIES


@Kernel
def _pack_bias(task: Int, bias: _Heads, heads: int, out: _Panels) -> None:
    task, block = task.split(ceil_div(bias.rows, _QUERIES))
    place, keys = task.split(heads), bias.columns
    panel = out.at(*place, block * _QUERIES)
    bias.at(*place).block(block * _QUERIES).to_panel(panel)
    peaks = [Register(floats(-math.inf)) for _ in _VECTORS]
    for key in loop(keys):
        for peak, x in zip(peaks, _loaded(panel, key), strict=True):
            peak.value = maximum(peak.value, x)
    for key in loop(padded(keys, LANES), start=keys):  # a tile's spare rows repeat the last key
        _store(panel, key, _loaded(panel, keys - 1))
    for key in loop(keys):
        rises = (x - peak.value for peak, x in zip(peaks, _loaded(panel, key), strict=True))
        a, b = (choose(x.is_nan(), 0, x) for x in rises)
        (_gaps(panel, keys) + key).store_first(-a.maximum(b).largest())


def _packed_bias(x: Buffer, keys: int) -> _Panels:
    x = x[(None,) * (4 - x.ndim)]
    x = x[*(slice(None if stride else 1) for stride in x.strides[:3])]
    batch, heads, queries = x.shape[:3]
    blocks = ceil_div(queries, _QUERIES)
    out = empty(batch, heads, blocks, padded(keys, LANES) * (_QUERIES + 1))
    panels = _Panels(*_Heads.of(out)[:4])
    _pack_bias(batch * heads * blocks, _Heads.of(x.expand(*x.shape[:3], keys)), heads, panels)
    return panels


def _loaded(panel: Pointer, row: Index) -> list[Vec]:
    return [(panel + (row * _QUERIES + lane)).load() for lane in _VECTORS]


def _store(panel: Pointer, row: Index, vectors: Sequence[Vec]) -> None:
    for lane, x in zip(_VECTORS, vectors, strict=True):
        (panel + (row * _QUERIES + lane)).store(x)


def _magnitude(x: Pointer, count: Int) -> Vec:
    """The largest absolute value, or NaN if there is one. As bits, that is larger still."""
    peaks = [Register(words(0)) for _ in _VECTORS]
    for row in loop(count // _QUERIES):
        for peak, vector in zip(peaks, _loaded(x, row), strict=True):
            peak.value = peak.value.maximum(abs(vector).bitcast())
    return peaks[0].value.maximum(peaks[1].value).largest().bitcast()


def _products(
    rows: Pointer, width: Int, panel: Pointer, depth: Int, first: Int, end: Int
) -> Iterator[tuple[Int, list[Vec]]]:
    """Each of these packed rows, and its product with a panel."""
    for top in loop(end, start=first, step=_TILE.rows):
        sums, starts = _TILE.new_sums(), [rows + (top + n) * width for n in range(_TILE.rows)]
        _TILE.accumulate(sums, lambda n, i: starts[n] + i, panel, depth)
        for n, registers in enumerate(sums):
            yield top + n, [x.value for x in registers]


def _add_to_panel(
    out: Pointer,
    features: Int,
    rows: Pointer,
    weights: Pointer,
    count: Int,
    factors: Sequence[Vec] = (),
) -> None:
    """out = factors·out + rowsᵀ·weights, for so many packed rows."""
    width = padded(features, _QUERIES)
    for top in loop(features, step=_TILE.rows):
        sums, start = _TILE.new_sums(), rows + top
        _TILE.accumulate(sums, lambda n, i: start + i * width + n, weights, count)
        for n, registers in enumerate(sums):
            old = _loaded(out, top + n)
            old = [x * factor for x, factor in zip(old, factors, strict=True)] if factors else old
            _store(out, top + n, [x + y.value for x, y in zip(old, registers, strict=True)])


def _add_to_rows(out: Pointer, weights: Pointer, count: Int, right: _Matrix) -> None:
    """out += weights·right, for so many packed rows."""
    width = padded(right.columns, _QUERIES)
    for column in loop(width, step=_QUERIES):
        for top in loop(count, step=_TILE.rows):
            sums, start = _TILE.new_sums(), weights + top * _QUERIES
            panel = right.start + column * _QUERIES
            _TILE.accumulate(sums, lambda n, i: start + i + n * _QUERIES, panel, right.rows)
            for n, registers in enumerate(sums):
                row = out + ((top + n) * width + column)
                _store(
                    row, 0, [x + y.value for x, y in zip(_loaded(row, 0), registers, strict=True)]
                )


def _in_strips(x: _Matrix, to: Pointer, factor: Vec | None = None) -> _Matrix:
    """A block of queries as `_add_to_rows` takes it: a panel for each strip of its columns."""
    for column in loop(x.columns, step=_QUERIES):
        strip = x._replace(start=x.start + column, columns=least(x.columns - column, _QUERIES))
        strip.pack(to + column * _QUERIES, x.rows, factor)
    return x._replace(start=to)


def _weight(score: Vec, peak: Vec) -> Vec:
    x = score - peak
    return choose(x < -_NEGLIGIBLE, 0, bounded_exp(clamp(x, -_NEGLIGIBLE)))


def _finite(peak: Vec) -> Vec:
    """A query that sees nothing has weights of 0."""
    return choose(peak.equals(-math.inf), 0, peak)


class _Inputs(NamedTuple):
    q: _Heads
    k: _Heads
    v: _Heads
    bias: _Panels | None
    mask: _Panels | None
    dropout: Dropout | None
    scale: Any
    statistics: Any
    """For each block of queries, a row of largest scores and one of 1 / the sum of the weights.
    As one log-sum-exp they would lose the sum where a large penalty masks all of a query's keys."""

    @classmethod
    def of(cls, x: Operands, statistics: Buffer) -> "_Inputs":
        bias, mask = (y and hoisted(_packed_bias, y, x.k.shape[2]) for y in (x.bias, x.mask))
        q, k, v = map(_Heads.of, x[:3])
        return cls(q, k, v, bias, mask, x.dropout, float(x.scale), statistics)


@all_ints
class _Tasks(NamedTuple):
    """Each takes a `share` of the queries of one head, for a `group` of the examples."""

    batch: int
    heads: int
    queries: int
    group: int
    share: int

    @property
    def parts(self) -> int:
        return ceil_div(self.queries, self.share)

    @property
    def count(self) -> int:
        return ceil_div(self.batch, self.group) * self.heads * self.parts


class _Task:
    """Writes the code that both passes have: it goes through examples, queries and keys."""

    def __init__(self, task: Int, x: _Inputs, n: _Tasks) -> None:
        self._x, self._n = x, n
        task, self.part = task.split(n.parts)
        self.group, self.head = task.split(n.heads)
        self._random_key = [y.broadcast() for y in x.dropout.key] if x.dropout else []
        self.rows = padded(x.k.rows, _TILE.rows)
        self.key_width, self.value_width = (padded(y.columns, _QUERIES) for y in (x.k, x.v))
        self.keys, self.values, self._queries = self.new_rows_and_panel()

    def new_rows_and_panel(self) -> tuple[Pointer, ...]:
        sizes = self.rows * self.key_width, self.rows * self.value_width, self.key_width * _QUERIES
        return tuple(map(scratch, sizes))

    def examples(self) -> Iterator[tuple[Int, Int]]:
        x, n = self._x, self._n
        for example in loop(least((self.group + 1) * n.group, n.batch), start=self.group * n.group):
            self._place = example, self.head
            x.k.at(*self._place).pack(self.keys, self.rows)
            x.v.at(*self._place).pack(self.values, self.rows)
            if x.bias:
                self._key_bound = _magnitude(self.keys, self.rows * self.key_width)
                self._key_bound += 0 * _magnitude(self.values, self.rows * self.value_width)
            yield self._place

    def query_blocks(self) -> Iterator[Int]:
        x, n = self._x, self._n
        number, start = self._place[0] * n.heads + self.head, self.part * n.share
        for top in loop(least(start + n.share, n.queries), start=start, step=_QUERIES):
            x.q.at(*self._place).block(top).to_panel(self._queries, x.scale)
            self._bias, self._mask = (y and y.at(*self._place, top) for y in (x.bias, x.mask))
            self.statistics = x.statistics + (number * padded(n.queries, _QUERIES) + top) * 2
            self._positions = [
                (LANE_NUMBERS + words(number * n.queries + top + lane)) * words(x.k.rows)
                for lane in _VECTORS
            ]
            yield top

    def key_blocks(self, *factors: tuple[Pointer, Int]) -> Iterator[tuple[Int, Int]]:
        """The first and the end of each. Keys at either end whose weights must be 0 are left out,
        unless something is not finite that those would multiply, such as the further `factors`."""
        x = self._x
        first, end = counter(), counter(x.k.rows)
        if self._bias is not None:
            bound = _magnitude(self._queries, x.q.columns * _QUERIES) * self._key_bound
            for factor in factors:
                bound += 0 * _magnitude(*factor)
            # Each of two scores moves its bias by twice the bound at most, rounding included.
            limit, gaps = (
                4 * x.q.columns.to_floats() * bound + _NEGLIGIBLE,
                _gaps(self._bias, x.k.rows),
            )
            first.value, end.value = end.value, first.value
            for key in loop(x.k.rows, step=_TILE.rows):
                count = least(x.k.rows - key, _TILE.rows)
                is_hidden = (gaps + key).load(mask := first_lanes(count)) > limit
                with when((mask & ~is_hidden).any()):
                    first.value, end.value = least(first.value, key), key + count
        for start in loop(end.value, start=first.value, step=_KEYS):
            yield start, least(start + _KEYS, end.value)

    def scores(self, first: Int, end: Int) -> Iterator[tuple[Int, list[Vec]]]:
        depth = self._x.q.columns
        for key, found in _products(self.keys, self.key_width, self._queries, depth, first, end):
            found = self.masked(key, found)
            if self._bias is not None:
                found = [x + y for x, y in zip(found, _loaded(self._bias, key), strict=True)]
            yield key, found

    def masked(self, key: Int, vectors: list[Vec]) -> list[Vec]:
        if self._mask is None:
            return vectors
        return _zeroed([x > 0 for x in _loaded(self._mask, key)], vectors)

    def kept(self, key: Int) -> list[Mask]:
        if not (dropout := self._x.dropout):
            return []
        drawn = [
            dropout.uniform(*self._random_key, (x + words(key)).bitcast()) for x in self._positions
        ]
        return [(x >= dropout.low) & (x < dropout.high) for x in drawn]


def _zeroed(kept: Sequence[Mask], vectors: list[Vec]) -> list[Vec]:
    return [choose(mask, x, floats(0)) for mask, x in zip(kept, vectors, strict=False)] or vectors


@Kernel
def _attention(task: Int, x: _Inputs, n: _Tasks, out: _Heads, nan_to_zero: Int) -> None:
    own, block = _Task(task, x, n), scratch(_KEYS * _QUERIES)
    mixed = scratch(own.value_width * _QUERIES)
    for place in own.examples():
        for top in own.query_blocks():
            clear(mixed, own.value_width * _QUERIES)
            peaks = [Register(floats(-math.inf)) for _ in _VECTORS]
            totals = [accumulator() for _ in _VECTORS]
            for first, end in own.key_blocks():
                before = [peak.value for peak in peaks]
                for key, scores in own.scores(first, end):
                    _store(block, key - first, scores)
                    for peak, score in zip(peaks, scores, strict=True):
                        peak.value = peak.value.maximum(score)
                after, parts = [_finite(y.value) for y in peaks], [accumulator() for _ in _VECTORS]
                for key in loop(end, start=first):
                    weights = [*map(_weight, _loaded(block, key - first), after)]
                    _store(block, key - first, _zeroed(own.kept(key), weights))
                    for part, weight in zip(parts, weights, strict=True):
                        part.value += weight
                decays = [*map(_weight, before, after)]
                for total, decay, part in zip(totals, decays, parts, strict=True):
                    total.value = total.value * decay + part.value
                values = own.values + first * own.value_width
                _add_to_panel(mixed, x.v.columns, values, block, end - first, decays)
            factors = [choose(y.value.equals(0), 0, 1 / y.value) for y in totals]
            with when((factors[0] + factors[1]).is_nan().any() & (nan_to_zero >= 1)):
                _without_nan_weights(mixed, factors, own, x.v)
            factors = [choose(nan_to_zero >= 1, choose(y.is_nan(), 0, y), y) for y in factors]
            _store(own.statistics, 0, [_finite(peak.value) for peak in peaks])
            _store(own.statistics, 1, factors)
            inverses = own.statistics + _QUERIES
            out.at(*place).block(top).from_panel(mixed, lambda lane: (inverses + lane).load())


def _without_nan_weights(mixed: Pointer, factors: Sequence[Vec], own: _Task, v: _Heads) -> None:
    """Weights of 0 give 0, unless a value is not finite."""
    for feature in loop(v.columns):
        total = accumulator()
        for key in loop(v.rows):
            total.value += 0 * (own.values + (key * own.value_width + feature)).broadcast()
        pairs = zip(factors, _loaded(mixed, feature), strict=True)
        _store(mixed, feature, [choose(y.is_nan(), total.value, x) for y, x in pairs])


class _Gradients(NamedTuple):
    q: _Heads
    k: _Heads
    v: _Heads
    """These two have the examples once for each part of the queries."""
    bias: _Panels | None


@Kernel
def _attention_gradients(
    task: Int, x: _Inputs, n: _Tasks, y: _Heads, dy: _Heads, out: _Gradients
) -> None:
    own = _Task(task, x, n)
    dk, dv, dq = own.new_rows_and_panel()
    panel_size = own.value_width * _QUERIES
    dy_panel, y_panel, dy_strips = (scratch(panel_size) for _ in range(3))
    q_strips = scratch(own.key_width * _QUERIES)
    weights, ds = (scratch(_KEYS * _QUERIES) for _ in range(2))
    for example, head in own.examples():
        clear(dk, own.rows * own.key_width)
        clear(dv, own.rows * own.value_width)
        for top in own.query_blocks():
            q_block, y_block, dy_block = (z.at(example, head).block(top) for z in (x.q, y, dy))
            y_block.to_panel(y_panel)
            dy_block.to_panel(dy_panel)
            q_block, dy_block = (
                _in_strips(q_block, q_strips, x.scale),
                _in_strips(dy_block, dy_strips),
            )
            means = [accumulator() for _ in _VECTORS]  # of the weights' gradients, weighted
            for feature in loop(y.columns):
                pairs = zip(_loaded(y_panel, feature), _loaded(dy_panel, feature), strict=True)
                for mean, (a, b) in zip(means, pairs, strict=True):
                    mean.value += a * b
            peaks, factors = _loaded(own.statistics, 0), _loaded(own.statistics, 1)
            clear(dq, own.key_width * _QUERIES)
            if out.bias:
                dbias = out.bias.at(own.group, head, top)
                with when(example.equals(own.group * n.group)):
                    clear(dbias, x.k.rows * _QUERIES)
            for first, end in own.key_blocks((dy_panel, y.columns * _QUERIES)):
                for key, scores in own.scores(first, end):
                    _store(weights, key - first, scores)
                for key, found in _products(
                    own.values, own.value_width, dy_panel, y.columns, first, end
                ):
                    _store(ds, key - first, found)
                for key in loop(end, start=first):
                    p = [
                        _weight(score, peak) * factor
                        for score, peak, factor in zip(
                            _loaded(weights, key - first), peaks, factors, strict=True
                        )
                    ]
                    dp = _zeroed(kept := own.kept(key), _loaded(ds, key - first))
                    found = [a * (b - mean.value) for a, b, mean in zip(p, dp, means, strict=True)]
                    _store(weights, key - first, _zeroed(kept, p))
                    _store(ds, key - first, own.masked(key, found))
                    if out.bias:
                        _store(dbias, key, [*map(Vec.__add__, _loaded(dbias, key), found)])
                count, keys = end - first, first * own.key_width
                _add_to_rows(dv + first * own.value_width, weights, count, dy_block)
                _add_to_rows(dk + keys, ds, count, q_block)
                _add_to_panel(dq, x.q.columns, own.keys + keys, ds, count)
            out.q.at(example, head).block(top).from_panel(dq, lambda _: x.scale)
        out.k.at(own.part * n.batch + example, head).unpack(dk)
        out.v.at(own.part * n.batch + example, head).unpack(dv)


def _tasks(x: Operands, group: int = 0) -> _Tasks:
    """Heads are divided only if there are few, since each part packs all keys and values."""
    (batch, heads, queries, size), threads = x.q.shape, torch.get_num_threads()
    wanted = tasks_for(x.q.size * x.k.shape[2] + x.v.size * queries) if threads > 1 else 1
    group = group or even_share(batch, batch * heads // (4 * wanted))
    whole = ceil_div(batch, group) * heads
    parts = 1 if whole % threads == 0 else ceil_div(wanted, whole)
    return _Tasks(batch, heads, queries, group, padded(ceil_div(queries, parts), _QUERIES))


def _with_heads_joined(shape: Sequence[int], like: Buffer) -> Buffer:
    """As [batch, steps, heads, features], or with the steps first if `like` has them so."""
    is_time_major = like.strides[2] > like.strides[0] and like.shape[0] > 1
    return empty(*shape, order=(2, 0, 1, 3) if is_time_major else (0, 2, 1, 3))


def statistics_shape(batch: int, heads: int, queries: int) -> tuple[int, ...]:
    return batch, heads, ceil_div(queries, _QUERIES), 2, _QUERIES


def attend(x: Operands, nan_to_zero: bool) -> tuple[Buffer, Buffer]:
    """The result, and the statistics of the softmax that its gradients need."""
    y = _with_heads_joined((*x.q.shape[:3], x.v.shape[3]), x.q)
    statistics, n = empty(*statistics_shape(*y.shape[:3])), _tasks(x)
    _attention(n.count, _Inputs.of(x, statistics), n, _Heads.of(y), int(nan_to_zero))
    return y, statistics


def gradients(
    x: Operands, y: Buffer, statistics: Buffer, dy: Buffer, bias_groups: int
) -> tuple[Buffer, ...]:
    """For q, k and v, and for the bias as a sum over each of so many groups of examples, if any."""
    (batch, heads, queries, _), keys = x.q.shape, x.k.shape[2]
    n = _tasks(x, bias_groups and ceil_div(batch, bias_groups))
    dq, dk, dv = (_with_heads_joined(z.shape, z) for z in x[:3])
    parts = [z if n.parts == 1 else empty(n.parts * batch, *z.shape[1:]) for z in (dk, dv)]
    blocks = ceil_div(queries, _QUERIES)
    panels = empty(bias_groups, heads, blocks, keys * _QUERIES) if bias_groups else None
    out = _Gradients(*map(_Heads.of, (dq, *parts)), panels and _Panels(*_Heads.of(panels)[:4]))
    _attention_gradients(n.count, _Inputs.of(x, statistics), n, _Heads.of(y), _Heads.of(dy), out)
    for part, total in zip(parts, (dk, dv), strict=True) if n.parts > 1 else ():
        add_up(part.view(n.parts, *total.shape), total)
    if not panels:
        return dq, dk, dv
    by_key = dense(panels.view(bias_groups, heads, blocks, keys, _QUERIES).transpose(2, 3))
    return (
        dq,
        dk,
        dv,
        by_key.view(bias_groups, heads, keys, blocks * _QUERIES).transpose()[:, :, :queries],
    )
