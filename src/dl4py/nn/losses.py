"""Loss functions, with DL4J's definitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError, check_name
from dl4py.graph import Value
from dl4py.nn.activations import ActivationLike, activate
from dl4py.nn.input_type import InputType
from dl4py.ops.cross_entropy import SoftmaxCrossEntropy

_EPS = 1e-5  # ND4J's floor under logarithms and norms


class Loss:
    """Subclasses are frozen dataclasses. All values have the outputs along axis 1."""

    _joins_examples = False
    """Its total is no sum of what each example would give alone."""
    _averages_positions = False
    """The score is its mean over the unmasked steps or pixels, and not their sum."""

    @property
    def _cross_entropy(self) -> str | None:
        """ "categorical" or "binary", if it is one."""
        return None

    @property
    def _is_sparse(self) -> bool:
        """Whether it takes class numbers, whatever the activation."""
        return False

    @property
    def _takes_logits(self) -> bool:
        """Whether it applies a softmax or a sigmoid that the layer leaves out."""
        return False

    def _fitted(self, output: InputType) -> Self:
        """With any settings that follow from the layer's output."""
        return self

    def labels_type(self, output: InputType) -> InputType:
        """Most losses take labels that are shaped like the output."""
        return output

    def activation_seen(self, activation: ActivationLike) -> ActivationLike:
        """What it takes the layer's activation to be."""
        return activation

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        """What each output adds to the score. `logits` is the layer's value before `activation`."""
        raise NotImplementedError

    def total(
        self, labels: Value, logits: Value, activation: ActivationLike, mask: Value | None
    ) -> Value:
        """The sum over examples, outputs, time steps and pixels."""
        return masked_sum(self.terms(labels, logits, activation), mask)


def masked_sum(terms: Value, mask: Value | None) -> Value:
    if mask:  # it may be smaller than the terms, but must not multiply their number
        known = tuple(size if isinstance(size, int) else None for size in terms.shape)
        terms = ops.ensure_shape(terms * mask, known)
    return ops.reduce("sum", terms)


def over_outputs(x: Value) -> Value:
    return ops.reduce("sum", x, [1], keep_dims=True)


def _check_clip(eps: float) -> None:
    if not 0 <= eps <= 0.5:
        raise ConfigurationError(f"expected a clipping epsilon from 0 to 0.5, found {eps}")


@dataclass(frozen=True, kw_only=True)
class WeightedLoss(Loss):
    weights: Sequence[float] | None = None
    """One factor for each output."""

    def __post_init__(self) -> None:
        if self.weights is not None:
            object.__setattr__(self, "weights", tuple(map(float, np.ravel(self.weights))))

    def _weighted(self, terms: Value) -> Value:
        if self.weights is None:
            return terms
        if terms.shape[1] != len(self.weights):
            raise ShapeError(f"expected {terms.shape[1]} loss weights, found {len(self.weights)}")
        return terms * np.array(self.weights, terms.dtype).reshape(-1, *[1] * (terms.rank - 2))


@dataclass(frozen=True, kw_only=True)
class LossMCXENT(WeightedLoss):
    """Cross-entropy over classes: −y·log a."""

    softmax_clip_eps: float = 1e-10

    _cross_entropy = "categorical"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_clip(self.softmax_clip_eps)

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        if activation != "softmax":
            return self._weighted(-labels * ops.log(activate(activation, logits)))
        entropy = SoftmaxCrossEntropy(self.softmax_clip_eps, as_if_normalized=self.weights is None)
        return self._weighted(entropy(labels, logits))


@dataclass(frozen=True, kw_only=True)
class LossNegativeLogLikelihood(LossMCXENT):
    """The same as LossMCXENT."""


@dataclass(frozen=True, kw_only=True)
class LossSparseMCXENT(LossMCXENT):
    """LossMCXENT for class numbers, which reach `terms` one-hot."""

    _is_sparse = True


@dataclass(frozen=True, kw_only=True)
class LossBinaryXENT(WeightedLoss):
    """Cross-entropy for each output alone: −y·log a − (1−y)·log(1−a)."""

    clip_eps: float = 1e-5

    _cross_entropy = "binary"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_clip(self.clip_eps)

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        a = activate(activation, logits)
        if self.clip_eps:  # the gradient passes the clip, so a saturated output still learns
            a = ops.with_gradient_of(ops.clip(a, self.clip_eps, 1 - self.clip_eps), a)
        return self._weighted(-(labels * ops.log(a) + (1 - labels) * ops.log(1 - a)))


