"""Batch normalisation along axis 1, and the arithmetic of layer norm and local response norm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from dl4py.graph import Trait, Type, Value
from dl4py.graph.macro import known_size
from dl4py.graph.types import broadcast, same_dtype, unify
from dl4py.graph.usage import NORM, Usage
from dl4py.ops.elementwise import cast, equal, floor_div, maximum, rsqrt, where
from dl4py.ops.indexing import gather, pad, slice_axis
from dl4py.ops.passthrough import stop_gradient
from dl4py.ops.record import Array, Composite, Sample, Samples, distinct
from dl4py.ops.reduction import reduce
from dl4py.ops.shape import per_channel, shape_of
from dl4py.ops.window import channels_last


def standardize(x: Value, axis: int | Sequence[int]) -> Value:
    """(x − mean)/std along `axis`, with no epsilon. Equal values give 0, and pass no gradient."""
    axes = [axis] if isinstance(axis, int) else axis
    centered = x - reduce("mean", x, axes, keep_dims=True)
    variance = reduce("mean", centered * centered, axes, keep_dims=True)
    constant = equal(variance, 0)
    return centered * where(constant, 0, rsqrt(where(constant, 1, variance)))


def local_response_norm(x: Value, reach: int, k: float, alpha: float, beta: float) -> Value:
    """x / (k + alpha·Σx²)^beta, summed over the channel and `reach` on either side of it."""
    channels = known_size(x, 1)
    reach = max(min(reach, channels - 1), 0)
    squares = pad(x * x, [(reach, reach), *[(0, 0)] * (x.rank - 2)])
    first, *rest = (slice_axis(squares, 1, i, i + channels) for i in range(2 * reach + 1))
    return x * (k + alpha * sum(rest, first)) ** -beta


def bessels_correction(x: Value) -> Value:
    """n / (n − 1), for the n values of each channel."""
    sizes = shape_of(x)
    count = cast(floor_div(reduce("prod", sizes), gather(sizes, 1, axis=0)), "float64")
    return cast(count / maximum(count - 1, 1), x.dtype)


def _checked(x: Type, *vectors: Type) -> Type:
    same_dtype(x, *vectors)
    channels = x.shape[x.axis(1)]
    for vector in vectors:
        channels = unify(channels, vector.shape[0], "the channels of input and parameters")
    return x.with_shape(x.shape[0], channels, *x.shape[2:])


class BatchNorm(Composite):
    """gamma·(x − mean)/√(variance + eps) + beta, for given statistics."""

    eps: float
    usage = Usage(roles=NORM, statistics=(3, 4), channels=1)
    traits = Trait.CAPTURABLE | Trait.BFLOAT16_SAFE | Trait.WIDE_PARAMETERS
    batch_inputs = (0,)

    def infer(self, x: Type, gamma: Type, beta: Type, mean: Type, variance: Type) -> Type:
        return _checked(x, gamma, beta, mean, variance)

    def run(self, x: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        if mean.requires_grad or variance.requires_grad:  # torch's kernel has no such gradient
            shape = (-1,) + (1,) * (x.ndim - 2)
            scale = gamma * torch.rsqrt(variance + self.eps)
            return ((x - mean.view(shape)) * scale.view(shape) + beta.view(shape)).to(x.dtype)
        return _batch_norm(channels_last(x), (gamma, beta, mean, variance), self.eps)

    def decompose(self, x: Value, gamma: Value, beta: Value, mean: Value, variance: Value) -> Value:
        scale = gamma * rsqrt(variance + self.eps)
        return (x - per_channel(mean, x)) * per_channel(scale, x) + per_channel(beta, x)

    def reference(self, x: Array, gamma: Array, beta: Array, mean: Array, variance: Array) -> Any:
        y = gamma * (np.moveaxis(x, 1, -1) - mean) / np.sqrt(variance + self.eps) + beta
        return np.moveaxis(y, -1, 1)

    @classmethod
    def samples(cls) -> Samples:
        vectors = distinct(3), distinct(3) + 1, -distinct(3), distinct(3, low=0.1)
        yield Sample(cls(1e-3), distinct(2, 3, 4, 5), *vectors)
        yield Sample(cls(1e-3), distinct(2, 3), *vectors)
        yield Sample(cls(1e-3), distinct(3, 2), *vectors, rejected="2 and 3")


def _batch_norm(x: Tensor, vectors: Sequence[Tensor], eps: float, by_batch: bool = False) -> Tensor:
    # PyTorch's backward pass ignores their strides, and reads past the end of an expanded one.
    gamma, beta, mean, variance = (vector.contiguous() for vector in vectors)
    return torch.batch_norm(x, gamma, beta, mean, variance, by_batch, float(by_batch), eps, True)


def _by_batch(x: Tensor, gamma: Tensor, beta: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    # At momentum 1 the kernel leaves this batch's statistics in the running ones.
    mean, unbiased = torch.zeros_like(gamma), torch.zeros_like(gamma)
    y = _batch_norm(x, (gamma, beta, mean, unbiased), eps, by_batch=True)
    count = x.numel() // x.shape[1]
    return y, mean, unbiased * (1 - 1 / count) if count > 1 else torch.zeros_like(mean)


class BatchNormTraining(Composite):
    """Normalises by the batch's own mean and biased variance, and gives those too, detached."""

    eps: float

    traits = Trait.CAPTURABLE | Trait.BFLOAT16_SAFE | Trait.WIDE_PARAMETERS

    def infer(self, x: Type, gamma: Type, beta: Type) -> tuple[Type, Type, Type]:
        return _checked(x, gamma, beta), gamma, gamma

    def infer_unranked(self, *types: Type) -> tuple[Type, Type, Type]:
        return types[0], types[1], types[1]

    def run(self, x: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return _by_batch(channels_last(x), gamma, beta, self.eps)

    def decompose(self, x: Value, gamma: Value, beta: Value) -> tuple[Value, Value, Value]:
        axes = (0, *range(2, x.rank))
        mean = reduce("mean", x, axes)
        variance = reduce("mean", (x - per_channel(mean, x)) ** 2, axes)
        y = BatchNorm(self.eps).decompose(x, gamma, beta, mean, variance)
        return y, stop_gradient(mean), stop_gradient(variance)

    def reference(self, x: Array, gamma: Array, beta: Array) -> tuple[Array, Array, Array]:
        rows = np.moveaxis(x, 1, -1).reshape(-1, x.shape[1])
        mean, variance = rows.mean(0), scipy.stats.moment(rows, 2)
        return BatchNorm(self.eps).reference(x, gamma, beta, mean, variance), mean, variance

    @classmethod
    def samples(cls) -> Samples:
        for shape in (2, 3, 4, 5), (4, 3), (1, 3):
            yield Sample(cls(1e-3), distinct(*shape) + 5, distinct(3), distinct(3) + 1)


class MovingAverage(Composite):
    """decay·running + (1 − decay)·latest"""

    decay: float

    traits = Trait.CAPTURABLE

    def infer(self, running: Type, latest: Type) -> Type:
        return Type(same_dtype(running, latest), broadcast(running.shape, latest.shape))

    def run(self, running: Tensor, latest: Tensor) -> Tensor:
        return running.lerp(latest, 1 - self.decay)

    def decompose(self, running: Value, latest: Value) -> Value:
        return running * self.decay + latest * (1 - self.decay)

    def reference(self, running: Array, latest: Array) -> Any:
        return np.average([running, latest], 0, [self.decay, 1 - self.decay])

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(0.9), distinct(3), distinct(3) + 1)
