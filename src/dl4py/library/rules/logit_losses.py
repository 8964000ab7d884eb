"""Classification losses that are not reduced over the examples."""

import numpy as np

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.graph import Value, known_shape
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.gradients import derive_loss_gradient
from dl4py.library.rules.losses import matched
from dl4py.ops.alignment import CTCLoss
from dl4py.ops.control import backward
from dl4py.ops.ranges import positions
from dl4py.ops.scattering import gather_elements, within_range

_LOGITS, _LABELS = distinct(2, 3, 5), distinct(5, 3, 2, low=0.1, high=0.9).T
_SEQUENCES = (
    np.array([[0, 2, 2], [3, 0, 0]], "int32"),
    distinct(2, 5, 4, low=-3, high=-0.5),
    np.array([3, 2], "int32"),
    np.array([5, 4], "int32"),
)


@named("softmax_cross_entropy_loss_with_logits")
@sample(_LOGITS, _LABELS)
@sample(_LOGITS, _LABELS, axis=1)
def softmax_cross_entropy(logits: Value, labels: Value, *, axis: int = -1) -> Value:
    """The cross-entropy of softmax(logits) along an axis."""
    return -ops.reduce("sum", matched(labels, logits) * ops.log_softmax(logits, axis), [axis])


@named("sparse_softmax_cross_entropy_loss_with_logits", gives=1)
@sd_method("loss.sparse_softmax_cross_entropy")
@sample([[4, 0, 2], [1, 1, 3]], _LOGITS)
@sample([4, 0], _LOGITS, rejected="one label for each")
@sample([0, -1, 2], _LOGITS[0], rejected="labels")
def sparse_softmax_cross_entropy(labels: Value, logits: Value) -> Value:
    """The cross-entropy of softmax(logits) along the last axis, for class numbers."""
    if not logits.type.is_float:
        raise ShapeError(f"the logits must be floats, found {logits.dtype}")
    if not logits.rank or not labels.type.admits(logits.shape[:-1]):
        raise ShapeError(
            f"expected one label for each row of logits, found {labels.type} and {logits.type}"
        )
    picks = ops.unsqueeze(within_range(labels, ops.size(logits, -1), "labels"), -1)
    return -ops.reduce("sum", gather_elements(ops.log_softmax(logits, -1), picks, -1), [-1])


@named("weighted_cross_entropy_with_logits", gives=1)
@sd_method("loss.weighted_cross_entropy_with_logits")
@sample(_LABELS, _LOGITS, 2.5)
@sample(_LABELS, _LOGITS, distinct(5, low=0.5))
@sample(_LABELS, _LOGITS, distinct(3), rejected="one for each class")
def weighted_cross_entropy(labels: Value, logits: Value, weights: Value) -> Value:
    """The binary cross-entropy of sigmoid(logits), with a weight on the positive term.

    There is one weight, or one for each class.
    """
    labels, weights = matched(labels, logits), ops.cast(weights, logits.dtype)
    if weights.rank > 1 or (
        known_shape(weights) not in ((), (1,)) and not weights.type.admits(logits.shape[-1:])
    ):
        raise ShapeError(f"expected one weight, or one for each class, found {weights.type}")
    return weights * labels * ops.softplus(-logits) + (1 - labels) * ops.softplus(logits)


@named("ctc_loss", gives=1)
@sd_method("loss.ctc_loss")
@sample(*_SEQUENCES, blank=1)
@sample(*_SEQUENCES, blank=2, rejected="not negative or the blank")
@sample(*_SEQUENCES[:3], [6, 4], blank=1, rejected="lengths from 0 to 5")
def ctc_loss(
    labels: Value, log_probabilities: Value, label_lengths: Value, lengths: Value, *, blank: int = 0
) -> Value:
    """The CTC loss of each example, for log-probabilities that are [batch, time, classes].

    Of those, `lengths` steps count. The labels are [batch, length].
    """
    return CTCLoss(blank)(log_probabilities, lengths, labels, label_lengths)


@named("ctc_loss_grad", gives=1)
@sample(*_SEQUENCES, blank=1)
def ctc_loss_grad(
    labels: Value, log_probabilities: Value, label_lengths: Value, lengths: Value, *, blank: int = 0
) -> Value:
    """The gradient of `ctc_loss` for the logits that the log-probabilities are a log-softmax of."""

    def total(x: Value) -> list[Value]:
        return [ops.reduce("sum", ctc_loss(labels, x, label_lengths, lengths, blank=blank))]

    one = labels.graph.active.constant(1, log_probabilities.dtype)
    [gradient] = backward(total, [log_probabilities], [one])
    ends = ops.unsqueeze(ops.cast(lengths, "int64"), 1, 2)
    is_live = ops.less(positions(log_probabilities, 1), ends)
    return ops.where(is_live, gradient + ops.exp(log_probabilities), 0)


derive_loss_gradient(
    "softmax_cross_entropy_loss_with_logits",
    of=(0, 1),
    differs="ND4J's gradient of the logits is a few millionths off what central differences give.",
)
derive_loss_gradient("sparse_softmax_cross_entropy_loss_with_logits", of=(1,))
