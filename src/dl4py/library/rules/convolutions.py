"""Convolutions. A kernel size below 1 stands for that of the weights."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.graph import Value
from dl4py.graph.macro import known_size
from dl4py.library.backward import derive_backward
from dl4py.library.samples import Sample, sample
from dl4py.library.table import named
from dl4py.library.windows import (
    CausalMode,
    Format1D,
    Format2D,
    Format3D,
    Mode,
    Pair,
    Triple,
    WeightsFormat,
    channels_first,
    floats,
    laid_out,
    vector,
    window,
)
from dl4py.ops import Window
from dl4py.ops.control import backward
from dl4py.ops.record import distinct

_IMAGES, _VOLUMES = distinct(2, 4, 7, 5), distinct(2, 3, 4, 6, 5)


def filters(
    weights: Value, weights_format: str, kernel: Sequence[int], *geometry: Any
) -> tuple[Value, Window]:
    """The weights as [O, I, *window], and their window."""
    if (rank := weights.rank) != len(kernel) + 2:
        raise ShapeError(f"expected weights with {len(kernel) + 2} axes, found {weights.type}")
    if weights_format == "YXIO":
        weights = ops.transpose(weights, (rank - 1, rank - 2, *range(rank - 2)))
    elif weights_format == "OYXI":
        weights = ops.move_axis(weights, -1, 1)
    size = [n if n > 0 else known_size(weights, axis) for axis, n in enumerate(kernel, 2)]
    if not weights.type.admits((None, None, *size)):
        found = list(weights.shape[2:])
        raise ShapeError(f"the kernel is {size}, but {weights_format} weights have {found}")
    return floats(weights), window(size, *geometry)


def _convolve(x: Value, bias: Value | None, data_format: str, w: Value, sliding: Window) -> Value:
    y = ops.conv(channels_first(x, data_format), w, bias and vector(bias), sliding)
    return laid_out(y, data_format)


def _by_channel(x: Value, bias: Value | None, data_format: str, w: Value, sliding: Window) -> Value:
    x, w = channels_first(x, data_format), ops.transpose(w, (2, 3, 1, 0))
    return laid_out(ops.depthwise_conv(x, w, bias and vector(bias), sliding), data_format)


@named("conv1d")
@sample(distinct(2, 4, 7), distinct(3, 4, 6), distinct(6), kernel=3, stride=2, padding=1)
@sample(
    distinct(2, 7, 4), distinct(3, 4, 6), kernel=-1, dilation=2, mode="causal", data_format="NWC"
)
@sample(distinct(2, 4, 7), distinct(2, 4, 6), kernel=2, mode="same")
@sample(
    distinct(2, 4, 7),
    distinct(6, 4, 1),
    kernel=1,
    weights_format="OIYX",
    reference=lambda x, w: w[..., 0] @ x,
    differs="ND4J fails on weights in any order but YXIO; NumPy gives our values.",
)
@sample(distinct(2, 4, 8), distinct(3, 4, 6), kernel=3, stride=2, mode="causal")
def conv1d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    kernel: int,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    mode: CausalMode = "valid",
    data_format: Format1D = "NCW",
    weights_format: WeightsFormat = "YXIO",
) -> Value:
    """Cross-correlation over sequences. The mode "causal" pads only their start."""
    geometry = [kernel], [stride], [padding], [dilation], mode
    return _convolve(x, bias, data_format, *filters(weights, weights_format, *geometry))


@named("conv2d")
@sample(_IMAGES, distinct(3, 2, 4, 6), distinct(6), kernel=(3, 2), stride=(2, 1), padding=(1, 2))
@sample(_IMAGES, distinct(3, 2, 5, 6), kernel=-1, dilation=(1, 3), mode="same", data_format="NHWC")
@sample(_IMAGES, distinct(6, 4, 3, 2), distinct(1, 6), kernel=(3, 2), weights_format="OIYX")
@sample(
    _IMAGES, distinct(6, 1, 2, 4), kernel=(1, 2), stride=(4, 5), mode="same", weights_format="OYXI"
)
@sample(_IMAGES, distinct(3, 2, 4, 6), kernel=(3, 2), mode="causal")
@sample(_IMAGES, distinct(3, 2, 4, 6), kernel=3, rejected="YXIO weights have [3, 2]")
@sample(_IMAGES, distinct(3, 2, 5, 6), kernel=-1, rejected="input and weights differ: 4 and 5")
@sample(_IMAGES, distinct(3, 2, 4, 6), kernel=-1, stride=0, rejected="stride must be at least 1")
@sample(_IMAGES[0], distinct(3, 2, 4, 6), kernel=-1, rejected="expected the 4 axes NCHW")
def conv2d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    kernel: Pair,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    mode: CausalMode = "valid",
    data_format: Format2D = "NCHW",
    weights_format: WeightsFormat = "YXIO",
) -> Value:
    """Cross-correlation over images."""
    found = filters(weights, weights_format, kernel, stride, padding, dilation, mode)
    return _convolve(x, bias, data_format, *found)


@named("conv3dnew")
@sample(
    _VOLUMES,
    distinct(2, 3, 1, 3, 4),
    distinct(4),
    kernel=(2, 3, 1),
    stride=(1, 2, 3),
    padding=(0, 1, 0),
)
@sample(_VOLUMES, distinct(2, 1, 3, 5, 4), kernel=-1, mode="same", data_format="NDHWC")
@sample(
    _VOLUMES, distinct(4, 3, 2, 3, 1), kernel=(2, 3, 1), dilation=(1, 2, 1), weights_format="OIYX"
)
def conv3d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    kernel: Triple,
    stride: Triple = (1, 1, 1),
    padding: Triple = (0, 0, 0),
    dilation: Triple = (1, 1, 1),
    mode: Mode = "valid",
    data_format: Format3D = "NCDHW",
    weights_format: WeightsFormat = "YXIO",
) -> Value:
    """Cross-correlation over volumes."""
    found = filters(weights, weights_format, kernel, stride, padding, dilation, mode)
    return _convolve(x, bias, data_format, *found)


@named("pointwise_conv2d")
@sample(_IMAGES, distinct(1, 1, 4, 6), distinct(6))
@sample(_IMAGES, distinct(6, 5, 1, 1), data_format="NHWC", weights_format="OIYX")
def pointwise_conv2d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    data_format: Format2D = "NCHW",
    weights_format: WeightsFormat = "YXIO",
) -> Value:
    """A convolution with a window of one pixel."""
    return conv2d(
        x, weights, bias, kernel=(1, 1), data_format=data_format, weights_format=weights_format
    )


@named("depthwise_conv2d")
@sample(_IMAGES, distinct(3, 2, 4, 2), distinct(8), kernel=(3, 2), stride=(2, 1), padding=(1, 0))
@sample(_IMAGES, distinct(3, 2, 5, 2), kernel=-1, dilation=(1, 2), mode="same", data_format="NHWC")
@sample(_IMAGES, distinct(5, 4, 3, 2), kernel=(3, 2), weights_format="OIYX")
def depthwise_conv2d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    kernel: Pair,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    mode: Mode = "valid",
    data_format: Format2D = "NCHW",
    weights_format: WeightsFormat = "YXIO",
) -> Value:
    """Filters each channel alone. The weights' O counts the filters for each."""
    found = filters(weights, weights_format, kernel, stride, padding, dilation, mode)
    return _by_channel(x, bias, data_format, *found)


