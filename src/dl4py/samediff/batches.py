"""From a batch to a graph's feeds, and from its results to what is evaluated."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dl4py.compiler.simplify.planner import needed_nodes
from dl4py.data.arrays import check_class_numbers
from dl4py.data.dataset import Arrays, DataSet, by_name
from dl4py.data.layouts import is_assumed, scaled_along_wrong_axis
from dl4py.errors import DataError
from dl4py.evaluation.outcomes import Outcome
from dl4py.graph import Graph, Shape, Type
from dl4py.graph.walks import placeholders
from dl4py.ops.convolution import Conv
from dl4py.ops.record import Array
from dl4py.ops.shape import Transpose
from dl4py.runtime import Executor, Variables
from dl4py.runtime.feeds import check_shapes
from dl4py.samediff.class_weights import weighted, weights_of
from dl4py.samediff.targets import targets_of
from dl4py.train.config import TrainingConfig


def placeholders_of(graph: Graph, names: Sequence[str], *, training: bool = False) -> list[str]:
    nodes = needed_nodes(graph, [graph[name] for name in names], training=training)
    return [x.name for x in placeholders(nodes)]


def checked_layouts(graph: Graph, feeds: dict[str, Any]) -> dict[str, Any]:
    """Refuse a normaliser's guess of channels-first for an input that shows the opposite.

    A flat input takes NCHW images of as many values, as a network's does.
    """
    for name, array in feeds.items():
        if is_assumed(array) and _is_transposed_for_convolution(graph, name, array.ndim):
            raise scaled_along_wrong_axis(f"input {name!r}", array)
    return {name: _flattened(array, graph[name].type) for name, array in feeds.items()}


def _flattened(x: Any, type: Type) -> Any:
    if not isinstance(x, np.ndarray) or x.ndim != 4 or x.shape[1] not in (1, 3):
        return x
    size = math.prod(x.shape[1:])
    return x.reshape(len(x), size) if type.dims and type.dims[1:] == (size,) else x


def _is_transposed_for_convolution(graph: Graph, name: str, rank: int) -> bool:
    to_first = Transpose((0, rank - 1, *range(1, rank - 1)))
    is_turned = {name: False}  # for the input, and what follows from it at the same rank
    for node in graph.nodes:
        if not node.inputs or (x := node.inputs[0]) is None or x.name not in is_turned:
            continue
        if isinstance(node.op, Conv):
            return is_turned[x.name]
        moves = isinstance(node.op, Transpose)
        if not moves or (node.op == to_first and not is_turned[x.name]):
            kept = (y.name for y in node.outputs if len(y.type.dims or ()) == rank)
            is_turned |= dict.fromkeys(kept, moves or is_turned[x.name])
    return False


class Feeder:
    def __init__(
        self, graph: Graph, config: TrainingConfig, losses: Sequence[str], outputs: Sequence[str]
    ) -> None:
        self._graph, self._config, self._losses = graph, config, losses
        self._weighted: Executor | None = None
        self.node_count = len(graph.nodes)
        self._targets = targets_of(graph, config, losses, outputs)
        self.predictions = [target.value.name for target in self._targets.values()]
        self._scores = {
            name: target
            for name, target in self._targets.items()
            if config.predictions or target.spec.gives_classes
        }

    @property
    def class_count(self) -> int | None:
        if len(self._targets) != 1:
            return None
        [(value, spec, _)] = self._targets.values()
        dims = value.type.dims or ()
        count = dims[spec.axis] if len(dims) > 1 else None
        return count if isinstance(count, int) else None

    def check(self, data: DataSet) -> None:
        """Raise what a batch of `data` would raise about its names, shapes and class numbers."""
        self.feeds(data[:1])
        for name, features in self._features(data).items():
            if (dims := self._graph[name].type.dims) and not isinstance(dims[0], int):
                check_shapes(self._graph, {name: features})
        for name, labels in self._labels(data).items():
            if classes := self._classes(name, labels):
                check_class_numbers(labels, classes, f"class numbers for {name!r}")

    def feeds(self, batch: DataSet) -> dict[str, Array]:
        config, labels = self._config, self._labels(batch)
        return {
            **self._features(batch),
            **{name: self._encoded(name, array) for name, array in labels.items()},
            **features_masks(config, batch.features_mask),
            **_masks(batch.labels_mask, config.labels, config.labels_masks, "label"),
        }

    def class_weights(self, feeds: Mapping[str, Array], given: Sequence[float]) -> Array:
        if len(self._targets) != 1:
            raise DataError(
                f"class weights need one classifier, found the predictions {self.predictions}. "
                "Name it as TrainingConfig(predictions=...)"
            )
        [(labels, target)] = self._targets.items()
        return weights_of(feeds[labels], target, self.class_count, given)

    def weighted_executor(self, variables: Variables) -> Executor:
        """For the graph whose losses take the `class_weights`."""
        if not self._weighted:
            [(labels, target)] = self._targets.items()
            graph = weighted(self._graph, self._losses, labels, target)
            self._weighted = Executor(graph, variables)
        return self._weighted

    def outcomes(
        self, feeds: Mapping[str, Array], results: Mapping[str, Array]
    ) -> dict[str, Outcome]:
        masks = dict(zip(self._config.labels, self._config.labels_masks, strict=False))
        outcomes = {
            value.name: Outcome(
                feeds[name], results[value.name], feeds.get(masks.get(name) or ""), spec
            )
            for name, (value, spec, _) in self._targets.items()
        }
        return {name: outcome for name, outcome in outcomes.items() if outcome.is_comparable}

    def _features(self, batch: DataSet) -> dict[str, Array]:
        """Inner tensors may stand in for the inputs, as those of a frozen base that has run."""
        given, values = batch.features, self._graph.values
        if isinstance(given, Mapping) and any(
            values[x].producer.inputs for x in given if x in values
        ):
            return by_name(given, values, "feature")
        return checked_layouts(self._graph, _named(given, self._config.features, "feature"))

    def _labels(self, batch: DataSet) -> dict[str, Array]:
        names, given = self._config.labels, batch.labels
        if isinstance(given, Mapping):  # an added output layer's labels go by its name too
            given = {f"{x}/labels" if f"{x}/labels" in names else x: given[x] for x in given}
        return _named(given, names, "label") if names else {}

    def _dims(self, name: str) -> Shape | None:
        type, scores = self._graph[name].type, self._scores.get(name)
        return type.dims or (scores.value.type.dims if scores and type.is_float else None)

    def _classes(self, name: str, labels: Array) -> int | None:
        """How many classes there are, if these labels are class numbers."""
        if not (scores := self._scores.get(name)):
            return None
        if scores.is_sparse:
            classes = (scores.value.type.dims or [None])[-1]
            return classes if isinstance(classes, int) else None
        dims, axis = self._dims(name), scores.spec.axis
        if not dims or len(dims) < 2 or not self._graph[name].type.is_float:
            return None
        is_column = labels.ndim == len(dims) and labels.shape[axis] == 1
        classes = dims[axis] if is_column or labels.ndim < len(dims) else None
        return classes if isinstance(classes, int) and classes > 1 else None

    def _encoded(self, name: str, labels: Array) -> Array:
        """Class numbers become one-hot, where the placeholder of a classifier takes that."""
        dims = self._dims(name) or ()
        if dims and dims[-1] == 1 and labels.ndim == len(dims) - 1:
            return labels[..., None]
        if not (classes := self._classes(name, labels)) or self._scores[name].is_sparse:
            return labels
        axis = self._scores[name].spec.axis
        numbers = labels.squeeze(axis) if labels.ndim == len(dims) else labels
        return _one_hot(name, numbers, classes, axis)


def _one_hot(name: str, labels: Array, classes: int, axis: int) -> Array:
    check_class_numbers(labels, classes, f"class numbers for {name!r}")
    one_hot: Array = labels[..., None] == np.arange(classes)
    return np.moveaxis(one_hot, -1, axis)


def _named(arrays: Arrays, names: Sequence[str], kind: str) -> dict[str, Array]:
    given = by_name(arrays, names, kind)
    if missing := [name for name in names if name not in given]:
        raise DataError(f"the {kind}s {missing} are missing")
    return given


def features_masks(config: TrainingConfig, masks: Arrays | None) -> dict[str, Array]:
    return _masks(masks, config.features, config.features_masks, "feature")


def _masks(
    masks: Arrays | None, names: Sequence[str], inputs: Sequence[str | None], kind: str
) -> dict[str, Array]:
    targets, feeds = dict(zip(names, inputs, strict=False)), {}
    for name, mask in by_name(masks, names, kind).items():
        if not (target := targets.get(name)):
            raise DataError(f"{name!r} has a mask, but {kind}s_masks names no placeholder for it")
        feeds[target] = mask
    return feeds
