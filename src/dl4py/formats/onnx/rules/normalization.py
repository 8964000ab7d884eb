"""Normalisations, and Dropout."""

import math
from typing import Literal, TypeAlias

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.rules.windows import AutoPadded, Flag
from dl4py.graph import Constant, Value, known_size
from dl4py.graph.usage import NORM
from dl4py.library.table import Context
from dl4py.ops.layer_norm import LayerNorm
from dl4py.ops.normalization import MovingAverage, bessels_correction
from dl4py.ops.pooling import root

Precision: TypeAlias = Literal[1, 10, 11]
PRECISIONS = {1: "float32", 10: "float16", 11: "float64"}
"""By ONNX's numbers for them."""


def _widest(*dtypes: str) -> str:
    return max(dtypes, key=lambda name: int(name[-2:]))


@rule("BatchNormalization", gives=(0, 3, 4), roles=NORM, statistics=(3, 4))
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Flag = 1,
    training_mode: Flag = 0,
    unbiased: Flag = 0,
) -> tuple[Value, ...]:
    """`unbiased` is no attribute of the standard. It gives PyTorch's running variance."""
    vectors = [scale, bias, mean, variance]
    wide = _widest(x.dtype, *(v.dtype for v in vectors))
    # A vector is one channel, and without `spatial` every cell is one.
    as_rows = not spatial or (x.type.dims is not None and x.rank == 1)
    data = ops.cast(ops.flatten(x) if as_rows else x, wide)
    vectors = [ops.cast(v if spatial else ops.reshape(v, [-1]), wide) for v in vectors]
    if training_mode:
        y, *found = ops.BatchNormTraining(epsilon).outputs(data, *vectors[:2])
        if unbiased:
            found[1] *= bessels_correction(data)
        running = [
            MovingAverage(momentum)(old, ops.cast(ops.reshape(new, ops.sizes(old)), old.dtype))
            for old, new in zip((mean, variance), found, strict=True)
        ]
    else:
        y, running = ops.BatchNorm(epsilon)(data, *vectors), []
    return ops.cast(ops.reshape(y, ops.sizes(x)) if as_rows else y, x.dtype), *running


def _with_statistics(*_: object, stash_type: int, **__: object) -> list[int | str]:
    return [0, *[PRECISIONS[stash_type]] * 2]


@rule("LayerNormalization", gives=_with_statistics, roles=NORM)
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Precision = 1,
    output_count: int = 1,
) -> tuple[Value, ...]:
    norm, stash = LayerNorm(epsilon, axis), PRECISIONS[stash_type]
    wide = ops.cast(x, _widest(x.dtype, stash))
    if wide is x and all(v.shape == x.shape[axis:] for v in (scale, bias) if v):
        y = norm(x, scale, bias)
    else:
        y = ops.cast(norm(wide, None, None), x.dtype) * scale
        y = y + bias if bias else y
    return y, *(ops.cast(v, stash) for v in (norm.statistics(wide) if output_count > 1 else ()))


@rule("RMSNormalization", gives=1, roles=NORM)
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Precision = 1
) -> Value:
    wide = ops.cast(x, _widest(x.dtype, PRECISIONS[stash_type]))
    square = ops.reduce("mean", wide * wide, range(x.type.axis(axis), x.rank), keep_dims=True)
    return ops.cast(wide * ops.rsqrt(square + epsilon), scale.dtype) * scale


@rule("InstanceNormalization", roles=NORM)
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    y = LayerNorm(epsilon, axis=2)(x, None, None)
    return y * ops.per_channel(scale, x) + ops.per_channel(bias, x)


@rule("GroupNormalization", roles=NORM)
def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Precision = 1,
    opset: int,
) -> Value:
    """The scale and the bias are for each channel, and before opset 21 for each group."""
    channels, shape = known_size(x, 1), ops.sizes(x)
    if num_groups < 1 or channels % num_groups:
        raise ShapeError(f"{channels} channels do not divide into {num_groups} groups")
    groups = ops.reshape(x, [shape[0], num_groups, channels // num_groups, *shape[2:]])
    wide = ops.cast(groups, _widest(x.dtype, PRECISIONS[stash_type]))
    y = ops.cast(LayerNorm(epsilon, axis=2)(wide, None, None), x.dtype)
    y = ops.reshape(y, shape) if opset >= 21 else y
    y = y * ops.per_channel(scale, y) + ops.per_channel(bias, y)
    return y if opset >= 21 else ops.reshape(y, shape)


@rule("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Value, *, axes: tuple[int, ...] = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    wide = ops.cast(x, _widest(x.dtype, "float32"))
    centred = wide - ops.reduce("mean", wide, axes or None, keep_dims=True)
    variance = ops.reduce("mean", centred * centred, axes or None, keep_dims=True)
    return ops.cast(centred / (root(variance, 2) + epsilon), x.dtype)


@rule("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    norm = root(ops.reduce("sum", ops.absolute(x) ** p, [axis], keep_dims=True), p)
    return x / ops.where(ops.equal(norm, 0), 1, norm)


@rule("LRN")
def local_response_normalization(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    batch, channels, *_ = shape = ops.sizes(x)
    wide = ops.cast(x, _widest(x.dtype, "float32"))
    squares = ops.reshape(wide * wide, [batch, 1, channels, math.prod(shape[2:])])
    window = AutoPadded(auto_pad="SAME_UPPER").over(squares, (size, 1))
    means = ops.avg_pool(squares, window, count_padding=True)
    return ops.cast(wide * (bias + alpha * ops.reshape(means, shape)) ** -beta, x.dtype)


@rule("Dropout", gives=lambda *_, opset, **__: [0, "bool" if opset >= 10 else 0])
def dropout(
    context: Context,
    x: Value,
    chance: Value | None = None,
    training_mode: Value | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
    opset: int,
    output_count: int = 1,
) -> tuple[Value, ...]:
    """Only `training_mode` turns it on. Masks follow the model's seed, and are new in each step."""
    mode = training_mode and training_mode.producer.op
    if not training_mode or (isinstance(mode, Constant) and not mode.array.any()):
        if output_count == 1:
            return (ops.identity(x),)
        one = context.constant(1, "bool" if opset >= 10 else x.dtype)
        return ops.identity(x), ops.expand(one, ops.sizes(x))
    given = ops.cast(chance, "float32") if chance else context.constant(ratio, "float32")
    chance = ops.where(training_mode, given, 0)
    kept = ops.greater_equal(context.random("uniform", ops.shape_of(x), "float32"), chance)
    return ops.where(kept, x / ops.cast(1 - chance, x.dtype), 0), kept
