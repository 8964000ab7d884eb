"""What lets a forked child go on using dl4py. Of its parent's threads, it has only one."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING
from weakref import WeakSet

if TYPE_CHECKING:
    from _thread import RLock

_OMP_PAUSE_SOFT = 1

_REGISTRY = threading.RLock()
_LOCKS: "WeakSet[RLock]" = WeakSet()
_HELD: list[ExitStack] = []


def new_lock() -> "RLock":
    """A reentrant lock that a fork waits for, so the child finds it free and its data whole."""
    with _REGISTRY:
        _LOCKS.add(lock := threading.RLock())
    return lock


def _every_lock() -> Iterator["RLock"]:
    yield _REGISTRY  # first, since it guards the set
    yield from [*_LOCKS]


def _acquire_locks() -> None:
    """It waits for one only while it holds no other, so threads may nest them in any order."""
    awaited = _REGISTRY
    while True:
        with ExitStack() as held:
            held.enter_context(awaited)
            for awaited in _every_lock():
                if not awaited.acquire(blocking=False):
                    break
                held.callback(awaited.release)
            else:
                _HELD.append(held.pop_all())
                return


def _release_locks() -> None:
    _HELD.pop().close()


def _stop_openmp_threads() -> None:
    """The child would wait for them for ever. Both processes start new ones when they need to."""
    if engine := sys.modules.get("torch._C"):
        library = ctypes.CDLL(engine.__file__)
        if pause := getattr(library, "omp_pause_resource_all", None):
            pause(_OMP_PAUSE_SOFT)


if sys.platform != "win32":
    os.register_at_fork(before=_stop_openmp_threads)
    os.register_at_fork(
        before=_acquire_locks, after_in_parent=_release_locks, after_in_child=_release_locks
    )
