"""The optimiser that a Keras model was compiled with, as a network's settings."""

from collections.abc import Mapping
from typing import Any

from dl4py import train
from dl4py.formats.keras.settings import is_built_in
from dl4py.train.schedules import Rate
from dl4py.train.updaters import Momentum

_CHANGE_THE_STEP = (
    *("clipnorm", "global_clipnorm", "clipvalue", "use_ema", "centered"),
    *("gradient_accumulation_steps", "initial_accumulator_value"),
)
_ADAM = {"learning_rate": 1e-3, "beta_1": 0.9, "beta_2": 0.999}
_BY_NAME: dict[str, tuple[str, dict[str, Any]]] = {
    "adam": ("Adam", _ADAM),
    "adamax": ("Adamax", _ADAM),
    "adamw": ("AdamW", _ADAM | {"weight_decay": 4e-3}),
    "rmsprop": ("RMSprop", {"learning_rate": 1e-3, "rho": 0.9}),
    "sgd": ("SGD", {"learning_rate": 1e-2}),
}
"""Some versions store `compile("adam")` as it was written."""


def training(compiled: Mapping[str, Any], *, can_decay_all: bool) -> dict[str, Any]:
    """Keras decays every weight, and DL4J never those of a normalisation."""
    if not (optimizer := compiled.get("optimizer") or compiled.get("optimizer_config")):
        return {}
    if isinstance(optimizer, str):
        kind, config = _BY_NAME.get(optimizer.lower(), (optimizer, {}))
    else:  # "Addons>AdamW" is another optimiser than AdamW
        kind, config = optimizer["class_name"].removeprefix("Custom>"), optimizer["config"]
        kind = kind if is_built_in(optimizer) else f"{optimizer['module']}.{kind}"
    decay, rate = config.get("weight_decay"), _rate(config)
    is_usable = rate is not None and (can_decay_all or not decay)
    if not is_usable or any(map(config.get, _CHANGE_THE_STEP)):
        updater = None
    else:
        updater = _updater(kind, config, rate)
    if updater is None:
        return {"unsupported_optimizer": f"Keras's {kind} with its stored settings"}
    decays = {"weight_decay": decay, "weight_decay_bias": decay} if decay else {}
    return {"defaults": {"updater": updater, **decays}}


def _rate(config: Mapping[str, Any]) -> Rate | None:
    rate = config.get("learning_rate", config.get("lr"))
    if isinstance(rate, int | float):
        return train.InverseSchedule(rate, config["decay"], 1) if config.get("decay") else rate
    if not isinstance(rate, dict) or not is_built_in(rate) or config.get("decay"):
        return None
    settings = rate["config"]
    match rate["class_name"], settings:
        case "PiecewiseConstantDecay", {"boundaries": ends, "values": values}:
            return train.MapSchedule(zip([0, *(int(x) + 1 for x in ends)], values, strict=True))
        case kind, {"initial_learning_rate": first, "decay_rate": decay, "decay_steps": steps}:
            if kind == "ExponentialDecay" and settings.get("staircase"):
                return train.StepSchedule(first, decay, steps)
            if kind == "ExponentialDecay":
                return train.ExponentialSchedule(first, decay ** (1 / steps))
            if kind == "InverseTimeDecay" and not settings.get("staircase"):
                return train.InverseSchedule(first, decay / steps, 1)
    return None


def _updater(kind: str, config: Mapping[str, Any], rate: Any) -> train.Updater | None:
    momentum, epsilon = config.get("momentum"), config.get("epsilon") or 1e-7
    match kind:
        case "SGD" if momentum:
            return (train.Nesterovs if config.get("nesterov") else Momentum)(rate, momentum)
        case "SGD":
            return train.Sgd(rate)
        case "Adam" | "AdamW":
            adam = train.AMSGrad if config.get("amsgrad") else train.Adam
            return adam(rate, config["beta_1"], config["beta_2"], epsilon)
        case "Adamax":
            return train.AdaMax(rate, config["beta_1"], config["beta_2"], epsilon)
        case "RMSprop" if not momentum:
            return train.RmsProp(rate, config["rho"], epsilon)
        case "Adagrad":
            return train.AdaGrad(rate, epsilon)
        case "Adadelta" if rate == 1 and not config.get("weight_decay"):
            return train.AdaDelta(config["rho"], epsilon)
    return None
