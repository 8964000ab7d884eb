"""Like convolutions, but with separate weights at each position."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dl4py import limits, ops
from dl4py.errors import ShapeError, check_name
from dl4py.nn.activations import ActivationLike
from dl4py.nn.input_type import InputType, is_channels_last
from dl4py.nn.layers.convolution import window_fans
from dl4py.nn.layers.samediff_defined import (
    SameDiffDefinedLayer,
    activated,
    known_space,
    output_space,
)
from dl4py.nn.layers.sliding import PerAxis, SlidingLayer, per_axis
from dl4py.nn.scope import Order, Scope
from dl4py.nn.signal import Signal
from dl4py.ops import Window

_MODES = ("same", "truncate", "strict")


@dataclass(frozen=True, kw_only=True)
class LocallyConnectedLayer(SlidingLayer, SameDiffDefinedLayer):
    """W is [positions, n_in · window cells, n_out], and all positions share b.

    As in DL4J, `dilation` changes the padding and the output's size, but spreads no window.
    """

    n_out: int
    kernel_size: PerAxis = 2
    convolution_mode: str = "same"
    activation: ActivationLike = "tanh"
    has_bias: bool = True
    input_size: PerAxis | None = None
    """The input's length, or its height and width. Inferred where the input type has them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name("convolution_mode", self.convolution_mode, _MODES)
        if self.input_size is not None:
            space = per_axis("input_size", self.input_size, np.size(self.kernel_size), 1)
            object.__setattr__(self, "input_size", space)

    @property
    def _space(self) -> tuple[int, ...]:
        if self.input_size is None:
            raise ShapeError(
                "it has weights for each position, so its input needs a fixed size. "
                "Give that in the input type, or as input_size"
            )
        return tuple(np.ravel(self.input_size).tolist())

    def takes(self) -> InputType | None:
        if self.input_size is None:
            return None
        format, rank = self.data_format, len(self._space) + 2
        return InputType(self.n_in, self._space, bool(format and is_channels_last(format, rank)))

    def fitted(self, *inputs: InputType) -> Self:
        return replace(self, input_size=known_space(inputs[0]) or self.input_size)

    def build(self, scope: Scope, x: Signal) -> Signal:
        x = x.like(ops.ensure_shape(x.value, (None, None, *self._space)))
        window, batch = self.window(x), ops.size(x.value, 0)
        output, pads = output_space(window, self._space), window.pads(self._space)
        shape = math.prod(output), x.size * math.prod(window.size), self.n_out
        w = scope.weight("W", shape, window_fans(window, x.size, self.n_out))
        b = scope.bias("b", self.n_out) if self.has_bias else None

        padded = [size + sum(pad) for size, pad in zip(self._space, pads, strict=True)]
        cells = patch_cells(window, x.size, padded, output, "F")
        patches = ops.gather(ops.flatten(ops.pad(x.value, pads)), cells, axis=1)
        y = ops.move_axis(patches, 0, 1) @ w
        y = ops.move_axis(y + b if b else y, 0, 2)
        return activated(self.activation, x.like(ops.reshape(y, [batch, self.n_out, *output])))


@dataclass(frozen=True, kw_only=True)
class LocallyConnected1D(LocallyConnectedLayer):
    """Over sequences of one length. A mask passes through as it is."""

    input_rank = 3


@dataclass(frozen=True, kw_only=True)
class LocallyConnected2D(LocallyConnectedLayer):
    """Over images of one size.

    As in DL4J, the windows are taken column by column and the results laid out row by row. A
    square output is thus transposed, and any other is shuffled.
    """

    input_rank = 4


def patch_cells(
    window: Window, channels: int, padded: Sequence[int], output: Sequence[int], order: Order
) -> NDArray[np.intp]:
    """[positions, channels · window cells]: where each patch lies in one flattened example."""
    limits.spend_on_table("the indices of its patches", *output, channels, *window.size)
    corners = np.indices(output).reshape(len(output), -1, order=order).T * window.stride
    offsets = np.indices((channels, *window.size)).reshape(len(output) + 1, -1)
    starts = np.ravel_multi_index(tuple(corners.T), padded)
    return np.asarray(starts[:, None] + np.ravel_multi_index(tuple(offsets), (channels, *padded)))
