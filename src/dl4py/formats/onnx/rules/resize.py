"""Ops that give an image another size: by interpolation, or by trading pixels for channels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from dl4py import ops
from dl4py.errors import FormatError, ShapeError, UnsupportedError
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.rules.windows import Flag, Ints
from dl4py.graph import Value, known, known_size
from dl4py.library.recurrence import expect
from dl4py.ops import blocks, grid_sampling
from dl4py.ops.ranges import arange
from dl4py.ops.resampling import Coordinates, NearestMode, Resampling
from dl4py.ops.resize import Resize
from dl4py.ops.shape import Sizes, pack, unpack


def _scaled(x: Value, axis: int, scale: float) -> int | Value:
    """The size of an axis times `scale`, in single precision as in ONNX Runtime, rounded down."""
    old = ops.size(x, axis)
    if scale.is_integer():
        return old * int(scale)
    if isinstance(old, int):
        return int(np.float32(old) * np.float32(scale))
    return ops.cast(ops.cast(old, "float32") * scale, "int64")


def _resized(
    x: Value,
    how: Resampling,
    axes: Sequence[int],
    sizes: Sizes,
    scales: Sequence[float] | None,
    regions: Sequence[tuple[float, float]] | None = None,
    fill: float = 0.0,
) -> Value:
    if how.mode != "nearest" and not x.type.is_float:
        raise UnsupportedError(f"with mode={how.mode!r} on {x.dtype}")
    shape = ops.sizes(x)
    old = [shape[axis] for axis in axes]
    if 0 in sizes:
        new = dict(zip(axes, sizes, strict=True))
        return ops.full([new.get(axis, size) for axis, size in enumerate(shape)], 0, x)
    changed = [
        i
        for i, size in enumerate(sizes)
        if (scales[i] != 1 if scales else size != old[i]) or (regions and regions[i] != (0, 1))
    ]
    if not changed:
        return ops.identity(x)
    # Whole scales follow from the sizes, and without them torch's kernels apply.
    are_whole = not scales or all(scale.is_integer() for scale in scales)
    op = Resize(
        tuple(axes[i] for i in changed),
        replace(how, arithmetic="onnx_runtime") if how.mode == "nearest" else how,
        tuple(scales[i] for i in changed) if scales and not are_whole else None,
        tuple(regions[i] for i in changed) if regions else None,
        fill,
    )
    return op(x, pack([sizes[i] for i in changed], x))


def _changes_nothing(x: Value, axes: Sequence[int], scales: Sequence[float]) -> bool:
    """Scales that are too slight to add a pixel anywhere move none either, as in ONNX Runtime."""
    return all(
        scale == 1 or (isinstance(size := x.shape[axis], int) and size == _scaled(x, axis, scale))
        for axis, scale in zip(axes, scales, strict=True)
    )


def _checked_scales(scales: Sequence[float], count: int) -> list[float]:
    if len(scales) != count or not all(0 < scale < math.inf for scale in scales):
        raise ShapeError(f"expected {count} positive scales, found {list(scales)}")
    return [float(scale) for scale in scales]


@rule("Upsample")
def upsample(
    x: Value,
    given: Value | None = None,
    *,
    mode: Literal["nearest", "linear"] = "nearest",
    scales: tuple[float, ...] = (),
) -> Value:
    """Also Resize at opset 10, whose nearest pixel is the next one where an axis shrinks."""
    factors = _checked_scales(known(given).tolist() if given else scales, x.rank)
    how = Resampling(mode, "asymmetric", "floor")
    axes = range(x.rank)
    if _changes_nothing(x, axes, factors):
        return ops.identity(x)
    passes = [(how, factors)]
    if mode == "nearest":
        shrinking = replace(how, nearest_mode="ceil"), [min(f, 1.0) for f in factors]
        passes = [shrinking, (how, [max(f, 1.0) for f in factors])]
    for resampling, part in passes:
        x = _resized(x, resampling, axes, [_scaled(x, axis, part[axis]) for axis in axes], part)
    return x


@rule("Resize", statistics=(1, 2))
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: Flag = 0,
    axes: Ints = (),
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: NearestMode = "round_prefer_floor",
    opset: int,
) -> Value:
    if opset < 11:
        if mode == "cubic":
            raise FormatError("the mode 'cubic' needs opset 11")
        return upsample(x, roi, mode=mode)
    axes = tuple(map(x.type.axis, axes or range(x.rank)))
    count, regions, factors = len(axes), None, None
    # An input that is left out may also be an empty tensor.
    scales, sizes = (v if v and known_size(v, 0) else None for v in (scales, sizes))
    new: Sizes
    if scales and not sizes:
        factors = _checked_scales(known(scales).tolist(), count)
        new = [_scaled(x, axis, factor) for axis, factor in zip(axes, factors, strict=True)]
    elif scales or not sizes or known_size(sizes, 0) != count:
        raise ShapeError(f"expected either {count} scales or {count} sizes")
    elif keep_aspect_ratio_policy == "stretch":
        new = unpack(sizes)
    else:
        old = np.array([known_size(x, axis) for axis in axes])
        factor = (min if keep_aspect_ratio_policy == "not_larger" else max)(known(sizes) / old)
        new, factors = [int(n * factor + 0.5) for n in old], [float(factor)] * count
    if coordinate_transformation_mode == "tf_crop_and_resize":
        bounds = known(roi).tolist() if roi else []
        if len(bounds) != 2 * count:
            raise ShapeError(f"expected a roi of {2 * count} bounds, found {len(bounds)}")
        regions = list(zip(bounds[:count], bounds[count:], strict=True))
    elif factors and _changes_nothing(x, axes, factors):
        return ops.identity(x)
    how = Resampling(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        bool(exclude_outside),
        bool(antialias),
    )
    return _resized(x, how, axes, new, factors, regions, extrapolation_value)


_INTERPOLATIONS: dict[str, grid_sampling.Interpolation] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}


@rule("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: Flag = 0,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] = "linear",
    padding_mode: grid_sampling.Outside = "zeros",
) -> Value:
    op = grid_sampling.GridSample(_INTERPOLATIONS[mode], padding_mode, bool(align_corners))
    wide = "float64" if "float64" in (x.dtype, grid.dtype) else "float32"
    if mode == "nearest":
        return op(x, ops.cast(grid, wide))
    if not x.type.is_float:
        raise UnsupportedError(f"with mode={mode!r} on {x.dtype}")
    return ops.cast(op(ops.cast(x, wide), ops.cast(grid, wide)), x.dtype)


@rule("AffineGrid")
def affine_grid(theta: Value, size: Value, *, align_corners: Flag = 0) -> Value:
    """The standard's function for it squeezes a batch of one away."""
    rank = known_size(size, 0) - 2
    expect("theta", theta, None, rank, rank + 1)
    wide = ops.cast(theta, "float64" if theta.dtype == "float64" else "float32")
    # The columns are for x, y and z, which are the spatial axes backwards, and then the shift.
    *columns, grid = (
        ops.unsqueeze(ops.gather(wide, i, 2), *range(1, rank + 1)) for i in range(rank + 1)
    )
    for later, column in enumerate(columns, 1):
        count = ops.gather(size, -later, 0)
        cells, length = (ops.cast(x, wide.dtype) for x in (arange(count, count), count))
        # Counted from the last corner, where ONNX Runtime puts a lone cell.
        left = 2 * (length - 1 - cells)
        at = 1 - (left / ops.maximum(length - 1, 1) if align_corners else (left + 1) / length)
        grid = grid + ops.unsqueeze(at, *range(1, later + 1)) * column
    return ops.cast(grid, theta.dtype)


def _regrouped(x: Value, groups: int) -> Value:
    """Channels in the order (group, member), put in the order (member, group)."""
    batch, _, *space = shape = ops.sizes(x)
    apart = ops.reshape(x, [batch, groups, known_size(x, 1) // max(groups, 1), *space])
    return ops.reshape(ops.move_axis(apart, 1, 2), shape)


@rule("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    x = _regrouped(x, known_size(x, 1) // blocksize**2) if mode == "CRD" else x
    return blocks.depth_to_space(x, blocksize)


@rule("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    y = blocks.space_to_depth(x, blocksize)
    return _regrouped(y, blocksize**2) if mode == "CRD" else y