@named("sconv2d")
@sample(
    _IMAGES, distinct(3, 2, 4, 2), distinct(1, 1, 8, 3), distinct(3), kernel=(3, 2), stride=(2, 1)
)
@sample(
    _IMAGES,
    distinct(3, 2, 5, 2),
    distinct(1, 1, 10, 3),
    kernel=(3, 2),
    mode="same",
    data_format="NHWC",
)
@sample(_IMAGES, distinct(5, 4, 3, 2), distinct(20), kernel=(3, 2), weights_format="OIYX")
def sconv2d(
    x: Value,
    depth_weights: Value,
    point_weights: Value | None = None,
    bias: Value | None = None,
    *,
    kernel: Pair,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    mode: Mode = "valid",
    data_format: Format2D = "NCHW",
    weights_format: WeightsFormat = "YXIO",
) -> Value:
    """A depthwise convolution, then a pointwise one. A third input that is a vector is the bias."""
    if point_weights and not bias and point_weights.rank != 4:
        point_weights, bias = None, point_weights
    found = filters(depth_weights, weights_format, kernel, stride, padding, dilation, mode)
    if not point_weights:
        return _by_channel(x, bias, data_format, *found)
    y = _by_channel(x, None, data_format, *found)
    return pointwise_conv2d(
        y, point_weights, bias, data_format=data_format, weights_format=weights_format
    )


@named("sconv2d_bp", gives=lambda x, gradient, *parameters, **_: [0] * (1 + len(parameters)))
@sample(
    _IMAGES,
    distinct(2, 3, 5, 4),
    distinct(3, 2, 4, 2),
    distinct(1, 1, 8, 3),
    distinct(3),
    kernel=(3, 2),
)
@sample(
    _IMAGES,
    distinct(2, 4, 7, 10),
    distinct(3, 2, 5, 2),
    kernel=(3, 2),
    mode="same",
    data_format="NHWC",
)
def sconv2d_bp(
    x: Value,
    gradient: Value,
    depth_weights: Value,
    point_weights: Value | None = None,
    bias: Value | None = None,
    *,
    kernel: Pair,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    mode: Mode = "valid",
    data_format: Format2D = "NCHW",
    weights_format: WeightsFormat = "YXIO",
) -> tuple[Value, ...]:
    """The backward pass of `sconv2d`."""
    convolve = partial(
        sconv2d,
        kernel=kernel,
        stride=stride,
        padding=padding,
        dilation=dilation,
        mode=mode,
        data_format=data_format,
        weights_format=weights_format,
    )
    inputs = [*filter(None, (x, depth_weights, point_weights, bias))]
    return backward(lambda *given: [convolve(*given)], inputs, [gradient])


def _needs_kernel(call: Sample) -> str:
    refusal = "ND4J fails unless the kernel's size is given; central differences give our values."
    return refusal if call.arguments["kernel"] == -1 else ""


derive_backward("conv2d_bp", "conv2d", differs=_needs_kernel)
for _name in "conv1d", "conv3dnew", "depthwise_conv2d":
    derive_backward(f"{_name}_bp", _name)
