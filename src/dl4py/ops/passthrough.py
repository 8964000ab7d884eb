"""Ops that pass a value on unchanged: to name it, to check it, or to steer its gradient."""

from typing import Any

import torch
from torch import Tensor

from dl4py.errors import ShapeError
from dl4py.graph import Shape, Trait, Type, Value
from dl4py.graph.types import format_shape, unify
from dl4py.graph.usage import Usage
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct


class Identity(Primitive):
    usage = Usage("rearrange")
    traits = Trait.LAYOUT

    def infer(self, x: Type) -> Type:
        return x

    def run(self, x: Tensor) -> Tensor:
        return x

    def vjp(self, grad: Value, *_: Value) -> tuple[Value]:
        return (grad,)

    def reference(self, x: Array) -> Array:
        return x

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), distinct(2, 3))


class StopGradient(Identity):
    has_true_gradient = False

    def run(self, x: Tensor) -> Tensor:
        return x.detach()


class Watch(Identity):
    """Marks a value that a gradient is wanted for. The planner inserts it."""

    traits = Trait.CAPTURABLE | Trait.UNFOLDABLE

    def run(self, x: Tensor) -> Tensor:
        # A fresh tensor, or gradients of other users of `x` would count as this value's.
        return x.view_as(x) if x.requires_grad else x.detach().requires_grad_()


class EnsureShape(Primitive):
    """States sizes that inference cannot know. They are checked once they are known."""

    shape: Shape
    usage = Usage("rearrange")
    traits = Trait.LAYOUT

    def infer(self, x: Type) -> Type:
        if not x.admits(self.shape):
            raise ShapeError(f"expected the shape {format_shape(self.shape)}, found {x}")
        pairs = zip(x.dims or self.shape, self.shape, strict=True)
        return x.with_shape(*(unify(a, b, "sizes") for a, b in pairs))

    def run(self, x: Tensor) -> Tensor:
        self.infer(Type("tensor", tuple(x.shape)))
        return x

    def reference(self, x: Array) -> Array:
        return x

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls((None, 3)), distinct(2, 3))
        yield Sample(cls((None, 2)), distinct(2, 3), rejected="expected the shape [?, 2]")


class LoosenShape(Identity):
    """Forgets all but `shape`, so that whatever has that shape can be fed in its place."""

    shape: Shape | None

    traits = Trait.NONE

    def infer(self, x: Type) -> Type:
        return Type(x.dtype, self.shape)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls((2, 3)), distinct(2, 3))


class _Substitute(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, surrogate: Tensor) -> Tensor:
        return value.view_as(value)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, gradients[0]


class WithGradientOf(Primitive):
    """The elements of `value` with the gradient of `surrogate`."""

    traits = Trait.POINTWISE
    has_true_gradient = False

    def infer(self, value: Type, surrogate: Type) -> Type:
        if not value.admits(surrogate.dims):
            raise ShapeError("the surrogate must have the value's shape")
        return value

    def run(self, value: Tensor, surrogate: Tensor) -> Any:
        return _Substitute.apply(value.detach(), surrogate)

    def vjp(self, grad: Value, *_: Value) -> tuple[None, Value]:
        return None, grad

    def reference(self, value: Array, surrogate: Array) -> Array:
        return value

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), distinct(2, 3), distinct(2, 3) * 5)
        yield Sample(cls(), distinct(2, 3), distinct(3), rejected="the value's shape")


identity = Identity()
stop_gradient = StopGradient()
with_gradient_of = WithGradientOf()


def named(x: Value, name: str) -> Value:
    """`x` under a name of its own, by which it can be fetched or fed."""
    alias = identity(x)
    return alias.graph.rename(alias, name)


def ensure_shape(x: Value, shape: Shape) -> Value:
    """x, with sizes that inference cannot know. They are checked once they are known."""
    return EnsureShape(shape)(x)
