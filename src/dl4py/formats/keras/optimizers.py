"""The optimizer that a Keras model was compiled with, as an updater."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from dl4py import train
from dl4py.formats.keras.settings import is_built_in
from dl4py.formats.keras.stored import Origin
from dl4py.train import keras_updaters as like_keras
from dl4py.train.schedules import Rate
from dl4py.train.updaters import RateUpdater

_CHANGE_THE_STEP = ("use_ema", "gradient_accumulation_steps", "adaptive_epsilon")
_CLIPPING = ("clipnorm", "clipvalue", "global_clipnorm")
_CLIPS_AS_TODAY = (2, 4)  # before, clipnorm took the norm of all gradients in some versions
_ADAM = {"learning_rate": 1e-3, "beta_1": 0.9, "beta_2": 0.999}
_BY_NAME: dict[str, tuple[str, dict[str, Any]]] = {
    "adadelta": ("Adadelta", {"learning_rate": 1e-3, "rho": 0.95}),
    "adagrad": ("Adagrad", {"learning_rate": 1e-3, "initial_accumulator_value": 0.1}),
    "adam": ("Adam", _ADAM),
    "adamax": ("Adamax", _ADAM),
    "adamw": ("AdamW", _ADAM | {"weight_decay": 4e-3}),
    "nadam": ("Nadam", _ADAM),
    "rmsprop": ("RMSprop", {"learning_rate": 1e-3, "rho": 0.9}),
    "sgd": ("SGD", {"learning_rate": 1e-2}),
}
"""Some versions store `compile("adam")` as it was written."""


class Optimizer(NamedTuple):
    kind: str
    updater: RateUpdater | None
    """None where dl4py has no equal."""
    is_legacy: bool
    """Of the family from before Keras 2.11, which differs in its arithmetic and in its files."""
    unsupported: str = ""
    """The settings for which it has no updater."""

    @property
    def settings(self) -> dict[str, Any]:
        """For a network's configuration."""
        if self.updater:
            return {"defaults": {"updater": self.updater}}
        return {"unsupported_optimizer": f"Keras's {self.kind}{self.unsupported}"}


def optimizer_of(compiled: Mapping[str, Any], origin: Origin) -> Optimizer | None:
    if not (stored := compiled.get("optimizer") or compiled.get("optimizer_config")):
        return None
    if isinstance(stored, str):
        (kind, config), is_legacy = _BY_NAME.get(stored.lower(), (stored, {})), False
    else:  # "Addons>AdamW" is another optimizer than AdamW
        kind, config = stored["class_name"].removeprefix("Custom>"), stored["config"]
        kind = kind if is_built_in(stored) else f"{stored['module']}.{kind}"
        is_legacy = origin.version < (3, 0) and "jit_compile" not in config
    rate = _rate(config | {"decay": None} if kind == "Nadam" else config)  # that is its momentum's
    if rate is None:
        return Optimizer(kind, None, is_legacy, " with its schedule")
    if changed := [*filter(config.get, _CHANGE_THE_STEP)]:
        return Optimizer(kind, None, is_legacy, f" with {changed[0]}")
    shared: dict[str, Any] = {key: config[key] for key in _CLIPPING if config.get(key)}
    if len(shared) > 1 or (shared and origin.version < _CLIPS_AS_TODAY):
        return Optimizer(kind, None, is_legacy, f" with {' and '.join(shared)}")
    shared["decoupled_decay"] = config.get("weight_decay") or 0.0
    updater = _updater(kind, config, rate, is_legacy)
    return Optimizer(kind, updater and replace(updater, **shared), is_legacy)


def _rate(config: Mapping[str, Any]) -> Rate | None:
    rate = config.get("learning_rate", config.get("lr"))
    if isinstance(rate, int | float):
        return train.InverseSchedule(rate, config["decay"], 1) if config.get("decay") else rate
    if not isinstance(rate, dict) or not is_built_in(rate) or config.get("decay"):
        return None
    settings = {key: value for key, value in rate["config"].items() if key != "name"}
    match rate["class_name"], settings:
        case "PiecewiseConstantDecay", {"boundaries": ends, "values": values}:
            return train.MapSchedule(zip([0, *(int(x) + 1 for x in ends)], values, strict=True))
        case "CosineDecay", _:
            return like_keras.KerasCosineDecay(**settings)
        case "PolynomialDecay", _:
            return like_keras.KerasPolynomialDecay(**settings)
        case kind, {"initial_learning_rate": first, "decay_rate": decay, "decay_steps": steps}:
            if kind == "ExponentialDecay" and settings.get("staircase"):
                return train.StepSchedule(first, decay, steps)
            if kind == "ExponentialDecay":
                return train.ExponentialSchedule(first, decay ** (1 / steps))
            if kind == "InverseTimeDecay" and not settings.get("staircase"):
                return train.InverseSchedule(first, decay / steps, 1)
    return None


def _updater(
    kind: str, config: Mapping[str, Any], rate: Rate, is_legacy: bool
) -> RateUpdater | None:
    """DL4J's own class wherever that computes the same."""
    momentum, epsilon = config.get("momentum") or 0.0, config.get("epsilon")
    epsilon = 1e-7 if epsilon is None else epsilon
    match kind:
        case "SGD" if momentum:
            return (train.Nesterovs if config.get("nesterov") else like_keras.Momentum)(
                rate, momentum
            )
        case "SGD":
            return train.Sgd(rate)
        case "Adam" | "AdamW":
            adam = train.AMSGrad if config.get("amsgrad") else train.Adam
            return adam(rate, config["beta_1"], config["beta_2"], epsilon)
        case "Adamax":
            return like_keras.KerasAdamax(rate, config["beta_1"], config["beta_2"], epsilon)
        case "Nadam":
            decay = config.get("schedule_decay", config.get("decay", 0.004)) if is_legacy else 1.0
            return like_keras.KerasNadam(rate, config["beta_1"], config["beta_2"], epsilon, decay)
        case "RMSprop":
            is_under_root, is_centered = not is_legacy or momentum > 0, bool(config.get("centered"))
            return like_keras.KerasRmsProp(
                rate, epsilon, is_under_root, config["rho"], momentum, is_centered
            )
        case "Adagrad":
            initial = config.get("initial_accumulator_value", 0.0)
            return like_keras.KerasAdagrad(rate, epsilon, not is_legacy, initial)
        case "Adadelta":
            return like_keras.KerasAdadelta(rate, config["rho"], epsilon)
    return None
