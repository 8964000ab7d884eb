"""The weights of `.h5` files: a list of arrays under the name of each of the outermost layers."""

import re
from collections.abc import Iterator
from typing import TypeAlias

from dl4py.errors import FormatError
from dl4py.formats.keras.hdf5 import Group
from dl4py.formats.keras.stored import (
    WEIGHTS,
    Json,
    Origin,
    is_model,
    is_operation,
    leaves,
    name_of,
    parts,
)
from dl4py.ops.record import Array

_MATRICES = {
    1: r"(TimeDistributed)?Dense|((Atrous|Depthwise|De)?[Cc]onv(olution)?|LocallyConnected)\dD\w*",
    2: r"(SeparableConv(olution)?|ConvLSTM)\dD|(CuDNN)?(SimpleRNN|GRU|LSTM)(Cell)?",
}
_PROJECTIONS = ("query", "key", "gate", "value", "attention_output")

_Named: TypeAlias = tuple[str, Array]


def attach(model: Json, root: Group, origin: Origin) -> None:
    """A file of weights alone may come from a twin with other names. Then the order counts."""
    groups = {name: root.group(name) for name in root.names("layer_names")}
    filled = {
        name: [(key, group.array(key)) for key in keys]
        for name, group in groups.items()
        if group is not None and (keys := group.names("weight_names"))
    }
    _complete_users_layers(model, [*groups])
    layers = {name_of(layer): layer for layer in _outermost(model, groups)}
    weighted = [
        name for name, layer in layers.items() if any(map(any, map(weight_counts, leaves(layer))))
    ]
    if not layers.keys() >= filled.keys() >= set(weighted):
        if len(weighted) != len(filled):
            raise FormatError(
                f"expected the weights of {len(weighted)} layers, found those of {len(filled)}"
            )
        filled = dict(zip(weighted, filled.values(), strict=True))
    for name, arrays in filled.items():
        _share_out(layers[name], arrays, origin)


def written_by_theano(root: Group) -> bool:
    """Keras 1 does not say, but only TensorFlow ends the names of its variables in ":0"."""
    if "backend" in root.attributes:
        return bool(root.attributes["backend"] == "theano")
    groups = (root.group(name) for name in root.names("layer_names"))
    return not any(":" in key for x in groups if x for key in x.names("weight_names"))


def _complete_users_layers(model: Json, listed: list[str]) -> None:
    """One that stores only its own settings has no name in a Sequential, and elsewhere looks like
    an operation. The list has the names of all layers in order, and of no operation."""
    layers, names = model["config"]["layers"], set(listed)
    if model["class_name"] == "Sequential":
        for layer, name in zip(layers[::-1], listed[::-1], strict=False):  # it may lack the input
            if "name" not in layer["config"]:
                layer["name"] = name
    for layer in filter(is_operation, layers):
        if name_of(layer) in names:
            layer["config"]["trainable"] = True


def _outermost(model: Json, stored: dict[str, Group | None]) -> Iterator[Json]:
    """Keras 1 lists the layers of a Sequential's branches and inner Sequentials as its own."""
    for layer in parts(model):
        is_spread = layer["class_name"] == "Merge" or (
            is_model(layer)
            and name_of(layer) not in stored
            and any(name_of(leaf) in stored for leaf in leaves(layer))
        )
        yield from _outermost(layer, stored) if is_spread else [layer]


