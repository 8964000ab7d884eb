"""Functions that rearrange, cut, join and index."""

from itertools import pairwise
from typing import Any

import numpy as np

from dl4py import limits, ops
from dl4py.errors import UnsupportedError
from dl4py.formats.keras.functions.reductions import axes_of
from dl4py.formats.keras.functions.table import (
    alike,
    converted,
    first_value,
    function,
    listed,
    outputs,
    raw,
    value,
)
from dl4py.graph import Value, known_size
from dl4py.ops.shape import squeeze as without_axes

function(tf="shape")(lambda x, out_type=None: raw("Shape", x, out_type=out_type or "int32"))
function(tf="size")(lambda x, out_type=None: raw("Size", x, out_type=out_type or "int32"))
function(tf="reshape")(lambda x, shape: raw("Reshape", x, shape))
function("Reshape")(
    lambda x, newshape: raw("Reshape", x, [newshape] if isinstance(newshape, int) else newshape)
)
function("Ravel")(lambda x: raw("Reshape", x, [-1]))
function("BroadcastTo", "broadcast_to")(
    lambda x, shape: raw("BroadcastTo", *alike(x, beside=first_value(x, shape)), shape)
)
function("ZerosLike", "zeros_like")(lambda x, dtype=None: raw("ZerosLike", converted(x, dtype)))
function("OnesLike", "ones_like")(lambda x, dtype=None: raw("OnesLike", converted(x, dtype)))
function(tf="fill")(
    lambda dims, value: raw("Fill", dims, *alike(value, beside=first_value(dims, value)))
)
function(tf="zeros")(
    lambda shape, dtype="float32": raw("Fill", shape, value(0, dtype, first_value(shape)))
)
function(tf="ones")(
    lambda shape, dtype="float32": raw("Fill", shape, value(1, dtype, first_value(shape)))
)
function(tf="ensure_shape")(lambda x, shape: ops.ensure_shape(x, tuple(shape)))
function("Concatenate")(lambda xs, axis=0: raw("ConcatV2", *alike(*xs), axis))
function(tf="concat")(lambda values, axis: raw("ConcatV2", *alike(*values), axis))
function("Stack", "stack")(lambda x, axis=0: raw("Pack", *alike(*x), axis=axis))
function("Flip", "reverse")(lambda x, axis=None: raw("ReverseV2", x, axes_of(x, axis)))
function(tf="tile")(lambda x, multiples: raw("Tile", x, multiples))
function(tf="slice")(lambda x, begin, size: raw("Slice", x, begin, size))
function("Slice")(lambda inputs, start_indices, shape: raw("Slice", inputs, start_indices, shape))
function(tf="band_part")(
    lambda x, num_lower, num_upper: raw("MatrixBandPart", x, num_lower, num_upper)
)


@function("FullLike")
def full_like(x: Value, fill_value: Any, dtype: str | None = None) -> Value:
    return raw("Fill", raw("Shape", x), value(fill_value, dtype or x.dtype, x))


@function(tf="range")
def range_(start: Any, limit: Any = None, delta: Any = 1, dtype: str | None = None) -> Value:
    bounds = (0, start) if limit is None else (start, limit)
    return raw("Range", *(converted(x, dtype) for x in alike(*bounds, delta)))


@function("ExpandDims", "expand_dims")
def expand_dims(x: Value, axis: Any) -> Value:
    return ops.unsqueeze(x, *(i % (x.rank + len(listed(axis))) for i in listed(axis)))


@function("Squeeze", "squeeze")
def squeeze(x: Value, axis: Any = None) -> Value:
    """Without axes, Keras's own shapes leave the batch alone."""
    ones = [i for i in range(x.rank) if x.shape[i] == 1]
    return without_axes(x, *(ones if axis is None else listed(axis)))


@function("Transpose")
def transpose(x: Value, axes: Any = None) -> Value:
    return raw("Transpose", x, axes_of(x, None)[::-1] if axes is None else axes)


function(tf="transpose")(lambda x, perm=None: transpose(x, perm))


@function("Swapaxes")
def swap_axes(x: Value, axis1: int, axis2: int) -> Value:
    order = axes_of(x, None)
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return ops.transpose(x, order)


function(tf="matrix_transpose")(lambda x: swap_axes(x, -1, -2))


@function("Moveaxis")
def move_axes(x: Value, source: Any, destination: Any) -> Value:
    numbered = np.empty([0 if axis == 0 else axis for axis in range(x.rank)])  # each size its axis
    return ops.transpose(x, np.moveaxis(numbered, source, destination).shape)


@function("StepsToBatch")
def steps_to_batch(x: Value) -> Value:
    return ops.reshape(x, [-1, *ops.sizes(x)[2:]])


@function("BatchToSteps")
def batch_to_steps(rows: Value, like: Value) -> Value:
    return ops.reshape(rows, [*ops.sizes(like)[:2], *ops.sizes(rows)[1:]])


@function("Tile")
def tile(x: Value, repeats: Any) -> Value:
    times = listed(repeats)
    x = ops.unsqueeze(x, *range(len(times) - x.rank)) if len(times) > x.rank else x
    return raw("Tile", x, [1] * (x.rank - len(times)) + times)


