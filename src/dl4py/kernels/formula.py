"""Arithmetic on elements, as a value that a kernel can be compiled for."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple, TypeAlias

from dl4py.kernels.language import Vec, rounded_off
from dl4py.kernels.scalar import is_costly, maximum

ScalarRule: TypeAlias = Callable[..., Vec]


class Reduction(Enum):
    SUM = 0.0
    MAX = -math.inf

    def join(self, a: Vec, b: Vec) -> Vec:
        return a + b if self is Reduction.SUM else maximum(a, b)

    def of(self, values: Sequence[Vec]) -> Vec:
        half = len(values) // 2
        return self.join(self.of(values[:half]), self.of(values[half:])) if half else values[0]

    def across_lanes(self, x: Vec) -> Vec:
        return x.total() if self is Reduction.SUM else x.largest()


class Term(NamedTuple):
    rule: ScalarRule | Reduction
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Formula:
    """Values are numbered: first the inputs, then the terms. Reductions go along a row.

    Each term is rounded, so a value has the same bits wherever it is computed. Were a product
    merged into the next sum, x·k − max(x·k) might have no zero.
    """

    inputs: int
    terms: tuple[Term, ...]
    outputs: tuple[int, ...]

    @classmethod
    def of(cls, rule: ScalarRule, inputs: int) -> "Formula":
        return cls(inputs, (Term(rule, tuple(range(inputs))),), (inputs,))

    def giving(self, positions: Iterable[int]) -> "Formula":
        return replace(self, outputs=tuple(self.outputs[n] for n in positions))

    def summing(self, positions: Iterable[int]) -> "Formula":
        """With each of these outputs replaced by its sum along the row."""
        terms, outputs = [*self.terms], [*self.outputs]
        for n in positions:
            terms.append(Term(Reduction.SUM, (outputs[n],)))
            outputs[n] = self.inputs + len(terms) - 1
        return Formula(self.inputs, tuple(terms), tuple(outputs))

    @cached_property
    def stages(self) -> list[list[tuple[int, Term]]]:
        """The terms with their numbers, by how many passes along the row they need."""
        passes, stages = [0] * self.inputs, list[list[tuple[int, Term]]]([[]])
        for number, term in enumerate(self.terms, self.inputs):
            passes.append(max(passes[n] for n in term.operands) + isinstance(term.rule, Reduction))
            stages += [[]] * (passes[-1] == len(stages))
            stages[passes[-1]].append((number, term))
        return stages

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
            known[number] = rounded_off(rule(*(self.value(n, known, load) for n in operands)))
        return known[number]

    def __call__(self, inputs: Sequence[Vec]) -> list[Vec]:
        known: dict[int, Vec] = {}
        return [self.value(number, known, inputs.__getitem__) for number in self.outputs]


COPY = Formula(1, (), (0,))
