"""When a model applies its normaliser: to what is known to be raw, and never twice."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from dl4py.data.arrays import Array
from dl4py.data.dataset import DataSet
from dl4py.data.normalizers import Normalizer
from dl4py.data.provenance import fingerprints, has_frame
from dl4py.errors import DataError
from dl4py.evaluation.outcomes import Outcome, Reading

Scaler: TypeAlias = Callable[[Any], Any]
"""A Normalizer, or a user's function of the features."""


def is_raw(data: object, scaler: Scaler) -> bool:
    """Whether this is a table as it was read. What may or may not be scaled is refused."""
    if has_frame(data) or (isinstance(data, DataSet) and data._is("frame")):
        raise DataError(
            "the model has a normaliser, and a frame does not show whether it is scaled. Pass "
            "model.preprocessor(frame) if it is raw, or frame.to_numpy() if it is scaled already. "
            "model.predict takes raw frames"
        )
    if not isinstance(data, DataSet) or not isinstance(provenance := data._provenance, np.ndarray):
        return False
    if not isinstance(features := data.features, np.ndarray):
        return False
    as_read, labels_as_read = (fingerprints(features, data.labels) == provenance).T
    if as_read.all():
        has_labels = isinstance(data.labels, np.ndarray)
        if has_labels and scales_labels(scaler) and not labels_as_read.all():
            raise _partly_edited("labels")
        return True
    if as_read.any():  # scaling by hand leaves some rows as they are, such as those of zeros
        rest = replace(data[as_read], labels={}, labels_mask=None)
        if not np.allclose(np.asarray(scaled(rest, scaler).features), features[as_read]):
            raise _partly_edited("features in some rows")
    return False


def _partly_edited(part: str) -> DataError:
    return DataError(
        f"the table's {part} were edited after it was read, so it may or may not be scaled. Pass "
        "model.preprocessor(table) if it is raw, or a DataSet of its arrays if it is scaled already"
    )


def scaled(data: DataSet, scaler: Scaler) -> DataSet:
    """Raw data as the first layer takes it. What a normaliser has scaled stays as it is."""
    if data._is("scaled by caller", "scaled by model"):
        return data
    x: Any = data.features
    if not isinstance(scaler, Normalizer):
        return replace(data, features=scaler(x), _provenance="scaled by model")
    if _is_folded(data, scaler):
        rows = scaler(replace(data, features=x.reshape(len(x), -1)))
        result: DataSet = replace(rows, features=rows.features.reshape(x.shape))
    else:
        result = scaler(data)
    return replace(result, _provenance="scaled by model")


def _is_folded(data: DataSet, normalizer: Normalizer) -> bool:
    """Whether the statistics are those of a table's columns, whose rows have become images."""
    shape, count = getattr(data.features, "shape", ()), len(data.feature_names)
    if len(shape) < 3 or data.features_mask is not None or math.prod(shape[1:]) != count:
        return False
    scaling = normalizer._scaling(None, False)
    return scaling is not None and np.size(scaling.offset) == count


def scales_labels(scaler: object) -> bool:
    return isinstance(scaler, Normalizer) and scaler.fit_label


def scores_classes(reading: Reading, scaler: object) -> bool:
    """A sigmoid without a cross-entropy may also give a quantity that was scaled to 0…1."""
    if reading.activation == "sigmoid" and not reading.has_cross_entropy:
        return not scales_labels(scaler)
    return reading.gives_classes


def in_label_units(values: Array, output: str, scaler: Any) -> Array:
    if not scales_labels(scaler):
        return values
    return scaler.revert_labels({output: values})[output]  # type: ignore[no-any-return]


def outcome_in_label_units(outcome: Outcome, output: str, scaler: object) -> Outcome:
    if not scales_labels(scaler) or scores_classes(outcome.reading, scaler):
        return outcome
    labels, predictions = (in_label_units(x, output, scaler) for x in outcome[:2])
    reading = outcome.reading._replace(activation="identity")
    return Outcome(labels, predictions, outcome.mask, reading)
