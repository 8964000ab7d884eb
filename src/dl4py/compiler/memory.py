"""Gives each storage an offset in one arena, so that those in use at one time never overlap."""

from bisect import insort
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dl4py.kernels.assembly import Jump, Label, Step
from dl4py.kernels.buffer import Buffer, Storage
from dl4py.kernels.tiles import padded

ALIGNMENT = 64


class Arena(NamedTuple):
    size: int
    offsets: dict[Storage, int]


def plan_memory(steps: Sequence[Step], kept: Iterable[Storage], apart: Iterable[Storage]) -> Arena:
    """The `kept` storages last to the end, and those `apart` are placed by somebody else.

    The largest goes first, each into the lowest gap that its whole life leaves.
    """
    lives = _lives(steps)
    for storage in kept:
        lives[storage][1] = len(steps)
    for storage in apart:
        lives.pop(storage, None)
    placed: list[tuple[int, int, int, int]] = []  # from and to in memory, and in time
    offsets = {}
    for storage in sorted(lives, key=lambda x: -x.size):
        (first, last), size, offset = lives[storage], padded(storage.size, ALIGNMENT), 0
        for start, end, since, until in placed:
            if since <= last and first <= until:
                if start - offset >= size:
                    break
                offset = end if end > offset else offset
        insort(placed, (offset, offset + size, first, last))
        offsets[storage] = offset
    return Arena(max((end for _, end, _, _ in placed), default=0), offsets)


def _lives(steps: Sequence[Step]) -> dict[Storage, list[int]]:
    """The first and the last step of each. What a loop finds made lasts for all its turns."""
    lives: dict[Storage, list[int]] = {}
    labels: dict[Label | None, int] = {}
    for position, step in enumerate(steps):
        for x in step.operands:
            if type(x) is Buffer and not x.storage.source:
                lives.setdefault(x.storage, [position, position])[1] = position
        if isinstance(step, Label):
            labels[step] = position
        elif isinstance(step, Jump) and (head := labels.get(step.label)) is not None:
            for life in lives.values():
                if life[0] < head <= life[1]:
                    life[1] = position
    return lives
