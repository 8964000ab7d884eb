"""Ops that take images apart into windows, put them together, or repeat their pixels."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dl4py import limits, ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Type, Value, known, known_shape, known_size
from dl4py.graph.types import unify
from dl4py.library import derive_backward, distinct, named, sample, sd_method
from dl4py.library.arguments import Flag
from dl4py.library.windows import (
    Mode,
    Pair,
    Sliding,
    Sliding2D,
    Triple,
    channels_first,
    floats,
    laid_out,
)
from dl4py.ops.control import backward
from dl4py.ops.deconvolution import conv_transpose
from dl4py.ops.patches import patches, upsample
from dl4py.ops.record import Array

_IMAGES, _VOLUMES = distinct(2, 4, 7, 5), distinct(2, 3, 4, 1, 5)


@named("im2col")
@sd_method(
    "cnn.im2col(x, kernel, *, stride, padding, dilation)",
    doc="The windows of NCHW images, as [batch, channels, *kernel, *positions].",
    padding="converters.padding(padding)",
)
@sample(_IMAGES, kernel=(3, 2), stride=(2, 1), padding=(1, 0), dilation=(1, 2), fill=0.5)
@sample(_IMAGES, kernel=(5, 1), stride=(1, 5), padding=(1, 0), mode="same")
def im2col(x: Value, *, sliding: Sliding2D, fill: float = 0.0) -> Value:
    """The windows of NCHW images, as [batch, channels, *kernel, *positions].

    The mode only counts the positions: with "same" too, `padding` says where the first one lies.
    """
    x = channels_first(x, "NCHW")
    space = Type(x.dtype, (1, 1, known_size(x, 2), known_size(x, 3)))
    counts = space.with_shape(*sliding.window().output_space(space))
    return patches(x, replace(sliding, mode="valid").window(), fill, counts.sizes)


@named("col2im")
@sd_method("cnn.col2im(columns, size, *, stride=1, padding=0, dilation)")
@sample(distinct(2, 4, 3, 2, 4, 3), stride=(2, 1), padding=(1, 0), size=(7, 5), dilation=(1, 2))
@sample(distinct(2, 1, 3, 2, 4, 5), stride=2, padding=0, size=(8, 12), unused=1)
@sample(_IMAGES, stride=1, padding=0, size=3, rejected="expected 6 axes")
def col2im(
    columns: Value,
    *,
    stride: Pair,
    padding: Pair,
    size: Pair,
    dilation: Pair = (1, 1),
    unused: int = 0,
) -> Value:
    """The transpose of `im2col`: adds the windows up in images of the given size."""
    if columns.rank != 6 or min(size) < 1:
        raise ShapeError(f"expected 6 axes and a positive size, found {columns.type} and {size}")
    found = [known_size(columns, axis) for axis in range(2, 6)]
    sliding = Sliding(kernel=found[:2], stride=stride, padding=padding, dilation=dilation).window()
    # One filter for each cell of the window, which puts its input there and nowhere else.
    cells = math.prod(sliding.size)
    limits.spend_on_table("its filters", cells, cells)
    one_hot = columns.graph.active.constant(np.eye(cells).reshape(cells, 1, *sliding.size))
    images = conv_transpose(
        ops.reshape(floats(columns), [-1, cells, *found[2:]]),
        ops.cast(one_hot, columns.dtype),
        None,
        replace(sliding, padding=sliding.margins(size, found[2:])),
    )
    return ops.reshape(images, [*ops.sizes(columns)[:2], *size])


def _rows_of_five(x: Array) -> Array:
    padded = np.pad(x, [(0, 0), (0, 0), (2, 2), (0, 0)])
    return np.concatenate([padded[:, :, i : i + x.shape[2]] for i in range(5)], axis=3)


@named("extract_image_patches")
@sd_method("image.extract_image_patches(images, kernel, *, stride, dilation, mode)")
@sd_method("cnn.extract_image_patches(x, kernel, *, stride, dilation, mode)")
@sample(_IMAGES, kernel=(2, 3), stride=(1, 2), dilation=(2, 1))
@sample(np.arange(60).reshape(1, 4, 5, 3), kernel=(2, 3), mode="same")
@sample(
    _IMAGES,
    kernel=(1, 5),
    mode="same",
    reference=_rows_of_five,
    differs='In the mode "same", ND4J pads by at most one pixel at the start, whatever the window; '
    "TensorFlow gives our values.",
)
def extract_image_patches(
    x: Value, *, kernel: Pair, stride: Pair = (1, 1), dilation: Pair = (1, 1), mode: Mode = "valid"
) -> Value:
    """The windows of NHWC images, each flattened into the channels of one pixel."""
    sliding = Sliding(kernel=kernel, stride=stride, dilation=dilation, mode=mode)
    found = patches(channels_first(x, "NHWC"), sliding.window(centre=False))
    found = ops.transpose(found, (0, 4, 5, 2, 3, 1))
    return ops.reshape(found, [*ops.sizes(found)[:3], ops.size(x, 3) * math.prod(kernel)])


@named("dilation2d")
@sd_method("cnn.dilation2d(x, weights, *, stride: NHWC = 1, dilation: NHWC = 1, mode='valid')")
@sample(_IMAGES, distinct(2, 3, 5) / 7, mode="valid", dilation=(1, 2, 1, 1), stride=(1, 1, 2, 1))
@sample(_IMAGES, distinct(3, 2, 5) / 7, [1, 1, 3, 1], [1, 2, 1, 1], mode="same")
@sample(_IMAGES, distinct(2, 3, 5), mode="same", stride=2, rejected="[1, height, width, 1]")
def dilation2d(
    x: Value,
    weights: Value,
    dilations: Value | None = None,
    strides: Value | None = None,
    *,
    mode: Mode,
    dilation: tuple[int, int, int, int] = (1, 1, 1, 1),
    stride: tuple[int, int, int, int] = (1, 1, 1, 1),
) -> Value:
    """Greyscale dilation of NHWC images, with weights [height, width, channels].

    It gives the largest sum of a pixel and its weight in each window.
    """
    if weights.rank != 3:
        raise ShapeError(f"expected weights [height, width, channels], found {weights.type}")
    x, kernel = channels_first(floats(x), "NHWC"), known_shape(weights)[:2]
    unify(x.shape[1], weights.shape[2], "the channels of input and weights")
    steps, gaps = _spatial(strides, stride), _spatial(dilations, dilation)
    sliding = Sliding(kernel=kernel, stride=steps, dilation=gaps, mode=mode)
    found = patches(x, sliding.window(centre=False), -math.inf)
    sums = found + ops.unsqueeze(ops.move_axis(weights, 2, 0), 3, 4)
    return laid_out(ops.reduce("max", sums, [2, 3]), "NHWC")


def _spatial(given: Value | None, otherwise: Sequence[int]) -> list[int]:
    steps = known(given).ravel().tolist() if given else list(otherwise)
    if len(steps) != 4 or steps[::3] != [1, 1]:
        raise ConfigurationError(f"expected steps as [1, height, width, 1], found {steps}")
    return steps[1:3]


def _upsampled(x: Value, scale: Sequence[int], data_format: str) -> Value:
    if min(scale) < 1:
        raise ConfigurationError(f"scale must be at least 1, found {list(scale)}")
    return laid_out(upsample(channels_first(x, data_format), scale), data_format)


def _summed_blocks(x: Value, gradient: Value, data_format: str) -> Value:
    small, large = (known_shape(channels_first(y, data_format))[2:] for y in (x, gradient))
    scale = [grown // max(n, 1) for n, grown in zip(small, large, strict=True)]
    return backward(lambda x: [_upsampled(x, scale, data_format)], [x], [gradient])[0]


@named("upsampling2d", "upsampling")
@sd_method(
    "cnn.upsampling2d(x, scale, *, data_format: Format2D = 'NCHW')",
    channels_first="converters.is_channels_first(data_format, Format2D)",
)
@sample(_IMAGES, scale=(2, 3))
@sample(_IMAGES, scale=(1, 2), channels_first=True)
@sample(_IMAGES, scale=0, rejected="scale must be at least 1")
def upsampling2d(x: Value, *, scale: Pair, channels_first: Flag = False) -> Value:
    """Repeats each pixel `scale` times along each axis."""
    return _upsampled(x, scale, "NCHW" if channels_first else "NHWC")


@named("upsampling3d")
@sd_method(
    "cnn.upsampling3d(x, scale, *, data_format: Format3D = 'NCDHW')",
    channels_first="converters.is_channels_first(data_format, Format3D)",
    unused="data_format == 'NCDHW'",  # Java reads the layout one argument later than its kernel
)
@sample(_VOLUMES, scale=(2, 1, 3))
@sample(_VOLUMES, scale=(1, 2, 3), channels_first=True, unused=0)
def upsampling3d(
    x: Value, *, scale: Triple, channels_first: Flag = False, unused: int | None = None
) -> Value:
    """Repeats each voxel `scale` times along each axis."""
    return _upsampled(x, scale, "NCDHW" if channels_first else "NDHWC")


@named("upsampling2d_bp", "upsampling_bp")
@sample(_IMAGES, distinct(2, 8, 21, 5))
@sample(_IMAGES, distinct(2, 4, 7, 10), channels_first=True, unused=(2, 1))
def upsampling2d_bp(
    x: Value, gradient: Value, *, channels_first: Flag = False, unused: tuple[int, ...] = ()
) -> Value:
    """The backward pass of `upsampling2d`."""
    return _summed_blocks(x, gradient, "NCHW" if channels_first else "NHWC")


@named("upsampling3d_bp")
@sample(_VOLUMES, distinct(2, 6, 4, 3, 5))
@sample(_VOLUMES, distinct(2, 3, 4, 2, 10), channels_first=True)
def upsampling3d_bp(x: Value, gradient: Value, *, channels_first: Flag = False) -> Value:
    """The backward pass of `upsampling3d`."""
    return _summed_blocks(x, gradient, "NCDHW" if channels_first else "NDHWC")


derive_backward("im2col")
