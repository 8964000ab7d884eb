"""Ops that repeat, surround or reorder elements."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from dl4py import limits, ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value, known_size
from dl4py.graph.types import broadcast, format_shape
from dl4py.library import derive_backward, distinct, named, sample, sd_method
from dl4py.library.integers import as_shape, checked_sizes, distinct_axes, either, integers, pairs
from dl4py.ops.record import Array
from dl4py.ops.shape import Expand, Reshape


def _int32(*numbers: int) -> Array:
    return np.array(numbers, "int32")


@named("tile")
@sample(distinct(2, 3, 5), repeats=(3, 1, 2))
@sample(distinct(2, 3), [2, 4])
@sample(distinct(2, 3), repeats=2, rejected="for each of 2 axes")
def tile(x: Value, counts: Value | None = None, *, repeats: tuple[int, ...] = ()) -> Value:
    """Repeats the whole array, a number of times along each axis."""
    times = checked_sizes(either(counts, repeats, "the repeats"), "repeats")
    if len(times) != x.rank:
        raise ShapeError(f"expected a repeat for each of {x.rank} axes, found {times}")
    return tiled(x, times)


def tiled(x: Value, times: Sequence[int | Value]) -> Value:
    by_axis = [*zip(times, ops.sizes(x), strict=True)]
    spaced = ops.unsqueeze(x, *range(0, 2 * x.rank, 2))
    copies = ops.expand(spaced, [size for count in times for size in (count, 1)])
    return ops.reshape(copies, [size * count for count, size in by_axis])


@named("broadcast_to")
@sample(distinct(3, 1), [2, 3, 5])
@sample(1.5, _int32(2, 3))
@sample(distinct(3), [2, 1], rejected="to [2, 1]")
def broadcast_to(x: Value, shape: Value) -> Value:
    """Repeats an array along its axes of size 1, and along new ones in front."""
    shape = as_shape(shape)
    result, wanted = Expand()(x, shape), shape.type.elements
    if not result.type.admits(wanted):
        raise ShapeError(f"cannot broadcast {format_shape(x.shape)} to {format_shape(wanted)}")
    # Expand broadcasts both ways, so what is not known yet is checked when it runs.
    return result if result.type.is_static and None not in wanted else Reshape()(result, shape)


@named("tile_to_shape")
@sample(distinct(3, 1), shape=(2, 3, 5))
def tile_to_shape(x: Value, *, shape: tuple[int, ...]) -> Value:
    """`broadcast_to`, with the shape as arguments."""
    return broadcast_to(x, x.graph.active.constant(shape, "int64"))


def _broadcast_shape(a: Value, b: Value) -> tuple[Any, ...]:
    return broadcast(*(tuple(checked_sizes(integers(x, "sizes"))) for x in (a, b)))


@named("broadcast_dynamic_shape")
@sample([2, 1, 3], [4, 1])
@sample(_int32(2), _int32(4, 1))
@sample([2, 3], [4], rejected="do not broadcast")
def broadcast_dynamic_shape(a: Value, b: Value) -> Value:
    """The shape that two shapes broadcast to."""
    return a.graph.active.constant(_broadcast_shape(a, b), a.dtype)


@named("broadcastgradientargs", "BroadcastGradientArgs", gives=0)
@sample(
    _int32(2, 1, 3),
    _int32(4, 1),
    reference=lambda *_: (_int32(1), _int32(0, 2)),
    differs="ND4J declares it, but fails to run it. dl4py follows TensorFlow's definition.",
)
def broadcast_gradient_args(a: Value, b: Value) -> tuple[Value, Value]:
    """For each of two shapes that broadcast, the axes over which its gradient is summed."""
    rank = len(_broadcast_shape(a, b))
    first, second = (([1] * rank + integers(x, "sizes"))[-rank:] if rank else [] for x in (a, b))

    def summed(sizes: list[int]) -> Value:
        axes = [axis for axis, size in enumerate(sizes) if size == 1 and first != second]
        return a.graph.active.constant(axes, a.dtype)

    return summed(first), summed(second)


@named("repeat")
@sample(distinct(2, 3, 5), repeats_then_axis=(2, 1))
@sample(distinct(2, 3), repeats_then_axis=(2, 1, 3, -1))
@sample(
    distinct(2, 3),
    [1, 2],
    repeats_then_axis=0,
    reference=lambda x, counts: np.repeat(x, counts, 0),
    differs="ND4J does not read repeats from an input, where SameDiff puts them, and fails. "
    "NumPy's `repeat` agrees with dl4py.",
)
@sample(distinct(2, 3), repeats_then_axis=(1, 2, 1), rejected="expected 1 or 3 repeats")
def repeat(x: Value, counts: Value | None = None, *, repeats_then_axis: tuple[int, ...]) -> Value:
    """Repeats each element along an axis: all equally often, or each its own number of times."""
    if not repeats_then_axis:
        raise ConfigurationError("the last argument must be the axis, found none")
    times = checked_sizes(either(counts, repeats_then_axis[:-1], "the repeats"), "repeats")
    axis = x.type.axis(repeats_then_axis[-1])
    if len(times) == 1:
        sizes = ops.sizes(x)
        sizes[axis] *= times[0]
        copies = ops.expand(ops.unsqueeze(x, axis + 1), times + [1] * (x.rank - axis - 1))
        return ops.reshape(copies, sizes)
    if len(times) != (size := known_size(x, axis)):
        raise ShapeError(f"expected 1 or {size} repeats, found {times}")
    limits.spend_on_table("the indices of its repeats", sum(times))
    return ops.gather(x, np.arange(size).repeat(times), axis)


def _mirrored(x: Value, padding: Value, mode: Literal["reflect", "symmetric"]) -> Value:
    for axis, sides in enumerate(pairs(padding, x.rank, "padding")):
        if any(sides):
            size = known_size(x, axis)
            if max(sides) > (most := size - (mode == "reflect")):
                raise ShapeError(f"axis {axis} can be padded by at most {most}, found {sides}")
            limits.spend_on_table("the indices of its padding", size + sum(sides))
            x = ops.gather(x, np.pad(np.arange(size), sides, mode), axis)
    return x


@named("pad")
@sd_method(
    "nn.pad(x, padding, *, mode, value)",
    doc="Pads each axis by its (before, after) in `padding`, in a mode of `numpy.pad`.",
)
@sample(distinct(2, 3), [[1, 0], [2, 3]], value=1.5)
@sample(distinct(2, 3), [[0, 1], [2, 0]], 7.0)
@sample([[1, 2, 3]], [[0, 1], [2, 0]], value=4)
@sample(distinct(2, 3, 4), [[0, 0], [1, 2], [3, 0]], mode="reflect")
@sample(distinct(2, 3), [[2, 1], [0, 3]], mode="symmetric")
@sample(distinct(3), [[3, 0]], mode="reflect", rejected="at most 2")
@sample(distinct(3), [[-1, 0]], rejected="cannot be negative")
def pad(
    x: Value,
    padding: Value,
    filling: Value | None = None,
    *,
    mode: Literal["constant", "reflect", "symmetric"] = "constant",
    value: float = 0.0,
) -> Value:
    """Surrounds an array with a constant, or with its mirror image without or with the edge.

    `padding` holds (before, after) for each axis. An input for the constant overrides `value`.
    """
    if mode != "constant":
        return _mirrored(x, padding, mode)
    pads = pairs(padding, x.rank, "padding")
    if filling is None:
        return ops.pad(x, pads, value)
    inside = ops.pad(Expand()(np.asarray(True), ops.shape_of(x)), pads)
    return ops.where(inside, ops.pad(x, pads), ops.cast(ops.reshape(filling, []), x.dtype))


@named("mirror_pad")
@sample(distinct(3, 4), [[1, 2], [3, 0]], mode="reflect")
@sample(distinct(3), [1, 3], mode="symmetric")
def mirror_pad(x: Value, padding: Value, *, mode: Literal["reflect", "symmetric"]) -> Value:
    """Surrounds an array with its mirror image, without or with the edge."""
    return _mirrored(x, padding, mode)


@named("reverse", "reverse_v2")
@sd_method("sd.reverse(x, axis)", axes="axis")
@sample(distinct(2, 3, 5), axes=(0, -1))
@sample(distinct(2, 3), [1])
@sample(distinct(2, 3))
@sample(distinct(2, 3), axes=(1, -1), rejected="twice")
def reverse(x: Value, positions: Value | None = None, *, axes: tuple[int, ...] = ()) -> Value:
    """Reverses the order of the elements along some axes, which may be none."""
    for axis in distinct_axes(x, either(positions, axes, "the axes")):
        x = ops.flip(x, axis)
    return ops.identity(x)


def _rolled(x: Value, shifts: Sequence[int], axes: Sequence[int]) -> Value:
    for shift, axis in zip(shifts, axes, strict=True):
        cut = -shift % max(known_size(x, axis), 1)
        x = ops.concat([ops.slice_axis(x, axis, cut), ops.slice_axis(x, axis, 0, cut)], axis)
    return x


@named("roll")
@sample(distinct(2, 3), shift_then_axes=-8)
@sample(distinct(2, 3, 5), shift_then_axes=(2, 1, 2))
@sample(distinct(4, 3, 5), _int32(1, 2), _int32(0, 2))
@sample(
    distinct(2, 3),
    np.int32(2),
    reference=np.roll,
    differs="ND4J fails on an input for the shift without one for the axes. NumPy's `roll` agrees "
    "with dl4py.",
)
@sample(
    distinct(4, 3),
    shift_then_axes=(-1, 1),
    reference=lambda x: np.roll(x, -1, 1),
    differs="Along an axis, ND4J gets negative shifts wrong: -1 moves nothing. NumPy's `roll` "
    "agrees with dl4py.",
)
@sample(distinct(4, 3), _int32(1, 2), _int32(0), rejected="one shift for each axis")
def roll(
    x: Value,
    shifts: Value | None = None,
    axes: Value | None = None,
    *,
    shift_then_axes: tuple[int, ...] = (),
) -> Value:
    """Shifts elements around, along axes or, without any, through the flattened array."""
    by = either(shifts, shift_then_axes[:1], "the shift")
    along = either(axes, shift_then_axes[1:], "the axes")
    if len(by) not in (1, len(along) or 1):
        raise ShapeError(f"expected one shift for each axis, or one for all, found {by}")
    if along:
        return _rolled(x, by * (len(along) // len(by)), along)
    return ops.reshape(_rolled(ops.reshape(x, [-1]), by, [0]), ops.sizes(x))


derive_backward("tile")
derive_backward("tile_to_shape")
derive_backward("reverse")
