"""Data by rank: the kinds that `fit` must refuse, and the kinds that it must take."""

import numpy as np
import torch
from torch.utils import data as td

from dl4py import DataSet
from support.distributed_cases import rows

ALL = rows(48)
X, Y, ONE_CLASS = ALL.features, ALL.labels, np.zeros(48, int)


class Indexed(td.Dataset):
    def __init__(self, x=X, y=Y, augment=lambda x: x):
        self.x, self.y, self.augment = x, y, augment

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        return self.augment(self.x[row]), self.y[row]


class Stream(td.IterableDataset):
    def __init__(self, examples):
        self.examples = examples

    def __iter__(self):
        return (self.examples[row] for row in range(len(self.examples)))


class Resharded(Indexed):
    """All ranks hold the same until the examples of two epochs have been read."""

    def __init__(self, rank):
        super().__init__(y=ONE_CLASS)
        self.rank, self.readings = rank, 0

    def __getitem__(self, row):
        self.readings += 1
        return super().__getitem__((row + self.rank * (self.readings > 96)) % 48)


def own_noise(rank, chance=1.0):
    """From a generator that `fit` cannot seed. It is too faint to move the result."""
    rng = np.random.default_rng(rank)
    return lambda x: x + 1e-7 * rng.normal(size=4) * (rng.random() < chance)


def global_noise(x):
    return x + torch.randn(4).numpy()


class Flipped(Indexed):
    """Features and labels are augmented together, as an image and its mask are."""

    def __init__(self, x, y, generator):
        super().__init__(x, y)
        self.generator = generator

    def __getitem__(self, row):
        flips = self.generator().random() < 0.5
        return (-self.x[row], 2 - self.y[row]) if flips else super().__getitem__(row)


def flipped_share(rank):
    rng = np.random.default_rng(rank)
    return Flipped(X[rank::2], Y[rank::2], lambda: rng)


class Unreadable(Indexed):
    def __getitem__(self, row):
        raise OSError("no such file")


def batches(data):
    return [data[at : at + 6] for at in range(0, len(data), 6)]


def shuffling(seed):
    yield from batches(ALL[np.random.default_rng(seed).permutation(48)])


def changed(row, rank):
    (x := X.copy())[row, 1] += rank
    return DataSet(x, Y)


def distributed_sampler(rank):
    return td.DistributedSampler(Indexed(), num_replicas=2, rank=rank)


def loader(dataset, **options):
    return td.DataLoader(dataset, 6, **options)


# The data of a rank, the epochs, and the iteration and cause of the refusal.
REFUSED = {
    "arrays": (lambda r: ALL[r::2], 1, "0: .* features and labels in the arrays"),
    "equal labels": (lambda r: DataSet(X[r::2], ONE_CLASS[:24]), 1, "0: .* features in the arrays"),
    "one value": (lambda r: changed(47, r), 1, "0: .* features in the arrays"),
    "Subset": (
        lambda r: td.Subset(Indexed(y=ONE_CLASS, augment=own_noise(r)), range(r, 48, 2)),
        1,
        "0: the indices of a Subset differ",
    ),
    "own Dataset": (lambda r: Indexed(X[r::2], ONE_CLASS), 1, "0: .* features in example 0"),
    "own Dataset, augmented": (
        lambda r: Indexed(X[r::2], Y[r::2], own_noise(r)),
        1,
        r"0: .* different labels in example \d",
    ),
    "all parts augmented": (flipped_share, 1, "0: .* cannot tell augmentation from a share"),
    "all parts augmented, in a loader": (
        lambda r: loader(flipped_share(r)),
        1,
        "0: .* cannot tell augmentation from a share",
    ),
    "resharded": (Resharded, 3, r"16: .* features in example \d"),
    "IterableDataset": (lambda r: Stream(Indexed(X[r::2], ONE_CLASS)), 1, "0: .* in batch 1"),
    "list": (lambda r: batches(ALL)[r::2], 1, "0: .* features and labels in batch 1"),
    "late in a list": (lambda r: batches(changed(40, r)), 1, "6: .* features in batch 7"),
    "shuffling generator": (shuffling, 1, "0: .* in batch 1"),
    "shorter stream": (
        lambda r: iter(batches(ALL)[: 3 + r]),
        1,
        r"3: by rank, batch 4 has \[0, 6\] examples",
    ),
    "DistributedSampler": (
        lambda r: loader(Indexed(), sampler=distributed_sampler(r)),
        1,
        "0: a DistributedSampler",
    ),
    "batch sampler": (
        lambda r: td.DataLoader(
            Indexed(y=ONE_CLASS, augment=own_noise(r)),
            batch_sampler=td.BatchSampler(distributed_sampler(r), 6, False),
        ),
        1,
        "0: .* features in batch 1",
    ),
    "loader seeded by rank": (
        lambda r: loader(Indexed(), shuffle=True, generator=torch.Generator().manual_seed(r)),
        1,
        "0: .* in batch 1",
    ),
    "late in a loader": (
        lambda r: loader(Indexed(changed(40, r).features)),
        1,
        "6: .* features in their DataLoaders' data sets",
    ),
    "loader of a share": (
        lambda r: loader(Indexed(X[r::2], ONE_CLASS)),
        1,
        "0: .* features in their DataLoaders' data sets",
    ),
}

# Data that fails on rank 1 alone, and the error there.
FAILING = {
    "empty list": (lambda r: [] if r else batches(ALL), "DataError", "the data holds no batches"),
    "empty stream": (
        lambda r: iter([] if r else batches(ALL)),
        "DataError",
        "the data holds no batches",
    ),
    "unreadable": (lambda r: Unreadable() if r else Indexed(), "OSError", "no such file"),
}

ACCEPTED = {
    "all parts augmented, with a seed from NumPy": lambda r: Flipped(
        X, Y, lambda: np.random.default_rng(np.random.randint(2**31))
    ),
    "global noise": lambda r: Indexed(augment=global_noise),
    "own noise": lambda r: Indexed(augment=own_noise(r)),
    "rare noise": lambda r: Indexed(augment=own_noise(r, chance=0.1)),
    "one Subset": lambda r: td.Subset(Indexed(), range(0, 48, 2)),
    "IterableDataset": lambda r: Stream(Indexed(augment=global_noise)),
    "generator with one seed": lambda r: shuffling(0),
    "shuffling loader": lambda r: loader(Indexed(augment=global_noise), shuffle=True),
    "loader with own noise": lambda r: loader(Indexed(augment=own_noise(r)), shuffle=True),
    "loader with a generator": lambda r: loader(
        Indexed(augment=own_noise(r)), shuffle=True, generator=torch.Generator().manual_seed(1)
    ),
    "workers seeded by rank": lambda r: loader(
        Indexed(augment=lambda x: x + 1e-7 * np.random.normal(size=4)),
        num_workers=1,
        worker_init_fn=lambda _: np.random.seed(r),
        multiprocessing_context="fork",
    ),
    "other memory order": lambda r: DataSet(np.asarray(X, order="CF"[r]), Y),
}
