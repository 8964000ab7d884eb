"""Preprocessors and output specs as JSON, in every format. Released files hold these names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dl4py import data
from dl4py.data.normalizers import FittedNormalizer, Normalizer
from dl4py.errors import UnsupportedError, unknown_name
from dl4py.evaluation.outcomes import OutputSpec

_RANGE = "min_range max_range"
STORED: dict[str, tuple[type, str]] = {
    "ImagePreprocessor": (
        data.ImagePreprocessor,
        "height width color format crop_fraction interpolation scale mean std antialias rounded "
        "keep_aspect_ratio crop_rounding transparency",
    ),
    "NormalizerStandardize": (
        data.NormalizerStandardize,
        "format fit_label mean std label_mean label_std",
    ),
    "NormalizerMinMaxScaler": (
        data.NormalizerMinMaxScaler,
        f"{_RANGE} format fit_label min max label_min label_max",
    ),
    "ImagePreProcessingScaler": (
        data.ImagePreProcessingScaler,
        f"{_RANGE} max_pixel_val fit_label",
    ),
    "VGG16ImagePreProcessor": (data.VGG16ImagePreProcessor, ""),
    "MultiNormalizerStandardize": (
        data.MultiNormalizerStandardize,
        "format fit_label inputs outputs",
    ),
    "MultiNormalizerMinMaxScaler": (
        data.MultiNormalizerMinMaxScaler,
        f"{_RANGE} format fit_label inputs outputs",
    ),
    "MultiNormalizerHybrid": (data.MultiNormalizerHybrid, "inputs outputs all_inputs all_outputs"),
    "ImageMultiPreProcessingScaler": (
        data.ImageMultiPreProcessingScaler,
        f"inputs {_RANGE} max_pixel_val",
    ),
}
"""By stored name: the class, and its settings."""
OUTPUT_SPEC = "activation", "is_logits", "axis", "has_cross_entropy", "is_hidden"
_KINDS = {cls: kind for kind, (cls, _) in STORED.items()}
_SIDES = {"features": False, "labels": True}


def is_data(preprocessor: object) -> bool:
    """Whether its settings say all that it does. A subclass may compute anything."""
    return type(preprocessor) in _KINDS


def write_preprocessor(preprocessor: object) -> dict[str, Any]:
    """The entries that it adds to a file's JSON."""
    if preprocessor is None:
        return {}
    if not is_data(preprocessor):
        raise UnsupportedError(
            f"a file cannot hold the preprocessor {preprocessor!r}, which is code. "
            "Use one from dl4py.data, or set model.preprocessor to None"
        )
    if isinstance(preprocessor, data.ImagePreprocessor):
        return {"image_preprocessor": _settings(preprocessor)}
    return _encoded(preprocessor)  # type: ignore[no-any-return]


def read_preprocessor(stored: Mapping[str, Any]) -> Any:
    for kind, settings in (stored.get("normalizer") or {}).items():
        return _built(kind, settings)
    images = stored.get("image_preprocessor")
    return _built("ImagePreprocessor", {"transparency": "white", **images}) if images else None


def write_output_specs(output_specs: Mapping[str, OutputSpec]) -> dict[str, Any]:
    return {name: {key: getattr(x, key) for key in OUTPUT_SPEC} for name, x in output_specs.items()}


def read_output_specs(stored: Mapping[str, Any]) -> dict[str, OutputSpec]:
    return {name: OutputSpec(**{key: x[key] for key in OUTPUT_SPEC}) for name, x in stored.items()}


def _settings(preprocessor: object) -> dict[str, Any]:
    names = STORED[_KINDS[type(preprocessor)]][1].split()
    settings = {name: _encoded(getattr(preprocessor, name)) for name in names}
    if isinstance(preprocessor, FittedNormalizer):
        sides = _SIDES.items()
        settings["channels_last"] = {key: preprocessor._channels_last(x) for key, x in sides}
    return settings


def _built(kind: str, stored: Mapping[str, Any]) -> Any:
    if kind not in STORED:
        raise unknown_name("normaliser", kind, STORED)
    settings = {name: _decoded(x) for name, x in stored.items() if name != "channels_last"}
    preprocessor = STORED[kind][0](**settings)
    if isinstance(preprocessor, FittedNormalizer):
        preprocessor._layouts = {x: bool(stored["channels_last"][key]) for key, x in _SIDES.items()}
    return preprocessor


def _encoded(x: Any) -> Any:
    if isinstance(x, Normalizer):
        return {"normalizer": {_KINDS[type(x)]: _settings(x)}}
    if isinstance(x, Mapping):
        return {"by_name": {name: _encoded(part) for name, part in x.items()}}
    array = np.asarray(x)
    is_plain = isinstance(x, list | tuple) or not array.ndim
    return array.tolist() if is_plain else {"values": array.tolist(), "dtype": array.dtype.name}


def _decoded(x: Any) -> Any:
    match x:
        case {"normalizer": _}:
            return read_preprocessor(x)
        case {"by_name": parts}:
            return {name: _decoded(part) for name, part in parts.items()}
        case {"values": values, "dtype": dtype}:
            return np.array(values, dtype)
    return x
