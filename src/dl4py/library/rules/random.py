"""Random ops, which sample a distribution. dl4py's numbers are not ND4J's, but follow its laws.

A `seed` other than 0 gives the same numbers in every run.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value
from dl4py.library import Legacy, named, sample, sd_method
from dl4py.library.arguments import DType, DTypeCode
from dl4py.library.attributes import Attributes
from dl4py.library.integers import as_shape, checked_sizes, either, integer
from dl4py.library.rules.shapes import IGNORES_TYPE
from dl4py.library.samples import F
from dl4py.library.table import Context
from dl4py.ops.elementwise import floor, log1p
from dl4py.ops.record import Array

_SHAPE = 40, 50


def follows(law: str, *parameters: Any) -> Callable[[Array], bool]:
    """Kolmogorov's test of the elements, against one of SciPy's distributions."""

    def holds(drawn: Array) -> bool:
        values, counts = np.unique(drawn, return_counts=True)
        expected = getattr(scipy.stats, law)(*parameters).cdf(values)
        distance = np.abs(counts.cumsum() / drawn.size - expected).max()
        return bool(scipy.stats.kstwo(drawn.size).sf(distance) > 1e-3)

    return holds


def check_within(what: str, value: float, low: float, high: float = math.inf) -> None:
    if not low <= value <= high:
        raise ConfigurationError(f"{what} must be in [{low}, {high}], found {value}")


def one_seed(seeds: Sequence[int]) -> int:
    """TensorFlow's ops have two."""
    return hash(tuple(seeds)) if any(seeds) else 0


def drawn_as(dtype: str) -> str:
    """The type to compute in: 16-bit floats have too few values between 0 and 1."""
    return "float32" if dtype in ("float16", "bfloat16", "float32") else "float64"


def _legacy(name: str, number: int) -> Callable[[F], F]:
    """Java keeps the shape and type of these in a node's properties, not among its arguments."""
    return named(name, legacy=[Legacy("RANDOM", number)], origin="legacy", gives="dtype")


@named("randomuniform", "random_uniform", gives="dtype")
@sample(_SHAPE, low=1, high=3, holds=follows("uniform", 1, 2))
@sample(_SHAPE, -1.0, 3.0, dtype="float64", seed=5, holds=follows("uniform", -1, 4))
@sample(_SHAPE, low=1, high=4, dtype="int32", holds=follows("randint", 1, 4))
@sample(_SHAPE, low=3, high=1, rejected="high must be in [3.0, inf]")
def random_uniform(
    context: Context,
    shape: Value,
    least: Value | None = None,
    limit: Value | None = None,
    *,
    dtype: DTypeCode = "float32",
    seed: int = 0,
    low: float = 0.0,
    high: float = 1.0,
) -> Value:
    """Uniform in [low, high). Inputs for the bounds override the arguments."""
    check_within("high", high, low)
    wide = drawn_as(dtype)
    given = least or context.constant(low), limit or context.constant(high)
    start, stop = (ops.cast(x, wide) for x in given)
    drawn = context.random("uniform", as_shape(shape), wide, seed=seed) * (stop - start) + start
    if dtype in ("float16", "bfloat16"):  # rounding to the nearest could reach the limit
        last = np.nextafter(np.array(high, dtype), np.array(low, dtype))
        drawn = drawn if limit else ops.clip(drawn, high=float(last))
    return ops.cast(drawn if "float" in dtype else floor(drawn), dtype)


@named("random_normal", "randomnormal", gives="dtype")
@sample(_SHAPE, mean=1, stddev=3, holds=follows("norm", 1, 3))
def random_normal(
    context: Context, shape: Value, *, mean: float, stddev: float, dtype: DType = "float32"
) -> Value:
    """Normally distributed."""
    drawn = context.random("normal", as_shape(shape), drawn_as(dtype))
    return ops.cast(drawn * stddev + mean, dtype)


