"""RNN, GRU and LSTM, which share their inputs' layouts, directions and activations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from dl4py import ops
from dl4py.errors import FormatError, UnsupportedError
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.rules.windows import Flag
from dl4py.graph import Value, known_size
from dl4py.graph.usage import RECURRENT
from dl4py.library.attributes import Attributes
from dl4py.library.recurrence import expect, state_or_zeros
from dl4py.ops import formulas
from dl4py.ops.elementwise import softsign
from dl4py.ops.gated import GRU
from dl4py.ops.recurrent import StepsWithin, clip_magnitude, recur
from dl4py.ops.shape import stack

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
Activation: TypeAlias = Callable[[Value], Value]
Floats: TypeAlias = tuple[float, ...]
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}

# The function, and the defaults of the alpha and beta that it takes. None must be given: the
# standard has no default for it, or ONNX Runtime takes 0 in its place.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float | None, ...]]] = {
    "relu": (ops.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "softsign": (softsign, ()),
    "softplus": (ops.softplus, ()),
    "leakyrelu": (formulas.leaky, (0.01,)),
    "thresholdedrelu": (formulas.thresholded, (None,)),
    "elu": (formulas.elu, (1.0,)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (None, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * ops.tanh(beta * x), (None, None)),
    "hardsigmoid": (lambda x, alpha, beta: ops.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
}


def _activations(names: Sequence[str], alphas: Floats, betas: Floats) -> list[Activation]:
    """Each takes the next alpha and beta, if it has a use for them."""
    remaining = iter(alphas), iter(betas)

    def bound(name: str) -> Activation:
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"with the activation {name}")
        function, defaults = _ACTIVATIONS[name.lower()]
        own = [next(given, default) for given, default in zip(remaining, defaults, strict=False)]
        if None in own:
            missing = ("alpha", "beta")[own.index(None)]
            raise UnsupportedError(f"with the activation {name} and no activation_{missing} for it")
        return (lambda x: function(x, *own)) if own else function

    return [bound(name) for name in names]


@dataclass(frozen=True)
class _Pass:
    """One direction, as the core ops take it: batch first, and the gates in columns."""

    x: Value
    w: Value
    r: Value
    input_bias: Value
    state_bias: Value
    state: Sequence[Value]
    mask: Value | None
    peepholes: Value | None
    activations: Sequence[Activation]
    clip: float

    def clipped(self, activation: Activation) -> Activation:
        return (lambda z: activation(clip_magnitude(z, self.clip))) if self.clip else activation

    def run(self, cell: Callable[..., Sequence[Value]], bias: Value) -> tuple[Value, ...]:
        return recur(cell, self.state, ops.linear(self.x, self.w, bias), self.mask, hold=True)


class _Settings(Attributes):
    activation_alpha: Floats = ()
    activation_beta: Floats = ()
    activations: tuple[str, ...] = ()
    clip: float = 0.0
    direction: Direction = "forward"
    hidden_size: int | None = None
    layout: Flag = 0

    def layer(
        self,
        one_way: Callable[[_Pass], tuple[Value, ...]],
        gates: int,
        usual: Sequence[str],
        inputs: tuple[Value, Value, Value, Value | None, Value | None],
        state: Sequence[Value | None],
        peepholes: Value | None = None,
    ) -> tuple[Value, ...]:
        """All steps, and the last states."""
        backwards = _BACKWARDS[self.direction]
        count, each = len(backwards), len(usual)
        names = self.activations or [*usual] * count
        functions = _activations(names, self.activation_alpha, self.activation_beta)
        if len(functions) not in (each * count, each * 2):
            raise FormatError(f"expected {each * count} activations, found {list(names)}")
        x, w, r, b, lengths = inputs
        batch_first = (0, 1, 2) if self.layout else (1, 0, 2)
        x = ops.transpose(x, batch_first)
        state = [s and ops.transpose(s, batch_first) for s in state]
        units = self.hidden_size or known_size(r, 2)
        expect("W", w, count, gates * units, x.shape[2])
        expect("R", r, count, gates * units, units)
        expect("B", b, count, 2 * gates * units)
        expect("P", peepholes, count, 3 * units)
        for given in state:
            expect("an initial state, batch first,", given, x.shape[0], count, units)
        mask = lengths and ops.cast(StepsWithin()(x, lengths), x.dtype)
        present = mask and ops.not_equal(ops.unsqueeze(mask, 2), 0)
        x = ops.where(present, x, 0) if present else x  # padding may hold anything, even NaN

        def run(i: int, flipped: bool) -> tuple[Value, ...]:
            def in_order(steps: Value) -> Value:
                return ops.flip(steps, 1) if flipped else steps

            biases = ops.gather(b, i, 0) if b else ops.full([2 * gates * units], 0, x)
            input_bias, state_bias = ops.split(biases, 2, 0)
            steps, *last = one_way(
                _Pass(
                    in_order(x),
                    ops.transpose(ops.gather(w, i, 0), (1, 0)),
                    ops.transpose(ops.gather(r, i, 0), (1, 0)),
                    input_bias,
                    state_bias,
                    [state_or_zeros(s and ops.gather(s, i, 1), x, units, 0) for s in state],
                    mask and in_order(mask),
                    peepholes and ops.gather(peepholes, i, 0),
                    functions[i * each : (i + 1) * each],
                    self.clip,
                )
            )
            if x.shape[1] == 0:  # as for a length of 0, below
                return steps, *(s * 0 for s in last)
            if not (mask and present):
                return in_order(steps), *last
            has_steps = ops.reduce("max", mask, [1], keep_dims=True)
            return ops.where(present, in_order(steps), 0), *(s * has_steps for s in last)

        steps, *last = zip(*(run(i, flipped) for i, flipped in enumerate(backwards)), strict=True)
        y = stack(steps, 2) if self.layout else stack([ops.move_axis(s, 0, 1) for s in steps], 1)
        return y, *(stack(states, self.layout) for states in last)


@rule("RNN", gives=(0, 0), roles=RECURRENT)
def rnn(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    settings: _Settings,
) -> tuple[Value, ...]:
    def one_way(p: _Pass) -> tuple[Value, ...]:
        f = p.clipped(p.activations[0])
        return p.run(lambda projected, h: [f(projected + h @ p.r)], p.input_bias + p.state_bias)

    return settings.layer(one_way, 1, ["tanh"], (x, w, r, b, sequence_lens), [initial_h])


@rule("GRU", gives=(0, 0), roles=RECURRENT)
def gru(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    linear_before_reset: int = 0,
    settings: _Settings,
) -> tuple[Value, ...]:
    """The blocks are update gate, reset gate, candidate."""

    def one_way(p: _Pass) -> tuple[Value, ...]:
        f, g = map(p.clipped, p.activations)
        core = GRU(g, f, reset_after=bool(linear_before_reset))
        return core.outputs(p.x, p.w, p.r, p.input_bias, p.state_bias, *p.state, p.mask)

    return settings.layer(one_way, 3, ["sigmoid", "tanh"], (x, w, r, b, sequence_lens), [initial_h])


@rule("LSTM", gives=(0, 0, 0), roles={**RECURRENT, 7: "weight"})
def lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    settings: _Settings,
    input_forget: Flag = 0,
) -> tuple[Value, ...]:
    """The blocks are input gate, output gate, forget gate, candidate."""

    def one_way(p: _Pass) -> tuple[Value, ...]:
        (f, g), squash = map(p.clipped, p.activations[:2]), p.activations[2]
        bias, peeps = p.input_bias + p.state_bias, p.peepholes and ops.reshape(p.peepholes, [3, -1])
        if not input_forget:
            weights = [_output_gate_last(part) for part in (p.w, p.r, bias)]
            core = ops.LSTM(g, f, hold_masked=True, output_activation=squash)
            peeps = peeps and ops.gather(peeps, [0, 2, 1], 0)
            return core.outputs(p.x, *weights, *p.state, p.mask, peeps)

        def coupled(projected: Value, h: Value, c: Value) -> tuple[Value, Value]:
            i, o, _, candidate = ops.split(projected + h @ p.r, 4, 1)
            c = c + f(i + ops.gather(peeps, 0, 0) * c if peeps else i) * (g(candidate) - c)
            return f(o + ops.gather(peeps, 1, 0) * c if peeps else o) * squash(c), c

        return p.run(coupled, bias)

    inputs, usual = (x, w, r, b, sequence_lens), ["sigmoid", "tanh", "tanh"]
    return settings.layer(one_way, 4, usual, inputs, [initial_h, initial_c], peepholes)


def _output_gate_last(blocks: Value) -> Value:
    i, o, f, candidate = ops.split(blocks, 4, -1)
    return ops.concat([i, f, candidate, o], -1)
