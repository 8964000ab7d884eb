"""Which of a graph's values its labels are held to, and how that value is to be read."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from dl4py.compiler.simplify.planner import needed_nodes
from dl4py.data.dataset import DataSet, by_name
from dl4py.evaluation.outcomes import Outcome, OutputSpec
from dl4py.graph import Graph, Node, Value
from dl4py.graph.walks import descendants, past_identities
from dl4py.ops import softplus
from dl4py.ops.cross_entropy import SoftmaxCrossEntropy
from dl4py.ops.record import Array
from dl4py.pipeline.interface import ModelInterface
from dl4py.pipeline.scaling import scales_labels
from dl4py.train.config import TrainingConfig

# For the losses that take logits: the position of those among their inputs.
_ON_LOGITS = {
    "softmax_cross_entropy_loss": 0,
    "softmax_cross_entropy_loss_with_logits": 0,
    "sparse_softmax_cross_entropy_loss_with_logits": 1,
    "sigm_cross_entropy_loss": 0,
}
_ON_NUMBERS = ("mean_sqerr_loss", "absolute_difference_loss", "huber_loss", "log_poisson_loss")
_TRANSPOSES = ("transpose", "permute")
_RESHAPES = ("identity", "reshape", "squeeze", "flatten", "ensureshape")


class Target(NamedTuple):
    value: Value
    spec: OutputSpec
    is_sparse: bool = False
    """Its loss takes class numbers."""


def output_spec_of(value: Value) -> OutputSpec:
    """By the op that makes its numbers. Where they were moved since, the classes come last."""
    maker = node = past_identities(value).producer
    while node.op.label.lower() in (*_RESHAPES, *_TRANSPOSES) and (source := node.inputs[0]):
        node = source.producer
    label, arguments = node.op.label.lower(), node.op.arguments
    if label in ("softmax", "log_softmax", "logsoftmax"):
        axis = arguments.get("axis") if node is maker else None
        is_log = label != "softmax" or arguments.get("log", False)
        return OutputSpec("softmax", is_log, -1 if axis is None else axis)
    return OutputSpec("sigmoid" if label == "sigmoid" else None)


def known_spec(value: Value, recorded: OutputSpec | None) -> OutputSpec | None:
    """The recorded one, unless a tool has put an activation after the output since."""
    shown = output_spec_of(value)
    if not recorded or recorded.is_hidden or not shown.activation or shown.is_logits:
        return recorded
    is_stale = recorded.is_logits or shown.activation == "softmax" != recorded.activation
    return None if is_stale else recorded


def specs_to_keep(model: ModelInterface, outputs: Iterable[str]) -> dict[str, OutputSpec]:
    """What the model knows of these values, and their ops alone may not show."""
    graph, own, kept = model._graph, model._prediction_outputs(), {}
    for name in outputs:
        if name not in own:
            if scales_labels(model.preprocessor):
                kept[name] = OutputSpec(is_hidden=True)
            continue
        spec, shown = model._output_spec(name), output_spec_of(graph[name])
        is_of_layer = model._layer_types() or f"{name}/labels" in graph.values
        has_axis = is_of_layer and spec.activation and len(graph[name].type.dims or ()) > 2
        if has_axis or name in model._output_specs or spec._replace(axis=shown.axis) != shown:
            kept[name] = spec
    return kept


def class_axis_of(value: Value, classes: int) -> int:
    """Where no softmax says: the end that has that many, or one, or else a map's smaller end."""
    if len(dims := value.type.dims or ()) < 3:
        return -1
    first, last = (
        (size != classes, size != 1, size if isinstance(size, int) else math.inf)
        for size in (dims[1], dims[-1])
    )
    is_free = math.inf in (first[2], last[2])  # which is time
    is_first = first < last if len(dims) > 3 or is_free else first[:2] < last[:2]
    return 1 if is_first else -1


