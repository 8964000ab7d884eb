"""Batch norm with the residual and the activation that follow it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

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


class Norm(NamedTuple):
    """One call's numbers for each channel. Its gradients follow from `sum_gradients`' sums."""

    by: Affine
    inverse: Tensor
    by_batch: bool

    @classmethod
    def of(cls, op: Normalize, *parameters: Tensor) -> "Norm":
        gamma, beta, mean, variance = parameters
        inverse = (variance + op.eps).rsqrt_()
        by = Affine(mean.contiguous(), gamma * inverse, beta.contiguous())
        return cls(by, inverse, op.by_batch)

    def gradients(self, sums: Tensor) -> tuple[Tensor, Tensor, None, None]:
        return sums[1] * self.inverse, sums[0], None, None

    def input_gradient(
        self,
        dy: Tensor,
        x: Tensor,
        sums: Tensor,
        activation: str | None,
        by_example: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        offset = slope = None
        if self.by_batch:
            offset, slope = sums * (x.shape[1] / x.numel())
            slope *= self.inverse.square()
        return channels.unnormalize(dy, x, self.by, offset, slope, activation, by_example)


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, op: Normalize, x: Tensor, residual: Tensor | None, *norm: Tensor
    ) -> Tensor:
        x, ctx.op, ctx.norm = in_rows(x), op, Norm.of(op, *norm)
        residual = residual if residual is None else in_rows(residual)
        y = channels.normalize(x, ctx.norm.by, residual, op.activation)
        ctx.save_for_backward(x, y if op.activation and residual is not None else None)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, y), norm, activation = ctx.saved_tensors, ctx.norm, ctx.op.activation
        _, for_x, for_residual, *_ = ctx.needs_input_grad
        dy, sums = channels.sum_gradients(in_rows(gradients[0]), 1, activation, y, x, norm.by)
        dx = norm.input_gradient(dy, x, sums, activation if y is None else None) if for_x else None
        return None, dx, dy if for_residual else None, *norm.gradients(sums)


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
        """An image's few channels would not fill a vector, so a whole line counts as one pixel."""
        return cls(eps, shape[3] if len(shape) == 4 and shape[1] < LANES else 1)


@dataclass(frozen=True)
class FixedNormalize(Op):
    activation: str | None

    def run(self, x: Tensor, residual: Tensor | None, by: Affine) -> Tensor:
        residual = residual if residual is None else in_rows(residual)
        return channels.normalize(in_rows(x), by, residual, self.activation)
