"""Matmuls whose left rows may be the patches of an image, which makes them convolutions."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from dl4py.kernels.assembly import hoisted
from dl4py.kernels.buffer import Buffer, empty
from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.language import (
    Int,
    Pointer,
    Register,
    choose,
    first_lanes,
    gather,
    least,
    loop,
    scratch,
)
from dl4py.kernels.machine import LANES, LINE
from dl4py.kernels.tiles import (
    Tile,
    Upcoming,
    balanced,
    ceil_div,
    even_share,
    padded,
    tasks_for,
    tile_for,
)

_BLOCK_FLOATS = 48 * 1024  # of the right factor: they stay in the second-level cache
_BLOCK_COLUMNS = 256
_MEMORY_BOUND_DEPTH = 64
_BLOCK_TILES = 40
_BAND = 16
_MOST_DEPTH = 3072  # a deeper panel would not stay in the second-level cache


@all_ints
class Patches(NamedTuple):
    """Where an image's patches lie, in floats. The matrices of a matmul are groups of channels."""

    width: int
    height: int
    column_step: int
    row_step: int
    image_step: int
    group_step: int
    runs: int
    """The pieces of a patch, each without gaps."""
    runs_across: int
    across_step: int
    down_step: int

    def run_start(self, run: Int) -> Int:
        down, across = run.split(self.runs_across)
        return down * self.down_step + across * self.across_step


def row_of(matrix: Pointer, patches: Patches | None, row: Int, length: int) -> Pointer:
    if patches is None:
        return matrix + row * length
    line, column = row.split(patches.width)
    image, line = line.split(patches.height)
    return matrix + (
        image * patches.image_step + line * patches.row_step + column * patches.column_step
    )


def _runs(patches: Patches | None) -> Iterator[tuple[Any, Any]]:
    """The number and the offset of each piece of a row."""
    if patches is None:
        yield 0, 0
    else:
        for run in loop(patches.runs):
            yield run, patches.run_start(run)


@all_ints
class _Strided(NamedTuple):
    """A right factor as [matrices, height, width, depth, columns], with the step along each."""

    matrix_step: int
    height: int
    height_step: int
    width: int
    width_step: int
    depth: int
    depth_step: int
    columns: int
    column_step: int


@Kernel
def _pack(
    task: Int, source: Pointer, at: _Strided, share: int, out: Pointer, *, width: int, dense: bool
) -> None:
    """A task takes so many rows if the columns are `dense`, and else so many panels."""
    count, cells = ceil_div(at.columns, width), at.height * at.width
    matrix, part = task.split(ceil_div(at.depth if dense else count, share))
    own = part * share, least(part * share + share, at.depth if dense else count)
    (first, end), (first_panel, end_panel) = (own, (0, count)) if dense else ((0, at.depth), own)
    for cell in loop(cells):
        i, j = cell.split(at.width)
        rows = source + matrix * at.matrix_step + i * at.height_step + j * at.width_step
        band = _BAND if dense else at.depth  # a few rows are read side by side, from start to end
        for top in loop(end, start=first, step=band):
            for panel in loop(end_panel, start=first_panel):
                target = out + ((matrix * count + panel) * cells + cell) * at.depth * width
                columns = [panel * width + lane for lane in range(0, width, LANES)]
                if dense:
                    masks = [first_lanes(at.columns - column) for column in columns]
                    for k in loop(least(top + band, end), start=top):
                        for n, (column, mask) in enumerate(zip(columns, masks, strict=True)):
                            x = (rows + k * at.depth_step + column).load(mask)
                            (target + k * width + n * LANES).store(x)
                    continue
                for lane in loop(width, step=LANES):
                    picked = (least(columns[0] + lane + n, at.columns - 1) for n in range(LANES))
                    starts = [rows + column * at.column_step for column in picked]
                    for k in loop(at.depth):
                        x = gather([start + k * at.depth_step for start in starts])
                        (target + k * width + lane).store(x)


