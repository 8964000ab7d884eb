"""Ops that simpler ones express at no cost, in both passes."""

import functools
import operator
from typing import Any

from dl4py.compiler.native import is_dense_tensor, is_float32
from dl4py.compiler.patterns.table import pattern
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Constant, Node, Value
from dl4py.ops.elementwise import Binary, Cast, rsqrt, sqrt
from dl4py.ops.indexing import Gather, Split, slice_axis
from dl4py.ops.normalization import MovingAverage
from dl4py.ops.passthrough import EnsureShape, LoosenShape
from dl4py.ops.reduction import Reduce
from dl4py.ops.shape import reshape


@pattern(Cast, EnsureShape, LoosenShape)
def unchanged(node: Node, _: Uses) -> Value | None:
    [x], [y] = node.inputs, node.outputs
    return x if x and x.type.is_static and x.dtype == y.dtype else None


@pattern(Binary)
def small_power(node: Node, _: Uses) -> Value | None:
    match node:
        case Node(Binary("pow"), [Value() as x, Value(producer=Node(Constant(k)))], _, [y]):
            if not is_float32(node) or k.size != 1 or x.shape != y.shape:
                return None
            if (exponent := k.item()) in (1, 2, 3, -1, -2):
                power = functools.reduce(operator.mul, [x] * abs(int(exponent)))
                return power if exponent > 0 else 1 / power
            return sqrt(x) if exponent == 0.5 else rsqrt(x) if exponent == -0.5 else None
    return None


@pattern(Split)
def split_as_slices(node: Node, _: Uses) -> list[Value] | None:
    match node:
        case Node(Split(axis, parts), [Value() as x]) if is_dense_tensor(x):
            size = x.type.sizes[axis] // parts
            return [slice_axis(x, axis, n * size, (n + 1) * size) for n in range(parts)]
    return None


@pattern(Gather)
def one_index_as_a_slice(node: Node, _: Uses) -> Value | None:
    match node:
        case Node(Gather(axis), [Value() as x, Value(producer=Node(Constant(index)))], _, [y]):
            if index.size == 1 and is_dense_tensor(x):
                length = x.type.sizes[axis]
                if -length <= (start := int(index.item())) < length:
                    start %= length
                    return reshape(slice_axis(x, axis, start, start + 1), y.type.sizes)
    return None


@pattern(Reduce)
def extreme_without_a_gradient(node: Node, uses: Uses) -> Value | None:
    match node:
        case Node(Reduce("first_max" | "first_min" as kind, axes, keep_dims), [Value() as x]):
            plain = Reduce(kind.removeprefix("first_"), axes, keep_dims)
            return None if x in uses.trainable else plain(x)
    return None


@pattern(MovingAverage)
def decomposed(node: Node, _: Uses) -> Any:
    op: Any = node.op
    return op.decompose(*node.inputs) if is_float32(node) else None
