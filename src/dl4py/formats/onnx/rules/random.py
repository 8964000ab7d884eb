"""Ops that draw random numbers. The standard fixes their distributions, but not the numbers."""

from dl4py import ops
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.element_types import dtype_of
from dl4py.graph import Value
from dl4py.library.attributes import Attributes
from dl4py.library.table import Context
from dl4py.ops.shape import Sizes


def _seeded(context: Context, seed: float | None) -> Context:
    """A seed picks the node's stream, which still gives other numbers in each run."""
    return context if seed is None else Context(context.state, f"{context.stream} {seed}")


class _Normal(Attributes):
    mean: float = 0.0
    scale: float = 1.0
    seed: float | None = None

    def drawn(self, context: Context, shape: Sizes | Value, dtype: str) -> Value:
        return _seeded(context, self.seed).random("normal", shape, dtype) * self.scale + self.mean


class _Uniform(Attributes):
    low: float = 0.0
    high: float = 1.0
    seed: float | None = None

    def drawn(self, context: Context, shape: Sizes | Value, dtype: str) -> Value:
        unit = _seeded(context, self.seed).random("uniform", shape, dtype)
        return unit * (self.high - self.low) + self.low


@rule("RandomNormal")
def normal(context: Context, *, shape: tuple[int, ...], dtype: int = 1, law: _Normal) -> Value:
    return law.drawn(context, shape, dtype_of(dtype))


@rule("RandomNormalLike")
def normal_like(context: Context, x: Value, *, dtype: int | None = None, law: _Normal) -> Value:
    return law.drawn(context, ops.shape_of(x), dtype_of(dtype) if dtype else x.dtype)


@rule("RandomUniform")
def uniform(context: Context, *, shape: tuple[int, ...], dtype: int = 1, law: _Uniform) -> Value:
    return law.drawn(context, shape, dtype_of(dtype))


@rule("RandomUniformLike")
def uniform_like(context: Context, x: Value, *, dtype: int | None = None, law: _Uniform) -> Value:
    return law.drawn(context, ops.shape_of(x), dtype_of(dtype) if dtype else x.dtype)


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
