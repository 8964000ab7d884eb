"""Winograd's convolutions: F(4 × 4, 3 × 3) needs 25% of the multiplications, F(2 × 2, 5 × 5) 36%.

Each 6 × 6 piece of the input and each filter is transformed, the 36 cells are multiplied as 36
independent matrix products over the channels, and the result is transformed back to pixels.
See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2015).

A NaN or an infinity makes NaN of up to all the results of its pieces, not only of its windows.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.images import Sliding, in_rows, new_image
from dl4py.kernels.language import (
    Bit,
    Index,
    Int,
    Pointer,
    Vec,
    choose,
    clear,
    least,
    loop,
    overlapping_lanes,
    scratch,
    when,
)
from dl4py.kernels.machine import LANES, LINE
from dl4py.kernels.products import Packed, multiply, pack
from dl4py.kernels.tiles import ceil_div, even_share, tasks_for
from dl4py.kernels.transposed import multiply_transposed

_IN = 6
_CELLS = _IN * _IN
_GROUP_FLOATS = 1 << 20  # of transformed pieces at a time: they stay in the last-level cache
_MOST_CHANNELS = 4096  # each task keeps a piece of them

# Interpolation at these points and infinity. The usual 0, ±1 and ±2 would round worse.
_POINTS = np.array([0, 0.625, -0.625, 1.5, -1.5])


def _evaluation(terms: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _side(taps: int) -> int:
    """Of the pixels that one piece gives."""
    return _IN + 1 - taps


def _matrix(name: str, taps: int) -> np.ndarray:
    scales = np.array([[np.prod([a - b for b in _POINTS if a != b])] for a in _POINTS] + [[1]])
    matrix = {
        "input": (np.linalg.inv(_evaluation(_IN)).T * scales).round(12),
        "filter": _evaluation(taps) / scales,
        "output": _evaluation(_side(taps)).T,
    }[name.removesuffix(" gradient")]
    return np.asarray(matrix.T if name.endswith(" gradient") else matrix)


def pays(sliding: Sliding, batch: int, inputs: int, outputs: int, learning: bool) -> bool:
    """The transforms and the larger weights take enough pieces and channels to earn back."""
    if sliding.size not in ((3, 3), (5, 5)) or sliding.stride != (1, 1):
        return False
    side = _side(sliding.size[0])
    pieces = batch * ceil_div(sliding.windows[0], side) * ceil_div(sliding.windows[1], side)
    is_wide = min(inputs, outputs) >= 32 and max(inputs, outputs) <= _MOST_CHANNELS
    return is_wide and pieces >= (48 if learning else 16) and min(sliding.windows) >= 3


def _combined(matrix: np.ndarray, values: Sequence[Vec]) -> Iterator[Vec]:
    for row in matrix.tolist():
        terms = sorted(
            ((k, x) for k, x in zip(row, values, strict=True) if k), key=lambda t: t[0] != 1
        )
        first, *rest = (x if k == 1 else x * k for k, x in terms)
        yield functools.reduce(operator.add, rest, first)


def _transform(
    matrix: np.ndarray,
    channels: int,
    source: Callable[[int, Int], Pointer],
    target: Callable[[Int, int], Pointer],
) -> None:
    """M·X·Mᵀ for each channel, where the functions give the addresses of the cells."""
    rows, columns = matrix.shape
    half = scratch(rows * columns * LANES)
    for at in overlapping_lanes(channels):
        for j in loop(columns):
            column = [at.load(source(i, j)) for i in range(columns)]
            for i, value in enumerate(_combined(matrix, column)):
                (half + (j + i * columns) * LANES).store(value)
        for line in loop(rows):
            row = [(half + (line * columns + n) * LANES).load() for n in range(columns)]
            for n, value in enumerate(_combined(matrix, row)):
                at.store(target(line, n), value)


@all_ints
class _Pieces(NamedTuple):
    """A run of an image's pieces, which start every `stride` pixels from (−top, −left)."""

    channels: int
    height: int
    width: int
    top: int
    left: int
    down: int
    across: int
    stride: int
    first: int
    pieces: int
    share: int

    @property
    def tasks(self) -> int:
        return ceil_div(self.pieces, self.share)

    def each(self, task: Int) -> Iterator[Int]:
        return loop(least(task * self.share + self.share, self.pieces), start=task * self.share)

    def pixels(self, piece: Int, side: int) -> Iterator[tuple[Int, Int, Bit]]:
        """Each cell's number, its position in the image, and whether that is inside."""
        line, across = (piece + self.first).split(self.across)
        image, down = line.split(self.down)
        for i in loop(side):
            for j in loop(side):
                y, x = down * self.stride - self.top + i, across * self.stride - self.left + j
                position = ((image * self.height + y) * self.width + x) * self.channels
                yield i * side + j, position, y.is_within(self.height) & x.is_within(self.width)


