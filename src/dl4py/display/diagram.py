"""A diagram of a graph."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.collections import PatchCollection
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path

from dl4py.display.charts import Chart
from dl4py.display.layout import Layout, Slot
from dl4py.display.text import as_label
from dl4py.errors import ConfigurationError

# In inches.
_ROW, _BOX, _GAP, _LETTER, _MARGIN = 0.52, 0.35, 0.2, 0.064, 0.45
_ROWS_IN_A_COLUMN, _MOST_BOXES, _MOST_PIXELS = 24, 2000, 8000
_INK, _EDGE = "#1c2733", "#76828f"
_FILLS = {"input": "#d9f0dd", "trainable": "#d6e6f8", "frozen": "#dcdfe4", "": "#ffffff"}


class Box(NamedTuple):
    name: str
    details: str
    inputs: Sequence[str]
    role: str
    """ "input"; "trainable" or "frozen" for one with parameters; or empty."""


def diagram(boxes: Sequence[Box], outputs: Sequence[str]) -> Chart:
    """The `outputs` and what they depend on. A box comes after its inputs."""
    needed = set(outputs)
    for box in reversed(boxes):
        needed.update(box.inputs if box.name in needed else ())
    boxes = [box for box in boxes if box.name in needed]
    if not 0 < len(boxes) <= _MOST_BOXES:
        raise ConfigurationError(
            f"a diagram holds from 1 to {_MOST_BOXES:,} nodes, found {len(boxes):,}. "
            "Pass outputs=[...] to draw the graph up to those"
        )
    return _Drawing(boxes, outputs).figure


class _Drawing:
    def __init__(self, boxes: Sequence[Box], outputs: Sequence[str]) -> None:
        self._boxes, self._outputs = boxes, outputs
        self._texts = [(as_label(box.name, 34), as_label(box.details, 52)) for box in boxes]
        widths = [_LETTER * max(len(a) * 1.1, len(b) * 0.85) + 0.15 for a, b in self._texts]
        usual = sorted(widths)[len(widths) * 3 // 4]  # boxes of one width are calmer to read
        numbers = {box.name: number for number, box in enumerate(boxes)}
        inputs = [[numbers[name] for name in box.inputs] for box in boxes]
        self._layout = layout = Layout(inputs, [max(x, usual) + _GAP for x in widths])
        columns = layout.columns(_ROW, _ROWS_IN_A_COLUMN)
        spans = [layout.span(rows) for rows in columns]
        width = sum(right - left + _MARGIN for left, right in spans)
        overhang = _ROW if len(columns) > 1 else 0
        height = max(map(len, columns)) * _ROW + 2 * overhang + _MARGIN
        self.figure = Chart(
            figsize=(width, height), dpi=min(120, _MOST_PIXELS / max(width, height))
        )
        self._axes = self.figure.add_axes((0, 0, 1, 1))
        top = -overhang - (_ROW + _MARGIN) / 2
        self._axes.set(xlim=(0, width), ylim=(top + height, top))
        self._axes.set_axis_off()
        self._patches: list[Any] = []
        self._connectors: dict[Slot, int] = {}
        start = _MARGIN / 2
        for rows, (left, right) in zip(columns, spans, strict=True):
            self._column(rows, start - left)
            start += right - left + _MARGIN
        self._axes.add_collection(PatchCollection(self._patches, match_original=True))

    def _column(self, rows: range, shift: float) -> None:
        layout = self._layout

        def at(slot: Slot) -> tuple[float, float]:
            return layout.x[slot] + shift, (slot.row - rows.start) * _ROW

        for slot in layout.leaving(rows.start - 1):
            self._connector(slot, at(slot)[0], -_ROW + _BOX / 2 - 0.07)
        for slot in (slot for row in rows for slot in layout.rows[row]):
            x, y = at(slot)
            for parent in layout.parents[slot]:
                self._edge(at(parent), slot, x, y)
            if layout.is_node(slot):
                self._box(slot, x, y)
            else:
                self._line((x, y - _BOX / 2), (x, y + _BOX / 2))
        for slot in layout.leaving(rows.stop - 1):
            x, y = at(slot)
            self._line((x, y + _BOX / 2), (x, y + _ROW - _BOX / 2))
            self._connector(slot, x, y + _ROW - _BOX / 2 + 0.07)

    def _edge(self, parent: tuple[float, float], slot: Slot, x: float, y: float) -> None:
        """Into a box, it ends in an arrow at the nearest place on the top side."""
        if is_node := self._layout.is_node(slot):
            reach = (self._layout.widths[slot] - _GAP) / 2 - 0.2
            x = min(max(parent[0], x - reach), x + reach)
        end = y - _BOX / 2
        self._line((parent[0], parent[1] + _BOX / 2), (x, end - 0.05 * is_node))
        if is_node:
            head = Path([(x - 0.03, end - 0.06), (x, end), (x + 0.03, end - 0.06)])
            self._patches.append(PathPatch(head, color=_EDGE, lw=0))

    def _line(self, start: tuple[float, float], end: tuple[float, float]) -> None:
        middle = (start[1] + end[1]) / 2
        points = [start, (start[0], middle), (end[0], middle), end]
        curve = Path(points, [Path.MOVETO, *[Path.CURVE4] * 3])
        self._patches.append(PathPatch(curve, fill=False, edgecolor=_EDGE, lw=0.9))

    def _box(self, slot: Slot, x: float, y: float) -> None:
        box, (name, details) = self._boxes[slot.node], self._texts[slot.node]
        width, is_output = self._layout.widths[slot] - _GAP, box.name in self._outputs
        border: Any = {"ec": "#dd6b20", "lw": 1.6} if is_output else {"ec": "#9aa6b2", "lw": 0.7}
        corner, style = (x - width / 2, y - _BOX / 2), "round,pad=0,rounding_size=0.05"
        self._patches.append(
            FancyBboxPatch(corner, width, _BOX, style, fc=_FILLS[box.role], **border)
        )
        self._axes.text(x, y - 0.025, name, size=7.5, color=_INK, ha="center", weight="bold")
        self._axes.text(x, y + 0.115, details, size=6.5, color="#46525f", ha="center")

    def _connector(self, slot: Slot, x: float, y: float) -> None:
        """An edge that goes on in the next column has the same number at both ends."""
        number = str(self._connectors.setdefault(slot, len(self._connectors) + 1))
        circle = {"boxstyle": "circle,pad=0.2", "fc": _INK, "lw": 0}
        self._axes.text(
            x, y, number, size=6.5, color="white", ha="center", va="center", bbox=circle
        )
