"""dl4py.json: what dl4py keeps of a model and DL4J has no place for. DL4J passes over it."""

import reprlib
from dataclasses import asdict
from typing import Any, NamedTuple

from dl4py.data.images import ImagePreprocessor
from dl4py.data.multi_normalizers import MultiNormalizer
from dl4py.data.normalizers import FittedNormalizer
from dl4py.errors import FormatError, UnsupportedError, unknown_name
from dl4py.formats.dl4j.codec import InTraining, Json, decode, encode, remark
from dl4py.formats.dl4j.normalizer import scales_last_axis
from dl4py.library.dtypes import DATA_TYPES
from dl4py.nn.input_type import InputType
from dl4py.nn.network import Network
from dl4py.pipeline.codec import read_preprocessor, write_preprocessor
from dl4py.train.controls import Controls, Policy

FORMAT_VERSION = 2
"""A .zip has version 1 unless a reader of that version would misread it."""


class Extras(NamedTuple):
    input_types: dict[str, InputType]
    class_names: list[str] | None = None
    preprocessor: Any = None
    bookmark: Json | None = None
    feature_names: list[str] | None = None
    policy: Json | None = None


def write_extras(network: Network) -> Json:
    policy, preprocessor = write_policy(network._policy), network.preprocessor
    is_new = policy or scales_last_axis(preprocessor) or isinstance(preprocessor, ImagePreprocessor)
    return {
        "version": FORMAT_VERSION if is_new else 1,
        "input_types": {name: asdict(type) for name, type in network._configuration.inputs.items()},
        "class_names": network.class_names,
        **({"feature_names": network.feature_names} if network.feature_names else {}),
        **_preprocessor_entries(preprocessor),
        **network._images.to_json(),
        **(
            {"bookmark": bookmark}
            if (bookmark := network.training_state.position.to_json())
            else {}
        ),
        **({"policy": policy} if policy else {}),
    }


def _preprocessor_entries(preprocessor: object) -> Json:
    """0.1.0 takes statistics from normalizer.bin, which rounds some, and passes over these."""
    entries = write_preprocessor(preprocessor)
    is_fitted = isinstance(preprocessor, FittedNormalizer | MultiNormalizer)
    return {"fitted": entries} if is_fitted else entries


def read_extras(json: Json) -> Extras:
    check_version(json)
    types = {name: _input_type(stored) for name, stored in json["input_types"].items()}
    names = read_names(json["class_names"], "class")
    features = read_names(json.get("feature_names"), "feature")
    preprocessor = read_preprocessor(json.get("fitted") or json)
    return Extras(types, names, preprocessor, json.get("bookmark"), features, json.get("policy"))


def write_policy(policy: Policy) -> Json:
    """Only what is set."""
    stored = {name: encode(value) for name, value in vars(policy.controls).items() if value}
    if names := [x for x in stored if x != "overrides"]:
        remark(InTraining(f"would train without {', '.join(names)}"))
    if own := dict.fromkeys(x.setting for x in policy.controls.overrides):
        remark(InTraining(f"would train single layers or biases without their {', '.join(own)}"))
    return stored


def read_policy(json: Json | None) -> Policy:
    return Policy(Controls(**{name: decode(x) for name, x in dict(json or {}).items()}))


def read_names(json: Any, kind: str) -> Any:
    if not isinstance(json, list | None) or any(isinstance(x, list | dict) for x in json or ()):
        raise FormatError(f"expected a list of {kind} names, found {reprlib.repr(json)}")
    return json


def check_version(json: Json) -> None:
    if json["version"] > FORMAT_VERSION:
        raise UnsupportedError(
            f"the file has format version {json['version']}, and this dl4py reads up to "
            f"{FORMAT_VERSION}. Upgrade dl4py"
        )


def _input_type(json: Json) -> InputType:
    settings: Json = {key: tuple(v) if isinstance(v, list) else v for key, v in json.items()}
    type = InputType(**settings)
    if type.dtype is not None and type.dtype not in DATA_TYPES:
        raise unknown_name("dtype", type.dtype, DATA_TYPES)
    return type
