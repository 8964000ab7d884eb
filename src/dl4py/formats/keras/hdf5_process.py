"""The process that runs the HDF5 library. One that has met no fault waits for the next file."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader, BufferedWriter
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from dl4py import limits
from dl4py.errors import Dl4pyError, FormatError
from dl4py.forking import new_lock

_SCRIPT = Path(__file__).with_name("hdf5_server.py")
_SETTINGS = {
    "HDF5_PLUGIN_PRELOAD": "::",  # a file may name a filter, for which no library is to be loaded
    "HDF5_USE_FILE_LOCKING": "FALSE",
    "OPENBLAS_NUM_THREADS": "1",
}
_STALLED = "the HDF5 library gave no answer, as it may not for a damaged file"
_CRASHED = "the HDF5 data is damaged: the HDF5 library crashed on it"

_LOCK = new_lock()
_running: set["Process"] = set()
_waiting: list["Process"] = []
"""One at most."""


class Process:
    def __init__(self) -> None:
        with _LOCK:  # a fork now would keep both ends of its pipes open
            self._child = subprocess.Popen(
                [sys.executable, "-P", str(_SCRIPT)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | _SETTINGS | {"PYTHONPATH": _search_path()},
                start_new_session=True,  # Ctrl-C is for its parent to handle
            )
            self._requests = cast("BufferedWriter", self._child.stdin)
            self._answers = cast("BufferedReader", self._child.stdout)
            _running.add(self)
        self.is_sound = True
        """False from a request until its whole answer, and for good if that is an error."""
        if b"ready" not in map(bytes.strip, self._answers):  # a sitecustomize may print first
            self.end()
            raise Dl4pyError(
                "cannot start the process that reads HDF5 files. "
                f"To see why, run {sys.executable} -P {_SCRIPT}"
            )

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def ask(self, content: IO[bytes] | None = None, **request: Any) -> Any:
        seconds, start = limits.in_force().hdf5_seconds, time.monotonic()
        self.is_sound = False
        with suppress(BrokenPipeError):  # then no answer comes
            line = json.dumps(request | {"seconds": max(float(seconds), 1e-6)})
            self._requests.write(f"{line}\n".encode())
            if content:
                shutil.copyfileobj(content, self._requests)
                if (sent := content.tell()) != request["size"]:
                    raise FormatError(f"expected {request['size']:,} bytes, found {sent:,}")
            self._requests.flush()
        if not (answer := self._answers.readline()).endswith(b"\n"):
            if time.monotonic() - start >= seconds:
                raise limits.exceeded("hdf5_seconds", _STALLED)
            raise FormatError(_CRASHED)
        if "error" in (reply := json.loads(answer)):
            raise FormatError(reply["error"])
        if (result := reply["result"]) and "dtype" in result:
            data = np.empty(result["size"], "uint8")
            if self._answers.readinto(data.data) != data.size:
                raise FormatError(_CRASHED)
            result["array"] = data.view(result["dtype"]).reshape(result["shape"])
        self.is_sound = True
        return result

    def end(self) -> None:
        self._child.kill()
        with _LOCK, suppress(BrokenPipeError), self._child:  # which closes the pipes, and waits
            _running.discard(self)

    def disown(self) -> None:
        """In a fork. Below their buffers, which may hold half a request, and may be locked."""
        self._requests.raw.close()
        self._answers.raw.close()
        self._child.poll()  # it finds no such child, and so will never signal or wait for it


def _search_path() -> str:
    """This process's, for it may have been changed to find h5py. Not the working directory."""
    return os.pathsep.join(x for x in map(str, sys.path) if Path(x).is_absolute())


@contextmanager
def borrowed() -> Iterator[Process]:
    """For one thread alone. After a fault it is ended, as its memory may be corrupt."""
    with _LOCK:
        process = _waiting.pop() if _waiting else None
    if process and not process.is_alive:
        process.end()
    process = process if process and process.is_alive else Process()
    try:
        yield process
    finally:
        with _LOCK:
            if process.is_sound and not _waiting:
                _waiting.append(process)
            else:
                process.end()


@atexit.register
def _end_waiting() -> None:
    with _LOCK:
        if _waiting:
            _waiting.pop().end()


def _disown_all() -> None:
    """They serve the parent, and would outlive it for as long as a fork had their pipes."""
    _waiting.clear()
    while _running:
        _running.pop().disown()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_all)
