"""What TransferLearning's edits do to a SameDiff."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, UnsupportedError
from dl4py.graph import Graph, Node, Origin, Placeholder, RandomState, Value, Variable
from dl4py.graph.copying import copied
from dl4py.graph.walks import ancestry, descendants
from dl4py.nn.as_graph import fix_statistics
from dl4py.nn.assembly import labels_name
from dl4py.nn.configuration import Vertex
from dl4py.nn.dropout import CLOCK
from dl4py.nn.grafting import Graft
from dl4py.nn.input_type import InputType
from dl4py.nn.labels import classifies
from dl4py.nn.layer import LayerDefaults
from dl4py.nn.scope import Parameter
from dl4py.ops.control import ByMode
from dl4py.runtime import to_numpy
from dl4py.samediff import SameDiff
from dl4py.train.config import TrainingConfig
from dl4py.train.controls import Controls
from dl4py.train.updaters import RateUpdater, Sgd

_PENALTIES = ("l1", "l2", "weight_decay")
_BY_SCOPE = ("gradient_normalization", "gradient_normalization_threshold", "constraints")
_FOR_ADDED_LAYERS = (
    "activation", "weight_init", "bias_init", "gain_init", "dropout", "weight_noise",
    "convolution_mode",
)  # fmt: skip


class GraphEdits(NamedTuple):
    added: Mapping[str, Vertex]
    declared: Mapping[str, InputType]
    masks: Mapping[str, str]
    removed: Collection[str]
    outputs: Sequence[str]
    freezing: Sequence[tuple[bool, list[str]]]
    freeze_batch_norm: bool
    settings: Mapping[str, Any]
    controls: Controls


def edited(source: SameDiff, edits: GraphEdits) -> SameDiff:
    settings, earlier = edits.settings, source.training_config
    known = {"updater", "seed", *_PENALTIES, *_BY_SCOPE, *_FOR_ADDED_LAYERS}
    if refused := [key for key, value in settings.items() if value and key not in known]:
        raise UnsupportedError(f"a graph cannot be trained with {refused[0]}")
    config = replace(
        earlier or TrainingConfig(updater=Sgd(), features=()),
        **vars(edits.controls)
        | {key: settings[key] for key in ("updater", *_PENALTIES, *_BY_SCOPE) if key in settings},
    )
    defaults: Any = {key: settings[key] for key in _FOR_ADDED_LAYERS if key in settings}
    graft = _grafted(source._graph, edits, LayerDefaults(**defaults, updater=config.updater))  # type: ignore[typeddict-item]
    graph = graft.graph
    outputs = [graph[source[x].name if x in source else x] for x in edits.outputs]
    heads = [x.name for x in outputs if x.name in graft.objectives]
    losses = [*_kept_losses(source, graph, outputs, bool(heads)), *map(graft.score, heads)]

    sd = SameDiff(
        seed=settings.get("seed", source.training_state.seed),
        device=source.device,
        precision=source.precision,
    )
    statistics = {*source._graph.updates, *(x.name for x in graft.parameters if x.role == "state")}
    frozen, fixed = _frozen(graph, source, graft.parameters, edits)
    sd._graph = _pruned(graph, [*outputs, *losses], fixed)
    added = {x.name: x for x in graft.parameters if x.name in sd}
    for node in sd._graph.nodes:
        if isinstance(node.op, Variable):
            name, type = node.op.name, node.op.type
            array = (
                added[name].drawn(sd.training_state.seed)
                if name in added
                else to_numpy(source._variables[name])
            )
            sd._variables.assign(name, np.broadcast_to(array, type.sizes), type.dtype)
    sd._frozen = (frozen | statistics) & set(sd._variables)
    fix_statistics(sd, statistics)
    sd.set_outputs(*(x.name for x in outputs))
    sd.set_loss_variables(*(x.name for x in losses))
    if losses:
        sd.training_config = _training_config(sd, config, heads, graft)
        rates = {} if "updater" in settings else source._rates
        sd._rates = {name: rate for name, rate in rates.items() if name in sd and name not in added}
        sd._rates |= {
            x.name: rate for x in added.values() if (rate := _own_rate(x, config)) is not None
        }
    is_head_kept = sd.outputs == source.outputs and edits.added.keys().isdisjoint(sd.outputs)
    sd._describe_as(source, outputs=is_head_kept)
    sd._onnx_metadata = source._onnx_metadata
    return sd


def _grafted(source: Graph, edits: GraphEdits, defaults: LayerDefaults) -> Graft:
    """The source without what was removed or has lost an input, and with the added layers."""
    graph = Graph(reserved=source.values)
    graft = Graft(graph, edits.added, edits.declared, edits.masks, defaults)
    waiting = dict.fromkeys(edits.added)

    def add_what_is_ready() -> None:
        while ready := [x for x in waiting if all(y in graph.values for y in graft.needs(x))]:
            graft.attach(ready[0])
            del waiting[ready[0]]

    # A layer that was added earlier leaves its parameters' and its labels' names to its successor.
    replaced = {name for name in edits.added if name in edits.removed}
    for node in source.nodes:
        names = [value.name for value in node.outputs]
        if any(x and x.name in edits.added for x in node.inputs):
            add_what_is_ready()
        if _owner(node) in replaced or any(name in edits.removed for name in names):
            continue
        if all(x is None or x.name in graph.values for x in node.inputs):
            with graph.scope("~", node.origin):
                inputs = (x and graph[x.name] for x in node.inputs)
                is_state = isinstance(node.op, RandomState)
                copies = [graph.random_state()] if is_state else graph.apply(node.op, *inputs)
            for copy, name in zip(copies, names, strict=True):
                graph.rename(copy, name)
    graph.updates |= {x: graph[y.name] for x, y in source.updates.items() if y.name in graph.values}
    add_what_is_ready()
    for name in waiting:
        missing = next(x for x in graft.needs(name) if x not in graph.values)
        if missing not in source.values and missing not in edits.added:
            source[missing]  # raises, with the nearest names
        raise ConfigurationError(f"layer {name!r} takes {missing!r}, which was cut off")
    if CLOCK in graph.values and CLOCK not in source.values:
        raise UnsupportedError("in a graph, dropout and noise cannot follow a schedule")
    if lost := [x for x in edits.outputs if x in source.values and x not in graph.values]:
        raise ConfigurationError(f"the output {lost[0]!r} was cut off. Call set_outputs")
    return graft


def _owner(node: Node) -> str | None:
    if isinstance(node.op, Variable):
        return node.op.name.rpartition("_")[0]
    return (
        node.outputs[0].name.removesuffix("/labels") if isinstance(node.op, Placeholder) else None
    )


def _kept_losses(
    source: SameDiff, graph: Graph, outputs: Sequence[Value], has_new_heads: bool
) -> list[Value]:
    """The source's losses, unless they belong to a head that is no longer an output."""
    if has_new_heads and not any(x.name in source.outputs for x in outputs):
        return []
    kept = _variables(ancestry(graph, outputs))
    losses = [graph[name] for name in source.loss_variables if name in graph.values]
    return [loss for loss in losses if _variables(ancestry(graph, [loss])) <= kept]


