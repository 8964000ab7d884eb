"""Measures batch norm's statistics anew, for the weights as they are."""

from collections.abc import Iterable

import numpy as np

from dl4py.data.dataset import DataSet
from dl4py.nn.network import Network
from dl4py.samediff import SameDiff


def refresh_statistics(model: Network | SameDiff, batches: Iterable[DataSet]) -> None:
    """Set each unfrozen batch norm layer's running statistics to their means over `batches`."""
    graph = model._graph
    layers = [name.removesuffix("_mean") for name in graph.updates if name.endswith("_mean")]
    layers = [layer for layer in layers if f"{layer}/batch_mean" in graph.values]
    names = [f"{layer}/batch_{moment}" for layer in layers for moment in ("mean", "variance")]
    if not layers:
        return
    seen = [model.output([batch], names, train=True) for batch in batches]
    means = {name: np.mean([found[name] for found in seen], axis=0) for name in names}
    for layer in layers:
        variance = means[f"{layer}/batch_variance"]
        statistics = {
            f"{layer}_mean": means[f"{layer}/batch_mean"],
            f"{layer}_var": variance,
            f"{layer}_log10stdev": np.log10(np.maximum(variance, 1e-30)) / 2,
        }
        for name in statistics.keys() & graph.updates.keys():
            model._variables.assign(name, statistics[name], graph[name].dtype)
