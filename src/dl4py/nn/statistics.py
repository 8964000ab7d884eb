"""Measures batch norm's statistics anew, for the weights as they are."""

from collections.abc import Iterable

import numpy as np

from dl4py.data.dataset import DataSet
from dl4py.graph import Value
from dl4py.nn.network import Network
from dl4py.ops.normalization import MovingAverage
from dl4py.runtime import Executor, to_numpy
from dl4py.samediff import SameDiff

_TINY = 1e-30  # a variance may be stored as its logarithm


def refresh_statistics(model: Network | SameDiff, batches: Iterable[DataSet]) -> None:
    """Set each running statistic that training updates to its mean over `batches`."""
    graph = model._graph
    averages = {name: x for name, new in graph.updates.items() if (x := _average(new))}
    latest = {x.name: y.name for x in averages.values() if (y := x.producer.inputs[1])}
    if not latest:
        return
    seen = [model.output([batch], [*latest.values()], train=True) for batch in batches]
    means = {x: np.mean([found[name] for found in seen], axis=0) for x, name in latest.items()}
    feeds = {name: np.where(x == 0, _TINY, x) for name, x in means.items()}
    updates = {name: graph.updates[name].name for name in averages}
    results = Executor(graph, model._variables).run(feeds, [*updates.values()])
    for name, new in updates.items():
        model._variables.assign(name, to_numpy(results[new]), graph[name].dtype)


def _average(new: Value) -> Value | None:
    """The moving average that an update is, or is a function of."""
    if isinstance(new.producer.op, MovingAverage):
        return new
    sources = [x for x in new.producer.inputs if x and x.type.dims]
    return _average(sources[0]) if len(sources) == 1 else None
