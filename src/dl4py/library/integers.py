"""Sizes and axes, which many of ND4J's ops take either as an input or as arguments."""

from collections.abc import Sequence

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value, known

_MOST = 1 << 20  # a small file can declare a filled constant of any length


def integers(x: Value, what: str) -> list[int]:
    """The elements of an input, in one list. Like ND4J, this takes whole floats too."""
    if known(x).size > _MOST:
        raise ShapeError(f"expected at most {_MOST:,} numbers for {what}, found {x.type}")
    elements = known(x).ravel()
    if x.type.is_float and (elements % 1).any():
        raise ShapeError(f"{what} must be whole numbers, found {elements.tolist()}")
    return [*map(int, elements)]


def integer(x: Value, what: str) -> int:
    return only(integers(x, what), what)


def only(values: Sequence[int], what: str) -> int:
    if len(values) != 1:
        raise ConfigurationError(f"expected one number for {what}, found {list(values)}")
    return values[0]


def either(given: Value | None, arguments: Sequence[int] | int | None, what: str) -> list[int]:
    """What the input holds or, without the input, the arguments."""
    listed = [arguments] if isinstance(arguments, int) else list(arguments or ())
    if given is None:
        return listed
    found = integers(given, what)
    if listed not in ([], found):
        raise ConfigurationError(f"found {what} twice: the input {found}, the arguments {listed}")
    return found


def checked_sizes(sizes: Sequence[int], what: str = "sizes") -> list[int]:
    if any(size < 0 for size in sizes):
        raise ShapeError(f"{what} cannot be negative, found {list(sizes)}")
    return list(sizes)


def as_shape(x: Value) -> Value:
    """An input as an int64 vector. What is known of its elements stays known."""
    if x.type.is_float:
        x = x.graph.active.constant(integers(x, "sizes"), "int64")
    return ops.cast(x if x.rank == 1 else ops.reshape(x, [-1]), "int64")


def distinct_axes(x: Value, axes: Sequence[int]) -> list[int]:
    """Counted from the front."""
    positions = [*map(x.type.axis, axes)]
    if len(set(positions)) < len(positions):
        raise ShapeError(f"the axes {list(axes)} name one of them twice")
    return positions


def pairs(x: Value, count: int, what: str) -> list[tuple[int, int]]:
    """An input that holds (before, after) for each of `count` axes."""
    numbers = checked_sizes(integers(x, what), what)
    if len(numbers) != 2 * count:
        raise ShapeError(f"expected {what} of the shape [{count}, 2], found {x.type}")
    return [*zip(numbers[::2], numbers[1::2], strict=True)]
