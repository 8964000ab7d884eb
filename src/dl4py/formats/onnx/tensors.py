"""The tensors that an ONNX file stores, in itself or in files beside it."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import SparseTensorProto, TensorProto

from dl4py import limits
from dl4py.errors import FormatError
from dl4py.formats.parsing import MissingCompanion, beside
from dl4py.ops.record import Array

_NARROW = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2}  # the bits of uint4, int4, float4, uint2 and int2


class Tensors:
    def __init__(self, model_path: Path) -> None:
        self._model_path = model_path
        self._unread: dict[Path, int] = {}
        """Of each data file's bytes. Tensors that overlap come to more than it has."""

    def array(self, tensor: TensorProto | SparseTensorProto) -> Array:
        """A dense array of its own, which PyTorch can then share."""
        if any(size < 0 for size in tensor.dims):
            raise FormatError(f"a tensor's sizes cannot be negative, found {list(tensor.dims)}")
        if isinstance(tensor, SparseTensorProto):
            return self._dense(tensor)
        if tensor.data_location == TensorProto.EXTERNAL:
            data = self._external_bytes(tensor)
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
        try:
            return np.array(onnx.numpy_helper.to_array(tensor))
        except ValueError as error:
            raise FormatError(
                f"a tensor's data does not fit its shape {list(tensor.dims)} ({error})"
            ) from None

    def _dense(self, tensor: SparseTensorProto) -> Array:
        values, at, shape = self.array(tensor.values), self.array(tensor.indices), [*tensor.dims]
        limits.spend("extra_bytes", math.prod(shape) * values.itemsize, f"a sparse tensor {shape}")
        places = at if at.ndim == 1 else np.ravel_multi_index(at.T, shape)
        if places.shape != values.shape or places.min(initial=0) < 0:
            raise FormatError(f"expected an index from 0 up for each of {values.size} values")
        dense = np.zeros(shape, values.dtype)
        np.put(dense, places, values)
        return dense

    def _external_bytes(self, tensor: TensorProto) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path = beside(self._model_path, location := entries["location"], "external data")
        if not path.is_file():
            wanted = self._model_path.parent.resolve() / location
            raise MissingCompanion(f"expected its external data in {wanted}, found no file")
        offset, size, length = int(entries.get("offset", 0)), path.stat().st_size, _size(tensor)
        if (stated := int(entries.get("length", 0))) not in (0, length):  # 0 stands for unstated
            raise FormatError(f"expected {length} bytes for {list(tensor.dims)}, found {stated}")
        if offset < 0 or offset + length > size:
            raise FormatError(
                f"expected {length} bytes from {offset} on in {location}, which has {size}"
            )
        unread = self._unread.get(path, size)
        limits.spend("extra_bytes", length - unread, f"the tensors that overlap in {location}")
        self._unread[path] = max(unread - length, 0)
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)


def _size(tensor: TensorProto) -> int:
    """In bytes, of which narrow numbers share one."""
    code = tensor.data_type
    bits = _NARROW.get(code) or 8 * onnx.helper.tensor_dtype_to_np_dtype(code).itemsize
    return -(-math.prod(tensor.dims) * bits // 8)
