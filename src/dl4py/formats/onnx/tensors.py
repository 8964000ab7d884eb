"""The tensors that an ONNX file stores, in itself or in files beside it."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
from onnx import SparseTensorProto, TensorProto

from dl4py.errors import FormatError
from dl4py.formats.parsing import MissingCompanion
from dl4py.ops.record import Array


def array_of(tensor: TensorProto | SparseTensorProto, model_path: Path) -> Array:
    """A dense array of its own, which PyTorch can then share."""
    if isinstance(tensor, SparseTensorProto):
        values, at = array_of(tensor.values, model_path), array_of(tensor.indices, model_path)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        np.put(dense, at if at.ndim == 1 else np.ravel_multi_index(at.T, dense.shape), values)
        return dense
    if any(size < 0 for size in tensor.dims):
        raise FormatError(f"a tensor's sizes cannot be negative, found {list(tensor.dims)}")
    if tensor.data_location == TensorProto.EXTERNAL:
        data = _external_bytes(tensor, model_path)
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
    return np.array(onnx.numpy_helper.to_array(tensor))


def _external_bytes(tensor: TensorProto, model_path: Path) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    path = _beside(model_path, entries["location"])
    most = math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    offset, size = int(entries.get("offset", 0)), path.stat().st_size
    length = int(entries.get("length", min(most, max(size - offset, 0))))
    if min(offset, length) < 0 or offset + length > size:
        raise FormatError(
            f"expected {length} bytes from {offset} on in {entries['location']}, which has {size}"
        )
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)


def _beside(model_path: Path, location: str) -> Path:
    folders = [model_path.parent.resolve(), model_path.resolve().parent]  # these differ for a link
    # Hugging Face's cache links each file to a blob of its repository, or to one that all share.
    for repository in folders[0].parents:
        if repository.name.startswith("models--"):
            folders += repository / "blobs", repository.parent / "blobs"
    relative = Path(location)
    path = Path(os.path.realpath(folders[0] / relative))
    if (
        relative.is_absolute()
        or ".." in relative.parts
        or not any(map(path.is_relative_to, folders))
    ):
        raise FormatError(f"external data must lie under the model's folder, found {location!r}")
    if not path.is_file():
        raise MissingCompanion(
            f"expected its external data in {folders[0] / relative}, found no file"
        )
    return path
