"""A formula over matrices, where it reads vectors that all rows share or sums the columns.

That is most work on channels-last images. The kernel goes down a few rows for each vector of
columns, so the shared values and the sums stay in registers, and short rows cost no more than long.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.formula import Formula, Reduction
from dl4py.kernels.language import (
    TOGETHER,
    Int,
    Lanes,
    Pointer,
    Vec,
    accumulator,
    choose,
    clear,
    first_lanes,
    in_turn,
    least,
    loop,
    most,
)
from dl4py.kernels.machine import LANES
from dl4py.kernels.tiles import ceil_div, even_share, padded

MOST_COLUMNS = 2048
_BLOCK_FLOATS = 512
_AHEAD_FLOATS = 1024
_TASK_FLOATS = 32 * 1024
_TASK_ROWS = 64


class Matrices(NamedTuple):
    """An operand, as a stack of matrices whose columns are neighbours in memory."""

    start: Any
    outer: tuple[Any, ...]
    """The strides of the axes that count the matrices."""
    stride: Any
    """None if one row stands for all."""
    is_uniform: bool
    """Whether one column stands for all."""

    def load(self, row: Pointer, at: Lanes) -> Vec:
        return row.broadcast() if self.is_uniform else at.load(row)

    def at(self, indices: Sequence[Int], row: Int) -> "Matrices":
        offsets = (index * stride for index, stride in zip(indices, self.outer, strict=True))
        start = self.start + sum(offsets, 0 if self.stride is None else row * self.stride)
        return self._replace(start=start)


@all_ints
class Blocks(NamedTuple):
    """A task takes a `share` of one matrix's rows, a `block` at a time."""

    rows: int
    columns: int
    share: int
    block: int

    @classmethod
    def of(cls, rows: int, columns: int) -> "Blocks":
        block = max(_BLOCK_FLOATS // padded(columns, LANES) // TOGETHER, 1) * TOGETHER
        share = even_share(rows, max(_TASK_FLOATS // max(columns, LANES), _TASK_ROWS))
        return cls(rows, columns, padded(share, TOGETHER), block)

    @property
    def parts(self) -> int:
        return ceil_div(self.rows, self.share)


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
    is_narrow: bool,
) -> None:
    matrix, part = task.split(n.parts)
    indices, first = [matrix], part * n.share
    for size in reversed(sizes):
        indices[:1] = indices[0].split(size)
    sources: list[Any] = [x if isinstance(x, Vec) else x.at(indices, first) for x in inputs]
    targets = [x.at(indices, first) for x in outputs]
    own_sums, count = [x + task * n.columns for x in sums], least(n.rows - first, n.share)
    for x in own_sums:
        clear(x, n.columns)

    ahead = n.block + _AHEAD_FLOATS // n.columns

    def address(x: Matrices, row: Int) -> Pointer:
        """A later block is prefetched meanwhile, from start to end unless its rows have gaps."""
        is_dense = x.stride.equals(n.columns)
        pace = choose(n.columns < x.stride, 1, n.block), choose(is_dense, LANES, x.stride)
        (x.start + ((top + ahead) * x.stride + column * pace[0] + (row - top) * pace[1])).prefetch()
        found: Pointer = x.start + row * x.stride
        return found

    def evaluate(row: Int, at: Lanes, known: dict[int, Vec]) -> list[Vec]:
        def load(number: int) -> Vec:
            x: Matrices = sources[number]
            return x.load(address(x, row), at)

        values = [formula.value(number, known, load) for number in formula.outputs]
        for target, value in zip(targets, values, strict=False):
            at.store(address(target, row), value)
        return values[len(targets) :]

    for top in loop(count, step=n.block):
        bottom = least(top + n.block, count)
        whole = bottom - bottom % TOGETHER
        for column in loop(n.columns, step=LANES):
            # The last vector overlaps the one before, which spares it a mask.
            start = most(least(column, n.columns - LANES), 0)
            at = Lanes(start, first_lanes(n.columns) if is_narrow else None)
            shared, totals = _shared(formula, sources, at), [accumulator() for _ in sums]
            for begin, end, step in (top, whole, TOGETHER), (whole, bottom, 1):
                for row in loop(end, start=begin, step=step):
                    found = [evaluate(row + k, at, dict(shared)) for k in in_turn(step)]
                    for total, *summands in zip(totals, *found, strict=True):
                        total.value += functools.reduce(operator.add, summands)
            for x, total in zip(own_sums, totals, strict=True):
                at.add(x, choose(first_lanes(column - start), 0, total.value))


def _shared(formula: Formula, inputs: Sequence[Matrices | Vec], at: Lanes) -> dict[int, Vec]:
    """The values that are the same in all rows."""
    known = {
        number: x if isinstance(x, Vec) else x.load(x.start, at)
        for number, x in enumerate(inputs)
        if isinstance(x, Vec) or x.stride is None
    }
    for number, (rule, operands) in enumerate(formula.terms, formula.inputs):
        if not isinstance(rule, Reduction) and all(n in known for n in operands):
            known[number] = rule(*(known[n] for n in operands))
    return known


def evaluate_by_columns(
    formula: Formula,
    counts: Sequence[int],
    n: Blocks,
    inputs: Sequence[Matrices | float],
    outputs: Sequence[Matrices],
    sums: Sequence[Any],
) -> None:
    """`counts` are the sizes of the outer axes. Each of the `sums` is [*counts, parts, columns]."""
    operands = tuple(inputs), tuple(outputs), tuple(sums), tuple(counts[1:]), n
    _columns(math.prod(counts) * n.parts, *operands, formula=formula, is_narrow=n.columns < LANES)
