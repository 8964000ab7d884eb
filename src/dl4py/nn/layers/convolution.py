"""Convolution layers."""

import math
from dataclasses import dataclass

from dl4py import ops
from dl4py.errors import check_name
from dl4py.graph import Value
from dl4py.nn.initializers import Fans
from dl4py.nn.layer import WeightedLayer
from dl4py.nn.layers.samediff_defined import activated
from dl4py.nn.layers.sliding import SlidingLayer, per_axis
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal
from dl4py.ops import Window
from dl4py.ops.deconvolution import conv_transpose


def window_fans(window: Window, n_in: int, n_out: int) -> Fans:
    cells = math.prod(window.size)
    return Fans(n_in * cells, n_out * cells / math.prod(window.stride))


@dataclass(frozen=True, kw_only=True)
class _Filtering(SlidingLayer, WeightedLayer):
    has_bias: bool = True

    def _activated(self, x: Signal, z: Value) -> Signal:
        return self.slid(x, activated(self.activation, x.like(z)).value)


@dataclass(frozen=True, kw_only=True)
class _Convolution(_Filtering):
    n_out: int

    def build(self, scope: Scope, x: Signal) -> Signal:
        b = scope.bias("b", self.n_out) if self.has_bias else None
        return self._activated(x, self._convolve(scope, x, b, self.window(x)))

    def _convolve(self, scope: Scope, x: Signal, b: Value | None, window: Window) -> Value:
        w = self._weight(scope, x, (self.n_out, x.size, *window.size))
        return ops.conv(x.value, w, b, window)

    def _weight(self, scope: Scope, x: Signal, shape: tuple[int, ...]) -> Value:
        return scope.weight("W", shape, window_fans(self._window, x.size, self.n_out))


@dataclass(frozen=True, kw_only=True)
class Convolution1DLayer(_Convolution):
    """Convolves over time. As in DL4J, W has the shape [n_out, n_in, kernel_size, 1] whatever
    the order of its values."""

    weight_order: str = "KIO"
    """Of W's values: [kernel, in, out] as DL4J reads them, or "OIK" as it did in 2020."""

    input_rank = 3
    centres_windows = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name("weight_order", self.weight_order, ("KIO", "OIK"))

    def _convolve(self, scope: Scope, x: Signal, b: Value | None, window: Window) -> Value:
        sizes = {"O": self.n_out, "I": x.size, "K": window.size[0]}
        stored = self._weight(scope, x, (*sizes.values(), 1))
        w = ops.reshape(stored, [sizes[axis] for axis in self.weight_order])
        order = [*map(self.weight_order.index, sizes)]
        return ops.conv(x.value, ops.transpose(w, order), b, window)


@dataclass(frozen=True, kw_only=True)
class ConvolutionLayer(_Convolution):
    """A 2D convolution. W is [n_out, n_in, height, width]."""

    input_rank = 4


@dataclass(frozen=True, kw_only=True)
class Convolution3D(_Convolution):
    """W is [n_out, n_in, depth, height, width]."""

    input_rank = 5
    centres_windows = True


Convolution1D = Convolution1DLayer
Convolution2D = ConvolutionLayer


@dataclass(frozen=True, kw_only=True)
class _Deconvolution(_Convolution):
    """Its `padding` is cut from the output, and "same" gives size * stride."""

    def window(self, x: Signal) -> Window:
        return self._window  # its windows always tile the output, so "strict" has nothing to check


@dataclass(frozen=True, kw_only=True)
class Deconvolution2D(_Deconvolution):
    """A transposed convolution. W is [n_in, n_out, height, width]."""

    input_rank = 4

    def _convolve(self, scope: Scope, x: Signal, b: Value | None, window: Window) -> Value:
        w = self._weight(scope, x, (x.size, self.n_out, *window.size))
        return conv_transpose(x.value, w, b, window)


@dataclass(frozen=True, kw_only=True)
class Deconvolution3D(_Deconvolution):
    """A transposed convolution. W is [depth, height, width, n_out, n_in]."""

    input_rank = 5

    def _convolve(self, scope: Scope, x: Signal, b: Value | None, window: Window) -> Value:
        w = self._weight(scope, x, (*window.size, self.n_out, x.size))
        return conv_transpose(x.value, ops.transpose(w, (4, 3, 0, 1, 2)), b, window)


@dataclass(frozen=True, kw_only=True)
class _ByChannel(_Filtering):
    depth_multiplier: int = 1
    """The number of filters for each input channel."""

    input_rank = 4
    bias_updated_last = True

    def __post_init__(self) -> None:
        super().__post_init__()
        per_axis("depth_multiplier", self.depth_multiplier, 1, least=1)


@dataclass(frozen=True, kw_only=True)
class DepthwiseConvolution2D(_ByChannel):
    """Filters each channel alone. W is [height, width, n_in, depth_multiplier]."""

    def build(self, scope: Scope, x: Signal) -> Signal:
        window, multiplier = self.window(x), self.depth_multiplier
        b = scope.bias("b", x.size * multiplier) if self.has_bias else None
        fans = window_fans(window, x.size, multiplier)
        w = scope.weight("W", (*window.size, x.size, multiplier), fans)
        return self._activated(x, ops.depthwise_conv(x.value, w, b, window))


@dataclass(frozen=True, kw_only=True)
class SeparableConvolution2D(_ByChannel, _Convolution):
    """A depthwise convolution by W, [depth_multiplier, n_in, height, width], then a pointwise one
    by pW, [n_out, n_in * depth_multiplier, 1, 1], and only then the bias and the activation."""

    def _convolve(self, scope: Scope, x: Signal, b: Value | None, window: Window) -> Value:
        multiplier, middle = self.depth_multiplier, x.size * self.depth_multiplier
        fans = window_fans(window, x.size, multiplier)
        w = scope.weight("W", (multiplier, x.size, *window.size), fans)
        pointwise = scope.weight("pW", (self.n_out, middle, 1, 1), Fans(middle, middle))
        filtered = ops.depthwise_conv(x.value, ops.transpose(w, (2, 3, 1, 0)), None, window)
        return ops.conv(filtered, pointwise, b, Window((1, 1)))
