"""Matmul, batched GEMM, and tensor and cross products."""

import math

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError, UnsupportedError
from dl4py.graph import Value, known_size
from dl4py.graph.types import format_shape, unify
from dl4py.library import Sample, derive_backward, distinct, named, sample, sd_method
from dl4py.library.arguments import Flag
from dl4py.ops.record import Array

_INTEGERS = np.arange(6, dtype="int32").reshape(2, 3) - 2


def transposed(x: Value, wanted: bool = True) -> Value:
    return ops.move_axis(x, -1, -2) if wanted and x.rank > 1 else x


@named("matmul", "mmul", "mMul", "gemm", "gemv")
@sd_method(
    "linalg.matmul(a, b, *, transpose_a, transpose_b, transpose_result)",
    paired=True,
    doc="The matrix product. Either factor may be a vector.",
)
@sd_method(
    "sd.mmul(a, b, *, transpose_a, transpose_b, transpose_result)",
    paired=True,
    doc="The matrix product over the last two axes.",
)
@sample(distinct(2, 3), distinct(3, 5))
@sample(distinct(4, 3, 2), distinct(4, 5, 3), transpose_a=True, transpose_b=True)
@sample(distinct(2, 3), distinct(3, 5), transpose_result=True, alpha=0.5)
@sample(distinct(3), distinct(3, 5))
@sample(distinct(3, 2), distinct(3), transpose_a=True)
@sample(distinct(3), distinct(3) + 1)
@sample(_INTEGERS, _INTEGERS, transpose_b=True)
@sample(
    *(distinct(4, 2, 3), distinct(3, 5)),
    reference=np.matmul,
    differs="ND4J refuses stacks whose leading axes differ. We broadcast them, as NumPy does.",
)
@sample(distinct(2, 3), distinct(2, 3), rejected="inner sizes differ")
@sample(distinct(2, 3), distinct(3, 5), beta=1.0, rejected="beta must be 0")
def matmul(
    a: Value,
    b: Value,
    *,
    transpose_a: Flag = False,
    transpose_b: Flag = False,
    transpose_result: Flag = False,
    alpha: float = 1.0,
    beta: float = 0.0,
) -> Value:
    """alpha · a · b over the last two axes. Either may be a vector."""
    if beta:
        raise UnsupportedError(f"beta must be 0, found {beta}: an output's old values are not read")
    product = transposed(a, transpose_a) @ transposed(b, transpose_b)
    return transposed(product if alpha == 1 else product * alpha, transpose_result)


_BLAS_TRANSPOSES = {0: False, 1: True, 111: False, 112: True}
_ROW_MAJOR = (
    "ND4J reads the memory of C-ordered matrices as if it were F-ordered, and so multiplies "
    "other matrices. NumPy gives our products."
)


def _two_products(alphas: Array, _: Array, *matrices: Array) -> list[Array]:
    return [alphas[i] * matrices[i] @ matrices[2 + i] for i in range(2)]


_PAIRS = [2.0, 0.5], [0.0, 0.0], distinct(5, 3), -distinct(5, 3), distinct(3, 4), distinct(3, 4) + 1


@named("batched_gemm", gives=lambda *_, count, **__: [2] * count)
@sample(*_PAIRS, sizes=(5, 4, 3), count=2, reference=_two_products, differs=_ROW_MAJOR)
@sample(
    *([2.0], [0.0], distinct(1, 5), distinct(4, 1)),
    transpose_a=112,
    transpose_b=1,
    sizes=(5, 4, 1),
    count=1,
    reference=lambda alphas, _, a, b: alphas * a.T @ b.T,
    differs="ND4J fails on transposed matrices that are not square. NumPy gives our products.",
)
@sample([2.0], [0.0], distinct(5, 1), distinct(1, 4), sizes=(5, 4, 1), strides=(5, 1, 5), count=1)
@sample(*_PAIRS, sizes=(5, 3, 4), count=2, rejected="expected matrices [5, 4] and [4, 3]")
@sample(*_PAIRS, sizes=(5, 4, 3), count=3, rejected="3 pairs, found 4")
def batched_gemm(
    alphas: Value,
    betas: Value,
    *matrices: Value,
    transpose_a: int = 0,
    transpose_b: int = 0,
    sizes: tuple[int, int, int],
    strides: tuple[int, int, int] = (0, 0, 0),
    count: int,
) -> list[Value]:
    """alphas[i] · a[i] · b[i], for `count` matrices a and then as many b.

    `sizes` are BLAS's m, n and k, or -1. Its `strides` describe memory, so they change nothing;
    nor do the `betas`, which scale outputs that start at 0.
    """
    if count < 1 or len(matrices) != 2 * count:
        raise ConfigurationError(f"expected {count} pairs, found {len(matrices)} matrices")
    if wrong := {transpose_a, transpose_b} - _BLAS_TRANSPOSES.keys():
        raise ConfigurationError(f"a transpose is one of {[*_BLAS_TRANSPOSES]}, found {min(wrong)}")
    if alphas.rank and not alphas.type.admits((count,)):
        raise ShapeError(f"expected {count} alphas, found {alphas.type}")
    m, n, k = (size if size >= 0 else None for size in sizes)
    products = []
    for i, (a, b) in enumerate(zip(matrices[:count], matrices[count:], strict=True)):
        a = transposed(a, _BLAS_TRANSPOSES[transpose_a])
        b = transposed(b, _BLAS_TRANSPOSES[transpose_b])
        if not a.type.admits((m, k)) or not b.type.admits((k, n)):
            expected = f"{format_shape((m, k))} and {format_shape((k, n))}"
            raise ShapeError(f"expected matrices {expected}, found {a.type} and {b.type}")
        products.append(a @ b * (ops.gather(alphas, i, 0) if alphas.rank else alphas))
    return products


