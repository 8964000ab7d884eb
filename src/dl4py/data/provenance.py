"""What is known of where a DataSet's numbers came from, so that nothing scales them twice."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from dl4py.data.arrays import Array, blocks, is_a

Provenance: TypeAlias = (
    Literal["frame", "edited", "scaled by caller", "scaled by model"] | Array | None
)
"""An array holds the `fingerprints` of a table as it was read. Its arrays are writable, so a flag
could not tell whether it still is raw.
"""


def fingerprints(features: Any, labels: Any) -> Array:
    """A hash of each example's features and one of its labels, as [examples, 2]."""
    found = np.zeros((len(features), 2), "uint64")
    for column, array in enumerate((features, labels)):
        if isinstance(array, np.ndarray) and array.size and array.dtype.kind in "biuf":
            _hash_rows(array, found[:, column])
    return found


def carried_over(provenance: Provenance, before: Any, after: Any) -> Provenance:
    """For features whose columns were picked anew. Just the edited rows still differ from it."""
    if not isinstance(provenance, np.ndarray):
        return provenance
    return np.asarray(provenance + fingerprints(after, None) - fingerprints(before, None))


def _hash_rows(array: Array, out: Array) -> None:
    """Of the values as float32, so that neither a cast nor a reshape counts as an edit."""
    weights = np.random.default_rng(0).integers(2**64, size=array[0].size, dtype="uint64") | 1
    for rows in blocks(array):
        with np.errstate(over="ignore"):
            bits = array[rows].astype("float32").view("uint32")
        np.einsum("ij,j->i", bits.reshape(len(bits), -1), weights, out=out[rows])


def has_frame(features: object) -> bool:
    parts = features.values() if isinstance(features, Mapping) else [features]
    return any(is_a(part, "pandas", "DataFrame") for part in parts)
