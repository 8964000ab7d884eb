"""Holds signals back while their handlers would find or leave a model between two steps.

It calls the C module under `signal`, whose conversions to enums would slow every short `fit`.
"""

import _signal as signal  # type: ignore[import-not-found]
import math
import threading
from functools import partial
from typing import Any, Self

_OTHERS = sorted(signal.valid_signals() - {signal.SIGINT})


class Interrupts:
    def __init__(self) -> None:
        self.patience = math.inf
        """How many presses wait for `deliver`. One more gets through at once.

        It must be infinite on the way in and out, or a press could leave the handler in place.
        """
        self.waiting = 0
        self._handler: Any = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other gets signals
            handler = signal.getsignal(signal.SIGINT)
            if callable(handler):
                self._handler = handler
                signal.signal(signal.SIGINT, self._pressed)
        return self

    def __exit__(self, *error: object) -> None:
        if self._handler:
            signal.signal(signal.SIGINT, self._handler)

    def deliver(self) -> None:
        """Do what Ctrl-C would have done, which is usually to raise KeyboardInterrupt."""
        self.waiting, self.patience = 0, max(self.patience, 1)
        (self._handler or signal.default_int_handler)(signal.SIGINT, None)

    def _pressed(self, *details: object) -> None:
        self.waiting += 1
        if self.waiting > self.patience:
            self.deliver()


class DeferredHandlers:
    """The user's handlers of other signals wait while this thread holds the model's lock.

    The lock is reentrant and a handler runs in the main thread, so its `save` would not wait.
    """

    def __init__(self, mutex: Any) -> None:
        self._mutex = mutex
        self._wrappers: dict[int, partial[None]] = {}
        self._waiting: dict[int, partial[None]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        wrappers, self._wrappers = self._wrappers, {}
        for number, wrapper in wrappers.items():
            if signal.getsignal(number) is wrapper:  # or else the user has set another since
                signal.signal(number, wrapper.args[0])
        self.run_waiting()

    def install(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in _OTHERS:
                if callable(handler := signal.getsignal(number)):
                    self._wrappers[number] = partial(self._received, handler)
                    signal.signal(number, self._wrappers[number])

    def run_waiting(self) -> None:
        while self._waiting:
            self._waiting.pop(next(iter(self._waiting)))()

    def _received(self, handler: Any, number: int, frame: object) -> None:
        if self._wrappers and self._mutex._is_owned():
            self._waiting[number] = partial(handler, number, frame)
        else:
            handler(number, frame)
