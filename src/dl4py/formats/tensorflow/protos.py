"""GraphDef's tensors, shapes and attributes as plain values."""

import math
from typing import Any

import numpy as np
from tensorboard.compat.proto import types_pb2

from dl4py import limits
from dl4py.errors import FormatError, UnsupportedError
from dl4py.ops.record import Array

_DTYPES = {  # TensorFlow's name: NumPy's, and the field that lists the elements
    "DT_BOOL": ("bool", "bool_val"),
    "DT_HALF": ("float16", "half_val"),
    "DT_BFLOAT16": ("bfloat16", "half_val"),
    "DT_FLOAT": ("float32", "float_val"),
    "DT_DOUBLE": ("float64", "double_val"),
    "DT_INT8": ("int8", "int_val"),
    "DT_INT16": ("int16", "int_val"),
    "DT_INT32": ("int32", "int_val"),
    "DT_INT64": ("int64", "int64_val"),
    "DT_UINT8": ("uint8", "int_val"),
    "DT_UINT16": ("uint16", "int_val"),
    "DT_UINT32": ("uint32", "uint32_val"),
    "DT_UINT64": ("uint64", "uint64_val"),
}
_TYPE_NAMES = {code: str(name).removesuffix("_REF") for name, code in types_pb2.DataType.items()}
_MAX_RANK = 254  # TensorFlow's


def _type_name(code: int) -> str:
    return _TYPE_NAMES.get(code) or f"DT_{code}"


def dtype(code: int) -> str:
    """NumPy's name, or TensorFlow's for a type that is not numeric."""
    return _DTYPES[name][0] if (name := _type_name(code)) in _DTYPES else name


def is_numeric(name: object) -> bool:
    return any(name == kind for kind, _ in _DTYPES.values())


def dtypes(value: Any) -> list[str]:
    """The types that an attribute names."""
    return [*map(dtype, [value.type] if value.HasField("type") else value.list.type)]


def shape(proto: Any) -> tuple[int | None, ...] | None:
    return None if proto.unknown_rank else tuple(None if x < 0 else x for x in _sizes(proto))


def _sizes(proto: Any) -> list[int]:
    if len(proto.dim) > _MAX_RANK:
        raise FormatError(f"expected a shape of {_MAX_RANK} axes at most, found {len(proto.dim)}")
    return [dim.size for dim in proto.dim]


def declared_bytes(tensor: Any) -> int:
    """0 for text, and for a tensor that `array` refuses."""
    name, axes = _type_name(tensor.dtype), tensor.tensor_shape.dim
    if name not in _DTYPES or len(axes) > _MAX_RANK:
        return 0
    return math.prod(max(x.size, 0) for x in axes) * np.dtype(_DTYPES[name][0]).itemsize


def padding_bytes(tensor: Any) -> int:
    """What `array` has to write behind the listed elements. A single one is never written out."""
    kind, field = _DTYPES.get(_type_name(tensor.dtype), _DTYPES["DT_BOOL"])
    if (listed := len(getattr(tensor, field))) < 2:
        return 0
    return max(declared_bytes(tensor) - listed * np.dtype(kind).itemsize, 0)


def array(tensor: Any) -> Array | str:
    """Strings become one text, which is enough for a message."""
    if (name := _type_name(tensor.dtype)) == "DT_STRING":
        return " ".join(map(_text, tensor.string_val))
    if name not in _DTYPES:
        raise UnsupportedError(f"of the type {name}")
    (kind, field), sizes = _DTYPES[name], _sizes(tensor.tensor_shape)
    if min(sizes, default=0) < 0:
        raise FormatError(f"a tensor cannot have the shape {sizes}")
    size = declared_bytes(tensor)
    if content := tensor.tensor_content:
        if len(content) != size:
            raise FormatError(f"expected {size} bytes for {kind}{sizes}, found {len(content)}")
        return np.frombuffer(content, kind).reshape(sizes)
    wide = np.array(getattr(tensor, field) or [0], "uint64" if kind == "uint64" else None)
    listed = wide.astype("uint16" if field == "half_val" else kind)
    limits.spend("extra_bytes", size - listed.nbytes, f"a filled tensor {sizes}")
    if len(listed) == 1:
        return np.broadcast_to(listed.view(kind)[0], sizes)
    if len(listed) > math.prod(sizes):
        raise FormatError(f"a tensor of the shape {sizes} cannot have {len(listed)} elements")
    # The last element stands for all that follow it.
    return np.pad(listed, (0, math.prod(sizes) - len(listed)), "edge").view(kind).reshape(sizes)


def attribute(value: Any) -> Any:
    if (kind := value.WhichOneof("value")) == "list":
        return tuple(_plain(key.name, x) for key, items in value.list.ListFields() for x in items)
    if kind in (None, "placeholder"):
        raise UnsupportedError("with an attribute that is left open")
    return _plain(kind, getattr(value, kind))


def _plain(kind: str, value: Any) -> Any:
    convert = {"s": _text, "type": dtype, "shape": shape, "tensor": array, "func": _function_name}
    return convert[kind](value) if kind in convert else value  # type: ignore[operator]


def _text(content: bytes) -> str:
    return content.decode(errors="backslashreplace")


def _function_name(function: Any) -> str:
    return str(function.name)
