"""Pooling over [batch, channel, *space] tensors with one to three spatial axes."""

import math
from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dl4py.errors import ShapeError
from dl4py.graph import Dim, Trait, Type, Value
from dl4py.ops.convolution import Conv
from dl4py.ops.elementwise import equal, where
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct
from dl4py.ops.window import CentredWindow, Window


def _lowest(x: Tensor) -> float:
    return -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min


def _max_pool(window: Window, x: Tensor, pads: list[int], return_indices: bool = False) -> Any:
    if x.is_cuda and x.dtype == torch.float64:  # the channels-last kernel misaligns its doubles
        x = x.clone(memory_format=torch.contiguous_format)
    pool: Any = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[len(pads) - 1]
    return pool(x, window.size, window.stride, pads, window.dilation, False, return_indices)


class MaxPool(Primitive):
    """The largest value in each window. Padding never wins."""

    window: Window

    traits = Trait.CAPTURABLE | Trait.BFLOAT16_SAFE
    batch_inputs = (0,)

    def infer(self, x: Type) -> Type:
        if x.dtype in ("bool", "uint16", "uint32", "uint64"):
            raise ShapeError(f"cannot pool {x.dtype}. Cast it first")
        return x.with_shape(*x.shape[:2], *self.window.output_space(x))

    def run(self, x: Tensor) -> Any:
        return _max_pool(self.window, *self.window.prepare(x, _lowest(x), pool=True))

    def reference(self, x: Array) -> Any:
        return self.window.patches(x, -np.inf).max(-1)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(Window((3, 2), (2, 1), padding="same")), distinct(2, 3, 7, 5) - 3)
        yield Sample(cls(Window((3,), dilation=(2,), padding=((2, 2),))), distinct(2, 3, 7))
        yield Sample(cls(Window((2, 1, 3), (1, 2, 2))), distinct(1, 2, 3, 4, 5))
        yield Sample(cls(CentredWindow((1, 3), (4, 2), padding="same")), distinct(2, 3, 8, 5))
        yield Sample(cls(Window((9, 2))), distinct(2, 3, 7, 5), rejected="window 9 exceeds size 7")
        yield Sample(cls(Window((2,))), distinct(2, 3, 7) > 0, rejected="cannot pool bool")


class MaxPoolWithArgmax(Primitive):
    """Max pooling, and where each maximum first lies in its channel's flattened space."""

    window: Window

    gives = 0, "int64"

    def infer(self, x: Type) -> tuple[Type, Type]:
        values = MaxPool(self.window).infer(x)
        return values, Type("int64", values.shape)

    def run(self, x: Tensor) -> tuple[Tensor, Tensor]:
        window, space = self.window, x.shape[2:]
        padded, pads = window.prepare(x, _lowest(x), pool=True)
        values, found = _max_pool(window, padded, pads, return_indices=True)
        if padded.shape == x.shape:
            return values, found
        cells = torch.arange(space.numel(), dtype=torch.float64, device=x.device).view(1, 1, *space)
        positions = window.prepare(cells, -1, pool=True)[0].flatten()[found]
        # Padding wins only a tie with all of the window, and then the first real cell is meant.
        first = -MaxPool(window).run(-cells)
        return values, torch.where(positions < 0, first.nan_to_num(posinf=-1), positions).long()

    def reference(self, x: Array) -> tuple[Array, Array]:
        cells = self.window.patches(np.arange(x[0, 0].size).reshape(1, 1, *x.shape[2:]), -1)
        patches = self.window.patches(x.astype(float), np.nan)
        largest = np.nanmax(patches, -1, keepdims=True)
        positions = np.take_along_axis(cells, (patches == largest).argmax(-1, keepdims=True), -1)
        return largest[..., 0].astype(x.dtype), positions[..., 0]

    @classmethod
    def samples(cls) -> Samples:
        for sample in MaxPool.samples():
            assert isinstance(sample.op, MaxPool)
            yield Sample(cls(sample.op.window), *sample.inputs, rejected=sample.rejected)
        yield Sample(cls(Window((3, 2), padding="same")), np.zeros((1, 2, 4, 3), "uint8"))


