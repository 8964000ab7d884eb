"""The activations that a kernel can apply on its way out. A new one is one row here."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from dl4py.kernels.language import Vec, choose, clamp, floats

_LN_2 = math.log(2)
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves the nearest integer, biased, in the lowest bits
_ERFC = 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429
"""Abramowitz and Stegun's formula 7.1.26."""


def _polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    result = floats(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def _fitted(function: Callable[..., Any], degree: int, low: float, high: float) -> list[float]:
    fit = Chebyshev.interpolate(function, degree, (low, high))
    return [*map(float, fit.convert(kind=Polynomial).coef)]


def exp(x: Vec) -> Vec:
    """2ⁿ·eʳ for a small r. It overflows to infinity, and stops at the least normal float."""
    x = clamp(x, -87.3, 88.7)
    biased = x * (1 / _LN_2) + _ROUNDER
    n = biased - _ROUNDER
    r = x - n * _LN_2  # one rounding, since the two are fused
    series = _fitted(lambda r: np.expm1(r) / r, 4, -_LN_2 / 2, _LN_2 / 2 + 1e-6)
    return _polynomial(r, [1, *series]) * biased.shift_bits(23)


def sigmoid(x: Vec) -> Vec:
    return 1 / (1 + exp(-x))


def tanh(x: Vec) -> Vec:
    series = _fitted(lambda s: (np.tanh(s**0.5) / s**0.5 - 1) / s, 3, 0, 0.25)
    return choose(abs(x) < 0.5, x * _polynomial(x * x, [1, *series]), 1 - 2 / (1 + exp(x + x)))


def _normal_cdf(x: Vec) -> Vec:
    t = 1 / (1 + abs(x) * (0.3275911 / math.sqrt(2)))
    tail = t * _polynomial(t, [a / 2 for a in _ERFC]) * exp(x * x * -0.5)
    return choose(x < 0, choose(x < -13, 0, tail), 1 - tail)


def _through_swish(x: Vec, dy: Vec) -> Vec:
    share = sigmoid(x)
    return dy * (share * (1 + x * (1 - share)))


def _through_gelu(x: Vec, dy: Vec) -> Vec:
    return dy * (_normal_cdf(x) + x * exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi)))


class Activation(NamedTuple):
    forward: Callable[[Vec], Vec]
    backward: Callable[[Vec, Vec], Vec]
    """The input's gradient, from the input and the output's gradient."""
    reads_output: bool = False
    """`backward` takes the output in place of the input, which then need not be kept."""


ACTIVATIONS: dict[str | None, Activation] = {
    None: Activation(lambda x: x, lambda _, dy: dy, True),
    "relu": Activation(lambda x: clamp(x, 0), lambda y, dy: choose(y <= 0, 0, dy), True),
    "relu6": Activation(
        lambda x: clamp(x, 0, 6), lambda y, dy: choose((y <= 0) | (y >= 6), 0, dy), True
    ),
    "sigmoid": Activation(sigmoid, lambda y, dy: dy * (y * (1 - y)), True),
    "tanh": Activation(tanh, lambda y, dy: dy * (1 - y * y), True),
    "swish": Activation(lambda x: x / (1 + exp(-x)), _through_swish),
    "erf_gelu": Activation(lambda x: x * _normal_cdf(x), _through_gelu),
}


def is_costly(activation: str | None) -> bool:
    return activation not in (None, "relu", "relu6")


def through(activation: str | None, x: Vec, dy: Vec) -> Vec:
    """The gradient of an activation's input `x`."""
    row = ACTIVATIONS[activation]
    return row.backward(row.forward(x) if row.reads_output else x, dy)
