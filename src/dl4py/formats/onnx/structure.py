"""A model's wiring, looked at before any node is built: how large it is, and in what order."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

from dl4py.errors import FormatError
from dl4py.formats.flat_nodes import in_running_order
from dl4py.formats.importing.sizes import Outline, check_inlined
from dl4py.formats.onnx.definitions import domain_of
from dl4py.limits import LOOP_READS

Functions: TypeAlias = Mapping[tuple[str, str, str], FunctionProto]


@dataclass(eq=False)
class _Part:
    proto: GraphProto | FunctionProto


@dataclass(eq=False)
class _Step:
    name: str
    node: NodeProto = field(repr=False)


def bodies(node: NodeProto) -> list[GraphProto]:
    return [x.g for x in node.attribute if x.type == AttributeProto.GRAPH]


def name_of(node: NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def functions_of(model: ModelProto) -> Functions:
    functions: dict[tuple[str, str, str], FunctionProto] = {}
    for x in model.functions:
        if functions.setdefault((domain_of(x), x.name, x.overload), x) != x:
            raise FormatError(f"two functions of the domain {x.domain!r} have the name {x.name!r}")
    return functions


def check_size(graph: GraphProto, functions: Functions) -> None:
    parts = {key: _Part(function) for key, function in functions.items()}

    def calls(nodes: Iterable[NodeProto]) -> Iterator[tuple[_Part, int]]:
        for node in nodes:
            if called := parts.get((domain_of(node), node.op_type, node.overload)):
                yield called, 1
            for body in bodies(node):
                yield _Part(body), LOOP_READS if node.op_type in ("Loop", "Scan") else 1

    def outline(part: _Part) -> Outline[_Part]:
        size = part.proto.ByteSize() if isinstance(part.proto, FunctionProto) else 0
        return Outline(len(part.proto.node), calls(part.proto.node), size)

    check_inlined(_Part(graph), outline, "subgraphs and functions")


def in_order(graph: GraphProto) -> list[NodeProto]:
    """The standard wants the nodes sorted. ONNX Runtime does not, so tools that edit may not."""
    steps, given = [_Step(name_of(node), node) for node in graph.node], _given(graph)
    makers = {x: step for step in reversed(steps) for x in step.node.output if x and x not in given}
    needs = {step: [makers[x] for x in reads(step.node) if x in makers] for step in steps}
    return [step.node for step in in_running_order(steps, needs.__getitem__)]


def _given(graph: GraphProto) -> set[str]:
    sparse = (x.values for x in graph.sparse_initializer)
    return {x.name for x in (*graph.input, *graph.initializer, *sparse)}


def reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    yield from captures(node)


def captures(node: NodeProto) -> Iterator[str]:
    """The names that its bodies take from outside."""
    for body in bodies(node):
        own = _given(body)
        for inner in body.node:
            yield from (name for name in reads(inner) if name and name not in own)
            own.update(inner.output)
        yield from (x.name for x in body.output if x.name not in own)
