"""What the listeners that keep a log measure of a model."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from dl4py.train import History
from dl4py.train.model import Model
from dl4py.train.schedules import current
from dl4py.train.updaters import RateUpdater


class Updates:
    """The change that one step makes to each trainable variable."""

    def __init__(self) -> None:
        self._before: dict[str, Tensor] = {}

    def expect(self, model: Model) -> None:
        """Call this before the step."""
        trainer = model._trainer
        self._before = {name: trainer.variables[name].clone() for name in trainer.rules}

    def take(self, model: Model) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Each name, with the variable and its change."""
        before, self._before = self._before, {}
        for name, old in before.items():
            new = model._trainer.variables[name].double()
            yield name, new, new - old


def update_ratio(variable: Tensor, change: Tensor) -> float:
    """As in DL4J's UI, a ratio of mean magnitudes. About 0.001 is healthy."""
    return float(change.abs().sum() / size) if (size := variable.abs().sum()) else 0.0


def learning_rates(model: Model) -> dict[str, float]:
    """By variable, those of the step just taken."""
    trainer = model._trainer
    clock = trainer.state.clock._replace(iteration=max(model.iteration_count - 1, 0))
    return {
        name: current(rule.updater.learning_rate, clock)
        for name, rule in trainer.rules.items()
        if isinstance(rule.updater, RateUpdater)
    }


def epoch_results(history: History) -> dict[str, Any]:
    series = {
        "epoch_score": history.epoch_scores,
        "validation_score": history.validation_scores,
        "validation_accuracy": history.validation_accuracies,
    }
    return {name: values[-1] for name, values in series.items() if values}
