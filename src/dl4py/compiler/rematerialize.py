"""Computes a cheap value again in the backward pass, where that saves keeping it."""

import math
from collections.abc import Sequence

from dl4py.compiler.autograd import Pullback
from dl4py.compiler.native import is_float32
from dl4py.graph import Node, Value
from dl4py.graph.walks import ancestry
from dl4py.ops.elementwise import Unary
from dl4py.ops.layer_norm import LayerNorm

LEAST_ELEMENTS = 1 << 18


def rematerialize(forward_results: Sequence[Value], gradients: Sequence[Value]) -> None:
    """In place, for an activation or a layer norm whose input the backward pass reads anyway.

    In a transformer those are a third of all that is kept, and only weight gradients read them.
    """
    graph = forward_results[0].graph
    forward = set(ancestry(graph, forward_results))
    nodes = ancestry(graph, [*forward_results, *gradients])
    kept = {x for node in nodes if node not in forward for x in node.inputs}
    cheap = {x.outputs[0] for x in forward if _is_cheap(x) and x.inputs[0] in kept}
    taped = {x for node in nodes if isinstance(node.op, Pullback) for x in node.inputs}
    cheap = {y for y in cheap - {*forward_results, *taped} if y.producer.inputs[0] not in cheap}
    again: dict[Value | None, Value] = {}
    graph.nodes = []
    for node in nodes:
        if node not in forward:
            for y in node.inputs:
                if y and y in cheap and y not in again:
                    [again[y]] = graph.repeat(y.producer, y.producer.inputs)
            node.inputs = tuple(again.get(x, x) for x in node.inputs)
        graph.nodes.append(node)


def _is_cheap(node: Node) -> bool:
    if not isinstance(node.op, Unary | LayerNorm) or not is_float32(node) or not node.op.has_vjp():
        return False
    return math.prod(node.outputs[0].type.sizes) >= LEAST_ELEMENTS
