"""Losses that take (predictions, weights, labels), and a way to reduce the weighted losses."""

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.graph import Value, known_shape
from dl4py.graph.types import clash
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.arguments import Flag
from dl4py.library.gradients import Differs, derive_loss_gradient, only_if
from dl4py.library.reducing import Over, check_same_shape, quotient
from dl4py.library.samples import F
from dl4py.library.table import find
from dl4py.ops.record import Array

LossReduction: TypeAlias = Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight_count"]

_VALUES, _TARGETS = distinct(4, 3), distinct(3, 4).T * 0.7
_PROBABILITIES = distinct(4, 3, low=0.05, high=0.95)
_SOFT_LABELS = distinct(3, 4, low=0.1, high=0.9).T
_NO_COLUMN = only_if(
    lambda call: call.inputs[1].ndim == 2,
    "ND4J refuses a column of weights, though the loss takes one.",
)


def matched(labels: Value, predictions: Value) -> Value:
    """The labels, which may be integers, in the type of the predictions."""
    if not predictions.type.is_float:
        raise ShapeError(f"the predictions must be floats, found {predictions.dtype}")
    check_same_shape(labels=labels, predictions=predictions)
    return ops.cast(labels, predictions.dtype)


def _reduced(losses: Value, weights: Value, reduction: LossReduction) -> Value:
    """Either mean is 0 if its divisor is."""
    weights = ops.cast(weights, losses.dtype)
    if weights.rank != losses.rank and set(known_shape(weights)) == {1}:
        weights = ops.reshape(weights, [])
    if weights.rank not in (0, losses.rank) or any(
        own != 1 and clash(own, size)
        for own, size in zip(weights.shape, losses.shape, strict=False)
    ):
        raise ShapeError(
            f"the weights must be one number, or have the rank of the losses {losses.type} and "
            f"broadcast to them, found {weights.type}"
        )
    weighted = losses * weights
    if reduction in ("none", "sum"):
        return weighted if reduction == "none" else ops.reduce("sum", weighted)
    if reduction == "mean_by_nonzero_weight_count":
        weights = ops.cast(ops.not_equal(weights, 0), losses.dtype)
    # A ratio of means, since broadcasting the weights would not change theirs.
    return quotient(ops.reduce("mean", weighted), ops.reduce("mean", weights))


def _each_reduction(
    predictions: Array, labels: Array, losses: tuple[int, ...] = (4, 3), **arguments: Any
) -> Callable[[F], F]:
    """Samples with whole, broadcast and scalar weights, for losses of the given shape."""
    whole = distinct(*losses, low=0.5, high=2)
    masked = np.array([0.5, 0, 2, 1]).reshape(4, *[1] * (len(losses) - 1))

    def attach(rule: F) -> F:
        choices = np.array(0.7), whole, masked + 1, masked
        for weights, reduction in zip(choices, get_args(LossReduction), strict=True):
            constant = () if weights.all() else (1,)
            call = arguments | {"reduction": reduction, "constant": constant}
            sample(predictions, weights, labels, **call)(rule)
        return rule

    return attach


def _loss(name: str, method: str, *options: str, differs: Differs = "") -> Callable[[F], F]:
    """Enters a loss, its `_grad` op and its method, which as in DL4J takes the labels first."""

    def enter(rule: F) -> F:
        named(name)(rule)
        scores = find(name).inputs[0].name
        keywords = ", ".join([*options, "reduction='mean_by_nonzero_weight_count'"])
        header = f"loss.{method}(labels, {scores}, weights: LossWeights = None, *, {keywords})"
        derive_loss_gradient(name, differs=differs)
        return sd_method(header, inputs=f"{scores}, weights, labels")(rule)

    return enter