class Packed(NamedTuple):
    """Right factors, cut into panels that the inner loop reads from start to end."""

    panels: Buffer
    """[matrices, panels, depth, the tile's width]."""
    columns: int


def pack(w: Buffer, *, panel_width: int = 0) -> Packed:
    """`w` is [matrices, height, width, depth, columns]. Matmuls sum over the middle three."""
    (matrices, height, width, depth, columns), steps = w.shape, w.strides
    at = _Strided(steps[0], height, steps[1], width, steps[2], depth, steps[3], columns, steps[4])
    rows, is_dense = height * width * depth, steps[4] == 1
    count = ceil_div(columns, panel_width := panel_width or tile_for(columns).width)
    parts = depth if is_dense else count
    share = padded(
        even_share(parts, _BLOCK_FLOATS * parts // (rows * columns)), _BAND if is_dense else 1
    )
    panels = empty(matrices, count, rows, panel_width)
    tasks = matrices * ceil_div(parts, share)
    _pack(tasks, w, at, share, panels, width=panel_width, dense=is_dense)
    return Packed(panels, columns)


def pack_matrix(w: Buffer) -> Packed:
    return pack(w[None, None, None])


@all_ints
class Blocks(NamedTuple):
    """A matrix of results, and the part of it that one task computes."""

    rows: int
    columns: int
    block_rows: int
    block_columns: int

    @property
    def tasks(self) -> int:
        return ceil_div(self.rows, self.block_rows) * ceil_div(self.columns, self.block_columns)

    def locate(self, task: Int) -> tuple[Int, Int, Int, Int, Int]:
        """Which matrix, the first row and the one past the last, the first column and how many."""
        task, column = task.split(ceil_div(self.columns, self.block_columns))
        matrix, row = task.split(ceil_div(self.rows, self.block_rows))
        row, column = row * self.block_rows, column * self.block_columns
        end = least(row + self.block_rows, self.rows)
        return matrix, row, end, column, least(self.columns - column, self.block_columns)


@all_ints
class _Work(NamedTuple):
    depth: int
    blocks: int
    share: int
    """The blocks in a task."""
    weights_pace: int
    """Few rows soon use up a block of weights, so then the next is fetched: so much for each k."""


@Kernel
def _multiply(
    task: Int,
    left: Pointer,
    patches: Patches | None,
    right: Pointer,
    blocks: Blocks,
    work: _Work,
    epilogue: Epilogue,
    *,
    tile: Tile,
    left_width: int,
) -> None:
    depth, strip = work.depth, scratch(tile.rows * _BLOCK_COLUMNS)
    run_length = depth if patches is None else depth // patches.runs
    step = left_width or 1
    wants_weights = Int("0") < work.weights_pace
    pace = choose(wants_weights, work.weights_pace, Int(str(tile.rows)))
    for block in loop(least(task * work.share + work.share, work.blocks), start=task * work.share):
        matrix, first, end, column, length = blocks.locate(block)
        own = left + matrix * (blocks.rows * depth if patches is None else patches.group_step)
        panels = right + (matrix * padded(blocks.columns, tile.width) + column) * depth
        if patches is not None:
            column += matrix * blocks.columns
        later = Register(panels + blocks.block_columns * depth)
        for top in loop(end, start=first, step=tile.rows):
            rows = [row_of(own, patches, least(top + r, end - 1), depth) for r in range(tile.rows)]
            following = row_of(own, patches, top + (left_width or tile.rows), depth)
            if left_width:
                inside = top % left_width
                rows = [own + ((top - inside) * depth + inside + r) for r in range(tile.rows)]
            top_row = matrix * blocks.rows + top if patches is None else top
            for offset in loop(length, step=tile.width):
                for row in loop(tile.rows):
                    for line in range(0, tile.width, LINE):
                        epilogue.prefetch(top_row + row, column + offset + line)
                sums = tile.new_sums()
                for run, run_start in _runs(patches):
                    pieces = [row + run_start for row in rows]
                    panel = panels + offset * depth + run * run_length * tile.width
                    wanted = choose(wants_weights, later.value, following + run_start)
                    upcoming = [Upcoming(wanted, pace, every=2)]
                    tile.accumulate(
                        sums, lambda r, k: pieces[r] + k * step, panel, run_length, upcoming
                    )
                    later.value += pace * run_length
                tile.spill(sums, strip + offset, _BLOCK_COLUMNS)
            for row in loop(least(end - top, tile.rows)):
                epilogue.finish(strip + row * _BLOCK_COLUMNS, top_row + row, column, length)


@functools.lru_cache(1024)
def _divided(
    rows: int, columns: int, shape: tuple[int, ...], threads: int
) -> tuple[int, Blocks, _Work, Tile]:
    (matrices, panels, depth, width), tile = shape, tile_for(columns)
    if rows <= tile.rows // 2:
        tile = tile._replace(rows=1 if rows == 1 else tile.rows // 2)
    tiles = ceil_div(rows, tile.rows)
    wanted = tasks_for(matrices * max(rows, 16) * depth * columns, threads)
    most = min(_BLOCK_FLOATS // depth, _BLOCK_COLUMNS) // width
    if is_short := tiles <= _BLOCK_TILES:  # then each thread reads only its part of the weights
        most = min(most // 2, ceil_div(matrices * panels, 2 * wanted))
    block_panels = even_share(panels, most)
    others = matrices * ceil_div(panels, block_panels)
    row_parts = max(ceil_div(wanted, others), ceil_div(tiles, _BLOCK_TILES))
    block_tiles = ceil_div(tiles, row_parts if is_short else balanced(row_parts, others, threads))
    blocks = Blocks(rows, columns, block_tiles * tile.rows, block_panels * width)
    count = matrices * blocks.tasks
    share = ceil_div(count, wanted) if is_short else 1
    work = _Work(depth, count, share, ceil_div(width, tiles) if is_short else 0)
    return ceil_div(count, share), blocks, work, tile


def multiply(
    left: Buffer | Packed,
    rows: int,
    right: Packed,
    epilogue: Epilogue,
    patches: Patches | None = None,
) -> None:
    """For each matrix of `right`, multiply so many rows of `left` with it."""
    panels, columns = right
    tasks, blocks, work, tile = _divided(rows, columns, panels.shape, torch.get_num_threads())
    operands = left.panels if isinstance(left, Packed) else left, patches, panels, blocks, work
    _multiply(
        tasks,
        *operands,
        epilogue.streamed(columns) if work.depth <= _MEMORY_BOUND_DEPTH else epilogue,
        tile=tile,
        left_width=left.panels.shape[3] if isinstance(left, Packed) else 0,
    )


def multiply_matrices(x: Buffer, w: Buffer, epilogue: Epilogue) -> None:
    """`x` is row-major with any row stride, or else column-major, and then it is packed."""
    (rows, depth), columns = x.shape, w.shape[1]
    is_transposed = depth > 1 and x.strides[1] != 1
    share, total = even_share(depth, _MOST_DEPTH // (1 + is_transposed)), None
    for start in range(0, depth, share):
        part, patches = x[:, start : start + share], None
        finish = epilogue
        if start + share < depth:
            finish = Epilogue.of([empty(rows, columns)], 1)
        left: Buffer | Packed = part
        if is_transposed:
            width = math.lcm(LANES, tile_for(columns).rows)
            left = pack(part.transpose()[None, None, None], panel_width=width)
        elif not part.is_dense():
            patches = Patches(rows, 1, x.strides[0], 0, 0, 0, 1, 1, 0, 0)
        right = hoisted(pack_matrix, w[start : start + share])
        multiply(left, rows, right, finish.after_adding(total) if total else finish, patches)
        total = finish.outputs[0]
