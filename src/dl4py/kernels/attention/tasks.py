"""How both passes divide their work, and the scores that both compute."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from dl4py.kernels.attention import panels
from dl4py.kernels.attention.operands import Heads, Inputs, Operands, gaps
from dl4py.kernels.attention.panels import TILE, VECTORS, WIDTH, load
from dl4py.kernels.compiling import all_ints
from dl4py.kernels.language import (
    LANE_NUMBERS,
    Int,
    Mask,
    Pointer,
    Vec,
    choose,
    clamp,
    counter,
    first_lanes,
    floats,
    least,
    loop,
    scratch,
    when,
    words,
)
from dl4py.kernels.machine import LINE
from dl4py.kernels.scalar import bounded_exp
from dl4py.kernels.tiles import ceil_div, even_share, padded, tasks_for

KEYS = 64  # in a block of scores
_MOST_PREFETCHED = 512  # keys. With more, the arithmetic takes far longer than the loads
_NEGLIGIBLE = 64.0  # a score so far below its query's largest has the weight 0


@all_ints
class Tasks(NamedTuple):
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
    def of(cls, x: Operands, group: int = 0) -> "Tasks":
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


class Task:
    """Writes the code that both passes have: the loops over heads, queries and keys, and scores."""

    def __init__(self, task: Int, x: Inputs, n: Tasks, *others: Heads) -> None:
        self._x, self._n, self._touched = x, n, (x.q, x.k, x.v, *others)
        task, self.part = task.split(n.parts)
        self.group, self._span = task.split(ceil_div(n.heads, n.span))
        self._random_key = [y.broadcast() for y in x.dropout.key] if x.dropout else []
        self._rows: Int = padded(x.k.rows, TILE.rows)
        self._keys, self._values = (scratch(self.packed_size(y)) for y in (x.k, x.v))
        self._queries = scratch(panel_size(x.q))

    def packed_size(self, x: Heads) -> Int:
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
                is_hidden = (gaps(self._bias, keys) + key).load(tile) > least_gap
                with when((tile & ~is_hidden).any()):
                    first.value, end.value = least(first.value, key), key + count
        for start in loop(end.value, start=first.value, step=KEYS):
            yield start, least(start + KEYS, end.value)

    def scores(self, first: Int, end: Int) -> Iterator[tuple[Int, list[Vec]]]:
        for top in loop(end, start=first, step=TILE.rows):
            self._prefetch()
            for key, found in panels.multiply(self.keys, top, self._queries, self.used):
                found = self.masked(key, found)
                if self._bias is not None:
                    found = [*map(Vec.__add__, found, load(self._bias, key))]
                yield key, found

    def masked(self, key: Int, vectors: list[Vec]) -> list[Vec]:
        return where(_is_true(self._mask, key), vectors)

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


def panel_size(x: Heads) -> Int:
    return x.width * WIDTH


def _nan_unless_finite(x: Pointer, count: Int) -> Vec:
    return 0 * panels.magnitude(x, count // WIDTH)


def _is_true(panel: Pointer | None, key: Int) -> list[Mask]:
    return [] if panel is None else [x > 0 for x in load(panel, key)]


def where(masks: Sequence[Mask], vectors: list[Vec]) -> list[Vec]:
    """Elsewhere 0. Without masks, everywhere."""
    return [choose(mask, x, floats(0)) for mask, x in zip(masks, vectors, strict=False)] or vectors


def weight_of(score: Vec, peak: Vec) -> Vec:
    x = score - peak
    return choose(x < -_NEGLIGIBLE, 0, bounded_exp(clamp(x, -_NEGLIGIBLE)))
