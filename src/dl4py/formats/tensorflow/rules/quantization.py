"""Rounding to the levels of a quantised type, and staying in floats.

The order of the arithmetic is TensorFlow's, since one bit can decide between two levels. Gradients
pass straight through the rounding.
"""

from collections.abc import Callable
from typing import Literal

import ml_dtypes

from dl4py import ops
from dl4py.errors import FormatError
from dl4py.formats.tensorflow import rule
from dl4py.formats.tensorflow.rules.operands import constant
from dl4py.graph import Value
from dl4py.library.integers import integer
from dl4py.ops.elementwise import floor, round_to_even
from dl4py.ops.requiring import require


def _round_half_up(x: Value) -> Value:
    return floor(x + 0.5)


_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "HALF_TO_EVEN": round_to_even,
    "HALF_UP": _round_half_up,
}


def _check_bits(count: int, least: int, most: int) -> None:
    if not least <= count <= most:
        raise FormatError(f"num_bits must be from {least} to {most}, found {count}")


def _clamped(x: Value, low: Value, high: Value) -> Value:
    """Unlike with minimum and maximum, an element at a bound keeps its whole gradient."""
    return ops.where(ops.less(x, low), low, ops.where(ops.greater(x, high), high, x))


def _fake_quant(
    x: Value, low: Value, high: Value, num_bits: int, narrow_range: bool, divides: bool
) -> Value:
    """The range is moved so that 0 is a level. The range from 0 to 0 gives zeros."""
    _check_bits(num_bits, 2, 16)
    first, last = int(narrow_range), 2**num_bits - 1
    is_unset = ops.logical_and(ops.equal(low, 0), ops.equal(high, 0))
    span = ops.where(is_unset, 1, high - low)
    step, density = span / (last - first), (last - first) / span
    zero = _round_half_up(ops.clip(first - low / step, first, last))
    bottom, top = (first - zero) * step, (last - zero) * step
    inside = _clamped(x, bottom, top)
    steps = (inside - bottom) / step if divides else (inside - bottom) * density
    levels = _round_half_up(steps - _round_half_up(-bottom * density))
    rounded = ops.where(is_unset, 0, levels * step)
    return ops.with_gradient_of(rounded, ops.where(is_unset, x, inside))


@rule(
    "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel", statistics=(1, 2), form="adjust"
)
def fake_quant(
    x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    """Only the kernel for one range divides by the step. The others multiply by its inverse."""
    return _fake_quant(x, low, high, num_bits, narrow_range, divides=not low.rank)


@rule("FakeQuantWithMinMaxArgs", form="adjust")
def fake_quant_by_attributes(
    x: Value, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    if min >= max:
        raise FormatError(f"min must be less than max, found {min} and {max}")
    low, high = constant(min, x), constant(max, x)
    return _fake_quant(x, low, high, num_bits, narrow_range, divides=False)


@rule("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4", statistics=(1, 2), form="adjust")
def quantize_and_dequantize(
    x: Value,
    low: Value,
    high: Value,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: Literal["HALF_TO_EVEN", "HALF_UP"] = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    """The finest levels around 0 that cover the range. An `axis` but -1 has a range per slice."""
    _check_bits(num_bits, 1, 61 if signed_input else 62)
    others = [i for i in range(x.rank) if axis == -1 or i != x.type.axis(axis)]
    if range_given:
        low = require(low, ops.less_equal(low, high), "input_min exceeds input_max")
        low, high = (ops.unsqueeze(b, *others) if b.rank else b for b in (low, high))
    else:
        low, high = (ops.reduce(kind, x, others, keep_dims=True) for kind in ("min", "max"))
    count = 2 ** (num_bits - signed_input)
    first, last = (int(narrow_range) - count if signed_input else 0), count - 1
    largest = float(ml_dtypes.finfo(x.dtype).max)  # type: ignore[no-untyped-call]
    from_low, from_high = (
        ops.where(ops.greater(bound * float(level), 0), float(level) / bound, largest)
        for bound, level in ((low, first), (high, last))
    )
    low_decides = ops.less(from_low, from_high)
    step = ops.where(low_decides, low / float(first), high / float(last))
    if range_given:
        bottom = ops.where(low_decides, low, step * float(first))
        x = _clamped(x, bottom, ops.where(low_decides, step * float(last), high))
    levels = _ROUNDINGS[round_mode](x * ops.minimum(from_low, from_high))
    return ops.with_gradient_of(levels * step, x)


@rule("QuantizeAndDequantize", form="adjust")
def quantize_and_dequantize_by_attributes(
    x: Value,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    input_min: float = 0.0,
    input_max: float = 0.0,
) -> Value:
    low, high = constant(input_min, x), constant(input_max, x)
    return quantize_and_dequantize(
        x, low, high, signed_input=signed_input, num_bits=num_bits, range_given=range_given
    )


@rule("QuantizeAndDequantizeV3", statistics=(1, 2), form="adjust")
def quantize_and_dequantize_by_inputs(
    x: Value,
    low: Value,
    high: Value,
    num_bits: Value,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    return quantize_and_dequantize(
        *(x, low, high),
        signed_input=signed_input,
        num_bits=integer(num_bits, "num_bits"),
        range_given=range_given,
        narrow_range=narrow_range,
        axis=axis,
    )
