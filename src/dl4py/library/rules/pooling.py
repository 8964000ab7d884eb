"""Pooling over windows."""

import numpy as np
import scipy

from dl4py import limits, ops
from dl4py.errors import ConfigurationError
from dl4py.graph import Value, known_size
from dl4py.library import derive_backward, distinct, named, sample, sd_method
from dl4py.library.arguments import DType, Flag
from dl4py.library.windows import (
    Format2D,
    Format3D,
    Sliding,
    Sliding2D,
    Sliding3D,
    channels_first,
    floats,
    laid_out,
)
from dl4py.ops.control import backward
from dl4py.ops.pooling import MaxPoolWithArgmax, root, sum_pool
from dl4py.ops.record import Array

_IMAGES, _VOLUMES = distinct(2, 4, 7, 5), distinct(2, 3, 4, 6, 5)


@named("maxpool2d", "MaxPool2D", "MaxPool", "maxpool")
@sd_method(
    "cnn.max_pooling2d(x, kernel, *, stride, padding: Padding, dilation, mode, data_format)",
    doc="The largest value in each window. As in DL4J, the stride is 1 unless it is set.",
)
@sample(_IMAGES, kernel=(3, 2), stride=(2, 1), padding=(1, 0), dilation=(1, 2))
@sample(_IMAGES, kernel=(3, 2), stride=(1, 2), mode="same", data_format="NHWC")
@sample(_IMAGES, kernel=(1, 2), stride=(4, 5), mode="same")
@sample(_IMAGES, kernel=(8, 2), rejected="window 8 exceeds size 7")
def maxpool2d(
    x: Value, *, sliding: Sliding2D, unused: int = 0, data_format: Format2D = "NCHW"
) -> Value:
    """The largest value in each window of an image. Padding never wins."""
    return laid_out(ops.max_pool(channels_first(x, data_format), sliding.window()), data_format)


@named("maxpool3dnew")
@sd_method("cnn.max_pooling3d(x, kernel, *, stride, padding: Padding, dilation, mode, data_format)")
@sample(_VOLUMES, kernel=(2, 3, 1), stride=(1, 2, 3), padding=(0, 1, 0), dilation=(2, 1, 1))
@sample(_VOLUMES, kernel=(2, 1, 3), stride=2, mode="same", data_format="NDHWC")
def maxpool3d(
    x: Value, *, sliding: Sliding3D, unused: int = 0, data_format: Format3D = "NCDHW"
) -> Value:
    """The largest value in each window of a volume."""
    return laid_out(ops.max_pool(channels_first(x, data_format), sliding.window()), data_format)


def _average(x: Value, sliding: Sliding, count_padding: bool, data_format: str) -> Value:
    x = channels_first(floats(x), data_format)
    return laid_out(ops.avg_pool(x, sliding.window(), count_padding=count_padding), data_format)


@named("avgpool2d", "AvgPool2D", "AvgPool", "avgpool")
@sd_method(
    "cnn.avg_pooling2d(x, kernel, *, stride, padding: Padding, dilation, mode, data_format, "
    "count_padding)"
)
@sample(_IMAGES, kernel=(3, 2), stride=(2, 1), padding=(1, 0), count_padding=True)
@sample(_IMAGES, kernel=(3, 2), stride=(1, 2), mode="same", data_format="NHWC")
@sample(_IMAGES, kernel=(3, 2), padding=1, dilation=(2, 3))
@sample(_IMAGES.astype("int32"), kernel=2, rejected="expected floats")
def avgpool2d(
    x: Value, *, sliding: Sliding2D, count_padding: Flag = False, data_format: Format2D = "NCHW"
) -> Value:
    """The mean of each window, over its real cells or, with `count_padding`, over all."""
    return _average(x, sliding, count_padding, data_format)


@named("avgpool3dnew")
@sd_method(
    "cnn.avg_pooling3d(x, kernel, *, stride, padding: Padding, dilation, mode, data_format, "
    "count_padding)"
)
@sample(_VOLUMES, kernel=(2, 3, 1), stride=(1, 2, 3), padding=(0, 1, 0), count_padding=True)
@sample(_VOLUMES, kernel=(2, 1, 3), stride=2, mode="same", data_format="NDHWC")
def avgpool3d(
    x: Value, *, sliding: Sliding3D, count_padding: Flag = False, data_format: Format3D = "NCDHW"
) -> Value:
    """The mean of each window of a volume."""
    return _average(x, sliding, count_padding, data_format)


