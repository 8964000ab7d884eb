"""The figures that follow from counting right and wrong decisions for each class."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Literal, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from dl4py.errors import ConfigurationError, unknown_name
from dl4py.evaluation.accumulator import Accumulator, Label, Totals, formatted
from dl4py.evaluation.rows import Array, ratio

Average: TypeAlias = Literal["macro", "micro", "weighted"]
Formula: TypeAlias = Callable[[Array, Array, Array, Array], Array]
"""Of true positives, false positives, false negatives and true negatives. NaN for 0/0."""


class Decisions(Accumulator[Totals]):
    """Each figure is for one `label`, or else an `average`, as scikit-learn has them.

    With neither, it is the macro average; or, where one of two classes is picked, for class 1.
    """

    _ranked_by = "F1"
    _segments = False
    """Whether it has seen a decision for each pixel or voxel. `stats` then gives the IoU."""

    def eval(
        self,
        labels: ArrayLike,
        predictions: ArrayLike,
        mask: ArrayLike | None = None,
        *,
        axis: int = 1,
    ) -> None:
        super().eval(labels, predictions, mask, axis=axis)
        self._segments |= np.ndim(predictions) > 3

    def merge(self, other: Self) -> Self:
        super().merge(other)
        self._segments |= other._segments
        return self

    @abstractmethod
    def _counts(self) -> Array:
        """A row for each argument of a Formula, and a column for each class."""

    @property
    def true_positives(self) -> Array:
        return np.array(self._counts()[0])

    @property
    def false_positives(self) -> Array:
        return np.array(self._counts()[1])

    @property
    def false_negatives(self) -> Array:
        return np.array(self._counts()[2])

    @property
    def true_negatives(self) -> Array:
        return np.array(self._counts()[3])

    def precision(self, label: Label = None, *, average: Average | None = None) -> float:
        return self._figure(_precision, label, average)

    def recall(self, label: Label = None, *, average: Average | None = None) -> float:
        return self._figure(_recall, label, average)

    def f1(self, label: Label = None, *, average: Average | None = None) -> float:
        return self.f_beta(1, label, average=average)

    def f_beta(self, beta: float, label: Label = None, *, average: Average | None = None) -> float:
        """Recall weighs `beta` times as much as precision."""
        return self._figure(_f_beta(beta), label, average)

    def iou(self, label: Label = None, *, average: Average | None = None) -> float:
        """Intersection over union, or the Jaccard index. Its macro average is the mean IoU."""
        return self._figure(_iou, label, average)

    def false_positive_rate(self, label: Label = None, *, average: Average | None = None) -> float:
        return self._figure(lambda tp, fp, fn, tn: ratio(fp, fp + tn), label, average)

    def matthews_correlation(self, label: Label = None, *, average: Average | None = None) -> float:
        """Of each class against the rest."""
        return self._figure(_matthews, label, average)

    @property
    def _positive_class(self) -> int | None:
        return None

    def _figure(self, formula: Formula, label: Label, average: Average | None) -> float:
        if average not in (None, *get_args(Average)):
            raise unknown_name("average", average, get_args(Average))
        if label is not None and average:
            raise ConfigurationError("give a label or an average, not both")
        counts = self._counts().astype(float)
        if label is None and average is None:
            label = self._positive_class
        if average == "micro":
            return float(np.nan_to_num(formula(*counts.sum(1))))
        values = np.nan_to_num(formula(*counts))
        if average == "weighted":
            support = counts[0] + counts[2]
            return float(ratio(values @ support, support.sum(), 0))
        return self._one_or_mean(values[self._occurring()] if label is None else values, label)

    def _headline(self) -> dict[str, str]:
        positive = self._positive_class
        of = "macro" if positive is None else f"class {self._names[positive]}"
        figures = {"Precision": self.precision(), "Recall": self.recall(), "F1": self.f1()}
        named = {f"{name} ({of})": value for name, value in figures.items()}
        if self._segments:
            named["Mean IoU"] = self.iou(average="macro")
        return {name: formatted(value) for name, value in named.items()}

    def _columns(self) -> dict[str, Array]:
        counts = self._counts()
        formulas = {"Precision": _precision, "Recall": _recall, "F1": _f_beta(1)}
        if self._segments:
            formulas["IoU"] = _iou
        columns = {name: np.nan_to_num(formula(*counts)) for name, formula in formulas.items()}
        return columns | {"Examples": counts[0] + counts[2]}


def _precision(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    return ratio(tp, tp + fp)


def _recall(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    return ratio(tp, tp + fn)


def _iou(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    return ratio(tp, tp + fp + fn)


def _f_beta(beta: float) -> Formula:
    return lambda tp, fp, fn, tn: ratio((1 + beta**2) * tp, (1 + beta**2) * tp + beta**2 * fn + fp)


def _matthews(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    return ratio(tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)))
