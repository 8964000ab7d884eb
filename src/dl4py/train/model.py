"""What every trainable model has in common."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from numbers import Integral
from typing import Any, SupportsIndex, TypeAlias, cast

from dl4py.data.class_names import check_against_data
from dl4py.data.dataset import Arrays, Batches, Data, DataSet
from dl4py.errors import ConfigurationError, DataError
from dl4py.evaluation.outcomes import Outcome
from dl4py.graph import Graph
from dl4py.pipeline.metadata import Metadata
from dl4py.pipeline.scaling import in_label_units
from dl4py.runtime import Gradients, OpListener, Part, observed_by
from dl4py.tensors import checked_precision, outside_inference_mode
from dl4py.train.async_loop import AsyncLoop, may_run_async
from dl4py.train.controls import Policy
from dl4py.train.distributed.group import alone, failing_together, is_distributed, is_rank_zero
from dl4py.train.distributed.loop import DistributedLoop
from dl4py.train.evaluation import BatchResult, Evaluations, Validation, evaluate, validate
from dl4py.train.history import History
from dl4py.train.listener import TrainingListener
from dl4py.train.loop import Loop
from dl4py.train.parameters import Parameter, parameters_of
from dl4py.train.parts import Reductions
from dl4py.train.progress import ProgressBar
from dl4py.train.rules import UpdateRule
from dl4py.train.state import TrainingState
from dl4py.train.trainer import Trainer

Listener: TypeAlias = TrainingListener | OpListener


class Model(Metadata, ABC):
    """A front end says how a batch becomes gradients. Fitting and evaluating are shared."""

    _needs_labels = True
    _graph: Graph

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._policy = trainer, Policy()
        self._listeners: list[Listener] = []

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """Pickle and copy go through the state only after this returns, so they get a snapshot."""
        with self.training_state.lock.whole_step():
            make, arguments, state, *_ = cast(Any, super().__reduce_ex__(protocol))
            trainer = copy.copy(self._trainer)
            trainer.variables = copy.copy(trainer.variables)
            trainer.state = copy.copy(trainer.state)
            return make, arguments, state | {"_trainer": trainer, "_variables": trainer.variables}

    @property
    def training_state(self) -> TrainingState:
        """The optimizer's state, the counters, the position in the data and the seed."""
        return self._trainer.state

    @property
    def iteration_count(self) -> int:
        return self.training_state.clock.iteration

    @property
    def epoch_count(self) -> int:
        return self.training_state.clock.epoch

    @property
    def device(self) -> str:
        return str(self._trainer.variables.device)

    @property
    def precision(self) -> str:
        """Set it to "bfloat16" to compute float32 convolutions, products and attention in that.

        "tf32" lets a GPU round their inputs to TF32. Parameters, losses and results stay float32.
        Files do not store it.
        """
        return self._trainer.variables.precision

    @precision.setter
    def precision(self, name: str) -> None:
        self._trainer.variables.precision = checked_precision(name)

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
        self, batch: DataSet, class_weights: Sequence[float] | None, part: Part
    ) -> Iterator[Gradients]:
        """The gradients for each iteration that the batch makes. Updates come in between.

        All but the last have `outputs`: the position's `carried`, from which to go on.
        """

    @abstractmethod
    def _reductions(self) -> Reductions:
        """For a batch that is computed in parts."""

    @property
    def _averages_examples(self) -> bool:
        """Whether each loss is known to be a plain mean over the examples."""
        return False

    def _parameters(self) -> list[Parameter]:
        return parameters_of(self._graph, set(self._trainable()))

    def _continue_as(self, source: Model) -> None:
        """Train on from where a model with the same variables stands."""
        self._set_policy(source._policy)
        self._trainer.state = copy.copy(source.training_state)

    def _loss_names(self) -> list[str]:
        return []

    def _trainable(self) -> list[str]:
        return list(self._trainer.rules)

    def _refresh_rules(self) -> None:
        """Something has changed that the trainer's rules follow from."""

    def _set_rules(self, rules: Mapping[str, UpdateRule]) -> None:
        """With the policy on top."""
        if (policy := self._policy) != Policy():
            rules = policy.applied(rules, parameters_of(self._graph, rules))
        self._trainer.set_rules(rules, policy.controls.max_grad_norm)

    def _set_policy(self, policy: Policy) -> None:
        self._policy = policy
        self._refresh_rules()

    @abstractmethod
    def _evaluate_batch(self, batch: DataSet) -> BatchResult: ...

    def fit(
        self,
        x: Data,
        y: Arrays | None = None,
        *,
        epochs: int = 1,
        until_epoch: int | None = None,
        batch_size: int = 32,
        validation_data: Data | None = None,
        listeners: Iterable[Listener] = (),
        class_weights: Sequence[float] | None = None,
        gradient_accumulation: int = 1,
        progress: bool = True,
        distributed: bool = True,
    ) -> History:
        """Train on arrays or a DataSet, shuffled; or on an iterable of batches, in its order.

        Labels are one-hot or class numbers. A batch is (x, y) or a DataSet. Several inputs or
        outputs go in a dict by name. A table from `read_csv` goes through the model's normaliser.
        `gradient_accumulation` makes one update of that many batches, on the mean loss of all
        their examples.

        If an epoch was broken off, and the data is cut into batches as it was then, the rest
        of it is the first of `epochs`. `until_epoch`, in place of those, trains until
        `epoch_count` has that value, which suits a script that resumes from a checkpoint.

        Under `torchrun`, give every rank all the data, in the same order: other data is refused.
        The ranks share each batch between them, unless `distributed` is False.
        """
        if epochs < 1:
            raise ConfigurationError(f"epochs must be at least 1, found {epochs}")
        if until_epoch is not None and (epochs != 1 or until_epoch < 1):
            raise ConfigurationError(
                f"give epochs or an until_epoch of at least 1, found {epochs} and {until_epoch}"
            )
        if not isinstance(accumulation := gradient_accumulation, Integral) or accumulation < 1:
            raise ConfigurationError(
                f"gradient_accumulation must be a whole number of batches, found {accumulation!r}"
            )
        first = self.epoch_count
        last = until_epoch or first + epochs
        with failing_together(self._trainer.variables.device) if distributed else nullcontext():
            training = self._batches(x, y, batch_size)
            self._adopt_feature_names(training)
            self._adopt_label_names(training.source)
            validation = (
                None
                if validation_data is None
                else self._batches(validation_data, None, batch_size)
            )
            if validation:
                check_against_data(
                    validation.class_names, training.class_names, "the training data"
                )
            if last > first + 1 and not all(
                data.is_repeatable for data in (training, validation) if data
            ):
                raise DataError("an iterator lasts for one epoch. Pass a list, or another iterable")
        everyone = [*self._listeners, *listeners]
        watchers: list[Any] = [
            x for x in everyone if isinstance(x, TrainingListener) or not isinstance(x, OpListener)
        ]
        with outside_inference_mode(), observed_by(everyone), ExitStack() as stack:
            if not distributed:
                stack.enter_context(alone())
            if progress and is_rank_zero():
                bar = ProgressBar(0 if until_epoch else first, last, training.count)
                watchers.insert(0, stack.enter_context(bar))
            is_async = may_run_async(self._trainer.variables.device, watchers)
            loop = DistributedLoop if is_distributed() else AsyncLoop if is_async else Loop
            return loop(
                self, training, validation, class_weights, accumulation, watchers, last
            ).run()

    def stop_training(self) -> None:
        """Have `fit` return after the current step. It is for listeners, and for other threads."""
        self.training_state.stop_requested = True

    def evaluate(
        self,
        x: Data,
        y: Arrays | None = None,
        *,
        batch_size: int = 32,
        evaluations: Evaluations | None = None,
    ) -> Any:
        """An Evaluation, EvaluationBinary or RegressionEvaluation, whichever suits the output.

        Several outputs give a dict by name. The data is given as for `fit`. `evaluations` (one, a
        list, or a dict of those by output) are filled in one pass instead, and returned.
        For a table from `read_csv`, a regression's errors are in the labels' own units.
        """
        batches = self._batches(x, y, batch_size)
        self._note_other_preprocessor(batches.source)
        parts = (part for batch in batches for part in self._evaluated_parts(batch))
        return evaluate(self._evaluate_as_given, parts, self.class_names, evaluations)

    def _evaluated_parts(self, batch: DataSet) -> Iterable[DataSet]:
        return [batch]

    def _evaluate_as_given(self, batch: DataSet) -> BatchResult:
        """In the units of the labels that the caller gave."""
        score, outcomes = self._evaluate_batch(batch)
        if batch._is("scaled by model"):
            outcomes = {k: self._in_label_units(k, x) for k, x in outcomes.items()}
        return BatchResult(score, outcomes)

    def _in_label_units(self, output: str, outcome: Outcome) -> Outcome:
        if not (scaler := self._label_scaler(output)):
            return outcome
        labels, predictions = (in_label_units(x, output, scaler) for x in outcome[:2])
        spec = outcome.spec._replace(activation="identity")
        return Outcome(labels, predictions, outcome.mask, spec)

    def _batches(self, x: Data, y: Arrays | None, batch_size: int) -> Batches:
        is_pair = isinstance(x, tuple) and len(x) == 2 and not isinstance(x[0], DataSet | tuple)
        if y is None and is_pair:
            x, y = cast("tuple[Any, Any]", x)
        batches = Batches(
            x,
            y,
            batch_size,
            needs_labels=self._needs_labels,
            feature_names=self.feature_names,
            prepare=self._as_input,
        )
        batches.check(self._check, self.class_names)
        return batches

    def _validate(self, batches: Batches) -> Validation:
        parts = (part for batch in batches for part in self._evaluated_parts(batch))
        return validate(self._evaluate_batch, parts, self.class_names)
