"""Rules for the ops that go through a sequence."""

from collections.abc import Callable, Iterable, Sequence

from dl4py import ops
from dl4py.formats.flatbuffers.lowering.layout import checked
from dl4py.formats.flatbuffers.lowering.table import call_for_all, inlined, lowers, require
from dl4py.graph import Op, Value
from dl4py.nn.activations import ActivationReLU
from dl4py.ops import elementwise, formulas, recurrent
from dl4py.ops.control import Scan
from dl4py.ops.ranges import Positions
from dl4py.ops.shape import squeeze

_LSTM_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "tanh": ops.tanh,
    "sigmoid": ops.sigmoid,
    "hard_sigmoid": formulas.hard_sigmoid,
    "softsign": elementwise.softsign,
    "relu": ActivationReLU(),
}
_MAX_UNROLLED = 64


@lowers(recurrent.LSTM)
def _lstm(
    op: recurrent.LSTM,
    x: Value,
    w: Value,
    r: Value,
    b: Value,
    h: Value,
    c: Value,
    mask: Value | None,
    peepholes: Value | None = None,
) -> Sequence[Value]:
    functions = op.gate_activation, op.activation, op.output_activation or op.activation
    names = [name for each in functions for name, f in _LSTM_ACTIVATIONS.items() if f == each]
    if mask or len(names) < len(functions):
        return op.step_by_step(x, w, r, b, h, c, mask, peepholes)
    return call_for_all(
        "lstmLayer",
        *(x, w, r, b, h, c, peepholes and ops.reshape(peepholes, [-1])),
        data_format="NTS",
        gate_activation=names[0],
        cell_activation=names[1],
        output_activation=names[2],
        cell_clip=op.cell_clip,
        has_bias=True,
        has_initial_h=True,
        has_initial_c=True,
        has_peepholes=bool(peepholes),
        return_last_h=True,
        return_last_c=True,
    )


@lowers(Scan)
def _scan(op: Scan, *operands: Value) -> Sequence[Value]:
    """A short one is unrolled, since Java cannot differentiate a loop."""
    state, rest = [*operands[: op.states]], operands[op.states :]
    sequences, captures = rest[: op.sequences], rest[op.sequences :]
    length = ops.size(sequences[0], 0)
    require(length != 0, "a step")

    def step(state: Sequence[Value], items: Iterable[Value]) -> tuple[list[Value], list[Value]]:
        results = inlined(op.bodies[0], [*state, *items, *captures])
        return results[: op.states], [ops.unsqueeze(x, 0) for x in results[op.states :]]

    if isinstance(length, int) and length <= _MAX_UNROLLED:
        steps = []
        for rows in zip(*(ops.split(x, length, 0) for x in sequences), strict=True):
            state, outputs = step(state, (squeeze(row, 0) for row in rows))
            steps.append(outputs)
        return [*state, *(ops.concat(outputs, 0) for outputs in zip(*steps, strict=True))]

    def append(index: Value, *carried: Value) -> list[Value]:
        state, outputs = step(carried[: op.states], (ops.gather(x, index, 0) for x in sequences))
        pairs = zip(carried[op.states :], outputs, strict=True)
        return [index + 1, *state, *(ops.concat(pair, 0) for pair in pairs)]

    # The first step comes before the loop, as ND4J has no empty array to append to.
    state, outputs = step(state, (ops.gather(x, 0, 0) for x in sequences))
    start = [sequences[0].graph.constant(1, "int64"), *state, *outputs]
    return ops.while_loop(lambda index, *_: ops.less(index, length), append, start)[1:]


@lowers(recurrent.LastUnmasked)
def _last_unmasked(op: Op, x: Value, mask: Value) -> Value:
    numbers = ops.cast(ops.not_equal(mask, 0), "int64") * (Positions(1)(mask) + 1)
    last = ops.unsqueeze(ops.reduce("max", numbers, (1,)), 1)
    is_last = ops.equal(numbers, checked(last, ops.greater(last, 0)))
    return ops.reduce("sum", ops.where(ops.unsqueeze(is_last, 1), x, 0), (2,))
