"""The gated recurrent unit (GRU) and the simple recurrent unit (SRU)."""

from collections.abc import Sequence

import numpy as np
import scipy

from dl4py import ops
from dl4py.graph import Value, known_size
from dl4py.library import derive_backward, distinct, named, sample, sd_method
from dl4py.library.recurrence import expect, matrix_size, relayout, small
from dl4py.ops.record import Array


def _blend(gate: Value, opened: Value, closed: Value) -> Value:
    return closed + gate * (opened - closed)


@named("gruCell")
@sd_method("rnn.gru_cell")
@sample(distinct(2, 4), small(2, 3), small(7, 6), small(7, 3), small(6), small(3))
@sample(small(2, 4), small(2, 3), small(7, 6), small(7, 3), small(6), small(1), rejected="[3]")
def gru_cell(
    x: Value,
    h: Value,
    gate_weights: Value,
    candidate_weights: Value,
    gate_bias: Value,
    candidate_bias: Value,
) -> tuple[Value, Value, Value, Value]:
    """One step of TensorFlow's GRUBlockCell: (reset gate, update gate, candidate, new h).

    The weights are [in + units, 2·units] and [in + units, units]. The reset gate scales h before
    the matmul with the candidate's weights.
    """
    features, units = matrix_size("an input", x, 1), matrix_size("a state", h, 1)
    expect("gate weights", gate_weights, features + units, 2 * units)
    expect("candidate weights", candidate_weights, features + units, units)
    expect("a gate bias", gate_bias, 2 * units)
    expect("a candidate bias", candidate_bias, units)
    gates = ops.sigmoid(ops.linear(ops.concat([x, h], 1), gate_weights, gate_bias))
    reset, update = ops.split(gates, 2, 1)
    seen = ops.concat([x, reset * h], 1)
    candidate = ops.tanh(ops.linear(seen, candidate_weights, candidate_bias))
    return reset, update, candidate, _blend(update, h, candidate)


@named("gru")
@sd_method("rnn.gru(x, initial_h, weights, recurrent_weights, bias)")
@sample(distinct(5, 2, 4), small(2, 3), small(4, 9), small(3, 9), small(9))
@sample(distinct(5, 2, 4), small(1, 3), small(4, 9), small(3, 9), small(9), rejected="[2, 3]")
def gru(x: Value, h: Value, weights: Value, recurrent_weights: Value, bias: Value) -> Value:
    """A GRU over [time, batch, in]: h for every step.

    The weights [in, 3·units], recurrent weights [units, 3·units] and bias hold the reset gate,
    update gate and candidate. Unlike in the GRU cell, the reset comes after the matmul with h.
    """
    expect("an input", x, None, None, None)
    units = matrix_size("a state", h, 1)
    expect("a state", h, x.shape[1], units)
    expect("weights", weights, x.shape[2], 3 * units)
    expect("recurrent weights", recurrent_weights, units, 3 * units)
    expect("a bias", bias, 3 * units)

    def step(h: Value, weighted: Value) -> list[Value]:
        (xr, xu, xc), (hr, hu, hc) = (ops.split(z, 3, 1) for z in (weighted, h @ recurrent_weights))
        candidate = ops.tanh(xc + ops.sigmoid(xr + hr) * hc)
        return [_blend(ops.sigmoid(xu + hu), h, candidate)] * 2

    return ops.scan(step, [h], [ops.linear(x, weights, bias)])[1]


def _sru_gates(sums: Sequence[Value], bias: Value) -> tuple[Value, Value, Value]:
    """Candidate, forget gate and reset gate."""
    (candidate, forget, reset), (forget_bias, reset_bias) = sums, ops.split(bias, 2, 0)
    return candidate, ops.sigmoid(forget + forget_bias), ops.sigmoid(reset + reset_bias)


def _sru_cells(c: Value, forget: Value, candidate: Value) -> Value:
    """The only part of an SRU that goes step by step, along the first axis."""
    return ops.scan(lambda c, f, z: [_blend(f, c, z)] * 2, [c], [forget, candidate])[1]


def _check_sru(x: Value, bias: Value, c: Value, mask: Value | None = None) -> int:
    """For x [..., batch, features]. Gives the number of features, which is that of the units."""
    units = known_size(x, -1)
    expect("a bias", bias, 2 * units)
    expect("a cell", c, x.shape[-2], units)
    expect("a mask", mask, x.shape[-2], units)
    return units


