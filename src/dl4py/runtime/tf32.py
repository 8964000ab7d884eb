"""Keeps CUDA's kernels from rounding float32 to TF32 unasked, as cuDNN's do by default.

PyTorch has only global settings for backward passes and RNNs. So they are changed while a run
lasts, and put back when the last thread's has ended.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from dl4py.forking import new_lock

DEVICES = ("cuda",)


class _Settings:
    def __init__(self) -> None:
        self._lock, self._undo = new_lock(), ExitStack()
        self._wanted: list[str] = []  # by each run in progress
        self._in_force: str | None = None

    @contextmanager
    def allowing(self, tf32: bool) -> Iterator[None]:
        """While runs that disagree overlap, all of them compute in float32."""
        mode = "tf32" if tf32 else "ieee"
        with self._lock:
            self._wanted.append(mode)
            self._update()
        try:
            yield
        finally:
            with self._lock:
                self._wanted.remove(mode)
                self._update()

    def _update(self) -> None:
        mode = "ieee" if "ieee" in self._wanted else "tf32" if self._wanted else None
        if mode != self._in_force:
            self._undo.close()
            if mode:
                self._set(mode)
            self._in_force = mode

    def _set(self, mode: str) -> None:
        """A setting reads as its parent unless it has a value of its own. Undoing keeps that so."""
        backends: Any = torch.backends
        parent = backends.cudnn  # despite its name, for all of CUDA
        inherits = parent.fp32_precision == backends.fp32_precision
        for setting in parent, parent.conv, parent.rnn, backends.cuda.matmul:
            if (before := setting.fp32_precision) != mode:
                own = "none" if setting is parent and inherits else before
                self._undo.callback(setattr, setting, "fp32_precision", own)
                setting.fp32_precision = mode


allowing = _Settings().allowing
