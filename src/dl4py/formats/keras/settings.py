"""Keras's activations, regularisers and constraints, in dl4py's terms."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from dl4py import nn
from dl4py.errors import UnsupportedError
from dl4py.nn.activations import ActivationLike
from dl4py.nn.keras.activations import ALONG_AN_AXIS, ELEMENT_WISE, KerasActivation, KerasReLU
from dl4py.nn.keras.wrappers import TrainedAsInKeras
from dl4py.nn.layer import Layer, with_settings
from dl4py.train.constraints import Constraint

Moves: TypeAlias = Mapping[str, Sequence[int] | None]
"""By key: how Keras's array was transposed, or None if it was rearranged in another way."""

EPSILON = 1e-7  # Keras's least divisor

_SAME_NAME = "elu mish relu relu6 selu sigmoid softmax softplus softsign swish tanh"
_ACTIVATIONS: dict[str, ActivationLike] = {
    **{name: KerasActivation(name) for name in ELEMENT_WISE | ALONG_AN_AXIS},
    **{name: name for name in _SAME_NAME.split()},
    "celu": "elu",
    "hard_swish": KerasActivation("hard_silu"),
    "hard_tanh": "hardtanh",
    "keras2_hard_sigmoid": "hardsigmoid",
    "leaky_relu": nn.ActivationLReLU(0.2, sloped_at_zero=True),
    "linear": "identity",
    "silu": "swish",
}


def rectifier(
    max_value: Any = None, negative_slope: Any = 0.0, threshold: Any = 0.0
) -> ActivationLike:
    cap = None if max_value is None else float(numbers(max_value))
    slope, threshold = float(numbers(negative_slope)), float(numbers(threshold))
    if threshold and (slope or cap is not None):
        return KerasReLU(threshold, slope, cap)
    if threshold:
        return nn.ActivationThresholdedReLU(threshold)
    if cap is None:
        return nn.ActivationLReLU(slope, sloped_at_zero=True) if slope else "relu"
    return nn.ActivationReLU(cap, None, slope or None) if slope or cap != 6 else "relu6"


def elu(alpha: float) -> ActivationLike:
    return nn.ActivationELU(alpha, sloped_at_zero=alpha != 1)


def activation_for(activation: Any, data_format: str = "channels_last") -> ActivationLike:
    """Keras's run along the last axis as it lies, which for channels-first data is the width."""
    if isinstance(activation, dict):
        return _layer_as_activation(activation)
    if (name := activation or "linear") not in _ACTIVATIONS:
        raise UnsupportedError(f"activation={name}")
    if name in ALONG_AN_AXIS and data_format != "channels_last":
        return KerasActivation(name, axis=-1)
    return _ACTIVATIONS[name]


def _layer_as_activation(stored: Mapping[str, Any]) -> ActivationLike:
    match stored["class_name"] if is_built_in(stored) else None, stored["config"]:
        case "ReLU", {"max_value": cap, "negative_slope": slope, "threshold": threshold}:
            return rectifier(cap, slope, threshold)
        case "LeakyReLU", {"negative_slope": slope} | {"alpha": slope}:
            return rectifier(negative_slope=slope)
        case "ELU", {"alpha": alpha}:
            return elu(alpha)
    shown = stored["config"] if isinstance(stored["config"], str) else stored["class_name"]
    raise UnsupportedError(f"activation={shown}")


def is_built_in(stored: Mapping[str, Any]) -> bool:
    """A user's class may share the name of one of Keras's. Only newer files tell them apart."""
    return str(stored.get("module", "keras")).split(".")[0] in ("keras", "tf_keras")


def numbers(stored: Any) -> Any:
    """Keras wraps arrays and tensors that a configuration holds."""
    if isinstance(stored, dict):
        stored = stored.get("config", stored)["value"]
    return np.asarray(stored, float)


