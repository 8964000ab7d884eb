"""Edits a network, by building it again from its layer configuration."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dl4py.errors import ConfigurationError, ShapeError, unknown_name
from dl4py.nn.assembly import Assembly
from dl4py.nn.builders import ComputationGraph, MultiLayerNetwork
from dl4py.nn.configuration import Configuration, Vertex, in_dl4j_order, layer_name, layers_named
from dl4py.nn.initializers import WeightInitLike
from dl4py.nn.input_type import InputType
from dl4py.nn.keras.wiring import AsInInference
from dl4py.nn.layer import GraphVertex, Layer, Wrapper, setting, unwrapped, with_settings
from dl4py.nn.layers.frozen import FrozenLayer, FrozenLayerWithBackprop, thawed
from dl4py.nn.layers.vertices import FrozenVertex
from dl4py.nn.network import Network
from dl4py.nn.preprocessors import InputPreProcessor
from dl4py.nn.transfer.editor import Editor, Result, Width
from dl4py.train.controls import Policy


class NetworkEditor(Editor[Network]):
    def __init__(self, source: Network) -> None:
        super().__init__(source)
        self.vertices |= source._configuration.vertices
        self._inputs = dict(source._configuration.inputs)
        self._removed: list[Vertex] = []
        self._resized: dict[str, dict[str, Any]] = {}

    def name(self, layer: str | int) -> str:
        return layer_name(layer, self.vertices)

    def names(self, layer: str | int) -> list[str]:
        return layers_named(layer, self.vertices)

    def add(
        self, name: str, layer: Layer, inputs: Sequence[str], preprocessor: InputPreProcessor | None
    ) -> None:
        # A loaded file knows an image's size only through the preprocessor that flattens it.
        for removed in self._removed if isinstance(layer, Layer) else ():
            same_rank = unwrapped(removed.layer).input_rank == unwrapped(layer).input_rank
            if same_rank and removed.inputs == tuple(inputs):
                preprocessor = preprocessor or removed.preprocessor
        super().add(name, layer, inputs, preprocessor)

    def remove(self, name: str) -> None:
        self._removed.append(self.vertices.pop(name))
        self._resized.pop(name, None)

    def remove_last(self, count: int) -> None:
        if len(self.outputs) != 1 or not 0 <= count <= len(self.vertices):
            raise ConfigurationError(
                f"cannot remove {count} of {len(self.vertices)} layers before {self.outputs}"
            )
        for _ in range(count):
            [last] = self.outputs
            if len(inputs := self.vertices[self.name(last)].inputs) != 1:
                raise ConfigurationError(f"{last!r} has several inputs. Remove it by name")
            self.remove(last)
            self.outputs = list(inputs)

    def set_input_types(self, types: Mapping[str, InputType]) -> None:
        for name in types.keys() - self._inputs.keys():
            raise unknown_name("input", name, self._inputs)
        self._inputs |= types

    def replace_n_out(self, layer: str | int, n_out: Width, init: WeightInitLike | None) -> None:
        if isinstance(n_out, tuple):
            raise ConfigurationError(f"a layer's n_out is one number, found {n_out}")
        self._resize(self.name(layer), "n_out", n_out, init)

    def replace_n_in(self, layer: str | int, n_in: int, init: WeightInitLike | None) -> None:
        self._resize(name := self.name(layer), "n_in", n_in, init)
        vertex = self.vertices[name]
        if not unwrapped(vertex.layer).infers_n_in or vertex.preprocessor:
            return
        while (x := self.vertices.get(vertex.inputs[0])) and unwrapped(x.layer).keeps_size:
            vertex = x
        if type := self._inputs.get(vertex.inputs[0]):
            self._inputs[vertex.inputs[0]] = replace(type, size=n_in, image=None)

    def _resize(self, name: str, field: str, size: int, init: WeightInitLike | None) -> None:
        if setting(self.vertices[name].layer, field) is None:
            raise ConfigurationError(f"layer {name!r} has no {field} to replace")
        changes = {field: size} | ({"weight_init": init} if init else {})
        self._resized.setdefault(name, {}).update(changes)

    def _assemble(self) -> Result[Network]:
        source, old = self.source, self.source.param_table()
        assembly = Assembly(self._with_freezing(self._configuration()), refit=True)
        self._check_input_sizes(assembly.configuration)
        fresh = {*self.added, *self._resized}
        for x in assembly.parameters:
            if x.name not in old or old[x.name].shape != x.shape:
                fresh.add(x.vertex)
        kept = {x.name: old[x.name] for x in assembly.parameters if x.vertex not in fresh}
        is_chain = isinstance(source, MultiLayerNetwork) and assembly.configuration.is_chain
        kind = MultiLayerNetwork if is_chain else ComputationGraph
        network = kind._from(assembly, kept, source.device, source.precision)
        network._set_policy(Policy(self._controls_for(network)))
        fresh |= {x.name for x in assembly.parameters} - kept.keys()
        return Result(network, fresh, self._inputs == source._configuration.inputs)

    def _configuration(self) -> Configuration:
        source = self.source._configuration
        # A loaded file has no defaults, so its added layers learn as its last layer did.
        updaters = [setting(vertex.layer, "updater") for vertex in source.vertices.values()]
        inherited = {"updater": next(filter(None, reversed(updaters)), None)}
        stated: Any = source.defaults | self.settings
        vertices = {}
        for name, vertex in self.vertices.items():
            if name in self.added:
                layer = with_settings(vertex.layer, inherited | stated, overwrite=False)
            else:
                layer = with_settings(vertex.layer, self.settings)
            layer = with_settings(layer, self._resized.get(name, {}))
            vertices[name] = replace(vertex, layer=layer)
        if "updater" in self.settings:
            source = replace(source, unsupported_optimizer=None, kept_keys={})
        return replace(
            source,
            inputs=self._inputs,
            vertices=in_dl4j_order(list(self._inputs), vertices),
            outputs=tuple(self.outputs),
            defaults=stated,
            **self.model_settings,
        )

    def _with_freezing(self, configuration: Configuration) -> Configuration:
        layers = {name: vertex.layer for name, vertex in configuration.vertices.items()}
        decided = self._frozen(
            layers,
            lambda *x: configuration.ancestors(*map(self.name, x)),
            configuration.descendants,
        )
        for name, freeze in decided.items():
            frozen = (
                FrozenVertex if isinstance(unwrapped(layers[name]), GraphVertex) else FrozenLayer
            )
            layers[name] = frozen(thawed(layers[name])) if freeze else thawed(layers[name])
        # A FrozenLayer stops the gradient, which must still reach whatever was unfrozen before it.
        if not all(freeze for freeze, _ in self.freezing):
            for name in configuration.descendants(*(x for x in layers if _trains(layers[x]))):
                if isinstance(layers[name], FrozenLayer):
                    layers[name] = FrozenLayerWithBackprop(thawed(layers[name]))
        norms = [x for x in layers.keys() - self.added if unwrapped(layers[x]).is_batch_norm]
        self._check_batch_norms(norms)
        for name in norms:
            if self.freezes_batch_norm and _trains(layers[name]):
                layers[name] = FrozenLayerWithBackprop(layers[name])
            elif self.updates_batch_norm:
                layers[name] = _in_both_modes(layers[name])
        vertices = {x: replace(v, layer=layers[x]) for x, v in configuration.vertices.items()}
        return replace(configuration, vertices=vertices)

    def _check_input_sizes(self, built: Configuration) -> None:
        for name, changes in self._resized.items():
            found = setting(built.vertices[name].layer, "n_in")
            if changes.get("n_in", found) != found:
                raise ShapeError(
                    f"layer {name!r} is to take {changes['n_in']} features, but its input has "
                    f"{found}. Use n_out_replace on the layer before it"
                )


def _trains(layer: Layer) -> bool:
    return thawed(layer) == layer and hasattr(unwrapped(layer), "updater")


def _in_both_modes(layer: Layer) -> Layer:
    """Without the wrapper that a Keras call with training=False leaves."""
    if isinstance(layer, AsInInference):
        return _in_both_modes(layer.layer)
    return (
        replace(layer, layer=_in_both_modes(layer.layer)) if isinstance(layer, Wrapper) else layer
    )
