"""Turns a job's data (a folder of images, a table or arrays) into what a model takes."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from dl4py.data import DataSet, ImageFolder, ImagePreprocessor, Table
from dl4py.data.arrays import Array, check_class_numbers, check_each, check_numeric, is_a, unwrapped
from dl4py.data.columns import AxisNames, frame_in_order, positions
from dl4py.data.dataset import Batches, by_name, in_order, names_of
from dl4py.data.splits import split_rows
from dl4py.data.tables import read_csv
from dl4py.errors import DataError, located, unknown_name
from dl4py.files import as_path
from dl4py.jobs.feeds import read_arrays
from dl4py.jobs.models import AnyModel
from dl4py.pipeline.images import PIXELS, image_preprocessor

UserData: TypeAlias = str | os.PathLike[str] | ImageFolder | DataSet | tuple[Any, Any] | Any
"""The last stands for a pandas frame."""

TABLE_SUFFIXES = ".csv", ".tsv", ".txt"
_FEATURES = "x", "X", "features"
_LABELS = "y", "Y", "labels"
_IN_MEMORY = "the data"
_CHANNELS = 1, 3, 4


@dataclass(frozen=True)
class Reading:
    """The options that say how to read data."""

    label: Sequence[str] = ()
    """Columns of a CSV file, by name or position; or an array of a .npz."""
    pixels: str | None = None
    decimal: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    ignore: Sequence[str] | None = None
    """Further columns of a CSV file that are no features."""

    def __post_init__(self) -> None:
        if self.pixels is not None and self.pixels not in PIXELS:
            raise unknown_name("scaling of pixels", self.pixels, PIXELS)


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


def listed(columns: str | int | Sequence[str | int] | None) -> list[str]:
    """Columns as the command line gives them."""
    several = [] if columns is None else [columns] if isinstance(columns, str | int) else columns
    return [*map(str, several)]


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


def unlabelled(model: AnyModel, path: Path, reading: Reading) -> DataSet:
    """The features in a CSV, .npy or .npz file, not yet preprocessed."""
    if path.suffix.lower() in TABLE_SUFFIXES:
        return _table(model, path, reading, ignoring=True)
    stored = read_arrays(path)
    if isinstance(stored, np.ndarray):
        with located(str(path)):
            return DataSet(np.atleast_1d(stored), {})
    return _archived(model, path, stored, {}, set(reading.label))


def normalized(model: AnyModel, data: DataSet, pixels: str | None = None) -> tuple[DataSet, Any]:
    """With the preprocessor that goes with it. One for images takes bytes, and leaves floats."""
    x: Any = data.features
    if _are_pixels(x) and (pixels or isinstance(model.preprocessor, ImagePreprocessor)):
        preprocessor = image_preprocessor(model, pixels)
        images = np.moveaxis(x, 1, -1) if x.ndim == 4 and x.shape[3] not in _CHANNELS else x
        return replace(data, features=preprocessor(list(images))), preprocessor
    if pixels:
        raise DataError("--pixels is for image files and uint8 images. Scale other arrays yourself")
    if not model.preprocessor or isinstance(model.preprocessor, ImagePreprocessor):
        return data, model.preprocessor
    return model.preprocessor(data), model.preprocessor


def _are_pixels(x: Any) -> bool:
    if not isinstance(x, np.ndarray) or x.dtype != np.uint8:
        return False
    return x.ndim == 3 or (x.ndim == 4 and (x.shape[1] in _CHANNELS or x.shape[3] in _CHANNELS))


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
        preprocessor = image_preprocessor(model, reading.pixels)
        folder = ImageFolder(path, preprocessor, class_names=class_names)
        return _labelled(folder, path, folder.class_names, preprocessor)
    data: DataSet
    if suffix == ".npz":
        data, class_names = _labelled_archive(model, path, reading, class_names)
    elif not reading.label:
        raise DataError(f"{path}: name the column that holds the labels with --label")
    else:
        data = table = _table(model, path, reading, class_names=class_names, regression=regression)
        class_names = table.class_names
    data, scaling = normalized(model, data, reading.pixels)
    return _labelled(data, path, class_names, scaling)


def _from_memory(model: AnyModel, given: Any, reading: Reading) -> Labelled:
    if isinstance(given, ImageFolder):
        return _labelled(given, _IN_MEMORY, given.class_names, given._preprocessor)
    if is_a(given, "pandas", "DataFrame"):
        given = _split_frame(given, reading)
    class_names = getattr(given, "class_names", None)
    if isinstance(given, tuple | list) and len(given) == 2:
        features, (labels, class_names) = given[0], _numbered(given[1])
        if _are_images(features, model, reading):
            preprocessor = image_preprocessor(model, reading.pixels)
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
        data = _folded(model, table, _IN_MEMORY)
    data, scaling = normalized(model, data, reading.pixels)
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


def _are_images(features: Any, model: AnyModel, reading: Reading) -> bool:
    """A list, whose sizes may differ: of paths, Pillow images or, with a known scaling, bytes."""
    if not isinstance(features, list | tuple) or not features:
        return False
    if isinstance(first := features[0], np.ndarray):
        is_known = bool(reading.pixels) or isinstance(model.preprocessor, ImagePreprocessor)
        return is_known and first.dtype == np.uint8 and (first.shape[2:] or [1])[0] in _CHANNELS
    return isinstance(first, str | os.PathLike | Image.Image)


def _table(
    model: AnyModel,
    path: Path,
    reading: Reading,
    *,
    class_names: list[str] | None = None,
    regression: bool = False,
    ignoring: bool = False,
) -> Table:
    columns, ignore = _columns(reading.label), _columns(reading.ignore or ())
    table = read_csv(
        path,
        None if ignoring else columns if columns[1:] else columns[0],
        features=AxisNames(model.feature_names) if model.feature_names else None,
        ignore=[*columns, *ignore],
        regression=regression,
        class_names=None if columns[1:] else class_names,
        header=reading.header,
        delimiter=reading.delimiter,
        decimal=reading.decimal,
        encoding=reading.encoding or "utf-8-sig",
    )
    return _folded(model, table, path)


def _folded(model: AnyModel, table: Table, path: Path | str) -> Table:
    """With each row in the shape of the model's input."""
    if len(inputs := model._feature_inputs()) != 1:
        raise DataError(f"a table feeds one input, and the model has {inputs}. Use a .npz")
    type, count = model._graph[inputs[0]].type, len(table.feature_names)
    example: Any = (type.dims or (None, None))[1:]
    if not all(isinstance(size, int) for size in example):
        return table
    if count != math.prod(example):
        shown = ", ".join(table.feature_names[:12]) + (", …" if count > 12 else "")
        advice = ". Leave some out with --ignore" if count > math.prod(example) else ""
        raise DataError(
            f"the model takes {type}, and {path} has {count} columns of features: {shown}{advice}"
        )
    if len(example) > 1 and 1 not in (example[0], example[-1]):
        raise DataError(f"{path}: a row could fill {type} in several orders. Use a .npz")
    return replace(table, features=np.reshape(table.features, (-1, *example)))  # type: ignore[arg-type]


