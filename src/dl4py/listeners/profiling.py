"""Times each op, for Chrome's trace viewer or Perfetto."""

import json
import os
import threading
import time
from collections import Counter
from typing import Any

from dl4py.files import append_to_log, back_up, replacing, writable
from dl4py.runtime import OpExecution, OpListener


class ProfilingListener(OpListener):
    """Writes a trace of the forward passes that it hears. The file is whole after each.

    An op's first run includes planning it, so set `warmup` to the number of runs to leave out.
    An earlier trace.json is kept as trace.old.json, trace.old1.json and so on.
    """

    def __init__(self, path: str | os.PathLike[str], *, warmup: int = 0) -> None:
        self._path, self._warmup = writable(path), warmup
        self._started: dict[OpExecution, int] = {}
        self._events: list[dict[str, Any]] = []
        self._seconds: Counter[str] = Counter()
        self._has_written = False

    @property
    def seconds(self) -> dict[str, float]:
        """The total for each kind of op, largest first. A loop's includes the ops inside it."""
        return {op: nanoseconds / 1e9 for op, nanoseconds in self._seconds.most_common()}

    def before_op(self, execution: OpExecution) -> None:
        self._started[execution] = time.perf_counter_ns()

    def after_op(self, execution: OpExecution) -> None:
        end, start = time.perf_counter_ns(), self._started.pop(execution)
        if self._warmup > 0:
            return
        self._seconds[execution.op] += end - start
        self._events.append(
            {
                "name": execution.op,
                "ph": "X",
                "ts": start / 1e3,
                "dur": (end - start) / 1e3,
                "pid": os.getpid(),
                "tid": threading.get_native_id(),
                "args": {"variable": execution.name, "origin": execution.origin},
            }
        )

    def after_run(self) -> None:
        self._warmup -= 1
        self._started.clear()
        events, self._events = self._events, []
        if not (text := ",\n".join(map(json.dumps, events))):
            return
        if self._has_written:
            append_to_log(self._path, f",\n{text}".encode(), ending=b"]")
        else:
            back_up(self._path)
            with replacing(self._path) as file:
                file.write(f"[\n{text}]".encode())
            self._has_written = True
