"""Examples with their labels and masks, and the batches that are cut from them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import islice, pairwise, tee
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from dl4py.data.arrays import Array, as_array, is_arrays, rows_of
from dl4py.data.arrays import Arrays as Arrays
from dl4py.data.class_names import check_against_data, check_against_model
from dl4py.data.columns import (
    AxisNames,
    frame_in_order,
    frame_names,
    only_array,
    positions,
    with_only_array,
)
from dl4py.data.examples import Examples, Pick, TorchExamples, copy_of, is_torch, torch_batches
from dl4py.data.provenance import Provenance, carried_over, has_frame
from dl4py.errors import DataError, check_name, located

PARTS = "features", "labels", "features_mask", "labels_mask"


@dataclass(frozen=True, eq=False)
class DataSet:
    """Features and labels, with the examples along the first axis.

    A mask is [examples, time] for sequences, with 1 at the real steps and 0 at the padding.
    """

    features: Arrays
    labels: Arrays
    features_mask: Arrays | None = None
    labels_mask: Arrays | None = None
    _: KW_ONLY
    feature_names: list[str] = field(default_factory=list)
    """The columns of a table or a frame, by which a model finds its features."""
    _provenance: Provenance = field(default=None, repr=False)
    _scaled_by: Any = field(default=None, repr=False)
    """The caller's normaliser, if that alone lies between the raw data and this."""

    def __post_init__(self) -> None:
        if has_frame(self.features):
            object.__setattr__(self, "_provenance", "frame")
        if names := frame_names(self.features):
            object.__setattr__(self, "feature_names", names)
        counts: dict[str, int] = {}
        is_listed = False
        for part in PARTS:
            if (given := getattr(self, part)) is None:
                continue
            if isinstance(given, Mapping):
                named = {f"{part} {name!r}": name for name in given}
                given = {name: as_array(what, given[name]) for what, name in named.items()}
                counts |= {what: len(given[name]) for what, name in named.items()}
            else:
                is_listed |= isinstance(given, list | tuple) and any(map(_is_array, given[:1]))
                given = as_array(part, given)
                counts[part] = len(given)
            object.__setattr__(self, part, given)
        if len(set(counts.values())) > 1:
            found = ", ".join(f"{count} in {what}" for what, count in counts.items())
            advice = ". Pass several inputs or outputs as a dict by name, not as a list"
            raise DataError(
                f"every array must hold the same number of examples, found {found}"
                + (advice if is_listed else "")
            )
        if not any(counts.values()):
            raise DataError("the data holds no examples")
        if isinstance(self._provenance, np.ndarray) and len(self._provenance) != len(self):
            object.__setattr__(self, "_provenance", "edited")

    def _is(self, *provenances: Provenance) -> bool:
        return isinstance(self._provenance, str) and self._provenance in provenances

    @property
    def _named_axis(self) -> int | None:
        return self.feature_names.axis if isinstance(self.feature_names, AxisNames) else 1

    def __len__(self) -> int:
        features: Any = self.features
        return len(next(iter(features.values())) if isinstance(features, dict) else features)

    def __getitem__(self, rows: slice | Array) -> Self:
        parts = *PARTS, "_provenance"
        return replace(self, **{part: rows_of(getattr(self, part), rows) for part in parts})


def _is_array(given: object) -> bool:
    return is_arrays(given) and not np.isscalar(given)


def copied(data: DataSet) -> DataSet:
    """With arrays of its own, so that it outlasts the buffers of whoever made it."""
    return replace(data, **{part: copy_of(getattr(data, part)) for part in PARTS})


def names_of(data: Any) -> list[str] | None:
    """What the features of a DataSet or a frame are called."""
    if not isinstance(data, DataSet):
        return frame_names(data)
    if not len(data.feature_names):
        return None
    shape, axis = getattr(only_array(data.features), "shape", ()), data._named_axis
    are_named = axis is not None and shape[1:] and shape[axis] == len(data.feature_names)
    return list(data.feature_names) if are_named else None


