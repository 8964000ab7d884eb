"""Places a graph's nodes in rows, from top to bottom, and folds the rows into columns."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

_LANE, _PASSING_WEIGHT = 0.14, 1e-4


class Slot(NamedTuple):
    """A node; or, in a later row, the one lane that carries its value to all that take it."""

    node: int
    row: int


class Layout:
    """Widths and positions are in inches."""

    def __init__(self, inputs: Sequence[Sequence[int]], widths: Sequence[float]) -> None:
        """Each node's inputs come before it."""
        self.homes = _rows(inputs)
        self.rows: list[list[Slot]] = [[] for _ in range(max(self.homes) + 1)]
        self.parents: dict[Slot, list[Slot]] = {}
        for node, row in enumerate(self.homes):
            self._add(Slot(node, row), inputs[node])
        for node, sources in enumerate(inputs):
            for source in sources:
                row = self.homes[node] - 1
                while (lane := Slot(source, row)) not in self.parents:
                    self._add(lane, [source])
                    row -= 1
        self.widths = {x: widths[x.node] if self.is_node(x) else _LANE for x in self.parents}
        self.x: dict[Slot, float] = {}
        for slots in self.rows:
            self._place(slots)

    def is_node(self, slot: Slot) -> bool:
        return self.homes[slot.node] == slot.row

    def leaving(self, row: int) -> list[Slot]:
        """The slots of this row from which an edge goes down."""
        below = self.rows[row + 1] if 0 <= row < len(self.rows) - 1 else []
        return sorted({x for slot in below for x in self.parents[slot]}, key=self.x.__getitem__)

    def span(self, rows: range) -> tuple[float, float]:
        """How far left and right these rows reach, with the edges that come in from above."""
        edges = [self.x[slot] for slot in self.leaving(rows.start - 1)]
        for slot in (slot for row in rows for slot in self.rows[row]):
            edges += [self.x[slot] + side * self.widths[slot] / 2 for side in (-1, 1)]
        return min(edges), max(edges)

    def columns(self, row_height: float, longest: int, aspect: float = 1.5) -> list[range]:
        """Runs of rows that fill a page side by side, cut where few edges cross."""
        total = len(self.rows)
        pieces = (range(row, min(row + longest, total)) for row in range(0, total, longest))
        width = fmean(right - left for left, right in map(self.span, pieces))
        wanted = round(math.sqrt(aspect * total * row_height / width))
        count = max(min(wanted, math.ceil(total / longest)), 1)
        length, cuts = total / count, []
        for ideal in (round(length * index) for index in range(1, count)):
            near = range(ideal - int(length / 10), ideal + int(length / 10) + 1)
            cuts.append(min((len(self.leaving(x - 1)), abs(x - ideal), x) for x in near)[2])
        return [range(*ends) for ends in pairwise([0, *cuts, total])]

    def _add(self, slot: Slot, sources: Sequence[int]) -> None:
        self.rows[slot.row].append(slot)
        self.parents[slot] = [Slot(source, slot.row - 1) for source in dict.fromkeys(sources)]

    def _place(self, slots: list[Slot]) -> None:
        """As near below the parents as they fit. Lanes give way, so that chains stay straight."""
        wanted = {}
        for slot in slots:
            computed = (x for x in self.parents[slot] if self.is_node(x) and self.parents[x])
            parents = [*computed] or self.parents[slot][:1]
            wanted[slot] = fmean(self.x[x] for x in parents) if parents else math.inf
        rightmost = max(filter(math.isfinite, wanted.values()), default=0)
        slots.sort(key=lambda slot: (round(wanted[slot], 2), not self.is_node(slot)))
        widths = np.array([self.widths[slot] for slot in slots])
        packed = widths.cumsum() - widths / 2
        targets = np.array([min(wanted[slot], rightmost) for slot in slots])
        weights = [1 if self.is_node(x) and self.parents[x] else _PASSING_WEIGHT for x in slots]
        shifts = isotonic_regression(targets - packed, weights=weights).x
        self.x.update(zip(slots, packed + shifts, strict=True))


def _rows(inputs: Sequence[Sequence[int]]) -> list[int]:
    """Each node comes below its inputs. One that has none comes just above its first use."""
    rows: list[int] = []
    first_uses: dict[int, int] = {}
    for sources in inputs:
        rows.append(max((rows[source] + 1 for source in sources), default=0))
        for source in sources:
            first_uses[source] = min(first_uses.get(source, rows[-1]), rows[-1])
    return [row or first_uses.get(node, 1) - 1 for node, row in enumerate(rows)]