class AvgPool(Primitive):
    """The mean of each window, over its real cells or, with `count_padding`, over all."""

    window: Window
    count_padding: bool = False

    traits = Trait.CAPTURABLE | Trait.BFLOAT16_SAFE
    batch_inputs = (0,)

    def infer(self, x: Type) -> Type:
        return x.with_shape(*x.shape[:2], *self.window.output_space(x))

    def run(self, x: Tensor) -> Tensor:
        means = self._mean_with_padding(x)
        if self.count_padding or not any(map(any, self.window.pads(x.shape[2:]))):
            return means
        return means / self._mean_with_padding(x.new_ones(1, 1, *x.shape[2:]))

    def _mean_with_padding(self, x: Tensor) -> Tensor:
        window, channels = self.window, x.shape[1]
        if len(window.size) == 3 or window.extent != window.size:
            # torch's kernels cannot dilate, and the 3D one rejects inputs smaller than the window.
            cell = x.new_full((channels, 1, *window.size), 1 / math.prod(window.size))
            return Conv(window, groups=channels).run(x, cell, None)
        x, pads = window.prepare(x, pool=True)
        if x.is_cuda and x.requires_grad and any(pads):  # its padded backward pass is wrong
            x, pads = F.pad(x, [pad for pad in pads[::-1] for _ in range(2)]), [0] * len(pads)
        pool = torch.avg_pool1d if len(pads) == 1 else F.avg_pool2d
        return pool(x, window.size, window.stride, pads)

    def reference(self, x: Array) -> Any:
        return np.nanmean(self.window.patches(x, 0 if self.count_padding else np.nan), -1)

    @classmethod
    def samples(cls) -> Samples:
        same = Window((3, 2), (2, 1), padding="same")
        for window in same, replace(same, padding=((1, 1), (1, 1))), replace(same, dilation=(2, 1)):
            yield Sample(cls(window), distinct(2, 3, 7, 5))
            yield Sample(cls(window, count_padding=True), distinct(2, 3, 7, 5))
        yield Sample(cls(Window((3,), (2,))), distinct(2, 3, 7))
        yield Sample(cls(Window((2, 1, 3), (1, 2, 2), padding="same")), distinct(1, 2, 3, 4, 5))


class PoolMask(Primitive):
    """Max pooling of a mask. An axis of size 1 stands for all positions, and so stays as it is."""

    window: Window

    batch_inputs = (0,)

    def infer(self, mask: Type) -> Type:
        pooled = self.along(mask.shape[2:]).output_space(mask)
        return mask.with_shape(*mask.shape[:2], *pooled)

    def run(self, mask: Tensor) -> Any:
        return MaxPool(self.along(mask.shape[2:])).run(mask).clamp_min(0)

    def reference(self, mask: Array) -> Any:
        return self.along(mask.shape[2:]).patches(mask, 0).max(-1)

    def along(self, space: Sequence[Dim]) -> Window:
        def where_sliding(values: Sequence[Any], neutral: Any) -> tuple[Any, ...]:
            return tuple(neutral if n == 1 else v for n, v in zip(space, values, strict=True))

        size, stride, _, padding = astuple(self.window)
        padding = padding if padding == "same" else where_sliding(padding, (0, 0))
        size, stride = where_sliding(size, 1), where_sliding(stride, 1)
        return replace(self.window, size=size, stride=stride, padding=padding)

    @classmethod
    def samples(cls) -> Samples:
        padded = cls(Window((3, 2), (2, 1), padding=((1, 1), (2, 2))))
        for space in (7, 5), (7, 1), (1, 5), (1, 1):
            yield Sample(padded, distinct(2, 1, *space, low=0))
        yield Sample(cls(Window((3,), (2,), padding="same")), distinct(2, 1, 8, low=0))


def max_pool(x: Value, window: Window) -> Value:
    """The largest value in each window. Padding never wins."""
    return MaxPool(window)(x)


def avg_pool(x: Value, window: Window, *, count_padding: bool = False) -> Value:
    """The mean of each window, over its real cells or, with `count_padding`, over all."""
    return AvgPool(window, count_padding)(x)


def sum_pool(x: Value, window: Window) -> Value:
    return avg_pool(x, window, count_padding=True) * math.prod(window.size)


def root(sums: Value, p: int) -> Value:
    """The last step of a p-norm. The root of 0 has no finite derivative, and gets 0."""
    empty = equal(sums, 0)
    return where(empty, 0.0, where(empty, 1.0, sums) ** (1 / p))