def unscored(
    model: ModelInterface, results: Mapping[str, Array], batch: DataSet
) -> dict[str, Outcome]:
    """For a model that has no loss: the outputs that the batch has labels for."""
    masks = by_name(batch.labels_mask, results, "output")
    outcomes = {}
    for name, labels in by_name(batch.labels, results, "output").items():
        spec = model._output_spec(name)
        if not (
            model._layer_types() or name in model._output_specs or spec.activation == "softmax"
        ):
            axis = _axis_for(labels, model._graph[name], results[name].shape)
            spec = spec._replace(axis=axis)
        outcomes[name] = Outcome(labels, results[name], masks.get(name), spec)
    return outcomes


def _axis_for(labels: Array, value: Value, shape: tuple[int, ...]) -> int:
    """Class numbers, such as a segmenter's, lack the axis of the classes."""
    lacks_first, lacks_last = labels.shape[1:] == shape[2:], labels.shape == shape[:-1]
    return class_axis_of(value, 0) if lacks_first == lacks_last else 1 if lacks_first else -1


def targets_of(
    graph: Graph, config: TrainingConfig, losses: Sequence[str], outputs: Sequence[str]
) -> dict[str, Target]:
    """By the name of the labels' placeholder, for those where the graph leaves no doubt."""
    nodes = needed_nodes(graph, [graph[name] for name in losses])
    labelled = descendants(graph.nodes, (graph[name] for name in config.labels))
    free = [graph[name] for name in outputs if graph[name] not in labelled]
    fed = descendants(nodes, (graph[name] for name in config.features)) - labelled
    found = {}
    for name in config.labels:
        labels, head = graph[name], name.removesuffix("/labels")
        if config.predictions and len(config.labels) == 1:
            candidates = [_target(graph[config.predictions])]
        elif head != name and head in graph.values:
            candidates = [_head(graph[head], labels, nodes)]
        else:
            candidates = _met(labels, nodes, fed, free if len(config.labels) == 1 else [])
        if len(candidates) == 1:
            found[name] = candidates[0]
    return found


def _target(value: Value) -> Target:
    return Target(value, output_spec_of(value))


def _head(output: Value, labels: Value, nodes: Sequence[Node]) -> Target:
    """An output layer. Its loss works channels-first, so it transposes labels that are not."""
    is_last = any(labels in x.inputs and x.op.label.lower() in _TRANSPOSES for x in nodes)
    spec = output_spec_of(output)
    loss = [x.op for x in nodes if x.origin.kind == "loss" and x.origin.scope == output.name]
    if not spec.activation and any(isinstance(op, SoftmaxCrossEntropy) for op in loss):
        spec = OutputSpec("softmax", is_logits=True)
    elif not spec.activation and softplus in loss:
        spec = OutputSpec("sigmoid", is_logits=True, has_cross_entropy=True)
    return Target(output, spec._replace(axis=-1 if is_last else 1))


def _met(
    labels: Value, nodes: Sequence[Node], fed: set[Value | None], outputs: Sequence[Value]
) -> list[Target]:
    """A loss's logits; else probabilities that the labels meet, or that are output; else any."""
    reached = descendants(nodes, [labels])
    meetings = [node for node in nodes if not reached.isdisjoint(node.inputs)]
    on_logits = [
        Target(scores, _logits_spec(node), node.op.label.startswith("sparse"))
        for node in meetings
        if node.op.label in _ON_LOGITS and (scores := node.inputs[_ON_LOGITS[node.op.label]])
    ]
    met = [(node, _target(x)) for node in meetings for x in node.inputs if x and x in fed][:1]
    first, last = [target for _, target in met], [*map(_target, outputs)]
    if met and met[0][0].op.label in _ON_NUMBERS and not first[0].spec.activation:
        return on_logits or [Target(first[0].value, OutputSpec("identity"))]
    probabilities = [x for x in first if x.spec.activation]
    probabilities = probabilities or [x for x in last if x.spec.activation]
    return on_logits or probabilities or (last if len(last) == 1 else first)


def _logits_spec(loss: Node) -> OutputSpec:
    if loss.op.label.startswith("sigm"):
        return OutputSpec("sigmoid", is_logits=True, has_cross_entropy=True)
    return OutputSpec("softmax", is_logits=True, axis=loss.op.arguments.get("axis", -1))
