"""A program's steps as the words that native code walks."""

import ctypes
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dl4py.compiler.autograd import TAPE
from dl4py.graph import Node, Op, Origin, Type
from dl4py.kernels import openmp
from dl4py.kernels.assembly import Assembly, Call, Jump, Launch, Slot
from dl4py.kernels.buffer import Buffer
from dl4py.kernels.pool import MOST_CELLS
from dl4py.kernels.walking import JUMP, STOP

ABSOLUTE = 0
"""The number of the base address that is zero."""
STOP_WORDS = STOP, 0, 0
_FALSE = ctypes.c_bool(False)

Fetch: TypeAlias = Callable[[Sequence[Any], dict[Slot, Any]], Any]
"""Gives an operand of a call, from a run's blocks of memory and its slots."""


class Callout(NamedTuple):
    function: Callable[..., Any]
    operands: list[Fetch]
    results: Sequence[Slot]
    freed: list[Slot]
    op: Op | None
    origin: Origin


class Listed(NamedTuple):
    """What people are told of a step. It does not hold on to the graph."""

    kernel: str
    tasks: int
    """0 for a call out to PyTorch."""
    ops: str
    origin: Origin
    types: tuple[Type, ...]
    """Of the inputs of those ops, and then of their first output."""


class Table:
    """It ends in two stops: one for a run that is complete, and one for a fault."""

    def __init__(
        self, words: Sequence[int], callouts: Mapping[int, Callout], listing: Mapping[int, Listed]
    ) -> None:
        """The mappings are by position among the words."""
        self._words, self.callouts, self.listing = np.array(words, np.int64), callouts, listing
        self.address, self.end = self._words.ctypes.data, len(words) - 2 * len(STOP_WORDS)

    @classmethod
    def of(
        cls,
        assembly: Assembly,
        cell: Callable[[Buffer], tuple[int, int]],
        fetch: Callable[[Any], Fetch],
        kept: set[Slot],
    ) -> "Table":
        words: list[int] = []
        labels: dict[object, int] = {}
        jumps: dict[int, object] = {}
        callouts, listing, last_uses = {}, {}, dict[Slot, int]()
        run = openmp.in_parallel if _has_large_call(assembly) else openmp.serially
        for step, node in zip(assembly.steps, assembly.owners, strict=True):
            position = len(words)
            if isinstance(step, Launch):
                assert len(step.operands) <= MOST_CELLS
                words += step.address, step.tasks, len(step.operands)
                for x in step.operands:
                    words += cell(x) if isinstance(x, Buffer) else (ABSOLUTE, x)
                listing[position] = _listed(step.name, step.tasks, node)
            elif isinstance(step, Call):
                words += STOP_WORDS
                listing[position] = listed = _listed(step.name, 0, node)
                operands, op = [*map(fetch, step.operands)], node and node.op
                callouts[position] = Callout(
                    partial(run, step.function), operands, step.results, [], op, listed.origin
                )
                used = (x for x in (*step.operands, *step.results) if isinstance(x, Slot))
                last_uses |= {x: position for x in used if not x.source and x not in kept}
            elif isinstance(step, Jump):
                never = ABSOLUTE, ctypes.addressof(_FALSE)
                words += JUMP, 0, 1, *(cell(*step.operands) if step.operands else never)
                jumps[position] = step.label
            else:
                labels[step] = position
        labels[None] = len(words) + len(STOP_WORDS)
        for position, label in jumps.items():
            words[position + 1] = labels[label]
        last_loop = max((at for at, label in jumps.items() if labels[label] < at), default=-1)
        for slot, position in last_uses.items():
            if position > last_loop:
                callouts[position].freed.append(slot)
        return cls([*words, *STOP_WORDS, *STOP_WORDS], callouts, listing)

    def interleaved(self, first: Sequence[int], after: Mapping[int, Sequence[int]]) -> "Table":
        """With more entries: at the start, and after those at these positions."""
        words, moved = [*first], {}
        for position, entry in self._entries():
            moved[position] = len(words)
            words += *entry, *after.get(position, ())
        for position in moved.values():
            if words[position] == JUMP:
                words[position + 1] = moved[words[position + 1]]
        return Table(words, {moved[at]: x for at, x in self.callouts.items()}, {})

    def _entries(self) -> Iterator[tuple[int, list[int]]]:
        words, position = self._words.tolist(), 0
        while position < len(words):
            end = position + 3 + 2 * words[position + 2]
            yield position, words[position:end]
            position = end


def _has_large_call(assembly: Assembly) -> bool:
    """Whether it gives PyTorch any work that is worth a parallel region."""
    return any(
        any(x.size > openmp.GRAIN for x in step.operands if isinstance(x, Buffer))
        or (node and _is_large(node))
        for step, node in zip(assembly.steps, assembly.owners, strict=True)
        if isinstance(step, Call)
    )


def _is_large(node: Node) -> bool:
    """A tensor of unknown size may be."""
    types = (x.type for x in (*node.inputs, *node.outputs) if x and x.type != TAPE)
    inner = (x for body in getattr(node.op, "bodies", ()) for x in body.graph.nodes)
    return any(
        x.is_tensor and (not x.is_static or math.prod(x.sizes) > openmp.GRAIN) for x in types
    ) or any(map(_is_large, inner))


def _listed(kernel: str, tasks: int, node: Node | None) -> Listed:
    if not node:
        return Listed(kernel, tasks, "", Origin(), ())
    types = tuple(x.type for x in (*node.inputs, node.outputs[0]) if x)
    return Listed(kernel, tasks, node.op.label, node.origin, types)
