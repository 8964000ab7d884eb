"""Gives a graph's batch norms a training mode: the batch's statistics, and running averages."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dl4py import ops
from dl4py.errors import UnsupportedError
from dl4py.graph import Graph, Macro, Node, Placeholder, Type, UnknownRank, Value, Variable
from dl4py.graph.copying import copied
from dl4py.graph.scopes import enclosing
from dl4py.graph.walks import ancestry, descendants, fed_values
from dl4py.ops.normalization import BatchNorm, BatchNormTraining, MovingAverage, bessels_correction
from dl4py.ops.record import Array
from dl4py.samediff.model import SameDiff
from dl4py.train.roles import Edge

_BATCH_NORM = re.compile("batch_?norm", re.IGNORECASE)
"""In the op types of ONNX, TensorFlow and ND4J."""
_DECAY = 0.9  # PyTorch's, ONNX's and DL4J's default


@dataclass
class Statistic:
    """A running mean or variance."""

    initial: Array
    inference: Edge
    training: Edge
    """Where it goes in, to come out as `updated`."""
    updated: Value


class _Expansion:
    """A batch norm in core ops. So its rule tells what its inputs are, for any framework."""

    def __init__(self, node: Node) -> None:
        op, self._graph = node.op, Graph()
        self._inputs = [x and self._graph.apply(Placeholder(x.type))[0] for x in node.inputs]
        try:
            expand = op.expand if isinstance(op, Macro) else op.outputs
            self._result = expand(*self._inputs)[0]
        except UnknownRank:
            raise UnsupportedError(
                f"{node.origin}: its input's rank is unknown. Load with input_shapes={{...}}"
            ) from None
        self.statistics: list[int] = []
        """The positions of the mean and the variance."""
        for core in self._graph.nodes:
            if isinstance(core.op, BatchNorm) and core.op.eps:  # without one, it is a fixed scaling
                sources = (ancestry(self._graph, [x])[0] for x in core.inputs[3:] if x)
                self.statistics = [self._inputs.index(x.outputs[0]) for x in sources]
                core.inputs = core.inputs[:3]

    def by_batch(self, graph: Graph, inputs: Sequence[Value | None]) -> tuple[Value, ...]:
        """Adds it with the batch's statistics. Gives its result, mean and unbiased variance."""
        copies = dict(zip(self._inputs, inputs, strict=True)) | {None: None}
        for node in ancestry(self._graph, [self._result]):
            operands = [copies[x] for x in node.inputs]
            if isinstance(node.op, BatchNorm) and (x := operands[0]):
                y, mean, variance = BatchNormTraining(node.op.eps).outputs(*operands)
                copies[node.outputs[0]], variance = y, variance * bessels_correction(x)
            elif not isinstance(node.op, Placeholder):
                copies.update(zip(node.outputs, graph.apply(node.op, *operands), strict=True))
        return *filter(None, [copies[self._result]]), mean, variance


def is_batch_norm(node: Node) -> bool:
    return bool(_BATCH_NORM.search(node.op.label))


def stored_statistics(graph: Graph) -> dict[Node, list[Edge]]:
    """For each batch norm that has them, the mean and the variance that it uses in inference."""
    by_data, found = fed_values(graph), {}
    for node in filter(is_batch_norm, graph.nodes):
        statistics = [Edge(node, position) for position in _Expansion(node).statistics]
        if statistics and by_data.isdisjoint(x.value for x in statistics):
            found[node] = statistics
    return found


def track_statistics(sd: SameDiff, norms: Mapping[Node, Sequence[Edge]]) -> None:
    """In training, these now act as PyTorch's do. Any that has a training mode stays as it is."""
    source, statistics = sd._graph, []
    tracked = descendants(source.nodes, map(source.__getitem__, source.updates))
    pending = {node: reads for node, reads in norms.items() if reads[0].value not in tracked}
    names = [x.value.name for reads in pending.values() for x in reads]
    arrays = sd.output({}, names) if names else {}

    def rebuild(graph: Graph, node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
        outputs = graph.apply(node.op, *inputs)
        if node not in pending:
            return outputs
        result, *moments = _Expansion(node).by_batch(graph, inputs)
        for (_, position), moment in zip(pending[node], moments, strict=True):
            old = (read := Edge(outputs[0].producer, position)).value
            moment = moment if old.rank == 1 else ops.reshape(moment, ops.sizes(old))
            new = MovingAverage(_decay(node.op.arguments))(old, ops.cast(moment, old.dtype))
            statistics.append(Statistic(arrays[old.name], read, Edge(new.producer, 0), new))
        return ops.by_mode(result, outputs[0]), *outputs[1:]

    sd._graph = copied(source, rebuild)
    store_statistics(sd, statistics)
    sd._edited()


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
