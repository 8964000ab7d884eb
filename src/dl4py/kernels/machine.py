"""What the kernels need to know about this processor."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from dl4py.kernels import openmp

T = TypeVar("T")

_CAPABILITY = torch.backends.cpu.get_cpu_capability()

LANES, REGISTERS = (16, 32) if _CAPABILITY == "AVX512" else (8, 16)
"""The floats in a vector, and how many vectors a core can hold."""
LINE = 16
"""The floats in a cache line."""


@functools.cache
def is_supported() -> bool:
    return sys.platform == "linux" and _CAPABILITY in ("AVX2", "AVX512") and openmp.is_present()


def beside_kernels(function: Callable[..., T], *arguments: Any) -> T:
    """Calls PyTorch between two programs, and starts no threads to spin against the pool's."""
    result: T = openmp.serially(function, *arguments) if is_supported() else function(*arguments)
    return result
