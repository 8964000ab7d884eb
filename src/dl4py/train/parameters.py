"""What a model's graph says of its stored variables."""

import re
from collections.abc import Container, Iterable
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from dl4py.graph import Graph, Role, Variable
from dl4py.graph.scopes import enclosing, is_within
from dl4py.graph.walks import fed_values, stored_history
from dl4py.train.roles import uses_of_variables

_BLOCK = re.compile(r"(.*?(?:^|[./])\d+(?:[./]\d+)*(?=[./]|$))|(.*?block_?\d+[a-z]?)")
"""As in "encoder.layer.3", "blocks.2.1", and Keras's "block5c" and "conv2_block1"."""


class Parameter(NamedTuple):
    name: str
    role: Role
    scope: str
    trainable: bool
    in_batch_norm: bool
    rank: int

    def is_in(self, scope: str) -> bool:
        """Its own name counts as a scope too."""
        return is_within(self.scope, scope) or is_within(self.name, scope)


def parameters_of(graph: Graph, trainable: Container[str]) -> list[Parameter]:
    """In the order of their first use. A role that nobody gave is told by use, or else by rank."""
    fed = fed_values(graph)  # a file may have them long before the data meets them
    met = stored_history((y for x in graph.nodes if x.outputs[0] in fed for y in x.inputs), fed)
    ops = (node.op for node in (*(x.producer for x in met), *graph.nodes))
    variables = {op.name: op for op in ops if isinstance(op, Variable)}
    if not all(x.role for x in variables.values()):
        for name, use in uses_of_variables(graph).items():
            if not (op := variables[name]).role:
                variables[name] = replace(op, role=use.role, in_batch_norm=use.in_batch_norm)

    def role(x: Variable) -> Role:
        if x.name in graph.updates:
            return "statistic"
        return x.role or ("weight" if x.type.rank > 1 else "bias")

    return [
        Parameter(
            name,
            role(x),
            x.scope or enclosing(name),
            name in trainable,
            x.in_batch_norm,
            x.type.rank,
        )
        for name, x in variables.items()
    ]


def depths(parameters: Iterable[Parameter]) -> dict[str, int]:
    """For each parameter, how many blocks lie above it.

    What comes before the first block counts as one more, and so does what comes after the last.
    In a model whose scopes show no blocks, each scope is one.
    """
    scopes, scope = {}, ""
    for parameter in parameters:  # a bias without a scope goes with the weight before it
        is_loose = parameter.role == "bias" and parameter.scope == parameter.name
        scopes[parameter.name] = scope = scope if is_loose and scope else parameter.scope
    blocks = {name: (found := _BLOCK.match(x)) and found[0] for name, x in scopes.items()}
    groups = [(key, [*names]) for key, names in groupby(blocks, blocks.get)]
    # A bare number is only what a layer without a name is called.
    if not any(blocks[name] and not x.isdigit() for name, x in scopes.items()):
        groups = [(key, [*names]) for key, names in groupby(scopes, scopes.get)]
    places: dict[object, int] = {}
    found_places: dict[str, int] = {}
    place = 0
    for number, (block, names) in enumerate(groups):
        if block or number in (0, len(groups) - 1):  # what lies between two joins the earlier
            place = places.setdefault(block or number, len(places))
        found_places |= dict.fromkeys(names, place)
    return {name: len(places) - 1 - place for name, place in found_places.items()}
