"""A graph in which every op that is added turns into ONNX's ops at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from torch import Tensor

from dl4py.compiler.simplify.planner import Folded
from dl4py.errors import UnsupportedError
from dl4py.formats.onnx.writing.native import Native, Refused, Subgraph, native
from dl4py.formats.onnx.writing.round_trip import as_it_was
from dl4py.formats.onnx.writing.table import RULES
from dl4py.formats.onnx.writing.transposes import transposed_last
from dl4py.graph import (
    Constant,
    Function,
    Graph,
    Macro,
    Node,
    Op,
    Operand,
    Placeholder,
    RandomState,
    Type,
    UnknownRank,
    Value,
    Variable,
)
from dl4py.ops.control import ByMode
from dl4py.ops.indexing import Concat, Slice, Split
from dl4py.ops.record import Composite
from dl4py.ops.shape import Reshape, Transpose, Unsqueeze
from dl4py.runtime import to_numpy

_REARRANGING = Concat | Reshape | Slice | Split | Transpose | Unsqueeze
_NEEDS_DATA = "it needs a rank, a size or a constant that only the data tells"


@dataclass(frozen=True, eq=False)
class Stored(Constant):
    """A variable's present value."""

    name: str


class Lowering(Graph):
    def __init__(self, variables: Mapping[str, Tensor], parent: Graph | None = None) -> None:
        super().__init__(parent)
        self.variables = variables

    @property
    def active(self) -> "Lowering":
        return cast("Lowering", super().active)

    def apply(self, op: Op, *operands: Operand) -> tuple[Value, ...]:
        if isinstance(op, Variable):
            op = Stored(to_numpy(self.variables[op.name]), op.name)
        if isinstance(op, Native | Refused | Constant | Placeholder | RandomState):
            return super().apply(op, *operands)
        inputs = self.as_values(operands)
        if isinstance(op, Macro):
            try:
                return op.expand(*inputs)
            except UnknownRank:
                if written := as_it_was(op, inputs):
                    return written
                raise
        types, start = self.infer(op, inputs), len(self.nodes)
        results: Value | Sequence[Value] | None
        results = self._rearranged(op, inputs) or transposed_last(op, inputs)
        if results is None and type(op) in RULES:
            results = RULES[type(op)](op, *inputs)
        if results is None:
            if not isinstance(op, Composite):
                raise UnsupportedError("ONNX has no such op")
            results = op.decompose(*inputs)
        outputs = [results] if isinstance(results, Value) else results
        made = set(self.nodes[start:])
        return tuple(_typed(x, type, made) for x, type in zip(outputs, types, strict=True))

    def own(self, value: Value) -> Value:
        """A constant stays one in a subgraph, so that rules can read it there."""
        if value.graph is not self and isinstance(value.producer.op, Constant | RandomState):
            return self.apply(value.producer.op)[0]
        return super().own(value)

    def inline(self, function: Function, arguments: Sequence[Value]) -> list[Value]:
        """Add what a function does. A refusal ends nothing, so that all can be listed."""
        source = function.graph
        copies = {source[x]: y for x, y in zip(function.parameters, arguments, strict=True)}
        results = [_unfolded(source[name]) for name in function.results]
        for node in _needed(source, results, copies):
            inputs = [x and self.own(copies[x]) for x in _inputs(node)]
            with self.scope("", node.origin or self._origin):
                try:
                    outputs = (
                        inputs if isinstance(node.op, ByMode) else self.apply(node.op, *inputs)
                    )
                except (UnsupportedError, UnknownRank) as error:
                    reason = _NEEDS_DATA if isinstance(error, UnknownRank) else error
                    types = tuple(x.type for x in node.outputs)
                    outputs = self.apply(Refused(f"{node.op.label} ({reason})", types), *inputs)
            copies.update((x, y) for x, y in zip(node.outputs, outputs, strict=True) if y)
        return [self.own(copies[x]) for x in results]

    def _rearranged(self, op: Op, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
        """Weights are stored in the layout in which they are used."""
        constants = [x and x.producer.op for x in inputs]
        if not isinstance(op, _REARRANGING) or not isinstance(first := constants[0], Stored):
            return None
        if not all(isinstance(x, Constant) for x in constants):
            return None
        arrays = op.reference(*(x.array for x in constants))  # type: ignore[union-attr]
        parts = arrays if isinstance(arrays, tuple) else [arrays]
        return [self.apply(Stored(np.asarray(x), first.name))[0] for x in parts]


def subgraph(
    beside: Value, build: Callable[..., Sequence[Value]], types: Sequence[Type] = ()
) -> Subgraph:
    """Record what `build` does to parameters of these types. It may use outer values."""
    outer = lowering_of(beside)
    body = outer.open_body = Lowering(outer.variables, outer)
    try:
        parameters = [body.apply(Placeholder(type))[0] for type in types]
        return Subgraph(body, parameters, [body.own(x) for x in build(*parameters)])
    finally:
        outer.open_body = None


def lowering_of(value: Value) -> Lowering:
    graph = value.graph.active
    assert isinstance(graph, Lowering)
    return graph


def _typed(x: Value, type: Type, made: set[Node]) -> Value:
    """A rule's result, with all that the core op infers of it."""
    assert x.dtype == type.dtype, f"a rule gave {x.type} for {type}"
    if isinstance(x.producer.op, Constant) or type.dims is None or x.type == type:
        return x
    if x.producer not in made:
        if x.type.dims == type.dims:
            return x
        x = native("Identity", x)
    x.type = type
    return x


def _unfolded(x: Value) -> Value:
    """The file gets the model's ops, not the results that the planner has computed from them."""
    return x.producer.op.source if isinstance(x.producer.op, Folded) else x


def _inputs(node: Node) -> list[Value | None]:
    if isinstance(node.op, ByMode):
        return [node.inputs[1]]
    shapes = node.op.integer_inputs  # arithmetic on these stays folded
    return [x and (x if i in shapes else _unfolded(x)) for i, x in enumerate(node.inputs)]


def _needed(graph: Graph, results: Sequence[Value], given: Mapping[Value, Value]) -> list[Node]:
    missing: set[Value | None] = {x for x in results if x not in given}
    nodes = []
    for node in reversed(graph.nodes):
        if not missing.isdisjoint(node.outputs):
            nodes.append(node)
            missing.update(x for x in _inputs(node) if x not in given)
    return nodes[::-1]
