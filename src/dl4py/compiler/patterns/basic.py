"""Ops that simpler ones express at no cost, in both passes."""

import functools
import operator
from typing import Any

from dl4py.compiler.native import Native, is_dense_tensor, is_float32
from dl4py.compiler.patterns.table import pattern
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Constant, Node, Type, Value
from dl4py.kernels.buffer import Buffer
from dl4py.ops.elementwise import Binary, Cast, rsqrt, sqrt
from dl4py.ops.indexing import Gather, Slice, Split, flip, pad, slice_axis
from dl4py.ops.normalization import MovingAverage
from dl4py.ops.passthrough import EnsureShape, LoosenShape
from dl4py.ops.shape import reshape, unsqueeze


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


class Subsample(Native):
    """Every so many elements along an axis, from its first to its last."""

    axis: int
    stride: int

    def infer(self, x: Type) -> Type:
        sizes = [*x.sizes]
        sizes[self.axis] = sizes[self.axis] // self.stride + 1
        return x.with_shape(*sizes)

    def vjp(self, grad: Value, _: Value, x: Value) -> tuple[Value]:
        axis, sizes = self.axis, x.type.sizes
        pads = [(0, self.stride - 1), *[(0, 0)] * (x.rank - axis - 1)]
        spaced = reshape(
            pad(unsqueeze(grad, axis + 1), pads), [*sizes[:axis], -1, *sizes[axis + 1 :]]
        )
        return (slice_axis(spaced, axis, 0, sizes[axis]),)

    def lower(self, node: Node, x: Buffer) -> Buffer:
        return x[*[slice(None)] * self.axis, :: self.stride]


@pattern(Slice)
def strided_slice(node: Node, uses: Uses) -> Value | None:
    match node:
        case Node(Slice() as op, [Value() as x, *bounds]) if x in uses.trainable:
            taken = op.ranges(x, *filter(None, bounds)) if is_dense_tensor(x) else None
            if not taken or not all(taken) or all(abs(picked.step) == 1 for picked in taken):
                return None
            for axis, picked in enumerate(taken):
                if picked != range(x.type.sizes[axis]):
                    low, high = sorted((picked[0], picked[-1]))
                    x = slice_axis(x, axis, low, high + 1)
                    x = Subsample(axis, abs(picked.step))(x) if high - low >= len(picked) else x
                    x = x if picked.step > 0 else flip(x, axis)
            return x
    return None


@pattern(MovingAverage)
def decomposed(node: Node, _: Uses) -> Any:
    op: Any = node.op
    return op.decompose(*node.inputs) if is_float32(node) else None
