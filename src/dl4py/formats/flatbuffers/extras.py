"""What dl4py keeps of a graph and Java has no field for: JSON, in a field that Java passes over."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast, get_args

from dl4py.errors import FormatError
from dl4py.formats.dl4j.codec import Json, decode, encode
from dl4py.formats.dl4j.configuration import read_clock
from dl4py.formats.dl4j.extras import (
    FORMAT_VERSION,
    check_version,
    read_names,
    read_policy,
    write_policy,
)
from dl4py.formats.dl4j.normalizer import read_normalizer
from dl4py.formats.parsing import parse_json
from dl4py.graph import Graph, Origin, Role, Variable
from dl4py.graph.origin import Kind
from dl4py.pipeline.codec import (
    read_output_specs,
    read_preprocessor,
    write_output_specs,
    write_preprocessor,
)
from dl4py.pipeline.metadata import ImageMetadata
from dl4py.samediff.model import SameDiff
from dl4py.samediff.targets import specs_to_keep
from dl4py.train.position import Position

RANDOM_STATE = ""
"""Stands for the random state among the names of an op's inputs."""
_TRAITS = ("role", "scope", "in_batch_norm")


@dataclass
class Extras:
    version: int = FORMAT_VERSION
    originals: dict[str, Json] = field(default_factory=dict)
    """By a node's first output: its "op" and "inputs", where Java's fields do not say it all.

    If Java has it as several nodes, also its "outputs", and the first outputs of those "helpers".
    """
    scaffolding: list[str] = field(default_factory=list)
    """Constants and identities that are there for the sake of Java, and have no name here."""
    placeholders: dict[str, Any] = field(default_factory=dict)
    """The dimensions of those whose shape is enforced."""
    frozen: list[str] = field(default_factory=list)
    """Stored variables that do not train. To Java they are constants."""
    updates: dict[str, str] = field(default_factory=dict)
    outputs: list[str] | None = None
    seed: int = 0
    clock: Sequence[int] = (0, 0)
    rates: Json = field(default_factory=dict)
    predictions: str | None = None
    class_names: list[str] | None = None
    preprocessor: Json = field(default_factory=dict)
    bookmark: Json | None = None
    feature_names: list[str] | None = None
    onnx_metadata: str = ""
    """In Base64."""
    policy: Json = field(default_factory=dict)
    parameters: dict[str, Json] = field(default_factory=dict)
    """By variable: its role and its scope, where anybody gave those."""
    origins: dict[str, list[str]] = field(default_factory=dict)
    """By a node's first output: the kind, name, op and scope of its origin."""
    stages: Json = field(default_factory=dict)
    """What preprocesses in Java: its "values", the shapes of the "inputs" that it replaces, and
    the file's names for the "outputs" whose own it has taken."""
    training: str | None = None
    """The training configuration of a file with stages."""
    readings: Json = field(default_factory=dict)
    """By output, what its numbers mean."""

    @staticmethod
    def parse(text: str | None) -> "Extras":
        if text is None:
            return Extras()
        check_version(stored := parse_json(text))
        return Extras(**stored)

    def text(self) -> str:
        return json.dumps(vars(self))

    def note_origin(self, name: str, origin: Origin) -> None:
        """The user's lines stay out of the file."""
        if origin.line:
            origin = Origin("node", name, scope=origin.scope)
        if origin and origin != Origin("node", name):
            self.origins[name] = [origin.kind, origin.name, origin.op, origin.scope]

    def origin(self, name: str) -> Origin | None:
        match self.origins.get(name):
            case None:
                return None
            case ["layer" | "loss" | "node" as kind, str(source), str(op), str(scope)]:
                return Origin(cast(Kind, kind), source, op, scope)
        raise FormatError(f"expected an origin for {name!r}, found {self.origins[name]}")

    def record(self, sd: SameDiff, outputs: list[str] | None) -> None:
        """Take over the model's settings."""
        config = sd.training_config
        self.outputs = outputs
        self.seed, self.clock = sd.training_state.seed, sd.training_state.clock
        self.bookmark, self.feature_names = sd.training_state.position.to_json(), sd.feature_names
        self.onnx_metadata = base64.b64encode(sd._onnx_metadata).decode()
        if sd.outputs:
            self.readings = write_output_specs(specs_to_keep(sd, outputs or sd.outputs))
        self.policy = write_policy(sd._policy)
        for op in (node.op for node in sd._graph.nodes if isinstance(node.op, Variable)):
            if traits := {key: getattr(op, key) for key in _TRAITS if getattr(op, key)}:
                self.parameters[op.name] = traits
        self.updates = {name: value.name for name, value in sd._graph.updates.items()}
        self.rates, self.predictions = encode(sd._rates), config.predictions if config else None
        self.class_names, self.preprocessor = sd.class_names, write_preprocessor(sd.preprocessor)
        self.preprocessor |= sd._images.to_json()

    def restore(self, sd: SameDiff) -> None:
        """Hand them back, once the graph and its training configuration are there."""
        if self.outputs is not None:
            sd.set_outputs(*self.outputs)
        sd._graph.updates = {name: sd._graph[value] for name, value in self.updates.items()}
        sd.training_state.position = Position.from_json(self.bookmark)
        sd._rates = {name: decode(rate) for name, rate in self.rates.items()}
        sd._frozen, sd.class_names = set(self.frozen), read_names(self.class_names, "class")
        sd.feature_names = read_names(self.feature_names, "feature")
        sd._onnx_metadata = base64.b64decode(self.onnx_metadata)
        for node in sd._graph.nodes:
            if isinstance(op := node.op, Variable):
                node.op = _with_traits(op, self.parameters.get(op.name), sd._graph)
        sd._output_specs = read_output_specs(self.readings)
        sd._set_policy(read_policy(self.policy))
        if not sd.training_config:
            sd.training_state.clock = read_clock(*self.clock)
        sd.preprocessor = read_preprocessor(self.preprocessor) or _of_version_1(self.preprocessor)
        sd._images = ImageMetadata.from_json(self.preprocessor, sd.preprocessor)


def _of_version_1(stored: Json) -> Any:
    """It holds a fitted normaliser as normalizer.bin."""
    if embedded := stored.get("bytes"):
        return read_normalizer(io.BytesIO(base64.b64decode(embedded)), *stored["names"])
    return None


def _with_traits(op: Variable, stored: Json | None, graph: Graph) -> Variable:
    if stored is None:  # a layer's parameter is known by its name, "LAYER_KEY"
        layer, _, key = op.name.rpartition("_")
        return replace(op, scope=layer) if key.isidentifier() and layer in graph.values else op
    role, scope = stored.get("role"), stored.get("scope", "")
    if role not in (None, *get_args(Role)) or not isinstance(scope, str):
        raise FormatError(f"expected a role and a scope for {op.name!r}, found {stored}")
    return replace(op, role=role, scope=scope, in_batch_norm=bool(stored.get("in_batch_norm")))
