"""A compiled function, bound to addresses: a table of kernel launches that native code walks."""

import ctypes
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dl4py.compiler.memory import ALIGNMENT, plan_memory
from dl4py.forking import new_lock
from dl4py.graph import Node
from dl4py.kernels.assembly import Assembly, Call, Fault, Hoisted, Jump, Launch, Recipe, Slot
from dl4py.kernels.buffer import ITEM_BYTES, Argument, Buffer, Held, Storage
from dl4py.kernels.tiles import padded
from dl4py.kernels.walking import JUMP, MOST_CELLS, STOP, walk
from dl4py.runtime import arenas
from dl4py.runtime.interpreter import explained
from dl4py.runtime.timing import STOPWATCH, Timed

_ABSOLUTE, _ARENA, _RESULTS, _ARGUMENTS = range(4)
"""The base addresses, to which the table's cells are added."""
_VERSION = operator.attrgetter("_version")  # counts the writes to a tensor
_FALSE = ctypes.c_bool(False)


class _View(NamedTuple):
    """A buffer in memory that each run has for itself."""

    base: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def __call__(self, blocks: Sequence[Tensor], _: object) -> Tensor:
        block = blocks[self.base]
        if self.base >= _ARGUMENTS:
            return block.as_strided(self.shape, self.strides, self.offset + block.storage_offset())
        # With a write counter of its own, so that autograd sees no write to its neighbours.
        return block.view(self.dtype).as_strided(self.shape, self.strides, self.offset).data


_Fetch = Callable[[Sequence[Any], dict[Slot, Any]], Any]
"""From a run's memory and its slots."""


class _Callout(NamedTuple):
    function: Callable[..., Any]
    operands: list[_Fetch]
    results: Sequence[Slot]
    freed: list[Slot]
    node: Node | None