def _variables(nodes: Collection[Node]) -> set[str]:
    return {node.op.name for node in nodes if isinstance(node.op, Variable)}


def _frozen(
    graph: Graph, source: SameDiff, added: Sequence[Parameter], edits: GraphEdits
) -> tuple[set[str], set[Node]]:
    """The variables that do not train, and the nodes that run as in inference."""
    frozen = source._frozen - {x.name for x in added} | {x.name for x in added if not x.trainable}
    fixed: set[Node] = set()
    for freeze, names in edits.freezing:
        values = [graph[name] for name in names]
        if freeze:
            fixed.update(ancestry(graph, values))
            frozen |= _variables(fixed)
        else:
            later = _onwards(graph, values) if names else set(graph.nodes)
            frozen, fixed = frozen - _variables(later), fixed - later
    if edits.freeze_batch_norm:
        kept = (
            x for x in graph.nodes if x.origin.kind != "layer" or x.origin.name not in edits.added
        )
        norms = [x for x in kept if _is_batch_norm(x)]
        fixed.update(norms)
        frozen |= _variables(_with_weights(graph, norms))
    return frozen, fixed


def _is_batch_norm(node: Node) -> bool:
    """TensorFlow also calls the arithmetic inside its other normalisations "batchnorm"."""
    origin = f"{node.origin.name} {node.origin.op}".lower().replace("_", "")
    return "batchnorm" in origin and not re.search("(layer|group|instance)norm", origin)


