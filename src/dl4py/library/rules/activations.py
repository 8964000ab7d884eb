"""The activation functions that have settings or change the shape, and clipping by value."""

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError
from dl4py.graph import Value
from dl4py.library import Legacy, Sample, derive_backward, distinct, named, sample, sd_method
from dl4py.library.pairwise import computed, scalar_like
from dl4py.library.windows import floats
from dl4py.ops import elementwise, formulas

_X = distinct(2, 3, 5, low=-4, high=8)
_ON_INTEGERS = "ND4J fails on integers; NumPy clips them."


def _clipped(x: Value, low: Value, high: Value | None = None) -> Value:
    """On a bound there is no gradient, as in Java."""
    x = ops.where(ops.less_equal(x, low), low, x)
    return x if high is None else ops.where(ops.greater_equal(x, high), high, x)


@named("relu", legacy=[Legacy("SCALAR", 39)])
@sd_method("nn.relu(x, cutoff=0.0)")
@sample(_X)
@sample(_X, cutoff=0.75)
@sample(np.array([-1, 2], "int32"))
def relu(x: Value, *, cutoff: float = 0.0) -> Value:
    """max(x, cutoff)."""
    return computed(_clipped, x, scalar_like(x, cutoff)) if cutoff else computed(ops.relu, x)


@named("relu6", legacy=[Legacy("SCALAR", 40)])
@sd_method("nn.relu6(x, cutoff=0.0)")
@sample(_X)
@sample(_X, cutoff=0.75)
def relu6(x: Value, *, cutoff: float = 0.0) -> Value:
    """x clipped to [cutoff, 6]."""
    if cutoff:
        return computed(_clipped, x, scalar_like(x, cutoff), scalar_like(x, 6))
    return computed(elementwise.relu6, x)


@named("lrelu", "leakyrelu", legacy=[Legacy("SCALAR", 35)])
@sd_method("nn.leaky_relu(x, alpha=0.01)")
@sample(_X)
@sample(_X, alpha=1.5)
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    """alpha · x below zero, and x elsewhere."""
    return formulas.leaky(floats(x), alpha)


@named("elu", legacy=[Legacy("SCALAR", 7)])
@sd_method("nn.elu(x, alpha=1.0)")
@sample(_X)
@sample(_X, alpha=0.75)
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    """alpha · (exp(x) − 1) below zero, and x elsewhere."""
    return formulas.elu(floats(x), alpha)


@named("thresholdedrelu")
@sample(_X)
@sample(_X, cutoff=1.5)
def thresholded_relu(x: Value, *, cutoff: float = 0.0) -> Value:
    """x above the cutoff, and 0 elsewhere."""
    return formulas.thresholded(floats(x), cutoff)


@named("crelu")
@sd_method("nn.crelu")
@sample(_X)
def concatenated_relu(x: Value) -> Value:
    """relu(x) and relu(−x), joined on the last axis."""
    return ops.relu(ops.concat([floats(x), -x], axis=-1))


@named("prelu")
@sd_method("nn.prelu(x, alpha, shared_axes=())")
@sample(_X, distinct(3, 5))
@sample(_X, distinct(3), shared_axes=(2,))
@sample(_X, distinct(1, 5), shared_axes=(1,))
@sample(_X, distinct(5), shared_axes=(0,), rejected="from 1 to 2")
@sample(_X, distinct(5), rejected="reshape")
def parametric_relu(x: Value, alpha: Value, *, shared_axes: tuple[int, ...] = ()) -> Value:
    """alpha · x below zero. alpha is shaped like one example, without the shared axes."""
    axes = range(1, x.rank)
    if not set(shared_axes) <= set(axes):
        raise ConfigurationError(f"expected axes from 1 to {x.rank - 1}, found {shared_axes}")
    shape = [1 if axis in shared_axes else ops.size(x, axis) for axis in axes]
    return formulas.leaky(floats(x), ops.reshape(ops.cast(alpha, x.dtype), shape))


@named("clipbyvalue", "ClipByValue")
@sd_method("math.clip_by_value(x, low, high)", doc="x clipped to [low, high].")
@sample(_X, low=-1.0, high=2.5)
@sample(_X, -1.0, 2.5)
@sample(
    np.array([-3, 1, 5]), low=-1, high=2, reference=lambda x: x.clip(-1, 2), differs=_ON_INTEGERS
)
@sample(
    np.array([-3, 2**40]), low=0, high=np.inf, reference=lambda x: x.clip(0), differs=_ON_INTEGERS
)
@sample(_X, low=1.0, high=0.0, rejected="low ≤ high")
@sample(_X, 1.0, rejected="two bounds")
def clip_by_value(
    x: Value, *bounds: Value, low: float | None = None, high: float | None = None
) -> Value:
    """x clipped to two bounds, which are both inputs or both arguments."""
    if len(bounds) == 2 and low is None and high is None:
        return computed(_clipped, x, *bounds)
    if bounds or low is None or high is None:
        raise ConfigurationError("expected two bounds, as inputs or as arguments")
    if low > high:
        raise ConfigurationError(f"expected low ≤ high, found {low} and {high}")
    if "int" in x.dtype:  # a bound beyond the type's range would wrap around
        low = max(low, np.iinfo(x.dtype).min)
        high = min(high, np.nextafter(np.iinfo(x.dtype).max + 1.0, 0))
    return computed(_clipped, x, scalar_like(x, low), scalar_like(x, high))


def _with_cutoff(call: Sample) -> str:
    differs = "ND4J takes the cutoff to be 0 here; central differences do not."
    return differs if call.arguments.get("cutoff") else ""


for _name in "relu", "relu6":
    derive_backward(_name, differs=_with_cutoff)
for _name in "lrelu", "elu", "thresholdedrelu", "crelu", "prelu":
    derive_backward(_name)
