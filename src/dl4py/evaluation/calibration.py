"""Whether what is predicted with a probability of 80% comes true 80% of the time."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dl4py.errors import ConfigurationError
from dl4py.evaluation.accumulator import Accumulator, Label, formatted
from dl4py.evaluation.rows import Array, Rows, are_distributions, ratio, require_probabilities

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ReliabilityDiagram(NamedTuple):
    """For each bin that is not empty."""

    mean_predicted: Array
    fraction_positive: Array
    counts: Array


class Histogram(NamedTuple):
    counts: Array
    edges: Array


class _Bins(NamedTuple):
    reliability: Array
    """[count, sum of predictions or sum of labels; column; bin]."""
    confidence: Array
    """The same with one column, for the best class of each row."""
    probabilities: Array
    residuals: Array
    squared_errors: Array
    other_batches: int
    """Those whose rows are not choices of one class."""


class EvaluationCalibration(Accumulator[_Bins]):
    """Without a `label`, reliability is that of the predicted class, or of all labels pooled."""

    _ranked_by = "Calibration error"

    def __init__(
        self,
        class_names: Iterable[object] | None = None,
        *,
        reliability_bins: int = 10,
        histogram_bins: int = 50,
    ) -> None:
        super().__init__(class_names)
        self._bins = {"reliability_bins": reliability_bins, "histogram_bins": histogram_bins}
        if min(self._bins.values()) < 1:
            raise ConfigurationError(f"there must be at least one bin, found {self._bins}")

    def get_reliability_diagram(self, label: Label = None) -> ReliabilityDiagram:
        counts, predicted, true = (sums := self._reliability(label))[:, sums[0] > 0]
        return ReliabilityDiagram(predicted / counts, true / counts, counts.astype("int64"))

    def expected_calibration_error(self, label: Label = None) -> float:
        """The diagram's distance from the diagonal, with each bin weighted by its count."""
        return float(_calibration_error(self._reliability(label)))

    def brier_score(self, label: Label = None) -> float:
        """The mean squared error of a class's probability, or the mean of those."""
        return self._one_or_mean(self._columns()["Brier score"], label)

    def get_probability_histogram(self, label: Label = None) -> Histogram:
        return self._histogram(self._totals.probabilities, label)

    def get_residual_plot(self, label: Label = None) -> Histogram:
        """A histogram of |label − probability|."""
        return self._histogram(self._totals.residuals, label)

    def plot(self) -> "Figure":
        """The reliability diagram, and how many predictions each of its bins holds."""
        from dl4py.evaluation import plots

        return plots.reliability(self)

    def _totalled(self, rows: Rows) -> _Bins:
        labels, predictions, counted, _ = rows
        require_probabilities("labels", labels)
        require_probabilities("predictions", predictions)
        coarse, fine = self._bins.values()
        best, errors = predictions.argmax(1)[:, None], np.abs(labels - predictions.astype(float))
        chosen = (
            np.take_along_axis(x, best, 1) for x in (predictions, counted, predictions, labels)
        )
        is_choice = labels.shape[1] > 1 and all(map(are_distributions, (labels, predictions)))
        return _Bins(
            _binned(coarse, predictions, counted, predictions, labels),
            _binned(coarse, *chosen),
            _binned(fine, predictions, counted)[0],
            _binned(fine, errors, counted)[0],
            (errors**2).sum(0),
            int(not is_choice),
        )

    def _settings(self) -> dict[str, Any]:
        return self._bins

    def _reliability(self, label: Label) -> Array:
        totals = self._totals
        if label is not None:
            return totals.reliability[:, self._index(label)]
        return np.asarray(
            (totals.reliability if totals.other_batches else totals.confidence).sum(1)
        )

    def _histogram(self, counts: Array, label: Label) -> Histogram:
        chosen = counts.sum(0) if label is None else counts[self._index(label)]
        return Histogram(chosen.astype("int64"), np.linspace(0, 1, len(chosen) + 1))

    def _weakest_first(self) -> Array:
        return super()._weakest_first()[::-1]

    def _headline(self) -> dict[str, str]:
        return {"Calibration error": formatted(self.expected_calibration_error())}

    def _columns(self) -> dict[str, Array]:
        totals = self._totals
        return {
            "Calibration error": _calibration_error(totals.reliability),
            "Brier score": ratio(totals.squared_errors, totals.reliability[0].sum(-1)),
        }


def _binned(bins: int, values: Array, *weights: Array) -> Array:
    """Each of `weights`, summed by column and by the bin of `values`, whose top edge is in it."""
    width = values.shape[1]
    cells = np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], values) + np.arange(width) * bins
    sums = [np.bincount(cells.ravel(), x.ravel(), width * bins) for x in weights]
    return np.reshape(sums, (-1, width, bins))


def _calibration_error(sums: Array) -> Array:
    counts, predicted, true = sums
    return ratio(np.abs(predicted - true).sum(-1), counts.sum(-1))
