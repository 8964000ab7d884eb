"""Convolutions as matmuls over patches that are never copied out.

Weights are [out, in / groups, height, width], in any memory order.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from dl4py.kernels.assembly import hoisted
from dl4py.kernels.buffer import Buffer, last
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.epilogue import Epilogue, Lattice
from dl4py.kernels.images import Geometry, Margins, Sliding, new_image
from dl4py.kernels.language import Int, Pointer, choose, clear, loop, scratch
from dl4py.kernels.loops import channels_last, copy, reshaped
from dl4py.kernels.matmul import Packed, Patches, multiply, pack
from dl4py.kernels.transposed import multiply_transposed

_ONES = 1, 1


@Kernel
def _pad(image: Int, x: Pointer, margins: Margins, out: Pointer) -> None:
    x += image * margins.height * margins.length
    margins.copy(x, out + image * margins.out_height * margins.out_length)


def _covered(x: Buffer, sliding: Sliding) -> Buffer:
    """From the first window's start on. It is copied only to pad it or to put channels last."""
    (batch, channels, height, width), (top, left) = x.shape, sliding.before
    reach = sliding.reach(0), sliding.reach(1)
    if max(top, left) <= 0 and reach[0] - top <= height and reach[1] - left <= width:
        return (x if x.strides[1] == 1 or channels == 1 else channels_last(x))[:, :, -top:, -left:]
    padded = new_image(batch, channels, *reach)
    _pad(batch, channels_last(x), Margins.around(x.shape, sliding), padded)
    return padded


def _patches(x: Buffer, sliding: Sliding, groups: int) -> tuple[Buffer, Patches | None]:
    """`x` with its padding, and where the patches lie in it, unless they are its pixels."""
    x = _covered(x, sliding)
    is_whole = sliding.windows == x.shape[2:] and x.is_dense(last(1, 4))
    if groups == 1 and is_whole:
        return x, None
    (image, _, line, pixel), (down, across) = x.strides, sliding.stride
    length, gaps = x.shape[1] // groups, (sliding.dilation[1] * pixel, sliding.dilation[0] * line)
    runs_across = 1 if gaps[0] == length else sliding.size[1]
    steps, runs = (across * pixel, down * line, image, length), sliding.size[0] * runs_across
    return x, Patches._make((*sliding.windows[::-1], *steps, runs, runs_across, *gaps))


