"""Depthwise convolution, a strip of neighbouring pixels at a time, so that they share their loads.

A table holds the address of each pixel that a strip reads, or of zeros where that is padding. The
loop over the channels then has no edges to mind.
"""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from dl4py.kernels.assembly import hoisted
from dl4py.kernels.buffer import Buffer, Sizes, empty
from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.images import Geometry, Sliding
from dl4py.kernels.language import (
    Int,
    Pointer,
    Register,
    accumulator,
    choose,
    clear,
    counter,
    lanes,
    least,
    loop,
    most,
    overlapping_lanes,
    scratch,
    when,
)
from dl4py.kernels.loops import add_up, channels_last, dense
from dl4py.kernels.machine import LANES, LINE
from dl4py.kernels.tiles import ceil_div, tasks_for

_MOST_CHANNELS = 8192  # each task keeps a strip of them


def takes(sliding: Sliding, channels: int) -> bool:
    """Whether a line of the window and a strip of sums fit the registers."""
    fits = max(sliding.size) <= 7 and max(sliding.stride) <= 4 and channels <= _MOST_CHANNELS
    return fits and sliding.dilation == (1, 1) and min(sliding.before) >= 0


@all_ints
class _Images(NamedTuple):
    """The images that are read and those that strips are cut from, and a task's share of lines."""

    channels: int
    source_height: int
    source_width: int
    height: int
    width: int
    top: int
    left: int
    lines: int
    share: int


