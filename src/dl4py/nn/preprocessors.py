"""Changes of shape between layers that take different kinds of input.

As in DL4J, a preprocessor reads its input as it lies, in the format that it was given.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value
from dl4py.nn.input_type import InputType, is_channels_last
from dl4py.nn.signal import Signal

_KINDS = {2: "rows", 3: "sequences", 4: "images", 5: "volumes"}


class InputPreProcessor:
    """Subclasses are frozen dataclasses."""

    def apply(self, x: Signal, batch_size: Value) -> Signal:
        """`batch_size` is that of the network's input, for undoing a merge of batch and time."""
        raise NotImplementedError

    def takes(self) -> InputType | None:
        """What it tells of its input, for files that do not store the input type."""
        return None

    def fitted(self, x: InputType) -> Self:
        """With its sizes inferred again after an edit to the network."""
        return self

    def _array(self, x: Signal, expected: InputType) -> Value:
        """The input as it lies, which must have the expected shape."""
        array, shape = x.to_array(), expected.shape
        if array.rank != expected.rank or any(
            size and isinstance(found, int) and found != size
            for size, found in zip(shape, array.shape[1:], strict=True)
        ):
            sizes = ", ".join(str(size or "?") for size in shape)
            raise ShapeError(
                f"its {type(self).__name__} takes {expected.format or 'rows'} of the shape "
                f"[batch, {sizes}], found {array.type}"
            )
        return ops.ensure_shape(array, (None, *shape))


@dataclass(frozen=True)
class _OfImages(InputPreProcessor):
    input_height: int
    input_width: int
    num_channels: int

    def _image(self, format: str = "NCHW") -> InputType:
        # DL4J stores zeros for sizes that it takes from the first input.
        height, width, channels = self.input_height, self.input_width, self.num_channels
        return InputType.convolutional(
            height or None, width or None, channels or None, format=format
        )

    def _fitted_to_image(self, x: InputType) -> Self:
        if x.rank != 4:
            return self
        return replace(
            self,
            input_height=x.space[0] or self.input_height,
            input_width=x.space[1] or self.input_width,
            num_channels=x.size or self.num_channels,
        )

    @property
    def _size(self) -> int:
        return self.input_height * self.input_width * self.num_channels


@dataclass(frozen=True)
class CnnToFeedForwardPreProcessor(_OfImages):
    """Flattens each image as it lies: (C, H, W) for NCHW and (H, W, C) for NHWC."""

    format: str = "NCHW"

    def takes(self) -> InputType:
        return self._image(self.format)

    def fitted(self, x: InputType) -> Self:
        return self._fitted_to_image(x)

    def apply(self, x: Signal, batch_size: Value) -> Signal:
        if x.rank == 2:
            return x
        mask = x.mask
        if mask and mask.rank == 4:  # only a mask of whole images means something for rows
            mask = ops.flatten(ops.ensure_shape(mask, (None, None, 1, 1)))
        return Signal(ops.flatten(self._array(x, self.takes())), mask=mask)


@dataclass(frozen=True)
class FeedForwardToCnnPreProcessor(_OfImages):
    """Turns each row into a (C, H, W) image. Images pass through."""

    def takes(self) -> InputType:
        return InputType.convolutional_flat(self.input_height, self.input_width, self.num_channels)

    def apply(self, x: Signal, batch_size: Value) -> Signal:
        if x.rank == 4:
            return x
        return _unflattened(self._array(x, self.takes()), self._image(), x.mask)


@dataclass(frozen=True)
class _OfVolumes(InputPreProcessor):
    input_depth: int
    input_height: int
    input_width: int
    num_channels: int
    format: str = "NCDHW"

    @property
    def _volume(self) -> InputType:
        space = self.input_depth, self.input_height, self.input_width
        return InputType(self.num_channels, space, is_channels_last(self.format, 5))

    @property
    def _size(self) -> int:
        return math.prod((self.input_depth, self.input_height, self.input_width, self.num_channels))


@dataclass(frozen=True)
class Cnn3DToFeedForwardPreProcessor(_OfVolumes):
    """Flattens each volume as it lies: (C, D, H, W) for NCDHW and (D, H, W, C) for NDHWC."""

    def takes(self) -> InputType:
        return self._volume

    def fitted(self, x: InputType) -> Self:
        if x.rank != 5:
            return self
        return replace(
            self,
            input_depth=x.space[0] or self.input_depth,
            input_height=x.space[1] or self.input_height,
            input_width=x.space[2] or self.input_width,
            num_channels=x.size or self.num_channels,
        )

    def apply(self, x: Signal, batch_size: Value) -> Signal:
        if x.rank == 2:
            return x
        # DL4J checks only the channels, and may have stored the other sizes in another order.
        array = self._array(x, replace(self._volume, space=(None,) * 3))
        return Signal(ops.ensure_shape(ops.flatten(array), (None, self._size)), mask=x.mask)


@dataclass(frozen=True)
class FeedForwardToCnn3DPreProcessor(_OfVolumes):
    """Undoes Cnn3DToFeedForwardPreProcessor. Volumes pass through."""

    def takes(self) -> InputType:
        return InputType(self._size)

    def apply(self, x: Signal, batch_size: Value) -> Signal:
        if x.rank == 5:
            return x
        return _unflattened(self._array(x, self.takes()), self._volume, x.mask)


