"""Stops a run that no longer improves, and goes back to its best epoch."""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Callable
from typing import Any, Literal

from torch import Tensor

from dl4py.errors import ConfigurationError, unknown_name
from dl4py.files import as_path, back_up, writable
from dl4py.listeners.checkpoints import save_quietly, suffix_for
from dl4py.listeners.frequency import check_counts
from dl4py.sources import load
from dl4py.train import History, TrainingListener
from dl4py.train.distributed.group import is_rank_zero
from dl4py.train.model import Model
from dl4py.train.schedules import check_range


class EarlyStoppingListener(TrainingListener):
    """Ends `fit` after `patience` epochs without a gain of more than `min_improvement`.

    Whenever `fit` returns, the model is as it was after its best epoch, with that epoch's updater
    state and counters. `monitor` is the "score" or "accuracy" on the validation data, or a
    function of the model that should fall. The best model is also saved at `path`, where a run
    that resumes from a checkpoint finds it. An earlier fit's best.zip is kept as best.old.zip.
    """

    def __init__(
        self,
        patience: int | None = 5,
        *,
        min_improvement: float = 0.0,
        monitor: Literal["score", "accuracy"] | Callable[[Any], float] = "score",
        max_seconds: float = math.inf,
        path: str | os.PathLike[str] | None = None,
    ) -> None:
        check_counts(patience=patience)
        check_range("min_improvement", min_improvement)
        if not callable(monitor) and monitor not in (measures := ("score", "accuracy")):
            raise unknown_name("monitor", monitor, measures)
        self._patience, self._min_improvement = patience or math.inf, min_improvement
        self._monitor, self._max_seconds = monitor, max_seconds
        self._path = None if path is None else as_path(path)
        self._best: _Snapshot | None = None
        self._write, self._read = save_quietly, load
        self._owns_file = False
        """Whether `path` holds the best so far, which a better one may replace."""

    @property
    def best_epoch(self) -> int | None:
        """The best model's `epoch_count`."""
        return self._best.clock.epoch if self._best else None

    @property
    def best_score(self) -> float | None:
        return self._best.score if self._best else None

    def on_fit_start(self, model: Any) -> None:
        self._deadline = time.monotonic() + self._max_seconds
        if self._path and self._path.suffix.lower() != (suffix := suffix_for(model)):
            raise ConfigurationError(f"for this model, {self._path} must end in {suffix}")
        if self._path and self._path.exists() and is_rank_zero():
            writable(self._path)
        noted = model.training_state.position.best
        if not noted:
            self._best = None
        elif noted != (self.best_epoch, self.best_score):
            self._best = self._saved_best(model, *noted)
        self._owns_file = self._best is not None
        self._stop_if_stale(model)

    def iteration_done(self, model: Any, score: float) -> None:
        if time.monotonic() >= self._deadline:
            model.stop_training()

    def on_epoch_end(self, model: Any, history: History) -> None:
        self.consider(model, self._measure(model, history))
        self._stop_if_stale(model)

    def on_fit_end(self, model: Any, history: History) -> None:
        if self._best:
            with model.training_state.lock.mutex:
                self._best.restore(model)

    def _measure(self, model: Model, history: History) -> float:
        if callable(self._monitor):
            return float(self._monitor(model))
        by_score = self._monitor == "score"
        if not (values := history.validation_scores if by_score else history.validation_accuracies):
            needs = "validation_data" if by_score else "a classifier and validation_data"
            raise ConfigurationError(
                f"early stopping by {self._monitor} needs {needs}. Or monitor a function"
            )
        return values[-1]

    def consider(self, model: Model, score: float) -> None:
        """Keep the model if its score is the best so far. Before `fit`, that is the one to beat."""
        gain = self._gain(self._best.score, score) if self._best else math.inf
        if gain > self._min_improvement and not math.isnan(score):
            self._best = _Snapshot(model, score)
            model.training_state.position.best = model.epoch_count, score
            if self._path and is_rank_zero():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                if not self._owns_file:
                    back_up(writable(self._path))
                self._write(model, self._path)
                self._owns_file = True

    def _gain(self, before: float, now: float) -> float:
        return now - before if self._monitor == "accuracy" else before - now

    def _stop_if_stale(self, model: Model) -> None:
        if self._best and model.epoch_count - self._best.clock.epoch >= self._patience:
            model.stop_training()

    def _saved_best(self, model: Any, epoch: int, score: float) -> _Snapshot | None:
        """It may be newer than the checkpoint, and is then one that the run comes to again."""
        if self._path and self._path.exists():
            best = self._read(self._path, device=model.device)
            saved = best.training_state.position.best
            is_newer = saved and saved[0] > epoch and self._gain(score, saved[1]) > 0
            if saved and (is_newer or saved == (epoch, score)):  # or else it is another run's
                model.training_state.position.best = saved
                return _Snapshot(best, saved[1])
        warnings.warn(
            f"the best model so far, of epoch {epoch}, was not saved, so early "
            "stopping starts anew. Give EarlyStoppingListener a path",
            stacklevel=5,
        )
        model.training_state.position.best = None
        return None


class _Snapshot:
    """Kept in main memory, so that it takes none from a GPU."""

    def __init__(self, model: Model, score: float) -> None:
        self.score, self.clock = score, model.training_state.clock
        self._variables = {name: _on("cpu", x) for name, x in model._trainer.variables.items()}
        self._updater = _all_on("cpu", model.training_state.updater)

    def restore(self, model: Model) -> None:
        for name, x in self._variables.items():
            model._trainer.variables[name].copy_(x)
        state = model.training_state
        state.updater, state.clock = _all_on(model.device, self._updater), self.clock
        state.position.rewind()


def _on(device: str, x: Tensor) -> Tensor:
    return x.to(device, copy=True)


def _all_on(device: str, state: dict[str, tuple[Tensor, ...]]) -> dict[str, tuple[Tensor, ...]]:
    return {name: tuple(_on(device, x) for x in parts) for name, parts in state.items()}
