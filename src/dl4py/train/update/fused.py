"""The update as native programs: one pass that reads the gradients, and one that does the rest.

Clipping and penalties only fill small tables, which the last pass applies to each element. That
pass writes as it goes, so unless `bounds` proves the update finite, a dry run comes first.
"""

import operator
from array import array
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate, compress, count, pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dl4py.kernels import machine
from dl4py.kernels.assembly import Fault, assembling, require
from dl4py.kernels.update import (
    REPORT,
    Segment,
    Tables,
    Variant,
    held,
    segments_of,
    sum_squares,
    update,
)
from dl4py.runtime.program import Program
from dl4py.train.normalization import Keys
from dl4py.train.schedules import Clock
from dl4py.train.update.block import Block
from dl4py.train.update.bounds import safe_limits

_VERSION = operator.attrgetter("_version")  # counts the writes to a tensor
_LARGEST = np.finfo(np.float32).max


class _Launch(NamedTuple):
    """A block, or the statistics."""

    tasks: slice
    state: Sequence[Tensor]
    variant: Variant
    numbers: NDArray[np.float32]
    limits: NDArray[np.float32]

    @classmethod
    def of(cls, tasks: slice, block: Block | None, is_clipped: bool) -> "_Launch":
        variant = Variant(None)
        if block:
            formula, size = block.updater._formula, len(block.updater._numbers(Clock()))
            variant = Variant(formula, size, is_clipped, block.is_regularized, block.rule.ascends)
        numbers, limits = np.zeros(3 + variant.numbers, np.float32), np.full(REPORT, _LARGEST)
        return cls(tasks, block.state if block else (), variant, numbers, limits)


