"""Any op as JSON, under dl4py's own names. Reading builds only the classes that are listed."""

import base64
import reprlib
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from dl4py import limits
from dl4py.errors import FormatError, UnsupportedError, unknown_name
from dl4py.graph import Function, Graph, Op, Origin, Type, Variable
from dl4py.graph.types import LIST_OF, RANDOM_STATE, Dim
from dl4py.library.dtypes import DATA_TYPES, dtype_name
from dl4py.library.table import OPS, Named
from dl4py.nn.activations import PLAIN_ACTIVATIONS, Activation
from dl4py.nn.keras.activations import KerasActivation
from dl4py.ops.resampling import Resampling
from dl4py.ops.window import CentredWindow, Window

STORED_NAMES = {"MaxPoolWithArgmax": "MaxPoolWithPositions"}
"""The name in files of each "Class" or "Class.field" that the code calls something else.

A stored name never changes once it is released: to rename a class or a field, add it here.
"""

_ACTIVATIONS: list[type] = [
    KerasActivation,
    *(x for x in Activation.__subclasses__() if x.__module__ == Activation.__module__),
]
_ATTRIBUTES = {x.__name__: x for x in (Type, Window, CentredWindow, Resampling, *_ACTIVATIONS)}
_DTYPES = (*DATA_TYPES, RANDOM_STATE.dtype)
_FUNCTIONS = {name: f for name, f in PLAIN_ACTIVATIONS.items() if not isinstance(f, Op)}


class UnknownOp(Exception):
    """Its argument is the op's name. The reader collects these for one message."""


def stored_name(cls: type) -> str:
    return STORED_NAMES.get(cls.__name__, cls.__name__)


def stored_fields(cls: Any) -> dict[str, str]:
    """The key in files of each field that the constructor takes."""
    names = (field.name for field in fields(cls) if field.init)
    return {name: STORED_NAMES.get(f"{cls.__name__}.{name}", name) for name in names}


def stored_class(stored: str) -> Any:
    """The class that files call so, or None."""
    name = next((x for x in STORED_NAMES if STORED_NAMES[x] == stored and "." not in x), stored)
    cls = _ATTRIBUTES.get(name) or Op.registry.get(name)
    return cls if is_dataclass(cls) and cls.__module__.startswith("dl4py.") else None


def to_json(value: Any) -> Any:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case tuple() | list():
            return [*map(to_json, value)]
        case np.generic():
            return value.item()
        case np.ndarray():
            elements = base64.b64encode(value.tobytes()).decode()
            return {"array": elements, "dtype": value.dtype.name, "shape": value.shape}
        case Named():
            return {"named": value.name, "arguments": value.arguments, "stream": value.stream}
        case Function():
            nodes = [
                [to_json(x.op), [y and y.name for y in x.inputs], [y.name for y in x.outputs]]
                for x in value.graph.nodes
            ]
            return {"nodes": nodes, "parameters": value.parameters, "results": value.results}
    if listed := [name for name, function in _FUNCTIONS.items() if function is value]:
        return {"function": listed[0]}
    cls = type(value)
    if stored_class(stored_name(cls)) is not cls:
        raise UnsupportedError(f"a file cannot hold {value!r}, which is code and not data")
    settings = {}
    for name, key in stored_fields(cls).items():
        setting = getattr(value, name)
        if callable(setting) and not (is_dataclass(setting) or setting in _FUNCTIONS.values()):
            raise UnsupportedError(
                f"a file cannot hold the {name} of {cls.__name__}, which is code"
            )
        settings[key] = to_json(setting)
    return {"class": stored_name(cls), "fields": settings}


def from_json(json: Any) -> Any:
    match json:
        case list():
            return tuple(map(from_json, json))
        case {"array": elements, "dtype": dtype, "shape": shape}:
            return np.frombuffer(base64.b64decode(elements), dtype_name(dtype)).reshape(shape)
        case {"named": name, "arguments": arguments, "stream": stream}:
            if name not in OPS:
                raise UnknownOp(name)
            return OPS[name].bound(arguments, stream)
        case {"nodes": nodes, "parameters": parameters, "results": results}:
            return Function(_graph(nodes), tuple(parameters), tuple(results))
        case {"function": name}:
            if name not in _FUNCTIONS:
                raise UnknownOp(name)
            return _FUNCTIONS[name]
        case dict():
            if not (cls := stored_class(json["class"])):
                raise UnknownOp(json["class"])
            stored = {key: from_json(value) for key, value in json["fields"].items()}
            for dtype in stored.get("dtype"), *(stored.get("dtypes") or ()):
                check_dtype(dtype)
            names = {key: name for name, key in stored_fields(cls).items()}
            settings = {names.get(key, key): value for key, value in stored.items()}
            return checked_type(cls(**settings)) if cls is Type else cls(**settings)
    return json


def read_op(json: Any) -> Op:
    if not isinstance(op := from_json(json), Op) or isinstance(op, Variable):
        raise FormatError(f"expected an op that computes, found {reprlib.repr(op)}")
    return op


def check_dtype(dtype: Any) -> None:
    """Ops look an element type up in torch, which imports its submodules on being asked."""
    if dtype is not None and str(dtype).removeprefix(LIST_OF) not in _DTYPES:
        raise unknown_name("element type", dtype, _DTYPES)


def checked_type(type: Type) -> Type:
    for dims in type.dims, type.values:
        if not isinstance(dims, tuple | None) or not all(isinstance(x, Dim) for x in dims or ()):
            raise FormatError(f"expected sizes, names or nulls as a shape, found {dims!r}")
    return type


def _graph(nodes: list[Any]) -> Graph:
    limits.spend("nodes", len(nodes), "the nodes of a subgraph")
    graph = Graph()
    for op, inputs, names in nodes:
        with graph.scope("~~", Origin()):
            outputs = graph.apply(read_op(op), *(name and graph[name] for name in inputs))
        for value, name in zip(outputs, names, strict=True):
            graph.rename(value, name)
    return graph
