"""The folder beside OUT from which an unfinished `dl4py finetune` can go on."""

import json
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dl4py.display.text import printable
from dl4py.errors import ConfigurationError, UnsupportedError
from dl4py.files import replacing
from dl4py.formats.parsing import reading
from dl4py.listeners import CheckpointListener, EarlyStoppingListener
from dl4py.listeners.checkpoints import suffix_for
from dl4py.nn.network import Network
from dl4py.samediff import SameDiff
from dl4py.sources import load
from dl4py.train.team import is_leader

_SECONDS_BETWEEN_CHECKPOINTS = 300


def say(text: str) -> None:
    if is_leader():
        print(printable(text), flush=True)


class RunFolder:
    def __init__(self, out: Path, settings: dict[str, Any]) -> None:
        """A run goes on only with the `settings` that it began with."""
        self._folder = out.with_name(f"{out.name}.checkpoints")
        self._settings_path, self._settings = self._folder / "settings.json", json.dumps(settings)
        self._saver = CheckpointListener(
            self._folder,
            every_n_epochs=1,
            every_n_seconds=_SECONDS_BETWEEN_CHECKPOINTS,
            keep_last=1,
        )
        self.savers = [self._saver]

    def resume(self, device: str) -> Network | SameDiff | None:
        if not (last := self._saver.last_checkpoint):
            say(f"{self._folder} holds no checkpoint, so training starts from the beginning")
            return None
        with reading(str(self._settings_path)):
            earlier = dict(json.loads(self._settings_path.read_bytes()))
        for key, value in json.loads(self._settings).items():
            if earlier.get(key) != value:
                raise ConfigurationError(
                    f"the run in {self._folder} has {earlier.get(key)} for {key}, found {value}. "
                    "Repeat its command, or leave out --resume to start again"
                )
        model: Network | SameDiff = load(last, device=device)
        say(f"Resuming in epoch {model.epoch_count + 1}, after iteration {model.iteration_count}")
        return model

    def begin(self, model: Network | SameDiff) -> None:
        if not is_leader():
            return
        if self._saver.last_checkpoint:  # --resume may only have been forgotten
            aside = self._folder.with_name(f"{self._folder.name}.old")
            shutil.rmtree(aside, ignore_errors=True)
            self._folder.rename(aside)
            warnings.warn(f"without --resume, the unfinished run is moved to {aside}", stacklevel=1)
        self._folder.mkdir(exist_ok=True)
        with replacing(self._settings_path) as file:
            file.write(self._settings.encode())
        try:
            self._saver.on_fit_start(model)
        except UnsupportedError as error:
            self.savers = []
            warnings.warn(f"this run cannot write checkpoints: {error}", stacklevel=1)

    def best_keeper(self, model: Network | SameDiff) -> EarlyStoppingListener:
        path = self._folder / f"best{suffix_for(model)}"
        return EarlyStoppingListener(None, path=path if self.savers else None)

    @contextmanager
    def kept_until_done(self) -> Iterator[None]:
        is_done = False
        try:
            yield
            is_done = True
        except KeyboardInterrupt:
            if last := self._saver.last_checkpoint:
                say(f"Stopped, with the checkpoint {last}. To go on, add --resume to the command")
            raise
        finally:
            if is_leader() and (is_done or not self._saver.last_checkpoint):
                shutil.rmtree(self._folder)
