"""DL4J's normalisers. A network never applies one itself: call `model.preprocessor(raw)`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from dl4py.data.arrays import blocks, rows_of, unwrapped
from dl4py.data.dataset import (
    Arrays,
    Batches,
    Data,
    DataSet,
    by_name,
    in_order,
    is_batched,
    names_of,
)
from dl4py.data.scaling import SMALLEST_SPREAD, Scaling, Summary
from dl4py.errors import ConfigurationError, DataError

_BATCH_SIZE = 32

Summaries: TypeAlias = Mapping[str | None, Summary]
"""By name. An array that came without one is under None."""


class Normalizer:
    """Each call returns new arrays, and leaves those that it is given as they are."""

    fit_label = False
    """Whether it also scales the labels."""
    _feature_names: list[str] | None = None
    """Those that it was fitted to, or else its model's. It picks them from a table or a frame."""

    def fit(self, x: Data, y: Arrays | None = None) -> Self:
        """Gather statistics from features, a DataSet, or an iterable of DataSets or (x, y)."""
        features: dict[str | None, Summary] = defaultdict(Summary)
        labels: dict[str | None, Summary] = defaultdict(Summary)
        names = None
        for batch, batch_labels, mask, labels_mask, found in _batches(x, y):
            names = names or found
            _summarize(features, batch, mask)
            if self.fit_label:
                if batch_labels is None:
                    raise DataError("this normaliser also scales labels. Pass them to fit")
                _summarize(labels, batch_labels, labels_mask)
        if not features:
            raise DataError("the data holds no arrays")
        self._learn(features, labels)
        self._feature_names = names or self._feature_names
        return self

    def transform(self, data: Arrays | DataSet, mask: Arrays | None = None) -> Any:
        """Scale features, or a DataSet. The masked steps of sequences become 0."""
        return self._whole(data, mask, backwards=False)

    __call__ = transform

    def revert(self, data: Arrays | DataSet, mask: Arrays | None = None) -> Any:
        return self._whole(data, mask, backwards=True)

    def transform_labels(self, labels: Arrays, mask: Arrays | None = None) -> Any:
        return self._scaled(labels, mask, of_labels=True, backwards=False)

    def revert_labels(self, labels: Arrays, mask: Arrays | None = None) -> Any:
        """Bring labels or predictions back to their own units."""
        return self._scaled(labels, mask, of_labels=True, backwards=True)

    def _learn(self, features: Summaries, labels: Summaries) -> None:
        pass

    def _scaling(self, name: str | None, of_labels: bool) -> Scaling | None:
        """None leaves that array as it is."""
        raise NotImplementedError

    def _whole(self, data: Arrays | DataSet, mask: Arrays | None, backwards: bool) -> Any:
        data = in_order(data, self._feature_names)
        if not isinstance(data, DataSet):
            return self._scaled(data, mask, False, backwards)
        features = self._scaled(data.features, data.features_mask, False, backwards)
        labels = self._scaled(data.labels, data.labels_mask, True, backwards)
        return replace(data, features=features, labels=labels)

    def _scaled(self, arrays: Arrays, mask: Arrays | None, of_labels: bool, backwards: bool) -> Any:
        if of_labels and not self.fit_label:
            return arrays
        scaled = {}
        for name, array, its_mask in _each(arrays, mask):
            scaling = self._scaling(name, of_labels)
            scaled[name] = scaling.apply(array, its_mask, backwards=backwards) if scaling else array
        return scaled if isinstance(arrays, Mapping) else scaled[None]


def _batches(x: Any, y: Arrays | None) -> Iterator[tuple[Any, Any, Any, Any, Any]]:
    """Features, labels, their masks and the features' names."""
    is_stream = all(map(_is_batch, x)) if isinstance(x, Sequence) else is_batched(x)
    if isinstance(x, DataSet):
        yield x.features, x.labels, x.features_mask, x.labels_mask, names_of(x)
    elif is_stream and y is None:
        for batch in Batches(x, None, _BATCH_SIZE, needs_labels=False):
            has_labels = not isinstance(batch.labels, Mapping) or batch.labels
            labels = batch.labels if has_labels else None
            yield batch.features, labels, batch.features_mask, batch.labels_mask, names_of(batch)
    else:
        yield x, y, None, None, names_of(x)


def _is_batch(batch: Any) -> bool:
    is_pair = isinstance(batch, tuple) and len(batch) == 2 and not np.isscalar(batch[0])
    return is_pair or isinstance(batch, DataSet)


