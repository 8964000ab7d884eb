"""Batch norm, with the activation and the squeeze-and-excite that follow it.

Only the batch's moments have a kernel. The rest is element-wise ops and sums, which the fuser joins
into loops. What the ops here add is rematerialisation: each pass computes the activation from the
norm's input again, so that nothing else is stored, and no gradient on the way to that input's.
"""

import math
from collections.abc import Sequence
from typing import Any

from dl4py.compiler.native import Native, is_float32
from dl4py.compiler.patterns.table import pattern
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Node, Op, Type, Value
from dl4py.kernels.buffer import Buffer
from dl4py.kernels.moments import moments
from dl4py.ops.elementwise import Binary, Cast, Clip, Unary, rsqrt
from dl4py.ops.normalization import BatchNorm, BatchNormTraining
from dl4py.ops.passthrough import stop_gradient
from dl4py.ops.reduction import Reduce
from dl4py.ops.shape import expand, full, reshape


def _vector_shape(x: Type) -> tuple[int, ...]:
    return 1, x.sizes[1], *[1] * (x.rank - 2)


def _space(x: Value) -> tuple[int, ...]:
    return tuple(range(2, x.rank))


def _sum(x: Value, *axes: int) -> Value:
    return Reduce("sum", axes, True)(x)


class Moments(Native):
    """The mean and the biased variance over some axes, which are kept."""

    axes: tuple[int, ...]

    def infer(self, x: Type) -> tuple[Type, Type]:
        return (Reduce("mean", self.axes, True).infer(x),) * 2

    def vjp(self, grads: Sequence[Value], ys: Sequence[Value], x: Value) -> tuple[Value]:
        share = 1 / math.prod(x.type.sizes[axis] for axis in self.axes)
        offset, slope = grads[0] * share, grads[1] * (2 * share)
        return ((x - ys[0]) * slope + offset,)

    def lower(self, node: Node, x: Buffer) -> tuple[Buffer, ...]:
        return moments(x, self.axes)


class _Activated:
    """activation((x − mean)·scale + shift), in new nodes. Folding the mean in would cost digits."""

    def __init__(self, activation: Op | None, x: Value, mean: Value, scale: Value, shift: Value):
        self._activation, self.centred = activation, x - mean
        self._inner = self.centred * scale + shift
        self.y = activation(self._inner) if activation else self._inner

    def inner_gradient(self, grad: Value) -> Any:
        if self._activation:
            return self._activation.vjp(grad, self.y, self._inner)[0]
        return Cast(grad.dtype)(grad)  # a node that its sums share, which puts them in one loop

    def sums(self, grad: Value, *axes: int) -> tuple[Value, Value]:
        """The gradients of the scale and the shift, added up over these axes."""
        inner = self.inner_gradient(grad)
        return _sum(inner * self.centred, *axes), _sum(inner, *axes)


class Rematerialized(Native):
    """It takes x, the mean, the scale and the shift, and is decomposed after differentiation.

    Those three vary by channel, and by example only if the mean does.
    """

    activation: Op | None = None

    def _gradients(
        self, grad: Value, sums: Sequence[Value], x: Value, mean: Value, scale: Value, shift: Value
    ) -> tuple[Value, ...]:
        inner = _Activated(self.activation, x, mean, scale, shift).inner_gradient(grad)
        return inner * scale, -(sums[1] * scale), *sums


class Normalize(Rematerialized):
    def infer(self, x: Type, *_: Type) -> Type:
        return x

    def decompose(self, *inputs: Value) -> Value:
        return _Activated(self.activation, *inputs).y

    def vjp(self, grad: Value, _: Value, *inputs: Value) -> tuple[Value, ...]:
        axes = [axis for axis, n in enumerate(inputs[1].shape) if n == 1]
        sums = _Activated(self.activation, *inputs).sums(grad, *axes)
        return self._gradients(grad, sums, *inputs)


