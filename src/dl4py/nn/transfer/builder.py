"""The calls of transfer learning. They only record edits, which an editor carries out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar, Unpack, overload

from numpy.typing import ArrayLike

from dl4py.errors import ConfigurationError
from dl4py.nn.builders import own_name
from dl4py.nn.initializers import WeightInitLike
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import GraphVertex, Layer, LayerDefaults
from dl4py.nn.network import Network
from dl4py.nn.preprocessors import InputPreProcessor
from dl4py.nn.transfer.editor import Editor
from dl4py.nn.transfer.graph import GraphEditor
from dl4py.nn.transfer.network import NetworkEditor
from dl4py.samediff import SameDiff

Built = TypeVar("Built", Network, SameDiff)

_EDITORS: dict[type, type[Editor[Any]]] = {Network: NetworkEditor, SameDiff: GraphEditor}


class TransferLearning(Generic[Built]):
    """Collects edits, and builds a new model with them. The source stays as it is.

    Parameters are copied, except those of added layers and of layers whose shape an edit changed.
    Updater state and counters start afresh. A layer is given by name or by index. In a SameDiff,
    any named tensor stands for a layer.
    """

    def __init__(self, model: Built) -> None:
        if not (editor := next(filter(None, map(_EDITORS.get, type(model).__mro__)), None)):
            raise ConfigurationError(f"expected a model from dl4py.load or nn, found {model!r}")
        self._editor: Editor[Built] = editor(model)
        self._name = self._editor.name

    def fine_tune_configuration(
        self,
        *,
        seed: int | None = None,
        tbptt_length: int | None = None,
        freeze_batch_norm: bool | None = None,
        update_batch_norm: bool | None = None,
        max_grad_norm: float | None = None,
        no_decay: Sequence[str] | None = None,
        layer_decay: float | None = None,
        **settings: Unpack[LayerDefaults],
    ) -> Self:
        """Settings that replace those of every kept layer, and are defaults for added ones.

        `freeze_batch_norm` keeps the stored statistics, scale and shift of each kept batch norm.
        With `update_batch_norm`, each that is not frozen uses and records the batch's statistics.
        `max_grad_norm` clips by the norm of all gradients. `no_decay` spares "bias", "norm",
        "embedding" or scopes from penalties. `layer_decay` is a block's rate over the next's.
        `max_grad_norm=math.inf`, `layer_decay=1` and `tbptt_length=0` end those of the source.
        """
        editor = self._editor
        controls = _given(max_grad_norm=max_grad_norm, no_decay=no_decay, layer_decay=layer_decay)
        editor.controls = replace(editor.controls, **controls)
        editor.new_controls.update(controls)
        editor.given_settings |= settings
        editor.model_settings |= _given(seed=seed)
        if tbptt_length is not None:
            editor.model_settings["tbptt_length"] = tbptt_length or None
        if freeze_batch_norm is not None:
            editor.freezes_batch_norm = freeze_batch_norm
        if update_batch_norm is not None:
            editor.updates_batch_norm = update_batch_norm
        return self

    def declare(self, tensor: str, input_type: InputType, *, mask: str | None = None) -> Self:
        """Say what the axes of a graph's tensor mean, so that layers can go on it.

        Rank 2 needs no declaration. `mask` names a [batch, time] tensor that is 0 at the padding.
        """
        self._editor.declare(tensor, input_type, mask)
        return self

    def layers_in(self, scope: str | int) -> list[str]:
        """The layers of a scope, or its tensors in a graph. A single one stands for itself."""
        return self._editor.names(scope)

    def set_feature_extractor(self, *layers: str | int) -> Self:
        """Freeze these layers or scopes and all before them. They then run as in inference."""
        self._editor.set_frozen(True, layers)
        return self

    def unfreeze(self, *layers: str | int) -> Self:
        """Let these layers or scopes and all after them train again; with none given, all."""
        self._editor.set_frozen(False, layers)
        return self

    def n_out_replace(
        self,
        layer: str | int,
        n_out: int | tuple[int, int],
        weight_init: WeightInitLike | None = None,
    ) -> Self:
        """Draw the layer anew with another width. So are the layers whose input that changes.

        In a graph it is a convolution or a matmul, named by its result, its weights or its scope.
        Where a reshape splits the outputs, a pair such as (anchors, classes) says how.
        """
        self._editor.replace_n_out(layer, n_out, weight_init)
        return self

    def n_in_replace(
        self, layer: str | int, n_in: int, weight_init: WeightInitLike | None = None
    ) -> Self:
        """Draw the layer anew for another input size. A network input that feeds it follows."""
        self._editor.replace_n_in(layer, n_in, weight_init)
        return self

    def set_array(self, name: str, array: ArrayLike) -> Self:
        """Give a graph's constant or variable other values, of any shape that the build fits."""
        self._editor.set_array(name, array)
        return self

    def set_input_types(self, **types: InputType) -> Self:
        """New sizes for these inputs. Layers whose shape depends on them are drawn anew."""
        self._editor.set_input_types(types)
        return self

    def remove_vertex_keep_connections(self, layer: str | int) -> Self:
        """Remove a layer and leave its name in use, for a layer that is added under it."""
        self._editor.remove(self._name(layer))
        return self

    def remove_vertex_and_connections(self, layer: str | int) -> Self:
        """Remove a layer, also from the outputs and from the inputs of other layers."""
        editor, name = self._editor, self._name(layer)
        editor.remove(name)
        editor.outputs = [output for output in editor.outputs if output != name]
        for key, vertex in editor.vertices.items():
            inputs = tuple(x for x in vertex.inputs if x != name)
            editor.vertices[key] = replace(vertex, inputs=inputs)
        return self

    def remove_layers_from_output(self, count: int) -> Self:
        """Remove the last `count` layers of a network with one output."""
        self._editor.remove_last(count)
        return self

    def remove_output_layer(self) -> Self:
        """Remove the last layer, so that the one before it is the output."""
        return self.remove_layers_from_output(1)

    @overload
    def add_layer(
        self, layer: Layer, /, *, preprocessor: InputPreProcessor | None = None
    ) -> Self: ...

    @overload
    def add_layer(
        self,
        name: str,
        layer: Layer,
        /,
        *inputs: str,
        preprocessor: InputPreProcessor | None = None,
    ) -> Self: ...

    def add_layer(self, *arguments: Any, preprocessor: InputPreProcessor | None = None) -> Self:
        """Add a named layer on its inputs. A layer alone is appended, and becomes the output."""
        editor = self._editor
        if len(arguments) == 1 and isinstance(layer := arguments[0], Layer):
            name, inputs = own_name(layer) or str(len(editor.vertices)), editor.outputs
            editor.outputs = [name]
        else:
            name, layer, *inputs = arguments
        editor.add(name, layer, inputs, preprocessor)
        return self

    def add_vertex(self, name: str, vertex: GraphVertex, *inputs: str) -> Self:
        return self.add_layer(name, vertex, *inputs)

    def set_outputs(self, *names: str) -> Self:
        self._editor.outputs = list(names)
        return self

    def build(self) -> Built:
        """A model of the source's kind; but a MultiLayerNetwork that branches becomes a graph."""
        return self._editor.build()


def _given(**settings: Any) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}
