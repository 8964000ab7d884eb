"""From a frozen GraphDef to a SameDiff."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from dl4py import limits
from dl4py.errors import Dl4pyError, FormatError
from dl4py.formats import frames
from dl4py.formats.flat_nodes import FlatNode
from dl4py.formats.importing.importer import Importer, Refused
from dl4py.formats.importing.rules import Imported
from dl4py.formats.importing.scopes import scope_of_node, scope_of_tensor
from dl4py.formats.tensorflow import files, nodes, protos, sizes
from dl4py.formats.tensorflow.dataflow import KINDS
from dl4py.formats.tensorflow.functions import CALL
from dl4py.formats.tensorflow.nodes import ARGUMENT, Body, Node, Tensor
from dl4py.formats.tensorflow.survey import WITHOUT_RESULT, Survey
from dl4py.graph import Graph, Origin, Placeholder, Type, Value
from dl4py.ops.requiring import After
from dl4py.samediff import SameDiff

_REFUSED = Type("refused", None)
"""Of what stands for the outputs of a refused node, so that the others can still be tried."""
_TAKE_LISTS = ("TensorList", "TensorArray", "Identity", "StopGradient")


def read(path: Path, device: str) -> SameDiff:
    importer = Importer("tensorflow", device)
    try:
        outputs = _add_graph(importer, path)
    except RecursionError:
        raise FormatError("its functions, loops or branches are nested too deeply") from None
    return importer.finish(outputs)


def _add_graph(importer: Importer, path: Path) -> list[str]:
    """Returns the names of the outputs."""
    sizes.check_size(graph_def := files.graph_def(path))
    top, library = nodes.parse(graph_def, importer.rules)
    del graph_def  # its tensors have been copied
    survey = Survey(importer, library)
    try:
        survey.visit(top)
        _Scope(importer, survey, top, "").build([])
    except limits.LimitExceeded:
        raise
    except Dl4pyError:
        if not survey.refused:  # or else it may only follow from a refusal
            raise
    return [*_outputs(top, importer.graph)]


def _outputs(top: Body, graph: Graph) -> Iterator[str]:
    """What the nodes give of which nothing is taken, so not a batch norm's spare outputs."""
    for name in top.ends:
        if top.nodes[name].op not in ("Const", "Placeholder", "Assert", *WITHOUT_RESULT):
            position = 0
            while value := graph.values.get(str(Tensor(name, position))):
                yield from [value.name] * value.type.is_tensor
                position += 1


