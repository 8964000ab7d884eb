"""Choosing among boxes that overlap."""

import heapq

import numpy as np
import torch
from torch import Tensor

from dl4py.errors import DataError, ShapeError
from dl4py.graph import Type
from dl4py.graph.types import format_shape, same_dtype
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct


class NonMaxSuppression(Primitive):
    """The indices of up to `limit` boxes, best first, for one image and one class.

    A box is kept if its score is above `min_score` and its intersection over union with each
    better box that was kept is at most `max_overlap`. A box is two opposite corners.
    """

    given_overlaps: bool = False
    """The first input is no boxes but a matrix: the overlap of each box (row) with each other."""

    integer_inputs = (2,)
    data_decides_sizes = True

    def infer(
        self, boxes: Type, scores: Type, limit: Type, max_overlap: Type, min_score: Type
    ) -> Type:
        same_dtype(boxes, scores, max_overlap, min_score)
        count = scores.shape[0] if scores.rank == 1 else None
        expected = count, count if self.given_overlaps else 4
        if scores.rank != 1 or not boxes.admits(expected):
            wanted = "overlaps [n, n]" if self.given_overlaps else "boxes [n, 4]"
            found = " and ".join(format_shape(x.shape) for x in (boxes, scores))
            raise ShapeError(f"expected {wanted} and scores [n], found {found}")
        return Type("int64", (None,))

    def infer_unranked(self, *types: Type) -> Type:
        return Type("int64", (None,))

    def run(
        self, boxes: Tensor, scores: Tensor, limit: int, max_overlap: Tensor, min_score: Tensor
    ) -> Tensor:
        if limit < 0:
            raise DataError(f"the number of boxes to keep cannot be negative, found {limit}")
        if not (self.given_overlaps or 0 <= max_overlap <= 1):
            raise DataError(f"the overlap threshold is from 0 to 1, found {max_overlap.item():g}")
        boxes, order = boxes.detach(), scores.argsort(descending=True, stable=True)
        left = order[scores[order] > min_score]
        kept = [left[:0]]
        while len(left) and len(kept) <= limit:
            best, left = left[:1], left[1:]
            overlaps = boxes[left, best] if self.given_overlaps else _iou(boxes[left], boxes[best])
            left = left[~(overlaps > max_overlap)]  # two empty boxes give NaN, and both stay
            kept.append(best)
        return torch.cat(kept)

    def reference(
        self, boxes: Array, scores: Array, limit: Array, max_overlap: Array, min_score: Array
    ) -> Array:
        def overlap(i: int, j: int) -> float:
            return float(boxes[i, j]) if self.given_overlaps else _iou_reference(boxes[[i, j]])

        kept: list[int] = []
        for i in np.argsort(-scores, kind="stable").tolist():
            if scores[i] > min_score and all(overlap(i, j) <= max_overlap for j in kept):
                kept.append(i)
        return np.array(kept[: int(limit)], "int64")

    @classmethod
    def samples(cls) -> Samples:
        boxes, scores, floats = distinct(20, 4), distinct(20), (0, 1, 3, 4)
        yield Sample(cls(), boxes, scores, 20, 0.1, -1.5, constant=floats)
        yield Sample(cls(), boxes, scores, 3, 0.5, -np.inf, constant=floats)
        yield Sample(cls(), boxes, scores, 3, 0.5, 2.0, constant=floats)
        yield Sample(
            cls(given_overlaps=True), distinct(20, 20), scores, 9, 1.0, -2.0, constant=floats
        )
        yield Sample(cls(), boxes, distinct(5), 3, 0.5, 0.0, rejected="found [20, 4] and [5]")


class SoftNonMaxSuppression(Primitive):
    """The same, but each kept box multiplies the others' scores by exp(-overlap² / 2·sigma).

    Gives the indices, and the scores that those boxes had when they were kept.
    """

    integer_inputs = (2,)
    data_decides_sizes = True

    def infer(self, *types: Type) -> tuple[Type, Type]:
        NonMaxSuppression().infer(*types)
        return self.infer_unranked(*types)

    def infer_unranked(self, *types: Type) -> tuple[Type, Type]:
        return Type("int64", (None,)), Type(types[1].dtype, (None,))

    def run(
        self, boxes: Tensor, scores: Tensor, limit: int, sigma: Tensor, min_score: Tensor
    ) -> tuple[Tensor, Tensor]:
        if limit < 0 or not sigma > 0:
            raise DataError(f"expected a limit ≥ 0 and a sigma > 0, found {limit} and {sigma:g}")
        boxes, bound = boxes.detach(), min_score.item()
        # A score is brought up to date only when it leads. The last item says how far it is.
        queue = [(-score, i, 0) for i, score in enumerate(scores.tolist()) if score > bound]
        heapq.heapify(queue)
        kept: dict[int, float] = {}
        while queue and len(kept) < limit:
            negated, i, seen = heapq.heappop(queue)
            overlaps = _iou(boxes[list(kept)[seen:]], boxes[i]).nan_to_num()
            factor = (overlaps.square().sum() * -0.5 / sigma).exp()
            if (score := (factor * -negated).item()) == -negated:
                kept[i] = score
            elif score > bound:
                heapq.heappush(queue, (-score, i, len(kept)))
        indices = torch.tensor(list(kept), dtype=torch.int64, device=boxes.device)
        return indices, scores.new_tensor(list(kept.values()))

    def reference(
        self, boxes: Array, scores: Array, limit: Array, sigma: Array, min_score: Array
    ) -> tuple[Array, Array]:
        """For positive scores, which can only fall."""
        left, kept = dict(enumerate(scores)), dict[int, float]()
        while len(kept) < limit and max(left.values(), default=-np.inf) > min_score:
            best = max(left, key=left.__getitem__)
            kept[best] = left.pop(best)
            for i in left:
                left[i] *= np.exp(-0.5 * _iou_reference(boxes[[i, best]]) ** 2 / sigma)
        return np.array(list(kept), "int64"), np.array(list(kept.values()), scores.dtype)

    @classmethod
    def samples(cls) -> Samples:
        boxes, scores, floats = distinct(20, 4), distinct(20, low=0), (0, 1, 3, 4)
        yield Sample(cls(), boxes, scores, 20, 0.05, 0.3, constant=floats)
        yield Sample(cls(), boxes, scores, 3, 0.5, -np.inf, constant=floats)
        yield Sample(cls(), boxes, distinct(5), 3, 0.5, 0.0, rejected="found [20, 4] and [5]")


def _iou_reference(pair: Array) -> float:
    pair = np.sort(pair.reshape(2, 2, 2), axis=1)
    shared = (pair[:, 1].min(0) - pair[:, 0].max(0)).clip(0).prod()
    return float(shared and shared / (np.diff(pair, axis=1).prod(2).sum() - shared))


def _iou(boxes: Tensor, box: Tensor) -> Tensor:
    (low, high), (own_low, own_high) = (x.view(-1, 2, 2).aminmax(dim=1) for x in (boxes, box))
    shared = (high.minimum(own_high) - low.maximum(own_low)).clamp(min=0).prod(1)
    return shared / ((high - low).prod(1) + (own_high - own_low).prod(1) - shared)