@named("sruCell")
@sd_method("rnn.sru_cell")
@sample(distinct(2, 3), small(2, 3), small(3, 9), small(6))
@sample(distinct(2, 3), small(2, 3), small(9, 3), small(6), rejected="weights of shape [3, 9]")
def sru_cell(x: Value, c: Value, weights: Value, bias: Value) -> tuple[Value, Value]:
    """One step of a simple recurrent unit: (h, new c).

    The weights [in, 3·in] hold the candidate, forget gate and reset gate; the bias the gates.
    """
    expect("an input", x, None, None)
    units = _check_sru(x, bias, c)
    expect("weights", weights, units, 3 * units)
    candidate, forget, reset = _sru_gates(ops.split(x @ weights, 3, 1), bias)
    c = _blend(forget, c, candidate)
    return _blend(reset, ops.tanh(c), x), c


@named("sru")
@sd_method(
    "rnn.sru(x, initial_c, weights, bias, *, mask=None)", inputs="x, weights, bias, initial_c, mask"
)
@sample(distinct(2, 3, 5), small(9, 3), small(6), small(2, 3), distinct(2, 3))
@sample(distinct(2, 3, 5), small(9, 3), small(6), small(2, 3))
def sru(
    x: Value, weights: Value, bias: Value, c: Value, mask: Value | None = None
) -> tuple[Value, Value]:
    """The SRU cell over [batch, in, time], with its weights transposed: (all h, all c).

    The weights are [3·in, in]. The mask [batch, in] scales the input of every step.
    """
    x = relayout(x, "NST", "TNS")
    units = _check_sru(x, bias, c, mask)
    expect("weights", weights, 3 * units, units)
    x = x * mask if mask else x
    sums = ops.split(x @ ops.transpose(weights, [1, 0]), 3, 2)
    candidate, forget, reset = _sru_gates(sums, bias)
    cells = _sru_cells(c, forget, candidate)
    outputs = _blend(reset, ops.tanh(cells), x)
    return relayout(outputs, "TNS", "NST"), relayout(cells, "TNS", "NST")


def _sru_bi_reference(x: Array, weights: Array, bias: Array, c: Array) -> tuple[Array, Array]:
    steps, _, units = x.shape
    outputs, cells = np.empty_like(x), np.empty_like(x)
    for unit, cell in enumerate(c.T):
        for t in range(steps)[:: 1 if unit < units // 2 else -1]:
            candidate, *sums = (x[t] @ weights[:, 3 * unit : 3 * unit + 3]).T
            forget, reset = scipy.special.expit(sums + bias[unit::units, None])
            cells[t, :, unit] = cell = forget * cell + (1 - forget) * candidate
            outputs[t, :, unit] = reset * np.tanh(cell) + (1 - reset) * x[t, :, unit]
    return outputs, cells


@named("sru_bi")
@sample(distinct(1, 1, 4), small(4, 12), small(8), small(1, 4), distinct(1, 4))
@sample(
    *(distinct(5, 3, 4), small(4, 12), small(8), small(3, 4)),
    reference=_sru_bi_reference,
    differs="ND4J reads its F-ordered product of input and weights in C order, which mixes up "
    "steps and examples. It agrees with us on one step of one example, and a NumPy loop on all.",
)
def sru_bi(
    x: Value, weights: Value, bias: Value, c: Value, mask: Value | None = None
) -> tuple[Value, Value]:
    """An SRU over [time, batch, features] whose second half of units runs backwards.

    Each unit has three adjacent columns: candidate, forget gate, reset gate. The mask
    [batch, features] scales the input, and the cell on its way to the output.
    """
    expect("an input", x, None, None, None)
    units = _check_sru(x, bias, c, mask)
    expect("weights", weights, units, 3 * units)
    x = x * mask if mask else x

    def second_half_flipped(steps: Value) -> Value:
        first, second = ops.split(steps, 2, 2)
        return ops.concat([first, ops.flip(second, 0)], 2)

    sums = [x @ ops.slice_axis(weights, 1, start, step=3) for start in range(3)]
    candidate, forget, reset = _sru_gates(sums, bias)
    cells = second_half_flipped(_sru_cells(c, *map(second_half_flipped, (forget, candidate))))
    return _blend(reset, ops.tanh(cells) * mask if mask else ops.tanh(cells), x), cells


_WRONG = "ND4J's result is not the gradient of its forward op. Central differences agree with us."
derive_backward("gru", differs=_WRONG)
derive_backward("gruCell", gradients=4, differs=_WRONG)
