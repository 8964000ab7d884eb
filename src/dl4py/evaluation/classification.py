"""Counts for a classifier that picks one class."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dl4py.display.tables import Table
from dl4py.errors import ConfigurationError, DataError
from dl4py.evaluation.decisions import Decisions
from dl4py.evaluation.rows import Array, Rows, ratio, require_probabilities

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PRINTED_CLASSES, _USUAL_TOP = 12, 5


class _Counts(NamedTuple):
    confusions: Any
    """Sparse, since a vocabulary has too many pairs of words to count them all."""
    ranks: Array
    """How often the true class came first, second, and so on."""


class Evaluation(Decisions[_Counts]):
    """For a choice of one class. A single column is the probability of class 1 of two."""

    _is_choice = True

    def __init__(
        self, class_names: Iterable[object] | None = None, *, threshold: float | None = None
    ) -> None:
        """With a `threshold`, class 1 of two is picked where its probability is above that."""
        super().__init__(class_names)
        if threshold is not None and not 0 <= threshold <= 1:
            raise ConfigurationError(f"expected a threshold from 0 to 1, found {threshold}")
        self._threshold = threshold

    @property
    def confusion_matrix(self) -> NDArray[np.int64]:
        """Rows are the true classes and columns the predicted ones."""
        return np.array(
            self._sums.confusions.toarray() if self._sums else np.zeros((0, 0)), "int64"
        )

    @property
    def accuracy(self) -> float:
        return self.top_n_accuracy(1) if self._sums else np.nan

    def top_n_accuracy(self, n: int) -> float:
        """How often the true class is among the `n` best. In a tie, the lower class is better."""
        if n < 1:
            raise ConfigurationError(f"n must be at least 1, found {n}")
        return float(ratio(self._totals.ranks[:n].sum(), self._totals.ranks.sum()))

    def stats(self) -> str:
        """The main figures, a table by class and, for up to 12 classes, the confusion matrix."""
        if not self._sums or not 0 < len(shown := self._occurring()) <= _PRINTED_CLASSES:
            return super().stats()
        counts, names = self._among(shown), [self._names[i] for i in shown]
        rows = [(name, *map(str, row)) for name, row in zip(names, counts, strict=True)]
        table = Table(("", *(name[:8] for name in names)), rows, "<" + ">" * len(names))
        title = "Confusion matrix (a row for each true class):"
        return "\n".join([super().stats(), title, *(f"  {line}" for line in table.lines())])

    def plot(self) -> "Figure":
        """The confusion matrix. Of more than 25 classes, the most confused, beside all F1s."""
        from dl4py.evaluation import plots

        return plots.confusions(self)

    def _prepared(self, rows: Rows) -> Rows:
        if rows.labels.shape[1] == 1:
            require_probabilities("labels", rows.labels)
        if self._threshold is not None and (classes := rows.labels.shape[1]) > 2:
            raise DataError(f"a threshold decides between two classes, found {classes}")
        return rows.as_classes()

    def _totalled(self, rows: Rows) -> _Counts:
        from scipy.sparse import csr_array

        true, scores, classes = rows.labels.argmax(1), rows.predictions, rows.labels.shape[1]
        if self._threshold is not None:
            scores = np.eye(2)[(scores[:, 1] > self._threshold).astype(int)]
        own = np.take_along_axis(scores, true[:, None], 1)
        ahead = (scores > own) | ((scores == own) & (np.arange(classes) < true[:, None]))
        pairs = csr_array((np.ones_like(true), (true, scores.argmax(1))), (classes, classes))
        return _Counts(pairs, np.bincount(ahead.sum(1), minlength=classes))

    def _settings(self) -> dict[str, Any]:
        return {"threshold": self._threshold}

    def _counts(self) -> Array:
        matrix = self._totals.confusions
        right, actual, predicted = matrix.diagonal(), matrix.sum(1), matrix.sum(0)
        neither = matrix.sum() - actual - predicted + right
        return np.stack([right, predicted - right, actual - right, neither])

    @property
    def _positive_class(self) -> int | None:
        return 1 if self._width == 2 else None

    def _occurring(self) -> Array:
        return np.flatnonzero(self._counts()[:3].sum(0))

    def _headline(self) -> dict[str, str]:
        figures = {"Accuracy": f"{self.accuracy:.1%} of {self._totals.ranks.sum()}"}
        if self._width > 2 * _USUAL_TOP:
            figures[f"Top-{_USUAL_TOP} accuracy"] = f"{self.top_n_accuracy(_USUAL_TOP):.1%}"
        return figures | super()._headline()

    def _among(self, classes: Array) -> Array:
        return np.asarray(self._totals.confusions[classes][:, classes].toarray())

    def _commonest_confusions(self, limit: int) -> list[tuple[int, int, int]]:
        """The true class, the predicted one, and how often."""
        cells = self._totals.confusions.tocoo()
        wrong = np.stack([cells.row, cells.col, cells.data], 1)[cells.row != cells.col]
        return [*map(tuple, wrong[np.argsort(-wrong[:, 2], kind="stable")[:limit]].tolist())]
