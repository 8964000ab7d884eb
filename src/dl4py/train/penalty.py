"""What regularization adds to the score."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from dl4py.kernels.assembly import assembling
from dl4py.kernels.buffer import empty
from dl4py.kernels.update import can_fuse, held, segments_of, sum_powers
from dl4py.runtime import Variables
from dl4py.runtime.program import Program
from dl4py.train.regularization import Regularization
from dl4py.train.schedules import Clock


class Penalty:
    """Several threads may call it at once. It holds the variables' tensors as they are now."""

    def __init__(self, variables: Variables, penalized: Mapping[str, Regularization]) -> None:
        self.replacements = variables.replacements
        groups: dict[Regularization, list[Tensor]] = defaultdict(list)
        for name, regularization in penalized.items():
            groups[regularization].append(variables[name])
        self._terms = [
            (regularization, _NativeSums(x) if can_fuse(x) else partial(_sum_of_powers, x))
            for regularization, x in groups.items()
        ]

    def __call__(self, clock: Clock) -> Tensor | float:
        return sum(
            factor * sum_of_powers(power)
            for regularization, sum_of_powers in self._terms
            for power, factor in enumerate(regularization.penalty_factors(clock), 1)
            if factor
        )


def _sum_of_powers(weights: list[Tensor], power: int) -> Tensor:
    wide = torch.promote_types(weights[0].dtype, torch.float32)
    return torch.stack(torch._foreach_norm(weights, power, dtype=wide)).pow(power).sum()


class _NativeSums:
    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._weights, self._segments = weights, segments_of([weights])
        self._programs: dict[int, Program] = {}

    def __call__(self, power: int) -> Tensor:
        if not (program := self._programs.get(power)):
            with assembling() as assembly:
                sums = empty(tasks := len(self._segments))
                sum_powers(tasks, held(self._segments), sums, power=power)
            program = self._programs[power] = Program(assembly, (), [sums])
        return torch.sum(*program())
