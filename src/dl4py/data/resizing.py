"""Bilinear resizing without antialiasing, which Pillow lacks, as TensorFlow and OpenCV do it."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dl4py.data.arrays import Array

_ONE = 2048  # OpenCV's weights have 11 fractional bits


class Taps(NamedTuple):
    """For each pixel of a result, the two that it lies between, and the weight of the second."""

    first: NDArray[np.intp]
    second: NDArray[np.intp]
    weight: NDArray[np.float32]


@lru_cache(256)
def taps(size: int, start: float, length: float, count: int) -> Taps:
    """Of `count` pixels that cover `length` from `start`, along an axis of `size` pixels."""
    centres = (start + (np.arange(count) + 0.5) * (length / count) - 0.5).astype("float32")
    before = np.floor(centres)
    first, second = np.add.outer([0, 1], before.astype(np.intp)).clip(0, size - 1)
    return Taps(first, second, centres - before)


def bilinear(pixels: NDArray[np.uint8], rows: Taps, columns: Taps, rounded: bool) -> Array:
    """From [height, width, channels] to [height, width · channels]: NumPy is slow on short axes."""
    height, _, channels = pixels.shape
    lines, (upper, lower, y) = pixels.reshape(height, -1), rows
    if height > 2 * (count := len(y)):
        lines = lines[np.concatenate([upper, lower])]
        upper, lower = np.arange(2 * count).reshape(2, count)
    left, right = (
        lines.take(np.add.outer(at * channels, np.arange(channels)).ravel(), 1, mode="wrap")
        for at in (columns.first, columns.second)
    )
    x, y = columns.weight.repeat(channels), y[:, None]
    if not rounded:
        across = _mixed(left, right, x, 1)
        return _mixed(across[upper], across[lower], y, 1)
    # OpenCV's shifts lose a little each, which makes one pixel in eight darker than rounding would.
    x, y = (np.rint(weights * _ONE).astype("int32") for weights in (x, y))
    across = _mixed(left, right, x, _ONE)
    across >>= 4
    mixed = _mixed(across[upper], across[lower], y, _ONE, shift=16)
    mixed += 2
    mixed >>= 2
    return mixed


def _mixed(a: Array, b: Array, weight: Array, one: int, shift: int = 0) -> Array:
    """Writes to `a` and `b`: a fresh array costs more than the arithmetic."""
    a, b = a.astype(weight.dtype, copy=False), b.astype(weight.dtype, copy=False)
    a *= one - weight
    b *= weight
    if shift:
        a >>= shift
        b >>= shift
    a += b
    return a
