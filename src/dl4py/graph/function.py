"""Closed subgraphs: the bodies of If, While and Scan, and what the planner hands the executor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dl4py.graph.core import Graph, Placeholder, Value
from dl4py.graph.types import Type


@dataclass(frozen=True, eq=False)
class Function:
    """A graph that reads nothing but its parameters."""

    graph: Graph
    parameters: tuple[str, ...]
    results: tuple[str, ...]

    @property
    def parameter_values(self) -> list[Value]:
        return [self.graph[name] for name in self.parameters]

    @property
    def result_values(self) -> list[Value]:
        return [self.graph[name] for name in self.results]

    @property
    def parameter_types(self) -> tuple[Type, ...]:
        return tuple(x.type for x in self.parameter_values)

    @property
    def result_types(self) -> tuple[Type, ...]:
        return tuple(x.type for x in self.result_values)


def trace(
    outer: Graph, builders: Sequence[Callable[..., Sequence[Value]]], types: Sequence[Type]
) -> tuple[list[Function], list[Value]]:
    """Record what each builder does to parameters of `types`.

    Returns the functions, and the outer values that any of them used. Every function takes
    those as further parameters, so that one list of operands serves them all.
    """
    traced = []
    for build in builders:
        body = outer.open_body = Graph(parent=outer)
        try:
            parameters = [body.apply(Placeholder(type))[0] for type in types]
            traced.append((body, parameters, [body.own(value) for value in build(*parameters)]))
        finally:
            outer.open_body = None
    captured = list(dict.fromkeys(value for body, _, _ in traced for value in body.captures))
    functions = []
    for body, parameters, results in traced:
        names = tuple(value.name for value in (*parameters, *map(body.own, captured)))
        functions.append(Function(body, names, tuple(value.name for value in results)))
        body.parent, body.captures = None, {}
    return functions, captured
