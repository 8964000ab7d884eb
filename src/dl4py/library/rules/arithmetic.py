"""Arithmetic on two arrays, with NumPy's broadcasting. The result has the type of the first."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dl4py.graph import Value
from dl4py.library import (
    Legacy,
    Sample,
    derive_backward,
    distinct,
    named,
    pairwise,
    sample,
    sd_method,
)
from dl4py.library.pairwise import Pairwise, computed, scalar_like

_BROADCASTING = distinct(2, 1, 5, low=-5, high=7), distinct(3, 1)
_INTEGERS = np.array([7, -7, 7, -7, 6], "int32"), np.array([2, 2, -2, -2, -3], "int32")
_UNSIGNED = np.array([4_000_000_000, 9], "uint32"), np.array([3, 2], "uint32")
_ON_FLOATS = sample(*_BROADCASTING)
_ON_INTEGERS = sample(*_INTEGERS)
_USUAL = _ON_FLOATS, _ON_INTEGERS


def _enter(
    names: str,
    function: Pairwise,
    number: int | None,
    *samples: Callable[[Any], Any],
    also: str = "",
    is_legacy: bool = False,
    sd: str = "",
) -> None:
    """`also` is a second family in which Java has it under that number."""

    def rule(x: Value, y: Value) -> Value:
        return function(x, y)

    rule.__doc__ = f"{function.text}."
    for attach in reversed(samples or [sample(*_BROADCASTING, reference=function.reference)]):
        attach(rule)
    sd_method(*sd.split(), paired=True)(rule)
    legacy = [] if number is None else [Legacy(x, number) for x in (also, "PAIRWISE") if x]
    named(*names.split(), legacy=legacy, origin="legacy" if is_legacy else "libnd4j")(rule)


def _enter_extreme(names: str, function: Pairwise, number: int, sd: str) -> None:
    nans = np.array([np.nan, 1], "float32"), np.array([1, np.nan], "float32")
    differs = "ND4J drops a NaN in x and keeps one in y; NumPy keeps both."
    tied = sample([1.0, 2.0, 3.0], [1.0, 4.0, 0.0])
    apart = sample(distinct(2, 3), distinct(3, 2, high=3).T)
    with_nans = sample(*nans, reference=function.reference, differs=differs)
    _enter(names, function, number, *_USUAL, apart, tied, with_nans, sd=sd)


def _with_fractions(function: Pairwise) -> Callable[[Any], Any]:
    differs = "ND4J cuts both floats to integers first, and dies if that makes a 0; NumPy does not."
    return sample(*_BROADCASTING, reference=function.reference, differs=differs)


_enter(
    "add",
    pairwise.ADD,
    0,
    *_USUAL,
    sample(*_UNSIGNED),
    sample(np.array([2**63 + 5], "uint64"), np.array([3], "uint64")),
    sample(distinct(2, 3).astype("float32"), np.array([1, 2, 3])),
    sample(_INTEGERS[0], np.float32(2.5)),
    sample(distinct(2, 3), distinct(3, 2), rejected="do not broadcast"),
    sd="math.add",
)
_enter("subtract sub Sub", pairwise.SUBTRACT, 6, *_USUAL, sd="math.sub")
_enter("reversesubtract rsub RSub", pairwise.REVERSE_SUBTRACT, 5, *_USUAL, sd="math.rsub")
_enter("multiply mul Mul", pairwise.MULTIPLY, 3, *_USUAL, sd="math.mul")
_enter(
    "divide div Div",
    pairwise.DIVIDE,
    2,
    *_USUAL,
    sample(*_UNSIGNED),
    sample([1], [0], rejected="divided by zero"),
    sample(np.uint64(4), np.uint64(2), rejected="does not take uint64"),
    sd="math.div",
)
_enter("reversedivide rdiv RDiv", pairwise.REVERSE_DIVIDE, 11, *_USUAL, sd="math.rdiv")
_enter(
    "realdiv RealDiv",
    pairwise.REAL_DIVIDE,
    None,
    _ON_FLOATS,
    sample(*_INTEGERS, rejected="expected floats"),
)
_enter(
    "divide_no_nan",
    pairwise.DIVIDE_NO_NAN,
    None,
    *_USUAL,
    sample([1.0, 0.0, 3.0], [0.0, 0.0, 2.0], constant=(1,)),
)
_enter(
    "floordiv",
    pairwise.FLOOR_DIVIDE,
    18,
    _ON_FLOATS,
    sample(*map(abs, _INTEGERS)),
    sample(
        *_INTEGERS,
        reference=np.floor_divide,
        differs="ND4J rounds negative quotients of integers up; NumPy rounds them down.",
    ),
    sd="math.floor_div",
)
_enter(
    "truncatediv",
    pairwise.TRUNCATE_DIVIDE,
    17,
    _with_fractions(pairwise.TRUNCATE_DIVIDE),
    _ON_INTEGERS,
    sd="math.truncate_div",
)
_enter("floormod", pairwise.FLOOR_MOD, 19, *_USUAL, sd="math.floor_mod")
_enter("mod", pairwise.MOD, 23, *_USUAL, sd="math.mod")
_enter("reversemod", pairwise.REVERSE_MOD, 21, _with_fractions(pairwise.REVERSE_MOD), _ON_INTEGERS)
_enter(
    "squaredsubtract squareddifference",
    pairwise.SQUARED_DIFFERENCE,
    20,
    *_USUAL,
    sd="math.squared_difference",
)
_enter(
    "Pow pow_pairwise",
    pairwise.POWER,
    4,
    sample(distinct(2, 1, 5, low=0.1), distinct(3, 1)),
    _ON_INTEGERS,
    also="TRANSFORM_ANY",
    sd="math.pow",
)
_enter_extreme("maximum max_pairwise", pairwise.MAXIMUM, 7, sd="sd.maximum math.max")
_enter_extreme("minimum min_pairwise", pairwise.MINIMUM, 8, sd="sd.minimum math.min")
_enter("tf_atan2", pairwise.ATAN2, None, *_USUAL)
_enter("assign set copy", pairwise.COPY, 1, *_USUAL, sd="sd.assign")

# Java files these under the family of the class that they inherit from.
_enter("fmod", pairwise.FMOD, 15, is_legacy=True)
_enter("remainder", pairwise.REMAINDER, 14, also="TRANSFORM_ANY", is_legacy=True)
_enter("amax_pairwise", pairwise.ABS_MAXIMUM, 34, also="TRANSFORM_SAME", is_legacy=True)
_enter("amin_pairwise", pairwise.ABS_MINIMUM, 35, also="TRANSFORM_SAME", is_legacy=True)


@named("axpy")
@sample(distinct(2, 3), distinct(2, 3, low=1), alpha=3.0)
def axpy(x: Value, y: Value, *, alpha: float = 1.0) -> Value:
    """x + alpha · y. In BLAS it is x that is scaled."""
    return computed(lambda x, y: x + scalar_like(x, alpha) * y, x, y)


def _extreme_differs(call: Sample) -> str:
    if call.inputs[0].shape != call.inputs[1].shape:
        return "ND4J's gradient for y is wrong where it broadcasts; central differences show it."
    differs = "At a tie ND4J gives each input the whole gradient; central differences give half."
    return differs if np.equal(*call.inputs).any() else ""


for _name in "add", "subtract", "reversesubtract", "multiply", "squaredsubtract", "Pow", "assign":
    derive_backward(_name)
for _name in "divide", "reversedivide", "realdiv", "floordiv":
    derive_backward(_name)
for _name in "maximum", "minimum":
    derive_backward(_name, differs=_extreme_differs)
for _name in "mod", "reversemod":
    derive_backward(_name, differs="ND4J gives zeros; central differences do not.")
derive_backward(
    "floormod",
    differs="ND4J takes x modulo y for the derivative by y; central differences give −⌊x / y⌋.",
)
