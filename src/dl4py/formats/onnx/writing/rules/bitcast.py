"""Bitcast, which this opset lacks, as arithmetic on little-endian bits held in uint64."""

import math

import ml_dtypes
import numpy as np

from dl4py import ops
from dl4py.errors import UnsupportedError
from dl4py.formats.onnx.writing.native import native
from dl4py.formats.onnx.writing.table import exports
from dl4py.graph import Value
from dl4py.ops.bitcast import Bitcast
from dl4py.ops.elementwise import bitwise_and, bitwise_or, floor, is_inf, is_nan, trunc_div
from dl4py.ops.requiring import require


@exports(Bitcast)
def _bitcast(op: Bitcast, x: Value) -> Value:
    if x.dtype == op.dtype:
        return x
    if op.dtype == "bool":
        raise UnsupportedError("most bytes are not a bool")
    old, new = _width(x.dtype), _width(op.dtype)
    bits = _Float(x.dtype).bits(x) if x.type.is_float else ops.cast(x, f"uint{old}")
    bits = ops.cast(bits, "uint64")
    if old > new:
        bits = _shifted(ops.unsqueeze(bits, -1), np.arange(0, old, new), "RIGHT")
    elif old < new:
        parts = _shifted(bits, np.arange(0, new, old), "LEFT")
        bits = ops.gather(parts, 0, axis=-1)
        for part in range(1, new // old):
            bits = bitwise_or(bits, ops.gather(parts, part, axis=-1))
    if "float" in op.dtype:
        return _Float(op.dtype).value(ops.cast(bits, "int64"))
    return ops.cast(bits, op.dtype)


def _width(dtype: str) -> int:
    return 8 * np.dtype(dtype).itemsize


def _shifted(bits: Value, counts: np.ndarray, direction: str) -> Value:
    shape = (*bits.shape[:-1], len(counts))
    return native("BitShift", bits, counts.astype("uint64"), shape=shape, direction=direction)


class _Float:
    """A float is ± significand · `steps[exponent]`. Scaling by those powers of two is exact."""

    def __init__(self, dtype: str) -> None:
        info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
        self.dtype, self.one, self.top = dtype, 1 << info.nmant, (1 << info.nexp) - 1
        self.bias, self.sign = self.top // 2, np.array(-1 << (info.bits - 1))
        exponents = np.arange(self.top + 1).clip(1, self.top - 1)
        self.steps = np.ldexp(1.0, exponents - self.bias - info.nmant)

    def step(self, exponent: Value) -> Value:
        return ops.gather(exponent.graph.active.constant(self.steps), exponent, axis=0)

    def bits(self, x: Value) -> Value:
        x = require(x, ops.logical_not(is_nan(x)), "ONNX cannot read the bits of a NaN")
        x = ops.cast(x, "float64")
        size = ops.where(is_inf(x), 0, ops.absolute(x))
        guess = floor(ops.log(size) / math.log(2)) + self.bias
        exponent = ops.cast(ops.clip(guess, 1, self.top - 1), "int64")
        significand = size / self.step(exponent)  # shows if the logarithm was off by one
        is_low = ops.cast(ops.greater_equal(significand, 2 * self.one), "int64")
        is_high = ops.cast(ops.less(significand, self.one), "int64")
        exponent = ops.where(ops.equal(exponent + is_low, is_high), 1, exponent + is_low - is_high)
        finite = (exponent - 1) * self.one + ops.cast(size / self.step(exponent), "int64")
        bits = ops.where(is_inf(x), self.top * self.one, finite)
        is_negative = ops.logical_or(ops.less(x, 0), ops.less(1 / x, 0))
        signed = bitwise_or(bits, ops.cast(is_negative, "int64") * self.sign)
        return ops.cast(signed, f"uint{_width(self.dtype)}")

    def value(self, bits: Value) -> Value:
        fraction = bitwise_and(bits, self.one - 1)
        exponent = trunc_div(bitwise_and(bits, self.top * self.one), self.one)
        significand = fraction + ops.cast(ops.greater(exponent, 0), "int64") * self.one
        finite = ops.cast(significand, "float64") * self.step(exponent)
        special = ops.where(ops.equal(fraction, 0), np.array(np.inf), np.array(np.nan))
        size = ops.where(ops.equal(exponent, self.top), special, finite)
        sign_bit = np.array(1 << (_width(self.dtype) - 1), "uint64").view("int64")
        is_negative = ops.cast(ops.not_equal(bitwise_and(bits, sign_bit), 0), "float64")
        return ops.cast(size * (1 - 2 * is_negative), self.dtype)
