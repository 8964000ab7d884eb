"""From the parameters that many methods share to what ND4J's ops take."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
from numpy.typing import DTypeLike

from dl4py.errors import ConfigurationError, ShapeError, check_name
from dl4py.samediff.namespaces.namespace import Axes, Input, PerAxis
from dl4py.samediff.variable import SDVariable

EVERY_STEP = np.int64(2**31 - 1)


def axes(axis: Axes) -> int | Sequence[int]:
    if axis is not None and np.size(axis) == 0:  # NumPy would reduce none of them, and ND4J all
        raise ConfigurationError("axis is empty. Name at least one, or give None for all")
    return () if axis is None else axis


def indices(indices: Input) -> Input:
    """A bare int would take the type of the floats beside it."""
    return np.int64(indices) if type(indices) is int else indices


def padding(padding: PerAxis, mode: str = "valid") -> PerAxis:
    if isinstance(padding, str):
        raise ConfigurationError(f"padding takes sizes, found {padding!r}. Use mode={padding!r}")
    if mode in ("same", "causal") and np.any(padding):  # ND4J's ops would ignore it
        raise ConfigurationError(f"the mode {mode!r} decides the padding, found {padding} as well")
    return padding


def kernel(weights: Input, axes: int, weights_format: str = "YXIO") -> PerAxis:
    """The window's size, which Java wants spelt out; -1 leaves it to the op to find."""
    shape = weights.shape if isinstance(weights, SDVariable) else np.shape(weights)
    if shape is None or len(shape) != axes + 2:
        return -1
    sizes = [n if isinstance(n, int) else -1 for n in shape[weights_format.find("Y") :][:axes]]
    return sizes if axes > 1 else sizes[0]


def per_nhwc_axis(numbers: PerAxis) -> list[int]:
    return [1, *(numbers if isinstance(numbers, Sequence) else [numbers] * 2), 1]


def is_channels_first(data_format: str, formats: Any) -> bool:
    check_name("data_format", data_format, get_args(formats))
    return data_format[1] == "C"


def peepholes(given: Sequence[Input] | None, unused: Input) -> Sequence[Input]:
    """The op has three inputs for peepholes even where it reads none."""
    if given is not None and len(given) != 3:
        raise ConfigurationError(f"expected three peepholes, found {len(given)}")
    return [unused] * 3 if given is None else given


def summed(x: Input) -> Input:
    """ND4J's sum of booleans is a boolean, where NumPy's is a count."""
    if isinstance(x, SDVariable) and x.dtype == "bool":
        raise ShapeError(f"{x.name!r} is bool. To count, cast it first")
    return x


def count_type(dtype: DTypeLike | None, weights: Input | None) -> DTypeLike:
    if dtype is not None:
        return dtype
    return "int64" if weights is None else getattr(weights, "dtype", "float32")


def if_variable(x: Input | None) -> SDVariable | None:
    """For what an op takes as an input if it is a variable, and otherwise as an argument."""
    return x if isinstance(x, SDVariable) else None


def if_number(x: Input | None, absent: object = None) -> object:
    return absent if isinstance(x, SDVariable) else x


def as_inputs(*vectors: Input) -> Sequence[Input]:
    """A slice's bounds are all inputs if one is a variable, as Java has them."""
    return vectors if any(isinstance(vector, SDVariable) for vector in vectors) else ()


def as_bounds(*vectors: Input) -> Sequence[int]:
    """Otherwise they are all integer arguments."""
    arrays = [np.ravel(vector) for vector in vectors if not isinstance(vector, SDVariable)]
    if len(arrays) < len(vectors):
        return ()
    if len(set(lengths := [*map(len, arrays)])) > 1:
        raise ShapeError(f"the bounds must be equally long, found the lengths {lengths}")
    return [*np.concatenate(arrays).tolist()]
