"""Ops on the diagonals of matrices."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from dl4py import limits, ops
from dl4py.errors import ShapeError
from dl4py.formats.importing.rules import forward
from dl4py.formats.tensorflow import rule
from dl4py.graph import Value, known_size
from dl4py.graph.types import format_shape
from dl4py.library.integers import integer, integers
from dl4py.library.rules import diagonals as named
from dl4py.library.rules.shapes import element_count
from dl4py.ops.record import Array

Alignment: TypeAlias = Literal["LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"]
"""Where a short diagonal lies in its row: those above the main one, then those below it."""
_V2: Alignment = "LEFT_LEFT"


@dataclass(frozen=True)
class _Band:
    """The diagonals `low` to `high` of a matrix, packed as rows with the highest first."""

    rows: int
    columns: int
    low: int
    high: int
    align: Alignment

    @property
    def length(self) -> int:
        return min(self.rows + min(self.high, 0), self.columns - max(self.low, 0))

    @property
    def packed_shape(self) -> tuple[int, ...]:
        return (self.length,) if self.low == self.high else (self.high - self.low + 1, self.length)

    def places(self) -> Array:
        """For each element of the matrix its place in the packed rows, or -1."""
        limits.spend_on_table("the indices of its diagonals", self.rows, self.columns, arrays=8)
        row, column = np.indices((self.rows, self.columns))
        diagonal = column - row
        length = np.minimum(
            self.rows + np.minimum(diagonal, 0), self.columns - np.maximum(diagonal, 0)
        )
        is_left = np.where(diagonal > 0, self.align.startswith("LEFT"), self.align.endswith("LEFT"))
        start = (self.high - diagonal) * self.length + np.where(is_left, 0, self.length - length)
        is_inside = (self.low <= diagonal) & (diagonal <= self.high)
        return np.where(is_inside, start + np.minimum(row, column), -1)

    def spread(self, packed: Value, elsewhere: Value) -> Value:
        rank = len(self.packed_shape)
        if not packed.type.admits((*packed.shape[:-rank], *self.packed_shape)):
            expected = format_shape(self.packed_shape)
            raise ShapeError(f"expected diagonals that end in {expected}, found {packed.type}")
        return _picked(packed, rank, self.places(), elsewhere)

    def packed(self, x: Value, padding: Value) -> Value:
        limits.spend_on_table("the indices of its diagonals", *self.packed_shape)
        places, sources = self.places().ravel(), np.full(self.packed_shape, -1)
        sources.flat[places[places >= 0]] = np.flatnonzero(places >= 0)
        return _picked(x, 2, sources, padding)


def _picked(x: Value, rank: int, places: Array, elsewhere: Value) -> Value:
    """The elements at these places of the last `rank` axes, taken as one."""
    sizes = ops.sizes(x)
    rows = ops.reshape(x, [*sizes[:-rank], element_count(sizes[-rank:])])
    return ops.where(places >= 0, ops.gather(rows, places, -1), elsewhere)


def _limits(k: Value) -> tuple[int, int]:
    limits = integers(k, "the diagonals")
    if len(limits) not in (1, 2) or limits[0] > limits[-1]:
        raise ShapeError(f"expected one diagonal, or the lowest and the highest, found {limits}")
    return limits[0], limits[-1]


def _band_of(x: Value, k: Value, align: Alignment) -> _Band:
    return _Band(known_size(x, -2), known_size(x, -1), *_limits(k), align)


@rule("MatrixDiagV3")
def matrix_diag_v3(
    packed: Value,
    k: Value,
    row_count: Value,
    column_count: Value,
    padding: Value,
    *,
    align: Alignment = "RIGHT_LEFT",
) -> Value:
    """A size of -1 is the least that fits. If both are, the matrix is square."""
    (low, high), length = _limits(k), known_size(packed, -1)
    least = length - min(high, 0), length + max(low, 0)
    given = integer(row_count, "the rows"), integer(column_count, "the columns")
    if given == (-1, -1):
        given = max(least), max(least)
    rows, columns = (fits if size == -1 else size for size, fits in zip(given, least, strict=True))
    return _Band(rows, columns, low, high, align).spread(packed, padding)


@rule("MatrixDiagPartV3")
def matrix_diag_part_v3(
    x: Value, k: Value, padding: Value, *, align: Alignment = "RIGHT_LEFT"
) -> Value:
    return _band_of(x, k, align).packed(x, padding)


@rule("MatrixSetDiagV3")
def matrix_set_diag_v3(
    x: Value, packed: Value, k: Value, *, align: Alignment = "RIGHT_LEFT"
) -> Value:
    return _band_of(x, k, align).spread(packed, x)


rule("MatrixDiagV2")(forward(partial(matrix_diag_v3, align=_V2), "packed k rows columns padding"))
rule("MatrixDiagPartV2")(forward(partial(matrix_diag_part_v3, align=_V2), "x k padding"))
rule("MatrixSetDiagV2")(forward(partial(matrix_set_diag_v3, align=_V2), "x packed k"))
rule("MatrixDiag", "BatchMatrixDiag")(named.matrix_diag)
rule("MatrixDiagPart", "BatchMatrixDiagPart")(named.matrix_diag_part)
rule("MatrixSetDiag", "BatchMatrixSetDiag")(named.matrix_set_diag)
rule("Diag")(named.diag)
rule("DiagPart")(named.diag_part)
rule("MatrixBandPart", "BatchMatrixBandPart")(forward(named.matrix_band_part, "x below above"))
