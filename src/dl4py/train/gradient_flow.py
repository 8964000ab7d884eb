"""Finds trainable weights that a loss depends on, but that no gradient can reach."""

import math
from collections.abc import Collection, Sequence

from dl4py.compiler.simplify.planner import plan
from dl4py.errors import ConfigurationError
from dl4py.graph import Graph, Node, Value, Variable
from dl4py.graph.walks import ancestry, placeholders
from dl4py.ops.elementwise import Unary
from dl4py.ops.passthrough import StopGradient


def check_gradient_flow(graph: Graph, losses: Sequence[str], idle: Collection[str]) -> None:
    """`idle` are the trainable variables that a step left without a gradient, or with zeros.

    That is no fault where the data did it, as a dead ReLU does, or where the user cut it off.
    """
    feeds = {x.name: x.type for x in placeholders(graph.nodes)}
    function = plan(graph, feeds, losses, training=True, exporting=True)
    results = function.result_values
    reached: set[Value | None] = set(results)
    blockers: dict[Value | None, Node] = {}
    """For each value, the last node on its way to a loss that a gradient does come to."""
    stuck: list[tuple[Variable, Node]] = []
    for node in reversed(ancestry(function.graph, results)):
        if reached.isdisjoint(node.outputs):
            blocker = next(blockers[x] for x in node.outputs if x in blockers)
            if isinstance(node.op, Variable) and node.op.name in idle:
                stuck.append((node.op, blocker))
        else:
            reached.update(_open_inputs(blocker := node))
        blockers |= dict.fromkeys(node.inputs, blocker)
    if stuck:
        (variable, blocker), count = stuck[0], sum(math.prod(x.type.sizes) for x, _ in stuck)
        raise ConfigurationError(
            f"no gradient can reach {count:,} trainable weights, such as {variable.name!r}: it "
            f"ends at {blocker.origin}, which rounds, compares or stops it. Freeze them with "
            "set_feature_extractor or --freeze, or start from the model before any quantisation"
        )


def _open_inputs(node: Node) -> list[Value]:
    """Those that a gradient passes to, or would if the user had not stopped it."""
    op, inputs = node.op, node.inputs
    is_imported_stop = isinstance(op, StopGradient) and node.origin.kind == "node"
    if is_imported_stop or (isinstance(op, Unary) and op.is_piecewise_constant):
        return []
    return [x for x in inputs if x and (x.type.is_float or x.type.is_list)]
