"""Dense layers, however a file spells them, as Linear."""

import math

from dl4py.compiler.simplify.rewrites.patterns import is_plain, operands
from dl4py.compiler.simplify.rewrites.table import Inputs, rewrite
from dl4py.graph import Graph, Node, Op, Value
from dl4py.ops.einsum import Einsum
from dl4py.ops.elementwise import Binary
from dl4py.ops.linalg import Linear, MatMul
from dl4py.ops.shape import Reshape, Transpose, move_axis, transpose


@rewrite(MatMul)
def find_linear(op: Op, inputs: Inputs) -> Value | None:
    match inputs:
        case [Value() as x, Value() as w] if is_plain(x, w) and x.rank >= w.rank == 2:
            Graph.infer(op, inputs)  # so that an error speaks of the op that was written
            return Linear()(x, w, None)
    return None


@rewrite(Binary)
def add_bias_inside_linear(op: Op, inputs: Inputs) -> Value | None:
    """Also across a reshape, as long as the bias spans just the axes that a row became."""
    for y, bias in operands(Node(op, inputs), "add"):
        product = y.producer.inputs[0] if isinstance(y.producer.op, Reshape) else y
        match product:
            case Value(producer=Node(Linear(), [x, w, None])) if is_plain(y, product, bias):
                count, sizes = product.type.sizes[-1], bias.type.sizes
                row = sizes[next((i for i, n in enumerate(sizes) if n != 1), len(sizes)) :]
                fits = bias.rank <= y.rank and y.shape[y.rank - len(row) :] == row
                if fits and math.prod(row) == count and bias.dtype == y.dtype:
                    return Reshape()(Linear()(x, w, Reshape()(bias, [count])), y.type.sizes)
    return None


@rewrite(Reshape)
def keep_leading_axes_in_linear(op: Op, inputs: Inputs) -> Value | None:
    """Gemm and TensorFlow's MatMul take only matrices, so files flatten a sequence for them."""
    match inputs:
        case [Value(producer=Node(Linear(), [Value() as rows, w, b])), _] if is_plain(rows, w):
            [result] = Graph.infer(op, inputs)
            if w and result.is_static and result.rank > rows.rank == w.rank == 2:
                *leading, width = result.sizes
                if width == w.shape[1]:
                    return Linear()(Reshape()(rows, [*leading, rows.type.sizes[1]]), w, b)
    return None


@rewrite(Einsum)
def find_matmul(op: Op, inputs: Inputs) -> Value | None:
    """Keras writes the projections of attention as einsums, and both its matmuls."""
    match op, inputs:
        case Einsum() as einsum, [Value() as a, Value() as b] if is_plain(a, b):
            [result] = Graph.infer(op, inputs)
            (left, right), output = einsum.terms(2)
        case _:
            return None
    if "." in left + right + output or len({*left}) < a.rank or len({*right}) < b.rank:
        return None
    batch = [x for x in output if x in left and x in right]
    rows, columns = ([x for x in output if x not in other] for other in (right, left))
    inner = [x for x in left if x not in output]
    sizes = dict(zip(left + right, a.type.sizes + b.type.sizes, strict=True))
    is_broadcast = tuple(map(sizes.get, left)) != a.shape
    if is_broadcast or not inner or {*inner} != {*right} - {*output}:
        return None

    def grouped(x: Value, term: str, *groups: list[str]) -> Value:
        moved = transpose(x, [term.index(axis) for group in groups for axis in group])
        return Reshape()(moved, [math.prod(sizes[axis] for axis in group) for group in groups])

    singles = [[axis] for axis in batch or rows]
    a = grouped(a, left, *singles, rows, inner) if batch else grouped(a, left, *singles, inner)
    b = grouped(b, right, *singles, inner, columns) if batch else grouped(b, right, inner, columns)
    axes = [*batch, *rows, *columns]
    y = transpose(Reshape()(a @ b, [sizes[axis] for axis in axes]), [*map(axes.index, output)])
    assert y.shape == result.shape
    return y


@rewrite(Transpose)
def swap_matmul_operands(op: Op, inputs: Inputs) -> Value | None:
    """(k·qᵀ)ᵀ is q·kᵀ, whose rows are contiguous for the softmax."""
    match op, inputs:
        case Transpose(order), [Value(producer=Node(MatMul(), [Value() as a, Value() as b]))]:
            rank = len(order)
            is_swap = order == (*range(rank - 2), rank - 1, rank - 2)
            if is_swap and is_plain(a, b) and a.rank == b.rank == rank:
                return move_axis(b, -1, -2) @ move_axis(a, -1, -2)
    return None