def _norms(x: Value, sliding: Sliding, p: int, data_format: str) -> Value:
    if p < 1:
        raise ConfigurationError(f"p must be at least 1, found {p}")
    powers = ops.absolute(channels_first(floats(x), data_format)) ** p
    return laid_out(root(sum_pool(powers, sliding.window()), p), data_format)


@named("pnormpool2d", "PnormPool2D", "PnormPool", "pnormpool")
@sample(_IMAGES, kernel=(3, 2), stride=(2, 1), padding=(1, 0), p=3)
@sample(_IMAGES, kernel=(3, 2), dilation=(1, 2), mode="same", data_format="NHWC")
@sample(_IMAGES, kernel=2, p=0, rejected="p must be at least 1")
def pnormpool2d(
    x: Value, *, sliding: Sliding2D, p: int = 2, data_format: Format2D = "NCHW"
) -> Value:
    """The p-norm of each window of an image."""
    return _norms(x, sliding, p, data_format)


@named("pnormpool2d_bp")
@sample(_IMAGES, distinct(2, 4, 4, 4), kernel=(3, 2), stride=(2, 1), padding=(1, 0), p=3)
@sample(
    _IMAGES, _IMAGES**2, kernel=(3, 2), dilation=(1, 2), padding=1, mode="same", data_format="NHWC"
)
@sample(
    _IMAGES,
    _IMAGES**2,
    kernel=(3, 1),
    mode="same",
    p=1,
    reference=lambda x, g: np.sign(x) * scipy.ndimage.convolve1d(g, [1, 1, 1], 2, mode="constant"),
    differs='In the mode "same", ND4J pads by `padding`, unlike its forward pass; '
    "SciPy gives our values.",
)
def pnormpool2d_bp(
    x: Value,
    gradient: Value,
    *,
    sliding: Sliding2D,
    p: int = 2,
    data_format: Format2D = "NCHW",
    unused: float = 0.0,
) -> Value:
    """The backward pass of `pnormpool2d`."""
    return backward(lambda x: [_norms(x, sliding, p, data_format)], [x], [gradient])[0]


def _maxima_of_pairs(x: Array) -> tuple[Array, Array]:
    """For a window and a stride of two rows, in NCHW."""
    pairs = x.reshape(*x.shape[:2], -1, 2, x.shape[3])
    upper = np.arange(x[0].size).reshape(x.shape[1:])[:, ::2]
    return pairs.max(3), upper + pairs.argmax(3) * x.shape[3]


@named("max_pool_with_argmax", gives=(0, "index_type"))
@sd_method(
    "cnn.max_pool_with_argmax(x, kernel, *, stride, padding: Padding, dilation, mode, "
    "data_format, index_dtype)",
    index_type="index_dtype",
)
@sample(
    distinct(2, 3, 8, 5),
    kernel=(2, 1),
    stride=(2, 1),
    reference=_maxima_of_pairs,
    differs="ND4J's indices only count 0, 1, 2… and it takes every input as NCHW; "
    "TensorFlow gives our values and indices.",
)
@sample(_IMAGES, kernel=2, index_type="float32", rejected="int32 or int64")
def max_pool_with_argmax(
    x: Value,
    *,
    sliding: Sliding2D,
    unused: int = 0,
    data_format: Format2D = "NCHW",
    index_type: DType = "int64",
) -> tuple[Value, Value]:
    """Max pooling, and the index of each maximum in its flattened example, as in TensorFlow."""
    if index_type not in ("int32", "int64"):
        raise ConfigurationError(f"the indices are int32 or int64, found {index_type}")
    x = channels_first(x, data_format)
    values, cells = MaxPoolWithArgmax(sliding.window(centre=False)).outputs(x)
    limits.spend_on_table("the indices of its channels", known_size(x, 1))
    channel = x.graph.active.constant(np.arange(known_size(x, 1))[:, None, None], "int64")
    if data_format == "NHWC":
        indices = cells * ops.size(x, 1) + channel
    else:
        indices = cells + channel * ops.size(x, 2) * ops.size(x, 3)
    return laid_out(values, data_format), laid_out(ops.cast(indices, index_type), data_format)


for _name in "maxpool2d", "maxpool3dnew", "avgpool2d", "avgpool3dnew":
    derive_backward(_name)
