"""The folder beside OUT from which an unfinished `dl4py finetune` can go on."""

import copy
import json
import re
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from dl4py.data.archives import read_arrays
from dl4py.errors import ConfigurationError, UnsupportedError, option
from dl4py.files import SaveFailed, is_protected, replacing, unused_name
from dl4py.formats import save
from dl4py.formats.parsing import reading
from dl4py.jobs.messages import Tell, as_if_at
from dl4py.jobs.models import AnyModel
from dl4py.jobs.preprocessing import end_in_label_units, standardised_head
from dl4py.jobs.targets import Target
from dl4py.listeners import CheckpointListener, EarlyStoppingListener
from dl4py.listeners.checkpoints import save_quietly, suffix_for
from dl4py.sources import load
from dl4py.train.distributed.group import is_rank_zero

_SECONDS_BETWEEN_CHECKPOINTS = 300
_OWN_FILES = "checkpoint_*_iteration_*", "best.zip", "best.fb", "settings.json", ".*.partial"
_HEAD = "head_{}.npz"


class RunFolder:
    def __init__(self, out: Path, settings: dict[str, Any], target: Target, tell: Tell) -> None:
        """A run goes on only with the `settings` that it began with."""
        self._out, self._folder = out, out.with_name(f"{out.name}.checkpoints")
        self._target, self._tell, self._warned = target, tell, list[str]()
        self._settings_path = self._folder / "settings.json"
        self._settings = json.loads(json.dumps(settings, default=np.generic.item))
        self._saver = CheckpointListener(
            self._folder,
            every_n_epochs=1,
            every_n_seconds=_SECONDS_BETWEEN_CHECKPOINTS,
            keep_last=1,
        )
        self._saver._write = self._write
        self.savers = [self._saver]

    def resume(self, device: str) -> AnyModel | None:
        if not (last := self._saver.last_checkpoint):
            self._tell(f"{self._folder} holds no checkpoint, so training starts from the beginning")
            return None
        with reading(str(self._settings_path)):
            earlier = dict(json.loads(self._settings_path.read_bytes()))
        for key, value in self._settings.items():
            if earlier.get(key) != value:
                was, now = ("nothing" if x is None else x for x in (earlier.get(key), value))
                raise ConfigurationError(
                    f"the run in {self._folder} has {was} for {_spelled(key)}, found "
                    f"{now}. Repeat its settings, or leave out {_resume()} to start again"
                )
        model = self._read(last, device=device)
        self._tell(
            f"Resuming in epoch {model.epoch_count + 1}, after iteration {model.iteration_count}"
        )
        return model

    def begin(self, model: AnyModel) -> None:
        if not is_rank_zero():
            return
        if self._saver.last_checkpoint:  # --resume may only have been forgotten
            aside = self._folder.rename(unused_name(Path(f"{self._folder}.old")))
            warnings.warn(
                f"without {_resume()}, the unfinished run is moved to {aside}. To go on with it, "
                f"move it back to {self._folder}",
                stacklevel=1,
            )
        else:
            self._remove()  # what a run left that ended before its first checkpoint
        self._folder.mkdir(exist_ok=True)
        with replacing(self._settings_path) as file:
            file.write(json.dumps(self._settings).encode())
        try:
            self._saver.on_fit_start(model)
        except UnsupportedError as error:
            self.savers = []
            warnings.warn(f"this run cannot write checkpoints: {error}", stacklevel=1)

    def try_format(self, model: AnyModel) -> None:
        """What OUT's format cannot hold is refused or warned of now, and not after hours."""
        if not is_rank_zero():
            return
        with TemporaryDirectory(prefix=".trial", dir=self._out.parent) as scratch:
            draft = Path(scratch, self._out.name)
            with as_if_at(self._out, draft) as self._warned:
                save(model, draft)

    def save(self, model: AnyModel) -> None:
        """Without the warnings that the trial has given."""
        with warnings.catch_warnings():
            for message in self._warned:
                warnings.filterwarnings("ignore", re.escape(message))
            save(model, self._out)

    def early_stopping(self, model: AnyModel) -> EarlyStoppingListener:
        path = self._folder / f"best{suffix_for(model)}" if self.savers else None
        listener: Any = EarlyStoppingListener(None, path=path)
        listener._write, listener._read = self._write, self._read
        return listener  # type: ignore[no-any-return]

    def _write(self, model: Any, path: Path) -> None:
        """A checkpoint answers in the labels' units. The head as it trains lies beside it."""
        if head := standardised_head(model, self._target):
            with replacing(self._folder / _HEAD.format(model.iteration_count)) as file:
                np.savez(file, **head)
            end_in_label_units(model := copy.copy(model), self._target)
        save_quietly(model, path)

    def _read(self, path: Path, *, device: str) -> AnyModel:
        model: AnyModel = load(path, device=device)
        if standardised_head(model, self._target):
            head: Any = read_arrays(self._folder / _HEAD.format(model.iteration_count))
            for name, array in head.items():
                model.set_param(name, array)
        return model

    @contextmanager
    def kept_until_done(self) -> Iterator[None]:
        is_done = False
        try:
            with _terminated_as_by_ctrl_c():
                yield
            is_done = True
        except (KeyboardInterrupt, SaveFailed):
            if last := self._saver.last_checkpoint:
                self._tell(f"Stopped, with the checkpoint {last}. To go on, add {_resume()}")
            raise
        finally:
            if is_rank_zero() and (is_done or not self._saver.last_checkpoint):
                self._remove()

    def _remove(self) -> None:
        """Files that the user has put there stay, and so does the folder then."""
        for pattern in (*_OWN_FILES, _HEAD.format("*")):
            for path in [*self._folder.glob(pattern)]:
                if not is_protected(path):
                    path.unlink()
        with suppress(OSError):
            self._folder.rmdir()


def _spelled(key: str) -> str:
    return option(key[2:].replace("-", "_")) if key.startswith("--") else key


def _resume() -> str:
    return option("resume", True)


@contextmanager
def _terminated_as_by_ctrl_c() -> Iterator[None]:
    """`kill`, schedulers and a closing terminal ask a job to end, some of them more than once."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return

    requests = (x for x in signal.Signals if x.name in ("SIGTERM", "SIGHUP"))
    fatal = [x for x in requests if signal.getsignal(x) == signal.SIG_DFL]  # `nohup` ignores one

    def handle(handler: Any) -> None:
        for request in fatal:
            signal.signal(request, handler)

    def press(*_: object) -> None:
        handle(signal.SIG_IGN)
        signal.raise_signal(signal.SIGINT)

    handle(press)
    try:
        yield
    finally:
        handle(signal.SIG_DFL)
