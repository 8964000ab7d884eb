"""Reads the features that a model takes from a table or an archive of arrays."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dl4py.data import DataSet, Table, read_csv
from dl4py.data.archives import read_arrays
from dl4py.data.arrays import Array
from dl4py.data.columns import AxisNames, positions
from dl4py.data.sequences import Steps, read_steps
from dl4py.data.tables import Columns, _listed
from dl4py.errors import ConfigurationError, DataError, located, option, unknown_name
from dl4py.pipeline.images import PIXELS
from dl4py.pipeline.interface import ModelInterface
from dl4py.pipeline.sequences import needs_sequence, takes_sequences

TABLE_SUFFIXES = ".csv", ".tsv", ".txt"
LABEL_KEYS = "y", "Y", "labels"
_FEATURE_KEYS = "x", "X", "features"


@dataclass(frozen=True)
class ReadOptions:
    """The options that say how to read data. Columns become text, as on the command line."""

    label: Any = None
    """Columns of a CSV file, by name or position; or an array of a .npz."""
    pixels: str | None = None
    decimal: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    ignore: Any = None
    """Further columns of a CSV file that are no features."""
    size: Any = None
    """Of the images that the model takes, as (height, width). "HxW" becomes that."""
    sequence: Any = None
    """The column of a CSV file that tells one sequence from the next."""

    def __post_init__(self) -> None:
        for name in "label", "ignore":
            object.__setattr__(self, name, listed(getattr(self, name)))
        if self.sequence is not None:
            object.__setattr__(self, "sequence", str(self.sequence))
        if self.pixels is not None and self.pixels not in PIXELS:
            raise unknown_name("scaling of pixels", self.pixels, PIXELS)
        if isinstance(self.size, str | int):  # as it is typed: 96x128, or 96 for a square
            if not (typed := re.fullmatch(r"(\d+)(?:\s*[xX×]\s*(\d+))?", str(self.size).strip())):
                expected = "the height and the width, such as 224x224"
                raise ConfigurationError(f"{option('size')} takes {expected}, found {self.size!r}")
            object.__setattr__(self, "size", (int(typed[1]), int(typed[2] or typed[1])))


def listed(columns: Columns) -> list[str]:
    """Columns as the command line gives them."""
    return [*map(str, _listed(columns))]


def read_features(model: ModelInterface, path: Path, options: ReadOptions) -> DataSet:
    """Those in a .npy or .npz file, not yet preprocessed."""
    stored = read_arrays(path)
    if isinstance(stored, np.ndarray):
        with located(str(path)):
            return DataSet(np.atleast_1d(stored), {})
    return archived(model, path, stored, {}, set(options.label))


def read_table(model: ModelInterface, path: Path, options: ReadOptions, **labels: Any) -> Table:
    keywords = csv_options(model, options) | _label_options(options, **labels)
    return reshaped(model, read_csv(path, **keywords), path)


def read_table_steps(
    model: ModelInterface, path: Path, options: ReadOptions, **labels: Any
) -> Steps:
    """For `as_sequences`. Without options for the labels, it reads none."""
    [sequence] = _columns(listed(options.sequence))
    keywords = csv_options(model, options) | (_label_options(options, **labels) if labels else {})
    return read_steps(path, sequence=sequence, **keywords)


def _label_options(
    options: ReadOptions, class_names: list[str] | None = None, regression: bool = False
) -> dict[str, Any]:
    if len(columns := _columns(options.label)) > 1:
        return {"label": columns}
    return {"label": columns[0], "regression": regression, "class_names": class_names}


def csv_options(model: ModelInterface, options: ReadOptions) -> dict[str, Any]:
    """Those of `read_csv` that find the model's features."""
    return {
        "features": AxisNames(model.feature_names) if model.feature_names else None,
        "ignore": _columns([*options.label, *options.ignore]),
        "header": options.header,
        "delimiter": options.delimiter,
        "decimal": options.decimal,
        "encoding": options.encoding or "utf-8-sig",
    }


def frame_positions(frame: Any, columns: Sequence[str]) -> list[int]:
    """A number is a position, unless a column has that name."""
    header = [*map(str, frame.columns)]

    def position(column: str) -> int:
        is_position = column.removeprefix("-").isdecimal() and column not in header
        if is_position and -len(header) <= int(column) < len(header):
            return int(column) % len(header)
        return positions([column], header, "the frame")[0]

    return [*map(position, columns)]


def feature_columns(frame: Any, options: ReadOptions) -> Any:
    """The frame without the columns that the options name."""
    unused = [*options.label, *options.ignore, *listed(options.sequence)]
    return frame.iloc[:, sorted({*range(frame.shape[1])} - {*frame_positions(frame, unused)})]


def reshaped(model: ModelInterface, table: Table, path: Path | str) -> Table:
    """With each row in the shape of the model's input."""
    if len(inputs := model._feature_inputs()) != 1:
        raise DataError(f"a table feeds one input, and the model has {inputs}. Use a .npz")
    type, count = model._graph[inputs[0]].type, len(table.feature_names)
    example: Any = (type.dims or (None, None))[1:]
    is_static = all(isinstance(size, int) for size in example)
    if takes_sequences(model) and not (is_static and count == math.prod(example)):
        raise needs_sequence(model, path)
    if not is_static:
        return table
    if count != math.prod(example):
        shown = ", ".join(table.feature_names[:12]) + (", …" if count > 12 else "")
        advice = f". Leave some out with {option('ignore')}" if count > math.prod(example) else ""
        raise DataError(
            f"the model takes {type}, and {path} has {count} columns of features: {shown}{advice}"
        )
    if len(example) > 1 and 1 not in (example[0], example[-1]):
        raise DataError(f"{path}: a row could fill {type} in several orders. Use a .npz")
    return replace(table, features=np.reshape(table.features, (-1, *example)))  # type: ignore[arg-type]


def _columns(flags: Sequence[str]) -> list[str | int]:
    return [int(x) if x.removeprefix("-").isdecimal() else x for x in flags]


def archived(
    model: ModelInterface, path: Path, stored: dict[str, Array], labels: Any, taken: set[str]
) -> DataSet:
    """Features go by the inputs' names, or as x (x_test for y_test), or as the only array left."""
    inputs = model._feature_inputs()
    known = {*taken, *LABEL_KEYS, "class_names", "features_mask", "labels_mask"}
    paired = [key.replace("y", "x", 1) for key in sorted(taken) if key.startswith("y_")]
    left = [key for key in (*paired, *_FEATURE_KEYS) if key in stored] or list(
        stored.keys() - known
    )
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
