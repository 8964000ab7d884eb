"""lstmLayer, ND4J's general LSTM, and its single step."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from dl4py import ops
from dl4py.errors import ConfigurationError
from dl4py.graph import Value, known_size
from dl4py.library import Sample, derive_backward, distinct, named, sample, sd_method
from dl4py.library.attributes import Attributes
from dl4py.library.recurrence import expect, flagged, matrix_size, relayout, small, state_or_zeros
from dl4py.ops.elementwise import elu, softsign
from dl4py.ops.formulas import hard_sigmoid, leaky, thresholded
from dl4py.ops.recurrent import StepsWithin
from dl4py.ops.shape import squeeze, stack

Layout: TypeAlias = Literal["TNS", "NTS", "NST", "T2NS"]
Direction: TypeAlias = Literal["forward", "backward", "sum", "concat", "extra_axis"]
Activation: TypeAlias = Literal[
    "tanh",
    "relu",
    "sigmoid",
    "affine",
    "leaky_relu",
    "thresholded_relu",
    "scaled_tanh",
    "hard_sigmoid",
    "elu",
    "softsign",
    "softplus",
]

# The number of coefficients, and the function of the input and of them.
_ACTIVATIONS: dict[Activation, tuple[int, Callable[..., Value]]] = {
    "tanh": (0, ops.tanh),
    "relu": (0, ops.relu),
    "sigmoid": (0, ops.sigmoid),
    "affine": (2, lambda x, alpha, beta: alpha * x + beta),
    "leaky_relu": (1, leaky),
    "thresholded_relu": (1, thresholded),
    "scaled_tanh": (2, lambda x, alpha, beta: alpha * ops.tanh(beta * x)),
    "hard_sigmoid": (0, hard_sigmoid),
    "elu": (1, lambda x, alpha: ops.where(ops.less(x, 0), alpha * elu(x), x)),
    "softsign": (0, softsign),
    "softplus": (0, ops.softplus),
}


class _Cell(Attributes):
    gate_activation: Activation = "sigmoid"
    cell_activation: Activation = "tanh"
    output_activation: Activation = "tanh"
    cell_clip: float = 0.0
    coefficients: tuple[float, ...] = ()
    """Those of the three activations, in that order."""

    def core(self, hold: bool = False) -> ops.LSTM:
        names = self.gate_activation, self.cell_activation, self.output_activation
        if len(self.coefficients) != (count := sum(_ACTIVATIONS[name][0] for name in names)):
            raise ConfigurationError(
                f"the activations {', '.join(names)} take {count} coefficients, "
                f"found {len(self.coefficients)}"
            )
        if self.cell_clip < 0:
            raise ConfigurationError(f"cell_clip must not be negative, found {self.cell_clip}")
        remaining = iter(self.coefficients)

        def bound(name: Activation) -> Callable[[Value], Value]:
            taken, function = _ACTIVATIONS[name]
            own = [next(remaining) for _ in range(taken)]
            return (lambda x: function(x, *own)) if own else function

        gate, cell, output = map(bound, names)
        return ops.LSTM(cell, gate, hold, output, self.cell_clip)


def _check(x: Value, parts: Sequence[Value | None], *directions: int) -> None:
    """For x [batch, time, features], and the inputs that `_run` takes after it."""
    w, r, b, h, c, peepholes = parts
    assert r
    expect("recurrent weights", r, *directions, None, None)
    units = known_size(r, -2)
    expect("recurrent weights", r, *directions, units, 4 * units)
    expect("weights", w, *directions, x.shape[2], 4 * units)
    expect("a bias", b, *directions, 4 * units)
    expect("an initial output", h, *directions, x.shape[0], units)
    expect("an initial cell", c, *directions, x.shape[0], units)
    expect("peepholes", peepholes, *directions, 3 * units)


def _run(
    core: ops.LSTM, x: Value, parts: Sequence[Value | None], present: Value | None = None
) -> tuple[Value, ...]:
    """One direction. Steps that are not present give 0, and so does an example without any."""
    w, r, b, h, c, peepholes = parts
    assert r
    units = matrix_size("recurrent weights", r, 0)
    state = [state_or_zeros(given, x, units, 0) for given in (h, c)]
    weights = w, r, b or ops.full([4 * units], 0, x)
    peepholes = peepholes and ops.reshape(peepholes, [3, units])
    if not present:
        return core.outputs(x, *weights, *state, None, peepholes)
    mask, wide = ops.cast(present, x.dtype), ops.unsqueeze(present, 2)
    # Padding may hold anything, even NaN.
    steps, *last = core.outputs(ops.where(wide, x, 0), *weights, *state, mask, peepholes)
    has_steps = ops.reduce("max", mask, [1], keep_dims=True)
    return ops.where(wide, steps, 0), *(value * has_steps for value in last)


_RETURNS = ("return_sequence", "return_last_h", "return_last_c")


def _output_count(**arguments: Any) -> int:
    return sum(arguments[name] for name in _RETURNS)


_X, _ONE_WAY = distinct(5, 2, 4), (small(4, 12), small(3, 12))
_TWO_WAYS = small(2, 4, 12), small(2, 3, 12)
_ALL_RETURNED = dict.fromkeys(_RETURNS, True)
_ALL_GIVEN = dict.fromkeys(
    ("has_bias", "has_lengths", "has_initial_h", "has_initial_c", "has_peepholes"), True
)
_STATE = small(2, 3), distinct(2, 3)
_OPTIONAL_OF_TWO = small(2, 12), [2, 4], small(2, 2, 3), distinct(2, 2, 3), small(2, 9)


@named("lstmLayer", gives=lambda *_, **arguments: [0] * _output_count(**arguments))
@sd_method(
    "rnn.lstm_layer(x, weights, recurrent_weights, bias=None, *, lengths=None, initial_h=None, "
    "initial_c=None, peepholes=None, data_format, direction, gate_activation: Activation, "
    "cell_activation: Activation, output_activation: Activation, coefficients, cell_clip, "
    "return_sequence, return_last_h, return_last_c)",
    has_bias="bias is not None",
    has_lengths="lengths is not None",
    has_initial_h="initial_h is not None",
    has_initial_c="initial_c is not None",
    has_peepholes="peepholes is not None",
)
@sample(_X, *_ONE_WAY)
@sample(distinct(2, 5, 4), *_ONE_WAY, small(12), data_format="NTS", has_bias=True, **_ALL_RETURNED)
@sample(distinct(2, 4, 5), *_ONE_WAY, data_format="NST", direction="backward", **_ALL_RETURNED)
@sample(_X, *_ONE_WAY, small(12), [0, 3], *_STATE, small(9), **_ALL_GIVEN, **_ALL_RETURNED)
@sample(_X, *_ONE_WAY, [2.0, 4.0], has_lengths=True, constant=(3,))
@sample(_X, *_ONE_WAY, [2, 5], direction="backward", has_lengths=True, **_ALL_RETURNED)
@sample(_X, *_ONE_WAY, _STATE[1], has_initial_c=True, return_sequence=False, return_last_h=True)
@sample(_X, *_ONE_WAY, cell_clip=0.25)
@sample(_X, *_TWO_WAYS, direction="sum", **_ALL_RETURNED)
@sample(distinct(2, 4, 5), *_TWO_WAYS, data_format="NST", direction="concat")
@sample(_X, *_TWO_WAYS, *_OPTIONAL_OF_TWO, direction="concat", **_ALL_GIVEN)
@sample(_X, *_TWO_WAYS, data_format="T2NS", direction="extra_axis", **_ALL_RETURNED)
@sample(_X, *_ONE_WAY, gate_activation="hard_sigmoid", cell_activation="relu")
@sample(_X, *_ONE_WAY, cell_activation="softsign", output_activation="softplus")
@sample(
    _X,
    *_ONE_WAY,
    gate_activation="scaled_tanh",
    cell_activation="leaky_relu",
    output_activation="elu",
    coefficients=(0.75, 0.5, 0.25, 1.5),
)
@sample(
    _X,
    *_ONE_WAY,
    cell_activation="thresholded_relu",
    output_activation="affine",
    coefficients=(0.25, 0.5, 0.125),
)
@sample(_X, *_ONE_WAY, cell_activation="elu", rejected="take 1 coefficients, found 0")
@sample(_X, *_ONE_WAY, has_bias=True, rejected="ask for bias after the weights, found 0")
@sample(_X, *_ONE_WAY, direction="sum", rejected="weights of shape [2, ?, ?]")
@sample(_X, *_ONE_WAY, [2, 6], has_lengths=True, rejected="lengths from 0 to 5, found 6")
@sample(_X, *_ONE_WAY, data_format="T2NS", rejected="does not go with")
@sample(_X, *_ONE_WAY, return_sequence=False, rejected="at least one")
def lstm_layer(
    x: Value,
    weights: Value,
    recurrent_weights: Value,
    *optional: Value,
    data_format: Layout = "TNS",
    direction: Direction = "forward",
    cell: _Cell,
    has_bias: bool = False,
    has_lengths: bool = False,
    has_initial_h: bool = False,
    has_initial_c: bool = False,
    has_peepholes: bool = False,
    return_sequence: bool = True,
    return_last_h: bool = False,
    return_last_c: bool = False,
) -> list[Value]:
    """An LSTM over whole sequences: those of (all h, last h, last c) that are asked for.

    The weights [in, 4·units], recurrent weights [units, 4·units] and bias [4·units] hold the
    input gate, forget gate, candidate and output gate; `peepholes` [3·units] the three gates.
    The directions "sum", "concat" and "extra_axis" run both ways, and then every weight and
    state has a first axis of 2. Steps past an example's length give 0; "backward" counts them
    from the end. `coefficients` has the alpha and beta of those activations that take them.
    """
    wanted = return_sequence, return_last_h, return_last_c
    if not any(wanted):
        raise ConfigurationError(f"set at least one of {', '.join(_RETURNS)}")
    if data_format in (("NTS", "NST") if direction == "extra_axis" else ("T2NS",)):
        raise ConfigurationError(f"the format {data_format} does not go with {direction!r}")
    b, lengths, *rest = flagged(
        optional,
        bias=has_bias,
        lengths=has_lengths,
        initial_h=has_initial_h,
        initial_c=has_initial_c,
        peepholes=has_peepholes,
    )
    parts, layout = [weights, recurrent_weights, b, *rest], data_format.replace("2", "")
    one_way = direction in ("forward", "backward")
    x = relayout(x, layout, "NTS")
    _check(x, parts, *[] if one_way else [2])
    present = lengths and StepsWithin()(x, lengths)
    # The kernel may run over padding only if nothing needs the state from before it.
    core = cell.core(hold=return_last_h or return_last_c or not one_way)

    def backwards(parts: Sequence[Value | None], present: Value | None) -> tuple[Value, ...]:
        steps, *last = _run(core, ops.flip(x, 1), parts, present)
        return ops.flip(steps, 1), *last

    if direction == "forward":
        steps, *last = _run(core, x, parts, present)
    elif direction == "backward":
        steps, *last = backwards(parts, present)
    else:
        first, second = ([part and ops.gather(part, i, 0) for part in parts] for i in (0, 1))
        there = _run(core, x, first, present)
        back = backwards(second, present and ops.flip(present, 1))
        both, *states = zip(there, back, strict=True)
        steps = both[0] + both[1] if direction == "sum" else ops.concat(both, 2)
        last = [stack(pair, 0) for pair in states]
    steps = relayout(steps, "NTS", layout)
    if direction == "extra_axis":
        steps = stack(ops.split(steps, 2, 2), 1)
    return [value for value, flag in zip([steps, *last], wanted, strict=True) if flag]


@named("lstmLayerCell")
@sample(distinct(2, 4), *_ONE_WAY, *_STATE)
@sample(distinct(4), *_ONE_WAY, small(3), distinct(3), cell_activation="softsign", cell_clip=0.5)
@sample(distinct(2, 4), *_ONE_WAY, small(12), *_STATE, small(9), has_bias=True, has_peepholes=True)
@sample(distinct(2, 4), *_ONE_WAY, small(1, 3), _STATE[1], rejected="output of shape [2, 3]")
def lstm_layer_cell(
    x: Value,
    weights: Value,
    recurrent_weights: Value,
    *others: Value,
    cell: _Cell,
    has_bias: bool = False,
    has_peepholes: bool = False,
) -> tuple[Value, Value]:
    """One step of `lstmLayer`, for a batch or for one example: the new output and cell.

    After the weights come [bias], h, c and [peepholes].
    """
    b, h, c, peepholes = flagged(others, bias=has_bias, h=True, c=True, peepholes=has_peepholes)
    if single := x.rank == 1:
        x, h, c = ops.unsqueeze(x, 0), h and ops.unsqueeze(h, 0), c and ops.unsqueeze(c, 0)
    expect("an input", x, None, None)
    x, parts = ops.unsqueeze(x, 1), [weights, recurrent_weights, b, h, c, peepholes]
    _check(x, parts)
    _, h, c = _run(cell.core(), x, parts)
    return (squeeze(h, 0), squeeze(c, 0)) if single else (h, c)


def _integer_lengths(sample: Sample) -> str:
    wrong = sample.arguments.get("has_lengths") and any(x.dtype.kind == "i" for x in sample.inputs)
    return "ND4J fails on integer lengths. With float lengths it agrees with us." if wrong else ""


derive_backward(
    "lstmLayer", gradients=_output_count, zeros_for_integers=True, differs=_integer_lengths
)
derive_backward("lstmLayerCell", suffix="Bp")
