"""A job's examples with their labels: as they were read, and then as a model takes them."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dl4py.data import DataSet, ImageFolder, Table
from dl4py.data.arrays import Array
from dl4py.data.dataset import Batches
from dl4py.data.decoding import ImageSource
from dl4py.data.splits import split_rows
from dl4py.jobs.models import AnyModel
from dl4py.pipeline.scaling import scaled
from dl4py.pipeline.sequences import answers_channels_last, time_axis, unpadded_batches


@dataclass(frozen=True, eq=False)
class LabelledData:
    data: DataSet | ImageFolder
    origin: str
    rows: Array
    """Where each example stands in the file or the folder."""
    class_names: list[str] | None
    """None unless the labels are class numbers, and their classes have names."""
    label_names: list[str]
    """Those of the label columns, if they have any."""
    images: Sequence[ImageSource] = ()
    """By row. Until they are preprocessed, `data` holds only their labels."""
    ids: Sequence[str] = ()
    """By row, what the sequences are called."""
    unpadded_for: AnyModel | None = None
    """The model that gets sequences in batches of equal lengths."""

    def __len__(self) -> int:
        return len(self.data)

    @property
    def labels(self) -> Any:
        return self.data.labels

    @property
    def features_mask(self) -> Any:
        return getattr(self.data, "features_mask", None)

    @property
    def labels_mask(self) -> Any:
        return getattr(self.data, "labels_mask", None)

    @property
    def are_images(self) -> bool:
        return isinstance(self.data, ImageFolder) or len(self.images) > 0

    @property
    def are_sequences(self) -> bool:
        """From a table, so that their layout is known and their padding is at the end."""
        return isinstance(self.data, Table) and self.features_mask is not None

    @property
    def noun(self) -> str:
        return "images" if self.are_images else "sequences" if self.are_sequences else "examples"

    @property
    def names(self) -> list[str]:
        """Of each example: an image's path, FILE[ROW] or FILE[SEQUENCE]."""
        if isinstance(self.data, ImageFolder):
            return [*map(str, self.data.paths)]
        return [f"{self.origin}[{self.ids[row] if self.ids else row}]" for row in self.rows]

    @property
    def feature_names(self) -> list[str] | None:
        """A table's, also where its rows were folded into images."""
        is_named = isinstance(self.data, Table) and self.data._named_axis is not None
        return self.data.feature_names if is_named else None  # type: ignore[union-attr]

    def with_labels(self, labels: Array, class_names: list[str] | None) -> "LabelledData":
        data: Any = self.data
        if isinstance(data, ImageFolder):
            data = copy.copy(data)
            data.labels, data.class_names = labels, class_names or []
        elif isinstance(data, Table):
            data = replace(data, labels=labels, class_names=class_names)
        else:
            data = replace(data, labels=labels)
        return replace(self, data=data, class_names=class_names)

    def preprocessed(self, model: AnyModel) -> "LabelledData":
        """By the model's preprocessor, and so ready for `fit`, `evaluate` and `output`."""
        data: Any = self.data
        preprocessor: Any = model.preprocessor
        if isinstance(data, ImageFolder):
            data = copy.copy(data)
            data._preprocessor = preprocessor
        elif self.are_images:
            data = replace(data, features=preprocessor([self.images[row] for row in self.rows]))
        elif model._scaler:
            data = scaled(data, model._scaler)
        if isinstance(named := getattr(data, "features", None), Mapping):
            inputs = model._feature_inputs()  # some may have been cut off with the old head
            data = replace(data, features={x: named[x] for x in named if x in inputs})
        return replace(self, data=data, unpadded_for=model if self.are_sequences else None)

    def batches(self, size: int, seed: int | None = None) -> Batches:
        """`fit` and `evaluate` take these as they are. None of them is needlessly tiny.

        `fit` shuffles them, except sequences of equal lengths. The `seed` shuffles those, once.
        """
        if not (model := self.unpadded_for):
            return Batches(self.data, None, size, even=True)
        rng = np.random.default_rng(seed)
        data: Any = self.data if seed is None else self.take(rng.permutation(len(self))).data
        found: list[Any] = [batch for _, batch in unpadded_batches(model, data, size)]
        if np.ndim(self.labels) == 3 and answers_channels_last(model, data) != (
            time_axis(data) == 1
        ):
            found = [replace(batch, labels=batch.labels.swapaxes(1, 2)) for batch in found]
        order = range(len(found)) if seed is None else rng.permutation(len(found))
        return Batches([found[at] for at in order], None, size)

    def split(self, held_out: float, seed: int) -> tuple["LabelledData", "LabelledData | None"]:
        """(training, held out), each class in proportion."""
        is_class = self.class_names and np.ndim(self.labels) == 1
        training, held = split_rows(
            self.labels if is_class else np.zeros(len(self)), held_out, seed
        )
        return self.take(training), self.take(held) if len(held) else None

    def sample(self, count: int, seed: int) -> "LabelledData":
        """About `count` examples, or all if there are fewer, with every class among them."""
        return self if len(self) <= count else self.split(1 - count / len(self), seed)[0]

    def take(self, rows: Array) -> "LabelledData":
        data = self.data._take(rows) if isinstance(self.data, ImageFolder) else self.data[rows]
        return replace(self, data=data, rows=self.rows[rows])
