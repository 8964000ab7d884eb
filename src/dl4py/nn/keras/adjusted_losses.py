"""Two losses that only stored files hold: Keras's, with DL4J's reduction and clipping."""

from dataclasses import dataclass

from dl4py import ops
from dl4py.graph import Value
from dl4py.nn.activations import ActivationLike, activate
from dl4py.nn.keras.losses import huber
from dl4py.nn.losses import Loss, LossLike, loss_function


@dataclass(frozen=True)
class AdjustedLoss(Loss):
    """Another loss times `factor`, on smoothed labels, or for a layer that gives logits."""

    loss: LossLike
    factor: float = 1.0
    label_smoothing: float = 0.0
    of_logits: str | None = None
    """ "softmax" or "sigmoid", which the layer itself leaves out."""

    @property
    def _cross_entropy(self) -> str | None:
        return loss_function(self.loss)._cross_entropy

    def activation_seen(self, activation: ActivationLike) -> ActivationLike:
        return "softmax" if self.of_logits == "softmax" else activation

    @property
    def _takes_logits(self) -> bool:
        return bool(self.of_logits)

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        activation = self.of_logits or activation
        if share := self.label_smoothing:
            classes = 2 if activation == "sigmoid" else logits.type.shape[1]
            assert isinstance(classes, int)
            labels = labels * (1 - share) + share / classes
        if self.of_logits == "sigmoid":  # unclipped, which is why one asks for logits
            return (ops.softplus(logits) - labels * logits) * self.factor
        return loss_function(self.loss).terms(labels, logits, activation) * self.factor


@dataclass(frozen=True)
class LossHuber(Loss):
    """(a − y)² / 2 up to an error of `delta`, and linear from there."""

    delta: float = 1.0

    def terms(self, labels: Value, logits: Value, activation: ActivationLike) -> Value:
        return huber(activate(activation, logits) - labels, self.delta)
