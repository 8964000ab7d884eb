"""The fused LSTM and GRU cells."""

import numpy as np

from dl4py import limits, ops
from dl4py.errors import ShapeError
from dl4py.formats.tensorflow import rule
from dl4py.formats.tensorflow.rules.operands import constant
from dl4py.graph import Role, Value, known_size
from dl4py.graph.types import unify
from dl4py.library.integers import integer
from dl4py.library.rules.gated_units import gru_cell
from dl4py.library.rules.lstm_variants import lstm_block, lstm_block_cell

_STAGES = 7  # i, cs, f, o, ci, co and h

rule("GRUBlockCell", roles={2: "weight", 3: "weight", 4: "bias", 5: "bias"})(gru_cell)


def _lstm_roles(start: int) -> dict[int, Role]:
    """The kernel, three peepholes and the bias."""
    return {**dict.fromkeys(range(start, start + 4), "weight"), start + 4: "bias"}


@rule("LSTMBlockCell", gives=(0,) * _STAGES, roles=_lstm_roles(3))
def lstm_cell(
    x: Value,
    c: Value,
    h: Value,
    *weights: Value,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> tuple[Value, ...]:
    return lstm_block_cell(
        x, c, h, *weights, use_peepholes=use_peephole, forget_bias=forget_bias, cell_clip=cell_clip
    )


@rule("BlockLSTM", gives=(1,) * _STAGES, roles=_lstm_roles(4))
def block_lstm(
    max_length: Value,
    x: Value,
    *states_and_weights: Value,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> list[Value]:
    """The steps from `max_length` on are not taken, and give zeros."""
    taken, steps = integer(max_length, "seq_len_max"), known_size(x, 0)
    if not 0 <= taken <= steps:
        raise ShapeError(f"seq_len_max is {taken}, but there are {steps} steps")
    stages = lstm_block(
        constant(taken, max_length),
        ops.slice_axis(x, 0, 0, taken),
        *states_and_weights,
        use_peepholes=use_peephole,
        forget_bias=forget_bias,
        cell_clip=cell_clip,
    )
    return [ops.pad(stage, [(0, steps - taken), (0, 0), (0, 0)]) for stage in stages]


@rule("BlockLSTMV2", gives=(1,) * _STAGES, roles=_lstm_roles(4))
def block_lstm_v2(
    max_length: Value,
    x: Value,
    c: Value,
    h: Value,
    w: Value,
    wci: Value,
    wcf: Value,
    wco: Value,
    b: Value,
    *,
    cell_clip: float = 0.0,
    use_peephole: bool = False,
) -> list[Value]:
    """Its forget gate comes before the candidate."""
    limits.spend_on_table("the order of its gates", 4, known_size(c, 1), arrays=2)
    order = np.arange(4 * known_size(c, 1)).reshape(4, -1)[[0, 2, 1, 3]].ravel()
    unify(b.shape[0], len(order), "the sizes of the bias and of four gates")
    return block_lstm(
        *(max_length, x, c, h, ops.gather(w, order, 1), wci, wcf, wco, ops.gather(b, order, 0)),
        forget_bias=0.0,
        cell_clip=cell_clip,
        use_peephole=use_peephole,
    )
