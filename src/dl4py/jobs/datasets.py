"""Turns a job's data (a folder of images, a table or arrays) into what a model takes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from dl4py.data import DataSet, ImageFolder, Table
from dl4py.data.archives import read_arrays
from dl4py.data.arrays import Array, check_class_numbers, check_each, check_numeric, is_a, unwrapped
from dl4py.data.columns import frame_in_order, positions
from dl4py.data.dataset import Batches, by_name, in_order, names_of
from dl4py.data.splits import split_rows
from dl4py.errors import DataError, located
from dl4py.files import as_path
from dl4py.jobs.models import AnyModel
from dl4py.pipeline.features import (
    LABEL_KEYS,
    TABLE_SUFFIXES,
    Reading,
    archived,
    are_images,
    folded,
    normalized,
    read_table,
)
from dl4py.pipeline.images import image_preprocessor

UserData: TypeAlias = str | os.PathLike[str] | ImageFolder | DataSet | tuple[Any, Any] | Any
"""The last stands for a pandas frame."""

_IN_MEMORY = "the data"


@dataclass(frozen=True, eq=False)
class Labelled:
    data: DataSet | ImageFolder
    """Preprocessed, so ready for `fit`, `evaluate` and `output`."""
    origin: str
    rows: Array
    """Where each example stands in the file or the folder."""
    class_names: list[str] | None
    preprocessor: Any
    """What was applied, to be stored with a model that is trained on the data."""

    def __len__(self) -> int:
        return len(self.data)

    @property
    def noun(self) -> str:
        return "images" if isinstance(self.data, ImageFolder) else "examples"

    @property
    def names(self) -> list[str]:
        """Of each example: an image's path, or FILE[ROW]."""
        if isinstance(self.data, ImageFolder):
            return [*map(str, self.data.paths)]
        return [f"{self.origin}[{row}]" for row in self.rows]

    @property
    def feature_names(self) -> list[str] | None:
        """A table's, also where its rows were folded into images."""
        is_named = isinstance(self.data, Table) and self.data._named_axis is not None
        return self.data.feature_names if is_named else None  # type: ignore[union-attr]

    def for_model(self, model: AnyModel) -> "Labelled":
        """Without the features for inputs that were cut off with the old head."""
        if isinstance(self.data, ImageFolder) or not isinstance(self.data.features, Mapping):
            return self
        inputs = model._feature_inputs()
        features = {name: x for name, x in self.data.features.items() if name in inputs}
        return replace(self, data=replace(self.data, features=features))

    def batches(self, size: int) -> Batches:
        """`fit` and `evaluate` take these as they are. None of them is tiny."""
        return Batches(self.data, None, size, even=True)

    def split(self, held_out: float, seed: int) -> tuple["Labelled", "Labelled | None"]:
        """(training, held out), each class in proportion."""
        labels: Any = self.data.labels
        strata = labels if self.class_names and np.ndim(labels) == 1 else np.zeros(len(self))
        training, held = split_rows(strata, held_out, seed)
        return self.take(training), self.take(held) if len(held) else None

    def sample(self, count: int, seed: int) -> "Labelled":
        """About `count` examples, or all if there are fewer, with every class among them."""
        return self if len(self) <= count else self.split(1 - count / len(self), seed)[0]

    def take(self, rows: Array) -> "Labelled":
        data = self.data._take(rows) if isinstance(self.data, ImageFolder) else self.data[rows]
        return replace(self, data=data, rows=self.rows[rows])


