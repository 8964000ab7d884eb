"""A model's preprocessor in an ONNX file: as nodes for a runtime, and as a record for dl4py.

The record is JSON in the metadata. Tools that edit a graph keep metadata as it is, so the record
holds a digest of the nodes that it describes, and counts only while they are unchanged.
"""

import hashlib
import json
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, helper

from dl4py.errors import ConfigurationError, DataError, PortabilityWarning
from dl4py.formats.onnx import structure
from dl4py.formats.onnx.element_types import CODES
from dl4py.graph import Type
from dl4py.pipeline.codec import (
    read_output_specs,
    read_preprocessor,
    write_output_specs,
    write_preprocessor,
)
from dl4py.pipeline.graph import raw_name
from dl4py.pipeline.images import fitting_sizes, image_preprocessor, image_type
from dl4py.pipeline.interface import ModelInterface
from dl4py.pipeline.metadata import ImageMetadata
from dl4py.samediff.targets import specs_to_keep
from dl4py.train import Adam, TrainingConfig

NODE_PREFIX = "dl4py.preprocessing/"
_KEY = "dl4py.preprocessing"
_EDITED = (
    "the graph has been edited since dl4py wrote it, so the preprocessor that the file names may "
    "no longer fit, and is left out. Set model.preprocessor, or feed what the graph takes"
)


def scaled_name(output: str) -> str:
    """Of what the model gives, before it is brought to the labels' units."""
    return f"{output}/scaled"


def add_record(
    proto: ModelProto, model: ModelInterface, inputs: Mapping[str, Type], outputs: Sequence[str]
) -> None:
    """`inputs` are the model's own that nodes now compute, and `outputs` those that nodes scale."""
    preprocessor = model.preprocessor or (image_preprocessor(model) if inputs else None)
    output_specs = specs_to_keep(model, (x.name for x in proto.graph.output))
    fed = {x.name for x in proto.graph.input} | {*inputs}
    masks = {name: mask for name, mask in model._declared_masks().items() if {name, mask} <= fed}
    features = fed.intersection(model._feature_inputs()) - {*masks.values()}
    images = None
    with suppress(DataError, ConfigurationError):
        images = image_type(model)
    is_known = images and (model._images.loader in ("keras", "dl4j") or model._images.is_bgr)
    if not (preprocessor or output_specs or masks or is_known):
        return
    if images and not (images.height and images.width):  # a graph does not show what layers fit
        with suppress(DataError):
            how = image_preprocessor(model, "raw") if fitting_sizes(model) else images
            images = images._replace(height=how.height, width=how.width)
    elif images and model._graph[model._feature_inputs()[0]].type.rank == 4:
        images = model._images.type  # or else the graph shows it
    record: dict[str, Any] = {
        "preprocessor": write_preprocessor(preprocessor),
        **model._images._replace(type=images).to_json(),
        "inputs": {name: [type.dtype, type.dims] for name, type in inputs.items()},
        "outputs": outputs,
        "readings": write_output_specs(output_specs),
        "masks": {x: masks.get(x) for x in sorted(features) if masks},
    }
    record["digest"] = _digest(record, proto.graph)
    proto.metadata_props.add(key=_KEY, value=json.dumps(record))


def take_record(proto: ModelProto) -> dict[str, Any]:
    """Takes the record out and, if it holds, the nodes too. Returns the model's attributes."""
    kept: dict[str, Any] = {}
    for entry in [x for x in proto.metadata_props if x.key == _KEY]:
        proto.metadata_props.remove(entry)
        with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
            record = json.loads(entry.value)
            if record.pop("digest") == _digest(record, proto.graph):
                attributes = _attributes(record)
                if _strip(proto.graph, record["inputs"], record["outputs"]):
                    return attributes
            # As the class names do, these outlast an optimiser's edits.
            kept["_output_specs"] = read_output_specs(record["readings"])
            if record["inputs"] or not record["preprocessor"]:
                continue  # the graph is right as it is
        warnings.warn(_EDITED, PortabilityWarning, stacklevel=2)
    loader = "keras" if proto.producer_name in ("tf2onnx", "keras2onnx") else None
    images = ImageMetadata(loader, is_bgr=False, is_native=proto.producer_name == "dl4py")
    return kept | {"_images": images}


def _attributes(record: Mapping[str, Any]) -> dict[str, Any]:
    preprocessor = read_preprocessor(record["preprocessor"])
    images = ImageMetadata.from_json(record, preprocessor)
    found = {"preprocessor": preprocessor, "_images": images}
    if masks := record["masks"]:  # a graph declares them in its configuration
        found["training_config"] = TrainingConfig(
            updater=Adam(), features=[*masks], features_masks=[*masks.values()]
        )
    return found | {"_output_specs": read_output_specs(record["readings"])}


def preprocessing_model(path: Path, inputs: Sequence[str]) -> bytes:
    """A model of only the nodes that compute these of the file's own inputs from raw ones."""
    model = ModelProto.FromString(path.read_bytes())
    nodes = [*takewhile(_is_added, model.graph.node)]
    read = {name for node in nodes for name in structure.reads(node)}
    graph = helper.make_graph(
        nodes,
        "front",
        [x for x in model.graph.input if x.name in read],
        [helper.make_empty_tensor_value_info(name) for name in inputs],
        [x for x in model.graph.initializer if x.name in read],
    )
    front = helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)
    return bytes(front.SerializeToString())


def _is_added(node: NodeProto) -> bool:
    return bool(node.name.startswith(NODE_PREFIX))


def _digest(record: Mapping[str, Any], graph: GraphProto) -> str:
    """Where no nodes were added, any edit could be someone else's preprocessing."""
    nodes = filter(_is_added, graph.node) if record["inputs"] else graph.node
    borders = [[x.name for x in side] for side in (graph.input, graph.output)]
    digest = hashlib.sha256(json.dumps([record, borders]).encode())
    for node in sorted(nodes, key=lambda node: node.name):
        digest.update(json.dumps([node.op_type, [*node.input], [*node.output]]).encode())
        for attribute in node.attribute:
            digest.update(attribute.SerializeToString())
    return digest.hexdigest()


def _strip(graph: GraphProto, inputs: Mapping[str, Any], outputs: Sequence[str]) -> bool:
    """Unless another node has come to read a value that would go."""
    own = {
        raw_name(x): helper.make_tensor_value_info(x, CODES[t], d) for x, (t, d) in inputs.items()
    }
    gone = {x for node in filter(_is_added, graph.node) for x in node.output} - {*inputs} | {*own}
    if any(x in gone for node in graph.node if not _is_added(node) for x in structure.reads(node)):
        return False
    for position in reversed(range(len(graph.node))):
        if _is_added(graph.node[position]):
            del graph.node[position]
    for value in graph.input:
        if value.name in own:
            value.CopyFrom(own[value.name])
    graph.node.extend(helper.make_node("Identity", [scaled_name(x)], [x]) for x in outputs)
    return True
