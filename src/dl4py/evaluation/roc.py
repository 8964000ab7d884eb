"""How well scores rank the positives above the negatives, at every threshold."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dl4py.errors import ConfigurationError, DataError
from dl4py.evaluation.accumulator import Accumulator, Label, formatted
from dl4py.evaluation.rows import Array, Rows, ratio, require_probabilities

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RocCurve(NamedTuple):
    """From the highest threshold down. A score at or above the threshold says yes."""

    false_positive_rate: Array
    true_positive_rate: Array
    thresholds: Array


class PrecisionRecallCurve(NamedTuple):
    """From the highest threshold down. Where nothing is predicted, precision is 1."""

    precision: Array
    recall: Array
    thresholds: Array


class _Scores(NamedTuple):
    batches: list[tuple[Array, Array]]
    """Scores, with NaN for those that do not count, and whether each is of a positive."""
    histograms: Array
    """In place of `batches`: [negatives or positives, column, step]."""


class _Curves(Accumulator[_Scores]):
    """Without a `label`, an area is the mean over the columns that have one."""

    _ranked_by = "AUC"

    def __init__(
        self, class_names: Iterable[object] | None = None, *, threshold_steps: int = 0
    ) -> None:
        """It is exact and keeps every score, or else tries `threshold_steps` even steps."""
        super().__init__(class_names)
        if threshold_steps < 0:
            raise ConfigurationError(f"threshold_steps cannot be negative, found {threshold_steps}")
        self._steps = threshold_steps
        self._areas: dict[str, Array] = {}

    def calculate_auc(self, label: Label = None) -> float:
        """The area under the ROC curve. NaN without both positives and negatives."""
        return self._one_or_mean(self._columns()["AUC"], label)

    def calculate_aucpr(self, label: Label = None) -> float:
        """The area under the precision-recall curve, with straight lines between its points."""
        return self._one_or_mean(self._columns()["AUCPR"], label)

    def average_precision(self, label: Label = None) -> float:
        """The same area with steps in place of lines, which does not flatter few points."""
        return self._one_or_mean(self._columns()["Average precision"], label)

    def get_roc_curve(self, label: Label = None) -> RocCurve:
        return _roc(*self._passing(self._column(label)))

    def get_precision_recall_curve(self, label: Label = None) -> PrecisionRecallCurve:
        return _precision_recall(*self._passing(self._column(label)))

    def plot(self) -> "Figure":
        """Both curves. Of more than 10 classes, the five weakest and the mean."""
        from dl4py.evaluation import plots

        return plots.curves(self)

    def _totalled(self, rows: Rows) -> _Scores:
        require_probabilities("labels", rows.labels)
        positive, width = rows.labels > 0.5, rows.labels.shape[1]
        if not self._steps:
            scores = np.where(rows.counted, rows.predictions, np.nan)
            return _Scores([(scores, positive)], np.zeros(0))
        require_probabilities("predictions", rows.predictions)
        edges = self._thresholds.astype(rows.predictions.dtype)
        steps = np.searchsorted(edges[1:], rows.predictions, "right")
        cells = (positive * width + np.arange(width)) * len(edges) + steps
        counts = np.bincount(cells[rows.counted], minlength=2 * width * len(edges))
        return _Scores([], counts.reshape(2, width, -1))

    def _add(self, totals: _Scores, width: int) -> None:
        super()._add(totals, width)
        self._areas = {}

    def _settings(self) -> dict[str, Any]:
        return {"threshold_steps": self._steps}

    @property
    def _thresholds(self) -> Array:
        return np.arange(self._steps + 1) / self._steps

    def _column(self, label: Label) -> int:
        if label is None and self._width > 1:
            raise ConfigurationError(f"there are {self._width} curves. Name the class of one")
        return 0 if label is None else self._index(label)

    def _passing(self, column: int) -> tuple[Array, Array, Array]:
        """How many negatives and positives reach each threshold, and those, from infinity down."""
        totals = self._totals
        if self._steps:
            thresholds, counts = self._thresholds, totals.histograms[:, column]
        else:
            if len(totals.batches) > 1:  # joined once, and not again for each column
                scores, positive = map(np.concatenate, zip(*totals.batches, strict=True))
                totals = self._sums = totals._replace(batches=[(scores, positive)])
            scores, positive = (x[:, column] for x in totals.batches[0])
            counted = ~np.isnan(scores)
            thresholds, places = np.unique(scores[counted], return_inverse=True)
            cells = places + positive[counted] * len(thresholds)
            counts = np.bincount(cells, minlength=2 * len(thresholds)).reshape(2, len(thresholds))
        negatives, positives = np.pad(counts[:, ::-1].cumsum(1), [(0, 0), (1, 0)])
        return negatives, positives, np.r_[np.inf, thresholds[::-1]]

    def _columns(self) -> dict[str, Array]:
        if not self._areas:
            areas = [_areas(*self._passing(column)) for column in range(max(self._width, 1))]
            self._areas = {key: np.array([x[key] for x in areas]) for key in areas[0]}
        return self._areas

    def _occurring(self) -> Array:
        return np.flatnonzero(self._columns()["Positives"])

    def _headline(self) -> dict[str, str]:
        of = " (mean)" if self._width > 1 else ""
        return {
            f"AUC{of}": formatted(self.calculate_auc()),
            f"Average precision{of}": formatted(self.average_precision()),
        }


class ROC(_Curves):
    """For two classes: one column with the score of class 1, or a column for each class."""

    _is_choice = True

    def _prepared(self, rows: Rows) -> Rows:
        if (width := rows.labels.shape[1]) > 2:
            raise DataError(
                f"ROC is for two classes, found {width}. Use ROCMultiClass or ROCBinary"
            )
        return rows.last_column()


class ROCBinary(_Curves):
    """For labels of which several may hold at once: a curve for each."""

    _task = "multi_label"
    _heading = "Label"


class ROCMultiClass(_Curves):
    """For a choice of one class: a curve for each class against the rest."""

    _is_choice = True

    def _prepared(self, rows: Rows) -> Rows:
        require_probabilities("labels", rows.labels)
        rows = rows.as_classes()
        return rows._replace(
            labels=rows.labels.argmax(1)[:, None] == np.arange(rows.labels.shape[1])
        )


def _roc(negatives: Array, positives: Array, thresholds: Array) -> RocCurve:
    return RocCurve(ratio(negatives, negatives[-1]), ratio(positives, positives[-1]), thresholds)


def _precision_recall(
    negatives: Array, positives: Array, thresholds: Array
) -> PrecisionRecallCurve:
    precision = ratio(positives, negatives + positives, 1)
    return PrecisionRecallCurve(precision, ratio(positives, positives[-1]), thresholds)


def _areas(negatives: Array, positives: Array, thresholds: Array) -> dict[str, Any]:
    false_alarms, recall, _ = _roc(negatives, positives, thresholds)
    precision = _precision_recall(negatives, positives, thresholds).precision
    return {
        "AUC": np.trapezoid(recall, false_alarms) if positives[-1] else np.nan,
        "AUCPR": np.trapezoid(precision, recall) if positives[-1] else np.nan,
        "Average precision": np.diff(recall) @ precision[1:] if positives[-1] else np.nan,
        "Positives": positives[-1],
    }
