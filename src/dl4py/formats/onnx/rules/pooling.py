"""Pooling over windows, and over all of space."""

import math

from dl4py import ops
from dl4py.errors import ShapeError, UnsupportedError
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.rules.windows import Flag, Ints, Pooling, Sliding
from dl4py.graph import Value, known
from dl4py.ops.elementwise import floor_div, floor_mod
from dl4py.ops.pooling import MaxPoolWithArgmax, root, sum_pool
from dl4py.ops.ranges import positions
from dl4py.ops.scattering import scatter_rows, within_range


@rule("MaxPool", gives=(0, "int64"))
def max_pool(
    x: Value, *, pool: Pooling, storage_order: Flag = 0, output_count: int = 1
) -> Value | tuple[Value, Value]:
    window = pool.window(x)
    if output_count == 1:
        return ops.max_pool(x, window)
    y, found = MaxPoolWithArgmax(window).outputs(x)
    _, channels, *space = ops.sizes(x)
    plane = positions(x, 0) * channels + positions(x, 1)
    return y, plane * math.prod(space) + (_column_major(found, space) if storage_order else found)


def _column_major(row_major: Value, space: list[int | Value]) -> Value:
    result = row_major * 0
    for size in reversed(space):
        result, row_major = result * size + floor_mod(row_major, size), floor_div(row_major, size)
    return result


@rule("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = Sliding(strides=strides, pads=pads).explicit(kernel_shape)
    if x.rank != len(kernel_shape) + 2 or not indices.type.admits(x.shape):
        raise ShapeError(f"expected {len(kernel_shape)} spatial axes, and an index for each value")
    batch, channels, *space = ops.sizes(x)
    axes = zip(space, window.stride, window.size, window.pads(()), strict=True)
    shape = [batch, channels, *((n - 1) * step + size - sum(pad) for n, step, size, pad in axes)]
    shape = known(output_shape).tolist() if output_shape else shape
    count = math.prod(shape)
    targets = within_range(ops.reshape(indices, [-1]), count)
    return ops.reshape(scatter_rows(ops.full([count], 0, x), targets, ops.reshape(x, [-1])), shape)


@rule("AveragePool")
def average_pool(x: Value, *, pool: Pooling, count_include_pad: Flag = 0) -> Value:
    plain, window = pool.over(x, pool.kernel_shape), pool.window(x)
    if not count_include_pad or window == plain:
        return ops.avg_pool(x, window, count_padding=bool(count_include_pad))
    if window.extent != window.size:
        # ONNX's reference counts the overhang and ONNX Runtime does not. Without dilations
        # such a node comes from PyTorch, which settles it.
        raise UnsupportedError("with dilations, ceil_mode and count_include_pad together")
    # The pads count, but what a window overhangs them by does not.
    assert plain.padding != "same"
    assert window.padding != "same"
    ends = [(a, b, end) for (a, b), (_, end) in zip(plain.padding, window.padding, strict=True)]
    padded = ops.pad(x, [(before, min(after, end)) for before, after, end in ends])
    overhang = tuple((0, max(end - after, 0)) for _, after, end in ends)
    return ops.avg_pool(padded, ops.Window(window.size, window.stride, window.dilation, overhang))


@rule("LpPool")
def lp_pool(x: Value, *, pool: Pooling, p: int = 2) -> Value:
    return root(sum_pool(ops.absolute(x) ** p, pool.window(x)), p)


def _over_space(kind: str, x: Value) -> Value:
    return ops.reduce(kind, x, range(2, x.rank), keep_dims=True)


@rule("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return _over_space("mean", x)


@rule("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return _over_space("max", x)


@rule("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return root(_over_space("sum", ops.absolute(x) ** p), p)