@dataclass(frozen=True)
class RnnToFeedForwardPreProcessor(InputPreProcessor):
    """Makes each time step a row, time-major: row t·N + n is step t of example n."""

    rnn_data_format: str = "NCW"

    def takes(self) -> InputType:
        return InputType.recurrent(None, format=self.rnn_data_format)

    def apply(self, x: Signal, batch_size: Value) -> Signal:
        if x.rank == 2:
            return x
        expected = self.takes()
        steps = Signal.from_array(self._array(x, expected), expected.channels_last).value
        rows = ops.reshape(ops.transpose(steps, (2, 0, 1)), [-1, ops.size(steps, 1)])
        mask = x.mask and ops.reshape(ops.transpose(x.mask, (1, 0)), [-1, 1])
        return replace(x.like(rows), mask=mask)


@dataclass(frozen=True)
class FeedForwardToRnnPreProcessor(InputPreProcessor):
    """Undoes RnnToFeedForwardPreProcessor. Sequences pass through."""

    rnn_data_format: str = "NCW"

    def apply(self, x: Signal, batch_size: Value) -> Signal:
        if x.rank == 3:
            return x
        rows = self._array(x, InputType(None))
        steps = ops.reshape(rows, [-1, batch_size, ops.size(rows, 1)])
        steps = ops.ensure_shape(steps, (None, "batch", None))
        mask = x.mask and ops.transpose(ops.reshape(x.mask, [-1, batch_size]), (1, 0))
        channels_last = is_channels_last(self.rnn_data_format, 3)
        return replace(
            x, value=ops.transpose(steps, (1, 2, 0)), channels_last=channels_last, mask=mask
        )


@dataclass(frozen=True)
class RnnToCnnPreProcessor(_OfImages):
    """Makes each time step a (C, H, W) image, in the order of RnnToFeedForwardPreProcessor."""

    rnn_data_format: str = "NCW"

    def takes(self) -> InputType:
        return InputType.recurrent(self._size, format=self.rnn_data_format)

    def apply(self, x: Signal, batch_size: Value) -> Signal:
        steps = Signal(self._array(x, self.takes()), None, x.mask)
        rows = RnnToFeedForwardPreProcessor(self.rnn_data_format).apply(steps, batch_size)
        return _unflattened(rows.value, self._image(), rows.mask and ops.unsqueeze(rows.mask, 2, 3))


@dataclass(frozen=True)
class CnnToRnnPreProcessor(_OfImages):
    """Undoes RnnToCnnPreProcessor."""

    rnn_data_format: str = "NCW"

    def takes(self) -> InputType:
        return self._image()

    def fitted(self, x: InputType) -> Self:
        return self._fitted_to_image(x)

    def apply(self, x: Signal, batch_size: Value) -> Signal:
        rows = Signal(ops.flatten(self._array(x, self.takes())), mask=x.mask)
        return FeedForwardToRnnPreProcessor(self.rnn_data_format).apply(rows, batch_size)


@dataclass(frozen=True)
class ComposableInputPreProcessor(InputPreProcessor):
    """Applies several, first to last."""

    input_preprocessors: Sequence[InputPreProcessor]

    def __post_init__(self) -> None:
        parts = self.input_preprocessors
        if not isinstance(parts, Sequence) or not all(
            isinstance(part, InputPreProcessor) for part in parts
        ):
            raise ConfigurationError(f"expected a list of preprocessors, found {parts!r}")
        object.__setattr__(self, "input_preprocessors", tuple(parts))

    def takes(self) -> InputType | None:
        return self.input_preprocessors[0].takes() if self.input_preprocessors else None

    def fitted(self, x: InputType) -> Self:
        parts = self.input_preprocessors
        return replace(self, input_preprocessors=[*(p.fitted(x) for p in parts[:1]), *parts[1:]])

    def apply(self, x: Signal, batch_size: Value) -> Signal:
        for part in self.input_preprocessors:
            x = part.apply(x, batch_size)
        return x


def _unflattened(rows: Value, type: InputType, mask: Value | None) -> Signal:
    array = ops.reshape(rows, [ops.size(rows, 0), *(size or -1 for size in type.shape)])
    return Signal.from_array(array, type.channels_last, mask)


def automatic_preprocessor(x: InputType, rank: int, rnn_format: str) -> InputPreProcessor:
    """What DL4J puts before a layer that takes `rank` axes and is given something else."""
    match x.rank, rank, x:
        case 4, 2, InputType(int(channels), (int(height), int(width))):
            return CnnToFeedForwardPreProcessor(height, width, channels, x.format or "NCHW")
        case 4, 3, InputType(int(channels), (int(height), int(width)), False):
            return CnnToRnnPreProcessor(height, width, channels, rnn_format)
        case 4, 3, _:  # DL4J's own choice cannot read NHWC
            flatten = automatic_preprocessor(x, 2, rnn_format)
            return ComposableInputPreProcessor([flatten, FeedForwardToRnnPreProcessor(rnn_format)])
        case 5, 2, InputType(int(channels), (int(depth), int(height), int(width))):
            return Cnn3DToFeedForwardPreProcessor(
                depth, height, width, channels, x.format or "NCDHW"
            )
        case 4 | 5, 2, _:
            raise ShapeError(
                f"{_KINDS[x.rank]} of unknown size cannot be flattened. Give their height and "
                "width in the input type, or put a GlobalPoolingLayer before this layer"
            )
        case 2, 4, InputType(image=(height, width, channels)):
            return FeedForwardToCnnPreProcessor(height, width, channels)
        case 3, 2, _:
            return RnnToFeedForwardPreProcessor(x.format or "NCW")
        case 2, 3, _:
            return FeedForwardToRnnPreProcessor(rnn_format)
    given = _KINDS.get(x.rank, f"{x.rank} axes")
    raise ShapeError(f"it takes {_KINDS[rank]} and is given {given}. Add a preprocessor")