@named("random_bernoulli", gives="dtype")
@sample(_SHAPE, p=0.3, holds=follows("bernoulli", 0.3))
@sample(_SHAPE, p=1.5, rejected="p must be in [0, 1]")
def random_bernoulli(
    context: Context, shape: Value, *, p: float, dtype: DType = "float32"
) -> Value:
    """Ones with the chance p, and otherwise zeros."""
    check_within("p", p, 0, 1)
    return ops.cast(ops.less(context.random("uniform", as_shape(shape), drawn_as(dtype)), p), dtype)


@named("random_exponential", gives="dtype")
@sample(_SHAPE, rate=2, sizes=_SHAPE, holds=follows("expon", 0, 0.5))
@sample(_SHAPE, rate=1, dtype="float64", holds=follows("expon"), differs=IGNORES_TYPE)
@sample(_SHAPE, rate=0, rejected="must be positive")
def random_exponential(
    context: Context,
    shape: Value,
    *,
    rate: float,
    sizes: tuple[int, ...] = (),
    dtype: DType = "float32",
) -> Value:
    """Exponentially distributed, with the mean 1 / rate. Java repeats the shape as arguments."""
    if not rate > 0:
        raise ConfigurationError(f"the rate must be positive, found {rate}")
    if sizes:
        either(shape, sizes, "the shape")
    uniform = context.random("uniform", as_shape(shape), drawn_as(dtype))
    return ops.cast(log1p(-uniform) / -rate, dtype)


def _for_each(shape: Value, parameter: Value) -> tuple[Value, Value]:
    """The shape with the parameter's axes after it, and the parameter in a type to compute in."""
    if not parameter.type.is_float:
        raise ShapeError(f"the parameters must be floats, found {parameter.dtype}")
    whole = ops.concat([as_shape(shape), ops.shape_of(parameter)], 0)
    return whole, ops.cast(parameter, drawn_as(parameter.dtype))


@named("random_gamma", gives=1)
@sample(_SHAPE, [2.0, 2.0], constant=(1,), holds=follows("gamma", 2))
@sample(_SHAPE, [0.5], [4.0, 4.0], seeds=3, constant=(1,), holds=follows("gamma", 0.5, 0, 0.25))
@sample(_SHAPE, [-1.0], rejected="not negative")
def random_gamma(
    context: Context,
    shape: Value,
    alpha: Value,
    beta: Value | None = None,
    *,
    seeds: tuple[int, ...] = (),
) -> Value:
    """Gamma distributed, with the mean alpha / beta. The parameters' axes follow the shape."""
    whole, k = _for_each(shape, ops.expand(alpha, ops.sizes(beta)) if beta else alpha)
    drawn = context.random("gamma", whole, alpha.dtype, k, seed=one_seed(seeds))
    return drawn / ops.cast(beta, alpha.dtype) if beta else drawn


@named("random_poisson", gives=lambda shape, rate, seeds, dtype: dtype or 1)
@sample(_SHAPE, [3.0, 3.0], constant=(1,), holds=follows("poisson", 3))
@sample(_SHAPE, np.array([0.5], "float32"), seeds=7, holds=follows("poisson", 0.5))
def random_poisson(
    context: Context,
    shape: Value,
    rate: Value,
    *,
    seeds: tuple[int, ...] = (),
    dtype: DType | None = None,
) -> Value:
    """Poisson distributed. The axes of the rates follow the shape."""
    whole, mean = _for_each(shape, rate)
    return context.random("poisson", whole, dtype or rate.dtype, mean, seed=one_seed(seeds))


_LOGITS = np.log([[0.5, 1, 0.5]] * 2)
_BY_SOFTMAX: dict[str, Any] = {
    "constant": (0,),
    "holds": follows("binom", 2, 0.5),
    "differs": "ND4J's frequencies are not the softmax of the logits, and change when a constant "
    "is added to them all. dl4py's follow the softmax, as TensorFlow's do.",
}


