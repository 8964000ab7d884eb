"""A GraphDef's nodes and functions as plain data, with one way to name a tensor."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dl4py.errors import FormatError, UnsupportedError
from dl4py.formats.importing.rules import Rules
from dl4py.formats.parsing import reading
from dl4py.formats.tensorflow import protos
from dl4py.formats.tensorflow.output_names import OUTPUT_NAMES

ARGUMENT = "_Arg"
_PRINTS_FROM = {"Assert": 1, "Print": 1, "PrintV2": 0}  # the first input that is only shown
_ARRAY_WRITES = ("TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySplitV3")
_LEFTOVER = "unused_control_flow_input"
_OPAQUE = ("DT_RESOURCE", "DT_VARIANT")  # the types of lists
_LAST_WITH_VAGUE_SHAPES = 21  # up to this version, a placeholder's shape [] stands for any


class Tensor(NamedTuple):
    node: str
    position: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.position}" if self.position else self.node


@dataclass(eq=False)
class Node:
    name: str
    op: str
    inputs: list[Tensor] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    """The nodes that are its control dependencies."""
    attributes: dict[str, Any] = field(default_factory=dict)
    function: str = ""
    """The name of the one that holds it."""
    problems: list[str] = field(default_factory=list)
    """Why it is refused, each to follow the name of the op."""
    has_text: bool = False
    has_one_output: bool = False
    """It is taken to have, since a function takes an output by a name whose place is unknown."""


@dataclass(eq=False)
class Body:
    """The graph's top level, or a function."""

    nodes: dict[str, Node]
    results: Sequence[Tensor] = ()
    effects: Sequence[str] = ()
    """The nodes that a function runs though no result needs them."""
    ends: Sequence[str] = ()
    """The nodes that no other takes or waits for."""

    @property
    def arguments(self) -> list[str]:
        return [name for name, node in self.nodes.items() if node.op == ARGUMENT]


def parse(graph: Any, rules: Rules) -> tuple[Body, dict[str, Body]]:
    """The top level, and the functions by name."""
    nodes = _nodes(graph.node, rules)
    for proto, node in zip(graph.node, nodes.values(), strict=True):
        node.inputs = [_in_graph(node, x) for x in proto.input if not x.startswith("^")]
        is_vague = node.op == "Placeholder" and graph.versions.producer <= _LAST_WITH_VAGUE_SHAPES
        if is_vague and node.attributes.get("shape") == ():
            node.attributes["shape"] = None
    outputs = OUTPUT_NAMES | {
        x.signature.name: [y.name for y in x.signature.output_arg] for x in graph.library.function
    }
    functions = {}
    for function in graph.library.function:
        with reading(f"function {function.signature.name!r}"):
            functions[function.signature.name] = _function(function, rules, outputs)
    return _finished(Body(nodes)), functions


def _in_graph(node: Node, reference: str) -> Tensor:
    name, colon, position = reference.partition(":")
    if colon and not (position.isdecimal() and len(position) < 10):
        raise FormatError(f"node {node.name!r} takes {reference!r}, which is no tensor's name")
    return Tensor(name, int(position or 0))


def _function(proto: Any, rules: Rules, output_names: Mapping[str, Sequence[str]]) -> Body:
    signature = proto.signature
    # An argument may have the name of a node, from which the lack of a colon tells it.
    arguments = {x.name: Node(f"{x.name}#", ARGUMENT) for x in signature.input_arg}
    nodes = _nodes(proto.node_def, rules)

    def tensor(reference: str) -> Tensor:
        if reference in arguments:
            return Tensor(arguments[reference].name)
        name, *place = reference.split(":")
        if name not in nodes or len(place) != 2:
            raise FormatError(f"it takes {reference!r}, which nothing gives")
        if (op := nodes[name].op) not in output_names:
            nodes[name].has_one_output = True
            return Tensor(name, int(place[1]))
        if place[0] not in output_names[op]:
            raise FormatError(f"it takes {reference!r}, but {op} gives {output_names[op]}")
        return Tensor(name, output_names[op].index(place[0]) + int(place[1]))

    for definition, node in zip(proto.node_def, nodes.values(), strict=True):
        node.function = signature.name
        node.inputs = [tensor(x) for x in definition.input if not x.startswith("^")]
        node.after = [x for x in node.after if x in nodes or x not in arguments]
    results = [tensor(proto.ret.get(x.name, x.name)) for x in signature.output_arg]
    everything = {node.name: node for node in arguments.values()} | nodes
    return _finished(Body(everything, results, sorted(proto.control_ret.values())))