@dataclass(frozen=True, kw_only=True)
class LossL2(WeightedLoss):
    """(a − y)²"""

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        error = activate(activation, logits) - labels
        return self._weighted(error * error)


@dataclass(frozen=True, kw_only=True)
class LossMSE(LossL2):
    """(a − y)², averaged over the outputs."""

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        return super().terms(labels, logits, activation) / width(logits)


@dataclass(frozen=True, kw_only=True)
class LossL1(WeightedLoss):
    """|a − y|"""

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        return self._weighted(ops.absolute(activate(activation, logits) - labels))


@dataclass(frozen=True, kw_only=True)
class LossMAE(LossL1):
    """|a − y|, averaged over the outputs."""

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        return super().terms(labels, logits, activation) / width(logits)


@dataclass(frozen=True, kw_only=True)
class LossMAPE(WeightedLoss):
    """100·|(a − y) / y|, averaged over the outputs. A label of zero makes it infinite."""

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        error = (activate(activation, logits) - labels) / labels
        return self._weighted(100 * ops.absolute(error)) / width(logits)


@dataclass(frozen=True, kw_only=True)
class LossMSLE(WeightedLoss):
    """log((1 + a) / (1 + y))², averaged over the outputs."""

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        error = ops.log((1 + activate(activation, logits)) / (1 + labels))
        return self._weighted(error * error) / width(logits)


@dataclass(frozen=True, kw_only=True)
class LossKLD(Loss):
    """y·log(y / a). Both are clipped to [1e-5, 1] for the score, but not for the gradient."""

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        a = activate(activation, logits)
        y = ops.clip(labels, _EPS, 1)
        return ops.with_gradient_of(y * ops.log(y / ops.clip(a, _EPS, 1)), -labels * ops.log(a))


@dataclass(frozen=True, kw_only=True)
class LossHinge(Loss):
    """max(0, 1 − y·a), for labels of −1 and 1."""

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        return ops.relu(1 - labels * activate(activation, logits))


@dataclass(frozen=True, kw_only=True)
class LossSquaredHinge(LossHinge):
    """max(0, 1 − y·a)², for labels of −1 and 1."""

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        hinge = super().terms(labels, logits, activation)
        return hinge * hinge


@dataclass(frozen=True, kw_only=True)
class LossPoisson(Loss):
    """a − y·log a"""

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        a = activate(activation, logits)
        return a - labels * ops.log(a)


@dataclass(frozen=True, kw_only=True)
class LossCosineProximity(Loss):
    """−y·a / (‖y‖·‖a‖), with each norm at least 1e-5."""

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        return -unit(labels, _EPS) * unit(activate(activation, logits), _EPS)


@dataclass(frozen=True, kw_only=True)
class LossWasserstein(Loss):
    """y·a, averaged over the outputs."""

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        return labels * activate(activation, logits) / width(logits)


def unit(x: Value, least_norm: float) -> Value:
    wide = ops.cast(x, "float32") if x.dtype == "float16" else x  # where that squared is not zero
    return ops.cast(wide * ops.rsqrt(ops.clip(over_outputs(wide * wide), least_norm**2)), x.dtype)


def width(x: Value) -> Value | int:
    count = ops.size(x, 1)
    return count if isinstance(count, int) else ops.cast(count, x.dtype)


# By the names of DL4J's LossFunction enum.
NAMED_LOSSES: dict[str, Loss] = {
    "mcxent": LossMCXENT(),
    "negativeloglikelihood": LossNegativeLogLikelihood(),
    "xent": LossBinaryXENT(),
    "l2": LossL2(),
    "mse": LossMSE(),
    "squared_loss": LossMSE(),
    "sparse_mcxent": LossSparseMCXENT(),
    "l1": LossL1(),
    "mean_absolute_error": LossMAE(),
    "mean_absolute_percentage_error": LossMAPE(),
    "mean_squared_logarithmic_error": LossMSLE(),
    "kl_divergence": LossKLD(),
    "reconstruction_crossentropy": LossKLD(),
    "hinge": LossHinge(),
    "squared_hinge": LossSquaredHinge(),
    "poisson": LossPoisson(),
    "cosine_proximity": LossCosineProximity(),
    "wasserstein": LossWasserstein(),
}

LossLike: TypeAlias = str | Loss


def loss_function(loss: LossLike) -> Loss:
    if isinstance(loss, Loss):
        return loss
    check_name("loss", loss, NAMED_LOSSES)
    return NAMED_LOSSES[loss]
