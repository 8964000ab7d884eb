"""What happens to a matmul's results while they are still in the first-level cache."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from dl4py.kernels.buffer import Buffer, last
from dl4py.kernels.compiling import all_ints
from dl4py.kernels.formula import COPY, Formula, Term
from dl4py.kernels.language import Index, Int, Pointer, Vec, overlapping_lanes
from dl4py.kernels.loops import dense, reshaped
from dl4py.kernels.nests import Operand
from dl4py.kernels.streaming import is_worth_streaming


class Rows(NamedTuple):
    """A matrix whose columns are neighbours in memory. Without a stride, one row stands for all."""

    start: Any
    stride: Any = None

    @classmethod
    def viewing(cls, x: Buffer, axis: int) -> "Rows | None":
        """`x` as it lies, with `axis` for the columns and all other axes for the rows."""
        columns = x.shape[axis]
        matrix = x.permute(*last(axis, x.ndim)).viewed(x.size // columns, columns)
        if not matrix or (columns > 1 and matrix.strides[1] != 1):
            return None
        return cls(matrix, matrix.strides[0] or None)

    @classmethod
    def of(cls, x: Buffer, shape: Sequence[int], axis: int) -> "Rows":
        """`x` broadcast to `shape`, on a copy if there is no such view."""
        if x.size == math.prod(shape):
            x = x.view(*shape)
            return cls.viewing(x, axis) or cls(dense(x, last(axis, x.ndim)), shape[axis])
        return cls(dense(reshaped(x, x.size).expand(shape[axis])))

    def at(self, row: Index, column: Index) -> Pointer:
        start: Pointer = self.start
        return start + (column if self.stride is None else self.stride * row + column)


@all_ints
class Lattice(NamedTuple):
    """Some of an image's pixels, evenly spaced. The steps are in pixels."""

    first: int
    width: int
    height: int
    column_step: int
    row_step: int
    image_step: int

    def pixel(self, number: Int) -> Int:
        line, x = number.split(self.width)
        image, y = line.split(self.height)
        return image * self.image_step + y * self.row_step + x * self.column_step + self.first


class Epilogue(NamedTuple):
    """A formula of each result and the operands beside it. A row is a pixel, if they are images."""

    outputs: tuple[Rows, ...]
    operands: tuple[Any, ...] = ()
    formula: Formula = COPY
    lattice: Lattice | None = None
    """Which rows the results are for, if not for all."""
    is_streamed: bool = False

    @classmethod
    def of(
        cls,
        outputs: Sequence[Buffer],
        axis: int,
        formula: Formula = COPY,
        operands: Sequence[Operand] = (),
    ) -> "Epilogue":
        """An operand is a number, has the outputs' shape, or varies along `axis` alone."""
        shape, targets = outputs[0].shape, [Rows.viewing(x, axis) for x in outputs]
        assert all(targets)
        sources = (x if isinstance(x, float) else Rows.of(x, shape, axis) for x in operands)
        return cls(tuple(filter(None, targets)), tuple(sources), formula)

    def streamed(self, columns: int) -> "Epilogue":
        """For a memory-bound kernel that finishes so many columns in runs of whole vectors."""
        outputs = [x.start for x in self.outputs]
        return self._replace(is_streamed=is_worth_streaming(outputs, columns))

    def after_adding(self, earlier: Rows) -> "Epilogue":
        """For results that are the last part of a sum."""
        count = self.formula.inputs
        moved = [
            count + 1,
            *range(1, count),
            *range(count + 2, count + 2 + len(self.formula.terms)),
        ]
        terms = (Term(rule, tuple(moved[n] for n in at)) for rule, at in self.formula.terms)
        outputs = tuple(moved[n] for n in self.formula.outputs)
        formula = Formula(count + 1, (Term(operator.add, (0, count)), *terms), outputs)
        return Epilogue(self.outputs, (*self.operands, earlier), formula)

    def worth_prefetching(self, row: Int, column: Index) -> list[Pointer]:
        row = self.lattice.pixel(row) if self.lattice else row
        cached = *(() if self.is_streamed else self.outputs), *self.operands
        return [x.at(row, column) for x in cached if isinstance(x, Rows) and x.stride is not None]

    def prefetch(self, row: Int, column: Index) -> None:
        for address in self.worth_prefetching(row, column):
            address.prefetch()

    def finish(self, results: Pointer, row: Int, column: Index, length: Index) -> None:
        """Write part of one row, from `column` on."""
        row = self.lattice.pixel(row) if self.lattice else row
        sources = [x if isinstance(x, Vec) else x.at(row, column) for x in self.operands]
        targets = [x.at(row, column) for x in self.outputs]
        for at in overlapping_lanes(length, interleaved=self.formula.is_costly):
            inputs = [x if isinstance(x, Vec) else at.load(x) for x in (results, *sources)]
            for target, value in zip(targets, self.formula(inputs), strict=True):
                at.store(target, value, streamed=self.is_streamed)
