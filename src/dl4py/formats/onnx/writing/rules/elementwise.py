"""Functions of each element alone."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from dl4py.errors import UnsupportedError
from dl4py.formats.onnx.element_types import CODES
from dl4py.formats.onnx.writing.native import native
from dl4py.formats.onnx.writing.table import exports
from dl4py.graph import Value
from dl4py.ops import elementwise as ew
from dl4py.ops.elementwise import Binary, Cast, Clip, Unary, Where, cast, where
from dl4py.ops.formulas import SPELLED_OUT

_SAME = "abs exp log sqrt tanh relu sigmoid softplus softsign elu selu erf sin cos tan asin acos"
_SAME += " atan sinh cosh asinh acosh atanh add sub mul div"
_NATIVE = {
    **{name: name.title() for name in _SAME.split()},
    **{f"logical_{name}": name.title() for name in ("not", "and", "or", "xor")},
    **{f"bitwise_{name}": f"Bitwise{name.title()}" for name in ("not", "and", "or", "xor")},
    "floor": "Floor",
    "ceil": "Ceil",
    "round_to_even": "Round",
    "pow": "Pow",
    "maximum": "Max",
    "minimum": "Min",
}
_TESTS = {
    "is_nan": "IsNaN",
    "is_inf": "IsInf",
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}
_WHOLE_ALREADY = ("floor", "ceil", "round_to_even", "trunc")
_ON_BOOLS = {"add": "or", "maximum": "or", "mul": "and", "minimum": "and"}
# Chebyshev's fit of log(erfc(x) / t) + x² in t = 1 / (1 + x / 2), from Numerical Recipes.
_ERFC_FIT = (0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807, -0.18628806)
_ERFC_FIT += (0.09678418, 0.37409196, 1.00002368, -1.26551223)  # type: ignore[assignment]


@exports(Unary, Binary)
def _function(op: Unary | Binary, *inputs: Value) -> Value:
    name, x = op.name, inputs[0]
    if name in _WHOLE_ALREADY and not x.type.is_float:
        return x
    if name.startswith("logical_"):
        inputs = tuple(cast(y, "bool") for y in inputs)
        return cast(native(_NATIVE[name], *inputs), x.dtype)
    if x.dtype == "bool" and (name in _ON_BOOLS or name.startswith("bitwise_")):
        return native(_ON_BOOLS.get(name, name.removeprefix("bitwise_")).title(), *inputs)
    if x.dtype == "uint64" and name in ("maximum", "minimum"):
        return where((ew.greater if name == "maximum" else ew.less)(*inputs), *inputs)
    if name in _TESTS:
        return native(_TESTS[name], *inputs, dtype="bool")
    if name in _NATIVE:
        return native(_NATIVE[name], *inputs)
    if name not in _COMPOSED:
        raise UnsupportedError("ONNX has no such function")
    if x.dtype in ("float16", "bfloat16") and name not in ("is_finite", "not_equal"):
        return cast(op(*(cast(y, "float32") for y in inputs)), x.dtype)  # rounded only once
    return _COMPOSED[name](*inputs)


def _log1p(x: Value) -> Value:
    """Kahan's form, which cancels the rounding of 1 + x."""
    rounded = x + 1
    return where(ew.equal(rounded, 1), x, ew.log(rounded) * _ratio(x, rounded - 1))


def _ratio(a: Value, b: Value) -> Value:
    return where(ew.equal(a, b), 1, a / b)  # also where both are infinite


def _expm1(x: Value) -> Value:
    half = ew.tanh(x / 2)
    return where(ew.less(ew.absolute(x), 0.5), 2 * half / (1 - half), ew.exp(x) - 1)


def _erfc(x: Value) -> Value:
    """1 - erf(x) loses the tail, where a fit keeps seven digits."""
    t = 1 / (1 + x / 2)
    series = t * _ERFC_FIT[0]
    for coefficient in _ERFC_FIT[1:-1]:
        series = t * (series + coefficient)
    return where(ew.greater(x, 1), t * ew.exp(series + _ERFC_FIT[-1] - x * x), 1 - ew.erf(x))


def _is_negative(x: Value) -> Value:
    return ew.logical_or(ew.less(x, 0), ew.less(1 / x, 0))  # the second finds -0


