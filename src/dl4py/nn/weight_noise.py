"""Noise on a layer's parameters during training. The stored values stay as they are."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError
from dl4py.graph import Type, Value
from dl4py.nn import initializers
from dl4py.nn.dropout import bernoulli, chance_to_keep, scheduled
from dl4py.nn.initializers import Distribution, Fans, Floats
from dl4py.ops.host import HostCall
from dl4py.train.schedules import Rate


class ParameterNoise:
    """DL4J's IWeightNoise. Subclasses are frozen dataclasses."""

    @property
    def covers_biases(self) -> bool:
        raise NotImplementedError

    def __call__(self, parameter: Value) -> Value:
        """What one training step uses in place of the parameter."""
        raise NotImplementedError


@dataclass(frozen=True, init=False)
class DropConnect(ParameterNoise):
    """Zeroes weights at random. Unlike dropout, it does not scale up the rest."""

    keep: Rate
    apply_to_biases: bool

    def __init__(
        self, *, keep: Rate | None = None, rate: float | None = None, apply_to_biases: bool = False
    ) -> None:
        vars(self).update(keep=chance_to_keep(self, keep, rate), apply_to_biases=apply_to_biases)

    @property
    def covers_biases(self) -> bool:
        return self.apply_to_biases

    def __call__(self, parameter: Value) -> Value:
        keep = scheduled(self.keep, like=parameter)
        return parameter * bernoulli(keep, ops.sizes(parameter), like=parameter)


@dataclass(frozen=True)
class WeightNoise(ParameterNoise):
    """Adds a fresh sample to the weights or, unless `additive`, multiplies them by one."""

    distribution: Distribution
    apply_to_bias: bool = False
    additive: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.distribution, Distribution):
            raise ConfigurationError(
                "expected a distribution such as nn.NormalDistribution(0, 0.01), "
                f"found {self.distribution!r}"
            )

    @property
    def covers_biases(self) -> bool:
        return self.apply_to_bias

    def __call__(self, parameter: Value) -> Value:
        noise = _drawn(self.distribution, like=parameter)
        return parameter + noise if self.additive else parameter * noise


def _drawn(distribution: Distribution, like: Value) -> Value:
    """The two usual kinds are drawn on the device; the rest by NumPy, from a seed drawn there."""
    shape = ops.sizes(like)
    if type(distribution) is initializers.NormalDistribution:
        return ops.random("normal", shape, like) * distribution.std + distribution.mean
    if type(distribution) is initializers.UniformDistribution:
        width = distribution.upper - distribution.lower
        return ops.random("uniform", shape, like) * width + distribution.lower
    seed = ops.random("uniform", [2], like=like.graph.constant(0, "float32")) * 2**24
    draw = partial(_sample, distribution, like.type.sizes)
    return HostCall(draw, Type(like.dtype, like.shape))(ops.cast(seed, "int64"))


def _sample(distribution: Distribution, shape: tuple[int, ...], *seed: int) -> Floats:
    return distribution.sample(np.random.default_rng(seed), shape, Fans(1, 1))
