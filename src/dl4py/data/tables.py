"""Tables and sequences from CSV files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from dl4py.data.arrays import Array
from dl4py.data.cells import classes, decimal_mark, distinct, numbers
from dl4py.data.columns import AxisNames
from dl4py.data.dataset import DataSet
from dl4py.data.sheets import Column, Sheet
from dl4py.data.splits import split_rows
from dl4py.errors import ConfigurationError, DataError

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
    named = [*_listed(label), *_listed(features), *_listed(ignore)]
    sheet = Sheet.sample(path, named, header=header, delimiter=delimiter, encoding=encoding)
    return table_of(sheet, label, features, ignore, regression, class_names, decimal)


def table_of(
    sheet: Sheet,
    label: Columns,
    features: Columns,
    ignore: Columns,
    regression: bool,
    class_names: Iterable[object] | None,
    decimal: str | None,
) -> Table:
    texts = _class_column(label, regression)
    selection = _select(sheet, label, features, ignore, texts, decimal)
    [labels], names = _labels([selection], label, regression, class_names)
    return Table(selection.features(), labels, **selection.names(), class_names=names)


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
    is_one = isinstance(path, str | os.PathLike)
    if is_one and sequence is None:
        raise ConfigurationError(
            "name the column that tells the sequences apart with sequence=, or pass a list of "
            "files that hold one each"
        )
    files: Any = [path] if is_one else path
    others = [*_listed(ignore), *_listed(sequence)]
    named = [*_listed(label), *_listed(features), *others]
    texts = [*_class_column(label, regression), *_listed(sequence)]
    selections: list[_Selection] = []
    for file in files:
        sheet = Sheet.sample(file, named, header=header, delimiter=delimiter, encoding=encoding)
        selection = _select(sheet, label, features, others, texts, decimal)
        selections.append(selection.ordered_as(selections[0]) if selections else selection)
    if not selections:
        raise DataError("there are no files to read")
    row_labels, names = _labels(selections, label, regression, class_names)
    xs, ys = [], []
    for selection, labels in zip(selections, row_labels, strict=True):
        table = selection.features()
        for rows in _sequences(selection.sheet, sequence):
            xs.append(table[rows])
            if label is not None:
                ys.append(labels[rows] if per_step else _only_label(selection, labels, rows))
    mask = _padded([np.ones(len(x), "float32") for x in xs], format)
    y: Any = {} if not ys else _padded(ys, format) if per_step else np.stack(ys)
    labels_mask = mask if ys and per_step else None
    x = _padded(xs, format)
    return Table(
        x,
        y,
        mask,
        labels_mask,
        **selections[0].names(1 if format == "NCW" else 2),
        class_names=names,
    )


class _Selection(NamedTuple):
    sheet: Sheet
    feature_columns: list[int]
    label_columns: list[int]
    mark: str

    def features(self) -> Array:
        return numbers(self.sheet, self.feature_columns, self.mark)

    def names(self, axis: int = 1) -> dict[str, Any]:
        features = map(self.sheet.name, self.feature_columns)
        return {
            "feature_names": AxisNames(features, axis, is_counted=not self.sheet.header),
            "label_names": [self.sheet.name(at) for at in self.label_columns],
        }

    def ordered_as(self, first: _Selection) -> _Selection:
        expected, found = first.names()["feature_names"], self.names()["feature_names"]
        if len(found) != len(expected):
            raise DataError(
                f"{first.sheet.path} has the features {expected}, but {self.sheet.path} has {found}"
            )
        if found == expected or not (first.sheet.header and self.sheet.header):
            return self
        return self._replace(feature_columns=[self.sheet.find(name) for name in expected])


def _listed(columns: Columns) -> list[Column]:
    if columns is None:
        return []
    return (
        list(columns)
        if isinstance(columns, Iterable) and not isinstance(columns, str)
        else [columns]
    )


def _class_column(label: Columns, regression: bool) -> list[Column]:
    return [] if regression or _listed(label) != [label] else _listed(label)


def _select(
    sample: Sheet,
    label: Columns,
    features: Columns,
    ignore: Columns,
    texts: Columns,
    decimal: str | None,
) -> _Selection:
    """Choose columns from a file's first rows, and read it whole."""
    if decimal not in (None, ".", ","):
        raise ConfigurationError(f"decimal must be '.' or ',', found {decimal!r}")
    labels, chosen, ignored, kept = (
        [*map(sample.find, _listed(x))] for x in (label, features, ignore, texts)
    )
    if features is None:
        chosen = [at for at in sample.columns if at not in (*labels, *ignored)]
    if not chosen:
        raise DataError(f"{sample.path} has no column left for the features. Check its delimiter")
    mark = decimal or decimal_mark(sample, [*chosen, *labels], is_whole=False)
    sheet = sample.parsed(kept, mark)
    if sheet.columns != sample.columns:  # an unnamed one is filled only further down
        return _select(sheet, label, features, ignore, texts, mark)
    mark = mark or decimal_mark(sheet, [*chosen, *labels], is_whole=True) or "."
    return _Selection(sheet, chosen, labels, mark)


def _labels(
    selections: Sequence[_Selection],
    label: Columns,
    regression: bool,
    class_names: Iterable[object] | None,
) -> tuple[list[Any], list[str] | None]:
    """A label for each row of each sheet, and the class names."""
    if not _listed(label):
        return [{} for _ in selections], None
    if not _class_column(label, regression):
        if class_names is not None:
            raise ConfigurationError("class_names is for one label column, which holds classes")
        return [numbers(s.sheet, s.label_columns, s.mark) for s in selections], None
    names = None if class_names is None else [str(name) for name in class_names]
    return classes([(s.sheet, s.label_columns[0], s.mark) for s in selections], names)


def _sequences(sheet: Sheet, column: Column | None) -> list[Array]:
    """The rows of each, in the order in which they first appear."""
    if column is None:
        return [np.arange(len(sheet.cells))]
    codes = distinct(sheet, sheet.find(column)).codes
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def _only_label(selection: _Selection, labels: Array, rows: Array) -> Any:
    if (changes := np.argwhere((labels[rows] != labels[rows[0]]).reshape(len(rows), -1))).size:
        step, column = changes[0]
        raise selection.sheet.error(
            rows[step],
            selection.label_columns[column],
            "the label changes within the sequence. Set per_step, if each row has its own",
        )
    return labels[rows[0]]


def _padded(sequences: Sequence[Array], format: str) -> Array:
    first = sequences[0]
    padded = np.zeros((len(sequences), max(map(len, sequences)), *first.shape[1:]), first.dtype)
    for target, steps in zip(padded, sequences, strict=True):
        target[: len(steps)] = steps
    return np.ascontiguousarray(np.moveaxis(padded, 1, -1)) if format == "NCW" else padded