def for_finetuning(model: AnyModel, given: UserData, reading: Reading) -> Labelled:
    """With the data's own classes, numbered from 0, for a new head."""
    if isinstance(given, str | os.PathLike):
        labelled = _read(model, as_path(given), reading, class_names=None, regression=False)
    else:
        labelled = _from_memory(model, given, reading)
    path = labelled.origin
    if isinstance(data := labelled.data, ImageFolder):
        return labelled
    if data.labels_mask is not None:
        raise DataError(f"{path}: finetune takes no labels_mask. Leave those examples out")
    labels: Any = data.labels
    if np.ndim(labels) == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    labels = labels[:, 0] if np.shape(labels)[1:] == (1,) else labels
    if np.ndim(labels) != 1 or not (np.isfinite(labels) & (labels == np.floor(labels))).all():
        raise DataError(f"{path}: finetune needs one class for each example")
    with located(path):
        named = by_name(data.features, inputs := model._feature_inputs(), "input")
        if missing := [name for name in inputs if name not in named]:
            raise DataError(f"the features for the inputs {missing} are missing")
        for features in named.values():
            if features.dtype.kind == "f" and data.features_mask is None:  # padding may be anything
                check_each(features, np.isfinite, "features must be finite numbers")
    present, numbers = np.unique(labels.astype(int), return_inverse=True)
    if len(present) < 2:
        raise DataError(f"{path}: finetune needs two or more classes, found one")
    if known := labelled.class_names:
        with located(path):
            check_class_numbers(labels, len(known))
    names = [known[label] if known else str(label) for label in present]
    renumbered = replace(data, labels=numbers)
    if isinstance(renumbered, Table):
        renumbered = replace(renumbered, class_names=names)
    return replace(labelled, data=renumbered, class_names=names)


def for_evaluation(
    model: AnyModel, path: Path, reading: Reading, *, regression: bool = False
) -> Labelled:
    """With the classes numbered as the model does. `regression` reads a label as a quantity."""
    return _read(model, path, reading, None if regression else model.class_names, regression)


def _read(
    model: AnyModel,
    path: Path,
    reading: Reading,
    class_names: list[str] | None,
    regression: bool,
) -> Labelled:
    if (suffix := path.suffix.lower()) not in (*TABLE_SUFFIXES, ".npz") or path.is_dir():
        if not path.is_dir():
            found = "another file" if path.exists() else "nothing"
            raise DataError(
                f"expected a folder of images, a CSV file or a .npz at {path}, found {found}"
            )
        preprocessor = image_preprocessor(model, reading.pixels, reading.size)
        folder = ImageFolder(path, preprocessor, class_names=class_names)
        return _labelled(folder, path, folder.class_names, preprocessor)
    data: DataSet
    if suffix == ".npz":
        data, class_names = _labelled_archive(model, path, reading, class_names)
    elif not reading.label:
        raise DataError(f"{path}: name the column that holds the labels with --label")
    else:
        data = table = read_table(
            model, path, reading, class_names=class_names, regression=regression
        )
        class_names = table.class_names
    data, scaling = normalized(model, data, reading)
    return _labelled(data, path, class_names, scaling)


def _from_memory(model: AnyModel, given: Any, reading: Reading) -> Labelled:
    if isinstance(given, ImageFolder):
        return _labelled(given, _IN_MEMORY, given.class_names, given._preprocessor)
    if is_a(given, "pandas", "DataFrame"):
        given = _split_frame(given, reading)
    class_names = getattr(given, "class_names", None)
    if isinstance(given, tuple | list) and len(given) == 2:
        features, (labels, class_names) = given[0], _numbered(given[1])
        if are_images(features, model, reading):
            preprocessor = image_preprocessor(model, reading.pixels, reading.size)
            data = DataSet(preprocessor(list(features)), labels)
            return _labelled(data, _IN_MEMORY, class_names, preprocessor)
        given = DataSet(frame_in_order(features, model.feature_names), labels)
    if not isinstance(given, DataSet):
        raise DataError(
            "expected a folder of images, a CSV file, a .npz, a frame, a DataSet or (x, y), "
            f"found {type(given).__name__}"
        )
    data = in_order(given, model.feature_names)
    if names_of(data) and np.ndim(data.features) == 2:
        table = Table(data.features, data.labels, feature_names=data.feature_names)
        data = folded(model, table, _IN_MEMORY)
    data, scaling = normalized(model, data, reading)
    return _labelled(data, _IN_MEMORY, class_names, scaling)


