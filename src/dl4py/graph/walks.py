"""What a value comes from, and what comes from it."""

from collections.abc import Container, Iterable

from dl4py.graph.core import Graph, Node, Placeholder, Value


def descendants(nodes: Iterable[Node], sources: Iterable[Value]) -> set[Value | None]:
    """The `sources`, and all that these nodes compute from them."""
    found: set[Value | None] = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def placeholders(nodes: Iterable[Node]) -> list[Value]:
    return [node.outputs[0] for node in nodes if isinstance(node.op, Placeholder)]


def fed_values(graph: Graph) -> set[Value | None]:
    """The placeholders, and all that depends on them."""
    return descendants(graph.nodes, placeholders(graph.nodes))


def stored_history(values: Iterable[Value | None], fed: Container[Value | None]) -> list[Value]:
    """Those that the data has no part in, and what they are made from. The first comes first."""
    found, pending = dict[Value, None](), [*values][::-1]
    while pending:
        if (x := pending.pop()) and x not in fed and x not in found:
            found[x] = None
            pending += x.producer.inputs[::-1]
    return [*found]


def stored_inputs(values: Iterable[Value | None], fed: Container[Value | None]) -> list[Value]:
    """The arrays that these values are made from without the data, by whatever detour."""
    stored = (x for x in stored_history(values, fed) if not x.producer.inputs)
    return [x for x in stored if x.type.is_tensor]


def past_identities(value: Value) -> Value:
    while value.producer.op.label.lower() == "identity" and (source := value.producer.inputs[0]):
        value = source
    return value


def ancestry(graph: Graph, values: Iterable[Value]) -> list[Node]:
    """The nodes that these values come from, in training or in inference, in order."""
    wanted: set[Value | None] = set(values)
    nodes = []
    for node in reversed(graph.nodes):
        if not wanted.isdisjoint(node.outputs):
            nodes.append(node)
            wanted.update(node.inputs)
    return nodes[::-1]
