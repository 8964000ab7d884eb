"""Holds Ctrl-C back while it would leave a model between two steps.

It calls the C module under `signal`, whose conversions to enums would slow every short `fit`.
"""

import _signal as signal  # type: ignore[import-not-found]
import math
import threading
from typing import Any, Self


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
