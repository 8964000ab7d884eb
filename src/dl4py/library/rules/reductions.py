"""Sums, extremes, norms and counts over some axes, or over all if none is named."""

import math
from functools import partial
from typing import Any

import numpy as np
import scipy

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.graph import Type, Value, known
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.gradients import derive_reduction_backward
from dl4py.library.reducing import OldFlag, Over, as_float, float_type, magnitude, reduction, root
from dl4py.ops.record import Array

_NOT_FINITE = np.array([[[1, np.nan], [np.inf, 2]]], "float32")
_SOME_ZEROS = distinct(2, 3, 5).round().astype("int32")

# Java's families, by the type of the result.
_same_type = partial(reduction, "REDUCE_SAME")
_to_float = partial(reduction, "REDUCE_FLOAT", gives=float_type)
_to_count = partial(reduction, "REDUCE_LONG", gives="int64", x=_SOME_ZEROS)
_to_bool = partial(reduction, "REDUCE_BOOL", gives="bool")
_entropy = partial(_to_float, x=distinct(2, 3, 5, low=0.01, high=0.99))


@_same_type(0, "reduce_sum", sd="sd.sum", operand="x: Summed")
def reduce_sum(x: Value, over: Over) -> Value:
    """The sum."""
    return over("sum", x)


@_same_type(1, "reduce_max", sd="sd.max")
def reduce_max(x: Value, over: Over) -> Value:
    """The largest element. Among equals, the first gets the gradient."""
    return over("first_max", x)


@_same_type(2, "reduce_min", sd="sd.min")
def reduce_min(x: Value, over: Over) -> Value:
    """The smallest element. Among equals, the first gets the gradient."""
    return over("first_min", x)


@_same_type(3, "reduce_prod", sd="sd.prod")
def reduce_prod(x: Value, over: Over) -> Value:
    """The product."""
    return over("prod", x)


@_to_float(0, "reduce_mean", sd="sd.mean")
def reduce_mean(x: Value, over: Over) -> Value:
    """The mean. That of integers is a float32."""
    return over("mean", as_float(x))


@_to_float(2, "reduce_norm1", sd="sd.norm1")
def norm1(x: Value, over: Over) -> Value:
    """Σ |x|."""
    return over("sum", ops.absolute(as_float(x)))


@_to_float(3, "reduce_norm2", sd="sd.norm2")
def norm2(x: Value, over: Over) -> Value:
    """√Σ x². Where that is 0, so is the gradient."""
    return root(squared_norm(x, over))


@_to_float(4, "reduce_norm_max", "reduce_normmax", sd="sd.norm_max")
def norm_max(x: Value, over: Over) -> Value:
    """The largest |x|, as a float."""
    return amax(as_float(x), over)


@_to_float(7, "reduce_sqnorm", sd="sd.squared_norm")
def squared_norm(x: Value, over: Over) -> Value:
    """Σ x²."""
    x = as_float(x)
    return over("sum", x * x)


@_same_type(4, "asum", reference=lambda x, **k: abs(x).sum(**k), sd="math.asum")
def asum(x: Value, over: Over) -> Value:
    """Σ |x|, in the type of x."""
    return over("sum", magnitude(x))


@_same_type(5, "amax", reference=lambda x, **k: abs(x).max(**k), sd="math.amax")
def amax(x: Value, over: Over) -> Value:
    """The largest |x|, in the type of x."""
    return reduce_max(magnitude(x), over)


@_same_type(6, "amin", reference=lambda x, **k: abs(x).min(**k), sd="math.amin")
def amin(x: Value, over: Over) -> Value:
    """The smallest |x|."""
    return reduce_min(magnitude(x), over)


@_to_float(1, "amean", reference=lambda x, **k: abs(x).mean(**k), sd="math.amean")
def amean(x: Value, over: Over) -> Value:
    """The mean of |x|."""
    return reduce_mean(magnitude(x), over)


def _nats(x: Array, **axes: Any) -> Any:
    return scipy.special.entr(x).sum(**axes)


@_entropy(8, "entropy", reference=_nats, sd="math.entropy")
def entropy(x: Value, over: Over) -> Value:
    """−Σ x · ln x. As in ND4J, a 0 among the elements gives NaN."""
    x = as_float(x)
    return -over("sum", x * ops.log(x))


@_entropy(9, "logentropy", reference=lambda x, **k: np.log(_nats(x, **k)), sd="math.log_entropy")
def log_entropy(x: Value, over: Over) -> Value:
    """The natural logarithm of `entropy`."""
    return ops.log(entropy(x, over))


