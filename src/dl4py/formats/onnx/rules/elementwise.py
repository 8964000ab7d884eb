"""Arithmetic, comparisons, logic and casts."""

from collections.abc import Callable
from functools import reduce
from typing import Literal

import ml_dtypes
import numpy as np

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.formats.importing.rules import forward
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.element_types import dtype_of
from dl4py.formats.onnx.operands import fixed_float, in_floats, scalar
from dl4py.graph import Value
from dl4py.graph.usage import Form
from dl4py.ops import elementwise as each
from dl4py.ops.bitcast import Bitcast

_SAME_NAME = """Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Expm1 Floor Log Log1p Mish Relu
Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh"""
_UNARY: dict[str, Callable[[Value], Value]] = {
    **{name: each.Unary(name.lower()) for name in _SAME_NAME.split()},
    "Abs": each.absolute,
    "BitwiseNot": each.bitwise_not,
    "Erf": lambda x: in_floats(each.erf, x),
    "Identity": ops.identity,
    "IsNaN": each.is_nan,
    "Neg": lambda x: -x,
    "Not": each.logical_not,
    "Reciprocal": lambda x: 1 / x,
    "Round": each.round_to_even,
    "Sign": lambda x: ops.where(each.is_nan(x), x, each.sign(x)),
}
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": each.add,
    "And": each.logical_and,
    "BitwiseAnd": each.bitwise_and,
    "BitwiseOr": each.bitwise_or,
    "BitwiseXor": each.bitwise_xor,
    "Div": lambda a, b: a / b if a.type.is_float else each.trunc_div(a, b),
    "Equal": each.equal,
    "Greater": each.greater,
    "GreaterOrEqual": each.greater_equal,
    "Less": each.less,
    "LessOrEqual": each.less_equal,
    "Mul": each.mul,
    "Or": each.logical_or,
    "Sub": each.sub,
    "Xor": each.logical_xor,
}
_VARIADIC: dict[str, Callable[[tuple[Value, ...]], Value]] = {
    "Max": lambda parts: reduce(each.maximum, parts),
    "Mean": lambda parts: reduce(each.add, parts) / len(parts),
    "Min": lambda parts: reduce(each.minimum, parts),
    "Sum": lambda parts: reduce(each.add, parts),
}
_FORMS: dict[str, Form] = {
    "Add": "add",
    "Div": "divide",
    "Identity": "rearrange",
    "Mul": "multiply",
    "Neg": "adjust",
    "Reciprocal": "invert",
    "Sqrt": "root",
    "Sub": "subtract",
}


def _enter_variadic(name: str, function: Callable[[tuple[Value, ...]], Value]) -> None:
    @rule(name)
    def variadic(first: Value, *others: Value) -> Value:
        return function((first, *others))


for _name, _unary in _UNARY.items():
    rule(_name, form=_FORMS.get(_name))(forward(_unary))
for _name, _binary in _BINARY.items():
    rule(_name, form=_FORMS.get(_name))(forward(_binary, "a b"))
for _name, _variadic in _VARIADIC.items():
    _enter_variadic(_name, _variadic)


@rule("Pow")
def power(base: Value, exponent: Value) -> Value:
    """The exponent may be of any type. The result has that of the base."""
    if base.dtype == exponent.dtype:
        return base * base if fixed_float(exponent) == 2 and not exponent.rank else base**exponent
    wide = "float64" if base.type.is_float or exponent.type.is_float else "int64"
    return ops.cast(ops.cast(base, wide) ** ops.cast(exponent, wide), base.dtype)


@rule("Mod")
def mod(a: Value, b: Value, *, fmod: Literal[0, 1] = 0) -> Value:
    if fmod:
        return each.trunc_mod(a, b)
    rest = each.floor_mod(a, b)
    if not a.type.is_float:
        return rest
    return ops.where(ops.equal(rest, 0), rest * rest * ops.sign(b), rest)  # a zero with b's sign


@rule("BitShift")
def bit_shift(x: Value, count: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    """A count that is negative, or as large as the type is wide, shifts every bit out."""
    last = np.iinfo(x.dtype).bits - 1
    fits = ops.logical_and(ops.greater_equal(count, 0), ops.less_equal(count, last))
    shift = each.shift_left if direction == "LEFT" else each.shift_right
    shifted = shift(x, ops.where(fits, count, last))
    return ops.where(fits, shifted, shift(shifted, 1))


@rule("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    wanted = ops.where(
        ops.less(x, 0), np.array(detect_negative != 0), np.array(detect_positive != 0)
    )
    return ops.logical_and(each.is_inf(x), wanted)


@rule("Clip")
def clip(
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Value:
    """A bound that is left out is the type's largest finite number, so infinities are clipped."""
    if x.type.is_float:
        limit = float(ml_dtypes.finfo(x.dtype).max)  # type: ignore[no-untyped-call]
        low, high = low or _bound(x, min, -limit), high or _bound(x, max, limit)
        if None not in (bounds := (fixed_float(low), fixed_float(high))):
            return ops.clip(x, *bounds)
    x = ops.maximum(x, scalar(low)) if low else x
    return ops.minimum(x, scalar(high)) if high else x


def _bound(x: Value, attribute: float | None, default: float) -> Value:
    # Some files spell out the attribute's default, which is float32's limit whatever the type.
    is_given = attribute is not None and abs(attribute) <= abs(default)
    return x.graph.active.constant(attribute if is_given else default, x.dtype)


# `saturate` and `round_mode` apply only to 8-bit floats, which the reader refuses.
@rule("Cast", form="rearrange")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return ops.cast(x, dtype_of(to))


@rule("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return ops.cast(x, like.dtype)


@rule("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    if np.dtype(dtype := dtype_of(to)).itemsize != np.dtype(x.dtype).itemsize:
        raise ShapeError(f"expected a type as wide as {x.dtype}, found {dtype}")
    return Bitcast(dtype)(x)


rule("Where")(forward(ops.where, "condition a b"))
