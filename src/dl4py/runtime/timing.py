"""Times each step of the programs that run, from inside their tables."""

import time
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from dl4py.graph import Node
from dl4py.kernels.assembly import Assembly, Call, Launch, assembling
from dl4py.kernels.buffer import Buffer, Held
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.language import Int, IntPointer, nanoseconds


class StepTime(NamedTuple):
    step: Launch | Call
    node: Node | None
    calls: int
    seconds: float


@Kernel
def _tick(_: Int, totals: IntPointer, row: int, clock: int) -> None:
    """Books the time since the last tick. Row 0 keeps that, and takes what belongs to no step."""
    now, own = nanoseconds(clock), totals + 2 * row
    (own + 1).store((own + 1).index() + (now - totals.index()))
    own.store(own.index() + 1)
    totals.store(now)


class Timed:
    """An assembly with a tick after each of its steps."""

    def __init__(self, plain: Assembly, clock: int) -> None:
        self._plain = plain
        self._totals = torch.zeros(len(plain.steps) + 1, 2, dtype=torch.int64)
        totals = Buffer.like(self._totals, Held(self._totals))
        with assembling() as self.assembly:
            _tick(1, totals, 0, clock)
            for row, (step, node) in enumerate(zip(plain.steps, plain.owners, strict=True), 1):
                self.assembly.steps.append(step)
                self.assembly.owners.append(node)
                if isinstance(step, Launch | Call):
                    _tick(1, totals, row, clock)

    def read(self) -> list[StepTime]:
        rows = zip(self._plain.steps, self._plain.owners, self._totals[1:].tolist(), strict=True)
        return [
            StepTime(step, node, calls, elapsed / 1e9)
            for step, node, (calls, elapsed) in rows
            if isinstance(step, Launch | Call)
        ]


class Stopwatch:
    """While it is the `STOPWATCH`, each program runs a timed twin of itself."""

    def __init__(self, clock: int | None = None) -> None:
        self.clock = getattr(time, "CLOCK_MONOTONIC", 0) if clock is None else clock
        self.twins: dict[Any, tuple[Timed, Any]] = {}
        self.interpreted = 0.0
        """The seconds in plans that were not compiled."""


STOPWATCH: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)
