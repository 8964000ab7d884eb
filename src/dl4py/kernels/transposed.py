"""leftᵀ·right, which a weight's gradient is: few results, each a sum over all of a batch's rows."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from dl4py.kernels.buffer import Buffer, empty
from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.language import (
    Int,
    Pointer,
    choose,
    clear,
    first_lanes,
    least,
    loop,
    scratch,
)
from dl4py.kernels.loops import add_up
from dl4py.kernels.machine import LANES, LINE
from dl4py.kernels.matmul import Blocks, Patches, multiply_matrices, row_of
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

_DEPTH = 128  # rows that are packed at a time
_SIDE = 256  # of a task's block of results
_SLOTS = _DEPTH + 3  # for a packed panel. A power of two would map them all to one cache set


@all_ints
class _Factors(NamedTuple):
    """Both have `depth` rows, of which a task takes its `share`."""

    depth: int
    share: int
    left_length: int
    left_step: int
    right_length: int
    """Of each run, if the rows are patches. Among the results each is padded to whole vectors."""


@Kernel
def _multiply_transposed(
    task: Int,
    left: Pointer,
    right: Pointer,
    patches: Patches | None,
    n: _Factors,
    blocks: Blocks,
    out: Pointer,
    *,
    tile: Tile,
    packs_left: bool,
) -> None:
    part, first, end, column, length = blocks.locate(task)
    matrix, start = part.split(ceil_div(n.depth, n.share))
    start, stop = start * n.share, least(start * n.share + n.share, n.depth)
    left += matrix * (n.depth * n.left_length if patches is None else n.left_length)
    right += matrix * (n.depth * n.right_length if patches is None else patches.group_step)
    out += part * blocks.rows * blocks.columns + column
    lefts, rights = scratch(_SLOTS * (_SIDE + 1)), scratch(_SLOTS * _SIDE)
    clear(dropped := scratch(tile.width), tile.width)

    # Where each vector of the block's columns lies in a row, and how many of its lanes are real.
    table, runs = scratch(4 * _SIDE // LANES), 1 if patches is None else patches.runs
    for lane in loop(length, step=LANES):
        run, offset = (column + lane).split(padded(n.right_length, LANES))
        (cell := table + lane // LANES * 4).store(
            offset + (0 if patches is None else patches.run_start(run))
        )
        (cell + 2).store(choose(run >= runs, 0, n.right_length - offset))

    def pack(k: Int, row: Int) -> None:
        source = row_of(right, patches, row, n.right_length)
        for offset in loop(length, step=tile.width):
            for lane in range(0, tile.width, LANES):
                cell = table + (offset // LANES + lane // LANES) * 4
                x = (source + cell.read(Int)).load(first_lanes((cell + 2).read(Int)))
                (rights + offset * _SLOTS + k * tile.width + lane).store(x)
        for i in loop(end, start=first, step=tile.rows) if packs_left else ():
            x = (left + row * n.left_step + i).load(first_lanes(n.left_length - i))
            (lefts + (i - first) * _SLOTS + k * tile.rows).store(x)  # the next k covers the rest

    def upcoming(top: Int, i: Int, offset: Int) -> Iterator[Upcoming]:
        """The tile's part of the next rows. The tiles that share a panel take turns with it."""
        yield Upcoming(left + (top + _DEPTH) * n.left_step + i, n.left_step)
        if patches is None:
            part = column + offset + i // tile.rows % tile.vectors * LANES
            yield Upcoming(right + (top + _DEPTH) * n.right_length + part, n.right_length)

    for top in loop(stop, start=start, step=_DEPTH):
        count = least(stop - top, _DEPTH)
        for k in loop(count):
            pack(k, top + k)
        for i in loop(end, start=first, step=tile.rows):
            if packs_left:
                own, factors, step = i, lefts + (i - first) * _SLOTS, tile.rows
            else:  # the last tile moves back from the edge, and drops what another has computed
                own = least(i, n.left_length - tile.rows)
                factors, step = left + top * n.left_step + own, n.left_step
            for offset in loop(length, step=tile.width):
                targets = [
                    choose(own + r < i, dropped, out + (own + r) * blocks.columns + offset)
                    for r in range(tile.rows)
                ]
                for target in targets:
                    for line in range(0, tile.width, LINE):
                        (target + line).prefetch()
                sums, panel = tile.new_sums(), rights + offset * _SLOTS
                ahead = [*upcoming(top, i, offset)]
                tile.accumulate(sums, lambda r, k: factors + k * step + r, panel, count, ahead)
                for target, registers in zip(targets, sums, strict=True):
                    for v, register in enumerate(registers):
                        earlier = choose(top.equals(start), 0, (target + v * LANES).load())
                        (target + v * LANES).store(earlier + register.value)


def _is_worth_packing(depth: int, rows: int, columns: int) -> bool:
    """Whether both factors had better be packed whole, as for any other matmul."""
    return min(rows, columns) >= (192 if depth <= 1024 else 384)


def multiply_transposed(
    left: Buffer, right: Buffer, shape: tuple[int, int, int, int], patches: Patches | None = None
) -> Buffer:
    """[matrices, rows, runs, columns] for a `shape` of (matrices, depth, rows, columns a run)."""
    (matrices, depth, rows, length), runs = shape, patches.runs if patches else 1
    if matrices == 1 and not patches and _is_worth_packing(depth, rows, length):
        x, total = left.as_strided((rows, depth), (1, rows)), empty(1, rows, 1, length)
        multiply_matrices(
            x, right.as_strided((depth, length), (length, 1)), Epilogue.of([total], 3)
        )
        return total
    tile = tile_for(columns := runs * padded(length, LANES))
    tiles, panels = ceil_div(rows, tile.rows), ceil_div(columns, tile.width)
    blocks = Blocks(
        tiles * tile.rows,
        panels * tile.width,
        even_share(tiles, _SIDE // tile.rows) * tile.rows,
        even_share(panels, _SIDE // tile.width) * tile.width,
    )
    parts = ceil_div(tasks_for(matrices * depth * rows * columns), matrices * blocks.tasks)
    parts = balanced(parts, matrices * blocks.tasks, torch.get_num_threads())
    share = max(ceil_div(depth, parts), min(depth, _DEPTH))
    out = empty(matrices, parts := ceil_div(depth, share), blocks.rows, blocks.columns)
    factors = _Factors(depth, share, rows, rows * matrices if patches else rows, length)
    operands = left, right, patches, factors, blocks, out
    # Rows of 128 floats or a multiple share a few cache sets. A small tile cannot hide the misses.
    packs_left = rows < tile.rows or (rows % 128 == 0 and tile.rows * tile.vectors <= 12)
    _multiply_transposed(
        matrices * parts * blocks.tasks, *operands, tile=tile, packs_left=packs_left
    )
    total = add_up(out, empty(matrices, 1, *out.shape[2:])) if parts > 1 else out
    steps = blocks.rows * blocks.columns, blocks.columns, columns // runs, 1
    return total.as_strided((matrices, rows, runs, length), steps)
