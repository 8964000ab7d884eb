"""Errors of predicted numbers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dl4py.errors import DataError
from dl4py.evaluation.accumulator import Accumulator, Label, formatted
from dl4py.evaluation.rows import Array, Rows, ratio

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOTTED_ROWS, _PLOTTED_COLUMNS = 1500, 6


@dataclass(frozen=True)
class _Moments:
    """Of labels and predictions, about their means: raw sums of squares would cancel."""

    count: Array
    means: Array
    """[2, column]"""
    products: Array
    """[2, 2, column]"""

    def __add__(self, other: _Moments) -> _Moments:
        count, shift = self.count + other.count, other.means - self.means
        share = ratio(other.count, count, 0)
        between = shift * shift[:, None] * self.count * share
        return _Moments(count, self.means + shift * share, self.products + other.products + between)


@dataclass(frozen=True)
class _Sample:
    """The rows with the lowest random keys, which stay an even sample as batches are added."""

    keys: Array
    points: Array
    """[row, label or prediction, column]"""

    def __add__(self, other: _Sample) -> _Sample:
        keys = np.r_[self.keys, other.keys]
        kept = np.argsort(keys)[:_PLOTTED_ROWS]
        return _Sample(keys[kept], np.concatenate([self.points, other.points])[kept])


class _Errors(NamedTuple):
    absolute: Array
    squared: Array
    moments: _Moments
    sample: _Sample


class RegressionEvaluation(Accumulator[_Errors]):
    """Each figure is for one `column`, or else the mean over the columns."""

    _task = "regression"
    _heading, _ranked_by = "Column", "R²"

    def __init__(self, column_names: Iterable[object] | None = None) -> None:
        super().__init__(column_names)

    def eval(
        self,
        labels: ArrayLike,
        predictions: ArrayLike,
        mask: ArrayLike | None = None,
        *,
        axis: int = 1,
    ) -> None:
        """Add a batch, with its columns along `axis`. Where `mask` is 0 nothing counts."""
        if np.size(labels) != np.size(predictions):  # or they might pass for class numbers
            raise DataError(
                f"expected labels like the predictions, {list(np.shape(predictions))}, "
                f"found {list(np.shape(labels))}"
            )
        super().eval(labels, predictions, mask, axis=axis)

    def mean_squared_error(self, column: Label = None) -> float:
        return self._one_or_mean(self._columns()["MSE"], column)

    def mean_absolute_error(self, column: Label = None) -> float:
        return self._one_or_mean(self._columns()["MAE"], column)

    def root_mean_squared_error(self, column: Label = None) -> float:
        return self._one_or_mean(self._columns()["RMSE"], column)

    def relative_squared_error(self, column: Label = None) -> float:
        """The squared error, as a share of what predicting the labels' mean would give."""
        return 1 - self.r_squared(column)

    def r_squared(self, column: Label = None) -> float:
        """NaN for a column whose labels are all equal."""
        return self._one_or_mean(self._columns()["R²"], column)

    def pearson_correlation(self, column: Label = None) -> float:
        return self._one_or_mean(self._columns()["Correlation"], column)

    def plot(self) -> Figure:
        """Predictions against labels, for a sample of the rows and the first six columns."""
        from dl4py.evaluation import plots

        return plots.scatter(self)

    def _totalled(self, rows: Rows) -> _Errors:
        if np.isinf(rows.predictions).any():
            raise DataError("a prediction is infinite. Check the scale of the features")
        pairs, counted = np.stack(rows[:2]).astype(float), rows.counted
        errors, count = pairs[1] - pairs[0], counted.sum(0)
        # Measured from one of its own values, a constant column has no spread even by rounding.
        origin = np.where(count, pairs.max(1, initial=-np.inf, where=counted), 0)
        means = origin + ratio(((pairs - origin[:, None]) * counted).sum(1), count, 0)
        centred = (pairs - means[:, None]) * counted
        moments = _Moments(count, means, np.einsum("arc,brc->abc", centred, centred))
        seen = int(self._sums.moments.count.sum()) if self._sums else 0
        keys = np.random.default_rng(seen).random(len(errors))
        kept = np.argsort(keys)[:_PLOTTED_ROWS]
        points = np.where(counted[kept], pairs[:, kept], np.nan)[..., :_PLOTTED_COLUMNS]
        sample = _Sample(keys[kept], points.swapaxes(0, 1).copy())
        return _Errors(np.abs(errors).sum(0), (errors**2).sum(0), moments, sample)

    def _headline(self) -> dict[str, str]:
        of, columns = " (mean)" if self._width > 1 else "", self._columns()
        return {key + of: formatted(self._one_or_mean(x, None)) for key, x in columns.items()}

    def _columns(self) -> dict[str, Array]:
        absolute, squared, moments, _ = self._totals
        (of_labels, of_both), (_, of_predictions) = moments.products
        return {
            "MSE": ratio(squared, moments.count),
            "RMSE": np.sqrt(ratio(squared, moments.count)),
            "MAE": ratio(absolute, moments.count),
            "R²": 1 - ratio(squared, of_labels),
            "Correlation": ratio(of_both, np.sqrt(of_labels * of_predictions)),
        }
