"""Puts a model's arrays into its file or, if they are too large for that, into one beside it."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, numpy_helper

from dl4py.files import replacing, writable
from dl4py.formats.onnx.element_types import CODES

MAX_FILE_BYTES = 2**31 - 2**24  # a protocol buffer's limit, less room for the arrays' names
_MIN_EXTERNAL_BYTES = 1024  # shape inference reads the small ones, and only from the main file
_ALIGNMENT = 4096  # lets a runtime map them into memory


def store(model: ModelProto, arrays: Mapping[str, NDArray[Any]], path: Path) -> None:
    """At every moment, `path` holds the earlier model with its arrays or the new one with its."""
    if model.ByteSize() + sum(x.nbytes for x in arrays.values()) <= MAX_FILE_BYTES:
        with replacing(path) as file:
            file.write(with_arrays(model, arrays).SerializeToString())
        return
    beside = writable(path.with_name(f"{path.name}.data"))
    if not beside.exists():
        _store_apart(model, arrays, path, beside)
        return
    # Two files cannot be replaced at once. So the model moves to arrays under another name first.
    interim, draft = beside.with_suffix(f".{secrets.token_hex(4)}.data"), ModelProto()
    draft.CopyFrom(model)
    _store_apart(draft, arrays, path, interim)
    beside.unlink()
    _store_apart(model, arrays, path, beside)
    interim.unlink()


def _store_apart(
    model: ModelProto, arrays: Mapping[str, NDArray[Any]], path: Path, beside: Path
) -> None:
    large = {name: x for name, x in arrays.items() if x.nbytes >= _MIN_EXTERNAL_BYTES}
    with replacing(path) as file, replacing(beside) as data:
        for name, array in large.items():
            model.graph.initializer.append(_external(name, array, data, beside.name))
        small = {name: x for name, x in arrays.items() if name not in large}
        file.write(with_arrays(model, small).SerializeToString())
        file.flush()


def with_arrays(model: ModelProto, arrays: Mapping[str, NDArray[Any]]) -> ModelProto:
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    return model


def _external(name: str, array: NDArray[Any], data: IO[bytes], location: str) -> TensorProto:
    data.write(bytes(-data.tell() % _ALIGNMENT))
    tensor = TensorProto(name=name, dims=array.shape, data_type=CODES[array.dtype.name])
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in ("location", location), ("offset", data.tell()), ("length", array.nbytes):
        tensor.external_data.add(key=key, value=str(value))
    data.write(array.ravel().view("uint8").data)
    return tensor
