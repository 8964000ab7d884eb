"""Checksums by which processes compare their data without sending it."""

import math
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dl4py.data.arrays import Array, blocks
from dl4py.data.dataset import PARTS, DataSet

_BATCH_BYTES = 2**20
_SAMPLED_VALUES = 2**15
_MAPPED_BLOCKS = 256


def of_batch(batch: DataSet) -> list[int]:
    """One for each part. A large array gives an even sample, to stay cheap beside a step."""
    return [_of_arrays(getattr(batch, part), _sampled) for part in PARTS]


def of_data_set(data: DataSet) -> list[int]:
    """One for each part, of every value. Of a large memory map, only some blocks are read."""
    return [_of_arrays(getattr(data, part), of_array) for part in PARTS]


def of_array(array: Array) -> int:
    runs = [*blocks(array)]
    if isinstance(array, np.memmap):
        runs = runs[:: math.ceil(len(runs) / _MAPPED_BLOCKS)]
    return _of_text([_of_values(array[rows]) for rows in runs])


def _of_arrays(arrays: Any, of: Callable[[Array], int]) -> int:
    if not isinstance(arrays, Mapping):
        arrays = {} if arrays is None else {"": arrays}
    return _of_text(sorted((str(name), x.shape, of(x)) for name, x in arrays.items()))


def _sampled(array: Array) -> int:
    if array.nbytes <= _BATCH_BYTES:
        return _of_values(array)
    stride = math.ceil(array.size / _SAMPLED_VALUES)
    while math.gcd(stride, array.size) > 1:  # or it would see the same columns in every row
        stride += 1
    return _of_values(
        array.reshape(-1)[::stride] if array.flags.c_contiguous else array.flat[::stride]
    )


def _of_values(array: Array) -> int:
    return _of_text(array.tolist()) if array.dtype.hasobject else zlib.crc32(array.tobytes())


def _of_text(described: object) -> int:
    return zlib.crc32(repr(described).encode())
