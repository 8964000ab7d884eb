"""The backward pass. A task owns its sums for the keys and the values."""

from typing import NamedTuple

from dl4py.kernels.attention import panels
from dl4py.kernels.attention.operands import Heads, Inputs, Operands, with_heads_joined
from dl4py.kernels.attention.panels import TILE, VECTORS, WIDTH, load, store
from dl4py.kernels.attention.tasks import KEYS, Task, Tasks, panel_size, weight_of, where
from dl4py.kernels.buffer import Buffer, empty, empty_like
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.language import (
    Int,
    Pointer,
    Vec,
    accumulator,
    clear,
    loop,
    scratch,
    when,
)
from dl4py.kernels.loops import add_up, dense
from dl4py.kernels.tiles import ceil_div


class _Gradients(NamedTuple):
    q: Heads
    k: Heads
    v: Heads
    """These two have the examples once for each part of the queries."""
    bias: Heads | None
    """Panels, for each group of examples."""


@Kernel
def _attention_gradients(
    task: Int, x: Inputs, n: Tasks, y: Heads, dy: Heads, out: _Gradients
) -> None:
    own = Task(task, x, n, y, dy, out.q, out.k, out.v)
    dk, dv = (scratch(own.packed_size(z)) for z in (x.k, x.v))
    dq, q_room = (scratch(panel_size(x.q)) for _ in range(2))
    y_panel, dy_panel, dy_room = (scratch(panel_size(y)) for _ in range(3))
    weights, dscores = (scratch(KEYS * WIDTH) for _ in range(2))
    for example, head in own.heads():
        clear(dk, own.packed_size(x.k))
        clear(dv, own.packed_size(x.v))
        for top in own.query_blocks():
            clear(dq, panel_size(x.q))
            q_block, y_block, dy_block = (z.at(example, head).block(top) for z in (x.q, y, dy))
            q_strips, dy_strips = q_block.in_strips(q_room, x.scale), dy_block.in_strips(dy_room)
            y_block.to_panel(y_panel)
            dy_block.to_panel(dy_panel)
            means = _dot_products(y_panel, dy_panel, y.columns)  # of the weights' gradients
            peaks, inverses = load(own.statistics, 0), load(own.statistics, 1)
            if out.bias:
                dbias = out.bias.at(own.group, head).row(top // WIDTH)
                with when(example.equals(own.group * n.group)):
                    clear(dbias, out.bias.columns)
            for first, end in own.key_blocks(0 * (means[0] + means[1]).total()):
                for key, scores in own.scores(first, end):
                    store(weights, key - first, scores)
                for tile in loop(end, start=first, step=TILE.rows):
                    for key, found in panels.multiply(own.values, tile, dy_panel, own.used):
                        store(dscores, key - first, found)
                for key in loop(end, start=first):
                    p = [
                        *map(
                            Vec.__mul__, map(weight_of, load(weights, key - first), peaks), inverses
                        )
                    ]
                    dp = where(kept := own.kept(key), load(dscores, key - first))
                    ds = [a * (b - mean) for a, b, mean in zip(p, dp, means, strict=True)]
                    store(weights, key - first, where(kept, p))
                    store(dscores, key - first, own.masked(key, ds))
                    if out.bias:
                        panels.add(dbias, key, ds)
                panels.add_to_rows(dv, first, end, weights, dy_strips)
                panels.add_to_rows(dk, first, end, dscores, q_strips)
                panels.add_to_panel(dq, own.keys.between(first, end), dscores, own.used)
            out.q.at(example, head).block(top).from_panel(dq, lambda _: x.scale)
        out.k.at(own.part * n.batch + example, head).unpack(dk)
        out.v.at(own.part * n.batch + example, head).unpack(dv)


def _dot_products(a: Pointer, b: Pointer, rows: Int) -> list[Vec]:
    totals = [accumulator() for _ in VECTORS]
    for row in loop(rows):
        for total, x, y in zip(totals, load(a, row), load(b, row), strict=True):
            total.value += x * y
    return [total.value for total in totals]


def _empty_gradients(q: Buffer, k: Buffer, v: Buffer) -> list[Buffer]:
    """The thirds of one projection get the thirds of one gradient, which need no concatenation."""
    step = k.offset - q.offset
    whole = q.as_strided((3, *q.shape), (step, *q.strides))
    are_thirds = all(
        (x.storage, x.shape, x.strides, x.offset) == (q.storage, q.shape, q.strides, offset)
        for x, offset in [(k, k.offset), (v, k.offset + step)]
    )
    if are_thirds and whole.is_dense(whole.order) and q.strides[3] == 1:
        gradient = empty_like(whole)
        return [gradient[n] for n in range(3)]
    return [with_heads_joined(x.shape, x) for x in (q, k, v)]


def gradients(
    x: Operands, y: Buffer, statistics: Buffer, dy: Buffer, bias_groups: int
) -> tuple[Buffer, ...]:
    """For q, k and v, and for the bias as a sum over each of so many groups of examples, if any."""
    (batch, heads, blocks, _), queries, keys = statistics.shape, x.q.shape[2], x.k.shape[2]
    n = Tasks.of(x, bias_groups and ceil_div(batch, bias_groups))
    dq, dk, dv = _empty_gradients(x.q, x.k, x.v)
    parts = [z if n.parts == 1 else empty(n.parts * batch, *z.shape[1:]) for z in (dk, dv)]
    dbias = empty(bias_groups, heads, blocks, keys * WIDTH) if bias_groups else None
    out = _Gradients._make(z and Heads.of(z) for z in (dq, *parts, dbias))
    _attention_gradients(n.total, Inputs.of(x, statistics), n, Heads.of(y), Heads.of(dy), out)
    for part, total in zip(parts, (dk, dv), strict=True) if n.parts > 1 else ():
        add_up(part.view(n.parts, *total.shape), total)
    if not dbias:
        return dq, dk, dv
    by_key = dense(dbias.view(bias_groups, heads, blocks, keys, WIDTH).transpose(2, 3))
    return dq, dk, dv, by_key.view(*by_key.shape[:3], blocks * WIDTH).transpose()[:, :, :queries]
