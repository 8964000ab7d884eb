"""Small matmuls within one task, and the layouts that they need.

A *panel* is a block of `WIDTH` rows of a matrix, transposed: a row of the matrix is a lane.
*Packed* rows follow one another, each with zeros up to a multiple of `WIDTH`.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from dl4py.kernels.language import (
    Index,
    Int,
    Pointer,
    Register,
    Vec,
    first_lanes,
    lanes,
    least,
    loop,
    transposed,
    when,
    words,
)
from dl4py.kernels.machine import LANES
from dl4py.kernels.tiles import Tile, Upcoming, padded

TILE = Tile(LANES // 2, 2)
WIDTH = TILE.width
VECTORS = range(0, WIDTH, LANES)
_AHEAD = 16  # rows, which are prefetched while packing


class Matrix(NamedTuple):
    start: Pointer
    stride: Int
    rows: Int
    columns: Int

    @property
    def width(self) -> Int:
        """Of a packed row."""
        return padded(self.columns, WIDTH)

    def row(self, number: Int) -> Pointer:
        """Past the end, the last one."""
        return self.start + least(number, self.rows - 1) * self.stride

    def between(self, first: Int, end: Int) -> "Matrix":
        return self._replace(start=self.row(first), rows=least(end, self.rows) - first)

    def block(self, top: Int) -> "Matrix":
        return self.between(top, top + WIDTH)

    def pack(self, to: Pointer, rows: Index, scale: Vec | None = None) -> "Matrix":
        width, whole = self.width, self.columns // LANES * LANES
        for row in loop(rows):
            source, target = self.row(row), to + row * width
            for start, stop, is_masked in (0, whole, False), (whole, width, True):
                for column in loop(stop, start=start, step=LANES):
                    (source + (column + _AHEAD * self.stride)).prefetch()
                    mask = first_lanes(self.columns - column) if is_masked else None
                    x = (source + column).load(mask)
                    (target + column).store(x if scale is None else x * scale)
        return self._replace(start=to, stride=width)

    def unpack(self, source: Pointer) -> None:
        for row in loop(self.rows):
            for at in lanes(self.columns):
                at.store(self.row(row), at.load(source + row * self.width))

    def in_strips(self, to: Pointer, scale: Vec | None = None) -> "Matrix":
        """A block as `add_to_rows` takes it: each `WIDTH` of its columns packed on their own."""
        for column in loop(self.columns, step=WIDTH):
            count = least(self.columns - column, WIDTH)
            strip = self._replace(start=self.start + column, columns=count)
            strip.pack(to + column * WIDTH, self.rows, scale)
        return self._replace(start=to)

    def to_panel(self, panel: Pointer, scale: Vec | None = None) -> None:
        for first in loop(WIDTH, step=LANES):
            rows = [self.row(first + n) for n in range(LANES)]
            for column in loop(self.columns, step=LANES):
                mask, to = first_lanes(self.columns - column), panel + (column * WIDTH + first)
                for n, x in enumerate(transposed([(row + column).load(mask) for row in rows])):
                    (to + n * WIDTH).store(x if scale is None else x * scale)

    def from_panel(self, panel: Pointer, scale_of_lanes: Callable[[Int], Vec]) -> None:
        for first in loop(self.rows, step=LANES):
            rows, scale = [self.row(first + n) for n in range(LANES)], scale_of_lanes(first)
            for column in loop(self.columns, step=LANES):
                mask, at = first_lanes(self.columns - column), panel + (column * WIDTH + first)
                found = transposed([(at + n * WIDTH).load() * scale for n in range(LANES)])
                for n in reversed(range(LANES)):  # the last row overwrites those past the end
                    (rows[n] + column).store(found[n], mask)


def load(panel: Pointer, row: Index = 0) -> list[Vec]:
    return [(panel + (row * WIDTH + lane)).load() for lane in VECTORS]


def store(panel: Pointer, row: Index, vectors: Iterable[Vec]) -> None:
    for lane, x in zip(VECTORS, vectors, strict=True):
        (panel + (row * WIDTH + lane)).store(x)


def add(panel: Pointer, row: Index, vectors: Iterable[Vec]) -> None:
    store(panel, row, map(Vec.__add__, load(panel, row), vectors))


def magnitude(panel: Pointer, rows: Int) -> Vec:
    """The largest absolute value, or NaN if there is one: as bits, that is larger still."""
    peaks = [Register(words(0)) for _ in VECTORS]
    for row in loop(rows):
        for peak, x in zip(peaks, load(panel, row), strict=True):
            peak.value = peak.value.maximum(abs(x).bitcast())
    return peaks[0].value.maximum(peaks[1].value).largest().bitcast()


class _HalfTile(Tile):
    @property
    def width(self) -> int:
        return WIDTH


def _tile(
    left: Callable[[int, Int], Pointer], panel: Pointer, depth: Int, used: Int
) -> Iterable[tuple[int, list[Vec]]]:
    """If the panel's `used` lanes fit in one vector, the other's products are left at 0."""
    sums = TILE.new_sums()
    with when(used < LANES + 1):
        _HalfTile(TILE.rows, 1).accumulate([row[:1] for row in sums], left, panel, depth)
    with when(used >= LANES + 1):
        TILE.accumulate(sums, left, panel, depth)
    return enumerate([x.value for x in row] for row in sums)


def multiply(packed: Matrix, top: Int, panel: Pointer, used: Int) -> list[tuple[Int, list[Vec]]]:
    """For one tile of packed rows, each row's number and its product with the panel."""
    starts = [packed.start + (top + n) * packed.stride for n in range(TILE.rows)]
    return [(top + n, x) for n, x in _tile(lambda n, k: starts[n] + k, panel, packed.columns, used)]


def add_to_panel(
    out: Pointer, packed: Matrix, panel: Pointer, used: Int, scales: Sequence[Vec] = ()
) -> None:
    """out = scales·out + packedᵀ·panel."""
    for top in loop(packed.columns, step=TILE.rows):
        start = packed.start + top
        for n, found in _tile(lambda n, k: start + k * packed.stride + n, panel, packed.rows, used):
            old = load(out, top + n)
            scaled = map(Vec.__mul__, old, scales) if scales else old
            store(out, top + n, map(Vec.__add__, scaled, found))


def add_to_rows(out: Pointer, first: Int, end: Int, panel: Pointer, strips: Matrix) -> None:
    """out[first:end] += panel·strips, for packed rows."""
    width = strips.width
    for column in loop(width, step=WIDTH):
        for top in loop(end, start=first, step=TILE.rows):
            start, strip = panel + (top - first) * WIDTH, strips.start + column * WIDTH
            later = Upcoming(out + (top + 2 * TILE.rows) * width, width * TILE.rows // WIDTH)
            sums = TILE.new_sums()
            TILE.accumulate(sums, lambda n, k: start + k + n * WIDTH, strip, strips.rows, [later])
            for n, row in enumerate(sums):
                add(out + ((top + n) * width + column), 0, [x.value for x in row])
