"""Dense layers and attention that a file spells out in matrix products, as their ops."""

import math

from dl4py.graph import Constant, Graph, Node, Op, Value
from dl4py.graph.types import broadcast
from dl4py.ops.attention import Attention
from dl4py.ops.einsum import Einsum
from dl4py.ops.elementwise import Binary
from dl4py.ops.linalg import Linear, MatMul
from dl4py.ops.reduction import Softmax, reduce
from dl4py.ops.shape import Reshape, Transpose, move_axis, transpose
from dl4py.runtime.rewrites.patterns import is_plain, operands, scalings
from dl4py.runtime.rewrites.table import Inputs, rewrite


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


@rewrite(Binary)
def drop_factor_of_ones(op: Op, inputs: Inputs) -> Value | None:
    """Stochastic depth leaves one in an export, where it keeps a residual from its convolution."""
    for x, factor in operands(Node(op, inputs), "mul"):
        match factor.producer.op:
            case Constant(array) if is_plain(x, factor) and (array == 1).all():
                [result] = Graph.infer(op, inputs)
                return x if result.shape == x.shape else None
    return None


@rewrite(Einsum)
def multiply_heads(op: Op, inputs: Inputs) -> Value | None:
    """Keras's attention has its products as einsums over [batch, steps, heads, features]."""
    match op, inputs:
        case Einsum() as einsum, [Value() as a, Value() as b] if is_plain(a, b):
            (left, right), output = einsum.terms(2)
            if any(len(x) != 4 or len({*x} - {"."}) != 4 for x in (left, right, output)):
                return None
            Graph.infer(op, inputs)
            outer = [x for x in output if x in left and x in right]
            rows, columns = {*left} - {*right}, {*right} - {*left}
            inner = {*left} - {*output}
            if len(outer) != 2 or len(rows) != 1 or not {*rows, *columns} <= {*output}:
                return None
            a = transpose(a, [*map(left.index, [*outer, *rows, *inner])])
            b = transpose(b, [*map(right.index, [*outer, *inner, *columns])])
            if a.shape[3] == b.shape[2]:  # an einsum would broadcast a size of 1 here too
                return transpose(a @ b, [*map([*outer, *rows, *columns].index, output)])
    return None


def _without_scale(x: Value) -> tuple[Value, float]:
    match x.producer:
        case Node(Transpose() as reorder, [Value() as inner]):
            *_, (bare, k) = scalings(inner)
            return x if bare is inner else reorder(bare), k
    *_, last = scalings(x)
    return last


def _spoiling_empty_rows(bias: Value) -> Value:
    """A softmax of nothing but −∞ is NaN, where the attention kernel would give zeros."""
    bias = Reshape()(bias, (1,) * (4 - bias.rank) + bias.type.sizes)
    return bias + 0 * reduce("max", bias, [3], keep_dims=True)


def _attention(scores: Value, v: Value, bias: Value | None) -> Value | None:
    *_, (product, scale) = scalings(scores)
    match product.producer:
        case Node(MatMul(), [Value() as q, Value() as keys]) if is_plain(q, keys, product):
            if not q.rank == keys.rank == 4 or not q.shape[:2] == keys.shape[:2] == v.shape[:2]:
                return None
            if bias and broadcast(product.shape, bias.shape) != product.shape:
                return None
            (q, q_scale), (k, k_scale) = _without_scale(q), _without_scale(move_axis(keys, 2, 3))
            if 0 < (scale := scale * q_scale * k_scale) < math.inf:
                return Attention(scale)(q, k, v, bias and _spoiling_empty_rows(bias))
    return None


@rewrite(MatMul)
def find_attention(op: Op, inputs: Inputs) -> Value | None:
    """softmax(q·kᵀ + bias)·v, with a scale on q, on k or on their product."""
    match inputs:
        case [Value(producer=Node(Softmax(3 | -1, False), [Value() as logits])), Value() as v]:
            if is_plain(logits, v) and logits.rank == v.rank == 4:
                Graph.infer(op, inputs)
                for scores, bias in (logits, None), *operands(logits.producer, "add"):
                    if found := _attention(scores, v, bias):
                        return found
    return None
