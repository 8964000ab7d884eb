"""What a node is, whichever framework it came from: the traits and usage of its core ops."""

from collections.abc import Container, Sequence
from contextlib import suppress
from typing import NamedTuple

from dl4py.errors import Dl4pyError
from dl4py.graph.core import Graph, Node, Op, Value
from dl4py.graph.macro import Macro, stand_in
from dl4py.graph.traits import Trait
from dl4py.graph.types import UnknownRank
from dl4py.graph.usage import Form
from dl4py.graph.walks import ancestry, descendants


class Expansion(NamedTuple):
    inputs: Sequence[Value | None]
    nodes: Sequence[Node]
    """Those that compute the first output from the `inputs`. The last one gives it."""


def expanded(graph: Graph, node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
    """Adds a macro as core ops. Where too little is known for that, it adds the node as it is."""
    with suppress(UnknownRank, Dl4pyError):
        if isinstance(node.op, Macro) and any(inputs):
            return node.op.expand(*inputs)
    return graph.repeat(node, inputs)


def expansion_of(node: Node) -> Expansion:
    graph = Graph()
    inputs = [x and stand_in(x, graph) for x in node.inputs]
    nodes = ancestry(graph, expanded(graph, node, inputs)[:1])
    return Expansion(inputs, [x for x in nodes if x.outputs[0] not in inputs])


def _float_ops(node: Node) -> list[Op]:
    """Without the arithmetic on shapes."""
    return [x.op for x in expansion_of(node).nodes if x.inputs and x.outputs[0].type.is_float]


def has_trait(node: Node, trait: Trait) -> bool:
    return any(trait in op.traits for op in _float_ops(node))


def has_kernel(node: Node) -> bool:
    """Whether it is a convolution or a matmul."""
    return any(
        Trait.MATMUL in op.traits or "weight" in op.usage.roles.values() for op in _float_ops(node)
    )


def is_weighted(node: Node, fed: Container[Value | None]) -> bool:
    """Whether it is a convolution or a matmul of the data with stored floats."""
    return any(x and x not in fed and x.type.is_float for x in node.inputs) and has_kernel(node)


def form_of(node: Node) -> Form | None:
    """A macro that declares none has that of its one op which does more than rearrange."""
    if node.op.usage.form or not isinstance(node.op, Macro):
        return node.op.usage.form
    forms = [op.usage.form for op in _float_ops(node) if op.usage.form != "rearrange"]
    return None if forms[1:] else forms[0] if forms else "rearrange"


def is_reshape(node: Node) -> bool:
    """Whether it gives its first input the sizes in its second or, as ND4J's may, in `sizes`."""
    if len(node.inputs) > 2 or not node.inputs or form_of(node) != "rearrange":
        return False
    (_, *rest), nodes = expansion_of(node)
    given = descendants(nodes, (x for x in rest if x and not x.type.is_float))
    shapes = [y for x in nodes if Trait.KEEPS_ORDER in x.op.traits for y in x.inputs[1:]]
    return not given.isdisjoint(shapes) or bool(shapes and node.op.arguments.get("sizes"))
