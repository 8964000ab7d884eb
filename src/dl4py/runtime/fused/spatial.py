"""Passes over whole images: max pooling, both ends of squeeze-and-excite, scaling colours."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dl4py.graph import Op
from dl4py.kernels import gating, pooling
from dl4py.kernels.images import Sliding, in_rows


@dataclass(frozen=True)
class SpatialMean(Op):
    shape: tuple[int, ...]

    def run(self, x: Tensor) -> Any:
        x = in_rows(x)
        return (_Mean.apply(x) if x.requires_grad else gating.spatial_mean(x)).view(self.shape)


class _Mean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.shape = x.shape
        return gating.spatial_mean(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        shares: Tensor = gradients[0] / (ctx.shape[2] * ctx.shape[3])
        return shares[..., None, None].expand(ctx.shape)


@dataclass(frozen=True)
class Gate(Op):
    """An image times a factor for each example and channel."""

    def run(self, x: Tensor, gate: Tensor) -> Any:
        x, gate = in_rows(x), gate.contiguous()
        return (
            _Gate.apply(x, gate) if x.requires_grad or gate.requires_grad else gating.gated(x, gate)
        )


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gate: Tensor) -> Tensor:
        ctx.save_for_backward(x, gate)
        return gating.gated(x, gate)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        return gating.gate_gradients(in_rows(gradients[0]), *ctx.saved_tensors)


@dataclass(frozen=True)
class ByColour(Op):
    """Arithmetic between channels-last images and a number for each colour.

    PyTorch would loop over three elements at a time. Repeated along a line, they fill vectors.
    """

    op: Op

    def run(self, images: Tensor, colours: Tensor) -> Any:
        return self.op.run(images, colours.flatten().repeat(images.shape[2], 1))


@dataclass(frozen=True)
class Largest(Op):
    """Max pooling."""

    sliding: Sliding

    def run(self, x: Tensor) -> Any:
        if x.requires_grad:
            return _Largest.apply(x, self.sliding)
        return pooling.largest(in_rows(x), self.sliding, with_winners=False)[0]


class _Largest(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, sliding: Sliding) -> Tensor:
        y, winners = pooling.largest(in_rows(x), sliding, with_winners=True)
        ctx.save_for_backward(winners)
        ctx.sliding, ctx.shape = sliding, x.shape
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        [winners] = ctx.saved_tensors
        return pooling.route(in_rows(gradients[0]), winners, ctx.sliding, ctx.shape), None
