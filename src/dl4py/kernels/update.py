"""The optimizer's two passes: sums of squares, and then the whole update of each element.

Tasks find their tensors in tables, so one launch serves any number of them, wherever they lie.
"""

import functools
import math
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dl4py.kernels import machine
from dl4py.kernels.buffer import Buffer, Held
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.language import (
    Int,
    IntPointer,
    Lanes,
    Mask,
    Pointer,
    Vec,
    accumulator,
    choose,
    clamp,
    floats,
    lanes,
    least,
    loop,
    when,
)
from dl4py.kernels.scalar import RULES

T = TypeVar("T")

UpdaterFormula: TypeAlias = Callable[..., tuple[Any, ...]]
"""From the gradient, the state and some numbers to the step and the new state, by operators that a
Tensor, a `Vec` and an `Interval` all have."""

MODERATE = 1e12
"""No step of this size takes a finite float32 to infinity."""
REPORT = 5
"""The floats that a task reports: the sum of the squared gradients, the largest magnitude of a
weight or state that it wrote, and how far each part of that state goes below zero."""
_TASK_FLOATS = 16 * 1024
_BLOCK = 256  # so many are summed on their own: it is accurate, and a core overlaps such sums
_LEAST_NORMAL = 2.0**-126


class Segment(NamedTuple):
    """One task's part of a tensor: a row of int64."""

    tensor: Any
    start: Any
    length: Any
    state: Any
    """Where it starts in each part of the state."""
    weights: Any
    """Its address in the variable."""


def segments_of(groups: Sequence[Sequence[Tensor]]) -> NDArray[np.int64]:
    """The state of each group's variables lies end to end. Even an empty variable has a segment."""
    offsets = (n for group in groups for n in accumulate(map(Tensor.numel, group[:-1]), initial=0))
    rows = [
        Segment(n, at, min(x.numel() - at, _TASK_FLOATS), offset + at, x.data_ptr() + 4 * at)
        for n, (x, offset) in enumerate(zip(chain(*groups), offsets, strict=True))
        for at in range(0, x.numel() or 1, _TASK_FLOATS)
    ]
    return np.array(rows, np.int64)


def _segment(segments: IntPointer, task: Int) -> Segment:
    *numbers, address = (segments + (task * len(Segment._fields) + n) for n in range(5))
    return Segment._make([*map(IntPointer.index, numbers), address.read(Pointer)])


def held(x: Tensor | NDArray[Any]) -> Buffer:
    tensor = x if isinstance(x, Tensor) else torch.from_numpy(x)
    return Buffer.like(tensor, Held(tensor))


def can_fuse(weights: Sequence[Tensor]) -> bool:
    is_float32 = all(x.is_cpu and x.dtype == torch.float32 for x in weights)
    return bool(weights) and is_float32 and machine.is_supported()


class Tables(NamedTuple):
    segments: Any
    reports: Any
    gradients: Any
    """Each tensor's address."""
    clipping: Any
    """Each tensor's factor and limit before the penalties, and then those after them."""
    numbers: Any
    """The `Coefficients`, and then the formula's."""
    passes: Any
    """One bool, which a task clears if its check fails."""


class Coefficients(NamedTuple, Generic[T]):
    """What multiplies a weight, or its sign."""

    l1: T
    l2: T
    decay: T


class Variant(NamedTuple):
    """What a kernel is compiled for."""

    formula: UpdaterFormula | None
    """None stores what stands in the gradient's place, as for a running statistic."""
    numbers: int = 0
    is_clipped: bool = False
    is_regularized: bool = False
    ascends: bool = False


