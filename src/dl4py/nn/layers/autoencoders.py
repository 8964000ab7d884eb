"""Layers that `pretrain` teaches to reconstruct their input. In `fit` they are just encoders."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from dl4py import limits, ops
from dl4py.errors import ConfigurationError
from dl4py.graph import Value
from dl4py.nn.activations import ActivationLike, activate
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import WeightedLayer
from dl4py.nn.layers.dense import weight_matrix
from dl4py.nn.losses import Loss, loss_function, over_outputs
from dl4py.nn.reconstruction import (
    GaussianReconstructionDistribution,
    ReconstructionDistribution,
    sample_normal,
)
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal

_Function = Callable[[Value], Value]


@dataclass(frozen=True, kw_only=True)
class PretrainedLayer(WeightedLayer):
    """As in DL4J, neither dropout nor a mask acts on these layers."""

    n_out: int

    input_rank = 2

    def fitted(self, *inputs: InputType) -> Self:
        return replace(self, dropout=None)


@dataclass(frozen=True, kw_only=True)
class AutoEncoder(PretrainedLayer):
    """y = activation(x·W + b). Pretraining fits activation(y·Wᵀ + vb) to x, from a corrupted x."""

    corruption_level: float = 0.3
    """The share of the input that pretraining zeroes."""
    sparsity: float = 0.0
    """If not 0, pretraining takes y·(y − sparsity) as the encoder's derivative, as DL4J does."""
    loss: str = "reconstruction_crossentropy"
    """A loss by name. The default is "xent" after a sigmoid, and "l2" after any other."""
    visible_bias_init: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.corruption_level < 1:
            raise ConfigurationError(
                f"corruption_level must be in [0, 1), found {self.corruption_level}"
            )
        if not isinstance(self.loss, str):
            raise ConfigurationError(f"expected a loss by name, such as 'mse', found {self.loss}")

    def build(self, scope: Scope, x: Signal) -> Signal:
        w, b = weight_matrix(scope, "W", x.size, self.n_out), scope.bias("b", self.n_out)
        visible_bias = replace(scope, pretrain_only=True).parameter(
            "vb", (x.size,), self.visible_bias_init, "unregularized"
        )
        activation = self.activation or "sigmoid"

        def decode(y: Value) -> Value:
            return ops.linear(y, ops.transpose(w, (1, 0)), visible_bias)

        z = ops.linear(self._corrupted(x.value), w, b)
        y = activate(activation, z)
        if self.sparsity:
            y = ops.with_gradient_of(y, z * ops.stop_gradient(y * (y - self.sparsity)))
        scope.pretrain(self._loss(activation).total(x.value, decode(y), activation, None))

        code = _named(scope, "code", activate(activation, ops.linear(x.value, w, b)))
        _named(scope, "reconstruction", activate(activation, decode(code)))
        return x.like(code)

    def _corrupted(self, x: Value) -> Value:
        if not self.corruption_level:
            return x
        dropped = ops.less(ops.random("uniform", ops.sizes(x), like=x), self.corruption_level)
        return ops.where(dropped, 0, x)

    def _loss(self, activation: ActivationLike) -> Loss:
        if self.loss != "reconstruction_crossentropy":
            return loss_function(self.loss)
        return loss_function("xent" if activation == "sigmoid" else "l2")


@dataclass(frozen=True, kw_only=True)
class VariationalAutoencoder(PretrainedLayer):
    """Gives the mean of q(z|x), of size `n_out`. Pretraining maximises the evidence lower bound.

    `output` finds more under the layer's name, after a slash:

    - "code": that mean. Feed it to decode a z of your own.
    - "reconstruction" and "sample": the mean of p(x|code), and a draw from it.
    - "reconstruction_error": −log p(x|code) for each example, or the wrapped loss.
    - "reconstruction_log_probability": log p(x|z), averaged over `num_samples` draws of z.
    """

    encoder_layer_sizes: Sequence[int] = (100,)
    decoder_layer_sizes: Sequence[int] = (100,)
    reconstruction_distribution: ReconstructionDistribution = field(
        default_factory=lambda: GaussianReconstructionDistribution("tanh")
    )
    pzx_activation: ActivationLike = "identity"
    """On the mean and the log variance of q(z|x). `activation` is for the hidden layers."""
    num_samples: int = 1
    """Draws of z for each example."""

    _counts = ("num_samples",)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "encoder_layer_sizes", "decoder_layer_sizes":
            sizes = getattr(self, name)
            if not isinstance(sizes, Sequence) or min(sizes, default=0) < 1:
                raise ConfigurationError(f"{name} must list positive sizes, found {sizes}")
        if not isinstance(self.reconstruction_distribution, ReconstructionDistribution):
            raise ConfigurationError(
                "expected a distribution such as nn.BernoulliReconstructionDistribution(), "
                f"found {self.reconstruction_distribution!r}"
            )

    def build(self, scope: Scope, x: Signal) -> Signal:
        distribution = self.reconstruction_distribution
        pretraining = replace(scope, pretrain_only=True)
        encoder, decoder = self.encoder_layer_sizes, self.decoder_layer_sizes
        hidden = self._hidden_layers(scope, "e", x.size, encoder)(x.value)
        mean, log_variance = (
            activate(self.pzx_activation, _dense(owner, key, encoder[-1], self.n_out)(hidden))
            for owner, key in ((scope, "pZXMean"), (pretraining, "pZXLogStd2"))
        )
        decode = self._hidden_layers(pretraining, "d", self.n_out, decoder)
        describe = _dense(pretraining, "pXZ", decoder[-1], distribution.logits_size(x.size))

        limits.spend("folding_steps", self.num_samples, "its samples")
        first, *rest = (
            distribution.cost(x.value, describe(decode(sample_normal(mean, log_variance))))
            for _ in range(self.num_samples)
        )
        cost = sum(rest, first) / self.num_samples
        divergence = over_outputs(mean * mean + ops.exp(log_variance) - log_variance - 1) / 2
        scope.pretrain(ops.reduce("sum", cost + divergence))
        _named(scope, "reconstruction_log_probability", -cost)

        code = _named(scope, "code", mean)
        logits = describe(decode(code))
        _named(scope, "reconstruction", distribution.mean(logits))
        _named(scope, "sample", distribution.sample(logits))
        _named(scope, "reconstruction_error", distribution.cost(x.value, logits))
        return x.like(code)

    def _hidden_layers(self, scope: Scope, key: str, n_in: int, sizes: Sequence[int]) -> _Function:
        shapes = zip([n_in, *sizes], sizes, strict=False)
        layers = [_dense(scope, f"{key}{index}", *shape) for index, shape in enumerate(shapes)]

        def apply(x: Value) -> Value:
            for layer in layers:
                x = activate(self.activation, layer(x))
            return x

        return apply


def _dense(scope: Scope, key: str, n_in: int, n_out: int) -> _Function:
    """Declares the parameters once, for any number of calls. DL4J ignores `bias_init` here."""
    w = weight_matrix(scope, f"{key}W", n_in, n_out)
    b = scope.parameter(f"{key}b", (n_out,), 0.0, "bias")
    return lambda x: ops.linear(x, w, b)


def _named(scope: Scope, key: str, value: Value) -> Value:
    return ops.named(value, f"{scope.vertex}/{key}")
