"""What every kind of model can say about its own structure."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from dl4py.data.arrays import Array
from dl4py.data.dataset import DataSet
from dl4py.graph import Graph
from dl4py.pipeline.description import Description


class Structure(Description, ABC):
    """A model, as the pipeline sees it."""

    _graph: Graph

    @abstractmethod
    def _prediction_outputs(self) -> list[str]:
        """The outputs that need no labels."""

    @abstractmethod
    def _feature_inputs(self) -> list[str]:
        """The inputs that predictions are made from."""

    @abstractmethod
    def _classifies(self, output: str) -> bool:
        """Whether this output holds the probabilities of classes."""

    @abstractmethod
    def _training_value(self, batch: DataSet, name: str) -> Array:
        """As the next training step would compute it: each call draws the same dropout."""

    def _layer_types(self) -> Mapping[str, Any]:
        """The `InputType` of each input and of each layer's result. A graph has no layers."""
        return {}

    def _layers_unused_by(self, name: str) -> set[str]:
        return set()
