"""The gradients of branches, and of the scans that are no recurrent cells."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress, repeat
from typing import Any

from dl4py.compiler.autograd import IfReached
from dl4py.compiler.native import Native, can_be_inlined, is_dense_tensor
from dl4py.compiler.patterns.table import pattern
from dl4py.compiler.rewriting import Uses, nodes_of
from dl4py.graph import Function, Node, Type, Value
from dl4py.ops.control import Backward, If, Scan, Unfold, While, scan
from dl4py.ops.elementwise import logical_not
from dl4py.ops.indexing import flip
from dl4py.ops.passthrough import StopGradient
from dl4py.ops.shape import full


class TapedIf(Native):
    """An `If` that also gives a tape: its condition, and what the backward pass reads."""

    op: If
    trainable: tuple[int, ...]
    """Among the captures."""
    seeded: tuple[int, ...] = ()
    """The results that have a gradient."""

    def infer(self, condition: Type, *captures: Type) -> tuple[Type, ...]:
        return *self.op.infer(condition, *captures), condition

    def vjp(self, grads: Any, outputs: Any, condition: Value, *captures: Value) -> Any:
        """What only the other branch reads gets no gradient, so its updater leaves it alone."""
        then, otherwise = (_reached(body, grads) for body in self.op.bodies)
        if not (wanted := tuple(n for n in self.trainable if n in then | otherwise)):
            return ()
        tape, seeded = outputs[-1], tuple(n for n, grad in enumerate(grads) if grad)
        tape.producer.op = replace(self, trainable=wanted, seeded=seeded)
        op = IfGradient(tuple(captures[n].type for n in wanted))
        found = {}
        for n, gradient in zip(wanted, op.outputs(tape, *filter(None, grads)), strict=True):
            is_read = condition if n in then else logical_not(condition)
            found[n] = gradient if n in then & otherwise else IfReached()(gradient, is_read)
        return None, *map(found.get, range(len(captures)))


class IfGradient(Native):
    """(a tape, the gradients of the results that have one) → those of the trainable captures."""

    types: tuple[Type, ...]

    def infer(self, *_: Type) -> tuple[Type, ...]:
        return self.types


class TapedScan(Native):
    """A `Scan` that also stacks the states it takes. The backward pass computes each step again."""

    op: Scan
    trainable: tuple[int, ...]

    def infer(self, *types: Type) -> tuple[Type, ...]:
        return self.op.infer(*types)

    def vjp(self, grads: Any, outputs: Any, *inputs: Value) -> Sequence[Value | None]:
        """A scan from the end. It carries the states' gradients, and the sums of the captures'."""
        op = self.op
        if isinstance(outputs, Value):
            grads, outputs = [grads], [outputs]
        fixed = op.states + op.sequences
        reached = {n for n in range(op.states) if grads[n]}
        for _ in range(op.states + 1):  # a state may reach the loss through all the others
            states = [n for n in range(op.states) if n in reached and inputs[n].type.is_float]
            reached |= _reached(op.bodies[0], [n in states or x for n, x in enumerate(grads)])
        trainable = [n for n in self.trainable if n in reached]
        carried = states + [n for n in trainable if n >= fixed]
        wanted = carried + [n for n in trainable if op.states <= n < fixed]
        if not wanted:
            return ()
        seeded = [n for n, grad in enumerate(grads) if grad and n >= op.states]

        def step(*values: Value) -> list[Value]:
            carry, items = values[: len(carried)], values[len(carried) :]
            seeds = dict(zip(states + seeded, carry[: len(states)] + items[fixed:], strict=True))
            arguments = *items[:fixed], *inputs[fixed:]
            found = _pulled_back(
                op.bodies[0], [*map(seeds.get, range(len(grads)))], arguments, wanted
            )
            return [
                x + carry[k] if len(states) <= k < len(carry) else x for k, x in enumerate(found)
            ]

        start = [
            (n in states and grads[n]) or full(inputs[n].type.sizes, 0, inputs[n]) for n in carried
        ]
        history = outputs[len(outputs) - op.states :]
        sequences: list[Any] = [*history, *inputs[op.states : fixed], *(grads[n] for n in seeded)]
        found = scan(step, start, [flip(x, 0) for x in sequences])
        by_input = {
            n: x if n in carried else flip(x, 0) for n, x in zip(wanted, found, strict=True)
        }
        return [*map(by_input.get, range(len(inputs)))]


def _reached(body: Function, seeds: Iterable[object]) -> set[int]:
    """The parameters that a gradient flows to, from the results that have a seed."""
    found: set[Value | None] = {body.graph[name] for name in compress(body.results, seeds)}
    for node in reversed(body.graph.nodes):
        is_reached = any(x in found and "float" in x.dtype for x in node.outputs)
        if is_reached and not isinstance(node.op, StopGradient):
            found.update(node.inputs)
    return {n for n, name in enumerate(body.parameters) if body.graph[name] in found}


def _reaches_the_same(body: Function) -> bool:
    """Whatever the data. Otherwise only autograd can tell which gradients exist."""
    for node in nodes_of(body):
        bodies: Sequence[Function] = getattr(node.op, "bodies", ())
        is_open = isinstance(node.op, While | Unfold) or node.outputs[0].type.is_list
        if isinstance(node.op, If):
            is_open = _reached(bodies[0], repeat(True)) != _reached(bodies[1], repeat(True))
        if is_open or not all(map(_reaches_the_same, bodies)):
            return False
    return True


def _pulled_back(
    body: Function, seeds: Sequence[Value | None], arguments: Sequence[Value], wanted: Sequence[int]
) -> tuple[Value, ...]:
    order = [*wanted, *(n for n in range(len(arguments)) if n not in wanted)]
    results = tuple(name for name, seed in zip(body.results, seeds, strict=True) if seed)
    function = Function(body.graph, tuple(body.parameters[n] for n in order), results)
    return Backward((function,), len(wanted)).outputs(
        *filter(None, seeds), *(arguments[n] for n in order)
    )


def with_a_gradient(node: Node, uses: Uses) -> Sequence[Value] | None:
    """A body that draws random numbers is left to autograd."""
    op: Any = node.op
    trainable = tuple(n for n, x in enumerate(node.inputs) if x in uses.trainable)
    are_dense = all(map(is_dense_tensor, (*node.inputs, *node.outputs)))
    if not trainable or not are_dense or not can_be_inlined(node):
        return None
    if not all(map(_reaches_the_same, op.bodies)):
        return None
    if isinstance(op, If):
        return TapedIf(op, tuple(n - 1 for n in trainable)).outputs(*node.inputs)[:-1]
    [body] = op.bodies
    op = replace(op, bodies=(replace(body, results=body.results + body.parameters[: op.states]),))
    return TapedScan(op, trainable).outputs(*node.inputs)[: len(node.outputs)]


pattern(If)(with_a_gradient)
