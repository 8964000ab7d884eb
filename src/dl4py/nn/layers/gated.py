"""Recurrent layers that Keras has and DL4J lacks."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

from dl4py import ops
from dl4py.errors import ShapeError, unknown_name
from dl4py.graph import Value
from dl4py.nn.activations import ActivationLike, activation_function
from dl4py.nn.dropout import Dropout
from dl4py.nn.initializers import Fans
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import Layer, Wrapper, trained_like
from dl4py.nn.layers.convolution import window_fans
from dl4py.nn.layers.recurrent import AbstractLSTM, RecurrentLayer
from dl4py.nn.layers.sliding import PerAxis, per_axis
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal
from dl4py.ops import Window, gated
from dl4py.ops.convolution import outputs_first
from dl4py.ops.recurrent import recur


@dataclass(frozen=True, kw_only=True)
class GRU(RecurrentLayer):
    """The column blocks of W, RW and b are update gate, reset gate, candidate, as in Keras.

    Under any mask, a masked step keeps the state and repeats the last output.
    """

    gate_activation: ActivationLike = "sigmoid"
    reset_after: bool = True
    """The reset gate scales h·RW + Rb, as in PyTorch and cuDNN. Otherwise it scales h."""
    has_bias: bool = True
    recurrent_dropout: Dropout | None = None
    """On h, on its way into RW."""

    def build(self, scope: Scope, x: Signal) -> Signal:
        n, fans = self.n_out, Fans(self.n_out, x.size + self.n_out)
        w = scope.weight("W", (x.size, 3 * n), fans, order="F")
        r = self.recurrent_weight(scope, "RW", 3 * n, fans)
        b = scope.bias("b", 3 * n) if self.has_bias else None
        state_bias = scope.bias("Rb", 3 * n) if self.has_bias and self.reset_after else None
        if state_bias:
            of_input, of_state = scope.parameters[-2:]
            rule = replace(of_state.rule, clipped_with=of_input.name)
            scope.parameters[-1] = replace(of_state, rule=rule)
        initial = self.initial_state(scope, "h", x)
        cell, gate = map(activation_function, (self.activation, self.gate_activation))
        gru = gated.GRU(cell, gate, self.reset_after)
        inputs = ops.move_axis(x.value, 1, 2), w, r, b, state_bias, initial, x.mask
        found = gru.outputs(*inputs)
        if noise := self.state_noise(scope, initial):
            found = tuple(map(scope.by_mode, gru.outputs(*inputs, noise), found))
        steps, h = found
        scope.carry("h", h)
        return x.like(ops.move_axis(steps, 2, 1))


@dataclass(frozen=True, kw_only=True)
class ConvLSTM(AbstractLSTM):
    """An LSTM over sequences of lines, images or volumes, with convolutions for its matmuls.

    Its input lies as [batch, time, channels, *space], or [batch, time, *space, channels]. W and RW
    are [*kernel, channels, 4 · n_out]: input gate, forget gate, candidate, output gate.
    """

    kernel_size: PerAxis
    stride: PerAxis = 1
    dilation: PerAxis = 1
    convolution_mode: str | None = None
    """"truncate" (the default) or "same". Like stride and dilation, it is for the input only."""
    has_bias: bool = True
    return_sequences: bool = True
    go_backwards: bool = False
    channels_last: bool | None = None
    """Inferred from the input type."""
    recurrent_dropout: Dropout | None = None
    step_dropout: Dropout | None = None
    """On the input. Unlike `dropout`, it drops the same values at each step."""

    input_rank = None  # type: ignore[assignment]
    infers_n_in = False
    is_element_wise = True

    def fitted(self, *inputs: InputType) -> Self:
        [x] = inputs
        if x.rank < 4:
            raise ShapeError(f"it takes time, channels and 1 to 3 axes of space, found {x.shape}")
        if self.convolution_mode not in (None, "truncate", "same"):
            raise unknown_name("convolution_mode", self.convolution_mode, ("truncate", "same"))
        channels_last = x.channels_last if self.channels_last is None else self.channels_last
        return replace(self, channels_last=channels_last, data_format=None)

    def build(self, scope: Scope, x: Signal) -> Signal:
        frames = ops.move_axis(x.to_array(), -1 if self.channels_last else 2, 2)
        batch, time, *frame = ops.sizes(frames)
        if not isinstance(channels := frame[0], int):
            raise ShapeError("the number of its input's channels is unknown. Give the input type")
        if self.step_dropout:
            noise = self.step_dropout(ops.full([batch, 1, *frame], 1, like=frames))
            frames = scope.by_mode(frames * noise, frames)
        size, stride, dilation = (
            per_axis(name, getattr(self, name), x.rank - 3, least=1)
            for name in ("kernel_size", "stride", "dilation")
        )
        window = Window(size, stride, dilation, "same" if self.convolution_mode == "same" else ())
        n, inner = self.n_out, Window(size, padding="same")
        w = scope.weight("W", (*size, channels, 4 * n), window_fans(window, channels, n))
        recurrent = replace(self, weight_init=self.weight_init_recurrent or self.weight_init)
        fans = Fans(n * math.prod(size), n * math.prod(size))
        r = replace(scope, layer=recurrent).weight("RW", (*size, n, 4 * n), fans)
        b = scope.parameter("b", (4 * n,), self.initial_biases, "bias") if self.has_bias else None
        w, r = outputs_first(w), outputs_first(r)

        frames = ops.flip(frames, 1) if self.go_backwards else frames
        filtered = ops.conv(ops.reshape(frames, [-1, *frame]), w, b, window)
        space = ops.sizes(filtered)[2:]
        projected = ops.reshape(filtered, [batch, time, 4 * n, *space])
        zeros = self._as_it_lies(ops.full([batch, n, *space], 0, like=frames), 1)
        # The carried state lies as the output does, since Keras models may give or take it.
        state = [Signal.from_array(scope.carried(k, zeros), self.channels_last).value for k in "hc"]
        state_noise = self.state_noise(scope, state[0])

        def cell(z: Value, h: Value, c: Value) -> tuple[Value, Value]:
            return self.step(z + ops.conv(h * state_noise if state_noise else h, r, None, inner), c)

        steps, h, c = recur(cell, state, projected, None, hold=True)
        scope.carry("h", self._as_it_lies(h, 1))
        scope.carry("c", self._as_it_lies(c, 1))
        if not self.return_sequences:
            return Signal(h, self.channels_last)
        return Signal.from_array(self._as_it_lies(steps, 2), self.channels_last or None)

    def _as_it_lies(self, x: Value, channels: int) -> Value:
        return ops.move_axis(x, channels, -1) if self.channels_last else x


@dataclass(frozen=True)
class StackedCells(Wrapper):
    """One recurrent layer on another, with the first one's updaters. Its keys start with s."""

    second: Layer = field(kw_only=True)

    def build(self, scope: Scope, x: Signal) -> Signal:
        second = trained_like(self.layer, self.second)
        return scope.build(second, scope.build(self.layer, x), prefix=f"{scope.prefix}s")
