"""Layer norm that a file spells out, as the op."""

import math
from dataclasses import replace
from typing import NamedTuple

from dl4py.compiler.simplify.rewrites.patterns import (
    argument,
    is_plain,
    number,
    operands,
    other_than,
    vector_along,
    with_number,
)
from dl4py.compiler.simplify.rewrites.table import Inputs, rewrite
from dl4py.graph import Graph, Node, Op, Value
from dl4py.ops.elementwise import Binary
from dl4py.ops.layer_norm import LayerNorm
from dl4py.ops.normalization import BatchNormTraining
from dl4py.ops.passthrough import StopGradient
from dl4py.ops.reduction import Reduce
from dl4py.ops.shape import Reshape, Transpose, transpose


class _Along(NamedTuple):
    """A tensor, and the axes that a statistic of it is taken along."""

    x: Value
    axes: tuple[int, ...]


def _mean_of(mean: Value) -> _Along | None:
    total, count = with_number(mean.producer, "div") or (mean, None)
    match total.producer:
        case Node(Reduce(kind, [*axes], True), [Value() as x]) if is_plain(x):
            found = _Along(x, tuple(sorted({*map(x.type.axis, axes)})))
            cells = math.prod(x.type.sizes[axis] for axis in found.axes)
            return found if (kind, count) in (("mean", None), ("sum", cells)) else None
    return None


def _centred_of(centred: Value, detached: bool = False) -> _Along | None:
    """A variance's derivative by the mean is 0, so there the mean may be `detached`."""
    for x, mean in operands(centred.producer, "sub"):
        match mean.producer:
            case Node(StopGradient(), [Value() as inner]) if detached:
                mean = inner
        if (found := _mean_of(mean)) and found.x is x:
            return found
    return None


def _square_root_of(square: Value) -> Value | None:
    return other_than(square.producer, "pow", 2) or next(
        (a for a, b in operands(square.producer, "mul") if a is b), None
    )


def _variance_of(variance: Value) -> _Along | None:
    # Keras subtracts the square of what rounding leaves of the centred values' mean.
    floored = other_than(variance.producer, "maximum", 0)
    if floored and (difference := operands(floored.producer, "sub")):
        [(variance, correction)] = difference
        rest = (root := _square_root_of(correction)) and _mean_of(root)
        squares = _mean_of(variance)
        if not rest or not squares or rest != (_square_root_of(squares.x), squares.axes):
            return None
    if (squares := _mean_of(variance)) and (centred := _square_root_of(squares.x)):
        found = _centred_of(centred, detached=True)
        return found if found and found.axes == squares.axes else None
    return None


def _normalized(
    of: _Along | None, spread: Value, root: str, gamma: Value | None = None
) -> Value | None:
    """The op, if `spread` is the `root` of eps plus the variance of the same values."""
    shifted = (inner := argument(spread, root)) and with_number(inner.producer, "add")
    if not of or not of.axes or 0 in of.axes or not shifted or _variance_of(shifted[0]) != of:
        return None
    order = [*(axis for axis in range(of.x.rank) if axis not in of.axes), *of.axes]
    y = LayerNorm(shifted[1], -len(of.axes))(transpose(of.x, order), None, None)
    y = transpose(y, [*map(order.index, range(y.rank))])
    return y * gamma if gamma else y


def _scaled(of: _Along | None, scale: Value) -> Value | None:
    """For a scale of 1/spread, or of gamma/spread."""
    for spread, gamma in (scale, None), *operands(scale.producer, "mul"):
        if y := _normalized(of, spread, "rsqrt", gamma):
            return y
    return None


@rewrite(Binary)
def find_layer_norm(op: Op, inputs: Inputs) -> Value | None:
    node = Node(op, inputs)
    for centred, spread in operands(node, "div"):
        return _normalized(_centred_of(centred), spread, "sqrt")
    for centred, scale in operands(node, "mul"):
        if (of := _centred_of(centred)) and (y := _scaled(of, scale)):
            return y
    for product, offset in operands(node, "add"):  # TensorFlow's x·scale + (beta − mean·scale)
        for beta, shift in operands(offset.producer, "sub"):
            for mean, scale in operands(shift.producer, "mul"):
                of = _mean_of(mean)
                if of and (of.x, scale) in operands(product.producer, "mul"):
                    return (y := _scaled(of, scale)) and y + beta
    return None


@rewrite(Reshape)
def find_layer_norm_in_batch_norm(op: Op, inputs: Inputs) -> Value | None:
    """TensorFlow's fused layer norm is a batch norm of [1, rows, features, 1]."""
    match inputs:
        case [Value(producer=Node(BatchNormTraining(eps), [x, gamma, beta])) as y, shape]:
            if x and gamma and beta and is_plain(x) and y.rank > 2 and x.shape[0] == 1:
                [result] = Graph.infer(op, inputs)
                features = math.prod(x.type.sizes[2:])
                if (
                    (number(gamma), number(beta)) == (1, 0)
                    and result.is_static
                    and result.shape[-1:] == (features,)
                ):
                    return LayerNorm(eps)(op(x, shape), None, None)
    return None


@rewrite(LayerNorm)
def count_axis_from_the_end(op: Op, inputs: Inputs) -> Value | None:
    match op, inputs:
        case LayerNorm(_, axis) as norm, [Value() as x, *_] if is_plain(x) and 0 <= axis < x.rank:
            return replace(norm, axis=axis - x.rank)(*inputs)
    return None


@rewrite(Binary)
def drop_shift_of_zeros(op: Op, inputs: Inputs) -> Value | None:
    """PyTorch exports group norm as an instance norm with ones and zeros, between reshapes."""
    match with_number(Node(op, inputs), "add"):
        case Value(producer=Node(LayerNorm())) as y, 0:
            Graph.infer(op, inputs)
            return y
    return None


@rewrite(Binary)
def scale_and_shift_inside_layer_norm(op: Op, inputs: Inputs) -> Value | None:
    if op.label not in ("mul", "add"):
        return None
    for y, operand in operands(Node(op, inputs), op.label):
        norm, axis = y.producer, -1
        match norm:
            case Node(Transpose(order), [Value() as inner]):
                norm, axis = inner.producer, order.index(len(order) - 1)
        match norm:
            case Node(LayerNorm(_, -1), [x, gamma, None]) if op.label == "add" or not gamma:
                if vector := vector_along(operand, y, axis):
                    z = norm.op(x, gamma, vector) if op.label == "add" else norm.op(x, vector, None)
                    return z if norm is y.producer else y.producer.op(z)
    return None
