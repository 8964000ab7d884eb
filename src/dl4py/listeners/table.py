"""Logs a run as CSV."""

import csv
import io
import os
import time
from collections.abc import Iterable, Iterator
from typing import Any

from dl4py.display.text import printable
from dl4py.errors import FormatError
from dl4py.files import append_to_log, back_up, replacing, writable
from dl4py.listeners.frequency import checked_count
from dl4py.listeners.measuring import Updates, epoch_results, learning_rates, update_ratio
from dl4py.train import History, TrainingListener
from dl4py.train.distributed.group import is_rank_zero

_COLUMNS = "iteration", "epoch", "time", "measure", "variable", "value"


class CSVListener(TrainingListener):
    """Writes a row for each measurement of an epoch, and of one iteration in every `frequency`.

    With `variables`, each one's learning rate and update ratio are among them. A resumed run goes
    on in the same file, without the rows that came after its checkpoint, and a new run starts it
    afresh. Before any row goes, log.csv is copied to log.old.csv, log.old1.csv and so on.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, frequency: int = 1, variables: bool = False
    ) -> None:
        self._path, self._frequency = writable(path), checked_count("frequency", frequency)
        self._updates = Updates() if variables else None
        self._iteration: int | None = None

    def on_fit_start(self, model: Any) -> None:
        if not is_rank_zero():
            return
        if model.iteration_count != self._iteration:
            kept = _encoded([_COLUMNS, *self._earlier_rows(model)])
            if writable(self._path).exists() and not kept.startswith(self._path.read_bytes()):
                back_up(self._path)
            with replacing(self._path) as file:
                file.write(kept)
        self._await_step(model)

    def iteration_done(self, model: Any, score: float) -> None:
        if self._iteration is None:
            return
        if model.iteration_count % self._frequency == 0:
            rows = [("score", "", score)]
            if self._updates:
                rows += [("learning_rate", *pair) for pair in learning_rates(model).items()]
                rows += [
                    ("update_ratio", name, update_ratio(variable, change))
                    for name, variable, change in self._updates.take(model)
                ]
            self._append(model.iteration_count, model.epoch_count + 1, rows)
        self._await_step(model)

    def on_epoch_end(self, model: Any, history: History) -> None:
        if self._iteration is not None:
            rows = [(measure, "", value) for measure, value in epoch_results(history).items()]
            self._append(model.iteration_count, model.epoch_count, rows)

    def _await_step(self, model: Any) -> None:
        self._iteration = model.iteration_count
        if self._updates and (model.iteration_count + 1) % self._frequency == 0:
            self._updates.expect(model)

    def _append(self, iteration: int, epoch: int, rows: list[tuple[str, str, float]]) -> None:
        now = f"{time.time():.3f}"
        whole = ((iteration, epoch, now, what, _as_text(name), value) for what, name, value in rows)
        append_to_log(self._path, _encoded(whole))

    def _earlier_rows(self, model: Any) -> Iterator[list[str]]:
        if not self._path.exists():
            return
        with self._path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            rows = csv.reader(line for line in file if line.endswith("\n"))  # a kill cuts the last
            if (header := tuple(next(rows, _COLUMNS))) != _COLUMNS:
                raise FormatError(
                    f"{self._path} is no log of a run: expected the columns {list(_COLUMNS)}, "
                    f"found {list(header)}. Choose another path"
                )
            for row in rows:
                if len(row) == len(_COLUMNS) and row[0].isdecimal() and row[1].isdecimal():
                    is_step = row[3] in ("score", "learning_rate", "update_ratio")
                    has_ended = is_step or int(row[1]) <= model.epoch_count
                    if int(row[0]) <= model.iteration_count and has_ended:
                        yield row


def _encoded(rows: Iterable[Iterable[object]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue().encode()


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
