"""Where a program finds its arguments, and where it leaves its results."""

from collections.abc import Sequence

from torch import Tensor

from dl4py.compiler.native import is_dense_tensor
from dl4py.graph import Value
from dl4py.kernels.assembly import Slot
from dl4py.kernels.buffer import (
    ITEM_BYTES,
    Argument,
    Buffer,
    empty_like,
    empty_strided,
    strides_for,
)
from dl4py.kernels.loops import copy, dense


def as_parameter(position: int, x: Value, strides: Sequence[int] | None) -> Buffer | Slot:
    if not is_dense_tensor(x):
        return Slot()
    buffer = empty_strided(x.type.sizes, tuple(strides or strides_for(x.type.sizes)), x.dtype)
    buffer.storage.source = Argument(position)
    return buffer


def row_major(x: Buffer | Slot) -> Buffer | Slot:
    return dense(x) if isinstance(x, Buffer) else x


def as_result(x: Buffer | Slot, variable: Tensor | None) -> Buffer | Slot:
    """With a storage to itself. A gradient lies as its variable does, so both are flat vectors."""
    if isinstance(x, Slot):
        return x
    if variable is not None:
        fits = x.has_strides(strides := variable.stride())
        target = x.as_strided(x.shape, strides) if fits else empty_strided(x.shape, strides)
    else:
        is_whole = x.is_dense(x.order) and x.storage.size == x.size * ITEM_BYTES[x.dtype]
        target = x if is_whole else empty_like(x)
    if target.storage is x.storage and not x.storage.source:
        return target
    return copy(x, empty_strided(target.shape, target.strides, x.dtype))
