"""The gradients of a convolution that max pooling follows.

Only a window's maximum has a gradient, and after a ReLU not every maximum. So the matmuls are
sparse: the gradients that are not zero are listed, and each scales a patch or a filter.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from dl4py.kernels.assembly import hoisted
from dl4py.kernels.buffer import Buffer, Sizes, empty
from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.images import Margins, Sliding, new_image
from dl4py.kernels.language import (
    Float,
    Index,
    Int,
    Pointer,
    choose,
    clear,
    least,
    loop,
    scratch,
    when,
)
from dl4py.kernels.loops import add_up, channels_last, copy
from dl4py.kernels.machine import LANES, REGISTERS
from dl4py.kernels.pooling import Axis, Window, axes
from dl4py.kernels.tiles import Tile, ceil_div, even_share, padded, tasks_for

_BAND = 64  # windows that are listed at a time
_MOST_CELLS = 16
_INT = 2  # the floats that an integer takes
_ENTRY = 1 + _INT


def pays(pooling: Sliding, batch: int) -> bool:
    """A task takes whole images, and goes through all the weights for each."""
    is_sparse = math.prod(pooling.stride) >= 4 and math.prod(pooling.size) <= _MOST_CELLS
    return is_sparse and math.prod(pooling.windows) >= 16 and batch >= 8


@all_ints
class _Sizes(NamedTuple):
    """In floats. A patch has `runs` pieces, one `line` of the padded image apart."""

    batch: int
    share: int
    """The images in a task."""
    filters: int
    runs: int
    run_length: int
    """Padded to whole tiles."""
    line: int
    row_step: int
    column_step: int
    image: int
    """Padded, and with room for the last patch's whole tiles."""
    workspace: int

    @property
    def filter(self) -> int:
        return self.runs * self.run_length

    def images(self, task: Int) -> Iterator[Int]:
        return loop(least(task * self.share + self.share, self.batch), start=task * self.share)


class _Lists:
    """A sparse matrix. Each list belongs to a place in a target, and each entry is a factor and
    a place in a source."""

    def __init__(self, memory: Pointer, count: Index, capacity: Index) -> None:
        self._memory, self._count, self._size = memory, count, 2 * _INT + capacity * _ENTRY

    @staticmethod
    def floats(count: int, capacity: int) -> int:
        return count * (2 * _INT + capacity * _ENTRY)

    def _parts(self, number: Int) -> tuple[Pointer, Pointer, Pointer]:
        """Where it keeps its length, its place and its entries."""
        head = self._memory + number * self._size
        return head, head + _INT, head + 2 * _INT

    def empty(self) -> None:
        for number in loop(self._count):
            self._parts(number)[0].store(Int("0"))

    def aim(self, number: Int, place: Int) -> None:
        self._parts(number)[1].store(place)

    def append(self, number: Int, factor: Float, place: Int) -> None:
        """A zero is written too, and then overwritten. A branch would be guessed wrong."""
        length, _, entries = self._parts(number)
        (entry := entries + (end := length.read(Int))).store(factor)
        (entry + 1).store(place)
        length.store(choose(factor.is_zero(), end, end + _ENTRY))

    def add_products(
        self, source: tuple[Pointer, Index], target: tuple[Pointer, Index], n: _Sizes, tile: Tile
    ) -> None:
        """Both come with the step from run to run. A tile's part of them stays in the cache."""
        for run in loop(n.runs, step=tile.rows):
            for lane in loop(n.run_length, step=tile.width):
                reads, writes = (
                    [start + ((run + r) * step + lane) for r in range(tile.rows)]
                    for start, step in (source, target)
                )
                for number in loop(self._count):
                    self._add_list(number, reads, writes, tile)

    def _add_list(
        self, number: Int, reads: list[Pointer], writes: list[Pointer], tile: Tile
    ) -> None:
        length, aim, entries = self._parts(number)
        with when((end := length.read(Int)) >= 1):
            sums = tile.new_sums()
            for offset in loop(end, step=_ENTRY):
                factor, place = (entries + offset).broadcast(), (entries + offset + 1).read(Int)
                for row, registers in zip(reads, sums, strict=True):
                    for v, register in enumerate(registers):
                        register.value += factor * (row + place + v * LANES).load()
            place = aim.read(Int)
            for row, registers in zip(writes, sums, strict=True):
                for v, register in enumerate(registers):
                    (vector := row + place + v * LANES).store(vector.load() + register.value)


class _Pooled(NamedTuple):
    """The pooling's results: their gradients, and which cell each came from."""

    dy: Any
    argmax: Any
    down: Axis
    across: Axis

    def bands(self, image: Int, n: _Sizes) -> Iterator[Iterator[tuple[Int, Window, Int]]]:
        """Of each window, its number within the band, itself, and where its results lie."""
        count = self.down.windows * self.across.windows

        def band(first: Int) -> Iterator[tuple[Int, Window, Int]]:
            for number in loop(least(first + _BAND, count), start=first):
                window = Window(self.down, self.across, *number.split(self.across.windows))
                yield number - first, window, (image * count + number) * n.filters

        return map(band, loop(count, step=_BAND))

    def results(self, position: Int, n: _Sizes) -> Iterator[tuple[Int, Int, Float]]:
        """For each filter, the argmax index and its gradient."""
        for filter in loop(n.filters):
            cell = (self.argmax + position + filter).read(Float).to_int()
            yield filter, cell, (self.dy + position + filter).read(Float)


