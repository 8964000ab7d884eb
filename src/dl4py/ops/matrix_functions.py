"""Decompositions, determinants and solvers, over the last two axes. A new one is one row here."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from dl4py.errors import DataError, ShapeError, UnsupportedError
from dl4py.graph import Type
from dl4py.graph.types import Dim, clash, format_shape, same_dtype, unify
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct

_ASYMMETRY = 1e-4  # of the largest element: above rounding in float32, below any real mistake


def _refuse_singular(zero_pivots: Tensor) -> None:
    if zero_pivots.any():
        raise DataError("the matrix is singular")


def _refuse_gradient(result: Tensor, what: str, start: int = 0) -> Tensor:
    """For the last axis of `result` from `start` on."""

    def check(gradient: Tensor | None) -> None:
        if gradient is not None and gradient[..., start:].any():
            raise UnsupportedError(f"{what} are not unique, so they have no gradient")

    if result.requires_grad:
        result.register_hook(check)  # type: ignore[no-untyped-call]
    return result


def _cholesky(a: Tensor) -> Tensor:
    if a.numel() and ((a - a.mT).abs() > _ASYMMETRY * a.abs().amax((-2, -1), True)).any():
        raise DataError("the matrix is not symmetric")
    factor: Tensor
    factor, failed = torch.linalg.cholesky_ex((a + a.mT) / 2)
    if failed.any():
        raise DataError("the matrix is not positive definite")
    return factor


def _inverse(a: Tensor) -> Any:
    inverse, zero_pivots = torch.linalg.inv_ex(a)
    _refuse_singular(zero_pivots)
    return inverse


def _solve(a: Tensor, b: Tensor) -> Any:
    solution, zero_pivots = torch.linalg.solve_ex(a, b)
    _refuse_singular(zero_pivots)
    return solution


def _solve_triangular(a: Tensor, b: Tensor, upper: bool) -> Any:
    _refuse_singular(a.diagonal(0, -2, -1) == 0)
    return torch.linalg.solve_triangular(a, b, upper=upper)


def _lu(a: Tensor) -> tuple[Tensor, Tensor]:
    permutation, lower, upper = torch.linalg.lu(a)
    return lower.tril(-1) + upper, permutation.argmax(-2)


def _lu_reference(a: Array) -> tuple[Array, Array]:
    rows, lower, upper = scipy.linalg.lu(a, p_indices=True)
    return np.tril(lower, -1) + upper, np.argsort(rows)


def _phases(columns: Tensor) -> Tensor:
    """Of each column's largest element. Dividing by them gives the same vectors on any device."""
    return columns.gather(-2, columns.abs().argmax(-2, keepdim=True)).sgn().detach()


def _phases_reference(columns: Array) -> Any:
    return np.sign(np.take_along_axis(columns, abs(columns).argmax(-2, keepdims=True), -2))


def _svd(linalg: Any, phases: Callable[..., Any], a: Any) -> tuple[Any, Any, Any]:
    u, s, vh = linalg.svd(a, full_matrices=False)
    return s, u / phases(u), vh.mT / phases(u)


def _complete_basis(a: Tensor) -> Tensor:
    others = torch.linalg.qr(a.detach(), "complete").Q[..., a.shape[-1] :]
    return _refuse_gradient(torch.cat([a, others], -1), "the extra columns", a.shape[-1])


def _eig(a: Tensor) -> tuple[Tensor, Tensor]:
    if not a.isfinite().all():
        raise DataError("the matrix holds NaN or infinity")
    values, vectors = torch.linalg.eig(a)
    vectors = torch.view_as_real(vectors / _phases(vectors))
    return torch.view_as_real(values), _refuse_gradient(vectors, "eigenvectors")


def _eig_reference(a: Array) -> tuple[Array, ...]:
    values, vectors = np.linalg.eig(a)
    parts = values, vectors / _phases_reference(vectors)
    return tuple(np.stack([x.real, x.imag], -1) for x in parts)


