"""From labels as users give them to what an output layer's loss takes."""

import numpy as np

from dl4py.data.arrays import Array, check_class_numbers, check_each, check_numeric
from dl4py.errors import ShapeError
from dl4py.evaluation.outcomes import OutputSpec
from dl4py.graph.types import clash, format_shape
from dl4py.nn.input_type import InputType
from dl4py.nn.scope import Objective


def classifies(objective: Objective) -> bool:
    """Whether the output picks one class: a softmax, or a single sigmoid."""
    if objective.logits.type.size == 1:
        return objective.activation == "sigmoid" or objective.loss._cross_entropy == "binary"
    return objective.activation == "softmax"


def spec(objective: Objective) -> OutputSpec:
    """A cross-entropy shows what the output is, also where an earlier layer has the activation."""
    loss, axis = objective.loss, class_axis(objective.logits.type)
    if objective.activation == "softmax" and objective.logits.type.size != 1:
        return OutputSpec("softmax", loss._takes_logits, axis)
    if (is_binary := loss._cross_entropy == "binary") or objective.activation == "sigmoid":
        return OutputSpec("sigmoid", loss._takes_logits, axis, has_cross_entropy=is_binary)
    return OutputSpec("softmax" if loss._cross_entropy else "identity", False, axis)


def class_axis(output: InputType) -> int:
    return -1 if output.channels_last else 1


def check_labels(labels: Array, objective: Objective) -> None:
    output = objective.loss.labels_type(objective.logits.type)
    if _are_class_numbers(labels, objective, output) and output.size and output.size > 1:
        check_class_numbers(labels, output.size)


def _are_class_numbers(labels: Array, objective: Objective, output: InputType) -> bool:
    """As opposed to an array shaped like the output. It refuses any other shape."""
    check_numeric(labels)
    if objective.loss._cross_entropy == "binary":
        expected = "labels for the loss 'xent' must be from 0 to 1"
        check_each(labels, lambda block: ~((block < 0) | (block > 1)), expected)
    if _fits(labels, output.shape):
        return False
    column = (*output.space, 1) if output.channels_last else (1, *output.space)
    numbered = _fits(labels, output.space) or _fits(labels, column)
    takes_numbers = objective.activation == "softmax" or objective.loss._is_sparse
    if not numbered or (output.size != 1 and not takes_numbers):
        numbers = f", or class numbers as {format_shape(('batch', *output.space))}"
        raise ShapeError(
            f"expected labels as {format_shape(('batch', *output.shape))}"
            f"{numbers if takes_numbers or classifies(objective) else ''}, "
            f"found {format_shape(labels.shape)}"
        )
    return True


def check_finite(labels: Array) -> None:
    if labels.dtype.kind == "f":
        check_each(labels, np.isfinite, "labels must be finite numbers")


def encode_labels(labels: Array, objective: Objective) -> Array:
    """Labels shaped like the output: class numbers become one-hot."""
    output = objective.loss.labels_type(objective.logits.type)
    if not _are_class_numbers(labels, objective, output):
        return labels
    column = labels
    if labels.ndim < output.rank:
        column = labels[..., None] if output.channels_last else labels[:, None]
    if output.size == 1:
        return column
    later_axes = 0 if output.channels_last else output.rank - 2
    one_hot: Array = column == np.arange(objective.logits.size).reshape(-1, *[1] * later_axes)
    if output.size and np.count_nonzero(one_hot) != labels.size:  # cheaper than their range
        check_class_numbers(labels, output.size)
    return one_hot


def _fits(labels: Array, example: tuple[int | None, ...]) -> bool:
    return labels.ndim == len(example) + 1 and not any(map(clash, example, labels.shape[1:]))
