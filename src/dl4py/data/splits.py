"""Which examples to hold out."""

import numpy as np

from dl4py.data.arrays import Array
from dl4py.errors import ConfigurationError


def split_rows(classes: Array, held_out: float, seed: int) -> tuple[Array, Array]:
    """(training, held out), each class in proportion and with an example left to train on."""
    if not 0 <= held_out < 1:
        raise ConfigurationError(f"held_out must be a share from 0 to below 1, found {held_out}")
    rng, held = np.random.default_rng(seed), np.zeros(len(classes), bool)
    for label in np.unique(classes):
        rows = rng.permutation(np.flatnonzero(classes == label))
        held[rows[: min(int(np.ceil(held_out * len(rows))), len(rows) - 1)]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)
