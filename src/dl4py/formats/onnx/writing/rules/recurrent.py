"""Recurrent cells, and the ops that heed a mask over time."""

from collections.abc import Sequence
from typing import Any

from dl4py import ops
from dl4py.formats.onnx.writing.native import native, natives
from dl4py.formats.onnx.writing.table import exports, refuse
from dl4py.graph import Type, Value, known_size
from dl4py.ops.alignment import CTCLoss
from dl4py.ops.gated import GRU
from dl4py.ops.ranges import positions
from dl4py.ops.recurrent import LSTM, LastUnmasked, ReverseUnmasked
from dl4py.ops.reduction import cumsum
from dl4py.ops.requiring import require
from dl4py.ops.scattering import gather_elements, scatter_elements

refuse(CTCLoss, because="ONNX has no such loss. Export the scores that go into it")


@exports(LSTM)
def _lstm(
    op: LSTM,
    x: Value,
    w: Value,
    r: Value,
    b: Value,
    h: Value,
    c: Value,
    mask: Value | None,
    peepholes: Value | None = None,
) -> Sequence[Value] | None:
    if not op.has_usual_cell or (mask and not peepholes and not op.hold_masked):
        return None  # the decomposition has the op itself for masks that pad only the end
    weights = _stacked(*map(_output_gate_second, (w, r, b)), None)
    peeps = peepholes and ops.reshape(ops.gather(peepholes, [0, 2, 1], 0), [1, -1])

    def node(lengths: Value | None) -> list[Value]:
        return _node("LSTM", x, weights, lengths, [h, c], peeps)

    if not mask:
        return node(None)
    return ops.if_else(
        _is_length(mask),
        lambda: _masked(node(_lengths(mask)), [h, c], mask, hold=op.hold_masked),
        lambda: op.step_by_step(x, w, r, b, h, c, mask, peepholes),
    )


@exports(GRU)
def _gru(
    op: GRU,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    state_bias: Value | None,
    h: Value,
    mask: Value | None,
    noise: Value | None = None,
) -> Sequence[Value] | None:
    if noise or (op.activation, op.gate_activation) != (ops.tanh, ops.sigmoid):
        return None
    weights = _stacked(w, r, b, state_bias)

    def node(lengths: Value | None) -> list[Value]:
        return _node("GRU", x, weights, lengths, [h], linear_before_reset=int(op.reset_after))

    if not mask:
        return node(None)
    return ops.if_else(
        _is_length(mask),
        lambda: _masked(node(_lengths(mask)), [h], mask, hold=True),
        lambda: op.decompose(x, w, r, b, state_bias, h, mask),
    )


def _output_gate_second(blocks: Value) -> Value:
    i, f, candidate, o = ops.split(blocks, 4, -1)
    return ops.concat([i, o, f, candidate], -1)


def _stacked(w: Value, r: Value, *biases: Value | None) -> list[Value]:
    """W, R and B as ONNX lays them out, for one direction."""
    both = ops.concat([b or ops.full([ops.size(r, 1)], 0, like=r) for b in biases], 0)
    parts = ops.move_axis(w, 0, 1), ops.move_axis(r, 0, 1), both
    return [ops.unsqueeze(x, 0) for x in parts]


def _node(
    op_type: str,
    x: Value,
    weights: Sequence[Value],
    lengths: Value | None,
    state: Sequence[Value],
    *more: Value | None,
    **attributes: Any,
) -> list[Value]:
    """All steps and the last state, batch first. ONNX Runtime has only the other layout."""
    (batch, time, _), units = x.shape, known_size(weights[1], 2)
    initial = [ops.unsqueeze(ops.expand(s, [ops.size(x, 0), units]), 0) for s in state]
    shapes = (time, 1, batch, units), *[(1, batch, units)] * len(state)
    steps, *last = natives(
        op_type,
        [ops.move_axis(x, 1, 0), *weights, lengths, *initial, *more],
        [Type(x.dtype, shape) for shape in shapes],
        hidden_size=units,
        **attributes,
    )
    by_time = native("Squeeze", steps, [1], shape=(time, batch, units))
    final = (native("Squeeze", s, [0], shape=(batch, units)) for s in last)
    return [ops.move_axis(by_time, 0, 1), *final]


def _present(mask: Value) -> Value:
    return ops.cast(ops.not_equal(mask, 0), "int64")


def _lengths(mask: Value) -> Value:
    return ops.cast(ops.reduce("sum", _present(mask), [1]), "int32")


def _is_length(mask: Value) -> Value:
    """Whether each row is ones and then zeros."""
    within = ops.less(positions(mask, 1), ops.reduce("sum", _present(mask), [1], keep_dims=True))
    wrong = ops.not_equal(mask, ops.cast(within, mask.dtype))
    return ops.equal(ops.reduce("sum", ops.cast(wrong, "int64")), 0)


def _masked(
    found: Sequence[Value], initial: Sequence[Value], mask: Value, *, hold: bool
) -> list[Value]:
    """A node gives zeros past a length, and the state at that length unless it is 0."""
    steps, *last = found
    if not hold:
        return [steps, *(s * ops.slice_axis(mask, 1, -1) for s in last)]
    present = ops.not_equal(mask, 0)
    has_steps = ops.slice_axis(present, 1, 0, 1)
    last = [ops.where(has_steps, new, old) for new, old in zip(last, initial, strict=True)]
    return [ops.where(ops.unsqueeze(present, 2), steps, ops.unsqueeze(last[0], 1)), *last]


def _steps_at(x: Value, times: Value) -> Value:
    """From [batch, features, time], for each example's own times."""
    return gather_elements(x, ops.expand(ops.unsqueeze(times, 1), [*ops.sizes(x)[:2], 1]), 2)


@exports(LastUnmasked)
def _last_unmasked(op: LastUnmasked, x: Value, mask: Value) -> Value:
    ends = ops.reduce("max", _present(mask) * (positions(mask, 1) + 1), [1], keep_dims=True)
    ends = require(ends, ops.greater(ends, 0), "every step of an example is masked")
    return native("Squeeze", _steps_at(x, ends - 1), [2])


@exports(ReverseUnmasked)
def _reverse_unmasked(op: ReverseUnmasked, x: Value, mask: Value) -> Value:
    present = _present(mask)
    batch, time = ops.sizes(mask)
    # Unmasked steps are numbered from 1, and all the others are 0.
    numbers, count = cumsum(present, 1), ops.reduce("sum", present, [1], keep_dims=True)
    times = ops.expand(positions(mask, 1), [batch, time])
    by_number = scatter_elements(ops.full([batch, time + 1], 0, times), numbers * present, times, 1)
    mirrored = _steps_at(x, gather_elements(by_number, (count + 1 - numbers) * present, 1))
    return ops.where(ops.unsqueeze(ops.not_equal(mask, 0), 1), mirrored, 0)
