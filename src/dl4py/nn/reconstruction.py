"""How a variational autoencoder's decoder describes the data: the distributions p(x|z)."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value
from dl4py.nn.activations import ActivationLike, activate
from dl4py.nn.losses import LossLike, loss_function, over_outputs


class ReconstructionDistribution:
    """Subclasses are frozen dataclasses. `logits` are the decoder's rows before any activation."""

    def logits_size(self, features: int) -> int:
        """How many numbers describe the distribution of that many features."""
        return features

    def cost(self, x: Value, logits: Value) -> Value:
        """−log p(x), as one column."""
        raise NotImplementedError

    def mean(self, logits: Value) -> Value:
        raise NotImplementedError

    def sample(self, logits: Value) -> Value:
        raise NotImplementedError


def sample_normal(mean: Value, log_variance: Value) -> Value:
    return mean + ops.exp(log_variance / 2) * ops.random("normal", ops.sizes(mean), like=mean)


@dataclass(frozen=True)
class GaussianReconstructionDistribution(ReconstructionDistribution):
    """For real values. The activation gives all the means, and then the logs of the variances."""

    activation: ActivationLike = "identity"

    def logits_size(self, features: int) -> int:
        return 2 * features

    def cost(self, x: Value, logits: Value) -> Value:
        mean, log_variance = self._moments(logits)
        squares = (x - mean) ** 2 * ops.exp(-log_variance)
        return over_outputs(math.log(2 * math.pi) + log_variance + squares) / 2

    def mean(self, logits: Value) -> Value:
        return self._moments(logits)[0]

    def sample(self, logits: Value) -> Value:
        return sample_normal(*self._moments(logits))

    def _moments(self, logits: Value) -> tuple[Value, ...]:
        return ops.split(activate(self.activation, logits), 2, axis=1)


@dataclass(frozen=True)
class BernoulliReconstructionDistribution(ReconstructionDistribution):
    """For values from 0 to 1. The activation gives the probability of a 1."""

    activation: ActivationLike = "sigmoid"

    def cost(self, x: Value, logits: Value) -> Value:
        if self.activation == "sigmoid":  # exact even where the sigmoid rounds to 0 or 1
            return over_outputs(ops.softplus(logits) - x * logits)
        p = self.mean(logits)
        return -over_outputs(x * _log_or_zero(p) + (1 - x) * _log_or_zero(1 - p))

    def mean(self, logits: Value) -> Value:
        return activate(self.activation, logits)

    def sample(self, logits: Value) -> Value:
        uniform = ops.random("uniform", ops.sizes(logits), like=logits)
        return ops.cast(ops.less(uniform, self.mean(logits)), logits.dtype)


def _log_or_zero(p: Value) -> Value:
    """DL4J counts log 0 as 0, which a hard sigmoid reaches."""
    return ops.log(ops.where(ops.equal(p, 0), 1, p))


@dataclass(frozen=True)
class ExponentialReconstructionDistribution(ReconstructionDistribution):
    """For values from 0 up. The activation gives the log of the rate."""

    activation: ActivationLike = "identity"

    def cost(self, x: Value, logits: Value) -> Value:
        log_rate = activate(self.activation, logits)
        return over_outputs(ops.exp(log_rate) * x - log_rate)

    def mean(self, logits: Value) -> Value:
        return ops.exp(-activate(self.activation, logits))

    def sample(self, logits: Value) -> Value:
        uniform = ops.random("uniform", ops.sizes(logits), like=logits)
        return -ops.log(1 - uniform) * self.mean(logits)


@dataclass(frozen=True)
class LossFunctionWrapper(ReconstructionDistribution):
    """A loss in the place of −log p(x). It is no distribution, so a sample is just the output."""

    activation: ActivationLike
    loss: LossLike

    def cost(self, x: Value, logits: Value) -> Value:
        return over_outputs(loss_function(self.loss).terms(x, logits, self.activation))

    def mean(self, logits: Value) -> Value:
        return activate(self.activation, logits)

    def sample(self, logits: Value) -> Value:
        return self.mean(logits)


@dataclass(frozen=True)
class CompositeReconstructionDistribution(ReconstructionDistribution):
    """One distribution for each run of features, with the number of features in each run."""

    distribution_sizes: Sequence[int]
    reconstruction_distributions: Sequence[ReconstructionDistribution]

    def __post_init__(self) -> None:
        sizes, count = self.distribution_sizes, len(self.reconstruction_distributions)
        if len(sizes) != count or min(sizes, default=0) < 1:
            raise ConfigurationError(
                f"expected a positive size for each of {count} distributions, found {list(sizes)}"
            )

    def logits_size(self, features: int) -> int:
        if features != (total := sum(self.distribution_sizes)):
            raise ShapeError(f"the distributions cover {total} features, but there are {features}")
        return sum(self._logits_sizes())

    def cost(self, x: Value, logits: Value) -> Value:
        parts = zip(self._parts(logits), _columns(x, self.distribution_sizes), strict=True)
        first, *rest = (part.cost(features, own) for (part, own), features in parts)
        return sum(rest, first)

    def mean(self, logits: Value) -> Value:
        return ops.concat([part.mean(own) for part, own in self._parts(logits)], axis=1)

    def sample(self, logits: Value) -> Value:
        return ops.concat([part.sample(own) for part, own in self._parts(logits)], axis=1)

    def _logits_sizes(self) -> list[int]:
        parts = zip(self.reconstruction_distributions, self.distribution_sizes, strict=True)
        return [part.logits_size(size) for part, size in parts]

    def _parts(self, logits: Value) -> Iterator[tuple[ReconstructionDistribution, Value]]:
        columns = _columns(logits, self._logits_sizes())
        return zip(self.reconstruction_distributions, columns, strict=True)


def _columns(x: Value, sizes: Sequence[int]) -> list[Value]:
    return [ops.slice_axis(x, 1, *span) for span in pairwise(accumulate(sizes, initial=0))]
