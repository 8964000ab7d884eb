"""How weights start. The schemes without settings go by name; the others are classes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dl4py.errors import ConfigurationError, ShapeError, unknown_name

Floats: TypeAlias = NDArray[np.floating]


class Fans(NamedTuple):
    """How many inputs feed one output, and how many outputs one input feeds."""

    fan_in: float
    fan_out: float

    @property
    def fan_avg(self) -> float:
        return (self.fan_in + self.fan_out) / 2


class WeightInit:
    """A scheme with settings. Subclasses are frozen dataclasses."""

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], fans: Fans) -> Floats:
        raise NotImplementedError


class Distribution(WeightInit):
    """A scheme that ignores the fans."""


@dataclass(frozen=True)
class NormalDistribution(Distribution):
    """Gaussian, with `mean` and the standard deviation `std`."""

    mean: float = 0.0
    std: float = 1.0

    def __post_init__(self) -> None:
        if self.std < 0:
            raise ConfigurationError(f"expected std >= 0, found {self}")

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], fans: Fans) -> Floats:
        return rng.normal(self.mean, self.std, shape)


@dataclass(frozen=True)
class TruncatedNormalDistribution(NormalDistribution):
    """Values more than two standard deviations out are drawn again."""

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], fans: Fans) -> Floats:
        values = rng.standard_normal(shape)
        while count := (outside := np.abs(values) > 2).sum():
            values[outside] = rng.standard_normal(count)
        return self.mean + self.std * values


@dataclass(frozen=True)
class UniformDistribution(Distribution):
    """Uniform between `lower` and `upper`."""

    lower: float = 0.0
    upper: float = 1.0

    def __post_init__(self) -> None:
        if self.lower >= self.upper:
            raise ConfigurationError(f"expected lower < upper, found {self}")

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], fans: Fans) -> Floats:
        return rng.uniform(self.lower, self.upper, shape)


GaussianDistribution = NormalDistribution


@dataclass(frozen=True)
class LogNormalDistribution(Distribution):
    """`mean` and `std` are those of the logarithm."""

    mean: float = 0.0
    std: float = 1.0

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], fans: Fans) -> Floats:
        return np.exp(NormalDistribution(self.mean, self.std).sample(rng, shape, fans))


@dataclass(frozen=True)
class BinomialDistribution(Distribution):
    """The number of successes in `number_of_trials`."""

    number_of_trials: int
    probability_of_success: float

    def __post_init__(self) -> None:
        if self.number_of_trials < 0 or not 0 <= self.probability_of_success <= 1:
            raise ConfigurationError(f"expected a count and a probability, found {self}")

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], fans: Fans) -> Floats:
        return rng.binomial(self.number_of_trials, self.probability_of_success, shape).astype(float)


@dataclass(frozen=True)
class ConstantDistribution(Distribution):
    """Always `value`."""

    value: float = 0.0

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], fans: Fans) -> Floats:
        return np.full(shape, self.value, float)


@dataclass(frozen=True)
class OrthogonalDistribution(Distribution):
    """`gain` times orthonormal rows or columns. The columns are the last axis."""

    gain: float = 1.0

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], fans: Fans) -> Floats:
        gaussian = rng.standard_normal((math.prod(shape[:-1]), shape[-1]))
        u, _, vt = np.linalg.svd(gaussian, full_matrices=False)
        return self.gain * np.reshape(u @ vt, shape)


@dataclass(frozen=True)
class WeightInitConstant(WeightInit):
    """Starts every weight at `value`."""

    value: float = 0.0

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], fans: Fans) -> Floats:
        return np.full(shape, self.value, float)


@dataclass(frozen=True)
class WeightInitIdentity(WeightInit):
    """A layer that starts by passing its input on, times `scale`."""

    scale: float | None = None

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], fans: Fans) -> Floats:
        kernel = shape[2:]
        if len(shape) < 2 or shape[0] != shape[1] or not all(size % 2 for size in kernel):
            raise ShapeError(
                "identity weights need as many inputs as outputs and a kernel of odd sizes, "
                f"found the shape {list(shape)}"
            )
        weights = np.zeros(shape)
        centre: list[int | slice] = [slice(None), slice(None), *(size // 2 for size in kernel)]
        np.fill_diagonal(weights[tuple(centre)], 1.0 if self.scale is None else self.scale)
        return weights


@dataclass(frozen=True)
class WeightInitEmbedding(WeightInit):
    """Given vectors, as [vocabulary, size]. A file keeps the layer's weights, and not these."""

    vectors: ArrayLike | None = field(default=None, compare=False, repr=False)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], fans: Fans) -> Floats:
        if self.vectors is None:
            raise ConfigurationError(
                "the initial vectors were not saved with this layer. Give it another weight_init"
            )
        if (found := np.shape(self.vectors)) != shape:
            raise ShapeError(f"expected initial vectors as {list(shape)}, found {list(found)}")
        return np.array(self.vectors, float)


