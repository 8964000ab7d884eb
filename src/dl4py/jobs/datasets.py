"""Reads a job's labelled data: a folder of images, a table, sequences or arrays."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from dl4py.data import DataSet, ImageFolder, ImagePreprocessor, Table
from dl4py.data.archives import read_arrays
from dl4py.data.arrays import Array, check_class_numbers, check_each, check_numeric, is_a, unwrapped
from dl4py.data.columns import frame_in_order, plain, positions
from dl4py.data.dataset import by_name, in_order, names_of
from dl4py.data.sequences import Steps, steps_of
from dl4py.errors import DataError, located, option
from dl4py.files import as_path
from dl4py.jobs.labelled import LabelledData
from dl4py.jobs.models import AnyModel
from dl4py.nn.grafting import shape_of
from dl4py.pipeline.features import (
    LABEL_KEYS,
    TABLE_SUFFIXES,
    ReadOptions,
    archived,
    feature_columns,
    frame_positions,
    listed,
    read_table,
    read_table_steps,
    reshaped,
)
from dl4py.pipeline.pixels import are_images, pixels_of
from dl4py.pipeline.scaling import is_raw
from dl4py.pipeline.sequences import as_sequences, has_fixed_steps

UserData: TypeAlias = str | os.PathLike[str] | ImageFolder | DataSet | tuple[Any, Any] | Any
"""The last stands for a pandas frame."""

_IN_MEMORY = "the data"
_TRUTHS = ["false", "true"]  # as `read_csv` spells them
_UNDECIDED = ImagePreprocessor(height=1, width=1)
"""A folder is listed before it is known how its images are to be read."""


def for_finetuning(
    model: AnyModel,
    given: UserData,
    options: ReadOptions,
    *,
    regression: bool = False,
    is_cut: bool = False,
) -> LabelledData:
    """With the data's own classes.

    Labels that change within a sequence are one for each step, if the model answers at each step
    or `is_cut` by the caller. Otherwise they are a mistake.
    """
    per_step = None if is_cut or options.sequence is None or _answers_each_step(model) else False
    if isinstance(given, str | os.PathLike):
        labelled = _read(model, as_path(given), options, None, regression, per_step)
    else:
        labelled = _from_memory(model, given, options, per_step)
    if isinstance(data := labelled.data, DataSet) and not labelled.are_images:
        with located(labelled.origin):
            _check_lengths(model, labelled)
            masks = () if data.features_mask is None else model._declared_masks().values()
            inputs = [name for name in model._feature_inputs() if name not in masks]
            named = by_name(data.features, inputs, "input")
            if missing := [name for name in inputs if name not in named]:
                raise DataError(f"the features for the inputs {missing} are missing")
            for features in named.values():
                if features.dtype.kind == "f" and data.features_mask is None:  # padding is free
                    check_each(features, np.isfinite, "features must be finite numbers")
    return labelled


def for_evaluation(
    model: AnyModel, path: Path, options: ReadOptions, *, regression: bool = False
) -> LabelledData:
    """With classes and label columns in the model's order. `regression` reads quantities."""
    per_step = options.sequence is not None and _answers_each_step(model)
    names = None if regression else model.class_names
    labelled = _read(model, path, options, names, regression, per_step)
    own, found = model.class_names or [], labelled.label_names
    if not found[1:] or {*map(plain, own)}.isdisjoint(map(plain, found)):
        return labelled
    axis = labelled.data._named_axis if per_step else 1  # type: ignore[union-attr]
    order = positions(own, found, f"{path}: {option('label')}")
    labelled = labelled.with_labels(np.take(labelled.labels, order, axis), None)
    return replace(labelled, data=replace(labelled.data, label_names=own), label_names=own)  # type: ignore[type-var]


def _check_lengths(model: AnyModel, data: LabelledData) -> None:
    """Layers that fix the number of steps would learn from the padding."""
    if data.are_sequences and has_fixed_steps(model, data.data):
        lengths, steps = data.features_mask.sum(1), data.features_mask.shape[1]
        if lengths[at := lengths.argmin()] < steps:
            raise DataError(
                f"the model takes {steps} steps, and {data.names[at]} has {lengths[at]:.0f}. Give "
                f"each sequence {steps} rows"
            )


def _answers_each_step(model: AnyModel) -> bool:
    return len(shape_of(model._graph[model._prediction_outputs()[0]]) or ()) == 3


