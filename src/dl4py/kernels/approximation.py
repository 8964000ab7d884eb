"""Smooth functions as polynomials, which are fitted when a kernel is written."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from dl4py.kernels.language import Floats, Vec, clamp, floats, looked_up
from dl4py.kernels.machine import LANES

Real = Callable[[float], float]

ROUNDER = 1.5 * 2**23
"""Adding it leaves the nearest integer in the lowest bits."""
_PIECE_DEGREE = 5 if LANES == 16 else 8  # fewer pieces need a higher one


def polynomial(x: Vec, coefficients: Sequence[Floats]) -> Vec:
    result = floats(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


@functools.cache
def fitted(function: Real, low: float, high: float, degree: int) -> list[float]:
    """The coefficients that interpolate at Chebyshev's nodes, which is close to the best fit."""
    nodes = (low + high + (high - low) * np.polynomial.chebyshev.chebpts1(degree + 1)) / 2
    found = np.linalg.solve(np.vander(nodes, increasing=True), [*map(function, nodes)])
    return [float(np.float32(c)) if abs(c) > 1e-14 else 0.0 for c in found]  # odd stays odd


def piecewise(function: Real, x: Vec, flat: float, limit: float) -> Vec:
    """A function of x ≥ 0 that has reached its `limit` at `flat`, by a polynomial for each piece.

    There are as many pieces as lanes, so one permutation of a register looks up a coefficient.
    """
    scale = float(np.float32((LANES - 1.5) / flat))
    x = clamp(x, high=(LANES - 1) / scale)
    piece = x.fma(scale, ROUNDER)
    tables = _pieces(function, scale, limit)
    return polynomial(x.fma(scale, ROUNDER - piece), [looked_up(row, piece) for row in tables])


@functools.cache
def _pieces(function: Real, scale: float, limit: float) -> list[Sequence[float]]:
    def around(middle: int) -> list[float]:
        return fitted(lambda r: function((middle + r) / scale), -0.5, 0.5, _PIECE_DEGREE)

    return [*zip(*map(around, range(LANES - 1)), [limit, *[0] * _PIECE_DEGREE], strict=True)]
