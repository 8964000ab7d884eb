"""Functions of several tensors, element by element, with NumPy's broadcasting."""

from collections.abc import Callable
from functools import reduce
from itertools import starmap
from typing import TypeAlias

import numpy as np

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.formats.importing.rules import forward
from dl4py.formats.tensorflow import rule
from dl4py.graph import Shape, UnknownRank, Value
from dl4py.graph.types import clash
from dl4py.graph.usage import Form
from dl4py.library import pairwise
from dl4py.library.rules import comparisons
from dl4py.library.rules.special import polygamma
from dl4py.ops import elementwise as core
from dl4py.ops import special
from dl4py.ops.requiring import require

Function: TypeAlias = Callable[[Value, Value], Value]


def _power(x: Value, y: Value) -> Value:
    if not y.type.is_float:
        y = require(y, ops.greater_equal(y, 0), "an integer is raised to a negative power")
    return x**y


def _truncated_quotient(x: Value, y: Value) -> Value:
    return core.trunc(x / y) if x.type.is_float else core.trunc_div(x, y)


def _unless_x_is_zero(function: Function) -> Function:
    """0 where x is, whatever y is there. Such a y must not reach the gradient either."""

    def apply(x: Value, y: Value) -> Value:
        is_zero = ops.equal(x, 0)
        return ops.where(is_zero, 0, function(x, ops.where(is_zero, 1, y)))

    return apply


def _igamma(a: Value, x: Value) -> Value:
    return ops.where(ops.equal(x, 0), 0, ops.where(ops.greater(a, 0), special.igamma(a, x), np.nan))


def _igammac(a: Value, x: Value) -> Value:
    return ops.where(ops.greater(a, 0), special.igammac(a, x), np.nan)


def _zeta(s: Value, q: Value) -> Value:
    """At a pole the two sides agree only for an even power."""
    is_pole = ops.logical_and(ops.equal(q, -ops.absolute(core.floor(q))), ops.greater(s, 1))
    is_undefined = ops.logical_and(is_pole, ops.not_equal(core.floor_mod(s, 2), 0))
    return ops.where(is_undefined, np.nan, special.zeta(s, q))


def _polygamma(n: Value, x: Value) -> Value:
    is_order = ops.equal(n, ops.absolute(core.floor(n)))
    return ops.where(is_order, polygamma(ops.where(is_order, n, 0), x), np.nan)


def _shifted(shift: Function) -> Function:
    """A count is clipped to the width of the type."""

    def apply(x: Value, y: Value) -> Value:
        return shift(x, ops.minimum(ops.maximum(y, 0), np.iinfo(y.dtype).bits - 1))

    return apply


_product_unless_zero = _unless_x_is_zero(ops.mul)

_FUNCTIONS: dict[str, Function] = {
    "Add": ops.add,
    "AddV2": ops.add,
    "Sub": ops.sub,
    "Mul": ops.mul,
    "MulNoNan": lambda x, y: _product_unless_zero(y, x),
    "Div": pairwise.DIVIDE.build,
    "RealDiv": pairwise.DIVIDE.build,
    "DivNoNan": pairwise.DIVIDE_NO_NAN.build,
    "FloorDiv": pairwise.FLOOR_DIVIDE.build,
    "TruncateDiv": _truncated_quotient,
    "FloorMod": core.floor_mod,
    "Mod": core.trunc_mod,
    "TruncateMod": core.trunc_mod,
    "Pow": _power,
    "SquaredDifference": pairwise.SQUARED_DIFFERENCE.build,
    "Maximum": ops.maximum,
    "Minimum": ops.minimum,
    "Atan2": core.atan2,
    "Xdivy": _unless_x_is_zero(ops.div),
    "Xlogy": _unless_x_is_zero(lambda x, y: x * ops.log(y)),
    "Xlog1py": _unless_x_is_zero(lambda x, y: x * core.log1p(y)),
    "Igamma": _igamma,
    "Igammac": _igammac,
    "Polygamma": _polygamma,
    "Zeta": _zeta,
    "LogicalAnd": ops.logical_and,
    "LogicalOr": ops.logical_or,
    "BitwiseAnd": core.bitwise_and,
    "BitwiseOr": core.bitwise_or,
    "BitwiseXor": core.bitwise_xor,
    "LeftShift": _shifted(core.shift_left),
    "RightShift": _shifted(core.shift_right),
}
_FORMS: dict[str, Form] = {
    "Add": "add",
    "AddV2": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "RealDiv": "divide",
}
_ORDERS = {
    "Less": ops.less,
    "LessEqual": ops.less_equal,
    "Greater": ops.greater,
    "GreaterEqual": ops.greater_equal,
}


for _name, _function in _FUNCTIONS.items():
    rule(_name, form=_FORMS.get(_name))(forward(_function, "x y"))
for _name, _function in _ORDERS.items():
    rule(_name, gives="bool")(forward(_function, "x y"))


def _cannot_broadcast(x: Value, y: Value) -> bool:
    pairs = zip(reversed(x.shape), reversed(y.shape), strict=False)
    in_doubt = [(a, b) for a, b in pairs if 1 not in (a, b) and (a is None or a != b)]
    if not all(starmap(clash, in_doubt)):
        raise UnknownRank
    return bool(in_doubt)


def _equality(function: Function, if_incompatible: bool) -> Callable[..., Value]:
    def apply(x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
        if not incompatible_shape_error and _cannot_broadcast(x, y):
            return x.graph.active.constant(if_incompatible)
        return function(x, y)

    return apply


rule("Equal", gives="bool")(_equality(ops.equal, if_incompatible=False))
rule("NotEqual", gives="bool")(_equality(ops.not_equal, if_incompatible=True))


@rule("ApproximateEqual", gives="bool")
def approximate_equal(x: Value, y: Value, *, tolerance: float = 1e-5) -> Value:
    return ops.less_equal(ops.absolute(x - y), tolerance)


@rule("AddN")
def add_n(first: Value, *others: Value) -> Value:
    return reduce(ops.add, others, first)


@rule("AccumulateNV2")
def accumulate_n(first: Value, *others: Value, shape: Shape | None) -> Value:
    return add_n(first, *others)


@rule("ClipByValue")
def clip_by_value(x: Value, low: Value, high: Value) -> Value:
    return ops.maximum(ops.minimum(x, high), low)


@rule("Select", gives=1)
def select(condition: Value, x: Value, y: Value) -> Value:
    if not x.type.admits(y.shape):
        raise ShapeError(f"expected two tensors of one shape, found {x.type} and {y.type}")
    return comparisons.select(condition, x, y)


rule("Betainc")(forward(special.betainc, "a b x"))
rule("SelectV2", gives=1)(forward(ops.where, "condition x y"))