def _by_group(w: Buffer, groups: int) -> Buffer:
    """[groups, height, width, in, out]."""
    return w.view(groups, w.shape[0] // groups, *w.shape[1:]).permute(0, 3, 4, 2, 1)


def _convolve(x: Buffer, w: Packed, sliding: Sliding, epilogue: Epilogue) -> None:
    x, patches = _patches(x, sliding, w.panels.shape[0])
    multiply(x, x.shape[0] * math.prod(sliding.windows), w, epilogue, patches)


def convolve(x: Buffer, w: Buffer, geometry: Geometry, epilogue: Epilogue) -> None:
    _convolve(x, hoisted(pack, _by_group(w, geometry.groups)), geometry.sliding, epilogue)


class _Phase(NamedTuple):
    """Along one axis, the input's cells that are a stride apart, and so meet the same taps."""

    first: int
    cells: int
    taps: slice
    """From the last to the first."""
    size: int
    before: int
    dilation: int

    @property
    def end(self) -> int:
        """One past the last cell of the output that it reads."""
        return self.cells + (self.size - 1) * self.dilation - self.before


def _phases(geometry: Geometry, axis: int) -> Iterator[_Phase]:
    """Those that meet any tap."""
    size, stride, before, _, dilation = (field[axis] for field in geometry.sliding)
    common, length = math.gcd(stride, dilation), geometry.space[axis]
    for first in range(min(stride, length)):
        if taps := [k for k in range(size) if (first + before - k * dilation) % stride == 0]:
            lead = (taps[-1] * dilation - first - before) // stride
            order = slice(taps[-1], None, -stride // common)
            cells = len(range(first, length, stride))
            yield _Phase(first, cells, order, len(taps), lead, dilation // common)


@Kernel
def _spread(
    line: Int,
    results: Pointer,
    channels: int,
    down: tuple[int, ...],
    across: tuple[int, ...],
    epilogue: Epilogue,
) -> None:
    """Finishes all pixels, of which only some have results. Axes are (size, cells, first, step)."""
    clear(zeros := scratch(channels), channels)
    image, y = line.split(down[0])
    row, row_gap = (y + down[3] - down[2]).split(down[3])
    for x in loop(across[0]):
        column, gap = (x + across[3] - across[2]).split(across[3])
        own = results + ((image * down[1] + row - 1) * across[1] + column - 1) * channels
        source = choose((row_gap + gap).equals(0), own, zeros)
        epilogue.finish(source, line * across[0] + x, 0, channels)


def convolve_transposed(dy: Buffer, w: Buffer, geometry: Geometry, epilogue: Epilogue) -> None:
    """For each place within a stride, a convolution of `dy` with some of the flipped weights."""
    (sliding, (height, width), groups), batch = geometry, dy.shape[0]
    (down, across), channels = sliding.stride, groups * w.shape[1]
    lines, columns = ([*_phases(geometry, axis)] for axis in (0, 1))
    if (len(lines), len(columns)) == (min(down, height), min(across, width)):
        return _convolve_phases(dy, w, geometry, epilogue)
    if len(lines) == len(columns) == 1:  # as for a shortcut
        [y], [x] = lines, columns
        results = new_image(batch, channels, y.cells, x.cells)
        _convolve_phase(dy, w, groups, y, x, Epilogue.of([results], 1))
        axes = (height, y.cells, y.first, down), (width, x.cells, x.first, across)
    else:
        results = copy(0.0, new_image(batch, channels, height, width))
        if lines and columns:
            _convolve_phases(dy, w, geometry, Epilogue.of([results], 1))
        axes = (height, height, 0, 1), (width, width, 0, 1)
    return _spread(batch * height, results, channels, *axes, epilogue.streamed(channels))


def _convolve_phases(dy: Buffer, w: Buffer, geometry: Geometry, epilogue: Epilogue) -> None:
    (height, width), (down, across) = geometry.space, geometry.sliding.stride
    axes = [[*_phases(geometry, axis)] for axis in (0, 1)]
    top, left = before = tuple(max(x.before for x in phases) for phases in axes)
    reach = tuple(n + max(x.end for x in phases) for n, phases in zip(before, axes, strict=True))
    dy = _covered(dy, Sliding(_ONES, _ONES, before, reach))
    for y, x in product(*axes):
        if (down, across) != _ONES:
            steps = across, down * width, height * width
            lattice = Lattice(y.first * width + x.first, x.cells, y.cells, *steps)
            epilogue = epilogue._replace(lattice=lattice)
        inside = y._replace(before=y.before - top), x._replace(before=x.before - left)
        _convolve_phase(dy, w, geometry.groups, *inside, epilogue)


def _convolve_phase(
    dy: Buffer, w: Buffer, groups: int, y: _Phase, x: _Phase, epilogue: Epilogue
) -> None:
    size, before, cells = (y.size, x.size), (y.before, x.before), (y.cells, x.cells)
    taps = hoisted(pack, _by_group(w, groups).transpose()[:, y.taps, x.taps])
    _convolve(dy, taps, Sliding(size, _ONES, before, cells, (y.dilation, x.dilation)), epilogue)


def weight_gradient(dy: Buffer, x: Buffer, geometry: Geometry) -> Buffer:
    (sliding, _, groups), outputs = geometry, dy.shape[1]
    (x, patches), inputs = _patches(x, sliding, groups), x.shape[1] // groups
    length = inputs * math.prod(sliding.size) // (patches.runs if patches else 1)
    shape = groups, dy.size // outputs, outputs // groups, length
    found = multiply_transposed(channels_last(dy), x, shape, patches)
    return reshaped(found, outputs, *sliding.size, inputs).permute(0, 3, 1, 2)
