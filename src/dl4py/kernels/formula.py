"""Arithmetic on elements, as a value that a kernel can be compiled for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple, TypeAlias

from dl4py.kernels.language import Vec, choose, floats
from dl4py.kernels.scalar import is_costly, maximum

ScalarRule: TypeAlias = Callable[..., Vec]


class Reduction(Enum):
    SUM = 0.0
    MAX = -math.inf

    def join(self, a: Vec, b: Vec) -> Vec:
        return a + b if self is Reduction.SUM else maximum(a, b)

    def across_lanes(self, x: Vec) -> Vec:
        if self is Reduction.SUM:
            return x.total()
        return choose(x.is_nan().any(), floats(math.nan), x.largest())


class Term(NamedTuple):
    rule: ScalarRule | Reduction
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Formula:
    """Values are numbered: first the inputs, then the terms. Reductions go along a row."""

    inputs: int
    terms: tuple[Term, ...]
    outputs: tuple[int, ...]

    @classmethod
    def of(cls, rule: ScalarRule, inputs: int) -> "Formula":
        return cls(inputs, (Term(rule, tuple(range(inputs))),), (inputs,))

    @cached_property
    def is_costly(self) -> bool:
        return any(is_costly(term.rule) for term in self.terms)

    def value(self, number: int, known: dict[int, Vec], load: Callable[[int], Vec]) -> Vec:
        """It is computed from the `known` values and the inputs, and then is known too."""
        if number not in known and number < self.inputs:
            known[number] = load(number)
        elif number not in known:
            rule, operands = self.terms[number - self.inputs]
            assert not isinstance(rule, Reduction)
            known[number] = rule(*(self.value(n, known, load) for n in operands))
        return known[number]

    def __call__(self, inputs: Sequence[Vec]) -> list[Vec]:
        known: dict[int, Vec] = {}
        return [self.value(number, known, inputs.__getitem__) for number in self.outputs]


COPY = Formula(1, (), (0,))
