"""The update as native programs: one pass that reads the gradients, and one that does the rest.

Clipping and penalties only fill small tables, which the last pass applies to each element. That
pass writes as it goes, so unless `bounds` proves the update finite, a dry run comes first.
"""

import math
import operator
from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dl4py.kernels import machine
from dl4py.kernels.assembly import assembling
from dl4py.kernels.buffer import Buffer, Held
from dl4py.kernels.update import REPORT, Segment, Tables, Variant, sum_squares, update
from dl4py.runtime.program import Program
from dl4py.train.normalization import Keys
from dl4py.train.schedules import Clock
from dl4py.train.update.block import Block
from dl4py.train.update.bounds import stays_finite

_TASK_FLOATS = 16 * 1024
_VERSION = operator.attrgetter("_version")  # counts the writes to a tensor
_UNCLIPPED = 1.0, np.finfo(np.float32).max


def can_fuse(weights: Sequence[Tensor]) -> bool:
    is_float32 = all(x.is_cpu and x.dtype == torch.float32 for x in weights)
    return bool(weights) and is_float32 and machine.is_supported()


class _Launch(NamedTuple):
    """A block, or the statistics."""

    tasks: slice
    numbers: NDArray[np.float32]
    state: Sequence[Tensor]
    variant: Variant


class FusedUpdate:
    """The gradients are read where they lie, and never written."""

    def __init__(
        self, blocks: Sequence[Block], statistics: Mapping[str, Tensor], is_clipped: bool
    ) -> None:
        self._blocks = blocks
        groups = [block.weights for block in blocks] + [[*statistics.values()]] * bool(statistics)
        self._names = [*(name for block in blocks for name in block.names), *statistics]
        self._weights = [x for group in groups for x in group]
        self._layouts = [(x.shape, x.stride()) for x in self._weights]
        self._storages = {x.untyped_storage().data_ptr() for x in self._weights}

        segments = _segments(groups)
        self._first_tasks = np.flatnonzero([segment.start == 0 for segment in segments])
        """Of each tensor."""
        ends = [*pairwise(accumulate(map(len, groups), initial=0))]
        self._rows: dict[Hashable, Any] = {name: [n] for n, name in enumerate(self._names)}
        self._rows |= {block: range(*rows) for block, rows in zip(blocks, ends, strict=False)}
        self._launch_starts = self._first_tasks[[first for first, _ in ends]]

        self._segments = np.array(segments, np.int64)
        self._addresses = np.zeros(len(self._names), np.int64)
        self._clipping = np.zeros((len(self._names), 2, 2), np.float32)
        """By tensor, and by whether it comes after the penalties: a factor and a limit."""
        self._sums = np.zeros(len(segments), np.float32)
        self._reports = np.zeros((len(segments), REPORT), np.float32)
        self._is_clipped = is_clipped
        spans = [slice(*x) for x in pairwise([*self._launch_starts.tolist(), len(segments)])]
        self._launches = [_launch(*pair, is_clipped) for pair in zip(spans, blocks, strict=False)]
        if statistics:
            self._launches.append(_Launch(spans[-1], np.zeros(3, np.float32), (), Variant(None)))
        self._versions: list[int] | None = None
        """Those of the weights that `_reports` tell of."""

    def begin(self, given: Mapping[str, Tensor]) -> None:
        found = map(given.__getitem__, self._names)
        self._given = [*map(self._readable, found, self._weights, self._layouts)]
        self._addresses[:] = [*map(Tensor.data_ptr, self._given)]
        self._measure()
        self._squares: list[float] = np.maximum.reduceat(self._sums, self._launch_starts).tolist()
        """For each launch, no less than any gradient's square."""
        if self._is_clipped:
            self._clipping[:], self._stage = _UNCLIPPED, 0
            self._norms: NDArray[np.float64] | None = self._measured_norms()

    def norms(self, keys: Keys) -> Tensor:
        if self._norms is None:
            self._measure_again()
            self._norms = self._measured_norms()
        return torch.from_numpy(self._norms[self._rows_of(keys)])

    @np.errstate(all="ignore")  # what is not finite is refused later
    def scale(self, keys: Keys, factors: Tensor) -> None:
        rows, by = self._rows_of(keys), factors.numpy()
        self._clipping[rows, self._stage] *= by[..., None]
        if self._norms is not None:
            self._norms[rows] *= by

    def clamp(self, keys: Keys, limit: float) -> None:
        where = self._rows_of(keys), self._stage, 1
        self._clipping[where], self._norms = (
            self._clipping[where].astype(float).clip(0, limit),
            None,
        )

    def add_penalties(self, clock: Clock) -> None:
        self._numbers = [(*x.coefficients(clock), *x.updater._numbers(clock)) for x in self._blocks]
        for launch, numbers in zip(self._launches, self._numbers, strict=False):
            launch.numbers[:] = array("f", numbers)  # which overflows without a warning
            if numbers[0] or numbers[1]:
                self._norms = None
        self._stage = 1

    def commit(self, clock: Clock) -> bool:
        is_sound = self._is_proven() or self._passes_dry_run()
        if is_sound:
            self._write()
            torch.autograd.graph.increment_version(self._weights)
        self._versions = [*map(_VERSION, self._weights)] if is_sound else None
        self._given = []  # the arena is lent for as long as a gradient lives
        return is_sound

    def _is_proven(self) -> bool:
        if self._versions != [*map(_VERSION, self._weights)] or not sum(self._squares) < math.inf:
            return False
        reports = np.maximum.reduceat(self._reports, self._launch_starts).tolist()
        for block, numbers, square, (largest, *depths) in zip(
            self._blocks, self._numbers, self._squares, reports, strict=False
        ):
            most = max(math.sqrt(square), largest)
            if not stays_finite(block.updater._formula, numbers, most, depths[: len(block.state)]):
                return False
        return True

    def _passes_dry_run(self) -> bool:
        self._dry_run()
        return not self._reports.any()

    def _readable(self, x: Tensor, weight: Tensor, layout: tuple[Any, tuple[int, ...]]) -> Tensor:
        """In its variable's memory order, and in no memory that the update writes."""
        shape, strides = layout
        lies_alike = x.shape == shape and (
            x.stride() == strides
            or all(n == 1 or a == b for n, a, b in zip(shape, x.stride(), strides, strict=True))
        )
        is_apart = x.untyped_storage().data_ptr() not in self._storages
        if lies_alike and is_apart and x.dtype is torch.float32 and x.is_cpu:
            return x
        return weight.new_empty_strided(shape, strides).copy_(x)

    def _rows_of(self, keys: Keys) -> NDArray[np.intp]:
        if (rows := self._rows.get(keys)) is None:
            rows = self._rows[keys] = np.array(
                [n for key in keys for n in self._rows[key]], np.intp
            )
        return rows

    def _measured_norms(self) -> NDArray[np.float64]:
        return np.sqrt(np.add.reduceat(self._sums, self._first_tasks, dtype=np.float64))

    @cached_property
    def _measure(self) -> Program:
        everything = _Launch(slice(0, len(self._sums)), np.zeros(3, np.float32), (), Variant(None))
        return self._program(self._sum_squares, [everything])

    @cached_property
    def _measure_again(self) -> Program:
        """After what changes a norm by more than a factor: clipping by value, and the penalties."""
        return self._program(self._sum_squares, self._launches)

    @cached_property
    def _dry_run(self) -> Program:
        return self._program(self._update, self._launches, False)

    @cached_property
    def _write(self) -> Program:
        return self._program(self._update, self._launches, True)

    def _program(
        self, driver: Callable[..., None], launches: Iterable[_Launch], *operands: Any
    ) -> Program:
        with assembling() as assembly:
            for launch in launches:
                tables = self._segments[launch.tasks], self._addresses, self._clipping
                tasks = launch.tasks.stop - launch.tasks.start
                driver(tasks, Tables(*map(_held, tables)), launch, *operands)
        return Program(assembly, (), ())

    def _sum_squares(self, tasks: int, tables: Tables, launch: _Launch) -> None:
        variant = launch.variant._replace(formula=None, numbers=0, ascends=False)
        sums = _held(self._sums[launch.tasks])
        sum_squares(tasks, tables, _held(launch.numbers), sums, variant=variant)

    def _update(self, tasks: int, tables: Tables, launch: _Launch, commits: bool) -> None:
        state, reports = (*map(_held, launch.state),), _held(self._reports[launch.tasks])
        numbers = _held(launch.numbers)
        update(tasks, tables, numbers, state, reports, int(commits), variant=launch.variant)


def _segments(groups: Sequence[Sequence[Tensor]]) -> list[Segment]:
    """Every tensor has one, even if it is empty."""
    offsets = (n for group in groups for n in accumulate(map(torch.numel, group[:-1]), initial=0))
    weights = (x for group in groups for x in group)
    return [
        Segment(n, start, min(x.numel() - start, _TASK_FLOATS), x.data_ptr(), offset)
        for n, (x, offset) in enumerate(zip(weights, offsets, strict=True))
        for start in range(0, x.numel() or 1, _TASK_FLOATS)
    ]


def _launch(tasks: slice, block: Block, is_clipped: bool) -> _Launch:
    updater = block.updater
    count = len(updater._numbers(Clock()))
    variant = Variant(updater._formula, count, is_clipped, block.is_regularized, block.rule.ascends)
    return _Launch(tasks, np.zeros(3 + count, np.float32), block.state, variant)


def _held(x: Tensor | NDArray[Any]) -> Buffer:
    tensor = x if isinstance(x, Tensor) else torch.from_numpy(x)
    return Buffer.like(tensor, Held(tensor))
