"""What every trainable model has in common, and the one training loop."""

import math
import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, TypeAlias

import numpy as np

from dl4py.data.dataset import Arrays, Batches, Data, DataSet
from dl4py.errors import ConfigurationError, DataError, Dl4pyError
from dl4py.evaluation import Evaluation
from dl4py.runtime import Gradients, OpListener, observed_by
from dl4py.train.assessing import Assessment, evaluate, validate
from dl4py.train.history import History
from dl4py.train.listener import TrainingListener
from dl4py.train.progress import ProgressBar
from dl4py.train.trainer import Trainer

Listener: TypeAlias = TrainingListener | OpListener


class Model(ABC):
    """A front end says how a batch becomes gradients. Fitting and evaluating are shared."""

    def __init__(self, trainer: Trainer, seed: int) -> None:
        self._trainer = trainer
        self._seed = seed % 2**64  # Java's seeds are signed
        self._listeners: list[Listener] = []
        self._class_names: list[str] | None = None
        self.preprocessor: Callable[[Any], Any] | None = None
        """Turns raw data into what `output` takes. The model never applies it by itself."""

    @property
    def class_names(self) -> list[str] | None:
        """What the outputs stand for. They are saved with the model."""
        return self._class_names

    @class_names.setter
    def class_names(self, names: Iterable[object] | None) -> None:
        self._class_names = None if names is None else [str(name) for name in names]

    @property
    def iteration_count(self) -> int:
        return self._trainer.clock.iteration

    @property
    def epoch_count(self) -> int:
        return self._trainer.clock.epoch

    @property
    def device(self) -> str:
        return str(self._trainer.variables.device)

    @property
    def listeners(self) -> tuple[Listener, ...]:
        """Those that watch every `fit` and, if they listen to ops, every `output`."""
        return tuple(self._listeners)

    def add_listeners(self, *listeners: Listener) -> None:
        self._listeners += listeners

    def remove_listeners(self, kind: type = object) -> None:
        """Remove the listeners of this class, or all."""
        self._listeners = [one for one in self._listeners if not isinstance(one, kind)]

    @abstractmethod
    def _check(self, data: DataSet) -> None:
        """Raise whatever a batch of `data` would raise about its labels."""

    @abstractmethod
    def _backpropagate(
        self, batch: DataSet, class_weights: Sequence[float] | None
    ) -> Iterator[Gradients]:
        """The gradients for each iteration that the batch makes. Updates come in between."""

    @abstractmethod
    def _assess(self, batch: DataSet) -> Assessment: ...

    def fit(
        self,
        x: Data,
        y: Arrays | None = None,
        *,
        epochs: int = 1,
        batch_size: int = 32,
        validation_data: Data | None = None,
        listeners: Iterable[Listener] = (),
        class_weights: Sequence[float] | None = None,
        progress: bool = True,
    ) -> History:
        """Train on arrays or a DataSet, shuffled; or on an iterable of batches, in its order.

        Labels are one-hot or class numbers. A batch is (x, y) or a DataSet. Several inputs or
        outputs go in a dict by name.
        """
        if epochs < 1:
            raise ConfigurationError(f"epochs must be at least 1, found {epochs}")
        training = self._batches(x, y, batch_size)
        validation = (
            None if validation_data is None else self._batches(validation_data, None, batch_size)
        )
        if epochs > 1 and not all(data.is_repeatable for data in (training, validation) if data):
            raise DataError("an iterator lasts for one epoch. Pass a list, or another iterable")
        history, everyone = History(), [*self._listeners, *listeners]
        watchers: list[Any] = [
            x for x in everyone if isinstance(x, TrainingListener) or not isinstance(x, OpListener)
        ]
        with observed_by(everyone), ExitStack() as stack:
            if progress:
                watchers.append(stack.enter_context(ProgressBar(epochs, training.count)))
            for _ in range(epochs):
                for listener in watchers:
                    listener.on_epoch_start(self)
                self._fit_epoch(training, class_weights, watchers, history)
                if validation:
                    score, evaluation = self._validate(validation)
                    history.validation_scores.append(score)
                    history.validation_accuracies += [evaluation.accuracy] if evaluation else []
                for listener in watchers:
                    listener.on_epoch_end(self, history)
        return history

    def evaluate(self, x: Data, y: Arrays | None = None, *, batch_size: int = 32) -> Evaluation:
        """How often a classifier is right. The data is given as for `fit`."""
        return evaluate(self._assess, self._batches(x, y, batch_size), self.class_names)

    def _batches(self, x: Data, y: Arrays | None, batch_size: int) -> Batches:
        if (
            y is None
            and isinstance(x, tuple)
            and len(x) == 2
            and not isinstance(x[0], DataSet | tuple)
        ):
            x, y = x
        batches = Batches(x, y, batch_size)
        if batches.whole:
            self._check(batches.whole)
        return batches

    def _fit_epoch(
        self,
        batches: Batches,
        class_weights: Sequence[float] | None,
        listeners: Sequence[TrainingListener],
        history: History,
    ) -> None:
        trainer, first = self._trainer, len(history.scores)
        for batch, _ in batches.epoch(np.random.default_rng([self._seed, self.epoch_count])):
            assert batch  # one process has the whole of each batch
            for gradients in self._backpropagate(batch, class_weights):
                score = float(gradients.loss + trainer.penalty())
                if not math.isfinite(score):
                    raise Dl4pyError(
                        f"the score is {score} at iteration {self.iteration_count}, so training "
                        "stopped before that update. Check the data, or lower the learning rate"
                    )
                trainer.apply(gradients)
                del gradients  # their memory serves the next step
                history.scores.append(score)
                for listener in listeners:
                    listener.iteration_done(self, score)
        trainer.clock = trainer.clock._replace(epoch=self.epoch_count + 1)
        history.epoch_scores.append(statistics.fmean(history.scores[first:]))

    def _validate(self, batches: Batches) -> tuple[float, Evaluation | None]:
        return validate(self._assess, batches, self.class_names)
