"""Proves that an update will be finite, by running the updater's formula on intervals."""

import functools
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dl4py.kernels.update import REPORT, UpdaterFormula

_TINY, _HUGE = 1e-37, 1e37  # within the normal float32s, with room for rounding
_MAGNITUDES = 1e12, 1e8, 1e4, 1e2
"""None is below 1, to which normalisation may raise a gradient."""
_SIGN_AND_EXPONENT = np.array(0xFF800000, np.uint32)


def safe_limits(
    formula: UpdaterFormula, parts: int, numbers: NDArray[np.float32]
) -> NDArray[np.float32]:
    """If every task's report is within these, the update is finite. They may be out of reach.

    The state has so many `parts`, and the `numbers` start with the `Coefficients`.
    """
    # One proof serves each number up to the next power of two, and so most steps of a schedule.
    return _limits(formula, parts, (numbers.view(np.uint32) & _SIGN_AND_EXPONENT).tobytes())


@functools.lru_cache(1024)
def _limits(formula: UpdaterFormula, parts: int, powers: bytes) -> NDArray[np.float32]:
    limits = np.full(REPORT, -1, np.float32)
    for most in _MAGNITUDES:
        with suppress(ArithmeticError):
            numbers = [Interval(x, 2 * x) for x in np.frombuffer(powers, np.float32).tolist()]
            # The first run shows which parts of the state turn negative. The second allows it.
            state = _new_state(formula, [Interval(0, most)] * parts, numbers, most)
            depths = [most if x.low < 0 else 0 for x in state]
            _new_state(formula, [Interval(-x, most) for x in depths], numbers, most)
            limits[:] = most**2, most, *depths, *[0] * (REPORT - 2 - parts)
            break
    return limits


def _new_state(
    formula: UpdaterFormula, state: Sequence["Interval"], numbers: Sequence["Interval"], most: float
) -> list["Interval"]:
    weight, gradient, (l1, l2, decay, *rest) = Interval(-most, most), Interval(-most, most), numbers
    step, *new = formula(gradient + l1 * Interval(-1, 1) + l2 * weight, *state, *rest)
    weight - (step + decay * weight)  # it raises if that may overflow
    return new


class Interval:
    """Where a float32 lies. It raises ArithmeticError if that may not be finite."""

    def __init__(self, *values: float) -> None:
        low, high = min(values), max(values)
        if low < -_HUGE or high > _HUGE:
            raise OverflowError
        self.low, self.high = 0 if 0 < low < _TINY else low, high

    def __add__(self, other: "_Operand") -> "Interval":
        other = _interval(other)
        return Interval(self.low + other.low, self.high + other.high)

    def __neg__(self) -> "Interval":
        return Interval(-self.low, -self.high)

    def __sub__(self, other: "_Operand") -> "Interval":
        return self + -other

    def __rsub__(self, other: float) -> "Interval":
        return -self + other

    def __mul__(self, other: "_Operand") -> "Interval":
        a, b = (abs(self), abs(self)) if other is self else (self, _interval(other))
        return Interval(a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high)

    def __truediv__(self, other: "Interval") -> "Interval":
        if other.low <= 0:
            raise ZeroDivisionError
        return self * Interval(1 / other.low, 1 / other.high)

    def __abs__(self) -> "Interval":
        return Interval(max(self.low, -self.high, 0), max(-self.low, self.high))

    def sqrt(self) -> "Interval":
        if self.low < 0:
            raise FloatingPointError
        return Interval(math.sqrt(self.low), math.sqrt(self.high))

    def maximum(self, other: "Interval") -> "Interval":
        return Interval(max(self.low, other.low), max(self.high, other.high))


_Operand: TypeAlias = Interval | float


def _interval(x: _Operand) -> Interval:
    return x if isinstance(x, Interval) else Interval(x)
