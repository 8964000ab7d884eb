"""The edits of a transfer, and what they mean for any kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from dl4py.errors import ConfigurationError
from dl4py.graph.walks import ancestry
from dl4py.nn.builders import placed
from dl4py.nn.configuration import Vertex
from dl4py.nn.initializers import WeightInitLike
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import Layer
from dl4py.nn.network import Network
from dl4py.nn.preprocessors import InputPreProcessor
from dl4py.pipeline.scaling import scales_labels, without_labels
from dl4py.samediff import SameDiff
from dl4py.train.controls import BIAS_PENALTIES, PENALTIES, Controls

Width: TypeAlias = int | tuple[int, int]
Walk: TypeAlias = Callable[..., Iterable[str]]
"""From some layers or tensors, by name, to those and all before or after them."""
Model = TypeVar("Model", Network, SameDiff)


class Result(NamedTuple, Generic[Model]):
    model: Model
    fresh: Collection[str]
    """The parameters and the outputs that are not the source's."""
    has_same_inputs: bool = True


class Editor(ABC, Generic[Model]):
    """A subclass knows how its kind of model is named and put together."""

    def __init__(self, source: Model) -> None:
        self.source: Model = source
        self.vertices: dict[str, Vertex] = {}
        """The layers that are to be built: in a graph, only the added ones."""
        self.added: set[str] = set()
        self.outputs = list(source.outputs)
        self.given_settings: dict[str, Any] = {}
        self.model_settings: dict[str, Any] = {}
        self.controls = source._policy.controls
        self.new_controls: set[str] = set()
        """Those that were given for this transfer."""
        self.freezing: list[tuple[bool, list[str]]] = []
        self.freezes_batch_norm = self.updates_batch_norm = False

    @property
    def settings(self) -> dict[str, Any]:
        """As in DL4J's fine-tuning, new penalties on weights, or on biases, end all old ones."""
        given = self.given_settings
        ended = (
            x for group in (PENALTIES, BIAS_PENALTIES) if any(map(given.get, group)) for x in group
        )
        return dict.fromkeys(ended, 0.0) | given

    def build(self) -> Model:
        if self.freezes_batch_norm and self.updates_batch_norm:
            raise ConfigurationError("give freeze_batch_norm or update_batch_norm, not both")
        with self.source.training_state.lock.whole_step():
            result: Result[Model] = self._assemble()
        model: Model = result.model
        parameters = model._parameters()
        weights: list[str] = [x.name for x in parameters if x.role in ("weight", "embedding")]
        is_head_fresh = any(name in result.fresh for name in (*model.outputs, *weights[-1:]))
        has_same_outputs = model.outputs == self.source.outputs and not is_head_fresh
        model._copy_metadata(self.source, inputs=result.has_same_inputs, outputs=has_same_outputs)
        if scales_labels(model.preprocessor) and not has_same_outputs:
            is_headless = not is_head_fresh and self._has_lost_head(model)
            if is_headless or not any(map(model._label_scaler, model._prediction_outputs())):
                model.preprocessor = without_labels(model.preprocessor)
        return model

    def _has_lost_head(self, model: Model) -> bool:
        """Whether it now ends before the source's last weights."""
        old = [x.name for x in self.source._parameters() if x.role in ("weight", "embedding")]
        needed = ancestry(model._graph, map(model._graph.__getitem__, model.outputs))
        used = {x.name for node in needed for x in node.outputs}
        return {*model.outputs}.isdisjoint(self.source.outputs) and not used.issuperset(old[-1:])

    def add(
        self, name: str, layer: Layer, inputs: Sequence[str], preprocessor: InputPreProcessor | None
    ) -> None:
        for key, vertex in placed(name, layer, inputs, preprocessor).items():
            if key in self.vertices or key in self.source.inputs or self._is_tensor(key):
                raise ConfigurationError(f"the name {key!r} is taken. Remove that layer first")
            self.vertices[key] = vertex
            self.added.add(key)

    def set_frozen(self, frozen: bool, layers: Iterable[str | int]) -> None:
        self.freezing.append((frozen, [x for layer in layers for x in self.names(layer)]))

    def _controls_for(self, model: Model) -> Controls:
        """The source's may name what is gone. A new one that does so is a mistake."""
        inherited = self.controls._within(model._parameters())
        return replace(inherited, **{x: getattr(self.controls, x) for x in self.new_controls})

    def _frozen(self, parts: Iterable[str], before: Walk, after: Walk) -> dict[str, bool]:
        """The last word on each part that was frozen or thawed. The others stay as they were."""
        frozen: dict[str, bool] = {}
        for freeze, names in self.freezing:
            reached = before(*names) if freeze else after(*names) if names else parts
            frozen |= dict.fromkeys(reached, freeze)
        return frozen

    def _check_batch_norms(self, found: Collection[object]) -> None:
        if self.updates_batch_norm and not found:
            raise ConfigurationError(
                "update_batch_norm found no batch norm with stored statistics in what is kept of "
                "the model. Exporters fold them into the convolutions, or into a scale and "
                "a shift. Leave the setting out, or export the model again without folding"
            )

    def _is_tensor(self, name: str) -> bool:
        return False

    @abstractmethod
    def name(self, layer: str | int) -> str:
        """What the model calls this layer or tensor. An unknown one is an error."""

    @abstractmethod
    def names(self, layer: str | int) -> list[str]:
        """Of a layer or a tensor, or of those in a scope."""

    @abstractmethod
    def remove(self, name: str) -> None: ...

    @abstractmethod
    def replace_n_out(
        self, layer: str | int, n_out: Width, init: WeightInitLike | None
    ) -> None: ...

    @abstractmethod
    def _assemble(self) -> Result[Model]: ...

    # Edits that only one kind of model has.

    def declare(self, tensor: str, type: InputType, mask: str | None) -> None:
        raise ConfigurationError("a network's layers know their axes. Leave declare out")

    def set_array(self, name: str, array: ArrayLike) -> None:
        raise ConfigurationError(
            "a network's layers know their shapes. Use set_param on the result"
        )

    def set_input_types(self, types: Mapping[str, InputType]) -> None:
        raise ConfigurationError("a graph's inputs are set by load(..., input_shapes={...})")

    def replace_n_in(self, layer: str | int, n_in: int, init: WeightInitLike | None) -> None:
        raise ConfigurationError(
            "in a graph, an op's input follows what feeds it. Use n_out_replace on that"
        )

    def remove_last(self, count: int) -> None:
        raise ConfigurationError(
            "a graph has tensors and no layers to count. Find a name in summary(), add a layer "
            "there, and call set_outputs"
        )
