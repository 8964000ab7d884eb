"""Several evaluations at once, with the examples that went most wrong."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dl4py.errors import DataError, unknown_name
from dl4py.evaluation.accumulator import Accumulator, Task, formatted
from dl4py.evaluation.calibration import EvaluationCalibration
from dl4py.evaluation.outcomes import EVALUATIONS
from dl4py.evaluation.roc import ROC, ROCBinary, ROCMultiClass
from dl4py.evaluation.rows import Array, Rows, as_rows, require_probabilities
from dl4py.files import replacing, writable

_MISTAKES, _STEPS = 24, 1000


class Mistake(NamedTuple):
    badness: float
    example: int
    true: str
    predicted: str


class EvaluationReport:
    """Gathers what one HTML page shows. `model.evaluate` fills in the task and the class names."""

    def __init__(
        self, class_names: Iterable[object] | None = None, *, task: Task | None = None
    ) -> None:
        if task is not None and task not in EVALUATIONS:
            raise unknown_name("task", task, EVALUATIONS)
        self.class_names = None if class_names is None else [str(name) for name in class_names]
        self._task = task
        self._parts: list[Accumulator[Any]] = []
        self._mistakes: list[Mistake] = []
        self._count = 0

    @property
    def evaluations(self) -> list[Any]:
        """The one that suits the task; for a classifier, then its ROC and its calibration."""
        return list(self._parts)

    def eval(
        self,
        labels: ArrayLike,
        predictions: ArrayLike,
        mask: ArrayLike | None = None,
        *,
        axis: int = 1,
    ) -> None:
        """As for any evaluation. A classifier's predictions must be probabilities."""
        task = self._task or "classification"
        rows = as_rows(labels, predictions, mask, axis, task == "classification")
        if task != "regression":
            require_probabilities("predictions", rows.predictions)
        parts = self._parts or self._suited(task, rows.labels.shape[1], np.ndim(predictions) > 2)
        for part in parts:
            part.eval(labels, predictions, mask, axis=axis)
        self._parts = parts
        found = [*self._mistakes, *self._worst(task, rows)]
        self._mistakes = sorted(found, key=lambda x: (-x.badness, x.example))[:_MISTAKES]
        self._count += np.shape(predictions)[0]

    def stats(self) -> str:
        return self._main.stats()

    def save(
        self, path: str | os.PathLike[str], *, title: str = "Evaluation", examples: Any = None
    ) -> None:
        """Write the page, which needs no other file and no network.

        `examples[i]` shows the i-th example among the mistakes: an image's path, an image as an
        array, a row of features, or a text.
        """
        from dl4py.evaluation.page import page

        if examples is not None and len(examples) != self._count:
            raise DataError(f"{self._count} examples were evaluated, but {len(examples)} are given")
        with replacing(writable(path)) as file:
            file.write(page(self, title, examples).encode())

    @property
    def _main(self) -> Accumulator[Any]:
        if not self._parts:
            raise DataError("nothing has been evaluated. Call eval first")
        return self._parts[0]

    def _suited(self, task: Task, width: int, has_steps: bool) -> list[Accumulator[Any]]:
        main = EVALUATIONS[task](self.class_names)
        if task == "regression":
            return [main]
        curves = ROCBinary if task == "multi_label" else ROC if width <= 2 else ROCMultiClass
        steps = _STEPS if has_steps else 0  # every pixel's scores would not fit in memory
        names = self.class_names
        return [main, curves(names, threshold_steps=steps), EvaluationCalibration(names)]

    def _worst(self, task: Task, rows: Rows) -> list[Mistake]:
        """The worst row of each of the worst examples."""
        if task == "classification":
            rows = rows.as_classes()
            true = rows.labels.argmax(1)
            own = np.take_along_axis(rows.predictions, true[:, None], 1)[:, 0]
            wrong, badness = rows.predictions.argmax(1) != true, rows.predictions.max(1) - own
        else:
            errors = np.abs(rows.predictions - rows.labels)
            badness = errors.max(1)
            crossed = (rows.predictions > 0.5) != (rows.labels > 0.5)
            wrong = badness > 0 if task == "regression" else crossed.any(1)
        order = np.flatnonzero(wrong)[np.argsort(-badness[wrong], kind="stable")]
        firsts = np.sort(np.unique(rows.examples[order], return_index=True)[1])
        names = self._main._names
        return [
            Mistake(
                float(badness[row]),
                self._count + int(rows.examples[row]),
                *_described(task, rows.labels[row], rows.predictions[row], names),
            )
            for row in order[firsts[:_MISTAKES]]
        ]


def _described(task: Task, labels: Array, scores: Array, names: list[str]) -> tuple[str, str]:
    if task == "classification":
        true, said = (f"{names[i]} ({scores[i]:.0%})" for i in (labels.argmax(), scores.argmax()))
        return true, said
    worst = np.abs(scores - labels).argmax()
    if task == "multi_label":
        negation = "" if labels[worst] > 0.5 else "not "
        return negation + names[worst], f"{names[worst]} at {scores[worst]:.0%}"
    column = f"{names[worst]}: " if len(names) > 1 else ""
    return column + formatted(labels[worst]), column + formatted(scores[worst])
