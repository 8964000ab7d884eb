"""Ops on the diagonals and triangles of matrices."""

import math

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value, known_shape, known_size
from dl4py.library import derive_backward, distinct, named, sample, sd_method
from dl4py.library.arguments import DType
from dl4py.library.dtypes import dtype_of_code
from dl4py.library.integers import checked_sizes, either, integers, only
from dl4py.library.rules.shapes import C_ORDER, F_ORDER
from dl4py.library.table import Context
from dl4py.ops.ranges import arange


def _offsets(rows: int | Value, columns: int | Value, beside: Value) -> Value:
    """For each place in a matrix, how far it is above the main diagonal."""
    return arange(columns, beside) - ops.unsqueeze(arange(rows, beside), 1)


def _offsets_in(x: Value) -> Value:
    _check_matrices(x)
    return _offsets(ops.size(x, -2), ops.size(x, -1), x)


def _check_matrices(x: Value) -> None:
    if x.rank < 2:
        raise ShapeError(f"expected at least 2 axes, found {x.type}")


def _kept(x: Value, where: Value) -> Value:
    return ops.where(where, x, np.zeros((), x.dtype))


@named("eye", gives=lambda *_, sizes, type_code: dtype_of_code(int(type_code)))
@sample(sizes=3)
@sample(sizes=(2, 3, 4, 5), type_code=6)
@sample(sizes=(-F_ORDER, 3, 2))
@sample([2], [3])
@sample(rejected="number of rows")
def eye(
    context: Context, *given: Value, sizes: tuple[int, ...] = (), type_code: float = 5
) -> Value:
    """Identity matrices. The sizes, as inputs or arguments, are rows, [columns], [batch…]."""
    has_order = sizes[:1] in [(-C_ORDER,), (-F_ORDER,)]  # only of the elements in memory
    if given and sizes:
        raise ConfigurationError("expected the sizes as inputs or as arguments, found both")
    numbers = [size for x in given for size in integers(x, "sizes")] or sizes[has_order:]
    if not numbers:
        raise ConfigurationError("expected at least the number of rows")
    rows, columns, *batch = checked_sizes(numbers) * (2 if len(numbers) == 1 else 1)
    ones = ops.equal(_offsets(rows, columns, context.state), 0)
    return ops.expand(ops.cast(ones, dtype_of_code(int(type_code))), [*batch, 1, 1])


@named("tri", gives="dtype")
@sd_method(
    "linalg.tri(rows, columns=None, diagonal=0, dtype='float32')",
    columns="rows if columns is None else columns",
)
@sample(rows=3)
@sample(rows=3, columns=5, diagonal=1, dtype="int32")
@sample(rows=4, columns=2, diagonal=-1, dtype="float64")
def tri(
    context: Context,
    *,
    rows: int,
    columns: int | None = None,
    diagonal: int = 0,
    dtype: DType = "float32",
) -> Value:
    """A matrix with ones on and below a diagonal, counted upwards from the main one."""
    rows, columns = checked_sizes([rows, rows if columns is None else columns])
    return ops.cast(ops.less_equal(_offsets(rows, columns, context.state), diagonal), dtype)


@named("triu")
@sd_method("linalg.triu(a, diagonal=0)")
@sample(distinct(2, 3, 5), diagonal=1)
@sample(distinct(4, 3), diagonal=-1)
@sample(distinct(3))
def triu(x: Value, *, diagonal: int = 0) -> Value:
    """Zeroes what is below a diagonal. A vector stands for every row of a square matrix."""
    if x.rank == 1:
        x = ops.expand(x, [ops.size(x, 0), 1])
    return _kept(x, ops.greater_equal(_offsets_in(x), diagonal))


