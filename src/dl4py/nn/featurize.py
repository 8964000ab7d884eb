"""Runs a frozen base once, so that each epoch pays only for the layers that train."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from dl4py.data.arrays import Array
from dl4py.data.dataset import Arrays, Batches, Data, DataSet
from dl4py.data.examples import copy_of
from dl4py.errors import ConfigurationError
from dl4py.graph import Placeholder, RandomState, Value
from dl4py.graph.walks import ancestry, descendants
from dl4py.nn.assembly import BATCH_SIZE
from dl4py.nn.layer import GraphVertex
from dl4py.nn.layers.frozen import thawed
from dl4py.nn.network import Network
from dl4py.ops.control import ByMode
from dl4py.samediff import SameDiff
from dl4py.train.history import History

_BESIDE_FEATURES = "labels", "features_mask", "labels_mask"


def frozen_features(model: Network | SameDiff, unfrozen: Iterable[str] = ()) -> list[str]:
    """The last values that training never changes, from which the outputs follow.

    Inputs that the rest reads directly are among them. Without a frozen base there are none.
    """
    graph, inputs, layers = model._graph, model._feature_inputs(), model._layer_types()
    outputs = model._prediction_outputs()
    nodes = ancestry(graph, map(graph.__getitem__, outputs))
    trained = [x.name for x in model._parameters() if x.trainable]
    sources = [graph[name] for name in (*trained, *graph.updates, *unfrozen, *outputs)]
    for node in nodes:
        is_fed_besides = isinstance(node.op, Placeholder) and node.outputs[0].name not in inputs
        if is_fed_besides or isinstance(node.op, ByMode | RandomState):
            sources += node.outputs
    changing = descendants(nodes, sources)
    fixed = descendants(nodes, map(graph.__getitem__, inputs)) - changing

    def can_be_fed(x: Value) -> bool:
        """Shapes are cheap, and have no row for each example."""
        has_rows = x.type.is_float and x.type.rank not in (0, 1)
        return x.name in layers if layers else has_rows or x.name in inputs

    features: dict[Value, None] = {}
    computed = set(changing)
    for node in reversed(nodes):
        if not computed.isdisjoint(node.outputs):
            for x in filter(None, node.inputs):
                if x in fixed and can_be_fed(x):
                    features[x] = None
                elif x.name != BATCH_SIZE or not layers:  # a network takes it from any feed
                    computed.add(x)
    names = [x.name for x in reversed(features)]
    return [] if set(names) <= set(inputs) else names


def featurized(
    model: Network | SameDiff, names: list[str], batches: Iterable[DataSet], count: int
) -> dict[str, Array]:
    """These values for all `count` examples."""
    features: dict[str, Array] = {}
    start = 0
    for batch in batches:
        for name, rows in model.output([batch], names).items():
            if name not in features:
                features[name] = np.empty((count, *rows.shape[1:]), rows.dtype)
            features[name][start : start + len(batch)] = rows
        start += len(batch)
    return features


class TransferLearningHelper:
    """For a network with a frozen base. Training through the helper trains that network."""

    def __init__(self, network: Network) -> None:
        self._network = network
        unfrozen = [
            name
            for name, layer in network.layers.items()
            if thawed(layer) == layer and not isinstance(layer, GraphVertex)
        ]
        self._features = frozen_features(network, unfrozen)
        if not self._features:
            raise ConfigurationError("the network has no frozen base. Use set_feature_extractor")

    def featurize(
        self, x: Arrays | DataSet, y: Arrays | None = None, *, batch_size: int = 32
    ) -> DataSet:
        """The same examples, with the last frozen layers' values, by name, as their features."""
        batches = Batches(x, y, batch_size, prepare=self._network._as_input)
        if not (whole := batches.whole):
            raise ConfigurationError("featurize takes arrays or a DataSet. Call it on each batch")
        features = featurized(self._network, self._features, batches, len(whole))
        rest = {key: copy_of(getattr(whole, key)) for key in _BESIDE_FEATURES}
        return replace(whole, features=features, feature_names=[], **rest)  # a table stays one

    def fit_featurized(self, data: Data, **options: Any) -> History:
        """Takes the options of `fit`."""
        return self._network.fit(data, **options)

    def output_from_featurized(self, data: DataSet) -> Any:
        outputs = self._network.output(data.features, features_mask=data.features_mask)
        return outputs[self._network.outputs[0]] if len(outputs) == 1 else list(outputs.values())
