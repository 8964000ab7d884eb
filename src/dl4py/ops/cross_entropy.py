"""A classifier's loss, as one op with its gradient written out."""

import math
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from dl4py.graph import Trait, Type, Value
from dl4py.graph.types import broadcast, same_dtype
from dl4py.ops.elementwise import cast, clip
from dl4py.ops.passthrough import with_gradient_of
from dl4py.ops.record import Array, Composite, Sample, Samples, distinct
from dl4py.ops.reduction import log_softmax, reduce, softmax
from dl4py.ops.shape import size


class SoftmaxCrossEntropy(Composite):
    """−y·log a for each class, where a is the softmax of the logits along axis 1."""

    eps: float = 0.0
    """How near a may come to 0 and to 1. That bounds the value alone, not the gradient."""
    as_if_normalized: bool = False
    """The gradient of the sum over classes is a − y even where y does not sum to 1."""

    traits = Trait.CAPTURABLE

    @property
    def has_true_gradient(self) -> bool:
        return not (self.eps or self.as_if_normalized)

    @property
    def bounds(self) -> tuple[float, float]:
        return math.log(self.eps), math.log1p(-self.eps)

    def infer(self, labels: Type, logits: Type) -> Type:
        logits.axis(1)
        return Type(same_dtype(labels, logits), broadcast(labels.shape, logits.shape))

    def has_kernel(self, *types: Type | None) -> bool:
        labels, logits = types
        return bool(logits and logits.is_static and labels == logits)

    def run(self, labels: Tensor, logits: Tensor) -> Any:
        return _CrossEntropy.apply(self, labels, logits)

    def vjp(self, grad: Value, _: Value, labels: Value, logits: Value) -> tuple[Value, Value]:
        def across(kind: str, x: Value) -> Value:
            return reduce(kind, x, [1], keep_dims=True)

        pull, for_labels = grad * labels, grad * log_softmax(logits, axis=1)
        mass = across("sum", pull)
        if self.as_if_normalized:
            mass += (1 - across("sum", labels)) * across("mean", grad)
            for_labels += across("mean", grad) * across("logsumexp", logits)
        return -for_labels, softmax(logits, axis=1) * mass - pull

    def decompose(self, labels: Value, logits: Value) -> Value:
        log_a = log_softmax(logits, axis=1)
        clipped = clip(log_a, *self.bounds) if self.eps else log_a
        surrogate = -labels * log_a
        if self.as_if_normalized:
            log_sum = reduce("logsumexp", logits, [1], keep_dims=True)
            count = size(logits, 1)
            classes = count if isinstance(count, int) else cast(count, logits.dtype)
            surrogate += (1 - reduce("sum", labels, [1], keep_dims=True)) * log_sum / classes
        return with_gradient_of(-labels * clipped, surrogate)

    def reference(self, labels: Array, logits: Array) -> Any:
        return -labels * np.log(scipy.special.softmax(logits, 1).clip(self.eps, 1 - self.eps))

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), distinct(2, 3, 5, low=0), distinct(2, 3, 5) + 800)
        yield Sample(cls(0.1, as_if_normalized=True), distinct(4, 3, low=0), distinct(4, 3))
        yield Sample(cls(), distinct(4, 2), distinct(4, 3), rejected="do not broadcast")


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: SoftmaxCrossEntropy, labels: Tensor, logits: Tensor) -> Tensor:
        log_a = logits.log_softmax(1)
        ctx.op = op
        ctx.save_for_backward(labels, log_a, logits if ctx.needs_input_grad[1] else None)
        return (labels * (log_a.clamp(*op.bounds) if op.eps else log_a)).neg_()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor | None, Tensor]:
        [dy], (labels, log_a, logits) = gradients, ctx.saved_tensors
        normalizes, for_labels = ctx.op.as_if_normalized, None
        if logits is not None:
            shift = dy.mean(1, keepdim=True) * logits.logsumexp(1, True) if normalizes else 0
            for_labels = -(dy * log_a + shift)
        if normalizes and dy.stride(1) == 0:  # all classes count alike, as after a plain sum
            return None, for_labels, log_a.exp().sub_(labels).mul_(dy)
        pull = dy * labels
        mass = pull.sum(1, keepdim=True)
        if normalizes:
            mass.addcmul_(1 - labels.sum(1, keepdim=True), dy.mean(1, keepdim=True))
        return None, for_labels, log_a.exp().mul_(mass).sub_(pull)
