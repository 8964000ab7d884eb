"""A formula over matrices, where it reads vectors that all rows share or sums the columns.

That is most work on channels-last images. The kernel takes a few rows at once, which share their
loads of those vectors and their updates of the sums. So short rows cost no more than long ones.
"""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dl4py.kernels.buffer import Buffer
from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.formula import Formula
from dl4py.kernels.language import (
    TOGETHER,
    Int,
    Lanes,
    Pointer,
    Vec,
    clear,
    first_lanes,
    in_turn,
    least,
    loop,
    scratch,
)
from dl4py.kernels.machine import LANES
from dl4py.kernels.rows import unraveled
from dl4py.kernels.streaming import is_worth_streaming
from dl4py.kernels.tiles import ceil_div, even_share, padded

MOST_COLUMNS = 2048
_TASK_FLOATS = 32 * 1024
_TASK_ROWS = 64, 1024  # the fewest, and the most that keep a float32 sum accurate
_AHEAD_FLOATS = 1024


class Matrices(NamedTuple):
    """An operand, as a stack of matrices whose columns are neighbours in memory."""

    start: Any
    outer: tuple[Any, ...]
    """The strides of the axes that count the matrices."""
    stride: Any
    """None if one row stands for all."""
    is_uniform: bool
    """Whether one column stands for all."""


@all_ints
class Blocks(NamedTuple):
    """A task takes a `share` of one matrix's rows."""

    rows: int
    columns: int
    share: int

    @classmethod
    def of(cls, rows: int, columns: int) -> "Blocks":
        most = min(max(_TASK_FLOATS // columns, _TASK_ROWS[0]), _TASK_ROWS[1])
        return cls(rows, columns, padded(even_share(rows, most), TOGETHER))

    @property
    def parts(self) -> int:
        return ceil_div(self.rows, self.share)


class _Operand:
    """A task's part of a matrix. Without gaps, all operands share their address arithmetic."""

    def __init__(self, x: Matrices, has_gaps: bool, indices: Sequence[Int], columns: Int) -> None:
        self.is_shared, self._is_uniform, self._has_gaps = x.stride is None, x.is_uniform, has_gaps
        self._stride, self._columns = x.stride if has_gaps else columns, columns
        self._start: Pointer = x.start + sum(map(operator.mul, indices, x.outer))

    def row(self, top: Int, k: int) -> Pointer:
        return (
            self._start if self.is_shared else self._start + top * self._stride + k * self._stride
        )

    def load(self, top: Int, k: int, at: Lanes) -> Vec:
        return self.row(top, k).broadcast() if self._is_uniform else at.load(self.row(top, k))

    def prefetch(self, top: Int, k: int, column: Int) -> None:
        """Of later rows, and from start to end if they allow it, which memory serves best."""
        if self._has_gaps:
            (self.row(top + 2 * TOGETHER, k) + column).prefetch()
        elif not self.is_shared:
            ahead = (self._columns + column) * TOGETHER + _AHEAD_FLOATS
            (self.row(top, 0) + ahead + k * LANES).prefetch()


@Kernel
def _columns(
    task: Int,
    inputs: Sequence[Matrices | Vec],
    outputs: Sequence[Matrices],
    sums: Sequence[Pointer],
    sizes: Sequence[int],
    n: Any,
    *,
    formula: Formula,
    gaps: Sequence[bool],
    is_narrow: bool,
    is_streamed: bool,
) -> None:
    matrix, part = task.split(n.parts)
    first, indices = part * n.share, unraveled(matrix, sizes)
    operands: list[Any] = [
        x if isinstance(x, Vec) else _Operand(x, has_gaps, indices, n.columns)
        for x, has_gaps in zip((*inputs, *outputs), gaps, strict=True)
    ]
    sources, targets = operands[: len(inputs)], operands[len(inputs) :]
    fetched = [x for x in (sources if is_streamed else operands) if not isinstance(x, Vec)]
    totals = [scratch(MOST_COLUMNS) for _ in sums]
    for total in totals:
        clear(total, padded(n.columns, LANES))

    def vectors() -> Iterator[tuple[Int, Lanes]]:
        """The last overlaps the one before, which spares it a mask."""
        if is_narrow:
            yield Int("0"), Lanes(Int("0"), first_lanes(n.columns))
        else:
            for column in loop(n.columns, step=LANES):
                yield column, Lanes(least(column, n.columns - LANES), None)

    def evaluate(top: Int, k: int, column: Int, at: Lanes) -> list[Vec]:
        for x in fetched:
            x.prefetch(top, k, column)
        values = formula([x if isinstance(x, Vec) else x.load(top, k, at) for x in sources])
        for target, value in zip(targets, values, strict=False):
            at.store(target.row(top, k), value, streamed=is_streamed)
        return values[len(targets) :]

    end = least(first + n.share, n.rows)
    whole = end - end % TOGETHER
    for start, stop, step in (first, whole, TOGETHER), (whole, end, 1):
        for top in loop(stop, start=start, step=step):
            for column, at in vectors():
                found = [evaluate(top, k, column, at) for k in in_turn(step)]
                for total, *summands in zip(totals, *found, strict=True):
                    Lanes(column, None).add(total, functools.reduce(operator.add, summands))
    for column, at in vectors() if sums else ():
        for total, out in zip(totals, sums, strict=True):
            at.store(out + task * n.columns, (total + column).load())


def evaluate_by_columns(
    formula: Formula,
    counts: Sequence[int],
    n: Blocks,
    inputs: Sequence[Matrices | float],
    outputs: Sequence[Matrices],
    sums: Sequence[Buffer],
) -> None:
    """`counts` are the sizes of the outer axes. Each of the `sums` is [*counts, parts, columns]."""
    strides = (x.stride if isinstance(x, Matrices) else None for x in (*inputs, *outputs))
    _columns(
        math.prod(counts) * n.parts,
        *(tuple(inputs), tuple(outputs), tuple(sums), tuple(counts[1:]), n),
        formula=formula,
        gaps=tuple(stride not in (None, n.columns) for stride in strides),
        is_narrow=n.columns < LANES,
        is_streamed=is_worth_streaming([x.start for x in outputs], n.columns),
    )
