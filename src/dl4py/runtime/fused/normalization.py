"""Batch norm with the residual and the activation that follow it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dl4py.graph import Op
from dl4py.kernels import channels
from dl4py.kernels.channels import Affine
from dl4py.kernels.images import in_rows
from dl4py.kernels.machine import LANES


@dataclass(frozen=True)
class Moments(Op):
    """A batch's mean and variance. `Normalize` answers for their gradients."""

    def run(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return channels.moments(in_rows(x))


@dataclass(frozen=True)
class Normalize(Op):
    """For the backward pass it keeps its input, and after a residual its activation."""

    eps: float
    activation: str | None
    by_batch: bool

    def run(self, *inputs: Tensor | None) -> Any:
        """Takes x, the residual, gamma, beta, the mean and the variance."""
        return _Normalize.apply(self, *inputs)


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, op: Normalize, x: Tensor, residual: Tensor | None, *norm: Tensor
    ) -> Tensor:
        (gamma, beta, mean, variance), x = norm, in_rows(x)
        ctx.op, ctx.inverse = op, (variance + op.eps).rsqrt_()
        ctx.by = Affine(mean.contiguous(), gamma * ctx.inverse, beta.contiguous())
        y = channels.normalize(
            x, ctx.by, residual if residual is None else in_rows(residual), op.activation
        )
        ctx.save_for_backward(x, y if op.activation and residual is not None else None)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, y), by, activation = ctx.saved_tensors, ctx.by, ctx.op.activation
        dy, sums = channels.sum_gradients(in_rows(gradients[0]), 1, activation, y, x, by)
        dx = None
        if ctx.needs_input_grad[1]:
            offset = slope = None
            if ctx.op.by_batch:
                offset, slope = sums * (x.shape[1] / x.numel())
                slope *= ctx.inverse.square()
            dx = channels.unnormalize(dy, x, by, offset, slope, activation if y is None else None)
        for_residual = dy if ctx.needs_input_grad[2] else None
        return None, dx, for_residual, sums[1] * ctx.inverse, sums[0], None, None


@dataclass(frozen=True)
class Scaling:
    """Readies a `FixedNormalize`'s parameters."""

    eps: float
    repeats: int

    def __call__(self, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor) -> Affine:
        vectors = mean, gamma * torch.rsqrt(variance + self.eps), beta
        return Affine(*(x.repeat(self.repeats) for x in vectors))

    @classmethod
    def of(cls, eps: float, shape: tuple[int, ...]) -> "Scaling":
        """A picture's few channels would not fill a vector, so a whole line counts as one pixel."""
        return cls(eps, shape[3] if len(shape) == 4 and shape[1] < LANES else 1)


@dataclass(frozen=True)
class FixedNormalize(Op):
    activation: str | None

    def run(self, x: Tensor, residual: Tensor | None, by: Affine) -> Tensor:
        residual = residual if residual is None else in_rows(residual)
        return channels.normalize(in_rows(x), by, residual, self.activation)
