"""What an ONNX file says about its model, kept from reading to writing.

It travels as a serialised ModelProto that holds nothing else.
"""

import json
from collections.abc import Container
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TypeProto, ValueInfoProto

from dl4py.errors import FormatError
from dl4py.pipeline.metadata import Metadata

NAMES = "class_names", "feature_names"
"""Attributes of a model, and the metadata keys that hold them as JSON lists."""
_NOTES = "doc_string", "metadata_props"


def take_names(model: ModelProto) -> dict[str, list[Any]]:
    """Takes the lists of `NAMES` out of the metadata. Other text under those keys stays."""
    found: dict[str, list[Any]] = {}
    for entry in [x for x in model.metadata_props if x.key in NAMES]:
        with suppress(ValueError, RecursionError):
            if isinstance(names := json.loads(entry.value), list):
                found.setdefault(entry.key, names)
                model.metadata_props.remove(entry)
    return found


def strip_to_metadata(model: ModelProto) -> bytes:
    """In place, since a copy would double the weights."""
    _keep(model, ("domain", "model_version", "graph", *_NOTES))
    _keep(model.graph, ("name", "input", "output", *_NOTES))
    for values in model.graph.input, model.graph.output:
        for position in reversed(range(len(values))):
            if not _is_described(values[position]):
                del values[position]
    return bytes(model.SerializeToString())


def add_metadata(model: ModelProto, metadata: bytes, description: Metadata) -> None:
    """Inputs and outputs get theirs by name. The producer is the program that wrote the nodes."""
    try:
        source = ModelProto.FromString(metadata)
    except DecodeError as error:
        raise FormatError(f"the model's ONNX metadata is damaged ({error})") from None
    strip_to_metadata(source)
    for field in "input", "output":
        described = {x.name: x for x in getattr(source.graph, field)}
        for value in getattr(model.graph, field):
            if value.name in described:
                _describe(value, described[value.name])
        source.graph.ClearField(field)
    model.MergeFrom(source)
    for key in NAMES:
        if (names := getattr(description, key)) is not None:
            for entry in [x for x in model.metadata_props if x.key == key]:
                model.metadata_props.remove(entry)
            model.metadata_props.add(key=key, value=json.dumps(names))


def _keep(message: Message, names: Container[str]) -> None:
    for field, _ in message.ListFields():
        if field.name not in names:
            message.ClearField(field.name)
    message.DiscardUnknownFields()


def _dims(type: TypeProto) -> Any:
    return type.tensor_type.shape.dim


def _is_described(value: ValueInfoProto) -> bool:
    denotations = (x.denotation for x in (value.type, *_dims(value.type)))
    return bool(value.doc_string or value.metadata_props or any(denotations))


def _describe(value: ValueInfoProto, source: ValueInfoProto) -> None:
    if len(_dims(value.type)) == len(_dims(source.type)):
        for dim, described in zip(_dims(value.type), _dims(source.type), strict=True):
            _keep(described, ["denotation"])
            dim.MergeFrom(described)
    _keep(source.type, ["denotation"])
    value.MergeFrom(source)
