"""The preprocessor of a fine-tuned model: how its input is scaled, and how its labels are."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dl4py.data import ImageFolder, ImagePreprocessor, NormalizerMinMaxScaler, NormalizerStandardize
from dl4py.data.arrays import Array
from dl4py.data.decoding import ImageSource
from dl4py.data.multi_normalizers import MultiNormalizerHybrid
from dl4py.data.normalizers import Normalizer
from dl4py.data.scaling import SMALLEST_SPREAD
from dl4py.errors import Dl4pyError, located
from dl4py.jobs.head import find_cut
from dl4py.jobs.labelled import LabelledData
from dl4py.jobs.messages import Tell
from dl4py.jobs.models import AnyModel, from_rank_zero
from dl4py.jobs.probe import probe_error
from dl4py.jobs.targets import Target
from dl4py.pipeline.features import ReadOptions
from dl4py.pipeline.images import candidates, image_preprocessor
from dl4py.pipeline.pixels import refuse_image_options
from dl4py.pipeline.scaling import scales_labels, without_labels
from dl4py.pipeline.sequences import feature_axis

_IMAGES, _ROWS = 128, 1024
_HEAD_START = 0.75
"""For the likeliest scaling. On unusual images a wrong one often beats the right one narrowly."""
_USUAL_SIZES = 0.01, 5
"""Of columns that have been scaled, by their root mean square."""


def choices_for(
    model: AnyModel, data: LabelledData, options: ReadOptions, is_own: bool
) -> dict[str, Any]:
    """The preprocessors that may be right, by what to call each.

    `is_own` says that the caller made the data, so that a folder brings its preprocessor.
    """
    if is_own and isinstance(data.data, ImageFolder) and not (options.pixels or options.size):
        return {"": data.data._preprocessor}
    if data.are_images:
        return {**candidates(model, options.pixels, options.size, _images(data))}
    with located(data.origin):
        refuse_image_options(options)
    if model.preprocessor or not (standardiser := _standardiser(model, data)):
        return {"the model's": without_labels(model.preprocessor)}
    return {"the columns as they are": None, "standardised columns": standardiser}


def preprocessor_for(model: AnyModel, data: LabelledData, options: ReadOptions) -> Any:
    """The one with which the model, as it is, reads this data."""
    if data.are_images:
        return image_preprocessor(model, options.pixels, options.size, _images(data))
    with located(data.origin):
        refuse_image_options(options)
    return model.preprocessor


def _images(data: LabelledData) -> Sequence[ImageSource]:
    return data.data.paths if isinstance(data.data, ImageFolder) else data.images


def _standardiser(model: AnyModel, data: LabelledData) -> Normalizer | None:
    """For columns that were never scaled. The scaler of such a model is often not in its file."""
    features: Any = getattr(data.data, "features", None)
    if isinstance(features, Mapping) and not data.are_images:
        rows = {
            name: x
            for name, x in features.items()
            if x.ndim == 2 and model._graph[name].type.is_float and _are_unscaled(x)
        }
        parts: Any = {name: NormalizerStandardize() for name in rows}
        return MultiNormalizerHybrid(inputs=parts).fit(rows) if rows else None
    if (axis := _column_axis(model, data)) is None:
        return None
    x = np.moveaxis(features, axis, -1)
    steps = x.reshape(-1, x.shape[-1]) if data.features_mask is None else x[data.features_mask != 0]
    return _normalizer(x.ndim, axis).fit(steps) if _are_unscaled(steps) else None


def _are_unscaled(rows: Array) -> bool:
    sizes = np.sqrt(np.square(rows, dtype=float).mean(0))
    return not np.all((sizes == 0) | (sizes == sizes.clip(*_USUAL_SIZES)))


def _column_axis(model: AnyModel, data: LabelledData) -> int | None:
    """Of the only input, if that takes rows or sequences of quantities."""
    x, inputs = getattr(data.data, "features", None), model._feature_inputs()
    if (
        data.are_images
        or not isinstance(x, np.ndarray)
        or not model._graph[inputs[0]].type.is_float
    ):
        return None
    return 1 if x.ndim == 2 else feature_axis(model, data.data) if x.ndim == 3 else None


def _normalizer(rank: int, axis: int, **statistics: Any) -> NormalizerStandardize:
    format = None if rank == 2 else "NCW" if axis == 1 else "NWC"
    return NormalizerStandardize(format=format, **statistics)


def choose(
    model: AnyModel,
    choices: dict[str, Any],
    data: LabelledData,
    target: Target,
    size: int,
    tell: Tell,
) -> Any:
    """The one whose features let the head alone predict a sample best. The first is likeliest."""
    if len(choices) == 1:
        [(name, only)] = choices.items()
        if name and data.are_images:
            tell(f"The model does not say how it takes images. They are read as with {name}")
        return only
    sample = data.sample(_IMAGES if data.are_images else _ROWS, 0)
    source, errors, failures = find_cut(model), dict[str, float](), []

    def best() -> str:
        return min(errors, key=errors.__getitem__)

    for name, preprocessor in choices.items():
        if errors and data.are_images and _differ_twice(preprocessor, choices[best()]):
            continue
        model.preprocessor = preprocessor
        try:
            error = probe_error(model, source, for_training(model, sample, target), target, size)
        except Dl4pyError as failure:  # standardised ids, or features that saturate
            failures.append(failure)
        else:
            errors[name] = error * (_HEAD_START if data.are_images and not errors else 1)
    if not errors:
        raise failures[0]
    chosen = from_rank_zero(model, best())
    is_default = data.are_images and chosen == next(iter(errors))
    tell(
        f"The model does not say how it takes {'images' if data.are_images else 'columns'}. "
        f"A trial with the head alone chose {chosen}"
        + ", the likeliest, since no other was clearly better"
        * is_default
    )
    return choices[chosen]


def _differ_twice(one: ImagePreprocessor, other: ImagePreprocessor) -> bool:
    """In size and in scaling. Further sizes are tried only with the best scaling."""
    resized = replace(one, height=other.height, width=other.width)
    return one != resized != other


def for_training(model: AnyModel, data: LabelledData, target: Target) -> LabelledData:
    return data.preprocessed(model).with_labels(target.standardised(data), data.class_names)


def store_label_scaling(model: AnyModel, data: LabelledData, target: Target) -> None:
    """In the model's normaliser, if that can hold it. Otherwise `end_in_label_units` is left."""
    if target.task != "regression" or target.per_step or target.std.min() <= SMALLEST_SPREAD:
        return
    scaler: Any = copy.copy(model.preprocessor)
    if scaler is None and (axis := _column_axis(model, data)) is not None:
        shape = np.shape(data.data.features)  # type: ignore[union-attr,arg-type]
        scaler = _normalizer(len(shape), axis, mean=np.zeros(shape[axis]), std=np.ones(shape[axis]))
    if isinstance(scaler, NormalizerStandardize):
        scaler.label_mean, scaler.label_std = target.mean, target.std
    elif isinstance(scaler, NormalizerMinMaxScaler):  # the labels that standardise to its range
        ends = (target.mean + end * target.std for end in (scaler.min_range, scaler.max_range))
        scaler.label_min, scaler.label_max = ends
    else:
        return
    scaler.fit_label = True
    model.preprocessor, model.class_names = scaler, target.names


def standardised_head(model: AnyModel, target: Target) -> dict[str, Any]:
    """Its weights and its bias, if no normaliser brings it to the labels' units, as for images."""
    if target.task != "regression" or scales_labels(model.preprocessor):
        return {}
    [head], parameters = model.outputs, model.param_table()
    return {name: parameters[name] for name in (f"{head}_W", f"{head}_b")}


def end_in_label_units(model: AnyModel, target: Target) -> None:
    """The head's weights take on a scaling that no normaliser holds."""
    if head := standardised_head(model, target):
        for (name, array), offset in zip(head.items(), (0, target.mean), strict=True):
            model.set_param(name, array * target.std + offset)
