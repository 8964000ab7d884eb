"""Layers that look indices up in a table."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value
from dl4py.nn.activations import ActivationLike, activate
from dl4py.nn.initializers import Fans
from dl4py.nn.input_type import InputType, is_channels_last
from dl4py.nn.layer import WeightedLayer
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal
from dl4py.ops.lookup import AsIndices


@dataclass(frozen=True, kw_only=True)
class LookupLayer(WeightedLayer):
    """activation(W[index] + b), with zeros at masked steps. `n_in` is the number of indices."""

    n_out: int
    activation: ActivationLike = "identity"
    has_bias: bool = False

    infers_n_in = False
    is_lookup = True

    def fitted(self, *inputs: InputType) -> Self:
        return replace(self, dropout=None)  # the network's dropout must not reach indices

    def look_up(self, scope: Scope, indices: Value) -> Value:
        """W[index] + b, with the features along axis 1."""
        if (count := self.n_in) is None:
            raise ConfigurationError("it needs n_in, the number of different indices")
        if count - 1 > (exact := 2 ** (np.finfo(scope.dtype).nmant + 1)):
            raise ConfigurationError(
                f"n_in is {count}, but a {scope.dtype} input holds indices only up to {exact}. "
                "Give the network a wider dtype"
            )
        table = scope.weight("W", (count, self.n_out), Fans(1, self.n_out), order="F")
        rows = ops.gather(table, AsIndices(count)(indices), axis=0)
        if self.has_bias:
            rows += scope.bias("b", self.n_out)
        return ops.move_axis(rows, -1, 1)


@dataclass(frozen=True, kw_only=True)
class EmbeddingLayer(LookupLayer):
    """[batch, 1] indices → [batch, n_out]. Each step of a sequence becomes a row."""

    input_rank = 2

    def takes(self) -> InputType:
        return InputType.feed_forward(1)

    def build(self, scope: Scope, x: Signal) -> Signal:
        rows = self.look_up(scope, _only_feature(x))
        return x.like(activate(self.activation, rows)).zero_masked()


@dataclass(frozen=True, kw_only=True)
class EmbeddingSequenceLayer(LookupLayer):
    """[batch, time] or [batch, 1, time] indices → sequences in `output_format`.

    It takes any length, or without `infer_input_length` only `input_length` steps.
    """

    input_length: int = 1
    infer_input_length: bool = True
    output_format: str = "NCW"

    def takes(self) -> InputType:
        return InputType.feed_forward(None)

    def fitted(self, *inputs: InputType) -> Self:
        # DL4J overwrites an inferred length with that of each batch.
        length = 1 if self.infer_input_length else self.input_length
        return replace(super().fitted(*inputs), input_length=length)

    def build(self, scope: Scope, x: Signal) -> Signal:
        if x.rank > 3 or x.channels_last:
            raise ShapeError(
                f"it takes [batch, time] or [batch, 1, time] indices, found {x.to_array().type}"
            )
        indices = x.value if x.rank == 2 else _only_feature(x)
        if not self.infer_input_length:
            indices = ops.ensure_shape(indices, (None, self.input_length))
        channels_last = is_channels_last(self.output_format, 3)
        # DL4J's softmax runs along the last axis of the output, even where that is time.
        axis = 1 if channels_last else 2
        z = ops.move_axis(self.look_up(scope, indices), axis, 1)
        steps = ops.move_axis(activate(self.activation, z), 1, axis)
        return replace(x, value=steps, channels_last=channels_last).zero_masked()


def _only_feature(x: Signal) -> Value:
    if x.type.size not in (1, None):
        raise ShapeError(
            f"it takes one index for each row or step, found {x.size} features. "
            "The input type describes the indices, not their one-hot form"
        )
    return ops.gather(ops.ensure_shape(x.value, (None, 1, *x.type.space)), 0, axis=1)