class _Strip(NamedTuple):
    length: int
    size: tuple[int, ...]
    stride: tuple[int, ...]
    transposed: bool = False
    """The strip is the convolution's input, and what it reads is the output."""

    @property
    def rate(self) -> Fraction:
        """The pixels of the source for each of the strip."""
        return Fraction(math.prod(self.stride)) ** (-1 if self.transposed else 1)

    @property
    def links(self) -> dict[int, list[tuple[int, int]]]:
        """For each column that is read, which pixel of the strip takes it with which weight."""
        links: dict[int, list[tuple[int, int]]] = {}
        for pixel in range(self.length):
            for tap in range(self.size[1]):
                if not self.transposed:
                    links.setdefault(pixel * self.stride[1] + tap, []).append((pixel, tap))
                elif (pixel - tap) % self.stride[1] == 0:
                    links.setdefault((pixel - tap) // self.stride[1], []).append((pixel, tap))
        return dict(sorted(links.items()))


class _Table:
    """For each line of the window that touches the source: its weights, then its pixels."""

    def __init__(self, strip: _Strip, at: _Images) -> None:
        self._strip, self._at, self._width = strip, at, 2 * (1 + len(strip.links))
        self._cells, self._count = scratch(strip.size[0] * self._width), counter()
        self.zeros = scratch(at.channels)
        clear(self.zeros, at.channels)

    def fill(self, source: Pointer, weights: Pointer, line: Int, column: Int) -> None:
        strip, at = self._strip, self._at
        (image, y), (down, across) = line.split(at.height), strip.stride
        first = (column + at.left) // across if strip.transposed else column * across - at.left
        below = (y + at.top) // down + 1 if strip.transposed else y * down - at.top + strip.size[0]
        pixel = (image * at.source_height + below) * at.source_width
        pixel += most(column, 0) * strip.rate.numerator // strip.rate.denominator
        self._upcoming = source + pixel * at.channels
        self._count.value = Int("0")
        for i in loop(strip.size[0]):
            source_y, gap = y * down - at.top + i, Int("0")
            if strip.transposed:  # a negative line wraps around to one far outside
                source_y, gap = (y + at.top - i).split(down)
            with when(source_y.is_within(at.source_height) & gap.equals(0)):
                row = source + (image * at.source_height + source_y) * at.source_width * at.channels
                cells = self._cells + self._count.value * self._width
                cells.store(weights + i * strip.size[1] * at.channels)
                for n, x in enumerate((first + offset for offset in strip.links), 1):
                    is_real = x.is_within(at.source_width)
                    (cells + 2 * n).store(choose(is_real, row + x * at.channels, self.zeros))
                self._count.value += 1

    def fetch(self, strips: Sequence[Pointer], start: Int) -> None:
        """Prefetch as much as one vector of channels uses up, in the order of memory.

        The processor cannot guess what is next from loads that hop from pixel to pixel.
        """
        length, rate = self._strip.length, self._strip.rate
        for tensor, share in *((x, Fraction(1)) for x in strips), (self._upcoming, rate):
            for offset in range(0, math.ceil(length * LANES * share), LINE):
                (tensor + start * length * share.numerator // share.denominator + offset).prefetch()

    def lines(self) -> Iterator[tuple[list[Pointer], Iterator[Pointer]]]:
        """Where each tap's weights lie, and where the pixels do."""
        for line in loop(self._count.value):
            cells = self._cells + line * self._width
            weights = cells.read(Pointer)
            taps = [weights + tap * self._at.channels for tap in range(self._strip.size[1])]
            yield taps, ((cells + n).read(Pointer) for n in range(2, self._width, 2))


def _strips(task: Int, at: _Images, strip: _Strip) -> Iterator[tuple[Int, Int]]:
    # Transposed, every strip must start where a window does, which may be in the padding.
    start = 0 - at.left % strip.stride[1] if strip.transposed else 0
    for line in loop(least(task * at.share + at.share, at.lines), start=task * at.share):
        for column in loop(at.width, start=start, step=strip.length):
            yield line, column


@Kernel
def _slide(
    task: Int,
    source: Pointer,
    weights: Pointer,
    at: _Images,
    epilogue: Epilogue,
    *,
    strip: _Strip,
) -> None:
    table, results = _Table(strip, at), scratch(strip.length * at.channels)
    for line, column in _strips(task, at, strip):
        table.fill(source, weights, line, column)
        beside = epilogue.worth_prefetching(line * at.width + column, 0)
        for here in overlapping_lanes(at.channels):
            table.fetch(beside, here.start)
            sums = [accumulator() for _ in range(strip.length)]
            for taps, pixels in table.lines():
                factors = [here.load(tap) for tap in taps]
                for address, users in zip(pixels, strip.links.values(), strict=True):
                    value = here.load(address)
                    for pixel, tap in users:
                        sums[pixel].value += value * factors[tap]
            for pixel, total in enumerate(sums):
                here.store(results + pixel * at.channels, total.value)
        for n in loop(strip.length):
            with when((column + n).is_within(at.width)):
                row = line * at.width + column + n
                epilogue.finish(results + n * at.channels, row, 0, at.channels)


@Kernel
def _correlate(
    task: Int, x: Pointer, dy: Pointer, at: _Images, sums: Pointer, *, strip: _Strip
) -> None:
    table, size = _Table(strip, at), strip.size[0] * strip.size[1] * at.channels
    clear(own := sums + task * size, size)
    for line, column in _strips(task, at, strip):
        table.fill(x, own, line, column)
        first = dy + (line * at.width + column) * at.channels
        outputs = [
            choose(column + n < at.width, first + n * at.channels, table.zeros)
            for n in range(strip.length)
        ]
        for here in lanes(at.channels):
            table.fetch([first + strip.length * at.channels], here.start)
            gradients = [here.load(address) for address in outputs]
            for taps, pixels in table.lines():
                totals = [Register(here.load(tap)) for tap in taps]
                for address, users in zip(pixels, strip.links.values(), strict=True):
                    value = here.load(address)
                    for pixel, tap in users:
                        totals[tap].value += value * gradients[pixel]
                for address, total in zip(taps, totals, strict=True):
                    here.store(address, total.value)


def _layout(
    source: Sizes, space: Sizes, sliding: Sliding, transposed: bool = False
) -> tuple[int, _Images, _Strip]:
    (batch, channels, *_), (height, width) = source, space
    step = sliding.stride[1] if transposed else 1
    lengths = (n for n in (8, 7, 6) if n % step == 0)
    length = min(lengths, key=lambda n: ceil_div(width, n) * (n + 2))
    lines = batch * height
    share = ceil_div(lines, tasks_for(8 * lines * width * channels * math.prod(sliding.size)))
    at = _Images._make((*source[1:], height, width, *sliding.before, lines, share))
    return ceil_div(lines, share), at, _Strip(length, sliding.size, sliding.stride, transposed)


def _by_tap(w: Buffer) -> Buffer:
    return dense(w.permute(2, 3, 1, 0))


def convolve(x: Buffer, w: Buffer, geometry: Geometry, epilogue: Epilogue) -> None:
    tasks, at, strip = _layout(x.shape, geometry.sliding.windows, geometry.sliding)
    epilogue = epilogue.streamed(at.channels)
    _slide(tasks, channels_last(x), hoisted(_by_tap, w), at, epilogue, strip=strip)


def convolve_transposed(dy: Buffer, w: Buffer, geometry: Geometry, epilogue: Epilogue) -> None:
    tasks, at, strip = _layout(dy.shape, geometry.space, geometry.sliding, transposed=True)
    epilogue = epilogue.streamed(at.channels)
    _slide(tasks, channels_last(dy), hoisted(_by_tap, w), at, epilogue, strip=strip)


def weight_gradient(dy: Buffer, x: Buffer, geometry: Geometry) -> Buffer:
    tasks, at, strip = _layout(x.shape, dy.shape[2:], geometry.sliding)
    sums = empty(tasks, *geometry.sliding.size, 1, at.channels)
    _correlate(tasks, channels_last(x), channels_last(dy), at, sums, strip=strip)
    return add_up(sums, empty(*sums.shape[1:])).permute(3, 2, 0, 1)
