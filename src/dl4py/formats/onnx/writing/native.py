"""ONNX's own ops as nodes of a graph, and how rules add them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx import defs

from dl4py.compiler.simplify.planner import needed_nodes
from dl4py.formats.onnx.element_types import CODES
from dl4py.formats.onnx.writing.kernels import KERNELS, OPSET, computing_type
from dl4py.graph import Constant, Graph, Op, Operand, Shape, Type, Value

NODE_NAME = "node_name"
"""As an attribute, it names the node, and so shows in a runtime's error messages."""


@dataclass(frozen=True, eq=False)
class Subgraph:
    """An attribute of If, Loop or Scan. Its graph's captures are read from the outer scope."""

    graph: Graph
    parameters: Sequence[Value]
    results: Sequence[Value]

    @property
    def captures(self) -> dict[Value, Value]:
        """Only the outer values that the results need."""
        needed = {x for node in needed_nodes(self.graph, self.results) for x in node.outputs}
        return {outer: x for outer, x in self.graph.captures.items() if x in needed}


@dataclass(frozen=True, eq=False)
class Native(Op):
    """After its `input_count` inputs come the values that its subgraphs capture."""

    op_type: str
    attributes: Mapping[str, Any]
    types: tuple[Type, ...]
    input_count: int
    rounded_from: str = ""
    """The model's element type, if the op is computed in one that is less exact."""

    @property
    def label(self) -> str:
        return self.op_type

    def infer(self, *inputs: Type | None) -> tuple[Type, ...]:
        return self.types


@dataclass(frozen=True, eq=False)
class Refused(Op):
    """Stands for an op that cannot be written. It is an error only if an output needs it."""

    reason: str
    types: tuple[Type, ...]

    def infer(self, *inputs: Type | None) -> tuple[Type, ...]:
        return self.types


def native(
    op_type: str,
    /,
    *operands: Operand,
    dtype: str | None = None,
    shape: Shape | None = None,
    **attributes: Any,
) -> Value:
    """Add an op with one output, which has the first input's element type unless told.

    A rule's results get their shapes from the core op. So give `shape` only for a value in
    between, of which a later step asks the rank or a size.
    """
    first = next(x for x in operands if isinstance(x, Value))
    return natives(op_type, operands, [Type(dtype or first.dtype, shape)], **attributes)[0]


def natives(
    op_type: str,
    operands: Sequence[Operand],
    types: Sequence[Type],
    /,
    beside: Value | None = None,
    **attributes: Any,
) -> tuple[Value, ...]:
    """Add an op with outputs of these types. Attributes that are None are left out.

    Operands are as for core ops: a list is an int64 constant, a bare number has the type of the
    values beside it, and None is left out. Where ONNX Runtime has no kernel for the element type,
    the op is computed in another one, between casts.
    """
    graph = (beside or next(x for x in operands if isinstance(x, Value))).graph.active
    inputs = list(graph.as_values(operands))
    while inputs and inputs[-1] is None:
        inputs.pop()
    computed, rounded_from = list(types), ""
    if op_type in KERNELS:
        schema = defs.get_schema(op_type, OPSET)
        generic = _generic_positions(schema, schema.inputs)
        dtype = next(x.dtype for i, x in enumerate(inputs) if x and i in generic)
        substitute, is_exact = computing_type(op_type, dtype)
        rounded_from = "" if is_exact else dtype
        inputs = [_cast(x, substitute) if x and i in generic else x for i, x in enumerate(inputs)]
        generic = _generic_positions(schema, schema.outputs)
        computed = [Type(substitute, x.dims) if i in generic else x for i, x in enumerate(types)]
    given = {name: value for name, value in attributes.items() if value is not None}
    captured = [x for y in given.values() if isinstance(y, Subgraph) for x in y.captures]
    op = Native(op_type, given, tuple(computed), len(inputs), rounded_from)
    outputs = graph.apply(op, *inputs, *captured)
    return tuple(_cast(x, type.dtype) for x, type in zip(outputs, types, strict=True))


def _generic_positions(schema: defs.OpSchema, parameters: Sequence[Any]) -> set[int]:
    """Of the inputs or outputs that have the element type which the op computes in."""
    names = {schema.inputs[1 if schema.name == "Where" else 0].type_str}
    if schema.name in ("BatchNormalization", "GridSample", "Pow"):  # one kernel type for all
        names = {x.type_str for x in schema.inputs}
    positions = {i for i, x in enumerate(parameters) if x.type_str in names}
    is_variadic = parameters[-1].option == defs.OpSchema.FormalParameterOption.Variadic
    return {0, 1} if is_variadic else positions


def _cast(x: Value, dtype: str) -> Value:
    if x.dtype == dtype:
        return x
    if isinstance(x.producer.op, Constant):
        return x.graph.constant(x.producer.op.array.astype(dtype))
    return native("Cast", x, dtype=dtype, shape=x.type.dims, to=CODES[dtype])
