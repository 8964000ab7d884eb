"""Quantisation, and matmuls and convolutions of quantised tensors.

Sums of products run in float64, where they are exact for 8-bit factors, and have fast kernels.
"""

from typing import Literal

import numpy as np

from dl4py import ops
from dl4py.errors import ShapeError, UnsupportedError
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.element_types import dtype_of
from dl4py.formats.onnx.operands import scalar
from dl4py.formats.onnx.rules.windows import Convolving, Flag
from dl4py.graph import Type, Value, known_size
from dl4py.graph.types import clash, format_shape, product
from dl4py.ops.elementwise import floor_div, round_to_even
from dl4py.ops.ranges import arange


def _along(parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or a zero point, shaped to broadcast against `x`."""
    if parameter.rank <= 1 and product(parameter.shape) == 1:
        return scalar(parameter)
    axis = x.type.axis(axis)
    if block_size:
        blocks = -(-known_size(x, axis) // block_size)
        if not parameter.type.admits(wanted := (*x.shape[:axis], blocks, *x.shape[axis + 1 :])):
            raise ShapeError(f"expected scales and zero points of shape {format_shape(wanted)}")
        return ops.gather(parameter, floor_div(arange(ops.size(x, axis), x), block_size), axis)
    if parameter.rank != 1 or clash(known_size(parameter, 0), x.shape[axis]):
        raise ShapeError(f"expected one scale and zero point, or one for each of axis {axis}")
    return ops.unsqueeze(parameter, *range(1, x.rank - axis))


def saturated(steps: Value, zero_point: Value | None, dtype: str) -> Value:
    """Rounds to even, and only then adds the zero point."""
    limits, whole = np.iinfo(dtype), round_to_even(ops.cast(steps, "float32"))
    whole = whole + ops.cast(zero_point, "float32") if zero_point else whole
    return ops.cast(ops.clip(whole, limits.min, limits.max), dtype)


def centred(x: Value, zero_point: Value | None, dtype: str = "float64") -> Value:
    return ops.cast(x, dtype) - ops.cast(zero_point, dtype) if zero_point else ops.cast(x, dtype)


def _quantized_type(
    x: Type, scale: Type, zero_point: Type | None = None, *, output_dtype: int, **_: object
) -> str:
    return zero_point.dtype if zero_point else dtype_of(output_dtype or 2)


@rule("QuantizeLinear", "com.microsoft.QuantizeLinear", gives=_quantized_type, statistics=(1,))
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Literal[0, 2, 3, 4, 5] = 0,
    precision: Literal[0, 1, 10, 11, 16] = 0,
    saturate: Flag = 1,
    opset: int,
) -> Value:
    """`saturate` is only about 8-bit floats. Integers always do."""
    dtype = zero_point.dtype if zero_point else dtype_of(output_dtype or 2)
    if dtype not in ("int8", "uint8", "int16", "uint16"):
        raise UnsupportedError(f"to {dtype}")
    if output_dtype and dtype != dtype_of(output_dtype):
        raise ShapeError(f"expected a zero point of {dtype_of(output_dtype)}, found {dtype}")
    exact = dtype_of(precision) if precision else scale.dtype if scale.type.is_float else "float64"
    exact = exact if opset >= 23 else "float32"  # before that it is open, and ONNX Runtime's choice
    steps = ops.cast(x, exact) / ops.cast(_along(scale, x, axis, block_size), exact)
    return saturated(steps, zero_point and _along(zero_point, x, axis, block_size), dtype)


def _real_type(x: Type, scale: Type, *_: Type, output_dtype: int, **__: object) -> str:
    return dtype_of(output_dtype) if output_dtype else scale.dtype


@rule("DequantizeLinear", "com.microsoft.DequantizeLinear", gives=_real_type, statistics=(1,))
def dequantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Literal[0, 1, 10, 16] = 0,
) -> Value:
    steps = centred(x, zero_point and _along(zero_point, x, axis, block_size), "float32")
    y = steps * ops.cast(_along(scale, x, axis, block_size), "float32")
    return ops.cast(y, _real_type(x.type, scale.type, output_dtype=output_dtype))


@rule("DynamicQuantizeLinear", gives=("uint8", "float32", "uint8"))
def dynamic_quantize_linear(x: Value) -> tuple[Value, Value, Value]:
    seen = ops.full([1], 0, x) if 0 in (x.type.dims or ()) else x
    low, high = ops.clip(ops.reduce("min", seen), high=0), ops.clip(ops.reduce("max", seen), low=0)
    scale = ops.where(ops.equal(low, high), 1, (high - low) / 255)
    zero_point = saturated(-low / scale, None, "uint8")
    return saturated(x / scale, zero_point, "uint8"), scale, zero_point


def _int32(sums: Value) -> Value:
    return ops.cast(ops.cast(sums, "int64"), "int32")


def requantized(sums: Value, multiplier: Value, zero_point: Value) -> Value:
    steps = ops.cast(sums, "float32") * ops.cast(multiplier, "float32")
    return saturated(steps, scalar(zero_point), zero_point.dtype)


def _for_rows(parameter: Value, a: Value) -> Value:
    return _along(parameter, a, -2) if parameter.rank <= 1 else parameter


def _for_columns(parameter: Value, b: Value) -> Value:
    return _along(parameter, b, -1) if parameter.rank <= 1 else parameter


@rule("MatMulInteger", gives="int32")
def matmul_integer(
    a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Value:
    left = centred(a, a_zero_point and _for_rows(a_zero_point, a))
    return _int32(left @ centred(b, b_zero_point and _for_columns(b_zero_point, b)))


@rule("QLinearMatMul", gives=7, statistics=(1, 4, 6))
def qlinear_matmul(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    multiplier = _for_rows(a_scale, a) * _for_columns(b_scale, b) / scalar(y_scale)
    return requantized(matmul_integer(a, b, a_zero_point, b_zero_point), multiplier, y_zero_point)


@rule("ConvInteger", gives="int32")
def conv_integer(
    x: Value,
    w: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
    *,
    conv: Convolving,
) -> Value:
    window = conv.window(x, w)
    weights = centred(w, w_zero_point and _along(w_zero_point, w, 0))
    data = centred(x, x_zero_point and scalar(x_zero_point))
    return _int32(ops.conv(data, weights, None, window, conv.group))


@rule("QLinearConv", gives=7, statistics=(1, 4, 6))
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    b: Value | None = None,
    *,
    conv: Convolving,
) -> Value:
    sums = conv_integer(x, w, x_zero_point, w_zero_point, conv=conv)
    multiplier = scalar(x_scale) * _along(w_scale, sums, 1) / scalar(y_scale)
    return requantized(sums + ops.per_channel(b, sums) if b else sums, multiplier, y_zero_point)
