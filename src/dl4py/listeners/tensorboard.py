"""Writes the event files that TensorBoard shows."""

import io
import os
import struct
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from dl4py.files import append_to_log, as_path, move_aside
from dl4py.listeners.frequency import check_counts, checked_count
from dl4py.listeners.measuring import Updates, epoch_results, learning_rates, update_ratio
from dl4py.runtime import to_numpy
from dl4py.train import History, TrainingListener
from dl4py.train.distributed.group import is_rank_zero

_BINS = 30
_RECORD_HEAD = struct.Struct("<Q4x")  # the length and its checksum. Another follows the content
_LONGEST_START = 1024


class TensorBoardListener(TrainingListener):
    """Logs the score, rates and update ratios, and less often histograms, by iteration.

    A resumed run goes on in the same folder, and TensorBoard drops what came after its checkpoint.
    A new run moves the earlier one into old/, old1/ and so on, where TensorBoard still shows it.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        frequency: int = 10,
        histogram_frequency: int | None = 100,
    ) -> None:
        check_counts(histogram_frequency=histogram_frequency)
        self._folder = as_path(folder)
        self._frequency = checked_count("frequency", frequency)
        self._histogram_frequency = histogram_frequency
        self._updates = Updates()
        self._path: Path | None = None
        self._iteration: int | None = None

    def on_fit_start(self, model: Any) -> None:
        if not is_rank_zero():
            return
        if model.iteration_count != self._iteration:
            self._folder.mkdir(parents=True, exist_ok=True)
            earlier = sorted(self._folder.glob("events.out.tfevents.*.dl4py"))
            if earlier and model.iteration_count < _first_step(earlier[0]):  # it would hide all
                move_aside(earlier)
            self._path = self._folder / f"events.out.tfevents.{time.time():.6f}.dl4py"
            self._path.touch()
            self._write(0, file_version="brain.Event:2")
            # TensorBoard takes the first start that it reads for no restart.
            for _ in range(2):
                self._write(model.iteration_count + 1, session_log={"status": "START"})
        self._await_step(model)

    def iteration_done(self, model: Any, score: float) -> None:
        if not self._path:
            return
        with_scalars, with_histograms = self._due(model.iteration_count)
        scalars = {"score": score, **_distinct_rates(model)} if with_scalars else {}
        histograms = {}
        for name, variable, change in self._updates.take(model):
            if with_scalars:
                scalars[f"update_ratio/{name}"] = update_ratio(variable, change)
            if with_histograms:
                histograms[f"parameters/{name}"] = _histogram(variable)
                histograms[f"updates/{name}"] = _histogram(change)
        self._log(model, scalars, histograms)
        self._await_step(model)

    def on_epoch_end(self, model: Any, history: History) -> None:
        if self._path:
            self._log(model, epoch_results(history), {})

    def _due(self, iteration: int) -> tuple[bool, bool]:
        every = self._histogram_frequency
        return iteration % self._frequency == 0, every is not None and iteration % every == 0

    def _await_step(self, model: Any) -> None:
        self._iteration = model.iteration_count
        if any(self._due(model.iteration_count + 1)):
            self._updates.expect(model)

    def _log(self, model: Any, scalars: dict[str, float], histograms: dict[str, Any]) -> None:
        values = [{"tag": tag, "simple_value": x} for tag, x in scalars.items()]
        values += [{"tag": tag, "histo": x} for tag, x in histograms.items()]
        if values:
            self._write(model.iteration_count, summary={"value": values})

    def _write(self, step: int, **content: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        assert self._path
        event = Event(wall_time=time.time(), step=step, **content)
        RecordWriter(record := io.BytesIO()).write(event.SerializeToString())
        append_to_log(self._path, record.getvalue())


def _first_step(path: Path) -> int:
    """That of the start which follows the version, in the file's second record."""
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    with path.open("rb") as file, suppress(struct.error, DecodeError):
        for _ in range(2):
            [length] = _RECORD_HEAD.unpack(file.read(_RECORD_HEAD.size))
            record = file.read(min(length, _LONGEST_START) + 4)[:-4]
        return int(Event.FromString(record).step) or 1
    return 1  # the run was killed before it wrote that


def _distinct_rates(model: Any) -> dict[str, float]:
    """The first variable's rate, and by name the first variable with each other setting."""
    rules, firsts = model._trainer.rules, dict[object, tuple[str, float]]()
    for name, rate in learning_rates(model).items():
        tag = f"learning_rate/{name}" if firsts else "learning_rate"
        firsts.setdefault(rules[name].updater.learning_rate, (tag, rate))
    return dict(firsts.values())


def _histogram(x: Tensor) -> dict[str, Any]:
    values = to_numpy(x[x.isfinite()])
    counts, edges = np.histogram(values, _BINS)
    return {
        "min": values.min(initial=edges[-1]),
        "max": values.max(initial=edges[0]),
        "num": values.size,
        "sum": values.sum(),
        "sum_squares": values @ values,
        "bucket_limit": edges[1:].tolist(),
        "bucket": counts.tolist(),
    }
