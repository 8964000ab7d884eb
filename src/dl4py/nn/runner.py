"""Runs a network's graphs on its variables: turns data into feeds, and picks the graph for them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from dl4py.compiler.simplify.rows import keeps_rows_apart
from dl4py.data.dataset import Arrays, DataSet, by_name
from dl4py.data.layouts import is_assumed, scaled_along_wrong_axis
from dl4py.errors import ConfigurationError, DataError, located
from dl4py.nn.assembly import BATCH_SIZE, Assembly, count_name, counted_name, labels_name, mask_name
from dl4py.nn.dropout import CLOCK
from dl4py.nn.input_type import InputType
from dl4py.nn.labels import check_finite, check_labels, classifies, encode_labels
from dl4py.ops.record import Array
from dl4py.runtime import WHOLE, Executor, Gradients, Part, to_numpy
from dl4py.runtime.feeds import check_shapes
from dl4py.train.class_weights import CLASS_WEIGHTS, by_class
from dl4py.train.parts import Reduction
from dl4py.train.trainer import Trainer


class Call(NamedTuple):
    feeds: Mapping[str, Any]
    masks: Mapping[str, Array]
    """By the name of the input, or of the output whose labels they mask."""
    any_length: bool = False
    """These are pieces of sequences, so a length that the input type states does not hold."""


class _Variant(NamedTuple):
    """What a call's graph depends on."""

    mask_ranks: frozenset[tuple[str, int]] = frozenset()
    any_length: bool = False
    class_weights: int | None = None


