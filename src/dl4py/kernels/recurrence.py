"""Any recurrent cell, over whole sequences. Its backward pass is one more cell, run in reverse.

A task takes a few examples through every step in one direction, so none waits for another. A row is
made of blocks, each with an element for every unit. The cell's formula takes one of each block.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import torch

from dl4py.kernels.buffer import Buffer, empty
from dl4py.kernels.compiling import Kernel, all_ints
from dl4py.kernels.formula import Formula
from dl4py.kernels.language import (
    Bit,
    Index,
    Int,
    Pointer,
    Vec,
    choose,
    lanes,
    loop,
    when,
)
from dl4py.kernels.loops import copy, dense
from dl4py.kernels.machine import LINE
from dl4py.kernels.matmul import Packed
from dl4py.kernels.tiles import Tile, ceil_div, padded, tasks_for, tile_for

_IN_FLIGHT = 8  # multiplications: two units, with a latency of four cycles
_MOST_EXAMPLES = 48  # in a task. More would push the weights out of the cache
_FEW_EXAMPLES = 4  # with fewer, a task waits for its weights unless they are in the cache
_CACHED_UNITS = 256  # an LSTM's recurrent weights then take a megabyte


def pays(batch: int, units: int) -> bool:
    """False where many threads had better share out large weights than a small batch."""
    threads = torch.get_num_threads()
    return threads <= 2 or units <= _CACHED_UNITS or batch >= _FEW_EXAMPLES * threads


class Cell(NamedTuple):
    """The formula's inputs are the states, the operands' blocks, and the matmuls' blocks.

    Its outputs are the next states, and then the blocks of each sequence that the cell writes.
    """

    formula: Formula
    states: int
    operands: tuple[int, ...]
    """How many blocks each has. With 0 it has one element for all units."""
    sequences: tuple[int, ...]
    """How many blocks each has."""
    matmuls: tuple[tuple[int, int], ...]
    """In their order: the sequence that has the left factor, and the blocks of the result."""

    def phases(self) -> list[int]:
        """For each value of the formula, how many of the matmuls must come before it."""
        found = [0] * (self.states + sum(count or 1 for count in self.operands))
        found += [n for n, (_, count) in enumerate(self.matmuls, 1) for _ in range(count)]
        for _, operands in self.formula.terms:
            found.append(max((found[n] for n in operands), default=0))
        return found

    def inputs_of(self, results: Iterable[int]) -> set[int]:
        """Which states, operands and weights these last states and sequences depend on."""
        formula, outputs = self.formula, iter(self.formula.outputs)
        rows = [[*islice(outputs, count)] for count in (*[1] * self.states, *self.sequences)]
        inputs = [(1, row) for row in rows[: self.states]] + [(n or 1, []) for n in self.operands]
        inputs += [(count, rows[self.states + left]) for left, count in self.matmuls]
        owners = [n for n, (count, _) in enumerate(inputs) for _ in range(count)]
        sources = [*(inputs[n][1] for n in owners), *(term.operands for term in formula.terms)]
        seen, pending = set[int](), [x for n in results for x in rows[n]]
        while pending:
            if (number := pending.pop()) not in seen:
                seen.add(number)
                pending += sources[number]
        return {owners[number] for number in seen if number < formula.inputs}


class Direction(NamedTuple):
    """States are [batch, units]. The others are [time, batch, row], or broadcast to that."""

    states: Sequence[Buffer]
    operands: Sequence[Buffer]
    weights: Sequence[Packed]
    sequences: Sequence[Buffer]
    is_reversed: bool


class _Rows(NamedTuple):
    start: Any
    time_stride: Any
    batch_stride: Any

    def blocks(self, t: Index, example: Int, count: int, units: Index) -> list[Pointer]:
        row: Pointer = self.start + (self.time_stride * t + self.batch_stride * example)
        return [row + n * units for n in range(count)]


class _Matmul(NamedTuple):
    """Packed weights, and room for each example's results, in whole panels."""

    panels: Any
    depth: Any
    results: _Rows

    def multiply(
        self, left: Callable[[Int], Pointer], first: Int, end: Int, t: Int, tile: Tile
    ) -> None:
        width = self.results.batch_stride
        for offset in loop(width, step=tile.width):
            # Turning round at each step, it starts on the weights that are still in the cache.
            column = choose((t % 2).equals(0), offset, width - tile.width - offset)
            panel = self.panels + column * self.depth
            for top, part in _tiles(first, end, tile):
                sums = _products([left(top + r) for r in range(part.rows)], panel, self.depth, part)
                part.spill(sums, self.results.start + top * width + column, width)


def _products(rows: Sequence[Pointer], panel: Pointer, depth: Int, tile: Tile) -> Sequence[Any]:
    """With few rows, each sum is split into chains, so that no addition waits for another."""
    chains = [
        tile.new_sums() for _ in range(min(ceil_div(_IN_FLIGHT, tile.rows * tile.vectors), 4))
    ]
    sums, done = chains[0], depth // len(chains) * len(chains) if chains[1:] else 0
    for k in loop(done, step=len(chains)) if chains[1:] else ():
        for n, own in enumerate(chains):
            tile.add(own, lambda r: rows[r] + (k + n), panel + (k + n) * tile.width)
    for own in chains[1:]:
        for total, part in zip(chain(*sums), chain(*own), strict=True):
            total.value += part.value
    tile.accumulate(
        sums, lambda r, k: rows[r] + (k + done), panel + done * tile.width, depth - done
    )
    return sums


