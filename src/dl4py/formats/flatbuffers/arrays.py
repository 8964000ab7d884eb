"""FlatArray: ND4J's shape information and the elements."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dl4py.errors import FormatError
from dl4py.formats.flatbuffers.tables import Table
from dl4py.library.dtypes import DATA_TYPES, dtype_name, dtype_of_code
from dl4py.nd4j.binary import shape_information, strided

_LITTLE_ENDIAN = 0
_EMPTY = 1 << 3  # among the flags of the shape information


def from_table(table: Table | None) -> NDArray[Any]:
    if table is None or table["shape"] is None:
        raise FormatError("expected an array, which is missing")
    dtype, information = np.dtype(dtype_of_code(table["dtype"])), np.array(table["shape"], "int64")
    if not table["buffer"] and information[0] == 0:
        return np.empty(0, dtype)  # ND4J has an empty array without axes
    order = "<" if table["order"] == _LITTLE_ENDIAN else ">"
    bits = np.frombuffer(table["buffer"] or b"", f"{order}u{dtype.itemsize}")
    return strided(information, bits.astype(f"u{dtype.itemsize}").view(dtype))


def to_table(array: NDArray[Any]) -> Table:
    """Little-endian, since Java copies some types without regard to the order."""
    information = shape_information(array)
    if not math.prod(array.shape):
        information[-3] |= _EMPTY
    bits = np.ascontiguousarray(array).view(f"u{array.itemsize}")
    return {
        "shape": information,
        "buffer": bits.astype(f"<u{array.itemsize}", copy=False).tobytes() or None,
        "dtype": DATA_TYPES[dtype_name(array.dtype)].code,
        "order": _LITTLE_ENDIAN,
    }
