"""A while loop whose turns the planner can count becomes a scan.

TensorFlow's recurrent layers, and ONNX's `for` loops, read item i of a list or a tensor and collect
what they compute. As a scan's sequences these have known sizes, and can be compiled.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from dl4py.compiler.simplify.rewrites.lists import concatenated, is_empty, picked, rows_of
from dl4py.graph import Constant, Function, Node, Value
from dl4py.graph.walks import ancestry
from dl4py.ops.control import Unfold, While, scan
from dl4py.ops.elementwise import Cast, Elementwise
from dl4py.ops.indexing import Concat, Gather, concat, slice_axis
from dl4py.ops.lists import ListLength, NewList, ReadList, WriteList
from dl4py.ops.ragged import InsertInList
from dl4py.ops.record import Array
from dl4py.ops.shape import Reshape, Unsqueeze, move_axis
from dl4py.tensors import to_tensor

_MOST_TURNS = 1 << 15


class NotCounted(Exception):
    """The data decides how many turns the loop takes, or the sizes of what it collects."""


def _is_count(x: Value) -> bool:
    return x.dtype in ("bool", "int32", "int64") and x.type.is_static and set(x.shape) <= {1}


class _Counting:
    """The part of a function that follows from constants and from the `known` parameters."""

    def __init__(self, function: Function, known: Sequence[int]) -> None:
        parameters, self.results = function.parameter_values, function.result_values
        self._parameters = {n: parameters[n] for n in known}
        self.values: dict[Value | None, Any] = dict.fromkeys(self._parameters.values())
        self._nodes: list[Node] = []
        for node in ancestry(function.graph, self.results):
            op, y = node.op, node.outputs[0]
            if isinstance(op, Constant) and _is_count(y):
                self.values[y] = to_tensor(op.array, y.dtype)
            elif isinstance(op, Elementwise | Cast | Reshape | Unsqueeze) and _is_count(y):
                taken = node.inputs[:1] if isinstance(op, Reshape) else node.inputs
                if all(x in self.values for x in taken):
                    self.values[y] = None
                    self._nodes.append(node)

    def run(self, state: dict[int, torch.Tensor]) -> dict[Value | None, Any]:
        values = self.values | {x: state[n] for n, x in self._parameters.items()}
        for node in self._nodes:
            y = node.outputs[0]
            if isinstance(node.op, Reshape):
                values[y] = values[node.inputs[0]].reshape(y.type.sizes)
            else:
                values[y] = node.op.run(*map(values.get, node.inputs))
        return values


def _counted(
    condition: Function, step: Function, inputs: Sequence[Value], states: int
) -> tuple[dict[Value | None, Array], dict[int, Array]]:
    """What the step's counters are in each turn, and what those among the state end as."""
    state = {
        n: to_tensor(op.array, x.dtype)
        for n, x in enumerate(inputs)
        if isinstance(op := x.producer.op, Constant) and _is_count(x)
    }
    while True:
        turn = _Counting(step, [*state])
        if not (lost := {n for n in state if n < states and turn.results[n] not in turn.values}):
            break
        state = {n: x for n, x in state.items() if n not in lost}
    test, turns = _Counting(condition, [*state]), list[dict[Value | None, Any]]()
    if test.results[0] not in test.values or not all(map(_is_count, filter(None, turn.values))):
        raise NotCounted
    while test.run(state)[test.results[0]] and len(turns) <= _MOST_TURNS:
        turns.append(values := turn.run(state))
        state |= {n: values[turn.results[n]] for n in state if n < states}
    if not 0 < len(turns) <= _MOST_TURNS:
        raise NotCounted
    history = {x: torch.stack([values[x] for values in turns]).numpy() for x in turn.values}
    return history, {n: x.numpy() for n, x in state.items() if n < states}


