"""Reverse-mode differentiation of a function, which appends the backward pass to its graph."""

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from dl4py.compiler.autograd import Pullback, Recorded
from dl4py.compiler.native import Native, is_dense_tensor
from dl4py.compiler.rewriting import Uses, differentiable
from dl4py.graph import Constant, Function, Graph, Node, Value
from dl4py.graph.walks import ancestry
from dl4py.ops.indexing import Pad, concat
from dl4py.ops.passthrough import Watch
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
    active = {
        node for node in ancestry(graph, [loss]) if not uses.trainable.isdisjoint(node.outputs)
    }
    graph.nodes = [*_with_recordings(nodes, active, uses)]
    backward = _Backward(graph.nodes, uses, {*watched})
    if loss in uses.trainable:
        backward.add(loss, graph.constant(1, loss.dtype))
    for node in graph.nodes[::-1]:
        with graph.scope("", node.origin):
            backward.through(node)
    return [backward.found.get(x) for x in watched]


def _is_source(node: Node) -> bool:
    """They go first, so that they cut no run of ops in two."""
    return not any(x and (x.producer.inputs or not isinstance(node.op, Watch)) for x in node.inputs)


def _has_rule(node: Node) -> bool:
    values = [x for x in (*node.inputs, *node.outputs) if x]
    if isinstance(node.op, Watch):
        return all(x.type.is_static and x.type.is_tensor for x in values)
    return all(map(is_dense_tensor, values)) and node.op.has_vjp(*node.inputs)


def _with_recordings(nodes: Sequence[Node], active: set[Node], uses: Uses) -> Iterator[Node]:
    """Each run of active nodes without a rule becomes one node.

    Rules need sizes, so a run goes on for as long as a list or a value without them is in use.
    """
    run: list[Node] = []
    unsized: set[Node | None] = set()  # the nodes that have yet to read such a value
    for node in nodes:
        joins = not _has_rule(node) if node in active else bool(run) and _follows(node, run)
        if joins or unsized:
            run.append(node)
            unsized.discard(node)
            for x in node.outputs if node in active else ():
                if x.type.is_list or not x.type.is_static:
                    unsized |= active.intersection(uses[x])
        else:
            yield from _recorded(run, uses)
            yield node
            run = []
    yield from _recorded(run, uses)


def _follows(node: Node, run: Sequence[Node]) -> bool:
    return not isinstance(node.op, Native) and any(x and x.producer in run for x in node.inputs)


def _recorded(run: Sequence[Node], uses: Uses) -> Iterator[Node]:
    if not run:
        return
    body, members = Graph(), set(run)
    copies: dict[Value | None, Value | None] = {None: None}
    inputs: list[Value] = []
    for node in run:
        for x in node.inputs:
            if x and x not in copies and isinstance(x.producer.op, Constant):
                [copies[x]] = body.repeat(x.producer, ())
            elif x and x not in copies:
                copies[x] = body.placeholder(str(len(inputs)), x.type)
                inputs.append(x)
        copies |= zip(
            node.outputs, body.repeat(node, [copies[x] for x in node.inputs]), strict=True
        )
    outputs = [x for node in run for x in node.outputs if not members.issuperset(uses[x])]
    names = (tuple(copy.name for x in part if (copy := copies[x])) for part in (inputs, outputs))
    op = Recorded(
        (Function(body, *names),),
        " + ".join(dict.fromkeys(node.op.label for node in run)),
        tuple(n for n, x in enumerate(inputs) if x in uses.trainable and not x.type.is_list),
        tuple(n for n, x in enumerate(outputs) if isinstance(x.producer.op, Watch)),
    )
    yield (node := Node(op, tuple(inputs), run[0].origin))
    node.outputs = *outputs, Value("", op.infer()[-1], node, outputs[0].graph)
    for x in outputs:
        x.producer = node


class _Backward:
    def __init__(self, nodes: Sequence[Node], uses: Uses, watched: set[Value]) -> None:
        self._uses, self._watched = uses, watched
        self._readers = Counter(x for node in nodes for x in node.inputs)
        self._terms: dict[Value, list[Value]] = defaultdict(list)
        self.found: dict[Value, Value] = {}

    def add(self, x: Value | None, gradient: Value | None) -> None:
        if x and gradient and x in self._uses.trainable:
            self._terms[x].append(_summed_to(gradient, x))

    def through(self, node: Node) -> None:
        if not any(x in self._terms for x in differentiable(node)):
            return None
        gradients = tuple(_total(self._terms.pop(x, [])) for x in node.outputs)
        if isinstance(node.op, Recorded):
            return self._pull_back(node, node.op, gradients[:-1])
        if gradients[0] and node.outputs[0] in self._watched:
            self.found[node.outputs[0]] = gradients[0]
        ends: Any = (gradients, node.outputs) if gradients[1:] else (*gradients, *node.outputs)
        if not self._uses.trainable.isdisjoint(node.inputs):
            for x, gradient in zip(node.inputs, node.op.vjp(*ends, *node.inputs), strict=False):
                self.add(x, gradient)
        return None

    def _pull_back(self, node: Node, op: Recorded, gradients: Sequence[Value | None]) -> None:
        inputs: list[Any] = [node.inputs[n] for n in op.inputs]
        inner = [node.outputs[n] for n in op.results]
        optional = [
            x in self._watched and self._readers[x] == 1 and _is_source(x.producer) for x in inputs
        ]
        types = tuple(x.type for x in (*inputs, *inner))
        pullback = Pullback(op.name, types, (*optional, *[True] * len(inner)))
        found = pullback.outputs(node.outputs[-1], *gradients, *node.inputs)
        for x, gradient in zip(inputs, found, strict=False):
            self.add(x, gradient)
        self.found |= zip(inner, found[len(inputs) :], strict=True)


def _summed_to(gradient: Value, x: Value) -> Value:
    """Over the axes that `x` was broadcast along."""
    if gradient.shape == x.shape:
        return gradient
    sizes = (1,) * (gradient.rank - x.rank) + x.type.sizes
    axes = [axis for axis, n in enumerate(gradient.shape) if n != sizes[axis]]
    return reshape(
        reduce("sum", gradient, axes, keep_dims=True) if axes else gradient, x.type.sizes
    )


def _total(terms: Sequence[Value]) -> Value | None:
    return (_joined(terms) or functools.reduce(operator.add, terms)) if terms else None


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
