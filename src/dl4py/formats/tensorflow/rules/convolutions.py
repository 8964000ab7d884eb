"""Convolutions and their transposes. A filter is [*window, in / groups, out]."""

from typing import Literal, cast

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.formats.tensorflow import rule
from dl4py.formats.tensorflow.layouts import (
    Format,
    Ints,
    Padding,
    channel_axis,
    from_core,
    to_core,
    window_of,
)
from dl4py.graph import Type, Value, known, known_shape, known_size
from dl4py.graph.types import unify
from dl4py.library.attributes import Attributes
from dl4py.ops import Window
from dl4py.ops.convolution import outputs_first
from dl4py.ops.deconvolution import conv_transpose


class _Sliding(Attributes):
    strides: Ints
    padding: Padding
    explicit_paddings: Ints = ()
    dilations: Ints = ()

    def window(self, w: Value, data_format: str) -> Window:
        return window_of(known_shape(w)[:-2], data_format, **vars(self))


def _format(w: Value, data_format: str | None) -> str:
    """The default depends on the op, which the filter's rank tells."""
    return data_format or f"N{'DHW'[5 - w.rank :]}C"


def _groups(channels: int, w: Value) -> int:
    if not (depth := known_size(w, -2)) or channels % depth or not channels:
        raise ShapeError(f"a filter of {depth} channels does not divide an input of {channels}")
    return channels // depth


@rule("Conv2D", "Conv3D", roles={1: "weight"})
def convolve(
    x: Value,
    w: Value,
    *,
    sliding: _Sliding,
    data_format: Format | None = None,
    use_cudnn_on_gpu: bool = True,
) -> Value:
    axes = _format(w, data_format)
    window, x = sliding.window(w, axes), to_core(x, axes)
    y = ops.conv(x, outputs_first(w), None, window, _groups(known_size(x, 1), w))
    return from_core(y, axes)


@rule("Conv", roles={1: "weight"})
def convolve_any_rank(
    x: Value,
    w: Value,
    *,
    sliding: _Sliding,
    data_format: Literal["CHANNELS_FIRST", "CHANNELS_LAST"] = "CHANNELS_LAST",
    batch_dims: Literal[1] = 1,
    groups: Literal[1] = 1,
) -> Value:
    last = _format(w, None)
    axes = last if data_format == "CHANNELS_LAST" else f"NC{last[1:-1]}"
    return convolve(x, w, sliding=sliding, data_format=cast(Format, axes))


@rule("DepthwiseConv2dNative", roles={1: "weight"})
def convolve_depthwise(
    x: Value, w: Value, *, sliding: _Sliding, data_format: Format = "NHWC"
) -> Value:
    window = sliding.window(w, data_format)
    return from_core(ops.depthwise_conv(to_core(x, data_format), w, None, window), data_format)


@rule("Conv2DBackpropInput", "Conv3DBackpropInputV2", gives=1, roles={1: "weight"})
def convolve_transposed(
    input_sizes: Value,
    w: Value,
    y: Value,
    *,
    sliding: _Sliding,
    data_format: Format | None = None,
    use_cudnn_on_gpu: bool = True,
) -> Value:
    """`input_sizes` is the shape of the result, or only its spatial part."""
    axes = _format(w, data_format)
    window = sliding.window(w, axes)
    y, (channels, *space) = to_core(y, axes), _wanted(input_sizes, w, axes)
    counts = Type(y.dtype, window.output_space(y.type.with_shape(None, None, *space))).sizes
    for count, found in zip(counts, y.shape[2:], strict=True):
        unify(count, found, "the input's size and that which the convolution would give")
    cut = Window(window.size, window.stride, window.dilation, window.margins(space, counts))
    return from_core(conv_transpose(y, outputs_first(w), None, cut, _groups(channels, w)), axes)


def _wanted(input_sizes: Value, w: Value, axes: str) -> list[int]:
    """The channels and the space. The batch may stay unknown."""
    count = known_size(input_sizes, 0)
    if count not in (len(axes), len(axes) - 2):
        raise ShapeError(f"expected sizes for the axes {axes}, found {count}")
    listed = input_sizes.type.elements[count == len(axes) :]
    sizes = [n for n in listed if isinstance(n, int)]
    if len(sizes) < len(listed):
        sizes = known(input_sizes).tolist()[-len(listed) :]
    if count < len(axes):
        return [known_size(w, -2), *sizes]
    return sizes if channel_axis(axes) == 1 else [sizes[-1], *sizes[:-1]]


@rule("DepthwiseConv2dNativeBackpropInput", gives=1, roles={1: "weight"})
def convolve_depthwise_transposed(
    input_sizes: Value, w: Value, y: Value, *, sliding: _Sliding, data_format: Format = "NHWC"
) -> Value:
    w = ops.reshape(w, [*known_shape(w)[:2], 1, -1])
    return convolve_transposed(input_sizes, w, y, sliding=sliding, data_format=data_format)
