"""configuration.json: a MultiLayerConfiguration or a ComputationGraphConfiguration."""

import operator
import reprlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dl4py import limits
from dl4py.errors import FormatError, located
from dl4py.formats.dl4j.classes.structure import VERTICES  # its package fills the codec
from dl4py.formats.dl4j.codec import Json, decode, encode
from dl4py.formats.parsing import reading
from dl4py.nn.assembly import Assembly
from dl4py.nn.builders import CHAIN_INPUT
from dl4py.nn.configuration import Configuration, Vertex, guess_input_type, in_dl4j_order
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import GraphVertex, Layer, Wrapper, unwrapped, with_settings
from dl4py.train.schedules import Clock

JAVA_DTYPES = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE"}

_CHOSEN_NAME = "dl4pyName"  # for a name that would be taken for one of DL4J's own making
_GRADIENT_DESCENT = "STOCHASTIC_GRADIENT_DESCENT"
_OPTIMIZER_KEYS = {
    "optimizationAlgo": _GRADIENT_DESCENT,
    "stepFunction": None,
    "minimize": True,  # DL4J never reads it
    "maxNumLineSearchIterations": 5,
}


def write_configuration(assembly: Assembly, clock: Clock, *, as_chain: bool) -> Json:
    # DL4J's setters count on alphabetical order: "epochCount" before "confs" crashes it.
    return dict(sorted(_configuration_keys(assembly, clock, as_chain).items()))


def _configuration_keys(assembly: Assembly, clock: Clock, as_chain: bool) -> Json:
    configuration = assembly.configuration
    counters = {
        "iterationCount": clock.iteration,
        "epochCount": clock.epoch,
        "dataType": JAVA_DTYPES[configuration.dtype],
        "cacheMode": "NONE",
    }
    seed = (configuration.seed + 2**63) % 2**64 - 2**63
    kept, length = configuration.kept_keys, configuration.tbptt_length
    blank = counters | {key: kept.get(key, usual) for key, usual in _OPTIMIZER_KEYS.items()}
    blank |= {"seed": seed, "miniBatch": configuration.mini_batch}
    common = counters | {
        "backpropType": "TruncatedBPTT" if length else "Standard",
        "tbpttFwdLength": length or 20,
        "tbpttBackLength": min(length or 20, kept.get("tbpttBackLength", length or 20)),
        "trainingWorkspaceMode": "ENABLED",
        "inferenceWorkspaceMode": "ENABLED",
    }
    keys: dict[str, list[str]] = defaultdict(list)
    for parameter in assembly.parameters:
        keys[parameter.vertex].append(parameter.key)

    def conf(name: str, java_name: str) -> Json:
        with located(f"layer {name!r}"):
            layer = encode(_renamed(configuration.vertices[name].layer, java_name))
        chosen = (
            {_CHOSEN_NAME: name}
            if as_chain and name == java_name and _looks_automatic(name)
            else {}
        )
        return blank | {"layer": layer, "variables": keys[name]} | chosen

    if as_chain:
        numbered = list(enumerate(configuration.vertices.items()))
        return common | {
            "confs": [
                conf(name, f"layer{i}" if name == str(i) else name) for i, (name, _) in numbered
            ],
            "inputPreProcessors": {
                str(i): encode(vertex.preprocessor)
                for i, (_, vertex) in numbered
                if vertex.preprocessor
            },
        }

    def vertex_json(name: str, vertex: Vertex) -> Any:
        if isinstance(unwrapped(vertex.layer), GraphVertex):
            return encode(vertex.layer)
        return {
            "@class": f"{VERTICES}.LayerVertex",
            "layerConf": conf(name, name),
            "preProcessor": encode(vertex.preprocessor),
            "outputVertex": name in configuration.outputs,
        }

    order = [*configuration.inputs, *configuration.vertices]
    return common | {
        "networkInputs": list(configuration.inputs),
        "networkOutputs": list(configuration.outputs),
        "vertices": {
            name: vertex_json(name, vertex) for name, vertex in configuration.vertices.items()
        },
        "vertexInputs": {
            name: list(vertex.inputs) for name, vertex in configuration.vertices.items()
        },
        "topologicalOrder": list(range(len(order))),
        "topologicalOrderStr": order,
        "defaultConfiguration": blank | {"layer": None, "variables": []},
    }


def check_outline(json: Any) -> None:
    """Before any work is done for each layer."""
    layers = (json.get("confs") or json.get("vertices")) if isinstance(json, dict) else None
    if not isinstance(layers, list | dict) or not layers:
        raise FormatError(
            f'expected layers under "confs" or "vertices", found {reprlib.repr(json)}'
        )
    limits.spend("nodes", len(layers), "its layers")


