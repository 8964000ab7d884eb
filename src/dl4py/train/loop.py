"""The one training loop."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import compress, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from dl4py.data.dataset import Batches, Share
from dl4py.errors import Dl4pyError
from dl4py.runtime import Gradients, Part
from dl4py.tensors import are_nonzero
from dl4py.train.evaluation import Validation
from dl4py.train.gradient_flow import check_gradient_flow
from dl4py.train.history import History
from dl4py.train.interrupts import DeferredHandlers, Interrupts
from dl4py.train.listener import TrainingListener
from dl4py.train.nonfinite import first_cause
from dl4py.train.parts import Reductions, accumulated, loss_weights

if TYPE_CHECKING:
    from dl4py.train.model import Model


class Loop:
    """One call of `fit`. However it ends, the model and its position agree on a whole step."""

    def __init__(
        self,
        model: "Model",
        training: Batches,
        validation: Batches | None,
        class_weights: Sequence[float] | None,
        accumulation: int,
        listeners: list[Any],
        last_epoch: int,
    ) -> None:
        self._model, self._training, self._validation = model, training, validation
        self._class_weights, self._last_epoch = class_weights, last_epoch
        self._state, self._accumulation = model.training_state, accumulation
        self._seed = self._state.seed
        self._listeners = sorted(listeners, key=lambda x: getattr(x, "_hears_last", False))
        self._history, self._interrupts = History(), Interrupts()
        self._handlers = DeferredHandlers(self._state.lock.mutex)
        self._class_names: list[str] | None = None

    def run(self) -> History:
        model, interrupts = self._model, self._interrupts
        # An object of another class needs only the calls for epochs and iterations.
        attentive = [x for x in self._listeners if isinstance(x, TrainingListener)]
        tracks_gradients = torch.is_grad_enabled()
        self._begin()
        with interrupts, self._handlers:
            try:
                interrupts.patience = 1
                self._announce(attentive)
                self._handlers.install()  # only now, as a listener may set one
                while not self._halts() and model.epoch_count < self._last_epoch:
                    if self._train_epoch():
                        self._end_epoch()
            except KeyboardInterrupt:
                interrupts.patience = 1
                torch.set_grad_enabled(tracks_gradients)  # it may have cut a `no_grad` short
                for listener in attentive:
                    listener.on_interrupt(model)
                raise
            finally:
                interrupts.patience = math.inf
                if not self._training.is_repeatable:
                    with self._state.lock.mutex:
                        self._state.position.rewind()  # an iterator keeps its own place
            self._state.position.best = None
            for listener in attentive:
                listener.on_fit_end(model, self._history)
        if interrupts.waiting:
            interrupts.deliver()
        return self._history

    def _begin(self) -> None:
        cut = self._training.cut
        position = self._state.position
        self._state.stop_requested = self._state.is_replicated = False
        with self._state.lock.mutex:
            if position.cut != cut:
                position.rewind()
            if position.processes > 1:
                position.carried = {}  # it is one process's, so that batch starts again
            position.cut, position.processes = cut, 1

    def _announce(self, listeners: list[TrainingListener]) -> None:
        for listener in listeners:
            listener.on_fit_start(self._model)

    def _train_epoch(self) -> bool:
        """Whether it reached the end."""
        for listener in self._listeners:
            listener.on_epoch_start(self._model)
        shuffler = np.random.default_rng([self._seed, self._model.epoch_count])
        ahead = self._shares(shuffler, self._state.position.batches)
        if self._accumulation > 1 and self._training.may_reuse_buffers:
            ahead = map(Share.kept, ahead)
        while shares := [*islice(ahead, self._accumulation)]:
            for gradients in self._steps(shares):
                if not self._model._trainer.is_flow_checked:
                    self._check_gradient_flow(gradients.gradients)
                self._take(gradients, shares)
                del gradients  # their memory serves the next step
                if self._halts():
                    return self._state.position.batches == self._training.count
        return True

    def _check_gradient_flow(self, gradients: Mapping[str, Tensor]) -> None:
        model = self._model
        moves = are_nonzero([*gradients.values()])
        idle = model._trainer.rules.keys() - compress(gradients, moves)
        if idle and (losses := model._loss_names()):
            check_gradient_flow(model._graph, losses, idle)
        model._trainer.is_flow_checked = True

    def _take(self, gradients: Gradients, shares: list[Share]) -> None:
        model, interrupts, trainer = self._model, self._interrupts, self._model._trainer
        score = float(trainer.score(gradients))
        interrupts.patience = math.inf
        with self._state.lock.mutex:
            if is_taken := math.isfinite(score) and trainer.apply(gradients):
                self._note(score, gradients.outputs, shares)
        if not is_taken:
            interrupts.patience = 0
            raise self._not_finite(score, shares)
        interrupts.patience = 1
        for listener in self._listeners:
            listener.iteration_done(model, score)

    def _note(self, score: float, carried: dict[str, Tensor], shares: list[Share]) -> None:
        self._state.position.advance(score, carried, [x.total for x in shares])
        self._history.scores.append(score)
        self._adopt_names()

    def _adopt_names(self) -> None:
        """They go with an update: a fit that makes none renames nothing, and a stream shows its
        names only as it is read.
        """
        self._model._adopt_feature_names(self._training)
        self._model._adopt_preprocessor(self._training)
        if (found := self._training.class_names) and found is not self._class_names:
            self._model._adopt_class_names(found)
            self._class_names = found

    def _end_epoch(self) -> None:
        model, history = self._model, self._history
        interrupts, clock = self._interrupts, self._state.clock
        ended = copy.copy(self._state.position)
        patience, interrupts.patience = interrupts.patience, math.inf
        with self._state.lock.mutex:
            self._state.clock = clock._replace(epoch=clock.epoch + 1)
            self._state.position.rewind()
        try:
            interrupts.patience = patience
            self._handlers.run_waiting()
            if self._validation:
                score, _, evaluation = self._validate(self._validation)
                history.validation_scores.append(score)
                history.validation_accuracies += [evaluation.accuracy] if evaluation else []
            interrupts.patience = math.inf
        except KeyboardInterrupt:  # no listener has heard the end, so it is still to come
            interrupts.patience = math.inf
            with self._state.lock.mutex:
                self._state.clock = clock
                vars(self._state.position).update(vars(ended))
            raise
        history.epoch_scores.append(ended.score_sum / max(ended.iterations, 1))
        interrupts.patience = 1
        for listener in self._listeners:
            listener.on_epoch_end(model, history)

    def _shares(self, shuffler: np.random.Generator, skip: int) -> Iterator[Share]:
        return self._training.epoch(shuffler, skip=skip)

    def _steps(self, shares: list[Share]) -> Iterator[Gradients]:
        """The gradients for each update that these batches make together."""
        weights = self._loss_weights(shares)
        if len(shares) == 1:
            return self._backpropagate(shares[0], Part(weights[0]))

        def differentiate(number: int, statistics: Mapping[str, Tensor]) -> Gradients:
            part = Part(weights[number], number, statistics)
            return next(self._backpropagate(shares[number], part))

        return iter([accumulated(partial(differentiate, n) for n in range(len(shares)))])

    def _backpropagate(self, share: Share, part: Part) -> Iterator[Gradients]:
        assert share.data is not None
        return self._model._backpropagate(share.data, self._class_weights, part)

    def _loss_weights(self, shares: list[Share]) -> Sequence[tuple[float, ...] | None]:
        if len(shares) == 1:
            return [None]
        return loss_weights([self._reductions(x.data) for x in shares if x.data])

    @cached_property
    def _reductions(self) -> Reductions:
        return self._model._reductions()

    def _halts(self) -> bool:
        """Let through the signals that have waited, and tell whether a listener asked to stop."""
        self._handlers.run_waiting()
        self._interrupts.patience = 0
        if self._interrupts.waiting:
            self._interrupts.deliver()
        return self._state.stop_requested

    def _validate(self, batches: Batches) -> Validation:
        return self._model._validate(batches)

    def _cause(self, shares: list[Share]) -> str | None:
        again = (
            self._model._backpropagate(share.data, self._class_weights, Part(number=number))
            for number, share in enumerate(shares)
            if share.data
        )
        return next(filter(None, map(first_cause, again)), None)

    def _not_finite(self, score: float, shares: list[Share]) -> Dl4pyError:
        model = self._model
        what = "a gradient, a statistic or the update is not finite"
        cause = self._cause(shares)
        if not cause and not math.isfinite(model._trainer.penalty()):
            cause = "The regularisation penalty overflowed."
        if not cause and math.isfinite(score):
            cause = "The gradients are finite, so the step overflowed."
        return Dl4pyError(
            f"{what if math.isfinite(score) else f'the score is {score}'} at iteration "
            f"{model.iteration_count} (epoch {model.epoch_count + 1}, batch "
            f"{self._state.position.batches + 1}), so training stopped before that update. "
            f"{cause or 'Op by op, the batch gives finite numbers.'} "
            "Check the data, or lower the learning rate"
        )
