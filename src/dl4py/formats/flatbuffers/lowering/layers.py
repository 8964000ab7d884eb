"""Rules for convolutions, pooling and resizing."""

import math
from dataclasses import replace
from typing import Any, TypeVar

from dl4py import ops
from dl4py.formats.flatbuffers.lowering.table import call, lowers, require
from dl4py.graph import Value
from dl4py.graph.macro import known_size
from dl4py.ops.convolution import Conv, DepthwiseConv
from dl4py.ops.deconvolution import ConvTranspose
from dl4py.ops.pooling import AvgPool, MaxPool, PoolMask
from dl4py.ops.shape import squeeze
from dl4py.ops.window import CentredWindow, Pads, Window, centred

_Sliding = TypeVar("_Sliding", Conv, DepthwiseConv, ConvTranspose, MaxPool, AvgPool)


def _in_two_axes(op: _Sliding, x: Value, *others: Value | None) -> Value:
    """An op along one axis, as that on images of one row."""
    old: Window = op.window
    padding = old.padding if old.padding == "same" else ((0, 0), *old.padding)
    window = type(old)((1, *old.size), (1, *old.stride), (1, *old.dilation), padding)
    return squeeze(replace(op, window=window)(ops.unsqueeze(x, 2), *others), 2)


def _pads(window: Window, x: Value) -> Pads:
    require(not isinstance(window, CentredWindow), "windows that start at the edge")
    if window.padding != "same":
        return window.padding
    strides = enumerate(window.stride, 2)
    return window.pads([1 if step == 1 else known_size(x, axis) for axis, step in strides])


def _padded(x: Value, pads: Pads, fill: float = 0.0) -> Value:
    return ops.pad(x, ((0, 0), (0, 0), *pads), fill)


def _geometry(window: Window) -> dict[str, Any]:
    require(len(window.size) in (2, 3), "at most three spatial axes")
    return {"kernel": window.size, "stride": window.stride, "dilation": window.dilation}


def _slide(name: str, window: Window, x: Value, *others: Value | None, fill: float = 0.0) -> Value:
    """ND4J pads both sides alike, or for the "same" size. Other pads are added beforehand."""
    require(x.type.is_float, "floats under a window")
    arguments = _geometry(window)
    if window.padding == "same" and centred(window) == window:
        return call(name, x, *others, **arguments, mode="same")
    pads = _pads(window, x)
    if all(0 <= a == b < size for (a, b), size in zip(pads, window.size, strict=True)):
        return call(name, x, *others, **arguments, padding=tuple(a for a, _ in pads))
    return call(name, _padded(x, pads, fill), *others, **arguments)


def _window_first(w: Value) -> Value:
    """From [O, I, *window] to ND4J's usual order."""
    return ops.transpose(w, [*range(2, w.rank), 1, 0])


def _by_group(op: Conv | ConvTranspose, x: Value, w: Value, b: Value | None) -> Value:
    groups = zip(ops.split(x, op.groups, axis=1), ops.split(w, op.groups, axis=0), strict=True)
    y = ops.concat([replace(op, groups=1)(*group, None) for group in groups], axis=1)
    return y + ops.per_channel(b, y) if b else y


@lowers(Conv)
def _conv(op: Conv, x: Value, w: Value, b: Value | None) -> Value:
    if x.rank == 3:
        return _in_two_axes(op, x, ops.unsqueeze(w, 2), b)
    if op.groups == 1:
        return _slide("conv2d" if x.rank == 4 else "conv3dnew", op.window, x, _window_first(w), b)
    if x.rank == 4 and w.shape[1] == 1:
        filters = ops.reshape(_window_first(w), [*op.window.size, op.groups, -1])
        return DepthwiseConv(op.window)(x, filters, b)
    return _by_group(op, x, w, b)


@lowers(DepthwiseConv)
def _depthwise_conv(op: DepthwiseConv, x: Value, w: Value, b: Value | None) -> Value:
    if x.rank == 3:
        return _in_two_axes(op, x, ops.unsqueeze(w, 0), b)
    return _slide("depthwise_conv2d", op.window, x, w, b) if x.rank == 4 else op.decompose(x, w, b)


@lowers(ConvTranspose)
def _conv_transpose(op: ConvTranspose, x: Value, w: Value, b: Value | None) -> Value:
    if x.rank == 3:
        return _in_two_axes(op, x, ops.unsqueeze(w, 2), b)
    if op.groups > 1:
        return _by_group(op, x, w, b)
    y = call(f"deconv{x.rank - 2}d", x, _window_first(w), **_geometry(op.window))
    y = _padded(y, tuple((-before, -after) for before, after in op.cuts))
    return y + ops.per_channel(b, y) if b else y


@lowers(MaxPool)
def _max_pool(op: MaxPool, x: Value) -> Value:
    if x.rank == 3:
        return _in_two_axes(op, x)
    return _slide("maxpool2d" if x.rank == 4 else "maxpool3dnew", op.window, x, fill=-math.inf)


@lowers(PoolMask)
def _pool_mask(op: PoolMask, mask: Value) -> Value:
    space = [known_size(mask, axis) for axis in range(2, mask.rank)]
    return ops.relu(MaxPool(op.along(space))(mask))


@lowers(AvgPool)
def _avg_pool(op: AvgPool, x: Value) -> Value:
    if x.rank == 3:
        return _in_two_axes(op, x)
    name, window = "avgpool2d" if x.rank == 4 else "avgpool3dnew", op.window
    require(set(window.dilation) == {1}, "a mean without dilation")
    if window.padding == "same" and centred(window) == window and not op.count_padding:
        return _slide(name, window, x)
    pads, unpadded = _pads(window, x), replace(window, padding=())
    means = _slide(name, unpadded, _padded(x, pads))
    if op.count_padding or not any(map(any, pads)):
        return means
    ones = ops.full([1, 1, *ops.sizes(x)[2:]], 1, like=x)
    return means / _slide(name, unpadded, _padded(ones, pads))