@named("matrix_band_part", "band_part")
@sd_method(
    "linalg.matrix_band_part(a, lower, upper)",
    doc="a with zeros outside that many diagonals below and above the main one; -1 for all.",
)
@sample(distinct(2, 4, 5), lower=1, upper=2)
@sample(distinct(4, 3), lower=-1, upper=0)
@sample(distinct(3, 5), 0, -1)
@sample(distinct(3), lower=0, upper=0, rejected="at least 2 axes")
def matrix_band_part(
    x: Value,
    below: Value | None = None,
    above: Value | None = None,
    *,
    lower: int | None = None,
    upper: int | None = None,
) -> Value:
    """Zeroes all but some diagonals below and above the main one. A negative number keeps all."""
    offsets = _offsets_in(x)
    for what, given, count, sign in ("lower", below, lower, -1), ("upper", above, upper, 1):
        if (width := only(either(given, count, what), what)) >= 0:
            x = _kept(x, ops.less_equal(offsets * sign, width))
    return ops.identity(x)


@named("matrix_diag")
@sample(distinct(2, 3))
def matrix_diag(diagonals: Value) -> Value:
    """Square matrices that have the last axis on their diagonals."""
    size = ops.size(diagonals, diagonals.type.axis(-1))
    return _kept(ops.unsqueeze(diagonals, -1), ops.equal(_offsets(size, size, diagonals), 0))


@named("matrix_diag_part")
@sample(distinct(2, 3, 5))
@sample(distinct(5, 2))
def matrix_diag_part(x: Value) -> Value:
    """The main diagonal of each matrix."""
    _check_matrices(x)
    rows, columns = known_size(x, -2), known_size(x, -1)
    flat = ops.reshape(x, [*ops.sizes(x)[:-2], rows * columns])
    return ops.slice_axis(flat, -1, 0, min(rows, columns) * (columns + 1), columns + 1)


@named("matrix_set_diag", "MatrixSetDiag")
@sd_method("math.set_diag")
@sample(distinct(2, 3, 5), distinct(2, 3))
@sample(distinct(5, 2), distinct(2))
@sample(distinct(3, 5), distinct(5), rejected="expected diagonals float64[3]")
def matrix_set_diag(x: Value, diagonals: Value) -> Value:
    """The matrices in the last two axes, with other main diagonals."""
    if not (expected := matrix_diag_part(x).type).admits(diagonals.shape):
        raise ShapeError(f"expected diagonals {expected}, found {diagonals.type}")
    is_wide = known_size(x, -2) <= known_size(x, -1)
    spread = ops.unsqueeze(diagonals, -1 if is_wide else -2)
    return ops.where(ops.equal(_offsets_in(x), 0), spread, x)


@named("diag", "MatrixDiag")
@sd_method("math.diag")
@sample(distinct(3))
@sample(distinct(2, 3))
@sample(1.5)
def diag(x: Value) -> Value:
    """A matrix with a vector on its diagonal. In general, x[i…] is at [i…, i…]."""
    return ops.reshape(matrix_diag(ops.reshape(x, [-1])), (ops.sizes(x) or [1]) * 2)


@named("diag_part", "DiagPart")
@sd_method("math.diag_part")
@sample(distinct(3, 3))
@sample(distinct(2, 2, 2, 2))
@sample(distinct(2, 3), rejected="the same sizes twice")
def diag_part(x: Value) -> Value:
    """The diagonal of a square matrix. In general, the elements at [i…, i…]."""
    shape = known_shape(x)
    half = shape[: x.rank // 2]
    if not shape or shape != half * 2:
        raise ShapeError(f"expected a shape that is the same sizes twice, found {x.type}")
    return ops.reshape(matrix_diag_part(ops.reshape(x, [math.prod(half)] * 2)), half)


@named("trace")
@sd_method("math.trace")
@sample(distinct(2, 3, 5))
@sample(distinct(3, 3))
def trace(x: Value) -> Value:
    """The sum of the main diagonal of each matrix in the last two axes."""
    return ops.reduce("sum", matrix_diag_part(x), [-1])


derive_backward(
    "triu", differs=lambda call: "ND4J crashes on a vector." if call.inputs[0].ndim == 1 else ""
)