def _read(
    model: AnyModel,
    path: Path,
    options: ReadOptions,
    class_names: list[str] | None,
    regression: bool,
    per_step: bool | None,
) -> LabelledData:
    suffix = "/" if path.is_dir() else path.suffix.lower()
    if suffix not in ("/", ".npz", *TABLE_SUFFIXES):
        found = "another file" if path.exists() else "nothing"
        raise DataError(
            f"expected a folder of images, a CSV file or a .npz at {path}, found {found}"
        )
    if suffix not in TABLE_SUFFIXES:
        _refuse_sequence(options, path)
        if suffix == ".npz":
            return _with_pixels(model, _archive(model, path, options, class_names), options)
        return _labelled(ImageFolder(path, _UNDECIDED, class_names=class_names), path)
    if not options.label:
        raise DataError(f"{path}: name the column that holds the labels with {option('label')}")
    keywords: Any = {"class_names": class_names, "regression": regression}
    if options.sequence is None:
        return _labelled(read_table(model, path, options, **keywords), path)
    return _sequences(model, read_table_steps(model, path, options, **keywords), path, per_step)


def _from_memory(
    model: AnyModel, given: Any, options: ReadOptions, per_step: bool | None = None
) -> LabelledData:
    if is_a(given, "pandas", "DataFrame"):
        return _frame(model, given, options, per_step)
    _refuse_sequence(options, _IN_MEMORY)
    if isinstance(given, ImageFolder):
        return _labelled(given, _IN_MEMORY)
    if isinstance(given, tuple | list) and len(given) == 2:
        features, (labels, names) = given[0], _numbered(given[1])
        if are_images(model, features, options):
            stand_in = DataSet(np.arange(len(features)), labels)
            return replace(_labelled(stand_in, _IN_MEMORY), **names, images=features)
        data = DataSet(frame_in_order(features, model.feature_names), labels)
        return replace(_from_memory(model, data, options), **names)
    if not isinstance(given, DataSet):
        raise DataError(
            "expected a folder of images, a CSV file, a .npz, a frame, a DataSet or (x, y), "
            f"found {type(given).__name__}"
        )
    if not is_raw(given, model._scaler, by_contract=True) and given._is("scaled by caller"):
        if not given._scaled_by:
            raise DataError("finetune takes raw data, and several normalisers have scaled this")
        given = given._scaled_by.revert(given)
    given = replace(given, _provenance=None)  # the job starts from raw data
    labelled = _labelled(data := in_order(given, model.feature_names), _IN_MEMORY)
    if names_of(data) and np.ndim(data.features) == 2:
        return replace(labelled, data=reshaped(model, _as_table(data), _IN_MEMORY))
    return _with_pixels(model, labelled, options)


def _labelled(data: DataSet | ImageFolder, origin: Path | str) -> LabelledData:
    names = getattr(data, "class_names", None), getattr(data, "label_names", [])
    return LabelledData(data, str(origin), np.arange(len(data)), *names)


def _as_table(data: DataSet, **names: Any) -> Table:
    return data if isinstance(data, Table) else Table(**vars(data), **names)


def _with_pixels(model: AnyModel, labelled: LabelledData, options: ReadOptions) -> LabelledData:
    data: Any = labelled.data
    if (images := pixels_of(model, data.features, options)) is None:
        return labelled
    return replace(labelled, data=replace(data, features=labelled.rows), images=list(images))


def _sequences(
    model: AnyModel, steps: Steps, origin: Path | str, per_step: bool | None
) -> LabelledData:
    with located(origin):
        per_step = steps.first_change() is not None if per_step is None else per_step
        table = as_sequences(model, steps, per_step=per_step)
    return replace(_labelled(table, origin), ids=steps.ids)


def _refuse_sequence(options: ReadOptions, origin: Path | str) -> None:
    if options.sequence is not None:
        raise DataError(f"{option('sequence')} names a column of a table, and {origin} is none")


def _frame(
    model: AnyModel, frame: Any, options: ReadOptions, per_step: bool | None
) -> LabelledData:
    if not options.label:
        raise DataError(f"name the frame's column that holds the labels with {option('label')}")
    labels, sequence = (
        frame_positions(frame, listed(x)) for x in (options.label, options.sequence)
    )
    features = feature_columns(frame, options)
    pair = features, frame.iloc[:, labels if labels[1:] else labels[0]]
    if not sequence:
        return _from_memory(model, pair, options)
    numbers, names = _numbered(pair[1])
    rows = _as_table(DataSet(frame_in_order(features, model.feature_names), numbers), **names)
    with located(_IN_MEMORY):
        check_each(np.asarray(rows.features), np.isfinite, "features must be finite numbers")
    return _sequences(model, steps_of(rows, frame.iloc[:, sequence[0]]), _IN_MEMORY, per_step)


