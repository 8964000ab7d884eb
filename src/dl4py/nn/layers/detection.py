"""Object detection with YOLOv2 (Redmon and Farhadi, 2016). All lengths are in grid cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dl4py import ops
from dl4py.errors import ConfigurationError, DataError, ShapeError, UnsupportedError
from dl4py.graph import Value
from dl4py.nn.activations import ActivationLike
from dl4py.nn.detected_objects import BOX_FIELDS, DetectedObject, objects_in
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import Layer
from dl4py.nn.losses import Loss, LossLike, loss_function, over_outputs
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal
from dl4py.ops.ranges import positions

_BOXES = 2  # the axis of the boxes in [batch, fields, boxes, height, width]


class _Boxes(NamedTuple):
    """What the network predicts, each as [batch, fields, boxes, height, width]."""

    centre: Value
    """x and y within the cell."""
    size: Value
    confidence: Value
    class_logits: Value


@dataclass(frozen=True, kw_only=True)
class Yolo2OutputLayer(Layer):
    """Turns boxes · (5 + classes) channels into boxes, and has no parameters.

    For each box, the output has x and y within the cell, width, height, confidence and the class
    probabilities. Labels have 4 + classes channels: in the cell that holds an object's centre,
    its x1, y1, x2, y2 and its class one-hot, and zeros in the other cells.
    """

    bounding_boxes: Sequence[Sequence[float]]
    """The prior (width, height) of each box."""
    lambda_coord: float = 5.0
    lambda_no_obj: float = 0.5
    loss_position_scale: LossLike = "l2"
    loss_class_predictions: LossLike = "l2"
    data_format: str | None = None

    input_rank = 4
    keeps_size = True

    def __post_init__(self) -> None:
        super().__post_init__()
        priors = np.asarray(self.bounding_boxes, object)
        if priors.shape[1:] != (2,) or not priors.size or not (priors > 0).all():
            raise ConfigurationError(
                "bounding_boxes takes a positive (width, height) for each box, "
                f"found {priors.tolist()}"
            )
        object.__setattr__(self, "bounding_boxes", tuple((float(w), float(h)) for w, h in priors))
        for loss in map(loss_function, (self.loss_position_scale, self.loss_class_predictions)):
            if type(loss).terms is Loss.terms:
                raise UnsupportedError(
                    f"Yolo2OutputLayer scores each box alone, which {type(loss).__name__} cannot do"
                )

    def build(self, scope: Scope, x: Signal) -> Signal:
        count = len(self.bounding_boxes)
        if x.type.size and (x.size % count or x.size // count <= BOX_FIELDS):
            raise ShapeError(
                f"expected {count} · (5 + classes) channels for its {count} boxes, found {x.size}. "
                "Change n_out of the layer before it"
            )
        scope.minimize(_Yolo2Loss(self), x, "identity")
        *geometry, class_logits = self._boxes(x.value)
        fields = ops.concat([*geometry, ops.softmax(class_logits, axis=1)], axis=1)
        return x.like(ops.reshape(ops.move_axis(fields, _BOXES, 1), ops.sizes(x.value)))

    def get_predicted_objects(
        self, output: ArrayLike, *, threshold: float = 0.5, nms_threshold: float = 0.4
    ) -> list[DetectedObject]:
        """The boxes in a batch of this layer's output whose confidence is at least `threshold`.

        A box is dropped if its intersection over union with a surer one of the same class and
        image is above `nms_threshold`. At 0, as in DL4J, none is dropped.
        """
        for name, value in ("threshold", threshold), ("nms_threshold", nms_threshold):
            if not 0 <= value <= 1:
                raise ConfigurationError(f"{name} must be from 0 to 1, found {value}")
        array, count = np.asarray(output, np.float64), len(self.bounding_boxes)
        axis = 3 if self.data_format == "NHWC" else 1
        if array.ndim != 4 or array.shape[axis] % count or array.shape[axis] <= count * BOX_FIELDS:
            raise ShapeError(
                f"expected an output in {self.data_format or 'NCHW'} with {count} · (5 + classes) "
                f"channels, found {list(array.shape)}"
            )
        if np.isnan(array).any():
            raise DataError("the output holds NaN, so no box in it can be trusted")
        grid = np.moveaxis(array, axis, -1).swapaxes(1, 2)
        batch = grid.reshape(*grid.shape[:3], count, grid.shape[3] // count)
        return [
            found
            for example, cells in enumerate(batch)
            for found in objects_in(example, cells, threshold, nms_threshold)
        ]

    def _boxes(self, x: Value) -> _Boxes:
        batch, channels, *grid = ops.sizes(x)
        count = len(self.bounding_boxes)
        per_box = channels // count if isinstance(channels, int) else -1
        fields = ops.move_axis(ops.reshape(x, [batch, count, per_box, *grid]), 1, _BOXES)
        priors = np.array(self.bounding_boxes, x.dtype).T[:, :, None, None]
        return _Boxes(
            centre=ops.sigmoid(ops.slice_axis(fields, 1, 0, 2)),
            size=ops.exp(ops.slice_axis(fields, 1, 2, 4)) * priors,
            confidence=ops.sigmoid(ops.slice_axis(fields, 1, 4, BOX_FIELDS)),
            class_logits=ops.slice_axis(fields, 1, BOX_FIELDS),
        )


@dataclass(frozen=True)
class _Yolo2Loss(Loss):
    """Of a cell's boxes, the one that overlaps its object most answers for that object."""

    layer: Yolo2OutputLayer

    def labels_type(self, output: InputType) -> InputType:
        count = len(self.layer.bounding_boxes)
        return replace(output, size=output.size and output.size // count - BOX_FIELDS + 4)

    def total(
        self, labels: Value, logits: Value, activation: ActivationLike, mask: Value | None
    ) -> Value:
        if mask:
            raise UnsupportedError("Yolo2OutputLayer takes no mask for its labels")
        return super().total(labels, logits, activation, None)

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        layer, boxes = self.layer, self.layer._boxes(logits)
        labels = ops.expand(ops.unsqueeze(labels, _BOXES), [len(layer.bounding_boxes), 1, 1])
        low, high = ops.slice_axis(labels, 1, 0, 2), ops.slice_axis(labels, 1, 2, 4)
        classes = ops.slice_axis(labels, 1, 4)
        objects = over_outputs(classes)
        overlap = _intersection_over_union(boxes, low, high, objects)
        answers = ops.logical_and(_is_first_maximum(overlap), ops.not_equal(objects, 0))

        geometry_loss = loss_function(layer.loss_position_scale)
        class_loss = loss_function(layer.loss_class_predictions)
        geometry = geometry_loss.terms(_fraction((low + high) / 2), boxes.centre, "identity")
        geometry += geometry_loss.terms(ops.sqrt(high - low), ops.sqrt(boxes.size), "identity")
        with_object = (
            layer.lambda_coord * over_outputs(geometry)
            + (boxes.confidence - overlap) ** 2
            + over_outputs(class_loss.terms(classes, boxes.class_logits, "softmax"))
        )
        each_box = ops.where(answers, with_object, layer.lambda_no_obj * boxes.confidence**2)
        return ops.reduce("sum", each_box, [_BOXES])


def _intersection_over_union(boxes: _Boxes, low: Value, high: Value, objects: Value) -> Value:
    """`objects` is the sum of the class labels, 0 or 1 as a rule. DL4J scales areas by it."""
    column, row = (ops.cast(positions(low, axis), low.dtype) for axis in (4, 3))
    x, y = ops.split(boxes.centre, 2, axis=1)
    centre, half = ops.concat([x + column, y + row], axis=1), boxes.size / 2
    shared = ops.relu(ops.minimum(centre + half, high) - ops.maximum(centre - half, low))
    intersection = _area(shared) * objects
    union = _area(boxes.size) * objects + _area(high - low) - intersection
    return intersection / ops.where(ops.greater(intersection, 0), union, 1) * objects


def _is_first_maximum(x: Value) -> Value:
    """Along the boxes. Ties are common: no box may touch a small object."""
    box = positions(x, _BOXES)
    is_maximum = ops.equal(x, ops.reduce("max", x, [_BOXES], keep_dims=True))
    candidates = ops.where(is_maximum, box, ops.size(x, _BOXES))
    return ops.equal(box, ops.reduce("min", candidates, [_BOXES], keep_dims=True))


def _area(size: Value) -> Value:
    width, height = ops.split(size, 2, axis=1)
    return width * height


def _fraction(x: Value) -> Value:
    """x − ⌊x⌋"""
    rest = x - ops.cast(ops.cast(x, "int64"), x.dtype)
    return ops.where(ops.less(rest, 0), rest + 1, rest)
