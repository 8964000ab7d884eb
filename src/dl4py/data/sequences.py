"""Sequences from tables that have a row for each step."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from dl4py.data.arrays import Array
from dl4py.data.cells import distinct, numbers
from dl4py.data.columns import AxisNames
from dl4py.data.sheets import Column
from dl4py.data.tables import Columns, File, Table, _class_column, _labels, _listed, _select
from dl4py.errors import ConfigurationError, DataError


class Steps(NamedTuple):
    """Rows, and the sequence that each belongs to."""

    rows: Table
    sequences: Array
    """A position in `ids` for each row."""
    ids: list[str]
    """What the sequences are called, in the order in which they first appear."""
    error: Callable[[int, int, str], DataError]
    """For a problem with a row's label in one of the label columns."""

    def first_change(self) -> tuple[int, int] | None:
        """The row and the column of the first label that is not that of its sequence's start."""
        if not isinstance(labels := self.rows.labels, np.ndarray):
            return None
        changes = np.argwhere(
            (labels != labels[self._starts][self.sequences]).reshape(len(labels), -1)
        )
        return (int(changes[0, 0]), int(changes[0, 1])) if changes.size else None

    def stacked(self, format: str, *, per_step: bool, advice: str) -> Table:
        """Padded at the end, and masked. `advice` is for labels that change without `per_step`."""
        if not per_step and (change := self.first_change()):
            raise self.error(*change, f"the label changes within the sequence. {advice}")
        lengths, order = np.bincount(self.sequences), np.argsort(self.sequences, kind="stable")
        real = np.arange(lengths.max()) < lengths[:, None]

        def padded(rows: Any) -> Array:
            steps = np.zeros((*real.shape, *rows.shape[1:]), rows.dtype)
            steps[real] = rows[order]
            return np.ascontiguousarray(np.moveaxis(steps, 1, -1)) if format == "NCW" else steps

        labels, mask, names = self.rows.labels, real.astype("float32"), self.rows.feature_names
        if is_labelled := isinstance(labels, np.ndarray):
            labels = padded(labels) if per_step else np.asarray(labels)[self._starts]
        is_counted = self.rows._named_axis is None
        return replace(
            self.rows,
            features=padded(self.rows.features),
            labels=labels,
            features_mask=mask,
            labels_mask=mask if is_labelled and per_step else None,
            feature_names=AxisNames(names, 1 if format == "NCW" else 2, is_counted=is_counted),
        )

    @property
    def _starts(self) -> Array:
        return np.unique(self.sequences, return_index=True)[1]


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
    if isinstance(path, str | os.PathLike) and sequence is None:
        advice = "Name its column with sequence=, or pass a list of files that hold one each"
        raise ConfigurationError(f"nothing tells one sequence from the next. {advice}")
    steps = read_steps(
        path, label, sequence=sequence, features=features, ignore=ignore, regression=regression,
        class_names=class_names, header=header, delimiter=delimiter, decimal=decimal,
        encoding=encoding,
    )  # fmt: skip
    advice = "Set per_step, if each row has its own"
    return steps.stacked(format, per_step=per_step, advice=advice)._marked_raw()


def read_steps(
    path: File | Iterable[File],
    label: Columns = None,
    *,
    sequence: Column | None = None,
    features: Columns = None,
    ignore: Columns = None,
    regression: bool = False,
    class_names: Iterable[object] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> Steps:
    files: Any = [path] if isinstance(path, str | os.PathLike) else path
    texts, others = _class_column(label, regression), _listed(sequence)
    wanted = [label, features, [*_listed(ignore), *others], [*texts, *others]]
    if not (found := [_select(x, wanted, decimal, header, delimiter, encoding) for x in files]):
        raise DataError("there are no files to read")
    parts = [part.ordered_as(found[0]) for part in found]
    labels, names = _labels(parts, bool(texts), class_names)
    sequences, ids = [], list[str]()
    for sheet, *_ in parts:
        column = None if sequence is None else distinct(sheet, sheet.find(sequence))
        sequences.append(len(ids) + (column.codes if column else np.zeros(len(sheet.cells), int)))
        ids += column.cells if column else [str(sheet.path)]

    def error(row: int, column: int, problem: str) -> DataError:
        for part in parts:
            if row < len(part.sheet.cells):
                break
            row -= len(part.sheet.cells)
        return part.sheet.error(row, part.labels[column], problem)

    x = np.concatenate([numbers(part.sheet, part.features) for part in parts])
    y: Any = np.concatenate(labels) if parts[0].labels else {}
    rows = Table(x, y, **parts[0].names(), class_names=names)
    return Steps(rows, np.concatenate(sequences), ids, error)


def steps_of(rows: Table, column: Any) -> Steps:
    """`column` is that of a frame, and names each row's sequence."""
    sequences, ids = column.factorize()
    if sequences[row := sequences.argmin()] < 0:
        raise DataError(f"row {row} of the frame has no value in {column.name!r}")

    def error(row: int, _: int, problem: str) -> DataError:
        return DataError(f"row {row} of the frame: {problem}")

    return Steps(rows, sequences, [*map(str, ids)], error)
