"""Loops: over integers, and along a row by vectors."""

from collections.abc import Iterator
from typing import NamedTuple

from dl4py.kernels.language.listing import LISTING, new_name, write
from dl4py.kernels.language.memory import Pointer, counter
from dl4py.kernels.language.values import (
    Index,
    Int,
    Mask,
    Vec,
    as_int,
    choose,
    first_lanes,
    least,
    when,
)
from dl4py.kernels.machine import LANES

TOGETHER = 4
"""So many chains of instructions are interleaved."""
_PAGE = 1024  # floats


def loop(stop: Index, *, start: Index = 0, step: Index = 1) -> Iterator[Int]:
    position, head = counter(start), f"{new_name()}.loop"
    write(f"br label %{head}", f"{head}:")
    index = position.value
    with when(index < stop, then_go_to=head):
        yield index
        position.value = index + step


class Lanes(NamedTuple):
    """One vector's place in a row."""

    start: Int
    mask: Mask | None

    def load(self, row: Pointer) -> Vec:
        return (row + self.start).load(self.mask)

    def stream(self, row: Pointer) -> Vec:
        """Load from a long run of memory. The processor's own foresight ends with each page."""
        (row + self.start + _PAGE).prefetch()
        return self.load(row)

    def store(self, row: Pointer, value: Vec, *, streamed: bool = False) -> None:
        if streamed and self.mask is None:
            (row + self.start).store_nontemporal(value)
        else:
            (row + self.start).store(value, self.mask)

    def add(self, row: Pointer, value: Vec) -> None:
        self.store(row, self.load(row) + value)


def lanes(length: Index) -> Iterator[Lanes]:
    """Goes along a row. The body is written twice: for whole vectors, and for what is left."""
    whole = as_int(length) // LANES * LANES
    for start in loop(whole, step=LANES):
        yield Lanes(start, None)
    with when(whole < length):
        yield Lanes(whole, first_lanes(as_int(length) - whole))


def in_turn(count: int) -> Iterator[int]:
    """Like `range`, but interleaves the bodies: a long chain of instructions leaves a core waiting.

    They must be alike, with no branch and no `Register`.
    """
    first = len(lines := LISTING.get().lines)
    yield from range(count)
    each = (len(lines) - first) // count
    lines[first:] = [line for n in range(each) for line in lines[first + n :: each]]


def overlapping_lanes(
    length: Index, *, interleaved: bool = False, is_long: bool = False
) -> Iterator[Lanes]:
    """For a body that may run twice on a lane. It spares the masked store, which can be slow.

    If `interleaved`, the body is written for several vectors `in_turn`. If the row `is_long`, at
    least a vector, it is not written again with a mask.
    """
    size, done = as_int(length), Int("0")
    if interleaved:
        done = size - size % (TOGETHER * LANES)
        for start in loop(done, step=TOGETHER * LANES):
            for n in in_turn(TOGETHER):
                yield Lanes(start + n * LANES, None)
    for start in loop(choose(size < LANES, 0, size), start=done, step=LANES):
        yield Lanes(least(start, size - LANES), None)
    if not is_long:
        with when(size < LANES):
            yield Lanes(Int("0"), first_lanes(size))


def grouped_lanes(length: Index) -> Iterator[list[Lanes]]:
    """Like `overlapping_lanes`, but several vectors at once, so that they share an inner loop."""
    length, done = as_int(length), counter()
    is_short = length < LANES
    for count, spared in (TOGETHER, TOGETHER // 2), (TOGETHER // 2, 0):
        stop = choose(is_short, 0, length - spared * LANES)  # the rest suits the smaller group
        for start in loop(stop, start=done.value, step=count * LANES):
            yield [Lanes(least(start + n * LANES, length - LANES), None) for n in range(count)]
            done.value = start + count * LANES
    with when(is_short):
        yield [Lanes(Int("0"), first_lanes(length))]
