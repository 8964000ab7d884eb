"""One kernel for any formula over tensors of any strides: element-wise ops, broadcasts, reductions.

It goes through rows, and along each row once for every reduction that waits for another. A row is
still in the cache then, so nothing between the inputs and the outputs is stored. The tasks depend
on the sizes alone, and so the sums are the same on any number of threads.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import Any, NamedTuple

from dl4py.kernels.buffer import Buffer, empty, last, strides_for
from dl4py.kernels.columns import MOST_COLUMNS, Blocks, Matrices, evaluate_by_columns
from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.formula import COPY, Formula, Reduction, ScalarRule, Term
from dl4py.kernels.language import (
    Int,
    Lanes,
    Pointer,
    Register,
    Vec,
    choose,
    clear,
    floats,
    lanes,
    least,
    loop,
    overlapping_lanes,
)
from dl4py.kernels.machine import LANES
from dl4py.kernels.tiles import ceil_div, even_share, padded

Operand = Buffer | float
Runs = list[list[int]]
"""A size and then each buffer's stride, for each run of axes that all can step through."""

_TASK_ELEMENTS = 16 * 1024
_BLOCK = 1024  # so many are summed on their own, which keeps float32 accurate
_SUMMED_ROWS = 64, 512  # the fewest and the most that one task adds to its own sums


class _Access(Enum):
    SAME = 0
    """One element for the whole row."""
    DENSE = 1
    STRIDED = 2


class _Strided(NamedTuple):
    start: Any
    outer: tuple[Any, ...]
    inner: Any
    access: _Access

    def at(self, indices: Sequence[Int], column: Int) -> "_Strided":
        offset = column * self.inner
        for index, stride in zip(indices, self.outer, strict=True):
            offset += index * stride
        return self._replace(start=self.start + offset)

    def load(self, at: Lanes) -> Vec:
        start: Pointer = self.start
        if self.access is _Access.DENSE:
            return at.load(start)
        return (start + at.start * self.inner).load(at.mask, self.inner)

    def store(self, at: Lanes, value: Vec) -> None:
        if self.access is _Access.DENSE:
            at.store(self.start, value)
        else:
            (self.start + at.start * self.inner).store(value, at.mask, self.inner)


@all_ints
class _Tasks(NamedTuple):
    """Each takes a `share` of the rows of one group, and a `span` of their columns."""

    groups: int
    rows: int
    share: int
    columns: int
    span: int

    @property
    def parts(self) -> int:
        return ceil_div(self.rows, self.share)


@Kernel
def _loop(
    task: Int,
    inputs: Sequence[_Strided | Vec],
    outputs: Sequence[_Strided],
    sums: Sequence[Pointer],
    sizes: Sequence[int],
    n: _Tasks,
    *,
    formula: Formula,
) -> None:
    task, span = task.split(ceil_div(n.columns, n.span))
    group, part = task.split(n.parts)
    column, first = span * n.span, group * n.rows + part * n.share
    length = least(n.columns - column, n.span)
    own_sums = [x + (task * n.columns + column) for x in sums]
    for x in own_sums:
        clear(x, length)
    for row in loop(first + least(n.rows - part * n.share, n.share), start=first):
        indices = [row]
        for size in reversed(sizes):
            indices[:1] = indices[0].split(size)
        sources = [x if isinstance(x, Vec) else x.at(indices, column) for x in inputs]
        _Row(formula, sources, length).write([x.at(indices, column) for x in outputs], own_sums)