class Squeeze(Rematerialized):
    """`Normalize`, its sum over space, and that sum's derivatives by the scale and by the shift.

    Where only the sum is read, those come from the same pass, and spare the backward pass one.
    """

    def infer(self, x: Type, *_: Type) -> tuple[Type, ...]:
        return x, *[x.with_shape(x.shape[0], *_vector_shape(x)[1:])] * 3

    def decompose(self, x: Value, *vectors: Value) -> tuple[Value, ...]:
        activated, ones = _Activated(self.activation, x, *vectors), full(x.type.sizes, 1, x)
        return activated.y, _sum(activated.y, *_space(x)), *activated.sums(ones, *_space(x))

    def vjp(
        self, grads: Sequence[Value | None], ys: Sequence[Value], x: Value, *vectors: Value
    ) -> tuple[Value, ...]:
        for_image, for_sum, *_ = grads

        def grad() -> Any:
            if for_image and for_sum:
                return for_image + for_sum
            return for_image or (for_sum and expand(for_sum, x.type.sizes))

        if for_sum and not for_image:
            sums: Sequence[Value] = [for_sum * derivative for derivative in ys[2:]]
        else:
            sums = _Activated(self.activation, x, *vectors).sums(grad(), *_space(x))
        return self._gradients(grad(), sums, x, *vectors)


class Excite(Rematerialized):
    """`Normalize` times a last input, the gate: a factor for each example and channel."""

    def infer(self, x: Type, *_: Type) -> Type:
        return x

    def decompose(self, *inputs: Value) -> Value:
        return _Activated(self.activation, *inputs[:4]).y * inputs[4]

    def vjp(self, grad: Value, _: Value, *inputs: Value) -> tuple[Value, ...]:
        *norm, gate = inputs
        activated, space = _Activated(self.activation, *norm), _space(grad)
        for_gate, ungated = _sum(grad * activated.y, *space), activated.sums(grad, *space)
        sums = [x * gate for x in ungated]
        return *self._gradients(grad * gate, sums, *norm), for_gate


@pattern(BatchNorm, BatchNormTraining)
def batch_norm(node: Node, _: Uses) -> list[Value] | None:
    op: Any = node.op
    x, *vectors = filter(None, node.inputs)
    if not is_float32(node) or any(vector.rank != 1 for vector in vectors):
        return None
    gamma, beta, *stored = (reshape(vector, _vector_shape(x.type)) for vector in vectors)
    mean, variance = stored or Moments((0, *_space(x))).outputs(x)
    y = Normalize()(x, mean, gamma * rsqrt(variance + op.eps), beta)
    found = () if stored else (mean, variance)
    return [y, *(reshape(stop_gradient(vector), x.type.sizes[1:2]) for vector in found)]


@pattern(Unary, Clip)
def activation_after_a_norm(node: Node, uses: Uses) -> Value | None:
    match node.inputs:
        case [Value(producer=Node(Normalize(None), inputs)) as x] if x in uses.trainable:
            if len(uses[x]) == 1 and is_float32(node) and node.op.has_vjp(x):
                return Normalize(node.op)(*inputs)
    return None


@pattern(Reduce)
def squeeze(node: Node, uses: Uses) -> Value | None:
    match node:
        case Node(Reduce("mean", axes), [Value(producer=Node(Normalize() as op)) as x], _, [y]):
            others = [user for user in uses[x] if user is not node]
            if x in uses.trainable and axes == _space(x) and all(_gate(u, x) for u in others):
                count = math.prod(x.type.sizes[2:])
                sums = Squeeze(op.activation).outputs(*x.producer.inputs)[1]
                return reshape(sums / count, y.type.sizes) if count > 1 else None
    return None


@pattern(Binary)
def excite(node: Node, uses: Uses) -> Value | None:
    for x in filter(None, node.inputs):
        if isinstance(op := x.producer.op, Normalize) and x in uses.trainable and len(uses[x]) == 1:
            return (gate := _gate(node, x)) and Excite(op.activation)(*x.producer.inputs, gate)
    return None


def ungated(y: Value, uses: Uses) -> tuple[Value, Value] | None:
    """The images and the gate that `y` is the product of."""
    *norm, last = inputs = [*filter(None, y.producer.inputs)] or [y]
    if isinstance(op := y.producer.op, Excite):
        for user in uses[norm[0]]:
            if user and user.op == Squeeze(op.activation) and [*user.inputs] == norm:
                return user.outputs[0], last
        return Normalize(op.activation)(*norm), last
    gates = ((x, _gate(y.producer, x)) for x in inputs if x.shape == y.shape)
    return next(((x, gate) for x, gate in gates if gate), None)


def _gate(node: Node | None, x: Value) -> Value | None:
    """The other operand, if the node multiplies `x` by a factor for each example and channel."""
    match node:
        case Node(Binary("mul"), [Value() as a, Value() as b]):
            gate = b if a is x else a
            return (
                gate if gate.shape == (x.shape[0], *_vector_shape(x.type)[1:]) != x.shape else None
            )
    return None