def _summed_axes(axes: tuple[int, ...], a: Value, b: Value) -> tuple[list[int], list[int]]:
    count = len(axes) // 2 - 1
    if len(axes) % 2 or not axes or axes[0] != count or axes[count + 1] != count:
        raise ConfigurationError(
            f"expected a count and that many axes of a, then the same for b, found {list(axes)}"
        )
    of_a, of_b = [*map(a.type.axis, axes[1 : count + 1])], [*map(b.type.axis, axes[count + 2 :])]
    if len({*of_a}) < count or len({*of_b}) < count:
        raise ConfigurationError(f"an axis is named twice in {of_a} or {of_b}")
    for i, j in zip(of_a, of_b, strict=True):
        unify(known_size(a, i), known_size(b, j), f"the sizes of axes {i} and {j}")
    return of_a, of_b


@named("tensormmul", "tensordot")
@sd_method(
    "linalg.tensor_mmul(a, b, axes_a: Sequence[int], axes_b: Sequence[int])",
    doc="The sum of products over the paired axes, as in NumPy's `tensordot`.",
    axes="(len(axes_a), *axes_a, len(axes_b), *axes_b)",
)
@sample(distinct(2, 3, 4), distinct(4, 5, 3), axes=(2, 1, 2, 2, 2, 0))
@sample(distinct(2, 3, 4), distinct(5, 4, 6), axes=(1, -1, 1, 1))
@sample(distinct(2, 3), distinct(3, 2), axes=(2, 0, 1, 2, 1, 0))
@sample(distinct(2), distinct(3), axes=(0, 0))
@sample(distinct(2, 3), distinct(3, 2), axes=(2, 0, 1, 2, 0, 1), rejected="2 and 3")
@sample(distinct(2, 3), distinct(3, 2), axes=(1, 1, 0), rejected="expected a count")
def tensormmul(
    a: Value,
    b: Value,
    *,
    axes: tuple[int, ...],
    transposes: tuple[bool, bool, bool] = (False, False, False),
) -> Value:
    """NumPy's `tensordot`. `axes` has a count and that many axes of a, then the same for b."""
    if any(transposes):
        raise UnsupportedError("ND4J ignores the transposes of tensormmul. Choose other axes")
    of_a, of_b = _summed_axes(axes, a, b)
    rows, columns = ([i for i in range(x.rank) if i not in of] for x, of in ((a, of_a), (b, of_b)))
    inner = math.prod(known_size(a, axis) for axis in of_a)
    kept_a, kept_b = [ops.size(a, i) for i in rows], [ops.size(b, i) for i in columns]
    left = ops.reshape(ops.transpose(a, rows + of_a), [*kept_a, inner])
    right = ops.reshape(ops.transpose(b, of_b + columns), [inner, -1])
    return ops.reshape(left @ right, kept_a + kept_b)


@named("cross")
@sd_method("linalg.cross")
@sample(distinct(2, 4, 3), distinct(2, 4, 3)[::-1])
@sample([1, 2, 3], [4, -1, 3])
@sample(distinct(3, 2), distinct(3, 2), rejected="one shape that ends in 3")
def cross(a: Value, b: Value) -> Value:
    """The cross product along the last axis, which has the size 3."""
    if not b.type.admits(a.shape) or {known_size(a, -1), known_size(b, -1)} != {3}:
        raise ShapeError(f"expected one shape that ends in 3, found {a.type} and {b.type}")

    def rolled(x: Value) -> Value:
        return ops.gather(x, [1, 2, 0], -1)

    return rolled(a * rolled(b) - rolled(a) * b)


def _with_a_vector(sample: Sample) -> str:
    if all(x.ndim > 1 for x in sample.inputs):
        return ""
    return "With a vector ND4J hangs or gives a wrong gradient. Central differences agree with us."


def _with_several_axes(sample: Sample) -> str:
    if sample.arguments["axes"][0] < 2:
        return ""
    return "ND4J is wrong if the paired axes are not in order. Central differences agree with us."


derive_backward("matmul", differs=_with_a_vector)
derive_backward("tensormmul", differs=_with_several_axes)
