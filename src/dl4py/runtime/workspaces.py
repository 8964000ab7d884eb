"""Keeps freed activation memory in the process, so that later steps meet no page faults."""

import ctypes
import functools
import platform

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4  # from glibc's malloc.h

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
        _keep_freed_blocks()


@functools.cache
def _keep_freed_blocks() -> None:
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_MXFAST, 0)  # small blocks held back between large ones keep those from merging
