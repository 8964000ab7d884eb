"""Times each step of the programs that run, from inside their tables."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import torch

from dl4py.kernels.assembly import Launch, assembling
from dl4py.kernels.buffer import empty
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.language import Int, IntPointer
from dl4py.kernels.language.atomics import nanoseconds
from dl4py.runtime.table import ABSOLUTE, Listed, Table


class StepTime(NamedTuple):
    step: Listed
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
    """A table with a tick after each of its steps."""

    def __init__(self, plain: Table, arena_size: int, clock: int) -> None:
        self._listing, self.arena_size = plain.listing, arena_size
        self._totals = torch.zeros(len(plain.listing) + 1, 2, dtype=torch.int64, device="cpu")
        with assembling() as assembly:
            _tick(1, empty(1, dtype="int64"), 0, clock)
        [launch] = assembly.steps
        assert isinstance(launch, Launch)

        def tick(row: int) -> list[int]:
            cells = self._totals.data_ptr(), row, clock
            return [launch.address, 1, len(cells), *(x for cell in cells for x in (ABSOLUTE, cell))]

        ticks = {position: tick(row) for row, position in enumerate(plain.listing, 1)}
        self.table = plain.interleaved(tick(0), ticks)

    def read(self) -> list[StepTime]:
        rows = zip(self._listing.values(), self._totals[1:].tolist(), strict=True)
        return [StepTime(step, calls, elapsed / 1e9) for step, (calls, elapsed) in rows]


class Stopwatch:
    """While it is the `STOPWATCH`, each program walks a timed copy of its table."""

    def __init__(self, clock: int | None = None) -> None:
        self._clock = clock
        self.programs: dict[Table, Timed] = {}
        self.interpreted = 0.0
        """The seconds in plans that were not compiled."""

    def timed(self, table: Table, arena_size: int) -> Table:
        if table not in self.programs:
            clock = time.CLOCK_MONOTONIC if self._clock is None else self._clock
            self.programs[table] = Timed(table, arena_size, clock)
        return self.programs[table].table


STOPWATCH: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


@contextmanager
def interpreting() -> Iterator[None]:
    start = time.perf_counter()
    yield
    if stopwatch := STOPWATCH.get():
        stopwatch.interpreted += time.perf_counter() - start
