"""Winograd's convolutions: F(4 × 4, 3 × 3) needs 25% of the multiplications, F(2 × 2, 5 × 5) 36%.

Each 6 × 6 piece of the input and each filter is transformed, the 36 cells are multiplied as 36
independent matmuls over the channels, and the result is transformed back to pixels.
See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2015).

A NaN or an infinity makes NaN of up to all the results of its pieces, not only of its windows.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dl4py.kernels.assembly import hoisted
from dl4py.kernels.buffer import Buffer, Sizes, empty, empty_strided, last
from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.images import Sliding, new_image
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
from dl4py.kernels.loops import channels_last, copy, mapped
from dl4py.kernels.machine import LANES, LINE
from dl4py.kernels.matmul import Packed, multiply, pack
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


def pays(sliding: Sliding, batch: int, inputs: int, outputs: int, trains: bool) -> bool:
    """The transforms and the larger weights take enough pieces and channels to earn back."""
    if sliding.size not in ((3, 3), (5, 5)) or max(*sliding.stride, *sliding.dilation) > 1:
        return False
    side = _side(sliding.size[0])
    pieces = batch * ceil_div(sliding.windows[0], side) * ceil_div(sliding.windows[1], side)
    is_wide = min(inputs, outputs) >= 32 and max(inputs, outputs) <= _MOST_CHANNELS
    return is_wide and pieces >= (48 if trains else 16) and min(sliding.windows) >= 3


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
        """Each cell's number, its pixel's, and whether that is inside the image."""
        line, across = (piece + self.first).split(self.across)
        image, down = line.split(self.down)
        for i in loop(side):
            for j in loop(side):
                y, x = down * self.stride - self.top + i, across * self.stride - self.left + j
                pixel = (image * self.height + y) * self.width + x
                yield i * side + j, pixel, y.is_within(self.height) & x.is_within(self.width)


@Kernel
def _cut(task: Int, image: Pointer, at: _Pieces, out: Pointer, *, name: str, taps: int) -> None:
    matrix = _matrix(name, taps)
    side, step = matrix.shape[1], at.pieces * at.channels
    table, zeros = scratch(2 * side * side), scratch(at.channels)
    clear(zeros, at.channels)
    for piece in at.each(task):
        for cell, pixel, is_inside in at.pixels(piece, side):
            (table + 2 * cell).store(choose(is_inside, image + pixel * at.channels, zeros))
        own = out + piece * at.channels
        _transform(
            matrix,
            at.channels,
            lambda i, j: (table + 2 * (j + i * side)).read(Pointer),
            lambda i, j: own + (i * _IN + j) * step,
        )


@Kernel
def _join(task: Int, cells: Pointer, at: _Pieces, epilogue: Epilogue, *, taps: int) -> None:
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
        for cell, pixel, is_inside in at.pixels(piece, side):
            with when(is_inside):
                epilogue.finish(results + cell * at.channels, pixel, 0, at.channels)


@Kernel
def _filters(
    output: Int,
    w: Pointer,
    tap_step: int,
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
        return w + output * taps * taps * inputs + (i * taps + j) * tap_step

    def cell(i: Index, j: Index) -> Pointer:
        return cells + output * row_step + (i * _IN + j) * cell_step

    if backward:
        _transform(_matrix("filter gradient", taps), inputs, cell, tap)
    else:
        _transform(_matrix("filter", taps), inputs, tap, cell)


def _packed(w: Buffer, transposed: bool) -> Packed:
    outputs, inputs, taps, _ = w.shape
    # At a step of a power of two, the cells would share a cache set.
    cells = empty_strided((_CELLS, outputs, inputs), (outputs * inputs + LINE, inputs, 1))
    first = channels_last(w)[:, :, ::-1, ::-1] if transposed else channels_last(w)
    step = -inputs if transposed else inputs
    _filters(outputs, first, step, cells, *cells.strides[:2], inputs, taps=taps, backward=False)
    return pack((cells if transposed else cells.transpose())[:, None, None])


def _groups(source: Sizes, outputs: int, sliding: Sliding) -> list[tuple[_Pieces, _Pieces]]:
    side = _side(sliding.size[0])
    down, across = (ceil_div(n, side) for n in sliding.windows)
    total, channels = source[0] * down * across, source[1] + outputs
    # Each group reads all of the weights, so it must be large. An odd size spreads over the cache.
    size = even_share(total, max(_GROUP_FLOATS // (_CELLS * channels), channels)) | 1
    groups = []
    for first in range(0, total, size):
        count = min(size, total - first)
        share = ceil_div(count, tasks_for(count * channels * _CELLS * 16))
        run = down, across, side, first, count, share
        target = _Pieces._make((outputs, *sliding.windows, 0, 0, *run))
        groups.append((_Pieces._make((*source[1:], *sliding.before, *run)), target))
    return groups


def _cells(image: Buffer, at: _Pieces, name: str) -> Buffer:
    cells = empty(_CELLS, at.pieces, at.channels)
    _cut(at.tasks, image, at, cells, name=name, taps=_IN + 1 - at.stride)
    return cells


def _convolve(x: Buffer, w: Packed, sliding: Sliding, epilogue: Epilogue) -> None:
    for source, target in _groups(x.shape, w.columns, sliding):
        products = empty(_CELLS, target.pieces, target.channels)
        multiply(_cells(x, source, "input"), source.pieces, w, Epilogue.of([products], -1))
        _join(target.tasks, products, target, epilogue, taps=sliding.size[0])


def convolve(x: Buffer, w: Buffer, sliding: Sliding, epilogue: Epilogue) -> None:
    _convolve(x, hoisted(_packed, w, False), sliding, epilogue)


def convolve_transposed(
    dy: Buffer, w: Buffer, sliding: Sliding, space: Sizes, epilogue: Epilogue
) -> None:
    _convolve(dy, hoisted(_packed, w, True), sliding.reversed(space), epilogue)


def weight_gradient(dy: Buffer, x: Buffer, sliding: Sliding, out: Buffer) -> None:
    (outputs, inputs, taps, _), total = out.shape, None
    for source, target in _groups(x.shape, outputs, sliding):
        factors = _cells(dy, target, "output gradient"), _cells(x, source, "input")
        part = multiply_transposed(*factors, (_CELLS, source.pieces, outputs, inputs))
        total = mapped(operator.add, total, part) if total else part
    dw = out if out.is_dense(last(1, 4)) else new_image(*out.shape)
    assert total
    _filters(outputs, dw, inputs, total, *total.strides[:2], inputs, taps=taps, backward=True)
    if dw is not out:
        copy(dw, out)