@Kernel
def _cut(task: Int, image: Pointer, at: _Pieces, out: Pointer, *, name: str, taps: int) -> None:
    matrix = _matrix(name, taps)
    side, step = matrix.shape[1], at.pieces * at.channels
    table, zeros = scratch(2 * side * side), scratch(at.channels)
    clear(zeros, at.channels)
    for piece in at.each(task):
        for cell, position, is_inside in at.pixels(piece, side):
            (table + 2 * cell).store(choose(is_inside, image + position, zeros))
        own = out + piece * at.channels
        _transform(
            matrix,
            at.channels,
            lambda i, j: (table + 2 * (j + i * side)).read(Pointer),
            lambda i, j: own + (i * _IN + j) * step,
        )


@Kernel
def _join(
    task: Int, cells: Pointer, at: _Pieces, epilogue: Epilogue, *, activation: str | None, taps: int
) -> None:
    side = _side(taps)
    results, step = scratch(at.channels * side * side), at.pieces * at.channels
    for piece in at.each(task):
        own = cells + piece * at.channels
        _transform(
            _matrix("output", taps),
            at.channels,
            lambda i, j: own + (j + i * _IN) * step,
            lambda i, j: results + (i * side + j) * at.channels,
        )
        for cell, position, is_inside in at.pixels(piece, side):
            with when(is_inside):
                epilogue.finish(results + cell * at.channels, position, 0, at.channels, activation)


@Kernel
def _filters(
    output: Int,
    w: Pointer,
    cells: Pointer,
    cell_step: int,
    row_step: int,
    inputs: int,
    *,
    taps: int,
    backward: bool,
) -> None:
    """Between [out, taps, taps, in] and [36, out, in]."""

    def tap(i: Index, j: Index) -> Pointer:
        return w + ((output * taps + i) * taps + j) * inputs

    def cell(i: Index, j: Index) -> Pointer:
        return cells + output * row_step + (i * _IN + j) * cell_step

    if backward:
        _transform(_matrix("filter gradient", taps), inputs, cell, tap)
    else:
        _transform(_matrix("filter", taps), inputs, tap, cell)


def _transformed(w: Tensor) -> Tensor:
    outputs, inputs = w.shape[:2]  # at a step of a power of two, the cells would share a cache set
    cells = w.new_empty_strided((_CELLS, outputs, inputs), (outputs * inputs + LINE, inputs, 1))
    _filters(
        outputs,
        in_rows(w),
        cells,
        *cells.stride()[:2],
        inputs,
        taps=w.shape[2],
        backward=False,
    )
    return cells


def prepare(w: Tensor) -> Packed:
    return pack(_transformed(w).mT[:, None, None])


def _groups(source: Tensor, target: Tensor, sliding: Sliding) -> Iterator[tuple[_Pieces, _Pieces]]:
    side = _side(sliding.size[0])
    down, across = (ceil_div(n, side) for n in target.shape[2:])
    total, channels = len(target) * down * across, source.shape[1] + target.shape[1]
    # Each group reads all of the weights, so it must be large. An odd size spreads over the cache.
    size = even_share(total, max(_GROUP_FLOATS // (_CELLS * channels), channels)) | 1
    for first in range(0, total, size):
        count = min(size, total - first)
        share = ceil_div(count, tasks_for(count * channels * _CELLS * 16))
        run = down, across, side, first, count, share
        yield (
            _Pieces._make((*source.shape[1:], *sliding.before, *run)),
            _Pieces._make((*target.shape[1:], 0, 0, *run)),
        )


def _cells(image: Tensor, at: _Pieces, name: str) -> Tensor:
    cells = image.new_empty(_CELLS, at.pieces, at.channels)
    _cut(at.tasks, image, at, cells, name=name, taps=_IN + 1 - at.stride)
    return cells


def convolve(
    x: Tensor, w: Packed, sliding: Sliding, epilogue: Epilogue, activation: str | None
) -> None:
    for source, target in _groups(x, epilogue.out, sliding):
        products = x.new_empty(_CELLS, target.pieces, target.channels)
        multiply(_cells(x, source, "input"), source.pieces, w, Epilogue(products))
        _join(target.tasks, products, target, epilogue, activation=activation, taps=sliding.size[0])


def input_gradient(dy: Tensor, w: Tensor, sliding: Sliding, shape: torch.Size) -> Tensor:
    dx, flipped = new_image(*shape), pack(_transformed(w.flip(2, 3))[:, None, None])
    before = tuple(w.shape[2] - 1 - n for n in sliding.before)
    convolve(dy, flipped, sliding._replace(before=before), Epilogue(dx), None)
    return dx


def weight_gradient(dy: Tensor, x: Tensor, sliding: Sliding) -> Tensor:
    outputs, inputs, total = dy.shape[1], x.shape[1], None
    for source, target in _groups(x, dy, sliding):
        factors = _cells(dy, target, "output gradient"), _cells(x, source, "input")
        part = multiply_transposed(*factors, (_CELLS, source.pieces, outputs, inputs))
        total = part if total is None else total.add_(part)
    dw = new_image(outputs, inputs, *sliding.size)
    assert total is not None
    _filters(outputs, dw, total, *total.stride()[:2], inputs, taps=sliding.size[0], backward=True)
    return dw
