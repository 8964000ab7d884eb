"""Losses that judge several outputs, or several examples, together."""

import math
from dataclasses import dataclass, replace

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value
from dl4py.nn.activations import ActivationLike, activate
from dl4py.nn.input_type import InputType
from dl4py.nn.losses import Loss, masked_sum, over_outputs


@dataclass(frozen=True, kw_only=True)
class LossFMeasure(Loss):
    """1 − F-beta of a whole batch's soft counts, for one output or for two: negative, positive."""

    beta: float = 1.0

    _joins_examples = True

    def __post_init__(self) -> None:
        if self.beta <= 0:
            raise ConfigurationError(f"expected beta > 0, found {self.beta}")

    def total(
        self, labels: Value, logits: Value, activation: ActivationLike, mask: Value | None
    ) -> Value:
        if logits.shape[1] not in (1, 2):
            raise ShapeError(f"LossFMeasure takes 1 or 2 outputs, found {logits.shape[1]}")
        (negative, positive), (no, yes) = map(_two_classes, (labels, activate(activation, logits)))
        no = ops.with_gradient_of(no, 1 - yes)  # DL4J trains only the positive output
        hits = (1 + self.beta**2) * masked_sum(positive * yes, mask)
        whole = hits + masked_sum(self.beta**2 * positive * no + negative * yes, mask)
        return (whole - hits) / _one_for_zero(whole)


@dataclass(frozen=True, kw_only=True)
class LossMultiLabel(Loss):
    """Ranks labels: the mean of exp(a_j − a_i) over each label i that is set and j that is not."""

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        a = activate(activation, logits)
        a -= ops.stop_gradient(ops.reduce("mean", a, [1], keep_dims=True))  # against overflow
        unset = ops.cast(ops.equal(labels, 0), labels.dtype)
        pairs = _one_for_zero(over_outputs(labels) * over_outputs(unset))
        return unset * ops.exp(a) * over_outputs(labels * ops.exp(-a)) / pairs


@dataclass(frozen=True, kw_only=True)
class LossMixtureDensity(Loss):
    """The negative log-likelihood of `label_width` labels under a mixture of round Gaussians.

    The outputs are each component's logit, then each one's log sigma, then each one's mean.
    """

    mixtures: int
    label_width: int

    def __post_init__(self) -> None:
        if min(self.mixtures, self.label_width) < 1:
            raise ConfigurationError(f"expected positive sizes, found {self}")

    def labels_type(self, output: InputType) -> InputType:
        return replace(output, size=self.label_width)

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        count, width = self.mixtures, self.label_width
        if logits.shape[1] != (needed := count * (width + 2)):
            raise ShapeError(f"{self} takes {needed} outputs, found {logits.shape[1]}")
        a = activate(activation, logits)
        log_share = ops.log_softmax(ops.slice_axis(a, 1, 0, count), axis=1)
        log_sigma = ops.slice_axis(a, 1, count, 2 * count)
        errors = (labels - mean for mean in ops.split(ops.slice_axis(a, 1, 2 * count), count, 1))
        squares = ops.concat([over_outputs(error * error) for error in errors], axis=1)
        log_scale = width * (log_sigma + math.log(2 * math.pi) / 2)
        log_joint = log_share - log_scale - squares * ops.exp(-2 * log_sigma) / 2
        return -ops.reduce("logsumexp", log_joint, [1], keep_dims=True)


def _two_classes(x: Value) -> tuple[Value, ...]:
    return (1 - x, x) if x.shape[1] == 1 else ops.split(x, 2, axis=1)


def _one_for_zero(divisor: Value) -> Value:
    return divisor + ops.cast(ops.equal(divisor, 0), divisor.dtype)
