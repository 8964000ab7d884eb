"""Copies that reorder axes. A new innermost one takes squares that are transposed in registers."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dl4py.kernels.buffer import Buffer
from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.language import (
    Int,
    Pointer,
    first_lanes,
    least,
    loop,
    most,
    shuffled,
    transposed,
)
from dl4py.kernels.machine import LANES
from dl4py.kernels.rows import unraveled
from dl4py.kernels.tiles import ceil_div, even_share, padded

_TILE_SIDE = 128
_MOST_INTERLEAVED = 4  # an image's channels


class _Stack(NamedTuple):
    start: Any
    strides: Sequence[int]

    def at(self, indices: Sequence[Int]) -> Pointer:
        found: Pointer = self.start + sum(map(operator.mul, indices, self.strides))
        return found


@all_ints
class _Axis(NamedTuple):
    size: int
    share: int
    """Of one task."""
    stride: int
    """In the matrix where it is the outer one."""

    @classmethod
    def of(cls, size: int, other: int, stride: int) -> "_Axis":
        share = even_share(size, _TILE_SIDE**2 // min(other, _TILE_SIDE))
        return cls(size, padded(share, LANES), stride)

    @property
    def parts(self) -> int:
        return ceil_div(self.size, self.share)

    def offsets(self: Any, is_short: bool) -> list[Int]:
        """Within a square. A short axis repeats its last element."""
        return [self.stride * (least(self.size - 1, n) if is_short else n) for n in range(LANES)]

    def vectors(self: Any, part: Int) -> Iterator[Int]:
        """The last overlaps the one before."""
        first = part * self.share
        for start in loop(least(first + self.share, self.size), start=first, step=LANES):
            yield most(least(start, self.size - LANES), 0)


def transpose(x: Buffer, out: Buffer) -> None:
    """Stacks of matrices of one shape. `x` is column-major, and `out` is row-major."""
    *outer, height, width = x.shape
    rows, columns = _Axis.of(height, width, out.strides[-2]), _Axis.of(width, height, x.strides[-1])
    tasks = math.prod(outer) * rows.parts * columns.parts
    matrices = _Stack(x, x.strides[:-2]), _Stack(out, out.strides[:-2]), tuple(outer[1:])
    for long, short in (rows, columns), (columns, rows):
        if long.size >= LANES and short.size == long.stride <= _MOST_INTERLEAVED:
            operands = *matrices, long, short.stride
            return _interleave(tasks, *operands, count=short.size, is_inverse=long is columns)
    masks = {"is_low": height < LANES, "is_narrow": width < LANES}
    return _transpose(tasks, *matrices, rows, columns, **masks)


@Kernel
def _transpose(
    task: Int,
    x: _Stack,
    out: _Stack,
    sizes: Sequence[int],
    rows: Any,
    columns: Any,
    *,
    is_low: bool,
    is_narrow: bool,
) -> None:
    *indices, down, across = unraveled(task, (*sizes, rows.parts, columns.parts))
    source, target = x.at(indices), out.at(indices)
    loads, stores = columns.offsets(is_narrow), rows.offsets(is_low)
    read = first_lanes(rows.size) if is_low else None
    written = first_lanes(columns.size) if is_narrow else None
    for row in rows.vectors(down):
        for column in columns.vectors(across):
            corner = source + column * columns.stride + row
            square = transposed([(corner + offset).load(read) for offset in loads])
            corner = target + row * rows.stride + column
            for offset, vector in zip(stores[::-1], square[::-1], strict=True):
                (corner + offset).store(vector, written)  # the true last row overwrites the rest


@Kernel
def _interleave(
    task: Int,
    x: _Stack,
    out: _Stack,
    sizes: Sequence[int],
    pixels: Any,
    plane: Int,
    *,
    count: int,
    is_inverse: bool,
) -> None:
    """From `count` planes to pixels without gaps, or back. A square would be mostly empty."""
    *indices, part = unraveled(task, (*sizes, pixels.parts))
    source, target = x.at(indices), out.at(indices)
    groups = LANES if is_inverse else count
    picks = [n % groups * (count * LANES // groups) + n // groups for n in range(count * LANES)]
    for pixel in pixels.vectors(part):
        planar = [pixel + n * plane for n in range(count)]
        packed = [pixel * count + n * LANES for n in range(count)]
        loads, stores = (packed, planar) if is_inverse else (planar, packed)
        vectors = [(source + offset).load() for offset in loads]
        for n, offset in enumerate(stores):
            (target + offset).store(shuffled(vectors, picks[n * LANES :][:LANES]))


def copy_short_rows(x: Buffer, out: Buffer) -> None:
    """Stacks of tall matrices whose rows have no gaps, and would leave most of a vector empty."""
    *outer, height, width = x.shape
    count, share = math.prod(outer), ceil_div(_TILE_SIDE**2, height * width)
    matrices = _Stack(x, x.strides[:-2]), _Stack(out, out.strides[:-2]), tuple(outer[1:])
    strides = x.strides[-2], out.strides[-2]
    _short_rows(ceil_div(count, share), *matrices, count, share, height, strides, width=width)


@Kernel
def _short_rows(
    task: Int,
    x: _Stack,
    out: _Stack,
    sizes: Sequence[int],
    count: int,
    share: int,
    height: int,
    strides: tuple[int, int],
    *,
    width: int,
) -> None:
    for matrix in loop(least(task * share + share, count), start=task * share):
        source, target = x.at(indices := unraveled(matrix, sizes)), out.at(indices)
        for row in loop(height):
            (target + row * strides[1]).copy(source + row * strides[0], width)