def _tiles(first: Int, end: Int, tile: Tile) -> Iterator[tuple[Int, Tile]]:
    """Covers the rows exactly and evenly: with so few, a tile that ran over would waste much."""
    count = ceil_div(end - first, tile.rows)
    for n in loop(count):
        top, bottom = (first + k * (end - first) // count for k in (n, n + 1))
        for rows in range(1, tile.rows + 1):
            with when((bottom - top).equals(rows)):
                yield top, Tile(rows, tile.vectors)


class _Memory(NamedTuple):
    """A direction, for the kernel. The states of even and of odd steps lie apart."""

    states: _Rows
    operands: tuple[_Rows, ...]
    matmuls: tuple[_Matmul, ...]
    sequences: tuple[_Rows, ...]


@all_ints
class _Sizes(NamedTuple):
    time: int
    batch: int
    units: int
    parts: int
    """Of the batch. There is a task for each in each direction."""


@Kernel
def _recurrence(
    task: Int,
    directions: tuple[_Memory, _Memory],
    n: _Sizes,
    *,
    cell: Cell,
    tiles: tuple[Tile, ...],
) -> None:
    direction, part = task.split(n.parts)
    memory: _Memory = _chosen(direction.equals(0), *directions)
    first, end = part * n.batch // n.parts, (part + 1) * n.batch // n.parts
    for t in loop(n.time):
        for phase in range(len(tiles) + 1):
            for example in loop(end, start=first):
                _evaluate(cell, phase, memory, t, example, n.units)
            if phase < len(tiles):
                left = memory.sequences[cell.matmuls[phase][0]]
                memory.matmuls[phase].multiply(
                    lambda example: left.blocks(t, example, 1, 0)[0], first, end, t, tiles[phase]
                )


def _chosen(condition: Bit, a: Any, b: Any) -> Any:
    if isinstance(a, tuple):
        return tuple.__new__(type(a), [_chosen(condition, *x) for x in zip(a, b, strict=True)])
    return choose(condition, a, b)


def _evaluate(cell: Cell, phase: int, memory: _Memory, t: Int, example: Int, units: Index) -> None:
    """For one example, the results that need so many matmuls and no more."""
    sources: list[Pointer | Vec] = [*memory.states.blocks(t % 2, example, cell.states, units)]
    targets = memory.states.blocks(1 - t % 2, example, cell.states, units)
    strides: dict[Pointer | Vec, Int] = {}
    for rows, count in zip(memory.operands, cell.operands, strict=True):
        blocks = rows.blocks(t, example, count or 1, units)
        sources += blocks if count else [blocks[0].broadcast()]
        strides |= dict.fromkeys(blocks, rows.batch_stride)
    for matmul, (_, count) in zip(memory.matmuls, cell.matmuls, strict=True):
        sources += matmul.results.blocks(0, example, count, units)
    for rows, count in zip(memory.sequences, cell.sequences, strict=True):
        targets += (blocks := rows.blocks(t, example, count, units))
        strides |= dict.fromkeys(blocks, rows.batch_stride)
    phases = cell.phases()
    due = [x for x in zip(cell.formula.outputs, targets, strict=True) if phases[x[0]] == phase]

    def ahead(block: Pointer) -> Pointer:
        """The next example's rows lie too far off for the processor to foresee."""
        if block in strides:
            (block + strides[block] + at.start).prefetch()
        return block

    def load(number: int) -> Vec:
        return x if isinstance(x := sources[number], Vec) else at.load(ahead(x))

    for at in lanes(units) if due else ():
        known: dict[int, Vec] = {}
        values = [cell.formula.value(number, known, load) for number, _ in due]
        for (_, target), value in zip(due, values, strict=True):
            at.store(ahead(target), value)


def recur(cell: Cell, time: int, directions: Sequence[Direction]) -> list[list[Buffer]]:
    """Fills the sequences of one or two directions, and gives the last states of each."""
    (batch, units), weights = directions[0].states[0].shape, directions[0].weights
    work = time * batch * len(directions) * (units + sum(w.panels.size for w in weights))
    threads = ceil_div(min(torch.get_num_threads(), tasks_for(work)), len(directions))
    # Each task reads all the weights at every step, so there are as few as can be.
    parts = min(threads * ceil_div(batch, threads * _MOST_EXAMPLES), batch)
    states = empty(len(directions), 2, batch, padded(cell.states * units, LINE))
    blocks = [slice(n * units, (n + 1) * units) for n in range(cell.states)]
    memories = []
    for n, direction in enumerate(directions):
        for x, block in zip(direction.states, blocks, strict=True):
            copy(x, states[n, 0, :, block])
        memories.append(_memory(direction, states[n], time))
    _recurrence(
        parts * len(directions),
        (memories[0], memories[-1]),
        _Sizes(time, batch, units, parts),
        cell=cell,
        tiles=tuple(tile_for(w.columns) for w in weights),
    )
    return [[states[n, time % 2, :, block] for block in blocks] for n in range(len(directions))]


def _memory(direction: Direction, states: Buffer, time: int) -> _Memory:
    batch = states.shape[1]

    def rows(x: Buffer) -> _Rows:
        x = x if x.shape[2] == 1 or x.strides[2] == 1 else dense(x)
        x = x[::-1] if direction.is_reversed else x
        return _Rows(x, *x.expand(time, batch, x.shape[2]).strides[:2])

    def matmul(panels: Buffer) -> _Matmul:
        _, count, depth, width = panels.shape
        return _Matmul(panels, depth, _Rows(empty(batch, count * width), 0, count * width))

    return _Memory(
        _Rows(states, *states.strides[:2]),
        tuple(map(rows, direction.operands)),
        tuple(matmul(w.panels) for w in direction.weights),
        tuple(map(rows, direction.sequences)),
    )
