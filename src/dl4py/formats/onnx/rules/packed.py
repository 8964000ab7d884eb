"""DequantizePacked, for those of GGUF's block formats that need no large codebook."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from dl4py import ops
from dl4py.errors import ShapeError, UnsupportedError
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.element_types import dtype_of
from dl4py.graph import Value, known
from dl4py.ops.record import Array

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def _fields(data: Array, bits: int, run: int) -> Any:
    """[blocks, fields]. Each run of bytes gives all its lowest fields, then the next ones."""
    runs = data.reshape(len(data), -1, 1, run).astype("int16")
    shifts = np.arange(0, 8, bits, dtype="int16")[:, None]
    return ((runs >> shifts) & (2**bits - 1)).reshape(len(data), -1)


def _scaled(d: Array, scales: Any, codes: Any) -> Any:
    """Each block has a scale `d`, and each equal part of it one of `scales`."""
    factors = d.astype("float32")[:, None] * np.asarray(scales, "float32")
    parts = codes.astype("float32").reshape(len(d), factors.shape[1], -1)
    return factors[..., None] * parts


def _five_bits(low: Array, high: Array) -> Any:
    return _fields(low, 4, 16) + 16 * _fields(high, 1, 1)


def _with_minima(d: Array, d_min: Array, packed: Array, codes: Array) -> Any:
    """Eight scales and eight minima of 6 bits each, in 12 bytes."""
    first, rest = packed[:, :8].reshape(-1, 2, 4), _fields(packed[:, 8:], 4, 4).reshape(-1, 2, 4)
    scales, minima = np.concatenate([first & 63, rest + 16 * (first >> 6)], 2).swapaxes(0, 1)
    return _scaled(d, scales, codes) - _scaled(d_min, 1, minima).mT


def _q3_k(high: Array, low: Array, scale_low: Array, scale_high: Array, d: Array) -> Any:
    scales = _fields(scale_low, 4, 8) + 16 * _fields(scale_high, 2, 4) - 32
    return _scaled(d, scales, _fields(low, 2, 32) + 4 * _fields(high, 1, 32) - 4)


def _q4_k(d: Array, d_min: Array, packed: Array, low: Array) -> Any:
    return _with_minima(d, d_min, packed, _fields(low, 4, 32))


def _q5_k(d: Array, d_min: Array, packed: Array, high: Array, low: Array) -> Any:
    return _with_minima(d, d_min, packed, _fields(low, 4, 32) + 16 * _fields(high, 1, 32))


def _mxfp4(exponent: Array, codes: Array) -> Any:
    # The scale is halved and the codes are doubled, so that the largest scale is finite.
    return _scaled(2 ** (exponent - 128.0), 1, 2 * _E2M1[_fields(codes, 4, 16)])


def _iq4_xs(d: Array, scale_high: Array, scale_low: Array, codes: Array) -> Any:
    scales = _fields(scale_low, 4, 1) + 16 * _fields(scale_high, 2, 1) - 32
    return _scaled(d, scales, _NONLINEAR[_fields(codes, 4, 16)])


# The elements of a block, its layout as a NumPy record, and a function of that record's fields.
_FORMATS: dict[str, tuple[int, str, Callable[..., Array]]] = {
    "q1_0": (128, "<f2,16u1", lambda d, q: _scaled(d, 1, 2 * _fields(q, 1, 1) - 1)),
    "q2_0": (64, "<f2,16u1", lambda d, q: _scaled(d, 1, _fields(q, 2, 1) - 1)),
    "q4_0": (32, "<f2,16u1", lambda d, q: _scaled(d, 1, _fields(q, 4, 16) - 8)),
    "q4_1": (
        32,
        "<f2,<f2,16u1",
        lambda d, m, q: _scaled(d, 1, _fields(q, 4, 16)) + m[:, None, None],
    ),
    "q5_0": (32, "<f2,4u1,16u1", lambda d, high, q: _scaled(d, 1, _five_bits(q, high) - 16)),
    "q5_1": (
        32,
        "<f2,<f2,4u1,16u1",
        lambda d, m, high, q: _scaled(d, 1, _five_bits(q, high)) + m[:, None, None],
    ),
    "q8_0": (32, "<f2,32i1", lambda d, q: _scaled(d, 1, q)),
    "q8_1": (32, "<f2,<f2,32i1", lambda d, _, q: _scaled(d, 1, q)),
    "q2_k": (
        256,
        "16u1,64u1,<f2,<f2",
        lambda s, q, d, m: _scaled(d, s & 15, _fields(q, 2, 32)) - _scaled(m, 1, s >> 4).mT,
    ),
    "q3_k": (256, "32u1,64u1,8u1,4u1,<f2", _q3_k),
    "q4_k": (256, "<f2,<f2,12u1,128u1", _q4_k),
    "q5_k": (256, "<f2,<f2,12u1,32u1,128u1", _q5_k),
    "q6_k": (
        256,
        "128u1,64u1,16i1,<f2",
        lambda q, high, s, d: _scaled(d, s, _fields(q, 4, 64) + 16 * _fields(high, 2, 32) - 32),
    ),
    "q8_k": (256, "<f4,256i1,16i2", lambda d, q, _: _scaled(d, 1, q)),
    "tq2_0": (256, "64u1,<f2", lambda q, d: _scaled(d, 1, _fields(q, 2, 32) - 1)),
    "iq4_nl": (32, "<f2,16u1", lambda d, q: _scaled(d, 1, _NONLINEAR[_fields(q, 4, 16)])),
    "iq4_xs": (256, "<f2,2u1,4u1,128u1", _iq4_xs),
    "mxfp4": (32, "u1,16u1", _mxfp4),
}


@rule("DequantizePacked", gives=lambda *_, output_dtype, **__: dtype_of(output_dtype))
def dequantize_packed(
    x: Value, *, format: str, shape: tuple[int, ...], output_dtype: Literal[1, 10, 11, 16] = 1
) -> Value:
    family, _, name = format.partition(":")
    if family != "gguf" or name not in _FORMATS:
        raise UnsupportedError(f"with format={format!r}")
    elements, layout, decode = _FORMATS[name]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ShapeError(f"expected rows that are whole blocks of {elements}, found {list(shape)}")
    record, count = np.dtype(layout), math.prod(shape) // elements
    if (data := known(x)).shape != (count * record.itemsize,):
        raise ShapeError(f"expected {count * record.itemsize} bytes, found {x.type}")
    blocks = np.ascontiguousarray(data).view(record)
    with np.errstate(all="ignore"):
        values: Any = decode(*(blocks[field] for field in record.names or ())) if count else []
    decoded = x.graph.active.constant(np.reshape(values, shape), "float32")
    return ops.cast(decoded, dtype_of(output_dtype))
