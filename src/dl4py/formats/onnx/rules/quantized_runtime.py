"""The ops of ONNX Runtime's own domain that its static quantiser writes.

Most are a float op between a dequantisation and a quantisation. ONNX Runtime's kernels order that
arithmetic differently on each processor, so a result that is all but a tie may be one step off.
"""

import functools
from collections.abc import Callable

from dl4py import ops
from dl4py.errors import FormatError
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.operands import scalar
from dl4py.formats.onnx.rules import pooling
from dl4py.formats.onnx.rules.quantized import (
    dequantize_linear,
    matmul_integer,
    requantized,
    saturated,
)
from dl4py.formats.onnx.rules.softmax import along
from dl4py.formats.onnx.rules.windows import AutoPad, Flag, Ints, Pooling
from dl4py.graph import Type, Value
from dl4py.ops.elementwise import floor
from dl4py.ops.formulas import leaky


def _quantized(y: Value, scale: Value, zero_point: Value | None, dtype: str) -> Value:
    return saturated(y / scalar(scale), zero_point and scalar(zero_point), dtype)


def _enter_binary(name: str, function: Callable[[Value, Value], Value]) -> None:
    @rule(f"com.microsoft.QLinear{name}", statistics=(1, 4, 6))
    def binary(
        a: Value,
        a_scale: Value,
        a_zero: Value | None,
        b: Value,
        b_scale: Value,
        b_zero: Value | None,
        scale: Value,
        zero: Value | None = None,
    ) -> Value:
        y = function(dequantize_linear(a, a_scale, a_zero), dequantize_linear(b, b_scale, b_zero))
        return _quantized(y, scale, zero, a.dtype)


_enter_binary("Add", ops.add)
_enter_binary("Mul", ops.mul)


@rule("com.microsoft.QLinearSigmoid", statistics=(1, 3))
def sigmoid(
    x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None = None
) -> Value:
    return _quantized(ops.sigmoid(dequantize_linear(x, x_scale, x_zero)), scale, zero, x.dtype)


@rule("com.microsoft.QLinearLeakyRelu", statistics=(1, 3))
def leaky_relu(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    return _quantized(leaky(dequantize_linear(x, x_scale, x_zero), alpha), scale, zero, x.dtype)


@rule("com.microsoft.QLinearSoftmax", statistics=(1, 3))
def softmax(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value,
    *,
    axis: int | None = None,
    opset: int,
) -> Value:
    y = along(ops.softmax, dequantize_linear(x, x_scale, x_zero), axis, opset)
    return saturated(y * floor(1 / scalar(scale)), scalar(zero), x.dtype)


def _pooled(pool: Callable[[Value], Value], x: Value, channels_last: int) -> Value:
    return ops.move_axis(pool(ops.move_axis(x, -1, 1)), 1, -1) if channels_last else pool(x)


@rule("com.microsoft.QLinearGlobalAveragePool", statistics=(1, 3))
def global_average_pool(
    x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value, *, channels_last: Flag = 0
) -> Value:
    y = _pooled(pooling.global_average_pool, dequantize_linear(x, x_scale, x_zero), channels_last)
    return _quantized(y, scale, zero, x.dtype)


@rule("com.microsoft.QLinearAveragePool", statistics=(1, 3))
def average_pool(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    channels_last: Flag = 0,
    count_include_pad: Flag = 0,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    sliding = Pooling(
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        pads=pads,
        strides=strides,
    )
    pool = functools.partial(
        pooling.average_pool, pool=sliding, count_include_pad=count_include_pad
    )
    y = _pooled(pool, dequantize_linear(x, x_scale, x_zero), channels_last)
    return _quantized(y, scale, zero, x.dtype)


@rule("com.microsoft.QLinearConcat", gives=1)
def concat(scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    if not triples or len(triples) % 3:
        raise FormatError("expected a tensor, a scale and a zero point for each part")
    parts = [dequantize_linear(*triples[i : i + 3]) for i in range(0, len(triples), 3)]
    return _quantized(ops.concat(parts, axis), scale, zero, zero.dtype)


@rule("com.microsoft.QLinearWhere", gives=1, statistics=(2, 5, 7))
def where(
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    choices = dequantize_linear(a, a_scale, a_zero), dequantize_linear(b, b_scale, b_zero)
    return _quantized(ops.where(condition, *choices), scale, zero, a.dtype)


def _gemm_type(*types: Type | None, **_: object) -> str:
    return types[8].dtype if len(types) > 8 and types[8] else "float32"


@rule("com.microsoft.QGemm", gives=_gemm_type, statistics=(1, 4, 7))
def gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Value:
    a, b = ops.move_axis(a, 0, transA), ops.move_axis(b, 0, transB)
    sums = matmul_integer(a, b, a_zero, b_zero)
    sums, multiplier = sums + c if c else sums, alpha * a_scale * b_scale
    if scale and zero:
        return requantized(sums, multiplier / scale, zero)
    return ops.cast(sums, "float32") * multiplier
