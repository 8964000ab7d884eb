"""DL4J's normalisers. `pipeline/scaling.py` says when a model applies its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from dl4py.data.arrays import blocks, rows_of, unwrapped
from dl4py.data.columns import AxisNames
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
from dl4py.data.examples import copy_of
from dl4py.data.layouts import AssumedChannelsFirst
from dl4py.data.provenance import Provenance, fingerprints
from dl4py.data.scaling import (
    SMALLEST_SPREAD,
    Moments,
    Scaling,
    Summary,
    layout_shown,
    wrong_layout,
)
from dl4py.errors import ConfigurationError, DataError

_BATCH_SIZE = 32
_FORMATS = "NCW", "NWC", "NCHW", "NHWC", "NCDHW", "NDHWC"

Summaries: TypeAlias = Mapping[str | None, Summary]
"""By name. An array that came without one is under None."""


class Features(NamedTuple):
    """Where one of a model's inputs or outputs has its features, and how many."""

    channels_last: bool
    size: int | None


class Normalizer:
    """Each call returns new arrays, and leaves those that it is given as they are."""

    fit_label = False
    """Whether it also scales the labels."""
    _feature_names: list[str] | None = None
    """Those that it was fitted to, or else its model's. It picks them from a table or a frame."""
    _of_model: Mapping[tuple[str, bool], Features] = {}
    """By name and whether it is an output, for the sequences and images of its model."""

    def fit(self, x: Data, y: Arrays | None = None) -> Self:
        """Gather statistics from features, a DataSet, or an iterable of DataSets or (x, y)."""
        features: dict[str | None, Summary] = defaultdict(Summary)
        labels: dict[str | None, Summary] = defaultdict(Summary)
        names = None
        for batch, batch_labels, mask, labels_mask, source in _batches(x, y):
            names = names or names_of(source)
            _summarize(features, batch, mask, _is_nwc_table(source))
            if self.fit_label:
                if batch_labels is None:
                    raise DataError("this normaliser also scales labels. Pass them to fit")
                _summarize(labels, batch_labels, labels_mask)
        if not features:
            raise DataError("the data holds no arrays")
        self._learn(features, labels)
        self._feature_names = names or self._feature_names
        self._serve(self._of_model)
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

    def _part(self, name: str | None, of_labels: bool) -> tuple[FittedNormalizer, bool] | None:
        """What holds that array's statistics, and whether they are those of its labels."""
        return None

    def _serve(self, model: Mapping[tuple[str, bool], Features]) -> None:
        """Take from a model the layouts that the data has left open."""
        for (name, of_labels), features in model.items():
            if found := self._part(name, of_labels):
                found[0]._follow(features, found[1])
        self._of_model = model

    def _whole(self, data: Arrays | DataSet, mask: Arrays | None, backwards: bool) -> Any:
        data = in_order(data, self._feature_names)
        if not isinstance(data, DataSet):
            return self._scaled(data, mask, False, backwards)
        if data._scaled_by is self and not backwards:
            raise DataError("this normaliser has scaled the data already. Pass it as it is")
        is_nwc, was_scaled = _is_nwc_table(data), data._is("scaled by caller")
        is_raw = backwards and data._scaled_by is self and isinstance(data.features, np.ndarray)
        features = self._scaled(data.features, data.features_mask, False, backwards, is_nwc)
        labels = self._scaled(data.labels, data.labels_mask, True, backwards)
        labels = labels if self.fit_label else copy_of(labels)
        otherwise: Provenance = None if backwards else "scaled by caller"
        return replace(
            data,
            features=features,
            labels=labels,
            features_mask=copy_of(data.features_mask),
            labels_mask=copy_of(data.labels_mask),
            _provenance=fingerprints(features, labels) if is_raw else otherwise,
            _scaled_by=None if backwards or was_scaled else self,
        )

    def _scaled(
        self,
        arrays: Arrays,
        mask: Arrays | None,
        of_labels: bool,
        backwards: bool,
        is_nwc: bool = False,
    ) -> Any:
        if of_labels and not self.fit_label:
            return arrays
        scaled = {}
        for name, array, its_mask in _each(arrays, mask):
            is_assumed = False
            if (found := self._part(name, of_labels)) and len(shape := np.shape(array)) > 2:
                is_assumed = found[0]._see(shape, is_nwc or layout_shown(shape, its_mask), found[1])
            scaling = self._scaling(name, of_labels)
            result: Any = (
                scaling.apply(array, its_mask, backwards=backwards)
                if scaling
                else copy_of(np.asanyarray(array))
            )
            is_marked = is_assumed and not backwards
            scaled[name] = result.view(AssumedChannelsFirst) if is_marked else result
        return scaled if isinstance(arrays, Mapping) else scaled[None]


