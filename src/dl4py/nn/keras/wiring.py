"""Ways to connect layers that Keras has and DL4J lacks: sharing, states and explicit masks."""

from dataclasses import dataclass, replace

from dl4py.errors import ConfigurationError, ShapeError
from dl4py.nn.layer import Wrapper, unwrapped
from dl4py.nn.layers.vertices import AnyLayoutVertex
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal


@dataclass(frozen=True)
class Shared(Wrapper):
    """Another use of the layer named `owner`: the parameters are one, and the gradients add up.

    Freezing any of the uses freezes the parameters.
    """

    owner: str

    def build(self, scope: Scope, *inputs: Signal) -> Signal:
        return scope.build(self.layer, *inputs, owner=self.owner)


@dataclass(frozen=True)
class AsInInference(Wrapper):
    """The layer learns, but drops nothing out, and batch norm keeps to its stored statistics."""

    def build(self, scope: Scope, *inputs: Signal) -> Signal:
        return scope.build(self.layer, *inputs, infers=True)


@dataclass(frozen=True)
class WithState(Wrapper):
    """A recurrent layer whose later inputs, if any, are its first state, and whose further
    outputs are its last one. The order is h, then c, and the forward direction comes first.
    """

    ignores_mask: bool = False
    """The layer runs over masked steps as over any others, and the mask is only passed on."""

    adds_inputs = True

    def build(self, scope: Scope, x: Signal, *first: Signal) -> Signal:
        inner = replace(scope, first_states=[state.value for state in first], last_states=[])
        output = inner.build(self.layer, x.without_mask() if self.ignores_mask else x)
        if self.ignores_mask and output.rank == x.rank:
            output = replace(output, mask=x.mask, keras_masking=x.keras_masking)
        last, kind = inner.last_states, type(unwrapped(self.layer)).__name__
        if not last or len(first) not in (0, len(last)):
            raise ShapeError(f"{kind} has {len(last)} states, and is given {len(first)}")
        scope.further_outputs.extend(x.without_mask().like(state) for state in last)
        return output


@dataclass(frozen=True)
class OutputVertex(AnyLayoutVertex):
    """Another output of the layer before it, whose result counts as number 0."""

    index: int

    takes_integers = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        if not 0 < self.index <= len(x.further):
            raise ConfigurationError(
                f"it takes output {self.index} of a layer that has {len(x.further) + 1}"
            )
        return x.further[self.index - 1]


@dataclass(frozen=True, kw_only=True)
class MaskVertex(AnyLayoutVertex):
    """Its first input, masked by Keras's rules at the steps where its second is 0.

    A second that is a sequence lends its own mask.
    """

    keeps_size = True

    def build(self, scope: Scope, x: Signal, mask: Signal) -> Signal:
        if mask.rank == 3:  # a sequence lends its own mask
            return replace(x.without_mask(), mask=mask.mask, keras_masking=True) if mask.mask else x
        steps = mask.to_array()
        if steps.rank != 2:
            raise ShapeError(f"expected a mask of [batch, steps], found {steps.type}")
        return replace(x.without_mask(), mask=steps, keras_masking=True)
