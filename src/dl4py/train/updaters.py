"""From a gradient to the step that is subtracted from the parameters, with DL4J's arithmetic."""

import math
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, ClassVar, TypeAlias

from torch import Tensor

from dl4py.train.schedules import Clock, Rate, check_range, current

Tensors: TypeAlias = tuple[Tensor, ...]

_SHARES = {"beta1", "beta2", "rho", "rms_decay"}


@dataclass(frozen=True)
class Updater:
    """Settings only. The trainer keeps the state, so one updater may serve many models."""

    def __post_init__(self) -> None:
        for name in (x.name for x in fields(self)):
            if name in _SHARES:
                check_range(name, getattr(self, name), below=1)
            elif name in ("epsilon", "momentum"):
                check_range(name, getattr(self, name), scheduled=name == "momentum")

    @property
    def _initial_state(self) -> tuple[float, ...]:
        """What each of the state's arrays starts at, in DL4J's order."""
        return ()

    def _numbers(self, clock: Clock) -> tuple[float, ...]:
        """What `_formula` needs at this iteration. These are worked out in float64."""
        return ()

    @staticmethod
    def _formula(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """From the gradient, the state and the numbers to the step and the new state."""
        raise NotImplementedError


@dataclass(frozen=True)
class NoOp(Updater):
    """Steps by the gradient itself. It does not freeze."""

    @staticmethod
    def _formula(gradient: Tensor) -> Tensors:
        return (gradient,)


@dataclass(frozen=True)
class RateUpdater(Updater):
    learning_rate: Rate = 1e-3
    _: KW_ONLY
    decoupled_decay: float = field(default=0.0, repr=False)
    """AdamW's weight decay: each step also takes this times the rate off every parameter.

    Unlike a layer's `weight_decay`, it is no part of the score, and it ends with the updater.
    """
    clipnorm: float | None = field(default=None, repr=False)
    clipvalue: float | None = field(default=None, repr=False)
    global_clipnorm: float | None = field(default=None, repr=False)
    """Keras's clipping: of each gradient's norm, of its elements, or of the norm of all. It comes
    after the l1 and l2 penalties are added."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "decoupled_decay", "clipnorm", "clipvalue", "global_clipnorm":
            check_range(name, getattr(self, name) or 0)
        check_range("a learning rate", self.learning_rate, scheduled=True)


@dataclass(frozen=True)
class Sgd(RateUpdater):
    """Steps by the gradient times the learning rate."""

    def _numbers(self, clock: Clock) -> tuple[float, ...]:
        return (current(self.learning_rate, clock),)

    @staticmethod
    def _formula(gradient: Tensor, rate: float) -> Tensors:
        return (gradient * rate,)


@dataclass(frozen=True)
class Nesterovs(RateUpdater):
    """Unlike PyTorch's, its velocity holds the learning rate."""

    learning_rate: Rate = 0.1
    momentum: Rate = 0.9

    _initial_state = (0.0,)

    def _numbers(self, clock: Clock) -> tuple[float, ...]:
        return current(self.learning_rate, clock), current(self.momentum, clock)

    @staticmethod
    def _formula(gradient: Tensor, velocity: Tensor, rate: float, momentum: float) -> Tensors:
        velocity = velocity * momentum - gradient * rate
        return gradient * rate - velocity * momentum, velocity


@dataclass(frozen=True)
class AdaGrad(RateUpdater):
    """Divides by the root of the sum of all squared gradients so far."""

    learning_rate: Rate = 0.1
    epsilon: float = 1e-6

    _initial_state = (1e-6,)  # whatever epsilon is, as in DL4J

    def _numbers(self, clock: Clock) -> tuple[float, ...]:
        return current(self.learning_rate, clock), self.epsilon

    @staticmethod
    def _formula(gradient: Tensor, squares: Tensor, rate: float, eps: float) -> Tensors:
        squares = squares + gradient * gradient
        return gradient / (squares.sqrt() + eps) * rate, squares


@dataclass(frozen=True)
class RmsProp(RateUpdater):
    """Divides by the root of a running mean of the squared gradients."""

    learning_rate: Rate = 0.1
    rms_decay: float = 0.95
    epsilon: float = 1e-8

    @property
    def _initial_state(self) -> tuple[float, ...]:
        return (self.epsilon,)

    def _numbers(self, clock: Clock) -> tuple[float, ...]:
        return current(self.learning_rate, clock), self.epsilon, 1 - self.rms_decay

    @staticmethod
    def _formula(gradient: Tensor, square: Tensor, rate: float, eps: float, pace: float) -> Tensors:
        square = toward(square, gradient * gradient, pace)
        return gradient / (square.sqrt() + eps) * rate, square


@dataclass(frozen=True)
class AdaDelta(Updater):
    """Has no learning rate: the size of the earlier steps stands in for one."""

    rho: float = 0.95
    epsilon: float = 1e-6

    _initial_state = 0.0, 0.0

    def _numbers(self, clock: Clock) -> tuple[float, ...]:
        return self.epsilon, 1 - self.rho

    @staticmethod
    def _formula(
        gradient: Tensor, square: Tensor, step_square: Tensor, eps: float, pace: float
    ) -> Tensors:
        square = toward(square, gradient * gradient, pace)
        step = gradient * ((step_square + eps) / (square + eps)).sqrt()
        return step, square, toward(step_square, step * step, pace)


@dataclass(frozen=True)
class MomentUpdater(RateUpdater):
    """Keeps running estimates of the gradient's mean and of its size."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    _initial_state: ClassVar[tuple[float, ...]] = 0.0, 0.0
    _corrects_size: ClassVar[bool] = True

    def _numbers(self, clock: Clock) -> tuple[float, ...]:
        """The rate allows for estimates that started at zero."""
        steps = clock.iteration + 1
        rate = current(self.learning_rate, clock) / (1 - self.beta1**steps)
        rate *= math.sqrt(1 - self.beta2**steps) if self._corrects_size else 1
        return rate, self.epsilon, 1 - self.beta1, 1 - self.beta2


@dataclass(frozen=True)
class Adam(MomentUpdater):
    """Unlike PyTorch's, it adds epsilon before the bias correction."""

    @staticmethod
    def _formula(gradient: Tensor, mean: Tensor, square: Tensor, *numbers: float) -> Tensors:
        rate, eps, pace, size_pace = numbers
        mean = toward(mean, gradient, pace)
        square = toward(square, gradient * gradient, size_pace)
        return mean / (square.sqrt() + eps) * rate, mean, square


@dataclass(frozen=True)
class AMSGrad(MomentUpdater):
    """Adam with the largest mean square so far."""

    _initial_state = 0.0, 0.0, 0.0

    @staticmethod
    def _formula(
        gradient: Tensor, mean: Tensor, square: Tensor, peak: Tensor, *numbers: float
    ) -> Tensors:
        rate, eps, pace, size_pace = numbers
        mean = toward(mean, gradient, pace)
        square = toward(square, gradient * gradient, size_pace)
        peak = peak.maximum(square)
        return mean / (peak.sqrt() + eps) * rate, mean, square, peak


@dataclass(frozen=True)
class AdaBelief(MomentUpdater):
    """Adam with the gradient's variance in place of its mean square."""

    epsilon: float = 1e-14

    @staticmethod
    def _formula(gradient: Tensor, mean: Tensor, variance: Tensor, *numbers: float) -> Tensors:
        rate, eps, pace, size_pace = numbers
        mean = toward(mean, gradient, pace)
        deviation = gradient - mean
        variance = toward(variance, deviation * deviation, size_pace) + eps
        return mean / (variance.sqrt() + eps) * rate, mean, variance


@dataclass(frozen=True)
class AdaMax(MomentUpdater):
    """Adam with a decaying maximum of |gradient| as the divisor. As in DL4J, epsilon is unused."""

    _corrects_size = False

    @staticmethod
    def _formula(gradient: Tensor, mean: Tensor, peak: Tensor, *numbers: float) -> Tensors:
        rate, _, pace, size_pace = numbers
        mean = toward(mean, gradient, pace)
        peak = (peak - peak * size_pace).maximum(abs(gradient)) + 1e-32
        return mean / peak * rate, mean, peak


@dataclass(frozen=True)
class Nadam(MomentUpdater):
    """Adam that looks one step ahead. Unlike PyTorch's, it leaves the mean square uncorrected."""

    _corrects_size = False

    @staticmethod
    def _formula(gradient: Tensor, mean: Tensor, square: Tensor, *numbers: float) -> Tensors:
        rate, eps, pace, size_pace = numbers
        mean = toward(mean, gradient, pace)
        square = toward(square, gradient * gradient, size_pace)
        return toward(mean, gradient, pace) / (square.sqrt() + eps) * rate, mean, square


def toward(average: Tensor, value: Tensor, pace: float) -> Tensor:
    """An average that has overflowed stays infinite. Subtracting a share of it would give NaN."""
    return average * (1 - pace) + value * pace