def in_order(data: Any, names: list[str] | None) -> Any:
    """A DataSet or a frame with just these features. One without names stays as it is."""
    if not isinstance(data, DataSet):
        return frame_in_order(data, names)
    if not names or not (found := names_of(data)) or found == names:
        return data
    picked = np.take(given := only_array(data.features), positions(names, found), data._named_axis)
    return replace(
        data,
        features=with_only_array(data.features, picked),
        feature_names=AxisNames(names, data._named_axis),
        _provenance=carried_over(data._provenance, given, picked),
    )


class MultiDataSet(DataSet):
    """A DataSet for several inputs or outputs, whose arrays and masks go in dicts by name."""

    def __post_init__(self) -> None:
        for part in PARTS:
            if isinstance(getattr(self, part), list | tuple):
                raise DataError(f"the {part} of a MultiDataSet go in a dict by name, found a list")
        super().__post_init__()


def by_name(arrays: Arrays | None, names: Collection[str], kind: str) -> dict[str, Array]:
    """The arrays keyed by the model's input or output (`kind`) that they belong to."""
    if arrays is None:
        return {}
    if isinstance(arrays, np.ndarray) or not isinstance(arrays, Mapping):  # the first is faster
        if len(names) != 1:
            raise DataError(f"the model has the {kind}s {list(names)}. Pass a dict by those names")
        [name] = names
        return {name: as_array(f"values for {name!r}", arrays)}
    for name in arrays:
        check_name(kind, name, names)
    return {name: as_array(f"values for {name!r}", array) for name, array in arrays.items()}


Data: TypeAlias = Arrays | DataSet | Examples | Iterable[DataSet | tuple[Arrays, Arrays]]


class Share(NamedTuple):
    """One process's part of a batch."""

    data: DataSet | None
    """None if the batch has too few rows for this process to get one."""
    total: int
    """The rows in the whole batch."""

    def kept(self) -> Share:
        """A copy, for a source that may fill its arrays anew."""
        return self._replace(data=self.data and copied(self.data))


def share_of(count: int, shard: tuple[int, int]) -> slice:
    """Rank r of n's contiguous part of `count` rows. The first ranks get the odd ones."""
    rank, ranks = shard
    size, odd = divmod(count, ranks)
    return slice(rank * size + min(rank, odd), (rank + 1) * size + min(rank + 1, odd))


def shared(batch: DataSet, shard: tuple[int, int]) -> Share:
    if shard[1] == 1:
        return Share(batch, len(batch))
    part = share_of(total := len(batch), shard)
    count = part.stop - part.start
    return Share(batch if count == total else batch[part] if count else None, total)


def check_batch_size(size: object) -> None:
    if not isinstance(size, int | np.integer) or size < 1:
        raise DataError(f"batch_size must be at least 1 and a whole number, found {size!r}")


