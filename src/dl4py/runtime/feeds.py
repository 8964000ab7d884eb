"""Checks the caller's arrays against the values that they stand for, before anything runs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dl4py.errors import DataError, ShapeError
from dl4py.graph import Default, Graph, Placeholder, Shape, Type
from dl4py.graph.types import Dim, format_shape

CHANNELS_FIRST = {3: "NCW", 4: "NCHW", 5: "NCDHW"}
CHANNELS_LAST = {3: "NWC", 4: "NHWC", 5: "NDHWC"}
_TRIAL_SIDE = 64


def checked(graph: Graph, feeds: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
    check_shapes(graph, arrays := as_arrays(graph, feeds))
    return arrays


def as_arrays(graph: Graph, feeds: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
    """The feeds as arrays of their values' element types."""
    return {name: converted(f"input {name!r}", x, graph[name].dtype) for name, x in feeds.items()}


def trial_array(type: Type, rng: np.random.Generator) -> NDArray[Any]:
    """Numbers that nearly any model takes: floats from 0 to 1, and integers that are 0 or 1."""
    dims = enumerate(type.dims or ())
    shape = [x if isinstance(x, int) else _TRIAL_SIDE if axis else 2 for axis, x in dims]
    return np.asarray(rng.random(shape) if type.is_float else rng.random(shape) < 0.8, type.dtype)


def check_shapes(graph: Graph, arrays: Mapping[str, NDArray[Any] | Type]) -> None:
    symbols: dict[str, tuple[Dim, str]] = {}
    for name, array in arrays.items():
        expected, op = graph[name].type, graph[name].producer.op
        if isinstance(op, Placeholder) and op.is_hint:
            continue
        if isinstance(op, Default):
            expected = op.declared
        if not expected.admits(array.shape):
            raise ShapeError(
                f"input {name!r} has the wrong shape\n"
                f"  expected  {expected}\n"
                f"  received  {array.dtype}{format_shape(array.shape)}"
                f"{_likely_cause(expected, array.shape)}"
            )
        for dim, size in zip(expected.dims or (), array.shape, strict=False):
            if isinstance(dim, str):
                first_size, first = symbols.setdefault(dim, (size, name))
                if size != first_size:
                    raise ShapeError(
                        f"inputs {first!r} and {name!r} must agree on {dim}, "
                        f"found {first_size} and {size}"
                    )


def converted(what: str, feed: ArrayLike, dtype: str) -> NDArray[Any]:
    try:
        array = np.asarray(feed)
        if array.dtype.kind not in "biufO" and array.dtype != "bfloat16":
            raise TypeError(f"found {array.dtype}")
        result = array.astype(dtype, copy=False)
    except (TypeError, ValueError) as error:
        raise DataError(f"{what} must be an array of numbers: {error}") from None
    if "float" not in dtype and result is not array and not np.array_equal(result, array):
        raise DataError(f"{what} takes {dtype}, but holds values that are not {dtype}")
    return result


def _likely_cause(expected: Type, shape: Shape) -> str:
    if expected.admits((1, *shape)):
        return "\nThe batch axis seems to be missing. Pass x[None] for one example."
    if shape and Type("", expected.dims and (None, *expected.dims[1:])).admits(shape):
        return "\nIf a file pins the batch size, free it with load(..., input_shapes={...})."
    rank = len(shape)
    if rank in CHANNELS_FIRST:
        first, last = CHANNELS_FIRST[rank], CHANNELS_LAST[rank]
        for order, found, wanted in (
            ((0, *range(2, rank), 1), f"channels-first ({first})", f"channels-last ({last})"),
            (
                (0, rank - 1, *range(1, rank - 1)),
                f"channels-last ({last})",
                f"channels-first ({first})",
            ),
        ):
            if expected.admits(tuple(shape[axis] for axis in order)):
                return (
                    f"\nThese sizes fit {found} data, but the model takes {wanted}. "
                    f"Pass x.transpose{order}."
                )
    return ""
