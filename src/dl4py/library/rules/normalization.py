"""Batch, layer and local response normalisation."""

import math
from collections.abc import Sequence
from typing import Literal

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value, known_size
from dl4py.graph.types import format_shape
from dl4py.library import derive_backward, distinct, named, sample, sd_method
from dl4py.library.arguments import Flag
from dl4py.library.attributes import Attributes
from dl4py.library.rules.dense import along_channels
from dl4py.library.windows import channels_first, floats, laid_out
from dl4py.ops.control import backward
from dl4py.ops.normalization import local_response_norm, standardize
from dl4py.ops.record import Array

_IMAGES = distinct(2, 3, 4, 5)


def _parameters(*shape: int) -> list[Array]:
    """A mean, a variance, a gain and a bias."""
    return [distinct(*shape), distinct(*shape, low=0.5), distinct(*shape) + 3, -distinct(*shape)]


class _BatchNorm(Attributes):
    has_gamma: Flag = True
    has_beta: Flag = True
    axis: tuple[int, ...] = ()
    epsilon: float = 1e-5

    def channel_axes(self, x: Value) -> list[int]:
        return sorted({x.type.axis(each) for each in self.axis or [-1]})


def _aligned(parameter: Value, x: Value, axes: Sequence[int]) -> Value:
    """One for a single axis is a vector, and one for several has size 1 on all the others."""
    shape = tuple(n if axis in axes else 1 for axis, n in enumerate(x.shape))
    if not parameter.type.admits(wanted := shape if len(axes) > 1 else (shape[axes[0]],)):
        raise ShapeError(f"expected parameters {format_shape(wanted)}, found {parameter.type}")
    return parameter if len(axes) > 1 else ops.unsqueeze(parameter, *range(1, x.rank - axes[0]))


@named("batchnorm")
@sd_method("nn.batch_norm(x, mean, variance, gamma, beta, *, axis=1, epsilon)")
@sample(_IMAGES, *_parameters(3), axis=1, epsilon=1e-3)
@sample(_IMAGES, *_parameters(5)[:3], has_gamma=False)
@sample(_IMAGES, *_parameters(1, 3, 1, 5)[:3], has_beta=False, axis=(1, 3))
@sample(_IMAGES, *_parameters(3), rejected="expected parameters [5]")
@sample(_IMAGES, *_parameters(5)[:3], rejected="call for 5 inputs, found 4")
def batchnorm(x: Value, mean: Value, variance: Value, *affine: Value, norm: _BatchNorm) -> Value:
    """gamma·(x − mean)/√(variance + epsilon) + beta, where `axis` or else the last has channels.

    The statistics are inputs like any other: nothing computes or updates them.
    """
    if len(affine) != (count := norm.has_gamma + norm.has_beta):
        raise ConfigurationError(f"the flags call for {3 + count} inputs, found {3 + len(affine)}")
    gamma = affine[0] if norm.has_gamma else ops.full(ops.sizes(mean), 1, like=mean)
    beta = affine[-1] if norm.has_beta else ops.full(ops.sizes(mean), 0, like=mean)
    axes, parameters = norm.channel_axes(floats(x)), (gamma, beta, mean, variance)
    gamma, beta, mean, variance = (_aligned(each, x, axes) for each in parameters)
    if len(axes) > 1 or x.rank < 2:
        return (x - mean) * (gamma * ops.rsqrt(variance + norm.epsilon)) + beta
    y = ops.BatchNorm(norm.epsilon)(ops.move_axis(x, axes[0], 1), *parameters)
    return ops.move_axis(y, 1, axes[0])


@named("batchnorm_bp", gives=lambda *inputs, **_: [0] * (len(inputs) - 1))
@sample(_IMAGES, *_parameters(3), _IMAGES**2, axis=1, epsilon=1e-3)
@sample(_IMAGES, *_parameters(1, 3, 1, 5)[:3], _IMAGES**2, has_beta=False, axis=(1, 3))
def batchnorm_bp(
    x: Value, mean: Value, variance: Value, *affine_then_gradient: Value, norm: _BatchNorm
) -> tuple[Value, ...]:
    """The backward pass of `batchnorm`, if the mean and the variance are the batch's own.

    So they get no gradient, and that of x includes what flows through them.
    """
    if not affine_then_gradient:
        raise ConfigurationError("expected the output's gradient as the last input")
    *affine, gradient = affine_then_gradient
    axes = norm.channel_axes(x)
    others = [each for each in range(x.rank) if each not in axes]

    def as_mean_of(terms: Value, given: Value) -> Value:
        own = ops.reduce("mean", terms, others, keep_dims=len(axes) > 1)
        return ops.stop_gradient(given) + (own - ops.stop_gradient(own))

    def function(x: Value, mean: Value, variance: Value, *affine: Value) -> list[Value]:
        mean = as_mean_of(x, mean)
        variance = as_mean_of((x - _aligned(mean, x, axes)) ** 2, variance)
        return [batchnorm(x, mean, variance, *affine, norm=norm)]

    return backward(function, [x, mean, variance, *affine], [gradient])


