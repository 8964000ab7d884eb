"""Checks that every rank was given the same data.

Each rank trains on its rows of a batch and leaves the rest to the others. If they hold other
examples there, those rows are never trained on.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain, compress, count
from typing import Any

import numpy as np

from dl4py.data import checksums
from dl4py.data.arrays import Array
from dl4py.data.dataset import PARTS, Batches, DataSet, Share, shared
from dl4py.data.examples import Examples, Pick, is_torch, loaded, loader_order, subset_indices
from dl4py.errors import DataError
from dl4py.train.distributed.group import ProcessGroup

_PROBES = 32  # examples that are compared in one all-reduce
_REREADS = 16
"""Random augmentation passes for other data only if each rank draws one result 17 times in a row,
and they differ. For two ranks the odds are below 1e-9.
"""


class SameData:
    """All ranks get the same verdict, before the update that would be wrong.

    Arrays and streams must be equal. Where examples are read by index, the indices must be, and
    so must whatever an example gives twice in a row: the rest is its random augmentation. That must
    leave the features or the labels to compare.
    """

    def __init__(self, group: ProcessGroup, batches: Batches, seed: int) -> None:
        self._group, self._batches, self._seed = group, batches, seed
        self._random: set[str] = set()
        """The parts of an example that some rank has seen change between two readings."""
        source = batches.source
        if isinstance(source, DataSet):
            if differing := self._differing_parts(checksums.of_data_set(source)):
                raise _refusal(_difference(differing, "in the arrays"))
        elif isinstance(source, Examples):
            self._check_examples(source)
        elif group.any(is_torch(getattr(source, "sampler", None), "DistributedSampler"))[0]:
            raise _refusal("a DistributedSampler gives each rank other examples")

    def epoch(self, shuffler: np.random.Generator, epoch: int, skip: int) -> Iterator[Share]:
        """This rank's share of each batch but the first `skip`."""
        batches, shard = self._batches, (self._group.rank, self._group.size)
        if isinstance(batches.source, DataSet):
            yield from batches.epoch(shuffler, skip=skip, shard=shard)
        elif isinstance(batches.source, Examples):
            rng = np.random.default_rng([self._seed, epoch, 1])
            rows = rng.integers(len(batches.source), size=batches.count)[skip:]
            for at, share in enumerate(batches.epoch(shuffler, skip=skip, shard=shard)):
                if at % _PROBES == 0:
                    self._probe(rows[at : at + _PROBES])
                yield share
        else:
            yield from (shared(batch, shard) for batch in self._stream(shuffler, skip))

    def _check_examples(self, examples: Examples) -> None:
        outline = examples._outline()
        known = [subset_indices(examples), outline[1] if outline else np.zeros(0)]
        if differing := self._group.differing([*map(checksums.of_array, known)]):
            what = ("the indices of a Subset", "the labels")[differing[0]]
            raise _refusal(f"{what} differ between the ranks")
        self._probe(np.unique(np.linspace(0, len(examples) - 1, _PROBES, dtype=int)))

    def _probe(self, rows: Array) -> None:
        """Each rank reads only its own rows of a batch, so all read these to compare them."""
        picks = [Pick(row, row) for row in rows[:, None]]  # any seed does, if all use the same
        with self._group.failing_together():
            sums = [*map(checksums.of_batch, self._batches.read(picks))]
        for position in self._group.differing([*chain.from_iterable(sums)]):
            at, part = divmod(position, len(PARTS))
            if PARTS[part] not in self._random:
                again = partial(self._read_one, picks[at])
                self._require_alike(sums[at], again, f"in example {rows[at]}")

    def _read_one(self, pick: Pick) -> DataSet:
        [example] = self._batches.read([pick])
        return example

    def _stream(self, shuffler: np.random.Generator, skip: int) -> Iterator[DataSet]:
        source = self._batches.source
        batches = (share.data for share in self._batches.epoch(shuffler, skip=skip))
        order: list[Any] = []
        augmented: set[str] = set()
        for number in count(skip + 1):
            try:
                batch, error = next(batches, None), None
            except Exception as caught:  # such as a stream that is empty on this rank
                batch, error = None, caught
            sums = checksums.of_batch(batch) if batch else [0] * len(PARTS)
            positions = self._group.differing([*sums, len(batch or ()), error is not None])
            if error or len(PARTS) + 1 in positions:
                self._group.fail(error)
            if len(PARTS) in positions:
                sizes = self._group.gather(len(batch or ()))
                raise _refusal(f"by rank, batch {number} has {sizes} examples")
            if not batch:
                return
            if not augmented.issuperset(differing := [PARTS[at] for at in positions]):
                if not (order := order or self._common_order(source)):
                    raise _refusal(_difference(differing, f"in batch {number}"))
                read = partial(self._load, order[(number - 1) % len(order)])
                where = "in their DataLoaders' data sets"
                self._require_alike(checksums.of_batch(read()), read, where)
                # What a worker draws cannot be seen from this process.
                has_workers = self._group.any(source.num_workers > 0)[0]
                augmented.update(differing if has_workers else self._random)
            yield batch

    def _common_order(self, loader: Any) -> list[Any]:
        """The indices of each batch, if this is a DataLoader that samples alike on all ranks."""
        order = loader_order(loader, self._seed)
        if self._group.any(not order)[0]:
            return []
        indices = [subset_indices(loader.dataset), np.array([*map(repr, order)], object)]
        return [] if self._group.differing([*map(checksums.of_array, indices)]) else order

    def _load(self, indices: Any) -> DataSet:
        return self._batches.as_data_set(loaded(self._batches.source, indices, self._seed))

    def _differing_parts(self, sums: list[int]) -> list[str]:
        return [PARTS[at] for at in self._group.differing(sums)]

    def _require_alike(self, sums: list[int], read: Callable[[], DataSet], where: str) -> None:
        """Equal on all ranks, but for the parts that `read` gives differently on one of them."""
        differing = self._differing_parts(sums)
        for _ in range(_REREADS):
            if self._random.issuperset(differing):
                return
            again = read()
            is_labelled = not isinstance(again.labels, Mapping) or bool(again.labels)
            pairs = zip(sums, checksums.of_batch(again), strict=True)
            *changed, has_labels = self._group.any(
                *(before != now for before, now in pairs), is_labelled
            )
            self._random.update(compress(PARTS, changed))
            if "features" in self._random and ("labels" in self._random or not has_labels):
                raise _nothing_to_compare(where)
        if fixed := [part for part in differing if part not in self._random]:
            raise _refusal(_difference(fixed, where))


def _difference(parts: list[str], where: str) -> str:
    return f"the ranks have different {' and '.join(parts)} {where}"


def _nothing_to_compare(where: str) -> DataError:
    return DataError(
        f"the ranks differ {where}, and no features or labels stay the same from one reading to "
        "the next, so fit cannot tell augmentation from a share for each rank. Give every rank "
        "all of the data, and augment from the global generators of torch, NumPy or random, "
        "which fit seeds. A generator of your own can take its seed from those in __getitem__: "
        "np.random.default_rng(np.random.randint(2**31))"
    )


def _refusal(cause: str) -> DataError:
    return DataError(
        f"{cause}. fit gives each rank its rows of every batch, so examples would be left out. "
        "Give every rank all of the data in the same order: no Subset, sampler or slice by rank, "
        "and one seed on all ranks for your own shuffling or noise. Or pass distributed=False, "
        "to train a separate model on each"
    )
