"""dl4py.json: what dl4py keeps of a model and DL4J has no place for. DL4J passes over it."""

import reprlib
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from dl4py import data
from dl4py.data.images import ImagePreprocessor
from dl4py.errors import FormatError, UnsupportedError, unknown_name
from dl4py.formats.dl4j.codec import InTraining, Json, decode, encode, remark
from dl4py.library.dtypes import DATA_TYPES
from dl4py.nn.input_type import InputType
from dl4py.nn.network import Network
from dl4py.train.controls import Controls, Policy

FORMAT_VERSION = 1

# normalizer.bin has no form for the last two, and no place for the first one's `fit_label`.
_NORMALIZERS = {
    cls.__name__: cls
    for cls in (
        data.ImagePreProcessingScaler,
        data.ImageMultiPreProcessingScaler,
        data.VGG16ImagePreProcessor,
    )
}


class Extras(NamedTuple):
    input_types: dict[str, InputType]
    class_names: list[str] | None = None
    preprocessor: Any = None
    bookmark: Json | None = None
    feature_names: list[str] | None = None
    policy: Json | None = None


def write_extras(network: Network) -> Json:
    return {
        "version": FORMAT_VERSION,
        "input_types": {name: asdict(type) for name, type in network._configuration.inputs.items()},
        "class_names": network.class_names,
        **({"feature_names": network.feature_names} if network.feature_names else {}),
        **write_preprocessor(network.preprocessor),
        **(
            {"bookmark": bookmark}
            if (bookmark := network.training_state.position.to_json())
            else {}
        ),
        **({"policy": policy} if (policy := write_policy(network._policy)) else {}),
    }


def read_extras(json: Json) -> Extras:
    check_version(json)
    types = {name: _input_type(stored) for name, stored in json["input_types"].items()}
    names = read_names(json["class_names"], "class")
    features = read_names(json.get("feature_names"), "feature")
    return Extras(
        types, names, read_preprocessor(json), json.get("bookmark"), features, json.get("policy")
    )


def write_policy(policy: Policy) -> Json:
    """Only what is set."""
    stored = {name: encode(value) for name, value in vars(policy.controls).items() if value}
    if stored:
        remark(InTraining(f"would train without {', '.join(stored)}"))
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


def write_preprocessor(preprocessor: Any) -> Json:
    """What normalizer.bin cannot say of it."""
    kind = type(preprocessor).__name__
    if preprocessor is not None and type(preprocessor) is not getattr(data, kind, None):
        raise UnsupportedError(
            f"a file cannot hold the preprocessor {preprocessor!r}, which is code. "
            "Use one from dl4py.data, or set model.preprocessor to None"
        )
    return {
        "image_preprocessor": asdict(preprocessor) if kind == "ImagePreprocessor" else None,
        "normalizer": {kind: asdict(preprocessor)} if kind in _NORMALIZERS else None,
    }


def read_preprocessor(json: Json) -> Any:
    for kind, settings in (json.get("normalizer") or {}).items():
        if kind not in _NORMALIZERS:
            raise unknown_name("normaliser", kind, _NORMALIZERS)
        return _NORMALIZERS[kind](**settings)
    stored = json.get("image_preprocessor")
    return stored and ImagePreprocessor(**{"transparency": "white", **stored})


def _input_type(json: Json) -> InputType:
    settings: Json = {key: tuple(v) if isinstance(v, list) else v for key, v in json.items()}
    type = InputType(**settings)
    if type.dtype is not None and type.dtype not in DATA_TYPES:
        raise unknown_name("dtype", type.dtype, DATA_TYPES)
    return type


def newer_preprocessor(from_dl4j: Any, from_extras: Any) -> Any:
    """Java code may have put a normaliser into the file since. Ours counts only if it agrees."""
    is_scaler = isinstance(from_extras, data.ImagePreProcessingScaler)
    agrees = is_scaler and replace(from_extras, fit_label=False) == from_dl4j
    return from_extras if agrees else from_dl4j
