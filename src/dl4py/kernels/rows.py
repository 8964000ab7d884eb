"""A formula row by row, along each row once for every reduction that waits for another.

A row is still in the cache then, so nothing between the inputs and the outputs is stored. Rows that
are short, or strided in memory, go `abreast`: each lane of a vector has a row of its own.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from typing import Any, NamedTuple

from dl4py.kernels.buffer import Buffer
from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.formula import Formula, Reduction
from dl4py.kernels.language import (
    TOGETHER,
    Int,
    Lanes,
    Pointer,
    Register,
    Vec,
    choose,
    clear,
    first_lanes,
    floats,
    in_turn,
    lanes,
    least,
    loop,
    overlapping_lanes,
)
from dl4py.kernels.machine import LANES
from dl4py.kernels.tiles import ceil_div, even_share, padded

_TASK_ELEMENTS = 16 * 1024
_SUMMED_ROWS = 64, 512  # the fewest and the most that one task adds to its own sums
_BLOCK = 64  # so many vectors are summed on their own, which keeps float32 accurate


class _Stride(Enum):
    """The strides that a kernel is compiled for. Any other is an operand."""

    ZERO = 0
    ONE = 1


def _stride(n: int) -> _Stride | int:
    return _Stride(n) if n in (0, 1) else n


class _Operand(NamedTuple):
    start: Any
    outer: tuple[Any, ...]
    """The strides of the axes that count the rows, and last that of the spans."""
    step: Any
    """The stride along a row."""
    lane: Any
    """The stride from lane to lane."""

    @property
    def is_uniform(self) -> bool:
        return self.step is _Stride.ZERO

    def at(self, indices: Sequence[Int]) -> "_Operand":
        return self._replace(start=self.start + sum(map(operator.mul, indices, self.outer)))

    def address(self, at: Lanes) -> Pointer:
        step = self.step.value if isinstance(self.step, _Stride) else self.step
        found: Pointer = self.start + at.start * step
        return found

    def load(self, at: Lanes) -> Vec:
        if self.lane is _Stride.ZERO:
            return self.address(at).broadcast()
        return self.address(at).load(at.mask, None if self.lane is _Stride.ONE else self.lane)

    def store(self, at: Lanes, value: Vec) -> None:
        if self.lane is _Stride.ZERO:
            self.address(at).store_first(value)
        else:
            self.address(at).store(value, at.mask, None if self.lane is _Stride.ONE else self.lane)


@all_ints
class Tasks(NamedTuple):
    """Each takes a `share` of the rows of one group, and a `span` of their columns."""

    groups: int
    rows: int
    share: int
    columns: int
    span: int

    @classmethod
    def of(cls, shape: Sequence[int], groups: int, *, is_whole: bool, sums: bool) -> "Tasks":
        """If `is_whole`, a row is not cut. With `sums`, tasks take enough rows to leave few."""
        rows, columns = math.prod(shape[:-1]) // groups, shape[-1]
        most = _TASK_ELEMENTS // (8 if sums else 1)
        span = columns if is_whole else padded(even_share(columns, most), LANES)
        share = _TASK_ELEMENTS // span
        share = min(max(share, _SUMMED_ROWS[0]), _SUMMED_ROWS[1]) if sums else share
        return cls(groups, rows, even_share(rows, share), columns, span)

    @property
    def parts(self) -> int:
        return ceil_div(self.rows, self.share)

    @property
    def spans(self) -> int:
        return ceil_div(self.columns, self.span)


def evaluate_by_rows(
    formula: Formula,
    shape: Sequence[int],
    n: Tasks,
    inputs: Sequence[Buffer | float],
    outputs: Sequence[Buffer],
    sums: Sequence[Buffer],
) -> None:
    """A row is the last axis. Each of the `sums` is dense, with a row for each group and part.

    An output whose last axis is not a row's length has one element for each span.
    """

    def described(x: Buffer) -> _Operand:
        *outer, last = x.strides
        step, to_span = (last, last * n.span) if x.shape[-1] == n.columns else (0, last)
        return _Operand(x, (*outer, to_span), _stride(step), _stride(step))

    operands = _described(described, inputs), _described(described, outputs), tuple(sums)
    _rows(n.groups * n.parts * n.spans, *operands, tuple(shape[1:-1]), n, formula=formula)


@Kernel
def _rows(
    task: Int,
    inputs: Sequence[_Operand | Vec],
    outputs: Sequence[_Operand],
    sums: Sequence[Pointer],
    sizes: Sequence[int],
    n: Any,
    *,
    formula: Formula,
) -> None:
    task, span = task.split(n.spans)
    group, part = task.split(n.parts)
    column, first = span * n.span, group * n.rows + part * n.share
    length = least(n.columns - column, n.span)
    own_sums = [x + (task * n.columns + column) for x in sums]
    for x in own_sums:
        clear(x, length)
    for row in loop(first + least(n.rows - part * n.share, n.share), start=first):
        _Row(formula, inputs, [*unraveled(row, sizes), span], length).write(outputs, own_sums)


def evaluate_abreast(
    formula: Formula,
    shape: Sequence[int],
    inputs: Sequence[Buffer | float],
    outputs: Sequence[Buffer],
) -> None:
    """A row is the last axis but one. The last has at least LANES elements."""

    def described(x: Buffer) -> _Operand:
        *outer, step, lane = x.strides
        return _Operand(x, (*outer, lane), step or _Stride.ZERO, _stride(lane))

    *outer, length, width = shape
    share = padded(even_share(width, max(_TASK_ELEMENTS // length, TOGETHER * LANES)), LANES)
    operands = _described(described, inputs), _described(described, outputs), tuple(outer[1:])
    tasks = math.prod(outer) * ceil_div(width, share)
    _abreast(tasks, *operands, length, width, share, formula=formula)


@Kernel
def _abreast(
    task: Int,
    inputs: Sequence[_Operand | Vec],
    outputs: Sequence[_Operand],
    sizes: Sequence[int],
    length: Int,
    width: Any,
    share: Any,
    *,
    formula: Formula,
) -> None:
    matrix, part = task.split(ceil_div(width, share))
    indices, first = unraveled(matrix, sizes), part * share
    for lane in loop(least(first + share, width), start=first, step=LANES):
        # The last vector overlaps the one before, which spares it a mask.
        at = [*indices, least(lane, width - LANES)]
        _RowsAbreast(formula, inputs, at, length).write(outputs, ())


def _described(
    describe: Callable[[Buffer], _Operand], operands: Iterable[Buffer | float]
) -> tuple[_Operand | float, ...]:
    return tuple(describe(x) if isinstance(x, Buffer) else x for x in operands)


def unraveled(number: Int, sizes: Sequence[int]) -> list[Int]:
    """An index for each axis, from the `sizes` of all but the first."""
    indices = [number]
    for size in reversed(sizes):
        indices[:1] = indices[0].split(size)
    return indices


class _Row:
    """Writes the code for one row."""

    pace = LANES
    """How far along the row one vector goes."""

    def __init__(
        self, formula: Formula, inputs: Sequence[Any], indices: Sequence[Int], length: Int
    ) -> None:
        self._formula, self._indices, self._length = formula, indices, length
        self._inputs: list[Any] = [x if isinstance(x, Vec) else x.at(indices) for x in inputs]
        self._uniform = {
            number: x if isinstance(x, Vec) else x.load(_FIRST)
            for number, x in enumerate(self._inputs)
            if isinstance(x, Vec) or x.is_uniform
        }
        """The values that are the same all along the row."""

    def write(self, outputs: Sequence[_Operand], sums: Sequence[Pointer]) -> None:
        formula, uniform = self._formula, self._uniform
        for terms in formula.stages:
            if reductions := {n: term for n, term in terms if isinstance(term.rule, Reduction)}:
                self._reduce(reductions)
            for number, (_, operands) in terms:
                if all(n in uniform for n in operands):
                    formula.value(number, uniform, uniform.__getitem__)
        stored = [(n, x.at(self._indices)) for n, x in zip(formula.outputs, outputs, strict=False)]
        for number, out in stored:
            if out.is_uniform:
                out.store(_FIRST, uniform[number])
        stored = [(number, out) for number, out in stored if not out.is_uniform]
        summed = [*zip(formula.outputs[len(outputs) :], sums, strict=True)]
        for at in self._last_pass(may_overlap=not sums) if stored or summed else ():
            value = self._evaluator(at)
            for number, out in stored:
                out.store(at, value(number))
            for number, total in summed:
                at.add(total, value(number))

    def _reduce(self, reductions: dict[int, Any]) -> None:
        terms, block = [*reductions.values()], _BLOCK * self.pace
        totals = [Register(floats(kind.value)) for kind, _ in terms]
        for start in loop(self._length, step=block):
            parts = [Register(floats(kind.value)) for kind, _ in terms]
            for places in self._groups(start, least(start + block, self._length)):
                found = [self._summands(terms, at) for at in places]
                for part, (kind, _), *values in zip(parts, terms, *found, strict=True):
                    part.value = kind.join(part.value, kind.of(values))
            for total, part, (kind, _) in zip(totals, parts, terms, strict=True):
                total.value = kind.join(total.value, part.value)
        for number, total, (kind, _) in zip(reductions, totals, terms, strict=True):
            self._uniform[number] = self._across_lanes(kind, total.value)

    def _summands(self, terms: Sequence[Any], at: Lanes) -> list[Vec]:
        value = self._evaluator(at)
        found = ((value(operand), floats(kind.value)) for kind, [operand] in terms)
        return [x if at.mask is None else choose(at.mask, x, neutral) for x, neutral in found]

    def _evaluator(self, at: Lanes) -> Callable[[int], Vec]:
        known = dict(self._uniform)
        return lambda number: self._formula.value(number, known, lambda n: self._inputs[n].load(at))

    def _groups(self, start: Int, stop: Int) -> Iterator[Iterable[Lanes]]:
        """Several vectors at once, so that no addition waits for the one before."""
        whole = stop - (stop - start) % (TOGETHER * self.pace)
        for first in loop(whole, start=start, step=TOGETHER * self.pace):
            yield (Lanes(first + n * self.pace, None) for n in in_turn(TOGETHER))
        for first in loop(stop, start=whole, step=self.pace):
            yield [Lanes(first, first_lanes(stop - first) if self.pace > 1 else None)]

    def _last_pass(self, may_overlap: bool) -> Iterator[Lanes]:
        if may_overlap:
            return overlapping_lanes(self._length, interleaved=self._formula.is_costly)
        return lanes(self._length)

    def _across_lanes(self, kind: Reduction, x: Vec) -> Vec:
        return kind.across_lanes(x)


class _RowsAbreast(_Row):
    pace = 1

    def _last_pass(self, may_overlap: bool) -> Iterator[Lanes]:
        return (at for places in self._groups(_FIRST.start, self._length) for at in places)

    def _across_lanes(self, kind: Reduction, x: Vec) -> Vec:
        return x


_FIRST = Lanes(Int("0"), None)