class FusedUpdate:
    """The gradients are read where they lie, and never written."""

    def __init__(
        self, blocks: Sequence[Block], statistics: Mapping[str, Tensor], is_clipped: bool
    ) -> None:
        self._blocks, self._is_clipped = blocks, is_clipped
        groups = [block.weights for block in blocks] + [[*statistics.values()]] * bool(statistics)
        self._names = [*(name for block in blocks for name in block.names), *statistics]
        self._weights = [x for group in groups for x in group]
        self._layouts: list[object] = [None] * len(self._weights)
        """Those of the gradients at `_addresses`. In the arena they seldom change."""
        self._storages = {x.untyped_storage().data_ptr() for x in self._weights}

        self._segments = segments = segments_of(groups)
        self._first_tasks = np.flatnonzero(Segment(*segments.T).start == 0)
        """Of each tensor."""
        tensors = [range(*x) for x in pairwise(accumulate(map(len, groups), initial=0))]
        self._rows: dict[Hashable, Any] = {name: [n] for n, name in enumerate(self._names)}
        self._rows.update(zip(blocks, tensors, strict=False))
        spans = pairwise([*(int(self._first_tasks[x.start]) for x in tensors), len(segments)])
        self._launches = [
            _Launch.of(slice(*span), block, is_clipped)
            for span, block in zip_longest(spans, blocks)
        ]

        self._reports = np.zeros((len(segments), REPORT), np.float32)
        self._addresses = np.zeros(len(self._names), np.int64)
        self._clipping = np.zeros((len(self._names), 2, 2), np.float32)
        self._passes = np.zeros(1, np.bool_)
        self._given: list[Tensor] = []
        self._versions: list[int] | None = None
        """Those of the weights that the reports tell of."""

    def begin(self, given: Mapping[str, Tensor], clock: Clock) -> None:
        self._point_at([*map(given.__getitem__, self._names)])
        for block, (_, state, _, numbers, limits) in zip(
            self._blocks, self._launches, strict=False
        ):
            # An array overflows to infinity without a warning.
            numbers[:] = array("f", block.coefficients(clock) + block.updater._numbers(clock))
            limits[:] = safe_limits(block.updater._formula, len(state), numbers)
        self._passes[0] = self._versions == [*map(_VERSION, self._weights)]
        if self._is_clipped:
            self._clipping[:], self._stage = (1, _LARGEST), 0
            self._norms: NDArray[np.float64] | None = self._measured_by(self._measure)

    def norms(self, keys: Keys) -> Tensor:
        if self._norms is None:
            self._norms = self._measured_by(self._measure_again)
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

    def add_penalties(self) -> None:
        self._stage = 1
        if self._is_clipped and any(launch.numbers[:2].any() for launch in self._launches):
            self._norms = None

    def commit(self) -> bool:
        if not (is_taken := _completes(self._write_if_proven)):
            self._passes[0] = True
            is_taken = _completes(self._write_after_dry_run)
        if is_taken:
            torch.autograd.graph.increment_version(self._weights)
            self._versions = [*map(_VERSION, self._weights)]
        self._given = []  # the arena is lent for as long as a gradient lives
        return is_taken

    def _point_at(self, gradients: list[Tensor]) -> None:
        for n in [*compress(count(), map(operator.ne, map(_layout, gradients), self._layouts))]:
            x = gradients[n] = self._readable(gradients[n], self._weights[n])
            self._addresses[n], self._layouts[n] = x.data_ptr(), _layout(x)
        self._given = gradients

    def _readable(self, x: Tensor, weight: Tensor) -> Tensor:
        """In its variable's memory order, and in no memory that the update writes."""
        shape, strides = weight.shape, weight.stride()
        lies_alike = x.shape == shape and (
            x.stride() == strides
            or all(n == 1 or a == b for n, a, b in zip(shape, x.stride(), strides, strict=True))
        )
        is_apart = x.untyped_storage().data_ptr() not in self._storages
        if lies_alike and is_apart and x.dtype is torch.float32 and x.is_cpu:
            return x
        return machine.beside_kernels(weight.new_empty_strided(shape, strides).copy_, x)

    def _rows_of(self, keys: Keys) -> NDArray[np.intp]:
        if (rows := self._rows.get(keys)) is None:
            rows = self._rows[keys] = np.array(
                [n for key in keys for n in self._rows[key]], np.intp
            )
        return rows

    def _measured_by(self, program: Program) -> NDArray[np.float64]:
        program()
        return np.sqrt(np.add.reduceat(self._reports[:, 0], self._first_tasks, dtype=np.float64))

    @cached_property
    def _measure(self) -> Program:
        return _program(self._sum_squares)

    @cached_property
    def _measure_again(self) -> Program:
        """After what changes a norm by more than a factor: clipping by value, and the penalties."""
        return _program(partial(self._sum_squares, is_prepared=True))

    @cached_property
    def _write_if_proven(self) -> Program:
        return _program(*[] if self._is_clipped else [self._sum_squares], self._update)

    @cached_property
    def _write_after_dry_run(self) -> Program:
        return _program(partial(self._update, is_dry=True), self._update)

    def _sum_squares(self, is_prepared: bool = False) -> None:
        for launch in self._launches:
            prepared = Variant(None, 0, launch.variant.is_clipped, launch.variant.is_regularized)
            variant = prepared if is_prepared else Variant(None)
            sum_squares(*self._operands(launch), held(launch.limits), variant=variant)

    def _update(self, is_dry: bool = False) -> None:
        require(held(self._passes))
        for launch in self._launches:
            state = tuple(map(held, launch.state))
            update(*self._operands(launch), state, int(is_dry), variant=launch.variant)

    def _operands(self, launch: _Launch) -> tuple[int, Tables]:
        segments, reports = self._segments[launch.tasks], self._reports[launch.tasks]
        tables = Tables(
            segments, reports, self._addresses, self._clipping, launch.numbers, self._passes
        )
        return len(segments), Tables(*map(held, tables))


def _layout(x: Tensor) -> object:
    return x.data_ptr(), x.shape, x.stride(), x.dtype


def _program(*drivers: Callable[[], None]) -> Program:
    with assembling() as assembly:
        for driver in drivers:
            driver()
    return Program(assembly, (), ())


def _completes(program: Program) -> bool:
    try:
        program()
    except Fault:
        return False
    return True
