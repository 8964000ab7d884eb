"""The training loop, as one of several processes runs it."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dl4py.data.dataset import Batches, Share
from dl4py.errors import ConfigurationError
from dl4py.runtime import Gradients, Part
from dl4py.train.distributed.all_reduce import GradientAllReduce
from dl4py.train.distributed.group import ProcessGroup
from dl4py.train.distributed.same_data import SameData
from dl4py.train.evaluation import Validation
from dl4py.train.listener import TrainingListener
from dl4py.train.loop import Loop
from dl4py.train.parts import loss_weights


class DistributedLoop(Loop):
    """Each process takes its rows of every batch, and all make the same update."""

    def _begin(self) -> None:
        super()._begin()
        model = self._model
        self._group = group = ProcessGroup(model._trainer.variables.device)
        self._all_reduce = GradientAllReduce(group, model._trainer)
        self._state.position.carried, self._state.position.processes = {}, group.size
        everyones = group.gather((self._seed, self._description()))
        self._seed, first = everyones[0]
        for rank, (_, description) in enumerate(everyones):
            for what, found in description.items():
                if found != first[what]:
                    raise ConfigurationError(
                        f"{what} must be the same in every process, but rank 0 has "
                        f"{first[what]} and rank {rank} has {found}. Give each the same model "
                        "or checkpoint, and all of the data: fit shares it out"
                    )
        self._same_data = SameData(group, self._training, self._seed)
        with self._state.lock.mutex:
            for variable in model._trainer.variables.values():
                group.broadcast(variable)
        self._state.is_replicated = True

    def _announce(self, listeners: list[TrainingListener]) -> None:
        with self._group.failing_together():  # only rank 0 looks at files
            super()._announce(listeners)

    def _description(self) -> dict[str, Any]:
        trainer = self._model._trainer
        shapes = [(name, x.shape, name in trainer.rules) for name, x in trainer.variables.items()]
        return {
            "the checksum of the variables' names and shapes": zlib.crc32(repr(shapes).encode()),
            "the iteration, epoch and batch": (*self._state.clock, self._state.position.batches),
            "gradient_accumulation": self._accumulation,
            "the last epoch": self._last_epoch,
            "the number of batches, examples and examples in a batch": self._training.cut[:3],
            "the kind of data": type(self._training.source).__name__,
            "whether there is validation data": bool(self._validation),
        }

    def _shares(self, shuffler: np.random.Generator, skip: int) -> Iterator[Share]:
        return self._same_data.epoch(shuffler, self._model.epoch_count, skip)

    def _backpropagate(self, share: Share, part: Part) -> Iterator[Gradients]:
        steps = super()._backpropagate(share, part) if any(part.loss_weights or ()) else None
        while True:
            yield self._all_reduce.step(steps, len(share.data or ()))
            if not self._state.position.carried:
                return

    def _loss_weights(self, shares: list[Share]) -> Sequence[tuple[float, ...] | None]:
        """None for a batch of which this rank has no rows."""
        mine = [self._reductions(x.data) if x.data else None for x in shares]
        if self._model._averages_examples:  # then no rank needs to hear from the others
            total = sum(x.total for x in shares)
            return [tuple(x.divisor / total for x in found) if found else None for found in mine]
        everyones = self._group.gather(mine)
        weights = iter(loss_weights([found for part in everyones for found in part if found]))
        by_rank = [[next(weights) if found else None for found in part] for part in everyones]
        return by_rank[self._group.rank]

    def _halts(self) -> bool:
        """All processes stop after the same batch, whichever of them was asked to."""
        interrupts = self._interrupts
        interrupts.patience = 1
        self._handlers.run_waiting()
        if self._state.position.carried:
            return False
        is_interrupted, stops = self._group.any(interrupts.waiting > 0, self._state.stop_requested)
        self._state.stop_requested |= stops
        if is_interrupted:
            interrupts.deliver()
        return stops

    def _validate(self, batches: Batches) -> Validation:
        """One result for all listeners, whether the ranks hold the same data or shares of it."""
        return Validation.joined(self._group.gather(super()._validate(batches)))

    def _cause(self, shares: list[Share]) -> str | None:
        with self._all_reduce.alone():
            mine = super()._cause(shares)
        causes = self._group.gather(mine)
        return next((f"Rank {rank}: {cause}" for rank, cause in enumerate(causes) if cause), None)
