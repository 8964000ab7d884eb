"""A mean and a variance in one pass.

It sums deviations from a typical value, so a large mean cancels before anything is squared.
"""

import operator
from collections.abc import Sequence

from dl4py.kernels.buffer import Buffer, empty
from dl4py.kernels.formula import Formula, Term
from dl4py.kernels.language import Vec, clamp
from dl4py.kernels.loops import evaluate, mapped
from dl4py.kernels.scalar import maximum, minimum

_DEVIATIONS = Formula(2, (Term(operator.sub, (0, 1)), Term(operator.mul, (2, 2))), (2, 3))


def _median(a: Vec, b: Vec, c: Vec) -> Vec:
    return clamp(a, minimum(b, c), maximum(b, c))


def _mean(origin: Vec, total: Vec, count: Vec) -> Vec:
    return origin + total / count


def _variance(total: Vec, squares: Vec, count: Vec) -> Vec:
    return clamp(squares - total * (total / count), 0) / count


def moments(x: Buffer, axes: Sequence[int]) -> tuple[Buffer, Buffer]:
    """The axes are kept, with the size 1. The variance is the biased one."""

    def sample(eighths: int) -> Buffer:
        """Away from the borders, where padding makes values stand out."""
        places = (slice(first := n * eighths // 8, first + 1) for n in x.shape)
        return x[*(place if axis in axes else slice(None) for axis, place in enumerate(places))]

    origin = mapped(_median, *map(sample, (2, 4, 5)))
    count = float(x.size // origin.size)
    total, squares = empty(*origin.shape), empty(*origin.shape)
    evaluate(_DEVIATIONS, x.shape, [x, origin], [], sums=[total, squares])
    return mapped(_mean, origin, total, count), mapped(_variance, total, squares, count)
