"""The training configuration, the counters and the updater's state."""

import json
from collections.abc import Sequence
from typing import Any

import torch

from dl4py.errors import FormatError
from dl4py.formats.dl4j.codec import SHARED_FIELDS, Json, decode, encode, stand_in_for
from dl4py.formats.dl4j.configuration import read_clock
from dl4py.formats.flatbuffers import arrays
from dl4py.formats.flatbuffers.tables import Table
from dl4py.formats.parsing import parse_json
from dl4py.samediff.model import SameDiff
from dl4py.tensors import to_numpy, to_tensor
from dl4py.train import updaters
from dl4py.train.config import TrainingConfig

_MAPPINGS = {
    "features": "dataSetFeatureMapping",
    "labels": "dataSetLabelMapping",
    "features_masks": "dataSetFeatureMaskMapping",
    "labels_masks": "dataSetLabelMaskMapping",
}
_PENALTIES = {name: SHARED_FIELDS[name] for name in ("l1", "l2", "weight_decay")}
_STATE_KEYS: dict[type, tuple[str, ...]] = {
    updaters.Nesterovs: ("V",),
    updaters.AdaGrad: ("grad",),
    updaters.RmsProp: ("G",),
    updaters.AdaDelta: ("msg", "msdx"),
    updaters.AMSGrad: ("M", "V", "V_HAT"),
    updaters.MomentUpdater: ("M", "V"),
}


def _state_keys(updater: updaters.Updater) -> Sequence[str]:
    updater = stand_in_for(updater)
    numbered = [str(index) for index in range(len(updater._initial_state))]
    return next((keys for cls, keys in _STATE_KEYS.items() if isinstance(updater, cls)), numbered)


def write_config(sd: SameDiff, config: TrainingConfig) -> str:
    stored: Json = {
        "updater": encode(config.updater),
        "minimize": config.minimize,
        **{key: list(getattr(config, name)) for name, key in _MAPPINGS.items()},
        "iterationCount": sd.iteration_count,
        "epochCount": sd.epoch_count,
    }
    for name, field in _PENALTIES.items():
        field.write(getattr(config, name), stored)
    return json.dumps(stored, indent=2)


def read_config(sd: SameDiff, text: str, predictions: str | None) -> None:
    stored = parse_json(text)
    settings: dict[str, Any] = {name: stored.get(key) or () for name, key in _MAPPINGS.items()}
    sd.training_config = TrainingConfig(
        updater=decode(stored["updater"]),
        minimize=stored.get("minimize", True),
        predictions=predictions,
        **settings,
        **{name: field.read(stored) for name, field in _PENALTIES.items()},
    )
    sd.training_state.clock = read_clock(stored["iterationCount"], stored["epochCount"])
    if not sd.loss_variables:
        sd.set_loss_variables(*stored.get("lossVariables") or ())


def write_state(sd: SameDiff, config: TrainingConfig, *, for_java: bool) -> dict[str, list[Table]]:
    """Java wants an entry for every trainable variable or for none, and all of one updater."""
    state, tables = sd.training_state.updater, []
    if not any(state.values()):
        return {"updaterState": []}
    rules = sd._rules([*sd._trainable(), *(x for x in state if x in sd._variables)])
    for name, rule in rules.items():
        parts = state.get(name) or [
            torch.full_like(sd._variables[name], x) for x in rule.updater._initial_state
        ]
        values = [arrays.to_table(to_numpy(part)) for part in parts]
        tables.append({"name": name, "keys": _state_keys(rule.updater), "values": values})
    is_mixed = any(type(x.updater) is not type(config.updater) for x in rules.values())
    return {"updaterState" if for_java and not is_mixed else "dl4pyUpdaterState": tables}


def read_state(sd: SameDiff, tables: list[Table]) -> None:
    state, rules = {}, sd._rules(sd._variables)
    for table in tables:
        if (variable := sd._variables.get(name := table["name"])) is None:
            continue  # Java keeps the state of a variable that has become a constant
        keys = _state_keys(rules[name].updater)
        # AdaBelief's second state is "S" in Java's files; ours name it as its stand-in's.
        given = ["V" if key == "S" else key for key in table["keys"] or ()]
        stored = dict(zip(given, map(arrays.from_table, table["values"] or ()), strict=True))
        if sorted(stored) != sorted(keys) or any(
            x.size != variable.numel() for x in stored.values()
        ):
            found = {key: list(x.shape) for key, x in stored.items()}
            raise FormatError(
                f"expected {list(keys)} of the shape {list(variable.shape)} for {name!r}, "
                f"found {found}"
            )
        parts = (stored[key].reshape(variable.shape) for key in keys)
        state[name] = tuple(to_tensor(x, x.dtype.name, variable.device) for x in parts)
    sd.training_state.updater = state
