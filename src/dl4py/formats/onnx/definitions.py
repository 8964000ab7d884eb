"""What the `onnx` package knows of an op: its versions, its output types and its function body."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache

import onnx
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, TensorProto, TypeProto
from onnx.defs import OpSchema

from dl4py import limits
from dl4py.errors import FormatError, UnsupportedError
from dl4py.formats.onnx.element_types import CODES, DTYPES
from dl4py.graph import Dim, Shape, Type
from dl4py.graph.types import LIST_OF
from dl4py.ops.lists import item_type

OLDEST_OPSET, NEWEST_OPSET = 7, 29
"""The rules follow the definitions that hold in these opsets, and in those between."""
NEWEST_IR_VERSION = min(14, onnx.IR_VERSION)


def check_ir_version(model: ModelProto) -> None:
    """Versions of the file format add fields and types. A file that uses none means the same."""
    if model.ir_version <= NEWEST_IR_VERSION:
        return
    newer = f"has IR version {model.ir_version}, and dl4py knows none after {NEWEST_IR_VERSION}"
    size = model.ByteSize()
    model.DiscardUnknownFields()
    if model.ByteSize() < size:
        raise UnsupportedError(
            f"it {newer}, nor some of its fields. Upgrade dl4py and onnx, or export it for an "
            "older version"
        )
    warnings.warn(f"the ONNX model {newer}. It is read as that version", stacklevel=1)


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in imports}


def domain_of(proto: NodeProto | FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain


@cache
def schema_of(op_type: str, opset: int, domain: str = "") -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, min(opset, 2**31 - 1), domain)
    except onnx.defs.SchemaError:
        return None


def check_version(schema: OpSchema, opset: int) -> None:
    """Refuses a definition that no rule was written for."""
    if opset > (installed := onnx.defs.onnx_opset_version()):
        raise UnsupportedError(
            f"of opset {opset}, as the onnx package knows none after {installed}"
        )
    oldest = schema_of(schema.name, max(opset, OLDEST_OPSET))
    is_known = oldest and oldest.since_version == schema.since_version <= NEWEST_OPSET
    if not is_known or (schema.name, schema.since_version) == ("Scan", 8):  # it had a batch axis
        raise UnsupportedError(f"as opset {schema.since_version} defines it")


def check_agreement(function: FunctionProto, opsets: Mapping[str, int]) -> None:
    """A function's ops must be defined alike in its opset and in its caller's."""
    own = opsets_of(function.opset_import).get("")
    if own is None or "" not in opsets:
        return
    for op_type in set(_standard_ops(function.node)):
        inner, outer = (schema_of(op_type, opset) for opset in (own, opsets[""]))
        if inner and outer and inner.since_version != outer.since_version:
            raise FormatError(
                f"its {op_type} is of opset {own}, but opset {opsets['']} around it defines that "
                "differently, and runtimes disagree on which holds. Export it with one opset"
            )


def _standard_ops(nodes: Iterable[NodeProto]) -> Iterator[str]:
    for node in nodes:
        if not domain_of(node):
            yield node.op_type
        for attribute in node.attribute:
            yield from _standard_ops(attribute.g.node)


def type_name(code: int) -> str:
    is_known = code in TensorProto.DataType.values()
    return str(TensorProto.DataType.Name(code)).lower() if is_known else f"number {code}"


def type_of(proto: TypeProto) -> Type:
    if not (kind := proto.WhichOneof("value")):
        raise FormatError("it has no type")
    if kind != "tensor_type":
        raise UnsupportedError(f"of the type {kind.removesuffix('_type').replace('_', ' ')}")
    return Type(_dtype(proto.tensor_type.elem_type, "of the type"), dims_of(proto.tensor_type))


def dims_of(tensor: TypeProto.Tensor) -> Shape | None:
    return tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    # Exporters give these names to sizes that have nothing to do with each other.
    return None if dim.dim_param in ("", "?", "-1", "None") else dim.dim_param


def _dtype(code: int, role: str) -> str:
    if code not in DTYPES:
        raise UnsupportedError(f"{role} {type_name(code)}")
    return DTYPES[code]


def _proto(type: Type) -> TypeProto:
    if type.is_list:
        return onnx.helper.make_sequence_type_proto(_proto(item_type(type)))
    return onnx.helper.make_tensor_type_proto(CODES[type.dtype], type.dims)


def _inferred(proto: TypeProto) -> str | None:
    if proto.HasField("sequence_type"):
        return (item := _inferred(proto.sequence_type.elem_type)) and LIST_OF + item
    return _dtype(code, "to the type") if (code := proto.tensor_type.elem_type) else None


@contextmanager
def _checking() -> Iterator[None]:
    """Around a call in which the `onnx` package holds a node against the standard."""
    try:
        yield
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise FormatError(str(error).partition("\n")[0]) from None


def output_dtypes(
    schema: OpSchema, node: NodeProto, inputs: Sequence[Type | None]
) -> tuple[str, ...]:
    """Checks the node against the standard, too. Shapes are the rule's business."""
    if schema.deprecated:  # which no node passes. A later definition may have replaced it
        schema = onnx.defs.get_schema(schema.name, schema.domain)
    probe = NodeProto(op_type=node.op_type, domain=schema.domain, attribute=node.attribute)
    probe.input.extend(f"x{i}" if x else "" for i, x in enumerate(inputs))
    probe.output.extend(f"y{i}" for i in range(output_count(node)))
    types = {f"x{i}": _proto(Type(x.dtype, None)) for i, x in enumerate(inputs) if x}
    with _checking():
        found = onnx.shape_inference.infer_node_outputs(schema, probe, types)
    return tuple(
        _inferred(found.get(name, TypeProto())) or _constrained(schema, position, inputs)
        for position, name in enumerate(probe.output)
    )


