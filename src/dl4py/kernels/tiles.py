"""The inner loop of every matrix product: a tile of results that stays in registers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from dl4py.kernels.language import Index, Int, Pointer, Register, Vec, accumulator, loop
from dl4py.kernels.machine import LANES, REGISTERS

_UNROLL = 4
_TASK_WORK = 1 << 18  # multiplications that make it worth waking a thread
_MOST_ROWS = 8  # each row's address takes a general register
_N = TypeVar("_N", int, Int)

_Length = TypeVar("_Length", int, Int)


def ceil_div(a: _N, b: Any) -> _N:
    quotient: _N = (a + b - 1) // b
    return quotient


def padded(length: _Length, step: int) -> _Length:
    return (length + (step - 1)) // step * step


def even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts that are no larger than `most`."""
    return ceil_div(total, ceil_div(total, max(most, 1)))


def tasks_for(multiplications: int, threads: int = 0) -> int:
    """Several for each thread, so that a slow one holds nobody up."""
    return max(min(4 * (threads or torch.get_num_threads()), multiplications // _TASK_WORK), 1)


def balanced(parts: int, others: int, threads: int) -> int:
    """So many parts, or one more if then no thread idles while the last of few tasks runs."""
    is_uneven = 1 < parts * others < 16 * threads and parts * others % threads
    return parts + 1 if is_uneven and (parts + 1) * others % threads == 0 else parts


class Upcoming(NamedTuple):
    """Memory to fetch while a tile is multiplied. In one burst, that would stall the core."""

    start: Pointer
    pace: Index
    """In floats for each step along the depth."""
    every: int = 1
    """Of an unrolled loop's steps, one in so many fetches."""


class Tile(NamedTuple):
    rows: int
    vectors: int

    @property
    def width(self) -> int:
        return self.vectors * LANES

    def new_sums(self) -> list[list[Register[Vec]]]:
        return [[accumulator() for _ in range(self.vectors)] for _ in range(self.rows)]

    def spill(self, sums: Sequence[Sequence[Register[Vec]]], to: Pointer, row_step: Index) -> None:
        for row, registers in enumerate(sums):
            for v, register in enumerate(registers):
                (to + (row * row_step + v * LANES)).store(register.value)

    def add(
        self,
        sums: Sequence[Sequence[Register[Vec]]],
        left: Callable[[int], Pointer],
        right: Pointer,
    ) -> None:
        """The outer product of a column and a row."""
        vectors = [(right + v * LANES).load() for v in range(self.vectors)]
        for row, registers in enumerate(sums):
            factor = left(row).broadcast()
            for register, vector in zip(registers, vectors, strict=True):
                register.value += factor * vector

    def accumulate(
        self,
        sums: Sequence[Sequence[Register[Vec]]],
        left: Callable[[int, Int], Pointer],
        panel: Pointer,
        depth: Index,
        upcoming: Sequence[Upcoming] = (),
        panel_step: Index | None = None,
    ) -> None:
        """Add the product of `left(row, k)` and a [depth, width] panel."""
        stride = self.width if panel_step is None else panel_step

        def step(k: Int) -> None:
            self.add(sums, lambda row: left(row, k), panel + k * stride)

        # Unrolled, a large tile's steps would be mingled by LLVM until its sums spill.
        unroll = _UNROLL if self.rows * self.vectors <= 16 else 1
        unrolled = depth // unroll * unroll
        for k in loop(unrolled, step=unroll):
            for ahead in range(unroll):
                for start, pace, every in upcoming:
                    if ahead % every == 0:
                        (start + (k + ahead) * pace).prefetch()
                step(k + ahead)
        if unroll > 1:
            for k in loop(depth, start=unrolled):
                step(k)


@functools.lru_cache(1024)
def tile_for(columns: int) -> Tile:
    """The tile that wastes the fewest columns. Its sums take three quarters of the registers."""
    budget = REGISTERS * 3 // 4
    choices = [1] if columns <= LANES else [2, 3] if REGISTERS == 16 else [4, 3, 2]
    vectors = min(choices, key=lambda count: -columns % (count * LANES))
    return Tile(min(budget // vectors, _MOST_ROWS), vectors)
