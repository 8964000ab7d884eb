"""Cropping and drawing boxes. A box is its top, left, bottom and right, from 0 to 1."""

from typing import Literal, TypeAlias

import numpy as np

from dl4py import limits, ops
from dl4py.errors import ShapeError
from dl4py.graph import Value, known, known_size
from dl4py.graph.types import unify
from dl4py.library import distinct, named, sample, sd_method
from dl4py.ops.elementwise import ceil, floor, floor_mod
from dl4py.ops.ranges import arange

CropMethod: TypeAlias = Literal["bilinear", "nearest"]

_IMAGES = distinct(2, 6, 7, 3, low=0, high=1)
_SINGLES = _IMAGES.astype("float32")
_CROPS = np.array([[0.11, 0.23, 0.87, 0.71], [0.93, -0.27, 0.13, 1.19], [0.31, 0.07, 1.27, 0.61]])
_FRAMES = np.array([_CROPS, [[-0.5, 0.2, 0.7, 1], [0, 0, 0.5, 0.5], [1.5, 0, 2, 1]]], "float32")
_OWNERS = np.array([1, 0, 1], "int32")

# TensorFlow's, in RGBA: yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia.
_PALETTE = np.array([
    (1, 1, 0, 1), (0, 0, 1, 1), (1, 0, 0, 1), (0, 1, 0, 1), (0.5, 0, 0.5, 1),
    (0.5, 0.5, 0, 1), (0.5, 0, 0, 1), (0, 0, 0.5, 1), (0, 1, 1, 1), (1, 0, 1, 1),
])  # fmt: skip


def _check_layout(x: Value, what: str, *dims: str | int) -> None:
    if not x.type.admits(dims):
        raise ShapeError(f"expected {what} [{', '.join(map(str, dims))}], found {x.type}")


def _last(images: Value, axis: int, dtype: str) -> Value:
    """The position of the last pixel."""
    return ops.cast(ops.gather(ops.shape_of(images), axis, 0) - 1, dtype)


def _grid(images: Value, boxes: Value, axis: int, count: int) -> tuple[Value, Value]:
    """Where each crop reads along one axis of the images, and whether that is within them."""
    start, end = (ops.gather(boxes, [side], 1) for side in (axis - 1, axis + 1))
    last = _last(images, axis, boxes.dtype)
    if count == 1:
        positions = 0.5 * (start + end) * last
    else:
        limits.spend_on_table("the positions in a crop", count)
        step = (end - start) * last / (count - 1)
        positions = start * last + step * np.arange(count, dtype=boxes.dtype)
    positions = ops.unsqueeze(positions, 3 - axis)
    # In float32, so that float64's rounding does not push the last pixel off the edge.
    rounded = ops.cast(ops.cast(positions, "float32"), boxes.dtype)
    within = ops.logical_and(ops.greater_equal(rounded, 0), ops.less_equal(rounded, last))
    return ops.where(within, ops.minimum(positions, last), 0), within


def _blend(low: Value, high: Value, positions: Value) -> Value:
    return low + (high - low) * ops.unsqueeze(positions - floor(positions), 3)