class _Determinant(torch.autograd.Function):
    """Torch's own gradient is 0 at a singular matrix. The right one is the matrix of cofactors."""

    @staticmethod
    def forward(ctx: Any, a: Tensor) -> Tensor:
        ctx.save_for_backward(a)
        return a.det()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        u, s, vh = torch.linalg.svd(*ctx.saved_tensors)
        own = torch.eye(s.shape[-1], dtype=torch.bool, device=s.device)
        others = s[..., None].masked_fill(own, 1).prod(-2, keepdim=True)
        return (gradients[0] * u.det() * vh.det())[..., None, None] * (u * others @ vh)


def _on_host(function: Callable[..., Array], *tensors: Tensor) -> Tensor:
    signature = ",".join(["(n,n)"] * len(tensors)) + "->(n,n)"
    each = np.vectorize(function, otypes="d", signature=signature)
    return torch.from_numpy(each(*(x.detach().cpu().numpy() for x in tensors))).to(tensors[0])


def _real_root(a: Array) -> Array:
    root: Array = scipy.linalg.sqrtm(a)
    # Rounding may take an eigenvalue of 0 just below, and its root then has this imaginary part.
    noise = 10 * np.sqrt(np.finfo(a.dtype).eps) * np.abs(root).max()
    if not np.isfinite(root).all() or np.abs(root.imag).max() > noise:
        raise DataError("the matrix has no real principal square root")
    return root.real


class _SquareRoot(torch.autograd.Function):
    """Torch has none. R·R = A gives R·dR + dR·R = dA, which is a Sylvester equation."""

    @staticmethod
    def forward(ctx: Any, a: Tensor) -> Tensor:
        ctx.save_for_backward(root := _on_host(_real_root, a))
        return root

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        [root] = ctx.saved_tensors
        return _on_host(scipy.linalg.solve_sylvester, root.mT, root.mT, gradients[0])


def _root_reference(a: Array) -> Any:
    values, vectors = np.linalg.eig(a)
    return (vectors * np.sqrt(values)[..., None, :] @ np.linalg.inv(vectors)).real


def positive_definite(*shape: int) -> Array:
    """For samples."""
    a = distinct(*shape)
    return np.asarray(a @ a.mT + np.eye(shape[-1]))


class _Row(NamedTuple):
    signature: str
    """The last axes of inputs and outputs. r is the lesser of m and n; a capital, of indices."""
    kernel: Callable[..., Any]
    reference: Callable[..., Any]
    example: tuple[Array, ...]


_SQUARE, _TALL, _DEFINITE = distinct(2, 4, 4), distinct(2, 5, 3), positive_definite(2, 4, 4)
_SYSTEM = _SQUARE, distinct(2, 4, 3)
_ROWS = {
    "cholesky": _Row("nn->nn", _cholesky, np.linalg.cholesky, (_DEFINITE,)),
    "determinant": _Row("nn->", _Determinant.apply, np.linalg.det, (_SQUARE,)),
    "log_abs_determinant": _Row(
        "nn->", lambda a: a.slogdet()[1], lambda a: np.log(abs(np.linalg.det(a))), (_SQUARE,)
    ),
    "determinant_sign": _Row(
        "nn->", lambda a: a.slogdet()[0], lambda a: np.sign(np.linalg.det(a)), (_SQUARE,)
    ),
    "inverse": _Row("nn->nn", _inverse, np.linalg.inv, (_SQUARE,)),
    "square_root": _Row("nn->nn", _SquareRoot.apply, _root_reference, (_DEFINITE + _SQUARE / 4,)),
    "lu": _Row("nn->nn,N", _lu, _lu_reference, (_SQUARE,)),
    "qr": _Row("mn->mr,rn", lambda a: tuple(torch.linalg.qr(a)), np.linalg.qr, (_TALL,)),
    "singular_values": _Row("mn->r", torch.linalg.svdvals, np.linalg.svdvals, (_TALL,)),
    "svd": _Row(
        "mn->r,mr,nr",
        lambda a: _svd(torch.linalg, _phases, a),
        lambda a: _svd(np.linalg, _phases_reference, a),
        (_TALL,),
    ),
    "complete_basis": _Row(
        "mn->mm",
        _complete_basis,
        lambda a: np.concatenate([a, np.linalg.qr(a, "complete").Q[..., a.shape[-1] :]], -1),
        (_TALL,),
    ),
    "eig": _Row("nn->n2,nn2", _eig, _eig_reference, (distinct(3, 3),)),
    "solve": _Row("nn,nk->nk", _solve, np.linalg.solve, _SYSTEM),
    "solve_lower": _Row(
        "nn,nk->nk",
        lambda a, b: _solve_triangular(a, b, upper=False),
        lambda a, b: np.linalg.solve(np.tril(a), b),
        (_DEFINITE, _SYSTEM[1]),
    ),
    "solve_upper": _Row(
        "nn,nk->nk",
        lambda a, b: _solve_triangular(a, b, upper=True),
        lambda a, b: np.linalg.solve(np.triu(a), b),
        (_DEFINITE, _SYSTEM[1]),
    ),
    "least_squares": _Row(
        "mn,mk->nk",
        lambda a, b: torch.linalg.pinv(a) @ b,
        lambda a, b: np.linalg.solve(a.mT @ a, a.mT @ b),
        (_TALL, distinct(2, 5, 4)),
    ),
}


