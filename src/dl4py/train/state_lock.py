"""Keeps other threads from reading a model in the middle of an update."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet


class StateLock:
    """Guards parameters, updater state, counters and the place in the epoch, as one.

    The loop holds `mutex` only while it writes those: never while it reads data, computes
    gradients or calls a listener. So any of these may wait for a thread that saves.
    """

    def __init__(self) -> None:
        self._reset()
        _LOCKS.add(self)

    def _reset(self) -> None:
        self.mutex = threading.RLock()
        self.settle: Callable[[], None] | None = None
        """Set by a loop whose counters trail its updates, to bring them level."""

    @contextmanager
    def whole_step(self) -> Iterator[None]:
        """Inside, the model stays as one step has left it."""
        with self.mutex:
            if self.settle:
                self.settle()
            yield

    def __reduce__(self) -> tuple[Any, ...]:
        return StateLock, ()


def _reset_all() -> None:
    """The thread that held a lock does not exist in a forked child."""
    for lock in _LOCKS:
        lock._reset()


_LOCKS: WeakSet[StateLock] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
