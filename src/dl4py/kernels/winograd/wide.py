"""For many channels or few pieces, each stage is a launch, whose tasks split the weights."""

import operator
from collections.abc import Iterator
from typing import NamedTuple

from dl4py.kernels.buffer import Buffer, empty
from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.language import Int, Pointer, least, loop
from dl4py.kernels.loops import mapped
from dl4py.kernels.matmul import Packed, multiply
from dl4py.kernels.tiles import ceil_div, even_share, tasks_for
from dl4py.kernels.transposed import multiply_transposed
from dl4py.kernels.winograd.pieces import Cutter, Grid, Images, Joiner
from dl4py.kernels.winograd.transforms import Piece

_GROUP_FLOATS = 1 << 20  # of transformed pieces at a time: they stay in the last-level cache


@all_ints
class _Group(NamedTuple):
    first: int
    pieces: int
    share: int

    @property
    def tasks(self) -> int:
        return ceil_div(self.pieces, self.share)

    def each(self, task: Int) -> Iterator[Int]:
        return loop(least(task * self.share + self.share, self.pieces), start=task * self.share)


def _groups(pieces: int, piece: Piece, channels: int) -> Iterator[_Group]:
    # Each group reads all of the weights, so it must be large. An odd size spreads over the cache.
    size = even_share(pieces, max(_GROUP_FLOATS // (piece.cells * channels), channels)) | 1
    for first in range(0, pieces, size):
        count = min(size, pieces - first)
        yield _Group(first, count, ceil_div(count, tasks_for(count * channels * piece.cells * 16)))


@Kernel
def _cut(
    task: Int, x: Images, group: _Group, out: Pointer, *, piece: Piece, is_gradient: bool
) -> None:
    cutter, channels = Cutter(x, piece, is_gradient=is_gradient), x.grid.channels
    for n in group.each(task):
        cutter.cut(n + group.first, out + n * channels, group.pieces * channels)


@Kernel
def _join(
    task: Int,
    products: Pointer,
    grid: Grid,
    group: _Group,
    source: Images,
    epilogue: Epilogue,
    *,
    piece: Piece,
) -> None:
    joiner = Joiner(grid, piece, epilogue, source)
    for n in group.each(task):
        joiner.join(n + group.first, products + n * grid.channels, group.pieces * grid.channels)


def _cells(x: Images, group: _Group, piece: Piece, *, is_gradient: bool = False) -> Buffer:
    cells = empty(piece.cells, group.pieces, x.grid.channels)
    _cut(group.tasks, x, group, cells, piece=piece, is_gradient=is_gradient)
    return cells


def convolve(
    x: Images, w: Packed, grid: Grid, pieces: int, piece: Piece, epilogue: Epilogue
) -> None:
    for group in _groups(pieces, piece, x.grid.channels + grid.channels):
        products = empty(piece.cells, group.pieces, grid.channels)
        multiply(_cells(x, group, piece), group.pieces, w, Epilogue.of([products], -1))
        _join(group.tasks, products, grid, group, x, epilogue, piece=piece)


def correlate(dy: Images, x: Images, pieces: int, piece: Piece) -> Buffer:
    """The gradient of the transformed weights: [cells, out, in]."""
    channels, total = (dy.grid.channels, x.grid.channels), None
    for group in _groups(pieces, piece, sum(channels)):
        factors = _cells(dy, group, piece, is_gradient=True), _cells(x, group, piece)
        part = multiply_transposed(*factors, (piece.cells, group.pieces, *channels))[:, :, 0]
        total = mapped(operator.add, total, part) if total else part
    assert total
    return total
