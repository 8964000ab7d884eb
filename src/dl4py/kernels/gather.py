"""Rows of a table by their positions, and the gradient of that: a scatter-add."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from dl4py.kernels.assembly import hoisted, require
from dl4py.kernels.buffer import ITEM_BYTES, Buffer, empty
from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.language import (
    Int,
    IntPointer,
    Pointer,
    Register,
    choose,
    clear,
    floats,
    lanes,
    least,
    loop,
    when,
)
from dl4py.kernels.loops import dense
from dl4py.kernels.machine import LANES
from dl4py.kernels.tiles import ceil_div, even_share

_TASK_BYTES = 1 << 16
_MOST_SCANS = 32  # each task of a scatter-add reads all positions


@all_ints
class Axis(NamedTuple):
    """A coordinate is from `least` to `size` − 1, and counts from the end if it is negative."""

    least: int
    size: int
    stride: int = 1


def _whole_number(x: Pointer, otherwise: Any) -> Int:
    if isinstance(x, IntPointer):
        return x.index()
    found = x.broadcast()
    is_whole = (found.rounded("floor").equals(found) & (abs(found) < 2.0**62)).any()
    return choose(is_whole, found.first().to_int(), otherwise)


@Kernel
def _positions(
    task: Int,
    indices: Pointer,
    starts: IntPointer | None,
    axes: Sequence[Axis],
    count: int,
    out: IntPointer,
    are_valid: Pointer,
) -> None:
    valid = Register(floats(1))
    for n in loop(count):
        position = Int("0") if starts is None else (starts + n).index()
        for depth, (low, size, stride) in enumerate(axes):
            index = _whole_number(indices + (n * len(axes) + depth), size)
            with when((index < low) | (index >= size)):
                valid.value = floats(0)
            position += choose(index < 0, index + size, index) * stride
        (out + n).store(position)
    are_valid.store_first(valid.value)


def positions(indices: Buffer, axes: Sequence[Axis], starts: Buffer | None) -> Buffer:
    """Of the coordinates along the last axis. The run ends here if one is outside its range."""
    out, are_valid = empty(*indices.shape[:-1], dtype="int64"), empty(1, dtype="bool")
    _positions(1, dense(indices), starts and dense(starts), tuple(axes), out.size, out, are_valid)
    require(are_valid)
    return out


@all_ints
class _Sizes(NamedTuple):
    """In memory the table is [outer, rows, inner], and what is picked [outer, picks, inner]."""

    outer: int
    rows: int
    inner: int
    picks: int
    outer_share: int
    share: int
    """A task's part of what is written: of the picks in a gather, of the rows in a scatter-add."""

    @classmethod
    def of(cls, table: Buffer, axis: int, picks: int, written: int, parts: int) -> "_Sizes":
        place, sizes = table.order.index(axis), [table.shape[n] for n in table.order]
        outer, inner = math.prod(sizes[:place]), math.prod(sizes[place + 1 :])
        rows = max(_TASK_BYTES // (inner * ITEM_BYTES[table.dtype]), 1)
        share = even_share(written, max(rows, ceil_div(written, parts)))
        return cls(outer, sizes[place], inner, picks, even_share(outer, rows // share), share)

    def tasks(self, written: int) -> int:
        return ceil_div(self.outer, self.outer_share) * ceil_div(written, self.share)

    def locate(self, task: Int, written: int) -> tuple[Int, Int, Int, Int]:
        """From and to along the outer axis, and along the one that is written."""
        outer, part = task.split(ceil_div(written, self.share))
        outer, first = outer * self.outer_share, part * self.share
        ends = least(outer + self.outer_share, self.outer), least(first + self.share, written)
        return outer, ends[0], first, ends[1]


@Kernel
def _gather(task: Int, table: Pointer, at: IntPointer, out: Pointer, n: _Sizes) -> None:
    start, stop, first, end = n.locate(task, n.picks)
    for outer in loop(stop, start=start):
        for pick in loop(end, start=first):
            row = table + (outer * n.rows + (at + pick).index()) * n.inner
            (out + (outer * n.picks + pick) * n.inner).copy(row, n.inner)


@Kernel
def _scatter_add(
    task: Int,
    picked: Pointer,
    at: IntPointer,
    table: Pointer,
    n: _Sizes,
    *,
    clears: bool,
    is_scalar: bool,
) -> None:
    """A task owns its rows, and adds to them in the order of the positions."""
    start, stop, first, end = n.locate(task, n.rows)
    for outer in loop(stop, start=start):
        own = table + (outer * n.rows + first) * n.inner
        if clears:
            clear(own, (end - first) * n.inner)
        for pick in loop(n.picks):
            row = (at + pick).index() - first
            with when(row.is_within(end - first)):
                source = picked + (outer * n.picks + pick) * n.inner
                if is_scalar:  # a masked store would stall the next load of any of its lanes
                    (own + row).store_first((own + row).broadcast() + source.broadcast())
                else:
                    for lane in lanes(n.inner):
                        lane.add(own + row * n.inner, lane.load(source))


def _picked_order(table: Buffer, axis: int, rank: int) -> list[int]:
    """The table's memory order, with so many axes of positions in the place of one."""
    spans = (
        range(axis, axis + rank) if n == axis else [n + (rank - 1) * (n > axis)]
        for n in table.order
    )
    return [n for span in spans for n in span]


def gather(table: Buffer, axis: int, at: Buffer) -> Buffer:
    """Along an axis, at `positions`."""
    if not table.is_dense(table.order):
        table = hoisted(dense, table, table.order)
    shape = *table.shape[:axis], *at.shape, *table.shape[axis + 1 :]
    out = empty(*shape, order=_picked_order(table, axis, at.ndim), dtype=table.dtype)
    n = _Sizes.of(table, axis, at.size, at.size, at.size)
    _gather(n.tasks(at.size), table, at, out, n)
    return out


def scatter_add(picked: Buffer, axis: int, at: Buffer, table: Buffer, *, clears: bool) -> Buffer:
    """Into a table without gaps, which is written to."""
    vectors = max(table.strides[axis] // LANES, 1)  # of a row. Each is worth about one scan
    scans = min(vectors * torch.get_num_threads(), _MOST_SCANS)
    n = _Sizes.of(table, axis, at.size, table.shape[axis], scans)
    source = dense(picked, _picked_order(table, axis, at.ndim))
    _scatter_add(n.tasks(n.rows), source, at, table, n, clears=clears, is_scalar=n.inner == 1)
    return table
