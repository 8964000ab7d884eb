"""Max pooling. Among equals the first cell wins, and a NaN wins over all."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from dl4py.kernels.compiling import Kernel
from dl4py.kernels.images import Sliding, new_image
from dl4py.kernels.language import (
    Int,
    Pointer,
    Register,
    choose,
    clear,
    floats,
    lanes,
    least,
    loop,
    most,
    overlapping_lanes,
)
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
    return [*map(Axis, space, *sliding)]


class Window:
    def __init__(self, down: Axis, across: Axis, y: Int, x: Int) -> None:
        self._lines, self._columns = down.cells(y), across.cells(x)

    def cells(self, line_step: int, column_step: int) -> Iterator[tuple[Int, Int]]:
        """Each real cell's number within the window, from 0, and where it lies in its image."""
        (top, bottom), (left, right) = self._lines, self._columns
        for i in loop(bottom, start=top):
            for j in loop(right, start=left):
                yield (i - top) * (right - left) + j - left, i * line_step + j * column_step


@Kernel
def _largest(
    task: Int,
    x: Pointer,
    y: Pointer,
    winners: Pointer | None,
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
            for at in overlapping_lanes(channels):
                best, winner = Register(floats(-math.inf)), Register(floats(0))
                for cell, pixel in window.cells(across.length * channels, channels):
                    value = at.load(source + pixel)
                    wins = (value > best.value) | value.is_nan()
                    best.value = choose(wins, value, best.value)
                    winner.value = choose(wins, cell.to_floats(), winner.value)
                at.store(y + position, best.value)
                if winners is not None:
                    at.store(winners + position, winner.value)


def largest(x: Tensor, sliding: Sliding, *, with_winners: bool) -> tuple[Tensor, Tensor | None]:
    y = new_image(x.shape[0], x.shape[1], *sliding.windows)
    winners, lines = torch.empty_like(y) if with_winners else None, x.shape[0] * sliding.windows[0]
    share = ceil_div(lines, tasks_for(8 * x.numel()))
    _largest(
        ceil_div(lines, share), x, y, winners, *axes(sliding, x.shape[2:]), x.shape[1], lines, share
    )
    return y, winners


@Kernel
def _route(
    image: Int,
    dy: Pointer,
    winners: Pointer,
    dx: Pointer,
    down: Axis,
    across: Axis,
    channels: int,
) -> None:
    size = down.length * across.length * channels
    clear(target := dx + image * size, size)
    for row in loop(down.windows):
        for column in loop(across.windows):
            position = ((image * down.windows + row) * across.windows + column) * channels
            window = Window(down, across, row, column)
            for cell, pixel in window.cells(across.length * channels, channels):
                for at in lanes(channels):
                    has_won = at.load(winners + position).equals(cell.to_floats())
                    at.add(target + pixel, choose(has_won, at.load(dy + position), floats(0)))


def route(dy: Tensor, winners: Tensor, sliding: Sliding, shape: torch.Size) -> Tensor:
    """The input's gradient."""
    dx = new_image(*shape)
    _route(shape[0], dy, winners, dx, *axes(sliding, shape[2:]), shape[1])
    return dx
