"""Model files that are wrong in a few places, for Hypothesis and for the fuzzer.

Most changed bytes only break a checksum or the syntax, so `Document` changes whole values instead.
"""

import copy
import io
import json
import math
import warnings
import zipfile
from collections import defaultdict
from contextlib import suppress

import numpy as np

import dl4py
from dl4py import SameDiff, data
from dl4py.formats.flatbuffers import tables
from support import archives, flat_graphs
from support.cases import all_cases, variants
from support.named_ops import CASES

NUMBERS = [0, 1, -1, 2, 3, 7, 100, 127, 2**15, 2**31 - 1, -(2**31), 2**40, 2**63 - 1]
ODD_VALUES = [*NUMBERS, 10**30, 0.5, 1e300, math.inf, math.nan, None, True, "", "NaN", "x", [], {}]
_JSON_FIELDS = ("dl4py", "trainingConfig")


class Document:
    """A `.zip` or `.fb` file as one tree, with the JSON in it parsed."""

    def __init__(self, path):
        self._is_zip = zipfile.is_zipfile(path)
        parts = archives.entries(path) if self._is_zip else tables.decode(path.read_bytes())
        self._in_json = [x for x in parts if x.endswith((".json", *_JSON_FIELDS)) and parts[x]]
        self.tree = parts | {name: json.loads(parts[name]) for name in self._in_json}
        self.places = [*_places(self.tree)]
        self._by_kind = defaultdict(list)
        for place in self.places:
            self._by_kind[_kind(place)].append(place)

    def __getitem__(self, place):
        return _at(self.tree, place)

    def with_values(self, changes):
        """The file's bytes, with these values by place. Empty if the format cannot say that."""
        tree = self.tree
        for place, value in changes.items():
            with suppress(LookupError, TypeError):  # an earlier change took the place away
                tree = _replaced(tree, place, value)
        parts = tree | {name: json.dumps(tree[name], default=bytes.hex) for name in self._in_json}
        try:
            return zipped(parts) if self._is_zip else bytes(tables.encode(parts))
        except (TypeError, ValueError, OverflowError, AttributeError, KeyError):
            return b""

    def mutated(self, choices):
        """Each pair of numbers picks a place, and an odd value or that of another place."""
        changes = {}
        for where, what in choices:
            place = self.places[where % len(self.places)]
            odd, other = ODD_VALUES, self.places[what // 2 % len(self.places)]
            if place[0] not in self._in_json:  # where the type of a value is fixed
                odd = NUMBERS if isinstance(self[place], int) else [None, "x", []]
                alike = self._by_kind[_kind(place)]
                other = alike[what // 2 % len(alike)]
            elif other[0] not in self._in_json:
                other = place
            changes[place] = self[other] if what % 2 else odd[what // 2 % len(odd)]
        return self.with_values(changes)


def _places(tree, place=()):
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            if tree[key] is not None:
                yield (*place, key)
                yield from _places(tree[key], (*place, key))


def _kind(place):
    return tuple(key for key in place if isinstance(key, str)), len(place)


def _at(tree, place):
    return _at(tree[place[0]], place[1:]) if place else tree


def _replaced(tree, place, value):
    if not place:
        return value
    changed = copy.copy(tree)
    changed[place[0]] = _replaced(tree[place[0]], place[1:], value)
    return changed


def zipped(entries):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in entries.items():
            if content is not None:
                archive.writestr(name, content)
    return stream.getvalue()


def load_or_refuse(path, content, load=dl4py.load):
    """Whether it loads. Only dl4py's own errors may say no, and not for lack of memory."""
    path.unlink(missing_ok=True)  # ext4 waits for the disk when a file is overwritten
    path.write_bytes(content)
    try:
        with warnings.catch_warnings(action="ignore"):
            load(path)
    except dl4py.Dl4pyError as error:
        if "more memory" in str(error) or path.name not in str(error):
            raise
        return False
    return True


def saved(model, path):
    with warnings.catch_warnings(action="ignore"):
        dl4py.save(model, path)
    return path


def every_layer(folder):
    """A `.zip` of each case."""
    return [saved(next(variants(x)).network(), folder / f"{x.name}.zip") for x in all_cases()]


def every_named_op(folder):
    """An `.fb` of each op's first sample, with placeholders for the inputs that are floats."""
    samples = {op.name: sample for op, _, sample in reversed(CASES) if not sample.rejected}
    paths = []
    for name, sample in sorted(samples.items()):
        sd = SameDiff()
        inputs = [
            sd.placeholder(f"in{index}", x.shape, x.dtype.name)
            if x.dtype.kind == "f" and x.ndim
            else sd.constant(f"in{index}", x)
            for index, x in enumerate(map(np.asarray, sample.inputs))
        ]
        sd._apply(name, inputs, sample.arguments, None)
        paths.append(saved(sd, folder / f"{name}.fb"))
    return paths


def graphs(folder):
    """`.fb` files with control flow, with a training configuration and its state, and of layers."""
    models = [build() for build in flat_graphs.CONTROL_FLOW.values()]
    models += [flat_graphs.fit(flat_graphs.mlp(), 1), flat_graphs.cnn(), flat_graphs.lstm()]
    return [saved(model, folder / f"graph{index}.fb") for index, model in enumerate(models)]


def normalizers():
    """One of each kind. The multi ones are for the inputs "a" and "b" and the output "y"."""
    x = np.arange(12.0).reshape(4, 3)
    several = dl4py.DataSet({"a": x, "b": x[:, :2]}, {"y": x})
    hybrid = {"inputs": {"b": data.NormalizerMinMaxScaler()}}
    return [
        data.NormalizerStandardize(fit_label=True).fit(x, x),
        data.NormalizerMinMaxScaler().fit(x),
        data.ImagePreProcessingScaler(),
        data.MultiNormalizerStandardize().fit(several),
        data.MultiNormalizerMinMaxScaler(fit_label=True).fit(several),
        data.MultiNormalizerHybrid(**hybrid, all_outputs=data.NormalizerStandardize()).fit(several),
    ]