@dataclass(frozen=True)
class _VarScaling(WeightInit):
    scale: float | None = None

    fan: ClassVar[str]

    def _distribution(self, scale: float, fan: float) -> Distribution:
        raise NotImplementedError

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], fans: Fans) -> Floats:
        scale = 1.0 if self.scale is None else self.scale
        return self._distribution(scale, getattr(fans, self.fan)).sample(rng, shape, fans)


class _VarScalingNormal(_VarScaling):
    def _distribution(self, scale: float, fan: float) -> Distribution:
        return TruncatedNormalDistribution(0, math.sqrt(scale / fan))


class _VarScalingUniform(_VarScaling):
    def _distribution(self, scale: float, fan: float) -> Distribution:
        return _uniform(3 * scale / math.sqrt(fan))  # Keras has √(3·scale / fan)


@dataclass(frozen=True)
class WeightInitVarScalingNormalFanIn(_VarScalingNormal):
    """Normal, truncated, with the variance scale / fan_in."""

    fan = "fan_in"


@dataclass(frozen=True)
class WeightInitVarScalingNormalFanOut(_VarScalingNormal):
    """Normal, truncated, with the variance scale / fan_out."""

    fan = "fan_out"


@dataclass(frozen=True)
class WeightInitVarScalingNormalFanAvg(_VarScalingNormal):
    """Normal, truncated, with the variance scale / fan_avg."""

    fan = "fan_avg"


@dataclass(frozen=True)
class WeightInitVarScalingUniformFanIn(_VarScalingUniform):
    """Uniform in ±3·scale / √fan_in, as in DL4J."""

    fan = "fan_in"


@dataclass(frozen=True)
class WeightInitVarScalingUniformFanOut(_VarScalingUniform):
    """Uniform in ±3·scale / √fan_out, as in DL4J."""

    fan = "fan_out"


@dataclass(frozen=True)
class WeightInitVarScalingUniformFanAvg(_VarScalingUniform):
    """Uniform in ±3·scale / √fan_avg, as in DL4J."""

    fan = "fan_avg"


class _XavierLegacy(WeightInit):
    """Xavier with the first two sizes of the shape for fans."""

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], fans: Fans) -> Floats:
        return _normal(1 / sum(shape[:2])).sample(rng, shape, fans)


def _normal(variance: float) -> Distribution:
    return NormalDistribution(0, math.sqrt(variance))


def _uniform(bound: float) -> Distribution:
    return UniformDistribution(-bound, bound)


# These three tables hold the names of DL4J's WeightInit enum. First, functions of the two fans.
PLAIN_INITIALIZERS: dict[str, Callable[[float, float], WeightInit]] = {
    "xavier": lambda i, o: _normal(2 / (i + o)),
    "xavier_uniform": lambda i, o: _uniform(math.sqrt(6 / (i + o))),
    "xavier_legacy": lambda i, o: _XavierLegacy(),
    "sigmoid_uniform": lambda i, o: _uniform(4 * math.sqrt(6 / (i + o))),
    "normal": lambda i, o: _normal(1 / i),
    "relu": lambda i, o: _normal(2 / i),
    "relu_uniform": lambda i, o: _uniform(math.sqrt(6 / i)),
    "uniform": lambda i, o: _uniform(1 / math.sqrt(i)),
    "lecun_uniform": lambda i, o: _uniform(3 / math.sqrt(i)),
}
SYNONYMS = {"lecun_normal": "normal", "xavier_fan_in": "normal"}
DEFAULT_INITIALIZERS: dict[str, WeightInit] = {
    "zero": WeightInitConstant(0.0),
    "ones": WeightInitConstant(1.0),
    "identity": WeightInitIdentity(),
    "var_scaling_normal_fan_in": WeightInitVarScalingNormalFanIn(),
    "var_scaling_normal_fan_out": WeightInitVarScalingNormalFanOut(),
    "var_scaling_normal_fan_avg": WeightInitVarScalingNormalFanAvg(),
    "var_scaling_uniform_fan_in": WeightInitVarScalingUniformFanIn(),
    "var_scaling_uniform_fan_out": WeightInitVarScalingUniformFanOut(),
    "var_scaling_uniform_fan_avg": WeightInitVarScalingUniformFanAvg(),
}

WeightInitLike: TypeAlias = str | WeightInit


def initializer(scheme: WeightInitLike | None, fans: Fans) -> WeightInit:
    """None is DL4J's default, Xavier."""
    if isinstance(scheme, WeightInit):
        return scheme
    if (name := scheme or "xavier") in DEFAULT_INITIALIZERS:
        return DEFAULT_INITIALIZERS[name]
    if name == "distribution":
        raise ConfigurationError(
            "give the distribution itself: weight_init=nn.NormalDistribution()"
        )
    if plain := PLAIN_INITIALIZERS.get(SYNONYMS.get(name, name)):
        return plain(*fans)
    raise unknown_name("weight_init", name, [*PLAIN_INITIALIZERS, *SYNONYMS, *DEFAULT_INITIALIZERS])
