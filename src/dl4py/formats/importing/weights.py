"""Tells a file's weights from its other constants, which it stores alike."""

import re
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from dl4py.formats.importing.formulas import is_fixed_basis, is_mask, is_uniform
from dl4py.formats.importing.scopes import is_generated
from dl4py.formats.importing.sharing import Merging, array_of, by_value, tie_embeddings, untie
from dl4py.graph import Constant, Function, Graph, Node, Placeholder, Value
from dl4py.ops.control import ControlFlow
from dl4py.train.roles import Evidence, Use, uses_of

# What exporters call the zeros of a first state, or the ones of a normalisation without a scale.
_FILLER = re.compile(r"((^|/)(zeros|ones)(_like)?|/Const(ant)?)(_\d+)?(_output_0)?$")


def find_weights(
    graph: Graph, outputs: Sequence[Value], merging: Merging
) -> dict[Value, dict[str, Any]]:
    """The constants that should train, each with its variable's traits. Edits the graph."""
    uses = uses_of(graph, cache(_could_train), outputs)
    _fix_inner_norms(uses)
    if merging != "nothing":
        untie(uses, merging)
    uses = tie_embeddings(uses, graph)
    bias_scopes = {x.weight: _scope(x) for x in uses if x.weight and _own_scope(x)}
    weights: dict[Value, dict[str, Any]] = {}
    for value, own in by_value(uses).items():
        if all(use.role != "statistic" for use in own):
            use = min(own, key=lambda use: use.role != "embedding")
            scope = _scope(use, bias_scopes.get(use, ""))
            value.producer.origin = replace(value.producer.origin, scope=scope)
            weights[value] = {"role": use.role, "scope": scope, "in_batch_norm": use.in_batch_norm}
    _hoist(graph, weights)
    return {x: weights[x] for node in graph.nodes for x in node.outputs if x in weights}


def _could_train(value: Value, evidence: Evidence) -> bool:
    if not isinstance(op := value.producer.op, Constant) or not (array := op.array).size:
        return False
    is_filler = _FILLER.search(value.name) and is_uniform(array) and array.flat[0] in (0, 1)
    return not (is_filler or is_fixed_basis(array) or (evidence != "declared" and is_mask(array)))


def _fix_inner_norms(uses: Sequence[Use]) -> None:
    """A group norm is exported as an instance norm by ones and zeros, then its scale and shift."""
    norms = [(x, x.consumer.op.usage) for x in uses if x.role in ("norm_scale", "norm_shift")]
    scaled = {x.consumer.origin.scope for x, usage in norms if usage.form} - {""}
    for use, usage in norms:
        is_inner = not usage.form and use.consumer.origin.scope in scaled
        value = use.edge.value
        if is_inner and is_generated(value.name) and is_uniform(array_of(value)):
            use.role = "statistic"


def _own_scope(use: Use) -> str:
    return use.edge.value.producer.origin.scope


def _scope(use: Use, of_its_bias: str = "") -> str:
    """What its own name says, or its bias's, or its consumer's.

    A table comes by its consumer, since a tied one may be named after the output layer.
    """
    named, consumer = _own_scope(use) or of_its_bias, use.consumer.origin.scope
    return (consumer or named) if use.role == "embedding" else (named or consumer)


def _hoist(graph: Graph, weights: Container[Value]) -> None:
    """Moves the weights inside branches and loops to this graph. The bodies then take them."""
    nodes = []
    for node in graph.nodes:
        if isinstance(node.op, ControlFlow):
            nodes += _hoisted(graph, node, node.op, weights)
        nodes.append(node)
    graph.nodes = nodes


def _hoisted(graph: Graph, node: Node, op: ControlFlow, weights: Container[Value]) -> list[Node]:
    for body in op.bodies:
        _hoist(body.graph, weights)
    inner = [x for body in op.bodies for x in body.graph.values.values() if x in weights]
    if not inner:
        return []
    node.op = replace(op, bodies=tuple(_taking(body, inner) for body in op.bodies))
    node.inputs += tuple(inner)
    for value in inner:
        value.graph, value.name = graph, graph.free_name(value.name)
        graph.values[value.name] = value
    return [value.producer for value in inner]


def _taking(body: Function, weights: Sequence[Value]) -> Function:
    """The body with a further parameter for each, in place of those that it held."""
    graph, stand_ins = body.graph, dict[Value | None, Value]()
    others, graph.nodes = graph.nodes, []
    for weight in weights:
        [stand_ins[weight]] = graph.apply(Placeholder(weight.type))
        if weight.graph is graph:
            del graph.values[weight.name]
            graph.rename(stand_ins[weight], weight.name)
    for node in others:
        if stand_ins.keys().isdisjoint(node.outputs):
            node.inputs = tuple(stand_ins.get(x, x) for x in node.inputs)
            graph.nodes.append(node)
    return replace(body, parameters=(*body.parameters, *(x.name for x in stand_ins.values())))
