"""Cross-correlation over [batch, channel, *space] tensors with one to three spatial axes."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dl4py.errors import ShapeError
from dl4py.graph import Trait, Type, Value, known_size
from dl4py.graph.types import product, same_dtype, unify
from dl4py.graph.usage import LINEAR, Usage
from dl4py.ops.record import Array, Composite, Primitive, Sample, Samples, distinct
from dl4py.ops.shape import reshape, transpose
from dl4py.ops.window import Window, channels_last


def _overruns_workspace(window: Window, w: Tensor, groups: int) -> bool:
    """Whether oneDNN could corrupt the heap while it takes the gradient for these weights.

    It does for a strided 1 × 1 window over channels that do not fill its vector registers:
    https://github.com/uxlfoundation/oneDNN/issues/6035
    """
    is_strided_cell = w.requires_grad and max(window.size) == 1 < max(window.stride)
    return is_strided_cell and w.is_cpu and (groups > 1 or w.shape[1] % 16 > 0)


class Conv(Primitive):
    """Weights are [out, in / groups, *window]."""

    window: Window
    groups: int = 1
    usage = Usage(roles=LINEAR, channels=1)
    traits = Trait.CAPTURABLE | Trait.MATMUL
    batch_inputs = (0,)

    def infer(self, x: Type, w: Type, b: Type | None) -> Type:
        space = self.window.output_space(x)
        if not w.admits((None, None, *self.window.size)):
            raise ShapeError(f"the weights do not have the window's size {self.window.size}")
        unify(x.shape[1], product([w.shape[1], self.groups]), "the channels of input and weights")
        channels = unify(w.shape[0], b.shape[0] if b else None, "the channels of weights and bias")
        if isinstance(channels, int) and channels % self.groups:
            raise ShapeError(f"{channels} output channels do not divide into {self.groups} groups")
        return Type(same_dtype(x, w, b), (x.shape[0], channels, *space))

    def run(self, x: Tensor, w: Tensor, b: Tensor | None) -> Tensor:
        window = self.window
        (x, pads), w = window.prepare(x), channels_last(w)
        if _overruns_workspace(window, w, self.groups):
            x = F.pad(x, np.repeat(pads[::-1], 2).tolist()) if any(pads) else x
            window, steps = Window(window.size), (slice(None, None, n) for n in window.stride)
            x, pads = window.prepare(x[(slice(None), slice(None), *steps)])
        return torch.convolution(
            x, w, b, window.stride, pads, window.dilation, False, [0] * len(pads), self.groups
        )

    def reference(self, x: Array, w: Array, b: Array | None) -> Any:
        groups = zip(
            np.split(self.window.patches(x, 0), self.groups, axis=1),
            np.split(w.reshape(*w.shape[:2], -1), self.groups),
            strict=True,
        )
        y = np.concatenate([np.einsum("nc...k,ock->n...o", *group) for group in groups], -1)
        return np.moveaxis(y if b is None else y + b, -1, 1)

    @classmethod
    def samples(cls) -> Samples:
        image, bias = distinct(2, 4, 7, 5), distinct(6)
        yield Sample(cls(Window((3, 2), (2, 1), padding="same")), image, distinct(6, 4, 3, 2), bias)
        dilated = Window((2, 3), dilation=(3, 1), padding=((1, 1), (2, 2)))
        yield Sample(cls(dilated, groups=2), image, distinct(6, 2, 2, 3), None)
        yield Sample(cls(Window((3,), padding=((2, 0),))), image[..., 0], distinct(6, 4, 3), bias)
        volume = distinct(1, 2, 3, 4, 5)
        yield Sample(cls(Window((2, 1, 3), (1, 2, 2))), volume, distinct(6, 2, 2, 1, 3), bias)
        tall = cls(Window((9, 2)))
        yield Sample(tall, image, distinct(6, 4, 9, 2), None, rejected="window 9 exceeds size 7")
        yield Sample(cls(Window((1, 1))), image, distinct(6, 3, 1, 1), None, rejected="4 and 3")


class DepthwiseConv(Composite):
    """Weights are [*window, in, multiplier]; input channel i feeds outputs i·multiplier + m."""

    window: Window
    usage = Usage(roles=LINEAR, channels=1)
    traits = Trait.CAPTURABLE | Trait.MATMUL
    batch_inputs = (0,)

    def infer(self, x: Type, w: Type, b: Type | None) -> Type:
        *size, channels, multiplier = w.shape
        space = self.window.output_space(x)
        unify(x.shape[1], channels, "the channels of input and weights")
        grouped = w.with_shape(product([channels, multiplier]), None, *size)
        return x.with_shape(*Conv(self.window).infer(x, grouped, b).shape[:2], *space)

    def run(self, x: Tensor, w: Tensor, b: Tensor | None) -> Tensor:
        grouped = w.flatten(-2).movedim(-1, 0).unsqueeze(1)
        return Conv(self.window, groups=x.shape[1]).run(x, grouped, b)

    def decompose(self, x: Value, w: Value, b: Value | None) -> Value:
        size, channels = self.window.size, known_size(w, -2)
        by_output = transpose(reshape(w, [math.prod(size), -1]), (1, 0))
        return Conv(self.window, groups=channels)(x, reshape(by_output, [-1, 1, *size]), b)

    def reference(self, x: Array, w: Array, b: Array | None) -> Any:
        cells = w.reshape(-1, *w.shape[-2:])
        y = np.einsum("nc...k,kcm->n...cm", self.window.patches(x, 0), cells)
        y = y.reshape(*y.shape[:-2], -1)
        return np.moveaxis(y if b is None else y + b, -1, 1)

    @classmethod
    def samples(cls) -> Samples:
        image, window = distinct(2, 4, 7, 6), Window((3, 2), (2, 1), padding="same")
        yield Sample(cls(window), image, distinct(3, 2, 4, 5), distinct(20))
        yield Sample(cls(Window((1, 3))), image, distinct(1, 3, 4, 1), None)
        yield Sample(cls(window), image, distinct(3, 2, 5, 1), None, rejected="4 and 5")


def conv(x: Value, w: Value, b: Value | None, window: Window, groups: int = 1) -> Value:
    """A convolution of [batch, in, *space] with weights [out, in / groups, *window]."""
    return Conv(window, groups)(x, w, b)


def outputs_first(w: Value) -> Value:
    """From TensorFlow's and Keras's [*window, in, out] to [out, in, *window]."""
    return transpose(w, (w.rank - 1, w.rank - 2, *range(w.rank - 2)))


def depthwise_conv(x: Value, w: Value, b: Value | None, window: Window) -> Value:
    """A convolution of each channel alone, with weights [*window, in, multiplier]."""
    return DepthwiseConv(window)(x, w, b)
