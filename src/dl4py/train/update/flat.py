"""The update on PyTorch's kernels, in place on a copy of the gradients that lies end to end."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import repeat

import torch
from torch import Tensor

from dl4py.kernels.update import MODERATE
from dl4py.train.normalization import Keys
from dl4py.train.schedules import Clock
from dl4py.train.update.block import Block


class FlatUpdate:
    """For any device and type. Only `begin` and `commit` wait for the device."""

    def __init__(self, blocks: Sequence[Block], statistics: Mapping[str, Tensor]) -> None:
        self._blocks, self._statistics = [*map(_FlatBlock, blocks)], statistics
        self._views = {
            name: view
            for block, flat in zip(blocks, self._blocks, strict=True)
            for name, view in zip(block.names, flat.views, strict=True)
        }
        self._gradients: dict[Hashable, Tensor] = {x.block: x.vector for x in self._blocks}
        self._gradients.update(self._views)

    def gather(self, given: Mapping[str, Tensor], clock: Clock) -> list[Tensor]:
        """It gives the gradients and the new statistics in a few vectors."""
        self._clock = clock
        if self._views:
            torch._foreach_copy_([*self._views.values()], [given[name] for name in self._views])
        self._new_statistics = [given[name] for name in self._statistics]
        vectors = [block.vector for block in self._blocks]
        return [*vectors, _flat(self._new_statistics)] if self._statistics else vectors

    def begin(self, given: Mapping[str, Tensor], clock: Clock) -> None:
        vectors = self.gather(given, clock)
        self._norms = [*map(_norm, vectors)]
        self._is_finite = all(map(_is_finite, vectors, self._norms))

    def norms(self, keys: Keys) -> Tensor:
        return torch.stack(torch._foreach_norm([self._gradients[key] for key in keys]))

    def scale(self, keys: Keys, factors: Tensor) -> None:
        tensors = [self._gradients[key] for key in keys]
        if factors.ndim:
            torch._foreach_mul_(tensors, factors.unbind())
        else:
            for x in tensors:
                x.mul_(factors)

    def clamp(self, keys: Keys, limit: float) -> None:
        tensors = [self._gradients[key] for key in keys]
        torch._foreach_clamp_min_(tensors, -limit)
        torch._foreach_clamp_max_(tensors, limit)

    def add_penalties(self) -> None:
        for block in self._blocks:
            block.add_penalties(self._clock)

    def commit(self) -> bool:
        if not self._is_finite:
            return False
        # Copying the state would slow every step, so it is done only where one may overflow.
        is_risky = any(map(_FlatBlock.is_risky, self._blocks, self._norms, repeat(self._clock)))
        earlier = [(x, x.clone()) for flat in self._blocks for x in flat.block.state if is_risky]
        for block in self._blocks:
            block.make_steps(self._clock)
        if not all(block.stays_finite() for block in self._blocks):
            for part, before in earlier:
                part.copy_(before)
            return False
        self._write(self._new_statistics)
        return True

    def commit_if(self, condition: Tensor) -> Tensor:
        """A step that is not taken becomes zeros, so no kernel is launched for each variable.

        The updater's state advances either way.
        """
        for block in self._blocks:
            block.make_steps(self._clock)
            condition = condition & block.would_be_finite()
        for block in self._blocks:
            block.vector.masked_fill_(~condition, 0)
        self._write(_chosen(condition, self._new_statistics, self._statistics.values()))
        return condition

    def _write(self, statistics: list[Tensor]) -> None:
        for block in self._blocks:
            torch._foreach_add_(block.weights, block.views, alpha=block.sign)
        if statistics:
            torch._foreach_copy_([*self._statistics.values()], statistics)
        self._new_statistics = []


class _FlatBlock:
    """Its vector holds the gradients, and then the steps."""

    def __init__(self, block: Block) -> None:
        self.block, self.weights, self.sign = block, block.weights, 1 if block.rule.ascends else -1
        self.vector = block.new_vector()
        self.views = block.views(self.vector)
        self._is_narrow = self.vector.dtype != self.weights[0].dtype

    def is_risky(self, gradient_norm: float, clock: Clock) -> bool:
        return self._is_narrow or not gradient_norm * max(self.block.rate(clock), 1) < MODERATE

    def add_penalties(self, clock: Clock) -> None:
        l1, l2, _ = self.block.coefficients(clock)
        if l1:
            torch._foreach_add_(self.views, torch._foreach_sign(self.weights), alpha=l1)
        if l2:
            torch._foreach_add_(self.views, self.weights, alpha=l2)

    def make_steps(self, clock: Clock) -> None:
        updater, vectors = self.block.updater, (self.vector, *self.block.state)
        results = updater._formula(*vectors, *updater._numbers(clock))
        for vector, result in zip(vectors, results, strict=True):
            vector.copy_(result)
        if decay := self.block.coefficients(clock).decay:
            torch._foreach_add_(self.views, self.weights, alpha=decay)

    def stays_finite(self) -> bool:
        is_moderate = not self._is_narrow and _norm(self.vector) < MODERATE
        return is_moderate or bool(self.would_be_finite())

    def would_be_finite(self) -> Tensor:
        if not self.vector.numel():
            return self.vector.new_ones((), dtype=torch.bool)
        moved = torch._foreach_add(self.weights, self.views, alpha=self.sign)
        largest = torch.stack(torch._foreach_norm([x for x in moved if x.numel()], math.inf))
        return largest.to(self.weights[0].dtype).isfinite().all()


def _chosen(condition: Tensor, new: list[Tensor], old: Iterable[Tensor]) -> list[Tensor]:
    """The new statistics if `condition` holds, and else the old ones."""
    if not new:
        return new
    chosen = torch.where(condition, _flat(new), _flat(old))
    pieces = chosen.split_with_sizes([x.numel() for x in new])
    return [piece.view_as(x) for x, piece in zip(new, pieces, strict=True)]


def _flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([x.flatten() for x in tensors])


def _norm(x: Tensor) -> float:
    return math.sqrt(torch.dot(x, x))  # as fast as a sum, and it bounds every element


def _is_finite(x: Tensor, norm: float) -> bool:
    return math.isfinite(norm) or bool(x.isfinite().all())  # the norm alone may overflow