@Kernel
def _weight_gradient(
    task: Int,
    pooled: _Pooled,
    x: Pointer,
    margins: Margins,
    n: _Sizes,
    workspaces: Pointer,
    dw: Pointer,
    *,
    tile: Tile,
) -> None:
    clear(canvas := workspaces + task * n.workspace, n.image)
    clear(dw := dw + task * n.filters * n.filter, n.filters * n.filter)
    lists, patches = _Lists(canvas + n.image, n.filters, _BAND), scratch(_MOST_CELLS * _INT)
    for filter in loop(n.filters):
        lists.aim(filter, filter * n.filter)
    for image in n.images(task):
        margins.copy(x + image * margins.height * margins.length, canvas)
        for band in pooled.bands(image, n):
            lists.empty()
            for _, window, position in band:
                for cell, patch in window.cells(n.row_step, n.column_step):
                    (patches + cell * _INT).store(patch)
                for filter, cell, gradient in pooled.results(position, n):
                    lists.append(filter, gradient, (patches + cell * _INT).read(Int))
            lists.add_products((canvas, n.line), (dw, n.run_length), n, tile)


@Kernel
def _input_gradient(
    task: Int,
    pooled: _Pooled,
    w: Pointer,
    margins: Margins,
    n: _Sizes,
    workspaces: Pointer,
    dx: Pointer,
    *,
    tile: Tile,
) -> None:
    canvas, cells = workspaces + task * n.workspace, pooled.down.size * pooled.across.size
    lists = _Lists(canvas + n.image, _BAND * cells, n.filters)
    for image in n.images(task):
        clear(canvas, n.image)
        for band in pooled.bands(image, n):
            lists.empty()
            for number, window, position in band:
                for cell, patch in window.cells(n.row_step, n.column_step):
                    lists.aim(number * cells + cell, patch)
                for filter, cell, gradient in pooled.results(position, n):
                    lists.append(number * cells + cell, gradient, filter * n.filter)
            lists.add_products((w, n.run_length), (canvas, n.line), n, tile)
        margins.copy(canvas, dx + image * margins.out_height * margins.out_length)


def _tile_for(runs: int, length: int) -> Tile:
    """Each sum has a load of its own, so only the factor needs another register."""
    vectors = even_share(ceil_div(length, LANES), most := REGISTERS - 2)
    rows = max(n for n in range(1, min(most // vectors, 8) + 1) if runs % n == 0)
    return Tile(rows, vectors)


class Gradients:
    """Of a convolution's input of this shape and of its weights, given those of the pooling."""

    def __init__(
        self, dy: Buffer, argmax: Buffer, shape: Sizes, moves: Sliding, pooling: Sliding
    ) -> None:
        (batch, channels, *_), filters, (runs, width) = shape, dy.shape[1], moves.size
        self._shape, self._moves, self._margins = shape, moves, Margins.around(shape, moves)
        self._pooled = _Pooled(channels_last(dy), argmax, *axes(pooling, moves.windows))
        self._tile = _tile_for(runs, width * channels)
        line, run_length = self._margins.out_length, padded(width * channels, self._tile.width)
        image = padded(self._margins.out_height * line + self._tile.width, LANES)
        lists = _Lists.floats(_BAND * math.prod(pooling.size), filters)
        self._n = _Sizes(
            batch,
            even_share(batch, ceil_div(batch, tasks_for(dy.size * runs * run_length))),
            filters,
            runs,
            run_length,
            line,
            moves.stride[0] * line,
            moves.stride[1] * channels,
            image,
            padded(image + max(lists, _Lists.floats(filters, _BAND)), LANES),
        )
        self._tasks = ceil_div(batch, self._n.share)
        self._workspaces = empty(self._tasks, self._n.workspace)

    def _launch(self, kernel: Kernel, source: Buffer, margins: Margins, target: Buffer) -> None:
        operands = self._pooled, source, margins, self._n, self._workspaces, target
        kernel(self._tasks, *operands, tile=self._tile)

    def of_weights(self, x: Buffer, out: Buffer) -> Buffer:
        parts = empty(self._tasks, self._n.filters, self._n.runs, self._n.run_length)
        self._launch(_weight_gradient, channels_last(x), self._margins, parts)
        add_up(_as_weights(parts, out.shape), out)
        return out

    def of_input(self, w: Buffer) -> Buffer:
        filters, dx = hoisted(_in_runs, w, self._n.run_length), new_image(*self._shape)
        self._launch(_input_gradient, filters, self._margins.undone(), dx)
        return dx


def _as_weights(runs: Buffer, shape: Sizes) -> Buffer:
    *outer, line, _ = runs.strides
    return runs.as_strided((*runs.shape[:-3], *shape), (*outer, 1, line, shape[1]))


def _in_runs(w: Buffer, length: int) -> Buffer:
    runs = copy(0.0, empty(w.shape[0], w.shape[2], length))
    copy(w, _as_weights(runs, w.shape))
    return runs