def _atan2(y: Value, x: Value) -> Value:
    diagonal = ew.equal(ew.absolute(y), ew.absolute(x))
    slope = where(diagonal, ew.absolute(ew.sign(y)), ew.absolute(y / x))
    angle = where(_is_negative(x), math.pi - ew.atan(slope), ew.atan(slope))
    return where(_is_negative(y), -angle, angle)


def _trunc_mod(a: Value, b: Value) -> Value:
    if a.type.is_float:
        return native("Mod", a, b, fmod=1)
    return a - ew.trunc_div(a, b) * b  # Mod would go through floats


def _signs_differ(remainder: Value, b: Value) -> Value:
    opposite = ew.logical_xor(ew.less(remainder, 0), ew.less(b, 0))
    return ew.logical_and(ew.not_equal(remainder, 0), opposite)


def _floor_mod(a: Value, b: Value) -> Value:
    if not a.type.is_float:
        return native("Mod", a, b)
    remainder = ew.trunc_mod(a, b)
    return where(_signs_differ(remainder, b), remainder + b, remainder)


def _floor_div(a: Value, b: Value) -> Value:
    remainder = ew.trunc_mod(a, b)
    one_less = cast(_signs_differ(remainder, b), a.dtype)
    if not a.type.is_float:
        return ew.trunc_div(a, b) - one_less
    return where(ew.equal(b, 0), a / b, ew.round_to_even((a - remainder) / b) - one_less)


def _shift(direction: str, x: Value, count: Value) -> Value:
    """ONNX shifts only unsigned numbers. A count outside the type's width shifts all bits out."""
    distance = cast(count, "uint64")

    def shifted(bits: Value) -> Value:
        moved = native("BitShift", cast(bits, "uint64"), distance, direction=direction)
        is_within = ew.less(distance, np.iinfo(x.dtype).bits)
        return cast(moved, x.dtype) * cast(is_within, x.dtype)

    if direction == "LEFT" or x.dtype.startswith("u"):
        return shifted(x)
    sign_bits = -cast(ew.less(x, 0), x.dtype)
    return ew.bitwise_xor(shifted(ew.bitwise_xor(x, sign_bits)), sign_bits)


_COMPOSED: dict[str, Callable[..., Value]] = {
    **SPELLED_OUT,
    "sign": lambda x: cast(ew.greater(x, 0), x.dtype) - cast(ew.less(x, 0), x.dtype),
    "rsqrt": lambda x: native("Reciprocal", ew.sqrt(x)),
    "swish": lambda x: x * ew.sigmoid(x),
    "relu6": Clip(0, 6),
    "mish": lambda x: x * ew.tanh(ew.softplus(x)),
    "log_sigmoid": lambda x: -ew.softplus(-x),
    "log1p": _log1p,
    "expm1": _expm1,
    "erfc": _erfc,
    "trunc": lambda x: where(ew.less(x, 0), ew.ceil(x), ew.floor(x)),
    "is_finite": lambda x: ew.logical_not(ew.logical_or(ew.is_nan(x), ew.is_inf(x))),
    "not_equal": lambda a, b: ew.logical_not(ew.equal(a, b)),
    "floor_div": _floor_div,
    "floor_mod": _floor_mod,
    "trunc_div": lambda a, b: ew.trunc(a / b) if a.type.is_float else native("Div", a, b),
    "trunc_mod": _trunc_mod,
    "atan2": _atan2,
    "shift_left": partial(_shift, "LEFT"),
    "shift_right": partial(_shift, "RIGHT"),
}


@exports(Where)
def _where(op: Where, condition: Value, a: Value, b: Value) -> Value:
    return native("Where", condition, a, b, dtype=a.dtype)


@exports(Clip)
def _clip(op: Clip, x: Value) -> Value:
    bounds = [op.low, op.high]
    if x.type.is_float:  # a bound that is left out would be the largest finite number
        bounds = [-math.inf if op.low is None else op.low, math.inf if op.high is None else op.high]
    return native("Clip", x, *(None if y is None else np.array(y).astype(x.dtype) for y in bounds))


@exports(Cast)
def _cast(op: Cast, x: Value) -> Value:
    return x if x.dtype == op.dtype else native("Cast", x, dtype=op.dtype, to=CODES[op.dtype])
