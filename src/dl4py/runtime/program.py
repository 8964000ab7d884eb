"""A compiled function, bound to addresses: a table of kernel launches that native code walks."""

import ctypes
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dl4py.compiler.memory import ALIGNMENT, plan_memory
from dl4py.forking import new_lock
from dl4py.kernels.assembly import Assembly, Fault, Hoisted, Recipe, Slot
from dl4py.kernels.buffer import ITEM_BYTES, Argument, Buffer, Held, Storage
from dl4py.kernels.tiles import padded
from dl4py.kernels.walking import walk
from dl4py.runtime import arenas
from dl4py.runtime.interpreter import explained
from dl4py.runtime.table import ABSOLUTE, STOP_WORDS, Callout, Fetch, Table
from dl4py.runtime.timing import STOPWATCH

_ARENA, _RESULTS, _ARGUMENTS = range(ABSOLUTE + 1, 4)
"""The base addresses, to which the table's cells are added."""
_STEP_BYTES = 1024
_VERSION = operator.attrgetter("_version")  # counts the writes to a tensor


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
        fixed: Mapping[Storage, Tensor] = {},
    ) -> None:
        lent = {x.storage for n in borrowed if isinstance(x := results[n], Buffer)}
        own = dict.fromkeys(x.storage for x in results if isinstance(x, Buffer))
        linker, self._results_size = _Linker(fixed), 0
        for storage in (x for x in own if x not in lent and not x.source):
            linker.places[storage] = _RESULTS, self._results_size
            self._results_size += padded(storage.size, ALIGNMENT)
        arena = plan_memory(assembly.steps, lent, [*linker.places, *fixed])
        linker.places |= {storage: (_ARENA, offset) for storage, offset in arena.offsets.items()}
        self.arena_size, self._lends = arena.size, bool(lent)
        self._results = [linker.fetch(x, is_operand=False) for x in results]
        kept = {x for x in results if isinstance(x, Slot)}
        self.table = Table.of(assembly, linker.cell, linker.fetch, kept)
        self._parameters = [
            x if isinstance(x, Slot) else (getattr(torch, x.dtype), x.shape, x.strides, x)
            for x in parameters
        ]
        self._bases = ctypes.c_int64 * (_ARGUMENTS + len(parameters))
        self._held, self._packings = linker.held, linker.packings
        packed = (x for packing in self._packings.values() for x in packing.variables)
        self._packed = [*{id(x): x for x in packed}.values()]
        self._versions: list[int] | None = None
        constants = (x.tensor.nbytes for x in linker.held.values() if not x.is_variable)
        self.footprint = sum(constants) + linker.packed_bytes + _STEP_BYTES * len(assembly.steps)
        """About how many bytes it has added to the process."""

    def __call__(self, *arguments: Any) -> list[Any]:
        slots, addresses = self._checked(arguments)
        if self._packings and (versions := [*map(_VERSION, self._packed)]) != self._versions:
            for packing in self._packings.values():
                packing.refresh()
            self._versions = versions
        table, arena = self.table, arenas.take(self.arena_size)
        if stopwatch := STOPWATCH.get():
            table = stopwatch.timed(table, self.arena_size)
        try:
            own = torch.empty(self._results_size // 4, dtype=torch.float32, device="cpu")
            blocks = [None, arena.bytes, own, *arguments]
            bases = self._bases(0, arena.span.start, own.data_ptr(), *addresses)
            position = 0
            while position != table.end:
                if position not in table.callouts:
                    position = walk(table.address, position, ctypes.addressof(bases))
                if callout := table.callouts.get(position):
                    _call_out(callout, blocks, slots, arena.span)
                    position += len(STOP_WORDS)
                elif position != table.end:
                    raise Fault
            if self._lends:
                blocks[_ARENA], arena = arenas.lend(arena).view(torch.float32), arenas.NONE
            return [fetch(blocks, slots) for fetch in self._results]
        finally:
            arenas.give_back(arena)

    @property
    def variables(self) -> list[Tensor]:
        return [x.tensor for x in self._held.values() if x.is_variable] + self._packed

    def _checked(self, arguments: Sequence[Any]) -> tuple[dict[Slot, Any], list[int]]:
        """Kernels trust their sizes. It gives the arguments that none reads, and all addresses."""
        slots, addresses = {}, []
        for planned, x in zip(self._parameters, arguments, strict=True):
            if isinstance(planned, Slot):
                slots[planned] = x
                addresses.append(0)
                continue
            dtype, shape, strides, buffer = planned
            is_alike = x.dtype is dtype and x.shape == shape and x.is_cpu
            if not is_alike or not (x.stride() == strides or buffer.has_strides(x.stride())):
                raise TypeError(f"planned for {buffer}, found {x.dtype} {x.shape} {x.stride()}")
            addresses.append(x.data_ptr())
        return slots, addresses


def _call_out(
    callout: Callout, blocks: Sequence[Any], slots: dict[Slot, Any], arena: range
) -> None:
    inputs = [fetch(blocks, slots) for fetch in callout.operands]
    try:
        found = callout.function(*inputs)
    except Exception as error:
        if not callout.op:
            raise
        raise explained(error, callout.op, callout.origin, inputs) from error.__cause__
    for slot, x in zip(callout.results, found if type(found) is tuple else [found], strict=False):
        # A view of an input would outlast its place in the arena.
        slots[slot] = x.clone() if isinstance(x, Tensor) and x.data_ptr() in arena else x
    for slot in callout.freed:
        del slots[slot]


class _View(NamedTuple):
    """A buffer in memory that each run has for itself."""

    base: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    is_operand: bool

    def fetch(self, blocks: Sequence[Tensor], _: object) -> Tensor:
        base, dtype, shape, strides, offset, _ = self
        block = blocks[base]
        if base >= _ARGUMENTS:
            return block.as_strided(shape, strides, offset + int(block.storage_offset()))
        block = block if block.dtype is dtype else block.view(dtype)
        view = block.as_strided(shape, strides, offset)
        # With a write counter of its own, so that autograd sees no write to its neighbours.
        return view.data if self.is_operand else view


class _Linker:
    """Finds the addresses, and collects what must be kept alive for them."""

    def __init__(self, fixed: Mapping[Storage, Tensor]) -> None:
        self._fixed = fixed
        self.places: dict[Storage, tuple[int, int]] = {}
        self.held: dict[int, Held] = {}
        self.packings: dict[Recipe, _Packing] = {}
        self.packed_bytes = 0

    def cell(self, x: Buffer) -> tuple[int, int]:
        if not (place := self.places.get(storage := x.storage)):
            source = storage.source
            place = self.places[storage] = (
                (_ARGUMENTS + source.position, 0)
                if isinstance(source, Argument)
                else (ABSOLUTE, self._lasting(storage).data_ptr())
            )
        return place[0], place[1] + x.offset * ITEM_BYTES[x.dtype]

    def fetch(self, x: Any, is_operand: bool = True) -> Fetch:
        if isinstance(x, Buffer):
            (base, offset), dtype = self.cell(x), getattr(torch, x.dtype)
            if base != ABSOLUTE:
                offset //= ITEM_BYTES[x.dtype]
                return _View(base, dtype, x.shape, x.strides, offset, is_operand).fetch
            whole = self._lasting(x.storage).view(dtype)
            x = whole.as_strided(x.shape, x.strides, whole.storage_offset() + x.offset)
        elif isinstance(x, Slot) and not x.source:
            return lambda _, slots: slots[x]
        elif isinstance(x, Slot) and isinstance(x := self._lasting(x), list):
            return lambda *_: x[0]
        return lambda *_: x

    def _lasting(self, x: Storage | Slot) -> Any:
        if isinstance(source := x.source, Held):
            self.held[id(source.tensor)] = source
            return source.tensor
        if isinstance(source, Hoisted):
            if not source.recipe.bound:
                self.packed_bytes += sum(getattr(x, "size", 0) for x in source.recipe.results)
            packing = self.packings[source.recipe] = _Packing.of(source.recipe)
            return packing.contents[source.position]
        assert isinstance(x, Storage)
        return self._fixed[x]


class _Packing:
    """What a recipe makes, such as packed weights. It is made again after a write to a variable."""

    _lock = new_lock()

    def __init__(self, recipe: Recipe) -> None:
        tensors = {
            x: torch.empty(x.size, dtype=torch.uint8, device="cpu")
            for x in recipe.results
            if isinstance(x, Storage)
        }
        self._boxes: dict[Any, list[Any]] = {x: [None] for x in recipe.results if x not in tensors}
        self.contents = [(tensors | self._boxes)[x] for x in recipe.results]
        steps = [step for part in recipe.parts for step in part]
        assembly = Assembly(steps, [None] * len(steps))
        self._program = Program(assembly, (), [*self._boxes], fixed=tensors)
        self.variables = self._program.variables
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
                for box, content in zip(self._boxes.values(), self._program(), strict=True):
                    box[0] = content
                self._versions = versions