@function("Repeat", "repeat")
def repeat(x: Value, repeats: Any, axis: int | None = None) -> Value:
    x, axis = (ops.reshape(x, [-1]), 0) if axis is None else (x, axis % x.rank)
    if not isinstance(repeats, int | Value):
        limits.spend_on_table(
            "the indices of its repeats", known_size(x, axis), np.max(repeats, initial=1)
        )
        return ops.gather(x, np.arange(known_size(x, axis)).repeat(repeats), axis)
    times = [repeats if i == axis + 1 else 1 for i in range(x.rank + 1)]
    sizes = ops.sizes(x)
    before, size = (value(n, "int64", x) for n in (sizes[axis], repeats))
    sizes[axis] = before * size
    return ops.reshape(raw("Tile", ops.unsqueeze(x, axis + 1), times), sizes)


@function("Roll", "roll")
def roll(x: Value, shift: Any, axis: Any = None) -> Value:
    if axis is None:
        return ops.reshape(roll(ops.reshape(x, [-1]), shift, 0), ops.sizes(x))
    return raw(
        "Roll", x, *(part.tolist() for part in np.broadcast_arrays(listed(shift), listed(axis)))
    )


@function(tf="pad")
def pad(x: Value, paddings: Any, mode: str = "constant", constant_values: Any = 0) -> Value:
    if mode.lower() == "constant":
        return raw("PadV2", x, paddings, value(constant_values or 0, x.dtype, x))
    return raw("MirrorPad", x, paddings, mode=mode.upper())


@function("Pad")
def pad_as_numpy(
    x: Value, constant_values: Any = None, *, pad_width: Any, mode: str = "constant"
) -> Value:
    return pad(x, np.broadcast_to(pad_width, (x.rank, 2)).tolist(), mode, constant_values)


@function("Split")
def split_at(x: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    if isinstance(indices_or_sections, int):
        return split(x, indices_or_sections, axis)
    bounds = pairwise([None, *listed(indices_or_sections), None])
    return [get_item(x, [*[slice(None)] * (axis % x.rank), slice(*pair)]) for pair in bounds]


@function(tf="split")
def split(x: Value, num_or_size_splits: Any, axis: int = 0, num: int | None = None) -> list[Value]:
    if isinstance(num_or_size_splits, int):
        limits.spend("nodes", num_or_size_splits, "the parts of a split")
        return [*outputs("Split", axis, x, num_split=num_or_size_splits)]
    sizes = listed(num_or_size_splits)
    return [*outputs("SplitV", x, sizes, axis, num_split=len(sizes))]


@function("Unstack", "unstack")
def unstack(x: Value, num: int | None = None, axis: int = 0) -> tuple[Value, ...]:
    return outputs("Unpack", x, num=num or known_size(x, axis), axis=axis)


@function("GetItem")
def get_item(x: Value, key: Any) -> Value:
    parts = key if isinstance(key, list) else [key]
    masks = dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0)
    begin, end, strides = [], [], []
    for place, part in enumerate(parts):
        is_index = not (part is None or part is ... or isinstance(part, slice))
        if is_index and (part.rank if isinstance(part, Value) else np.ndim(part)):
            raise UnsupportedError("with an array as an index")
        bounds = (
            part if isinstance(part, slice) else slice(part, part + 1) if is_index else slice(0, 0)
        )
        flags = bounds.start is None, bounds.stop is None, part is ..., part is None, is_index
        masks = {key: masks[key] | flag << place for key, flag in zip(masks, flags, strict=True)}
        begin.append(0 if bounds.start is None else bounds.start)
        end.append(0 if bounds.stop is None else bounds.stop)
        strides.append(1 if bounds.step is None else bounds.step)
    return raw("StridedSlice", x, begin, end, strides, **{f"{k}_mask": m for k, m in masks.items()})


function(tf="getitem")(lambda x, slice_spec: get_item(x, slice_spec))


@function(tf="gather")
def gather(params: Any, indices: Any, axis: int | None = None, batch_dims: int = 0) -> Value:
    [x] = alike(params, beside=first_value(params, indices))
    return raw("GatherV2", x, indices, batch_dims if axis is None else axis, batch_dims=batch_dims)


@function(tf="gather_nd")
def gather_nd(params: Value, indices: Any, batch_dims: int = 0) -> Value:
    if batch_dims:
        raise UnsupportedError(f"with batch_dims={batch_dims}")
    return raw("GatherNd", params, indices)


def _from_the_start(indices: Any, x: Value, axis: int) -> Value:
    given, size = (value(n, "int64", x) for n in (indices, ops.size(x, axis)))
    return ops.where(ops.less(given, 0), given + size, given)


@function("Take")
def take(x: Any, indices: Any, axis: int | None = None) -> Value:
    [x] = alike(x, beside=first_value(x, indices))
    x, axis = (ops.reshape(x, [-1]), 0) if axis is None else (x, axis)
    return gather(x, _from_the_start(indices, x, axis), axis)


@function("OneHot")
def one_hot(x: Value, num_classes: int, axis: int = -1, dtype: str | None = None) -> Value:
    return one_hot_of(converted(x, "int64"), num_classes, axis=axis, dtype=dtype)


@function(tf="one_hot")
def one_hot_of(
    x: Value,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: str | None = None,
) -> Value:
    given = [level for level in (on_value, off_value) if level is not None]
    dtype = dtype or (alike(*given, beside=x)[0].dtype if given else "float32")
    on, off = 1 if on_value is None else on_value, 0 if off_value is None else off_value
    levels = value(on, dtype, x), value(off, dtype, x)
    return raw("OneHot", x, depth, *levels, axis=-1 if axis is None else axis)
