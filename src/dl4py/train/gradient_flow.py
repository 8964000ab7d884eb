"""Finds trainable weights that a loss depends on, but that no gradient can reach."""

import math
from collections.abc import Collection, Sequence

from dl4py.errors import ConfigurationError
from dl4py.graph import Graph, Node, Placeholder, Value, Variable
from dl4py.graph.walks import ancestry
from dl4py.ops.elementwise import Unary
from dl4py.ops.passthrough import StopGradient, WithGradientOf
from dl4py.runtime.planner import plan


def check_gradient_flow(graph: Graph, losses: Sequence[str], idle: Collection[str]) -> None:
    """`idle` are the trainable variables that a step left without a gradient, or with zeros.

    That is no fault where the data did it, as a dead ReLU does, or where the user cut it off.
    """
    inputs = (node.outputs[0] for node in graph.nodes if isinstance(node.op, Placeholder))
    function = plan(graph, {x.name: x.type for x in inputs}, losses, training=True, optimize=False)
    results = [function.graph[name] for name in function.results]
    reached: set[Value | None] = set(results)
    cut_on_purpose: set[Value | None] = set()
    blockers: dict[Value | None, Node] = {}
    stuck = {}
    for node in reversed(ancestry(function.graph, results)):
        blocker = next((blockers[x] for x in node.outputs if x in blockers), None)
        if not reached.isdisjoint(node.outputs):
            reached.update(_differentiable_inputs(node))
            blocker = node
        elif isinstance(node.op, Variable) and node.op.name in idle:
            stuck[node.outputs[0]] = node.op, blocker
        if _cuts_on_purpose(node) or not cut_on_purpose.isdisjoint(node.outputs):
            cut_on_purpose.update(node.inputs)
        blockers |= {x: blocker for x in node.inputs if blocker and x not in blockers}
    if found := [pair for value, pair in stuck.items() if value not in cut_on_purpose]:
        [(variable, blocker), *_], count = found, sum(math.prod(x.type.sizes) for x, _ in found)
        raise ConfigurationError(
            f"no gradient can reach {count:,} trainable weights, such as {variable.name!r}: it "
            f"ends at {blocker and blocker.origin}, which rounds, compares or stops it. "
            "Freeze them with set_feature_extractor or --freeze, or start from the model as it "
            "was before any quantisation"
        )


def _differentiable_inputs(node: Node) -> list[Value]:
    op, inputs = node.op, node.inputs
    if isinstance(op, StopGradient) or (isinstance(op, Unary) and op.is_piecewise_constant):
        return []
    inputs = inputs[1:] if isinstance(op, WithGradientOf) else inputs
    return [x for x in inputs if x and (x.type.is_float or x.type.is_list)]


def _cuts_on_purpose(node: Node) -> bool:
    """What an imported file stops, its user may know nothing of."""
    is_imported = node.origin.kind == "node"
    return isinstance(node.op, WithGradientOf) or (
        isinstance(node.op, StopGradient) and not is_imported
    )
