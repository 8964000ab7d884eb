"""Makes a graph's frozen parts run as in inference, in a way that unfreezing can undo."""

from collections.abc import Container
from copy import copy
from dataclasses import dataclass

from dl4py import ops
from dl4py.graph import Graph, Variable
from dl4py.ops.control import ByMode


@dataclass(frozen=True)
class Suspended(ByMode):
    """Nothing reads it. Its first input is what its second would be in training, if not frozen."""


def suspend(graph: Graph, frozen: Container[str]) -> None:
    """Ends the training mode of these tensors, and the updates of these statistics."""
    for node in [x for x in graph.nodes if isinstance(x.op, ByMode)]:
        if node.outputs[0].name in frozen:
            Suspended()(node.inputs[0], node.outputs[0])
            node.op, node.inputs = ops.identity, node.inputs[1:]
    for name, new in [*graph.updates.items()]:
        if name in frozen or new.name in frozen:
            Suspended()(graph.updates.pop(name), graph[name])


def resumed(source: Graph) -> tuple[Graph, set[str]]:
    """A copy in which nothing is suspended, and the names of what was."""
    graph, names = copy(source), set()
    for node in [x for x in graph.nodes if isinstance(x.op, Suspended)]:
        training, frozen = filter(None, node.inputs)
        if isinstance((producer := frozen.producer).op, Variable):
            graph.updates[frozen.name] = training
        else:
            producer.op, producer.inputs = ByMode(), (training, *producer.inputs)
        names.add(frozen.name)
        graph.nodes.remove(node)
        del graph.values[node.outputs[0].name]
    return graph, names