@dataclass
class _Scope:
    """Builds the top level, or one use of a function, whose names then get a prefix."""

    importer: Importer
    survey: Survey
    body: Body
    prefix: str

    def build(self, arguments: Sequence[Value]) -> list[Value]:
        body, results = self.body, list[Value]()
        if len(arguments) != len(body.arguments):
            raise FormatError(f"expected {len(body.arguments)} arguments, found {len(arguments)}")
        taken = defaultdict(set)
        for tensor in *(x for node in body.nodes.values() for x in node.inputs), *body.results:
            taken[tensor.node].add(tensor.position)
        given = dict(zip(body.arguments, arguments, strict=True))
        flat = [
            self._flat(node, sorted({0} | taken[name]), given.get(name))
            for name, node in body.nodes.items()
        ]

        def collect(graph: Graph, *values: Value) -> list[Value]:
            count = len(body.results)
            # A function without results still gives something to wait for.
            results.extend(_after(x, values[count:]) for x in values[:count] or [_done(graph)])
            return []

        if self.prefix:
            ends = [*map(self._name, body.results), *self._checks(body.effects)]
            flat.append(FlatNode(self.prefix, ends, [], add=collect))
        frames.build(self.importer.graph, flat)
        return results

    def _name(self, tensor: Tensor | str) -> str:
        return f"{self.prefix}{tensor}"

    def _checks(self, awaited: Sequence[str]) -> list[str]:
        """Nothing has an effect but a failed Assert, so other waits only place a node."""
        return [self._name(x) for x in awaited if self.body.nodes.get(x) in self.survey.checks]

    def _awaited(self, node: Node) -> list[str]:
        """A constant stays one: those that take it wait in its place."""
        sources = (self.body.nodes[x.node] for x in node.inputs)
        inherited = [name for source in sources if source.op == "Const" for name in source.after]
        return [] if node.op == "Const" else [*dict.fromkeys(node.after + inherited)]

    def _beside(self, name: str) -> Sequence[Tensor]:
        """Tensors of the loop or branch that a node runs in. A Switch's outputs are not."""
        return node.inputs if (node := self.body.nodes[name]).op == "Switch" else [Tensor(name)]

    def _flat(self, node: Node, positions: list[int], argument: Value | None) -> FlatNode:
        kind = KINDS.get(node.op, "op")
        positions = [0, 1] if kind == "switch" else positions
        name = self._name(node.name)
        scope = scope_of_tensor(name) if node.op == "Const" else scope_of_node(name)
        flat = FlatNode(
            name,
            [*map(self._name, node.inputs)],
            [self._name(Tensor(node.name, position)) for position in positions],
            kind,
            frame=str(node.attributes.get("frame_name", "")),
            after=[self._name(x) for awaited in node.after for x in self._beside(awaited)],
            origin=Origin("node", name, scope=scope),
        )
        if node.op == ARGUMENT and argument:
            flat.add, flat.inline = lambda _: [argument], True
        elif node.op in WITHOUT_RESULT and node not in self.survey.checks:
            flat.add, flat.inline = lambda graph: [_done(graph)], True
        elif kind == "op":
            flat.inputs = [*flat.inputs, *self._checks(self._awaited(node))]
            flat.add = partial(self._add, node, positions)
        return flat

    def _add(self, node: Node, positions: list[int], graph: Graph, *values: Value) -> list[Value]:
        """The outputs that other nodes take. The rest are named here."""
        inputs, checks = values[: len(node.inputs)], values[len(node.inputs) :]
        outputs: Sequence[Value] | None = None
        if node not in self.survey.refused and all(x.type != _REFUSED for x in values):
            with self.importer.at(name := self._name(node.name), node.op):
                outputs = self._built(node, inputs)
        if outputs is None:
            return [graph.apply(Placeholder(_REFUSED))[0] for _ in positions]
        if positions[-1] >= len(outputs):
            raise FormatError(f"its output {positions[-1]} is taken, but it has {len(outputs)}")
        outputs = [_after(x, checks) for x in outputs]
        for position in sorted({*range(len(outputs))} - {*positions}):
            self.importer.named(outputs[position], f"{name}:{position}")
        return [outputs[position] for position in positions]

    def _built(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        graph, attributes = self.importer.graph, node.attributes
        if node.op in WITHOUT_RESULT:
            return [_done(graph)]
        if node.op == "Const":
            if not isinstance(attributes.get("value"), np.ndarray):
                raise FormatError("expected a tensor as its value")
            return [graph.constant(attributes["value"])]
        if node.op == "Placeholder":
            dtype, shape = attributes.get("dtype"), attributes.get("shape")
            if not protos.is_numeric(dtype) or not isinstance(shape, tuple | None):
                raise FormatError("expected a type as its dtype, and a shape as its shape")
            return graph.apply(Placeholder(Type(str(dtype), shape)))
        if node in self.survey.calls:
            functional, functions = self.survey.calls[node]
            if not inputs and functional.build is not CALL.build:
                raise FormatError("it has no inputs")
            return functional.build(_Caller(self, node), functions, *inputs)
        if any(x.type.is_list for x in inputs) and not node.op.startswith(_TAKE_LISTS):
            self.survey.refuse(node, "of a list")
            return None
        outputs = self.importer.node(self._name(node.name), node.op, inputs, attributes)
        if isinstance(outputs, Refused):
            self.survey.refused.add(node)
            return None
        if node.has_one_output and len(outputs) > 1:
            self.survey.refuse(node, "with several outputs, in a function")
            return None
        return outputs


@dataclass
class _Caller:
    scope: _Scope
    node: Node

    def call(self, function: Body, arguments: Sequence[Value]) -> list[Value]:
        outer, prefix = self.scope, f"{self.node.name}/"
        while any(prefix + name in outer.body.nodes for name in function.nodes):
            prefix += "inner/"
        return _Scope(outer.importer, outer.survey, function, outer.prefix + prefix).build(
            arguments
        )

    def truth(self, x: Value) -> Value:
        is_ready = x.dtype == "bool" and x.type.dims == ()
        return x if is_ready else Imported("tensorflow", "ToBool", ())(x)


def _done(graph: Graph) -> Value:
    """What a node without outputs gives to those that wait for it."""
    return graph.constant(True)


def _after(x: Value, checks: Sequence[Value]) -> Value:
    return After()(x, *checks) if checks else x
