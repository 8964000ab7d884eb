"""Keeps freed activation memory in the process, so that later steps meet no page faults."""

import ctypes
import functools
import platform

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4  # from glibc's malloc.h
_SLIVERS = [*range(24, 137, 16)] * 7  # the cache holds seven of each size
_UNCACHED = 2048

WANTED = {"workspaces": True, "cuda_graphs": True}


def configure(*, workspaces: bool | None = None, cuda_graphs: bool | None = None) -> None:
    """Choose which memory dl4py may hold on to between steps. What is left out stays as it is.

    By default the first `fit` or `output` tells glibc's malloc to keep freed blocks instead of
    unmapping them. That about halves a large training step, but it holds for the whole process,
    whose size then stays at its peak. `workspaces=False`, before that first call, prevents it.

    On a GPU, a call that keeps coming is recorded as a CUDA graph, unless `cuda_graphs=False`.
    """
    given = {"workspaces": workspaces, "cuda_graphs": cuda_graphs}
    WANTED.update({name: value for name, value in given.items() if value is not None})


def activate() -> None:
    if WANTED["workspaces"]:
        _tuned_glibc()


def close_gaps() -> None:
    """Let the free blocks merge, before blocks of new sizes are asked for.

    To align a tensor, glibc cuts slivers off its ends. They wait in a cache that counts as in use,
    and keep the freed tensors apart. One that has grown into its free neighbour passes that cache.
    """
    if WANTED["workspaces"] and (glibc := _tuned_glibc()):
        for sliver in [glibc.malloc(size) for size in _SLIVERS]:
            glibc.free(glibc.realloc(sliver, _UNCACHED))


def release_free_pages() -> None:
    """Before memory is taken elsewhere. Loading a model leaves as much free as its weights take."""
    if WANTED["workspaces"] and (glibc := _tuned_glibc()):
        glibc.malloc_trim(0)


@functools.cache
def _tuned_glibc() -> ctypes.CDLL | None:
    if platform.libc_ver()[0] != "glibc":
        return None
    glibc = ctypes.CDLL(None)
    glibc.mallopt(_M_MMAP_MAX, 0)
    glibc.mallopt(_M_TRIM_THRESHOLD, -1)
    glibc.mallopt(_M_MXFAST, 0)  # small blocks held back between large ones keep those from merging
    glibc.malloc.restype = glibc.realloc.restype = ctypes.c_void_p
    glibc.malloc.argtypes = [ctypes.c_size_t]
    glibc.realloc.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    glibc.free.argtypes = [ctypes.c_void_p]
    return glibc
