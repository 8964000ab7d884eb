"""What a new head is to predict: a class, several labels at once, or quantities."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dl4py import nn
from dl4py.data.arrays import Array, check_class_numbers
from dl4py.errors import DataError, located, option
from dl4py.evaluation.accumulator import Task
from dl4py.evaluation.rows import are_binary
from dl4py.jobs.labelled import LabelledData
from dl4py.pipeline.sequences import time_axis

_ENDS: dict[Task, dict[str, Any]] = {
    "classification": {"activation": "softmax", "loss": "mcxent"},
    "multi_label": {"activation": "sigmoid", "loss": "xent"},
    "regression": {"activation": "identity", "loss": "mse"},
}
_FEW_CLASSES, _MANY_CLASSES = 5, 20
_RARE = 0.1


@dataclass(frozen=True, eq=False)
class Target:
    task: Task
    width: int
    names: list[str] | None
    """Of the classes, or of the label columns."""
    per_step: bool
    mean: Any = 0.0
    std: Any = 1.0
    """Of each quantity. The head learns them standardised."""

    def __str__(self) -> str:
        kinds = {"classification": "classes", "multi_label": "labels", "regression": "quantities"}
        kind = kinds[self.task] if self.width > 1 else "quantity"
        return f"{self.width} {kind}{' for each step' if self.per_step else ''}"

    def layer(self) -> nn.OutputLayer:
        kind = nn.RnnOutputLayer if self.per_step else nn.OutputLayer
        return kind(n_out=self.width, **_ENDS[self.task])

    def standardised(self, data: LabelledData) -> Array:
        if self.task != "regression":
            return np.asarray(data.labels)
        axis = 3 - time_axis(data.data) if self.per_step else 1
        columns = (np.moveaxis(data.labels, axis, -1) - self.mean) / self.std
        return np.asarray(np.moveaxis(columns, -1, axis))


def find_target(data: LabelledData, regression: bool | None) -> tuple[Target, LabelledData]:
    """With the labels as that target's loss takes them: classes are numbered from 0."""
    with located(data.origin):
        rows = _rows(data)
        target, rows = _quantities(data, rows) if regression else _classes(data, rows, regression)
    if target.per_step:
        steps = np.zeros((*data.labels_mask.shape, *rows.shape[1:]), rows.dtype)
        steps[data.labels_mask != 0] = rows
        rows = np.moveaxis(steps, 1, time_axis(data.data)) if steps.ndim == 3 else steps
    return target, data.with_labels(rows, target.names if target.task == "classification" else None)


def _rows(data: LabelledData) -> Array:
    """The labels as [examples or real steps, columns]."""
    labels = data.labels
    if not isinstance(labels, np.ndarray):
        raise DataError(f"finetune trains one output, found labels for {list(labels)}")
    if data.labels_mask is not None:
        if not data.are_sequences:
            raise DataError(
                "finetune takes no labels_mask but read_csv_sequences'. Leave those examples out"
            )
        labels = np.moveaxis(labels, time_axis(data.data), 1) if labels.ndim == 3 else labels
        labels = labels[data.labels_mask != 0]
    if labels.ndim > 2:
        raise DataError(
            f"expected a label or a row of them for each example, found {labels.shape}. For a "
            "segmenter's masks, edit the model with TransferLearning and call fit"
        )
    rows: Array = labels.reshape(len(labels), -1)
    if len(faulty := np.flatnonzero(~np.isfinite(rows).all(1))):
        raise DataError(f"labels must be finite, found {rows[faulty[0]]} in example {faulty[0]}")
    return rows


def _quantities(data: LabelledData, rows: Array) -> tuple[Target, Array]:
    if data.class_names:
        rows = targets_from_names(data.class_names)[rows.astype(int)]
    if not (varies := np.ptp(rows := rows.astype(float), axis=0) > 0).any():
        raise DataError(f"finetune needs labels that differ, found only {rows[0]}")
    moments = rows.mean(0), np.where(varies, rows.std(0), 1)
    names, per_step = data.label_names or None, data.labels_mask is not None
    return Target("regression", rows.shape[1], names, per_step, *moments), rows


def targets_from_names(names: list[str]) -> Array:
    """The numbers that folders or classes are called by."""
    try:
        return np.array(names, float)
    except ValueError as error:
        raise DataError(f"{option('regression', True)} needs numbers as labels: {error}") from None


def _classes(data: LabelledData, rows: Array, regression: bool | None) -> tuple[Target, Array]:
    known, per_step = data.class_names, data.labels_mask is not None
    advice = f"For a quantity, pass {option('regression', True)}"
    if (width := rows.shape[1]) > 1:
        if not are_binary(rows):
            odd = rows[(rows != 0) & (rows != 1)][0]
            raise DataError(f"several label columns must hold 0 or 1, found {odd:g}. {advice}")
        known = known or data.label_names or None
        if (rows.sum(1) != 1).any():
            names = known or [*map(str, range(width))]
            return Target("multi_label", width, names, per_step), rows.astype("float32")
        rows = rows.argmax(1)
    if len(odd := rows[rows != np.floor(rows)]):
        raise DataError(f"expected one class for each example, found {odd[0]:g}. {advice}")
    present, numbers = np.unique(rows.ravel().astype(int), return_inverse=True)
    if len(present) < 2:
        raise DataError("finetune needs two or more classes, found one")
    if known:
        check_class_numbers(rows.ravel(), len(known))
    names = [known[label] if known else str(label) for label in present]
    is_told = regression is False or (data.are_images and known) or width > 1
    if not is_told and _seem_a_quantity(names, np.bincount(numbers)):
        raise DataError(
            f"the labels are {len(names)} different numbers from {names[0]} to {names[-1]}, which "
            f"look like a quantity. Pass {option('regression', True)} if they are, or "
            f"{option('regression', False)} if each is a class"
        )
    return Target("classification", len(names), names, per_step), numbers


def _seem_a_quantity(names: list[str], counts: Array) -> bool:
    """Classes recur, and many of them are numbered from 0 or 1 with few gaps."""
    if len(names) <= _FEW_CLASSES or not all(x.removeprefix("-").isdecimal() for x in names):
        return False
    single, values = np.mean(counts == 1), [*map(int, names)]
    if len(names) <= _MANY_CLASSES:
        return bool(single > 0.5)
    has_gaps = len(values) < (1 - _RARE) * max(values) or min(values) not in (0, 1)
    return bool(single > _RARE) or has_gaps
