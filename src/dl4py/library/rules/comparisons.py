"""Comparisons and logic on two arrays of one type, and the choice between two arrays."""

from collections.abc import Callable

import numpy as np

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.graph import Value
from dl4py.library import Legacy, distinct, named, pairwise, sample, sd_method
from dl4py.library.pairwise import Pairwise, scalar_like
from dl4py.ops import elementwise

_TIED = np.array([[0, 1, 2], [2, 0, -1]], "float32"), np.array([0, 2, 1], "float32")
_TRUTHS = np.array([[True], [False]]), np.array([True, False, True])


def _comparison(names: str, function: Pairwise, *numbers: int, sd: str) -> None:
    @sd_method(sd, paired=True)
    @sample(distinct(2, 1, 5), distinct(3, 1))
    @sample(*_TIED)
    @sample(*(abs(x).astype("uint16") for x in _TIED))
    @sample([1.0], [1], rejected="element types differ")
    def rule(x: Value, y: Value) -> Value:
        return function(x, y)

    rule.__doc__ = f"{function.text}."
    named(*names.split(), legacy=[Legacy("PAIRWISE_BOOL", n) for n in numbers], gives="bool")(rule)


def _of_scalars(name: str, function: Pairwise) -> None:
    @named(name, gives="bool", doc=f"{function.text}, for arrays of one element.")
    @sample(1.0, 2.0)
    @sample([2], [2])
    @sample([1.0, 2.0], [1.0, 3.0], rejected="reshape")
    def rule(x: Value, y: Value) -> Value:
        return function(ops.reshape(x, []), ops.reshape(y, []))


_comparison("equals equal", pairwise.EQUAL, 0, sd="sd.eq")
_comparison("not_equals not_equal", pairwise.NOT_EQUAL, 6, 10, sd="sd.neq")
_comparison("greater", pairwise.GREATER, 1, sd="sd.gt")
_comparison("greater_equal", pairwise.GREATER_EQUAL, 4, sd="sd.gte")
_comparison("less", pairwise.LESS, 2, sd="sd.lt")
_comparison("less_equal", pairwise.LESS_EQUAL, 11, sd="sd.lte")
_of_scalars("eq_scalar", pairwise.EQUAL)
_of_scalars("neq_scalar", pairwise.NOT_EQUAL)
_of_scalars("gt_scalar", pairwise.GREATER)
_of_scalars("gte_scalar", pairwise.GREATER_EQUAL)
_of_scalars("lt_scalar", pairwise.LESS)
_of_scalars("lte_scalar", pairwise.LESS_EQUAL)


@named("eps", origin="legacy", legacy=[Legacy("PAIRWISE_BOOL", 3)], gives="bool")
@sample(
    [1.0, 1.0, 2.0],
    [1 + 1e-13, 1 + 1e-7, 0],
    reference=lambda *_: [np.arange(3) < 1],
    constant=(0, 1),
)
def nearly_equal(x: Value, y: Value) -> Value:
    """Whether x and y are within 10⁻¹² of each other."""
    return pairwise.NEARLY_EQUAL(x, y)


def _logic(word: str, function: Pairwise, on_bits: Callable[..., Value], number: int) -> None:
    @sample(*_TRUTHS)
    @sample(*_TIED)
    def boolean(x: Value, y: Value) -> Value:
        working = "bool" if x.dtype == "bool" else "int32"
        return ops.cast(on_bits(ops.cast(x, working), ops.cast(y, working)), x.dtype)

    @sample(*_TRUTHS, reference=function.reference)
    @sample(*_TIED, false=2.0, reference=lambda x, y: function.reference(x != 2, y != 2))
    def legacy(x: Value, y: Value, *, false: float = 0.0) -> Value:
        if x.dtype == y.dtype == "bool" and not false:
            return on_bits(x, y)
        return on_bits(*(pairwise.NOT_EQUAL(z, scalar_like(z, false)) for z in (x, y)))

    boolean.__doc__ = f"x {word} y. Numbers are cut to integers and combined bit by bit."
    legacy.__doc__ = f"x {word} y, where every number but `false` is true."
    named(f"boolean_{word}")(boolean)
    named(word, origin="legacy", legacy=[Legacy("PAIRWISE_BOOL", number)], gives="bool")(legacy)


_logic("and", pairwise.AND, elementwise.bitwise_and, 7)
_logic("or", pairwise.OR, elementwise.bitwise_or, 8)
_logic("xor", pairwise.XOR, elementwise.bitwise_xor, 9)


@named("boolean_not", "bool_not", legacy=[Legacy("TRANSFORM_BOOL", 7)])
@sample(distinct(2, 3) > 0)
@sample(distinct(2, 3), rejected="expected bool")
def boolean_not(x: Value) -> Value:
    """Not x."""
    if x.dtype != "bool":
        raise ShapeError(f"expected bool, found {x.dtype}")
    return ops.logical_not(x)


@named("select", gives=1)
@sd_method("sd.where", paired=True)
@sample(distinct(2, 3) > 0, distinct(2, 3, low=1), distinct(2, 3, high=0))
@sample(distinct(3) > 0, distinct(3, 2, 5, low=1), distinct(3, 2, 5, high=0))
@sample(distinct(2), distinct(2), distinct(2), rejected="must be bool")
def select(condition: Value, x: Value, y: Value) -> Value:
    """x where the condition holds and y elsewhere. A vector of conditions picks whole rows."""
    if condition.rank == 1:
        condition = ops.unsqueeze(condition, *range(1, max(x.rank, y.rank)))
    return ops.where(condition, x, y)
