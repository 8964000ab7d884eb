"""Convolutions, and Col2Im, which is the second half of a transposed one."""

import math
from dataclasses import replace

import numpy as np

from dl4py import limits, ops
from dl4py.errors import ShapeError
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.rules.windows import Convolving, Ints, Sliding, kernel_of
from dl4py.graph import Type, Value, known, known_shape, known_size
from dl4py.graph.usage import LINEAR
from dl4py.library.recurrence import expect
from dl4py.ops import deconvolution
from dl4py.ops.grid_sampling import GridSample
from dl4py.ops.record import Array
from dl4py.ops.scattering import scatter_rows


@rule("Conv", roles=LINEAR)
def conv(x: Value, w: Value, b: Value | None = None, *, conv: Convolving) -> Value:
    return ops.conv(x, w, b, conv.window(x, w), conv.group)


@rule("ConvTranspose", roles=LINEAR)
def conv_transpose(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    conv: Convolving,
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Value:
    is_same = conv.auto_pad.startswith("SAME")
    window = (replace(conv, auto_pad="VALID") if is_same else conv).window(x, w)
    size = window.size
    extras, wanted = output_padding or (0,) * len(size), output_shape[-len(size) :]
    if len(extras) != len(size) or len(wanted) not in (0, len(size)):
        raise ShapeError(f"expected an output_padding and an output_shape for {len(size)} axes")
    assert window.padding != "same"
    cuts = []
    for axis, (before, after) in enumerate(window.padding):
        if wanted or is_same:
            stride = window.stride[axis]
            total = window.extent[axis] + extras[axis] - stride
            total += known_size(x, 2 + axis) * stride - wanted[axis] if wanted else 0
            before = total // 2 if conv.auto_pad == "SAME_UPPER" else total - total // 2
            before = max(before, 0)  # a larger output grows at its end
            after = total - before
        cuts.append((before, after - extras[axis]))
    return deconvolution.conv_transpose(x, w, b, replace(window, padding=tuple(cuts)), conv.group)


def _cells_under(window: ops.Window, space: Ints) -> Array:
    """[axes, window cells, *positions]: the coordinates that each window reads, padding or not."""
    counts = Type("int64", window.output_space(Type("int64", (1, 1, *space)))).sizes
    rank, leads = len(space), [before for before, _ in window.pads(space)]
    limits.spend_on_table("the indices of its windows", rank, *window.size, *counts, arrays=4)
    offsets = np.indices(window.size).reshape(rank, -1).T * window.dilation
    starts = np.moveaxis(np.indices(counts), 0, -1) * window.stride - leads
    cells: Array = offsets.reshape(-1, *[1] * rank, rank) + starts
    return np.moveaxis(cells, -1, 0)


@rule("DeformConv", roles={1: "weight", 3: "bias"})
def deform_conv(
    x: Value,
    w: Value,
    offset: Value,
    b: Value | None = None,
    mask: Value | None = None,
    *,
    sliding: Sliding,
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
) -> Value:
    """Reads each window's cells at their offsets, and convolves those with a window of one cell."""
    window = sliding.explicit(kernel_of(w, kernel_shape))
    batch, (channels, *space) = ops.size(x, 0), (known_size(x, i) for i in range(1, x.rank))
    regular = _cells_under(window, tuple(space))
    rank, cells, *counts = regular.shape
    expect("offsets", offset, x.shape[0], offset_group * cells * rank, *counts)
    expect("a mask", mask, x.shape[0], offset_group * cells, *counts)
    wide, rows = "float64" if x.dtype == "float64" else "float32", batch * offset_group
    moves = ops.reshape(ops.cast(offset, wide), [rows, cells, rank, math.prod(counts)])
    at = ops.move_axis(moves + regular.reshape(rank, cells, -1).swapaxes(0, 1).astype(wide), 2, 3)
    grid = ops.flip((2 * at + 1) / np.array(space, wide) - 1, -1)
    read = GridSample()(
        ops.reshape(ops.cast(x, wide), [rows, channels // offset_group, *space]),
        ops.reshape(grid, [rows, cells * counts[0], *counts[1:], rank]),
    )
    read = ops.cast(read, x.dtype)
    read = read * ops.reshape(mask, [rows, 1, cells * counts[0], *counts[1:]]) if mask else read
    columns = ops.reshape(read, [batch, channels * cells, math.prod(counts)])
    y = ops.conv(columns, ops.unsqueeze(ops.flatten(w), 2), b, ops.Window((1,)), group)
    return ops.reshape(y, [batch, known_shape(w)[0], *counts])


@rule("Col2Im")
def col2im(x: Value, image_shape: Value, block_shape: Value, *, sliding: Sliding) -> Value:
    space, block = (tuple(known(shape).tolist()) for shape in (image_shape, block_shape))
    at = _cells_under(sliding.explicit(block), space)
    at = at.reshape(len(space), -1)
    cells, total = math.prod(block), math.prod(space)
    expect("columns", x, None, None, at.shape[1] // cells)
    inside = ((at >= 0) & (np.array(space)[:, None] > at)).all(0)
    # What falls on the padding goes to one more cell, which is cut off.
    targets = np.where(inside, np.ravel_multi_index(tuple(at), space, "clip"), total)
    batch, channels = ops.size(x, 0), known_size(x, 1) // cells
    columns = ops.move_axis(ops.reshape(x, [batch, channels, len(targets)]), 2, 0)
    empty = ops.full([total + 1, batch, channels], 0, x)
    sums = scatter_rows(empty, x.graph.active.constant(targets, "int64"), columns, "add")
    return ops.reshape(
        ops.move_axis(ops.slice_axis(sums, 0, 0, total), 0, 2), [batch, channels, *space]
    )
