"""Saves a model as it trains, so that a run that dies can go on."""

import os
import re
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from dl4py.errors import ConfigurationError, PortabilityWarning
from dl4py.files import as_path, fingerprint, is_protected, move_aside
from dl4py.formats import save
from dl4py.listeners.frequency import check_counts
from dl4py.nn.network import Network
from dl4py.train import History, TrainingListener
from dl4py.train.distributed.group import is_rank_zero
from dl4py.train.position import Position
from dl4py.train.schedules import check_positive

_NAME = re.compile(r"checkpoint_(\d+)_iteration_(\d+)\.(?:zip|fb)")


def suffix_for(model: object) -> str:
    """Of the format that gives the same kind of model back."""
    return ".zip" if isinstance(model, Network) else ".fb"


def save_quietly(model: Any, path: Path) -> None:
    """A checkpoint is for dl4py, so what Java would make of it does not matter."""
    with warnings.catch_warnings(action="ignore", category=PortabilityWarning):
        save(model, path)


class _Checkpoint(NamedTuple):
    number: int
    iteration: int
    path: Path


class CheckpointListener(TrainingListener):
    """Saves into `folder` at the given intervals, by default after each epoch, and on Ctrl-C.

    To resume, `load` the `last_checkpoint` and `fit` it on the same data. A folder whose
    checkpoints are ahead of the model is refused, unless `delete_existing` is set. Other
    checkpoints that the model does not come from are moved into old/, old1/ and so on.
    """

    _hears_last = True  # what other listeners do to the model belongs to the step

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        every_n_epochs: int | None = None,
        every_n_iterations: int | None = None,
        every_n_seconds: float | None = None,
        keep_last: int | None = 3,
        delete_existing: bool = False,
    ) -> None:
        check_counts(
            every_n_epochs=every_n_epochs,
            every_n_iterations=every_n_iterations,
            keep_last=keep_last,
        )
        if every_n_seconds is not None:
            check_positive("every_n_seconds", every_n_seconds)
        self._folder = as_path(folder)
        self._epochs = (
            every_n_epochs if every_n_iterations or every_n_seconds else every_n_epochs or 1
        )
        self._iterations, self._seconds = every_n_iterations, every_n_seconds
        self._keep_last, self._delete_existing = keep_last, delete_existing
        self._run: Position | None = None
        """That of the model whose checkpoints these are."""
        self._is_due, self._write = False, save_quietly
        self._saved_at = time.monotonic()

    @property
    def checkpoints(self) -> list[Path]:
        """Those in the folder, the oldest first."""
        return [checkpoint.path for checkpoint in self._found()]

    @property
    def last_checkpoint(self) -> Path | None:
        return next(reversed(self.checkpoints), None)

    def on_fit_start(self, model: Any) -> None:
        if self._run is model.training_state.position or not is_rank_zero():
            return
        found = self._found()
        is_ahead = bool(found) and found[-1].iteration > model.iteration_count
        if is_ahead and not self._delete_existing:
            raise ConfigurationError(
                f"{found[-1].path} is ahead of the model, which is at iteration "
                f"{model.iteration_count}. Load it to resume that run, choose another folder, or "
                "pass delete_existing=True"
            )
        self._folder.mkdir(parents=True, exist_ok=True)
        # A model that cannot be saved should fail now, and not after hours.
        save_quietly(model, self._folder / f".checkpoint_trial{suffix_for(model)}")
        litter = [*self._folder.glob(".checkpoint_*"), *self._folder.glob("..checkpoint_*")]
        is_afresh = self._delete_existing and (is_ahead or not self._run)
        for path in litter + (self.checkpoints if is_afresh else []):
            path.unlink()
        self._run, self._saved_at = model.training_state.position, time.monotonic()

    def iteration_done(self, model: Any, score: float) -> None:
        if self._iterations and model.iteration_count % self._iterations == 0:
            self._is_due = True
        if self._seconds and time.monotonic() - self._saved_at >= self._seconds:
            self._is_due = True
        # Within a batch, each of several processes has a recurrent state of its own.
        position = model.training_state.position
        if self._is_due and (position.processes == 1 or not position.carried):
            self._save(model)

    def on_epoch_end(self, model: Any, history: History) -> None:
        if self._epochs and model.epoch_count % self._epochs == 0:
            self._save(model)

    def on_interrupt(self, model: Any) -> None:
        self._save(model)

    def _found(self) -> list[_Checkpoint]:
        matches = {path: _NAME.fullmatch(path.name) for path in self._folder.glob("checkpoint_*")}
        return sorted(_Checkpoint(int(m[1]), int(m[2]), path) for path, m in matches.items() if m)

    def _prune(self, earlier: list[_Checkpoint], iteration: int) -> None:
        # One may be of the same step, from before its epoch's end.
        stale = [earlier.pop()] if earlier and earlier[-1].iteration == iteration else []
        stale += earlier[::-1][self._keep_last - 1 :] if self._keep_last else []
        for checkpoint in stale:
            if not is_protected(checkpoint.path):
                checkpoint.path.unlink()

    def _save(self, model: Any) -> None:
        if self._run:
            found, iteration = self._found(), model.iteration_count
            number = found[-1].number + 1 if found else 1
            name = f"checkpoint_{number}_iteration_{iteration}{suffix_for(model)}"
            self._write(model, self._folder / name)
            model.training_state.files.add(fingerprint(self._folder / name))
            if found and fingerprint(found[-1].path) not in model.training_state.files:
                move_aside([checkpoint.path for checkpoint in found])
            else:
                self._prune(found, iteration)
        self._is_due, self._saved_at = False, time.monotonic()
