"""The rewrites, by the classes of op that they look at."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from dl4py.graph import Op, Value

Inputs: TypeAlias = tuple[Value | None, ...]
Rewrite: TypeAlias = Callable[[Op, Inputs], Value | tuple[Value, ...] | None]


class _Entry(NamedTuple):
    rule: Rewrite
    classes: tuple[type[Op], ...]
    for_export: bool


_ENTRIES: list[_Entry] = []
_CHOSEN: dict[tuple[type[Op], bool], list[Rewrite]] = {}


def rewrite(*classes: type[Op], for_export: bool = False) -> Callable[[Rewrite], Rewrite]:
    """Files are written from plans too, but only the rules `for_export` apply to those."""

    def enter(rule: Rewrite) -> Rewrite:
        _ENTRIES.append(_Entry(rule, classes, for_export))
        return rule

    return enter


def rewrites_of(op: type[Op], exporting: bool) -> list[Rewrite]:
    if (op, exporting) not in _CHOSEN:
        entries = (x for x in _ENTRIES if x.for_export or not exporting)
        _CHOSEN[op, exporting] = [x.rule for x in entries if issubclass(op, x.classes)]
    return _CHOSEN[op, exporting]