def _share_out(layer: Json, arrays: list[_Named], origin: Origin) -> None:
    """A nested model's list holds what is trained of all its layers, and then the rest."""
    inner = list({id(leaf["config"]): leaf for leaf in leaves(layer)}.values())
    by_name = [[x for x in arrays if f"/{name_of(leaf)}/" in f"/{x[0]}"] for leaf in inner]
    counts = [*map(weight_counts, inner)]
    if len(inner) == 1:
        shares = [arrays]
    elif sum(map(len, by_name)) == len(arrays) and all(
        len(found) == sum(count) for found, count in zip(by_name, counts, strict=True) if any(count)
    ):
        shares = by_name
    elif sum(map(sum, counts)) == len(arrays):
        shares, remaining = [[] for _ in inner], iter(arrays)
        is_unsplit = origin.version >= (3, 0) and not layer["config"].get("trainable", True)
        for kind in 0, 1:
            for leaf, share, count in zip(inner, shares, counts, strict=True):
                is_trained = leaf["config"].get("trainable", True) and not is_unsplit
                split = count if is_trained else (0, sum(count))
                share.extend(next(remaining) for _ in range(split[kind]))
    else:
        raise FormatError(
            f"cannot tell which layers of {name_of(layer)!r} its {len(arrays)} weights belong to"
        )
    for leaf, share in zip(inner, shares, strict=True):
        leaf["config"][WEIGHTS] = [array for _, array in _as_if_unfrozen(leaf, share)]


def _as_if_unfrozen(layer: Json, arrays: list[_Named]) -> list[_Named]:
    """Within a layer too, the weights of its frozen parts come last."""
    kind, config = layer["class_name"], layer["config"]
    if kind == "Bidirectional":
        arrays = sorted(arrays, key=lambda x: "/backward_" in f"/{x[0]}")
        half = len(arrays) // 2
        backward = config.get("backward_layer") or config["layer"]
        first = _as_if_unfrozen(config["layer"], arrays[:half])
        return first + _as_if_unfrozen(backward, arrays[half:])
    if kind.endswith("Attention"):
        places = {name: place for place, name in enumerate(_PROJECTIONS)}
        return sorted(arrays, key=lambda x: places.get(f"/{x[0]}".split("/")[-2], 0))
    if kind == "RNN" and config.get("trainable", True):
        cells = config["cell"]["config"].get("cells", [])
        frozen = [
            not x["config"].get("trainable", True)
            for x in cells
            for _ in range(weight_counts(x)[0])
        ]
        if len(frozen) == len(arrays):
            stored_order = sorted(range(len(arrays)), key=frozen.__getitem__)
            return [x for _, x in sorted(zip(stored_order, arrays, strict=True))]
    return arrays


def weight_counts(layer: Json) -> tuple[int, int]:
    """How many trained and untrained arrays a built-in layer has."""
    kind, config = layer["class_name"], layer["config"]
    bias = bool(config.get("use_bias", config.get("bias", True)))
    affine = config.get("center", True) + config.get("scale", True) if "Norm" in kind else 0
    if "inner_init" in config and kind != "SimpleRNN":  # Keras 1 has arrays for each gate
        return (3 if config.get("consume_less") == "gpu" else 9 if kind == "GRU" else 12), 0
    if kind in ("Bidirectional", "RNN", "StackedRNNCells"):
        inner = config.get("cells") or [config.get("cell") or config["layer"]]
        return sum(weight_counts(x)[0] for x in inner) * (2 if kind == "Bidirectional" else 1), 0
    for matrices, kinds in _MATRICES.items():
        if re.fullmatch(kinds, kind):
            return matrices + bias, 0
    return {
        "BatchNormalization": (affine, 2),
        "LayerNormalization": (1 if config.get("rms_scaling") else affine, 0),
        "GroupNormalization": (affine, 0),
        "Normalization": (0, 3 * (config.get("mean") is None)),
        "EinsumDense": (1 + bool(config.get("bias_axes")), 0),
        "Attention": (bool(config.get("use_scale")) + (config.get("score_mode") == "concat"), 0),
        "AdditiveAttention": (bool(config.get("use_scale")), 0),
        **dict.fromkeys(("Embedding", "PReLU", "RMSNormalization"), (1, 0)),
        **dict.fromkeys(("MultiHeadAttention", "GroupedQueryAttention"), (4 + 4 * bias, 0)),
    }.get(kind, (0, 0))
