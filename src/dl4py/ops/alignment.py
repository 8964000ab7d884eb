"""Connectionist temporal classification."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dl4py.errors import DataError, ShapeError
from dl4py.graph import Type
from dl4py.graph.types import unify
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct


class CTCLoss(Primitive):
    """For each example, −ln Σ exp(score) over the paths that spell its labels.

    The scores are [batch, time, classes] and the labels [batch, length]; both have their lengths.
    """

    blank: int

    def infer(self, scores: Type, steps: Type, labels: Type, lengths: Type) -> Type:
        integers = steps, labels, lengths
        if not scores.is_float or any("int" not in x.dtype for x in integers):
            raise ShapeError("expected float scores, and integer labels and lengths")
        if [x.rank for x in (scores, *integers)] != [3, 1, 2, 1]:
            raise ShapeError("expected [batch, time, classes], [batch, length] and [batch] lengths")
        batch, _, classes = scores.shape
        for x in integers:
            batch = unify(batch, x.shape[0], "the batch sizes")
        if self.blank < 0 or (isinstance(classes, int) and self.blank >= classes):
            raise ShapeError(f"the blank {self.blank} is not one of {classes} classes")
        return scores.with_shape(batch)

    def run(self, scores: Tensor, steps: Tensor, labels: Tensor, lengths: Tensor) -> Tensor:
        steps, labels, lengths = steps.long(), labels.long(), lengths.long()
        live, used = _within(steps, scores.shape[1]), labels[_within(lengths, labels.shape[1])]
        if ((used < 0) | (used >= scores.shape[2]) | (used == self.blank)).any():
            raise DataError(
                f"labels must be below {scores.shape[2]}, and not negative or the blank"
            )
        wide = scores if scores.element_size() >= 4 else scores.float()
        losses = F.ctc_loss(wide.transpose(0, 1), labels, steps, lengths, self.blank, "none")
        if scores.requires_grad:
            # torch adds exp(scores) to the gradient, counting on a log-softmax to cancel it.
            excess = (wide.exp().sum(2) * live).sum(1)
            losses = losses - (excess - excess.detach())
        return losses.to(scores.dtype)

    def reference(self, scores: Array, steps: Array, labels: Array, lengths: Array) -> Array:
        totals = np.zeros(len(scores))
        for i, count in enumerate(steps):
            for path in itertools.product(range(scores.shape[2]), repeat=count):
                spelt = [label for label, _ in itertools.groupby(path) if label != self.blank]
                if spelt == labels[i, : lengths[i]].tolist():
                    totals[i] += np.exp(scores[i, range(count), path].sum())
        return -np.log(totals)

    @classmethod
    def samples(cls) -> Samples:
        integers = [5, 4], [[0, 2, 2], [3, 0, -1]], [3, 2]
        yield Sample(cls(1), distinct(2, 5, 4), *integers)
        yield Sample(cls(4), distinct(2, 5, 4), *integers, rejected="not one of 4 classes")


def _within(lengths: Tensor, size: int) -> Tensor:
    if ((lengths < 0) | (lengths > size)).any():
        raise DataError(f"expected lengths from 0 to {size}, found {lengths.tolist()}")
    return torch.arange(size, device=lengths.device) < lengths[:, None]
