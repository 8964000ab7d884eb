"""A network as a table, and as a diagram."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dl4py.display.tables import summary_table
from dl4py.graph.types import format_shape
from dl4py.nn.assembly import Assembly
from dl4py.nn.layer import Layer, Wrapper, unwrapped

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def summary(assembly: Assembly) -> str:
    configuration, counts = assembly.configuration, Counter[str]()
    for parameter in assembly.parameters:
        counts[parameter.vertex] += parameter.size

    def shape(name: str) -> str:
        return format_shape(assembly.graph[name].shape)

    rows = []
    for name, type in configuration.inputs.items():
        rows.append((name, f"input {type.format or ''}", shape(name), "", ""))
    for name, vertex in configuration.vertices.items():
        count = f"{counts[name]:,}" if counts[name] else ""
        rows.append((name, _kind(vertex.layer), shape(name), count, ", ".join(vertex.inputs)))
    trainable = sum(parameter.size for parameter in assembly.parameters if parameter.trainable)
    totals = f"Parameters: {counts.total():,} ({trainable:,} trainable), {configuration.dtype}"
    notes = totals, f"Outputs: {', '.join(configuration.outputs)}"
    return summary_table(("Name", "Type", "Output shape", "Parameters", "Inputs"), rows, notes)


def _kind(layer: Layer) -> str:
    name = type(layer).__name__
    return f"{name}({_kind(layer.layer)})" if isinstance(layer, Wrapper) else name


def plot(assembly: Assembly, outputs: Sequence[str]) -> "Figure":
    from dl4py.display.diagram import Box, diagram

    configuration = assembly.configuration
    roles = {parameter.vertex: "frozen" for parameter in assembly.parameters}
    roles |= {x.vertex: "trainable" for x in assembly.parameters if x.trainable}
    boxes = [Box(name, _shape(assembly, name), (), "input") for name in configuration.inputs]
    for name, vertex in configuration.vertices.items():
        kind = type(unwrapped(vertex.layer)).__name__.removesuffix("Layer")
        details = f"{kind}  {_shape(assembly, name)}"
        boxes.append(Box(name, details, vertex.inputs, roles.get(name, "")))
    return diagram(boxes, outputs)


def _shape(assembly: Assembly, name: str) -> str:
    """Of one example."""
    return "×".join(str(x) if isinstance(x, int) else "?" for x in assembly.graph[name].shape[1:])
