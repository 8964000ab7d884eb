"""Any formula over tensors of any strides: element-wise ops, broadcasts, reductions and copies.

This file chooses the order of the loops and the kernel. The tasks depend on the sizes alone, and so
the sums are the same on any number of threads.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from dl4py.kernels.assembly import memoized
from dl4py.kernels.buffer import Buffer, empty, last, strides_for
from dl4py.kernels.columns import MOST_COLUMNS, Blocks, Matrices, evaluate_by_columns
from dl4py.kernels.formula import COPY, Formula, ScalarRule
from dl4py.kernels.machine import LANES
from dl4py.kernels.nests import Nest, Operand, compact, order_of, runs_of, spread
from dl4py.kernels.rows import Tasks, evaluate_abreast, evaluate_by_rows
from dl4py.kernels.transpose_copy import copy_short_rows, transpose

_SHORT_ROW = 2 * LANES
_MANY_ROWS = 256
_TINY_ROW = 4


def evaluate(
    formula: Formula,
    shape: Sequence[int],
    inputs: Sequence[Operand],
    outputs: Sequence[Buffer],
    along: Sequence[int] = (),
    sums: Sequence[Buffer] = (),
) -> None:
    """All buffers broadcast to `shape`, and no output may share memory with an input.

    The formula's reductions go `along` these axes, where the outputs that they make uniform have
    the size 1. Its last outputs are added up into `sums`, over the axes where those have size 1.
    Without `along` these are the same axes for all. With it they include it, or are all the others.
    """
    _evaluate((*inputs,), (*outputs,), (*sums,), formula=formula, shape=(*shape,), along=(*along,))


@memoized
def _evaluate(
    inputs: Sequence[Operand],
    outputs: Sequence[Buffer],
    sums: Sequence[Buffer],
    *,
    formula: Formula,
    shape: Sequence[int],
    along: Sequence[int],
) -> None:
    nest = Nest.of(shape, inputs, outputs, sums)
    leaders = nest.inputs if along or sums else nest.outputs
    order = [axis for axis in order_of(leaders, shape) if shape[axis] > 1]
    row, others = ([axis for axis in order if (axis in along) == side] for side in (True, False))
    is_copy = formula == COPY and order and not sums
    if is_copy and (_copied_in_squares(nest, order) or _copied_in_short_rows(nest, order)):
        return
    if row and _suits_lanes(nest, row, others, order[-1]):
        *outer, beside = nest.runs(others)
        with _rearranged(
            nest, [*(x for x in others if x not in beside), *row, *beside], row
        ) as nest:
            _abreast(formula, nest.over([*(outer or [[]]), row, beside]))
        return
    with _rearranged(nest, [*others, *row], row) as nest:
        if along:
            _by_rows(formula, nest.over([*(nest.runs(others) or [[]]), row]), is_whole=True)
        else:
            _without_rows(formula, nest, order)


def _is_transposed(x: Buffer, innermost: int) -> bool:
    return x.strides[innermost] > 1 and 1 in x.strides


def _copied_in_squares(nest: Nest, order: Sequence[int]) -> bool:
    [x], [out] = nest.inputs, nest.outputs
    if not isinstance(x, Buffer) or not _is_transposed(x, order[-1]) or out.strides[order[-1]] != 1:
        return False
    *outer, columns = nest.runs(order)
    outer.remove(rows := next(run for run in outer if x.strides.index(1) in run))
    transpose(*nest.over([*(outer or [[]]), rows, columns]).buffers)
    return True


def _copied_in_short_rows(nest: Nest, order: Sequence[int]) -> bool:
    """As a pixel shuffle's are. The innermost long axis is the one to loop over."""
    if [(x.dtype, x.strides[order[-1]]) for x in nest.buffers] != [("float32", 1)] * 2:
        return False
    *outer, columns = runs = nest.runs(order)
    *sizes, width = nest.over(runs).shape
    long = [run for run, size in zip(outer, sizes, strict=True) if size >= LANES]
    if width > _TINY_ROW or not long or len(outer) < 2:
        return False
    outer.remove(long[-1])
    copy_short_rows(*nest.over([*outer, long[-1], columns]).buffers)
    return True


