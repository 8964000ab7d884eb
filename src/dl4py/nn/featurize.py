"""Runs a frozen base once, so that each epoch pays only for the layers that learn."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from dl4py.data.dataset import Arrays, Batches, Data, DataSet
from dl4py.data.examples import copy_of
from dl4py.errors import ConfigurationError
from dl4py.nn.layer import GraphVertex
from dl4py.nn.layers.frozen import thawed
from dl4py.nn.network import Network
from dl4py.train.history import History

_BESIDE_FEATURES = "labels", "features_mask", "labels_mask"


class TransferLearningHelper:
    """For a network with a frozen base. Training through the helper trains that network."""

    def __init__(self, network: Network) -> None:
        self._network = network
        configuration, assembly = network._configuration, network._assembly
        learning = {parameter.vertex for parameter in assembly.parameters if parameter.trainable}
        unfrozen = [
            name
            for name, layer in network.layers.items()
            if thawed(layer) == layer and not isinstance(layer, GraphVertex)
        ]
        top = configuration.descendants(*unfrozen, *learning, *network.outputs)
        sources = (x for name, v in configuration.vertices.items() if name in top for x in v.inputs)
        self._features = [name for name in dict.fromkeys(sources) if name not in top]
        if set(self._features) <= set(network.inputs):
            raise ConfigurationError("the network has no frozen base. Use set_feature_extractor")

    def featurize(
        self, x: Arrays | DataSet, y: Arrays | None = None, *, batch_size: int = 32
    ) -> DataSet:
        """The same examples, with the last frozen layers' values, by name, as their features."""
        batches = Batches(x, y, batch_size, feature_names=self._network.feature_names)
        if not (whole := batches.whole):
            raise ConfigurationError("featurize takes arrays or a DataSet. Call it on each batch")
        parts = [
            self._network.output(batch.features, self._features, features_mask=batch.features_mask)
            for batch in batches
        ]
        features = {name: np.concatenate([part[name] for part in parts]) for name in self._features}
        rest = {key: copy_of(getattr(whole, key)) for key in _BESIDE_FEATURES}
        return replace(whole, features=features, feature_names=[], **rest)  # a table stays one

    def fit_featurized(self, data: Data, **options: Any) -> History:
        """Takes the options of `fit`."""
        return self._network.fit(data, **options)

    def output_from_featurized(self, data: DataSet) -> Any:
        outputs = self._network.output(data.features, features_mask=data.features_mask)
        return outputs[self._network.outputs[0]] if len(outputs) == 1 else list(outputs.values())
