"""What all evaluations share: taking batches, merging, and reporting."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dl4py.display.tables import Table
from dl4py.display.text import printable
from dl4py.errors import ConfigurationError, DataError, unknown_name
from dl4py.evaluation.rows import Array, Rows, as_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Task: TypeAlias = Literal["classification", "multi_label", "regression"]
Label: TypeAlias = int | str | None
"""A class or column, by number or by name. None asks for all of them together."""

Totals = TypeVar("Totals", bound=tuple[Any, ...])
_LISTED, _WEAKEST = 50, 20


class Accumulator(ABC, Generic[Totals]):
    """Each batch becomes a named tuple of totals, which add up field by field."""

    _task: ClassVar[Task] = "classification"
    _is_choice: ClassVar[bool] = False
    _heading: ClassVar[str] = "Class"
    _ranked_by: ClassVar[str]
    """The column of the table whose lowest values mark the weakest classes."""

    def __init__(self, class_names: Iterable[object] | None = None) -> None:
        self.class_names = None if class_names is None else [str(name) for name in class_names]
        self._width = 0
        self._sums: Totals | None = None

    def eval(
        self,
        labels: ArrayLike,
        predictions: ArrayLike,
        mask: ArrayLike | None = None,
        *,
        axis: int = 1,
    ) -> None:
        """Add a batch, with its classes or columns along `axis`.

        Labels are shaped like the predictions, or are class numbers. Each time step or pixel
        counts once, unless `mask` is 0 there.
        """
        rows = self._prepared(as_rows(labels, predictions, mask, axis, self._is_choice))
        self._add(self._totalled(rows), rows.labels.shape[1])

    def merge(self, other: Self) -> Self:
        """Add all that `other` has seen, and return this one."""
        if type(other) is not type(self) or other._settings() != self._settings():
            raise ConfigurationError(f"cannot merge {other!r} into {self!r}")
        if self.class_names and other.class_names and self.class_names != other.class_names:
            raise ConfigurationError("cannot merge evaluations whose class names differ")
        if other._sums is not None:
            self._add(other._sums, other._width)
        self.class_names = self.class_names or other.class_names
        return self

    def stats(self) -> str:
        """The main figures, and a table by class. Of more than 50 classes, the 20 weakest."""
        if self._sums is None:
            return "Nothing has been evaluated."
        lines = [printable(f"{name}: {value}") for name, value in self._headline().items()]
        shown = self._occurring()
        if (count := len(shown)) > _LISTED:
            shown = self._weakest_first()[:_WEAKEST]
            lines.append(f"The weakest {_WEAKEST} of {count:,} by {self._ranked_by}:")
        if self._width > 1:
            lines += [f"  {line}" for line in self._table(shown).lines()]
        return "\n".join(lines)

    def to_frame(self) -> DataFrame:
        """The table of `stats`, whole and unrounded."""
        import pandas as pd

        return pd.DataFrame(self._columns(), pd.Index(self._names, name=self._heading))

    @abstractmethod
    def plot(self) -> Figure:
        """Show it in a notebook, or call `savefig` on it."""

    def __str__(self) -> str:
        return self.stats()

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value}" for key, value in self._settings().items())
        return f"{type(self).__name__}({settings})"

    def _prepared(self, rows: Rows) -> Rows:
        return rows

    @abstractmethod
    def _totalled(self, rows: Rows) -> Totals: ...

    @abstractmethod
    def _headline(self) -> dict[str, str]: ...

    @abstractmethod
    def _columns(self) -> dict[str, Array]: ...

    def _settings(self) -> dict[str, Any]:
        return {}

    def _occurring(self) -> Array:
        return np.arange(self._width)

    @property
    def _totals(self) -> Totals:
        if self._sums is None:
            raise DataError("nothing has been evaluated. Call eval first")
        return self._sums

    @property
    def _names(self) -> list[str]:
        """One column may come with the names of two classes, and then stands for the second."""
        names = self.class_names or range(self._width)
        return [str(name) for name in names][-self._width :]

    def _add(self, totals: Totals, width: int) -> None:
        named = len(self.class_names or ())
        if named and named != width and (named, width) != (2, 1):
            raise DataError(f"there are {width} classes, but {named} class names")
        if self._sums is not None:
            if width != self._width:
                raise DataError(f"expected {self._width} classes or columns, found {width}")
            totals = type(totals)(*map(operator.add, self._sums, totals))
        self._sums, self._width = totals, width

    def _index(self, label: int | str) -> int:
        if isinstance(label, str) and label in self._names:
            return self._names.index(label)
        if isinstance(label, int | np.integer) and 0 <= label < self._width:
            return int(label)
        raise unknown_name(self._heading.lower(), label, self._names)

    def _one_or_mean(self, values: Array, label: Label) -> float:
        """The mean leaves out the columns for which the figure is not defined."""
        if label is not None:
            return float(values[self._index(label)])
        defined = values[~np.isnan(values)]
        return float(defined.mean()) if len(defined) else np.nan

    def _weakest_first(self) -> Array:
        shown = self._occurring()
        return shown[np.argsort(self._columns()[self._ranked_by][shown], kind="stable")]

    def _table(self, shown: Array) -> Table:
        columns, names = self._columns(), self._names
        rows = [(names[i], *(formatted(x[i]) for x in columns.values())) for i in shown]
        return Table((self._heading, *columns), rows, "<" + ">" * len(columns))


def formatted(value: Any) -> str:
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if np.isnan(value):
        return "-"
    if value and not 1e-3 <= abs(value) < 1e7:
        return f"{value:.3e}"
    return f"{value:.4f}" if abs(value) < 100 else f"{value:,.1f}"
