"""From an ONNX model to a SameDiff."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import FunctionProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, TypeProto
from onnx.defs import OpSchema

from dl4py import limits
from dl4py.errors import FormatError, UnsupportedError
from dl4py.formats.importing.formulas import is_uniform
from dl4py.formats.importing.importer import REFUSED, Importer, Refused
from dl4py.formats.importing.sharing import Merging
from dl4py.formats.onnx import definitions, metadata, preprocessing, structure
from dl4py.formats.onnx.control import CONTROL_FLOW
from dl4py.formats.onnx.definitions import domain_of, opsets_of
from dl4py.formats.onnx.element_types import DTYPES
from dl4py.formats.onnx.module_paths import ModulePaths
from dl4py.formats.onnx.optionals import OPTIONALS
from dl4py.formats.onnx.scope import AlreadyRefused, Call, Item, Maybe, Scope, Unusable, values_of
from dl4py.formats.onnx.tensors import Tensors
from dl4py.formats.onnx.training_mode import Site, TrainingMode
from dl4py.formats.parsing import reading
from dl4py.graph import Constant, Default, Node, Type, Value
from dl4py.samediff import SameDiff

Outputs: TypeAlias = Sequence[Item] | Refused

_STRUCTURAL = CONTROL_FLOW | OPTIONALS
_WIDENED = {"int2": "int8", "int4": "int8", "uint2": "uint8", "uint4": "uint8"}


def read(path: Path, device: str) -> SameDiff:
    importer = Importer("onnx", device)
    try:
        with reading(""):
            # The parsed file is dropped here, before weights are copied into variables.
            outputs, attributes, merging = _Reader(importer, path).add_model()
    except (DecodeError, ArithmeticError, MemoryError) as error:
        raise FormatError(f"the ONNX model is cut short or damaged ({error})") from None
    sd = importer.finish(outputs, merging)
    for key, value in attributes.items():
        setattr(sd, key, value)
    return sd


class _Reader:
    def __init__(self, importer: Importer, path: Path) -> None:
        self._importer, self._tensors = importer, Tensors(path)
        self._model = onnx.ModelProto.FromString(path.read_bytes())
        self._described = preprocessing.take_record(self._model)
        self._functions = structure.functions_of(self._model)
        self._training_mode = TrainingMode(importer, self._model.producer_name)
        self._paths = ModulePaths(self._model)

    def add_model(self) -> tuple[list[str], dict[str, Any], Merging]:
        """Returns the outputs' names, the attributes that metadata gives, and what is merged."""
        graph, scope = self._model.graph, Scope(opsets_of(self._model.opset_import))
        if not graph.output or not scope.opsets:
            raise FormatError("expected an ONNX model, found no outputs or no opset in it")
        definitions.check_ir_version(self._model)
        structure.check_size(graph, self._functions)
        self._add_initializers(graph, scope)
        for given in graph.input:
            if given.name not in scope.items:
                scope.items[given.name] = REFUSED
                with self._at(given.name, "an input"):
                    type = definitions.type_of(given.type)
                    scope.items[given.name] = self._importer.graph.placeholder(given.name, type)
            elif isinstance(stored := scope[given.name], Value):
                _as_default(stored, given.type)
        for node in structure.in_order(graph):
            self._add_node(node, scope)
        for output in graph.output:
            with self._at(output.name, "an output"):
                if any(x.type.is_list for x in values_of([scope[output.name]], "of the type")):
                    raise UnsupportedError("of the type sequence")
        self._importer.store_statistics()
        outputs, names = [output.name for output in graph.output], metadata.take_names(self._model)
        attributes = self._described | names
        attributes["_onnx_metadata"] = metadata.strip_to_metadata(self._model)
        return outputs, attributes, self._paths.merging

    @contextmanager
    def _at(self, name: str, op_type: str, module: str = "") -> Iterator[None]:
        """Inside, errors name the node, and a refusal goes on the list and ends nothing."""
        with self._importer.at(name, op_type, module), reading(""):
            try:
                yield
            except UnsupportedError as error:
                self._importer.refuse(f"{op_type} {error}", name)
            except AlreadyRefused:
                pass

    def _bind(self, scope: Scope, name: str, item: Item) -> None:
        if name in scope.items.maps[0] and scope.items[name] is not REFUSED:
            raise FormatError(f"two tensors have the name {name!r}")
        is_named = isinstance(item, Value) and scope.keeps_names
        scope.items[name] = self._importer.named(item, name) if is_named else item  # type: ignore[arg-type]

    def _add_initializers(self, graph: GraphProto, scope: Scope) -> None:
        named = [(x.name, x) for x in graph.initializer]
        for name, tensor in (*named, *((x.values.name, x) for x in graph.sparse_initializer)):
            with self._at(name, "an initializer", self._paths.of_tensor(name)):
                self._bind(scope, name, self._stored(tensor))

    def _stored(self, tensor: TensorProto | SparseTensorProto) -> Item:
        code = (tensor.values if isinstance(tensor, SparseTensorProto) else tensor).data_type
        if code in DTYPES:
            return self._importer.graph.constant(self._tensors.array(tensor))
        if wide := _WIDENED.get(name := definitions.type_name(code)):
            return Unusable(name, self._importer.graph.constant(self._tensors.array(tensor), wide))
        return Unusable(name)

    def _add_node(self, node: NodeProto, scope: Scope) -> None:
        name = scope.prefix + structure.name_of(node)
        op_type = f"{domain_of(node)}.{node.op_type}".removeprefix(".")
        outputs: Outputs = REFUSED
        unread, module = structure.bodies(node), self._paths.of_node(node)
        with self._at(name, op_type, module):
            limits.spend("nodes", 1, "every reading of a loop's body")
            outputs = self._outputs(node, name, op_type, scope, unread)
        if isinstance(outputs, Refused):
            outputs = [REFUSED] * len(node.output)
            self._search_bodies(unread, scope)
        with self._at(name, op_type, module):
            if len(outputs) < definitions.output_count(node):
                raise FormatError(f"expected {len(outputs)} outputs, found {len(node.output)}")
            for key, item in zip(node.output, outputs, strict=False):
                if key:
                    self._bind(scope, key, item)

    def _outputs(
        self, node: NodeProto, name: str, op_type: str, scope: Scope, unread: list[GraphProto]
    ) -> Outputs:
        """A user's rule comes first, then the file's function, then the standard's op.

        The node's subgraphs are taken off `unread` as they are read.
        """

        def subgraph(graph: GraphProto, inputs: Sequence[Item]) -> list[Item]:
            unread[:] = [x for x in unread if x is not graph]
            return self._subgraph(scope, graph, inputs)

        inputs = [scope[key] for key in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        if (domain := domain_of(node)) not in scope.opsets:
            raise FormatError(f"the model imports no opset of the domain {domain!r}")
        schema = definitions.schema_of(node.op_type, opset := scope.opsets[domain], domain)
        rule = self._importer.rules.by_type.get(op_type)
        key = domain, node.op_type, node.overload
        if rule and (rule.is_custom or (domain and key not in self._functions)):
            return self._by_rule(node, name, op_type, schema, inputs, scope)
        if key in self._functions:
            if key in scope.callers:
                names = [x[1] for x in (*scope.callers[scope.callers.index(key) :], key)]
                raise FormatError(f"the function calls itself: {' → '.join(names)}")
            definitions.check_agreement(self._functions[key], scope.opsets)
            inner = replace(scope, callers=(*scope.callers, key))
            return self._inlined(self._functions[key], node, name, inputs, inner)
        is_read_here = op_type in ("Constant", *_STRUCTURAL)
        if domain or not schema or not (rule or is_read_here or definitions.has_body(schema)):
            return self._importer.refuse(op_type, name)
        definitions.check_version(schema, opset)
        unknown = [x.name for x in node.attribute if x.name not in schema.attributes]
        for attribute in unknown:
            self._importer.refuse(f"{op_type} with the attribute {attribute}", name)
        if unknown:
            return REFUSED
        match op_type, inputs:
            case "Constant", _:
                return [self._constant(node, schema)]
            case "Identity", [Maybe() | Unusable()]:
                return inputs
            case "Identity", [Value(producer=Node(Constant(array)))] if (
                self._paths.restores_parameter(node)
            ):
                limits.spend("extra_bytes", array.nbytes, "the copies of merged parameters")
                if not is_uniform(array):  # the model holds untrained copies of a layer
                    self._paths.merging = "anything"
                return [self._importer.graph.constant(array)]
            case "DequantizeLinear", _:
                inputs = [x.widened or x if isinstance(x, Unusable) else x for x in inputs]
        if rule:
            return self._by_rule(node, name, op_type, schema, inputs, scope)
        if REFUSED in inputs:
            return REFUSED
        if is_read_here:
            call = Call(self._importer, subgraph)
            return _STRUCTURAL[op_type](call, *inputs, **self._attributes(node))
        types = _types(inputs)
        definitions.output_dtypes(schema, node, types)
        body = definitions.body_of(schema, node, types, opset)
        return self._inlined(body, node, name, inputs, scope)

    def _by_rule(
        self,
        node: NodeProto,
        name: str,
        op_type: str,
        schema: OpSchema | None,
        inputs: list[Item],
        scope: Scope,
    ) -> Outputs:
        types, attributes = _types([x for x in inputs if x is not REFUSED]), self._attributes(node)
        rule, opset = self._importer.rules.by_type[op_type], scope.opsets[domain_of(node)]
        if op_type == "com.microsoft.QLinearSoftmax":  # names the opset of the Softmax that it was
            opset = attributes.pop("opset", opset)
        is_sound = REFUSED not in inputs and not rule.refusals(attributes)
        dtypes = definitions.output_dtypes(schema, node, types) if schema and is_sound else None
        count = definitions.output_count(node)
        if is_sound and not rule.is_custom:
            values = [x if isinstance(x, Value) else None for x in inputs]
            site = Site(name, op_type, values, attributes, opset, count, scope.may_not_run)
            if outputs := self._training_mode.outputs(site):
                return outputs
        return self._importer.node(
            name,
            op_type,
            [x if isinstance(x, Value | Refused) else None for x in inputs],
            attributes,
            opset=opset,
            output_count=count,
            dtypes=dtypes,
            may_not_run=scope.may_not_run,
        )

    def _attributes(self, node: NodeProto) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            match value:
                case bytes():
                    return value.decode()
                case list():
                    return tuple(map(plain, value))
                case TensorProto() | SparseTensorProto():
                    return self._tensors.array(value)
            return value

        return {x.name: plain(onnx.helper.get_attribute_value(x)) for x in node.attribute}

    def _constant(self, node: NodeProto, schema: OpSchema) -> Item:
        if len(node.attribute) != 1:
            raise FormatError(f"expected one value, found {len(node.attribute)}")
        value = onnx.helper.get_attribute_value(attribute := node.attribute[0])
        kind: Any = schema.attributes[attribute.name].type
        if attribute.type != kind.value:
            raise FormatError(f"expected its {attribute.name} to be of the type {kind.name}")
        if isinstance(value, TensorProto | SparseTensorProto):
            return self._stored(value)
        if "string" in attribute.name:
            return Unusable("string")
        dtype = "int64" if "int" in attribute.name else "float32"
        return self._importer.graph.constant(np.array(value, dtype))

    def _subgraph(
        self, outer: Scope, graph: GraphProto, inputs: Sequence[Item], keeps_names: bool = True
    ) -> list[Item]:
        items = outer.items.new_child()
        scope = replace(outer, items=items, keeps_names=keeps_names, may_not_run=True)
        self._add_initializers(graph, scope)
        names = [x.name for x in graph.input if x.name not in items.maps[0]]
        if len(names) != len(inputs):
            raise FormatError(f"expected a body with {len(inputs)} inputs, found {len(names)}")
        items.update(zip(names, inputs, strict=True))
        for node in graph.node:
            self._add_node(node, scope)
        return [scope[output.name] for output in graph.output]

    def _search_bodies(self, graphs: list[GraphProto], scope: Scope) -> None:
        """A refused node's subgraphs may hold more that belongs on the list."""
        for graph in graphs:
            stored = {x.name for x in graph.initializer}
            inputs = [REFUSED for x in graph.input if x.name not in stored]
            self._subgraph(scope, graph, inputs, keeps_names=False)

    def _inlined(
        self, function: FunctionProto, call: NodeProto, name: str, inputs: list[Item], outer: Scope
    ) -> list[Item]:
        declared = {*function.attribute, *(x.name for x in function.attribute_proto)}
        if unknown := [x.name for x in call.attribute if x.name not in declared]:
            raise UnsupportedError(f"with the attribute {unknown[0]}")
        if len(inputs) > len(function.input):
            raise FormatError(f"expected {len(function.input)} inputs at most, found {len(inputs)}")
        items = ChainMap(dict(zip_longest(function.input, inputs)))
        for key in structure.captures(call):  # a graph that is passed in keeps its caller's names
            if items.setdefault(key, outer[key]) is not outer[key]:
                raise UnsupportedError(f"with a body that reads {key!r}, a name of its own inputs")
        opsets = {**outer.opsets, **opsets_of(function.opset_import)}
        scope = replace(outer, opsets=opsets, items=items, prefix=f"{name}/", keeps_names=False)
        for node in definitions.instantiated(function, call):
            self._add_node(node, scope)
        wanted = zip(function.output, call.output, strict=False)
        return [scope[inner] if outer_name else None for inner, outer_name in wanted]


def _as_default(stored: Value, declared: TypeProto) -> None:
    """An initializer that is also an input takes feeds of all the shapes that the input does."""
    dims = definitions.dims_of(declared.tensor_type)
    type = Type(stored.dtype, dims and tuple(x if isinstance(x, int) else None for x in dims))
    if isinstance(op := stored.producer.op, Constant) and type.dims != stored.shape:
        stored.producer.op = Default(op.array, type) if type.admits(stored.shape) else op


def _types(inputs: Sequence[Item]) -> list[Type | None]:
    """Refuses inputs that no rule can take."""
    values_of(inputs)
    return [x.type if isinstance(x, Value) else None for x in inputs]
