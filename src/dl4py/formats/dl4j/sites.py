"""Each layer in its place in a network, with what DL4J's backward pass does there."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dl4py import nn
from dl4py.nn.assembly import Assembly
from dl4py.nn.configuration import Configuration
from dl4py.nn.layer import Layer, Wrapper, unwrapped
from dl4py.nn.layers.samediff_defined import SameDiffDefinedLayer
from dl4py.nn.losses import Loss, loss_function
from dl4py.nn.scope import Parameter

_DOUBLING = SameDiffDefinedLayer | nn.CapsuleStrengthLayer | nn.IdentityLayer


@dataclass(frozen=True, kw_only=True)
class Site:
    name: str
    layer: Any
    """Without its `wrappers`."""
    wrappers: list[Wrapper]
    source: Layer | None
    """The layer that feeds it, unless that is an input of the network."""
    input: nn.InputType
    output: nn.InputType
    parameters: list[Parameter]
    configuration: Configuration
    cuts_gradient: bool
    """Whether it is in a FrozenLayer in DL4J."""
    runs_backward: bool
    """Whether DL4J runs its backward pass, as it does even where nothing needs the result."""
    passes_gradient_on: bool
    """Whether an earlier layer learns through it here."""
    doublings: set[int]
    """How often DL4J doubles its gradient, on each path from an output."""

    def setting(self, name: str) -> Any:
        return getattr(self.layer, name, None)

    @property
    def learns(self) -> bool:
        return any(parameter.trainable for parameter in self.parameters)

    @property
    def gets_gradient(self) -> bool:
        return bool(self.doublings)

    @property
    def needs_gradient(self) -> bool:
        return self.passes_gradient_on or (self.learns and self.gets_gradient)

    @property
    def normalization(self) -> str:
        return self.setting("gradient_normalization") or "none"

    @property
    def is_frozen(self) -> bool:
        frozen = nn.FrozenLayer | nn.FrozenLayerWithBackprop
        return any(isinstance(wrapper, frozen) for wrapper in self.wrappers)

    @property
    def dropout(self) -> Any:
        return None if self.is_frozen else self.setting("dropout")

    @property
    def loss(self) -> Loss | None:
        is_output = self.name in self.configuration.outputs and self.setting("loss")
        return loss_function(self.layer.loss) if is_output else None


def sites(assembly: Assembly, *, as_chain: bool) -> Iterator[Site]:
    configuration, parameters = assembly.configuration, defaultdict(list)
    for parameter in assembly.parameters:
        parameters[parameter.vertex].append(parameter)
    vertices, doublings = configuration.vertices, _doublings(configuration)
    differentiated: set[str] = set()  # the results that depend on a trainable parameter
    for name, vertex in vertices.items():
        layer, source = vertex.layer, vertices.get(vertex.inputs[0])
        follows_one = not _in_frozen_layer(layer) and not differentiated.isdisjoint(vertex.inputs)
        if follows_one or any(parameter.trainable for parameter in parameters[name]):
            differentiated.add(name)
        is_reached, cuts = bool(doublings[name]), _cuts_gradient(layer)
        yield Site(
            name=name,
            layer=unwrapped(layer),
            wrappers=list(_wrappers(layer)),
            source=unwrapped(source.layer) if source else None,
            input=assembly.types[name].inputs[0],
            output=assembly.types[name].output,
            parameters=parameters[name],
            configuration=configuration,
            cuts_gradient=cuts,
            # A chain stops at its last FrozenLayer, whereas a graph only skips each one.
            runs_backward=not cuts and (is_reached or not as_chain),
            passes_gradient_on=follows_one and is_reached,
            doublings=doublings[name],
        )


def _doublings(configuration: Configuration) -> dict[str, set[int]]:
    counts = defaultdict(set, {name: {0} for name in configuration.outputs})
    for name, vertex in reversed(list(configuration.vertices.items())):
        if isinstance(unwrapped(vertex.layer), _DOUBLING):
            counts[name] = {count + 1 for count in counts[name]}
        for source in () if _cuts_gradient(vertex.layer) else vertex.inputs:
            counts[source] |= counts[name]
    return counts


def _cuts_gradient(layer: Layer) -> bool:
    return _in_frozen_layer(layer) or isinstance(unwrapped(layer), nn.FixedNormalization)


def _in_frozen_layer(layer: Layer) -> bool:
    return any(isinstance(wrapper, nn.FrozenLayer) for wrapper in _wrappers(layer))


def _wrappers(layer: Layer) -> Iterator[Wrapper]:
    while isinstance(layer, Wrapper):
        yield layer
        layer = layer.layer
