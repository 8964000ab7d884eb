"""Copies of graphs, in which ops may be swapped for others."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import TypeAlias

from dl4py.graph.core import Graph, Node, Placeholder, RandomState, Value
from dl4py.graph.types import Type

Rebuild: TypeAlias = Callable[[Graph, Node, Sequence[Value | None]], Sequence[Value]]
"""Adds to a graph what stands for a node, given what stands for its inputs."""


def same(graph: Graph, node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
    return graph.apply(node.op, *inputs)


def add_copy(graph: Graph, node: Node, rebuild: Rebuild = same) -> None:
    """Adds another graph's node, on the values that have its inputs' names."""
    with graph.scope("~", node.origin):
        inputs = [x and graph[x.name] for x in node.inputs]
        is_state = isinstance(node.op, RandomState)
        outputs = [graph.random_state()] if is_state else rebuild(graph, node, inputs)
    for original, value in zip(node.outputs, outputs, strict=True):
        graph.rename(value, original.name)


def copy_updates(graph: Graph, source: Graph) -> None:
    """Those whose new values the graph has."""
    updates = source.updates.items()
    graph.updates |= {x: graph[new.name] for x, new in updates if new.name in graph.values}


def copied(source: Graph, rebuild: Rebuild = same, nodes: Sequence[Node] | None = None) -> Graph:
    """All of `source`, or these nodes of it, under the same names. Types are inferred again."""
    graph = Graph(reserved=set(source.values))
    for node in source.nodes if nodes is None else nodes:
        add_copy(graph, node, rebuild)
    copy_updates(graph, source)
    return graph


def with_input_types(source: Graph, types: Mapping[str, Type]) -> Graph:
    """A copy in which these placeholders have other types."""
    graph = copy(source)
    for name, type in types.items():
        graph[name].producer.op = Placeholder(type)
    graph.infer_again()
    return graph
