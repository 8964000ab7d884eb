"""From the output of a Yolo2OutputLayer to the objects in each image, as DL4J's YoloUtils."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

BOX_FIELDS = 5  # x, y, width, height, confidence


@dataclass(frozen=True)
class DetectedObject:
    """A box in grid cells. For pixels, multiply by the size of a cell: 32 for TinyYOLO."""

    example_number: int
    """Its image's place in the batch."""
    center_x: float
    center_y: float
    width: float
    height: float
    confidence: float
    class_predictions: tuple[float, ...]
    """The probability of each class."""

    @property
    def predicted_class(self) -> int:
        return int(np.argmax(self.class_predictions))

    @property
    def top_left_xy(self) -> tuple[float, float]:
        return self.center_x - self.width / 2, self.center_y - self.height / 2

    @property
    def bottom_right_xy(self) -> tuple[float, float]:
        return self.center_x + self.width / 2, self.center_y + self.height / 2


def objects_in(
    example: int, cells: NDArray[np.float64], threshold: float, nms_threshold: float
) -> list[DetectedObject]:
    """`cells` is one image's [columns, rows, boxes, fields], which is DL4J's order."""
    confident = cells[..., BOX_FIELDS - 1] >= threshold
    boxes = cells[confident]
    boxes[:, :2] += np.argwhere(confident)[:, :2]
    if nms_threshold:
        boxes = boxes[_survivors(boxes, nms_threshold)]
    return [
        DetectedObject(example, x, y, width, height, confidence, tuple(classes))
        for x, y, width, height, confidence, *classes in boxes.tolist()
    ]


def _survivors(boxes: NDArray[np.float64], threshold: float) -> NDArray[np.bool_]:
    """In turn, each box yields to any remaining surer one of its class that overlaps it."""
    centre, size, confidence = boxes[:, :2], boxes[:, 2:4], boxes[:, BOX_FIELDS - 1]
    low, high, area = centre - size / 2, centre + size / 2, size.prod(axis=1)
    classes, kept = boxes[:, BOX_FIELDS:].argmax(axis=1), np.ones(len(boxes), bool)
    for i in range(len(boxes)):
        rivals = kept & (classes == classes[i]) & (confidence > confidence[i])
        shared = np.minimum(high[rivals], high[i]) - np.maximum(low[rivals], low[i])
        intersection = shared.clip(0).prod(axis=1)
        kept[i] = not (intersection > threshold * (area[rivals] + area[i] - intersection)).any()
    return kept
