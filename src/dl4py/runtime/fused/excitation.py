"""Batch norm, an activation and squeeze-and-excite in training: two ops around the gate's layers.

The activated image is never stored, and nor is its gradient: that is dy·gate plus the mean's share,
so the norm's sums are known from sums by example. `Excite` hands the parts back to `Squeeze` as the
gradients of a `_Link`'s tensors.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dl4py.graph import Op
from dl4py.kernels.gating import Activated
from dl4py.kernels.images import in_rows
from dl4py.runtime.fused.normalization import Norm, Normalize


class _Link(NamedTuple):
    image: Activated
    """Its `x` receives dy."""
    gate: Tensor
    """Receives the gate."""
    sums: Tensor
    """Receives the gated image's part of the norm's sums."""


@dataclass(frozen=True)
class Squeeze(Op):
    """Takes x and a norm's parameters. Gives the activated image's mean, and `Excite`'s link."""

    norm: Normalize
    shape: tuple[int, ...]

    def run(self, x: Tensor, *parameters: Tensor) -> tuple[Tensor, _Link]:
        mean, x, gate, sums, by = _Squeeze.apply(self.norm, x, *parameters)
        return mean.view(self.shape), _Link(Activated(x, by, self.norm.activation), gate, sums)


class _Squeeze(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Normalize, x: Tensor, *parameters: Tensor) -> tuple[Any, ...]:
        x, ctx.op, ctx.norm = in_rows(x), op, Norm.of(op, *parameters)
        (examples, channels, height, width), by = x.shape, ctx.norm.by
        means = Activated(x, by, op.activation).sums(factor=1 / (height * width))
        ctx.save_for_backward(x, means[:, 1:])
        receivers = x.new_empty(examples, channels), x.new_empty(2, channels)
        return means[:, 0].clone(), x.detach(), *receivers, by

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, slopes), (for_mean, dy, gate, sums, _) = ctx.saved_tensors, gradients
        sums, dx = sums + (for_mean[:, None] * slopes).sum(0), None
        if ctx.needs_input_grad[1]:
            by_example = gate, (for_mean / (x.shape[2] * x.shape[3])).contiguous()
            dx = ctx.norm.input_gradient(in_rows(dy), x, sums, ctx.op.activation, by_example)
        return None, dx, *ctx.norm.gradients(sums)


@dataclass(frozen=True)
class Excite(Op):
    def run(self, link: _Link, gate: Tensor) -> Any:
        return _Excite.apply(gate.flatten(1).contiguous(), *link.image, link.gate, link.sums)


class _Excite(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, x: Tensor, by: Any, activation: Any, *_: Tensor) -> Tensor:
        ctx.by, ctx.activation = by, activation
        ctx.save_for_backward(gate, x)
        return Activated(x, by, activation).gated(gate)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gate, x), dy = ctx.saved_tensors, in_rows(gradients[0])
        sums = Activated(x, ctx.by, ctx.activation).sums(dy)
        return sums[:, 0], dy, None, None, gate, (gate[:, None] * sums[:, 1:]).sum(0)
