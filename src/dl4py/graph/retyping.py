"""What a function's types become for looser parameters, without building it again."""

import copy
import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

from dl4py.errors import ShapeError, UnsupportedError, located
from dl4py.graph.core import Graph, Node, Value
from dl4py.graph.function import Function
from dl4py.graph.types import Type

MAX_TURNS = 64
"""How often a change is followed through a node or a loop, whose shapes are unknown after that."""

_Retype: TypeAlias = Callable[[Function, Sequence[Type]], Function]


def retyping() -> _Retype:
    """Gives a copy of a function whose parameters also admit these types. Only its types hold.

    Each call goes on from the last, and infers only the nodes that a change reaches.
    """
    copies: dict[Function, _Copy] = {}

    def retyped(function: Function, types: Sequence[Type]) -> Function:
        if not (own := copies.get(function)):
            own = copies[function] = _Copy(function, retyped)
        return own.loosened(types)

    return retyped


class _Copy:
    def __init__(self, original: Function, retype: _Retype) -> None:
        self.function, self._retype = replace(original, graph=copy.copy(original.graph)), retype
        self._readers: dict[Value | None, set[int]] = defaultdict(set)
        for position, node in enumerate(self.function.graph.nodes):
            for value in node.inputs:
                self._readers[value].add(position)
        self._visits = Counter[Node]()
        self._stale: list[int] = []

    def loosened(self, types: Sequence[Type]) -> Function:
        graph, last = self.function.graph, -1
        parameters = [graph[name] for name in self.function.parameters]
        self._update(parameters, map(_either, self.function.parameter_types, types))
        while self._stale:
            if (position := heapq.heappop(self._stale)) != last:
                node = graph.nodes[last := position]
                # What does not fit is reported when the function is built for its final types.
                with suppress(ShapeError, UnsupportedError, OverflowError), located(node.origin):
                    self._update(node.outputs, self._inferred(node))
        return self.function

    def _update(self, values: Iterable[Value], types: Iterable[Type]) -> None:
        for value, type in zip(values, types, strict=False):
            if value.type != type:
                value.type = type
                for position in self._readers[value]:
                    heapq.heappush(self._stale, position)

    def _inferred(self, node: Node) -> Sequence[Type]:
        self._visits[node] += 1
        if self._visits[node] > MAX_TURNS:
            return [value.type.without_shape() for value in node.outputs]
        op: Any = node.op
        if hasattr(op, "bodies"):
            op = op.planned(self._retype, [value.type for value in node.inputs if value])
        return Graph.infer(op, node.inputs)


def _either(a: Type, b: Type) -> Type:
    """Like `widened`, but it keeps the elements that both have."""
    if a == b:
        return a
    if a.dims != b.dims or a.values is None or b.values is None:
        return a.widened(b)
    pairs = zip(a.values, b.values, strict=True)
    return replace(a, values=tuple(x if x == y else None for x, y in pairs))
