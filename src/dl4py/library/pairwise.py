"""Functions of two elements, which ND4J offers on two arrays, with a scalar and along axes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dl4py import ops
from dl4py.errors import UnsupportedError
from dl4py.graph import Value
from dl4py.graph.types import same_dtype
from dl4py.library.windows import floats
from dl4py.ops import elementwise

_WITHOUT_ARITHMETIC = ("bool", "uint16", "uint32", "uint64")  # PyTorch only stores these


def computed(function: Callable[..., Value], *operands: Value, any_sign: bool = False) -> Value:
    """`function` in the type of the first operand, to which ND4J casts the others.

    With `any_sign`, it gives the same bits for signed as for unsigned integers.
    """
    dtype = operands[0].dtype
    alike = [ops.cast(x, dtype) for x in operands]
    if dtype not in _WITHOUT_ARITHMETIC:
        return function(*alike)
    if dtype == "uint64" and not any_sign:
        raise UnsupportedError("this op does not take uint64. Cast to int64 first")
    result = function(*(ops.cast(x, "int64") for x in alike))
    return result if result.dtype == "bool" else ops.cast(result, dtype)


def scalar_like(x: Value, number: float) -> Value:
    """As in ND4J, a fraction is cut off beside integers."""
    return ops.cast(x.graph.active.constant(number, "float64"), x.dtype)


@dataclass(frozen=True)
class Pairwise:
    text: str
    build: Callable[[Value, Value], Value]
    reference: Callable[..., Any]
    any_sign: bool = False
    gives: str | int = 0

    def __call__(self, x: Value, y: Value) -> Value:
        if self.gives == "bool":
            same_dtype(x.type, y.type)
        return computed(self.build, x, y, any_sign=self.any_sign)

    def reversed(self, text: str) -> "Pairwise":
        build, reference = self.build, self.reference
        return replace(
            self, text=text, build=lambda x, y: build(y, x), reference=lambda x, y: reference(y, x)
        )


def _divide(x: Value, y: Value) -> Value:
    return x / y if x.type.is_float else elementwise.trunc_div(x, y)


def _floor_divide(x: Value, y: Value) -> Value:
    # The rounded quotient is floored, as in TensorFlow: 1 // 0.1 is 10, where Python has 9.
    return elementwise.floor(x / y) if x.type.is_float else elementwise.floor_div(x, y)


def _mod(x: Value, y: Value) -> Value:
    return x - _floor_divide(x, y) * y if x.type.is_float else elementwise.trunc_mod(x, y)


def _in_floats(function: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def build(x: Value, y: Value) -> Value:
        dtype = x.dtype if x.type.is_float else "float64"
        return ops.cast(function(ops.cast(x, dtype), ops.cast(y, dtype)), x.dtype)

    return build


def _divide_no_nan(x: Value, y: Value) -> Value:
    is_zero = ops.equal(y, 0)
    return ops.where(is_zero, 0, _divide(x, ops.where(is_zero, 1, y)))


def _squared_difference(x: Value, y: Value) -> Value:
    difference = x - y
    return difference * difference


def _copy(x: Value, y: Value) -> Value:
    return ops.where(np.array(True), y, x)


def _comparison(text: str, build: Any, reference: Any, any_sign: bool = False) -> Pairwise:
    return Pairwise(text, build, reference, any_sign, "bool")


def _logical(word: str, build: Any, reference: Any) -> Pairwise:
    def on_numbers(x: Value, y: Value) -> Any:
        return build(ops.cast(x, "bool"), ops.cast(y, "bool"))

    return _comparison(f"x {word} y, where all but 0 is true", on_numbers, reference, any_sign=True)


ADD = Pairwise("x + y", ops.add, np.add, any_sign=True)
SUBTRACT = Pairwise("x − y", ops.sub, np.subtract, any_sign=True)
MULTIPLY = Pairwise("x · y", ops.mul, np.multiply, any_sign=True)
DIVIDE = Pairwise("x / y, rounded towards zero for integers", _divide, np.divide)
REVERSE_SUBTRACT = SUBTRACT.reversed("y − x")
REVERSE_DIVIDE = DIVIDE.reversed("y / x, rounded towards zero for integers")
REAL_DIVIDE = Pairwise("x / y, for floats", lambda x, y: floats(x) / y, np.divide)
DIVIDE_NO_NAN = Pairwise(
    "x / y, or 0 where y is 0", _divide_no_nan, lambda x, y: x / np.where(y == 0, np.inf, y)
)
FLOOR_DIVIDE = Pairwise("x / y, rounded down", _floor_divide, np.floor_divide)
TRUNCATE_DIVIDE = Pairwise(
    "x / y, rounded towards zero", elementwise.trunc_div, lambda x, y: np.trunc(x / y)
)
FLOOR_MOD = Pairwise("x modulo y, with the sign of y", elementwise.floor_mod, np.mod)
FMOD = Pairwise("x modulo y, with the sign of x", elementwise.trunc_mod, np.fmod)
MOD = Pairwise("x modulo y, with the sign of y for floats and of x for integers", _mod, np.mod)
REVERSE_MOD = FMOD.reversed("y modulo x, with the sign of y")
REMAINDER = Pairwise(
    "x minus the nearest multiple of y",
    _in_floats(lambda x, y: x - elementwise.round_to_even(x / y) * y),
    lambda x, y: x - np.rint(x / y) * y,
)
POWER = Pairwise("x to the power of y", ops.power, np.power)
SQUARED_DIFFERENCE = Pairwise("(x − y)²", _squared_difference, lambda x, y: (x - y) ** 2, True)
ATAN2 = Pairwise("The angle whose tangent is x / y", _in_floats(elementwise.atan2), np.arctan2)
COPY = Pairwise("y, in x's type and broadcast with x", _copy, lambda x, y: 0 * x + y, True)
MAXIMUM = Pairwise("The larger of x and y", ops.maximum, np.maximum)
MINIMUM = Pairwise("The smaller of x and y", ops.minimum, np.minimum)
ABS_MAXIMUM = Pairwise(
    "Whichever of x and y is farther from 0",
    lambda x, y: ops.where(ops.greater(ops.absolute(x), ops.absolute(y)), x, y),
    lambda x, y: np.where(abs(x) > abs(y), x, y),
)
ABS_MINIMUM = Pairwise(
    "Whichever of x and y is nearer to 0",
    lambda x, y: ops.where(ops.less(ops.absolute(x), ops.absolute(y)), x, y),
    lambda x, y: np.where(abs(x) < abs(y), x, y),
)

EQUAL = _comparison("x = y", ops.equal, np.equal, any_sign=True)
NOT_EQUAL = _comparison("x ≠ y", ops.not_equal, np.not_equal, any_sign=True)
LESS = _comparison("x < y", ops.less, np.less)
LESS_EQUAL = _comparison("x ≤ y", ops.less_equal, np.less_equal)
GREATER = _comparison("x > y", ops.greater, np.greater)
GREATER_EQUAL = _comparison("x ≥ y", ops.greater_equal, np.greater_equal)
NEARLY_EQUAL = _comparison(
    "Whether x and y are within 10⁻¹² of each other",
    lambda x, y: ops.less_equal(ops.absolute(x - y), scalar_like(x, 1e-12)),
    lambda x, y: abs(x - y) <= 1e-12,
)
AND = _logical("and", ops.logical_and, np.logical_and)
OR = _logical("or", ops.logical_or, np.logical_or)
XOR = _logical("xor", elementwise.logical_xor, np.logical_xor)
