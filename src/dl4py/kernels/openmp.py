"""Gets along with PyTorch's OpenMP threads.

They spin for milliseconds after a parallel region, and would take the cores from the pool's
workers. A region also waits for all its threads, which costs a time slice if one has no core. So
small ops start no region, and for a while after a large op the pool borrows those threads.
"""

import ctypes
import functools
import time
from collections.abc import Callable
from typing import Any

import torch

GRAIN = 32768
"""The number of elements up to which PyTorch itself runs an element-wise op on one thread."""
_BORROWING_SECONDS = 0.25  # so long that the one clash at its end costs 1%
_FOR_NATIVE_CODE = "GOMP_parallel_start", "GOMP_parallel_end", "omp_get_thread_num"

_LIBRARY = ctypes.PyDLL(torch._C.__file__)  # keeps the GIL
_borrow_until = 0.0


def is_present() -> bool:
    return all(hasattr(_LIBRARY, name) for name in _FOR_NATIVE_CODE)


def link() -> None:
    """Lets native code call OpenMP by name. The process may hold other copies than PyTorch's."""
    import llvmlite.binding as llvm

    for name in _FOR_NATIVE_CODE:
        llvm.add_symbol(name, ctypes.cast(_LIBRARY[name], ctypes.c_void_p).value)


def serially(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls it with no parallel region. The setting is the calling thread's own."""
    threads = torch.get_num_threads()
    try:
        _LIBRARY.omp_set_num_threads(1)
        return function(*arguments)
    finally:
        _LIBRARY.omp_set_num_threads(threads)


def in_parallel(function: Callable[..., Any], *arguments: Any) -> Any:
    global _borrow_until
    result = function(*arguments)
    _borrow_until = time.monotonic() + _BORROWING_SECONDS
    return result


def should_borrow() -> bool:
    return time.monotonic() < _borrow_until or _pins_threads()


@functools.cache
def _pins_threads() -> bool:
    """As under OMP_PROC_BIND. Threads of our own would then inherit the caller's one core."""
    return bool(_LIBRARY.omp_get_proc_bind())
