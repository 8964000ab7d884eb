"""Variances, moments and percentiles."""

import math
from typing import Annotated

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError, UnsupportedError
from dl4py.graph import Value, known, known_size
from dl4py.library import Legacy, derive_backward, distinct, named, sample, sd_method
from dl4py.library.gradients import derive_reduction_backward
from dl4py.library.reducing import (
    OldFlag,
    Over,
    as_float,
    check_same_shape,
    either,
    float_type,
    quotient,
    root,
)
from dl4py.ops.searching import sort

_X = distinct(2, 3, 5)
_AXIS_1 = np.array([1], "int32")


def _centred(x: Value, over: Over) -> Value:
    return x - over.kept("mean", x)


def _enter_spread(
    name: str, java_name: str, number: int, take_root: bool, summary: str, sd: str
) -> None:
    @sd_method(f"{sd}(x, axis: Axes = None, *, bias_corrected=True, keep_dims=False)")
    @sample(_X)
    @sample(_X, axis=(0, -1), keep_dims=True, bias_corrected=True)
    @sample(_X, _AXIS_1, old_keep_dims=False, old_bias_corrected=True)
    def rule(
        x: Value,
        axes: Value | None = None,
        *,
        axis: tuple[int, ...] = (),
        keep_dims: bool | None = None,
        bias_corrected: bool | None = None,
        old_keep_dims: OldFlag | None = None,
        old_bias_corrected: OldFlag | None = None,
    ) -> Value:
        over = Over.of(x, axis, either(keep_dims, old_keep_dims), axes)
        centred = _centred(as_float(x), over)
        variance = over("mean", centred * centred)
        if bias_corrected if keep_dims is not None else either(bias_corrected, old_bias_corrected):
            count = over.count(x)
            variance *= ops.cast(count / ops.maximum(count - 1, 1), variance.dtype)
        return root(variance) if take_root else variance

    rule.__doc__ = f"{summary} Bias correction divides by n − 1, and gives 0 if n is 1."
    named(name, java_name, legacy=[Legacy("SUMMARYSTATS", number)], gives=float_type)(rule)
    derive_reduction_backward(name)


_enter_spread("reduce_variance", "var", 0, False, "The variance.", sd="sd.variance")
_enter_spread("reduce_stdev", "std", 1, True, "The standard deviation.", sd="sd.std")


@named("moments", gives=float_type)
@sd_method("math.moments(x, axis: Axes = None, *, keep_dims=False)")
@sample(_X)
@sample(_X, axis=(0, 2), keep_dims=True)
@sample(_X, _AXIS_1)
def moments(
    x: Value, axes: Value | None = None, *, axis: tuple[int, ...] = (), keep_dims: bool = False
) -> tuple[Value, Value]:
    """The mean, and the variance without bias correction."""
    x, over = as_float(x), Over.of(x, axis, keep_dims, axes)
    centred = _centred(x, over)
    return over("mean", x), over("mean", centred * centred)


@named("sufficient_statistics", gives=float_type)
@sample(_X, np.array([0, 2]))
@sample(_X, _AXIS_1, 0.0, constant=(2,))
@sample(_X, _AXIS_1, 0.5, rejected="Subtract it from x")
def sufficient_statistics(
    x: Value, axes: Value, shift: Value | None = None
) -> tuple[Value, Value, Value]:
    """The count, the sum and the sum of squares, for `normalize_moments`."""
    if shift is not None and known(shift).any():
        raise UnsupportedError("ND4J ignores a shift that TensorFlow applies. Subtract it from x")
    x, over = as_float(x), Over.of(x, (), axes=axes)
    return ops.cast(over.count(x), x.dtype), over("sum", x), over("sum", x * x)


@named("normalize_moments", gives=lambda count, sums, squares, **_: float_type(sums))
@sd_method("math.normalize_moments")
@sample(4.0, distinct(2, 3), distinct(2, 3, low=3, high=9), shift=1.5)
def normalize_moments(
    count: Value, sums: Value, squares: Value, *, shift: float = 0.0
) -> tuple[Value, Value]:
    """The mean and the variance, from sums of x − shift and of its squares."""
    check_same_shape(sums=sums, squares=squares)
    count = ops.cast(ops.reshape(count, []), float_type(sums))
    mean = as_float(sums) / count
    return mean + shift, as_float(squares) / count - mean * mean


@named("standardize", gives=float_type)
@sd_method("math.standardize(x, axis: Axes = None)")
@sample(_X, axis=(0, 2))
@sample(_X, _AXIS_1)
@sample(np.ones((2, 3)), axis=(1,), constant=(0,))
def standardize(x: Value, axes: Value | None = None, *, axis: tuple[int, ...] = ()) -> Value:
    """(x − mean) / standard deviation, without bias correction; 0 where all elements are equal."""
    over = Over.of(x, axis, True, axes)
    centred = _centred(as_float(x), over)
    return quotient(centred, root(over("mean", centred * centred)))


derive_backward("standardize")


@named("percentile")
@sample(_X, q=50)
@sample(_X, axis=(0, 2), q=30, interpolation=0, keep_dims=True)
@sample(np.arange(11, dtype="int32"), q=70, interpolation=0)
@sample(np.arange(11, dtype="int32"), q=30, interpolation=1)
@sample(_X, axis=(2,), q=30, interpolation=1)
@sample(_X, q=101, rejected="from 0 to 100")
def percentile(
    x: Value,
    *,
    axis: tuple[int, ...] = (),
    q: float,
    interpolation: Annotated[int, "t"] = 2,
    keep_dims: OldFlag = False,
) -> Value:
    """The element at the q-th percentile.

    Between two, `interpolation` picks the lower (0), the higher (1) or the nearer (2), which on a
    tie is the lower.
    """
    if not 0 <= q <= 100 or interpolation not in (0, 1, 2):
        raise ConfigurationError(
            f"expected q from 0 to 100 and an interpolation of 0, 1 or 2, found {q} and "
            f"{interpolation}"
        )
    over = Over.of(x, axis, keep_dims)
    if not (count := math.prod(known_size(x, i) for i in over.listed(x))):
        raise ShapeError("an empty axis has no percentile")
    # In float32, since ND4J's rounding decides which side a whole position falls on.
    place = float(np.float32(count - 1) * np.float32(1 - q / 100))
    from_top = (math.ceil(place), math.floor(place), math.floor(place + 0.5))[interpolation]
    ordered, _ = sort(over.merged(x), descending=True)
    return over.restored(ops.gather(ordered, min(from_top, count - 1), axis=-1), x)


@named("zero_fraction", gives="float64")
@sd_method("math.zero_fraction")
@sample(_X.round().astype("float32"))
@sample(_X.round().astype("int32"))
def zero_fraction(x: Value) -> Value:
    """The share of the elements that are 0, as a float64."""
    return ops.reduce("mean", ops.cast(ops.logical_not(ops.cast(x, "bool")), "float64"))
