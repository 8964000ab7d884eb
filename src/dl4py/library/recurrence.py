"""What the rules of the recurrent ops share."""

from collections.abc import Sequence

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Dim, Value, known_size
from dl4py.graph.types import format_shape
from dl4py.ops.record import Array, distinct


def expect(what: str, x: Value | None, *dims: Dim) -> None:
    """Refuses an input of another shape, which would often broadcast unnoticed."""
    if x and (x.rank != len(dims) or not x.type.admits(dims)):
        raise ShapeError(f"expected {what} of shape {format_shape(dims)}, found {x.type}")


def matrix_size(what: str, x: Value, axis: int) -> int:
    expect(what, x, None, None)
    return known_size(x, axis)


def relayout(x: Value, source: str, target: str) -> Value:
    """Between layouts that are spelt with N (batch), T (time) and S (features)."""
    if x.rank != 3:
        raise ShapeError(f"expected an input with the three axes {source}, found {x.type}")
    return x if source == target else ops.transpose(x, [source.index(axis) for axis in target])


def flagged(inputs: Sequence[Value], **present: bool) -> list[Value | None]:
    """An input for each flag that is set, and None for each of the others."""
    if len(inputs) != sum(present.values()):
        names = ", ".join(name for name, flag in present.items() if flag) or "nothing"
        raise ConfigurationError(
            f"the flags ask for {names} after the weights, found {len(inputs)} inputs"
        )
    remaining = iter(inputs)
    return [next(remaining) if flag else None for flag in present.values()]


def state_or_zeros(state: Value | None, x: Value, units: int, batch_axis: int) -> Value:
    return state or ops.full([ops.size(x, batch_axis), units], 0, x)


def small(*shape: int) -> Array:
    """Weights for samples, which leave the gates unsaturated."""
    return distinct(*shape, low=-0.7, high=0.8)
