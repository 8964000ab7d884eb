"""Random numbers. They are not TensorFlow's, but follow its distributions.

As there, each run draws new ones, and nodes with the same seeds draw the same. The Stateless ops
promise particular numbers, and so have no rules.
"""

from dataclasses import replace
from typing import Literal, TypeAlias

from dl4py import ops
from dl4py.formats.tensorflow import rule
from dl4py.graph import Value
from dl4py.library.attributes import Attributes
from dl4py.library.integers import as_shape
from dl4py.library.rules import random
from dl4py.library.table import Context
from dl4py.ops.elementwise import floor
from dl4py.ops.randomness import Distribution
from dl4py.ops.requiring import require

Float: TypeAlias = Literal["float16", "bfloat16", "float32", "float64"]


class _Seeds(Attributes):
    seed: int = 0
    seed2: int = 0

    def seeded(self, context: Context) -> Context:
        seeds = self.seed, self.seed2
        return replace(context, source=str(seeds)) if any(seeds) else context


@rule("RandomUniform", gives="dtype")
def uniform(context: Context, shape: Value, *, dtype: Float, seeds: _Seeds) -> Value:
    return random.random_uniform(seeds.seeded(context), shape, dtype=dtype)


def _add_normal(op_type: str, distribution: Distribution) -> None:
    @rule(op_type, gives="dtype")
    def normal(context: Context, shape: Value, *, dtype: Float, seeds: _Seeds) -> Value:
        context, wide = seeds.seeded(context), random.drawn_as(dtype)
        return ops.cast(context.random(distribution, as_shape(shape), wide), dtype)


_add_normal("RandomStandardNormal", "normal")
_add_normal("TruncatedNormal", "truncated_normal")


@rule("RandomUniformInt", gives=1)
def uniform_integers(
    context: Context, shape: Value, low: Value, high: Value, *, seeds: _Seeds
) -> Value:
    start = ops.cast(require(low, ops.less(low, high), "minval must be below maxval"), "int64")
    # Through uint64, which holds the distance between any two int64.
    span = ops.cast(ops.cast(ops.cast(high, "int64") - start, "uint64"), "float64")
    shares = seeds.seeded(context).random("uniform", as_shape(shape), "float64")
    return ops.cast(start + ops.cast(ops.cast(floor(shares * span), "uint64"), "int64"), low.dtype)


@rule("RandomGamma", gives=1)
def gamma(context: Context, shape: Value, alpha: Value, *, seeds: _Seeds) -> Value:
    return random.random_gamma(seeds.seeded(context), shape, alpha)


@rule("RandomPoisson", "RandomPoissonV2", gives="dtype")
def poisson(
    context: Context, shape: Value, rate: Value, *, dtype: str = "int64", seeds: _Seeds
) -> Value:
    context = seeds.seeded(context)
    return random.random_poisson(context, shape, ops.cast(rate, "float64"), dtype=dtype)


@rule("Multinomial", gives="output_dtype")
def multinomial(
    context: Context,
    logits: Value,
    count: Value,
    *,
    output_dtype: Literal["int32", "int64"] = "int64",
    seeds: _Seeds,
) -> Value:
    context, wide = seeds.seeded(context), ops.cast(logits, "float64")
    return random.random_multinomial(context, wide, count, axis=0, dtype=output_dtype)


@rule("RandomShuffle")
def shuffle(context: Context, x: Value, *, seeds: _Seeds) -> Value:
    if not x.rank:
        return ops.identity(x)
    order = seeds.seeded(context).random("permutation", [ops.size(x, 0)], "int64")
    return ops.gather(x, order, 0)