class Batches:
    """What a model goes through: examples cut to size, or the caller's own batches."""

    def __init__(
        self,
        x: Data,
        y: Arrays | None,
        batch_size: int,
        *,
        even: bool = False,
        needs_labels: bool = True,
        feature_names: list[str] | None = None,
        prepare: Callable[[Any], Any] = lambda data: data,
    ) -> None:
        """With `even`, the sizes differ by at most one, so that batch norm sees no tiny batch.

        `prepare` gets the data as it is given or, from a stream, each batch.
        """
        check_batch_size(batch_size)
        self._batch_size: int = x._batch_size if isinstance(x, Batches) else batch_size
        self._even: bool = x._even if isinstance(x, Batches) else even
        self._prepare = prepare
        if isinstance(x, Batches):
            source = prepare(x.source)
        else:
            source = _source_of(in_order(prepare(x), feature_names), y)
        self.source: Any = in_order(source, feature_names)
        self.feature_names = feature_names or names_of(source)
        """Named columns come in this order. In a stream, the first batch with names sets it."""
        self.class_names: list[str] | None = (
            getattr(self.source, "class_names", None) if self._is_indexed else None
        )
        """Those of a folder or a table. In a stream, those that its tables have shown so far."""
        self._needs_labels = needs_labels
        self._models_classes: Sequence[str] | None = None

    @property
    def whole(self) -> DataSet | None:
        """All examples, where they are at hand."""
        return self.source if isinstance(self.source, DataSet) else None

    @property
    def count(self) -> int | None:
        try:
            length = len(self.source)
        except TypeError:
            return None
        holds_examples = self._is_indexed or is_torch(self.source, "IterableDataset")
        return -(-length // self._batch_size) if holds_examples else length

    @property
    def cut(self) -> tuple[int, ...]:
        """The number of batches and, where known, of examples; and what decides their sizes."""
        sizes = (len(self.source), self._batch_size, self._even) if self._is_indexed else ()
        return (self.count or 0, *map(int, sizes))

    @property
    def is_repeatable(self) -> bool:
        return not isinstance(self.source, Iterator)

    @property
    def may_reuse_buffers(self) -> bool:
        """Whether a batch may change when the next one is read."""
        has_workers = is_torch(self.source, "DataLoader") and self.source.num_workers
        return not (self._is_indexed or has_workers or isinstance(self.source, list | tuple))

    def check(self, check: Callable[[DataSet], None], class_names: Sequence[str] | None) -> None:
        """Show `check` all that can be known before the first batch is used."""
        self._models_classes = class_names
        check_against_model(self.class_names, class_names)
        if self.count == 0:
            raise DataError("the data holds no batches")
        if self.whole:
            check(self.whole)
        elif isinstance(self.source, Examples) and (outline := self.source._outline()):
            check(DataSet(*outline))
        elif isinstance(self.source, list | tuple):
            for number, batch in enumerate(self.source):
                with located(f"batch {number}"):
                    check(self.as_data_set(batch))

    def __iter__(self) -> Iterator[DataSet]:
        """One pass over whole batches, in order."""
        return (share.data for share in self.epoch() if share.data)

    def epoch(
        self,
        shuffler: np.random.Generator | None = None,
        *,
        skip: int = 0,
        shard: tuple[int, int] = (0, 1),
    ) -> Iterator[Share]:
        """One pass without its first `skip` batches, as rank r of n (`shard`) sees it.

        `shuffler` alone decides the order of the examples and their augmentation. The caller's
        own batches keep their order.
        """
        if self._is_indexed:
            yield from self._cut(shuffler, skip, shard)
            return
        for batch in islice(self._given(shuffler), skip, None):
            yield shared(batch, shard)

    def read(self, picks: Iterable[Pick]) -> Iterator[DataSet]:
        """A batch for each pick, from a source of Examples."""
        return map(self.as_data_set, self.source._read(picks))

    @property
    def _is_indexed(self) -> bool:
        return isinstance(self.source, DataSet | Examples)

    def _cut(
        self, shuffler: np.random.Generator | None, skip: int, shard: tuple[int, int]
    ) -> Iterator[Share]:
        length = len(self.source)
        order = shuffler.permutation(length) if shuffler else np.arange(length)
        starts = [*range(0, length, self._batch_size)]
        if self._even:
            starts = [share_of(length, (n, len(starts))).start for n in range(len(starts))]
        batches = (order[start:stop] for start, stop in pairwise([*starts[skip:], length]))
        shares, ahead = tee((rows[share_of(len(rows), shard)], len(rows)) for rows in batches)
        data = self._read((rows for rows, _ in ahead if len(rows)), shuffler)
        for rows, total in shares:
            yield Share(next(data) if len(rows) else None, total)

    def _read(
        self, batches: Iterable[Array], shuffler: np.random.Generator | None
    ) -> Iterator[DataSet]:
        if whole := self.whole:  # rows in order need no copy
            return (whole[rows if shuffler else slice(rows[0], rows[-1] + 1)] for rows in batches)
        # A seed for each example, so that neither skipping nor sharding changes what it draws.
        seeds = shuffler.integers(2**32, size=len(self.source)) if shuffler else None
        return self.read(Pick(rows, rows_of(seeds, rows)) for rows in batches)

    def _given(self, shuffler: np.random.Generator | None) -> Iterator[DataSet]:
        batches, batch = self.source, None
        if is_torch(batches, "DataLoader") or is_torch(batches, "IterableDataset"):
            batches = torch_batches(batches, self._batch_size, shuffler)
        for batch in batches:
            yield self.as_data_set(batch)
        if batch is None:
            raise DataError("the data holds no batches")

    def _in_order(self, data: Any) -> Any:
        data = self._prepare(data)
        self.feature_names = self.feature_names or names_of(data)
        return in_order(data, self.feature_names)

    def _note_classes(self, names: list[str] | None) -> None:
        if names and names != self.class_names and self._needs_labels:
            check_against_model(names, self._models_classes)
            check_against_data(names, self.class_names, "the earlier batches")
            self.class_names = max(self.class_names or [], names, key=len)

    def as_data_set(self, batch: Any) -> DataSet:
        parts = batch if isinstance(batch, tuple | list) else [batch]
        if isinstance(batch, DataSet):
            self._note_classes(getattr(batch, "class_names", None))
            return self._in_order(batch)  # type: ignore[no-any-return]
        if len(parts) == 2:
            return DataSet(self._in_order(parts[0]), parts[1])
        if len(parts) == 1 and not self._needs_labels:
            return DataSet(self._in_order(parts[0]), {})
        found = (
            f"{type(batch).__name__} of {len(parts)}" if parts is batch else type(batch).__name__
        )
        raise DataError(f"a batch must be (x, y) or a DataSet, found {found}")


def _source_of(x: Any, y: Arrays | None) -> Any:
    if y is not None:
        if isinstance(x, DataSet | Examples) or is_torch(x, "Dataset"):
            raise DataError(f"a {type(x).__name__} holds its own labels. Pass it without y")
        return DataSet(x, y)
    if is_torch(x, "Dataset") and not is_torch(x, "IterableDataset"):
        if type(x).__name__ == "TensorDataset" and len(x.tensors) == 2:
            return DataSet(*x.tensors)
        x = TorchExamples(x)
    if isinstance(x, Examples) and not len(x):
        raise DataError("the data holds no examples")
    if isinstance(x, str) or hasattr(x, "__fspath__"):
        raise DataError(f"{x} is a path. Open it with dl4py.data.ImageFolder or read_csv")
    if is_arrays(x) or not isinstance(x, Iterable | DataSet | Examples):
        raise DataError("the labels are missing. Pass x and y, a DataSet, or an iterable of those")
    return x


def is_batched(x: object) -> bool:
    """Whether this is a DataSet or a stream, where features alone would also do."""
    if isinstance(x, list | tuple):  # nested lists spell one array
        return bool(x) and all(isinstance(item, DataSet | Mapping) or _is_pair(item) for item in x)
    is_stream = isinstance(x, Iterable) and not (is_arrays(x) or isinstance(x, Sequence))
    return is_stream or isinstance(x, DataSet | Examples) or is_torch(x, "Dataset")


def _is_pair(item: object) -> bool:
    if not isinstance(item, tuple | list) or len(item) != 2:
        return False
    x, y = item
    if isinstance(x, Mapping) or isinstance(y, Mapping):
        return True
    is_of_arrays = is_arrays(x) and is_arrays(y) and np.ndim(x) > 0
    return is_of_arrays and np.shape(x) != np.shape(y)  # else it too spells an array
