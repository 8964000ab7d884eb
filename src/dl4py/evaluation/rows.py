"""Labels, predictions and masks of any layout, as rows."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dl4py.errors import DataError

Array: TypeAlias = NDArray[Any]


class Rows(NamedTuple):
    """One for each example, time step or pixel that counts. What does not count is zero."""

    labels: Array
    predictions: Array
    counted: Array
    examples: Array
    """The example that each row belongs to."""

    def last_column(self) -> "Rows":
        labels, predictions, counted = (x[:, -1:] for x in self[:3])
        return Rows(labels, predictions, counted, self.examples)

    def as_classes(self) -> "Rows":
        """A single column is the probability of class 1 of two."""
        if self.labels.shape[1] > 1:
            return self
        labels, predictions = (np.hstack([1 - x.astype(float), x]) for x in self[:2])
        return Rows(labels, predictions, self.counted.repeat(2, 1), self.examples)


def as_rows(
    labels: ArrayLike,
    predictions: ArrayLike,
    mask: ArrayLike | None,
    axis: int,
    is_choice: bool = False,
) -> Rows:
    """A choice among classes counts whole if any of its columns does."""
    truth, found = _numbers("labels", labels), _numbers("predictions", predictions)
    if found.ndim == 1:
        found = found[:, None]
    if not 0 < axis + (found.ndim if axis < 0 else 0) < found.ndim or not found.shape[axis]:
        raise DataError(f"expected classes or columns on axis {axis}, found {list(found.shape)}")
    counted = np.moveaxis(_counted(mask, found.shape, axis), axis, -1)
    kept = counted.any(-1)
    examples, counted = np.nonzero(kept)[0], counted[kept] | is_choice
    if truth.shape == found.shape:
        truth = np.moveaxis(truth, axis, -1)[kept]
    elif truth.shape in (kept.shape, np.expand_dims(kept, axis).shape):
        truth = _one_hot(truth.reshape(kept.shape)[kept], found.shape[axis], examples)
    else:
        raise DataError(
            f"expected labels like the predictions, {list(found.shape)}, or class numbers as "
            f"{list(kept.shape)}, found {list(truth.shape)}"
        )
    truth, found = (np.where(counted, x, 0) for x in (truth, np.moveaxis(found, axis, -1)[kept]))
    if np.isnan(found).any():
        raise DataError("a prediction is NaN. Check the features for missing values")
    if not np.isfinite(truth).all():
        raise DataError("a label is NaN or infinite. Leave it out with a mask")
    return Rows(truth, found, counted, examples)


def require_probabilities(what: str, values: Array) -> None:
    if (outside := (values < -1e-6) | (values > 1 + 1e-6)).any():
        raise DataError(f"expected {what} from 0 to 1, found {values[outside][0]:g}")


def are_distributions(values: Array) -> bool:
    """Whether axis 1 shares one whole out among the classes, up to half precision."""
    return bool((values >= 0).all() and np.allclose(values.sum(1), 1, atol=1e-2))


def are_binary(values: Array) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def ratio(above: ArrayLike, below: ArrayLike, undefined: float = np.nan) -> Array:
    result = np.full(np.broadcast(above, below).shape, undefined, float)
    np.divide(above, below, out=result, where=np.not_equal(below, 0))
    return result


def _numbers(what: str, given: ArrayLike) -> Array:
    array = np.asarray(given)
    if not np.can_cast(array.dtype, float, "same_kind"):
        raise DataError(f"the {what} must be numbers, found {array.dtype}")
    return array.astype(np.result_type(array.dtype, "float32"), copy=False)


def _counted(mask: ArrayLike | None, shape: tuple[int, ...], axis: int) -> Array:
    if mask is None:
        return np.broadcast_to(True, shape)
    given = flags = np.asarray(mask) != 0
    steps = tuple(np.delete(shape, axis).tolist())
    if given.shape in (shape[:1], (shape[0], 1)):
        flags = given.reshape(-1, *[1] * (len(shape) - 1))
    elif given.shape == (np.prod(steps),):
        flags = np.expand_dims(given.reshape(steps), axis)
    elif given.ndim == len(steps):
        flags = np.expand_dims(given, axis)
    if flags.ndim != len(shape) or any(
        size not in (1, whole) for size, whole in zip(flags.shape, shape, strict=True)
    ):
        raise DataError(
            f"expected a mask as {list(steps)} or {list(shape)}, found {list(given.shape)}"
        )
    return np.broadcast_to(flags, shape)


def _one_hot(numbers: Array, classes: int, examples: Array) -> Array:
    if classes == 1:
        return numbers[:, None]
    one_hot: Array = numbers[:, None] == np.arange(classes)
    if len(wrong := np.flatnonzero(~one_hot.any(1))):
        raise DataError(
            f"class numbers must be whole numbers from 0 to {classes - 1}, "
            f"found {numbers[wrong[0]]:g} in example {examples[wrong[0]]}"
        )
    return one_hot.astype("float32")
