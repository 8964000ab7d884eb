"""An LSTM's recurrence. A task takes a few examples through every step, so none waits for another.

Sequences are [batch, time, features]. The tensors in a tuple arrive in a kernel as pointers.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dl4py.kernels.compiling import Kernel
from dl4py.kernels.language import (
    Index,
    Int,
    Lanes,
    Pointer,
    accumulator,
    choose,
    first_lanes,
    lanes,
    least,
    loop,
    when,
)
from dl4py.kernels.lstm_cell import Cell, Step, Vecs
from dl4py.kernels.products import pack_matrix
from dl4py.kernels.tiles import Tile, ceil_div, tasks_for, tile_for

_MOST_EXAMPLES = 48  # in a task. More would push the weights out of the cache
_FEW_EXAMPLES = 4  # with fewer, a task waits for its weights unless they are in the cache
_CACHED_UNITS = 256  # their recurrent weights take a megabyte


def pays(batch: int, units: int) -> bool:
    """False where many threads had better share out large weights than a small batch."""
    threads = torch.get_num_threads()
    return threads <= 2 or units <= _CACHED_UNITS or batch >= _FEW_EXAMPLES * threads


class Extras(NamedTuple):
    """Each may be None."""

    mask: Any
    peepholes: Any
    limit: Any
    """The largest magnitude of the cell."""


class Trace(NamedTuple):
    """What the backward pass needs of each step: its gates, and the state before it."""

    gates: Any
    h: Any
    c: Any


class Gradients(NamedTuple):
    gates: Any
    """Before their activations."""
    h: Any
    c: Any
    bias: Any
    """For each example, as is that of the `peepholes`."""
    peepholes: Any
    mask: Any


class _Sizes(NamedTuple):
    batch: int
    time: int
    units: int
    tasks: int

    @classmethod
    def of(cls, sequence: Tensor) -> "_Sizes":
        batch, time, units = sequence.shape
        threads = min(torch.get_num_threads(), tasks_for(4 * units * sequence.numel()))
        # Each task reads all the weights at every step, so there are as few as can be.
        tasks = threads * ceil_div(batch, threads * _MOST_EXAMPLES)
        return cls(batch, time, units, min(tasks, batch))

    def examples(self, task: Int) -> tuple[Int, Int]:
        """The first, and the one past the last."""
        return task * self.batch // self.tasks, (task + 1) * self.batch // self.tasks

    def blocks(self, matrix: Pointer | None, row: Index, count: int) -> list[Pointer]:
        """The parts of one row in [rows, count, units]."""
        if matrix is None:
            return []
        return [matrix + (row * count + n) * self.units for n in range(count)]


class _Recurrent(NamedTuple):
    """Packed weights, and room for each example's product with them, in whole panels."""

    panels: Any
    depth: int
    width: int
    sums: Any

    @classmethod
    def of(cls, w: Tensor, batch: int) -> "_Recurrent":
        panels = pack_matrix(w).panels
        _, count, depth, width = panels.shape
        return cls(panels, depth, count * width, w.new_zeros(batch, count * width))

    def multiply(
        self, left: Callable[[Int], Pointer], first: Int, end: Int, step: Int, tile: Tile
    ) -> None:
        for offset in loop(self.width, step=tile.width):
            # Turning round at each step, it starts on the weights that are still in the cache.
            column = choose((step % 2).equals(0), offset, self.width - tile.width - offset)
            panel = self.panels + column * self.depth
            for top, part in _tiles(first, end, tile):
                rows, sums = [left(top + r) for r in range(part.rows)], part.new_sums()
                part.accumulate(sums, lambda r, k: rows[r] + k, panel, self.depth)
                part.spill(sums, self.sums + top * self.width + column, self.width)


def _tiles(first: Int, end: Int, tile: Tile) -> Iterator[tuple[Int, Tile]]:
    """Covers the rows exactly: with so few, a tile that ran over the end would waste much."""
    for top in loop(end, start=first, step=tile.rows):
        count = least(end - top, tile.rows)
        for rows in range(1, tile.rows + 1):
            with when(count.equals(rows)):
                yield top, Tile(rows, tile.vectors)


def _steps(
    cell: Cell, extras: Extras, sizes: _Sizes, position: Int
) -> Iterator[tuple[Lanes, Step]]:
    """Goes along the units, at one position in [batch, time]."""
    mask = None if extras.mask is None else (extras.mask + position).broadcast()
    for at in lanes(sizes.units):
        yield at, Step(cell, mask, _load(at, sizes.blocks(extras.peepholes, 0, 3)), extras.limit)


def _load(at: Lanes, rows: list[Pointer]) -> Vecs:
    return [at.load(row) for row in rows]


def _store(at: Lanes, rows: list[Pointer], values: Vecs) -> None:
    for row, value in zip(rows, values, strict=True):
        at.store(row, value)


def _prefetch(at: Lanes, rows: list[Pointer]) -> None:
    """For the next example. Its rows lie too far off for the processor to foresee."""
    for row in rows:
        (row + at.start).prefetch()


