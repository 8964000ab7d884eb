"""Validation and evaluation: running a model over labelled data, without training it."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from dl4py.data.dataset import DataSet
from dl4py.errors import ConfigurationError, DataError, check_name, located
from dl4py.evaluation import Evaluation, EvaluationReport
from dl4py.evaluation.accumulator import Accumulator, Task
from dl4py.evaluation.outcomes import EVALUATIONS, Outcome

_One: TypeAlias = Accumulator[Any] | EvaluationReport
Evaluations: TypeAlias = _One | Sequence[_One] | Mapping[str, _One | Sequence[_One]]


class BatchResult(NamedTuple):
    """A batch's score in inference mode, and by name each output that labels can be held to."""

    score: float
    outcomes: Mapping[str, Outcome]


class Validation(NamedTuple):
    score: float
    """The mean over the examples."""
    examples: int
    evaluation: Evaluation | None
    """For a classifier with one output."""

    @classmethod
    def joined(cls, parts: Sequence["Validation"]) -> "Validation":
        scores, examples, (evaluation, *others) = zip(*parts, strict=True)
        if not all([evaluation, *others]):
            return cls(statistics.fmean(scores, examples), sum(examples), None)
        for other in others:
            evaluation.merge(other)
        return cls(statistics.fmean(scores, examples), sum(examples), evaluation)


def validate(
    evaluate_batch: Callable[[DataSet], BatchResult],
    batches: Iterable[DataSet],
    class_names: list[str] | None,
) -> Validation:
    evaluation, classifies, scores, sizes = Evaluation(class_names), True, [], []
    for batch in batches:
        score, outcomes = evaluate_batch(batch)
        scores.append(score)
        sizes.append(len(batch))
        if classifies := classifies and [x.task for x in outcomes.values()] == ["classification"]:
            next(iter(outcomes.values())).add_to(evaluation, "classification")
    mean = statistics.fmean(scores, sizes)
    return Validation(mean, sum(sizes), evaluation if classifies else None)


def evaluate(
    evaluate_batch: Callable[[DataSet], BatchResult],
    batches: Iterable[DataSet],
    class_names: list[str] | None,
    evaluations: Evaluations | None,
) -> Any:
    """The caller's `evaluations`, filled; or else one that suits each output."""
    results: Any = evaluations
    tallies: list[_Tally] = []
    for batch in batches:
        outcomes = evaluate_batch(batch).outcomes
        if not tallies:
            names = class_names if len(outcomes) == 1 else None
            pairs = _assigned(evaluations, list(outcomes))
            tallies = [_Tally(name, given, outcomes[name], names) for name, given in pairs]
        for tally in tallies:
            tally.add(outcomes[tally.output])
    if results is None:
        by_output = {tally.output: tally.evaluation for tally in tallies}
        results = by_output if len(tallies) > 1 else tallies[0].evaluation
    return results


def _assigned(given: Any, outputs: list[str]) -> list[tuple[str, _One | None]]:
    if not outputs:
        raise ConfigurationError(
            "evaluate needs an output that is shaped like its labels or scores their classes. "
            "In a graph, name it as TrainingConfig(predictions=...)"
        )
    if given is None:
        return [(name, None) for name in outputs]
    if not isinstance(given, Mapping):
        if len(outputs) > 1:
            raise ConfigurationError(
                f"the model has the outputs {outputs}. Pass evaluations as a dict by those names"
            )
        given = {outputs[0]: given}
    pairs = [
        (name, one)
        for name, some in given.items()
        for one in (some if isinstance(some, Sequence) else [some])
    ]
    for name, _ in pairs:
        check_name("output", name, outputs)
    if not pairs or not all(isinstance(one, Accumulator | EvaluationReport) for _, one in pairs):
        found = [one for _, one in pairs]
        raise ConfigurationError(f"expected evaluations such as ROC(), found {found}")
    return pairs


class _Tally:
    """One evaluation of one output. The first batch settles the task, if the caller has not."""

    def __init__(
        self, output: str, given: _One | None, first: Outcome, class_names: list[str] | None
    ) -> None:
        stated = given._task if given else None
        task = stated or first.task
        if task is None:
            raise ConfigurationError(
                f"evaluate needs to know what {output!r} gives: its labels are 0 and 1, but it is "
                "no softmax or sigmoid. End the model in one, or pass evaluations=..."
            )
        self.output, self.evaluation = output, given or EVALUATIONS[task]()
        self._task: Task = task
        self._is_inferred = not stated and task != "regression"
        if isinstance(given, EvaluationReport):
            given._task = task
        if class_names and (task != "regression" or len(class_names) == first.width):
            self.evaluation.class_names = self.evaluation.class_names or class_names

    def add(self, outcome: Outcome) -> None:
        with located(f"output {self.output!r}"):
            if self._is_inferred and outcome.task != self._task:
                raise DataError(
                    f"the first labels were for {self._task}, but later ones are not. "
                    "Pass evaluations=... to say which kind is meant"
                )
            outcome.add_to(self.evaluation, self._task)
