"""Tables and sequences from CSV files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from dl4py.data.arrays import Array
from dl4py.data.cells import classes, distinct, numbers, parsed
from dl4py.data.columns import AxisNames
from dl4py.data.dataset import DataSet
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
    are found in the file.
    """
    texts, form = _class_column(label, regression), (header, delimiter, encoding)
    part = _select(path, [label, features, ignore, texts], decimal, *form)
    [labels], names = _labels([part], bool(texts), class_names)
    return Table(numbers(part.sheet, part.features), labels, **part.names(), class_names=names)


def read_csv_sequences(
    path: File | Iterable[File],
    label: Columns = None,
    *,
    sequence: Column | None = None,
    per_step: bool = False,
    format: Literal["NCW", "NWC"] = "NCW",
    features: Columns = None,
    ignore: Columns = None,
    regression: bool = False,
    class_names: Iterable[object] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> Table:
    """One step from each row, and one example from each file or each value of column `sequence`.

    Shorter sequences are padded at the end, and masked. A sequence has one label, which its rows
    repeat, or with `per_step` one for each row. The other options are those of `read_csv`.
    """
    if format not in ("NCW", "NWC"):
        raise ConfigurationError(f"expected the format 'NCW' or 'NWC', found {format!r}")
    if (is_one := isinstance(path, str | os.PathLike)) and sequence is None:
        advice = "Name its column with sequence=, or pass a list of files that hold one each"
        raise ConfigurationError(f"nothing tells one sequence from the next. {advice}")
    files: Any = [path] if is_one else path
    texts, others = _class_column(label, regression), _listed(sequence)
    wanted = [label, features, [*_listed(ignore), *others], [*texts, *others]]
    if not (found := [_select(x, wanted, decimal, header, delimiter, encoding) for x in files]):
        raise DataError("there are no files to read")
    selections = [selection.ordered_as(found[0]) for selection in found]
    row_labels, names = _labels(selections, bool(texts), class_names)
    xs, ys = [], []
    for selection, labels in zip(selections, row_labels, strict=True):
        table = numbers(selection.sheet, selection.features)
        for rows in _sequences(selection.sheet, sequence):
            xs.append(table[rows])
            if label is not None:
                ys.append(labels[rows] if per_step else _only_label(selection, labels, rows))
    mask = _padded([np.ones(len(x), "float32") for x in xs], format)
    y: Any = {} if not ys else _padded(ys, format) if per_step else np.stack(ys)
    labels_mask = mask if ys and per_step else None
    named_axes = selections[0].names(1 if format == "NCW" else 2)
    return Table(_padded(xs, format), y, mask, labels_mask, **named_axes, class_names=names)


class _Selection(NamedTuple):
    sheet: Sheet
    features: list[int]  # positions of columns
    labels: list[int]

    def names(self, axis: int = 1) -> dict[str, Any]:
        features = map(self.sheet.name, self.features)
        named = AxisNames(features, axis, is_counted=not self.sheet.header)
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


def _select(path: File, wanted: Sequence[Columns], decimal: str | None, *form: Any) -> _Selection:
    """`wanted` are the labels, the features, the columns to ignore and those to keep as text."""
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
        sheet = parsed(sheet, [*chosen, *labels], texts, decimal)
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


def _sequences(sheet: Sheet, column: Column | None) -> list[Array]:
    """The rows of each, in the order in which they first appear."""
    if column is None:
        return [np.arange(len(sheet.cells))]
    codes = distinct(sheet, sheet.find(column)).codes
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def _only_label(selection: _Selection, labels: Array, rows: Array) -> Any:
    if (changes := np.argwhere((labels[rows] != labels[rows[0]]).reshape(len(rows), -1))).size:
        step, column = changes[0]
        problem = "the label changes within the sequence. Set per_step, if each row has its own"
        raise selection.sheet.error(rows[step], selection.labels[column], problem)
    return labels[rows[0]]


def _padded(sequences: Sequence[Array], format: str) -> Array:
    first = sequences[0]
    padded = np.zeros((len(sequences), max(map(len, sequences)), *first.shape[1:]), first.dtype)
    for target, steps in zip(padded, sequences, strict=True):
        target[: len(steps)] = steps
    return np.ascontiguousarray(np.moveaxis(padded, 1, -1)) if format == "NCW" else padded