class _Row:
    """Writes the code for one row."""

    def __init__(self, formula: Formula, inputs: Sequence[_Strided | Vec], length: Int) -> None:
        self._formula, self._inputs, self._length = formula, inputs, length
        self._uniform: dict[int, Vec] = {}
        """The values that are the same all along the row."""
        for number, x in enumerate(inputs):
            if isinstance(x, Vec) or x.access is _Access.SAME:
                self._uniform[number] = x if isinstance(x, Vec) else x.start.broadcast()
        self._passes = [0] * formula.inputs
        """For each value, after how many passes along the row it can be computed."""
        for rule, operands in formula.terms:
            latest = max(self._passes[n] for n in operands)
            self._passes.append(latest + isinstance(rule, Reduction))

    def write(self, outputs: Sequence[_Strided], sums: Sequence[Pointer]) -> None:
        numbered = [*enumerate(self._formula.terms, self._formula.inputs)]
        for done in range(max(self._passes) + 1):
            now = [(n, *term) for n, term in numbered if self._passes[n] == done]
            if reductions := [(n, x, at[0]) for n, x, at in now if isinstance(x, Reduction)]:
                self._reduce(reductions)
            for number, rule, operands in now:
                if not isinstance(rule, Reduction) and all(n in self._uniform for n in operands):
                    self._uniform[number] = rule(*(self._uniform[n] for n in operands))
        stored = [*zip(self._formula.outputs, outputs, strict=False)]
        summed = [*zip(self._formula.outputs[len(outputs) :], sums, strict=True)]
        for number, out in stored:
            if out.access is _Access.SAME:
                out.start.store_first(self._uniform[number])
        stored = [(number, out) for number, out in stored if out.access is not _Access.SAME]
        if stored or summed:
            for at in self._lanes(may_overlap=not summed):
                value = self._evaluator(at)
                for number, out in stored:
                    out.store(at, value(number))
                for number, total in summed:
                    at.add(total, value(number))

    def _lanes(self, may_overlap: bool) -> Iterator[Lanes]:
        if may_overlap:
            return overlapping_lanes(self._length, interleaved=self._formula.is_costly)
        return lanes(self._length)

    def _evaluator(self, at: Lanes) -> Callable[[int], Vec]:
        known, inputs = dict(self._uniform), list[Any](self._inputs)
        return lambda number: self._formula.value(number, known, lambda n: inputs[n].load(at))

    def _reduce(self, reductions: Sequence[tuple[int, Reduction, int]]) -> None:
        totals = [Register(floats(kind.value)) for _, kind, _ in reductions]
        for start in loop(self._length, step=_BLOCK):
            parts = [Register(floats(kind.value)) for _, kind, _ in reductions]
            for at in lanes(least(self._length - start, _BLOCK)):
                value = self._evaluator(Lanes(at.start + start, at.mask))
                for part, (_, kind, operand) in zip(parts, reductions, strict=True):
                    x = value(operand)
                    x = x if at.mask is None else choose(at.mask, x, floats(kind.value))
                    part.value = kind.join(part.value, x)
            for total, part, (_, kind, _) in zip(totals, parts, reductions, strict=True):
                total.value = kind.join(total.value, part.value)
        for total, (number, kind, _) in zip(totals, reductions, strict=True):
            self._uniform[number] = kind.across_lanes(total.value)


