"""Ops that read a shape, change one, or make a tensor of one."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from dl4py import limits, ops
from dl4py.errors import ShapeError
from dl4py.formats.importing.rules import forward
from dl4py.formats.tensorflow import rule
from dl4py.formats.tensorflow.rules.operands import DType, constant, filled
from dl4py.graph import Value, known, known_shape, known_size
from dl4py.graph.types import MAX_TRACKED_VALUES
from dl4py.library.indices import flat, single
from dl4py.library.integers import as_shape, distinct_axes, integer, integers
from dl4py.library.pairwise import FLOOR_DIVIDE
from dl4py.library.rules import creation, manipulation, shapes
from dl4py.ops import shape as core
from dl4py.ops.ranges import Range, arange
from dl4py.ops.reduction import cumsum
from dl4py.ops.requiring import require
from dl4py.ops.searching import SearchSorted


@rule("Shape", gives="out_type")
def shape(x: Value, *, out_type: DType = "int32") -> Value:
    return ops.cast(ops.shape_of(x), out_type)


@rule("ShapeN", gives=lambda *inputs, out_type: [out_type] * len(inputs))
def shape_n(*inputs: Value, out_type: DType = "int32") -> list[Value]:
    return [shape(x, out_type=out_type) for x in inputs]


@rule("Size", gives="out_type")
def size(x: Value, *, out_type: DType = "int32") -> Value:
    return shapes.size(x, dtype=out_type)


@rule("Rank", gives="int32")
def rank(x: Value) -> Value:
    return constant(x.rank, x, "int32")


@rule("Reshape", form="rearrange")
def reshape(x: Value, shape: Value) -> Value:
    wanted = as_shape(shape)
    if {0, -1} <= set(wanted.type.values or ()):  # then -1 stands for what the other sizes leave
        sizes = integers(wanted, "the sizes")
        rest = math.prod(filter(None, known_shape(x))) // -math.prod(filter(None, sizes))
        return ops.reshape(x, [rest if size == -1 else size for size in sizes])
    return core.Reshape()(x, wanted)


@rule("ExpandDims", form="rearrange")
def expand_dims(x: Value, axis: Value) -> Value:
    return ops.unsqueeze(x, integer(axis, "the axis"))


@rule("Squeeze", form="rearrange")
def squeeze(x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    return core.squeeze(x, *squeeze_dims or (i for i in range(x.rank) if known_size(x, i) == 1))


@rule("Transpose", "ConjugateTranspose", form="rearrange")
def transpose(x: Value, permutation: Value) -> Value:
    order = integers(permutation, "the axes")
    return ops.transpose(x, distinct_axes(x, order) if min(order, default=0) < 0 else order)


@rule("Fill", gives=1)
def fill(shape: Value, value: Value, *, index_type: DType = "int32") -> Value:
    return core.Expand()(single(value, "the value"), as_shape(shape))


@rule("Empty", gives="dtype")
def empty(shape: Value, *, dtype: DType, init: bool = False) -> Value:
    return fill(shape, constant(0, shape, dtype))


@rule("Range")
def range_(start: Value, limit: Value, delta: Value) -> Value:
    bounds = [single(x, "a bound") for x in (start, limit, delta)]
    if start.type.is_float:
        first, last, step = (known(x).reshape(()) for x in (start, limit, delta))
        if step == 0 or not np.isfinite(steps := (last - first) / step) or steps < 0:
            raise ShapeError(f"cannot count from {first} to {last} in steps of {step}")
        return bounds[0] + ops.cast(arange(math.ceil(steps), start), start.dtype) * bounds[2]
    begin, end, stride = (ops.cast(x, "int64") for x in bounds)
    result = Range()(begin, end, stride)
    if isinstance(count := result.shape[0], int) and 0 < count <= MAX_TRACKED_VALUES:
        return constant(range(*(int(known(x)) for x in bounds)), start)  # axes must be known
    leads_there = ops.greater_equal(ops.sign(end - begin) * stride, 0)
    result = require(result, leads_there, "the step leads away from the limit")
    return ops.cast(result, start.dtype)


@rule("RaggedRange", gives=("Tsplits", 0))
def ragged_range(
    starts: Value, limits: Value, deltas: Value, *, Tsplits: DType = "int64"
) -> tuple[Value, Value]:
    """Where each range begins in one vector of them all, and that vector."""
    deltas = require(deltas, ops.not_equal(deltas, 0), "a range's step cannot be 0")
    counts = ops.maximum(-ops.cast(flat(FLOOR_DIVIDE(starts - limits, deltas)), "int64"), 0)
    ends, total = cumsum(counts, 0), ops.reduce("sum", counts)
    places = arange(total, starts)
    rows = SearchSorted(after_equals=True)(ends, places)
    first, step = (ops.gather(ops.expand(x, ops.sizes(ends)), rows, 0) for x in (starts, deltas))
    values = first + ops.cast(places - ops.gather(ends - counts, rows, 0), starts.dtype) * step
    return ops.cast(ops.pad(ends, [(1, 0)]), Tsplits), values


@rule("LinSpace")
def lin_space(start: Value, stop: Value, count: Value) -> Value:
    steps = integer(count, "the count")
    limits.spend_on_table("the numbers of its steps", steps, arrays=2)
    fractions = constant(np.linspace(0, 1, steps), start)
    return start * (1 - fractions) + stop * fractions


@rule("OneHot", gives=2)
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1) -> Value:
    return creation.onehot(indices, depth, on, off, axis=axis, dtype=on.dtype)


rule("BroadcastArgs")(forward(manipulation.broadcast_dynamic_shape, "a b"))
rule("BroadcastTo", form="rearrange")(forward(manipulation.broadcast_to, "x shape"))
rule("BroadcastGradientArgs")(manipulation.broadcast_gradient_args)
rule("ZerosLike")(forward(partial(filled, 0)))
rule("OnesLike")(forward(partial(filled, 1)))
