"""Shows from a graph's ops that each row of its results depends on that row of the feeds alone.

The graph is planned for a symbolic number of rows, so the one axis of unknown size in a value is
the one that holds them. An op that sums over that axis, or pairs it with itself, leaves none or
two. Any op whose record does not say otherwise counts as mixing its rows.
"""

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dl4py.compiler.simplify.planner import plan
from dl4py.errors import Dl4pyError
from dl4py.graph import Function, Graph, Node, Type, Value
from dl4py.graph.types import RANDOM_STATE
from dl4py.graph.walks import ancestry
from dl4py.ops.control import Scan
from dl4py.ops.shape import Expand, Reshape, ShapeOf

_ROWS = "rows"


class _Mixed(Exception):
    pass


class _Rows(NamedTuple):
    """The axis holds outer × rows × inner entries, as after merging time with the batch."""

    axis: int
    outer: int = 1
    inner: int = 1


def keeps_rows_apart(
    graph: Graph, feeds: Mapping[str, Any], results: Sequence[str], shared: Container[str] = ()
) -> bool:
    """Every feed has its rows along the first axis, but for single numbers and the `shared`."""
    types = {name: Type(graph[name].dtype, np.shape(x)) for name, x in feeds.items()}
    cut = [name for name, type in types.items() if type.rank and name not in shared]
    if any(isinstance((graph[name].type.dims or [None])[0], int) for name in cut):
        return False  # it pins its batch size
    types |= {name: types[name].with_shape(_ROWS, *types[name].shape[1:]) for name in cut}
    try:
        function = plan(graph, types, results, training=False, exporting=True)
        found = _followed(function, [_Rows(0) if name in cut else None for name in types])
    except (_Mixed, Dl4pyError):  # the run itself will word the error
        return False
    return all(rows == _Rows(0) for rows in found)


def _followed(function: Function, given: Sequence[_Rows | None]) -> list[_Rows | None]:
    """From where the parameters hold the rows to where the results do."""
    graph, results = function.graph, function.result_values
    held = {graph[x]: rows for x, rows in zip(function.parameters, given, strict=True) if rows}
    counts: set[Value | None] = set()  # shapes, which depend on how many rows there are
    for node in ancestry(graph, results):
        inputs = {at: held[x] for at, x in enumerate(node.inputs) if x in held}
        counted = {at for at, x in enumerate(node.inputs) if x in counts}
        is_sized = isinstance(node.op, Reshape | Expand) and counted == {1}
        if any(x.type == RANDOM_STATE for x in node.outputs):
            raise _Mixed
        if isinstance(node.op, ShapeOf) and inputs:
            counts.update(node.outputs)
        elif counted and not is_sized:
            if inputs:
                raise _Mixed
            counts.update(node.outputs)
        elif inputs or is_sized:
            held |= zip(node.outputs, _through(node, inputs), strict=True)
    if not counts.isdisjoint(results):
        raise _Mixed
    return [held.get(x) for x in results]


def _through(node: Node, inputs: dict[int, _Rows]) -> list[_Rows]:
    axes = [_open_axis(x) for x in node.outputs]
    if not inputs:  # the same numbers for each row
        if not isinstance(node.op, Expand) or node.outputs[0].shape[axes[0]] != _ROWS:
            raise _Mixed
        return [_Rows(axes[0])]
    if isinstance(node.op, Reshape):
        return [_reshaped(node, inputs, axes[0])]
    (outer, inner), *others = {rows[1:] for rows in inputs.values()}
    if others or not _leaves_rows_alone(node, inputs):
        raise _Mixed
    return [_Rows(axis, outer, inner) for axis in axes]


def _open_axis(x: Value) -> int:
    axes = [axis for axis, size in enumerate(x.type.dims or ()) if not isinstance(size, int)]
    if len(axes) != 1:
        raise _Mixed
    return axes[0]


def _reshaped(node: Node, inputs: dict[int, _Rows], axis: int) -> _Rows:
    if list(inputs) != [0]:
        raise _Mixed
    old, new = (list[Any](x.shape) for x in (node.inputs[0], *node.outputs) if x)
    rows = inputs[0]
    if 0 in new:
        raise _Mixed
    outer, before = divmod(math.prod(old[: rows.axis]) * rows.outer, math.prod(new[:axis]))
    inner, after = divmod(math.prod(old[rows.axis + 1 :]) * rows.inner, math.prod(new[axis + 1 :]))
    if before or after:
        raise _Mixed
    return _Rows(axis, outer, inner)


def _leaves_rows_alone(node: Node, inputs: dict[int, _Rows]) -> bool:
    if isinstance(node.op, Scan):
        return _scans_rows_apart(node.op, len(node.inputs), inputs)
    types = [x and x.type for x in node.inputs]
    return all(node.op.keeps_apart(at, rows.axis, *types) for at, rows in inputs.items())


def _scans_rows_apart(op: Scan, operands: int, inputs: dict[int, _Rows]) -> bool:
    given = [inputs.get(at) for at in range(operands)]
    for at in range(op.states, op.states + op.sequences):
        if rows := given[at]:
            if not rows.axis:
                return False
            given[at] = rows._replace(axis=rows.axis - 1)
    found = _followed(op.bodies[0], given)
    are_alike = len({rows[1:] for rows in (*found, *inputs.values()) if rows}) == 1
    return are_alike and all(found) and found[: op.states] == given[: op.states]
