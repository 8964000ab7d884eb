"""Ops on boxes. They take one box at a time, as each has a number of cells of its own."""

import math
from collections.abc import Callable
from typing import Literal

from dl4py import ops
from dl4py.errors import FormatError
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.operands import scalar
from dl4py.formats.onnx.rules.windows import Flag, Ints
from dl4py.graph import Value, known_size
from dl4py.library.recurrence import expect
from dl4py.ops.elementwise import ceil, floor, floor_div, floor_mod, trunc
from dl4py.ops.ranges import arange
from dl4py.ops.scattering import within_range
from dl4py.ops.shape import stack
from dl4py.ops.suppression import NonMaxSuppression

Reading = Callable[[Value, Value, int, int | Value], tuple[Value, Value]]
"""From a box's start and end on one axis, the number of bins and the size of that axis, to the
cells that each bin reads and their weights, both as [bins, cells]."""


def _pool_boxes(
    x: Value, images: Value, boxes: Value, bins: Ints, read: Reading, kind: str
) -> Value:
    expect("images", x, None, None, None, None)
    expect("boxes", boxes, images.shape[0], 4)
    batch, channels, height, width = ops.sizes(x)
    pixels = ops.reshape(ops.move_axis(x, 1, 3), [batch * height * width, channels])

    def pool(image: Value, box: Value) -> list[Value]:
        left, top, right, bottom = (ops.gather(box, i, 0) for i in range(4))
        rows, row_weights = read(top, bottom, bins[0], height)
        columns, column_weights = read(left, right, bins[1], width)
        cells = ops.gather(pixels, ops.unsqueeze(image * height + rows, 2, 3) * width + columns, 0)
        weights = ops.unsqueeze(ops.unsqueeze(row_weights, 2, 3) * column_weights, 4)
        return [ops.reduce(kind, cells * ops.cast(weights, x.dtype), [1, 3])]

    # One more box, as a detector may find none and a scan needs a step.
    images = ops.pad(within_range(images, batch, "batch indices"), [(1, 0)])
    [pooled] = ops.scan(pool, [], [images, ops.pad(boxes, [(1, 0), (0, 0)])])
    pooled = ops.reshape(ops.slice_axis(pooled, 0, 1), [ops.size(boxes, 0), *bins, channels])
    return ops.move_axis(pooled, 3, 1)


def _counting(count: int | Value, like: Value) -> Value:
    return ops.cast(arange(count, like), like.dtype)


def _as_type_of(size: int | Value, like: Value) -> Value | int:
    return ops.cast(size, like.dtype) if isinstance(size, Value) else size


def _at_least_single(boxes: Value) -> Value:
    return boxes if boxes.dtype == "float64" else ops.cast(boxes, "float32")


@rule("RoiAlign")
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel", None] = None,
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Value:
    """As in ONNX Runtime and the standard's own cases, "max" is over the weighted corners."""
    default = "half_pixel" if opset >= 16 else "output_half_pixel"
    is_shifted = (coordinate_transformation_mode or default) == "half_pixel"

    def read(start: Value, end: Value, bins: int, size: int | Value) -> tuple[Value, Value]:
        step = (end - start if is_shifted else ops.maximum(end - start, 1)) / bins
        wanted = ops.full([], sampling_ratio, step) if sampling_ratio > 0 else ceil(step)
        count, last = ops.maximum(wanted, 1), _as_type_of(size, step) - 1
        within = (_counting(ops.cast(count, "int64"), step) + 0.5) * step / count
        at = start + ops.unsqueeze(_counting(bins, step), 1) * step + within
        counts = ops.logical_and(ops.greater_equal(at, -1), ops.less_equal(at, last + 1))
        share = ops.cast(ops.logical_and(counts, ops.greater(wanted, 0)), at.dtype)
        share = share / count if mode == "avg" else share
        at = ops.minimum(ops.maximum(at, 0), last)
        low = floor(at)
        cells = ops.cast(ops.concat([low, ops.minimum(low + 1, last)], 1), "int64")
        return cells, ops.concat([(1 - (at - low)) * share, (at - low) * share], 1)

    boxes = _at_least_single(rois) * spatial_scale - 0.5 * is_shifted
    kind = "sum" if mode == "avg" else "max"
    return _pool_boxes(x, batch_indices, boxes, (output_height, output_width), read, kind)


@rule("MaxRoiPool")
def max_roi_pool(x: Value, rois: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Value:
    if len(pooled_shape) != 2:
        raise FormatError(f"expected a pooled_shape of 2 sizes, found {list(pooled_shape)}")

    def read(start: Value, end: Value, bins: int, size: int | Value) -> tuple[Value, Value]:
        edges = _counting(bins + 1, start) * (ops.maximum(end - start + 1, 1) / bins)
        first, stop = (
            ops.minimum(ops.relu(ops.cast(ops.unsqueeze(edge + start, 1), "int64")), size)
            for edge in (floor(ops.slice_axis(edges, 0, 0, -1)), ceil(ops.slice_axis(edges, 0, 1)))
        )
        # A narrower bin reads its last cell again, and an empty one gives 0.
        widest = ops.maximum(ops.reduce("max", stop - first), 1)
        cells = ops.relu(ops.minimum(first + arange(widest, start), stop - 1))
        return cells, ops.cast(ops.greater(stop, first), start.dtype)

    boxes = _at_least_single(ops.slice_axis(rois, 1, 1)) * spatial_scale
    images = ops.cast(ops.gather(rois, 0, 1), "int64")
    return _pool_boxes(x, images, trunc(boxes + 0.5 * ops.sign(boxes)), pooled_shape, read, "max")


@rule("NonMaxSuppression", gives="int64")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: Flag = 0,
) -> Value:
    """Rows of (image, class, box)."""
    expect("boxes", boxes, None, None, 4)
    expect("scores", scores, boxes.shape[0], None, boxes.shape[1])
    constant = boxes.graph.active.constant

    def setting(given: Value | None, default: float, dtype: str) -> Value:
        is_absent = not given or (given.rank == 1 and known_size(given, 0) == 0)
        return scalar(given) if given and not is_absent else constant(default, dtype)

    settings = (
        ops.maximum(setting(limit, 0, "int64"), 0),
        setting(iou_threshold, 0, boxes.dtype),
        setting(score_threshold, -math.inf, boxes.dtype),
    )
    if center_point_box:
        centre, extent = ops.split(boxes, 2, 2)
        boxes = ops.concat([centre - extent / 2, centre + extent / 2], 2)
    batch, classes, _ = ops.sizes(scores)
    pairs = batch * classes

    def step(pair: Value, found: Value) -> list[Value]:
        image, label = floor_div(pair, classes), floor_mod(pair, classes)
        own = ops.gather(boxes, image, 0), ops.gather(ops.gather(scores, image, 0), label, 0)
        kept = NonMaxSuppression()(*own, *settings)
        rows = stack([kept * 0 + image, kept * 0 + label, kept], 1)
        return [pair + 1, ops.concat([found, rows], 0)]

    start = constant(0, "int64")
    state = [start, ops.full([0, 3], 0, start)]
    return ops.while_loop(lambda pair, _: ops.less(pair, pairs), step, state)[1]
