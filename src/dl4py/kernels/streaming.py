"""Non-temporal stores: they write whole lines past the caches, which spares reading those first."""

from collections.abc import Sequence

from dl4py.kernels.buffer import Buffer
from dl4py.kernels.machine import LINE

LEAST_STREAMED = 4 << 20
"""Of so many floats, the last-level cache would keep few until they are read."""


def is_worth_streaming(outputs: Sequence[Buffer], run: int) -> bool:
    """For a kernel that writes `run` neighbours at a time. An unaligned store would fault."""

    def suits(x: Buffer) -> bool:
        steps = (step for n, step in zip(x.shape, x.strides, strict=True) if 1 not in (n, step))
        is_aligned = not x.storage.source and not any(k % LINE for k in (x.offset, run, *steps))
        return x.size >= LEAST_STREAMED and x.dtype == "float32" and is_aligned

    return bool(outputs) and all(map(suits, outputs))
