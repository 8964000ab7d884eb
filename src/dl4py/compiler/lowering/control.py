"""Branches and loops as jumps. Their bodies go through the same passes, into the same table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import torch

from dl4py.compiler.native import Native, can_be_inlined, is_dense_tensor
from dl4py.compiler.patterns.control import IfGradient, TapedIf
from dl4py.graph import Function, Node, Value
from dl4py.kernels.assembly import Call, Jump, Label, Slot, emit, looping
from dl4py.kernels.buffer import Buffer, empty, empty_like
from dl4py.kernels.integers import Counter
from dl4py.kernels.loops import copy, dense
from dl4py.ops.control import Backward, If, Scan, Unfold, While
from dl4py.tensors import CPU

Stored: TypeAlias = Mapping[int, Node | None]
"""The parameters of a body that are the same in all runs, with the constant or variable if one."""


class Passes(NamedTuple):
    """`optimized_body` and `forward_and_backward`, from the module that has their order."""

    optimized: Callable[[Function, Stored, int], Function]
    split: Callable[[Function, Stored, Sequence[int], Sequence[int]], tuple[Function, Function]]


class Scope(Protocol):
    """The lowering of the function that holds the node."""

    places: dict[Value | None, Any]
    passes: Passes

    def stored(self, arguments: Sequence[Value | Buffer | Slot]) -> Stored: ...

    def buffer(self, x: Value) -> Buffer: ...

    def inlined(
        self, body: Function, arguments: Sequence[Value | Buffer | Slot], differentiated: int = 0
    ) -> list[Any]: ...


def lowered(scope: Scope, node: Node) -> tuple[Any, ...] | None:
    """None unless the sizes of its inputs are known."""
    rule = _RULES.get(type(node.op))
    is_fit = rule and (isinstance(node.op, Native) or can_be_inlined(node))
    return tuple(rule(node.op, scope, node, *node.inputs)) if rule and is_fit else None


def _either(
    condition: Buffer, branches: Iterable[Callable[[], Sequence[Any]]], outputs: Sequence[Value]
) -> list[Any]:
    """A result whose sizes depend on the branch is left in a slot."""
    otherwise, end, joint = Label(), Label(), list[Any]()
    emit(Jump(otherwise, [condition]))
    endings: list[list[Jump | Label]] = [[Jump(end), otherwise], [end]]
    for branch, after in zip(branches, endings, strict=True):
        found = branch()
        joint = joint or [
            empty_like(x) if is_dense_tensor(y) else Slot()
            for x, y in zip(found, outputs, strict=True)
        ]
        for x, target in zip(found, joint, strict=True):
            if isinstance(target, Buffer):
                copy(x, target)
            else:
                _put([x], [target])
        for step in after:
            emit(step)
    return joint


def _if(op: If, scope: Scope, node: Node, condition: Value, *captures: Value) -> Sequence[Any]:
    branches = (partial(scope.inlined, body, captures) for body in op.bodies)
    return _either(scope.buffer(condition), branches, node.outputs)


class _Tape(Buffer):
    branches: list[tuple[Function, list[Any]]]
    """The backward pass of each, and the places of what that reads of the forward one."""


def _taped_if(
    op: TapedIf, scope: Scope, node: Node, condition: Value, *captures: Value
) -> Sequence[Any]:
    flag, outputs = scope.buffer(condition), node.outputs[:-1]
    if not op.seeded:
        branches = (partial(scope.inlined, body, captures) for body in op.op.bodies)
        return *_either(flag, branches, outputs), flag
    tape = _Tape(flag.storage, flag.dtype, flag.shape, flag.strides, flag.offset)
    tape.branches = []

    def taped(body: Function) -> Sequence[Any]:
        forward, backward = scope.passes.split(
            body, scope.stored(captures), op.trainable, op.seeded
        )
        found = scope.inlined(forward, captures)
        tape.branches.append((backward, found[len(outputs) :]))
        return found[: len(outputs)]

    return *_either(flag, (partial(taped, body) for body in op.op.bodies), outputs), tape


def _if_gradient(
    op: IfGradient, scope: Scope, node: Node, x: Value, *seeds: Value
) -> Sequence[Any]:
    tape: _Tape = scope.places[x]
    branches = (partial(scope.inlined, body, [*kept, *seeds]) for body, kept in tape.branches)
    return _either(tape.view(), branches, node.outputs)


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
    If: _if,
    TapedIf: _taped_if,
    IfGradient: _if_gradient,
    While: _while,
    Unfold: _while,
    Scan: _scan,
    Backward: _backward,
}
