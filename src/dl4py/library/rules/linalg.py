"""Decompositions, determinants and solvers, of each matrix in a stack."""

import numpy as np
import scipy

from dl4py import limits, ops
from dl4py.errors import ConfigurationError, UnsupportedError
from dl4py.graph import Value, known, known_size
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.arguments import DTypeCode, Flag
from dl4py.library.rules.matmul import transposed
from dl4py.ops.matrix_functions import MatrixFunction, positive_definite
from dl4py.ops.record import Array

_SQUARE, _SQUARES, _RIGHT = distinct(4, 4), distinct(2, 4, 4), distinct(2, 4, 3)
_SINGULAR = [[1.0, 2], [2, 4]]
_completed = MatrixFunction("complete_basis")


def _identity_like(a: Value) -> Array:
    limits.spend_on_table("an identity matrix", size := known_size(a, -1), size)
    return np.eye(size, dtype=a.dtype)


@named("cholesky")
@sd_method("linalg.cholesky")
@sample(positive_definite(2, 4, 4))
@sample(_SINGULAR, rejected="not positive definite")
@sample(_SQUARE, rejected="not symmetric")
def cholesky(a: Value) -> Value:
    """The lower triangular L with L·Lᵀ = a, for a symmetric, positive definite a."""
    return MatrixFunction("cholesky")(a)


@named("logdet")
@sd_method("linalg.logdet")
@sample(positive_definite(2, 4, 4))
@sample(-positive_definite(4, 4), rejected="not positive definite")
def logdet(a: Value) -> Value:
    """The logarithm of the determinant of a symmetric, positive definite matrix."""
    diagonal = ops.reduce("sum", cholesky(a) * _identity_like(a), [-1])
    return 2 * ops.reduce("sum", ops.log(diagonal), [-1])


@named("log_matrix_determinant")
@sd_method("linalg.log_matrix_determinant")
@sample(_SQUARES)
@sample(_SQUARE)
def log_matrix_determinant(a: Value) -> Value:
    """The logarithm of the determinant's magnitude."""
    return MatrixFunction("log_abs_determinant")(a)


@named("matrix_determinant")
@sd_method("linalg.matrix_determinant")
@sample(_SQUARES)
@sample(_SINGULAR)
@sample(distinct(2, 3), rejected="expected […, n, n]")
def matrix_determinant(a: Value) -> Value:
    """The determinant."""
    return MatrixFunction("determinant")(a)


@named("matrix_inverse")
@sd_method("linalg.matrix_inverse")
@sample(_SQUARES)
@sample(_SINGULAR, rejected="singular")
def matrix_inverse(a: Value) -> Value:
    """The inverse."""
    return MatrixFunction("inverse")(a)


@named("sqrtm")
@sd_method("linalg.sqrtm")
@sample(
    positive_definite(4, 4) + _SQUARE / 4,
    reference=lambda a: scipy.linalg.sqrtm(a),
    differs="ND4J fails to run it, even on a positive definite matrix. SciPy gives our result.",
)
@sample([[-1.0, 0], [0, 2]], rejected="no real principal square root")
def sqrtm(a: Value) -> Value:
    """The principal square root: the R with R·R = a."""
    return MatrixFunction("square_root")(a)


@named("lu", gives=(0, "index_dtype"))
@sd_method("linalg.lu(a)")
@sample(_SQUARES)
@sample([[1.0, 5, 2], [0.5, 1, 7], [3, 1, 1]], index_dtype="int64")
@sample(_SQUARE, index_dtype="float32", rejected="int32 or int64")
def lu(a: Value, *, index_dtype: DTypeCode = "int32") -> tuple[Value, Value]:
    """L and U in one matrix, without L's diagonal of ones, and the rows p with a[p] = L·U."""
    if index_dtype not in ("int32", "int64"):
        raise ConfigurationError(f"index_dtype is int32 or int64, found {index_dtype}")
    factors, rows = MatrixFunction("lu").outputs(a)
    return factors, ops.cast(rows, index_dtype)


def _signs_fixed(columns: Array) -> Array:
    return np.asarray(columns * np.sign(columns[..., :1, :]))


def _canonical_qr(q: Array, r: Array) -> tuple[Array, ...]:
    return _signs_fixed(q), r * np.sign(q[..., 0, :, None])


@named("qr")
@sd_method("linalg.qr")
@sample(distinct(2, 5, 3), canonical=_canonical_qr)
@sample(distinct(4, 3), full_matrices=True, canonical=_canonical_qr, constant=(0,))
@sample(distinct(3, 4), full_matrices=True, canonical=_canonical_qr)
@sample(
    distinct(3, 5),
    canonical=_canonical_qr,
    reference=np.linalg.qr,
    differs="For a wide matrix ND4J gives a Q with more columns than rows, which cannot be "
    "orthonormal. We give NumPy's shapes.",
)
def qr(a: Value, *, full_matrices: bool = False) -> tuple[Value, Value]:
    """Q with orthonormal columns and an upper triangular R, with Q·R = a.

    The signs of Q's columns and R's rows are LAPACK's, which are not always ND4J's.
    """
    q, r = MatrixFunction("qr").outputs(a)
    if full_matrices and (extra := known_size(a, -2) - known_size(a, -1)) > 0:
        return _completed(q), ops.pad(r, [(0, extra), (0, 0)])
    return q, r


def _canonical_svd(s: Array, u: Array, v: Array) -> tuple[Array, ...]:
    product = u[..., : s.shape[-1]] * s[..., None, :] @ v[..., : s.shape[-1]].mT
    return s, _signs_fixed(u), _signs_fixed(v), product


