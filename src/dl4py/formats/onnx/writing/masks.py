"""A network's feature masks, as inputs that may be left out.

Such an input has an empty default, and an If picks the network's graph for the masks that are
given. So the results are the network's own either way, and a run without masks pays nothing.
The If ends where the masks do, which leaves a classifier's head in plain sight.
"""

from collections.abc import Collection, Sequence

from dl4py.compiler.simplify.planner import needed_nodes
from dl4py.errors import Dl4pyError
from dl4py.graph import Graph
from dl4py.graph.walks import placeholders
from dl4py.nn.assembly import Assembly, mask_name
from dl4py.nn.layer import unwrapped
from dl4py.nn.network import Network
from dl4py.samediff.batches import placeholders_of

MAX_MASKS = 3  # each doubles the number of branches


def masked_graph(network: Network, inputs: Collection[str]) -> Graph:
    return Assembly(network._configuration, dict.fromkeys(inputs, 2)).graph


def maskable_inputs(network: Network, outputs: Sequence[str]) -> list[str]:
    """The sequences whose masks can change these outputs."""
    return [x for x in network.inputs if _is_sequence(network, x) and _reaches(network, x, outputs)]


def last_masked(network: Network, inputs: Collection[str], outputs: Sequence[str]) -> list[str]:
    """Values from which the outputs follow without masks: pooled sequences, what a head for
    each step takes, or else outputs.
    """
    graph = masked_graph(network, inputs)
    masks = {graph[mask_name(x)] for x in inputs}
    vertices = network._configuration.vertices
    heads = (vertices[x] for x in outputs if x in vertices and graph[x].rank == 3)
    before_heads = {x for head in heads for x in head.inputs}
    ends = [
        graph[name]
        for name, vertex in vertices.items()
        if name in before_heads
        or (graph[name].rank == 2 and any(graph[x].rank > 2 for x in vertex.inputs))
    ]
    last: dict[str, None] = {}
    for output in outputs:
        nodes = needed_nodes(graph, [graph[output]], ends)
        if masks.isdisjoint(placeholders(nodes)):
            read = {graph[output], *(x for node in nodes for x in node.inputs)}
            last |= dict.fromkeys(x.name for x in ends if x in read)
        else:
            last[output] = None
    return [*last]


def _is_sequence(network: Network, name: str) -> bool:
    configuration, types = network._configuration, network._assembly.types
    return configuration.inputs[name].rank == 3 or any(
        name in vertex.inputs
        and unwrapped(vertex.layer).takes_integers
        and types[key].output.rank == 3
        for key, vertex in configuration.vertices.items()
    )


def _reaches(network: Network, name: str, outputs: Sequence[str]) -> bool:
    try:
        return mask_name(name) in placeholders_of(masked_graph(network, [name]), outputs)
    except Dl4pyError:
        return False  # the network itself takes no mask there
