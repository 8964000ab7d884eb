"""Marks what a normaliser has scaled along axis 1 only because nothing showed the layout."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dl4py.errors import DataError


def _unmarked(name: str) -> Callable[..., Any]:
    return lambda self, *args, **options: getattr(np.asarray(self), name)(*args, **options)


class AssumedChannelsFirst(np.ndarray[Any, Any]):
    """NumPy keeps the class through indexing, copies, casts and elementwise arithmetic.

    Whoever moves the axes has put the channels where they belong, so that drops it.
    """

    __array_priority__ = 1.0  # so that concatenate and stack keep it too
    transpose, swapaxes, reshape = map(_unmarked, ("transpose", "swapaxes", "reshape"))
    T = property(lambda self: np.asarray(self).T)
    mT = property(lambda self: np.asarray(self).swapaxes(-1, -2))

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False, /) -> Any:
        """Reductions give plain arrays and scalars."""
        return array.view(type(self)) if array.shape == self.shape else np.asarray(array)[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def scaled_along_wrong_axis(what: str, array: Any) -> DataError:
    format = ("NWC", "NHWC", "NDHWC")[min(array.ndim - 3, 2)]
    return DataError(
        f"{what} takes channels-last data, found {list(array.shape)} that a normaliser has scaled "
        f"along axis 1, since nothing showed it the layout. Fit one with format={format!r}, or "
        "store it as a network's preprocessor before you call it, and scale the data again"
    )


def is_assumed(array: object) -> bool:
    return type(array) is AssumedChannelsFirst and array.ndim > 2