class Program:
    """It keeps nothing of a run, so several threads may call it at once.

    No later run changes a result. Those that are `borrowed` lie in the arena, which then serves no
    other run while they last. Every other result that is a buffer must have a storage to itself.
    """

    def __init__(
        self,
        assembly: Assembly,
        parameters: Sequence[Buffer | Slot],
        results: Sequence[Any],
        borrowed: Sequence[int] = (),
        fixed: dict[Storage, Tensor] | None = None,
    ) -> None:
        self.assembly, self._fixed, self._packings = assembly, fixed or {}, dict[_Packing, None]()
        self._definition = parameters, results, borrowed, fixed
        self._parameters = [
            (getattr(torch, x.dtype), x) if isinstance(x, Buffer) else (None, x) for x in parameters
        ]
        self.held: dict[int, Held] = {}
        lent = {x.storage for n in borrowed if isinstance(x := results[n], Buffer)}
        own = dict.fromkeys(x.storage for x in results if isinstance(x, Buffer))
        self._places: dict[Storage, tuple[int, int]] = {}
        self._results_size = 0
        for storage in (x for x in own if x not in lent and not x.source):
            self._places[storage] = _RESULTS, self._results_size
            self._results_size += padded(storage.size, ALIGNMENT)
        arena = plan_memory(assembly.steps, lent, [*self._places, *self._fixed])
        self._places |= {storage: (_ARENA, offset) for storage, offset in arena.offsets.items()}
        self.arena_size, self._lends = arena.size, bool(lent)
        self._results = [*map(self._fetch, results)]
        self._assemble(results)
        self._bases = ctypes.c_int64 * (_ARGUMENTS + len(parameters))
        self._watched = [*{id(x): x for part in self._packings for x in part.variables}.values()]
        self._versions: list[int] | None = None

    def __call__(self, *arguments: Any) -> list[Any]:
        if not (stopwatch := STOPWATCH.get()):
            return self._run(arguments)
        if self not in stopwatch.twins:
            timed = Timed(self.assembly, stopwatch.clock)
            stopwatch.twins[self] = timed, Program(timed.assembly, *self._definition)
        twin: Program = stopwatch.twins[self][1]
        return twin._run(arguments)

    def _run(self, arguments: Sequence[Any]) -> list[Any]:
        slots = self._checked(arguments)
        if self._packings and (versions := [*map(_VERSION, self._watched)]) != self._versions:
            for packing in self._packings:
                packing.refresh()
            self._versions = versions
        arena = arenas.take(self.arena_size)
        try:
            own = torch.empty(self._results_size, dtype=torch.uint8, device="cpu")
            blocks = [own, arena.bytes, own, *arguments]
            addresses = [x.data_ptr() if isinstance(x, Tensor) else 0 for x in blocks[1:]]
            bases = self._bases(0, *addresses)
            table, at, position = self._table_address, ctypes.addressof(bases), 0
            while position != self._end:
                if position not in self._callouts:
                    position = walk(table, position, at)
                if callout := self._callouts.get(position):
                    _call_out(callout, blocks, slots, arena.span)
                    position += 3
                elif position != self._end:
                    raise Fault
            if self._lends:
                blocks[_ARENA], arena = arenas.lend(arena), arenas.NONE
            return [fetch(blocks, slots) for fetch in self._results]
        finally:
            arenas.give_back(arena)

    def _checked(self, arguments: Sequence[Any]) -> dict[Slot, Any]:
        """Kernels trust their sizes. It gives the arguments that no kernel reads."""
        slots = {}
        for (dtype, x), given in zip(self._parameters, arguments, strict=True):
            if isinstance(x, Slot):
                slots[x] = given
            elif (
                given.dtype != dtype
                or given.shape != x.shape
                or not (
                    given.is_cpu and (given.stride() == x.strides or x.has_strides(given.stride()))
                )
            ):
                raise TypeError(
                    f"planned for {x}, found {given.dtype} {given.shape} {given.stride()}"
                )
        return slots

    def _assemble(self, results: Sequence[Any]) -> None:
        table: list[int] = []
        labels: dict[object, int] = {}
        jumps: list[tuple[int, object]] = []
        self._callouts: dict[int, _Callout] = {}
        self.positions: list[int] = []
        """Where each step is in the table."""
        for step, node in zip(self.assembly.steps, self.assembly.owners, strict=True):
            self.positions.append(position := len(table))
            if isinstance(step, Launch):
                assert len(step.operands) <= MOST_CELLS
                table += step.address, step.tasks, len(step.operands)
                for x in step.operands:
                    table += self._cell(x) if isinstance(x, Buffer) else (_ABSOLUTE, x)
            elif isinstance(step, Jump):
                never = _ABSOLUTE, ctypes.addressof(_FALSE)
                table += JUMP, 0, 1, *(self._cell(*step.operands) if step.operands else never)
                jumps.append((position + 1, step.label))
            elif isinstance(step, Call):
                table += STOP, 0, 0
                operands = [*map(self._fetch, step.operands)]
                self._callouts[position] = _Callout(step.function, operands, step.results, [], node)
            else:
                labels[step] = position
        self._end, labels[None] = len(table), len(table) + 3
        table += [STOP, 0, 0] * 2
        for position, label in jumps:
            table[position] = labels[label]
        self.table = np.array(table, np.int64)
        self._table_address = self.table.ctypes.data
        loop_end = max(
            (position for position, label in jumps if labels[label] < position), default=0
        )
        alive = {x for x in results if isinstance(x, Slot)}
        for step, position in zip(self.assembly.steps[::-1], self.positions[::-1], strict=True):
            if isinstance(step, Call) and position > loop_end:
                used = (x for x in (*step.operands, *step.results) if isinstance(x, Slot))
                self._callouts[position].freed.extend({x for x in used if not x.source} - alive)
                alive.update(self._callouts[position].freed)

    def _cell(self, x: Buffer) -> tuple[int, int]:
        if not (place := self._places.get(storage := x.storage)):
            source = storage.source
            place = self._places[storage] = (
                (_ARGUMENTS + source.position, 0)
                if isinstance(source, Argument)
                else (_ABSOLUTE, self._tensor(storage).data_ptr())
            )
        return place[0], place[1] + x.offset * ITEM_BYTES[x.dtype]

    def _tensor(self, x: Storage | Slot) -> Any:
        """What lasts from run to run."""
        if isinstance(source := x.source, Held):
            self.held[id(source.tensor)] = source
            return source.tensor
        if isinstance(source, Hoisted):
            self._packings[packing := _Packing.of(source.recipe)] = None
            return packing.contents[source.position]
        assert isinstance(x, Storage)
        return self._fixed[x]

    def _fetch(self, x: Any) -> _Fetch:
        if isinstance(x, Buffer):
            (base, offset), dtype = self._cell(x), getattr(torch, x.dtype)
            if base != _ABSOLUTE:
                return _View(base, dtype, x.shape, x.strides, offset // ITEM_BYTES[x.dtype])
            whole = self._tensor(x.storage).view(dtype)
            x = whole.as_strided(x.shape, x.strides, whole.storage_offset() + x.offset)
        elif isinstance(x, Slot) and not x.source:
            return lambda _, slots: slots[x]
        elif isinstance(x, Slot):
            x = self._tensor(x)
            if isinstance(x, list):
                return lambda *_: x[0]
        return lambda *_: x


def _call_out(
    callout: _Callout, blocks: Sequence[Any], slots: dict[Slot, Any], arena: range
) -> None:
    inputs = [fetch(blocks, slots) for fetch in callout.operands]
    try:
        found = callout.function(*inputs)
    except Exception as error:
        raise explained(error, callout.node, inputs) if callout.node else error from error.__cause__
    for slot, x in zip(callout.results, found if type(found) is tuple else [found], strict=False):
        # A view of an input would outlast its place in the arena.
        slots[slot] = x.clone() if isinstance(x, Tensor) and x.data_ptr() in arena else x
    for slot in callout.freed:
        del slots[slot]


class _Packing:
    """What a recipe makes, such as packed weights. It is made again after a write to a variable."""

    _lock = new_lock()

    def __init__(self, recipe: Recipe) -> None:
        self.contents: list[Any] = [
            torch.empty(x.size, dtype=torch.uint8, device="cpu")
            if isinstance(x, Storage)
            else [None]
            for x in recipe.results
        ]
        pairs = [*zip(recipe.results, self.contents, strict=True)]
        self._boxes = [box for x, box in pairs if isinstance(x, Slot)]
        steps = [step for part in recipe.parts for step in part]
        self._program = Program(
            Assembly(steps, [None] * len(steps)),
            (),
            [x for x in recipe.results if isinstance(x, Slot)],
            fixed={x: tensor for x, tensor in pairs if isinstance(x, Storage)},
        )
        self.variables = [x.tensor for x in self._program.held.values() if x.is_variable]
        self.variables += self._program._watched  # those of the recipes inside this one
        self._versions: list[int] | None = None

    @classmethod
    def of(cls, recipe: Recipe) -> "_Packing":
        with cls._lock:
            packing: _Packing = recipe.bound or cls(recipe)
            recipe.bound = packing
        return packing

    def refresh(self) -> None:
        with self._lock:
            if (versions := [*map(_VERSION, self.variables)]) != self._versions:
                for box, content in zip(self._boxes, self._program(), strict=True):
                    box[0] = content
                self._versions = versions
