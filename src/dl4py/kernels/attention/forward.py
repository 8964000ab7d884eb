"""The forward pass, with an online softmax over blocks of keys."""

import math
from collections.abc import Sequence

from dl4py.kernels.attention import panels
from dl4py.kernels.attention.operands import (
    Heads,
    Inputs,
    Operands,
    statistics_shape,
    with_heads_joined,
)
from dl4py.kernels.attention.panels import VECTORS, WIDTH, Matrix, load, store
from dl4py.kernels.attention.tasks import KEYS, Task, Tasks, panel_size, weight_of, where
from dl4py.kernels.buffer import Buffer, empty
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.language import (
    Int,
    Pointer,
    Register,
    Vec,
    accumulator,
    choose,
    clear,
    floats,
    loop,
    scratch,
    when,
)


def _finite(peaks: Sequence[Register[Vec]]) -> list[Vec]:
    """So that a query that sees nothing has weights of 0."""
    return [choose(x.value.equals(-math.inf), 0, x.value) for x in peaks]


@Kernel
def _attention(task: Int, x: Inputs, n: Tasks, out: Heads, nan_to_zero: Int) -> None:
    own, block, y = Task(task, x, n, out), scratch(KEYS * WIDTH), scratch(panel_size(out))
    for example, head in own.heads():
        for top in own.query_blocks():
            clear(y, panel_size(out))
            peaks = [Register(floats(-math.inf)) for _ in VECTORS]
            totals = [accumulator() for _ in VECTORS]
            for first, end in own.key_blocks():
                before = [peak.value for peak in peaks]
                for key, scores in own.scores(first, end):
                    store(block, key - first, scores)
                    for peak, score in zip(peaks, scores, strict=True):
                        peak.value = peak.value.maximum(score)
                after, parts = _finite(peaks), [accumulator() for _ in VECTORS]
                for key in loop(end, start=first):
                    weights = [*map(weight_of, load(block, key - first), after)]
                    store(block, key - first, where(own.kept(key), weights))
                    for part, weight in zip(parts, weights, strict=True):
                        part.value += weight
                decays = [*map(weight_of, before, after)]
                for total, decay, part in zip(totals, decays, parts, strict=True):
                    total.value = total.value * decay + part.value
                panels.add_to_panel(y, own.values.between(first, end), block, own.used, decays)
            inverses = own.statistics + WIDTH
            store(own.statistics, 0, _finite(peaks))
            store(inverses, 0, [choose(z.value.equals(0), 0, 1 / z.value) for z in totals])
            with when(Vec.__add__(*load(inverses)).is_nan().any() & (nan_to_zero >= 1)):
                _zero_nan_weights(y, inverses, own.values)
            out.at(example, head).block(top).from_panel(y, lambda lane: (inverses + lane).load())


def _zero_nan_weights(y: Pointer, inverses: Pointer, values: Matrix) -> None:
    """Weights of 0 still pass on a value that is not finite."""
    are_valid = [~x.is_nan() for x in load(inverses)]
    store(inverses, 0, where(are_valid, load(inverses)))
    for feature in loop(values.columns):
        total = accumulator()
        for key in loop(values.rows):
            total.value += 0 * (values.row(key) + feature).broadcast()
        store(y, feature, map(choose, are_valid, load(y, feature), [total.value] * 2))


def attend(x: Operands, nan_to_zero: bool) -> tuple[Buffer, Buffer]:
    """The result, and the statistics of the softmax that its gradients need."""
    y = with_heads_joined((*x.q.shape[:3], x.v.shape[3]), x.q)
    statistics, n = empty(*statistics_shape(*y.shape[:3])), Tasks.of(x)
    _attention(n.total, Inputs.of(x, statistics), n, Heads.of(y), int(nan_to_zero))
    return y, statistics
