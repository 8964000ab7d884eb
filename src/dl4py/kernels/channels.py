"""Passes over a tensor whose channels lie last, with a parameter or a sum for each channel.

These are bound by memory, so each reads its operands once, from start to end. A task sums a few
hundred rows at most, which keeps float32 accurate and the result the same on any number of threads.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dl4py.kernels.activations import ACTIVATIONS, is_costly, through
from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.language import (
    Int,
    Lanes,
    Pointer,
    Vec,
    choose,
    clamp,
    clear,
    lanes,
    least,
    loop,
    overlapping_lanes,
)
from dl4py.kernels.tiles import ceil_div, even_share

_TASK_FLOATS = 32 * 1024


@all_ints
class Rows(NamedTuple):
    """`groups` of so many rows each. A task takes a `share` of one group."""

    groups: int
    rows: int
    share: int
    channels: int

    @classmethod
    def of(cls, x: Tensor, channels: int, groups: int = 1) -> "Rows":
        rows = x.numel() // (groups * channels)
        return cls(
            groups, rows, even_share(rows, min(max(_TASK_FLOATS // channels, 64), 512)), channels
        )

    @property
    def tasks(self) -> int:
        return self.groups * ceil_div(self.rows, self.share)

    def span(self, task: Int) -> tuple[Int, Int, Int]:
        """A task's group, its first row and how many it has."""
        group, part = task.split(ceil_div(self.rows, self.share))
        first = part * self.share
        return group, group * self.rows + first, least(self.rows - first, self.share)

    def positions(self, task: Int) -> Iterator[Int]:
        _, first, count = self.span(task)
        return loop(
            (first + count) * self.channels, start=first * self.channels, step=self.channels
        )

    def cleared(self, sums: Pointer, task: Int, count: int) -> list[Pointer]:
        """The task's own `count` vectors in [tasks, count, channels]."""
        clear(own := sums + task * count * self.channels, count * self.channels)
        return [own + n * self.channels for n in range(count)]


