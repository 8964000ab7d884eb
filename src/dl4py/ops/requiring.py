"""Ops that refuse data for which a rule has no answer."""

from torch import Tensor

from dl4py.errors import DataError
from dl4py.graph import Trait, Type, Value
from dl4py.ops.elementwise import greater_equal, less, logical_and
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct


class Require(Primitive):
    """Passes `x` on if the condition holds everywhere, and raises a DataError if not."""

    message: str

    traits = Trait.ROWWISE

    def infer(self, x: Type, condition: Type) -> Type:
        return x.without_values()  # or the planner would put a constant in the check's place

    def run(self, x: Tensor, condition: Tensor) -> Tensor:
        if not condition.all():
            raise DataError(self.message)
        return x

    def vjp(self, grad: Value, *_: Value) -> tuple[Value, None]:
        return grad, None

    def reference(self, x: Array, condition: Array) -> Array:
        return x

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls("expected no large element"), distinct(2, 3), distinct(2, 3) < 9)


class After(Primitive):
    """Passes `x` on once its other inputs are computed, and so the checks that lead to them."""

    traits = Trait.UNFOLDABLE

    def infer(self, x: Type, *checked: Type) -> Type:
        return x

    def run(self, x: Tensor, *checked: Tensor) -> Tensor:
        return x

    def vjp(self, grad: Value, *_: Value) -> tuple[Value]:
        return (grad,)

    def reference(self, x: Array, *checked: Array) -> Array:
        return x

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), distinct(2, 3), True)


def require(x: Value, condition: Value, message: str) -> Value:
    return Require(message)(x, condition)


def is_below(indices: Value, count: int | Value) -> Value:
    """Where they are from 0 to `count` - 1."""
    return logical_and(greater_equal(indices, 0), less(indices, count))