@named("svd", gives=lambda a, compute_uv, **_: [0] * (3 if compute_uv else 1))
@sd_method(
    "linalg.svd(a, *, full_matrices, compute_uv)",
    doc="(s, U, V) with U·diag(s)·Vᵀ = a and s descending, or only (s,).",
)
@sample(distinct(2, 5, 3), compute_uv=False)
@sample(distinct(2, 5, 3), canonical=_canonical_svd)
@sample(distinct(4, 3), full_matrices=True, canonical=_canonical_svd, constant=(0,))
@sample(distinct(3, 4), full_matrices=True, canonical=_canonical_svd, constant=(0,))
def svd(
    a: Value, *, full_matrices: Flag = False, compute_uv: Flag = True, switch_size: int = 16
) -> list[Value]:
    """The singular values s, largest first, and U and V with U·diag(s)·Vᵀ = a.

    Their columns are right up to signs. `switch_size` only chooses between ND4J's algorithms.
    """
    if not compute_uv:
        return [MatrixFunction("singular_values")(a)]
    s, u, v = MatrixFunction("svd").outputs(a)
    return [s, _completed(u), _completed(v)] if full_matrices else [s, u, v]


def _canonical_eig(values: Array, vectors: Array) -> tuple[Array, Array]:
    order, columns = np.lexsort(values.round(6).T), vectors @ [1, 1j]
    columns = (columns / columns[0])[:, order]
    return values[order], np.stack([columns.real, columns.imag], -1)


@named("eig")
@sd_method("linalg.eig")
@sample(positive_definite(4, 4), canonical=_canonical_eig, constant=(0,))
@sample([[1.0, -2, 0.5], [3, 1, 1], [0.25, 1, 4]], canonical=_canonical_eig, constant=(0,))
def eig(a: Value) -> tuple[Value, Value]:
    """Eigenvalues [n, 2] and eigenvectors as columns [n, n, 2], in real and imaginary parts.

    Their order is LAPACK's. Each vector has length 1, and its largest element is positive.
    """
    values, vectors = MatrixFunction("eig").outputs(a)
    return values, vectors


def _flag(given: Value | None, otherwise: bool) -> bool:
    return bool(known(given).all()) if given else otherwise


_FLAG_INPUTS = "ND4J refuses the flags as inputs, which Java can write. We take them as arguments."


@named("solve")
@sd_method("linalg.solve(a, b, *, adjoint)")
@sample(_SQUARES, _RIGHT)
@sample(_SQUARE, distinct(4, 3), adjoint=True)
@sample(
    *(_SQUARES, _RIGHT, True),
    reference=lambda a, b, _: np.linalg.solve(a.mT, b),
    differs=_FLAG_INPUTS,
)
@sample(_SINGULAR, distinct(2, 3), rejected="singular")
def solve(a: Value, b: Value, is_adjoint: Value | None = None, *, adjoint: bool = False) -> Value:
    """The x with a·x = b, or with aᵀ·x = b if `adjoint`."""
    return MatrixFunction("solve")(transposed(a, _flag(is_adjoint, adjoint)), b)


@named("triangular_solve")
@sd_method("linalg.triangular_solve(a, b, *, lower, adjoint)")
@sample(_SQUARES, _RIGHT)
@sample(_SQUARES, _RIGHT, lower=False)
@sample(_SQUARES, _RIGHT, adjoint=True)
@sample(
    *(_SQUARES, _RIGHT, False, True),
    reference=lambda a, b, *_: np.linalg.solve(np.triu(a).mT, b),
    differs=_FLAG_INPUTS,
)
@sample([[1.0, 0], [2, 0]], distinct(2, 3), rejected="singular")
def triangular_solve(
    a: Value,
    b: Value,
    is_lower: Value | None = None,
    is_adjoint: Value | None = None,
    *,
    lower: bool = True,
    adjoint: bool = False,
) -> Value:
    """`solve` with only the lower or the upper triangle of a."""
    lower, adjoint = _flag(is_lower, lower), _flag(is_adjoint, adjoint)
    kind = "solve_lower" if lower != adjoint else "solve_upper"
    return MatrixFunction(kind)(transposed(a, adjoint), b)


def _least_squares(a: Array, b: Array) -> Array:
    return np.linalg.lstsq(a, b)[0]


@named("lstsq", "solve_ls")
@sd_method("linalg.lstsq(a, b, *, l2)")
@sample(distinct(2, 5, 3), distinct(2, 5, 4))
@sample(distinct(3, 5), distinct(3, 2), l2=0.5)
@sample(
    *(distinct(3, 5), distinct(3, 2)),
    reference=_least_squares,
    differs="With fewer equations than unknowns ND4J gives NaN. We give NumPy's least solution.",
)
@sample(
    *(distinct(5, 3), distinct(5, 2)),
    fast=False,
    reference=_least_squares,
    differs="Without `fast` ND4J fails on a tall matrix and is wrong on a wide one. NumPy agrees "
    "with us.",
)
@sample(distinct(5, 3), distinct(5, 2), l2=0.5, fast=False, rejected="needs fast=True")
def lstsq(a: Value, b: Value, *, l2: float = 0.0, fast: bool = True) -> Value:
    """The x that minimises ‖a·x − b‖² + l2·‖x‖², and of several such the smallest."""
    if l2 and not fast:
        raise UnsupportedError("l2 needs fast=True; without it ND4J ignores l2")
    if not l2:
        return MatrixFunction("least_squares")(a, b)
    a_t = transposed(a)
    return solve(a_t @ a + ops.mul(a.graph.active.constant(_identity_like(a)), l2), a_t @ b)