@_loss("absolute_difference_loss", "absolute_difference")
@_each_reduction(_VALUES, _TARGETS)
def absolute_difference(
    predictions: Value, weights: Value, labels: Value, *, reduction: LossReduction
) -> Value:
    """|predictions − labels|."""
    return _reduced(ops.absolute(predictions - matched(labels, predictions)), weights, reduction)


@_loss("mean_sqerr_loss", "mean_squared_error")
@sample(_VALUES, 0.7, _TARGETS, reduction="mean_by_weight")
@sample(_VALUES, [0.7], _TARGETS, reduction="mean_by_nonzero_weight_count")
@sample(_VALUES, np.zeros((1, 3)), _TARGETS, reduction="mean_by_weight", constant=(1,))
@sample(_VALUES, np.ones(3), _TARGETS, reduction="sum", rejected="have the rank of the losses")
@sample(_VALUES, 1.0, _TARGETS[:, :1], reduction="sum", rejected="must have one shape")
@_each_reduction(_VALUES, _TARGETS)
def squared_error(
    predictions: Value, weights: Value, labels: Value, *, reduction: LossReduction
) -> Value:
    """(predictions − labels)²."""
    error = predictions - matched(labels, predictions)
    return _reduced(error * error, weights, reduction)


@_loss("mean_pairwssqerr_loss", "mean_pairwise_squared_error")
@sample(_VALUES[0], 1.0, _TARGETS[0], reduction="sum", rejected="several values each")
@sample(distinct(4, 3, 2), 0.7, distinct(2, 3, 4).T, reduction="sum")
@_each_reduction(_VALUES, _TARGETS, (4, 1))
def pairwise_squared_error(
    predictions: Value, weights: Value, labels: Value, *, reduction: LossReduction
) -> Value:
    """For each example, twice the mean over pairs of its errors of their squared difference.

    As in ND4J, the size of axis 1 is taken for the number of errors even if there are more axes.
    """
    error = predictions - matched(labels, predictions)
    if error.rank < 2:
        raise ShapeError(f"expected examples with several values each, found {error.type}")
    over = Over(tuple(range(1, error.rank)), keep_dims=True)
    n, total = ops.cast(Over((1,)).count(error), error.dtype), over("sum", error)
    spread = over("sum", error * error) - total * total / n
    return _reduced(spread * (4 / (n - 1)), weights, reduction)


@_loss("huber_loss", "huber_loss", "delta=1.0")
@_each_reduction(_VALUES, _TARGETS, delta=0.8)
def huber(
    predictions: Value, weights: Value, labels: Value, *, reduction: LossReduction, delta: float
) -> Value:
    """Half the squared error up to an error of `delta`, and a straight line from there on."""
    error = ops.absolute(predictions - matched(labels, predictions))
    near = ops.clip(error, high=delta)
    return _reduced(near * (error - near * 0.5), weights, reduction)


@_loss("hinge_loss", "hinge_loss")
@_each_reduction(_VALUES, (_TARGETS > 0).astype(float))
def hinge(logits: Value, weights: Value, labels: Value, *, reduction: LossReduction) -> Value:
    """max(0, 1 − logits · (2 · labels − 1)), for labels of 0 and 1."""
    return _reduced(ops.relu(1 - logits * (matched(labels, logits) * 2 - 1)), weights, reduction)


@_loss("cosine_distance_loss", "cosine_distance", "axis=-1")
@sample(distinct(4, 3, 2), 0.7, distinct(2, 3, 4).T, reduction="none", axis=1)
@_each_reduction(_VALUES, _TARGETS, (4, 1), axis=-1)
def cosine_distance(
    predictions: Value, weights: Value, labels: Value, *, reduction: LossReduction, axis: int
) -> Value:
    """1 − Σ predictions · labels along an axis, which is kept. Both must have length 1 already."""
    cosine = ops.reduce("sum", predictions * matched(labels, predictions), [axis], keep_dims=True)
    return _reduced(1 - cosine, weights, reduction)


