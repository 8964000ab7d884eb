"""When a model applies its normaliser: to what is known to be raw, and never twice."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from dl4py.data.arrays import Array
from dl4py.data.dataset import DataSet
from dl4py.data.multi_normalizers import MultiNormalizer, MultiNormalizerHybrid
from dl4py.data.normalizers import Normalizer
from dl4py.data.provenance import fingerprints, has_frame
from dl4py.errors import DataError

Scaler: TypeAlias = Callable[[Any], Any]
"""A Normalizer, or a user's function of the features."""


def is_raw(data: object, scaler: Scaler | None, *, by_contract: bool = False) -> bool:
    """Whether the scaler is still to be applied. What may or may not be scaled is refused.

    `by_contract` is for the calls that take raw data, so that arrays and frames count as that.
    """
    if scaler is None:
        return False
    if has_frame(data) or (isinstance(data, DataSet) and data._is("frame")):
        if by_contract:
            return True
        raise DataError(
            "the model has a normaliser, and a frame does not show whether it is scaled. Pass "
            "model.preprocessor(frame) if it is raw, or frame.to_numpy() if it is scaled already. "
            "model.predict takes raw frames"
        )
    if not isinstance(data, DataSet) or data._provenance is None:
        return by_contract
    if data._is("scaled by caller", "scaled by model"):
        return False
    if data._is("edited") or not isinstance(data.features, np.ndarray):
        raise _edited("features", scaler)
    features, labels = (fingerprints(data.features, data.labels) == data._provenance).all(0)
    if not features:
        raise _edited("features", scaler)
    if not labels and scales_labels(scaler) and isinstance(data.labels, np.ndarray):
        raise _edited("labels", scaler)
    return True


def _edited(part: str, scaler: Scaler) -> DataError:
    advice = (
        "Pass model.preprocessor(table) if they are raw. If you have scaled them, read the table "
        "again and leave that to the model"
        if isinstance(scaler, Normalizer)
        else "Pass its arrays: raw to predict and finetune, and preprocessed to the other calls"
    )
    return DataError(
        f"the table's {part} were edited after it was read, so they may or may not be scaled. "
        + advice
    )


def scaled(data: DataSet, scaler: Scaler) -> DataSet:
    """Raw data as the first layer takes it. What a normaliser has scaled stays as it is."""
    if data._is("scaled by caller", "scaled by model"):
        return data
    x: Any = data.features
    if not isinstance(scaler, Normalizer):
        return replace(data, features=scaler(x), _provenance="scaled by model")
    if _is_reshaped(data, scaler):
        rows = scaler(replace(data, features=x.reshape(len(x), -1)))
        result: DataSet = replace(rows, features=rows.features.reshape(x.shape))
    else:
        result = scaler(data)
    return replace(result, _provenance="scaled by model")


def _is_reshaped(data: DataSet, normalizer: Normalizer) -> bool:
    """Whether the statistics are those of a table's columns, whose rows have become images."""
    shape, count = getattr(data.features, "shape", ()), len(data.feature_names)
    if len(shape) < 3 or data.features_mask is not None or math.prod(shape[1:]) != count:
        return False
    scaling = normalizer._scaling(None, False)
    return scaling is not None and np.size(scaling.offset) == count


def scales_labels(scaler: object) -> bool:
    return isinstance(scaler, Normalizer) and scaler.fit_label


def without_labels(preprocessor: Any) -> Any:
    """For a model whose old head is gone. A copy, since a normaliser learns the columns' names."""
    preprocessor = copy.copy(preprocessor)
    if scales_labels(preprocessor):
        preprocessor.fit_label = False
        if isinstance(preprocessor, MultiNormalizer):
            preprocessor.outputs = {}
        if isinstance(preprocessor, MultiNormalizerHybrid):
            preprocessor.all_outputs = None
    return preprocessor


def in_label_units(values: Array, output: str, scaler: Normalizer) -> Array:
    return scaler.revert_labels({output: values})[output]  # type: ignore[no-any-return]
