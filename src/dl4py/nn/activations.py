"""Activation functions. Each goes by a name, and those with settings also by a class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError, unknown_name
from dl4py.graph import Value
from dl4py.ops import elementwise, formulas


class Activation:
    """An activation with settings. Subclasses are frozen dataclasses."""

    def __call__(self, x: Value) -> Value:
        """`x` has its features along axis 1."""
        raise NotImplementedError


@dataclass(frozen=True)
class ActivationLReLU(Activation):
    """alpha·x below zero."""

    alpha: float = 0.01
    sloped_at_zero: bool = False
    """The derivative at exactly 0 is alpha, as in Keras. In DL4J it is 1."""

    def __call__(self, x: Value) -> Value:
        return formulas.leaky(x, self.alpha, self.sloped_at_zero)


@dataclass(frozen=True)
class ActivationPReLU(Activation):
    """A fixed slope below zero for each feature or channel. PReLULayer learns its slopes."""

    alpha: Sequence[float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", tuple(map(float, np.ravel(self.alpha))))

    def __call__(self, x: Value) -> Value:
        if isinstance(size := x.shape[1], int) and len(self.alpha) not in (1, size):
            raise ShapeError(f"expected {size} slopes, found {len(self.alpha)}")
        slopes = x.graph.active.constant(np.array(self.alpha), x.dtype)
        return formulas.leaky(x, ops.per_channel(slopes, x))


@dataclass(frozen=True)
class ActivationRReLU(Activation):
    """Trains with random slopes below zero. Predicts max(x, (lower + upper) / 2), as DL4J does."""

    lower: float = 1 / 8
    upper: float = 1 / 3

    def __post_init__(self) -> None:
        if self.lower > self.upper:
            raise ConfigurationError(f"expected lower <= upper, found {self}")

    def __call__(self, x: Value) -> Value:
        slopes = self.lower + (self.upper - self.lower) * ops.random("uniform", ops.sizes(x), x)
        return ops.by_mode(formulas.leaky(x, slopes), ops.clip(x, (self.lower + self.upper) / 2))


@dataclass(frozen=True)
class ActivationReLU(Activation):
    """x from `threshold` on and negative_slope·(x − threshold) below it, capped at `max`."""

    max: float | None = None
    threshold: float | None = None
    negative_slope: float | None = None

    def __call__(self, x: Value) -> Value:
        if self.threshold is None and self.negative_slope is None:
            y = ops.relu(x)
        else:
            threshold, slope = self.threshold or 0.0, self.negative_slope or 0.0
            y = ops.where(ops.less(x, threshold), (x - threshold) * slope, x)
        return y if self.max is None else ops.clip(y, high=self.max)


@dataclass(frozen=True)
class ActivationThresholdedReLU(Activation):
    """x above `theta`, and zero elsewhere."""

    theta: float = 1.0

    def __call__(self, x: Value) -> Value:
        return formulas.thresholded(x, self.theta)


@dataclass(frozen=True)
class ActivationELU(Activation):
    """alpha·(exp(x) − 1) below zero."""

    alpha: float = 1.0
    sloped_at_zero: bool = False
    """As in ActivationLReLU."""

    def __call__(self, x: Value) -> Value:
        return formulas.elu(x, self.alpha, self.sloped_at_zero)


@dataclass(frozen=True)
class ActivationGELU(Activation):
    """x·sigmoid(1.702x), or DL4J's `precise` form. Neither is the GELU of Keras or PyTorch."""

    precise: bool = False

    def __call__(self, x: Value) -> Value:
        return formulas.precise_gelu(x) if self.precise else formulas.gelu(x)


ActivationLike: TypeAlias = str | Activation


# Not lambdas: recurrent ops hold their activations, and graphs are pickled.
def _unchanged(x: Value) -> Value:
    return x


def _softmax(x: Value) -> Value:
    return ops.softmax(x, axis=1)


# Keyed by DL4J's class name without "Activation". Users write it in lower case.
PLAIN_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "Cube": formulas.cube,
    "HardSigmoid": formulas.hard_sigmoid,
    "HardTanH": formulas.hard_tanh,
    "Identity": _unchanged,
    "Mish": elementwise.mish,
    "RationalTanh": formulas.rational_tanh,
    "RectifiedTanh": formulas.rectified_tanh,
    "ReLU6": elementwise.relu6,
    "SELU": elementwise.selu,
    "Sigmoid": ops.sigmoid,
    "Softmax": _softmax,
    "SoftPlus": ops.softplus,
    "SoftSign": elementwise.softsign,
    "Swish": ops.swish,
    "TanH": ops.tanh,
}
# The others, by the names of DL4J's Activation enum.
DEFAULT_ACTIVATIONS: dict[str, Activation] = {
    "elu": ActivationELU(),
    "gelu": ActivationGELU(),
    "leakyrelu": ActivationLReLU(),
    "relu": ActivationReLU(),
    "rrelu": ActivationRReLU(),
    "thresholdedrelu": ActivationThresholdedReLU(),
}
_BY_NAME = {name.lower(): f for name, f in (PLAIN_ACTIVATIONS | DEFAULT_ACTIVATIONS).items()}


def activation_function(activation: ActivationLike | None) -> Callable[[Value], Value]:
    """None is DL4J's default, the sigmoid."""
    if isinstance(activation, Activation):
        return activation
    if (name := activation or "sigmoid") not in _BY_NAME:
        raise unknown_name("activation", name, _BY_NAME)
    return _BY_NAME[name]


def activate(activation: ActivationLike | None, x: Value) -> Value:
    return activation_function(activation)(x)