@Kernel
def _forward(
    task: Int,
    projected: Pointer,
    recurrent: _Recurrent,
    extras: Extras,
    state: tuple[Pointer, Pointer],
    y: Pointer,
    trace: Trace | None,
    sizes: _Sizes,
    *,
    cell: Cell,
    tile: Tile,
) -> None:
    (first, end), units = sizes.examples(task), sizes.units
    for t in loop(sizes.time):
        recurrent.multiply(lambda example: state[0] + example * units, first, end, t, tile)
        for example in loop(end, start=first):
            position, own = example * sizes.time + t, [x + example * units for x in state]
            inputs = sizes.blocks(projected, position, 4)
            sums = sizes.blocks(recurrent.sums + example * recurrent.width, 0, 4)
            for at, step in _steps(cell, extras, sizes, position):
                _prefetch(at, sizes.blocks(projected, position + sizes.time, 4))
                z = [at.load(a) + at.load(b) for a, b in zip(inputs, sums, strict=True)]
                after, gates = step.forward(z, before := _load(at, own))
                _store(at, [*own, y + position * units], [*after, after[0]])
                if trace is not None:
                    _store(at, sizes.blocks(trace.gates, position, 4), gates)
                    _store(at, [x + position * units for x in (trace.h, trace.c)], before)


def forward(
    cell: Cell, extras: Extras, projected: Tensor, r: Tensor, h: Tensor, c: Tensor, *, tracing: bool
) -> tuple[tuple[Tensor, Tensor, Tensor], Trace | None]:
    """Every h, the last h and the last c. The trace overwrites `projected`, which is x·W + b."""
    y = projected.new_empty(*projected.shape[:2], len(r))
    h, c = (x.clone(memory_format=torch.contiguous_format) for x in (h, c))
    trace = Trace(projected, torch.empty_like(y), torch.empty_like(y)) if tracing else None
    sizes = _Sizes.of(y)
    operands = projected, _Recurrent.of(r, sizes.batch), extras, (h, c), y, trace, sizes
    _forward(sizes.tasks, *operands, cell=cell, tile=tile_for(4 * sizes.units))
    return (y, h, c), trace


@Kernel
def _backward(
    task: Int,
    dy: Pointer,
    recurrent: _Recurrent,
    extras: Extras,
    trace: Trace,
    out: Gradients,
    sizes: _Sizes,
    *,
    cell: Cell,
    tile: Tile,
) -> None:
    (first, end), units = sizes.examples(task), sizes.units
    for done in loop(sizes.time):
        t = sizes.time - 1 - done
        for example in loop(end, start=first):
            position, own = example * sizes.time + t, [x + example * units for x in (out.h, out.c)]
            totals = sizes.blocks(out.bias, example, 4) + sizes.blocks(out.peepholes, example, 3)
            through_weights, for_mask = recurrent.sums + example * recurrent.width, accumulator()
            for at, step in _steps(cell, extras, sizes, position):
                _prefetch(at, sizes.blocks(trace.gates, position + sizes.time, 4))
                _prefetch(at, [x + (position + sizes.time) * units for x in (trace.c, dy)])
                dh, dc = _load(at, own)
                dh += at.load(through_weights) + at.load(dy + position * units)
                gates = _load(at, sizes.blocks(trace.gates, position, 4))
                d = step.backward(gates, at.load(trace.c + position * units), dh, dc)
                _store(at, sizes.blocks(out.gates, position, 4) + own, [*d.gates, *d.state])
                for total, term in zip(totals, [*d.gates, *d.peepholes], strict=True):
                    at.add(total, term)
                for_mask.value += d.mask
            if out.mask is not None:
                (out.mask + position).store(for_mask.value.total(), first_lanes(Int("1")))
        rows = out.gates + t * 4 * units
        recurrent.multiply(
            lambda example: rows + example * sizes.time * 4 * units, first, end, t, tile
        )


def backward(
    cell: Cell,
    extras: Extras,
    trace: Trace,
    r: Tensor,
    gradients: tuple[Tensor, ...],
    *,
    for_mask: bool,
) -> Gradients:
    """From the `gradients` of the three results of `forward`. The gates' overwrite the trace."""
    torch.autograd.graph.increment_version(trace.gates)  # so that a second pass is refused
    dy, sizes = gradients[0].contiguous(), _Sizes.of(trace.h)
    batch, _, units, tasks = sizes
    dh, dc = (x.clone(memory_format=torch.contiguous_format) for x in gradients[1:])
    out = Gradients(
        trace.gates,
        dh,
        dc,
        r.new_zeros(batch, 4 * units),
        None if extras.peepholes is None else r.new_zeros(batch, 3, units),
        torch.empty_like(extras.mask) if for_mask else None,
    )
    recurrent = _Recurrent.of(r.T, batch)
    _backward(tasks, dy, recurrent, extras, trace, out, sizes, cell=cell, tile=tile_for(units))
    dh += recurrent.sums[:, :units]
    return out
