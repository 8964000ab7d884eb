"""For few channels, a task takes a block of pieces through all three stages in its own cache."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from dl4py.kernels.buffer import Buffer, empty
from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.language import Index, Int, Pointer, clear, counter, least, loop, scratch
from dl4py.kernels.loops import add_up
from dl4py.kernels.machine import LANES, LINE
from dl4py.kernels.matmul import Packed
from dl4py.kernels.tiles import Tile, Upcoming, ceil_div, even_share, padded, tile_for
from dl4py.kernels.winograd.pieces import Cutter, Grid, Images, Joiner
from dl4py.kernels.winograd.transforms import Piece

_BLOCK_FLOATS = 96 * 1024
_BLOCK_PIECES = 18, 48  # the fewest that earn back a pass over the weights, and the most of use
_CACHED_FLOATS = 1 << 20
_MOST_WEIGHTS = 1 << 20
_MOST_SUMS = 640 * 1024


def suits(piece: Piece, pieces: int, inputs: int, outputs: int, *, is_gradient: bool) -> bool:
    """Every thread needs blocks, and each block goes through all the weights or their sums."""
    fits = piece.cells * inputs * outputs <= (_MOST_SUMS if is_gradient else _MOST_WEIGHTS)
    return fits and pieces >= torch.get_num_threads() * (256 if is_gradient else 64)


@all_ints
class _Blocks(NamedTuple):
    pieces: int
    share: int
    """The pieces in a task."""
    size: int
    step: int
    """From cell to cell. It is an odd number of cache lines, so that they spread over the cache."""
    prefetched: int
    """1 if the images are too large to be in the cache already, and else 0."""

    @classmethod
    def of(cls, pieces: int, tasks: int, floats: int, columns: int, rows: int) -> "_Blocks":
        """A piece takes so many `floats` in all, and so many `columns` of a cell."""
        size = min(max(_BLOCK_FLOATS // floats, _BLOCK_PIECES[0]), _BLOCK_PIECES[1])
        share = padded(ceil_div(pieces, tasks), rows)
        size = padded(even_share(share, size), rows)
        step = (ceil_div(size * columns, LINE) | 1) * LINE
        return cls(pieces, share, size, step, int(pieces * floats > _CACHED_FLOATS))

    @property
    def tasks(self) -> int:
        return ceil_div(self.pieces, self.share)

    def each(self, task: Int) -> Iterator[tuple[Int, Int]]:
        """The first piece of each block, and how many it has."""
        end = least(task * self.share + self.share, self.pieces)
        for first in loop(end, start=task * self.share, step=self.size):
            yield first, least(end - first, self.size)


class _Prefetcher:
    """Spreads the next block's loads from memory over the tiles of this one's matmuls."""

    def __init__(self, piece: Piece, pieces: Int, tiles: Index) -> None:
        self._pace, self._done = ceil_div(pieces * math.prod(piece.outputs), tiles), counter()

    def pixels(self) -> Iterator[Int]:
        start = self._done.value
        self._done.value = start + self._pace
        return loop(start + self._pace, start=start)


def _ahead(piece: Piece, grid: Grid, following: Int, *, is_input: bool) -> Int:
    """Pieces read a band of lines side by side, so the next band is fetched from start to end."""
    lines = piece.inputs[0] if is_input else piece.outputs[0]
    return grid.upcoming(following, piece, lines if piece.height_taps > 1 else 0)


@Kernel
def _convolve(
    task: Int,
    x: Images,
    weights: Pointer,
    grid: Grid,
    blocks: _Blocks,
    epilogue: Epilogue,
    *,
    piece: Piece,
    tile: Tile,
) -> None:
    cutter, joiner = Cutter(x, piece), Joiner(grid, piece, epilogue, x)
    inputs, columns, step = x.grid.channels, padded(grid.channels, tile.width), blocks.step
    products = scratch((piece.cells + 1) * step)
    cells = products + step  # each cell's products take the place of the cell before it
    for first, count in blocks.each(task):
        for n in loop(count):
            cutter.cut(first + n, cells + n * inputs, step)
        source = _ahead(piece, x.grid, first + count, is_input=True)
        target = _ahead(piece, grid, first + count, is_input=False)
        tiles = ceil_div(count, tile.rows)
        prefetcher = _Prefetcher(
            piece, count * blocks.prefetched, tiles * (columns // tile.width) * piece.cells
        )
        for cell in loop(piece.cells):
            for column in loop(columns, step=tile.width):
                panel = weights + (cell * columns + column) * inputs
                for top in loop(count, step=tile.rows):
                    for pixel in prefetcher.pixels():
                        x.prefetch(source + pixel)
                        for line in loop(grid.channels, step=LINE):
                            epilogue.prefetch(target + pixel, line)
                    own = cells + cell * step
                    rows = [own + least(top + r, count - 1) * inputs for r in range(tile.rows)]
                    sums, part = tile.new_sums(), top // tile.rows % tile.vectors * LANES
                    upcoming = [Upcoming(panel + tile.width * inputs + part, tile.width)]
                    tile.accumulate(sums, lambda r, k: rows[r] + k, panel, inputs, upcoming)
                    tile.spill(sums, products + (cell * step + top * columns + column), columns)
        for n in loop(count):
            joiner.join(first + n, products + n * columns, step)


def convolve(
    x: Images, w: Packed, grid: Grid, pieces: int, piece: Piece, epilogue: Epilogue
) -> None:
    tile, threads = tile_for(w.columns), torch.get_num_threads()
    columns = max(x.grid.channels, padded(w.columns, tile.width))
    tasks = threads * min(max(pieces // (threads * _BLOCK_PIECES[1]), 1), 4)
    blocks = _Blocks.of(pieces, tasks, piece.cells * columns, columns, tile.rows)
    operands = x, w.panels, grid, blocks, epilogue
    _convolve(blocks.tasks, *operands, piece=piece, tile=tile)


@Kernel
def _correlate(
    task: Int, dy: Images, x: Images, blocks: _Blocks, out: Pointer, *, piece: Piece, tile: Tile
) -> None:
    cutters = Cutter(dy, piece, is_gradient=True), Cutter(x, piece)
    rows, columns = padded(dy.grid.channels, tile.rows), padded(x.grid.channels, tile.width)
    size = piece.cells * blocks.step
    clear(lefts := scratch(2 * size), 2 * size)
    rights, out = lefts + size, out + task * piece.cells * rows * columns
    clear(out, piece.cells * rows * columns)
    for first, count in blocks.each(task):
        for n in loop(count):
            cutters[0].cut(first + n, lefts + n * rows, blocks.step)
            cutters[1].cut(first + n, rights + n * columns, blocks.step)
        target = _ahead(piece, dy.grid, first + count, is_input=False)
        source = _ahead(piece, x.grid, first + count, is_input=True)
        tiles = rows // tile.rows * (columns // tile.width) * piece.cells
        prefetcher = _Prefetcher(piece, count * blocks.prefetched, tiles)
        for cell in loop(piece.cells):
            for top in loop(rows, step=tile.rows):
                for column in loop(columns, step=tile.width):
                    for pixel in prefetcher.pixels():
                        dy.prefetch(target + pixel)
                        x.prefetch(source + pixel)
                    own = out + ((cell * rows + top) * columns + column)
                    left, panel = lefts + cell * blocks.step + top, rights + cell * blocks.step
                    for r in range(tile.rows):
                        for line in range(0, tile.width, LINE):
                            (own + r * columns + line).prefetch()
                    sums = tile.new_sums()
                    tile.accumulate(
                        sums,
                        lambda r, k: left + k * rows + r,
                        panel + column,
                        count,
                        panel_step=columns,
                    )
                    for r, registers in enumerate(sums):
                        for v, register in enumerate(registers):
                            (at := own + r * columns + v * LANES).store(at.load() + register.value)


def correlate(dy: Images, x: Images, pieces: int, piece: Piece) -> Buffer:
    """The gradient of the transformed weights: [cells, out, in]."""
    tile = tile_for(x.grid.channels)
    rows, columns = padded(dy.grid.channels, tile.rows), padded(x.grid.channels, tile.width)
    floats = piece.cells * (rows + columns) * 2 // 3
    blocks = _Blocks.of(pieces, torch.get_num_threads(), floats, max(rows, columns), 1)
    sums = empty(blocks.tasks, piece.cells, rows, columns)
    _correlate(blocks.tasks, dy, x, blocks, sums, piece=piece, tile=tile)
    total = add_up(sums, empty(*sums.shape[1:])) if blocks.tasks > 1 else sums[0]
    return total[:, : dy.grid.channels, : x.grid.channels]
