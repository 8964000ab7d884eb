"""Reverse-mode differentiation of a function, which appends the backward pass to its graph."""

import functools
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dl4py.compiler.autograd import AddLists, IfReached, Pullback, Recorded
from dl4py.compiler.native import Native, is_dense_tensor
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Node, Value
from dl4py.graph.walks import ancestry
from dl4py.ops.elementwise import logical_and, logical_or, where
from dl4py.ops.indexing import Pad, concat
from dl4py.ops.passthrough import Watch, WithGradientOf
from dl4py.ops.reduction import reduce
from dl4py.ops.shape import reshape


def differentiate(
    loss: Value, watched: Sequence[Value], others: Sequence[Value]
) -> list[Value | None]:
    """The gradients of a scalar for `Watch`'s outputs, each None if the loss does not depend on it.

    The `others` can still be computed afterwards. Each gradient follows the node that completes it.
    """
    graph, results = loss.graph, [loss, *watched, *others]
    nodes = sorted(ancestry(graph, results), key=lambda node: not _is_source(node))
    uses = Uses(nodes, results)
    active = _active(nodes, loss, uses)
    graph.nodes = [*_with_recordings(nodes, active, uses)]
    backward = _Backward(active, {*watched})
    backward.add(loss, graph.constant(1, loss.dtype))
    for node in graph.nodes[::-1]:
        backward.through(node)
    return [backward.found.get(x) for x in watched]


def _is_source(node: Node) -> bool:
    """They go first, so that they cut no run of ops in two."""
    return not any(x and (x.producer.inputs or not isinstance(node.op, Watch)) for x in node.inputs)


def _active(nodes: Sequence[Node], loss: Value, uses: Uses) -> set[Value]:
    """The values that the loss's gradient flows through on its way to a watched one."""
    active: set[Any] = {loss} & uses.trainable
    for node in reversed(nodes):
        if not active.isdisjoint(node.outputs):
            inputs = node.inputs[1:] if isinstance(node.op, WithGradientOf) else node.inputs
            active |= uses.trainable.intersection(inputs)
    return active


def _has_rule(node: Node) -> bool:
    if isinstance(node.op, Watch):
        return True
    values = *node.inputs, *node.outputs
    return all(map(is_dense_tensor, values)) and node.op.has_vjp(*node.inputs)


def _with_recordings(nodes: Sequence[Node], active: set[Value], uses: Uses) -> Iterator[Node]:
    """Each run of active nodes without a rule becomes one node, with inactive ones that follow."""
    run: dict[Node, None] = {}

    def joins(node: Node) -> bool:
        if not active.isdisjoint(node.outputs):
            return not _has_rule(node)
        follows = run and any(x and x.producer in run for x in node.inputs)
        return bool(follows) and not isinstance(node.op, Native)

    for node in *nodes, None:
        if node and joins(node):
            run[node] = None
            continue
        if run:
            outputs = [x for y in run for x in y.outputs if any(z not in run for z in uses[x])]
            read = {x for y in run if not active.isdisjoint(y.outputs) for x in y.inputs if x}
            yield Recorded.replacing([*run], outputs, read & active)
            run = {}
        if node:
            yield node


class _Term(NamedTuple):
    gradient: Value
    reached: Value | None
    """Whether it exists in this run, if that depends on the data."""

    def or_none(self) -> Value:
        return IfReached()(self.gradient, self.reached) if self.reached else self.gradient

    def or_zero(self) -> Value:
        """A pullback gives zeros, but a rule may have multiplied them by infinity."""
        is_clean = not self.gradient.type.is_tensor or type(self.gradient.producer.op) is Pullback
        return (
            where(self.reached, self.gradient, 0)
            if self.reached and not is_clean
            else self.gradient
        )