def _columns(flags: Sequence[str]) -> list[str | int]:
    return [int(x) if x.removeprefix("-").isdecimal() else x for x in flags]


def _labelled_archive(
    model: AnyModel, path: Path, reading: Reading, class_names: list[str] | None
) -> tuple[DataSet, list[str] | None]:
    stored = read_arrays(path)
    if isinstance(stored, np.ndarray):
        raise DataError(f"{path} holds one array. Save features and labels with np.savez")
    keys = list(reading.label) or [x for x in stored if x in (*_LABELS, *model.outputs)]
    if not keys or not stored.keys() >= set(keys):
        raise DataError(
            f"expected the labels in {path} as {list(reading.label) or 'y'}, found the arrays "
            f"{list(stored)}. Name one with --label"
        )
    if len(keys) > 1:
        return _archived(model, path, stored, {key: stored[key] for key in keys}, set(keys)), None
    labels = stored[keys[0]]
    with located(str(path)):
        own = _class_names(stored["class_names"]) if "class_names" in stored else None
        if labels.dtype.kind in "US":
            distinct, numbers = np.unique(_texts(labels), return_inverse=True)
            labels = _renumbered(numbers, distinct.tolist(), own := own or distinct.tolist())
        check_numeric(labels)
        if own and class_names and own != class_names:
            labels = _renumbered(labels, own, class_names)
    return _archived(model, path, stored, labels, set(keys)), class_names or own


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


def _archived(
    model: AnyModel, path: Path, stored: dict[str, Array], labels: Any, taken: set[str]
) -> DataSet:
    """Features go by the inputs' names, or as x (x_test for y_test), or as the only array left."""
    inputs = model._feature_inputs()
    known = {*taken, *_LABELS, "class_names", "features_mask", "labels_mask"}
    paired = [key.replace("y", "x", 1) for key in sorted(taken) if key.startswith("y_")]
    left = [key for key in (*paired, *_FEATURES) if key in stored] or list(stored.keys() - known)
    features: Any
    if stored.keys() >= set(inputs):
        features = {name: stored[name] for name in inputs} if inputs[1:] else stored[inputs[0]]
    elif len(inputs) == len(left) == 1:
        features = stored[left[0]]
    else:
        expected = f"{inputs} or x" if len(inputs) == 1 else inputs
        raise DataError(f"expected the features in {path} as {expected}, found {list(stored)}")
    with located(str(path)):
        return DataSet(features, labels, stored.get("features_mask"), stored.get("labels_mask"))
