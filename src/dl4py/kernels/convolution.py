"""Convolutions as matmuls over patches that are never copied out.

Weights are [out, in / groups, height, width], in any memory order.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from dl4py.kernels.assembly import hoisted
from dl4py.kernels.buffer import Buffer, Sizes
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.epilogue import Epilogue, Lattice
from dl4py.kernels.images import Margins, Sliding, new_image
from dl4py.kernels.language import Int, Pointer, clear, loop, scratch
from dl4py.kernels.loops import channels_last, copy
from dl4py.kernels.matmul import Packed, Patches, multiply, pack
from dl4py.kernels.transposed import multiply_transposed

_ONES = 1, 1


@Kernel
def _pad(image: Int, x: Pointer, margins: Margins, out: Pointer) -> None:
    x += image * margins.height * margins.length
    margins.copy(x, out + image * margins.out_height * margins.out_length)


def _patches(x: Buffer, sliding: Sliding, groups: int) -> tuple[Buffer, Patches | None]:
    """`x` with its padding, and where the patches lie in it, unless they are its pixels."""
    x = channels_last(x)
    if groups == 1 and sliding[:4] == (_ONES, _ONES, (0, 0), x.shape[2:]):
        return x, None
    (batch, channels, height, width), (top, left) = x.shape, sliding.before
    if top or left or sliding.reach(0) > height or sliding.reach(1) > width:
        padded = new_image(batch, channels, sliding.reach(0), sliding.reach(1))
        _pad(batch, x, Margins.around(x.shape, sliding), padded)
        x, (height, width) = padded, padded.shape[2:]
    (rows, columns), (down, across), line = sliding.windows, sliding.stride, width * channels
    runs_across = 1 if groups == sliding.dilation[1] == 1 else sliding.size[1]
    steps = across * channels, down * line, height * line, channels // groups
    gaps = sliding.dilation[1] * channels, sliding.dilation[0] * line
    return x, Patches(columns, rows, *steps, sliding.size[0] * runs_across, runs_across, *gaps)


def _by_group(w: Buffer, groups: int) -> Buffer:
    """[groups, height, width, in, out]."""
    return w.view(groups, w.shape[0] // groups, *w.shape[1:]).permute(0, 3, 4, 2, 1)


def _convolve(x: Buffer, w: Packed, sliding: Sliding, epilogue: Epilogue) -> None:
    x, patches = _patches(x, sliding, w.panels.shape[0])
    multiply(x, x.shape[0] * math.prod(sliding.windows), w, epilogue, patches)


def convolve(x: Buffer, w: Buffer, sliding: Sliding, epilogue: Epilogue) -> None:
    _convolve(x, hoisted(pack, _by_group(w, x.shape[1] // w.shape[1])), sliding, epilogue)


class _Phase(NamedTuple):
    """Along one axis, the input's cells that are a stride apart, and so meet the same taps."""

    first: int
    cells: int
    taps: slice
    """From the last to the first."""
    size: int
    before: int
    dilation: int


def _phases(length: int, sliding: Sliding, axis: int) -> Iterator[_Phase]:
    size, stride, before, _, dilation = (field[axis] for field in sliding)
    common = math.gcd(stride, dilation)
    for first in range(min(stride, length)):
        taps = [k for k in range(size) if (first + before - k * dilation) % stride == 0]
        last = max(taps, default=0)
        lead = (last * dilation - first - before) // stride
        order = slice(last, None, -stride // common)
        cells = len(range(first, length, stride))
        yield _Phase(first, cells, order, len(taps), lead, dilation // common)


@Kernel
def _zeros(line: Int, width: int, channels: int, epilogue: Epilogue) -> None:
    clear(zeros := scratch(channels), channels)
    for column in loop(width):
        epilogue.finish(zeros, line * width + column, 0, channels)


def convolve_transposed(
    dy: Buffer, w: Buffer, sliding: Sliding, space: Sizes, epilogue: Epilogue, groups: int
) -> None:
    """For each place within a stride, a convolution of `dy` with some of the flipped weights."""
    (height, width), (down, across) = space, sliding.stride
    for y, x in product(_phases(height, sliding, 0), _phases(width, sliding, 1)):
        if sliding.stride != _ONES:
            steps = across, down * width, height * width
            lattice = Lattice(y.first * width + x.first, x.cells, y.cells, *steps)
            epilogue = epilogue._replace(lattice=lattice)
        if not y.size * x.size:
            _zeros(dy.shape[0] * y.cells, x.cells, groups * w.shape[1], epilogue)
            continue
        _, cells, _, size, before, dilation = zip(y, x, strict=True)
        taps = hoisted(pack, _by_group(w, groups).transpose()[:, y.taps, x.taps])
        _convolve(dy, taps, Sliding(size, _ONES, before, cells, dilation), epilogue)


def weight_gradient(dy: Buffer, x: Buffer, sliding: Sliding, out: Buffer) -> None:
    x, patches = _patches(x, sliding, groups := x.shape[1] // out.shape[1])
    target = _by_group(out, groups).permute(0, 4, 1, 2, 3)
    length = math.prod(out.shape[1:]) // (patches.runs if patches else 1)
    shape = groups, dy.size // dy.shape[1], dy.shape[1] // groups, length
    copy(multiply_transposed(channels_last(dy), x, shape, patches).view(*target.shape), target)
