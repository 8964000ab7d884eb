"""The arithmetic of the normalisers. Features lie along axis 1, as in DL4J, or along the last."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dl4py.data.arrays import Array
from dl4py.errors import DataError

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
    channels_last: bool | None = False
    """None leaves it to the shape: the last axis, if only that has the size of the statistics."""

    def axis(self, shape: Sequence[object]) -> int:
        """Of the features: 1 or −1."""
        if self.channels_last is None:
            return -1 if shape[-1] == np.size(self.offset) != shape[min(1, len(shape) - 1)] else 1
        return -1 if self.channels_last else 1

    def apply(self, values: ArrayLike, mask: ArrayLike | None, *, backwards: bool) -> Array:
        x = _floats(values)
        axis = self.axis(x.shape)
        offset, spread = _along(axis, self.offset, x), _along(axis, self.spread, x)
        low, span = float(self.low), float(self.high - self.low)
        y: Array = (x - low) / span * spread + offset if backwards else (x - offset) / spread
        if not backwards and (low, span) != (0, 1):
            y = y * span + low
        if mask is None or x.ndim != 3 or not self.zeroes_masked:
            return y
        return np.where(np.expand_dims(_real_steps(mask, x, axis), axis), y, 0).astype(y.dtype)


def layout_shown(shape: tuple[int, ...], mask: ArrayLike | None) -> bool | None:
    """Whether sequences are channels-last, if their mask tells time from features."""
    if mask is None or len(shape) != 3 or shape[1] == shape[2]:
        return None
    return {shape[:2]: True, shape[::2]: False}.get(np.shape(mask))


class Summary:
    """The moments of the batches added so far, for each layout that they could have."""

    def __init__(self) -> None:
        self.by_layout = {False: Moments(), True: Moments()}
        """By whether the channels come last. Rows need only one."""
        self.channels_last: bool | None = None

    def add(self, values: ArrayLike, mask: ArrayLike | None, is_nwc: bool) -> None:
        x = _floats(values)
        shown = is_nwc or layout_shown(x.shape, mask)
        possible = [is_last for is_last in self.by_layout if shown in (None, is_last)]
        if not possible:
            raise wrong_layout(bool(shown))
        # An axis whose size varies between batches is time or space.
        steady = [last for last in possible if self.by_layout[last].takes(x, -1 if last else 1)]
        kept = steady if steady and x.ndim > 2 else possible[:1]
        self.by_layout = {is_last: self.by_layout[is_last] for is_last in kept}
        if len(kept) == 1 and x.ndim > 2:
            [self.channels_last] = kept
        for is_last, moments in self.by_layout.items():
            moments.add(x, mask, -1 if is_last else 1)

    def moments(self, channels_last: bool) -> "Moments":
        return self.by_layout.get(channels_last) or self.by_layout[not channels_last]


def wrong_layout(channels_last: bool) -> DataError:
    found, expected = ("last", "first") if channels_last else ("first", "last")
    return DataError(
        f"the normaliser takes channels-{expected} data, found channels-{found} sequences. "
        "Transpose them, or fit a new normaliser to them"
    )


class Moments:
    """The mean, variance and extremes of each feature."""

    def __init__(self) -> None:
        self._count, self._dtype = 0, np.dtype("float32")
        self.size: int | None = None

    def takes(self, x: Array, axis: int) -> bool:
        return self.size in (None, x.shape[axis] if x.ndim > 1 else 1)

    def add(self, x: Array, mask: ArrayLike | None, axis: int) -> None:
        self._dtype = np.promote_types(self._dtype, x.dtype)
        rows = np.moveaxis(x, axis, -1) if x.ndim > 1 else x[:, None]
        if not self.takes(x, axis):
            raise DataError(f"the batches have {self.size} and {rows.shape[-1]} features")
        self.size = rows.shape[-1]
        if mask is not None and x.ndim == 3:
            rows = rows[_real_steps(mask, x, axis)]
        rows = rows.reshape(-1, rows.shape[-1])
        if not (count := len(rows)):
            return
        if not np.isfinite(rows).all():
            raise DataError("a normaliser cannot be fitted to NaN or infinite values")
        mean, squares = rows.mean(0, "float64"), rows.var(0, "float64") * count
        low, high = rows.min(0), rows.max(0)
        if self._count:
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


def _along(axis: int, statistic: ArrayLike, x: Array) -> Array:
    """A vector `x` is one example, or else the values of a single feature."""
    vector = np.asarray(statistic, x.dtype)
    if vector.ndim == 0 or (x.ndim == 1 and vector.size == 1):
        return vector.reshape(())
    if x.shape[min(axis, x.ndim - 1)] != vector.size:
        could_be_last = x.shape[-1] == vector.size
        raise DataError(
            f"the normaliser takes {vector.size} features or channels along axis {axis}, found an "
            f"array of the shape {list(x.shape)}"
            + (". For channels-last data, give it format='NWC' or 'NHWC'" if could_be_last else "")
        )
    return vector.reshape(-1, *[1] * (x.ndim - 2)) if axis == 1 else vector


def _real_steps(mask: ArrayLike, x: Array, axis: int) -> Array:
    real: Array = np.asarray(mask) != 0
    if real.shape != (x.shape[::2] if axis == 1 else x.shape[:2]):
        raise DataError(
            f"a normaliser takes masks as [batch, time], found {list(real.shape)} for sequences "
            f"of the shape {list(x.shape)}"
        )
    return real