@named("crop_and_resize")
@sd_method("image.crop_and_resize")
@sample(_IMAGES, _CROPS, _OWNERS, [5, 4], extrapolation_value=9)
@sample(_SINGLES, _CROPS, _OWNERS, [1, 4], constant=(1,))
@sample(_SINGLES, np.array([[0, 0, 1, 1]], "float32"), [1], [4, 5])
@sample(_IMAGES, _CROPS, _OWNERS, [4, 5], method="nearest", constant=(1,))
@sample(
    *((_IMAGES * 99).astype("int32"), np.array([[0.2, 0, 0.8, 0.5]], "float32"), [1], [4, 4]),
    method="nearest",
    differs="For images of integers, ND4J rounds the boxes to 0 or 1. dl4py does not, nor does "
    "TensorFlow.",
    reference=lambda images, *_: images[1:, 1:5, :4],
)
@sample(_IMAGES, _CROPS, [0, 1], [5, 4], rejected="boxes and of their indices differ: 3 and 2")
@sample(_IMAGES, _CROPS, [0, 1, 2], [5, 4], rejected="index 2 is out")
@sample(_IMAGES, _CROPS, _OWNERS, [5, 0], rejected="found [5, 0]")
def crop_and_resize(
    images: Value,
    boxes: Value,
    box_indices: Value,
    crop_size: Value,
    *,
    method: CropMethod = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    """Cut each box out of the image that its index names, and resize it to [height, width].

    A box is its top, left, bottom and right, as fractions of the image.
    """
    _check_layout(images, "images", "batch", "height", "width", "channels")
    _check_layout(boxes, "boxes", "n", 4)
    _check_layout(box_indices, "box indices", "n")
    unify(boxes.shape[0], box_indices.shape[0], "the numbers of boxes and of their indices")
    size = known(crop_size).ravel()
    if size.dtype.kind not in "iu" or len(size) != 2 or size.min() < 1:
        raise ShapeError(f"expected a positive whole height and width, found {size.tolist()}")
    dtype = "float64" if images.dtype == "float64" else "float32"
    (rows, row_within), (columns, column_within) = (
        _grid(images, ops.cast(boxes, dtype), axis, int(size[axis - 1])) for axis in (1, 2)
    )
    batch, height, width, channels = ops.sizes(images)
    pixels = ops.reshape(images, [batch * height * width, channels])
    owners = ops.unsqueeze(ops.gather(arange(batch, images), box_indices, 0), 1, 2)

    def at(row: Value, column: Value) -> Value:
        flat = (owners * height + ops.cast(row, "int64")) * width + ops.cast(column, "int64")
        return ops.cast(ops.gather(pixels, flat, 0), dtype)

    if method == "nearest":
        crops = at(floor(rows + 0.5), floor(columns + 0.5))
    else:
        top, bottom = (
            _blend(at(row, floor(columns)), at(row, ceil(columns)), columns)
            for row in (floor(rows), ceil(rows))
        )
        crops = _blend(top, bottom, rows)
    within = ops.unsqueeze(ops.logical_and(row_within, column_within), 3)
    return ops.cast(ops.where(within, crops, extrapolation_value), images.dtype)


def _sides(images: Value, boxes: Value, axis: int) -> tuple[Value, Value]:
    """For each box and each pixel along an axis: whether the box spans it, and ends at it."""
    scaled = boxes * _last(images, axis, boxes.dtype)
    start, end = (ops.cast(ops.gather(scaled, [i], 2), "int64") for i in (axis - 1, axis + 1))
    pixels = arange(ops.size(images, axis), images)
    spans = ops.logical_and(ops.less_equal(start, pixels), ops.less_equal(pixels, end))
    ends = ops.logical_or(ops.equal(pixels, start), ops.equal(pixels, end))
    return ops.unsqueeze(spans, 4 - axis), ops.unsqueeze(ops.logical_and(spans, ends), 4 - axis)


def _palette(images: Value, colors: Value | None) -> Value:
    channels = known_size(images, 3)
    if channels not in (1, 3, 4):
        raise ShapeError(f"expected 1, 3 or 4 channels, found {channels}")
    if colors is None or not known_size(colors, 0):
        default = np.ones((1, 1)) if channels == 1 else _PALETTE[:, :channels]
        return images.graph.active.constant(default, images.dtype)
    if colors.rank != 2 or known_size(colors, 1) < channels:
        raise ShapeError(f"expected colors [n, {channels} or more], found {colors.type}")
    return ops.cast(ops.slice_axis(colors, 1, 0, channels), images.dtype)


@named("draw_bounding_boxes")
@sample(_SINGLES, _FRAMES, distinct(2, 4).astype("float32"))
@sample(_SINGLES, _FRAMES, np.zeros((0, 4), "float32"))
@sample(_SINGLES[..., :1], _FRAMES, np.zeros((0, 4), "float32"))
@sample(_SINGLES, _FRAMES[:1], rejected="images and of their lists of boxes differ: 2 and 1")
@sample(_SINGLES, _FRAMES, distinct(4, 2), rejected="expected colors [n, 3 or more]")
def draw_bounding_boxes(images: Value, boxes: Value, colors: Value | None = None) -> Value:
    """Images with the outlines of their boxes, which take the colours in turn."""
    _check_layout(images, "images", "batch", "height", "width", "channels")
    _check_layout(boxes, "boxes", "batch", "n", 4)
    unify(images.shape[0], boxes.shape[0], "the numbers of images and of their lists of boxes")
    # Each pixel gets the number of the last box on it. A box 0 is put first, to stand for none.
    boxes = ops.pad(ops.cast(boxes, "float32"), [(1, 0), (0, 0)])
    (rows, top_or_bottom), (columns, left_or_right) = (_sides(images, boxes, i) for i in (1, 2))
    outlines = ops.logical_or(
        ops.logical_and(top_or_bottom, columns), ops.logical_and(rows, left_or_right)
    )
    numbers = ops.unsqueeze(ops.cast(arange(ops.size(boxes, 1), boxes), "int32"), 1, 2)
    topmost = ops.reduce("max", ops.where(outlines, numbers, 0), [1])
    palette = _palette(images, colors)
    paint = ops.gather(palette, floor_mod(topmost - 1, known_size(palette, 0)), 0)
    return ops.where(ops.unsqueeze(ops.greater(topmost, 0), 3), paint, images)
