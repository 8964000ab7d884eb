"""The weights of `.keras` and `.weights.h5` files: a tree that follows the objects' attributes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from dl4py.errors import FormatError
from dl4py.formats.keras.hdf5 import Group
from dl4py.formats.keras.stored import (
    OPTIMIZER_ARRAYS,
    WEIGHTS,
    Json,
    Origin,
    is_model,
    leaves,
    parts,
)
from dl4py.ops.record import Array

_Tree: TypeAlias = dict[str, Any]

_LISTS_OF_LAYERS = ("layers", "_layer_checkpoint_dependencies")
_PROJECTIONS = ("query_dense", "key_dense", "gate_dense", "value_dense")
_ORDER = ("vars", "forward_layer", "backward_layer", *_PROJECTIONS)


def holds_a_model(root: Group) -> bool:
    return any(name.startswith(_LISTS_OF_LAYERS) for name in root.members)


def attach(model: Json, shards: Iterable[Group], origin: Origin) -> None:
    tree: _Tree = {}
    is_compiled = bool(model.get("compile_config"))
    for root in shards:
        for path in root.leaves():
            *folders, name = re.split(r"[/\\]", path)  # some versions join paths as Windows does
            if folders[:1] != ["optimizer"] or (folders[1:] == ["vars"] and is_compiled):
                branch = tree
                for folder in folders:
                    branch = branch.setdefault(folder, {})
                branch[name] = root.array(path)
    model[OPTIMIZER_ARRAYS] = list(_arrays(tree.pop("optimizer", {}), {}))
    _Walk(origin).attach(model, tree)


class _Walk:
    """A shared layer's weights lie only where it is met first."""

    def __init__(self, origin: Origin) -> None:
        self._numbers_repeats = origin.version >= (3, 0)
        self._seen: set[int] = set()
        self._weighted: dict[Any, list[Json]] = defaultdict(list)

    def attach(self, layer: Json, tree: _Tree) -> None:
        if not tree and (earlier := self._twin(layer)):
            layer["config"] = earlier
        if id(config := layer["config"]) in self._seen:
            return
        self._seen.add(id(config))
        if is_model(layer):
            self._attach_parts(layer, next((tree[x] for x in _LISTS_OF_LAYERS if x in tree), {}))
        elif layer["class_name"] == "TimeDistributed":
            self.attach(config["layer"], tree.get("layer", {}))
        else:
            if "forward_layer" in tree:  # Keras 2 also keeps the layer that it copied that from
                tree.pop("layer", None)
            config[WEIGHTS] = list(_arrays(tree, config))
        if any(leaf["config"].get(WEIGHTS) for leaf in leaves(layer)):
            self._weighted[layer["class_name"], config.get("name")].append(config)

    def _attach_parts(self, model: Json, stored: _Tree) -> None:
        counts = Counter[str]()
        wanted = Counter(_stem(x) for x in parts(model) if id(x["config"]) not in self._seen)
        for part in parts(model):
            stem = _stem(part)
            if not self._numbers_repeats:  # then a repeat shows only in that the last is missing
                last = f"{stem}_{wanted[stem] - 1}" if wanted[stem] > 1 else stem
                if id(part["config"]) in self._seen:
                    continue
                if last not in stored and self._twin(part):
                    wanted[stem] -= 1
                    self.attach(part, {})
                    continue
            self.attach(part, stored.pop(_numbered(stem, counts), {}))
        if stored:
            raise FormatError(f"the model has no layer for the weights of {next(iter(stored))!r}")

    def _twin(self, layer: Json) -> Json | None:
        """The one earlier layer that is just like it. Keras loses the mark of a shared layer that
        a nested model uses first, and `to_json` has no such marks."""
        earlier = self._weighted[layer["class_name"], layer["config"].get("name")]
        is_alike = len(earlier) == 1 and _bare(earlier[0]) == _bare(layer["config"])
        return earlier[0] if is_alike else None


def _bare(stored: Any) -> Any:
    if isinstance(stored, dict):
        return {k: _bare(x) for k, x in stored.items() if k not in (WEIGHTS, "shared_object_id")}
    return [*map(_bare, stored)] if isinstance(stored, list) else stored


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
