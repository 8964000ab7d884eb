"""The lines that a task's windows cover, copied with their padding into a ring in its own cache.

The channels are cut into blocks there, so each pixel of a strip lies at a constant offset.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from dl4py.kernels.compiling import all_ints
from dl4py.kernels.language import (
    LANE_NUMBERS,
    Int,
    Pointer,
    Vec,
    choose,
    clear,
    counter,
    first_lanes,
    least,
    loop,
    most,
    overlapping_lanes,
    scratch,
    when,
    words,
)
from dl4py.kernels.machine import LANES, LINE
from dl4py.kernels.tiles import ceil_div


class Mixing(Enum):
    """Which of the source's channels a vector of results takes."""

    DEPTHWISE = auto()
    SEGMENTS = auto()
    """The vector holds several whole groups."""
    GROUP = auto()
    """It lies in one group."""
    STEM = auto()
    """There is one group, of so few channels that lines are copied as they lie."""


class Strip(NamedTuple):
    """Neighbouring pixels of a line, whose sums stay in registers."""

    length: int
    taps: int
    stride: int
    phase: int | None
    """If the convolution is transposed, its padding modulo its stride."""
    mixing: Mixing
    pitch: int
    """The floats from pixel to pixel on the canvas."""

    @property
    def advance(self) -> int:
        """The source's columns from strip to strip."""
        return self.length * self.stride if self.phase is None else self.length // self.stride

    def links(self, taps: range) -> dict[int, list[tuple[int, int]]]:
        """For each column that is read, which pixel of the strip takes it with which tap."""
        links: dict[int, list[tuple[int, int]]] = {}
        for pixel in range(self.length):
            for tap in taps:
                column, gap = pixel * self.stride + tap, 0
                if self.phase is not None:
                    column, gap = divmod(pixel + self.phase - tap, self.stride)
                    column += (self.taps - 1) // self.stride
                if not gap:
                    links.setdefault(column, []).append((pixel, tap))
        return dict(sorted(links.items()))


@all_ints
class Axis(NamedTuple):
    """A dilated convolution is several plain ones, each on cells that are a `gap` apart."""

    source: int
    target: int
    origin: int
    """The source's cell that the first window starts at."""
    gap: int


@all_ints
class Layout(NamedTuple):
    """A task takes a `span` of the target's columns, in a `share` of its lines."""

    channels: int
    targets: int
    blocks: int
    depth: int
    """The source's channels in a group."""
    block_targets: int
    taps: int
    stride: int
    phase: int
    slots: int
    """The last four are for the height. The ring has so many lines."""
    lines: int
    share: int
    span: int
    columns: int
    """On the canvas."""
    block_step: int
    depth_step: int