@_loss("log_loss", "log_loss", "epsilon=0.0")
@_each_reduction(_PROBABILITIES, _SOFT_LABELS, epsilon=0.01)
def log_loss(
    predictions: Value, weights: Value, labels: Value, *, reduction: LossReduction, epsilon: float
) -> Value:
    """The binary cross-entropy of each probability, with `epsilon` added inside the logarithms."""
    labels = matched(labels, predictions)
    yes, no = ops.log(predictions + epsilon), ops.log((1 + epsilon) - predictions)
    return _reduced((labels - 1) * no - labels * yes, weights, reduction)


@_loss("log_poisson_loss", "log_poisson", "full")
@sample(_VALUES, 0.7, _SOFT_LABELS * 4, reduction="none", full=True)
@_each_reduction(_VALUES, _SOFT_LABELS * 4)
def log_poisson(
    log_predictions: Value,
    weights: Value,
    labels: Value,
    *,
    reduction: LossReduction,
    full: Flag = False,
) -> Value:
    """exp(log_predictions) − labels · log_predictions.

    `full` adds Stirling's approximation of ln(labels!), which for a label of 0 is NaN, as in ND4J.
    """
    labels = matched(labels, log_predictions)
    losses = ops.exp(log_predictions) - labels * log_predictions
    if full:
        losses += labels * ops.log(labels) - labels + ops.log(labels * math.tau) * 0.5
    return _reduced(losses, weights, reduction)


@_loss("sigm_cross_entropy_loss", "sigmoid_cross_entropy", "label_smoothing=0.0")
@sample(_VALUES * 400, 0.7, _SOFT_LABELS, reduction="none", label_smoothing=0.0)
@_each_reduction(_VALUES, _SOFT_LABELS, label_smoothing=0.2)
def sigmoid_cross_entropy(
    logits: Value,
    weights: Value,
    labels: Value,
    *,
    reduction: LossReduction,
    label_smoothing: float,
) -> Value:
    """The binary cross-entropy of sigmoid(logits). Smoothing moves the labels towards ½."""
    labels = matched(labels, logits)
    if label_smoothing:
        labels = labels * (1 - label_smoothing) + label_smoothing / 2
    losses = labels * ops.softplus(-logits) + (1 - labels) * ops.softplus(logits)
    return _reduced(losses, weights, reduction)


@_loss(
    "softmax_cross_entropy_loss", "softmax_cross_entropy", "label_smoothing=0.0", differs=_NO_COLUMN
)
@sample(distinct(4, 3, 2), 0.7, distinct(2, 3, 4).T, reduction="none", label_smoothing=0.2)
@sample(_VALUES, distinct(4, 1), _SOFT_LABELS, reduction="none", label_smoothing=0.0)
@sample(_VALUES, 1.0, np.eye(4, 3, dtype="int32"), reduction="sum", label_smoothing=0.0)
@_each_reduction(_VALUES, _SOFT_LABELS, (4,), label_smoothing=0.2)
def softmax_cross_entropy(
    logits: Value,
    weights: Value,
    labels: Value,
    *,
    reduction: LossReduction,
    label_smoothing: float,
) -> Value:
    """The cross-entropy of softmax(logits) along the last axis.

    Unreduced, the losses of a matrix are a column.
    Smoothing moves the labels towards 1 / the size of axis 1, as in ND4J, whatever the rank.
    """
    labels = matched(labels, logits)
    if label_smoothing:
        share = ops.cast(label_smoothing / Over((labels.type.axis(1),)).count(labels), labels.dtype)
        labels = labels * (1 - label_smoothing) + share
    if logits.rank == weights.rank == 2 and 1 in known_shape(weights):
        weights = ops.reshape(weights, [-1])
    losses = -ops.reduce("sum", labels * ops.log_softmax(logits, -1), [-1])
    result = _reduced(losses, weights, reduction)
    return ops.unsqueeze(result, *range(result.rank, 2)) if reduction == "none" else result