def _is_nwc_table(data: Any) -> bool:
    names = data.feature_names if isinstance(data, DataSet) else None
    return isinstance(names, AxisNames) and names.channels_last


def _batches(x: Any, y: Arrays | None) -> Iterator[tuple[Any, Any, Any, Any, Any]]:
    """Features, labels, their masks, and what they came in."""
    is_stream = all(map(_is_batch, x)) if isinstance(x, Sequence) else is_batched(x)
    if isinstance(x, DataSet):
        yield x.features, x.labels, x.features_mask, x.labels_mask, x
    elif is_stream and y is None:
        for batch in Batches(x, None, _BATCH_SIZE, needs_labels=False):
            has_labels = not isinstance(batch.labels, Mapping) or batch.labels
            labels = batch.labels if has_labels else None
            yield batch.features, labels, batch.features_mask, batch.labels_mask, batch
    else:
        yield x, y, None, None, x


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


def _summarize(
    summaries: Summaries, arrays: Arrays, mask: Arrays | None, is_nwc: bool = False
) -> None:
    for name, array, its_mask in _each(arrays, mask):
        if not isinstance(array, np.memmap):
            summaries[name].add(array, its_mask, is_nwc)
            continue
        for rows in blocks(array):
            summaries[name].add(array[rows], rows_of(its_mask, rows), is_nwc)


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
class FittedNormalizer(Normalizer):
    """Has statistics for each feature, and so must know which axis holds the features.

    An array does not say. Until `format`, a mask, a table or a model does, it is axis 1, and the
    statistics of the last axis are kept in reserve. The mappings go by `of_labels`.
    """

    format: str | None = None
    """Such as "NWC" or "NCHW", for the features and the labels."""

    def __post_init__(self) -> None:
        if self.format not in (None, *_FORMATS):
            raise ConfigurationError(f"format must be one of {_FORMATS}, found {self.format!r}")
        given = self.format and dict.fromkeys((False, True), self.format.endswith("C"))
        self._layouts: Mapping[bool, bool] = given or {}
        """Whether the channels come last, where that is known."""
        self._reserves: Mapping[bool, Summary] = {}
        self._guessed = frozenset[bool]()

    def _store(self, moments: Moments, of_labels: bool) -> None:
        raise NotImplementedError

    def _statistics(self, of_labels: bool = False) -> list[Any]:
        raise NotImplementedError

    def _channels_last(self, of_labels: bool = False) -> bool:
        """Labels that show no layout have that of the features."""
        return self._layouts.get(of_labels, self._layouts.get(False, False))

    def _part(self, name: str | None, of_labels: bool) -> tuple[Self, bool] | None:
        return (self, of_labels) if self.fit_label or not of_labels else None

    def _learn(self, features: Summaries, labels: Summaries) -> None:
        self.__post_init__()
        summaries = {False: _only(features)} | ({True: _only(labels)} if labels else {})
        for of_labels, summary in summaries.items():
            if (shown := summary.channels_last) is not None:
                if self._layouts.get(of_labels, shown) != shown:
                    raise wrong_layout(shown)
                self._layouts = {**self._layouts, of_labels: shown}
            self._store(summary.moments(self._channels_last(of_labels)), of_labels)
        self._reserves = {side: x for side, x in summaries.items() if len(x.by_layout) > 1}

    def _see(self, shape: tuple[int, ...], shown: bool | None, of_labels: bool) -> bool:
        """Note the layout that sequences or images show, and tell whether it is only assumed."""
        if shown is not None and of_labels not in self._layouts:
            self._settle(shown, of_labels)
        elif shown not in (None, self._channels_last(of_labels)):
            raise wrong_layout(bool(shown))
        elif of_labels not in self._layouts:
            self._guessed |= {of_labels}
        return not self._layouts.keys() & {False, of_labels}

    def _follow(self, model: Features, of_labels: bool) -> None:
        if of_labels in self._layouts:
            return
        if reserve := self._reserves.get(of_labels):
            size = reserve.moments(channels_last=True).size
        else:
            try:
                size = len(self._statistics(of_labels)[0])
            except ConfigurationError:  # it will follow once it is fitted
                return
        # With another size, it is for data that is transposed or folded on its way to the model.
        self._settle(model.channels_last and model.size in (None, size), of_labels)

    def _settle(self, channels_last: bool, of_labels: bool) -> None:
        layouts = {**self._layouts, of_labels: channels_last}
        sides = {of_labels, True} - self._layouts.keys()
        turned = {side for side in sides if self._channels_last(side) != channels_last}
        if turned & self._guessed:
            format = "'NWC' or 'NHWC'" if channels_last else "'NCW' or 'NCHW'"
            raise ConfigurationError(
                f"the features lie along {'the last axis' if channels_last else 'axis 1'}, but "
                "the normaliser has already scaled arrays along another, since nothing showed "
                "their layout. Store it as the network's preprocessor before you call it, or give "
                f"it format={format}, and scale them again"
            )
        self._layouts = layouts
        for side in turned & self._reserves.keys():
            self._store(self._reserves[side].moments(channels_last), side)


