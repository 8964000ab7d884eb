"""A bar while an epoch runs and a line when it ends, on standard error."""

import time
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from dl4py.train.history import History
from dl4py.train.listener import TrainingListener


class ProgressBar(TrainingListener):
    def __init__(self, first: int, last: int, batches: int | None) -> None:
        """Epochs are numbered from the one after the model's epoch `first`."""
        self._first, self._epochs, self._batches, self._epoch = first, last - first, batches, 0
        self._console = console = Console(stderr=True, highlight=False)
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[score]}"),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not (console.is_terminal or console.is_jupyter),
        )
        self._task = self._bar.add_task("", score="")
        self._started, self._unit = time.monotonic(), ""

    def __enter__(self) -> "ProgressBar":
        self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    @property
    def _title(self) -> str:
        return f"epoch {self._epoch:>{len(str(self._epochs))}}/{self._epochs}"

    def on_epoch_start(self, model: Any) -> None:
        self._epoch = model.epoch_count - self._first + 1
        self._started = time.monotonic()
        done = model.training_state.position.batches
        self._bar.reset(
            self._task, total=self._batches, completed=done, description=self._title, score=""
        )

    def iteration_done(self, model: Any, score: float) -> None:
        if (
            model.training_state.position.iterations > model.training_state.position.batches
        ):  # truncated BPTT
            self._unit = " per piece"
        if not self._bar.disable:
            done = model.training_state.position.batches
            self._bar.update(self._task, completed=done, score=f"score {score:.4f}{self._unit}")

    def on_epoch_end(self, model: Any, history: History) -> None:
        parts = [self._title, f"score {history.epoch_scores[-1]:.4f}{self._unit}"]
        if history.validation_scores:
            unit = self._unit and " per sequence"
            parts.append(f"held-out score {history.validation_scores[-1]:.4f}{unit}")
        if history.validation_accuracies:
            parts.append(f"accuracy {history.validation_accuracies[-1]:.1%}")
        self._console.print("  ".join([*parts, f"{time.monotonic() - self._started:.1f} s"]))
