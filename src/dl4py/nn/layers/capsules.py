"""Capsule networks. Capsules travel as a sequence, [batch, capsules, capsule dimensions]."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from dl4py import limits, ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value
from dl4py.nn.initializers import Fans
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import Layer
from dl4py.nn.layers.convolution import window_fans
from dl4py.nn.layers.samediff_defined import SameDiffDefinedLayer, known_space, output_space
from dl4py.nn.layers.sliding import PerAxis, SlidingLayer
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal


def _squash(x: Value) -> Value:
    """Shrinks each vector along the last axis to a length below 1."""
    square = ops.reduce("sum", x * x, [-1], keep_dims=True)
    return x * (square / ((square + 1) * ops.sqrt(square + 1e-5)))


@dataclass(frozen=True, kw_only=True)
class PrimaryCapsules(SlidingLayer, SameDiffDefinedLayer):
    """A convolution whose output, flattened as (C, H, W), is cut into capsules.

    `weight` is [height, width, n_in, channels · capsule_dimensions].
    """

    capsule_dimensions: int
    channels: int = 32
    kernel_size: PerAxis = 9
    stride: PerAxis = 2
    convolution_mode: str = "truncate"
    has_bias: bool = True
    use_relu: bool = False
    leak: float = 0.0
    """The slope below zero, with `use_relu`."""
    capsules: int | None = None
    """How many it gives. Inferred where the input type has the height and width."""

    activation: ClassVar[None] = None  # type: ignore[misc]
    input_rank = 4
    _counts = "capsule_dimensions", "channels", "capsules"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.leak and not self.use_relu:
            raise ConfigurationError(f"leak={self.leak} needs use_relu=True")

    def fitted(self, *inputs: InputType) -> Self:
        if not (space := known_space(inputs[0])):
            return self
        return replace(self, capsules=self.channels * math.prod(output_space(self._window, space)))

    def build(self, scope: Scope, x: Signal) -> Signal:
        if not self.capsules:
            raise ShapeError(
                "the number of capsules is unknown. Give the height and width in the input type, "
                "or capsules"
            )
        window, filters = self.window(x), self.channels * self.capsule_dimensions
        shape, fans = (*window.size, x.size, filters), window_fans(window, x.size, filters)
        w = scope.weight("weight", shape, fans)
        b = scope.bias("bias", filters) if self.has_bias else None
        y = ops.conv(x.value, ops.transpose(w, (3, 2, 0, 1)), b, window)
        if self.use_relu:
            y = ops.where(ops.greater(y, 0), y, y * self.leak) if self.leak else ops.relu(y)
        capsules = ops.reshape(y, [ops.size(y, 0), self.capsules, self.capsule_dimensions])
        return Signal(_squash(capsules))


@dataclass(frozen=True, kw_only=True)
class CapsuleLayer(SameDiffDefinedLayer):
    """Dynamic routing from `n_in` capsules to `capsules` (Sabour, Frosst and Hinton, 2017).

    `weight` is [1, n_in, capsules · capsule_dimensions, input_capsule_dimensions, 1].
    """

    capsules: int
    capsule_dimensions: int
    routings: int = 3
    has_bias: bool = False
    input_capsule_dimensions: int | None = None
    """Inferred where the input type has it."""
    data_format: str | None = None

    activation: ClassVar[None] = None  # type: ignore[misc]
    input_rank = 3
    _counts = "capsules", "capsule_dimensions", "routings", "input_capsule_dimensions"

    def takes(self) -> InputType:
        format = self.data_format or "NCW"
        return InputType.recurrent(self.n_in, self.input_capsule_dimensions, format=format)

    def fitted(self, *inputs: InputType) -> Self:
        [dimensions] = inputs[0].space
        return replace(self, input_capsule_dimensions=dimensions or self.input_capsule_dimensions)

    def build(self, scope: Scope, x: Signal) -> Signal:
        output = self.capsules, self.capsule_dimensions
        votes = self._votes(scope, x)
        b = scope.parameter("bias", (1, 1, *output, 1), 0.0, "bias") if self.has_bias else None

        def capsules_from(weighted_votes: Value) -> Value:
            total = ops.reduce("sum", weighted_votes, [0])
            return _squash(total + ops.reshape(b, output) if b else total)

        y, agreement = capsules_from(votes / self.capsules), None
        limits.spend("folding_steps", self.routings, "its routings")
        for _ in range(self.routings - 1):
            gain = ops.reduce("sum", votes * y, [3], keep_dims=True)
            agreement = agreement + gain if agreement else gain
            y = capsules_from(votes * ops.softmax(agreement, axis=2))
        return x.like(y)

    def _votes(self, scope: Scope, x: Signal) -> Value:
        """Each input capsule's prediction of the output: [n_in, batch, capsules, dimensions]."""
        if not (dimensions := self.input_capsule_dimensions):
            raise ShapeError(
                "the size of its input capsules is unknown. Give it as the input type's number of "
                "time steps, or as input_capsule_dimensions"
            )
        width = self.capsules * self.capsule_dimensions
        fans = Fans(x.size * dimensions, width)
        w = scope.weight("weight", (1, x.size, width, dimensions, 1), fans)
        matrices = ops.move_axis(ops.reshape(w, [x.size, width, dimensions]), 1, 2)
        inputs = ops.move_axis(ops.ensure_shape(x.value, (None, None, dimensions)), 0, 1)
        shape = [x.size, ops.size(x.value, 0), self.capsules, self.capsule_dimensions]
        return ops.reshape(inputs @ matrices, shape)


@dataclass(frozen=True, kw_only=True)
class CapsuleStrengthLayer(Layer):
    """The length of each capsule, as [batch, capsules]."""

    data_format: str | None = None

    input_rank = 3
    keeps_size = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        square = ops.reduce("sum", x.value * x.value, [2])
        # The root has no finite derivative at zero, where a capsule of dead ReLUs lies.
        bounded = ops.clip(square, float(np.finfo(square.dtype).tiny))
        return Signal(ops.with_gradient_of(ops.sqrt(square), ops.sqrt(bounded)))
