"""Adds up the processes' gradients, bucket by bucket, while the backward pass still runs."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor

from dl4py.kernels.machine import beside_kernels
from dl4py.runtime import Gradients
from dl4py.runtime.replica import REPLICA
from dl4py.train.distributed.group import ProcessGroup
from dl4py.train.trainer import Trainer

# Small enough that a model of a few million parameters fills several.
_BUCKET_BYTES = 4 << 20


class _Bucket:
    def __init__(self, variables: Mapping[str, Tensor], strides: Mapping[str, Any]) -> None:
        sizes, first = [x.numel() for x in variables.values()], next(iter(variables.values()))
        self.flat = first.new_empty(sum(sizes), dtype=_wide(first))
        pieces = zip(variables.items(), torch.split(self.flat, sizes), strict=True)
        self.views = {name: piece.as_strided(x.shape, strides[name]) for (name, x), piece in pieces}


class GradientAllReduce:
    """The first step shows in which order gradients appear, and the buckets are laid out by that.

    All processes send the buckets in the same order, whichever gradients each one finds.
    """

    def __init__(self, group: ProcessGroup, trainer: Trainer) -> None:
        self._group, self._trainer = group, trainer
        self._buckets: list[_Bucket] = []
        self._views: dict[str, Tensor] = {}
        self._statistics: list[str] = []
        self._arrived: dict[str, None] = {}
        self._sums: list[Any] = []

    def seed(self, shared: int) -> int:
        return shared + (self._group.rank << 64)

    def step(self, steps: Iterator[Gradients] | None, rows: int) -> Gradients:
        """The next of everyone's `steps`, joined. A process that has no rows has no `steps`."""
        self._arrived, self._sums = {}, []
        with self._taking_part():
            mine = next(steps) if steps else Gradients(torch.zeros(()), {}, {}, {})
        if not self._buckets:
            self._lay_out(mine)
        for name, view in self._views.items():
            if name not in self._arrived:
                self.arrive(name, mine.gradients[name] if name in mine.gradients else view.zero_())
        return self._joined(mine, rows if steps else 0)

    def alone(self) -> AbstractContextManager[None]:
        """For running the last step again, with its random numbers and without sending."""
        self._buckets, self._views = [], {}
        return self._taking_part()

    @contextmanager
    def _taking_part(self) -> Iterator[None]:
        token = REPLICA.set(self)
        try:
            yield
        finally:
            REPLICA.reset(token)

    def arrive(self, name: str, gradient: Tensor | None) -> None:
        if gradient is None:
            return
        self._arrived[name] = None
        if name in self._views:
            beside_kernels(self._views[name].copy_, gradient)
        for bucket in self._buckets[len(self._sums) :]:
            if not bucket.views.keys() <= self._arrived.keys():
                break
            self._sums.append(self._group.start_all_reduce(bucket.flat))

    def _lay_out(self, mine: Gradients) -> None:
        seen = self._group.gather((list(self._arrived), list(mine.updates)))
        # In rank 0's memory order, which is as a rule everyone's, so the update copies nothing.
        own = {name: self._trainer.variables[name].stride() for name in self._trainer.rules}
        strides = self._group.gather(own)[0]
        self._statistics = list(dict.fromkeys(name for _, names in seen for name in names))
        order = [*(name for names, _ in seen for name in names), *self._trainer.rules]
        groups: list[dict[str, Tensor]] = []
        room, dtype = 0, None
        for name in dict.fromkeys(order):
            x = self._trainer.variables[name]
            if room <= 0 or _wide(x) != dtype:
                groups.append({})
                room, dtype = _BUCKET_BYTES, _wide(x)
            groups[-1][name] = x
            room -= x.nbytes
        self._buckets = [_Bucket(group, strides) for group in groups]
        self._views = {name: x for bucket in self._buckets for name, x in bucket.views.items()}
        self._arrived = {}

    def _joined(self, mine: Gradients, rows: int) -> Gradients:
        """One more sum settles the loss, which gradients exist, and the running statistics."""
        group, variables = self._group, self._trainer.variables
        flags = [rows, bool(mine.outputs), *(name in mine.gradients for name in self._views)]
        statistics = [mine.updates.get(name, variables[name]) for name in self._statistics]
        parts = [mine.loss, torch.tensor(flags), *(x.double() * rows for x in statistics)]
        tail = torch.cat([x.to(group.device, torch.float64).reshape(-1) for x in parts])
        for work in *self._sums, group.start_all_reduce(tail):
            group.wait(work)
        loss, counts, *sums = torch.split(tail, [x.numel() for x in parts])
        all_rows, goes_on, *exists = counts.tolist()
        updates = zip(self._statistics, statistics, sums, strict=True)
        return Gradients(
            loss[0],
            {
                name: x
                for (name, x), found in zip(self._views.items(), exists, strict=True)
                if found
            },
            {name: (total / all_rows).view(x.shape).to(x.dtype) for name, x, total in updates},
            mine.outputs or ({"/idle": loss} if goes_on else {}),
        )


def _wide(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)