class _Task:
    """Writes the code that finds a segment, and that turns its gradient into the updater's."""

    def __init__(self, task: Int, tables: Tables, variant: Variant) -> None:
        tensor, start, self.length, self.state_start, self.weights = _segment(tables.segments, task)
        self.gradient = (tables.gradients + tensor).read(Pointer) + start
        self._variant = variant
        self._clipping = [(tables.clipping + (4 * tensor + n)).broadcast() for n in range(4)]
        l1, l2, decay, *self.numbers = (
            (tables.numbers + n).broadcast() for n in range(3 + variant.numbers)
        )
        self.coefficients = Coefficients(l1, l2, decay)
        self.report = [tables.reports + (task * REPORT + n) for n in range(REPORT)]
        self._passes: Pointer = tables.passes

    def check(self, holds: Mask) -> None:
        with when((~holds).any()):
            self._passes.store_first(floats(0))

    def prepared(self, gradient: Vec, at: Lanes) -> Vec:
        gradient = self._clipped(gradient, *self._clipping[:2])
        if self._variant.is_regularized:
            weight, (l1, l2, _) = at.load(self.weights), self.coefficients
            gradient = gradient + RULES["sign"](weight) * l1 + weight * l2
        return self._clipped(gradient, *self._clipping[2:])

    def _clipped(self, x: Vec, factor: Vec, limit: Vec) -> Vec:
        return clamp(x * factor, -limit, limit) if self._variant.is_clipped else x


def _sum(length: Int, term: Callable[[Lanes], Vec]) -> Vec:
    total = accumulator()
    for start in loop(length, step=_BLOCK):
        part = accumulator()
        for at in lanes(least(length - start, _BLOCK)):
            part.value += term(Lanes(at.start + start, at.mask))
        total.value += part.value
    return total.value.total()


@Kernel
def sum_powers(task: Int, segments: IntPointer, sums: Pointer, *, power: int) -> None:
    """Of the weights' magnitudes, for the score's penalty."""
    segment = _segment(segments, task)

    def term(at: Lanes) -> Vec:
        weight = at.stream(segment.weights)
        return abs(weight) if power == 1 else weight * weight

    (sums + task).store_first(_sum(segment.length, term))


@Kernel
def sum_squares(task: Int, tables: Tables, limits: Pointer, *, variant: Variant) -> None:
    """Of the gradients as the updater would get them. It checks the whole report by the limits."""
    own = _Task(task, tables, variant)

    def square(at: Lanes) -> Vec:
        gradient = own.prepared(at.stream(own.gradient), at)
        return gradient * gradient

    own.report[0].store_first(_sum(own.length, square))
    for n, reported in enumerate(own.report):
        own.check(reported.broadcast() <= (limits + n).broadcast())


@Kernel
def update(
    task: Int, tables: Tables, state: Sequence[Pointer], is_dry: Int, *, variant: Variant
) -> None:
    """A dry run writes nothing, and checks that the gradients and the update are finite."""
    own = _Task(task, tables, variant)
    targets = [own.weights, *(part + own.state_start for part in state)]

    def updated(at: Lanes) -> tuple[Vec, Vec, list[Vec]]:
        """The gradient, the step, and the new values of the targets."""
        gradient = at.stream(own.gradient)
        if not variant.formula:
            return gradient, gradient, [gradient]
        weight, *parts = map(at.stream, targets)
        step, *parts = variant.formula(own.prepared(gradient, at), *parts, *own.numbers)
        step = step + weight * own.coefficients.decay if variant.is_regularized else step
        # An average of zeros would stay subnormal for ever, and make each step 3 times slower.
        parts = [choose(abs(x) < _LEAST_NORMAL, 0, x) for x in parts]
        new = [weight + step if variant.ascends else weight - step, *parts]
        if at.mask is not None:  # the other lanes may hold 0 / 0
            new = [choose(at.mask, x, floats(0)) for x in new]
        return gradient, step, new

    with when(is_dry.equals(1)):
        for at in lanes(own.length):
            gradient, step, (weight, *_) = updated(at)
            stays_finite = (abs(weight) < math.inf) | (abs(step) < MODERATE)
            own.check(stays_finite & (abs(gradient) < math.inf))
    with when(is_dry.equals(0)):
        extremes = largest, *depths = [accumulator() for _ in targets]
        for at in lanes(own.length):
            *_, new = updated(at)
            for target, x in zip(targets, new, strict=True):
                at.store(target, x)
            largest.value = largest.value.maximum(functools.reduce(Vec.maximum, map(abs, new)))
            for depth, x in zip(depths, new[1:], strict=True):
                depth.value = depth.value.maximum(-x)
        for reported, extreme in zip(own.report[1:], extremes, strict=False):
            reported.store_first(extreme.value.largest())
