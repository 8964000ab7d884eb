"""Keras's convolutions, pooling and resizing, where DL4J has no equal.

Kernels lie as in Keras, with the window's axes first.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dl4py import limits, ops
from dl4py.graph import Value, known_size
from dl4py.library.rules.resize import Method, image_resize
from dl4py.nn.activations import activate
from dl4py.nn.layer import Layer, WeightedLayer
from dl4py.nn.layers.convolution import window_fans
from dl4py.nn.layers.locally_connected import patch_cells
from dl4py.nn.layers.resizing import in_pairs
from dl4py.nn.layers.samediff_defined import output_space
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal
from dl4py.ops import Window
from dl4py.ops.convolution import outputs_first
from dl4py.ops.deconvolution import conv_transpose
from dl4py.ops.indexing import END
from dl4py.ops.shape import pack


@dataclass(frozen=True, kw_only=True)
class _Windowed(Layer):
    """Over one to three axes. It ends a mask."""

    kernel_size: tuple[int, ...]
    stride: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()
    padding: tuple[int, ...] | str = ()
    """Before and after each axis in turn. Or "same", for ceil(size / stride) outputs."""
    data_format: str | None = None

    @property
    def window(self) -> Window:
        if isinstance(self.padding, str):
            return Window(self.kernel_size, self.stride, self.dilation, "same")
        return Window(self.kernel_size, self.stride, self.dilation, tuple(in_pairs(self.padding)))


@dataclass(frozen=True, kw_only=True)
class WindowedPooling(_Windowed):
    """Its "same" windows start at the edge, where DL4J centres those that leave cells over."""

    pooling_type: str

    keeps_size = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        pool = ops.max_pool if self.pooling_type == "max" else ops.avg_pool
        return x.like(pool(x.value, self.window)).without_mask()


@dataclass(frozen=True, kw_only=True)
class _Filtering(_Windowed, WeightedLayer):
    has_bias: bool = True

    def _kernel(self, scope: Scope, key: str, window: Window, *channels: int) -> Value:
        return scope.weight(key, (*window.size, *channels), window_fans(window, *channels))

    def _finished(self, scope: Scope, x: Signal, z: Value) -> Signal:
        if self.has_bias:
            z += ops.per_channel(scope.bias("b", known_size(z, 1)), z)
        return x.like(activate(self.activation, z)).without_mask()


@dataclass(frozen=True, kw_only=True)
class GroupedConvolution(_Filtering):
    """W is [*kernel, n_in / groups, n_out]."""

    n_out: int
    groups: int = 1

    def build(self, scope: Scope, x: Signal) -> Signal:
        w = self._kernel(scope, "W", self.window, x.size // self.groups, self.n_out)
        z = ops.conv(x.value, outputs_first(w), None, self.window, self.groups)
        return self._finished(scope, x, z)


@dataclass(frozen=True, kw_only=True)
class TransposedConvolution(_Filtering):
    """W is [*kernel, n_out, n_in]. `padding` is cut from the output, or added where negative."""

    n_out: int

    def build(self, scope: Scope, x: Signal) -> Signal:
        w = outputs_first(self._kernel(scope, "W", self.window, self.n_out, x.size))
        return self._finished(scope, x, conv_transpose(x.value, w, None, self.window))


@dataclass(frozen=True, kw_only=True)
class DepthwiseConvolution(_Filtering):
    """W is [*kernel, n_in, depth_multiplier]. With `n_out`, a pointwise one by pW follows."""

    depth_multiplier: int = 1
    n_out: int | None = None

    def build(self, scope: Scope, x: Signal) -> Signal:
        w = self._kernel(scope, "W", self.window, x.size, self.depth_multiplier)
        z = ops.depthwise_conv(x.value, w, None, self.window)
        if self.n_out:
            point = Window((1,) * len(self.kernel_size))
            pointwise = self._kernel(scope, "pW", point, x.size * self.depth_multiplier, self.n_out)
            z = ops.conv(z, outputs_first(pointwise), None, point)
        return self._finished(scope, x, z)


@dataclass(frozen=True, kw_only=True)
class UnsharedConvolution(_Filtering):
    """W is [positions, n_in · window cells, n_out], and b is [n_out, *positions]."""

    n_out: int

    def build(self, scope: Scope, x: Signal) -> Signal:
        window, space = self.window, [known_size(x.value, axis) for axis in x.space_axes]
        output, padded = output_space(window, space), ops.pad(x.value, window.pads(space))
        padded_space = [known_size(padded, axis) for axis in x.space_axes]
        cells = patch_cells(window, x.size, padded_space, output, "C")
        w = scope.weight("W", (*cells.shape, self.n_out), window_fans(window, x.size, self.n_out))
        patches = ops.move_axis(ops.gather(ops.flatten(padded), cells, axis=1), 0, 1)
        z = ops.move_axis(patches @ w, 0, 2)
        z = ops.reshape(z, [ops.size(x.value, 0), self.n_out, *output])
        if self.has_bias:
            z += scope.parameter("b", (self.n_out, *output), self.bias_init or 0.0, "bias")
        return x.like(activate(self.activation, z)).without_mask()


@dataclass(frozen=True, kw_only=True)
class AdaptivePooling(Layer):
    """Output i of m pools the cells from floor(i·n/m) to ceil((i + 1)·n/m), along each axis."""

    output_size: Sequence[int]
    pooling_type: str
    data_format: str | None = None

    keeps_size = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        y = x.value
        for axis, count in enumerate(self.output_size, 2):
            limits.spend_on_table("the indices of its windows", known_size(y, axis) + 2 * count)
            edges = np.arange(count + 1)[:, None] * known_size(y, axis)
            starts, ends = edges[:-1] // count, -(-edges[1:] // count)
            cells = starts + np.arange(np.max(ends - starts))
            windows = ops.gather(y, np.minimum(cells, ends - 1), axis)  # short ones repeat a cell
            if self.pooling_type == "max":
                y = ops.reduce("max", windows, [axis + 1])
            else:
                shares = (cells < ends) / (ends - starts)
                shares = shares.reshape(*cells.shape, *[1] * (x.rank - axis - 1))
                y = ops.reduce("sum", windows * scope.graph.constant(shares, y.dtype), [axis + 1])
        return x.like(y).without_mask()


@dataclass(frozen=True, kw_only=True)
class Resizing(Layer):
    """Resizes images as TensorFlow 2 does."""

    size: Sequence[int]
    is_factor: bool = False
    method: Method = "bilinear"
    antialias: bool = False
    margins: Sequence[int] = (0, 0, 0, 0)
    """Top, bottom, left and right: added first, or cut where negative."""
    fill_value: float = 0.0
    data_format: str | None = None

    input_rank = 4
    keeps_size = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        image = x.value
        if any(self.margins):
            image = ops.pad(image, in_pairs([max(n, 0) for n in self.margins]), self.fill_value)
            for axis, (before, after) in enumerate(in_pairs(self.margins), 2):
                image = ops.slice_axis(image, axis, max(-before, 0), min(after, 0) or END)
        size = [
            math.prod([old, new]) if self.is_factor else new
            for old, new in zip(ops.sizes(image)[2:], self.size, strict=True)
        ]
        resized = image_resize(
            ops.move_axis(image, 1, -1),
            pack(size, image),
            method=self.method,
            antialias=self.antialias,
        )
        return x.like(ops.move_axis(ops.cast(resized, image.dtype), -1, 1))