_GAIN_AND_BIAS = _parameters(5)[2:]


@named("fused_batch_norm")
@sample(_IMAGES, *_GAIN_AND_BIAS, data_format="NHWC", training=True)
@sample(_IMAGES, *_parameters(3)[2:], data_format="NCHW", training=True, epsilon=0)
@sample(_IMAGES, *_GAIN_AND_BIAS, *_parameters(5)[:2], data_format="NHWC", training=False)
@sample(_IMAGES, *_GAIN_AND_BIAS, data_format="NHWC", training=False, rejected="needs a mean")
def fused_batch_norm(
    x: Value,
    gamma: Value,
    beta: Value,
    mean: Value | None = None,
    variance: Value | None = None,
    *,
    data_format: Literal["NHWC", "NCHW"],
    training: Flag,
    epsilon: float = 1e-3,
) -> tuple[Value, Value, Value]:
    """Batch norm, with the batch's mean and unbiased variance in training and zeros otherwise.

    Epsilon is at least 1.001e-5, as in cuDNN.
    """
    x = channels_first(floats(x), data_format)
    if training:
        mean = ops.reduce("mean", x, [0, 2, 3])
        variance = ops.reduce("mean", (x - ops.per_channel(mean, x)) ** 2, [0, 2, 3])
        count = math.prod(known_size(x, axis) for axis in (0, 2, 3))
        statistics = mean, variance * (count / max(count - 1, 1))
    elif mean and variance:
        statistics = (ops.full(ops.sizes(gamma), 0, like=gamma),) * 2
    else:
        raise ConfigurationError("outside training it needs a mean and a variance")
    norm = _BatchNorm(axis=(1,), epsilon=max(epsilon, 1.001e-5))
    return laid_out(batchnorm(x, mean, variance, gamma, beta, norm=norm), data_format), *statistics


@named("layer_norm")
@sd_method("nn.layer_norm(x, gain, bias=None, *, axis=-1, channels_first=False)")
@sample(_IMAGES, *_parameters(3)[2:], axis=(1, 2, 3))
@sample(_IMAGES, distinct(5), axis=-1, channels_first=False)
@sample(_IMAGES, distinct(5), axis=1, rejected="differ: 3 and 5")
def layer_norm(
    x: Value,
    gain: Value,
    bias: Value | None = None,
    *,
    axis: tuple[int, ...],
    channels_first: bool = True,
) -> Value:
    """Standardises along `axis`, with no epsilon, then scales and shifts each channel.

    The channels are the last axis or, with `channels_first`, axis 1.
    """
    if not axis:
        raise ConfigurationError("expected at least one axis")
    y = standardize(floats(x), axis) * along_channels(gain, x, channels_first)
    return y + along_channels(bias, x, channels_first) if bias else y


@named("lrn")
@sd_method("cnn.local_response_normalization(x, *, depth=5, bias=1.0, alpha=1.0, beta=0.5)")
@sample(_IMAGES, depth=1, bias=2, alpha=0.5, beta=0.75)
@sample(_IMAGES, depth=7, bias=1, alpha=0.25, beta=0.5)
@sample(_IMAGES, depth=-1, bias=1, alpha=1, beta=1, rejected="cannot be negative")
def lrn(x: Value, *, depth: int, bias: float, alpha: float, beta: float) -> Value:
    """x / (bias + alpha·Σx²)^beta in NHWC, summed over `depth` channels on either side too."""
    if depth < 0:
        raise ConfigurationError(f"depth cannot be negative, found {depth}")
    x = channels_first(floats(x), "NHWC")
    return laid_out(local_response_norm(x, depth, bias, alpha, beta), "NHWC")


derive_backward("layer_norm")
derive_backward(
    "lrn",
    differs="ND4J's result is not the derivative of `lrn`; central differences give our values.",
)
