"""Vertices that scale, shift, normalise and measure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.graph import Value
from dl4py.nn.layers.vertices import AnyLayoutVertex, lying_as
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal


@dataclass(frozen=True)
class ScaleVertex(AnyLayoutVertex):
    """Multiplies its input by `scale_factor`."""

    scale_factor: float

    keeps_size = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        return x.like(x.value * self.scale_factor)


@dataclass(frozen=True)
class ShiftVertex(AnyLayoutVertex):
    """Adds `shift_factor` to its input."""

    shift_factor: float = 0.0

    keeps_size = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        return x.like(x.value + self.shift_factor)


@dataclass(frozen=True)
class L2NormalizeVertex(AnyLayoutVertex):
    """Divides each example by its Euclidean norm, or by `eps` if that is larger."""

    dimension: Sequence[int] | None = None
    """The axes, as they lie, that a norm is taken over. None is all but the batch."""
    eps: float = 1e-8

    keeps_size = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "dimension", tuple(self.dimension) if self.dimension else None)

    def build(self, scope: Scope, x: Signal) -> Signal:
        array = x.to_array()
        squares = _sum_of_squares(array, self.dimension or range(1, x.rank))
        # The root's derivative at 0 is infinite, and would spoil the gradient even where unused.
        is_small = ops.less_equal(ops.sqrt(ops.stop_gradient(squares)), self.eps)
        norm = ops.where(is_small, self.eps, ops.sqrt(ops.where(is_small, 1.0, squares)))
        return lying_as(x, array / norm)


@dataclass(frozen=True)
class L2Vertex(AnyLayoutVertex):
    """The Euclidean distance between two inputs, as [batch, 1]."""

    eps: float = 1e-8
    """The gradient divides by the distance, but by no less than this."""

    def build(self, scope: Scope, a: Signal, b: Signal) -> Signal:
        if a.rank != b.rank:
            found = f"{a.to_array().type} and {b.to_array().type}"
            raise ShapeError(f"its inputs must have the same shape, found {found}")
        other = ops.ensure_shape(b.value, (None, a.type.size, *a.type.space))
        squares = _sum_of_squares(ops.flatten(a.value - other), [1])
        distance = ops.sqrt(ops.stop_gradient(squares))
        value = ops.with_gradient_of(distance, squares / (2 * ops.maximum(distance, self.eps)))
        return Signal(value, mask=a.mask if a.rank == 2 else None)


def _sum_of_squares(x: Value, axes: Iterable[int]) -> Value:
    return ops.reduce("sum", x * x, axes, keep_dims=True)