def _numbered(labels: Any) -> tuple[Any, dict[str, Any]]:
    """Names become class numbers, in sorted order. With the `class_names` and `label_names`."""
    if isinstance(labels, Mapping):
        return labels, {}
    columns = getattr(labels, "columns", [getattr(labels, "name", None)])
    columns = (
        [*map(str, columns)] if any(isinstance(x, str) for x in columns) or columns[1:] else []
    )
    array, names = np.asarray(unwrapped(labels)), None
    if array.dtype.kind == "O" and all(isinstance(x, Integral | np.bool_) for x in array.flat):
        array = np.array(array.tolist())
    if array.dtype.kind == "O" and any(odd := [not isinstance(x, str) for x in array.flat]):
        found = array.flat[at := odd.index(True)]
        raise DataError(f"expected a class's name in example {at}, found {found!r}")
    if array.dtype.kind in "OUS" or (array.dtype == bool and array[:1].size == 1):
        distinct, array = np.unique(_texts(array), return_inverse=True)
        names = distinct.tolist()
    check_numeric(array)
    return array, {"class_names": names, "label_names": columns}


def _archive(
    model: AnyModel, path: Path, options: ReadOptions, class_names: list[str] | None
) -> LabelledData:
    stored = read_arrays(path)
    if isinstance(stored, np.ndarray):
        raise DataError(f"{path} holds one array. Save features and labels with np.savez")
    keys = list(options.label) or [x for x in stored if x in (*LABEL_KEYS, *model.outputs)]
    if not keys or not stored.keys() >= set(keys):
        raise DataError(
            f"expected the labels in {path} as {list(options.label) or 'y'}, found the arrays "
            f"{list(stored)}. Name one with {option('label')}"
        )
    if len(keys) > 1:
        labels = {key: stored[key] for key in keys}
        return _labelled(archived(model, path, stored, labels, set(keys)), path)
    with located(str(path)):
        numbers, own = _archived_labels(stored, stored[keys[0]], class_names)
    labelled = _labelled(archived(model, path, stored, numbers, set(keys)), path)
    return replace(labelled, class_names=class_names or own)


def _archived_labels(
    stored: Mapping[str, Array], labels: Array, wanted: list[str] | None
) -> tuple[Array, list[str] | None]:
    """Numbered as the `wanted` classes are, if there are any; and the archive's own classes."""
    own = _class_names(stored["class_names"]) if "class_names" in stored else None
    is_column = labels[:1].size == 1
    is_truth = labels.dtype == bool and is_column and not own and (wanted or _TRUTHS) == _TRUTHS
    are_numerals = not own and is_column and {*_texts(np.unique(labels))} <= {*(wanted or ())}
    if labels.dtype.kind in "US" or is_truth or are_numerals:  # the model may know "3" and "7"
        distinct, numbers = np.unique(_texts(labels), return_inverse=True)
        own = own or (_TRUTHS if is_truth else distinct.tolist())
        labels = _renumbered(numbers, distinct.tolist(), own)
    check_numeric(labels)
    return _renumbered(labels, own, wanted) if own and wanted and own != wanted else labels, own


def _texts(array: Array) -> Array:
    if array.dtype == bool:
        return np.take(_TRUTHS, array.astype(int))
    if array.dtype.kind == "S":
        array = np.strings.decode(array, "utf-8", "backslashreplace")
    return array.astype(str)


def _class_names(stored: Array) -> list[str]:
    if stored.ndim != 1:
        raise DataError(f"class_names must list one name for each class, found {stored.tolist()!r}")
    return [*map(str, _texts(stored))]


def _renumbered(labels: Array, old: Sequence[str], new: list[str]) -> Array:
    if unknown := [name for name in old if name not in new]:
        raise DataError(f"{unknown[0]!r} is none of the classes, which begin with {new[:20]}")
    places = [new.index(name) for name in old]
    if labels.shape[1:] == (len(old),) and len(old) > 1:
        columns = np.zeros((len(labels), len(new)), labels.dtype)
        columns[:, places] = labels
        return columns
    check_class_numbers(labels, len(old))
    return np.take(places, labels.astype(int))
