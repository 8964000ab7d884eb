"""Recurrent layers that run forwards in time, and the ways in which they come to heed a mask."""

from dataclasses import dataclass, replace

import numpy as np

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.graph import Value
from dl4py.nn.activations import ActivationLike, activate, activation_function
from dl4py.nn.dropout import Dropout
from dl4py.nn.initializers import Fans, WeightInitLike
from dl4py.nn.layer import Layer, WeightedLayer, Wrapper
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal
from dl4py.ops.normalization import standardize
from dl4py.ops.recurrent import recur


@dataclass(frozen=True, kw_only=True)
class RecurrentLayer(WeightedLayer):
    """Gives every time step. `weight_init_recurrent` is for RW, and defaults to `weight_init`."""

    n_out: int
    weight_init_recurrent: WeightInitLike | None = None
    data_format: str | None = None

    input_rank = 3

    def state_noise(self, scope: Scope, h: Value) -> Value | None:
        """The factors of `recurrent_dropout`, where a layer has it: the same for all steps."""
        dropout = getattr(self, "recurrent_dropout", None)
        ones = ops.full(ops.sizes(h), 1, like=h) if dropout else None
        return scope.by_mode(dropout(ones), ones) if dropout and ones else None

    def recurrent_weight(self, scope: Scope, key: str, columns: int, fans: Fans) -> Value:
        settings = replace(self, weight_init=self.weight_init_recurrent or self.weight_init)
        return replace(scope, layer=settings).weight(key, (self.n_out, columns), fans, order="F")

    def initial_state(self, scope: Scope, key: str, x: Signal) -> Value:
        return scope.carried(key, ops.full([ops.size(x.value, 0), self.n_out], 0, like=x.value))


@dataclass(frozen=True, kw_only=True)
class AbstractLSTM(RecurrentLayer):
    """The column blocks of W, RW and b are candidate, forget gate, output gate, input gate."""

    gate_activation: ActivationLike = "sigmoid"
    forget_gate_bias_init: float = 1.0

    def initial_biases(self, _: np.random.Generator) -> np.ndarray:
        return np.repeat([0, self.forget_gate_bias_init, 0, 0], self.n_out)

    def step(self, z: Value, c: Value) -> tuple[Value, Value]:
        """The next h and c. The blocks of z are input gate, forget gate, candidate, output gate."""
        cell, gate = map(activation_function, (self.activation, self.gate_activation))
        i, f, g, o = ops.split(z, 4, axis=1)
        c = gate(f) * c + gate(i) * cell(g)
        return gate(o) * cell(c), c

    def run_cells(self, scope: Scope, x: Signal, *, peepholes: bool, suffix: str = "") -> Signal:
        n, fans = self.n_out, Fans(self.n_out, x.size + self.n_out)
        w = scope.weight(f"W{suffix}", (x.size, 4 * n), fans, order="F")
        r = self.recurrent_weight(scope, f"RW{suffix}", 4 * n + 3 * peepholes, fans)
        b = scope.parameter(f"b{suffix}", (4 * n,), self.initial_biases, "bias")
        peeps = None
        if peepholes:
            peeps = ops.gather(ops.transpose(r, (1, 0)), [4 * n + 2, 4 * n, 4 * n + 1], axis=0)
            r = ops.slice_axis(r, 1, stop=4 * n)
        blocks = (ops.split(parameter, 4, axis=-1) for parameter in (w, r, b))
        weights = [ops.concat([i, f, g, o], axis=-1) for g, f, o, i in blocks]
        cell, gate = map(activation_function, (self.activation, self.gate_activation))
        inputs = ops.move_axis(x.value, 1, 2)
        state = [self.initial_state(scope, key, x) for key in "hc"]
        mask = x.mask if x.mask_enforced or x.keras_masking else None
        lstm = ops.LSTM(cell, gate, hold_masked=x.keras_masking)
        found = lstm.outputs(inputs, *weights, *state, mask, peeps)
        if noise := self.state_noise(scope, state[0]):
            w, r, b = weights
            noisy = recur(
                lambda projected, h, c: self.step(projected + (h * noise) @ r, c),
                state,
                ops.linear(inputs, w, b),
                mask,
                hold=x.keras_masking,
            )
            found = tuple(map(scope.by_mode, noisy, found))
        steps, h, c = found
        scope.carry("h", h)
        scope.carry("c", c)
        return x.like(ops.move_axis(steps, 2, 1))