@named("random_multinomial", gives=lambda *_, axis, code, dtype: dtype or code)
@sample(_LOGITS, np.int32(900), axis=0, **_BY_SOFTMAX)
@sample(_LOGITS.T, np.int32(900), code="int32", **_BY_SOFTMAX)
@sample(_LOGITS[0], np.int32(9), rejected="a matrix of logits")
def random_multinomial(
    context: Context,
    logits: Value,
    count: Value,
    *,
    axis: int = -1,
    code: DTypeCode = "int64",
    dtype: DType | None = None,
) -> Value:
    """Classes drawn by a matrix of logits, a number of times for each example along `axis`."""
    if logits.rank != 2 or not logits.type.is_float:
        raise ShapeError(f"expected a matrix of logits, found {logits.type}")
    chances = ops.softmax(ops.move_axis(logits, axis, 0), 1)
    shape = [ops.size(chances, 0), *checked_sizes([integer(count, "the count")])]
    return ops.move_axis(context.random("categorical", shape, dtype or code, chances), 0, axis)


class _Output(Attributes):
    shape: tuple[int, ...]
    dtype: DType = "float32"

    def sizes(self, context: Context) -> Value:
        return context.constant(checked_sizes(self.shape), "int64")


@_legacy("distribution_uniform", 0)
@sample(low=-1, high=3, shape=_SHAPE, dtype="float64", holds=follows("uniform", -1, 4))
def uniform(context: Context, *, low: float, high: float, out: _Output) -> Value:
    """Uniform in [low, high)."""
    return random_uniform(context, out.sizes(context), dtype=out.dtype, low=low, high=high)


@_legacy("distribution_gaussian", 6)
@sample(mean=1, stddev=3, shape=_SHAPE, holds=follows("norm", 1, 3))
def gaussian(context: Context, *, mean: float, stddev: float, out: _Output) -> Value:
    """Normally distributed."""
    return random_normal(context, out.sizes(context), mean=mean, stddev=stddev, dtype=out.dtype)


@_legacy("distribution_bernoulli", 7)
@sample(p=0.3, shape=_SHAPE, dtype="int32", holds=follows("bernoulli", 0.3))
def bernoulli(context: Context, *, p: float, out: _Output) -> Value:
    """Ones with the chance p, and otherwise zeros."""
    return random_bernoulli(context, out.sizes(context), p=p, dtype=out.dtype)


@_legacy("distribution_binomial", 8)
@sd_method("random.binomial(shape, trials: int, p=0.5, dtype='float32')")
@sample(trials=10, p=0.3, shape=_SHAPE, holds=follows("binom", 10, 0.3))
@sample(trials=2.5, p=0.3, shape=_SHAPE, rejected="whole number")
def binomial(context: Context, *, trials: float, p: float, out: _Output) -> Value:
    """The number of successes in some trials, each with the chance p."""
    check_within("p", p, 0, 1)
    if trials < 0 or trials % 1:
        raise ConfigurationError(f"trials must be a whole number, found {trials}")
    parameters = (context.constant(x, "float64") for x in (trials, p))
    return context.random("binomial", out.sizes(context), out.dtype, *parameters)


@_legacy("distribution_lognormal", 10)
@sd_method("random.log_normal(shape, mean=0.0, stddev=1.0, dtype='float32')")
@sample(mean=1, stddev=0.5, shape=_SHAPE, holds=follows("lognorm", 0.5, 0, math.e))
def log_normal(context: Context, *, mean: float, stddev: float, out: _Output) -> Value:
    """Numbers whose logarithm is normal, with this mean and standard deviation."""
    sizes, wide = out.sizes(context), drawn_as(out.dtype)
    normal = random_normal(context, sizes, mean=mean, stddev=stddev, dtype=wide)
    return ops.cast(ops.exp(normal), out.dtype)


@_legacy("distribution_truncated", 11)
@sd_method("random.normal_truncated(shape, mean=0.0, stddev=1.0, dtype='float32')")
@sample(
    mean=1,
    stddev=3,
    shape=_SHAPE,
    holds=follows("truncnorm", -2, 2, 1, 3),
    differs="About one draw in forty is the mean itself, which SciPy's truncnorm rules out.",
)
def truncated_normal(context: Context, *, mean: float, stddev: float, out: _Output) -> Value:
    """Normally distributed, but within two standard deviations of the mean."""
    drawn = context.random("truncated_normal", out.sizes(context), drawn_as(out.dtype))
    return ops.cast(drawn * stddev + mean, out.dtype)
