"""Traces which axis of a graph's tensor holds its channels."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

from dl4py.compiler.simplify.planner import plan
from dl4py.errors import Dl4pyError
from dl4py.graph import Node, Trait, Value
from dl4py.graph.walks import ancestry, descendants
from dl4py.nn.grafting import filled
from dl4py.ops.shape import Transpose
from dl4py.samediff.batches import placeholders_of

_Place: TypeAlias = tuple[int, int]
"""The channels' count and their stride in the flat tensor, which no reshape changes."""


def channel_axis(tensor: Value) -> int | None:
    """Where the last convolution, matmul or norm put them, if the ops since then show that."""
    graph, names = tensor.graph, [tensor.name]
    feeds = {x: filled(graph[x].type, 2, 96) for x in placeholders_of(graph, names)}
    try:  # a plan has the same ops for every framework, and all sizes
        planned = plan(graph, feeds, names, training=False, keep_sources=True)
    except Dl4pyError:
        return None
    nodes = ancestry(planned.graph, [result := planned.graph[planned.results[0]]])
    fed = descendants(nodes, map(planned.graph.__getitem__, planned.parameters))
    places: dict[Value | None, _Place] = {}
    for node in nodes:
        for value in node.outputs:
            if value in fed and (place := _place(node, _places(value), places, fed)):
                places[value] = place
    return _axis(result, places)


def _place(
    node: Node, axes: list[_Place], places: Mapping[Value | None, _Place], fed: set[Value | None]
) -> _Place | None:
    op = node.op
    if len(axes) < 2:
        return None
    first, second, *_ = (*node.inputs, None, None)
    if op.usage.form == "matmul":
        return axes[-2] if first not in fed else axes[-1]
    # A layer norm tells only where its scale is a vector.
    is_norm = "norm_scale" in op.usage.roles.values()
    if op.usage.channels and (not is_norm or len(_places(second)) == 1):
        return axes[op.usage.channels]
    if Trait.KEEPS_ORDER in op.traits:
        return places.get(first)
    if isinstance(op, Transpose):
        axis = _axis(first, places)
        return None if axis is None else axes[op.permutation.index(axis)]
    found = set[_Place | None]()
    for x in node.inputs:
        if x in places and _places(x) == axes:  # also while a group norm has split the channels
            found.add(places[x])
        elif (axis := _axis(x, places)) is not None and len(_places(x)) == len(axes):
            found.add(axes[axis])
    return found.pop() if len(found) == 1 else None


def _places(value: Value | None) -> list[_Place]:
    """Of each axis, if the sizes are known."""
    sizes: Any = (value and value.type.dims) or ()
    if not all(isinstance(size, int) for size in sizes):
        return []
    return [(size, math.prod(sizes[axis + 1 :])) for axis, size in enumerate(sizes)]


def _axis(value: Value | None, places: Mapping[Value | None, _Place]) -> int | None:
    axes = _places(value)
    return axes.index(places[value]) if places.get(value) in axes else None
