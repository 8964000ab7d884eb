"""The linear maps between pixels or taps and a piece's cells, as vector code over the channels."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from dl4py.kernels.language import Index, Lanes, Pointer, Vec, loop, scratch
from dl4py.kernels.machine import LANES

Role = Literal["input", "filter", "output"]
Cell = Callable[[Index, Index], Pointer]
"""The address of what lies in a line and a column."""

# Interpolation at 0, ± these and infinity. A search found them to round best.
_POINTS = {6: (0.625, 1.5), 8: (0.5, 1, 2), 10: (0.375, 0.875, 1.25, 2.5)}


class Piece(NamedTuple):
    """A piece of the input, for a filter of so many taps along each axis."""

    height_taps: int
    width_taps: int

    @property
    def inputs(self) -> tuple[int, ...]:
        """Rounding errors multiply over the axes, so a filter with one axis affords more points."""
        return (6, 6) if min(self) > 1 else tuple(1 if k == 1 else 8 if k < 6 else 10 for k in self)

    @property
    def outputs(self) -> tuple[int, ...]:
        return tuple(n + 1 - taps for n, taps in zip(self.inputs, self, strict=True))

    @property
    def cells(self) -> int:
        return math.prod(self.inputs)

    def transform(
        self, role: Role, at: Lanes, source: Cell, target: Cell, *, transposed: bool = False
    ) -> None:
        """A matrix along each axis. Transposed, it goes from gradient to gradient, backwards."""
        matrices = (_matrix(role, n, taps) for n, taps in zip(self.inputs, self, strict=True))
        down, across = (x.T if transposed else x for x in matrices)
        columns, lines = across.shape[1], len(down)
        half = scratch(lines * columns * LANES)
        for j in loop(columns):
            column = [at.load(source(i, j)) for i in range(down.shape[1])]
            for i, value in enumerate(_applied(down, column)):
                (half + (j + i * columns) * LANES).store(value)
        for line in loop(lines):
            row = [(half + (line * columns + n) * LANES).load() for n in range(columns)]
            for n, value in enumerate(_applied(across, row)):
                at.store(target(line, n), value)


@functools.cache
def _matrix(role: Role, size: int, taps: int) -> np.ndarray:
    if size == 1:
        return np.ones((1, 1))
    points = np.array([0, *(sign * x for x in _POINTS[size] for sign in (1, -1))])

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    scales = np.array([[np.prod([a - b for b in points if a != b])] for a in points] + [[1]])
    if role == "input":
        return np.asarray(np.linalg.inv(evaluation(size)).T * scales).round(11)
    return evaluation(taps) / scales if role == "filter" else evaluation(size + 1 - taps).T


def _applied(matrix: np.ndarray, values: Sequence[Vec]) -> list[Vec]:
    """The points come in ± pairs, which share an even part and an odd one."""

    def dot(factors: Iterable[float], terms: Iterable[Vec]) -> Vec:
        pairs = [(k, x) for k, x in zip(map(float, factors), terms, strict=True) if k]
        first, *rest = (x if k == 1 else x * k for k, x in sorted(pairs, key=lambda t: t[0] != 1))
        return functools.reduce(operator.add, rest, first)

    rows, columns = matrix.shape
    if rows == 1:
        return [*values]
    if rows < columns:
        pairs = [(values[n], values[n + 1]) for n in range(1, columns - 1, 2)]
        parts = [a + b for a, b in pairs], [a - b for a, b in pairs]
        return [
            dot([row[0], *row[1:-1:2], row[-1]], [values[0], *parts[n % 2], values[-1]])
            for n, row in enumerate(matrix)
        ]
    results = [dot(matrix[0], values)]
    for row in matrix[1:-1:2]:
        even, odd = (dot(row[n::2], values[n::2]) for n in (0, 1))
        results += even + odd, even - odd
    return [*results, dot(matrix[-1], values)]
