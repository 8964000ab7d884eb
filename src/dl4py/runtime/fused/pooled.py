"""A convolution that learns, with the activation and the max pooling that follow it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dl4py.graph import Op
from dl4py.kernels import channels, pooling, sparse
from dl4py.kernels.images import Sliding, in_rows
from dl4py.runtime.fused.product import Product


@dataclass(frozen=True)
class PooledProduct(Op):
    """The backward pass never makes the convolution's own gradient, which is mostly zeros."""

    product: Product
    """Its activation's slope follows from the output."""
    moves: Sliding
    pooling: Sliding

    def run(self, x: Tensor, residual: None, *parameters: Any) -> Any:
        return _Pooled.apply(self, x, *self.product.folding(*parameters))


class _Pooled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: PooledProduct, x: Tensor, w: Tensor, b: Tensor | None) -> Tensor:
        x = in_rows(x)
        unpooled, _ = op.product.forward(x, None, w, b)
        y, winners = pooling.largest(unpooled, op.pooling, with_winners=True)
        ctx.op = op
        ctx.save_for_backward(x, w, y if op.product.activation else None, winners)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        op, (x, w, kept, winners) = ctx.op, ctx.saved_tensors
        _, for_x, for_w, for_b = ctx.needs_input_grad
        dy, [db] = channels.sum_gradients(in_rows(gradients[0]), 1, op.product.activation, kept)
        found = sparse.Gradients(dy, winners, x.shape, op.moves, op.pooling)
        return (
            None,
            found.of_input(w) if for_x else None,
            found.of_weights(x) if for_w else None,
            db if for_b else None,
        )
