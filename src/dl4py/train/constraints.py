"""Limits that parameters are put back within after each update."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

import torch
from torch import Tensor

from dl4py.errors import ConfigurationError, unknown_name
from dl4py.train.schedules import check_positive, check_range

GROUPS = ("weights", "biases", "all")


@dataclass(frozen=True, kw_only=True)
class Constraint:
    """Subclasses are frozen dataclasses."""

    params: str | Sequence[str] = "weights"
    """One of "weights", "biases" and "all", or a list of a layer's keys, such as ["RW"]."""

    def __post_init__(self) -> None:
        if not isinstance(self.params, str):
            object.__setattr__(self, "params", tuple(sorted(self.params)))
        elif self.params not in GROUPS:
            raise unknown_name("group of parameters", self.params, [*GROUPS, "or a list of keys"])

    def check(self, rank: int) -> None:
        """Raise if it cannot apply to a parameter with so many axes."""

    def apply(self, parameter: Tensor) -> None:
        raise NotImplementedError


Constraints: TypeAlias = Constraint | Sequence[Constraint]


@dataclass(frozen=True)
class NonNegativeConstraint(Constraint):
    """After each update, sets negative values to 0."""

    def apply(self, parameter: Tensor) -> None:
        parameter.clamp_(min=0)


@dataclass(frozen=True, kw_only=True)
class NormConstraint(Constraint):
    dimensions: int | Sequence[int] = ()
    """The axes, of the parameter's shape in DL4J, that each L2 norm is over; by default all."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "dimensions", self._axes)

    @property
    def _axes(self) -> tuple[int, ...]:
        return (self.dimensions,) if isinstance(self.dimensions, int) else tuple(self.dimensions)

    def check(self, rank: int) -> None:
        # Earlier versions of DL4J hold a vector as one row, so their files give its axis as 1.
        if not all(0 <= axis < max(rank, 2) for axis in self._axes):
            raise ConfigurationError(
                f"expected dimensions from 0 to {rank - 1}, found {list(self._axes)}"
            )

    def _norms(self, parameter: Tensor) -> Tensor:
        axes = self._axes if self._axes and parameter.ndim > 1 else None
        wide = torch.promote_types(parameter.dtype, torch.float32)
        norms: Tensor = torch.linalg.vector_norm(parameter, dim=axes, keepdim=True, dtype=wide)
        return norms

    def _clamp(self, parameter: Tensor, low: float, high: float, epsilon: float) -> None:
        for _ in range(2):  # as DL4J does: each pass shrinks every norm by about epsilon
            norms = self._norms(parameter)
            parameter.mul_(norms.clamp(low, high).div_(norms + epsilon))


@dataclass(frozen=True)
class UnitNormConstraint(NormConstraint):
    """After each update, scales to a norm of 1. Zeros stay as they are."""

    def apply(self, parameter: Tensor) -> None:
        norms = self._norms(parameter)
        parameter.div_(norms.masked_fill_(norms == 0, 1))


@dataclass(frozen=True)
class MaxNormConstraint(NormConstraint):
    """After each update, scales down whatever has a norm above `max_norm`."""

    max_norm: float
    _: KW_ONLY
    epsilon: float = 1e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("max_norm", self.max_norm)
        check_positive("epsilon", self.epsilon)

    def apply(self, parameter: Tensor) -> None:
        self._clamp(parameter, 0, self.max_norm, self.epsilon)


@dataclass(frozen=True)
class MinMaxNormConstraint(NormConstraint):
    """Moves each norm by the share `rate` of the way into [min, max]."""

    min: float
    max: float
    _: KW_ONLY
    rate: float = 1.0
    epsilon: float = 1e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("epsilon", self.epsilon)
        if not (0 <= self.min <= self.max < math.inf and 0 < self.rate <= 1):
            raise ConfigurationError(
                "expected 0 <= min <= max and a rate in (0, 1], "
                f"found min={self.min}, max={self.max} and rate={self.rate}"
            )

    def apply(self, parameter: Tensor) -> None:
        if self.rate == 1:
            self._clamp(parameter, self.min, self.max, self.epsilon)
        else:
            norms = self._norms(parameter)
            wanted = norms.lerp(norms.clamp(self.min, self.max), self.rate)
            parameter.mul_(wanted.div_(norms + self.epsilon))
