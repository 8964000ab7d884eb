"""Keras's optimizers and schedules, where their arithmetic is not DL4J's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from dl4py.train.schedules import Clock, Schedule, check_positive, current
from dl4py.train.updaters import (
    AdaDelta,
    AdaMax,
    MomentUpdater,
    Nesterovs,
    RateUpdater,
    Tensors,
    toward,
)


@dataclass(frozen=True)
class Momentum(Nesterovs):
    """Steps by the velocity without looking ahead."""

    @staticmethod
    def _formula(gradient: Tensor, velocity: Tensor, rate: float, momentum: float) -> Tensors:
        velocity = velocity * momentum - gradient * rate
        return -velocity, velocity


@dataclass(frozen=True)
class _RootUpdater(RateUpdater):
    epsilon: float = 1e-7
    epsilon_under_root: bool = True
    """It divides by √(v + ε). The optimizers before Keras 2.11 mostly divide by √v + ε."""

    def _numbers(self, clock: Clock) -> tuple[float, ...]:
        epsilons = (self.epsilon, 0.0) if self.epsilon_under_root else (0.0, self.epsilon)
        return current(self.learning_rate, clock), *epsilons


def _over_root(gradient: Tensor, square: Tensor, numbers: Sequence[float]) -> Tensor:
    rate, under, beside = numbers
    return gradient / ((square + under).sqrt() + beside) * rate


@dataclass(frozen=True)
class KerasAdagrad(_RootUpdater):
    initial_accumulator_value: float = 0.1

    @property
    def _initial_state(self) -> tuple[float, ...]:
        return (self.initial_accumulator_value,)

    @staticmethod
    def _formula(gradient: Tensor, squares: Tensor, *numbers: float) -> Tensors:
        squares = squares + gradient * gradient
        return _over_root(gradient, squares, numbers), squares


@dataclass(frozen=True)
class KerasRmsProp(_RootUpdater):
    """Its state is the mean square; with momentum, the velocity first; if centered, those two and
    the mean. Those are the orders of DL4J's RmsProp, Adam and AMSGrad, which stand in for it.
    """

    rho: float = 0.9
    momentum: float = 0.0
    centered: bool = False

    @property
    def _initial_state(self) -> tuple[float, ...]:
        return (0.0,) * (3 if self.centered else 2 if self.momentum else 1)

    def _numbers(self, clock: Clock) -> tuple[float, ...]:
        return 1 - self.rho, self.momentum, *super()._numbers(clock)

    @staticmethod
    def _formula(gradient: Tensor, *rest: Any) -> Tensors:
        state, (pace, momentum, *numbers) = rest[:-5], rest[-5:]
        if len(state) == 1:
            square = toward(state[0], gradient * gradient, pace)
            return _over_root(gradient, square, numbers), square
        velocity, square, *centre = state
        square = toward(square, gradient * gradient, pace)
        centre = [toward(mean, gradient, pace) for mean in centre]
        variance = square - centre[0] * centre[0] if centre else square
        velocity = velocity * momentum + _over_root(gradient, variance, numbers)
        return velocity, velocity, square, *centre


@dataclass(frozen=True)
class KerasAdadelta(RateUpdater):
    """DL4J's AdaDelta times a learning rate."""

    rho: float = 0.95
    epsilon: float = 1e-7

    _initial_state = 0.0, 0.0

    def _numbers(self, clock: Clock) -> tuple[float, ...]:
        return current(self.learning_rate, clock), self.epsilon, 1 - self.rho

    @staticmethod
    def _formula(gradient: Tensor, square: Tensor, step_square: Tensor, *numbers: float) -> Tensors:
        rate, eps, pace = numbers
        step, *state = AdaDelta._formula(gradient, square, step_square, eps, pace)
        return step * rate, *state


@dataclass(frozen=True)
class KerasAdamax(AdaMax):
    """Unlike DL4J's, it adds epsilon to the divisor."""

    @staticmethod
    def _formula(gradient: Tensor, mean: Tensor, peak: Tensor, *numbers: float) -> Tensors:
        rate, eps, pace, size_pace = numbers
        mean = toward(mean, gradient, pace)
        peak = (peak - peak * size_pace).maximum(abs(gradient))
        return mean / (peak + eps) * rate, mean, peak


@dataclass(frozen=True)
class KerasNadam(MomentUpdater):
    """Dozat's, whose momentum rises from half of `beta1`. DL4J's is constant."""

    schedule_decay: float = 1.0

    def _numbers(self, clock: Clock) -> tuple[float, ...]:
        steps, rate = clock.iteration + 1, current(self.learning_rate, clock)
        now, following = self._momenta(np.array([steps, steps + 1]))
        # No factor is above beta1, so past this many their product is lost beside 1.
        factors = min(steps, math.ceil(40 / (1 - self.beta1)))
        product = self._momenta(np.arange(1, factors + 1)).prod()
        of_mean = rate * following / (1 - product * following)
        of_gradient = rate * (1 - now) / (1 - product)
        correction = 1 / (1 - self.beta2**steps)
        return of_mean, of_gradient, correction, self.epsilon, 1 - self.beta1, 1 - self.beta2

    def _momenta(self, steps: np.ndarray) -> np.ndarray:
        return np.asarray(self.beta1 * (1 - 0.5 * 0.96 ** (self.schedule_decay * steps)))

    @staticmethod
    def _formula(gradient: Tensor, mean: Tensor, square: Tensor, *numbers: float) -> Tensors:
        of_mean, of_gradient, correction, eps, pace, size_pace = numbers
        mean, square = toward(mean, gradient, pace), toward(square, gradient * gradient, size_pace)
        ahead = mean * of_mean + gradient * of_gradient
        return ahead / ((square * correction).sqrt() + eps), mean, square


@dataclass(frozen=True)
class KerasCosineDecay(Schedule):
    """A line up to any `warmup_target`, then half a cosine down to `alpha` times the peak."""

    initial_learning_rate: float
    decay_steps: float
    alpha: float = 0.0
    warmup_target: float | None = None
    warmup_steps: float = 0

    def __post_init__(self) -> None:
        check_positive("decay_steps", self.decay_steps)

    def value_at(self, iteration: int, epoch: int) -> float:
        peak, steps = self.initial_learning_rate, float(iteration)
        if self.warmup_target is not None:
            if steps < self.warmup_steps:
                return peak + (self.warmup_target - peak) * steps / self.warmup_steps
            peak, steps = self.warmup_target, steps - self.warmup_steps
        left = (1 + math.cos(math.pi * min(steps / self.decay_steps, 1))) / 2
        return peak * (self.alpha + (1 - self.alpha) * left)


@dataclass(frozen=True)
class KerasPolynomialDecay(Schedule):
    """Down to `end_learning_rate`. With `cycle`, it then aims at each multiple of the steps."""

    initial_learning_rate: float
    decay_steps: float
    end_learning_rate: float = 1e-4
    power: float = 1.0
    cycle: bool = False

    def __post_init__(self) -> None:
        check_positive("decay_steps", self.decay_steps)

    def value_at(self, iteration: int, epoch: int) -> float:
        done = iteration / self.decay_steps
        done = done / max(math.ceil(done), 1) if self.cycle else min(done, 1)
        fall = self.initial_learning_rate - self.end_learning_rate
        return self.end_learning_rate + fall * math.pow(1 - done, self.power)
