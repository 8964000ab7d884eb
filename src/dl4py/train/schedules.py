"""Values that change as training goes on."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Literal, NamedTuple, TypeAlias

from dl4py.errors import ConfigurationError, check_name


class Clock(NamedTuple):
    """How many iterations and epochs are done."""

    iteration: int = 0
    epoch: int = 0


class Schedule:
    """Subclasses are frozen dataclasses, so that equal schedules share an updater block."""

    def value_at(self, iteration: int, epoch: int) -> float:
        raise NotImplementedError


Rate: TypeAlias = float | Schedule


def current(rate: Rate, clock: Clock) -> float:
    return rate.value_at(*clock) if isinstance(rate, Schedule) else rate


def check_range(name: str, value: object, below: float = math.inf, scheduled: bool = False) -> None:
    """Refuse all but a number from 0 up, or a schedule if the setting can be `scheduled`."""
    if isinstance(value, Schedule) and scheduled:
        return
    if not isinstance(value, Real) or not 0 <= float(value) < below:
        span = "from 0 up" if below == math.inf else f"in [0, {below})"
        raise ConfigurationError(
            f"{name} is a number {span}{' or a schedule' * scheduled}, found {value!r}"
        )


def check_positive(name: str, value: float) -> None:
    if not value > 0:
        raise ConfigurationError(f"{name} must be above 0, found {value}")


@dataclass(frozen=True)
class FixedSchedule(Schedule):
    """Always `value`."""

    value: float

    def value_at(self, iteration: int, epoch: int) -> float:
        return self.value


@dataclass(frozen=True)
class RampSchedule(Schedule):
    """A warm-up: the base times min(1, (iteration + 1) / num_iter)."""

    base_schedule: Rate
    num_iter: int

    def __post_init__(self) -> None:
        check_range("base_schedule", self.base_schedule, scheduled=True)
        check_positive("num_iter", self.num_iter)

    def value_at(self, iteration: int, epoch: int) -> float:
        share = min(1, (iteration + 1) / self.num_iter)
        return share * current(self.base_schedule, Clock(iteration, epoch))


@dataclass(frozen=True)
class ScaledSchedule(Schedule):
    base: Rate
    factor: float

    def value_at(self, iteration: int, epoch: int) -> float:
        return self.factor * current(self.base, Clock(iteration, epoch))


@dataclass(frozen=True, kw_only=True)
class CountingSchedule(Schedule):
    """A function of either the iteration or the epoch."""

    schedule_type: Literal["iteration", "epoch"] = "iteration"

    def __post_init__(self) -> None:
        check_name("schedule_type", self.schedule_type, Clock._fields)

    def value_at(self, iteration: int, epoch: int) -> float:
        return self._value(iteration if self.schedule_type == "iteration" else epoch)

    def _value(self, i: int) -> float:
        raise NotImplementedError


@dataclass(frozen=True)
class StepSchedule(CountingSchedule):
    """initial_value · decay_rate^⌊i / step⌋"""

    initial_value: float
    decay_rate: float
    step: float

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("step", self.step)

    def _value(self, i: int) -> float:
        return float(self.initial_value * self.decay_rate ** math.floor(i / self.step))


@dataclass(frozen=True)
class ExponentialSchedule(CountingSchedule):
    """initial_value · gamma^i"""

    initial_value: float
    gamma: float

    def _value(self, i: int) -> float:
        return self.initial_value * self.gamma**i


@dataclass(frozen=True)
class InverseSchedule(CountingSchedule):
    """initial_value / (1 + gamma·i)^power"""

    initial_value: float
    gamma: float
    power: float

    def _value(self, i: int) -> float:
        return self.initial_value / math.pow(1 + self.gamma * i, self.power)


@dataclass(frozen=True)
class PolySchedule(CountingSchedule):
    """initial_value · (1 − i/max_iter)^power, and 0 from max_iter on. DL4J's has a plus sign."""

    initial_value: float
    power: float
    max_iter: int

    def _value(self, i: int) -> float:
        if i >= self.max_iter:
            return 0.0
        return self.initial_value * math.pow(1 - i / self.max_iter, self.power)


@dataclass(frozen=True)
class CosineSchedule(CountingSchedule):
    """initial_value · (1 + cos(π·i/max_iter)) / 2, and 0 from max_iter on. DL4J lacks it."""

    initial_value: float
    max_iter: int

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("max_iter", self.max_iter)

    def _value(self, i: int) -> float:
        return self.initial_value * (1 + math.cos(math.pi * min(i / self.max_iter, 1))) / 2


@dataclass(frozen=True)
class SigmoidSchedule(CountingSchedule):
    """initial_value / (1 + exp(−gamma·(i − step_size))), which falls for a negative gamma."""

    initial_value: float
    gamma: float
    step_size: int

    def _value(self, i: int) -> float:
        z = self.gamma * (i - self.step_size)
        return self.initial_value * math.exp(min(z, 0)) / (1 + math.exp(-abs(z)))  # no overflow


@dataclass(frozen=True)
class MapSchedule(CountingSchedule):
    """Each of `values`, as in {0: 0.1, 500: 0.01}, holds from its key until the next."""

    values: Mapping[int, float] | Iterable[tuple[int, float]]

    def __post_init__(self) -> None:
        super().__post_init__()
        values = dict(self.values)
        if 0 not in values:
            raise ConfigurationError(f"the values must start at the key 0, found {list(values)}")
        object.__setattr__(self, "values", tuple(sorted(values.items())))  # hashable

    def _value(self, i: int) -> float:
        assert isinstance(self.values, tuple)
        return float(self.values[bisect.bisect(self.values, (i, math.inf)) - 1][1])


@dataclass(frozen=True)
class CycleSchedule(CountingSchedule):
    """In each cycle: a line up to the maximum, a line back, then `annealing_length` of decay."""

    initial_learning_rate: float
    max_learning_rate: float
    cycle_length: int
    annealing_length: int
    annealing_decay: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("cycle_length", self.cycle_length)

    def _value(self, i: int) -> float:
        position, sloped = i % self.cycle_length, self.cycle_length - self.annealing_length
        low, half = self.initial_learning_rate, sloped // 2
        if position < 2 * half:
            return low + (self.max_learning_rate - low) * (1 - abs(position - half) / half)
        return low * self.annealing_decay ** (position - sloped)
