"""Convolution and pooling."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from dl4py import ops
from dl4py.formats.onnx.writing.native import native
from dl4py.formats.onnx.writing.table import exports
from dl4py.graph import Value
from dl4py.ops.convolution import Conv
from dl4py.ops.deconvolution import ConvTranspose
from dl4py.ops.elementwise import floor_mod, trunc_div
from dl4py.ops.indexing import END, Slice
from dl4py.ops.pooling import AvgPool, MaxPool, MaxPoolWithArgmax, PoolMask
from dl4py.ops.ranges import arange
from dl4py.ops.shape import pack
from dl4py.ops.window import CentredWindow, Window

Margins: TypeAlias = Sequence[tuple[int | Value, int | Value]]
"""The cells to add before and after each spatial axis. Negative ones are cut."""


def _margins(window: Window, x: Value) -> Margins:
    if window.padding != "same":
        return window.padding
    is_centred, margins = isinstance(window, CentredWindow), list[Any]()
    for axis, (stride, extent) in enumerate(zip(window.stride, window.extent, strict=True), 2):
        if isinstance(n := 1 if stride == 1 else ops.size(x, axis), int):
            total = extent - (n % stride or stride)
            lead = int((total if is_centred else max(total, 0)) / 2)
            margins.append((lead, max(total - lead, 0)))
        else:
            lacking = extent - 1 - floor_mod(n - 1, stride)
            before = trunc_div(lacking if is_centred else ops.maximum(lacking, 0), 2)
            margins.append((before, ops.maximum(lacking - before, 0)))
    return margins


def _padded(x: Value, margins: Margins, fill: float) -> Value:
    before, after = zip(*margins, strict=True)
    shape = *x.shape[:2], *[None] * len(margins)
    return native("Pad", x, pack([0, 0, *before, 0, 0, *after], x), fill, shape=shape)


def _geometry(window: Window) -> dict[str, Any]:
    dilations = window.dilation if max(window.dilation) > 1 else None
    return {"kernel_shape": window.size, "strides": window.stride, "dilations": dilations}


def _own_padding(window: Window, x: Value, *, pool: bool) -> dict[str, Any] | None:
    """The attribute by which a node pads for itself, if ONNX Runtime can do it that way."""
    before, after = zip(*_margins(window, x), strict=True)
    sides = [*zip(before + after, window.size * 2, strict=True)]
    if all(isinstance(pad, int) for pad, _ in sides):
        fits = all(pad >= 0 and not (pool and pad >= size) for pad, size in sides)
        return {"pads": before + after} if fits else None
    skips = any(stride > size for stride, size in zip(window.stride, window.size, strict=True))
    return None if skips or window.extent != window.size else {"auto_pad": "SAME_UPPER"}


def _lowest(x: Value) -> float:
    return -math.inf if x.type.is_float else np.iinfo(x.dtype).min


@exports(Conv)
def _conv(op: Conv, x: Value, w: Value, b: Value | None) -> Value:
    if not (padding := _own_padding(op.window, x, pool=False)):
        x, padding = _padded(x, _margins(op.window, x), 0), {}
    return native("Conv", x, w, b, group=op.groups, **_geometry(op.window), **padding)


@exports(ConvTranspose)
def _conv_transpose(op: ConvTranspose, x: Value, w: Value, b: Value | None) -> Value:
    before, after = zip(*op.cuts, strict=True)
    attributes: dict[str, Any] = _geometry(op.window) | {"group": op.groups}
    if min(before + after) >= 0:
        return native("ConvTranspose", x, w, b, pads=before + after, **attributes)
    whole = native("ConvTranspose", x, w, shape=(None,) * x.rank, **attributes)
    y = _padded(whole, [(-start, -end) for start, end in op.cuts], 0)
    return y + ops.per_channel(b, y) if b else y


@exports(MaxPool)
def _max_pool(op: MaxPool, x: Value) -> Value:
    if not (padding := _own_padding(op.window, x, pool=True)):
        x, padding = _padded(x, _margins(op.window, x), _lowest(x)), {}
    return native("MaxPool", x, **_geometry(op.window), **padding)


@exports(AvgPool)
def _avg_pool(op: AvgPool, x: Value) -> Value:
    def pooled(x: Value, **padding: Any) -> Value:
        return native("AveragePool", x, **_geometry(op.window), **padding)

    if padding := _own_padding(op.window, x, pool=True):
        return pooled(x, count_include_pad=int(op.count_padding), **padding)
    margins = _margins(op.window, x)
    means = pooled(_padded(x, margins, 0))
    if op.count_padding:
        return means
    return means / pooled(_padded(ops.full([1, 1, *ops.sizes(x)[2:]], 1, x), margins, 0))


def _cells(window: Window, padded: Value) -> Iterator[Value]:
    """For each cell of the window, what lies under it at every position."""
    take = Slice(tuple(range(2, padded.rank)))
    offsets = (range(0, n, step) for n, step in zip(window.extent, window.dilation, strict=True))
    for starts in itertools.product(*offsets):
        stops = [start + 1 - n or END for start, n in zip(starts, window.extent, strict=True)]
        yield take(padded, starts, stops, window.stride)


@exports(MaxPoolWithArgmax)
def _max_pool_with_argmax(op: MaxPoolWithArgmax, x: Value) -> tuple[Value, Value]:
    """A cell at a time: MaxPool's own indices are not defined for ties, or for padding."""
    space, margins = ops.sizes(x)[2:], _margins(op.window, x)
    numbers = ops.reshape(arange(math.prod(space), x), [1, 1, *space])
    (best, at), *others = zip(
        _cells(op.window, _padded(x, margins, _lowest(x))),
        _cells(op.window, _padded(numbers, margins, -1)),
        strict=True,
    )
    at = ops.expand(at, ops.sizes(best))
    for value, position in others:
        wins = ops.logical_or(ops.greater(value, best), ops.less(at, 0))
        best, at = ops.maximum(best, value), ops.where(wins, position, at)
    return best, at


@exports(PoolMask)
def _pool_mask(op: PoolMask, mask: Value) -> Value:
    for axis in range(2, mask.rank):
        mask = _pool_mask_along(op, mask, axis)
    return ops.maximum(mask, 0)


def _pool_mask_along(op: PoolMask, mask: Value, axis: int) -> Value:
    window = op.along([None if other == axis else 1 for other in range(2, mask.rank)])
    if isinstance(n := ops.size(mask, axis), int):
        return mask if n == 1 else ops.max_pool(mask, window)
    return ops.if_else(ops.equal(n, 1), lambda: [mask], lambda: [ops.max_pool(mask, window)])[0]
