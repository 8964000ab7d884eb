"""Bilinear resizing without antialiasing, which Pillow lacks, as Keras and OpenCV compute it."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Taps: TypeAlias = tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float32]]
"""For each pixel of a result: the two that it lies between, and the weight of the second."""

_ONE = 2048  # OpenCV's weights have 11 fractional bits


def taps(size: int, start: float, length: float, count: int) -> Taps:
    """Of `count` pixels that cover `length` from `start`, along an axis of `size` pixels."""
    centres = (start + (np.arange(count) + 0.5) * (length / count) - 0.5).astype("float32")
    before = np.floor(centres)
    first = before.astype(np.intp)
    return first.clip(0, size - 1), (first + 1).clip(0, size - 1), centres - before


def bilinear(pixels: NDArray[np.uint8], rows: Taps, columns: Taps, rounded: bool) -> NDArray[Any]:
    """[height, width, channels] to [height, width * channels]."""
    height, _, channels = pixels.shape
    lines = pixels.reshape(height, -1)
    left, right = ((x[:, None] * channels + np.arange(channels)).ravel() for x in columns[:2])
    x, y = columns[2].repeat(channels), rows[2][:, None]
    if rounded:
        x, y = (np.rint(weights * _ONE).astype("int32") for weights in (x, y))
        top, bottom = (
            (part[:, left] * (_ONE - x) + part[:, right] * x) >> 4
            for part in (lines[rows[0]], lines[rows[1]])
        )
        return ((top * (_ONE - y) >> 16) + (bottom * y >> 16) + 2) >> 2
    top, bottom = (
        part[:, left] * (1 - x) + part[:, right] * x for part in (lines[rows[0]], lines[rows[1]])
    )
    return top + (bottom - top) * y
