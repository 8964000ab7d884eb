"""Keras's losses, as its TensorFlow backend computes them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from dl4py import ops
from dl4py.errors import check_name
from dl4py.graph import Value
from dl4py.nn.activations import ActivationLike, activate
from dl4py.nn.input_type import InputType
from dl4py.nn.losses import Loss, over_outputs, unit, width
from dl4py.ops.cross_entropy import SoftmaxCrossEntropy

EPSILON = 1e-7


def huber(error: Value, delta: float) -> Value:
    size = ops.absolute(error)
    near = ops.clip(size, high=delta)
    return near * (size - near / 2)


def _hinge(y: Value, a: Value, _: "KerasLoss") -> Value:
    """Labels that are all 0 or 1 stand for −1 and 1."""
    is_binary = ops.equal(ops.reduce("max", ops.absolute(y * (1 - y))), 0)
    return ops.relu(1 - ops.where(is_binary, 2 * y - 1, y) * a)


def _log1p(x: Value) -> Value:
    return ops.log(ops.clip(x, EPSILON) + 1)


def _kl_divergence(y: Value, a: Value, _: "KerasLoss") -> Value:
    y = ops.clip(y, EPSILON, 1)
    return y * ops.log(y / ops.clip(a, EPSILON, 1))


def _cosine_similarity(y: Value, a: Value, loss: "KerasLoss") -> Value:
    least_norm = EPSILON if loss.keras_version > 2 else 1e-6
    return -unit(y, least_norm) * unit(a, least_norm)


def _inside(a: Value) -> Value:
    return ops.clip(a, EPSILON, 1 - EPSILON)


def _binary_crossentropy(y: Value, a: Value, loss: "KerasLoss") -> Value:
    a, more = _inside(a), 0.0 if loss.keras_version > 2 else EPSILON
    # TensorFlow adds the two constants first, and at the clip their rounding shows.
    return -(y * ops.log(a + more) + (1 - y) * ops.log((1 + more) - a))


Terms = Callable[[Value, Value, "KerasLoss"], Value]
"""From the labels and the layer's output to what each output adds."""

_AVERAGED: dict[str, Terms] = {
    "mean_squared_error": lambda y, a, _: (a - y) * (a - y),
    "mean_absolute_error": lambda y, a, _: ops.absolute(a - y),
    "mean_absolute_percentage_error": lambda y, a, _: (
        100 * ops.absolute(a - y) / ops.clip(ops.absolute(y), EPSILON)
    ),
    "mean_squared_logarithmic_error": lambda y, a, _: (_log1p(a) - _log1p(y)) ** 2,
    "huber": lambda y, a, loss: huber(a - y, loss.delta),
    "hinge": _hinge,
    "squared_hinge": lambda y, a, loss: _hinge(y, a, loss) ** 2,
    "poisson": lambda y, a, _: a - y * ops.log(a + EPSILON),
    "binary_crossentropy": _binary_crossentropy,
}
_SUMMED: dict[str, Terms] = {
    "kl_divergence": _kl_divergence,
    "cosine_similarity": _cosine_similarity,
    "categorical_crossentropy": lambda y, a, _: -y * ops.log(_inside(a / over_outputs(a))),
    "sparse_categorical_crossentropy": lambda y, a, _: (
        -y * ops.log_softmax(ops.log(_inside(a)), axis=1)
    ),
}
FUNCTIONS = _AVERAGED | _SUMMED


@dataclass(frozen=True)
class KerasLoss(Loss):
    """`weight` times the mean over all examples' unmasked steps or pixels."""

    function: str
    """Its name in `keras.losses`."""
    weight: float = 1.0
    from_logits: bool = False
    sees_logits: bool = True
    """A cross-entropy looks behind a softmax or a sigmoid, and then clips nothing. Keras loses
    sight of the logits if anything follows, as in TimeDistributed."""
    label_smoothing: float = 0.0
    delta: float = 1.0
    keras_version: int = 3
    output_size: int | None = None
    output_rank: int | None = None
    """These two are inferred. DL4J's nearest loss depends on them."""

    _averages_positions = True

    def __post_init__(self) -> None:
        check_name("loss of Keras's", self.function, FUNCTIONS)

    @property
    def _cross_entropy(self) -> str | None:
        kind, _, entropy = self.function.removeprefix("sparse_").partition("_")
        return kind if entropy == "crossentropy" else None

    @property
    def _is_sparse(self) -> bool:
        return self.function.startswith("sparse_")

    @property
    def _takes_logits(self) -> bool:
        return self.from_logits

    def _fitted(self, output: InputType) -> Self:
        return replace(self, output_size=output.size, output_rank=output.rank)

    def activation_seen(self, activation: ActivationLike) -> ActivationLike:
        is_implied = self.from_logits and self._cross_entropy == "categorical"
        return "softmax" if is_implied and activation == "identity" else activation

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        is_binary = self._cross_entropy == "binary"
        if share := self.label_smoothing:
            labels = labels * (1 - share) + share / (2 if is_binary else width(logits))
        looks_behind = self.sees_logits and activation in ("softmax", "sigmoid")
        if not self._cross_entropy or not (looks_behind or self.from_logits):
            terms = FUNCTIONS[self.function](labels, activate(activation, logits), self)
        else:
            is_last = looks_behind or activation == "identity"
            terms = _of_logits(
                labels, logits if is_last else activate(activation, logits), is_binary
            )
        scale = self.weight / width(logits) if self.function in _AVERAGED else self.weight
        return terms if scale == 1 else terms * scale


def _of_logits(y: Value, z: Value, is_binary: bool) -> Value:
    if is_binary:
        return y * ops.softplus(-z) + (1 - y) * ops.softplus(z)
    return SoftmaxCrossEntropy(as_if_normalized=True)(y, z)
