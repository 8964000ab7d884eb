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
def openmp() -> tuple[int | None, ...]:
    """Two addresses in PyTorch's OpenMP. A pool of our own would fight it for the cores."""
    library = ctypes.CDLL(torch._C.__file__)
    found = (getattr(library, name, 0) for name in ("GOMP_parallel", "omp_get_thread_num"))
    return tuple(ctypes.cast(function, ctypes.c_void_p).value for function in found)


@functools.cache
def is_supported() -> bool:
    return sys.platform == "linux" and _CAPABILITY in ("AVX2", "AVX512") and all(openmp())
