"""The calls that a named op is tested on, by tests/nd4j and, against ND4J, by tests/interop."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from dl4py.ops.record import Array

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Sample:
    inputs: tuple[Array, ...]
    arguments: dict[str, Any] = field(default_factory=dict)
    reference: Callable[..., Any] | None = None
    """The outputs for the inputs, from NumPy or SciPy. Needed where ND4J cannot serve."""
    differs: str = ""
    """What ND4J 1.0.0-M2.1 does wrong with this call, and how one knows. The manual lists it."""
    canonical: Callable[..., Any] | None = None
    """Maps outputs that are right in several forms, such as an SVD's, to one."""
    holds: Callable[..., bool] | None = None
    """For a random op: what must be true of its outputs, and of ND4J's."""
    constant: tuple[int, ...] = ()
    """Positions of the float inputs that have no derivative."""
    rejected: str = ""
    """Part of the message of the error that this call must raise."""


SAMPLES: dict[Callable[..., Any], list[Sample]] = defaultdict(list)
_OPTIONS = ("reference", "differs", "canonical", "holds", "constant", "rejected")


def sample(*inputs: Any, **keywords: Any) -> Callable[[F], F]:
    """Decorates a rule with one call. The keywords are its arguments and the fields of Sample."""
    options = {name: keywords.pop(name) for name in _OPTIONS if name in keywords}

    def attach(rule: F) -> F:
        SAMPLES[rule].insert(0, Sample(tuple(map(np.asarray, inputs)), keywords, **options))
        return rule

    return attach
