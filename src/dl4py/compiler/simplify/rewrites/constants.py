"""Ops that their constant operands make idle, or simpler."""

import math

import numpy as np

from dl4py.compiler.simplify.rewrites.patterns import argument, is_plain, is_sized, number, operands
from dl4py.compiler.simplify.rewrites.table import Inputs, rewrite
from dl4py.graph import Constant, Graph, Node, Op, Value
from dl4py.ops.elementwise import Binary, Cast, Unary, Where, rsqrt
from dl4py.ops.indexing import Gather, Pad, slice_axis
from dl4py.ops.normalization import MovingAverage
from dl4py.ops.randomness import Random
from dl4py.ops.scattering import GatherND
from dl4py.ops.shape import Expand, Reshape

# Adding 0 is not among them: it turns −0 into 0.
_NEUTRAL = {"mul": 1, "div": 1, "logical_and": True, "logical_or": False}


def _as_result(x: Value, op: Op, inputs: Inputs) -> Value | None:
    """`x`, broadcast to the shape that the op would give."""
    [result] = Graph.infer(op, inputs)
    return Expand()(x, result.sizes) if x.dtype == result.dtype else None


@rewrite(Binary)
def drop_neutral_operand(op: Op, inputs: Inputs) -> Value | None:
    """Stochastic depth leaves a factor of ones, and transformers' masks an `and` with all true."""
    if op.label in _NEUTRAL and is_sized(*inputs):
        for x, other in operands(Node(op, inputs), op.label):
            if number(other) == _NEUTRAL[op.label] and (is_plain(x) or x.dtype == "bool"):
                return _as_result(x, op, inputs)
    return None


@rewrite(Where)
def take_the_only_branch(op: Op, inputs: Inputs) -> Value | None:
    condition, a, b = inputs
    if condition and a and b and is_sized(*inputs) and (holds := number(condition)) is not None:
        return _as_result(a if holds else b, op, inputs)
    return None


@rewrite(Binary)
def skip_dropout_of_nothing(op: Op, inputs: Inputs) -> Value | None:
    for draws, rate in operands(Node(op, inputs), "greater_equal"):
        match draws.producer.op:
            case Random("uniform") if number(rate) == 0 and is_sized(draws):
                return _as_result(draws.graph.constant(True), op, inputs)
    return None


@rewrite(Unary, Binary, Cast, Where)
def delay_expansion(op: Op, inputs: Inputs) -> Value | None:
    """Element-wise ops broadcast by themselves, so a mask stays as small as it began."""
    bare = [x.producer.inputs[0] if x and isinstance(x.producer.op, Expand) else x for x in inputs]
    if bare == [*inputs] or not is_sized(*inputs, *bare):
        return None
    Graph.infer(op, inputs)  # so that an error speaks of the shapes as they were written
    return _as_result(op(*bare), op, inputs)


@rewrite(Cast, Pad, MovingAverage)
def drop_idle_op(op: Op, inputs: Inputs) -> Value | None:
    match op, inputs:
        case Cast(dtype), [Value() as x] if x.dtype == dtype:
            return x
        case Pad(pads), [Value() as x] if is_sized(x) and pads == ((0, 0),) * x.rank:
            return x
        case MovingAverage(0), [Value() as old, Value() as x] if is_plain(old, x):
            return _as_result(x, op, inputs) if number(old) in (0, 1) else None
    return None


@rewrite(Binary)
def find_rsqrt(op: Op, inputs: Inputs) -> Value | None:
    for one, root in operands(Node(op, inputs), "div"):
        if is_plain(one, root) and (x := argument(root, "sqrt")) and number(one) == 1:
            return _as_result(rsqrt(x), op, inputs)
    return None


@rewrite(Gather, GatherND)
def gather_by_slicing(op: Op, inputs: Inputs) -> Value | None:
    """Constant indices that count upwards pick a slice, or everything."""
    x, indices = inputs
    if not x or not indices or not isinstance(indices.producer.op, Constant):
        return None
    if not is_sized(x, indices) or x.type.values or isinstance(x.producer.op, Constant):
        return None
    [result], picks = Graph.infer(op, inputs), indices.producer.op.array
    match op:
        case Gather(axis):
            first, length = int(picks.flat[0]), x.type.sizes[axis]
            start = first + length if first < 0 else first
            counts_up = np.array_equal(picks.ravel(), first + np.arange(picks.size))
            if counts_up and 0 <= start <= length - picks.size:
                return Reshape()(slice_axis(x, axis, start, start + picks.size), result.sizes)
        case GatherND(0) if math.prod(result.sizes) == math.prod(x.type.sizes):
            cells = np.argwhere(np.ones(x.type.sizes[: picks.shape[-1]], bool))
            if np.array_equal(picks.reshape(-1, picks.shape[-1]), cells):
                return Reshape()(x, result.sizes)
    return None
