"""Both ends of squeeze-and-excite: a sum, or a factor, for each example and channel."""

from typing import NamedTuple

import torch
from torch import Tensor

from dl4py.kernels.activations import ACTIVATIONS, is_costly, through
from dl4py.kernels.channels import Affine, Rows
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.language import (
    Int,
    Pointer,
    Vec,
    accumulator,
    floats,
    lanes,
    loop,
    overlapping_lanes,
)


@Kernel
def _gate(
    task: Int,
    x: Pointer,
    gate: Pointer | None,
    y: Pointer | None,
    weights: Pointer | None,
    sums: Pointer | None,
    rows: Rows,
) -> None:
    example = rows.span(task)[0] * rows.channels
    totals = [] if sums is None else rows.cleared(sums, task, 1)
    for position in rows.positions(task):
        for at in lanes(rows.channels):
            value = at.stream(x + position)
            if gate is not None and y is not None:
                at.store(y + position, value * at.load(gate + example))
            for total in totals:
                at.add(total, value if weights is None else value * at.stream(weights + position))


@Kernel
def _add_up(
    example: Int, sums: Pointer, parts: int, channels: int, factor: Vec, out: Pointer
) -> None:
    for at in lanes(channels):
        total = accumulator()
        for part in loop(parts):
            total.value += at.load(sums + (example * parts + part) * channels)
        at.store(out + example * channels, total.value * factor)


def _rows(x: Tensor) -> Rows:
    return Rows.of(x, x.shape[1], len(x))


def _by_example(sums: Tensor, rows: Rows, factor: float = 1.0) -> Tensor:
    """From [tasks, ...] to [examples, ...]."""
    out = sums.new_empty(rows.groups, *sums.shape[1:])
    _add_up(rows.groups, sums, rows.tasks // rows.groups, sums.stride(0), factor, out)
    return out


def spatial_mean(x: Tensor) -> Tensor:
    """[examples, channels]."""
    sums = x.new_empty((rows := _rows(x)).tasks, rows.channels)
    _gate(rows.tasks, x, None, None, None, sums, rows)
    return _by_example(sums, rows, 1 / rows.rows)


def gated(x: Tensor, gate: Tensor) -> Tensor:
    rows, y = _rows(x), torch.empty_like(x)
    _gate(rows.tasks, x, gate, y, None, None, rows)
    return y


def gate_gradients(dy: Tensor, x: Tensor, gate: Tensor) -> tuple[Tensor, Tensor]:
    rows, dx = _rows(x), torch.empty_like(x)
    _gate(rows.tasks, dy, gate, dx, x, sums := x.new_empty(rows.tasks, rows.channels), rows)
    return dx, _by_example(sums, rows).view_as(gate)


@Kernel
def _sum_activated(
    task: Int,
    x: Pointer,
    by: Affine,
    weights: Pointer | None,
    sums: Pointer,
    rows: Rows,
    *,
    activation: str | None,
) -> None:
    values, slopes, moments = rows.cleared(sums, task, 3)
    for position in rows.positions(task):
        for at in lanes(rows.channels):
            centred, given = by.applied(at, at.stream(x + position))
            weight = floats(1) if weights is None else at.stream(weights + position)
            slope = through(activation, given, weight)
            at.add(values, ACTIVATIONS[activation].forward(given) * weight)
            at.add(slopes, slope)
            at.add(moments, slope * centred)


@Kernel
def _gate_activated(
    task: Int,
    x: Pointer,
    by: Affine,
    gate: Pointer,
    y: Pointer,
    rows: Rows,
    *,
    activation: str | None,
) -> None:
    gate += rows.span(task)[0] * rows.channels
    for position in rows.positions(task):
        for at in overlapping_lanes(rows.channels, interleaved=is_costly(activation)):
            _, given = by.applied(at, at.stream(x + position))
            at.store(y + position, ACTIVATIONS[activation].forward(given) * at.load(gate))


class Activated(NamedTuple):
    """An image after a batch norm and an activation. It is computed anew for each use."""

    x: Tensor
    by: Affine
    activation: str | None

    def sums(self, weights: Tensor | None = None, factor: float = 1.0) -> Tensor:
        """[examples, 3, channels]: of it, the activation's slope, and that times x − mean."""
        sums = self.x.new_empty((rows := _rows(self.x)).tasks, 3, rows.channels)
        _sum_activated(rows.tasks, self.x, self.by, weights, sums, rows, activation=self.activation)
        return _by_example(sums, rows, factor)

    def gated(self, gate: Tensor) -> Tensor:
        rows, y = _rows(self.x), torch.empty_like(self.x)
        _gate_activated(rows.tasks, self.x, self.by, gate, y, rows, activation=self.activation)
        return y
