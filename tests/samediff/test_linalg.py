"""`sd.linalg` against NumPy and SciPy."""

import numpy as np
import pytest
import scipy
from support.namespaces import Call, each_call

import dl4py
from dl4py import DataError, SameDiff, UnsupportedError
from dl4py.ops.matrix_functions import positive_definite
from dl4py.ops.record import distinct

A, B, TALL, DEFINITE = distinct(4, 4), distinct(4, 3), distinct(5, 3), positive_definite(4, 4)
LEFT, RIGHT = [TALL, TALL[::-1] + 1], [distinct(3, 4), B.T.copy()]


def is_lu(factors, rows):
    return np.allclose((np.tril(factors, -1) + np.eye(4)) @ np.triu(factors), A[rows])


def is_full_qr(q, r):
    return np.allclose(q @ r, TALL) and np.allclose(q @ q.T, np.eye(5)) and not np.tril(r, -1).any()


def is_svd(s, u, v):
    return np.allclose(u * s @ v.T, TALL) and np.allclose(s, scipy.linalg.svdvals(TALL))


def is_eig(values, vectors):
    values, vectors = values @ [1, 1j], vectors @ [1, 1j]
    return np.allclose(vectors * values @ np.linalg.inv(vectors), A)


CALLS = [
    Call("matmul", TALL, B, transpose_b=True, transpose_result=True, expected=B @ TALL.T),
    Call("batch_mmul", LEFT, RIGHT, expected=tuple(map(np.matmul, LEFT, RIGHT))),
    Call("batch_mmul", [A], [B], transpose_a=True, expected=(A.T @ B,)),
    Call(
        "tensor_mmul",
        distinct(2, 3, 4),
        B,
        [1, 2],
        [1, 0],
        expected=(distinct(2, 3, 4) * B.T).sum((1, 2)),
    ),
    Call("cross", *LEFT, expected=np.cross),
    Call("matrix_determinant", A, expected=scipy.linalg.det),
    Call("log_matrix_determinant", A, expected=np.linalg.slogdet(A).logabsdet),
    Call("logdet", DEFINITE, expected=np.linalg.slogdet(DEFINITE).logabsdet),
    Call("matrix_inverse", A, expected=np.linalg.inv),
    Call("sqrtm", DEFINITE, holds=lambda root: np.allclose(root @ root, DEFINITE)),
    Call("cholesky", DEFINITE, expected=np.linalg.cholesky),
    Call("lu", A, holds=is_lu),
    Call("qr", TALL, full_matrices=True, holds=is_full_qr),
    Call("svd", TALL, holds=is_svd),
    Call("svd", TALL, compute_uv=False, expected=scipy.linalg.svdvals),
    Call("eig", A, holds=is_eig),
    Call("solve", A, B, adjoint=True, expected=np.linalg.solve(A.T, B)),
    Call("triangular_solve", A, B, lower=False, expected=scipy.linalg.solve_triangular),
    Call("lstsq", B, A, expected=np.linalg.lstsq(B, A)[0]),
    Call("lstsq", B, A, l2=2, expected=np.linalg.solve(B.T @ B + 2 * np.eye(3), B.T @ A)),
    Call("tri", 3, 5, 1, expected=np.tri),
    Call("triu", TALL, -1, expected=np.triu),
    Call("matrix_band_part", TALL, 1, 0, expected=np.triu(np.tril(TALL), -1)),
]


@each_call(CALLS)
def test_values(call):
    call.check("linalg")


def test_batch_mmul_gives_a_result_for_each_pair_and_has_gradients():
    sd = SameDiff()
    a, b = (
        [sd.var(f"{side}{i}", x) for i, x in enumerate(xs)]
        for side, xs in (("a", LEFT), ("b", RIGHT))
    )
    first, second = sd.linalg.batch_mmul(a, b)
    assert first.shape == second.shape == (5, 4)
    sd.set_loss_variables(first * second)
    dl4py.check_gradients(sd)


def test_a_singular_matrix_names_its_variable():
    sd = SameDiff()
    sd.linalg.matrix_inverse(sd.placeholder("a", (None, 2, 2), "float32"), name="inverse")
    with pytest.raises(DataError, match=r"(?s)'inverse'.*singular"):
        sd.output({"a": np.stack([np.eye(2), np.ones((2, 2))])}, ["inverse"])


def test_only_the_unique_columns_of_a_full_basis_have_a_gradient():
    sd = SameDiff()
    q, _ = sd.linalg.qr(sd.var("a", TALL), full_matrices=True)
    sd.set_loss_variables(q * (np.arange(5.0) < 3).astype(float))
    dl4py.check_gradients(sd)
    sd.set_loss_variables(q)
    with pytest.raises(UnsupportedError, match="not unique"):
        sd.calculate_gradients({}, ["a"])