@dataclass(eq=False, kw_only=True)
class NormalizerStandardize(FittedNormalizer):
    """Gives each feature or channel the mean 0 and the standard deviation 1.

    As in DL4J, one whose deviation is 1e-5 or less counts as constant, and is only centred.
    """

    fit_label: bool = False
    mean: ArrayLike | None = None
    std: ArrayLike | None = None
    label_mean: ArrayLike | None = None
    label_std: ArrayLike | None = None

    def _store(self, moments: Moments, of_labels: bool) -> None:
        if of_labels:
            self.label_mean, self.label_std = moments.mean_and_std()
        else:
            self.mean, self.std = moments.mean_and_std()

    def _statistics(self, of_labels: bool = False) -> list[Any]:
        return _fitted(*((self.label_mean, self.label_std) if of_labels else (self.mean, self.std)))

    def _scaling(self, name: str | None, of_labels: bool) -> Scaling:
        mean, std = self._statistics(of_labels)
        spread = np.where(std <= SMALLEST_SPREAD, 1, std)
        return Scaling(mean, spread, channels_last=self._channels_last(of_labels))


@dataclass(eq=False)
class NormalizerMinMaxScaler(FittedNormalizer):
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
        super().__post_init__()
        _check_range(self.min_range, self.max_range)

    def _store(self, moments: Moments, of_labels: bool) -> None:
        if of_labels:
            self.label_min, self.label_max = moments.min_and_max()
        else:
            self.min, self.max = moments.min_and_max()

    def _statistics(self, of_labels: bool = False) -> list[Any]:
        return _fitted(*((self.label_min, self.label_max) if of_labels else (self.min, self.max)))

    def _scaling(self, name: str | None, of_labels: bool) -> Scaling:
        low, high = self._statistics(of_labels)
        spread, is_last = np.maximum(high - low, SMALLEST_SPREAD), self._channels_last(of_labels)
        return Scaling(low, spread, self.min_range, self.max_range, channels_last=is_last)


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
    """Subtracts ImageNet's mean from NCHW or NHWC images in BGR order with values in 0…255."""

    def _scaling(self, name: str | None, of_labels: bool) -> Scaling:
        return Scaling([103.939, 116.779, 123.68], 1, channels_last=None)
