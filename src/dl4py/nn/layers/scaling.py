"""Layers that learn one factor for each element of an example."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self, cast

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.graph.types import format_shape
from dl4py.nn.activations import activate
from dl4py.nn.initializers import Fans, WeightInitConstant, WeightInitLike
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import TrainedLayer, WeightedLayer
from dl4py.nn.layers.dense import without_weight_noise
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal


@dataclass(frozen=True, kw_only=True)
class ElementWiseMultiplicationLayer(WeightedLayer):
    """activation(x * W + b), with one weight and one bias for each feature."""

    input_rank = 2
    keeps_size = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        scope = without_weight_noise(scope)
        w = scope.weight("W", (x.size,), Fans(x.size, x.size))
        z = x.value * w + scope.bias("b", x.size)
        return x.like(activate(self.activation, z)).zero_masked()


@dataclass(frozen=True, kw_only=True)
class PReLULayer(WeightedLayer):
    """x where it is positive and W·x elsewhere. No other activation is applied.

    Its axes are those of the array as users see it: (1, 2) are height and width in NHWC.
    """

    input_shape: Sequence[int] | None = None
    """Of one example, and so of W, with 1 on the shared axes. Known sizes replace it."""
    shared_axes: Sequence[int] | None = None
    """Axes along which the slope is the same. The batch is axis 0."""
    weight_init: WeightInitLike = field(default_factory=WeightInitConstant)
    flat_at_zero: bool = False
    """The derivative at exactly 0 is 0, as in Keras. In DL4J it is 1."""

    keeps_size = True
    is_element_wise = True

    def fitted(self, *inputs: InputType) -> Self:
        found, shared = inputs[0].shape, self.shared_axes or ()
        axes = range(1, len(found) + 1)
        if not set(shared) <= set(axes):
            raise ShapeError(f"expected shared_axes from 1 to {len(found)}, found {list(shared)}")
        given = self.input_shape or (None,) * len(found)
        if len(given) != len(found):
            raise ShapeError(
                f"input_shape is {list(given)}, but an example is {format_shape(found)}"
            )
        shape = tuple(1 if a in shared else found[a - 1] or given[a - 1] for a in axes)
        if None in shape:
            raise ShapeError(
                f"it needs a slope for each element of {format_shape(found)}. "
                "Give input_shape, or put the axes of unknown size in shared_axes"
            )
        return replace(self, input_shape=cast(tuple[int, ...], shape))

    def build(self, scope: Scope, x: Signal) -> Signal:
        assert self.input_shape is not None
        scope = without_weight_noise(scope)
        slopes = scope.weight("W", tuple(self.input_shape), Fans(x.size, x.size), order="F")
        shared = self.shared_axes or ()
        sizes = (None if a in shared else size for a, size in enumerate(self.input_shape, 1))
        array = ops.ensure_shape(x.to_array(), (None, *sizes))
        above = ops.relu(array) if self.flat_at_zero else array
        result = ops.where(ops.less(array, 0), array * slopes, above)
        return replace(x, value=Signal.from_array(result, x.channels_last).value)


@dataclass(frozen=True, kw_only=True)
class LayerScale(TrainedLayer):
    """x times gamma, which has one factor for each channel. DL4J has no such class."""

    initial: float = 1.0
    data_format: str | None = None

    keeps_size = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        gamma = scope.parameter("gamma", (x.size,), self.initial, "unregularized")
        return x.like(x.value * ops.per_channel(gamma, x.value))