def _onwards(graph: Graph, values: Sequence[Value]) -> set[Node]:
    """What makes these values, all that is computed from them, and the weights of both."""
    origins = {x.producer.origin for x in values} - {Origin()}  # a layer makes several nodes
    later = {x.producer for x in values}
    for node in graph.nodes:
        if node.origin in origins or any(x and x.producer in later for x in node.inputs):
            later.add(node)
    return _with_weights(graph, later)


def _with_weights(graph: Graph, nodes: Collection[Node]) -> set[Node]:
    """These nodes, and the part of their inputs' history that the data has no part in."""
    inputs = (node.outputs[0] for node in graph.nodes if isinstance(node.op, Placeholder))
    fed = descendants(graph.nodes, inputs)
    return {*nodes, *ancestry(graph, (x for n in nodes for x in n.inputs if x and x not in fed))}


def _pruned(graph: Graph, results: Sequence[Value], fixed: Collection[Node]) -> Graph:
    for node in fixed:
        if isinstance(node.op, ByMode):
            node.op, node.inputs = ops.identity, node.inputs[1:]
    needed = _variables(ancestry(graph, results))
    graph.updates = {
        name: new
        for name, new in graph.updates.items()
        if name in needed and graph[name].producer not in fixed and new.producer not in fixed
    }
    return copied(graph, nodes=ancestry(graph, [*results, *graph.updates.values()]))


def _training_config(
    sd: SameDiff, config: TrainingConfig, heads: Sequence[str], graft: Graft
) -> TrainingConfig:
    def kept(names: Sequence[str], masks: Sequence[str | None]) -> dict[str, str | None]:
        pairs = dict.fromkeys(names) | dict(zip(names, masks, strict=False))
        return {x: mask if mask in sd else None for x, mask in pairs.items() if x in sd}

    labels = kept(config.labels, config.labels_masks) | dict.fromkeys(map(labels_name, heads))
    features = kept(config.features, config.features_masks)
    taken = {*labels, *labels.values(), *features.values()}
    features = dict.fromkeys(x for x in sd.inputs if x not in taken) | features
    predictions = config.predictions if config.predictions in sd and not heads else None
    if len(labels) == len(heads) == 1 and classifies(graft.objectives[heads[0]]):
        predictions = heads[0]
    return replace(
        config,
        features=[*features],
        features_masks=[*features.values()] if any(features.values()) else (),
        labels=[*labels],
        labels_masks=[*labels.values()] if any(labels.values()) else (),
        predictions=predictions,
    )


def _own_rate(parameter: Parameter, config: TrainingConfig) -> Any:
    """A graph has one configuration, so a layer's own settings may differ only in the rate."""
    rule, common = parameter.rule, config.updater
    if not parameter.trainable or (
        rule.updater == common and not (rule.regularization or rule.layer)
    ):
        return None
    if isinstance(rule.updater, RateUpdater) and isinstance(common, RateUpdater):
        is_alike = replace(common, learning_rate=rule.updater.learning_rate) == rule.updater
        if is_alike and not (rule.regularization or rule.layer):
            return rule.updater.learning_rate
    raise UnsupportedError(
        f"layer {parameter.vertex!r}: in a graph, a layer may have a learning rate of its own, but "
        "no other training setting. Give those to fine_tune_configuration"
    )
