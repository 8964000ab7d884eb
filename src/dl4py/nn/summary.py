"""A network as a table."""

from collections import Counter

from dl4py.graph.types import format_shape
from dl4py.nn.assembly import Assembly
from dl4py.nn.layer import Layer, Wrapper
from dl4py.display.tables import summary_table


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
