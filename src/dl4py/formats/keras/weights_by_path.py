"""The weights of `.keras` and `.weights.h5` files: a tree that follows the objects' attributes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from dl4py.errors import FormatError
from dl4py.formats.keras.hdf5 import Group
from dl4py.formats.keras.rule import Array
from dl4py.formats.keras.stored import WEIGHTS, Json, Origin, is_model, parts

_Tree: TypeAlias = dict[str, Any]

_LISTS_OF_LAYERS = ("layers", "_layer_checkpoint_dependencies")
_PROJECTIONS = ("query_dense", "key_dense", "gate_dense", "value_dense")
_ORDER = ("vars", "forward_layer", "backward_layer", *_PROJECTIONS)


def holds_a_model(root: Group) -> bool:
    return any(name.startswith(_LISTS_OF_LAYERS) for name in root.members)


def attach(model: Json, shards: Iterable[Group], origin: Origin) -> None:
    tree: _Tree = {}
    for root in shards:
        for path in root.leaves():
            *folders, name = re.split(r"[/\\]", path)  # some versions join paths as Windows does
            if folders[:1] != ["optimizer"]:
                branch = tree
                for folder in folders:
                    branch = branch.setdefault(folder, {})
                branch[name] = root.array(path)
    _attach(model, tree, origin, set())


def _attach(layer: Json, tree: _Tree, origin: Origin, seen: set[int]) -> None:
    """A shared layer's weights lie only where it is met first."""
    config = layer["config"]
    if id(config) in seen:
        return
    seen.add(id(config))
    if is_model(layer):
        stored: _Tree = next((tree[key] for key in _LISTS_OF_LAYERS if key in tree), {})
        counts = Counter[str]()
        for part in parts(layer):
            if origin.version >= (3, 0) or id(part["config"]) not in seen:
                _attach(part, stored.pop(_numbered(_stem(part), counts), {}), origin, seen)
        if stored:
            raise FormatError(f"the model has no layer for the weights of {next(iter(stored))!r}")
    elif layer["class_name"] == "TimeDistributed":
        _attach(config["layer"], tree.get("layer", {}), origin, seen)
    else:
        config[WEIGHTS] = list(_arrays(tree, config))


def _stem(layer: Json) -> str:
    """Weights are filed not under a layer's name, but under its class and a running number."""
    words = re.sub(r"\W", "", layer["class_name"])
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", words).lower()


def _numbered(stem: str, counts: Counter[str]) -> str:
    counts[stem] += 1
    return f"{stem}_{counts[stem] - 1}" if counts[stem] > 1 else stem


def _arrays(tree: _Tree, config: Json) -> Iterator[Array]:
    """A layer's own variables, then those of its sublayers, as Keras's `weights` has them."""
    if cells := config.get("cell", {}).get("config", {}).get("cells"):
        counts = Counter[str]()
        for cell in cells:
            yield from _arrays(tree["cell"]["cells"][_numbered(_stem(cell), counts)], {})
        return
    for key in sorted(tree, key=_place):
        inner = config.get("layer", {}).get("config", {}) if key.endswith("ward_layer") else {}
        yield from _arrays(tree[key], inner) if isinstance(tree[key], dict) else [tree[key]]


def _place(key: str) -> tuple[int, str, int]:
    stem, number = re.findall(r"^_?(.*?)_?(\d*)$", key)[0]
    return _ORDER.index(stem) if stem in _ORDER else len(_ORDER), stem, int(number or 0)
