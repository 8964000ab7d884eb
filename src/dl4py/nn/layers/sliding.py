"""The settings that convolution and pooling layers share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, TypeAlias

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError, unknown_name
from dl4py.graph import Value
from dl4py.nn.layer import Layer
from dl4py.nn.signal import Signal
from dl4py.ops import Window
from dl4py.ops.pooling import PoolMask
from dl4py.ops.window import centred

PerAxis: TypeAlias = int | Sequence[int]
"""One number for all spatial axes, or one for each."""

CONVOLUTION_MODES = ("truncate", "strict", "same", "causal")


def per_axis(name: str, value: PerAxis, count: int, least: int) -> tuple[int, ...]:
    values = np.full(count, value) if np.ndim(value) == 0 else np.asarray(value)
    if values.shape != (count,) or values.dtype.kind not in "iu" or values.min() < least:
        wanted = "a whole number" if count == 1 else f"1 or {count} whole numbers"
        raise ConfigurationError(f"{name} takes {wanted} from {least} up, found {value}")
    return tuple(values.tolist())


@dataclass(frozen=True, kw_only=True)
class SlidingLayer(Layer):
    kernel_size: PerAxis
    stride: PerAxis = 1
    padding: PerAxis = 0
    dilation: PerAxis = 1
    convolution_mode: str | None = None
    """"truncate" (the default) drops cells that fill no window, and "strict" refuses to.
    "same" gives ceil(size / stride) outputs and ignores `padding`. So does "causal", which is
    for sequences and pads only their start."""
    data_format: str | None = None

    centres_windows: ClassVar[bool] = False
    """Whether DL4J centres "same" windows that leave cells over. Elsewhere it refuses those."""

    def __post_init__(self) -> None:
        super().__post_init__()
        assert self.input_rank
        for name, least in ("kernel_size", 1), ("stride", 1), ("padding", 0), ("dilation", 1):
            object.__setattr__(
                self, name, per_axis(name, getattr(self, name), self.input_rank - 2, least)
            )
        if self.convolution_mode not in (None, *CONVOLUTION_MODES):
            raise unknown_name("convolution_mode", self.convolution_mode, CONVOLUTION_MODES)
        if self.convolution_mode == "causal" and self.input_rank != 3:
            raise ConfigurationError(
                f"the convolution_mode 'causal' is for 1D layers, not {type(self).__name__}. "
                "Use 'truncate', 'strict' or 'same'"
            )

    def window(self, x: Signal) -> Window:
        window = self._window
        if self.convolution_mode == "causal":
            return replace(window, padding=((window.extent[0] - 1, 0),))
        if self.convolution_mode == "strict":
            _check_tiling(window, x.type.space)
        return window

    def slid(self, x: Signal, output: Value) -> Signal:
        """`output`, with the mask of `x` shrunk to it: a window is real if any of its cells is."""
        if x.mask is None or (x.rank > 3 and x.mask.rank != x.rank):
            return x.like(output)
        # DL4J pads the mask on both sides even in the mode "causal".
        mode = "same" if self.convolution_mode == "causal" else self.convolution_mode
        window = replace(self, convolution_mode=mode)._window
        if window.padding == "same" and set(window.stride) == {1}:
            return x.like(output)
        if x.rank == 3:
            mask = ops.maximum(ops.max_pool(x.broadcast_mask(), window), 0)
            return replace(x.like(output), mask=ops.flatten(mask))
        return replace(x.like(output), mask=PoolMask(window)(x.mask))

    @property
    def _window(self) -> Window:
        size, stride, padding, dilation = (
            tuple(np.ravel(value).tolist())
            for value in (self.kernel_size, self.stride, self.padding, self.dilation)
        )
        if self.convolution_mode != "same":
            return Window(size, stride, dilation, tuple((pad, pad) for pad in padding))
        window = Window(size, stride, dilation, "same")
        return centred(window) if self.centres_windows else window


def _check_tiling(window: Window, space: Sequence[int | None]) -> None:
    pads = window.pads([n or 0 for n in space])
    for n, pad, extent, stride in zip(space, pads, window.extent, window.stride, strict=True):
        if n and (n + sum(pad) - extent) % stride:
            raise ShapeError(
                f"windows of {extent} at stride {stride} do not tile size {n + sum(pad)}. "
                "Use the convolution_mode 'truncate' or 'same'"
            )