def _each(arrays: Arrays, mask: Any) -> Iterator[tuple[str | None, ArrayLike, ArrayLike | None]]:
    arrays = unwrapped(arrays)
    if not isinstance(arrays, Mapping):
        yield None, arrays, mask
        return
    masks = by_name(mask, list(arrays), "array")
    for name, array in arrays.items():
        yield name, array, masks.get(name)


def _summarize(summaries: Summaries, arrays: Arrays, mask: Arrays | None) -> None:
    for name, array, its_mask in _each(arrays, mask):
        if not isinstance(array, np.memmap):
            summaries[name].add(array, its_mask)
            continue
        for rows in blocks(array):
            summaries[name].add(array[rows], rows_of(its_mask, rows))


def _only(summaries: Summaries) -> Summary:
    if len(summaries) > 1:
        raise DataError(f"found the arrays {list(summaries)}. For several, use a MultiNormalizer")
    return next(iter(summaries.values()))


def _fitted(*statistics: ArrayLike | None) -> list[Any]:
    if any(statistic is None for statistic in statistics):
        raise ConfigurationError("the normaliser has no statistics yet. Call its fit first")
    return [np.ravel(statistic) for statistic in statistics]  # type: ignore[arg-type]


def _check_range(low: float, high: float) -> None:
    if not low < high:
        raise ConfigurationError(f"min_range must be below max_range, found {low} and {high}")


@dataclass(eq=False, kw_only=True)
class NormalizerStandardize(Normalizer):
    """Gives each feature or channel the mean 0 and the standard deviation 1.

    As in DL4J, one whose deviation is 1e-5 or less counts as constant, and is only centred.
    """

    fit_label: bool = False
    mean: ArrayLike | None = None
    std: ArrayLike | None = None
    label_mean: ArrayLike | None = None
    label_std: ArrayLike | None = None

    def _learn(self, features: Summaries, labels: Summaries) -> None:
        self.mean, self.std = _only(features).mean_and_std()
        if labels:
            self.label_mean, self.label_std = _only(labels).mean_and_std()

    def _statistics(self, of_labels: bool = False) -> list[Any]:
        return _fitted(*((self.label_mean, self.label_std) if of_labels else (self.mean, self.std)))

    def _scaling(self, name: str | None, of_labels: bool) -> Scaling:
        mean, std = self._statistics(of_labels)
        return Scaling(mean, np.where(std <= SMALLEST_SPREAD, 1, std))


@dataclass(eq=False)
class NormalizerMinMaxScaler(Normalizer):
    """Maps the least and greatest value of each feature or channel to the ends of a range."""

    min_range: float = 0.0
    max_range: float = 1.0
    _: KW_ONLY
    fit_label: bool = False
    min: ArrayLike | None = None
    max: ArrayLike | None = None
    label_min: ArrayLike | None = None
    label_max: ArrayLike | None = None

    def __post_init__(self) -> None:
        _check_range(self.min_range, self.max_range)

    def _learn(self, features: Summaries, labels: Summaries) -> None:
        self.min, self.max = _only(features).min_and_max()
        if labels:
            self.label_min, self.label_max = _only(labels).min_and_max()

    def _statistics(self, of_labels: bool = False) -> list[Any]:
        return _fitted(*((self.label_min, self.label_max) if of_labels else (self.min, self.max)))

    def _scaling(self, name: str | None, of_labels: bool) -> Scaling:
        low, high = self._statistics(of_labels)
        return Scaling(low, np.maximum(high - low, SMALLEST_SPREAD), self.min_range, self.max_range)


class FixedNormalizer(Normalizer):
    def fit(self, x: Data, y: Arrays | None = None) -> Self:
        """There is nothing to learn."""
        return self


@dataclass
class ImagePreProcessingScaler(FixedNormalizer):
    """Maps pixel values from 0…`max_pixel_val` to a range."""

    min_range: float = 0.0
    max_range: float = 1.0
    _: KW_ONLY
    max_pixel_val: float = 255.0
    fit_label: bool = False

    def __post_init__(self) -> None:
        _check_range(self.min_range, self.max_range)

    def _scaling(self, name: str | None, of_labels: bool) -> Scaling:
        return Scaling(0, self.max_pixel_val, self.min_range, self.max_range, zeroes_masked=False)


@dataclass
class VGG16ImagePreProcessor(FixedNormalizer):
    """Subtracts ImageNet's mean from NCHW images in BGR order with values in 0…255."""

    def _scaling(self, name: str | None, of_labels: bool) -> Scaling:
        return Scaling([103.939, 116.779, 123.68], 1)
