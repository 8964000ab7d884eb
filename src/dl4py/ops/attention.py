"""Scaled dot-product attention."""

import math
from typing import Any

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from dl4py.errors import ShapeError
from dl4py.graph import Trait, Type, Value
from dl4py.graph.types import same_dtype, unify
from dl4py.ops.elementwise import is_nan, where
from dl4py.ops.linalg import linear
from dl4py.ops.record import Array, Composite, Sample, Samples, distinct
from dl4py.ops.reduction import softmax
from dl4py.ops.shape import move_axis, reshape, sizes, unsqueeze


class Attention(Composite):
    """softmax(scale·q·kᵀ + bias)·v, for q, k and v as [batch, heads, steps, features].

    The bias broadcasts against [batch, heads, query steps, key steps], and so do the two booleans
    that may follow it. Where `mask` is false, a score is the bias alone. Where `kept` is false, a
    weight is 0 after the softmax, as in dropout.
    """

    scale: float
    nan_to_zero: bool = False
    """A query whose softmax is NaN has weights of 0, as in PyTorch's exports."""

    traits = Trait.CAPTURABLE | Trait.MATMUL
    batch_inputs = (0, 1, 2, 3, 4, 5)

    def infer(self, q: Type, k: Type, v: Type, bias: Type | None, *masks: Type | None) -> Type:
        if not q.rank == k.rank == v.rank == 4:
            raise ShapeError("expected [batch, heads, steps, features]")
        if any(x and x.dtype != "bool" for x in masks):
            raise ShapeError("the masks must be bool")
        unify(q.shape[3], k.shape[3], "the sizes of queries and keys")
        unify(k.shape[2], v.shape[2], "the lengths of keys and values")
        batch, heads = (
            unify(unify(q.shape[axis], k.shape[axis], what), v.shape[axis], what)
            for axis, what in enumerate(["the batch sizes", "the numbers of heads"])
        )
        return Type(same_dtype(q, k, v, bias), (batch, heads, q.shape[2], v.shape[3]))

    def run(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        bias: Tensor | None,
        mask: Tensor | None = None,
        kept: Tensor | None = None,
    ) -> Tensor:
        if mask is None and kept is None:
            y = self._fused(q, k, v, bias)
            if self.nan_to_zero:  # weights of 0 still pass on a value that is not finite
                return torch.where(y.isnan(), (0 * v.detach()).sum(2, keepdim=True), y)
            return y
        scores = q @ k.mT * self.scale
        scores = scores if mask is None else scores.where(mask, 0)
        weights = torch._safe_softmax(scores if bias is None else scores + bias, 3)
        weights = weights.nan_to_num(0) if self.nan_to_zero else weights
        return (weights if kept is None else weights.where(kept, 0)) @ v

    def _fused(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
        if bias is not None and any(x.requires_grad for x in (q, k, v, bias)):
            # The fused backward pass loses a row's sum where a large penalty masks all of that row.
            return torch._scaled_dot_product_attention_math(q, k, v, bias, scale=self.scale)[0]
        bias = bias if bias is None or bias.ndim > 1 else bias.reshape(1, -1)
        if bias is not None and bias.is_cuda:  # whose kernels cannot broadcast it over the keys
            bias = bias.expand(*bias.shape[:-1], k.shape[2]).contiguous()
        return F.scaled_dot_product_attention(q, k, v, bias, scale=self.scale)

    def decompose(self, q: Value, k: Value, v: Value, *others: Value | None) -> Value:
        return self.weights(q, k, *others) @ v

    def weights(
        self,
        q: Value,
        k: Value,
        bias: Value | None,
        mask: Value | None = None,
        kept: Value | None = None,
    ) -> Value:
        """[batch, heads, query steps, key steps]."""
        scores = q @ move_axis(k, 2, 3) * self.scale
        scores = where(mask, scores, 0) if mask else scores
        weights = softmax(scores + bias if bias else scores, axis=3)
        weights = where(is_nan(weights), 0, weights) if self.nan_to_zero else weights
        return where(kept, weights, 0) if kept else weights

    def reference(self, q: Array, k: Array, v: Array, bias: Array | None, *masks: Any) -> Any:
        mask, kept = (True if x is None else x for x in masks or (None, None))
        scores = np.where(mask, np.einsum("bhqf,bhkf->bhqk", q, k) * self.scale, 0)
        weights = scipy.special.softmax(scores + (0 if bias is None else bias), axis=3)
        weights = np.nan_to_num(weights) if self.nan_to_zero else weights
        return np.einsum("bhqk,bhkf->bhqf", np.where(kept, weights, 0), v)

    @classmethod
    def samples(cls) -> Samples:
        op, q, k = cls(1 / math.sqrt(5)), distinct(2, 3, 4, 5), distinct(2, 3, 6, 5)
        yield Sample(op, q, k, distinct(2, 3, 6, 7), None)
        yield Sample(op, q, k, -k, distinct(2, 1, 1, 6))
        yield Sample(cls(0.3, nan_to_zero=True), q, k, -k, distinct(2, 1, 1, 6))
        mask, kept = distinct(1, 1, 4, 6) > 0, distinct(2, 3, 4, 6) > -1
        yield Sample(op, q, k, -k, distinct(2, 1, 1, 6), mask, kept)
        yield Sample(cls(0.3, nan_to_zero=True), q, k, -k, None, None, kept)
        yield Sample(op, q, k, q, None, rejected="lengths of keys and values differ")


def split_heads(steps: Value, w: Value | None) -> Value:
    """[batch, heads, steps, head size], by one matrix product for all heads."""
    if w is None:
        return unsqueeze(steps, 1)
    heads, head_size, size = sizes(w)
    projected = linear(steps, move_axis(reshape(w, [-1, size]), 0, 1))
    return move_axis(reshape(projected, [*sizes(steps)[:2], heads, head_size]), 2, 1)


def join_heads(found: Value, w: Value | None) -> Value:
    """[batch, steps, features], projected by `w` if there is one."""
    batch, heads, steps, size = sizes(found)
    joined = reshape(move_axis(found, 1, 2), [batch, steps, heads * size])
    return linear(joined, w) if w else joined


def mask_bias(mask: Value) -> Value:
    """DL4J subtracts 10⁹ from a masked score, so that a sequence with no real step stays finite."""
    penalty = float(np.finfo("float16").max) / 2 if mask.dtype == "float16" else 1e9
    return unsqueeze((mask - 1) * penalty, 1, 2)
