"""Convolutions. A kernel size below 1 stands for that of the weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.graph import Value, known_size
from dl4py.library import Sample, derive_backward, distinct, named, sample, sd_method
from dl4py.library.attributes import Attributes
from dl4py.library.samples import F
from dl4py.library.windows import (
    CausalMode,
    Format1D,
    Format2D,
    Format3D,
    Sliding,
    Sliding2D,
    Sliding3D,
    WeightsFormat,
    channels_first,
    floats,
    laid_out,
    vector,
)
from dl4py.ops import Window
from dl4py.ops.control import backward

_IMAGES, _VOLUMES = distinct(2, 4, 7, 5), distinct(2, 3, 4, 6, 5)


class Formats(Attributes):
    data_format: str
    weights_format: WeightsFormat = "YXIO"


class Formats2D(Formats):
    data_format: Format2D = "NCHW"


class Formats3D(Formats):
    data_format: Format3D = "NCDHW"


class _MaybeCausal(Sliding2D):
    mode: CausalMode = "valid"  # type: ignore[assignment]


def filters(weights: Value, sliding: Sliding, formats: Formats) -> tuple[Value, Window]:
    """The weights as [O, I, *window], and their window."""
    order, kernel = formats.weights_format, sliding.kernel
    if (rank := weights.rank) != len(kernel) + 2:
        raise ShapeError(f"expected weights with {len(kernel) + 2} axes, found {weights.type}")
    if order == "YXIO":
        weights = ops.transpose(weights, (rank - 1, rank - 2, *range(rank - 2)))
    elif order == "OYXI":
        weights = ops.move_axis(weights, -1, 1)
    size = [n if n > 0 else known_size(weights, axis) for axis, n in enumerate(kernel, 2)]
    if not weights.type.admits((None, None, *size)):
        found = list(weights.shape[2:])
        raise ShapeError(f"the kernel is {size}, but {order} weights have {found}")
    return floats(weights), replace(sliding, kernel=size).window()


def _convolve(x: Value, w: Value, bias: Value | None, sliding: Sliding, formats: Formats) -> Value:
    w, window = filters(w, sliding, formats)
    y = ops.conv(channels_first(x, formats.data_format), w, bias and vector(bias), window)
    return laid_out(y, formats.data_format)


def sd_convolution(name: str, axes: int) -> Callable[[F], F]:
    """The method reads the kernel's size from the weights."""
    options = "stride, padding: Padding, dilation, mode, data_format"
    header = f"cnn.{name}(x, weights, bias=None, *, {options})"
    return sd_method(header, kernel=f"converters.kernel(weights, {axes})")


@named("conv1d")
@sd_convolution("conv1d", 1)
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
    """Cross-correlation with weights [width, in, out]. The mode "causal" pads only the start."""
    sliding = Sliding(
        kernel=[kernel], stride=[stride], padding=[padding], dilation=[dilation], mode=mode
    )
    formats = Formats(data_format=data_format, weights_format=weights_format)
    return _convolve(x, weights, bias, sliding, formats)


@named("conv2d")
@sd_method(
    "cnn.conv2d(x, weights, bias=None, *, stride, padding: Padding, dilation, mode: Mode, "
    "data_format, weights_format)",
    kernel="converters.kernel(weights, 2, weights_format)",
)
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
    sliding: _MaybeCausal,
    formats: Formats2D,
) -> Value:
    """Cross-correlation over images, with weights [height, width, in, out].

    The `weights_format` "OIYX" is [out, in, height, width], and "OYXI" has `in` last.
    """
    return _convolve(x, weights, bias, sliding, formats)


@named("conv3dnew")
@sd_convolution("conv3d", 3)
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
    x: Value, weights: Value, bias: Value | None = None, *, sliding: Sliding3D, formats: Formats3D
) -> Value:
    """Cross-correlation over volumes, with weights [depth, height, width, in, out]."""
    return _convolve(x, weights, bias, sliding, formats)


@named("pointwise_conv2d")
@sample(_IMAGES, distinct(1, 1, 4, 6), distinct(6))
@sample(_IMAGES, distinct(6, 5, 1, 1), data_format="NHWC", weights_format="OIYX")
def pointwise_conv2d(
    x: Value, weights: Value, bias: Value | None = None, *, formats: Formats2D
) -> Value:
    """A convolution with a window of one pixel."""
    return _convolve(x, weights, bias, Sliding2D(kernel=(1, 1)), formats)


@named("depthwise_conv2d")
@sd_convolution("depthwise_conv2d", 2)
@sample(_IMAGES, distinct(3, 2, 4, 2), distinct(8), kernel=(3, 2), stride=(2, 1), padding=(1, 0))
@sample(_IMAGES, distinct(3, 2, 5, 2), kernel=-1, dilation=(1, 2), mode="same", data_format="NHWC")
@sample(_IMAGES, distinct(5, 4, 3, 2), kernel=(3, 2), weights_format="OIYX")
def depthwise_conv2d(
    x: Value, weights: Value, bias: Value | None = None, *, sliding: Sliding2D, formats: Formats2D
) -> Value:
    """Filters each channel alone, with weights [height, width, in, filters for each]."""
    w, window = filters(weights, sliding, formats)
    x, w = channels_first(x, formats.data_format), ops.transpose(w, (2, 3, 1, 0))
    return laid_out(ops.depthwise_conv(x, w, bias and vector(bias), window), formats.data_format)


@named("sconv2d")
@sd_method(
    "cnn.separable_conv2d(x, depth_weights, point_weights, bias=None, *, stride, padding: Padding, "
    "dilation, mode, data_format)",
    doc="`depthwise_conv2d`, then a convolution with `point_weights` [1, 1, in · filters, out].",
    kernel="converters.kernel(depth_weights, 2)",
)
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
    sliding: Sliding2D,
    formats: Formats2D,
) -> Value:
    """A depthwise convolution, then a pointwise one. A third input that is a vector is the bias."""
    if point_weights and not bias and point_weights.rank != 4:
        point_weights, bias = None, point_weights
    if not point_weights:
        return depthwise_conv2d(x, depth_weights, bias, sliding=sliding, formats=formats)
    y = depthwise_conv2d(x, depth_weights, sliding=sliding, formats=formats)
    return pointwise_conv2d(y, point_weights, bias, formats=formats)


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
    sliding: Sliding2D,
    formats: Formats2D,
) -> tuple[Value, ...]:
    """The backward pass of `sconv2d`."""
    convolve = partial(sconv2d, sliding=sliding, formats=formats)
    inputs = [*filter(None, (x, depth_weights, point_weights, bias))]
    return backward(lambda *given: [convolve(*given)], inputs, [gradient])


def _needs_kernel(call: Sample) -> str:
    refusal = "ND4J fails unless the kernel's size is given; central differences give our values."
    return refusal if call.arguments["kernel"] == -1 else ""


derive_backward("conv2d", differs=_needs_kernel)
for _name in "conv1d", "conv3dnew", "depthwise_conv2d":
    derive_backward(_name)
