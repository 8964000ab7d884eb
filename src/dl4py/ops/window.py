"""The geometry that convolution and pooling share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import lru_cache
from typing import Literal, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from dl4py.errors import ShapeError
from dl4py.graph import Dim, Shape, Type
from dl4py.ops.record import Array

Pads: TypeAlias = tuple[tuple[int, int], ...]
"""(before, after) for each spatial axis."""

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def channels_last(x: Tensor) -> Tensor:
    """`x` in the memory order that oneDNN and cuDNN are fastest in. Mostly it already is.

    Axes of size 1 get that order's strides too. `contiguous` ignores them, but PyTorch's kernels
    guess a memory format from them, and read the wrong elements where the two disagree.
    """
    x = x.contiguous(memory_format=_CHANNELS_LAST.get(x.ndim, torch.contiguous_format))
    if 1 not in x.shape or x.stride() == (strides := _strides(x.shape)):
        return x
    return x.as_strided(x.shape, strides)


@lru_cache(256)
def _strides(shape: torch.Size) -> tuple[int, ...]:
    if len(shape) not in _CHANNELS_LAST:
        return _row_major(shape)
    batch, *space, channel = _row_major((shape[0], *shape[2:], shape[1]))
    return batch, channel, *space


def _row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Window:
    """A window that slides over the spatial axes of a [batch, channel, *space] tensor."""

    size: tuple[int, ...]
    stride: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()
    padding: Pads | Literal["same"] = ()
    """"same" pads to ceil(size / stride) outputs, with an odd cell at the end."""

    def __post_init__(self) -> None:
        for name, neutral in ("stride", 1), ("dilation", 1), ("padding", (0, 0)):
            object.__setattr__(self, name, getattr(self, name) or (neutral,) * len(self.size))

    @property
    def extent(self) -> tuple[int, ...]:
        """The cells that the dilated window spans."""
        return tuple(d * (k - 1) + 1 for k, d in zip(self.size, self.dilation, strict=True))

    def pads(self, space: Sequence[int]) -> Pads:
        if self.padding != "same":
            return self.padding
        axes = zip(space, self.stride, self.extent, strict=True)
        totals = [max(extent - (n % stride or stride), 0) for n, stride, extent in axes]
        return tuple((total // 2, total - total // 2) for total in totals)

    def margins(self, space: Sequence[int], counts: Sequence[int]) -> Pads:
        """The pads that so many windows reach: negative by the cells that they leave out."""
        axes = zip(space, counts, self.stride, self.extent, self._leads(space), strict=True)
        return tuple((lead, (k - 1) * step + span - lead - n) for n, k, step, span, lead in axes)

    def _leads(self, space: Sequence[int]) -> list[int]:
        return [before for before, _ in self.pads(space)]

    def output_space(self, x: Type) -> Shape:
        if x.rank != len(self.size) + 2:
            raise ShapeError(f"expected [batch, channels] and {len(self.size)} spatial axes")
        return tuple(self._output_size(axis, n) for axis, n in enumerate(x.shape[2:]))

    def _output_size(self, axis: int, n: Dim) -> Dim:
        stride, extent = self.stride[axis], self.extent[axis]
        added = extent - 1 if self.padding == "same" else sum(self.padding[axis])
        if not isinstance(n, int):
            return n if stride == 1 and added == extent - 1 else None
        if n + added < extent:
            raise ShapeError(f"window {extent} exceeds size {n + added} on spatial axis {axis}")
        return (n + added - extent) // stride + 1

    def prepare(
        self, x: Tensor, fill: float = 0.0, *, pool: bool = False
    ) -> tuple[Tensor, list[int]]:
        """The input and padding for a torch kernel, copying only for pads that those cannot do.

        They pad both sides alike, and the pooling ones by at most half a window.
        """
        x, pads = channels_last(x), self.pads(x.shape[2:])
        axes = zip(pads, self.size, strict=True)
        if all(a == b and not (pool and 2 * a > k) for (a, b), k in axes):
            return x, [before for before, _ in pads]
        padded = F.pad(x, [side for pad in pads[::-1] for side in pad], value=fill)
        return channels_last(padded), [0] * len(pads)

    def patches(self, x: Array, fill: float) -> Array:
        """[batch, channel, *output space, window cells], for references."""
        padded = np.pad(x, ((0, 0), (0, 0), *self.pads(x.shape[2:])), constant_values=fill)
        views = sliding_window_view(padded, self.extent, tuple(range(2, x.ndim)))
        steps = 1, 1, *self.stride, *self.dilation
        picked = views[tuple(slice(None, None, step) for step in steps)]
        return np.reshape(picked, (*picked.shape[: x.ndim], -1))


class CentredWindow(Window):
    """Where "same" windows leave cells over, half of those are skipped at the start, as in ND4J."""

    def prepare(
        self, x: Tensor, fill: float = 0.0, *, pool: bool = False
    ) -> tuple[Tensor, list[int]]:
        return super().prepare(x[self._kept(x.shape[2:])], fill, pool=pool)

    def patches(self, x: Array, fill: float) -> Array:
        return super().patches(x[self._kept(x.shape[2:])], fill)

    def _leads(self, space: Sequence[int]) -> list[int]:
        leads = zip(super()._leads(space), self._kept(space)[2:], strict=True)
        return [lead - kept.start for lead, kept in leads]

    def _kept(self, space: Sequence[int]) -> tuple[slice, ...]:
        axes = zip(space, self.stride, self.extent, strict=True)
        starts = [max((n % step or step) - extent, 0) // 2 for n, step, extent in axes]
        return tuple(slice(start, None) for start in (0, 0, *starts))


def centred(window: Window) -> Window:
    """`window` as ND4J slides it, which differs only where a "same" one may skip two cells."""
    skips = any(step > n + 1 for step, n in zip(window.stride, window.extent, strict=True))
    return CentredWindow(*astuple(window)) if skips and window.padding == "same" else window