def _suits_lanes(nest: Nest, row: Sequence[int], others: Sequence[int], innermost: int) -> bool:
    """Whether each lane had better take a row of its own."""
    if not others or any(x.strides[axis] for x in nest.sums for axis in row):
        return False
    length, width = (
        math.prod(nest.shape[n] for n in axes) for axes in (row, nest.runs(others)[-1])
    )
    return width >= LANES if innermost in others else length < _SHORT_ROW and width >= _MANY_ROWS


@contextmanager
def _rearranged(nest: Nest, order: Sequence[int], row: Sequence[int]) -> Iterator[Nest]:
    """On copies of the buffers that lie across this order, or in which the `row` is not one run."""
    units = [axis for axis in range(len(nest.shape)) if axis not in order]
    results = []

    def suitable(x: Buffer) -> Buffer:
        if not order or (len(runs_of([x], row)) < 2 and not _is_transposed(x, order[-1])):
            return x
        varies = any(x.strides[axis] for axis in row)
        sizes = [
            n if x.strides[at] or (varies and at in row) else 1 for at, n in enumerate(x.shape)
        ]
        # A formula takes integers and bools as floats anyway.
        own, twin = x.as_strided(sizes, x.strides), empty(*sizes, order=[*units, *order])
        if x in nest.inputs:
            copy(own, twin)
        else:
            results.append((twin, own))
        return spread(twin, nest.shape)

    yield nest.map(suitable)
    for twin, own in results:
        copy(twin, own)


def _abreast(formula: Formula, nest: Nest) -> None:
    *outer, _, width = nest.shape
    with _partial_sums(nest.sums, *outer, 1, width) as partial:
        outputs = [*nest.outputs, *(spread(x, nest.shape) for x in partial)]
        formula = formula.summing(range(len(nest.outputs), len(outputs)))
        evaluate_abreast(formula, nest.shape, nest.inputs, outputs)


def _without_rows(formula: Formula, nest: Nest, order: Sequence[int]) -> None:
    """The innermost run of axes serves as a row. Those that are summed come just before it."""
    *outer, inner = nest.runs(order) or [[]]
    axes = [axis for run in outer for axis in run]
    if nest.sums:
        axes.sort(key=lambda axis: not nest.sums[0].strides[axis])
    nest = nest.over([*(nest.runs(axes) or [[]]), inner])
    if _goes_by_columns(nest):
        _by_columns(formula, nest)
    else:
        _by_rows(formula, nest, is_whole=False)


def _by_rows(formula: Formula, nest: Nest, is_whole: bool) -> None:
    """A sum along the rows is one of their reductions. Others are made column by column."""
    outer = nest.shape[:-1]
    first = len(nest.outputs)
    down = {n: x for n, x in enumerate(nest.sums, first) if x.strides[-1]}
    totals = {n: x for n, x in enumerate(nest.sums, first) if not x.strides[-1]}
    formula = formula.summing(totals).giving([*range(first), *totals, *down])
    groups = compact(next(iter(down.values()))).shape[:-1] if down else [1]
    n = Tasks.of(nest.shape, math.prod(groups), is_whole=is_whole, sums=bool(down))
    with (
        _partial_sums([*totals.values()], *outer, n.spans) as row_sums,
        _column_sums([*down.values()], n.parts) as column_sums,
    ):
        outputs = [*nest.outputs, *(spread(x, x.shape) for x in row_sums)]
        evaluate_by_rows(formula, nest.shape, n, nest.inputs, outputs, column_sums)


def _goes_by_columns(nest: Nest) -> bool:
    """Whether rows share a vector, or are added up."""
    if nest.shape[-1] > MOST_COLUMNS or any(x.strides[-1] not in (0, 1) for x in nest.buffers):
        return False
    if nest.shape[-2] == 1 or not all(x.strides[-1] for x in (*nest.outputs, *nest.sums)):
        return False
    if nest.sums:
        return not nest.sums[0].strides[-2]
    return any(x.strides[-2:] == (0, 1) for x in nest.buffers)


