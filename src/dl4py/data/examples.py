"""Examples that are read only when a batch needs them, such as those of a torch Dataset."""

import copy
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from dl4py.data.arrays import Array, is_a, unwrapped
from dl4py.data.layouts import AssumedChannelsFirst
from dl4py.errors import DataError

_MOST_SAMPLED_BATCHES = 10_000  # a sampler may be endless


class Pick(NamedTuple):
    """The examples of one batch."""

    rows: Array
    seeds: Array | None
    """One for each row's augmentation, or None outside training."""


class Examples(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _read(self, picks: Iterable[Pick]) -> Iterator[Any]:
        """A batch, usually (x, y), for each pick. It may work ahead."""

    def _outline(self) -> tuple[Array, Array] | None:
        """Stand-ins for all features, and all labels, where those are known without reading."""
        return None


def is_torch(given: object, name: str) -> bool:
    return is_a(given, "torch.utils.data", name)


class TorchExamples(Examples):
    """A map-style Dataset. It is read on the caller's thread, since it draws from global state."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def _read(self, picks: Iterable[Pick]) -> Iterator[Any]:
        for rows, seeds in picks:
            if seeds is None:
                yield stacked([copy_of(self._dataset[row]) for row in rows.tolist()])
                continue
            examples = []
            with _generators_restored():
                for row, seed in zip(rows.tolist(), seeds.tolist(), strict=True):
                    _seed_generators(seed)
                    examples.append(copy_of(self._dataset[row]))
            yield stacked(examples)


def subset_indices(source: Any) -> Array:
    """Those of all the Subsets that a torch Dataset is made of, end to end."""
    if isinstance(source, TorchExamples):
        return subset_indices(source._dataset)
    if is_torch(source, "Subset"):
        return np.concatenate([np.asarray(source.indices), subset_indices(source.dataset)])
    parts = source.datasets if is_torch(source, "ConcatDataset") else ()
    return np.concatenate([np.zeros(0, int), *map(subset_indices, parts)])


def loader_order(loader: Any, seed: int) -> list[Any]:
    """The indices of each batch that a DataLoader would give, or none if those cannot be known.

    They come from a copy of its sampler, which may be in use.
    """
    if not is_torch(loader, "DataLoader") or is_torch(loader.dataset, "IterableDataset"):
        return []
    if not getattr(loader, "in_order", True):
        return []
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    try:
        sampler = copy.deepcopy(sampler, {id(loader.dataset): loader.dataset})
    except (TypeError, RuntimeError):
        return []
    with _generators_restored():
        _seed_generators(seed % 2**32)
        batches = islice(sampler, _MOST_SAMPLED_BATCHES)
        return [x.tolist() if hasattr(x, "tolist") else x for x in batches]


def loaded(loader: Any, indices: Any, seed: int) -> Any:
    """The batch of a DataLoader with these indices, read in this process."""
    with _generators_restored():
        _seed_generators(seed % 2**32)
        if loader.batch_sampler is None:
            return loader.collate_fn(loader.dataset[indices])
        if fetch := getattr(loader.dataset, "__getitems__", None):
            return loader.collate_fn(fetch(indices))
        return loader.collate_fn([loader.dataset[index] for index in indices])


def torch_batches(source: Any, size: int, shuffler: np.random.Generator | None) -> Iterator[Any]:
    """Those of a DataLoader or an IterableDataset, with what they draw decided by `shuffler`."""

    def batches() -> Iterator[Any]:
        items = iter(source)
        if is_torch(source, "DataLoader"):
            yield from items
            return
        while examples := [*map(copy_of, islice(items, size))]:
            yield stacked(examples)

    return batches() if shuffler is None else _seeded(batches(), shuffler)


def _seeded(batches: Iterator[Any], shuffler: np.random.Generator) -> Iterator[Any]:
    while True:
        with _generators_restored():
            _seed_generators(int(shuffler.integers(2**32)))
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


def copy_of(given: Any) -> Any:
    """Of an array, or of those in a dict or a tuple. Their source may fill them anew."""
    if isinstance(given, Mapping):
        return {name: copy_of(part) for name, part in given.items()}
    if isinstance(given, tuple | list):
        is_flat = bool(given) and np.isscalar(given[0]) and np.isscalar(given[-1])  # token ids
        return tuple(given if is_flat else map(copy_of, given))
    if isinstance(given, AssumedChannelsFirst):
        return given.copy()
    return np.array(unwrapped(given)) if hasattr(given, "__array__") else given


def stacked(examples: Sequence[Any]) -> Any:
    """One batch with the form of an example: an array, a dict of them, or a tuple of those."""
    first = examples[0]
    if isinstance(first, tuple | list):
        return tuple(_stacked_part(part) for part in zip(*examples, strict=True))
    return _stacked_part(examples)


def _stacked_part(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], Mapping):
        return {name: _stacked_part([part[name] for part in parts]) for name in parts[0]}
    arrays = [np.asarray(unwrapped(part)) for part in parts]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise DataError(
            f"the examples of a batch must have one shape, found {sorted(map(list, shapes))[:3]}. "
            "Resize or pad them, or pass a DataLoader with a collate_fn"
        )
    batch = np.stack(arrays)
    return batch.view(AssumedChannelsFirst) if isinstance(parts[0], AssumedChannelsFirst) else batch


def _seed_generators(seed: int) -> None:
    """The three that a DataLoader seeds in its workers."""
    import torch

    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


@contextmanager
def _generators_restored() -> Iterator[None]:
    import torch

    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
