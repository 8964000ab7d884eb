"""Variables that share an update rule, and their updater's state."""

from collections.abc import Iterable
from typing import TypeAlias

import torch
from torch import Tensor

from dl4py.kernels.machine import LINE
from dl4py.kernels.update import Coefficients
from dl4py.runtime import Variables
from dl4py.train.rules import UpdateRule
from dl4py.train.schedules import Clock, current
from dl4py.train.updaters import RateUpdater

UpdaterState: TypeAlias = dict[str, tuple[Tensor, ...]]

_NO_COEFFICIENTS = Coefficients(0.0, 0.0, 0.0)


class Block:
    """Each part of the state is one flat vector. `state` is given views of them, in their place."""

    def __init__(
        self, rule: UpdateRule, names: Iterable[str], variables: Variables, state: UpdaterState
    ) -> None:
        self.rule, self.updater = rule, rule.updater
        # Odd sizes go last, so that the others start on a cache line.
        self.names = tuple(sorted(names, key=lambda name: variables[name].numel() % LINE > 0))
        self.weights = variables.several(self.names)
        self._decoupled_decay: float = getattr(rule.updater, "decoupled_decay", 0.0)
        self.is_regularized = bool(rule.regularization or self._decoupled_decay)
        self.state = [self.new_vector().fill_(x) for x in rule.updater._initial_state]
        for name, *parts in zip(self.names, *map(self.views, self.state), strict=True):
            for part, earlier in zip(parts, state.get(name, ()), strict=False):
                part.copy_(earlier)
            state[name] = tuple(parts)

    def new_vector(self) -> Tensor:
        # float16 would round epsilon and most squared gradients to zero.
        wide = torch.promote_types(self.weights[0].dtype, torch.float32)
        return self.weights[0].new_empty(sum(x.numel() for x in self.weights), dtype=wide)

    def views(self, vector: Tensor) -> list[Tensor]:
        """One for each variable, in its memory order."""
        sizes = [x.numel() for x in self.weights]
        pieces = zip(torch.split(vector, sizes), self.weights, strict=True)
        return [piece.as_strided(like.shape, like.stride()) for piece, like in pieces]

    def rate(self, clock: Clock) -> float:
        updater = self.updater
        return current(updater.learning_rate, clock) if isinstance(updater, RateUpdater) else 1.0

    def coefficients(self, clock: Clock) -> Coefficients[float]:
        if not self.is_regularized:
            return _NO_COEFFICIENTS
        l1, l2, decay = self.rule.regularization.coefficients(clock, rate := self.rate(clock))
        return Coefficients(l1, l2, decay + self._decoupled_decay * rate)
