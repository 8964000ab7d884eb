"""Ops that pass values on: in another type, quantised, checked, or just as they are."""

from typing import Any

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError
from dl4py.graph import Value
from dl4py.library import Legacy, derive_backward, distinct, named, sample, sd_method
from dl4py.library.arguments import DTypeCode
from dl4py.library.pairwise import scalar_like
from dl4py.library.windows import floats
from dl4py.ops import elementwise
from dl4py.ops.requiring import require

_X = distinct(2, 3, 5)


@named("cast", gives="dtype")
@sd_method("sd.cast(x, dtype)")
@sample(_X * 4, dtype="int32")
@sample(_X, dtype="float64")
@sample([0, 3, -1], dtype="bool")
@sample(_X > 0, dtype="float16")
def cast(x: Value, *, dtype: DTypeCode) -> Value:
    """x in another type. Floats become integers by rounding towards zero."""
    return ops.cast(x, dtype)


def _conversion(name: str, dtype: str, **options: Any) -> None:
    @named(name, gives=dtype, doc=f"x as {dtype}.")
    @sample(np.array([0.25, 1.7, 300], "float32"), reference=lambda x: x.astype(dtype), **options)
    def rule(x: Value) -> Value:
        return ops.cast(x, dtype)


_conversion("to_double", "float64")
for _dtype in "float16", "float32", "int32", "int64":
    _conversion(f"to_{_dtype}", _dtype)
for _dtype in "uint32", "uint64":
    _conversion(f"to_{_dtype}", _dtype, differs="ND4J fails; NumPy's astype gives these values.")


@named("identity", "old_assign", legacy=[Legacy("TRANSFORM_SAME", 15), Legacy("TRANSFORM_ANY", 0)])
@sd_method("sd.identity")
@sample(_X)
def identity(x: Value) -> Value:
    """x, as a new variable."""
    return ops.identity(x)


derive_backward("identity")


@named("identity_n", gives=lambda *arrays: range(len(arrays)))
@sample(_X, distinct(4))
def identity_n(first: Value, *others: Value) -> list[Value]:
    """Each of the inputs."""
    return [*map(ops.identity, (first, *others))]


@named("stop_gradient", "StopGradient")
@sd_method("sd.stop_gradient")
@sample(_X, constant=(0,))
def stop_gradient(x: Value) -> Value:
    """x, with no gradient flowing back."""
    return ops.stop_gradient(x)


@named("check_numerics")
@sample(_X, reference=lambda x: x, differs="ND4J also needs a string array, for its message.")
@sample([[1.0, np.inf]], rejected="NaN or infinity")
def check_numerics(x: Value) -> Value:
    """x, or a DataError if it holds a NaN or an infinity."""
    return require(x, elementwise.is_finite(floats(x)), "found NaN or infinity")


@named("Assert", "assert")
@sample(True)
@sample([1, 2])
@sample([True, False], rejected="the assertion fails")
def assertion(condition: Value) -> Value:
    """Zeros, or a DataError if any element of the condition is false."""
    zeros = ops.full(ops.sizes(condition), 0, like=condition)
    return require(zeros, ops.cast(condition, "bool"), "the assertion fails")


def _quantised(x: Value, low: Value, high: Value, bits: int, narrow: bool) -> Value:
    """The range is moved so that 0 is one of its levels."""
    if not 2 <= bits <= 16:
        raise ConfigurationError(f"expected 2 to 16 bits, found {bits}")
    low, high = ops.cast(low, floats(x).dtype), ops.cast(high, x.dtype)
    high = require(high, ops.less(low, high), "the range is empty")
    first, last = int(narrow), (1 << bits) - 1
    step = (high - low) / (last - first)
    zero = elementwise.floor(ops.clip(first - low / step, first, last) + 0.5)
    low, high = (first - zero) * step, (last - zero) * step
    inside = ops.minimum(ops.maximum(x, low), high)
    return elementwise.floor((inside - low) / step + 0.5) * step + low


@named("fake_quant_with_min_max_vars", "fake_quant_with_min_max_args")
@sample(_X, -0.3, 1.0)
@sample(_X, 0.2, 1.5, bits=3, narrow=True)
@sample(_X, low=-1.1, high=0.7, bits=4)
@sample(_X, low=1.0, high=1.0, rejected="the range is empty")
@sample(_X, low=0.0, high=1.0, bits=1, rejected="2 to 16 bits")
@sample(_X, rejected="two bounds")
def fake_quant(
    x: Value,
    *bounds: Value,
    low: float | None = None,
    high: float | None = None,
    bits: int = 8,
    narrow: bool = False,
) -> Value:
    """x rounded to 2^bits levels, or one fewer if `narrow`, between two inputs or arguments."""
    given = [*bounds, *(scalar_like(x, bound) for bound in (low, high) if bound is not None)]
    if len(given) != 2 or len(bounds) == 1:
        raise ConfigurationError("expected two bounds, as inputs or as arguments")
    return _quantised(x, ops.reshape(given[0], []), ops.reshape(given[1], []), bits, narrow)


@named("fake_quant_with_min_max_vars_per_channel", "fake_quant_with_min_max_args_per_channel")
@sample(_X, distinct(5, low=-1.7, high=-0.2), distinct(5, low=0.3, high=1.9))
@sample(_X, distinct(5, low=-1.7, high=-0.2), distinct(5, low=0.3, high=1.9), bits=3, narrow=True)
def fake_quant_per_channel(
    x: Value, low: Value, high: Value, *, bits: int = 8, narrow: bool = False
) -> Value:
    """x rounded to 2^bits levels, with a range for each position on the last axis."""
    channels = [ops.size(x, -1)]
    return _quantised(x, ops.reshape(low, channels), ops.reshape(high, channels), bits, narrow)
