"""Bilinear resizing without antialiasing, which Pillow lacks, as TensorFlow and OpenCV do it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_ONE = 2048  # OpenCV's weights have 11 fractional bits


class Taps(NamedTuple):
    """For each pixel of a result, the two that it lies between, and the weight of the second."""

    first: NDArray[np.intp]
    second: NDArray[np.intp]
    weight: NDArray[np.float32]


def taps(size: int, start: float, length: float, count: int) -> Taps:
    """Of `count` pixels that cover `length` from `start`, along an axis of `size` pixels."""
    centres = (start + (np.arange(count) + 0.5) * (length / count) - 0.5).astype("float32")
    before = np.floor(centres)
    first, second = np.add.outer([0, 1], before.astype(np.intp)).clip(0, size - 1)
    return Taps(first, second, centres - before)


def bilinear(pixels: NDArray[np.uint8], rows: Taps, columns: Taps, rounded: bool) -> NDArray[Any]:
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
        lines = _mixed(left, right, x)
        top, bottom = lines[upper], lines[lower]
        bottom -= top
        bottom *= y
        return np.add(top, bottom, out=top)
    # OpenCV's shifts lose a little each, which makes one pixel in eight darker than rounding would.
    x, y = (np.rint(weights * _ONE).astype("int32") for weights in (x, y))
    lines = _mixed(left, right, x, _ONE)
    lines >>= 4
    top, bottom = lines[upper], lines[lower]
    for part, weights in (top, _ONE - y), (bottom, y):
        part *= weights
        part >>= 16
    top += bottom
    top += 2
    return np.right_shift(top, 2, out=top)


def _mixed(left: NDArray[Any], right: NDArray[Any], x: NDArray[Any], one: int = 1) -> NDArray[Any]:
    mixed, other = left.astype(x.dtype), right.astype(x.dtype)
    mixed *= one - x
    other *= x
    return np.add(mixed, other, out=mixed)