def read_clock(iteration: Any, epoch: Any) -> Clock:
    if not all(isinstance(count, int) and 0 <= count < 2**63 for count in (iteration, epoch)):
        found = reprlib.repr((iteration, epoch))
        raise FormatError(f"expected counts of iterations and epochs, found {found}")
    return Clock(iteration, epoch)


def read_configuration(
    json: Json, dtype: str, input_types: Mapping[str, InputType]
) -> Configuration:
    """`input_types` are those that dl4py stored beside it. DL4J stores none."""
    if "confs" in json:
        inputs = list(input_types) or [CHAIN_INPUT]
        vertices = _read_chain(json, inputs[0])
        outputs, first_conf = list(vertices)[-1:], json["confs"][0]
    else:
        inputs, outputs = json["networkInputs"], json["networkOutputs"]
        first_conf = json["defaultConfiguration"]
        vertices = _read_graph(json)
    return Configuration(
        inputs={name: input_types.get(name) or guess_input_type(name, vertices) for name in inputs},
        vertices=vertices,
        outputs=tuple(outputs),
        seed=operator.index(first_conf.get("seed", 0)),
        dtype=dtype,
        tbptt_length=json["tbpttFwdLength"]
        if json.get("backpropType") == "TruncatedBPTT"
        else None,
        mini_batch=first_conf.get("miniBatch", True),
        unsupported_optimizer=_unsupported_optimizer(first_conf),
        kept_keys={key: first_conf[key] for key in _OPTIMIZER_KEYS if key in first_conf}
        | {"tbpttBackLength": json.get("tbpttBackLength", 20)},
    )


def _unsupported_optimizer(conf: Json) -> str | None:
    if (algorithm := conf.get("optimizationAlgo") or _GRADIENT_DESCENT) != _GRADIENT_DESCENT:
        return f"{algorithm}, a line search"
    step = conf.get("stepFunction")
    return f"the step function {step}" if step and "negative" not in str(step).lower() else None


def _looks_automatic(name: str) -> bool:
    return name.removeprefix("layer").isdecimal()


def _read_chain(json: Json, previous: str) -> dict[str, Vertex]:
    names = [conf["layer"].get("layerName") for conf in json["confs"]]
    reserved = {previous, *map(str, range(len(names)))}
    vertices, uses = {}, Counter(names)
    for index, (name, conf) in enumerate(zip(names, json["confs"], strict=True)):
        # DL4J calls an unnamed layer "layer<index>", and lets two layers share a name.
        if not name or name == f"layer{index}" or name in reserved or uses[name] > 1:
            name = conf.get(_CHOSEN_NAME, str(index))
        if not isinstance(name, str) or name in vertices:
            raise FormatError(f"expected a name of its own for layer {index}, found {name!r}")
        with reading(f"layer {name!r}"):
            preprocessor = decode((json.get("inputPreProcessors") or {}).get(str(index)))
            vertices[name], previous = Vertex(_read_layer(conf), (previous,), preprocessor), name
    return vertices


def _read_graph(json: Json) -> dict[str, Vertex]:
    vertices = {}
    for name, stored in json["vertices"].items():
        with reading(f"layer {name!r}"):
            if name not in json["vertexInputs"] or name in json["networkInputs"]:
                raise FormatError('expected it in "vertexInputs", and not in "networkInputs"')
            layer = _read_layer(stored["layerConf"]) if "layerConf" in stored else decode(stored)
            preprocessor = decode(stored.get("preProcessor")) if "layerConf" in stored else None
            vertices[name] = Vertex(layer, tuple(json["vertexInputs"][name]), preprocessor)
    ordered = in_dl4j_order(json["networkInputs"], vertices)
    if json.get("topologicalOrder") and json.get("topologicalOrderStr"):
        return _in_stored_order(vertices, json["topologicalOrderStr"])
    return ordered


def _in_stored_order(vertices: Mapping[str, Vertex], order: list[str]) -> dict[str, Vertex]:
    position = {name: index for index, name in enumerate(order) if name in vertices}
    for name, vertex in vertices.items():
        if name not in position or any(position.get(x, -1) > position[name] for x in vertex.inputs):
            raise FormatError(f'expected {name!r} after its inputs in "topologicalOrderStr"')
    return {name: vertices[name] for name in position}


def _read_layer(conf: Json) -> Layer:
    layer = _renamed(decode(conf["layer"]), None)
    # DL4J goes by the parameters that the layer lists, whatever its own flag says.
    return with_settings(
        layer, {"use_log_std": "var" not in conf["variables"]} if conf.get("variables") else {}
    )


def _renamed(layer: Layer, name: str | None) -> Layer:
    if isinstance(layer, Wrapper):
        return replace(layer, name=name, layer=_renamed(layer.layer, name))
    return replace(layer, name=name)
