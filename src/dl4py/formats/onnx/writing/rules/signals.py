"""Resampling, the Fourier transform, and choosing among boxes."""

from collections.abc import Callable

import numpy as np

from dl4py import ops
from dl4py.errors import UnsupportedError
from dl4py.formats.onnx.writing.native import native
from dl4py.formats.onnx.writing.table import exports, refuse
from dl4py.graph import Value
from dl4py.ops.elementwise import ceil, floor, floor_div
from dl4py.ops.fourier import Fourier
from dl4py.ops.grid_sampling import GridSample
from dl4py.ops.indexing import Slice
from dl4py.ops.ranges import arange, positions
from dl4py.ops.resampling import Resampling
from dl4py.ops.resize import Resize
from dl4py.ops.shape import pack, unpack
from dl4py.ops.suppression import NonMaxSuppression, SoftNonMaxSuppression

refuse(SoftNonMaxSuppression, because="ONNX has only the hard kind")

_PLAIN_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "floor": floor,
    "round_prefer_floor": lambda x: ceil(x - 0.5),
    "round_prefer_ceil": lambda x: floor(x + 0.5),
    "ceil": ceil,
}


@exports(Resize)
def _resize(op: Resize, x: Value, sizes: Value) -> Value | None:
    """ONNX's Resize where ONNX Runtime computes the same, and otherwise our own weights."""
    how, axes = op.resampling, [x.type.axis(axis) for axis in op.axes]
    changes = dict(zip(axes, unpack(sizes), strict=True))
    is_native = not op.scales and _has_node(how)
    is_image = x.rank == 4 and (
        set(axes) <= {2, 3} or (set(axes) <= {1, 2} and how.mode != "cubic")
    )
    if is_native and is_image and x.dtype == "float32":
        return _node(how, x, changes)
    if all(isinstance(n, int) for n in (*changes.values(), *(x.shape[axis] for axis in axes))):
        return None
    for i, (axis, size) in enumerate(changes.items()):
        if how.mode == "nearest":
            scale = op.scales[i] if op.scales else None
            x = ops.gather(x, _nearest(how, x, axis, size, scale), axis)
        elif is_native:
            *others, old = ops.sizes(moved := ops.move_axis(x, axis, -1))
            rows = _node(how, ops.reshape(moved, [-1, 1, 1, old]), {3: size})
            x = ops.move_axis(ops.reshape(rows, [*others, size]), -1, axis)
        else:
            raise UnsupportedError(f"this {how.mode} resizing needs sizes that are fixed")
    return x


def _has_node(how: Resampling) -> bool:
    rounds_alike = {
        "nearest": how.arithmetic == "onnx_runtime",
        "linear": True,
        "cubic": how.arithmetic != "tf_resize",
    }.get(how.mode, False)
    if how.antialias:  # ONNX Runtime has Pillow's filters
        is_pillows = how.coordinates == "half_pixel" and how.exclude_outside
        return rounds_alike and is_pillows and how.arithmetic == "exact"
    return rounds_alike and how.coordinates in _PLAIN_COORDINATES


def _node(how: Resampling, x: Value, changes: dict[int, int | Value]) -> Value:
    sizes = pack([changes.get(axis, n) for axis, n in enumerate(ops.sizes(x))], x)
    return native(
        "Resize",
        *(x, None, None, sizes),
        shape=(None,) * x.rank,
        mode=how.mode,
        coordinate_transformation_mode=how.coordinates,
        nearest_mode=how.nearest_mode,
        cubic_coeff_a=float(how.cubic_coefficient),
        exclude_outside=int(how.exclude_outside and (how.mode == "cubic" or how.antialias)),
        antialias=int(how.antialias) or None,
    )


