"""Wrappers that freeze a layer. A frozen layer runs as in inference."""

from dataclasses import dataclass, field, replace

from dl4py import ops
from dl4py.nn.layer import Layer, Wrapper
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal


@dataclass(frozen=True)
class FrozenLayer(Wrapper):
    """Passes no gradient back, so the layers before it do not learn through it either."""

    def build(self, scope: Scope, *inputs: Signal) -> Signal:
        cut = (x.like(ops.stop_gradient(x.value)) for x in inputs)
        return scope.build(self.layer, *cut, frozen=True, keeps_updater_state=False)


@dataclass(frozen=True)
class FrozenLayerWithBackprop(Wrapper):
    """Passes the gradient on to the layers before it."""

    keeps_dropout: bool = field(default=False, kw_only=True)
    """The layer still drops out in training, as a frozen one does in Keras."""

    def build(self, scope: Scope, *inputs: Signal) -> Signal:
        return scope.build(self.layer, *inputs, frozen=True, keeps_dropout=self.keeps_dropout)


def thawed(layer: Layer) -> Layer:
    if isinstance(layer, FrozenLayer | FrozenLayerWithBackprop):
        return thawed(layer.layer)
    return replace(layer, layer=thawed(layer.layer)) if isinstance(layer, Wrapper) else layer
