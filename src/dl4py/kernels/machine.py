"""What the kernels need to know about this processor, and PyTorch's threads to run them on."""

import ctypes
import functools
import sys

import torch

_CAPABILITY = torch.backends.cpu.get_cpu_capability()

LANES, REGISTERS = (16, 32) if _CAPABILITY == "AVX512" else (8, 16)
"""The floats in a vector, and how many vectors a core can hold."""
LINE = 16
"""The floats in a cache line."""


@functools.cache
def parallel_entry() -> int | None:
    """The address of OpenMP's fork and join. A second pool would fight PyTorch's for the cores."""
    entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return entry and ctypes.cast(entry, ctypes.c_void_p).value


@functools.cache
def is_supported() -> bool:
    return sys.platform == "linux" and _CAPABILITY in ("AVX2", "AVX512") and bool(parallel_entry())
