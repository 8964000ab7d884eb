"""From a lowered graph to ONNX's protocol buffers."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import AttributeProto, GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from dl4py.compiler.simplify.planner import needed_nodes
from dl4py.errors import UnsupportedError
from dl4py.formats.onnx.element_types import CODES
from dl4py.formats.onnx.module_paths import SCOPE
from dl4py.formats.onnx.writing.lowering import Stored
from dl4py.formats.onnx.writing.native import NODE_NAME, Native, Refused, Subgraph
from dl4py.graph import Constant, Graph, Node, Type, Value
from dl4py.graph.types import LIST_OF


class Encoder:
    """Names are unique in the whole file, and all constants belong to the main graph."""

    def __init__(self, taken: set[str]) -> None:
        """`taken` are the names that the file has so far. New ones are added to it."""
        self.arrays: dict[str, NDArray[Any]] = {}
        """The initializers, left for the caller to store."""
        self._rounded: dict[str, set[str]] = defaultdict(set)
        self._refusals: dict[str, list[str]] = defaultdict(list)
        self._names: dict[Value, str] = {}
        self._constants: dict[object, str] = {}
        self._taken = taken
        self._counts: Counter[str] = Counter()

    def main(
        self, graph: Graph, inputs: Mapping[str, Value], outputs: Mapping[str, Value]
    ) -> GraphProto:
        """Inputs that no output needs are left out."""
        self._taken |= {*inputs, *outputs}
        self._names = {value: name for name, value in inputs.items()}
        nodes = self._nodes(graph, outputs)
        if self._refusals:
            lines = (
                f"\n  {reason}: {len(places)}×" + (f", as in {places[0]}" if places[0] else "")
                for reason, places in self._refusals.items()
            )
            raise UnsupportedError(f"these ops cannot be written as ONNX:{''.join(lines)}")
        used = {x for node in needed_nodes(graph, [*outputs.values()]) for x in node.outputs}
        inputs = {name: x for name, x in inputs.items() if x in used}
        for name, x in (*inputs.items(), *outputs.items()):
            _check_declarable(name, x.type)
        return helper.make_graph(
            nodes,
            "main",
            [_info(name, x.type) for name, x in inputs.items()],
            [_info(name, x.type) for name, x in outputs.items()],
        )

    def remarks(self) -> list[str]:
        lacking = [f"{dtype} {', '.join(sorted(ops))}" for dtype, ops in self._rounded.items()]
        consequence = "so the file computes that in a less exact float type, between casts"
        return [f"ONNX Runtime has no {' or '.join(lacking)}, {consequence}"] if lacking else []

    def _subgraph(self, body: Subgraph) -> GraphProto:
        self._names.update((x, self._fresh("parameter")) for x in body.parameters)
        self._names.update((x, self._name(outer)) for outer, x in body.captures.items())
        results = {self._fresh("result"): x for x in body.results}
        return helper.make_graph(
            self._nodes(body.graph, results),
            self._fresh("body"),
            [_info(self._names[x], _without_symbols(x.type)) for x in body.parameters],
            [_info(name, _without_symbols(x.type)) for name, x in results.items()],
        )

    def _nodes(self, graph: Graph, results: Mapping[str, Value]) -> list[NodeProto]:
        for name, x in results.items():
            if isinstance(x.producer.op, Native):
                self._names.setdefault(x, name)
        needed = needed_nodes(graph, [*results.values()])
        for node in needed:
            if isinstance(node.op, Refused):
                self._refusals[node.op.reason].append(str(node.origin))
                self._names.update(dict.fromkeys(node.outputs, ""))
        nodes = [self._node(x, x.op) for x in needed if isinstance(x.op, Native)]
        aliases = {name: self._name(x) for name, x in results.items() if self._name(x) != name}
        return nodes + [helper.make_node("Identity", [x], [name]) for name, x in aliases.items()]

    def _node(self, node: Node, op: Native) -> NodeProto:
        for x in node.outputs:
            self._names[x] = self._names.get(x) or self._fresh(op.op_type)
        if op.rounded_from:
            self._rounded[op.rounded_from].add(op.op_type)
        inputs = [self._name(x) if x else "" for x in node.inputs[: op.input_count]]
        outputs = [self._names[x] for x in node.outputs]
        attributes = dict(op.attributes)
        name = f"{outputs[0]}: {attributes.pop(NODE_NAME, '')}".removesuffix(": ")
        proto = helper.make_node(op.op_type, inputs, outputs, name, str(node.origin))
        if node.origin.scope:
            proto.metadata_props.add(key=SCOPE, value=node.origin.scope)
        proto.attribute.extend(self._attribute(*item) for item in attributes.items())
        return proto

    def _attribute(self, name: str, value: Any) -> AttributeProto:
        match value:
            case Subgraph():
                value = self._subgraph(value)
            case np.ndarray():
                value = numpy_helper.from_array(value)
            case []:
                return helper.make_attribute(name, value, attr_type=AttributeProto.INTS)
        return helper.make_attribute(name, value)

    def _name(self, x: Value) -> str:
        if x not in self._names and isinstance(op := x.producer.op, Constant):
            self._names[x] = self._stored(
                op.name if isinstance(op, Stored) else "constant", op.array
            )
        return self._names[x]

    def _stored(self, stem: str, array: NDArray[Any]) -> str:
        """What several branches use is stored once. Equal variables stay apart by their names."""
        array = np.asarray(array, order="C")
        key = (
            stem,
            array.dtype,
            array.shape,
            hashlib.sha256(array.ravel().view("uint8").data).digest(),
        )
        if key not in self._constants:
            self._constants[key] = self._fresh(stem)
            self.arrays[self._constants[key]] = array
        return self._constants[key]

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def _check_declarable(name: str, type: Type) -> None:
    if type.is_list:
        raise UnsupportedError(f"{name!r} is a list. Only tensors can be inputs and outputs")
    if type.dims is None:
        raise UnsupportedError(
            f"ONNX needs the rank of every input and output, but that of {name!r} is unknown. "
            "State the inputs' shapes, as with load(..., input_shapes={...})"
        )


def _info(name: str, type: Type) -> ValueInfoProto:
    if type.is_list:
        return helper.make_tensor_sequence_value_info(
            name, CODES[type.dtype.removeprefix(LIST_OF)], None
        )
    return helper.make_tensor_value_info(name, CODES[type.dtype], type.dims)


def _without_symbols(type: Type) -> Type:
    return Type(
        type.dtype, type.dims and tuple(x if isinstance(x, int) else None for x in type.dims)
    )
