"""From a batch to a graph's feeds, and from its results to what an Evaluation takes."""

from collections.abc import Mapping, Sequence

import numpy as np

from dl4py.data.arrays import check_class_numbers
from dl4py.data.dataset import Arrays, DataSet, by_name
from dl4py.errors import DataError
from dl4py.graph import Graph, Node, Placeholder, Shape, Value
from dl4py.graph.walks import past_identities
from dl4py.ops.record import Array
from dl4py.runtime.planner import needed_nodes
from dl4py.train.config import TrainingConfig

# For the losses that take class scores: the position of those among their inputs.
_ON_LOGITS = {
    "softmax_cross_entropy_loss": 0,
    "softmax_cross_entropy_loss_with_logits": 0,
    "sparse_softmax_cross_entropy_loss_with_logits": 1,
    "sigm_cross_entropy_loss": 0,
}
_PROBABILITIES = ("softmax", "log_softmax", "sigmoid")


def placeholders_of(graph: Graph, names: Sequence[str]) -> list[str]:
    nodes = needed_nodes(graph, [graph[name] for name in names])
    return [node.outputs[0].name for node in nodes if isinstance(node.op, Placeholder)]


class Feeder:
    def __init__(
        self, graph: Graph, config: TrainingConfig, losses: Sequence[str], outputs: Sequence[str]
    ) -> None:
        self._graph, self._config = graph, config
        self.node_count = len(graph.nodes)
        self._scores, self._source = _class_scores(graph, config, losses, outputs)
        self.predictions = self._scores.name if self._scores else None
        """The class scores, if the graph is a classifier."""
        self._axis: int = self._source.op.arguments.get("axis", -1) if self._source else -1

    def check(self, data: DataSet) -> None:
        """Raise what a batch of `data` would raise about its names and class numbers."""
        self.feeds(data[:1])
        for name, labels in self._labels(data).items():
            if classes := self._classes(name, labels):
                check_class_numbers(labels, classes, f"class numbers for {name!r}")

    def feeds(self, batch: DataSet) -> dict[str, Array]:
        config, labels = self._config, self._labels(batch)
        return {
            **_named(batch.features, config.features, "feature"),
            **{name: self._encoded(name, array) for name, array in labels.items()},
            **features_masks(config, batch.features_mask),
            **_masks(batch.labels_mask, config.labels, config.labels_masks, "label"),
        }

    def classified(
        self, feeds: Mapping[str, Array], scores: Array
    ) -> tuple[Array, Array, Array | None] | None:
        """One-hot labels and scores with the classes on axis 1, and the labels' mask."""
        labels = feeds[self._config.labels[0]]
        mask = next((feeds.get(name) for name in self._config.labels_masks if name), None)
        label = self._source.op.label.lower() if self._source else ""
        if scores.ndim == 1:
            labels, scores = labels.reshape(-1, 1), scores[:, None]
        classes = scores.shape[self._axis]
        if label.startswith("sigm") and classes > 1:
            return None  # several labels may hold at once
        if label == "sigm_cross_entropy_loss":
            scores = (scores > 0).astype(float)
        if labels.ndim < scores.ndim:
            labels = _one_hot(self._config.labels[0], labels, classes, self._axis)
        return np.moveaxis(labels, self._axis, 1), np.moveaxis(scores, self._axis, 1), mask

    def _labels(self, batch: DataSet) -> dict[str, Array]:
        names, given = self._config.labels, batch.labels
        if isinstance(given, Mapping):  # an added output layer's labels go by its name too
            given = {f"{x}/labels" if f"{x}/labels" in names else x: given[x] for x in given}
        return _named(given, names, "label") if names else {}

    def _dims(self, name: str) -> Shape | None:
        type = self._graph[name].type
        return type.dims or (self._scores.type.dims if self._scores and type.is_float else None)

    def _is_sparse(self) -> bool:
        return self._source is not None and self._source.op.label.startswith("sparse_softmax")

    def _classes(self, name: str, labels: Array) -> int | None:
        """How many classes there are, if these labels are class numbers."""
        if not self._scores:
            return None
        if self._is_sparse():
            classes = (self._scores.type.dims or [None])[-1]
            return classes if isinstance(classes, int) else None
        dims = self._dims(name)
        if not dims or len(dims) < 2 or not self._graph[name].type.is_float:
            return None
        is_column = labels.ndim == len(dims) and labels.shape[self._axis] == 1
        classes = dims[self._axis] if is_column or labels.ndim < len(dims) else None
        return classes if isinstance(classes, int) and classes > 1 else None

    def _encoded(self, name: str, labels: Array) -> Array:
        """Class numbers become one-hot, where the placeholder of a classifier takes that."""
        dims = self._dims(name) or ()
        if dims and dims[-1] == 1 and labels.ndim == len(dims) - 1:
            return labels[..., None]
        if self._is_sparse() or not (classes := self._classes(name, labels)):
            return labels
        numbers = labels.squeeze(self._axis) if labels.ndim == len(dims) else labels
        return _one_hot(name, numbers, classes, self._axis)


def classified_by(output: Value, scores: Array, labels: Array) -> tuple[Array, Array, None] | None:
    """As `Feeder.classified`, for a graph that has no loss. Its output may be logits."""
    is_sigmoid = past_identities(output).producer.op.label.lower() == "sigmoid"
    if scores.ndim != 2 or is_sigmoid != (scores.shape[1] == 1):
        return None
    if labels.size == len(scores):
        rows = labels.reshape(-1)
        labels = rows[:, None] if is_sigmoid else _one_hot(output.name, rows, scores.shape[1], 1)
    return (labels, scores, None) if np.isin(labels, (0, 1)).all() else None


def _class_scores(
    graph: Graph, config: TrainingConfig, losses: Sequence[str], outputs: Sequence[str]
) -> tuple[Value | None, Node | None]:
    """A classifier's scores, and the node that shows them to be that."""
    if len(config.labels) != 1:
        return None, None
    if config.predictions:
        return graph[config.predictions], past_identities(graph[config.predictions]).producer
    nodes = needed_nodes(graph, [graph[name] for name in losses])
    candidates = [
        (node.inputs[_ON_LOGITS[node.op.label]], node)
        for node in nodes
        if node.op.label in _ON_LOGITS
    ]
    if not candidates:
        # Otherwise it is what the labels meet first, or else an output.
        labels = graph[config.labels[0]]
        met = [x for node in nodes if labels in node.inputs for x in node.inputs if x]
        values = dict.fromkeys([*met, *(graph[name] for name in outputs)])
        sources = {value: past_identities(value).producer for value in values}
        candidates = [
            (x, node) for x, node in sources.items() if node.op.label.lower() in _PROBABILITIES
        ]
        candidates = candidates[:1] if candidates and candidates[0][0] in met else candidates
    return candidates[0] if len(candidates) == 1 else (None, None)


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
    masks: Arrays | None, names: Sequence[str], placeholders: Sequence[str | None], kind: str
) -> dict[str, Array]:
    targets, feeds = dict(zip(names, placeholders, strict=False)), {}
    for name, mask in by_name(masks, names, kind).items():
        if not (target := targets.get(name)):
            raise DataError(f"{name!r} has a mask, but {kind}s_masks names no placeholder for it")
        feeds[target] = mask
    return feeds
