"""Transposed convolutions. Their weights are those of the convolution that they transpose."""

from dataclasses import replace

import numpy as np

from dl4py.errors import ShapeError
from dl4py.graph import Type, Value, known
from dl4py.graph.types import format_shape
from dl4py.library import derive_backward, distinct, named, sample
from dl4py.library.rules.convolutions import Formats2D, Formats3D, filters, sd_convolution
from dl4py.library.windows import Sliding2D, Sliding3D, channels_first, laid_out, vector
from dl4py.ops import Window
from dl4py.ops.convolution import Conv
from dl4py.ops.deconvolution import conv_transpose

_IMAGES, _VOLUMES = distinct(2, 4, 3, 5), distinct(2, 3, 2, 4, 5)


def _spread(x: Value, bias: Value | None, data_format: str, w: Value, window: Window) -> Value:
    y = conv_transpose(channels_first(x, data_format), w, bias and vector(bias), window)
    return laid_out(y, data_format)


@named("deconv2d")
@sd_convolution("deconv2d", 2)
@sample(_IMAGES, distinct(3, 2, 6, 4), distinct(6), kernel=(3, 2), stride=(2, 1), padding=(1, 0))
@sample(_IMAGES, distinct(3, 2, 6, 5), kernel=(3, 2), stride=2, mode="same", data_format="NHWC")
@sample(_IMAGES, distinct(4, 6, 3, 2), kernel=(3, 2), dilation=(1, 2), weights_format="OIYX")
@sample(_IMAGES, distinct(4, 1, 2, 6), kernel=(1, 2), stride=4, mode="same", weights_format="OYXI")
def deconv2d(
    x: Value, weights: Value, bias: Value | None = None, *, sliding: Sliding2D, formats: Formats2D
) -> Value:
    """The transpose of `conv2d`, with weights [height, width, out, in].

    `padding` is cut from the output, and "same" gives size · stride outputs.
    """
    return _spread(x, bias, formats.data_format, *filters(weights, sliding, formats))


@named("deconv3d")
@sd_convolution("deconv3d", 3)
@sample(_VOLUMES, distinct(2, 3, 1, 4, 3), distinct(4), kernel=(2, 3, 1), padding=(0, 1, 0))
@sample(
    _VOLUMES,
    distinct(2, 1, 3, 4, 5),
    kernel=(2, 1, 3),
    stride=(1, 2, 3),
    mode="same",
    data_format="NDHWC",
)
def deconv3d(
    x: Value, weights: Value, bias: Value | None = None, *, sliding: Sliding3D, formats: Formats3D
) -> Value:
    """The transpose of `conv3d`, with weights [depth, height, width, out, in]."""
    return _spread(x, bias, formats.data_format, *filters(weights, sliding, formats))


@named("deconv2d_tf", "conv2d_input_bp", gives=1)
@sample([2, 6, 7, 6], distinct(3, 2, 6, 4), _IMAGES, kernel=(3, 2), stride=(2, 1))
@sample(
    [2, 8, 6, 6],
    distinct(3, 2, 6, 5),
    _IMAGES,
    kernel=-1,
    stride=2,
    mode="same",
    data_format="NHWC",
)
@sample([2, 6, 12, 5], distinct(1, 1, 6, 4), _IMAGES, kernel=1, stride=(4, 1), mode="same")
@sample(
    [2, 6, 6, 5],
    distinct(1, 1, 6, 4),
    _IMAGES,
    kernel=1,
    stride=(2, 1),
    reference=lambda _, w, x: np.kron(np.einsum("io,nohw->nihw", w[0, 0], x), [[1], [0]]),
    differs="ND4J refuses a shape that the windows do not fill exactly; NumPy gives our values.",
)
@sample([2, 6, 9, 6], distinct(3, 2, 6, 4), _IMAGES, kernel=-1, rejected="gives [2, 4, 7, 5]")
def deconv2d_tf(
    shape: Value, weights: Value, x: Value, *, sliding: Sliding2D, formats: Formats2D
) -> Value:
    """The transpose of a convolution whose input has the given shape."""
    (w, window), data_format = filters(weights, sliding, formats), formats.data_format
    if len(sizes := [*map(int, known(shape).ravel())]) != 4:
        raise ShapeError(f"expected a shape of 4 sizes, found {sizes}")
    wanted = Type(x.dtype, tuple(sizes[data_format.index(axis)] for axis in "NCHW"))
    convolved = Conv(window).infer(wanted, w.type, None)
    if not convolved.admits(channels_first(x, data_format).shape):
        gives = format_shape(convolved.shape["NCHW".index(axis)] for axis in data_format)
        raise ShapeError(f"convolving the shape {sizes} gives {gives}, found {x.type}")
    counts = Type(x.dtype, convolved.shape[2:]).sizes
    cuts = window.margins(wanted.sizes[2:], counts)
    return _spread(x, None, data_format, w, replace(window, padding=cuts))


for _name in "deconv2d", "deconv3d":
    derive_backward(_name)