class _Backward:
    def __init__(self, active: set[Value], watched: set[Value]) -> None:
        self._active, self._watched = active, watched
        self._terms: dict[Value, list[_Term]] = defaultdict(list)
        self.found: dict[Value, Value] = {}

    def add(self, x: Value | None, gradient: Value | None, reached: Value | None = None) -> None:
        if x in self._active and gradient:
            self._terms[x].append(_Term(_summed_to(gradient, x), reached))

    def through(self, node: Node) -> None:
        if self._terms.keys().isdisjoint(node.outputs):
            return
        with node.outputs[0].graph.scope("", node.origin):
            totals = {x: _total(self._terms.pop(x)) for x in node.outputs if x in self._terms}
            self.found |= {x: totals[x].or_none() for x in self._watched & totals.keys()}
            if isinstance(node.op, Recorded):
                self._pull_back(node, node.op, totals)
            elif not self._active.isdisjoint(node.inputs):
                self._by_rule(node, totals)

    def _by_rule(self, node: Node, totals: dict[Value, _Term]) -> None:
        parts, reached = _aligned([*totals.values()])
        gradients = tuple(map(dict(zip(totals, parts, strict=True)).get, node.outputs))
        ends: Any = (gradients, node.outputs) if gradients[1:] else (*gradients, *node.outputs)
        for x, gradient in zip(node.inputs, node.op.vjp(*ends, *node.inputs), strict=False):
            match gradient and gradient.producer:
                case Node(IfReached(), [gradient, Value() as own]):
                    self.add(x, gradient, logical_and(own, reached) if reached else own)
                case _:
                    self.add(x, gradient, reached)

    def _pull_back(self, node: Node, op: Recorded, totals: dict[Value, _Term]) -> None:
        *outputs, tape = node.outputs
        inputs: list[Any] = [node.inputs[n] for n in op.inputs]
        seeds = (totals[y].or_none() if y in totals else None for y in outputs)
        found = Pullback(op.name, tuple(x.type for x in inputs)).outputs(tape, *seeds, *node.inputs)
        is_open = op.depends_on_data or any(term.reached for term in totals.values())
        for x, gradient, reached in zip(inputs, found, found[len(inputs) :], strict=False):
            # An op may ignore a parameter, which its updater then leaves alone.
            self.add(x, gradient, reached if is_open or _is_source(x.producer) else None)


def _aligned(terms: Sequence[_Term]) -> tuple[list[Value], Value | None]:
    """The gradients, and one flag for them all."""
    flags = [*dict.fromkeys(term.reached for term in terms)]
    if len(flags) == 1:
        return [term.gradient for term in terms], flags[0]
    reached = functools.reduce(logical_or, flags) if all(flags) else None
    return [term.or_zero() for term in terms], reached


def _total(terms: Sequence[_Term]) -> _Term:
    parts, reached = _aligned(terms)
    if len(parts) == 1:
        return terms[0]
    if parts[0].type.is_list:
        return _Term(AddLists()(*parts), reached)
    return _Term(_joined(parts) or functools.reduce(operator.add, parts), reached)


def _summed_to(gradient: Value, x: Value) -> Value:
    """Over the axes that `x` was broadcast along."""
    if not x.type.is_static or gradient.shape == x.shape:
        return gradient
    sizes = (1,) * (gradient.rank - x.rank) + x.type.sizes
    axes = [axis for axis, n in enumerate(gradient.shape) if n != sizes[axis]]
    return reshape(
        reduce("sum", gradient, axes, keep_dims=True) if axes else gradient, x.type.sizes
    )


def _joined(terms: Sequence[Value]) -> Value | None:
    """The gradients of slices that tile an axis, as their concatenation."""
    parts = []
    for x in terms:
        match x.producer:
            case Node(Pad(pads, 0), [Value() as part]) if min(map(min, pads)) >= 0:
                parts += [(axis, *pad, part) for axis, pad in enumerate(pads) if any(pad)]
    if not 1 < len(parts) == len(terms) == len({id(x[-1]) for x in parts}):
        return None
    parts.sort(key=lambda part: part[:2])
    axis, reached = parts[0][0], 0
    for along, before, _, part in parts:
        if (along, before) != (axis, reached):
            return None
        reached += part.type.sizes[axis]
    return concat([x[-1] for x in parts], axis) if reached == terms[0].shape[axis] else None
