"""A convolution or a dense layer, with the batch norm, residual and activation that follow it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dl4py.graph import Op
from dl4py.kernels import channels
from dl4py.kernels.activations import ACTIVATIONS
from dl4py.kernels.epilogue import Epilogue
from dl4py.runtime.fused.methods import Dense, Method


@dataclass(frozen=True)
class Folding:
    """Takes a batch norm with given statistics into the weights and the bias before it."""

    method: Method
    eps: float | None

    def __call__(self, w: Tensor, b: Tensor | None, *norm: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.eps is None:
            return w, b if b is None else b.contiguous()
        gamma, beta, mean, variance = norm
        scale = gamma * torch.rsqrt(variance + self.eps)
        return self.method.scaled(w, scale), ((0 if b is None else b) - mean) * scale + beta


class _Ready(NamedTuple):
    weights: Any
    bias: Tensor | None


@dataclass(frozen=True)
class Readying:
    """Does all that a `FixedProduct`'s parameters need before an input arrives."""

    folding: Folding

    def __call__(self, *parameters: Any) -> _Ready:
        w, b = self.folding(*parameters)
        return _Ready(self.folding.method.prepare(w), b)


@dataclass(frozen=True)
class FixedProduct(Op):
    """No gradient passes through it, so its parameters can come ready-made."""

    method: Method
    activation: str | None
    shape: tuple[int, ...]

    def run(self, x: Tensor, residual: Tensor | None, ready: _Ready) -> Tensor:
        method, y = self.method, self.method.new_output(self.shape)
        epilogue = Epilogue(
            y, ready.bias, residual if residual is None else method.arranged(residual)
        )
        method.forward(method.arranged(x), ready.weights, epilogue, self.activation)
        return y


@dataclass(frozen=True)
class Product(Op):
    """The batch norm is folded under autograd, which so finds the gradients of its parameters."""

    folding: Folding
    activation: str | None
    shape: tuple[int, ...]
    backward: Method

    def run(self, x: Tensor, residual: Tensor | None, *parameters: Any) -> Any:
        return _Product.apply(self, x, residual, *self.folding(*parameters))

    def forward(
        self, x: Tensor, residual: Tensor | None, w: Tensor, b: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """The output for an arranged input, and what the activation's slope follows from."""
        method = self.folding.method
        y = method.new_output(self.shape)
        before = None if ACTIVATIONS[self.activation].reads_output else torch.empty_like(y)
        epilogue = Epilogue(
            y, b, residual if residual is None else method.arranged(residual), before
        )
        method.forward(x, method.prepare(w), epilogue, self.activation)
        return y, None if self.activation is None else y if before is None else before


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, op: Product, x: Tensor, residual: Tensor | None, w: Tensor, b: Tensor | None
    ) -> Tensor:
        x = op.folding.method.arranged(x)
        y, kept = op.forward(x, residual, w, b)
        ctx.op, ctx.shape = op, x.shape
        ctx.save_for_backward(x if ctx.needs_input_grad[3] else None, w, kept)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        method, (x, w, kept) = ctx.op.backward, ctx.saved_tensors
        _, for_x, for_residual, for_w, for_b = ctx.needs_input_grad
        dy, db = method.arranged(gradients[0]), None
        if for_b or kept is not None:
            axis = -1 if isinstance(method, Dense) else 1
            dy, [db] = channels.sum_gradients(dy, axis, ctx.op.activation, kept)
        return (
            None,
            method.input_gradient(dy, w, ctx.shape) if for_x else None,
            dy if for_residual else None,
            method.weight_gradient(dy, x) if for_w else None,
            db if for_b else None,
        )
