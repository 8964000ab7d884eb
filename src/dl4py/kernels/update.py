"""The optimizer's two passes: sums of squares, and then the whole update of each element.

Tasks find their tensors in tables, so one launch serves any number of them, wherever they lie.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from dl4py.kernels.compiling import Kernel
from dl4py.kernels.language import (
    Int,
    IntPointer,
    Lanes,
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
REPORT = 4
"""The floats that each task of `update` reports."""
_BLOCK = 256  # so many are summed on their own: it is accurate, and a core overlaps such sums
_LEAST_NORMAL = 2.0**-126


class Segment(NamedTuple):
    """One task's part of a tensor: a row of int64."""

    tensor: int
    start: int
    length: int
    weights: int
    """The address of the whole variable."""
    state: int
    """Where the variable's state starts, in floats."""


class Tables(NamedTuple):
    segments: Any
    gradients: Any
    """Each tensor's address."""
    clipping: Any
    """Each tensor's factor and limit before the penalties, and then those after them."""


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

    def __init__(self, task: Int, tables: Tables, numbers: Pointer, variant: Variant) -> None:
        row: IntPointer = tables.segments + task * len(Segment._fields)
        tensor, start, self.length, _, state = (
            (row + n).index() for n in range(len(Segment._fields))
        )
        self.gradient = (tables.gradients + tensor).read(Pointer) + start
        self.weights = (row + Segment._fields.index("weights")).read(Pointer) + start
        self.state_start, self._variant = state + start, variant
        self._clipping = [(tables.clipping + (4 * tensor + n)).broadcast() for n in range(4)]
        l1, l2, decay, *self.numbers = (
            (numbers + n).broadcast() for n in range(3 + variant.numbers)
        )
        self.coefficients = Coefficients(l1, l2, decay)

    def prepared(self, gradient: Vec, at: Lanes) -> Vec:
        gradient = self._clipped(gradient, *self._clipping[:2])
        if self._variant.is_regularized:
            weight, (l1, l2, _) = at.load(self.weights), self.coefficients
            gradient = gradient + RULES["sign"](weight) * l1 + weight * l2
        return self._clipped(gradient, *self._clipping[2:])

    def _clipped(self, x: Vec, factor: Vec, limit: Vec) -> Vec:
        return clamp(x * factor, -limit, limit) if self._variant.is_clipped else x


@Kernel
def sum_squares(
    task: Int, tables: Tables, numbers: Pointer, sums: Pointer, *, variant: Variant
) -> None:
    """Of the gradients as the updater would get them."""
    own, total = _Task(task, tables, numbers, variant), accumulator()
    for start in loop(own.length, step=_BLOCK):
        part = accumulator()
        for lane in lanes(least(own.length - start, _BLOCK)):
            at = Lanes(lane.start + start, lane.mask)
            gradient = own.prepared(at.stream(own.gradient), at)
            part.value += gradient * gradient
        total.value += part.value
    (sums + task).store_first(total.value.total())


@Kernel
def update(
    task: Int,
    tables: Tables,
    numbers: Pointer,
    state: Sequence[Pointer],
    reports: Pointer,
    commits: Int,
    *,
    variant: Variant,
) -> None:
    """If it `commits`, it reports the largest magnitude of a new weight or state, and how far each
    part of the state goes below zero. A dry run reports 1 if a gradient or a step is not sound.
    """
    own = _Task(task, tables, numbers, variant)
    targets = [own.weights, *(part + own.state_start for part in state)]
    report = largest, *depths = [accumulator() for _ in range(1 + len(state))]

    def sweep(is_dry: bool) -> None:
        for at in lanes(own.length):
            weight = step = given = at.stream(own.gradient)
            parts: list[Vec] = []
            if variant.formula:
                weight, *parts = map(at.stream, targets)
                step, *parts = variant.formula(own.prepared(given, at), *parts, *own.numbers)
                step = step + weight * own.coefficients.decay if variant.is_regularized else step
                weight = weight + step if variant.ascends else weight - step
            # An average of zeros would stay subnormal for ever, and make each step 3 times slower.
            parts = [choose(abs(x) < _LEAST_NORMAL, 0, x) for x in parts]
            new = [
                x if at.mask is None else choose(at.mask, x, floats(0)) for x in (weight, *parts)
            ]
            if is_dry:
                is_sound = (abs(new[0]) < math.inf) | (abs(step) < MODERATE)
                largest.value = choose(is_sound & (abs(given) < math.inf), largest.value, floats(1))
                continue
            for target, x in zip(targets, new, strict=True):
                at.store(target, x)
            largest.value = largest.value.maximum(functools.reduce(Vec.maximum, map(abs, new)))
            for depth, x in zip(depths, new[1:], strict=True):
                depth.value = depth.value.maximum(-x)

    for is_dry in True, False:
        with when(commits.equals(not is_dry)):
            sweep(is_dry)
    for n, register in enumerate(report):
        (reports + (task * REPORT + n)).store_first(register.value.largest())
