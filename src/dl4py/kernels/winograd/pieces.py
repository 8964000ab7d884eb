"""Cuts images into transformed pieces, and joins those into images."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from dl4py.kernels.buffer import Sizes
from dl4py.kernels.compiling import all_ints
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.images import Sliding
from dl4py.kernels.language import (
    Bit,
    Index,
    Int,
    Pointer,
    accumulator,
    choose,
    clear,
    loop,
    overlapping_lanes,
    scratch,
    when,
)
from dl4py.kernels.machine import LINE
from dl4py.kernels.tiles import ceil_div
from dl4py.kernels.winograd.transforms import Piece, Role


@all_ints
class Grid(NamedTuple):
    """Where the pieces of channels-last images lie. Dilated, neighbouring pieces interleave."""

    channels: int
    height: int
    width: int
    top: int
    left: int
    down: int
    across: int
    """The pieces along each axis."""
    line_gap: int
    column_gap: int

    @classmethod
    def pair(cls, source: Sizes, outputs: int, sliding: Sliding) -> tuple["Grid", "Grid"]:
        """For a convolution's input, and for its output."""
        shared = *count_pieces(sliding), *sliding.dilation
        target = cls._make((outputs, *sliding.windows, 0, 0, *shared))
        return cls._make((*source[1:], *sliding.before, *shared)), target

    def origin(self, number: Int, piece: Piece) -> tuple[Int, Int, Int]:
        """The image, the line and the column of a piece's first pixel."""
        line, across = number.split(self.across)
        image, down = line.split(self.down)
        (y, i), (x, j) = down.split(self.line_gap), across.split(self.column_gap)
        y, x = y * self.line_gap * piece.outputs[0] + i, x * self.column_gap * piece.outputs[1] + j
        return image, y - self.top, x - self.left

    def pixels(
        self, image: Int, top: Index, left: Index, size: Sizes
    ) -> Iterator[tuple[Int, Int, Int, Int, Bit]]:
        """Of each in a rectangle: its number there, its line and column, its number in the images,
        and whether it is inside them."""
        for i in loop(size[0]):
            for j in loop(size[1]):
                y, x = i * self.line_gap + top, j * self.column_gap + left
                is_inside = y.is_within(self.height) & x.is_within(self.width)
                yield i * size[1] + j, y, x, (image * self.height + y) * self.width + x, is_inside

    def upcoming(self, number: Int, piece: Piece, lines: int) -> Int:
        """About where pieces from this one on will next need pixels, in the order of memory."""
        image, y, x = self.origin(number, piece)
        return (image * self.height + y + lines) * self.width + x * piece.outputs[0]


def count_pieces(sliding: Sliding) -> Sizes:
    axes = zip(sliding.windows, Piece(*sliding.size).outputs, sliding.dilation, strict=True)
    return tuple(ceil_div(n, side * gap) * gap for n, side, gap in axes)


class Images(NamedTuple):
    start: Any
    grid: Grid

    def prefetch(self, pixel: Int) -> None:
        for line in loop(self.grid.channels, step=LINE):
            (self.start + (pixel * self.grid.channels + line)).prefetch()


class Cutter:
    """Pieces of an input, or else of an output's gradient."""

    def __init__(self, images: Images, piece: Piece, *, is_gradient: bool = False) -> None:
        self._images, self._piece, self._is_gradient = images, piece, is_gradient
        self._table, self._zeros = scratch(2 * piece.cells), scratch(images.grid.channels)
        clear(self._zeros, images.grid.channels)

    def cut(self, number: Int, cells: Pointer, step: Index) -> None:
        (start, grid), piece, table = self._images, self._piece, self._table
        role: Role = "output" if self._is_gradient else "input"
        size = piece.outputs if self._is_gradient else piece.inputs
        for n, _, _, pixel, is_inside in grid.pixels(*grid.origin(number, piece), size):
            (table + 2 * n).store(choose(is_inside, start + pixel * grid.channels, self._zeros))
        for at in overlapping_lanes(grid.channels, is_long=True):
            piece.transform(
                role,
                at,
                lambda i, j: (table + 2 * (j + i * size[1])).read(Pointer),
                lambda i, j: cells + (i * piece.inputs[1] + j) * step,
                transposed=self._is_gradient,
            )


class Joiner:
    """A window of zeros in the `source` gives exactly zero, whatever else its piece holds.

    On a blank input, a ReLU's derivative would else hang on the sign of a rounding error.
    """

    def __init__(self, grid: Grid, piece: Piece, epilogue: Epilogue, source: Images) -> None:
        self._grid, self._piece, self._epilogue, self._source = grid, piece, epilogue, source
        self._results = scratch(grid.channels * piece.outputs[0] * piece.outputs[1])

    def join(self, number: Int, cells: Pointer, step: Index) -> None:
        grid, piece, results = self._grid, self._piece, self._results
        for at in overlapping_lanes(grid.channels, is_long=True):
            piece.transform(
                "output",
                at,
                lambda i, j: cells + (j + i * piece.inputs[1]) * step,
                lambda i, j: results + (i * piece.outputs[1] + j) * grid.channels,
            )
        image, top, left = grid.origin(number, piece)
        for n, y, x, pixel, is_inside in grid.pixels(image, top, left, piece.outputs):
            with when(is_inside):
                self._clear_if_blank(image, y, x, results + n * grid.channels)
                self._epilogue.finish(results + n * grid.channels, pixel, 0, grid.channels)

    def _clear_if_blank(self, image: Int, y: Int, x: Int, result: Pointer) -> None:
        (start, grid), (down, across) = self._source, (taps // 2 for taps in self._piece)
        y, x = y - grid.top, x - grid.left
        line, column = y + grid.line_gap * down, x + grid.column_gap * across
        is_inside = line.is_within(grid.height) & column.is_within(grid.width)
        centre = choose(is_inside, (image * grid.height + line) * grid.width + column, Int("0"))
        has_signal = is_inside & (abs((start + centre * grid.channels).load()) > 0).any()
        with when(~has_signal):  # mostly, one load has settled it
            total = accumulator()
            for *_, pixel, is_inside in grid.pixels(image, y, x, self._piece):
                with when(is_inside):
                    for at in overlapping_lanes(grid.channels, is_long=True):
                        total.value += abs(at.load(start + pixel * grid.channels))
            with when(total.value.total().first().is_zero()):
                clear(result, self._grid.channels)