def order_of(operands: Sequence[Operand], shape: Sequence[int]) -> tuple[int, ...]:
    """The memory order of the operand that is broadcast least."""
    tensors = [x.expand(*shape) for x in operands if isinstance(x, Buffer)]

    def real_size(x: Buffer) -> int:
        return math.prod(n for n, stride in zip(shape, x.strides, strict=True) if stride)

    largest = max(tensors, key=real_size, default=None)
    is_whole = largest and real_size(largest) == math.prod(shape)
    return largest.order if largest and is_whole else tuple(range(len(shape)))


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
    the size 1. Its last outputs are added up into `sums`, over the axes where those have the size 1.
    With both, those must be all the other axes.
    """
    buffers = [x for x in (*inputs, *outputs) if isinstance(x, Buffer)]
    order = order_of([*(() if along or sums else outputs), *inputs], shape)
    order = tuple(axis for axis in order if shape[axis] > 1)
    strides = [x.expand(*shape).strides for x in (*buffers, *sums)]
    summed = [axis for axis in order if sums and not strides[-1][axis]]
    if sums and not along and (not order or order[-1] in summed or not summed):
        # Along the innermost axis, a sum is a row's reduction.
        first, count = formula.inputs + len(formula.terms), len(outputs)
        ends = formula.outputs[count:]
        terms = formula.terms + tuple(Term(Reduction.SUM, (number,)) for number in ends)
        formula = Formula(
            formula.inputs, terms, (*formula.outputs[:count], *range(first, first + len(ends)))
        )
        return evaluate(formula, shape, inputs, [*outputs, *sums], summed or [-1])

    def merged(axes: Sequence[int]) -> Runs:
        runs: Runs = []
        for axis in axes:
            size, steps = shape[axis], [x[axis] for x in strides]
            if runs and runs[-1][1:] == [step * size for step in steps]:
                size *= runs.pop()[0]
            runs.append([size, *steps])
        return runs

    kept = merged([axis for axis in order if axis not in summed and axis not in along])
    if along:
        *scattered, inner = merged([x for x in order if x in along]) or [[1, *[0] * len(strides)]]
        if scattered:
            return _evaluate_gathered(formula, shape, inputs, outputs, along, sums)
    else:
        kept = kept or [[1] * (1 + len(strides))]
        if _goes_by_columns(runs := [*kept[:-1], *merged(summed), kept[-1]], outputs, sums):
            return _by_columns(formula, runs, len(kept) - 1, inputs, outputs, sums)
        is_short = kept[-1][0] < LANES // 4 and not sums
        inner = kept.pop(kept.index(max(kept)) if is_short else -1)
    outer = kept + merged(summed) or [[1] * (1 + len(strides))]
    columns, rows = inner[0], math.prod(run[0] for run in outer)
    groups = math.prod(run[0] for run in kept) if sums else 1
    span = (
        columns
        if along
        else padded(even_share(columns, _TASK_ELEMENTS // (8 if sums else 1)), LANES)
    )
    share = max(_TASK_ELEMENTS // span, 1)
    share = min(max(share, _SUMMED_ROWS[0]), _SUMMED_ROWS[1]) if sums else share
    n = _Tasks(groups, rows // groups, even_share(rows // groups, share), columns, span)

    described = iter(
        _Strided(x, tuple(run[at] for run in outer), inner[at], _access(inner[at]))
        for at, x in enumerate(buffers, 1)
    )
    sources = tuple(next(described) if isinstance(x, Buffer) else x for x in inputs)
    with _partial_sums(sums, [*kept, inner], n.parts) as partial:
        operands = sources, tuple(described), partial, tuple(run[0] for run in outer[1:]), n
        _loop(groups * n.parts * ceil_div(columns, span), *operands, formula=formula)
    return None


@contextmanager
def _partial_sums(sums: Sequence[Buffer], kept: Runs, parts: int) -> Iterator[tuple[Buffer, ...]]:
    """Buffers of [*groups, parts, columns] for tasks to write, which are then added up."""
    *groups, columns = kept
    layouts = [
        x.as_strided([run[0] for run in kept], [run[at] for run in kept])[..., None, :]
        for at, x in enumerate(sums, len(columns) - len(sums))
    ]
    if parts == 1 and all(x.is_dense() for x in layouts):
        yield tuple(layouts)
    else:
        yield (
            partial := tuple(empty(*(run[0] for run in groups), parts, columns[0]) for _ in sums)
        )
        for x, total in zip(partial, layouts, strict=True):
            add_up(x, total)


def _goes_by_columns(runs: Runs, outputs: Sequence[Buffer], sums: Sequence[Buffer]) -> bool:
    if len(runs) < 2:
        return False
    (_, *down), (columns, *across) = runs[-2:]
    written = across[len(across) - len(outputs) - len(sums) :][: len(outputs)]
    fits = columns <= MOST_COLUMNS and {*across} <= {0, 1} and all(written)
    return fits and bool(sums or (0, 1) in zip(down, across, strict=True))


def _by_columns(
    formula: Formula,
    runs: Runs,
    groups: int,
    inputs: Sequence[Operand],
    outputs: Sequence[Buffer],
    sums: Sequence[Buffer],
) -> None:
    """The sums keep the last run of axes, and the first so many `groups`."""
    *outer, rows, columns = runs
    described = iter(
        Matrices(x, tuple(run[at] for run in outer) or (0,), rows[at] or None, not columns[at])
        for at, x in enumerate((x for x in (*inputs, *outputs) if isinstance(x, Buffer)), 1)
    )
    sources = [next(described) if isinstance(x, Buffer) else x for x in inputs]
    counts, n = [run[0] for run in outer] or [1], Blocks.of(rows[0], columns[0])
    parts = math.prod(counts[groups:]) * n.parts
    with _partial_sums(sums, [*outer[:groups], columns], parts) as partial:
        evaluate_by_columns(formula, counts, n, sources, [*described], partial)


def _access(stride: int) -> _Access:
    return _Access(stride) if stride in (0, 1) else _Access.STRIDED


def _evaluate_gathered(
    formula: Formula,
    shape: Sequence[int],
    inputs: Sequence[Operand],
    outputs: Sequence[Buffer],
    along: Sequence[int],
    sums: Sequence[Buffer],
) -> None:
    """For reduced axes that make no one row in memory: on copies in which they do."""
    rank = len(shape)
    order = [*(axis for axis in range(rank) if axis not in along), *sorted(along)]

    def row_shape(x: Buffer) -> list[int]:
        own = [*[1] * (rank - x.ndim), *x.shape]
        varies = any(own[axis] > 1 for axis in along)
        return [shape[axis] if varies and axis in along else n for axis, n in enumerate(own)]

    def gathered(x: Buffer) -> Buffer:
        x = x.expand(*row_shape(x))
        # A formula takes integers as floats anyway.
        return x if x.is_dense(order) else copy(x, empty(*x.shape, order=order))

    def target(x: Buffer) -> Buffer:
        return x if x.is_dense(order) else empty(*x.shape, order=order, dtype=x.dtype)

    sources = [gathered(x) if isinstance(x, Buffer) else x for x in inputs]
    stored, added = [*map(target, outputs)], [*map(target, sums)]
    sources = [x.permute(*order) if isinstance(x, Buffer) else x for x in sources]
    kept = [shape[axis] for axis in order[: rank - len(along)]]

    def as_rows(x: Buffer) -> Buffer:
        return x.view(*x.shape[: len(kept)], math.prod(x.shape[len(kept) :]))

    evaluate(
        formula,
        [*kept, math.prod(shape[axis] for axis in along)],
        [as_rows(x) if isinstance(x, Buffer) else x for x in sources],
        [as_rows(x.permute(*order)) for x in stored],
        [len(kept)],
        [as_rows(x.permute(*order)) for x in added],
    )
    for made, wanted in zip((*stored, *added), (*outputs, *sums), strict=True):
        if made is not wanted:
            copy(made, wanted)


def mapped(rule: ScalarRule, *operands: Operand, out: Buffer | None = None) -> Buffer:
    """The rule on each element. It is compiled once for each function object: pass no new lambda."""
    if out is None:
        shapes = [x.shape for x in operands if isinstance(x, Buffer)]
        rank = max(map(len, shapes))
        shape = [*map(max, zip(*((1,) * (rank - len(x)) + x for x in shapes), strict=True))]
        out = empty(*shape, order=order_of(operands, shape))
    evaluate(Formula.of(rule, len(operands)), out.shape, operands, [out])
    return out


def copy(x: Operand, out: Buffer) -> Buffer:
    """It broadcasts, and a number fills."""
    if isinstance(x, Buffer) and x.dtype == out.dtype and "int" in x.dtype:
        source, target = _as_words(x.expand(*out.shape)), _as_words(out)
        evaluate(COPY, target.shape, [source], [target])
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
