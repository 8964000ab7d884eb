"""What every kind of model can say about its own structure."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, cast

from dl4py.data.arrays import Array
from dl4py.data.dataset import DataSet
from dl4py.data.normalizers import Normalizer
from dl4py.evaluation.outcomes import OutputSpec
from dl4py.graph import Graph, Placeholder
from dl4py.pipeline.metadata import Metadata
from dl4py.pipeline.scaling import scales_labels
from dl4py.runtime import Variables


class ModelInterface(Metadata, ABC):
    """A model, as the pipeline sees it."""

    _graph: Graph
    _variables: Variables
    _output_specs: Mapping[str, OutputSpec] = {}
    """What a graph's source knew of its outputs, from the layers and losses that it lacks."""

    @abstractmethod
    def _prediction_outputs(self) -> list[str]:
        """The outputs that need no labels."""

    @abstractmethod
    def _feature_inputs(self) -> list[str]:
        """The inputs that predictions are made from."""

    @abstractmethod
    def _output_spec(self, output: str) -> OutputSpec:
        """What the output's activation and its loss say about its meaning."""

    @abstractmethod
    def _training_value(self, batch: DataSet, name: str) -> Array:
        """As the next training step would compute it: each call draws the same dropout."""

    def _label_scaler(self, output: str) -> Normalizer | None:
        """Classes are never scaled. A sigmoid without a cross-entropy may give a quantity."""
        if not scales_labels(self.preprocessor):
            return None
        spec = self._output_spec(output)
        classifies = spec.activation == "softmax" or spec.has_cross_entropy
        return None if classifies or spec.is_hidden else cast(Normalizer, self.preprocessor)

    def _class_names_of(self, output: str) -> list[str] | None:
        """Of several outputs, the names are for those that have as many classes."""
        names, dims = self.class_names, self._graph[output].type.dims or ()
        if not names or len(self._prediction_outputs()) == 1:
            return names
        width = dims[self._output_spec(output).axis] if dims[1:] else 1
        return names if len(names) == (2 if width == 1 else width) else None

    def _declared_masks(self) -> dict[str, str]:
        """By input: the placeholder that a graph has declared as its mask."""
        return {}

    def _pinned_inputs(self) -> dict[str, tuple[int | None, ...]]:
        """Their shapes. Exporters often keep the batch size of their example input."""
        inputs = (self._graph[name] for name in self._feature_inputs())
        shapes = {
            x.name: tuple(size if isinstance(size, int) else None for size in x.type.dims)
            for x in inputs
            if x.type.dims and not cast(Placeholder, x.producer.op).is_hint
        }
        return {name: shape for name, shape in shapes.items() if shape[0] is not None}

    def _pinned_batch_size(self) -> int | None:
        return next(iter(self._pinned_inputs().values()), (None,))[0]

    def _layer_types(self) -> Mapping[str, Any]:
        """The `InputType` of each input and of each layer's result. A graph has no layers."""
        return {}

    def _layers_unused_by(self, name: str) -> set[str]:
        return set()
