"""Pooling, and other ops that slide a window."""

import math
from typing import Any, Literal

import ml_dtypes
import numpy as np

from dl4py import ops
from dl4py.errors import UnsupportedError
from dl4py.formats.tensorflow import rule
from dl4py.formats.tensorflow.layouts import (
    Format,
    Ints,
    Padding,
    from_core,
    spatial,
    to_core,
    window_of,
)
from dl4py.graph import Value, known, known_shape
from dl4py.graph.types import unify
from dl4py.ops.patches import patches
from dl4py.ops.pooling import MaxPoolWithArgmax
from dl4py.ops.ranges import arange


def _default_format(ksize: Ints) -> str:
    return "NDHWC" if len(ksize) == 5 else "NHWC"


@rule("MaxPool", "MaxPool3D")
def max_pool(
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: Padding,
    explicit_paddings: Ints = (),
    data_format: Format | None = None,
) -> Value:
    axes = data_format or _default_format(ksize)
    if axes == "NHWC" and ksize[:3] == (1, 1, 1) and ksize[3:] != (1,):
        if strides != ksize or padding == "EXPLICIT":
            raise UnsupportedError("over the channels, with windows that do not tile them")
        return ops.reduce("first_max", ops.reshape(x, [*ops.sizes(x)[:3], -1, ksize[3]]), [-1])
    window = window_of(spatial("ksize", ksize, axes), axes, strides, padding, (), explicit_paddings)
    return from_core(ops.max_pool(to_core(x, axes), window), axes)


@rule("MaxPoolV2")
def max_pool_by_inputs(
    x: Value, ksize: Value, strides: Value, *, padding: Padding, data_format: Format = "NHWC"
) -> Value:
    size, steps = (tuple(known(numbers).tolist()) for numbers in (ksize, strides))
    return max_pool(x, ksize=size, strides=steps, padding=padding, data_format=data_format)


@rule("AvgPool", "AvgPool3D")
def avg_pool(
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: Literal["VALID", "SAME"],
    data_format: Format | None = None,
) -> Value:
    axes = data_format or _default_format(ksize)
    window = window_of(spatial("ksize", ksize, axes), axes, strides, padding)
    return from_core(ops.avg_pool(to_core(x, axes), window), axes)


@rule("MaxPoolWithArgmax", gives=(0, "Targmax"))
def max_pool_with_argmax(
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: Padding,
    include_batch_in_index: bool = False,
    Targmax: str = "int64",
) -> tuple[Value, Value]:
    """The positions count through the flattened image, or the flattened batch."""
    window = window_of(spatial("ksize", ksize, "NHWC"), "NHWC", strides, padding)
    pooled = MaxPoolWithArgmax(window).outputs(to_core(x, "NHWC"))
    values, pixels = (from_core(y, "NHWC") for y in pooled)
    batch, height, width, channels = ops.sizes(x)
    if include_batch_in_index:
        pixels += ops.unsqueeze(arange(batch, x), 1, 2, 3) * height * width
    return values, ops.cast(pixels * channels + arange(channels, x), Targmax)


@rule("Dilation2D", roles={1: "weight"})
def dilate(x: Value, w: Value, *, strides: Ints, rates: Ints, padding: Padding) -> Value:
    """The largest sum of a pixel and the filter's cell, in each window."""
    *size, channels = known_shape(w)
    window, x = window_of(size, "NHWC", strides, padding, rates), to_core(x, "NHWC")
    unify(x.shape[1], channels, "the channels of input and filter")
    # Padding is masked after the sum, where the lowest integer cannot wrap around.
    limits: Any = ml_dtypes.finfo if x.type.is_float else np.iinfo
    lowest = limits(x.dtype).min
    is_real = ops.equal(patches(ops.full([1, 1, *ops.sizes(x)[2:]], 1, x), window), 1)
    sums = patches(x, window) + ops.unsqueeze(ops.move_axis(w, 2, 0), 3, 4)
    return from_core(ops.reduce("first_max", ops.where(is_real, sums, lowest), (2, 3)), "NHWC")


@rule("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(
    x: Value, *, ksizes: Ints, strides: Ints, padding: Padding, rates: Ints = ()
) -> Value:
    """Each window becomes a pixel, with channels in the order (*window, channel)."""
    axes = _default_format(ksizes)
    window = window_of(spatial("ksizes", ksizes, axes), axes, strides, padding, rates)
    cells, rank = patches(to_core(x, axes), window), len(axes)
    moved = ops.transpose(cells, (0, *range(rank, cells.rank), *range(2, rank), 1))
    *kept, channels = (ops.size(moved, axis) for axis in (*range(rank - 1), -1))
    return ops.reshape(moved, [*kept, channels * math.prod(window.size)])
