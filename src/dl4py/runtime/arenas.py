"""The blocks of memory that programs run in. A run takes one, so each busy thread has its own."""

import mmap
import weakref
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dl4py.runtime import workspaces

_LEAST, _LARGE = 1 << 20, 32 << 20


class Arena(NamedTuple):
    memory: mmap.mmap | None
    bytes: Tensor
    span: range
    """Its addresses."""


NONE = Arena(None, torch.empty(0), range(0))
_FREE: list[Arena] = []


def take(size: int) -> Arena:
    try:
        arena = _FREE.pop()  # one step, so it needs no lock
    except IndexError:
        arena = NONE
    if arena.memory and len(arena.span) >= size:
        return arena
    del arena
    if size >= _LARGE:
        workspaces.release_free_pages()
    # Pages that are never touched cost nothing, so there is room for a slightly larger batch.
    memory = mmap.mmap(-1, max(size * 5 // 4, _LEAST), mmap.MAP_PRIVATE)
    with suppress(OSError):  # Linux may be built without transparent huge pages
        memory.madvise(mmap.MADV_HUGEPAGE)
    tensor = torch.frombuffer(memory, dtype=torch.uint8)
    return Arena(memory, tensor, range(tensor.data_ptr(), tensor.data_ptr() + len(memory)))


def give_back(arena: Arena) -> None:
    if arena.memory and workspaces.WANTED["workspaces"]:
        _FREE.append(arena)


def lend(arena: Arena) -> Tensor:
    """Its bytes. It is given back when no view of them is left."""
    assert arena.memory
    array = np.frombuffer(arena.memory, np.uint8)
    weakref.finalize(array, give_back, arena).atexit = False
    return torch.from_numpy(array)
