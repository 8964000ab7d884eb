"""Proves that an update will be finite, by running the updater's formula on intervals."""

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

from dl4py.kernels.update import UpdaterFormula

_TINY, _HUGE = 1e-37, 1e37  # within the normal float32s, with room for rounding


def stays_finite(
    formula: UpdaterFormula, numbers: Sequence[float], largest: float, depths: Sequence[float]
) -> bool:
    """False if it cannot tell. `numbers` start with the coefficients of l1, l2 and weight decay.

    No gradient, weight or state is above `largest` in magnitude, and each part of the state goes
    no further below zero than its depth.
    """
    if not math.isfinite(largest + sum(numbers)):
        return False
    # Whole powers of two, so that a schedule seldom needs a new proof.
    rounded = [x and math.copysign(2.0 ** (math.frexp(x)[1] - 1), x) for x in numbers]
    # Normalisation may raise a gradient to 1.
    return _proves(formula, (*rounded,), math.frexp(max(largest, 1))[1], (*map(bool, depths),))


@functools.lru_cache(1024)
def _proves(
    formula: UpdaterFormula, numbers: tuple[float, ...], exponent: int, signed: tuple[bool, ...]
) -> bool:
    try:
        most = 2.0**exponent
        weight, gradient = Interval(-most, most), Interval(-most, most)
        state = [Interval(-most * is_signed, most) for is_signed in signed]
        l1, l2, decay, *rest = (Interval(x, 2 * x) for x in numbers)
        step, *_ = formula(gradient + l1 * Interval(-1, 1) + l2 * weight, *state, *rest)
        weight - (step + decay * weight)
    except ArithmeticError:
        return False
    return True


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
