"""Branches and loops as jumps. Their bodies go through the same passes, into the same table."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import torch

from dl4py.compiler.native import is_dense_tensor, is_sized
from dl4py.graph import Function, Node, Value
from dl4py.kernels.assembly import Call, Jump, Label, Slot, emit, looping
from dl4py.kernels.buffer import Buffer, empty, empty_like
from dl4py.kernels.integers import Counter
from dl4py.kernels.loops import copy, dense
from dl4py.ops.control import Backward, If, Scan, Unfold, While
from dl4py.tensors import CPU


class Scope(Protocol):
    """The lowering of the function that holds the node."""

    places: dict[Value | None, Any]

    def buffer(self, x: Value) -> Buffer: ...

    def inlined(
        self, body: Function, arguments: Sequence[Value | Buffer | Slot], differentiated: int = 0
    ) -> list[Any]: ...


def lowered(scope: Scope, node: Node) -> tuple[Any, ...] | None:
    """None unless the sizes of its inputs are known."""
    rule = _RULES.get(type(node.op))
    return tuple(rule(node.op, scope, node, *node.inputs)) if rule and is_sized(node) else None


def _branches(
    op: If, scope: Scope, node: Node, condition: Value, *captures: Value
) -> Sequence[Any]:
    """A result whose sizes depend on the branch is left in a slot."""
    otherwise, end, joint = Label(), Label(), list[Any]()
    emit(Jump(otherwise, [scope.buffer(condition)]))
    for body in op.bodies:
        found = scope.inlined(body, captures)
        is_first = not joint
        joint = joint or [
            empty_like(x) if is_dense_tensor(y) else Slot()
            for x, y in zip(found, node.outputs, strict=True)
        ]
        for x, target in zip(found, joint, strict=True):
            if isinstance(target, Buffer):
                copy(x, target)
            else:
                _put([x], [target])
        for step in (Jump(end), otherwise) if is_first else (end,):
            emit(step)
    return joint


def _while(op: While | Unfold, scope: Scope, node: Node, *operands: Value) -> Sequence[Any]:
    (condition, step), head, end = op.bodies, Label(), Label()
    count = op.states if isinstance(op, Unfold) else len(step.results)
    state, captures, stacks = _started(scope, operands[:count], step), operands[count:], Slot()
    if isinstance(op, Unfold):
        emit(Call("list", list, [], [stacks]))
    with looping(_invariants(scope, captures)):
        emit(head)
        emit(Jump(end, scope.inlined(condition, [*state, *captures])))
        found = scope.inlined(step, [*state, *captures])
        if isinstance(op, Unfold):
            emit(Call("append", _append, [stacks, *found[count:]]))
        _assign(state, found[:count])
    emit(Jump(head))
    emit(end)
    stacked = [Slot() for _ in node.outputs[count:]]
    if isinstance(op, Unfold):
        emit(Call("stack", partial(op.stacks, states=count, device=CPU), [stacks], stacked))
    # The state is no result itself, since a slot may keep a view of one from turn to turn.
    return *(_copied(x) if isinstance(x, Buffer) else x for x in state), *stacked


def _append(turns: list[Any], *items: torch.Tensor) -> None:
    turns.append([*map(torch.clone, items)])


def _scan(op: Scan, scope: Scope, node: Node, *operands: Value) -> Sequence[Buffer]:
    state, rest = _started(scope, operands[: op.states], op.bodies[0]), operands[op.states :]
    given, captures = map(scope.buffer, rest[: op.sequences]), rest[op.sequences :]
    sequences = [x if x[0].is_dense() else dense(x) for x in given]
    stacks = [empty(*y.type.sizes, dtype=y.dtype) for y in node.outputs[op.states :]]
    counter, head, end = Counter(sequences[0].shape[0]), Label(), Label()
    emit(Label(stacks))  # each turn must find what the others have left in them
    with looping(_invariants(scope, captures)):
        emit(head)
        emit(Jump(end, [counter.goes_on]))
        found = scope.inlined(op.bodies[0], [*state, *map(counter.read, sequences), *captures])
        for x, stack in zip(found[op.states :], stacks, strict=True):
            counter.write(x, stack)
        _assign(state, found[: op.states])
        counter.advance()
    emit(Jump(head))
    emit(end)
    return *state, *stacks


def _started(scope: Scope, initial: Sequence[Value], step: Function) -> list[Any]:
    """A state whose sizes change, or a list, is kept in a slot."""
    state: list[Any] = []
    for x, name in zip(initial, step.parameters, strict=False):
        if is_dense_tensor(step.graph[name]):
            state.append(_copied(scope.buffer(x)))
        else:
            state.append(Slot())
            _put([scope.places[x]], state[-1:])
    return state


def _copied(x: Buffer) -> Buffer:
    return copy(x, empty_like(x))


def _put(places: Sequence[Any], slots: Sequence[Slot]) -> None:
    def owned(*contents: Any) -> tuple[Any, ...]:
        return tuple(x.clone() if lent else x for x, lent in zip(contents, are_lent, strict=True))

    if are_lent := [isinstance(x, Buffer) for x in places]:
        emit(Call("copy", owned, places, slots))


def _invariants(scope: Scope, captures: Sequence[Value]) -> list[Buffer]:
    return [scope.buffer(x) for x in captures if is_dense_tensor(x)]


def _assign(state: Sequence[Any], after: Sequence[Any]) -> None:
    """All at once: a result may be a view of the state."""
    changed = [(x, target) for x, target in zip(after, state, strict=True) if x is not target]
    slots = [pair for pair in changed if isinstance(pair[1], Slot)]
    _put([x for x, _ in slots], [slot for _, slot in slots])
    buffers = [pair for pair in changed if isinstance(pair[1], Buffer)]
    written = {target.storage for _, target in buffers}
    for x, target in [(_copied(x) if x.storage in written else x, y) for x, y in buffers]:
        copy(x, target)


def _backward(op: Backward, scope: Scope, node: Node, *operands: Value) -> Sequence[Buffer]:
    [body] = op.bodies
    count = len(body.results)
    return scope.inlined(body, [*operands[count:], *operands[:count]], op.count)


_RULES: dict[type, Callable[..., Sequence[Any]]] = {
    If: _branches,
    While: _while,
    Unfold: _while,
    Scan: _scan,
    Backward: _backward,
}