class MatrixFunction(Primitive):
    """A function of each matrix in a stack. All inputs have the same leading axes."""

    name: str

    @property
    def label(self) -> str:
        return self.name

    @property
    def _signature(self) -> list[list[str]]:
        return [side.split(",") for side in _ROWS[self.name].signature.split("->")]

    def infer(self, *inputs: Type) -> tuple[Type, ...]:
        if "float" not in (dtype := same_dtype(*inputs)):
            raise ShapeError(f"expected floats, found {dtype}. Cast first")
        taken, given = self._signature
        stack = inputs[0].shape[:-2]
        sizes: dict[str | int, Dim] = {"2": 2}
        for x, letters in zip(inputs, taken, strict=True):
            keys: list[str | int] = [*range(len(stack)), *letters]
            for key, dim in zip(keys, x.shape, strict=False):
                if x.rank != len(keys) or clash(sizes.get(key), dim):
                    raise self._misshapen(inputs)
                sizes[key] = unify(sizes.get(key), dim, "sizes")
            if not x.rank:
                raise self._misshapen(inputs)
        if 0 in inputs[0].shape[-2:]:
            raise ShapeError(f"the matrix is empty: {inputs[0]}")
        m, n = sizes.get("m"), sizes["n"]
        sizes["r"] = min(m, n) if isinstance(m, int) and isinstance(n, int) else None
        return tuple(
            Type(unranked.dtype, tuple(sizes[key] for key in [*range(len(stack)), *axes.lower()]))
            for axes, unranked in zip(given, self.infer_unranked(*inputs), strict=True)
        )

    def infer_unranked(self, *types: Type) -> tuple[Type, ...]:
        outputs = self._signature[1]
        return tuple(Type("int64" if axes.isupper() else types[0].dtype, None) for axes in outputs)

    def _misshapen(self, inputs: tuple[Type, ...]) -> ShapeError:
        expected = " and ".join(format_shape(["…", *letters]) for letters in self._signature[0])
        return ShapeError(f"expected {expected}, found {' and '.join(map(str, inputs))}")

    def run(self, *inputs: Tensor) -> Any:
        dtype = inputs[0].dtype
        wide = torch.promote_types(dtype, torch.float32)  # LAPACK has no half precision
        try:
            found = _ROWS[self.name].kernel(*(x.to(wide) for x in inputs))
        except (torch.linalg.LinAlgError, np.linalg.LinAlgError) as error:  # type: ignore[attr-defined]
            raise DataError(f"{self.name} failed: {error}") from None
        results = found if isinstance(found, tuple) else (found,)
        return tuple(x.to(dtype) if x.is_floating_point() else x for x in results)

    def reference(self, *inputs: Array) -> Any:
        return _ROWS[self.name].reference(*inputs)

    @classmethod
    def samples(cls) -> Samples:
        for name, row in _ROWS.items():
            yield Sample(cls(name), *row.example, constant=(0,) * (name == "complete_basis"))
        yield Sample(cls("inverse"), _TALL, rejected="expected […, n, n], found float64[2, 5, 3]")
        yield Sample(cls("solve"), _SQUARE, distinct(4, 3), rejected="[…, n, n] and […, n, k]")
        yield Sample(cls("inverse"), [[1, 2], [3, 4]], rejected="expected floats")
        yield Sample(cls("svd"), np.zeros((0, 3)), rejected="empty")
