"""Runs a table of kernel launches with no Python between them. `walk.ll` has its format."""

import ctypes
import functools
from collections.abc import Callable
from importlib import resources

import torch

from dl4py.kernels.compiling import machine_code
from dl4py.kernels.machine import openmp

STOP, JUMP = 0, 1
MOST_CELLS = 512


def walk(table: int, position: int, bases: int) -> int:
    """From one entry to the next stop, whose position it returns. The GIL is released."""
    return _walker()(table, position, bases, torch.get_num_threads(), openmp()[0])


@functools.cache
def _walker() -> Callable[..., int]:
    source = resources.files(__package__).joinpath("walk.ll").read_text("utf-8")
    word, address = ctypes.c_int64, ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(word, address, word, address, ctypes.c_int, address)
    return signature(machine_code("walk", source))
