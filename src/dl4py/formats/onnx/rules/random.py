"""Ops that draw random numbers. The standard fixes their distributions, but not the numbers."""

from dl4py import ops
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.element_types import dtype_of
from dl4py.graph import Value
from dl4py.library.table import Context
from dl4py.ops.randomness import Distribution
from dl4py.ops.shape import Sizes


def _seeded(context: Context, seed: float | None) -> Context:
    """A seed picks the node's stream, which still gives other numbers in each run."""
    return context if seed is None else Context(context.state, f"{context.stream} {seed}")


def _drawn(
    context: Context,
    kind: Distribution,
    shape: Sizes | Value,
    dtype: str,
    shift: float,
    scale: float,
) -> Value:
    return context.random(kind, shape, dtype) * scale + shift


@rule("RandomNormal")
def normal(
    context: Context,
    *,
    shape: tuple[int, ...],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _drawn(_seeded(context, seed), "normal", shape, dtype_of(dtype), mean, scale)


@rule("RandomNormalLike")
def normal_like(
    context: Context,
    x: Value,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    name = dtype_of(dtype) if dtype else x.dtype
    return _drawn(_seeded(context, seed), "normal", ops.shape_of(x), name, mean, scale)


@rule("RandomUniform")
def uniform(
    context: Context,
    *,
    shape: tuple[int, ...],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _drawn(_seeded(context, seed), "uniform", shape, dtype_of(dtype), low, high - low)


@rule("RandomUniformLike")
def uniform_like(
    context: Context,
    x: Value,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    name = dtype_of(dtype) if dtype else x.dtype
    return _drawn(_seeded(context, seed), "uniform", ops.shape_of(x), name, low, high - low)


@rule("Bernoulli")
def bernoulli(
    context: Context, chances: Value, *, dtype: int | None = None, seed: float | None = None
) -> Value:
    drawn = _seeded(context, seed).random("uniform", ops.shape_of(chances), "float64")
    ones = ops.less(drawn, ops.cast(chances, "float64"))
    return ops.cast(ones, dtype_of(dtype) if dtype else chances.dtype)


@rule("Multinomial")
def multinomial(
    context: Context,
    logits: Value,
    *,
    dtype: int = 6,
    sample_size: int = 1,
    seed: float | None = None,
) -> Value:
    chances = ops.softmax(ops.ensure_shape(logits, (None, None)), 1)
    shape = [ops.size(logits, 0), sample_size]
    return _seeded(context, seed).random("categorical", shape, dtype_of(dtype), chances)
