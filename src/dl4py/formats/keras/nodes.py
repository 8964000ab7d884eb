"""Who calls whom in a functional model: the stored nodes of all versions, in one form."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from dl4py.errors import FormatError
from dl4py.formats.keras.stored import Json, is_model, name_of

_CONSTANT = "_CONSTANT_VALUE"


@dataclass(frozen=True)
class Tensor:
    """One output of a layer's call."""

    source: str
    index: int = 0
    call: int = 0
    shape: Any = field(default=None, compare=False)
    """Only Keras 3 stores it."""


class Node(NamedTuple):
    layer: Json
    call: int
    args: list[Any]
    kwargs: Json


def mapped(structure: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(structure, dict):
        return {key: mapped(item, change) for key, item in structure.items()}
    if isinstance(structure, list):
        return [mapped(item, change) for item in structure]
    return change(structure) if isinstance(structure, Tensor) else structure


def flat(structure: Any) -> Iterator[Any]:
    """In Keras's order, which sorts a dict by its keys."""
    if isinstance(structure, dict):
        structure = [structure[key] for key in sorted(structure)]
    if isinstance(structure, list):
        for item in structure:
            yield from flat(item)
    else:
        yield structure


def paths(structure: Any) -> Iterator[tuple[tuple[Any, ...], Tensor]]:
    """Inputs or outputs in the stored order, each with the keys and indices that lead to it."""
    if isinstance(structure, Tensor):
        yield (), structure
        return
    for step, item in structure.items() if isinstance(structure, dict) else enumerate(structure):
        yield from (((step, *path), x) for path, x in paths(item))


def tensors(structure: Any) -> list[Tensor]:
    return [item for item in flat(structure) if isinstance(item, Tensor)]


def wiring(config: Json) -> tuple[Any, list[Node], Any]:
    """The inputs, the nodes in an order that they can run in, and the outputs."""
    layers: dict[str, Json] = {}
    for layer in config["layers"]:
        if layers.setdefault(name_of(layer), layer) is not layer:
            raise FormatError(f"two layers are named {name_of(layer)!r}")
    nodes = {
        (name, call): Node(layer, call, *_arguments(node, layers))
        for name, layer in layers.items()
        for call, node in enumerate(layer.get("inbound_nodes") or [])
    }
    inputs, outputs = (_parsed(config[side], layers) for side in ("input_layers", "output_layers"))
    inner = [tensor for node in nodes.values() for tensor in tensors([node.args, node.kwargs])]
    for tensor in (*inner, *tensors([inputs, outputs])):
        if tensor.source not in layers:
            raise FormatError(f"expected a layer {tensor.source!r}, but its model has none")
    is_keras_3 = any(_is_keras_3(x) for y in layers.values() for x in y.get("inbound_nodes") or [])
    # Keras 3 numbers the calls in one way for the outputs, and in another between the layers.
    among = inner if is_keras_3 else inner + tensors(outputs)
    renumbered = _renumbering(layers, among, models_start_at=0 if is_keras_3 else 1)
    outputs = mapped(outputs, _renumbering(layers, tensors(outputs) if is_keras_3 else among, 1))
    order = TopologicalSorter[tuple[str, int]]()
    for key, node in nodes.items():
        args, kwargs = mapped([node.args, node.kwargs], renumbered)
        nodes[key] = node._replace(args=args, kwargs=kwargs)
        order.add(key, *((x.source, x.call) for x in tensors([args, kwargs])))
    try:
        return inputs, [nodes[key] for key in order.static_order() if key in nodes], outputs
    except CycleError as error:
        names = [name for name, _ in error.args[1][:-1]]
        raise FormatError(f"the layers {names[:8]} form a cycle") from None


def _renumbering(
    layers: dict[str, Json], among: list[Tensor], models_start_at: int
) -> Callable[[Tensor], Tensor]:
    """A nested model may count its own construction as its first call."""
    calls = defaultdict(set)
    for tensor in among:
        calls[tensor.source].add(tensor.call)

    def renumbered(tensor: Tensor) -> Tensor:
        layer, used = layers[tensor.source], calls[tensor.source]
        count = len(layer.get("inbound_nodes") or [])
        is_sequential_3 = layer["class_name"] == "Sequential" and _is_keras_3(_first_node(layer))
        start = models_start_at * (is_model(layer) and not is_sequential_3 and 0 not in used)
        return replace(tensor, call=tensor.call - start if count > 1 else 0)

    return renumbered


def _first_node(layer: Json) -> Any:
    return (layer.get("inbound_nodes") or [None])[0]


def _is_keras_3(node: Any) -> bool:
    return isinstance(node, dict) and node.keys() == {"args", "kwargs"}


def _arguments(node: Any, layers: dict[str, Json]) -> tuple[list[Any], Json]:
    if _is_keras_3(node):
        return _parsed(node["args"], {}), _parsed(node["kwargs"], {})
    # Before, a node is the first argument, and each of its tensors repeats the keywords.
    kwargs: Json = {}

    def first_argument(stored: Any) -> Any:
        if isinstance(stored, dict):
            return {key: first_argument(item) for key, item in stored.items()}
        if not (stored and isinstance(stored[0], str)):
            return [first_argument(item) for item in stored]
        if stored[0] != _CONSTANT and stored[0] not in layers:
            raise FormatError(
                f"a layer's input {stored[0]!r} is not in its model. tf.keras writes such .h5 "
                "files for a layer that two models share, and cannot read them either"
            )
        kwargs.update(*(_parsed(keywords, layers) for keywords in stored[3:]))
        return stored[2] if stored[0] == _CONSTANT else _parsed(stored[:3], layers)

    return [first_argument(node)], kwargs


def _parsed(stored: Any, layers: dict[str, Json]) -> Any:
    """With a Tensor for each reference to one."""
    match stored:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": [name, call, index]}}:
            return Tensor(name, index, call, stored["config"].get("shape"))
        case [str(name), int(call), int(index)] if name in layers:
            return Tensor(name, index, call)
        case dict():
            return {key: _parsed(item, layers) for key, item in stored.items()}
        case list():
            return [_parsed(item, layers) for item in stored]
    return stored
