"""The plain tanh RNN over sequences of unequal lengths, in one direction or in both."""

from collections.abc import Sequence

from dl4py import ops
from dl4py.errors import ConfigurationError
from dl4py.graph import Value
from dl4py.library import distinct, named, sample
from dl4py.library.arguments import Flag
from dl4py.library.recurrence import expect, matrix_size, relayout, small, state_or_zeros
from dl4py.ops.recurrent import StepsWithin, recur


def _run(
    x: Value, parameters: Sequence[Value], h: Value | None, present: Value | None
) -> tuple[Value, Value]:
    """Over [batch, time, features]. A step that is not present gives 0 and keeps the state."""
    weights, recurrent_weights, bias = parameters
    units = matrix_size("weights", weights, 1)
    expect("weights", weights, x.shape[2], units)
    expect("recurrent weights", recurrent_weights, units, units)
    expect("a bias", bias, 2 * units)
    expect("an initial state", h, x.shape[0], units)

    def without_padding(steps: Value) -> Value:
        return ops.where(ops.unsqueeze(present, 2), steps, 0) if present else steps

    steps, last = recur(
        lambda weighted, h: [ops.tanh(weighted + h @ recurrent_weights)],
        [state_or_zeros(h, x, units, 0)],
        ops.linear(without_padding(x), weights, ops.add(*ops.split(bias, 2, 0))),
        present and ops.cast(present, x.dtype),
        hold=True,
    )
    return without_padding(steps), last


_X, _FORWARD = distinct(5, 2, 4), (small(4, 3), small(3, 3), small(6))
_BOTH = *_FORWARD, small(4, 6), small(6, 6), small(12)


@named("dynamic_rnn")
@sample(distinct(2, 5, 4), *_FORWARD, small(2, 3), [0, 3])
@sample(_X, *_FORWARD, time_major=True)
def dynamic_rnn(
    x: Value,
    weights: Value,
    recurrent_weights: Value,
    bias: Value,
    h: Value | None = None,
    lengths: Value | None = None,
    *,
    time_major: Flag = False,
) -> tuple[Value, Value]:
    """h' = tanh(x·W + h·R + b): the output of every step, and the last state.

    The two halves of the bias are added. `lengths` may be given without `h`; later steps give 0.
    """
    if h and not lengths and h.rank == 1:
        h, lengths = None, h
    layout = "TNS" if time_major else "NTS"
    x = relayout(x, layout, "NTS")
    present = lengths and StepsWithin()(x, lengths)
    steps, last = _run(x, (weights, recurrent_weights, bias), h, present)
    return relayout(steps, "NTS", layout), last


@named("static_rnn")
@sample(_X, *_FORWARD, small(2, 3))
@sample(_X, *_FORWARD, [2, 5])
@sample(_X, *_FORWARD[:2], small(3), rejected="a bias of shape [6]")
def static_rnn(
    x: Value,
    weights: Value,
    recurrent_weights: Value,
    bias: Value,
    h: Value | None = None,
    lengths: Value | None = None,
) -> tuple[Value, Value]:
    """`dynamic_rnn` over [time, batch, features]."""
    return dynamic_rnn(x, weights, recurrent_weights, bias, h, lengths, time_major=True)


@named("dynamic_bidirectional_rnn")
@sample(distinct(2, 5, 4), *_BOTH, small(2, 3), small(2, 6), [0, 3])
@sample(_X, *_BOTH, [2, 4], time_major=True)
@sample(_X, *_BOTH, time_major=True)
@sample(_X, *_FORWARD, rejected="expected 7 to 10 inputs, found 4")
def dynamic_bidirectional_rnn(
    x: Value, *others: Value, time_major: Flag = False
) -> tuple[Value, Value, Value, Value]:
    """`dynamic_rnn` both ways: the forward and backward outputs, then their last states.

    After x come W, R and b of each direction, then [both initial states], then [lengths].
    """
    if not 6 <= len(others) <= 9:
        raise ConfigurationError(f"expected 7 to 10 inputs, found {1 + len(others)}")
    layout = "TNS" if time_major else "NTS"
    x = relayout(x, layout, "NTS")
    states = others[6:8] if len(others) >= 8 else (None, None)
    present = StepsWithin()(x, others[-1]) if len(others) % 2 else None
    there, there_last = _run(x, others[:3], states[0], present)
    back, back_last = _run(ops.flip(x, 1), others[3:6], states[1], present and ops.flip(present, 1))
    there, back = (relayout(steps, "NTS", layout) for steps in (there, ops.flip(back, 1)))
    return there, back, there_last, back_last


@named("static_bidirectional_rnn")
@sample(_X, *_BOTH, small(2, 3), small(2, 6))
@sample(_X, *_BOTH, small(2, 3), small(2, 6), [0, 3])
def static_bidirectional_rnn(x: Value, *others: Value) -> tuple[Value, Value, Value]:
    """`dynamic_bidirectional_rnn` over [time, batch, features], with the outputs side by side."""
    there, back, there_last, back_last = dynamic_bidirectional_rnn(x, *others, time_major=True)
    return ops.concat([there, back], 2), there_last, back_last
