"""Makes the reshapes and constants that hold a pinned batch size follow the input."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dl4py import ops
from dl4py.compiler.simplify.planner import plan
from dl4py.errors import Dl4pyError
from dl4py.graph import Graph, Node, Placeholder, Shape, Type, Value
from dl4py.graph.copying import copied
from dl4py.graph.expansion import form_of, is_reshape
from dl4py.graph.walks import ancestry, placeholders
from dl4py.ops.elementwise import floor_div, floor_mod
from dl4py.ops.ranges import arange
from dl4py.ops.shape import pack


def with_free_batch(source: Graph, inputs: Sequence[str]) -> Graph:
    """A copy for twice the batch size, which shows the axis that holds the batch in each tensor."""
    refine_types([*source.values.values()])
    return copied(source, _Doubling(inputs).rebuild)


class _Doubling:
    def __init__(self, inputs: Sequence[str]) -> None:
        self._inputs = inputs
        self._merged: dict[Value | None, int] = {}
        """Where an axis holds time × batch, say: the size of what comes before the batch in it."""

    def rebuild(
        self, graph: Graph, node: Node, operands: Sequence[Value | None]
    ) -> Sequence[Value]:
        op = node.op
        merged = next((self._merged[x] for x in operands if x in self._merged), 1)
        if isinstance(op, Placeholder) and node.outputs[0].name in self._inputs:
            batch, *rest = op.type.shape
            op = replace(op, type=op.type.with_shape(2 * batch, *rest))  # type: ignore[operator]
        elif len(operands) == 2 and is_reshape(node):
            shape, merged = _free_shape(node, [*filter(None, operands)], merged)
            operands = operands[0], shape
        elif op.usage.roles or (len(operands) > 1 and form_of(node) == "rearrange"):
            operands = _with_repeats(node, operands)
        outputs = graph.apply(op, *operands)
        if merged > 1:
            self._merged |= {x: merged for x in outputs if x.type.is_float}
        return outputs


def _free_shape(node: Node, operands: Sequence[Value], merged: int) -> tuple[Value, int]:
    """A reshape's shape with a size that follows the batch, and what is merged into that size."""
    (old_x, old_shape), (x, shape) = filter(None, node.inputs), operands
    refine_types([x, shape])
    sizes = shape.type.values
    if not sizes or sizes != old_shape.type.values:
        return shape, 1
    if (grown := _grown(old_x, x)) is None:
        return shape, 1
    old: Any = _dims(old_x)
    if not all(isinstance(size, int) for size in (*old[:grown], *sizes)):
        return shape, 1
    stated: list[int] = [*sizes]  # type: ignore[list-item]
    found = zip(stated, node.outputs[0].type.dims or stated, strict=True)
    known = [size if isinstance(size, int) else given for given, size in found]
    outside = math.prod(old[:grown]) * merged
    starts = [math.prod(known[:axis]) for axis in range(len(known))]
    # The first axis that starts where the batch does or, failing that, the one that spans it.
    axis = starts.index(outside) if outside in starts else sum(0 < x < outside for x in starts) - 1
    if 0 < axis == len(known) - 1 and known[axis] * merged > old[grown] and grown < len(old) - 1:
        axis -= 1  # the last axis holds features, so a batch of 1 went into the one before
    if stated[axis] > 0:
        now = ops.gather(ops.shape_of(x), grown, axis=0)
        size = floor_div(now * stated[axis], old[grown])  # -1 would also swallow a larger image
        shape = ops.cast(pack([*stated[:axis], size, *stated[axis + 1 :]], x), shape.dtype)
    return shape, outside // max(starts[axis], 1)


def _with_repeats(node: Node, operands: Sequence[Value | None]) -> Sequence[Value | None]:
    """Repeats for each example what was exported for the pinned ones: a class token, a state."""
    parameters = {*node.op.usage.roles, *node.op.usage.statistics}
    pairs = (
        x for x in enumerate(zip(node.inputs, operands, strict=True)) if x[0] not in parameters
    )
    floats = {i: (old, x) for i, (old, x) in pairs if old and x and x.type.is_float}
    if len(floats) < 2:
        return operands
    grown = {i: _grown(*pair) for i, pair in floats.items()}
    repeated = list(operands)
    if (leader := next((i for i in grown if grown[i] is not None), None)) is None:
        return repeated
    axis, (old_leader, data) = grown[leader] or 0, floats[leader]
    before: Any = _dims(old_leader)[axis]
    for i, (old, x) in floats.items():
        if _dims(x) == _dims(old) and _dims(x)[axis : axis + 1] == (before,):
            rows = arange(ops.gather(ops.shape_of(data), axis, axis=0), data)
            repeated[i] = ops.gather(x, floor_mod(rows, before), axis=axis)
    return repeated


def _grown(old: Value, new: Value) -> int | None:
    """The one axis whose known size the larger batch changed."""
    before, after = _dims(old), _dims(new)
    if len(before) != len(after):
        return None
    axes = [axis for axis, size in enumerate(before) if size != after[axis]]
    return axes[0] if len(axes) == 1 and isinstance(before[axes[0]], int) else None


def _dims(x: Value) -> Shape:
    refine_types([x])
    return x.type.dims or ()


def refine_types(values: Sequence[Value]) -> None:
    """Inference loses track of shapes that torch's exports compute, and a plan does not."""
    if not (vague := [x for x in values if x.type.is_tensor and _is_vague(x.type)]):
        return
    graph = vague[0].graph
    feeds = {x.name: x.type for x in placeholders(ancestry(graph, vague))}
    if all(type.is_static for type in feeds.values()):
        with suppress(Dl4pyError):
            types = plan(graph, feeds, [x.name for x in vague], training=False).result_types
            for value, type in zip(vague, types, strict=True):
                value.type = type


def _is_vague(type: Type) -> bool:
    is_shape = type.dtype.startswith("int") and type.is_static and type.rank == 1
    return not type.is_static or (is_shape and None in type.elements)
