"""ND4J's element types, with the names and numbers that its files and op arguments use."""

import reprlib
from contextlib import suppress
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  # teaches NumPy the name "bfloat16"
import numpy as np
from numpy.typing import DTypeLike, NDArray

from dl4py.errors import DataError, UnsupportedError


class DataType(NamedTuple):
    java_name: str
    code: int
    """In an integer argument, and in a FlatBuffers file."""
    flags: int
    """In an array's shape information."""


_UNSIGNED = 1 << 23
DATA_TYPES = {
    "bool": DataType("BOOL", 1, 1 << 19),
    "float16": DataType("HALF", 3, 1 << 12),
    "float32": DataType("FLOAT", 5, 1 << 13),
    "float64": DataType("DOUBLE", 6, 1 << 14),
    "int8": DataType("BYTE", 7, 1 << 15),
    "int16": DataType("SHORT", 8, 1 << 16),
    "int32": DataType("INT", 9, 1 << 17),
    "int64": DataType("LONG", 10, 1 << 18),
    "uint8": DataType("UBYTE", 11, 1 << 15 | _UNSIGNED),
    "uint16": DataType("UINT16", 12, 1 << 16 | _UNSIGNED),
    "uint32": DataType("UINT32", 13, 1 << 17 | _UNSIGNED),
    "uint64": DataType("UINT64", 14, 1 << 18 | _UNSIGNED),
    "bfloat16": DataType("BFLOAT16", 17, 1 << 11),
}
BY_JAVA_NAME = {type.java_name: name for name, type in DATA_TYPES.items()}
_BY_CODE = {type.code: name for name, type in DATA_TYPES.items()}


def dtype_name(dtype: DTypeLike) -> str:
    """NumPy's name for a type that ND4J has too."""
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = None
    if name not in DATA_TYPES or dtype is None:
        raise UnsupportedError(f"expected one of the types {', '.join(DATA_TYPES)}, found {dtype}")
    return name


def dtype_of_code(code: int) -> str:
    if code not in _BY_CODE:
        raise UnsupportedError(f"ND4J's type number {code} is not that of a numeric type")
    return _BY_CODE[code]


def as_numbers(what: str, given: object) -> NDArray[Any]:
    """`given` as an array of real numbers or booleans."""
    with suppress(ValueError):  # it is ragged
        if (array := np.asarray(given)).dtype.kind in "biuf" or array.dtype == "bfloat16":
            return array
    raise DataError(f"{what} must be an array of numbers, found {reprlib.repr(given)}")