def as_scan(op: While | Unfold, inputs: Sequence[Value]) -> tuple[Value, ...]:
    (condition, step), graph = op.bodies, inputs[0].graph
    parameters, results = step.parameter_values, step.result_values
    states = op.states if isinstance(op, Unfold) else len(results)
    history, ends = _counted(condition, step, inputs, states)
    fixed = {x: inputs[n] for n, x in enumerate(parameters) if n >= states or results[n] is x}
    collected = {
        n: collects
        for n in range(states)
        if (collects := _collecting(results[n], parameters[n], inputs[n], history))
    }
    while True:
        carried = [
            n for n in range(states) if n not in ends | collected and parameters[n] not in fixed
        ]
        wanted = [
            *(results[n] for n in carried),
            *(x for x, _ in collected.values()),
            *results[states:],
        ]
        nodes = ancestry(step.graph, wanted)
        if not (read := {n for n in collected if parameters[n].producer in nodes}):
            break
        collected = {n: x for n, x in collected.items() if n not in read}

    sequences: dict[Value, Value] = {}
    needed: set[Value | None] = {*wanted}
    kept = []
    for node in reversed(nodes):
        y = node.outputs[0]
        if needed.isdisjoint(node.outputs) or y in fixed:
            continue
        if y in history and not isinstance(node.op, Constant):
            sequences[y] = graph.constant(history[y])
        elif items := _items(node, fixed, history):
            sequences[y] = items
        elif y not in parameters:
            kept.append(node)
            needed.update(node.inputs)
    turns = len(next(iter(history.values()), ()))

    def body(*values: Value) -> list[Value]:
        copies: dict[Value | None, Any] = dict([(None, None), *fixed.items()])
        copies |= zip([*(parameters[n] for n in carried), *sequences], values, strict=False)
        for node in reversed(kept):
            with graph.active.scope("", node.origin):
                made = graph.active.apply(node.op, *(copies[x] for x in node.inputs))
            copies |= zip(node.outputs, made, strict=True)
        return [copies[x] for x in wanted]

    found: Sequence[Value] = ()
    if wanted:
        given = [*sequences.values()] or [graph.constant(np.zeros(turns, "bool"))]
        found = scan(body, [inputs[n] for n in carried], given)
    stacks = found[len(carried) :]
    if not all(x.type.is_static for x in stacks[: len(collected)]):
        raise NotCounted
    last = {n: graph.constant(x) for n, x in ends.items()} | dict(zip(carried, found, strict=False))
    last |= {n: finish(x) for (n, (_, finish)), x in zip(collected.items(), stacks, strict=False)}
    return *(last.get(n, inputs[n]) for n in range(states)), *stacks[len(collected) :]


def _items(
    node: Node, fixed: dict[Value, Value], history: dict[Value | None, Array]
) -> Value | None:
    """What the node gives in all turns, if it picks by a counter from what does not change."""
    match node:
        case Node(ReadList(), [Value() as source, index, Value() as shape]) if source in fixed:
            rows = rows_of(fixed[source], shape) if index in history else None
            return rows and picked(rows, history[index])
        case Node(Gather(axis), [Value() as source, Value(type=scalar) as index]) if (
            source in fixed
        ):
            if index in history and scalar.dims == () and (x := fixed[source]).type.is_static:
                return picked(move_axis(x, axis, 0), history[index])
    return None


def _collecting(
    result: Value, state: Value, initial: Value, history: dict[Value | None, Array]
) -> tuple[Value, Callable[[Value], Value]] | None:
    """If a turn only adds to this state: what it adds, and the last state from a stack of those."""
    graph = initial.graph

    def written(op: WriteList, indices: Array, stack: Value) -> Value:
        if (indices == indices[0]).all():
            indices, stack = indices[-1:], slice_axis(stack, 0, -1)
        return op(initial, indices, stack)

    def listed(stack: Value) -> Value:
        count, *item = stack.type.sizes
        blank = NewList()(graph.constant(0, stack.dtype), item, graph.constant(count, "int64"))
        return WriteList()(blank, np.arange(count), stack)

    def joined(axis: int, stack: Value) -> Value:
        whole = concatenated(stack, axis)
        sizes = [0 if n == axis % whole.rank else size for n, size in enumerate(whole.shape)]
        is_nothing = initial.type.dims == tuple(sizes)
        return whole if is_nothing else concat([initial, whole], axis)

    match result.producer:
        case Node(WriteList() as op, [first, index, Value() as x]) if first is state:
            if index in history and history[index].ndim == 1:
                return x, lambda stack: written(op, history[index], stack)
        case Node(
            InsertInList(), [first, Value(producer=Node(ListLength(), [other])), Value() as x]
        ):
            if first is other is state and is_empty(initial):
                return x, listed
        case Node(Concat(axis), [first, Value() as x]) if first is state:
            return x, lambda stack: joined(axis, stack)
    return None
