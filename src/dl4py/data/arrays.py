"""From what users hold (frames, tensors, memory maps) to NumPy arrays, without a needless copy."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dl4py.errors import DataError

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
"""One array, or several by the name of the model's input or output."""

_BLOCK_BYTES = 2**20


def is_a(given: object, package: str, name: str) -> bool:
    """`isinstance` without the import: nothing can be of a class that was never loaded."""
    return isinstance(given, getattr(sys.modules.get(package), name, ()))


def is_arrays(given: object) -> bool:
    return isinstance(given, Mapping) or hasattr(given, "__array__")


def unwrapped(given: Any) -> Any:
    """A frame's or a tensor's numbers, also inside a dict. Anything else stays as it is."""
    if isinstance(given, Mapping):
        return {name: unwrapped(value) for name, value in given.items()}
    if is_a(given, "torch", "Tensor"):
        tensor = given.detach().cpu()
        return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()
    if is_a(given, "pandas", "DataFrame"):
        return _frame_numbers(given)
    return np.asarray(given) if is_a(given, "pandas", "Series") else given


def _frame_numbers(frame: Any) -> Array:
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes):
        return np.asarray(frame, np.result_type(bool, *set(frame.dtypes)))
    numbers = np.empty(frame.shape)
    for position, (name, column) in enumerate(frame.items()):
        try:
            if column.dtype.kind in "mMc":
                raise TypeError(f"found {column.dtype}")
            numbers[:, position] = column.to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise DataError(
                f"the column {name!r} must hold numbers ({error}). Drop it, or encode it with "
                "pandas.get_dummies"
            ) from None
    return numbers


def as_array(what: str, given: Any) -> Array:
    if type(given) is np.ndarray and given.ndim:
        return given
    given = unwrapped(given)
    try:
        array: Array = np.asanyarray(given)
    except ValueError:
        raise DataError(
            f"the {what} must form one array, but their parts differ in shape. Pad sequences to "
            "one length and give a mask; pass several inputs or outputs as a dict by name"
        ) from None
    if array.ndim == 0:
        raise DataError(f"the {what} must be an array of examples, found {type(given).__name__}")
    return array


def rows_of(arrays: Any, rows: slice | Array) -> Any:
    """Those rows of an array, or of each in a dict. None and single numbers have no rows."""
    if isinstance(arrays, Mapping):
        return {name: rows_of(array, rows) for name, array in arrays.items()}
    return arrays[rows] if np.ndim(arrays) else arrays


def blocks(array: Array) -> Iterator[slice]:
    """Runs of rows that are small enough to compute on, however large a memory map is."""
    step = max(_BLOCK_BYTES // max(array[:1].nbytes, 1), 1)
    return (slice(start, start + step) for start in range(0, len(array), step))


def check_each(labels: Array, is_valid: Any, expected: str) -> None:
    """Name the first label that the element-wise test `is_valid` rejects."""
    for rows in blocks(labels):
        if not (valid := is_valid(labels[rows])).all():
            place = tuple(np.argwhere(~valid)[0])
            raise DataError(
                f"{expected}, found {labels[rows][place]} in example {rows.start + place[0]}"
            )


def check_class_numbers(labels: Array, classes: int, what: str = "class numbers") -> None:
    check_numeric(labels)
    if labels.dtype.kind != "f" and labels.size and 0 <= labels.min() <= labels.max() < classes:
        return
    check_each(
        labels,
        lambda block: (block >= 0) & (block < classes) & (block == np.floor(block)),
        f"{what} must be whole numbers from 0 to {classes - 1}",
    )


def check_numeric(labels: Array) -> None:
    if labels.dtype.kind not in "biuf":
        raise DataError(
            f"labels must be numbers, found {labels.dtype}. "
            "np.unique(labels, return_inverse=True) numbers the classes"
        )
