"""Penalties on the size of parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias, TypeVar

from dl4py.train.schedules import Clock, Rate, check_range, current

T = TypeVar("T")


@dataclass(frozen=True)
class WeightDecay:
    """Adds coeff·w to the updater's step, times the learning rate if `apply_lr`."""

    coeff: Rate
    apply_lr: bool = True

    def __post_init__(self) -> None:
        check_range("weight decay", self.coeff, scheduled=True)


# DL4J keeps a list, where one kind may come more than once. Those of a tuple add up.
Coefficient: TypeAlias = Rate | tuple[Rate, ...]
Decay: TypeAlias = Rate | WeightDecay | tuple[Rate | WeightDecay, ...]


def listed(setting: T | Sequence[T] | None) -> tuple[T, ...]:
    """A setting that may be one thing or several, without those that are None or 0."""
    return tuple(filter(None, setting if isinstance(setting, tuple | list) else [setting]))  # type: ignore[list-item]


def decays(setting: Decay | None) -> tuple[WeightDecay, ...]:
    given: tuple[Rate | WeightDecay, ...] = listed(setting)
    terms = (x if isinstance(x, WeightDecay) else WeightDecay(x) for x in given)
    return tuple(term for term in terms if term.coeff)


@dataclass(frozen=True)
class Regularization:
    l1: tuple[Rate, ...] = ()
    l2: tuple[Rate, ...] = ()
    weight_decay: tuple[WeightDecay, ...] = ()

    @classmethod
    def of(cls, l1: Coefficient | None, l2: Coefficient | None, decay: Decay | None) -> Self:
        return cls(listed(l1), listed(l2), decays(decay))

    def __post_init__(self) -> None:
        for coefficient in *self.l1, *self.l2:
            check_range("an l1 or l2 coefficient", coefficient, scheduled=True)

    def __bool__(self) -> bool:
        return bool(self.l1 or self.l2 or self.weight_decay)

    def penalty_factors(self, clock: Clock) -> tuple[float, float]:
        """In the score, of Σ|w| and Σw². Weight decay counts like l2, as in DL4J."""
        squared = [*self.l2, *(decay.coeff for decay in self.weight_decay)]
        return _total(self.l1, clock), _total(squared, clock) / 2

    def coefficients(self, clock: Clock, learning_rate: float) -> tuple[float, float, float]:
        """Of l1, l2 and weight decay."""
        decay = sum(
            current(decay.coeff, clock) * (learning_rate if decay.apply_lr else 1)
            for decay in self.weight_decay
        )
        return _total(self.l1, clock), _total(self.l2, clock), decay


def _total(coefficients: Sequence[Rate], clock: Clock) -> float:
    return sum(current(coefficient, clock) for coefficient in coefficients)
