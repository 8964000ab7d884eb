"""Recurrent layers that read a sequence from both ends, and so cannot take it piece by piece."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from dl4py import ops
from dl4py.errors import ConfigurationError, check_name
from dl4py.graph import Value
from dl4py.nn.layer import Layer, Wrapper, trained_like
from dl4py.nn.layers.recurrent import AbstractLSTM, RecurrentLayer
from dl4py.nn.layers.vertices import lying_as
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal
from dl4py.ops.reduction import cumsum

_MODES: dict[str, Callable[[Value, Value], Value]] = {
    "concat": lambda forward, backward: ops.concat([forward, backward], axis=1),
    "add": ops.add,
    "mul": ops.mul,
    "average": lambda forward, backward: (forward + backward) * 0.5,
}


@dataclass(frozen=True)
class Bidirectional(Wrapper):
    """Runs two copies of a layer, the second over the whole padded sequence in reverse.

    `mode` joins them: "concat", "add", "mul" or "average". Their keys start with f and b. Around
    a bare LSTM, which ignores masks, the second copy reads the padding first.
    """

    mode: str = "concat"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name("mode", self.mode, _MODES)
        if not isinstance(self.layer, RecurrentLayer | Wrapper):
            raise ConfigurationError(
                f"Bidirectional wraps a recurrent layer, found {type(self.layer).__name__}"
            )

    def build(self, scope: Scope, x: Signal) -> Signal:
        scope = _WholeSequence(**vars(scope))
        forward = scope.build(self.layer, x, prefix=f"{scope.prefix}f")
        backward = _reversed(scope.build(self.layer, _reversed(x), prefix=f"{scope.prefix}b"))
        return forward.like(_MODES[self.mode](forward.value, backward.value))


@dataclass(frozen=True)
class KerasBidirectional(Wrapper):
    """Runs another layer, with the first one's updaters, in reverse along axis 1 as it lies.

    It joins them along the last axis, or with the mode "apart" gives two outputs.
    """

    backward: Layer = field(kw_only=True)
    mode: str = field(kw_only=True)

    def build(self, scope: Scope, x: Signal) -> Signal:
        scope, second = _WholeSequence(**vars(scope)), trained_like(self.layer, self.backward)
        forward = scope.build(self.layer, x, prefix=f"{scope.prefix}f")
        backward = scope.build(second, _steps_reversed(x), prefix=f"{scope.prefix}b")
        backward = _steps_reversed(backward) if backward.rank == x.rank else backward
        if self.mode == "apart":
            scope.further_outputs.append(backward)
            return forward
        if self.mode == "concat":
            return lying_as(forward, ops.concat([forward.to_array(), backward.to_array()], -1))
        return forward.like(_MODES[self.mode](forward.value, backward.value))


def _steps_reversed(x: Signal) -> Signal:
    return replace(lying_as(x, ops.flip(x.to_array(), 1)), mask=x.mask and ops.flip(x.mask, 1))


@dataclass(frozen=True)
class Stepping(Wrapper):
    """Keras's settings for how a recurrent layer goes through time. DL4J has no such class."""

    go_backwards: bool = False
    """The output then starts with the last step. As in Keras, the mask is passed on unreversed."""
    zeroes_masked: bool = False
    """Masked steps give zeros, and do not repeat the last real step."""

    def build(self, scope: Scope, x: Signal) -> Signal:
        is_given_state = bool(scope.first_states)
        y = scope.build(self.layer, _reversed(x) if self.go_backwards else x)
        if self.zeroes_masked and y.mask:
            y = y.like(y.value * y.broadcast_mask())
        elif is_given_state and y.mask:  # before the first real step there is no output to repeat
            y = y.like(ops.where(ops.greater(cumsum(y.broadcast_mask(), 2), 0), y.value, 0))
        return replace(y, mask=x.mask)


@dataclass(frozen=True, kw_only=True)
class GravesBidirectionalLSTM(AbstractLSTM):
    """The sum of a GravesLSTM in each direction. A masked step zeroes output and state."""

    def build(self, scope: Scope, x: Signal) -> Signal:
        scope, masked = _WholeSequence(**vars(scope)), replace(x, mask_enforced=True)
        forward = self.run_cells(scope, masked, peepholes=True, suffix="F")
        backward = _reversed(self.run_cells(scope, _reversed(masked), peepholes=True, suffix="B"))
        return x.like(forward.value + backward.value)


class _WholeSequence(Scope):
    """Where layers always start from their initial state."""

    def between_pieces(self, state: Value, key: str) -> Value:
        return state


def _reversed(x: Signal) -> Signal:
    if x.rank == 2:  # what LastTimeStep gives
        return x
    return replace(x, value=ops.flip(x.value, 2), mask=x.mask and ops.flip(x.mask, 1))
