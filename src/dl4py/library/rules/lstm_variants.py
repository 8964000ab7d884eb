"""ND4J's older LSTMs: TensorFlow's block cell, and the cell with a projection."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias, cast

from dl4py import ops
from dl4py.errors import UnsupportedError
from dl4py.graph import Value, known_size
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.arguments import Flag
from dl4py.library.integers import integer
from dl4py.library.recurrence import expect, matrix_size, relayout, small
from dl4py.ops.recurrent import clip_magnitude

BlockLayout: TypeAlias = Literal["TNS", "NST", "NTS"]
_Stages: TypeAlias = tuple[Value, Value, Value, Value, Value, Value, Value]
"""Input gate, cell, forget gate, output gate, candidate, tanh of the cell, output."""


def _stages(
    sums: Sequence[Value], c: Value, peepholes: Sequence[Value], forget_bias: float, clip: float
) -> _Stages:
    """From the weighted sums of input gate, forget gate, candidate and output gate."""
    i, f, z, o = sums
    if peepholes:
        i, f = i + peepholes[0] * c, f + peepholes[1] * c
    i, f, z = ops.sigmoid(i), ops.sigmoid(f + forget_bias), ops.tanh(z)
    c = clip_magnitude(f * c + i * z, max(clip, 0))  # TensorFlow writes -1 for no limit
    o, squashed = ops.sigmoid(o + peepholes[2] * c if peepholes else o), ops.tanh(c)
    return i, c, f, o, z, squashed, o * squashed


_SD_INPUTS = "x, c, h, weights, bias, *, peepholes: Sequence[Input] | None = None"
_BLOCK = distinct(2, 3), small(2, 3), small(7, 12), small(3), -small(3), distinct(3), small(12)


@named("lstmBlockCell")
@sd_method(
    f"rnn.lstm_cell({_SD_INPUTS}, forget_bias, cell_clip)",
    inputs="x, c, h, weights, *converters.peepholes(peepholes, bias), bias",
    use_peepholes="peepholes is not None",
)
@sample(distinct(2, 4), *_BLOCK)
@sample(distinct(2, 4), *_BLOCK, use_peepholes=True, forget_bias=1.0, cell_clip=0.5)
@sample(distinct(2, 4), *_BLOCK, cell_clip=-1.0)
@sample(distinct(2, 5), *_BLOCK, rejected="weights of shape [8, 12]")
def lstm_block_cell(
    x: Value,
    c: Value,
    h: Value,
    weights: Value,
    input_peephole: Value,
    forget_peephole: Value,
    output_peephole: Value,
    bias: Value,
    *,
    use_peepholes: Flag = False,
    forget_bias: float = 0.0,
    cell_clip: float = 0.0,
) -> _Stages:
    """One step of TensorFlow's LSTMBlockCell: (i, new c, f, o, z, tanh of the new c, new h).

    The weights [in + units, 4·units] hold the input gate, candidate z, forget gate and output
    gate. The peepholes are three vectors, for the input, forget and output gates.
    """
    features, units = matrix_size("an input", x, 1), matrix_size("a cell", c, 1)
    peepholes = [input_peephole, forget_peephole, output_peephole] * use_peepholes
    for state in c, h:
        expect("a state", state, x.shape[0], units)
    for peephole in peepholes:
        expect("a peephole", peephole, units)
    expect("weights", weights, features + units, 4 * units)
    expect("a bias", bias, 4 * units)
    i, z, f, o = ops.split(ops.linear(ops.concat([x, h], 1), weights, bias), 4, 1)
    return _stages((i, f, z, o), c, peepholes, forget_bias, cell_clip)


@named("lstmBlock", gives=1)
@sd_method(
    f"rnn.lstm_block({_SD_INPUTS}, data_format, forget_bias, cell_clip)",
    doc="`lstm_cell` over whole sequences, with its seven outputs for every step.",
    inputs="converters.EVERY_STEP, x, c, h, weights, *converters.peepholes(peepholes, bias), bias",
    use_peepholes="peepholes is not None",
)
@sample(5, distinct(5, 2, 4), *_BLOCK)
@sample(5, distinct(2, 4, 5), *_BLOCK, data_format="NST", use_peepholes=True, forget_bias=1.0)
@sample(5, distinct(2, 5, 4), *_BLOCK, data_format="NTS", cell_clip=0.5)
@sample(4, distinct(5, 2, 4), *_BLOCK, rejected="max_length is 4")
def lstm_block(
    max_length: Value,
    x: Value,
    c: Value,
    h: Value,
    weights: Value,
    input_peephole: Value,
    forget_peephole: Value,
    output_peephole: Value,
    bias: Value,
    *,
    use_peepholes: Flag = False,
    data_format: BlockLayout = "TNS",
    forget_bias: float = 0.0,
    cell_clip: float = 0.0,
) -> _Stages:
    """`lstmBlockCell` over whole sequences, with its seven outputs for every step."""
    x = relayout(x, data_format, "TNS")
    if (limit := integer(max_length, "max_length")) < (steps := known_size(x, 0)):
        raise UnsupportedError(
            f"max_length is {limit}, but there are {steps} steps. ND4J would run them all and "
            "TensorFlow would stop. Slice the input instead"
        )

    def step(c: Value, h: Value, x_t: Value) -> list[Value]:
        stages = lstm_block_cell(
            *(x_t, c, h, weights, input_peephole, forget_peephole, output_peephole, bias),
            use_peepholes=use_peepholes,
            forget_bias=forget_bias,
            cell_clip=cell_clip,
        )
        return [stages[1], stages[6], *stages]

    stages = ops.scan(step, [c, h], [x])[2:]
    return cast(_Stages, tuple(relayout(stage, "TNS", data_format) for stage in stages))


_PROJECTED = small(2, 6), distinct(2, 3), small(4, 12), small(6, 12), small(9), small(3, 6)
_PLAIN = small(2, 3), distinct(2, 3), small(4, 12), small(3, 12), small(9), small(3, 3)


def _projecting_rule(over_time: bool) -> Callable[..., tuple[Value, Value]]:
    def rule(
        x: Value,
        h: Value,
        c: Value,
        weights: Value,
        recurrent_weights: Value,
        peepholes: Value,
        projection: Value,
        bias: Value,
        *,
        use_peepholes: Flag = False,
        use_projection: Flag = False,
        cell_clip: float = 0.0,
        projection_clip: float = 0.0,
        forget_bias: float = 0.0,
    ) -> tuple[Value, Value]:
        expect("an input", x, *[None] * (3 if over_time else 2))
        units = matrix_size("a cell", c, 1)
        width = matrix_size("an output", h, 1) if use_projection else units
        expect("a cell", c, x.shape[-2], units)
        expect("an output", h, x.shape[-2], width)
        expect("weights", weights, x.shape[-1], 4 * units)
        expect("recurrent weights", recurrent_weights, width, 4 * units)
        expect("peepholes", peepholes, 3 * units)
        expect("a projection", projection, units, width)
        expect("a bias", bias, 4 * units)
        used = ops.split(peepholes, 3, 0) if use_peepholes else ()

        def cell(h: Value, c: Value, weighted: Value) -> tuple[Value, Value]:
            sums = ops.split(weighted + h @ recurrent_weights, 4, 1)
            _, c, *_, h = _stages(sums, c, used, forget_bias, cell_clip)
            return clip_magnitude(h @ projection, abs(projection_clip)) if use_projection else h, c

        weighted = ops.linear(x, weights, bias)
        if not over_time:
            return cell(h, c, weighted)
        *_, h, c = ops.scan(lambda *values: cell(*values) * 2, [h, c], [weighted])
        return h, c

    rule.__doc__ = (
        "`lstmCell` over [time, batch, features]: the output and the cell of every step."
        if over_time
        else "One LSTM step whose output may be projected: the new output and cell."
    )
    steps = (5,) * over_time
    x = distinct(*steps, 2, 4)
    options = {"cell_clip": 0.5, "projection_clip": 0.125, "forget_bias": 1.0}
    sample(x, *_PROJECTED, small(12), rejected="an output of shape [2, 3]")(rule)
    sample(x, *_PROJECTED, small(12), use_peepholes=True, use_projection=True, **options)(rule)
    return sample(x, *_PLAIN, small(12))(rule)


named("lstmCell")(_projecting_rule(over_time=False))
named("lstm")(_projecting_rule(over_time=True))