@Kernel
def _sum_deviations(task: Int, x: Pointer, sums: Pointer, rows: Rows) -> None:
    # Measured from a typical value, a large mean cancels before anything is squared.
    origin, plain, squared = rows.cleared(sums, task, 3)
    _, first, count = rows.span(task)
    for at in lanes(rows.channels):
        a, b, c = (at.load(x + (first + count * n // 7) * rows.channels) for n in (1, 3, 6))
        at.store(origin, clamp(a, choose(b < c, b, c), choose(b < c, c, b)))  # their median
    for position in rows.positions(task):
        for at in lanes(rows.channels):
            deviation = at.stream(x + position) - at.load(origin)
            at.add(plain, deviation)
            at.add(squared, deviation * deviation)


@Kernel
def _join_deviations(
    _: Int, sums: Pointer, rows: Rows, tasks: int, mean: Pointer, variance: Pointer
) -> None:
    def parts() -> Iterator[tuple[Pointer, Vec, Pointer, Pointer]]:
        for task in loop(tasks):
            origin, plain, squared = (sums + (task * 3 + n) * rows.channels for n in range(3))
            yield origin, rows.span(task)[2].to_floats(), plain, squared

    total: Any = rows.rows
    share = 1 / total.to_floats()
    clear(mean, rows.channels)
    clear(variance, rows.channels)
    for origin, count, plain, _squared in parts():
        for at in lanes(rows.channels):
            at.add(mean, (at.load(origin) - at.load(sums)) * count + at.load(plain))
    for at in lanes(rows.channels):
        at.store(mean, at.load(mean) * share + at.load(sums))
    for origin, count, plain, squared in parts():
        for at in lanes(rows.channels):
            gap = at.load(origin) - at.load(mean)
            around_mean = at.load(squared) + gap * (2 * at.load(plain) + gap * count)
            at.add(variance, clamp(around_mean, 0) * share)


def moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and biased variance."""
    rows = Rows.of(x, x.shape[1])
    sums = x.new_empty(rows.tasks, 3, rows.channels)
    mean, variance = x.new_empty(rows.channels), x.new_empty(rows.channels)
    _sum_deviations(rows.tasks, x, sums, rows)
    _join_deviations(1, sums, rows, rows.tasks, mean, variance)
    return mean, variance


class Affine(NamedTuple):
    """(x − mean)·scale + shift, by channel. Folding the mean in would cost digits."""

    mean: Any
    scale: Any
    shift: Any

    def applied(self, at: Lanes, x: Vec) -> tuple[Vec, Vec]:
        """x − mean, and the result."""
        centred = x - at.load(self.mean)
        return centred, centred * at.load(self.scale) + at.load(self.shift)


@Kernel
def _normalize(
    task: Int,
    x: Pointer,
    by: Affine,
    residual: Pointer | None,
    y: Pointer,
    rows: Rows,
    *,
    activation: str | None,
) -> None:
    for position in rows.positions(task):
        for at in overlapping_lanes(rows.channels, interleaved=is_costly(activation)):
            _, inner = by.applied(at, at.stream(x + position))
            if residual is not None:
                inner += at.stream(residual + position)
            at.store(y + position, ACTIVATIONS[activation].forward(inner))


def normalize(x: Tensor, by: Affine, residual: Tensor | None, activation: str | None) -> Tensor:
    rows, y = Rows.of(x, len(by.mean)), torch.empty_like(x)
    _normalize(rows.tasks, x, by, residual, y, rows, activation=activation)
    return y


@Kernel
def _sum_gradients(
    task: Int,
    dy: Pointer,
    x: Pointer | None,
    by: Affine | None,
    kept: Pointer | None,
    inner: Pointer | None,
    sums: Pointer,
    rows: Rows,
    *,
    activation: str | None,
) -> None:
    totals = rows.cleared(sums, task, 1 if x is None else 2)
    for position in rows.positions(task):
        for at in lanes(rows.channels):
            gradient = at.stream(dy + position)
            if kept is not None and inner is not None:
                gradient = ACTIVATIONS[activation].backward(at.stream(kept + position), gradient)
                at.store(inner + position, gradient)
            if x is not None and by is not None:
                centred, given = by.applied(at, at.stream(x + position))
                if kept is None:
                    gradient = through(activation, given, gradient)
                at.add(totals[1], gradient * centred)
            at.add(totals[0], gradient)


def sum_gradients(
    dy: Tensor,
    axis: int,
    activation: str | None,
    kept: Tensor | None,
    x: Tensor | None = None,
    by: Affine | None = None,
) -> tuple[Tensor, Tensor]:
    """Sums by channel of the gradient before an activation and, given `x`, of that times x − mean.

    The activation's slope comes from what was `kept` of it, and then that gradient is returned
    too. Otherwise it comes from normalising `x` again, and `dy` is returned.
    """
    rows = Rows.of(dy, dy.shape[axis])
    inner = None if kept is None else torch.empty_like(dy)
    sums = dy.new_empty(rows.tasks, 1 if x is None else 2, rows.channels)
    _sum_gradients(rows.tasks, dy, x, by, kept, inner, sums, rows, activation=activation)
    return dy if inner is None else inner, sums.sum(0) if rows.tasks > 1 else sums[0]


@Kernel
def _unnormalize(
    task: Int,
    dy: Pointer,
    x: Pointer,
    by: Affine,
    offset: Pointer | None,
    slope: Pointer | None,
    by_example: tuple[Pointer, Pointer] | None,
    dx: Pointer,
    rows: Rows,
    *,
    activation: str | None,
) -> None:
    example = rows.span(task)[0] * rows.channels
    for position in rows.positions(task):
        for at in overlapping_lanes(rows.channels):
            centred, given = by.applied(at, at.stream(x + position))
            gradient = at.stream(dy + position)
            if by_example is not None:
                factor, term = (at.load(matrix + example) for matrix in by_example)
                gradient = gradient * factor + term
            gradient = through(activation, given, gradient)
            if offset is not None and slope is not None:
                gradient = gradient - at.load(offset) - centred * at.load(slope)
            at.store(dx + position, gradient * at.load(by.scale))


def unnormalize(
    dy: Tensor,
    x: Tensor,
    by: Affine,
    offset: Tensor | None,
    slope: Tensor | None,
    activation: str | None,
    by_example: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """Batch norm's input gradient: scale·(g − offset − slope·(x − mean)), g as `sum_gradients`'.

    The offset and the slope are there only if the statistics are the batch's own.
    `by_example` holds a factor and a term for `dy`, each as [examples, channels].
    """
    rows, dx = Rows.of(x, x.shape[1], len(x) if by_example else 1), torch.empty_like(x)
    _unnormalize(rows.tasks, dy, x, by, offset, slope, by_example, dx, rows, activation=activation)
    return dx