def _labelled(
    data: DataSet | ImageFolder,
    origin: Path | str,
    class_names: list[str] | None,
    preprocessor: Any,
) -> Labelled:
    return Labelled(data, str(origin), np.arange(len(data)), class_names, preprocessor)


def _split_frame(frame: Any, reading: Reading) -> tuple[Any, Any]:
    """(features, labels)."""
    if not reading.label:
        raise DataError("name the frame's column that holds the labels with label=")
    if reading.label[1:]:
        raise DataError(f"finetune needs one column of classes, found {list(reading.label)}")
    header = [*map(str, frame.columns)]

    def position(column: str) -> int:
        is_position = column.removeprefix("-").isdecimal() and column not in header
        if is_position and -len(header) <= int(column) < len(header):
            return int(column) % len(header)
        return positions([column], header, "the frame")[0]

    label, *ignored = map(position, [*reading.label, *(reading.ignore or ())])
    features = [at for at in range(len(header)) if at not in (label, *ignored)]
    return frame.iloc[:, features], frame.iloc[:, label]


def _numbered(labels: Any) -> tuple[Any, list[str] | None]:
    """Labels that are names become class numbers, with the names in sorted order."""
    if isinstance(labels, Mapping):
        return labels, None
    array = np.asarray(unwrapped(labels))
    if array.dtype.kind == "O" and all(isinstance(x, Integral) for x in array.flat):
        array = array.astype(int)
    if array.dtype.kind == "O":
        if missing := [at for at, x in enumerate(array.flat) if not isinstance(x, str)]:
            found = array.flat[missing[0]]
            raise DataError(f"expected a class's name in example {missing[0]}, found {found!r}")
    elif array.dtype.kind not in "US":
        check_numeric(array)
        is_one_hot = is_a(labels, "pandas", "DataFrame") and array.shape[1] > 1
        return array, [*map(str, labels.columns)] if is_one_hot else None
    names, numbers = np.unique(_texts(array), return_inverse=True)
    return numbers, names.tolist()


def _labelled_archive(
    model: AnyModel, path: Path, reading: Reading, class_names: list[str] | None
) -> tuple[DataSet, list[str] | None]:
    stored = read_arrays(path)
    if isinstance(stored, np.ndarray):
        raise DataError(f"{path} holds one array. Save features and labels with np.savez")
    keys = list(reading.label) or [x for x in stored if x in (*LABEL_KEYS, *model.outputs)]
    if not keys or not stored.keys() >= set(keys):
        raise DataError(
            f"expected the labels in {path} as {list(reading.label) or 'y'}, found the arrays "
            f"{list(stored)}. Name one with --label"
        )
    if len(keys) > 1:
        return archived(model, path, stored, {key: stored[key] for key in keys}, set(keys)), None
    labels = stored[keys[0]]
    with located(str(path)):
        own = _class_names(stored["class_names"]) if "class_names" in stored else None
        if labels.dtype.kind in "US":
            distinct, numbers = np.unique(_texts(labels), return_inverse=True)
            labels = _renumbered(numbers, distinct.tolist(), own := own or distinct.tolist())
        check_numeric(labels)
        if own and class_names and own != class_names:
            labels = _renumbered(labels, own, class_names)
    return archived(model, path, stored, labels, set(keys)), class_names or own


def _texts(array: Array) -> Array:
    if array.dtype.kind == "S":
        array = np.strings.decode(array, "utf-8", "backslashreplace")
    return array.astype(str)


def _class_names(stored: Array) -> list[str]:
    if stored.ndim != 1:
        raise DataError(f"class_names must list one name for each class, found {stored.tolist()!r}")
    return [*map(str, _texts(stored))]


def _renumbered(labels: Array, old: list[str], new: list[str]) -> Array:
    if unknown := [name for name in old if name not in new]:
        raise DataError(f"{unknown[0]!r} is none of the classes, which begin with {new[:20]}")
    if labels.shape[1:] == (len(old),) and len(old) > 1:
        labels = labels.argmax(1)
    check_class_numbers(labels, len(old))
    return np.take([new.index(name) for name in old], labels.astype(int))
