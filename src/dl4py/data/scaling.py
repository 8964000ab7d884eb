"""The arithmetic of the normalisers. Statistics are kept for each index of axis 1, as in DL4J."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dl4py.errors import DataError

Array: TypeAlias = NDArray[Any]

SMALLEST_SPREAD = 1e-5
"""What the statistics give as the deviation or range of a constant feature."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """(x − offset) / spread, then stretched from 0…1 to low…high."""

    offset: ArrayLike
    spread: ArrayLike
    low: float = 0.0
    high: float = 1.0
    zeroes_masked: bool = True

    def apply(self, values: ArrayLike, mask: ArrayLike | None, *, backwards: bool) -> Array:
        x = _floats(values)
        offset, spread = _along_axis_1(self.offset, x), _along_axis_1(self.spread, x)
        low, span = float(self.low), float(self.high - self.low)
        y: Array = (
            (x - low) / span * spread + offset if backwards else (x - offset) / spread * span + low
        )
        if mask is None or x.ndim != 3 or not self.zeroes_masked:
            return y
        return np.where(_real_steps(mask, x)[:, None], y, 0).astype(y.dtype)


class Summary:
    """The mean, variance and extremes of the batches added so far."""

    def __init__(self) -> None:
        self._count, self._dtype = 0, np.dtype("float32")

    def add(self, values: ArrayLike, mask: ArrayLike | None) -> None:
        x = _floats(values)
        self._dtype = np.promote_types(self._dtype, x.dtype)
        rows = np.moveaxis(x, 1, -1) if x.ndim > 1 else x[:, None]
        if mask is not None and x.ndim == 3:
            rows = rows[_real_steps(mask, x)]
        rows = rows.reshape(-1, rows.shape[-1])
        if not (count := len(rows)):
            return
        if not np.isfinite(rows).all():
            raise DataError("a normaliser cannot be fitted to NaN or infinite values")
        mean, squares = rows.mean(0, "float64"), rows.var(0, "float64") * count
        low, high = rows.min(0), rows.max(0)
        if self._count:
            if len(mean) != len(self._mean):
                raise DataError(f"the batches have {len(self._mean)} and {len(mean)} features")
            share, shift = count / (self._count + count), mean - self._mean
            mean = self._mean + shift * share
            squares += self._squares + shift**2 * self._count * share
            low, high = np.minimum(low, self._low), np.maximum(high, self._high)
        self._count += count
        self._mean: Array = mean
        self._squares: Array = squares
        self._low: Array = low
        self._high: Array = high

    def mean_and_std(self) -> tuple[Array, Array]:
        self._check_not_empty()
        std = np.maximum(np.sqrt(self._squares / self._count), SMALLEST_SPREAD)
        return self._mean.astype(self._dtype), std.astype(self._dtype)

    def min_and_max(self) -> tuple[Array, Array]:
        self._check_not_empty()
        return self._low.astype(self._dtype), self._high.astype(self._dtype)

    def _check_not_empty(self) -> None:
        if not self._count:
            raise DataError("there is nothing to fit to: the data is empty, or all of it is masked")


def _floats(values: ArrayLike) -> Array:
    x = np.asarray(values)
    if x.dtype.kind not in "biuf" or x.ndim == 0:
        raise DataError(f"a normaliser takes an array of numbers, found {x.dtype} {list(x.shape)}")
    return x if x.dtype.kind == "f" else x.astype("float32")


def _along_axis_1(statistic: ArrayLike, x: Array) -> Array:
    """A vector `x` is one example, or else the values of a single feature."""
    vector = np.asarray(statistic, x.dtype)
    if vector.ndim == 0 or (x.ndim == 1 and vector.size == 1):
        return vector.reshape(())
    if x.shape[min(1, x.ndim - 1)] != vector.size:
        raise DataError(
            f"the normaliser takes {vector.size} features or channels along axis 1, found an "
            f"array of the shape {list(x.shape)}"
        )
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def _real_steps(mask: ArrayLike, x: Array) -> Array:
    real: Array = np.asarray(mask) != 0
    if real.shape != x.shape[::2]:
        raise DataError(
            "a normaliser takes sequences as [batch, features, time] and masks as [batch, time], "
            f"found {list(x.shape)} and {list(real.shape)}"
        )
    return real
