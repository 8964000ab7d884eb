"""Matmuls and biases.

The `grad_*` attributes only mark the nodes of a backward pass, and `*_is_sparse` picks a kernel.
"""

from dl4py import ops
from dl4py.errors import ShapeError, UnsupportedError
from dl4py.formats.tensorflow import rule
from dl4py.formats.tensorflow.layouts import Format, channel_axis
from dl4py.graph import Value
from dl4py.graph.types import unify
from dl4py.graph.usage import BILINEAR
from dl4py.library.attributes import Attributes
from dl4py.library.rules import matmul
from dl4py.library.rules.matmul import transposed
from dl4py.ops.einsum import einsum


class _Adjoints(Attributes):
    adj_x: bool = False
    adj_y: bool = False
    grad_x: bool = False
    grad_y: bool = False


@rule("MatMul", form="matmul", roles=BILINEAR)
def mat_mul(
    a: Value,
    b: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    grad_a: bool = False,
    grad_b: bool = False,
) -> Value:
    a, b = (ops.ensure_shape(x, (None, None)) if x.type.dims is None else x for x in (a, b))
    return batch_mat_mul(a, b, flags=_Adjoints(adj_x=transpose_a, adj_y=transpose_b))


@rule("BatchMatMul", "BatchMatMulV2", roles=BILINEAR)
def batch_mat_mul(x: Value, y: Value, *, flags: _Adjoints) -> Value:
    if min(x.rank, y.rank) < 2:
        raise ShapeError("expected matrices")
    return transposed(x, flags.adj_x) @ transposed(y, flags.adj_y)


@rule("BatchMatMulV3", gives="Tout", roles=BILINEAR)
def widening_mat_mul(x: Value, y: Value, *, Tout: str, flags: _Adjoints) -> Value:
    return batch_mat_mul(ops.cast(x, Tout), ops.cast(y, Tout), flags=flags)


@rule("SparseMatMul", gives="float32", roles=BILINEAR)
def sparse_mat_mul(
    a: Value,
    b: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
) -> Value:
    flags = _Adjoints(adj_x=transpose_a, adj_y=transpose_b)
    return widening_mat_mul(a, b, Tout="float32", flags=flags)


@rule("Einsum", roles=BILINEAR)
def sum_of_products(*operands: Value, equation: str) -> Value:
    letters = [*filter(str.isalpha, equation.partition("->")[2])]
    if len(set(letters)) < len(letters):
        raise UnsupportedError("with a label twice in the output")
    return einsum(equation, *operands)


@rule("BiasAdd", "BiasAddV1", form="add", roles={1: "bias"})
def bias_add(x: Value, bias: Value, *, data_format: Format = "NHWC") -> Value:
    axis = x.type.axis(channel_axis(data_format))
    if bias.rank != 1:
        raise ShapeError(f"the bias must be a vector, found {bias.type}")
    unify(x.shape[axis], bias.shape[0], "the channels of input and bias")
    return x + (ops.per_channel(bias, x) if axis == 1 else bias)


rule("Cross")(matmul.cross)
