"""Non-maximum suppression. Each version takes more inputs, or gives more outputs."""

import math

from dl4py import ops
from dl4py.formats.tensorflow import rule
from dl4py.formats.tensorflow.rules.operands import constant
from dl4py.graph import Value, known
from dl4py.ops.suppression import NonMaxSuppression, SoftNonMaxSuppression


def _operands(boxes: Value, scores: Value, limit: Value, *bounds: Value) -> list[Value]:
    """Boxes are compared in float32, whatever their type."""
    boxes, scores, *rest = (ops.cast(x, "float32") for x in (boxes, scores, *bounds))
    return [boxes, scores, ops.cast(limit, "int64"), *rest]


@rule("NonMaxSuppressionV2", "NonMaxSuppressionV3", gives="int32")
def suppress(
    boxes: Value, scores: Value, limit: Value, max_overlap: Value, min_score: Value | None = None
) -> Value:
    operands = _operands(boxes, scores, limit, max_overlap, min_score or constant(-math.inf, boxes))
    return ops.cast(NonMaxSuppression()(*operands), "int32")


@rule("NonMaxSuppression", gives="int32")
def suppress_v1(boxes: Value, scores: Value, limit: Value, *, iou_threshold: float = 0.5) -> Value:
    return suppress(boxes, scores, limit, constant(iou_threshold, boxes))


@rule("NonMaxSuppressionWithOverlaps", gives="int32")
def suppress_by_overlaps(
    overlaps: Value, scores: Value, limit: Value, max_overlap: Value, min_score: Value
) -> Value:
    operands = _operands(overlaps, scores, limit, max_overlap, min_score)
    return ops.cast(NonMaxSuppression(given_overlaps=True)(*operands), "int32")


@rule("NonMaxSuppressionV4", gives=("int32", "int32"))
def suppress_v4(
    boxes: Value,
    scores: Value,
    limit: Value,
    max_overlap: Value,
    min_score: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Value]:
    kept = suppress(boxes, scores, limit, max_overlap, min_score)
    return _counted([kept], limit, pad_to_max_output_size)


@rule("NonMaxSuppressionV5", gives=("int32", 1, "int32"))
def suppress_v5(
    boxes: Value,
    scores: Value,
    limit: Value,
    max_overlap: Value,
    min_score: Value,
    sigma: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Value]:
    """With a `sigma`, overlaps only lower the scores, and `max_overlap` has no part."""
    if known(sigma).any():
        operands = _operands(boxes, scores, limit, sigma, min_score)
        kept, lowered = SoftNonMaxSuppression().outputs(*operands)
        found = [ops.cast(kept, "int32"), ops.cast(lowered, scores.dtype)]
    else:
        kept = suppress(boxes, scores, limit, max_overlap, min_score)
        found = [kept, ops.gather(scores, kept, 0)]
    return _counted(found, limit, pad_to_max_output_size)


def _counted(vectors: list[Value], limit: Value, pad: bool) -> list[Value]:
    """The vectors, filled up to `limit` with zeros if wanted, and then their length before that."""
    count = ops.cast(ops.gather(ops.shape_of(vectors[0]), 0, 0), "int32")
    if pad:
        whole, missing = ops.cast(limit, "int64"), ops.cast(limit - count, "int64")
        vectors = [
            ops.reshape(ops.concat([x, ops.full([missing], 0, x)], 0), [whole]) for x in vectors
        ]
    return [*vectors, count]
