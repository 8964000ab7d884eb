"""Ops that combine the elements along some axes."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from dl4py import ops
from dl4py.formats.tensorflow import rule
from dl4py.formats.tensorflow.rules.operands import DType, constant, extremes
from dl4py.graph import Op, Value
from dl4py.library.indices import entries
from dl4py.library.integers import distinct_axes, integer, integers
from dl4py.library.reducing import Over
from dl4py.library.rules.cumulative import running
from dl4py.library.rules.shapes import element_count
from dl4py.ops import elementwise
from dl4py.ops.reduction import ArgMax, Cumulative, CumulativeLogSumExp

Reduction: TypeAlias = Callable[[Value, Over], Value]


def _extreme(kind: str, x: Value, over: Over) -> Value:
    """That of no elements is the other end of the type's range."""
    for axis in over.listed(x):
        if not isinstance(size := x.shape[axis], int) or size == 0:
            sizes = [1 if i == axis else n for i, n in enumerate(ops.sizes(x))]
            x = ops.concat([x, ops.full(sizes, extremes(x)[kind == "min"], x)], axis)
    return over(kind, x)


def _mean(x: Value, over: Over) -> Value:
    if x.type.is_float:
        return over("mean", x)
    count = ops.maximum(ops.cast(over.count(x), "int64"), 1)
    return ops.cast(elementwise.trunc_div(over("sum", ops.cast(x, "int64")), count), x.dtype)


def _prod(x: Value, over: Over) -> Value:
    if x.type.values and over == Over((0,)):  # of a shape, which should stay known
        return ops.cast(constant(1, x, "int64") * element_count(entries(x, "sizes")), x.dtype)
    return over("prod", x)


def _euclidean_norm(x: Value, over: Over) -> Value:
    squares = ops.cast(x, "float64" if x.dtype == "float64" or "int" in x.dtype else "float32") ** 2
    return ops.cast(ops.sqrt(over("sum", squares)), x.dtype)


def _reduction(function: Reduction) -> Callable[..., Value]:
    def apply(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        listed = distinct_axes(x, integers(axes, "the axes"))
        return function(x, Over(tuple(sorted(listed)), keep_dims))

    return apply


_REDUCTIONS: dict[str, Reduction] = {
    "Sum": lambda x, over: over("sum", x),
    "Prod": _prod,
    "Mean": _mean,
    "Max": partial(_extreme, "max"),
    "Min": partial(_extreme, "min"),
    "Any": partial(_extreme, "max"),
    "All": partial(_extreme, "min"),
    "EuclideanNorm": _euclidean_norm,
}
for _name, _function in _REDUCTIONS.items():
    rule(_name)(_reduction(_function))


def _position(smallest: bool) -> Callable[..., Value]:
    def apply(x: Value, axis: Value, *, output_type: DType = "int64") -> Value:
        if x.type.is_float:  # NaN never wins
            x = ops.where(elementwise.is_nan(x), extremes(x)[smallest], x)
        return ops.cast(ArgMax(integer(axis, "the axis"), smallest)(x), output_type)

    return apply


rule("ArgMax", gives="output_type")(_position(smallest=False))
rule("ArgMin", gives="output_type")(_position(smallest=True))


def _running(scan: Callable[[int], Op], start: float) -> Callable[..., Value]:
    def apply(x: Value, along: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
        axis = x.type.axis(integer(along, "the axis"))
        return running(scan(axis), x, axis, start, exclusive, reverse)

    return apply


rule("Cumsum")(_running(Cumulative, 0))
rule("Cumprod")(_running(partial(Cumulative, product=True), 1))
rule("CumulativeLogsumexp")(_running(CumulativeLogSumExp, -math.inf))