def _nearest(how: Resampling, x: Value, axis: int, size: int | Value, scale: float | None) -> Value:
    """The indices of `Resampling.taps`, with its rounding, for sizes that come with the data."""
    if how.coordinates not in (*_PLAIN_COORDINATES, "tf_half_pixel_for_nn"):
        raise UnsupportedError(f"{how.coordinates} coordinates need sizes that are fixed")
    dtype = "float64" if how.arithmetic == "exact" else "float32"
    old, new = (ops.cast(pack([n], x), dtype) for n in (ops.size(x, axis), size))
    pixels = ops.cast(arange(size, x), dtype)
    above, below = (old, new) if scale is None else (ops.full([1], n, old) for n in (1, scale))
    if by_corners := how.coordinates == "align_corners":
        above, below = old - 1, ops.maximum(new - 1, 1)
    is_centred = "half_pixel" in how.coordinates
    pixels = pixels + 0.5 if is_centred else pixels
    if how.arithmetic == "exact" or (how.arithmetic == "onnx_runtime" and by_corners):
        at = pixels * above / below
    elif how.arithmetic == "onnx_runtime":
        at = pixels / (below / above)
    elif how.arithmetic == "tf_resize":
        at = pixels * (above / below)
    else:
        at = pixels * native("Reciprocal", below / above, shape=(1,))
    at = at - 0.5 if how.coordinates.endswith("half_pixel") else at
    at = ops.where(ops.equal(new, 1), 0, at) if how.coordinates == "pytorch_half_pixel" else at
    rounded = _ROUNDINGS[how.nearest_mode](ops.cast(at, "float64"))
    return ops.cast(ops.minimum(ops.maximum(rounded, 0), ops.cast(old - 1, "float64")), "int64")


@exports(GridSample)
def _grid_sample(op: GridSample, x: Value, grid: Value) -> Value | None:
    # ONNX Runtime has its own ways at a tie after a reflection, and with cubics at the border.
    agrees = op.mode == "linear" or op.outside == "zeros"
    ranks = (4,) if op.mode == "cubic" else (4, 5)
    if not agrees or x.dtype != grid.dtype or x.rank not in ranks:
        return None
    corners = int(op.align_corners)
    return native(
        "GridSample", x, grid, mode=op.mode, padding_mode=op.outside, align_corners=corners
    )


@exports(Fourier)
def _fourier(op: Fourier, x: Value, length: Value) -> Value:
    axis, length = x.type.axis(op.axis), ops.reshape(ops.cast(length, "int64"), [1])
    bins, is_half = floor_div(length, 2) + 1, op.one_sided and op.inverse
    x = Slice((axis,))(x, [0], bins if is_half else length, [1])
    lacking = ops.concat([length * 0, length - ops.size(x, axis)], 0)
    x = native("Pad", x, lacking, None, [axis], shape=(*x.shape[:axis], None, *x.shape[axis + 1 :]))
    if is_half:  # each bin between the first and the middle one also stands for its mirror image
        at = positions(x, axis)
        x = ops.where(ops.logical_or(ops.equal(at, 0), ops.equal(at * 2, length)), x, x * 2)
    # In float32, ONNX Runtime loses digits at lengths that are no power of two.
    wide, shape = ops.cast(x, "float64"), (*x.shape[:-1], 2)
    y = native("DFT", wide, None, np.array(axis, "int64"), shape=shape, inverse=int(op.inverse))
    y = ops.cast(y, x.dtype)
    if is_half:
        return ops.slice_axis(y, -1, 0, 1)
    return Slice((axis,))(y, [0], bins, [1]) if op.one_sided else y


@exports(NonMaxSuppression)
def _suppression(op: NonMaxSuppression, boxes: Value, scores: Value, *limits: Value) -> Value:
    if op.given_overlaps:
        raise UnsupportedError("ONNX takes boxes, not their overlaps")
    count, *thresholds = (ops.reshape(x, [1]) for x in limits)
    inputs = ops.unsqueeze(boxes, 0), ops.unsqueeze(scores, 0, 1), ops.cast(count, "int64")
    kept = native("NonMaxSuppression", *inputs, *thresholds, dtype="int64", shape=(None, 3))
    return ops.gather(kept, 2, 1)
