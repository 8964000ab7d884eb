"""The training loop for a GPU, which queues several steps before it waits for their scores."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dl4py.data.dataset import Share
from dl4py.runtime import Gradients
from dl4py.train.listener import TrainingListener
from dl4py.train.loop import Loop
from dl4py.train.progress import ProgressBar
from dl4py.train.schedules import Clock

STEPS_AHEAD = 8


def may_run_async(device: torch.device, listeners: Iterable[Any]) -> bool:
    """A listener to iterations must find the model at the step that it hears of."""
    return device.type == "cuda" and all(map(_can_wait, listeners))


def _can_wait(listener: Any) -> bool:
    method = getattr(listener.iteration_done, "__func__", None)
    return method in (TrainingListener.iteration_done, ProgressBar.iteration_done)


class _Queued(NamedTuple):
    report: Tensor
    """The score, and whether the step was taken."""
    clock: Clock
    shares: list[Share]
    carried: dict[str, Tensor]


class AsyncLoop(Loop):
    """From the first number that is not finite, the device itself skips every update.

    So the model ends as `Loop` would leave it, with the same error, only a few batches later.
    """

    def _begin(self) -> None:
        super()._begin()
        self._queue: list[_Queued] = []
        self._unheard: list[float] = []
        """The scores of steps that are settled, and of which the listeners have yet to hear."""
        self._failure: tuple[float, list[Share]] | None = None
        self._is_sound = torch.ones((), dtype=torch.bool, device=self._model.device)

    def _train_epoch(self) -> bool:
        lock = self._state.lock
        try:
            lock.settle = self._settle
            is_at_end = super()._train_epoch()
        finally:
            try:
                self._catch_up()
            finally:
                lock.settle = None
        return is_at_end or self._state.position.batches == self._training.count

    def _take(self, gradients: Gradients, shares: list[Share]) -> None:
        trainer = self._model._trainer
        score = trainer.score(gradients)
        if self._training.may_reuse_buffers:  # a failed step is run again
            shares = [*map(Share.kept, shares)]
        self._interrupts.patience = math.inf
        with self._state.lock.mutex:
            if not self._failure:
                clock = self._state.clock
                self._is_sound = trainer.apply_if(self._is_sound & score.isfinite(), gradients)
                report = torch.stack([score.double(), self._is_sound.double()])
                self._queue.append(_Queued(report, clock, shares, gradients.outputs))
            is_piece = gradients.outputs or self._state.position.carried  # of truncated BPTT
            is_due = self._failure or len(self._queue) + len(self._unheard) >= STEPS_AHEAD
        if is_piece or is_due:
            self._catch_up()

    def _settle(self) -> None:
        """Wait for the device, and count the steps that it took. Any thread may, under the lock."""
        queue, self._queue = self._queue, []
        reports = torch.stack([step.report for step in queue]).tolist() if queue else []
        for step, (score, was_taken) in zip(queue, reports, strict=True):
            if not was_taken:
                self._state.clock, self._failure = step.clock, (score, step.shares)
                return
            self._note(score, step.carried, step.shares)
            self._unheard.append(score)

    def _catch_up(self) -> None:
        self._interrupts.patience = math.inf
        with self._state.lock.mutex:
            self._settle()
            scores, failure = self._unheard, self._failure
            self._unheard, self._failure = [], None
        for score in scores:
            for listener in self._listeners:
                listener.iteration_done(self._model, score)
        if failure:
            self._interrupts.patience = 0
            raise self._not_finite(*failure)
        self._interrupts.patience = 1
