"""A SameDiff as a table, and as a diagram."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from dl4py.display.tables import summary_table
from dl4py.graph import Graph, Variable
from dl4py.graph.walks import descendants
from dl4py.samediff.variable import SDVariable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SMALL = 30


def summary(
    variables: Mapping[str, SDVariable], outputs: Sequence[str], losses: Sequence[str]
) -> str:
    rows, trainable = [], 0
    for name, variable in variables.items():
        type, node = variable._value.type, variable._value.producer
        count = math.prod(type.sizes) if variable.kind == "variable" else 0
        trainable += count
        inputs = ", ".join(x.name for x in node.inputs if x and x.type.is_tensor)
        source = node.op.label if variable.kind == "array" else variable.kind
        rows.append((name, source, str(type), f"{count:,}" if count else "", inputs))
    notes = [f"Parameters: {trainable:,} trainable", f"Outputs: {', '.join(outputs)}"]
    if losses:
        notes.append(f"Loss: {', '.join(losses)}")
    return summary_table(("Name", "Made by", "Type", "Parameters", "Inputs"), rows, notes)


def plot(graph: Graph, variables: Mapping[str, SDVariable], outputs: Sequence[str]) -> "Figure":
    """Unless the graph is small, what does not depend on an input only colours the op it feeds."""
    from dl4py.display.diagram import Box, diagram

    inputs = [x._value for x in variables.values() if x.kind == "placeholder"]
    trainable = descendants(
        graph.nodes, (x._value for x in variables.values() if x.kind == "variable")
    )
    stored = descendants(
        graph.nodes, (x.outputs[0] for x in graph.nodes if isinstance(x.op, Variable))
    )
    shown = {x._value for x in variables.values()}
    if inputs and len(shown) > _SMALL:
        shown &= descendants(graph.nodes, inputs) | {graph[name] for name in outputs}
    boxes = []
    for node in graph.nodes:
        own = {x for x in node.inputs if x not in shown} if node.inputs else set(node.outputs)
        role = "trainable" if own & trainable else "frozen" if own & stored else ""
        sources = [x.name for x in node.inputs if x and x in shown]
        for value in filter(shown.__contains__, node.outputs):
            kind = variables[value.name].kind
            details = f"{node.op.label if kind == 'array' else kind}  {value.type}"
            boxes.append(Box(value.name, details, sources, "input" if value in inputs else role))
    return diagram(boxes, outputs)
