"""Tables from CSV files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from dl4py.data.cells import classes, distinct, numbers, parsed
from dl4py.data.columns import AxisNames
from dl4py.data.dataset import DataSet
from dl4py.data.provenance import fingerprints
from dl4py.data.sheets import Column, Sheet, sample
from dl4py.data.splits import split_rows
from dl4py.errors import ConfigurationError, DataError
from dl4py.files import as_path

File: TypeAlias = str | os.PathLike[str]
Columns: TypeAlias = Column | Sequence[Column] | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Table(DataSet):
    """A DataSet that knows what its columns and classes are called."""

    label_names: list[str] = field(default_factory=list)
    class_names: list[str] | None = None
    """By class number. None if the labels are quantities."""

    def split(self, held_out: float, *, seed: int = 0) -> tuple[Self, Self]:
        """(training, held out), each class in proportion and with a row left to train on."""
        labels: Any = self.labels
        strata = labels if self.class_names and labels.ndim == 1 else np.zeros(len(self))
        training, held = split_rows(strata, held_out, seed)
        return self[training], self[held]

    def _marked_raw(self) -> Self:
        return replace(self, _provenance=fingerprints(self.features, self.labels))


def read_csv(
    path: File,
    label: Columns = None,
    *,
    features: Columns = None,
    ignore: Columns = None,
    regression: bool = False,
    class_names: Iterable[object] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> Table:
    """One example from each row. Columns go by name, or by position from 0.

    One `label` column holds classes or, with `regression`, a quantity. A list of columns gives
    their numbers. Unless they are named, the `features` are all other columns but those to
    `ignore`. `class_names` numbers the classes as a model does. `header`, `delimiter` and `decimal`
    are found in the file. A model applies its normaliser to the table, and refuses an edited one.
    """
    texts, form = _class_column(label, regression), (header, delimiter, encoding)
    part = _select(path, [label, features, ignore, texts], decimal, *form)
    [labels], names = _labels([part], bool(texts), class_names)
    table = Table(numbers(part.sheet, part.features), labels, **part.names(), class_names=names)
    return table._marked_raw()


class _Selection(NamedTuple):
    sheet: Sheet
    features: list[int]  # positions of columns
    labels: list[int]

    def names(self) -> dict[str, Any]:
        features = map(self.sheet.name, self.features)
        named = AxisNames(features, is_counted=not self.sheet.header)
        return {"feature_names": named, "label_names": [*map(self.sheet.name, self.labels)]}

    def ordered_as(self, first: _Selection) -> _Selection:
        expected, found = first.names()["feature_names"], self.names()["feature_names"]
        if len(found) != len(expected):
            one, other = first.sheet.path, self.sheet.path
            raise DataError(f"{one} has the features {expected}, but {other} has {found}")
        if found == expected or not (first.sheet.header and self.sheet.header):
            return self
        return self._replace(features=[self.sheet.find(name) for name in expected])


def _listed(columns: Columns) -> list[Column]:
    if isinstance(columns, Iterable) and not isinstance(columns, str):
        return list(columns)
    return [] if columns is None else [columns]


def _class_column(label: Columns, regression: bool) -> list[Column]:
    return [] if regression or _listed(label) != [label] else _listed(label)


def _select(
    path: File, wanted: Sequence[Columns], decimal: str | None, *form: Any, whole: bool = True
) -> _Selection:
    """`wanted` are the labels, the features, the columns to ignore and those to keep as text.

    Unless it is `whole`, the sheet holds only the first rows, as text.
    """
    if decimal not in (None, ".", ","):
        raise ConfigurationError(f"decimal must be '.' or ',', found {decimal!r}")
    label, features, ignore, kept = wanted
    names = {name for columns in wanted for name in _listed(columns) if isinstance(name, str)}
    sheet, columns = sample(as_path(path), names, *form), None
    if isinstance(features, AxisNames) and not sheet.header:  # another table's go by position
        features = None
    while columns != (columns := sheet.columns):  # an unnamed one may be filled only further down
        found = ([*map(sheet.find, _listed(x))] for x in (label, features, ignore, kept))
        labels, chosen, ignored, texts = found
        if features is None:
            chosen = [at for at in columns if at not in (*labels, *ignored)]
        if not chosen:
            raise DataError(f"{path} has no column left for the features. Check its delimiter")
        sheet = parsed(sheet, [*chosen, *labels], texts, decimal) if whole else sheet
    return _Selection(sheet, chosen, labels)


def _labels(parts: list[_Selection], are_classes: bool, names: Any) -> tuple[list[Any], Any]:
    """A label for each row of each sheet, and the class names."""
    if not parts[0].labels:
        return [{} for _ in parts], None
    if are_classes:
        columns = [distinct(part.sheet, part.labels[0]) for part in parts]
        return classes(columns, None if names is None else [*map(str, names)])
    if names is not None:
        raise ConfigurationError("class_names is for one label column, which holds classes")
    return [numbers(part.sheet, part.labels) for part in parts], None
