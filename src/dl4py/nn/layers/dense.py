"""Fully connected layers, and those that only apply an activation or dropout."""

from dataclasses import dataclass, replace

from dl4py import ops
from dl4py.graph import Value
from dl4py.nn.activations import ActivationLike, activate
from dl4py.nn.dropout import InputNoise, SpatialDropout
from dl4py.nn.initializers import Fans
from dl4py.nn.layer import Layer, WeightedLayer, with_settings
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal
from dl4py.ops.normalization import standardize


def weight_matrix(scope: Scope, key: str, n_in: int, n_out: int) -> Value:
    return scope.weight(key, (n_in, n_out), Fans(n_in, n_out), order="F")


def without_weight_noise(scope: Scope) -> Scope:
    """For the weights that DL4J regularises, but never adds noise to."""
    return replace(scope, layer=with_settings(scope.layer, {"weight_noise": None}))


@dataclass(frozen=True, kw_only=True)
class AffineLayer(WeightedLayer):
    n_out: int
    has_bias: bool = True

    input_rank = 2

    def weight_and_bias(self, scope: Scope, n_in: int) -> tuple[Value, Value | None]:
        w = weight_matrix(scope, "W", n_in, self.n_out)
        return w, scope.bias("b", self.n_out) if self.has_bias else None

    def affine(self, scope: Scope, x: Signal) -> Signal:
        """x·W + b over the features."""
        w, b = self.weight_and_bias(scope, x.size)
        return x.like(ops.move_axis(ops.linear(ops.move_axis(x.value, 1, -1), w, b), -1, 1))


@dataclass(frozen=True, kw_only=True)
class DenseLayer(AffineLayer):
    """activation(x·W + b). Images are flattened; each step of a sequence becomes a row."""

    has_layer_norm: bool = False
    """Standardise each row of x·W and multiply it by a learned gain g, before b is added."""
    gain_init: float | None = None

    def build(self, scope: Scope, x: Signal) -> Signal:
        z = self._normalized(scope, x) if self.has_layer_norm else self.affine(scope, x).value
        return x.like(activate(self.activation, z)).zero_masked()

    def _normalized(self, scope: Scope, x: Signal) -> Value:
        w, b = self.weight_and_bias(scope, x.size)
        initial = 1.0 if self.gain_init is None else self.gain_init
        gain = without_weight_noise(scope).parameter("g", (self.n_out,), initial, "weight")
        z = standardize(x.value @ w, axis=1) * gain
        return z + b if b else z


@dataclass(frozen=True, kw_only=True)
class ActivationLayer(Layer):
    """Applies an activation, to masked values too."""

    activation: ActivationLike | None = None
    softmax_on_last_axis: bool = False
    """DL4J's softmax here runs along the last axis, even where that is time or width."""
    data_format: str | None = None

    keeps_size = True

    @property
    def is_element_wise(self) -> bool:
        return self.activation != "softmax" or self.softmax_on_last_axis

    def build(self, scope: Scope, x: Signal) -> Signal:
        if self.activation == "softmax" and self.softmax_on_last_axis and not x.channels_last:
            return x.like(ops.softmax(x.value, axis=-1))
        return x.like(activate(self.activation, x.value))


@dataclass(frozen=True, kw_only=True)
class DropoutLayer(Layer):
    """Applies `dropout` in training, and zeroes what is masked. It has no activation."""

    dropout: InputNoise | None = None

    keeps_size = True

    @property
    def is_element_wise(self) -> bool:
        return not isinstance(self.dropout, SpatialDropout)

    def build(self, scope: Scope, x: Signal) -> Signal:
        return x.zero_masked()


@dataclass(frozen=True, kw_only=True)
class IdentityLayer(Layer):
    """Passes its input and its mask on."""

    keeps_size = True
    is_element_wise = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        return x
