"""A new network from parts of a trained one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar, Unpack, overload

from dl4py.errors import ConfigurationError, ShapeError, unknown_name
from dl4py.nn.assembly import Assembly
from dl4py.nn.builders import ComputationGraph, MultiLayerNetwork, own_name, placed
from dl4py.nn.configuration import Configuration, Vertex, in_dl4j_order, layer_name, layers_named
from dl4py.nn.initializers import WeightInitLike
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import (
    GraphVertex,
    Layer,
    LayerDefaults,
    replacing_penalties,
    setting,
    unwrapped,
    with_settings,
)
from dl4py.nn.layers.frozen import FrozenLayer, FrozenLayerWithBackprop, thawed
from dl4py.nn.layers.vertices import FrozenVertex
from dl4py.nn.network import Network
from dl4py.nn.preprocessors import InputPreProcessor
from dl4py.nn.transfer_graph import GraphEdits, edited
from dl4py.samediff import SameDiff
from dl4py.train.controls import Policy

Built = TypeVar("Built", Network, SameDiff)


class TransferLearning(Generic[Built]):
    """Collects edits, and builds a new model with them. The source stays as it is.

    Parameters are copied, except those of added layers and of layers whose shape an edit changed.
    Updater state and counters start afresh. A layer is given by name or by index. In a SameDiff,
    any named tensor stands for a layer.
    """

    def __init__(self, model: Built) -> None:
        if not isinstance(model, Network | SameDiff):
            raise ConfigurationError(f"expected a model from dl4py.load or nn, found {model!r}")
        self._source: Built = model
        self._vertices: dict[str, Vertex] = {}
        self._inputs: dict[str, InputType] = {}
        """Of a graph: the tensors that were declared."""
        if isinstance(model, Network):
            self._vertices |= model._configuration.vertices
            self._inputs |= model._configuration.inputs
        self._masks: dict[str, str] = {}
        self._dropped: set[str] = set()
        """The tensors that were removed from a graph."""
        self._outputs = list(model.outputs)
        self._removed: list[Vertex] = []
        self._added: set[str] = set()
        self._redrawn: set[str] = set()
        self._layer_settings: dict[str, dict[str, Any]] = {}
        self._settings = LayerDefaults()
        self._network_settings: dict[str, Any] = {}
        self._controls = model._policy.controls
        self._freeze_batch_norm = False
        self._freezing: list[tuple[bool, list[str]]] = []

    def fine_tune_configuration(
        self,
        *,
        seed: int | None = None,
        tbptt_length: int | None = None,
        freeze_batch_norm: bool | None = None,
        max_grad_norm: float | None = None,
        no_decay: Sequence[str] | None = None,
        layer_decay: float | None = None,
        **settings: Unpack[LayerDefaults],
    ) -> Self:
        """Settings that replace those of every kept layer, and are defaults for added ones.

        `freeze_batch_norm` keeps the stored statistics, scale and shift of each kept batch norm.
        `max_grad_norm` clips by the norm of all gradients. `no_decay` spares "bias", "norm",
        "embedding" or scopes from penalties. `layer_decay` is a block's rate over the next's.
        """
        controls = {
            "max_grad_norm": max_grad_norm,
            "no_decay": no_decay,
            "layer_decay": layer_decay,
        }
        self._controls = replace(self._controls, **_given(controls))
        self._settings |= settings
        self._network_settings |= _given({"seed": seed, "tbptt_length": tbptt_length})
        if "updater" in settings:
            self._network_settings |= {"unsupported_optimizer": None, "kept_keys": {}}
        if freeze_batch_norm is not None:
            self._freeze_batch_norm = freeze_batch_norm
        return self

    def declare(self, tensor: str, input_type: InputType, *, mask: str | None = None) -> Self:
        """Say what the axes of a graph's tensor mean, so that layers can go on it.

        Rank 2 needs no declaration. `mask` names a [batch, time] tensor that is 0 at the padding.
        """
        if isinstance(self._source, Network):
            raise ConfigurationError("a network's layers know their axes. Leave declare out")
        if not isinstance(input_type, InputType):
            raise ConfigurationError(f"expected an nn.InputType, found {input_type!r}")
        self._inputs[name := self._name(tensor)] = input_type
        self._masks |= {name: self._name(mask)} if mask else {}
        return self

    def set_feature_extractor(self, *layers: str | int) -> Self:
        """Freeze these layers or scopes and all before them. They then run as in inference."""
        self._freezing.append((True, [x for layer in layers for x in self._names(layer)]))
        return self

    def unfreeze(self, *layers: str | int) -> Self:
        """Let these layers or scopes and all after them train again; with none given, all."""
        self._freezing.append((False, [x for layer in layers for x in self._names(layer)]))
        return self

    def n_out_replace(
        self, layer: str | int, n_out: int, weight_init: WeightInitLike | None = None
    ) -> Self:
        """Draw the layer anew with another width. So are the layers whose input that changes."""
        return self._resize(layer, "n_out", n_out, weight_init)

    def n_in_replace(
        self, layer: str | int, n_in: int, weight_init: WeightInitLike | None = None
    ) -> Self:
        """Draw the layer anew for another input size. A network input that feeds it follows."""
        self._resize(layer, "n_in", n_in, weight_init)
        vertex = self._vertices[self._name(layer)]
        if not unwrapped(vertex.layer).infers_n_in or vertex.preprocessor:
            return self
        while (before := self._vertices.get(vertex.inputs[0])) and unwrapped(
            before.layer
        ).keeps_size:
            vertex = before
        if type := self._inputs.get(vertex.inputs[0]):
            self._inputs[vertex.inputs[0]] = replace(type, size=n_in, image=None)
        return self

    def set_input_types(self, **types: InputType) -> Self:
        """New sizes for these inputs. Layers whose shape depends on them are drawn anew."""
        if isinstance(self._source, SameDiff):
            raise ConfigurationError("a graph's inputs are set by load(..., input_shapes={...})")
        for name in types.keys() - self._inputs.keys():
            raise unknown_name("input", name, self._inputs)
        self._inputs |= types
        return self

    def remove_vertex_keep_connections(self, layer: str | int) -> Self:
        """Remove a layer and leave its name in use, for a layer that is added under it."""
        name = self._name(layer)
        if name in self._vertices:
            self._removed.append(self._vertices.pop(name))
        else:
            self._dropped.add(name)
        self._layer_settings.pop(name, None)
        return self

    def remove_vertex_and_connections(self, layer: str | int) -> Self:
        """Remove a layer, also from the outputs and from the inputs of other layers."""
        name = self._name(layer)
        self.remove_vertex_keep_connections(name)
        self._outputs = [output for output in self._outputs if output != name]
        for key, vertex in self._vertices.items():
            self._vertices[key] = replace(
                vertex, inputs=tuple(x for x in vertex.inputs if x != name)
            )
        return self

    def remove_layers_from_output(self, count: int) -> Self:
        """Remove the last `count` layers of a network with one output."""
        if len(self._outputs) != 1 or not 0 <= count <= len(self._layers):
            raise ConfigurationError(
                f"cannot remove {count} of {len(self._vertices)} layers before {self._outputs}"
            )
        for _ in range(count):
            [last] = self._outputs
            if len(inputs := self._vertices[self._name(last)].inputs) != 1:
                raise ConfigurationError(f"{last!r} has several inputs. Remove it by name")
            self.remove_vertex_keep_connections(last)
            self._outputs = list(inputs)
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
        if len(arguments) == 1 and isinstance(layer := arguments[0], Layer):
            name, inputs = own_name(layer) or str(len(self._vertices)), self._outputs
            self._outputs = [name]
        else:
            name, layer, *inputs = arguments
            inputs = [self._name(x) if self._is_tensor(x) else x for x in inputs]  # "node:0"
        # A loaded file knows an image's size only through the preprocessor that flattens it.
        for removed in self._removed if isinstance(layer, Layer) else ():
            same_rank = unwrapped(removed.layer).input_rank == unwrapped(layer).input_rank
            if same_rank and removed.inputs == tuple(inputs):
                preprocessor = preprocessor or removed.preprocessor
        for key, vertex in placed(name, layer, inputs, preprocessor).items():
            if key in self._vertices or key in self._source.inputs or self._is_tensor(key):
                raise ConfigurationError(f"the name {key!r} is taken. Remove that layer first")
            self._vertices[key] = vertex
            self._added.add(key)
        return self

    def add_vertex(self, name: str, vertex: GraphVertex, *inputs: str) -> Self:
        return self.add_layer(name, vertex, *inputs)

    def set_outputs(self, *names: str) -> Self:
        self._outputs = list(names)
        return self

    def build(self) -> Built:
        """A model of the source's kind; but a MultiLayerNetwork that branches becomes a graph."""
        if isinstance(self._source, Network):
            return self._built_network(self._source)
        edits = GraphEdits(
            self._vertices,
            self._inputs,
            self._masks,
            self._dropped,
            self._outputs,
            self._freezing,
            self._freeze_batch_norm,
            {**self._settings, **self._network_settings},
            self._controls,
        )
        with self._source.training_state.lock.whole_step():
            return edited(self._source, edits)

    @property
    def _layers(self) -> dict[str, Vertex]:
        if not isinstance(self._source, Network):
            raise ConfigurationError(
                "a graph has tensors and no layers to resize or count. Find a name in summary(), "
                "add a layer there, and call set_outputs"
            )
        return self._vertices

    def _built_network(self, source: Network) -> Network:
        assembly = Assembly(self._frozen(self._edited(source._configuration)), refit=True)
        self._check_input_sizes(assembly.configuration)
        old = source.param_table()
        reshaped = {
            parameter.vertex
            for parameter in assembly.parameters
            if parameter.name not in old or old[parameter.name].shape != parameter.shape
        }
        fresh = self._added | self._redrawn | reshaped
        weights = {p.name: old[p.name] for p in assembly.parameters if p.vertex not in fresh}
        is_chain = isinstance(source, MultiLayerNetwork) and assembly.configuration.is_chain
        kind = MultiLayerNetwork if is_chain else ComputationGraph
        network = kind._from(assembly, weights, source.device, source.precision)
        network._set_policy(Policy(self._controls))
        weighted = [p.vertex for p in assembly.parameters if p.role == "weight"]
        head = network.outputs + weighted[-1:]
        network._describe_as(
            source,
            inputs=self._inputs == source._configuration.inputs,
            outputs=network.outputs == source.outputs and fresh.isdisjoint(head),
        )
        return network

    def _name(self, layer: str | int) -> str:
        if isinstance(self._source, Network) or layer in self._vertices:
            return layer_name(layer, self._vertices)
        return self._source[str(layer)].name

    def _names(self, layer: str | int) -> list[str]:
        """Of a layer, or of those in a scope."""
        if isinstance(self._source, Network):
            return layers_named(layer, self._vertices)
        return [self._name(layer)]

    def _is_tensor(self, name: str) -> bool:
        return (
            isinstance(self._source, SameDiff)
            and name in self._source
            and name not in self._dropped
        )

    def _check_input_sizes(self, built: Configuration) -> None:
        for name, changes in self._layer_settings.items():
            found = setting(built.vertices[name].layer, "n_in")
            if changes.get("n_in", found) != found:
                raise ShapeError(
                    f"layer {name!r} is to take {changes['n_in']} features, but its input has "
                    f"{found}. Use n_out_replace on the layer before it"
                )

    def _resize(
        self, layer: str | int, field: str, size: int, weight_init: WeightInitLike | None
    ) -> Self:
        name = layer_name(layer, self._layers)
        if setting(self._vertices[name].layer, field) is None:
            raise ConfigurationError(f"layer {name!r} has no {field} to replace")
        changes = {field: size} | ({"weight_init": weight_init} if weight_init else {})
        self._layer_settings.setdefault(name, {}).update(changes)
        self._redrawn.add(name)
        return self

    def _edited(self, source: Configuration) -> Configuration:
        # A loaded file has no defaults, so its added layers learn as its last layer did.
        updaters = [setting(vertex.layer, "updater") for vertex in source.vertices.values()]
        inherited = {"updater": next(filter(None, reversed(updaters)), None)}
        stated: Any = source.defaults | replacing_penalties(self._settings)
        defaults = inherited | stated
        vertices = {}
        for name, vertex in self._vertices.items():
            added = name in self._added
            layer = with_settings(
                vertex.layer, defaults if added else self._settings, overwrite=not added
            )
            vertices[name] = replace(
                vertex, layer=with_settings(layer, self._layer_settings.get(name, {}))
            )
        return replace(
            source,
            inputs=self._inputs,
            vertices=in_dl4j_order(list(self._inputs), vertices),
            outputs=tuple(self._outputs),
            defaults=stated,
            **self._network_settings,
        )

    def _frozen(self, configuration: Configuration) -> Configuration:
        layers = {name: vertex.layer for name, vertex in configuration.vertices.items()}
        for freeze, names in self._freezing:
            if not freeze:
                for name in configuration.descendants(*names) if names else layers:
                    layers[name] = thawed(layers[name])
                continue
            for name in configuration.ancestors(*map(self._name, names)):
                is_vertex = isinstance(unwrapped(layers[name]), GraphVertex)
                layers[name] = (FrozenVertex if is_vertex else FrozenLayer)(thawed(layers[name]))
        # A FrozenLayer stops the gradient, which must still reach whatever was unfrozen before it.
        learning = [name for name, layer in layers.items() if _learns(layer)]
        thawing = any(not freeze for freeze, _ in self._freezing)
        for name in configuration.descendants(*learning) if thawing else ():
            if isinstance(layers[name], FrozenLayer):
                layers[name] = FrozenLayerWithBackprop(thawed(layers[name]))
        if self._freeze_batch_norm:
            for name in layers.keys() - self._added:
                if unwrapped(layers[name]).is_batch_norm and _learns(layers[name]):
                    layers[name] = FrozenLayerWithBackprop(layers[name])
        vertices = {
            name: replace(v, layer=layers[name]) for name, v in configuration.vertices.items()
        }
        return replace(configuration, vertices=vertices)


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def _learns(layer: Layer) -> bool:
    return thawed(layer) == layer and hasattr(unwrapped(layer), "updater")
