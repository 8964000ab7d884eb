"""Decompositions, determinants and solvers, of each matrix in a stack."""

from typing import Literal

import numpy as np

from dl4py import limits, ops
from dl4py.formats.tensorflow import rule
from dl4py.graph import Value, known, known_size
from dl4py.library.rules import linalg
from dl4py.library.rules.matmul import transposed
from dl4py.ops.matrix_functions import MatrixFunction

rule("MatrixDeterminant")(linalg.matrix_determinant)
rule("MatrixSquareRoot")(linalg.sqrtm)
rule("Qr")(linalg.qr)


@rule("LogMatrixDeterminant")
def log_determinant(a: Value) -> tuple[Value, Value]:
    return MatrixFunction("determinant_sign")(a), linalg.log_matrix_determinant(a)


@rule("Cholesky")
def cholesky(a: Value) -> Value:
    """Only the lower triangle is read."""
    limits.spend_on_table("a mask for its matrices", known_size(a, -2), known_size(a, -1))
    is_lower = np.tri(known_size(a, -2), known_size(a, -1), dtype=bool)
    return linalg.cholesky(ops.where(is_lower, a, transposed(a)))


@rule("Lu", gives=(0, "output_idx_type"))
def lu(a: Value, *, output_idx_type: Literal["int32", "int64"] = "int32") -> tuple[Value, Value]:
    return linalg.lu(a, index_dtype=output_idx_type)


@rule("Svd", gives=(0, 0, 0))
def svd(a: Value, *, compute_uv: bool = True, full_matrices: bool = False) -> list[Value]:
    """Singular vectors are TensorFlow's up to their signs. Those not asked for are scalars."""
    found = linalg.svd(a, full_matrices=full_matrices, compute_uv=compute_uv)
    return found if compute_uv else [*found, *(ops.full([], 0, a) for _ in "uv")]


@rule("MatrixInverse")
def inverse(a: Value, *, adjoint: bool = False) -> Value:
    return linalg.matrix_inverse(transposed(a, adjoint))


@rule("MatrixSolve")
def solve(a: Value, b: Value, *, adjoint: bool = False) -> Value:
    return linalg.solve(a, b, adjoint=adjoint)


@rule("MatrixTriangularSolve")
def solve_triangular(a: Value, b: Value, *, lower: bool = True, adjoint: bool = False) -> Value:
    """The stacks broadcast."""
    a, b = (ops.expand(x, [*ops.sizes(other)[:-2], 1, 1]) for x, other in ((a, b), (b, a)))
    return linalg.triangular_solve(a, b, lower=lower, adjoint=adjoint)


@rule("MatrixSolveLs")
def solve_least_squares(a: Value, b: Value, l2: Value, *, fast: bool = True) -> Value:
    """Only the fast way is regularised."""
    return linalg.lstsq(a, b, l2=known(l2).item() if fast else 0.0)
