"""Output layers whose loss looks at more than their output: centre loss and one-class networks."""

from dataclasses import dataclass, replace

from dl4py import ops
from dl4py.errors import ConfigurationError, UnsupportedError
from dl4py.graph import Value
from dl4py.nn.activations import ActivationLike, activate
from dl4py.nn.dropout import InputNoise
from dl4py.nn.initializers import Fans, WeightInitLike
from dl4py.nn.layer import TrainedLayer
from dl4py.nn.layers.dense import weight_matrix
from dl4py.nn.layers.output import OutputLayer, finish
from dl4py.nn.losses import Loss, loss_function
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal


@dataclass(frozen=True, kw_only=True)
class CenterLossOutputLayer(OutputLayer):
    """Adds ½·lambda·‖x − the centre of x's class‖² to each example's loss, masked or not."""

    alpha: float = 0.05
    """How fast the centres follow their examples. No updater or learning rate applies to them."""
    lambda_: float = 2e-4
    gradient_check: bool = False
    """Move the centres by alpha times the derivative of the score instead."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.has_bias:
            raise UnsupportedError("a CenterLossOutputLayer without a bias is not supported")

    def build(self, scope: Scope, x: Signal) -> Signal:
        # DL4J gives this layer's bias the weights' updater.
        logits = self.affine(replace(scope, layer=replace(self, bias_updater=None)), x)
        centers = replace(scope, keeps_updater_state=False).parameter(
            "cL", (self.n_out, x.size), 0.0, "unregularized"
        )
        return finish(scope, logits, self.activation, _CenterLoss(self, x.value, centers))


@dataclass(frozen=True)
class _CenterLoss(Loss):
    layer: CenterLossOutputLayer
    features: Value
    centers: Value

    _joins_examples = True

    def total(
        self, labels: Value, logits: Value, activation: ActivationLike, mask: Value | None
    ) -> Value:
        layer = self.layer
        offsets = labels @ ops.stop_gradient(self.centers) - self.features
        spread = ops.reduce("sum", offsets * offsets) * (layer.lambda_ / 2)
        members = ops.transpose(labels, (1, 0))
        counts = ops.reduce("sum", members, [1], keep_dims=True)
        damping = layer.lambda_ if layer.gradient_check else 1 / (1 + counts)
        step = ops.stop_gradient(members @ offsets * damping * layer.alpha)
        # The centres' step goes to the trainer as their gradient, as in DL4J.
        spread = ops.with_gradient_of(spread, spread + ops.reduce("sum", self.centers * step))
        return loss_function(layer.loss).total(labels, logits, activation, mask) + spread


@dataclass(frozen=True, kw_only=True)
class OCNNOutputLayer(TrainedLayer):
    """A one-class network: y = activation(x·v)·wᵀ, and an example with y < r is an anomaly.

    Training minimises ½‖w‖² + ½‖v‖² + mean(max(0, r − y))/nu − r. It ignores the labels, so
    pass one zero for each example.
    """

    hidden_size: int
    nu: float = 0.04
    """The share of the training data that may fall below r."""
    initial_r_value: float = 0.1
    window_size: int = 10000
    """Kept for DL4J, which also resets r from that many outputs with each epoch."""
    n_in: int | None = None
    activation: ActivationLike = "identity"
    weight_init: WeightInitLike | None = None
    dropout: InputNoise | None = None

    input_rank = 2
    _counts = ("hidden_size",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.nu <= 1:
            raise ConfigurationError(f"nu must be in (0, 1], found {self.nu}")

    def build(self, scope: Scope, x: Signal) -> Signal:
        w = scope.weight("w", (1, self.hidden_size), Fans(1, self.hidden_size))
        v = weight_matrix(scope, "v", x.size, self.hidden_size)
        r = scope.parameter("r", (1,), self.initial_r_value, "unregularized")
        y = activate(self.activation, x.value @ v) @ ops.transpose(w, (1, 0))
        return finish(scope, x.like(y), "identity", _OneClassLoss(self.nu, w, v, r))


@dataclass(frozen=True)
class _OneClassLoss(Loss):
    nu: float
    w: Value
    v: Value
    r: Value

    _joins_examples = True

    def total(
        self, labels: Value, logits: Value, activation: ActivationLike, mask: Value | None
    ) -> Value:
        """Already a mean, which DL4J divides by the number of examples all the same."""
        norms = ops.reduce("sum", self.w * self.w) + ops.reduce("sum", self.v * self.v)
        return norms / 2 + ops.reduce("mean", ops.relu(self.r - logits) / self.nu - self.r)
