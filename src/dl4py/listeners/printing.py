"""Listeners that print a line now and then."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any, Literal, TextIO

from dl4py.data.dataset import Arrays, Data
from dl4py.errors import DataError, check_name
from dl4py.listeners.frequency import checked_count
from dl4py.train import History, TrainingListener
from dl4py.train.distributed.group import is_rank_zero


class _Printer(TrainingListener):
    def __init__(self, frequency: int, file: TextIO | None) -> None:
        self._frequency, self._file = checked_count("frequency", frequency), file

    def _print(self, text: str) -> None:
        if is_rank_zero():
            print(text, file=self._file, flush=True)


class ScoreIterationListener(_Printer):
    """Prints the score of one iteration in every `frequency`."""

    def __init__(self, frequency: int = 10, *, file: TextIO | None = None) -> None:
        super().__init__(frequency, file)

    def iteration_done(self, model: Any, score: float) -> None:
        if model.iteration_count % self._frequency == 0:
            self._print(f"iteration {model.iteration_count}: score {score:.6g}")


class PerformanceListener(_Printer):
    """Prints the speed since its last line. Reading the data counts; validation does not."""

    def __init__(self, frequency: int = 10, *, file: TextIO | None = None) -> None:
        super().__init__(frequency, file)
        self.examples_per_second: list[float] = []
        """One for each line. Under `torchrun`, the examples of all processes count."""
        self._iterations, self._examples, self._seconds = 0, 0, 0.0

    def on_epoch_start(self, model: Any) -> None:
        self._mark = time.perf_counter(), model.training_state.position.examples

    def iteration_done(self, model: Any, score: float) -> None:
        then, examples = self._mark
        self._mark = time.perf_counter(), model.training_state.position.examples
        self._seconds += self._mark[0] - then
        self._examples += self._mark[1] - examples
        self._iterations += 1
        if model.iteration_count % self._frequency == 0:
            self.examples_per_second.append(self._examples / self._seconds)
            self._print(
                f"iteration {model.iteration_count}: "
                f"{self.examples_per_second[-1]:,.1f} examples/s, "
                f"{1000 * self._seconds / self._iterations:,.2f} ms/iteration"
            )
            self._iterations, self._examples, self._seconds = 0, 0, 0.0


class EvaluativeListener(_Printer):
    """Runs `evaluate` on this data after every `frequency` epochs or iterations, and prints it."""

    def __init__(
        self,
        x: Data,
        y: Arrays | None = None,
        *,
        frequency: int = 1,
        unit: Literal["epoch", "iteration"] = "epoch",
        file: TextIO | None = None,
        **options: Any,
    ) -> None:
        """`options` are those of `evaluate`."""
        super().__init__(frequency, file)
        check_name("unit", unit, ("epoch", "iteration"))
        if isinstance(x, Iterator):
            raise DataError(
                "an iterator lasts for one evaluation. Pass a list, or another iterable"
            )
        self._data, self._unit, self._options = (x, y), unit, options
        self.evaluations: dict[int, Any] = {}
        """By the number of epochs or iterations that were done."""

    def iteration_done(self, model: Any, score: float) -> None:
        if self._unit == "iteration":
            self._evaluate(model, model.iteration_count)

    def on_epoch_end(self, model: Any, history: History) -> None:
        if self._unit == "epoch":
            self._evaluate(model, model.epoch_count)

    def _evaluate(self, model: Any, count: int) -> None:
        if count % self._frequency == 0:
            self.evaluations[count] = evaluation = model.evaluate(*self._data, **self._options)
            self._print(f"After {self._unit} {count}:\n{evaluation.stats()}")
