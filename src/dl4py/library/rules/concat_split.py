"""Ops that join arrays, or cut one into several."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Type, Value, known_size
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.integers import checked_sizes, either, integer, integers, only
from dl4py.ops import shape as core
from dl4py.ops.control import backward


def _parts_and_axis(
    inputs: Sequence[Value], axis: int | None, axis_is_input: bool
) -> tuple[Sequence[Value], int]:
    parts = inputs[:-1] if axis_is_input else inputs
    if not parts:
        raise ConfigurationError("expected at least one array, found none")
    if axis_is_input:
        return parts, integer(inputs[-1], "the axis")
    return parts, only(either(None, axis, "the axis"), "the axis")


@named("concat", "concat_v2", "concatv2", "ParallelConcat")
@sample(distinct(2, 3, 5), distinct(2, 4, 5), distinct(2, 1, 5), axis=1)
@sample(distinct(2, 3), distinct(2, 4), -1, axis_is_input=True)
@sample(2, [3, 5], 7, axis=0)
@sample(distinct(2, 3), np.zeros((0, 3)), distinct(1, 3), axis=0)
@sample(distinct(2, 3), distinct(2, 4), axis=0, rejected="axis 1 differ: 3 and 4")
@sample(axis=0, rejected="at least one array")
def concat(*inputs: Value, axis: int | None = None, axis_is_input: bool = False) -> Value:
    """Joins arrays along an axis, which may be the last input. A scalar counts as a vector."""
    parts, axis = _parts_and_axis(inputs, axis, axis_is_input)
    return ops.concat([x if x.rank else ops.unsqueeze(x, 0) for x in parts], axis)


@named(
    "concat_bp", gives=lambda *inputs, axis, axis_is_input: range(len(inputs) - 1 - axis_is_input)
)
@sample(distinct(2, 3), distinct(2, 4), distinct(2, 7), axis=1)
def concat_bp(
    *inputs: Value, axis: int | None = None, axis_is_input: bool = False
) -> tuple[Value, ...]:
    """The backward pass of `concat`. The gradient comes after the arrays and before the axis."""
    (*parts, gradient), axis = _parts_and_axis(inputs, axis, axis_is_input)
    return backward(lambda *x: [concat(*x, axis=axis)], parts, [gradient])


@named("stack", "pack", "Pack")
@sample(distinct(2, 5), distinct(2, 5) + 1, distinct(2, 5) * 2, axis=1)
@sample(distinct(3, 5), distinct(3, 5) + 1, axis=-1)
@sample(2, 3)
@sample(distinct(2), distinct(3), rejected="differ: 2 and 3")
def stack(first: Value, *others: Value, axis: int = 0) -> Value:
    """Joins arrays of one shape along a new axis."""
    return core.stack([first, *others], axis)


@named("parallel_stack")
@sample(distinct(3, 5), distinct(3, 5) + 1)
def parallel_stack(first: Value, *others: Value) -> Value:
    """Joins arrays of one shape along a new first axis."""
    return stack(first, *others)


def _output_count(count: int | None) -> list[int]:
    if count is None:
        raise ShapeError("the number of outputs is not known before the data arrives. Give it")
    return [0] * count


def _unstacked(x: Type, *, axis: int, count: int | None) -> list[int]:
    return _output_count(count)


@named("unstack", "unpack", gives=_unstacked, counts_outputs_by_shape=True)
@sd_method("sd.unstack(x, axis=0, count=None)")
@sample(distinct(2, 3, 5), axis=1)
@sample(distinct(2, 3), axis=-1, count=3)
@sample(distinct(3), axis=0)
@sample(distinct(2, 3), axis=0, count=3, rejected="expected 3 slices")
def unstack(x: Value, *, axis: int = 0, count: int | None = None) -> tuple[Value, ...]:
    """The slices along an axis. `count` is needed only where the size of that axis is unknown."""
    size = known_size(x, axis)
    if count not in (None, size) or not size:
        raise ShapeError(f"expected {count or 'some'} slices on axis {axis}, found {size}")
    return tuple(core.squeeze(part, axis) for part in ops.split(x, size, axis))


def _axis_comes_first(first: Type, second: Type | None) -> bool:
    """TensorFlow's order of inputs, which ND4J recognises by the scalar."""
    if second is None or first.is_float or second.is_float:
        return second is not None and second.is_float
    return first.rank == 0


def _split_types(x: Type, other: Type | None = None, *, parts: int, axis: int | None) -> list[int]:
    swapped = other is not None and (other.is_float or x.dims == ())
    return [int(swapped)] * parts


@named("split", gives=_split_types)
@sd_method("sd.split(x, parts, axis=0)", doc="Cut an axis into equal parts.")
@sample(distinct(4, 6, 5), parts=3, axis=1)
@sample(distinct(4, 3), parts=2)
@sample(distinct(3, 4), -1, parts=2)
@sample(1, distinct(3, 4), parts=2)
@sample(distinct(4, 3), parts=3, rejected="does not divide into 3")
@sample(distinct(4, 3), parts=0, rejected="at least 1 part")
def split(
    x: Value, position: Value | None = None, *, parts: int, axis: int | None = None
) -> tuple[Value, ...]:
    """Cuts an axis into equal parts. The axis may be an input, before or after the array."""
    if position is not None and _axis_comes_first(x.type, position.type):
        x, position = position, x
    if parts < 1:
        raise ConfigurationError(f"expected at least 1 part, found {parts}")
    return ops.split(x, parts, only(either(position, axis, "the axis") or [0], "the axis"))


def _split_v_types(x: Type, sizes: Type, *_: Type, count: int | None, **__: int) -> list[int]:
    listed = sizes.shape[0] if sizes.dims else None
    return _output_count(listed if isinstance(listed, int) else count)


@named("split_v", gives=_split_v_types, counts_outputs_by_shape=True)
@sample(distinct(2, 7), [1, 4, 2], axis=1, count=3)
@sample(distinct(5, 3), [2, 3])
@sample(distinct(2, 7), [3, 4], -1)
@sample(distinct(5, 3), [2, 2], rejected="add up to 5")
def split_v(
    x: Value,
    sizes: Value,
    position: Value | None = None,
    *,
    axis: int | None = None,
    count: int | None = None,
) -> tuple[Value, ...]:
    """Cuts an axis into parts of the given sizes."""
    axis = only(either(position, axis, "the axis") or [0], "the axis")
    lengths, whole = checked_sizes(integers(sizes, "sizes")), known_size(x, axis)
    if sum(lengths) != whole or count not in (None, len(lengths)):
        raise ShapeError(
            f"expected {count or 'some'} sizes that add up to {whole}, found {lengths}"
        )
    bounds = pairwise(accumulate(lengths, initial=0))
    return tuple(ops.slice_axis(x, axis, start, stop) for start, stop in bounds)
