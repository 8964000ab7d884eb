"""Max pooling. Among equals the first cell wins, and a NaN wins over all."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from dl4py.kernels.buffer import Buffer, Sizes, empty, empty_like, last
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.images import Sliding
from dl4py.kernels.language import (
    Int,
    Pointer,
    Register,
    accumulator,
    choose,
    clear,
    counter,
    floats,
    grouped_lanes,
    lanes,
    least,
    loop,
    most,
)
from dl4py.kernels.loops import channels_last
from dl4py.kernels.tiles import ceil_div, tasks_for


class Axis(NamedTuple):
    length: int
    size: int
    stride: int
    before: int
    windows: int

    def cells(self, window: Int) -> tuple[Int, Int]:
        """The first real cell of a window, and the one past its last."""
        start = window * self.stride - self.before
        return most(start, 0), least(start + self.size, self.length)


def axes(sliding: Sliding, space: tuple[int, ...]) -> list[Axis]:
    return [*map(Axis, space, *sliding[:4])]


class Window:
    def __init__(self, down: Axis, across: Axis, y: Int, x: Int) -> None:
        self._lines, self._columns = down.cells(y), across.cells(x)

    def cells(self, line_stride: int, column_stride: int) -> Iterator[tuple[Int, Int]]:
        """Each real cell's number within the window, from 0, and where it lies in its image."""
        (top, bottom), (left, right) = self._lines, self._columns
        for i in loop(bottom, start=top):
            for j in loop(right, start=left):
                yield (i - top) * (right - left) + j - left, i * line_stride + j * column_stride


@Kernel
def _max_pool(
    task: Int,
    x: Pointer,
    y: Pointer,
    argmax: Pointer | None,
    down: Axis,
    across: Axis,
    channels: int,
    lines: int,
    share: int,
) -> None:
    for line in loop(least(task * share + share, lines), start=task * share):
        image, row = line.split(down.windows)
        source = x + image * down.length * across.length * channels
        for column in loop(across.windows):
            window, position = (
                Window(down, across, row, column),
                (line * across.windows + column) * channels,
            )
            for group in grouped_lanes(channels):
                found = {at: (Register(floats(-math.inf)), accumulator()) for at in group}
                for cell, pixel in window.cells(across.length * channels, channels):
                    for at, (best, index) in found.items():
                        value = at.stream(source + pixel)
                        wins = (value > best.value) | value.is_nan()
                        best.value = choose(wins, value, best.value)
                        index.value = choose(wins, cell.to_floats(), index.value)
                for at, (best, index) in found.items():
                    at.store(y + position, best.value)
                    if argmax is not None:
                        at.store(argmax + position, index.value)


def max_pool(x: Buffer, sliding: Sliding, *, with_argmax: bool) -> tuple[Buffer, Buffer | None]:
    """An argmax index is a float: the number that `Window.cells` gives the cell."""
    batch, channels = x.shape[:2]
    y = empty(batch, channels, *sliding.windows, order=last(1, 4))
    argmax, lines = empty_like(y) if with_argmax else None, batch * sliding.windows[0]
    share = ceil_div(lines, tasks_for(8 * x.size))
    sizes = *axes(sliding, x.shape[2:]), channels, lines, share
    _max_pool(ceil_div(lines, share), channels_last(x), y, argmax, *sizes)
    return y, argmax


@Kernel
def _max_pool_gradient(
    image: Int,
    dy: Pointer,
    argmax: Pointer,
    dx: Pointer,
    down: Axis,
    across: Axis,
    channels: int,
) -> None:
    line = across.length * channels
    target, cleared = dx + image * down.length * line, counter()
    for row in loop(down.windows):
        # Lines are cleared as the windows reach them, and so are still in the cache.
        reached = choose(row + 1 < down.windows, down.cells(row)[1], Int("0") + down.length)
        clear(target + cleared.value * line, (reached - cleared.value) * line)
        cleared.value = reached
        for column in loop(across.windows):
            position = ((image * down.windows + row) * across.windows + column) * channels
            window = Window(down, across, row, column)
            for cell, pixel in window.cells(across.length * channels, channels):
                for at in lanes(channels):
                    has_won = at.stream(argmax + position).equals(cell.to_floats())
                    at.add(target + pixel, choose(has_won, at.stream(dy + position), floats(0)))


def max_pool_gradient(dy: Buffer, argmax: Buffer, sliding: Sliding, shape: Sizes) -> Buffer:
    dx = empty(*shape, order=last(1, 4))
    _max_pool_gradient(shape[0], channels_last(dy), argmax, dx, *axes(sliding, shape[2:]), shape[1])
    return dx
