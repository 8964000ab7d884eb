"""Dense layers and batched matmuls. A bias is an addition of its own, which the fuser takes in."""

import math

from dl4py.compiler.native import Anchor, Native, is_float32
from dl4py.compiler.patterns.table import pattern
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Node, Type, Value
from dl4py.kernels import matmul
from dl4py.kernels.assembly import hoisted
from dl4py.kernels.buffer import Buffer
from dl4py.kernels.epilogue import Epilogue, Rows
from dl4py.kernels.loops import dense, reshaped
from dl4py.kernels.transposed import multiply_transposed
from dl4py.ops.linalg import Linear, MatMul
from dl4py.ops.shape import expand, move_axis, reshape, unsqueeze


class Gemm(Anchor):
    """[..., rows, depth] times [depth, columns], or times a matrix for each of its own."""

    def infer(self, x: Type, w: Type) -> Type:
        return x.with_shape(*x.shape[:-1], w.shape[-1])

    def vjp(self, grad: Value, _: Value, x: Value, w: Value) -> tuple[Value, Value]:
        return self(grad, move_axis(w, -1, -2)), GemmWeightGradient()(x, grad, w)

    def multiply(self, node: Node, epilogue: Epilogue, x: Buffer, w: Buffer) -> None:
        if w.ndim > 2:
            return matmul.multiply(dense(x), x.shape[-2], hoisted(_packed, w), epilogue)
        rows = Rows.viewing(x, -1)
        matrix = rows.start if rows else dense(x).view(x.size // x.shape[-1], x.shape[-1])
        return matmul.multiply_matrices(matrix, w, epilogue)


def _packed(w: Buffer) -> matmul.Packed:
    return matmul.pack(reshaped(w, math.prod(w.shape[:-2]), 1, 1, *w.shape[-2:]))


class GemmWeightGradient(Native):
    """xᵀ·grad, in the memory order of the weights."""

    def infer(self, x: Type, grad: Type, w: Type) -> Type:
        return w

    def lower(self, node: Node, x: Buffer, grad: Buffer, w: Buffer) -> Buffer:
        is_transposed = w.strides[-2] < w.strides[-1] and min(w.shape[-2:]) > 1
        left, right = (dense(z) for z in ((grad, x) if is_transposed else (x, grad)))
        matrices, sizes = math.prod(w.shape[:-2]), (left.shape[-1], right.shape[-1])
        shape = matrices, left.size // sizes[0] // matrices, *sizes
        found = multiply_transposed(left, right, shape).view(*w.shape[:-2], *sizes)
        return found.transpose() if is_transposed else found


@pattern(Linear)
def dense_layer(node: Node, _: Uses) -> Value | None:
    match node.inputs:
        case [Value() as x, Value() as w, bias] if is_float32(node) and w.rank == 2:
            return Gemm()(x, w) + bias if bias else Gemm()(x, w)
    return None


@pattern(MatMul)
def batched_matmul(node: Node, _: Uses) -> Value | None:
    match node:
        case Node(_, [Value() as a, Value() as b], _, [y]) if is_float32(node):
            if a.rank == 1 or b.rank == 1:
                a, b = unsqueeze(a, 0) if a.rank == 1 else a, unsqueeze(b, 1) if b.rank == 1 else b
                return reshape(a @ b, y.type.sizes)
            if math.prod(b.type.sizes[:-2]) == 1:
                return reshape(Gemm()(a, reshape(b, b.type.sizes[-2:])), y.type.sizes)
            batch = y.type.sizes[:-2]
            return Gemm()(*(expand(x, [*batch, *x.type.sizes[-2:]]) for x in (a, b)))
    return None
