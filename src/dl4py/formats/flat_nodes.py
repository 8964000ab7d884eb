"""The nodes of a file as a plain list, whatever its format, and an order that they can run in."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias, TypeVar

from dl4py.errors import FormatError
from dl4py.graph import Origin, Value

Kind: TypeAlias = Literal["op", "enter", "merge", "switch", "exit", "next_iteration", "alias"]
"""An "alias" passes its input on and leaves no node, as LoopCond does."""

_ARITY = {"enter": 1, "merge": 2, "switch": 2, "exit": 1, "next_iteration": 1, "alias": 1}


@dataclass(eq=False, slots=True)
class FlatNode:
    """A node of a file. Values go by name, and a Switch gives (if false, if true)."""

    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    kind: Kind = "op"
    add: Callable[..., Sequence[Value]] | None = None
    """For an "op": adds it to a graph, given the graph and the values of the inputs."""
    frame: str = ""
    """For an "enter". It is a constant one if no Merge of a loop takes it."""
    after: Sequence[str] = ()
    """Control dependencies, each as an output of the node that is waited for."""
    inline: bool = False
    """A leaf that is added anew wherever it is read, and keeps no name."""
    origin: Origin | None = None
    """What made it, where the file tells more than its name."""


class _HasName(Protocol):
    name: str


T = TypeVar("T", bound=_HasName)


def by_output(nodes: Sequence[FlatNode]) -> dict[str, FlatNode]:
    """Checks that each value that is read is given once."""
    producers: dict[str, FlatNode] = {}
    for node in nodes:
        counts = len(node.inputs), len(node.outputs)
        if node.kind != "op" and (
            counts[0] != _ARITY[node.kind] or counts[1] < 1 + (node.kind == "switch")
        ):
            raise FormatError(f"the {node.kind} {node.name!r} has {counts} inputs and outputs")
        for name in node.outputs:
            if producers.setdefault(name, node) is not node:
                raise FormatError(f"{producers[name].name!r} and {node.name!r} both give {name!r}")
    for node in nodes:
        for name in *node.inputs, *node.after:
            if name not in producers:
                raise FormatError(f"node {node.name!r} takes {name!r}, which nothing gives")
    return producers


def in_running_order(items: Sequence[T], needs: Callable[[T], Iterable[T]]) -> list[T]:
    """Each after those that it needs, and otherwise as they come."""
    position = {item: index for index, item in enumerate(items)}
    waiting, users = [0] * len(items), defaultdict(list)
    for index, item in enumerate(items):
        for need in needs(item):
            waiting[index] += 1
            users[position[need]].append(index)
    ready, order = [index for index, count in enumerate(waiting) if not count], []
    while ready:
        order.append(items[index := heapq.heappop(ready)])
        for user in users[index]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, user)
    if len(order) < len(items):
        item, path = next(x for x in items if waiting[position[x]]), dict[T, int]()
        while item not in path:
            path[item] = len(path)
            item = next(x for x in needs(item) if waiting[position[x]])
        names = [x.name for x in list(path)[path[item] :]]
        raise FormatError(f"the nodes {names[:8]} form a cycle")
    return order