@_entropy(
    10,
    "shannonentropy",
    reference=lambda x, **k: _nats(x, **k) / np.log(2),
    sd="math.shannon_entropy",
)
def shannon_entropy(x: Value, over: Over) -> Value:
    """`entropy` in bits."""
    return entropy(x, over) / math.log(2)


def count(mask: Value, over: Over) -> Value:
    return over("sum", ops.cast(mask, "int64"))


@_to_count(0, "countNonZero", reference=lambda x, **k: (x != 0).sum(**k), sd="math.count_non_zero")
def count_non_zero(x: Value, over: Over) -> Value:
    """How many elements are not 0."""
    return count(ops.cast(x, "bool"), over)


@_to_count(1, "countZero", reference=lambda x, **k: (x == 0).sum(**k), sd="math.count_zero")
def count_zero(x: Value, over: Over) -> Value:
    """How many elements are 0."""
    return count(ops.logical_not(ops.cast(x, "bool")), over)


@_to_bool(0, "any", reference=np.any, x=_SOME_ZEROS > 1, sd="sd.any")
def reduce_any(x: Value, over: Over) -> Value:
    """Whether any element is true."""
    return ops.greater(count_non_zero(x, over), 0)


@_to_bool(1, "all", reference=np.all, x=_SOME_ZEROS < 2, sd="sd.all")
def reduce_all(x: Value, over: Over) -> Value:
    """Whether all elements are true."""
    return ops.equal(count_zero(x, over), 0)


@_to_bool(4, "hasnan", reference=lambda x, **k: np.isnan(x).any(**k), x=_NOT_FINITE)
def has_nan(x: Value, over: Over) -> Value:
    """Whether any element is NaN."""
    return reduce_any(ops.not_equal(x, x), over)


@_to_bool(5, "hasinf", reference=lambda x, **k: np.isinf(x).any(**k), x=-_NOT_FINITE)
def has_inf(x: Value, over: Over) -> Value:
    """Whether any element is infinite."""
    return reduce_any(ops.equal(ops.absolute(as_float(x)), math.inf), over)


@named("reduce_logsumexp", gives=float_type)
@sd_method("math.log_sum_exp(x, axis: Axes = None, *, keep_dims=False)")
@sample(distinct(2, 3, 5) + 800)
@sample(distinct(2, 3, 5), axis=(0, 2), keep_dims=True)
@sample(distinct(2, 3, 5), np.array([1], "int32"))
def log_sum_exp(
    x: Value, axes: Value | None = None, *, axis: tuple[int, ...] = (), keep_dims: OldFlag = False
) -> Value:
    """ln Σ exp x, without overflow."""
    return Over.of(x, axis, keep_dims, axes)("logsumexp", as_float(x))


@named("evaluate_reduction_shape", gives="int64", data_decides_sizes=True)
@sample([2, 3, 5], [0, -1])
@sample([2, 3, 5], [1], keep_dims=True)
@sample([2, 3], [1], at_least_matrix=True)
@sample([2, 3], [0], at_least_matrix=True)
def reduction_shape(
    shape: Value, axes: Value, *, keep_dims: bool = False, at_least_matrix: bool = False
) -> Value:
    """The shape that a reduction leaves of another."""
    if shape.rank != 1 or "int" not in shape.dtype:
        raise ShapeError(f"a shape must be a vector of integers, found {shape.type}")
    sizes = known(shape).tolist()
    array = Type("array", tuple(sizes))
    reduced = {array.axis(axis) for axis in known(axes).ravel().tolist()} or range(array.rank)
    left = [1 if i in reduced else n for i, n in enumerate(sizes) if keep_dims or i not in reduced]
    if at_least_matrix and not keep_dims:
        ones = [1] * (2 - len(left))
        left = ones + left if 0 in reduced else left + ones
    return shape.graph.active.constant(left, "int64")


@named("is_numeric_tensor", gives="bool")
@sd_method("sd.is_numeric_tensor")
@sample(_SOME_ZEROS)
@sample(_SOME_ZEROS > 0)
def is_numeric(x: Value) -> Value:
    """Whether the elements are numbers, which booleans are not."""
    return x.graph.active.constant(x.dtype != "bool")


for _kind in "sum", "mean", "max", "min", "prod", "norm1", "norm2", "norm_max", "sqnorm":
    derive_reduction_backward(f"reduce_{_kind}")