def dropout_at(rate: float, kind: Callable[..., nn.Dropout] = nn.Dropout) -> nn.Dropout | None:
    """Keras's cells take a rate of 1 for none."""
    return kind(rate=rate) if 0 < rate < 1 else None


_WEIGHTS = ("W", "Wq", "Wk", "Wv", "Wg", "Wo")
_BIASES = ("b", "Rb", "bq", "bk", "bv", "bg", "bo")
_KEYS = {
    **dict.fromkeys(("kernel", "depthwise", "embeddings", "alpha"), _WEIGHTS),
    "pointwise": ("pW",),
    "recurrent": ("RW",),
    "bias": _BIASES,
    "gamma": ("gamma",),
    "beta": ("beta",),
}
FOR_TRAINING = ("_regularizer", "_constraint")


def with_training(
    layer: Layer, keys: Collection[str], settings: Mapping[str, Any], moves: Moves
) -> Layer:
    """The layer with the regularisers and constraints among Keras's `settings`.

    One that dl4py has no equal for leaves the layer able to predict, but not to train.
    """
    penalties: dict[str, tuple[float, float]] = {}
    constraints, lacks = [], []
    for name, stored in settings.items():
        if not stored or not name.endswith(FOR_TRAINING):
            continue
        part, _, kind = name.rpartition("_")
        try:
            if part not in _KEYS or not is_built_in(stored):
                raise UnsupportedError(name)
            for key in (key for key in _KEYS[part] if key in keys):
                if kind == "regularizer":
                    penalties[key] = _penalty(stored)
                else:
                    constraints.append(_constraint(stored, key, moves))
        except UnsupportedError:
            lacks.append(f"{name}={stored.get('class_name') or stored.get('name')}")
    layer = with_settings(layer, {"constraints": constraints or None})
    for suffix, role in ("", (*_WEIGHTS, "pW", "RW")), ("_bias", _BIASES):
        members = [key for key in keys if key in role]
        if len({penalties.get(key) for key in members}) == 1 and members[0] in penalties:
            [(l1, l2)] = set(map(penalties.pop, members))  # DL4J has one for each role
            layer = with_settings(layer, {f"l1{suffix}": l1 or None, f"l2{suffix}": l2 or None})
    if not penalties and not lacks:
        return layer
    by_key = tuple((key, *coefficients) for key, coefficients in penalties.items())
    return TrainedAsInKeras(layer, by_key, lacks=" and ".join(lacks))


def _penalty(stored: Mapping[str, Any]) -> tuple[float, float]:
    if stored["class_name"] not in ("L1", "L2", "L1L2"):
        raise UnsupportedError(stored["class_name"])
    # Keras adds l2·w² to the loss, and DL4J half of that.
    return stored["config"].get("l1") or 0.0, 2 * (stored["config"].get("l2") or 0.0)


def _constraint(stored: Mapping[str, Any], key: str, moves: Moves) -> Constraint:
    kind, config = stored.get("class_name"), stored.get("config", {})
    if kind == "NonNeg":
        return nn.NonNegativeConstraint(params=[key])
    order, axes = moves.get(key, ()), np.ravel(config.get("axis", 0)).tolist()
    if order is None or (not order and axes != [None] and min(axes) < 0):
        raise UnsupportedError(key)
    where: dict[str, Any] = {
        "params": [key],
        "dimensions": [
            order.index(axis % len(order)) if order else axis for axis in axes if axis is not None
        ],
    }
    match kind, config:
        case "UnitNorm", _:
            return nn.UnitNormConstraint(**where)
        case "MaxNorm", {"max_value": most}:
            return nn.MaxNormConstraint(most, epsilon=EPSILON, **where)
        case "MinMaxNorm", {"min_value": least, "max_value": most, "rate": rate} if rate:
            return nn.MinMaxNormConstraint(least, most, rate=rate, epsilon=EPSILON, **where)
    raise UnsupportedError(str(kind))