def _by_columns(formula: Formula, nest: Nest) -> None:
    def described(x: Buffer) -> Matrices:
        *outer, down, across = x.strides
        return Matrices(x, tuple(outer) or (0,), down or None, not across)

    *counts, rows, columns = nest.shape
    n = Blocks.of(rows, columns)
    groups = math.prod(compact(nest.sums[0]).shape[:-1]) if nest.sums else 1
    inputs = [described(x) if isinstance(x, Buffer) else x for x in nest.inputs]
    outputs = [*map(described, nest.outputs)]
    with _column_sums(nest.sums, math.prod(counts) // groups * n.parts) as partial:
        evaluate_by_columns(formula, counts or [1], n, inputs, outputs, partial)


def _column_sums(sums: Sequence[Buffer], parts: int) -> AbstractContextManager[list[Buffer]]:
    """Buffers of [*groups, parts, columns]."""
    totals = [compact(x)[..., None, :] for x in sums]
    *groups, _, columns = totals[0].shape if totals else (1, 1)
    return _partial_sums(totals, *groups, parts, columns)


@contextmanager
def _partial_sums(sums: Sequence[Buffer], *shape: int) -> Iterator[list[Buffer]]:
    """Dense buffers for the tasks to write, which are then added up unless they are the sums."""
    totals = [*map(compact, sums)]
    partial = [x if x.shape == shape and x.is_dense() else empty(*shape) for x in totals]
    yield partial
    for x, total in zip(partial, totals, strict=True):
        if x is not total:
            add_up(x, total)


def mapped(rule: ScalarRule, *operands: Operand, out: Buffer | None = None) -> Buffer:
    """The rule on each element. It is compiled for each function object: pass no new lambda."""
    if out is None:
        shapes = [x.shape for x in operands if isinstance(x, Buffer)]
        rank = max(map(len, shapes))
        shape = [*map(max, zip(*((1,) * (rank - len(x)) + x for x in shapes), strict=True))]
        out = empty(*shape, order=order_of(operands, shape))
    evaluate(Formula.of(rule, len(operands)), out.shape, operands, [out])
    return out


def copy(x: Operand, out: Buffer) -> Buffer:
    """It broadcasts, and a number fills. For integers that can only be zero."""
    if "int" in out.dtype:
        source = _as_words(x.expand(*out.shape)) if isinstance(x, Buffer) else 0.0
        evaluate(COPY, (target := _as_words(out)).shape, [source], [target])
    else:
        evaluate(COPY, out.shape, [x], [out])
    return out


def _as_words(x: Buffer) -> Buffer:
    """Integers' bits as floats, which a copy leaves as they are."""
    words = 2 if x.dtype == "int64" else 1
    strides = *(stride * words for stride in x.strides), 1
    return Buffer(x.storage, "float32", (*x.shape, words), strides, x.offset * words)


def add_up(x: Buffer, out: Buffer) -> Buffer:
    """The sums of `x` over the axes that `out` lacks, or where it has the size 1."""
    if x.size == out.size:
        copy(x, out.view(*x.shape))
    else:
        evaluate(COPY, x.shape, [x], [], sums=[out])
    return out


def dense(x: Buffer, order: Sequence[int] | None = None) -> Buffer:
    """`x` without gaps, in this memory order or row-major. It is copied only if it is not so."""
    if x.is_dense(order):
        return x.as_strided(x.shape, strides_for(x.shape, order))
    return copy(x, empty(*x.shape, order=order, dtype=x.dtype))


def channels_last(x: Buffer) -> Buffer:
    return dense(x, last(1, x.ndim))


def reshaped(x: Buffer, *shape: int) -> Buffer:
    return x.viewed(*shape) or dense(x).view(*shape)
