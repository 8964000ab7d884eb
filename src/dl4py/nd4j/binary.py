"""The stream that `Nd4j.write` makes: a buffer of shape information, then of data, big-endian."""

from __future__ import annotations

import math
import os
import struct
import sys
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dl4py.errors import FormatError, UnsupportedError, located
from dl4py.file_types import checked_start
from dl4py.files import as_path, replacing, writable
from dl4py.library.dtypes import BY_JAVA_NAME, DATA_TYPES, dtype_name

_COUNT_FORMATS = {
    "DIRECT": ">i",
    "HEAP": ">i",
    "JAVACPP": ">i",
    "LONG_SHAPE": ">q",
    "MIXED_DATA_TYPES": ">q",
}
_CHUNK = 1 << 22
_MAX_RANK = 32  # ND4J's
_EMPTY = 1 << 3  # among the flags of the shape information


def read_binary(path: str | os.PathLike[str]) -> NDArray[Any]:
    """The array in a file that `Nd4j.saveBinary` or `Nd4j.write` made."""
    with located(str(path)):
        checked_start(source := as_path(path), "an ND4J array", is_array=True)
        with source.open("rb") as file:
            return read_array(file)


def write_binary(array: ArrayLike, path: str | os.PathLike[str]) -> None:
    """Write a file for `Nd4j.readBinary`. An earlier one stays whole until the new one is."""
    with replacing(writable(path)) as file:
        write_array(file, np.asarray(array))


def read_exactly(stream: IO[bytes], count: int) -> bytearray:
    """Read in pieces, so that a false count costs no more memory than the bytes that are there."""
    data = bytearray()
    while len(data) < count:
        if not (piece := stream.read(min(count - len(data), _CHUNK))):
            raise FormatError(f"the data is cut short: expected {count} bytes, found {len(data)}")
        data += piece
    return data


def read_number(stream: IO[bytes], format: str) -> Any:
    return struct.unpack(format, read_exactly(stream, struct.calcsize(format)))[0]


def read_text(stream: IO[bytes]) -> str:
    return read_exactly(stream, read_number(stream, ">H")).decode(errors="replace")


def write_text(stream: IO[bytes], text: str) -> None:
    data = text.encode()
    stream.write(struct.pack(">H", len(data)) + data)


def read_array(stream: IO[bytes]) -> NDArray[Any]:
    information = _read_buffer(stream)
    shape, _ = _layout(information)  # so that a wrong file is told by its start
    flags = int(information[2 * len(shape) + 1])
    if information.itemsize == 8 and flags & _EMPTY:  # older files have an offset there
        return _empty(shape, flags)
    return strided(information, _read_buffer(stream))


def _empty(shape: list[int], flags: int) -> NDArray[Any]:
    """ND4J writes no data for it, so only the flags tell the type."""
    matches = [name for name, type in DATA_TYPES.items() if flags & type.flags == type.flags]
    if not matches:
        raise FormatError(f"expected the type of an empty array, found the flags {flags:#x}")
    sizes = shape or [0]  # ND4J has an empty array without axes
    return _view(sizes, [0] * len(sizes), np.empty(0, matches[-1]))  # unsigned types come later


def _layout(information: NDArray[Any]) -> tuple[list[int], list[int]]:
    rank, *rest = information[: 2 * _MAX_RANK + 4].tolist() or [-1]
    if (
        information.dtype.kind != "i"
        or len(rest) < 2 * rank + 3
        or min(rank, *rest[: 2 * rank], 0) < 0
    ):
        raise FormatError("expected an ND4J array, but its shape information is malformed")
    return rest[:rank], rest[rank : 2 * rank]


def strided(information: NDArray[Any], data: NDArray[Any]) -> NDArray[Any]:
    """The view of a buffer that ND4J's shape information describes."""
    return _view(*_layout(information), data)


def _view(shape: list[int], strides: list[int], data: NDArray[Any]) -> NDArray[Any]:
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if math.prod(shape) > data.size or (all(shape) and last >= data.size):
        raise FormatError(f"an array of shape {shape} does not fit its {data.size} values")
    if math.prod(filter(None, shape)) * data.itemsize > sys.maxsize:
        raise FormatError(f"no array can have the shape {shape}")
    if data.dtype == bool:
        data = data.view("uint8") != 0  # kernels count on 0 and 1
    # The order flag can be wrong; the strides never are.
    steps = [
        stride * data.itemsize * (size > 1) for size, stride in zip(shape, strides, strict=True)
    ]
    return np.ndarray(shape, data.dtype, data, strides=steps if all(shape) else None)


def shape_information(array: NDArray[Any]) -> NDArray[Any]:
    """For the array's elements in row-major order."""
    strides = [math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim)]
    bits = DATA_TYPES[dtype_name(array.dtype)].flags
    return np.array([array.ndim, *array.shape, *strides, bits, 1, ord("c")], "int64")


def write_array(stream: IO[bytes], array: NDArray[Any]) -> None:
    _write_buffer(stream, shape_information(array))
    _write_buffer(stream, array.ravel())


def _read_buffer(stream: IO[bytes]) -> NDArray[Any]:
    if (mode := read_text(stream)) not in _COUNT_FORMATS:
        raise FormatError(f"expected an ND4J array, found one that starts with {mode[:20]!r}")
    count, name = read_number(stream, _COUNT_FORMATS[mode]), read_text(stream)
    if name in ("COMPRESSED", "UTF8"):
        raise UnsupportedError(f"ND4J arrays of the type {name} are not supported")
    if name not in BY_JAVA_NAME or count < 0:
        raise FormatError(f"expected an ND4J array, found {count} values of the type {name[:20]!r}")
    dtype = np.dtype(BY_JAVA_NAME[name])
    bits = np.frombuffer(read_exactly(stream, count * dtype.itemsize), f"u{dtype.itemsize}")
    return (bits.byteswap(inplace=True) if np.little_endian else bits).view(dtype)


def _write_buffer(stream: IO[bytes], values: NDArray[Any]) -> None:
    write_text(stream, "MIXED_DATA_TYPES")
    stream.write(struct.pack(">q", values.size))
    write_text(stream, DATA_TYPES[values.dtype.name].java_name)
    for start in range(0, values.size, _CHUNK):
        chunk = values[start : start + _CHUNK].astype(values.dtype.name, copy=False)
        stream.write(chunk.view(f"u{chunk.itemsize}").astype(f">u{chunk.itemsize}").tobytes())
