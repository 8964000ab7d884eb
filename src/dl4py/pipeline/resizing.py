"""An ImagePreprocessor's colour conversion, resize and crop as core ops, for images of any size."""

from typing import NamedTuple

import numpy as np

from dl4py import ops
from dl4py.data.images import ImagePreprocessor
from dl4py.graph import Value
from dl4py.ops.elementwise import floor, round_to_even, trunc_div
from dl4py.ops.indexing import Slice
from dl4py.ops.ranges import arange
from dl4py.ops.reduction import cumsum
from dl4py.ops.resampling import Resampling
from dl4py.ops.resize import Resize
from dl4py.ops.shape import pack

_HEIGHT, _WIDTH = 2, 3  # in NCHW
_LUMA = np.array([19595, 38470, 7471], "float32").reshape(3, 1, 1) / 2**16
"""Pillow's fixed-point weights, whose sums are exact in float32."""
_PILLOW = {
    "bilinear": Resampling("linear", exclude_outside=True, antialias=True),
    "bicubic": Resampling("cubic", cubic_coefficient=-0.5, exclude_outside=True, antialias=True),
}
_ONE = 2048  # OpenCV's weights have 11 fractional bits


class _Side(NamedTuple):
    """An axis goes from `old` pixels to `new`, of which `kept` remain from `start` on."""

    old: Value
    new: Value
    start: Value
    kept: int


def resized(how: ImagePreprocessor, images: Value, *, may_reorder: bool = False) -> Value:
    """From uint8 NHWC in RGB order to float32 NCHW in 0…255, with the size and colours of `how`.

    Pillow's passes each end in bytes, so their order shows in the rounding. `may_reorder` follows
    it for each image, which suits a runtime whose Resize is cheap along an axis that stays.
    """
    rows, columns = _sides(how, images)
    if how.antialias:
        x = _cropped(how, _filtered(how, images, rows, columns, may_reorder), rows, columns)
    else:
        x = _sampled(how, images, rows, columns)
    x = ops.flip(x, 1) if how.color == "BGR" else x
    return ops.ensure_shape(x, (images.shape[0], len(how.color), how.height, how.width))


def _sides(how: ImagePreprocessor, images: Value) -> list[_Side]:
    """`ImagePreprocessor._resize_and_crop`, for the rows and the columns."""
    kept = how.height, how.width
    old = [pack([ops.size(images, axis)], images) for axis in (1, 2)]
    new = [pack([int(side / (how.crop_fraction or 1))], images) for side in kept]
    if how.crop_fraction is not None and how.keep_aspect_ratio:
        new = [ops.maximum(new[i], trunc_div(new[1 - i] * old[i], old[1 - i])) for i in (0, 1)]
    whole = round_to_even if how.crop_rounding == "even" else floor
    return [
        _Side(before, after, ops.cast(whole(ops.cast(after - size, "float32") / 2), "int64"), size)
        for before, after, size in zip(old, new, kept, strict=True)
    ]


def _planes(how: ImagePreprocessor, images: Value) -> Value:
    """As float32 NCHW. Broadcasting lets images that are grey already through."""
    x = ops.cast(ops.move_axis(images, -1, 1), "float32")
    return _rounded(ops.reduce("sum", x * _LUMA, [1], keep_dims=True)) if how.color == "L" else x


def _filtered(
    how: ImagePreprocessor, images: Value, rows: _Side, columns: _Side, may_reorder: bool
) -> Value:
    """Pillow's resize."""
    if how.interpolation == "nearest":
        return _planes(how, ops.gather(ops.gather(images, _nearest(rows), 1), _nearest(columns), 2))
    first, second = {_WIDTH: columns.new}, {_HEIGHT: rows.new}
    if may_reorder:  # by the rule of Pillow 13
        is_tall = ops.greater(rows.old - rows.new, ops.maximum(2 * (columns.old - columns.new), 0))
        first = {
            _HEIGHT: ops.where(is_tall, rows.new, rows.old),
            _WIDTH: ops.where(is_tall, columns.old, columns.new),
        }
        second[_WIDTH] = columns.new
    x = _planes(how, images)
    for sizes in first, second:
        x = Resize((*sizes,), _PILLOW[how.interpolation])(x, ops.concat([*sizes.values()], 0))
        x = ops.clip(_rounded(x), 0, 255)
    return x


def _cropped(how: ImagePreprocessor, x: Value, rows: _Side, columns: _Side) -> Value:
    if how.crop_fraction is None:
        return x
    for axis, (_, _, start, kept) in (_HEIGHT, rows), (_WIDTH, columns):
        if how.crop_fraction > 1:  # what the image leaves free is black
            x, start = ops.pad(x, [(kept, kept), *[(0, 0)] * (_WIDTH - axis)]), start + kept
        x = Slice((axis,))(x, start, start + kept, [1])
    return x


def _nearest(side: _Side) -> Value:
    """Pillow adds the step up in float64, and that rounding decides which pixel wins a tie."""
    step = _step(side)
    is_first = ops.equal(arange(ops.gather(side.new, 0, 0), step), 0)
    return ops.cast(cumsum(ops.where(is_first, step / 2, step), 0), "int64")


def _sampled(how: ImagePreprocessor, images: Value, rows: _Side, columns: _Side) -> Value:
    """`data.resizing.bilinear`. Only the pixels that it reads ever become floats."""
    (*ys, y), (*xs, x) = _taps(rows), _taps(columns)
    lines, y = [ops.gather(images, row, 1) for row in ys], ops.unsqueeze(y, 1)
    corners = [[_planes(how, ops.gather(line, column, 2)) for column in xs] for line in lines]
    if not how.rounded:
        top, bottom = (left * (1 - x) + right * x for left, right in corners)
        return top + (bottom - top) * y
    x, y = round_to_even(x * _ONE), ops.cast(round_to_even(y * _ONE), "int32")
    top, bottom = (ops.cast((a * (_ONE - x) + b * x) / 16, "int32") for a, b in corners)
    quarters = trunc_div(top * (_ONE - y), 2**16) + trunc_div(bottom * y, 2**16)
    return ops.cast(trunc_div(quarters + 2, 4), "float32")


def _taps(side: _Side) -> tuple[Value, Value, Value]:
    """For each pixel that is kept: the two that it lies between, and the weight of the second."""
    pixels = ops.cast(side.start, "float64") + (np.arange(side.kept) + 0.5)
    centres = ops.cast(pixels * _step(side) - 0.5, "float32")
    first = ops.cast(before := floor(centres), "int64")
    first, second = (ops.minimum(ops.maximum(x, 0), side.old - 1) for x in (first, first + 1))
    return first, second, centres - before


def _step(side: _Side) -> Value:
    return ops.cast(side.old, "float64") / ops.cast(side.new, "float64")


def _rounded(x: Value) -> Value:
    return floor(x + 0.5)
