"""Counts for outputs that each say yes or no."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dl4py.errors import DataError
from dl4py.evaluation.decisions import Decisions
from dl4py.evaluation.rows import Array, Rows, ratio, require_probabilities

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _Counts(NamedTuple):
    decisions: Array
    rows: int
    faultless_rows: int


class EvaluationBinary(Decisions[_Counts]):
    """For labels of which several may hold at once."""

    _task = "multi_label"
    _heading = "Label"

    def __init__(
        self,
        class_names: Iterable[object] | None = None,
        *,
        threshold: float | Sequence[float] = 0.5,
    ) -> None:
        """A label is predicted above `threshold`: one for all outputs, or one for each."""
        super().__init__(class_names)
        self._threshold = np.array(threshold, float).ravel()

    @property
    def accuracy(self) -> float:
        """The share of all single decisions that are right."""
        counts = self._counts()
        return float(ratio(counts[[0, 3]].sum(), counts.sum()))

    @property
    def subset_accuracy(self) -> float:
        """The share of the examples whose labels are all right."""
        return float(ratio(self._totals.faultless_rows, self._totals.rows))

    def plot(self) -> "Figure":
        """Precision and recall for each label. Of more than 25, the weakest, beside all F1s."""
        from dl4py.evaluation import plots

        return plots.decisions(self)

    def _totalled(self, rows: Rows) -> _Counts:
        require_probabilities("labels", rows.labels)
        if (given := len(self._threshold)) not in (1, width := rows.labels.shape[1]):
            raise DataError(f"there are {width} outputs, but {given} thresholds")
        true = rows.labels > 0.5
        said = rows.predictions > self._threshold.astype(rows.predictions.dtype)
        cases = np.stack([true & said, ~true & said, true & ~said, ~true & ~said]) & rows.counted
        return _Counts(cases.sum(1), len(true), int((~cases[1:3].any((0, 2))).sum()))

    def _settings(self) -> dict[str, Any]:
        return {"threshold": self._threshold.tolist()}

    def _counts(self) -> Array:
        return self._totals.decisions

    def _headline(self) -> dict[str, str]:
        return {
            "Accuracy": f"{self.accuracy:.1%} of {self._counts().sum()}",
            "All labels right": f"{self.subset_accuracy:.1%} of {self._totals.rows}",
        } | super()._headline()

    def _columns(self) -> dict[str, Array]:
        counts = self._counts()
        return {"Accuracy": ratio(counts[0] + counts[3], counts.sum(0))} | super()._columns()