def _constrained(schema: OpSchema, position: int, inputs: Sequence[Type | None]) -> str:
    """An output's type by the op's signature, for the ops that infer none without shapes."""
    formal = schema.outputs[min(position, len(schema.outputs) - 1)]
    for parameter, given in zip(schema.inputs, inputs, strict=False):
        if given and parameter.type_str == formal.type_str:
            return given.dtype
    for code, dtype in DTYPES.items():
        if {f"tensor({type_name(code)})"} == set(formal.types):
            return dtype
    raise UnsupportedError(f"with an output {formal.name} of no known type")


def output_count(node: NodeProto) -> int:
    """Without those at the end that are left out, unless they decide the others' sizes."""
    if node.op_type == "Split":
        return len(node.output)
    return max((position + 1 for position, name in enumerate(node.output) if name), default=0)


def has_body(schema: OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def body_of(
    schema: OpSchema, node: NodeProto, inputs: Sequence[Type | None], opset: int
) -> FunctionProto:
    """The function by which the standard defines this node, with the attributes' defaults."""
    fixed = schema.function_opset_versions  # type: ignore[attr-defined]
    versions = fixed or schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    version = max((x for x in versions if x <= opset), default=min(versions))
    if fixed:
        data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        types = [(_proto(x) if x else TypeProto()).SerializeToString() for x in inputs]
        with _checking():
            data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version, node.SerializeToString(), types
            )
    if not data:
        raise UnsupportedError("with these inputs and attributes")
    body: FunctionProto = FunctionProto.FromString(data)
    body.attribute.extend(set(schema.attributes) - set(body.attribute))
    defaults = (x.default_value for x in schema.attributes.values())
    body.attribute_proto.extend(x for x in defaults if x.type)
    return body


def instantiated(function: FunctionProto, call: NodeProto) -> list[NodeProto]:
    """The function's nodes, with the call's attributes where they refer to those."""
    given = {x.name: x for x in (*function.attribute_proto, *call.attribute)}
    nodes = [NodeProto.FromString(node.SerializeToString()) for node in function.node]
    _substitute(nodes, given)
    return nodes


def _substitute(nodes: Iterable[NodeProto], given: Mapping[str, AttributeProto]) -> None:
    for node in nodes:
        for position, attribute in reversed(list(enumerate(node.attribute))):
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in given:
                size = given[reference].ByteSize()
                limits.spend("extra_bytes", size, f"the copies of the attribute {reference}")
                attribute.CopyFrom(given[reference])
                attribute.name = name
            elif reference:
                del node.attribute[position]
            elif attribute.type == AttributeProto.GRAPH:
                _substitute(attribute.g.node, given)
