"""What `predict` returns, and how an output becomes classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dl4py.data.arrays import Array
from dl4py.errors import DataError
from dl4py.evaluation.outcomes import OutputSpec, sums_to_one

_THRESHOLD = 0.5


class ExampleIds(NamedTuple):
    """Where some examples came from."""

    file: str
    """Empty for images, and for what was in memory."""
    keys: Sequence[object]
    """A row, a sequence's id or an image's path for each."""

    def names(self) -> list[str]:
        return [f"{self.file}[{key}]" if self.file else str(key) for key in self.keys]


class Classes(NamedTuple):
    probabilities: Array
    axis: int
    is_multi_label: bool
    names: list[str] | None

    @classmethod
    def of(cls, values: Array, spec: OutputSpec, names: list[str] | None) -> Classes | None:
        """Class names for each column of an output that has no activation show it to be logits."""
        scores = values[:, None] if values.ndim == 1 else values
        activation, axis = spec.activation, 1 if scores.ndim == 2 else spec.axis
        if scores.dtype.kind != "f" or activation == "identity":
            return None
        width = scores.shape[axis]
        if not activation and (width == 1 or width != len(names or ())):
            return None
        is_moved = activation == "softmax" and not spec.is_logits and axis != 1
        if is_moved and not sums_to_one(scores, axis) and sums_to_one(scores, 1):
            axis = 1  # transposed after the softmax
        scores = spec._replace(axis=axis).probabilities(scores)
        if activation == "sigmoid" and width == 1 and len(names or ()) != 1:
            return cls(np.concatenate([1 - scores, scores], axis), axis, False, names)
        return cls(scores, axis, activation == "sigmoid", names)

    @property
    def class_names(self) -> list[str]:
        count = self.probabilities.shape[self.axis]
        if self.names and len(self.names) != count:
            raise DataError(f"the model has {count} classes but {len(self.names)} class names")
        return self.names or [*map(str, range(count))]

    def labels(self, mask: Array | None) -> Array:
        names, scores = np.array(self.class_names, object), self.probabilities
        scores = np.moveaxis(scores, self.axis, -1)
        if self.is_multi_label:
            rows = (names[row].tolist() for row in (scores > _THRESHOLD).reshape(-1, len(names)))
            labels = np.fromiter(rows, object).reshape(scores.shape[:-1])
        else:
            labels = names[scores.argmax(-1)]
        if (is_nan := np.isnan(scores)).any():
            labels[is_nan.any(-1)] = None
        if mask is not None and mask.shape == labels.shape:
            labels[mask == 0] = None
        return labels


class Answers:
    """What a model says about some examples. With several outputs, each part is a dict by name."""

    def __init__(
        self,
        values: dict[str, Array],
        classes: Mapping[str, Classes],
        origins: Sequence[ExampleIds],
        mask: Array | None,
    ) -> None:
        self._values, self._classes, self._origins, self._mask = values, classes, origins, mask

    def __len__(self) -> int:
        return sum(len(origin.keys) for origin in self._origins)

    def __repr__(self) -> str:
        part = "labels" if self._classes else "values"
        return f"Answers({part}={getattr(self, part)!r})"

    @property
    def values(self) -> Any:
        """The model's output, in the labels' own units."""
        return self._unnamed(self._values)

    @property
    def probabilities(self) -> Any:
        """As [examples, classes], or in the output's layout for steps and pixels. One sigmoid
        gives two classes. None if the model does not classify.
        """
        return self._unnamed({name: x.probabilities for name, x in self._classes.items()})

    @cached_property
    def labels(self) -> Any:
        """An array with the best class's name for each example, step or pixel; for several
        sigmoids, the list of those above 0.5. Where the scores are NaN or masked, it is None.
        """
        return self._unnamed({name: x.labels(self._mask) for name, x in self._classes.items()})

    @property
    def class_names(self) -> Any:
        """In the order of the probabilities. A model that has none gives "0", "1", …"""
        return self._unnamed({name: x.class_names for name, x in self._classes.items()})

    @cached_property
    def inputs(self) -> list[str]:
        """What each example is: an image's path, FILE[ROW], FILE[SEQUENCE] or a position."""
        return [name for origin in self._origins for name in origin.names()]

    def _unnamed(self, parts: dict[str, Any]) -> Any:
        return (parts or None) if len(self._values) > 1 else next(iter(parts.values()), None)
