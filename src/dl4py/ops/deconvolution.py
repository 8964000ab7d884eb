"""Transposed convolution over [batch, channel, *space] tensors with one to three spatial axes."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dl4py.errors import ShapeError
from dl4py.graph import Dim, Trait, Type, Value
from dl4py.graph.types import product, same_dtype, unify
from dl4py.graph.usage import LINEAR, Usage
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct
from dl4py.ops.window import Pads, Window, channels_last


class ConvTranspose(Primitive):
    """Each input cell adds a window to the output. Weights are [in, out / groups, *window].

    The window's padding is cut from the output; where it is negative, the output grows by cells
    that hold only the bias. "same" gives size * stride outputs, with an odd cell at the end.
    """

    window: Window
    groups: int = 1
    usage = Usage(roles=LINEAR, channels=1)
    traits = Trait.CAPTURABLE | Trait.MATMUL
    batch_inputs = (0,)

    @property
    def cuts(self) -> Pads:
        window = self.window
        if window.padding != "same":
            return window.padding
        totals = [extent - step for extent, step in zip(window.extent, window.stride, strict=True)]
        return tuple((int(total / 2), total - int(total / 2)) for total in totals)

    def infer(self, x: Type, w: Type, b: Type | None) -> Type:
        if x.rank != len(self.window.size) + 2:
            raise ShapeError(f"expected [batch, channels] and {len(self.window.size)} spatial axes")
        if not w.admits((None, None, *self.window.size)):
            raise ShapeError(f"the weights do not have the window's size {self.window.size}")
        inputs = unify(x.shape[1], w.shape[0], "the channels of input and weights")
        if isinstance(inputs, int) and inputs % self.groups:
            raise ShapeError(f"{inputs} input channels do not divide into {self.groups} groups")
        outputs = product([w.shape[1], self.groups])
        channels = unify(outputs, b.shape[0] if b else None, "the channels of weights and bias")
        space = (self._output_size(axis, n) for axis, n in enumerate(x.shape[2:]))
        return Type(same_dtype(x, w, b), (x.shape[0], channels, *space))

    def _output_size(self, axis: int, n: Dim) -> Dim:
        if not isinstance(n, int):
            return None
        whole = (n - 1) * self.window.stride[axis] + self.window.extent[axis]
        if whole <= (cut := sum(self.cuts[axis])):
            raise ShapeError(f"padding {cut} leaves nothing of size {whole} on spatial axis {axis}")
        return whole - cut

    def run(self, x: Tensor, w: Tensor, b: Tensor | None) -> Tensor:
        window, zeros = self.window, [0] * len(self.cuts)
        # torch cuts both sides alike, so the rest is cut, or added, afterwards.
        alike = [max(min(cut), 0) for cut in self.cuts]
        rest = [
            n - side for n, cut in zip(alike[::-1], self.cuts[::-1], strict=True) for side in cut
        ]
        x, w = channels_last(x), channels_last(w)
        y = torch.convolution(
            x, w, None, window.stride, alike, window.dilation, True, zeros, self.groups
        )
        for pads in [max(n, 0) for n in rest], [min(n, 0) for n in rest]:  # a cut may reach a pad
            y = F.pad(y, pads) if any(pads) else y
        return y if b is None else y + b.reshape(-1, *[1] * len(zeros))

    def reference(self, x: Array, w: Array, b: Array | None) -> Any:
        window = self.window
        spread = np.zeros((*x.shape[:2], *((np.array(x.shape[2:]) - 1) * window.stride + 1)))
        spread[tuple(slice(None, None, step) for step in (1, 1, *window.stride))] = x
        margins = [
            extent - 1 + step for extent, step in zip(window.extent, window.stride, strict=True)
        ]
        full = Window(window.size, (), window.dilation, tuple((n, n) for n in margins))
        mirrored = w.reshape(*w.shape[:2], -1)[..., ::-1]
        groups = zip(
            np.split(full.patches(spread, 0), self.groups, 1),
            np.split(mirrored, self.groups),
            strict=True,
        )
        y = np.concatenate([np.einsum("nc...k,cok->n...o", *group) for group in groups], -1)
        kept = (
            slice(s + cut[0], -s - cut[1]) for s, cut in zip(window.stride, self.cuts, strict=True)
        )
        return np.moveaxis(y[:, *kept] + (0 if b is None else b), -1, 1).astype(x.dtype)

    @classmethod
    def samples(cls) -> Samples:
        image, w, bias = distinct(2, 4, 3, 5), distinct(4, 6, 3, 2), distinct(6)
        yield Sample(cls(Window((3, 2), (2, 1), padding="same")), image, w, bias)
        yield Sample(cls(Window((3, 2), (2, 3), (1, 2), ((1, 1), (2, 0)))), image, w, None)
        yield Sample(cls(Window((3, 2), (1, 4), padding=((0, 1), (-1, -1)))), image, w, bias)
        yield Sample(cls(Window((3,), (2,))), image[..., 0], w[..., 0], bias)
        yield Sample(cls(Window((3, 2), (2, 1)), groups=2), image, w[:, :3], bias)
        volume = distinct(1, 2, 3, 4, 5)
        yield Sample(cls(Window((2, 1, 3), (1, 2, 2))), volume, distinct(2, 6, 2, 1, 3), bias)
        cut = cls(Window((3, 2), padding=((3, 3), (0, 0))))
        yield Sample(cut, image, w, None, rejected="leaves nothing")
        yield Sample(cls(Window((3, 2))), image, w[:3], None, rejected="4 and 3")


def conv_transpose(x: Value, w: Value, b: Value | None, window: Window, groups: int = 1) -> Value:
    return ConvTranspose(window, groups)(x, w, b)
