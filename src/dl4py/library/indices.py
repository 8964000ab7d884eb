"""What the rules that take indices share. In ND4J's ops none may be negative, bar a slice's."""

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value, known_size
from dl4py.graph.types import clash, format_shape, product
from dl4py.ops.elementwise import floor, floor_div
from dl4py.ops.requiring import require
from dl4py.ops.scattering import scatter_rows, within_range
from dl4py.ops.shape import stack

_MOST_ENTRIES = 256  # above any rank. A small file can declare a filled constant of any length


def whole(x: Value, what: str) -> Value:
    """As int64. ND4J takes floats for some indices."""
    if x.type.is_float:
        x = require(x, ops.equal(floor(x), x), f"{what} must be whole numbers")
    return ops.cast(x, "int64")


def flat(x: Value) -> Value:
    return ops.reshape(x, [-1])


def single(x: Value, what: str) -> Value:
    """The one element of `x`, as a scalar."""
    if clash(product(x.shape), 1):
        raise ShapeError(f"{what} must be a single number, found {x.type}")
    return ops.reshape(x, [])


def number(given: Value | None, argument: int | None, what: str) -> int | Value:
    """An integer that may come as an input or else as an argument."""
    if given is not None:
        return single(whole(given, what), what)
    if argument is None:
        raise ConfigurationError(f"give {what} as an input or as an argument")
    return argument


def entries(vector: Value, what: str) -> list[int | Value]:
    """The elements of a vector with one for each axis: numbers, as far as they are known by now."""
    vector = whole(flat(vector), what)
    if (count := known_size(vector, 0)) > _MOST_ENTRIES:
        raise ShapeError(f"expected at most {_MOST_ENTRIES} numbers for {what}, found {count:,}")
    values = vector.type.values or [None] * count
    return [x if isinstance(x, int) else ops.gather(vector, i, 0) for i, x in enumerate(values)]


def checked_coordinates(indices: Value, x: Value) -> Value:
    """Coordinates in the first axes of `x`, along the last axis of the indices."""
    if (depth := known_size(indices, -1)) > x.rank:
        raise ShapeError(f"expected at most {x.rank} coordinates, found {depth}")
    columns = [
        within_range(ops.gather(indices, axis, -1), ops.size(x, axis), f"indices of axis {axis}")
        for axis in range(depth)
    ]
    return stack(columns, -1) if columns else indices


def checked_rows(indices: Value, x: Value, axis: int = 0) -> Value:
    return within_range(indices, ops.size(x, x.type.axis(axis)))


def check_leading(x: Value, indices: Value, what: str) -> None:
    if x.rank < indices.rank or not indices.type.admits(x.shape[: indices.rank]):
        raise ShapeError(
            f"the data's shape must start with that of {what}, {format_shape(indices.shape)}, "
            f"found {format_shape(x.shape)}"
        )


def count_needed(indices: Value) -> Value:
    """The least size of an axis that has all these indices."""
    none = indices.graph.active.constant([-1], "int64")
    return ops.reduce("max", ops.concat([flat(ops.cast(indices, "int64")), none], 0)) + 1


def tally(indices: Value, length: int | Value, weights: Value) -> Value:
    """For each index the sum of its weights, of which there may be a single one for all."""
    zeros = ops.full([length], 0, like=weights)
    return scatter_rows(zeros, indices, ops.expand(weights, ops.sizes(indices)), "add")


def quotient(x: Value, y: Value) -> Value:
    """As in C, where that of integers is rounded towards zero."""
    if x.type.is_float:
        return x / y
    y = require(y, ops.not_equal(y, 0), "integers cannot be divided by 0")
    return floor_div(ops.absolute(x), ops.absolute(y)) * ops.sign(x) * ops.sign(y)