def _nodes(definitions: Iterable[Any], rules: Rules) -> dict[str, Node]:
    """Still without their inputs."""
    nodes: dict[str, Node] = {}
    for proto in definitions:
        name = proto.name
        if not name or not proto.op or ":" in name or name.startswith("~"):
            raise FormatError(f"expected a node's name and op, found {name!r} and {proto.op!r}")
        if name in nodes:
            raise FormatError(f"two nodes are named {name!r}")
        after = [x[1:] for x in proto.input if x.startswith("^")]
        node = nodes[name] = Node(name, proto.op, after=after)
        with reading(f"node {name!r} ({node.op})"):
            _add_attributes(node, proto.attr, rules)
    return nodes


def _add_attributes(node: Node, attributes: Mapping[str, Any], rules: Rules) -> None:
    """Without those that only repeat the inputs' types and number, unless the rule asks."""
    keywords = rule.keywords if (rule := rules.by_type.get(node.op)) else {}
    for key, value in sorted(attributes.items()):
        if key.startswith("_"):
            continue
        types = protos.dtypes(value)
        may_be_list = node.op not in ("Const", "Placeholder") and key != "element_dtype"
        strange = [x for x in types if x.startswith("DT_") and not (may_be_list and x in _OPAQUE)]
        node.has_text |= "DT_STRING" in strange or node.op in ("AsString", "StringFormat")
        if node.op not in _PRINTS_FROM:
            node.problems += [f"of the type {name}" for name in strange]
        if key in keywords or not (key == "N" or (types and key[:1] in "RSTU")):
            try:
                node.attributes[key] = protos.attribute(value)
            except UnsupportedError as error:
                node.problems.append(str(error))
    node.problems = list(dict.fromkeys(node.problems))


def _finished(body: Body) -> Body:
    for node in body.nodes.values():
        for name in *(x.node for x in node.inputs), *node.after:
            if name not in body.nodes:
                raise FormatError(f"node {node.name!r} takes {name!r}, which nothing gives")
    taken = {x.node for node in body.nodes.values() for x in node.inputs}
    taken.update(x.node for x in body.results)
    awaited = {name for node in body.nodes.values() for name in node.after}
    for name in awaited - taken:
        if body.nodes[name].op in _ARRAY_WRITES:
            body.nodes[name].problems.append("that is awaited without its flow")
    body.ends = [name for name in body.nodes if name not in taken and name not in awaited]
    for node in (body.nodes[name] for name in body.ends):
        # Freezing leaves placeholders that only reserved a name, and Asserts leave spare text.
        if node.name.startswith(_LEFTOVER) or (node.op == "Const" and node.has_text):
            body.nodes[node.name] = Node(node.name, "NoOp")
    _drop_messages(body)
    return body


def _drop_messages(body: Body) -> None:
    """Take away the text that is only printed. An Assert keeps what is constant of its own."""
    nodes, shown = body.nodes, list[Tensor]()
    for node in nodes.values():
        if (start := _PRINTS_FROM.get(node.op)) is not None:
            shown += (data := node.inputs[start:])
            del node.inputs[start:]
            if node.op == "Assert":
                texts = (nodes[x.node].attributes.get("value") for x in data)
                node.attributes["message"] = " ".join(x for x in texts if isinstance(x, str))
    users = Counter(x.node for node in nodes.values() for x in node.inputs)
    users.update(x.node for x in body.results)
    while shown:
        node = nodes[shown.pop().node]
        if node.has_text and not users[node.name]:
            shown += node.inputs
            users.subtract(x.node for x in node.inputs)
            nodes[node.name] = Node(node.name, "NoOp", after=node.after)
