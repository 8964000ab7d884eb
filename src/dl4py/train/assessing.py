"""Running a model over labelled data, without training it."""

import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from dl4py.data.dataset import Batches, DataSet
from dl4py.errors import ConfigurationError
from dl4py.evaluation import Evaluation


class Assessment(NamedTuple):
    """A batch's score in inference mode. A classifier adds the arguments of `Evaluation.eval`."""

    score: float
    classified: tuple[NDArray[Any], NDArray[Any], NDArray[Any] | None] | None


def validate(
    assess: Callable[[DataSet], Assessment], batches: Batches, class_names: list[str] | None
) -> tuple[float, Evaluation | None]:
    """The mean score and, for a classifier, how often it is right."""
    evaluation, scores, sizes = Evaluation(class_names), [], []
    for batch in batches:
        score, classified = assess(batch)
        scores.append(score)
        sizes.append(len(batch))
        if classified:
            evaluation.eval(*classified)
    return statistics.fmean(scores, sizes), evaluation if classified else None


def evaluate(
    assess: Callable[[DataSet], Assessment], batches: Batches, class_names: list[str] | None
) -> Evaluation:
    _, evaluation = validate(assess, batches, class_names)
    if evaluation is None:
        raise ConfigurationError(
            "evaluate needs a model with one output, a softmax or a single sigmoid"
        )
    return evaluation
