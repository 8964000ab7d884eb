"""Layers and vertices that add, remove, reverse or step along the time axis."""

from dataclasses import dataclass, field, replace
from typing import Self

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError, UnsupportedError, check_name
from dl4py.graph import Value
from dl4py.graph.walks import placeholders
from dl4py.nn.dropout import InputNoise
from dl4py.nn.input_type import InputType, is_channels_last
from dl4py.nn.layer import GraphVertex, Layer, Wrapper, unwrapped, with_settings
from dl4py.nn.layers.recurrent import last_step, require_sequences
from dl4py.nn.preprocessors import FeedForwardToRnnPreProcessor, RnnToFeedForwardPreProcessor
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal
from dl4py.ops.recurrent import ReverseUnmasked


@dataclass(frozen=True)
class TimeDistributed(Wrapper):
    """Runs a layer for rows on each time step."""

    data_format: str | None = field(default=None, kw_only=True)

    input_rank = 3

    def fitted(self, *inputs: InputType) -> Self:
        [steps] = inputs
        layer = with_settings(self.layer, {"data_format": None}).fitted(InputType(steps.size))
        return replace(self, layer=layer, data_format=steps.format)

    def build(self, scope: Scope, x: Signal) -> Signal:
        if unwrapped(self.layer).input_rank not in (2, None):
            name = type(unwrapped(self.layer)).__name__
            raise ShapeError(f"TimeDistributed gives rows, which {name} does not take")
        batch = ops.gather(ops.shape_of(x.value), 0, axis=0)
        rows = RnnToFeedForwardPreProcessor().apply(replace(x, channels_last=False), batch)
        steps = FeedForwardToRnnPreProcessor().apply(scope.build(self.layer, rows), batch).value
        return x.like(ops.ensure_shape(steps, (None, None, *x.type.space)))


@dataclass(frozen=True, kw_only=True)
class RepeatVector(Layer):
    """Makes each row a sequence of `n` equal steps, in `output_format`."""

    n: int = 1
    output_format: str = "NCW"
    dropout: InputNoise | None = None

    input_rank = 2
    keeps_size = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        if self.n < 1:
            raise ConfigurationError(f"n must be positive, found {self.n}")
        mask = x.mask and ops.expand(x.mask, [ops.size(x.mask, 0), self.n])
        return Signal(_repeated(x, self.n), is_channels_last(self.output_format, 3), mask)


@dataclass(frozen=True)
class DuplicateToTimeSeriesVertex(GraphVertex):
    """Repeats each row for as many steps as the named network input has, and takes its mask.

    As in DL4J, the steps are that input's axis 2 and the output is NCW.
    """

    input_name: str

    def takes(self) -> InputType:
        return InputType.feed_forward(None)

    def build(self, scope: Scope, x: Signal) -> Signal:
        sequences, mask = _network_input(scope, self.input_name)
        if x.rank != 2 or sequences.rank != 3:
            raise ShapeError(
                f"it takes rows, and sequences in {self.input_name!r}; "
                f"found {x.to_array().type} and {sequences.type}"
            )
        return Signal(_repeated(x, ops.size(sequences, 2)), mask=mask)


@dataclass(frozen=True)
class LastTimeStepVertex(GraphVertex):
    """Keeps each example's last step that the named network input's mask leaves."""

    mask_array_input_name: str

    def takes(self) -> InputType:
        return InputType.recurrent(None)

    def build(self, scope: Scope, x: Signal) -> Signal:
        _require_ncw(x)
        _, mask = _network_input(scope, self.mask_array_input_name)
        return last_step(Signal(x.value, mask=mask))


@dataclass(frozen=True)
class ReverseTimeSeriesVertex(GraphVertex):
    """Reverses time. By a named network input's mask, masked steps stay in place as zeros."""

    mask_array_input_name: str | None = None

    keeps_size = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        _require_ncw(x)
        name = self.mask_array_input_name
        mask = _network_input(scope, name)[1] if name else None
        return x.like(ReverseUnmasked()(x.value, mask) if mask else ops.flip(x.value, 2))


def _repeated(rows: Signal, steps: int | Value) -> Value:
    return ops.expand(ops.unsqueeze(rows.value, 2), [*ops.sizes(rows.value), steps])


def _require_ncw(x: Signal) -> None:
    require_sequences(x)
    if x.channels_last:
        raise UnsupportedError(
            "it takes only NCW sequences: in NWC, DL4J takes the features for time steps. "
            "Use the LastTimeStep or Bidirectional wrapper"
        )


def _network_input(scope: Scope, name: str) -> tuple[Value, Value | None]:
    """The array as it is fed, and its mask."""
    values = scope.graph.values
    inputs = [x.name for x in placeholders(scope.graph.nodes)]
    check_name("network input", name, inputs)
    return values[name], values.get(f"{name}/mask")
