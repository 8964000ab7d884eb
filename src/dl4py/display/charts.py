"""The figure that every `plot` returns. Importing this imports matplotlib, but not pyplot."""

import io
import os
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from dl4py.files import replacing, writable

BLUE, ORANGE, GREY = "#2b6cb0", "#dd6b20", "#a0aab5"


class Chart(Figure):
    def savefig(self, fname: Any, *, format: str | None = None, **options: Any) -> None:
        """An earlier file stays whole until the new one is."""
        if not isinstance(fname, str | os.PathLike):
            return super().savefig(fname, format=format, **options)
        target = Path(fname)
        if not (format := format or target.suffix[1:]):
            format = self.canvas.get_default_filetype()
            target = target.with_name(f"{target.name.rstrip('.')}.{format}")
        with replacing(writable(target)) as file:
            return super().savefig(file, format=format, **options)

    def _repr_png_(self) -> bytes:
        """Notebooks show a plain Figure only once pyplot has been used."""
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def panels(
    count: int, size: tuple[float, float] = (4.8, 3.9), **grid: Any
) -> tuple[Chart, list[Any]]:
    """A figure with `count` axes of `size` inches each, three to a row."""
    columns, rows = min(count, 3), -(-count // 3)
    figure = Chart(figsize=(size[0] * columns, size[1] * rows), dpi=130, layout="constrained")
    places = figure.add_gridspec(rows, columns, **grid)
    axes = [figure.add_subplot(places[index]) for index in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=9)
        panel.set_axisbelow(True)
        panel.grid(color="#edf0f3")
    return figure, axes