@dataclass(frozen=True, kw_only=True)
class LSTM(AbstractLSTM):
    """As in DL4J, it runs over masked steps as over any others, and only passes the mask on.

    Inside LastTimeStep or MaskZeroLayer, a masked step zeroes its output and its state.
    """

    recurrent_dropout: Dropout | None = None
    """On h, on its way into RW. DL4J has no such setting."""

    def build(self, scope: Scope, x: Signal) -> Signal:
        return self.run_cells(scope, x, peepholes=False)


@dataclass(frozen=True, kw_only=True)
class GravesLSTM(AbstractLSTM):
    """An LSTM whose gates also see the cell. It treats masks as LSTM does.

    RW has three more columns: the peepholes of the forget, output and input gates.
    """

    def build(self, scope: Scope, x: Signal) -> Signal:
        return self.run_cells(scope, x, peepholes=True)


@dataclass(frozen=True, kw_only=True)
class SimpleRnn(RecurrentLayer):
    """h = activation(x·W + h·RW + b). A masked step zeroes h.

    `has_layer_norm` standardises the two matmuls apart, and scales each by its half of g.
    """

    has_layer_norm: bool = False
    gain_init: float | None = None
    recurrent_dropout: Dropout | None = None
    """On h, on its way into RW. DL4J has no such setting."""

    def build(self, scope: Scope, x: Signal) -> Signal:
        n = self.n_out
        w = scope.weight("W", (x.size, n), Fans(x.size, n), order="F")
        r = self.recurrent_weight(scope, "RW", n, Fans(n, n))
        b = scope.bias("b", n)
        input_gain = recurrent_gain = None
        if self.has_layer_norm:
            initial = 1.0 if self.gain_init is None else self.gain_init
            gains = scope.parameter("g", (2 * n,), initial, "weight")
            input_gain, recurrent_gain = ops.split(gains, 2, axis=0)

        state = [self.initial_state(scope, "h", x)]
        noise = self.state_noise(scope, state[0])

        def cell(projected: Value, h: Value) -> list[Value]:
            h = h * noise if noise else h
            return [activate(self.activation, projected + _normalized(h @ r, recurrent_gain))]

        projected = _normalized(ops.linear(ops.move_axis(x.value, 1, 2), w), input_gain) + b
        steps, h = recur(cell, state, projected, x.mask, hold=x.keras_masking)
        scope.carry("h", h)
        return x.like(ops.move_axis(steps, 2, 1))


def _normalized(z: Value, gain: Value | None) -> Value:
    return standardize(z, -1) * gain if gain else z


def require_sequences(x: Signal) -> None:
    if x.rank != 3:
        raise ShapeError(f"it takes sequences, found {x.to_array().type}")


def last_step(x: Signal) -> Signal:
    """Each example's last unmasked step."""
    require_sequences(x)
    if x.mask is None or x.keras_masking:  # Keras's masked steps repeat the last real one
        return Signal(ops.gather(x.value, -1, axis=2))
    return Signal(ops.LastUnmasked()(x.value, x.mask))


@dataclass(frozen=True)
class LastTimeStep(Wrapper):
    """Keeps only each example's last unmasked step, and makes the wrapped layer heed the mask."""

    def build(self, scope: Scope, x: Signal) -> Signal:
        return last_step(scope.build(self.layer, replace(x, mask_enforced=True)))


def mask_of_steps_other_than(value: float, x: Signal) -> Value:
    """0 at the steps whose features all equal `value`, and 1 at the rest."""
    return ops.reduce("max", ops.cast(ops.not_equal(x.value, value), x.value.dtype), [1])


@dataclass(frozen=True, kw_only=True)
class Masking(Layer):
    """Masks the steps whose features all equal `mask_value`, by Keras's rules.

    Recurrent layers after it carry their state through masked steps. DL4J has no such class.
    """

    mask_value: float = 0.0
    data_format: str | None = None

    input_rank = 3
    keeps_size = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        mask = mask_of_steps_other_than(self.mask_value, x)
        return replace(replace(x.without_mask(), mask=mask).zero_masked(), keras_masking=True)
