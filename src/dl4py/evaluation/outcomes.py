"""What a model predicted for a batch, and which evaluation suits that."""

from typing import Any, Literal, NamedTuple

import numpy as np

from dl4py.evaluation.accumulator import Accumulator, Task
from dl4py.evaluation.binary import EvaluationBinary
from dl4py.evaluation.classification import Evaluation
from dl4py.evaluation.regression import RegressionEvaluation
from dl4py.evaluation.rows import Array, are_binary, are_distributions, as_rows

EVALUATIONS: dict[Task, type[Accumulator[Any]]] = {
    "classification": Evaluation,
    "multi_label": EvaluationBinary,
    "regression": RegressionEvaluation,
}


class OutputSpec(NamedTuple):
    """What a model says about the meaning of an output."""

    activation: Literal["softmax", "sigmoid", "identity"] | None = None
    """None if it does not say, and the labels must."""
    is_logits: bool = False
    """The activation is still to be applied."""
    axis: int = -1
    has_cross_entropy: bool = False
    is_hidden: bool = False
    """An inner value that was saved as an output, and has no labels."""

    @property
    def gives_classes(self) -> bool:
        return self.activation in ("softmax", "sigmoid")

    def probabilities(self, scores: Array, dtype: Any = None) -> Array:
        """Of a classifier. Without an activation, scores that are no distributions are logits."""
        from scipy.special import expit, softmax

        if not (self.is_logits if self.activation else not sums_to_one(scores, self.axis)):
            return scores
        logits = np.asarray(scores, dtype)
        is_sigmoid = self.activation == "sigmoid"
        return np.asarray(expit(logits) if is_sigmoid else softmax(logits, self.axis))


def sums_to_one(scores: Array, axis: int) -> bool:
    """Apart from the examples that are NaN."""
    rows = np.moveaxis(scores, axis, -1).reshape(-1, scores.shape[axis])
    return are_distributions(rows[~np.isnan(rows).any(1)])


class Outcome(NamedTuple):
    labels: Array
    predictions: Array
    mask: Array | None
    spec: OutputSpec

    @property
    def is_comparable(self) -> bool:
        size = self.predictions.size
        return self.predictions.ndim > 0 and size in (
            self.labels.size,
            self.labels.size * self.width,
        )

    @property
    def task(self) -> Task | None:
        """None for labels of 0 and 1 beside numbers that may or may not be probabilities."""
        activation, width = self.spec.activation, self.width
        if activation == "identity":
            return "regression"
        if width > 1 and (activation == "softmax" or self.labels.size < self.predictions.size):
            return "classification"
        if width == 1 and self.spec.has_cross_entropy:
            return "classification"
        labels = as_rows(self.labels, np.zeros_like(self.predictions), self.mask, self._axis).labels
        if not activation and width > 1 and are_distributions(labels):
            return "classification"
        if not are_binary(labels):
            return "regression"
        return activation and ("classification" if width == 1 else "multi_label")

    def add_to(self, evaluation: Any, task: Task | None) -> None:
        predictions, is_one_of_many = self.predictions, task == "classification" and self.width > 1
        if task != "regression" and (self.spec.activation or is_one_of_many):
            # In float32, confident scores would all round to 1.
            predictions = self.spec._replace(axis=self._axis).probabilities(predictions, float)
        evaluation.eval(self.labels, predictions, self.mask, axis=self._axis)

    @property
    def _axis(self) -> int:
        return self.spec.axis if self.predictions.ndim > 2 else 1

    @property
    def width(self) -> int:
        return int(self.predictions.shape[self._axis]) if self.predictions.ndim > 1 else 1
