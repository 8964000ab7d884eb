"""Holds what a file would grow into against the limits, before the work is done."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

from dl4py import limits

T = TypeVar("T", bound=Hashable)


class Outline(NamedTuple, Generic[T]):
    """A graph, a function or a model, without what it calls."""

    nodes: int
    calls: Iterable[tuple[T, int]]
    """Each with how often it is built."""
    bytes: int = 0
    """What every copy of it takes."""


class _Total(NamedTuple):
    nodes: int = 0
    bytes: int = 0
    depth: int = 0


def check_inlined(top: T, outline_of: Callable[[T], Outline[T]], parts: str) -> None:
    """Takes a time in proportion to the file, though each level of calls may double the total."""
    totals: dict[T, _Total] = {}
    stored = 0

    def total_of(part: T, level: int) -> _Total:
        nonlocal stored
        limits.check("nesting", level + totals.get(part, _Total()).depth, f"the depth of {parts}")
        if part not in totals:
            totals[part] = _Total()  # the reader reports a part that calls itself
            (nodes, calls, size), depth = outline_of(part), 0
            stored += size
            limits.check("nodes", nodes, "the number of nodes")
            for called, times in calls:
                inner = total_of(called, level + 1)
                nodes, size = nodes + times * inner.nodes, size + times * inner.bytes
                depth = max(depth, inner.depth + 1)
            totals[part] = _Total(nodes, size, depth)
        return totals[part]

    whole = total_of(top, 0)
    limits.check("nodes", whole.nodes, f"with its {parts} inlined, the number of nodes")
    limits.spend("extra_bytes", whole.bytes - stored, f"the copies of its {parts}")