class Canvas:
    def __init__(
        self, task: Int, source: Pointer, down: Axis, across: Axis, n: Layout, strip: Strip
    ) -> None:
        self._source, self._down, self._across, self._n, self._strip = (
            source,
            down,
            across,
            n,
            strip,
        )
        part, self._share = task.split(ceil_div(n.lines, n.share))
        span, offset = part.split(across.gap)
        self._left = offset + span * n.span * across.gap
        first = span * n.span // strip.length * strip.advance
        origin = offset + across.origin + first * across.gap
        start = ceil_div(most(0 - origin, 0), across.gap)
        end = least(ceil_div(most(across.source - origin, 0), across.gap), n.columns)
        self._real, self._origin = (start, end), origin
        self._slot_step = n.blocks * n.block_step
        self._ring, self._active = scratch(n.slots * self._slot_step), scratch(4 * n.taps)
        self._count, self._copied = counter(), counter()
        clear(self._ring, n.slots * self._slot_step)

    def strips(self) -> Iterator[tuple[Int, Int]]:
        """The number of each one's first pixel in the target, and how many pixels are real."""
        n, down, across, first = self._n, self._down, self._across, self._share * self._n.share
        for line in loop(least(first + n.share, n.lines), start=first):
            plain, row = line.split(ceil_div(down.target, down.gap))
            image, offset = plain.split(down.gap)
            with when((y := offset + row * down.gap) < down.target):
                self._advance(image, offset + down.origin, row)
                width = ceil_div(most(across.target - self._left, 0), across.gap)
                for column in loop(least(width, n.span), step=self._strip.length):
                    self._column = column // self._strip.length * self._strip.advance
                    pixel = (image * down.target + y) * across.target + self._left
                    yield pixel + column * across.gap, least(width - column, self._strip.length)

    def _advance(self, image: Int, origin: Int, row: Int) -> None:
        """Copies the lines that are new to this row's windows, and lists those that are real."""
        n, down, is_transposed = self._n, self._down, self._strip.phase is not None
        end = ((row + n.phase) // n.stride if is_transposed else row * n.stride) + n.slots
        fresh = most(choose(row.equals(0), 0, self._copied.value), end - n.slots)
        self._copied.value, self._count.value = end, Int("0")
        for index in loop(end, start=fresh):
            with when((y := origin + index * down.gap).is_within(down.source)):
                self._copy(image, y, self._ring + index % n.slots * self._slot_step)
        following = image * down.source + origin + end * down.gap
        self._upcoming = following * self._across.source + self._origin
        for tap in loop(n.taps):
            index, gap = row * n.stride + tap, Int("0")
            if is_transposed:
                index, gap = (row + n.phase + n.slots * n.stride - tap).split(n.stride)
                index -= 1
            with when((origin + index * down.gap).is_within(down.source) & gap.equals(0)):
                cell = self._active + 4 * self._count.value
                cell.store(self._ring + index % n.slots * self._slot_step)
                (cell + 2).store(tap)
                self._count.value += 1

    def _copy(self, image: Int, y: Int, slot: Pointer) -> None:
        n, across, pitch, (start, end) = self._n, self._across, self._strip.pitch, self._real
        if self._strip.mixing is Mixing.STEM:
            planes = n.channels // pitch
            for plane in loop(planes):
                pixel = ((image * planes + plane) * self._down.source + y) * across.source
                line = self._source + (pixel + self._origin + start) * pitch
                for at in overlapping_lanes(most(end - start, 0) * pitch):
                    at.store(slot + (plane * n.depth_step + start * pitch), at.load(line))
            return
        first = (image * self._down.source + y) * across.source + self._origin
        ahead = across.source * n.channels * (n.stride if self._strip.phase is None else 1)
        whole, rest = n.channels // pitch, first_lanes(Int("0") + n.channels % pitch)
        for column in loop(end, start=start):
            source = self._source + (first + column * across.gap) * n.channels
            target = slot + column * pitch
            for block in loop(whole):
                for lane in range(0, pitch, LANES):
                    mask = first_lanes(Int(str(pitch - lane))) if lane + LANES > pitch else None
                    (source + (block * pitch + lane + ahead)).prefetch()
                    x = (source + (block * pitch + lane)).load(mask)
                    (target + (block * n.block_step + lane)).store(x)
            with when(Int("0") + whole < n.blocks):
                (target + whole * n.block_step).store((source + whole * pitch).load(rest))

    def prefetch(self, block: Int) -> None:
        """As much of the next lines as a strip uses up in one block, in the order of memory."""
        n, strip = self._n, self._strip
        size = strip.advance * strip.pitch
        start = self._source + ((self._upcoming + self._column) * n.channels + block * size)
        if strip.mixing is not Mixing.STEM:
            for line in loop(n.stride if strip.phase is None else 1):
                own = start + line * self._across.source * n.channels
                for offset in range(0, size, LINE):
                    (own + offset).prefetch()

    def rows(self, block: Int) -> Iterator[tuple[Int, "Row"]]:
        """For each real line of the window and channel of a group, their weights' number."""
        n, strip = self._n, self._strip
        for line in loop(self._count.value):
            cell = self._active + 4 * line
            start = cell.read(Pointer) + (block * n.block_step + self._column * strip.pitch)
            tap = (cell + 2).read(Int)
            if strip.mixing is Mixing.DEPTHWISE:
                yield tap, Row(start, strip, Int("0"), 1)
                continue
            for channel in loop(n.depth):
                yield (
                    tap * n.depth + channel,
                    Row(start + channel * n.depth_step, strip, channel, n.depth),
                )


class Row:
    def __init__(self, start: Pointer, strip: Strip, channel: Int, depth: int) -> None:
        self._start, self._strip = start, strip
        if strip.mixing is Mixing.SEGMENTS:
            self._picks = (LANE_NUMBERS & words(0 - depth)) + words(channel)

    def __getitem__(self, column: int) -> Vec:
        """What each lane of the results takes from a column."""
        pixel = self._start + column * self._strip.pitch
        if self._strip.mixing is Mixing.SEGMENTS:
            return pixel.load().permuted(self._picks)
        return pixel.load() if self._strip.mixing is Mixing.DEPTHWISE else pixel.broadcast()
