"""Gives a graph's batch norms a training mode: the batch's statistics, and running averages."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dl4py import ops
from dl4py.errors import UnsupportedError
from dl4py.graph import Graph, Node, Type, Value, Variable
from dl4py.graph.copying import copied
from dl4py.graph.expansion import expansion_of
from dl4py.graph.scopes import enclosing
from dl4py.graph.walks import descendants
from dl4py.ops.normalization import BatchNorm, BatchNormTraining, MovingAverage, bessels_correction
from dl4py.ops.record import Array
from dl4py.samediff.model import SameDiff
from dl4py.samediff.stored_norms import Norm, between
from dl4py.train.roles import Edge

_DECAY = 0.9  # PyTorch's, ONNX's and DL4J's default


@dataclass
class Statistic:
    """A running mean or variance."""

    initial: Array
    inference: Edge
    training: Edge
    """Where it goes in, to come out as `updated`."""
    updated: Value


def _by_batch(graph: Graph, norm: Norm, inputs: Sequence[Value | None]) -> tuple[Value, ...]:
    """Adds it with the batch's statistics. Gives its result, mean and unbiased variance."""
    replaced: dict[Edge, Value] = {}
    if norm.data:
        x, nodes = graph[norm.data.name], between(norm.statistics, norm.node)
        copies = {y: y and graph.values.get(y.name) for node in nodes for y in node.inputs}
        mean = ops.reduce("mean", x, norm.axes, keep_dims=True)
        variance = ops.reduce("mean", (x - mean) ** 2, norm.axes, keep_dims=True)
        for edge, moment in zip(norm.statistics, (mean, variance), strict=True):
            replaced[edge] = ops.reshape(moment, ops.sizes(graph[edge.value.name]))
        x = ops.reshape(x, [-1, math.prod(norm.statistics[1].value.type.sizes)])  # to count rows
    else:
        stand_ins, nodes = expansion_of(norm.node)  # type: ignore[assignment]
        copies = dict(zip(stand_ins, inputs, strict=True))
    for node in nodes:
        operands = [replaced.get(Edge(node, i), copies.get(y)) for i, y in enumerate(node.inputs)]
        if isinstance(node.op, BatchNorm) and (first := operands[0]):
            x = first
            y, mean, variance = BatchNormTraining(node.op.eps).outputs(*operands[:3])
            copies[node.outputs[0]] = y
        else:
            copies.update(zip(node.outputs, graph.apply(node.op, *operands), strict=True))
    unbiased = variance * bessels_correction(x)
    return *filter(None, [copies[nodes[-1].outputs[0]]]), mean, unbiased


def track_statistics(sd: SameDiff, norms: Sequence[Norm]) -> Mapping[Node, list[str]]:
    """In training, these now act as PyTorch's do. Any that has a training mode stays as it is.

    Gives the names of the new running statistics, by the node of their norm.
    """
    for norm in (x for x in norms if not x.statistics):
        raise UnsupportedError(
            f"{norm.node.origin}: the batch norm's mean or its input's rank cannot be told. Load "
            "with input_shapes={...}, or leave update_batch_norm out"
        )
    source, statistics = sd._graph, dict[Node, list[Statistic]]()
    tracked = descendants(source.nodes, map(source.__getitem__, source.updates))
    pending = {x.node: x for x in norms if x.statistics[0].value not in tracked}
    names = [x.value.name for norm in pending.values() for x in norm.statistics]
    arrays = sd.output({}, names) if names else {}

    def rebuild(graph: Graph, node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
        outputs = graph.apply(node.op, *inputs)
        if not (norm := pending.get(node)):
            return outputs
        result, *moments = _by_batch(graph, norm, inputs)
        for (reader, position), moment in zip(norm.statistics, moments, strict=True):
            copy = outputs[0] if reader is node else graph[reader.outputs[0].name]
            old = (read := Edge(copy.producer, position)).value
            moment = ops.cast(ops.reshape(moment, ops.sizes(old)), old.dtype)
            new = MovingAverage(_decay(node.op.arguments))(old, moment)
            statistic = Statistic(arrays[old.name], read, Edge(new.producer, 0), new)
            statistics.setdefault(node, []).append(statistic)
        return ops.by_mode(result, outputs[0]), *outputs[1:]

    sd._graph = copied(source, rebuild)
    store_statistics(sd, [x for own in statistics.values() for x in own])
    sd._edited()
    return {node: [x.inference.value.name for x in own] for node, own in statistics.items()}


def _decay(attributes: dict[str, Any]) -> float:
    """TensorFlow's factor is 1 wherever nobody gave one."""
    of_tensorflow = 1 - attributes.get("exponential_avg_factor", 1)
    return float(attributes.get("momentum", of_tensorflow or _DECAY))


def store_statistics(sd: SameDiff, statistics: Sequence[Statistic]) -> None:
    """Makes them variables that each training step updates, and that no gradient moves."""
    graph, own = sd._graph, {y for x in statistics for y in (x.inference, x.training)}
    readers, replaced = defaultdict(set), {x.inference.value.producer for x in statistics}
    for node in graph.nodes:
        for position, value in enumerate(() if node in replaced else node.inputs):
            readers[value].add(Edge(node, position))
    for statistic in statistics:
        value = statistic.inference.value
        if not readers[value] <= own:
            # Optimisers merge equal tensors, such as a fresh layer's shift and mean.
            value = _beside(graph, value, statistic.initial)
        name, scope = value.name, statistic.inference.node.origin.scope or enclosing(value.name)
        value.producer.inputs = ()
        value.producer.op = Variable(
            name, Type.of(statistic.initial), role="statistic", scope=scope, in_batch_norm=True
        )
        sd._variables.assign(name, statistic.initial, value.dtype)
        sd._frozen.add(name)
        statistic.inference.connect(value)
        statistic.training.connect(graph.updates.get(name, value))  # two calls update twice
        graph.updates[name] = statistic.updated


def _beside(graph: Graph, statistic: Value, array: Array) -> Value:
    """A constant that is named after it, and comes before every node."""
    with graph.scope(statistic.name, statistic.producer.origin):
        copy = graph.constant(array)
    graph.nodes.insert(0, graph.nodes.pop())
    return copy
