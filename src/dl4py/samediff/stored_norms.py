"""Finds a graph's batch norms and their stored statistics, in one op or spelled out in several."""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from dl4py.graph import Graph, Macro, Node, Value
from dl4py.graph.expansion import expansion_of, form_of
from dl4py.graph.walks import ancestry, descendants, fed_values
from dl4py.ops.normalization import BatchNorm
from dl4py.train.roles import Edge


class Norm(NamedTuple):
    """A batch norm that has stored statistics."""

    node: Node
    """It, or the last node of one that an exporter has spelled out in arithmetic."""
    statistics: Sequence[Edge] = ()
    """Where it reads the mean and the variance, if that can be told."""
    data: Value | None = None
    axes: Sequence[int] = ()
    """Of one that is spelled out: what it normalises, and over which axes."""


def batch_norms(graph: Graph) -> Iterator[Norm]:
    fed = fed_values(graph)
    for node in graph.nodes:
        if node.outputs[0] not in fed:
            yield from _spelled_out(graph, node, fed)
        elif len(node.inputs) > 2:
            yield from _fused(node, fed)


def _fused(node: Node, fed: Container[Value | None]) -> Iterator[Norm]:
    """Its expansion tells which inputs are the statistics, for any framework."""
    if node.op.usage.form or (node.op.usage.roles and not node.op.usage.statistics):
        return
    inputs, nodes = expansion_of(node)
    for core in nodes:
        if isinstance(core.op, BatchNorm) and core.op.eps:  # without one, it is a fixed scaling
            sources = (ancestry(x.graph, [x])[0].outputs[0] for x in core.inputs[3:] if x)
            statistics = [Edge(node, inputs.index(x)) for x in sources if x in inputs]
            if len(statistics) == 2 and not any(x.value in fed for x in statistics):
                yield Norm(node, statistics)
        elif isinstance(core.op, Macro) and core.op.usage.statistics and core.op.usage.roles:
            yield Norm(node)  # its input's rank is unknown


def _spelled_out(graph: Graph, root: Node, fed: Container[Value | None]) -> Iterator[Norm]:
    """Around the root of variance + ε: (x − mean)·scale, or x·scale + (beta − mean·scale)."""
    if len(root.inputs) != 1 or not (padded := root.inputs[0]) or form_of(root) != "root":
        return
    stored = (x for x in _operands(padded.producer, fed) if _is_stored(x.value))
    variances = sorted(stored, key=lambda x: x.value.type.dims == (1,))  # ε may be a vector of one
    scales = descendants((x for x in graph.nodes if x.outputs[0] not in fed), root.outputs)
    readers = [x for x in graph.nodes if x.outputs[0] in fed and scales & {*x.inputs}]
    if form_of(padded.producer) != "add" or not variances or not readers:
        return
    scaling, last = readers[0], readers[-1]
    if form_of(scaling) not in ("multiply", "divide") or readers[2:]:
        yield Norm(last)
        return
    scale, data = _operands(scaling, fed)[0].value, _data(scaling, fed)
    if last is scaling:
        while form_of(data.producer) == "multiply":  # gamma may come first
            data = _data(data.producer, fed)
        means, data = _operands(data.producer, fed), _data(data.producer, fed)
        for form in "multiply", "add":  # gamma and beta
            after = [x for x in graph.nodes if last.outputs[0] in x.inputs]
            if [*map(form_of, after)] == [form] and _operands(after[0], fed):
                last = after[0]
    else:
        shift = ancestry(graph, (x.value for x in _operands(last, fed)))
        product = next((x for x in shift[::-1] if form_of(x) == "multiply"), last)
        means = _operands(product, scales)
    while means and form_of(negation := means[0].value.producer) == "adjust":
        means = [Edge(negation, 0)]
    if means and _is_subtracted(means[0], last) and data.type.dims and scale.type.dims:
        sizes = (1,) * (data.rank - scale.rank) + scale.shape
        yield Norm(last, (means[0], variances[0]), data, [i for i, n in enumerate(sizes) if n == 1])
    else:
        yield Norm(last)


def _operands(node: Node, excluded: Container[Value | None]) -> list[Edge]:
    """Its other inputs, but for scalars."""
    pairs = enumerate(node.inputs)
    return [Edge(node, i) for i, x in pairs if x and x not in excluded and x.type.dims != ()]


def _data(node: Node, fed: Container[Value | None]) -> Value:
    return next((x for x in node.inputs if x and x in fed), node.outputs[0])


def _is_stored(value: Value) -> bool:
    steps = (x for x in ancestry(value.graph, [value]) if x.inputs and x.outputs[0].type.is_float)
    return all(form_of(x) == "rearrange" for x in steps)


def between(edges: Sequence[Edge], last: Node) -> list[Node]:
    """The nodes on the ways from these reads to `last`."""
    nodes = ancestry(last.outputs[0].graph, last.outputs)
    reached = descendants(nodes, (edge.node.outputs[0] for edge in edges))
    return [x for x in nodes if x.outputs[0] in reached]


def _is_subtracted(mean: Edge, last: Node) -> bool:
    """An optimiser may have stored the negated mean instead."""
    nodes = between([mean], last)
    way = {mean.value, *(x.outputs[0] for x in nodes)}
    signs = (
        form_of(x) == "adjust" or (form_of(x) == "subtract" and x.inputs[1] in way) for x in nodes
    )
    return sum(signs) % 2 == 1 and _is_stored(mean.value)
