"""Applies a table of rules to a function's nodes, and to those that the rules add."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from dl4py.graph import Constant, Function, Graph, Node, Op, Placeholder, Value
from dl4py.graph.walks import ancestry
from dl4py.ops.passthrough import StopGradient, Watch

Rule: TypeAlias = Callable[[Node, "Uses"], Value | Sequence[Value] | None]
"""It gives what takes the place of a node's outputs, or None to leave them. It must not give that
kind of node again without end."""
_R = TypeVar("_R", bound=Callable[..., Any])


def nodes_of(function: Function) -> list[Node]:
    return ancestry(function.graph, function.result_values)


def cloned(
    function: Function, sources: Mapping[int, Node | None], watched: Sequence[int] = ()
) -> Function:
    """On a graph that simplifies nothing, and that the passes may edit.

    Where a parameter's source is given, that is used. Those that are `watched` follow the results.
    """
    graph, copies = Graph(), dict[Value | None, Any]({None: None})
    given, results = function.parameter_values, function.result_values
    parameters = [graph.apply(Placeholder(x.type))[0] for x in given]
    for n, (x, parameter) in enumerate(zip(given, parameters, strict=True)):
        [copies[x]] = graph.repeat(source, ()) if (source := sources.get(n)) else [parameter]
        copies[x] = Watch()(copies[x]) if n in watched else copies[x]
    for node in nodes_of(function):
        if not all(x in copies for x in node.outputs):
            made = graph.repeat(node, [copies[x] for x in node.inputs])
            copies |= {x: y for x, y in zip(node.outputs, made, strict=True) if x not in copies}
    names = tuple(copies[x].name for x in (*results, *(given[n] for n in watched)))
    return Function(graph, tuple(x.name for x in parameters), names)


def number(x: Value) -> float | None:
    op = x.producer.op
    return float(op.array.item()) if isinstance(op, Constant) and op.array.size == 1 else None


def passes_gradients(node: Node, trainable: set[Value | None]) -> bool:
    if isinstance(node.op, Watch | StopGradient):
        return isinstance(node.op, Watch)
    return not trainable.isdisjoint(node.inputs)


class Uses:
    """What a rule may ask about the rest of the function."""

    def __init__(self, nodes: Sequence[Node], results: Sequence[Value]) -> None:
        self.trainable: set[Value | None] = set()
        """The values that require a gradient."""
        self._users: dict[Value | None, list[Node | None]] = defaultdict(list)
        for node in nodes:
            self.add(node)
        for x in results:
            self._users[x].append(None)

    def __getitem__(self, x: Value) -> Sequence[Node | None]:
        """Once for each time that a node takes it, and None if it is a result."""
        return self._users[x]

    def add(self, node: Node) -> None:
        for x in filter(None, node.inputs):
            self._users[x].append(node)
        if passes_gradients(node, self.trainable):
            self.trainable.update(x for x in node.outputs if "float" in x.dtype)

    def redirect(self, old: Value, new: Value) -> None:
        for user in (users := self._users.pop(old, [])):
            if user:
                user.inputs = tuple(new if x is old else x for x in user.inputs)
        self._users[new] += users

    def drop(self, node: Node) -> None:
        """If nothing uses it, and so with what only it has used."""
        pending = [node]
        while pending:
            node = pending.pop()
            if not any(self._users[x] for x in node.outputs):
                for x in filter(None, node.inputs):
                    if node in (users := self._users[x]):
                        users.remove(node)
                        pending.append(x.producer)


class Rules:
    """Decorate a rule with a call of this, on the classes of op that it looks at."""

    def __init__(self) -> None:
        self._by_class: dict[type[Op], list[Rule]] = defaultdict(list)

    def __call__(self, *classes: type[Op]) -> Callable[[_R], _R]:
        def enter(rule: _R) -> _R:
            for kind in classes:
                self._by_class[kind].append(rule)
            return rule

        return enter

    def apply(self, function: Function) -> Function:
        """The nodes are visited in order, so a rule finds its node's inputs already rewritten."""
        graph, pending = function.graph, nodes_of(function)
        results = function.result_values
        uses, done, successors = Uses(pending, results), [], dict[Value, Value]()
        pending.reverse()
        while pending:
            node = pending.pop()
            if not (outputs := self._replacement(node, uses)):
                done.append(node)
                continue
            for added in graph.nodes:
                uses.add(added)
            pending += reversed(graph.nodes)
            for old, new in zip(node.outputs, outputs, strict=True):
                assert old.type.admits(new.type.dims), f"{node.op.label} became {new.type}"
                uses.redirect(old, successors.setdefault(old, new))
            for unused in node, *graph.nodes:
                uses.drop(unused)
        graph.nodes = done

        def latest(x: Value) -> str:
            return latest(successors[x]) if x in successors else x.name

        return replace(function, results=tuple(map(latest, results)))

    def _replacement(self, node: Node, uses: Uses) -> Sequence[Value]:
        graph = node.outputs[0].graph
        for rule in self._by_class.get(type(node.op), ()):
            graph.nodes = []
            with graph.scope("", node.origin):
                if found := rule(node, uses):
                    return [found] if isinstance(found, Value) else found
        return ()
