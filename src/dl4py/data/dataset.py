"""Examples with their labels and masks, and the batches that are cut from them."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dl4py.errors import DataError, unknown_name

Arrays: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
"""One array, or several by the name of the model's input or output."""


@dataclass(frozen=True, eq=False)
class DataSet:
    """Features and labels, with the examples along the first axis.

    A mask is [examples, time] for sequences, with 1 at the real steps and 0 at the padding.
    """

    features: Arrays
    labels: Arrays
    features_mask: Arrays | None = None
    labels_mask: Arrays | None = None

    def __post_init__(self) -> None:
        counts: dict[str, int] = {}
        for field in fields(self):
            if (given := getattr(self, field.name)) is None:
                continue
            if isinstance(given, Mapping):
                named = {f"{field.name} {name!r}": name for name in given}
                given = {name: _as_array(what, given[name]) for what, name in named.items()}
                counts |= {what: len(given[name]) for what, name in named.items()}
            else:
                given = _as_array(field.name, given)
                counts[field.name] = len(given)
            object.__setattr__(self, field.name, given)
        if len(set(counts.values())) > 1:
            found = ", ".join(f"{count} in {what}" for what, count in counts.items())
            raise DataError(f"every array must hold the same number of examples, found {found}")
        if not any(counts.values()):
            raise DataError("the data holds no examples")

    def __len__(self) -> int:
        features: Any = self.features
        return len(next(iter(features.values())) if isinstance(features, Mapping) else features)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "DataSet":
        def pick(given: Any) -> Any:
            if isinstance(given, Mapping):
                return {name: array[rows] for name, array in given.items()}
            return None if given is None else given[rows]

        return DataSet(*(pick(getattr(self, field.name)) for field in fields(self)))


def _as_array(what: str, given: Any) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.asanyarray(given)
    except ValueError:
        raise DataError(
            f"the {what} must form one array, but their parts differ in shape. Pad sequences to "
            "one length and give a mask; pass several inputs or outputs as a dict by name"
        ) from None
    if array.ndim == 0:
        raise DataError(f"the {what} must be an array of examples, found {type(given).__name__}")
    return array


def by_name(arrays: Arrays | None, names: Collection[str], kind: str) -> dict[str, NDArray[Any]]:
    """The arrays keyed by the model's input or output (`kind`) that they belong to."""
    if arrays is None:
        return {}
    if not isinstance(arrays, Mapping):
        if len(names) != 1:
            raise DataError(f"the model has the {kind}s {list(names)}. Pass a dict by those names")
        arrays = dict.fromkeys(names, arrays)
    for name in arrays:
        if name not in names:
            raise unknown_name(kind, name, names)
    return {name: _as_array(f"values for {name!r}", array) for name, array in arrays.items()}


Data: TypeAlias = Arrays | DataSet | Iterable[DataSet | tuple[Arrays, Arrays]]


class Share(NamedTuple):
    """One process's part of a batch."""

    data: DataSet | None
    """None if the batch has too few rows for this process to get one."""
    total: int
    """The rows in the whole batch."""


def share_of(count: int, shard: tuple[int, int]) -> slice:
    """Rank r of n's contiguous part of `count` rows. The first ranks get the odd ones."""
    rank, ranks = shard
    size, odd = divmod(count, ranks)
    return slice(rank * size + min(rank, odd), (rank + 1) * size + min(rank + 1, odd))


class Batches:
    """What `fit` and `evaluate` go through: arrays cut to size, or the caller's own batches."""

    def __init__(self, x: Data, y: Arrays | None, batch_size: int) -> None:
        if batch_size < 1:
            raise DataError(f"batch_size must be at least 1, found {batch_size}")
        if y is None and (
            isinstance(x, np.ndarray | Mapping) or not isinstance(x, Iterable | DataSet)
        ):
            raise DataError(
                "the labels are missing. Pass x and y, a DataSet, or an iterable of those"
            )
        source: Any = x
        self._source: Any = source if y is None else DataSet(source, y)
        self._batch_size = batch_size

    @property
    def whole(self) -> DataSet | None:
        """All examples, where they are at hand."""
        return self._source if isinstance(self._source, DataSet) else None

    @property
    def count(self) -> int | None:
        if self.whole:
            return -(-len(self.whole) // self._batch_size)
        return len(self._source) if hasattr(self._source, "__len__") else None

    @property
    def is_repeatable(self) -> bool:
        return not isinstance(self._source, Iterator)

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
        if whole := self.whole:
            order = shuffler.permutation(len(whole)) if shuffler else np.arange(len(whole))
            for start in range(skip * self._batch_size, len(whole), self._batch_size):
                rows = order[start : start + self._batch_size]
                mine = rows[share_of(len(rows), shard)]
                yield Share(whole[mine] if len(mine) else None, len(rows))
            return
        for batch in islice(self._given(), skip, None):
            part = share_of(len(batch), shard)
            yield Share(batch[part] if part.start < part.stop else None, len(batch))

    def _given(self) -> Iterator[DataSet]:
        batch = None
        for batch in self._source:
            if not isinstance(batch, DataSet | tuple | list) or (
                not isinstance(batch, DataSet) and len(batch) != 2
            ):
                raise DataError(
                    f"a batch must be (x, y) or a DataSet, found {type(batch).__name__}"
                )
            yield batch if isinstance(batch, DataSet) else DataSet(*batch)
        if batch is None:
            raise DataError("the data holds no batches")
