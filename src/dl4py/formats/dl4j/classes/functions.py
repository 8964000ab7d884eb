"""Activations, losses and initialisers."""

from collections.abc import Mapping
from typing import Any

from dl4py.errors import UnsupportedError
from dl4py.formats.dl4j.codec import OWN_PACKAGE, Json, Key, OwnKey, Unstored, decode, encode, java
from dl4py.nn import activations, initializers, joint_losses, losses
from dl4py.nn.activations import DEFAULT_ACTIVATIONS, PLAIN_ACTIVATIONS, ActivationLike
from dl4py.nn.initializers import (
    DEFAULT_INITIALIZERS,
    PLAIN_INITIALIZERS,
    SYNONYMS,
    Distribution,
    WeightInitLike,
)

_ACTIVATIONS = "org.nd4j.linalg.activations.impl"
_ACTIVATION_NAMES = {f"{_ACTIVATIONS}.Activation{name}": name.lower() for name in PLAIN_ACTIVATIONS}
_WEIGHTS = "org.deeplearning4j.nn.weights"
_INITIALIZER_NAMES = {
    f"{_WEIGHTS}.WeightInit{name.title().replace('_', '')}": name for name in PLAIN_INITIALIZERS
}
_DISTRIBUTIONS = "org.deeplearning4j.nn.conf.distribution"


def _to_json(value: Any, plain: Mapping[str, str], defaults: Mapping[str, Any]) -> Any:
    """A name stands for a class without settings, or for an object with the default ones."""
    if not isinstance(value, str):
        return encode(value)
    if value in defaults:
        return encode(defaults[value])
    return {"@class": next(cls for cls, name in plain.items() if name == value)}


def _from_json(json: Json, plain: Mapping[str, str], defaults: Mapping[str, Any]) -> Any:
    if json.get("@class") in plain:
        return plain[json["@class"]]
    value = decode(json)
    return next((name for name, default in defaults.items() if default == value), value)


def activation_to_json(activation: ActivationLike) -> Any:
    return _to_json(activation, _ACTIVATION_NAMES, DEFAULT_ACTIVATIONS)


def activation_from_json(json: Json) -> Any:
    if json.get("@class") == f"{_ACTIVATIONS}.ActivationPReLU":
        raise UnsupportedError("DL4J does not save the slopes of ActivationPReLU. Use a PReLULayer")
    return _from_json(json, _ACTIVATION_NAMES, DEFAULT_ACTIVATIONS)


def initializer_to_json(scheme: WeightInitLike) -> Any:
    if isinstance(scheme, Distribution):
        return {
            "@class": f"{_WEIGHTS}.WeightInitDistribution",
            "distribution": distribution_to_json(scheme),
        }
    scheme = SYNONYMS.get(scheme, scheme) if isinstance(scheme, str) else scheme
    return _to_json(scheme, _INITIALIZER_NAMES, DEFAULT_INITIALIZERS)


def initializer_from_json(json: Json) -> Any:
    if "distribution" in json:
        return distribution_from_json(json["distribution"])
    return _from_json(json, _INITIALIZER_NAMES, DEFAULT_INITIALIZERS)


def distribution_to_json(distribution: Distribution) -> Json:
    json: Json = encode(distribution)
    return {"type": json.pop("@class")} | json


def distribution_from_json(json: Json) -> Any:
    return decode(json | {"@class": json["type"]})


def loss_from_json(json: Json) -> Any:
    return _from_json(json, {}, losses.NAMED_LOSSES)


def _row_to_json(values: tuple[float, ...]) -> Json:
    return {"dataType": "DOUBLE", "shape": [1, len(values)], "data": list(values)}


def _row_from_json(json: Any) -> Any:
    return json["data"] if isinstance(json, dict) else json


java(
    _ACTIVATIONS,
    activations.ActivationELU,
    activations.ActivationGELU,
    activations.ActivationLReLU,
    activations.ActivationReLU,
    activations.ActivationRReLU,
    activations.ActivationThresholdedReLU,
    lower="l",
    upper="u",
    sloped_at_zero=OwnKey("dl4pySlopedAtZero"),
)
java(OWN_PACKAGE, activations.ActivationPReLU)
java(_WEIGHTS, *dict.fromkeys(map(type, DEFAULT_INITIALIZERS.values())))
java(f"{_WEIGHTS}.embeddings", initializers.WeightInitEmbedding, vectors=Unstored())
java(_DISTRIBUTIONS, initializers.NormalDistribution, aliases=("GaussianDistribution",))
java(
    _DISTRIBUTIONS,
    initializers.BinomialDistribution,
    initializers.ConstantDistribution,
    initializers.LogNormalDistribution,
    initializers.OrthogonalDistribution,
    initializers.TruncatedNormalDistribution,
    initializers.UniformDistribution,
)
java(
    "org.nd4j.linalg.lossfunctions.impl",
    *dict.fromkeys(map(type, losses.NAMED_LOSSES.values())),
    joint_losses.LossFMeasure,
    joint_losses.LossMixtureDensity,
    joint_losses.LossMultiLabel,
    weights=Key("weights", _row_to_json, _row_from_json),
)
