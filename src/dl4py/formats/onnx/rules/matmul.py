"""Matmuls and determinants."""

from dl4py import ops
from dl4py.formats.importing.rules import forward
from dl4py.formats.onnx import rule
from dl4py.graph import Value
from dl4py.graph.usage import BILINEAR
from dl4py.ops.einsum import Einsum
from dl4py.ops.matrix_functions import MatrixFunction


@rule("MatMul", form="matmul", roles=BILINEAR)
def matmul(a: Value, b: Value) -> Value:
    if a.dtype.startswith("uint"):  # which torch cannot multiply. int64 wraps around alike
        return ops.cast(ops.cast(a, "int64") @ ops.cast(b, "int64"), a.dtype)
    return a @ b


@rule("Gemm", roles={**BILINEAR, 2: "bias"})
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a = ops.move_axis(a, -1, -2) if transA and a.rank > 1 else a
    b = ops.transpose(b, (1, 0) if transB else (0, 1))
    dtype, c = a.dtype, c if beta else None
    if not a.type.is_float:
        wide = "int64" if alpha.is_integer() and beta.is_integer() else "float64"
        a, b, c = ops.cast(a, wide), ops.cast(b, wide), c and ops.cast(c, wide)
    elif alpha == beta == 1 and (not c or (c.type.is_static and c.shape == b.shape[1:])):
        return ops.linear(a, b, c)
    y = a @ b * alpha
    return ops.cast(y + c * beta if c else y, dtype)


@rule("Einsum", roles=BILINEAR)
def einsum(*operands: Value, equation: str) -> Value:
    return Einsum(equation)(*operands)


rule("Det")(forward(MatrixFunction("determinant")))
