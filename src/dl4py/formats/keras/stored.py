"""The JSON in which Keras stores a layer: {"class_name": ..., "config": {...}}."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from dl4py.errors import FormatError, UnsupportedError
from dl4py.formats.importing.sizes import Outline, check_inlined

Json: TypeAlias = dict[str, Any]

WEIGHTS = "/weights"
"""Once the file's weights are read, each layer's "config" holds its arrays under this key."""
OPTIMIZER_ARRAYS = "/optimizer_arrays"
"""The outermost model holds its optimizer's arrays under this key, in the stored order."""


class Origin(NamedTuple):
    """What wrote a file."""

    version: tuple[int, int]
    is_theano: bool = False
    is_guessed: bool = False
    """Keras 3 puts its version neither into `to_json()` nor into a file of weights."""


def prepared(model: Json) -> Json:
    """Without the wrapping of tuples, and with one "config" object for all copies of a layer."""
    model = dict(_plain(model))
    if not is_model(model):
        raise UnsupportedError(
            f"{model['class_name']} is a subclassed model, whose computation is code and not in "
            "the file. Rebuild it with Keras's functional API"
        )
    _unify(model, {}, ())
    check_inlined(_Part(id(model["config"]), model), _outline, "nested models")
    return model


def _plain(value: Any) -> Any:
    if isinstance(value, dict) and value.get("class_name") == "__tuple__":
        value = value["items"] if "items" in value else value["config"]["value"]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _unify(layer: Json, shared: dict[int, Json], around: tuple[int, ...]) -> None:
    if isinstance(layer["config"], list):  # a Sequential before Keras 2.2
        layer["config"] = {"name": layer.get("name", "sequential"), "layers": layer["config"]}
    if (number := layer.get("shared_object_id")) is not None:
        if number in around:
            raise FormatError(f"the model {name_of(layer)!r} holds itself")
        if (first := shared.setdefault(number, layer["config"])) is not layer["config"]:
            layer["config"] = first
            return
        around = (*around, number)
    for place, part in enumerate(parts(layer)):
        _unify(part, shared, around)
        if "name" not in part["config"]:  # a user's `get_config` need not call its base's
            part.setdefault("name", f"{part['class_name']}_{place}")


@dataclass(frozen=True)
class _Part:
    config_id: int
    layer: Json = field(compare=False)


def _outline(part: _Part) -> Outline[_Part]:
    layer, config = part.layer, part.layer["config"]
    if is_model(layer) or layer["class_name"] == "Merge":
        inner = [(x, len(x.get("inbound_nodes") or [None])) for x in config.get("layers", [])]
    elif layer["class_name"] in ("Bidirectional", "TimeDistributed"):
        inner = [(config["layer"], 2 if layer["class_name"] == "Bidirectional" else 1)]
    else:
        inner = []
    return Outline(1, ((_Part(id(x["config"]), x), times) for x, times in inner))


def is_model(layer: Json) -> bool:
    return layer["class_name"] == "Sequential" or "input_layers" in layer["config"]


def is_operation(layer: Json) -> bool:
    """Whether it is of `keras.ops`, as x + y is. Those are listed with the layers, but are none."""
    if module := layer.get("module"):
        return bool(re.match(r"keras(\.src)?\.ops", module))
    nodes = layer.get("inbound_nodes") or [None]
    is_from_keras_3 = isinstance(nodes[0], dict) and "args" in nodes[0]
    return is_from_keras_3 and "trainable" not in layer["config"] and not is_model(layer)


def name_of(layer: Json) -> str:
    return str(layer.get("name") or layer["config"]["name"])


def parts(layer: Json) -> list[Json]:
    """The layers in it that could also be used elsewhere."""
    if layer["class_name"] == "TimeDistributed":
        return [layer["config"]["layer"]]
    if is_model(layer) or layer["class_name"] == "Merge":  # Keras 1's holds the models it joins
        return [part for part in layer["config"].get("layers", []) if not is_operation(part)]
    return []


def wrapped_layers(layer: Json) -> list[Json]:
    """A wrapper's layers, or a recurrent layer's cells."""
    config = layer["config"]
    cells = config["cells"] if layer["class_name"] == "StackedRNNCells" else []
    inner = *map(config.get, ("layer", "backward_layer", "cell")), *cells
    return [x for x in inner if isinstance(x, dict) and "config" in x]


def leaves(layer: Json) -> Iterator[Json]:
    """The layers that may have weights, in Keras's order."""
    for part in (inner := parts(layer)):
        yield from leaves(part)
    if not inner:
        yield layer
