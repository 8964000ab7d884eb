"""What the axes of a network's input mean."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dl4py.data.normalizers import Features
from dl4py.errors import ConfigurationError
from dl4py.graph import Type
from dl4py.runtime.feeds import CHANNELS_FIRST, CHANNELS_LAST


def is_channels_last(format: str, rank: int) -> bool:
    choices = CHANNELS_FIRST.get(rank), CHANNELS_LAST.get(rank)
    if format not in choices:
        expected = " or ".join(map(repr, choices)) if all(choices) else "a format such as 'NHWC'"
        raise ConfigurationError(f"expected {expected}, found {format!r}")
    return format == choices[1]


@dataclass(frozen=True)
class InputType:
    """Make one with a static method. A size of None is known only when data arrives."""

    size: int | None
    """Features or channels."""
    space: tuple[int | None, ...] = ()
    """(time,), (height, width) or (depth, height, width)."""
    channels_last: bool = False
    image: tuple[int, int, int] | None = None
    """(height, width, channels) of the image that flat rows stand for."""
    dtype: str | None = field(default=None, compare=False, repr=False)
    """For integers and booleans. Other inputs have the network's type."""

    def __post_init__(self) -> None:
        if any(size is not None and size < 1 for size in (self.size, *self.space)):
            raise ConfigurationError(f"sizes must be positive or None, found {self}")

    @staticmethod
    def feed_forward(size: int | None) -> "InputType":
        """Rows, as [batch, size]."""
        return InputType(size)

    @staticmethod
    def recurrent(
        size: int | None, time_steps: int | None = None, *, format: str = "NCW"
    ) -> "InputType":
        """Sequences, as [batch, size, time], or [batch, time, size] with "NWC"."""
        return InputType(size, (time_steps,), is_channels_last(format, 3))

    @staticmethod
    def convolutional(
        height: int | None, width: int | None, channels: int | None, *, format: str = "NCHW"
    ) -> "InputType":
        """Images, as "NCHW" or "NHWC". None leaves a size free."""
        return InputType(channels, (height, width), is_channels_last(format, 4))

    @staticmethod
    def convolutional_flat(height: int, width: int, channels: int) -> "InputType":
        """Rows that each hold a (channels, height, width) image."""
        return InputType(height * width * channels, image=(height, width, channels))

    @property
    def rank(self) -> int:
        return 2 + len(self.space)

    @property
    def format(self) -> str | None:
        return (CHANNELS_LAST if self.channels_last else CHANNELS_FIRST).get(self.rank)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """Of one example."""
        return (*self.space, self.size) if self.channels_last else (self.size, *self.space)


def features_by_name(
    inputs: Mapping[str, InputType], outputs: Mapping[str, InputType]
) -> dict[tuple[str, bool], Features]:
    """What a normaliser must know of a network. Rows have no layout."""
    return {
        (name, is_output): Features(type.channels_last, type.size)
        for is_output, types in ((False, inputs), (True, outputs))
        for name, type in types.items()
        if type.space
    }


def batch_of(input_type: InputType, dtype: str) -> Type:
    return Type(input_type.dtype or dtype, ("batch", *input_type.shape))