class Runner:
    def __init__(self, assembly: Assembly, trainer: Trainer) -> None:
        self.assembly = assembly
        self._trainer = trainer
        self._executors = {_Variant(): Executor(assembly.graph, trainer.variables)}

    def unlabelled(self, features: Arrays, mask: Arrays | None) -> Call:
        """A dict of features may also hold the values of inner layers."""
        types = self.assembly.configuration.inputs
        names = self.assembly.graph.values if isinstance(features, Mapping) else types
        feeds = by_name(features, names, "input")
        for name, x in feeds.items():
            if type := types.get(name):
                if type.channels_last and is_assumed(x):
                    raise scaled_along_wrong_axis(f"input {name!r}", x)
                feeds[name] = _as_rows(x, type)
        return Call(feeds, by_name(mask, types, "input"))

    def labelled(self, batch: DataSet, class_weights: Sequence[float] | None = None) -> Call:
        objectives = self.assembly.objectives
        features, masks, _ = self.unlabelled(batch.features, batch.features_mask)
        feeds, given = dict(features), self._labels(batch)
        if batch.labels_mask is not None:
            masks = {**masks, **by_name(batch.labels_mask, objectives, "output")}
        for name, objective in objectives.items():
            with located(f"output {name!r}"):
                feeds[labels_name(name)] = encode_labels(given[name], objective)
                if class_weights is not None:
                    classes = objective.logits.type.size if classifies(objective) else None
                    feeds[CLASS_WEIGHTS] = by_class(class_weights, classes)
        return Call(feeds, masks)

    def check(self, data: DataSet) -> None:
        """Raise what a batch of `data` would raise about its shapes and labels."""
        check_shapes(self.assembly.graph, self.unlabelled(data.features, None).feeds)
        for name, labels in self._labels(data).items():
            with located(f"output {name!r}"):
                check_labels(labels, self.assembly.objectives[name])
                if data.features_mask is None and data.labels_mask is None:
                    check_finite(labels)

    def run(self, call: Call, names: Sequence[str], *, train: bool = False) -> dict[str, Tensor]:
        return self._run(*self._prepare(call), names, train)

    def run_with_masks(
        self, call: Call, names: Sequence[str]
    ) -> tuple[dict[str, Tensor], dict[str, Array]]:
        """Also which labels count. For Keras's losses, a mask that the network makes counts too."""
        executor, feeds = self._prepare(call)
        made = [x for x in self.assembly.objectives if counted_name(x) in executor.graph.values]
        found = self._run(executor, feeds, [*names, *map(counted_name, made)], train=False)
        return found, {**call.masks, **{x: to_numpy(found.pop(counted_name(x))) for x in made}}

    def keeps_rows_apart(self, call: Call, names: Sequence[str]) -> bool:
        executor, feeds = self._prepare(call)
        return keeps_rows_apart(executor.graph, feeds, names, shared=[CLOCK])

    def gradients(
        self,
        call: Call,
        losses: Sequence[str],
        outputs: Sequence[str] = (),
        *,
        update_state: bool = True,
        part: Part = WHOLE,
    ) -> Gradients:
        executor, feeds = self._prepare(call)
        trainable, step = list(self._trainer.rules), self._trainer.state.clock.iteration
        found = executor.gradients(
            feeds,
            losses,
            trainable,
            outputs,
            update_state=update_state,
            seed=self._trainer.state.seed,
            step=step,
            part=part,
        )
        if not found.gradients:
            raise ConfigurationError(
                "nothing is left to train: every parameter is frozen or does not reach a loss"
            )
        return found

    def per_example(self, name: str, batch: DataSet) -> Reduction:
        return Reduction(
            name, "mean" if self.assembly.configuration.mini_batch else "sum", len(batch)
        )

    def reductions(self, batch: DataSet) -> list[Reduction]:
        objectives, is_cut = self.assembly.objectives, self.assembly.configuration.tbptt_length
        averaged = [name for name, x in objectives.items() if x.loss._averages_positions]
        counts = self.run(self.labelled(batch), [*map(count_name, averaged)]) if averaged else {}

        def reduction(name: str) -> Reduction:
            if objectives[name].loss._joins_examples or (is_cut and name in averaged):
                return Reduction(name, "neither", 0)
            if name in averaged:
                return Reduction(name, "mean", float(counts[count_name(name)]))
            return self.per_example(name, batch)

        return [*map(reduction, objectives)]

    def _run(
        self, executor: Executor, feeds: dict[str, Any], names: Sequence[str], train: bool
    ) -> dict[str, Tensor]:
        state = self._trainer.state
        return executor.run(
            feeds, names, training=train, seed=state.seed, step=state.clock.iteration
        )

    def _labels(self, data: DataSet) -> dict[str, Array]:
        if not (objectives := self.assembly.objectives):
            outputs = list(self.assembly.configuration.outputs)
            raise ConfigurationError(
                f"none of the outputs {outputs} has a loss. End the network in an OutputLayer, "
                "also where it comes from Keras with a loss that dl4py lacks"
            )
        labels = by_name(data.labels, objectives, "output")
        if len(labels) < len(objectives):
            raise DataError(f"the labels for {sorted(objectives.keys() - labels)} are missing")
        for name, y in labels.items():
            if is_assumed(y) and self.assembly.signal(name).type.channels_last:
                raise scaled_along_wrong_axis(f"output {name!r}", y)
        return labels

    def _prepare(self, call: Call) -> tuple[Executor, dict[str, Any]]:
        configuration = self.assembly.configuration
        feeds, ranks = dict(call.feeds), {}
        for name, mask in call.masks.items():
            feeds[mask_name(name)] = mask[:, None] if mask.ndim == 1 else mask
            ranks[name] = feeds[mask_name(name)].ndim
        classes = len(call.feeds[CLASS_WEIGHTS]) if CLASS_WEIGHTS in call.feeds else None
        key = _Variant(frozenset(ranks.items()), call.any_length, classes)
        if key not in self._executors:
            inputs = {
                name: replace(type, space=(None,)) if call.any_length and type.rank == 3 else type
                for name, type in configuration.inputs.items()
            }
            graph = Assembly(
                replace(configuration, inputs=inputs), ranks, class_weights=classes
            ).graph
            self._executors[key] = Executor(graph, self._trainer.variables)
        executor = self._executors[key]
        if feeds and next(iter(configuration.inputs)) not in feeds:
            feeds[BATCH_SIZE] = len(next(iter(feeds.values())))
        if CLOCK in executor.graph.values:
            feeds[CLOCK] = np.array(self._trainer.state.clock)
        return executor, feeds


def _as_rows(x: Array, type: InputType) -> Array:
    """The other forms that DL4J takes for rows, each of which can mean only one thing."""
    if type.image and x.shape[1:] == (type.image[2], *type.image[:2]):
        return x.reshape(len(x), -1)
    if x.ndim == type.rank:
        return x
    if type == InputType(None) and x.ndim == 3 and x.shape[1] == 1:  # an embedding's indices
        return x[:, 0]
    return x[:, None] if type == InputType(1) and x.ndim == 1 else x
