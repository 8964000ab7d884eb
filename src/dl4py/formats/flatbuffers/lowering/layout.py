"""Rules for the ops that move elements, or pass them on."""

from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest
from typing import Any

import numpy as np

from dl4py import ops
from dl4py.formats.flatbuffers.lowering.table import call, call_for_all, lowers, require
from dl4py.graph import Constant, Op, Value
from dl4py.graph.macro import known, known_size
from dl4py.ops import indexing, passthrough, requiring, scattering, shape
from dl4py.ops.control import ByMode
from dl4py.ops.elementwise import Where
from dl4py.ops.ranges import Positions, Range
from dl4py.ops.shape import Sizes, pack, unpack

_END = 2**31 - 1  # ND4J's bounds have 32 bits


@lowers(passthrough.Identity, passthrough.Watch, passthrough.LoosenShape, requiring.After)
def _pass_on(op: Op, x: Value, *checked: Value) -> Value:
    return x


@lowers(passthrough.EnsureShape)
def _ensure_shape(op: passthrough.EnsureShape, x: Value) -> Value:
    y = call("identity", x)
    [y.type] = x.graph.infer(op, [x])  # later rules may need these sizes
    return y


@lowers(ByMode)
def _by_mode(op: Op, in_training: Value, in_inference: Value) -> Value:
    return in_inference


@lowers(passthrough.StopGradient)
def _stop_gradient(op: Op, x: Value) -> Value:
    return call("stop_gradient", x)


@lowers(passthrough.WithGradientOf)
def _with_gradient_of(op: Op, value: Value, surrogate: Value) -> Value:
    finite = ops.where(call("isfinite", surrogate), surrogate, 0)
    return ops.stop_gradient(value) + (finite - ops.stop_gradient(finite))


@lowers(requiring.Require)
def _require(op: Op, x: Value, condition: Value) -> Value:
    return checked(x, condition)


def _within(indices: Value, count: int | Value) -> Value:
    return checked(indices, requiring.is_below(indices, count))


def checked(x: Value, condition: Value) -> Value:
    """Java runs no Assert that a result does not need, but it does check an index."""
    failures = ops.reduce("max", ops.cast(ops.logical_not(condition), "int64"))
    return call("gather", ops.unsqueeze(x, 0), failures, axis=0)


@lowers(shape.ShapeOf)
def _shape_of(op: Op, x: Value) -> Value:
    return x.graph.constant(x.shape, "int64") if x.type.is_static else call("shape_of", x)


@lowers(shape.Reshape)
def _reshape(op: shape.Reshape, x: Value, sizes: Value) -> Value:
    if sizes.shape == (0,):
        return call("squeeze", x, axes=tuple(range(x.rank))) if x.rank else x
    dims = x.graph.infer(op, [x, sizes])[0].dims
    if dims and sum(not isinstance(n, int) for n in dims) <= 1:
        sizes = pack([n if isinstance(n, int) else -1 for n in dims], x)
    return call("reshape", x, sizes)


@lowers(shape.Unsqueeze)
def _unsqueeze(op: shape.Unsqueeze, x: Value) -> Value:
    rank = x.rank + len(op.axes)
    axes = sorted(axis % rank for axis in op.axes)
    if rank > 2 and x.type.admits((1,) * x.rank):  # ND4J adds no axis to a matrix of one element
        old = iter(ops.sizes(x))
        return ops.reshape(x, [1 if axis in axes else next(old) for axis in range(rank)])
    for axis in axes:
        x = call("expand_dims", x, axis=axis)
    return x


@lowers(shape.Transpose)
def _transpose(op: shape.Transpose, x: Value) -> Value:
    is_in_order = list(op.permutation) == sorted(op.permutation)
    return x if is_in_order else call("permute", x, axes=op.permutation)


def common_shape(*shapes: Sizes) -> Sizes:
    """The shape that these broadcast to."""

    def common(sizes: Sequence[int | Value]) -> int | Value:
        if numbers := [n for n in sizes if isinstance(n, int) and n != 1]:
            return numbers[0]
        unknown = [n for n in sizes if isinstance(n, Value)]
        return reduce(lambda a, b: ops.where(ops.equal(a, 1), b, a), unknown) if unknown else 1

    return [*map(common, zip_longest(*map(reversed, shapes), fillvalue=1))][::-1]


def stretched(x: Value, sizes: Sizes) -> Value:
    """`x` in exactly this shape."""
    if [*x.shape] == [*sizes] and x.type.is_static:
        return x
    return call("broadcast_to", ops.unsqueeze(x, *range(len(sizes) - x.rank)), pack(sizes, x))


def alike(*operands: Value) -> Sequence[Value]:
    """The operands, broadcast against each other."""
    if len({x.shape for x in operands}) == 1 and None not in operands[0].shape:
        return operands
    sizes = common_shape(*map(ops.sizes, operands))
    return [stretched(x, sizes) for x in operands]


@lowers(shape.Expand)
def _expand(op: Op, x: Value, sizes: Value) -> Value:
    return stretched(x, common_shape(ops.sizes(x), unpack(sizes)))


@lowers(Where)
def _where(op: Op, *operands: Value) -> Value:
    return call("select", *alike(*operands))


@lowers(indexing.Concat)
def _concat(op: indexing.Concat, *parts: Value) -> Value:
    axis = parts[0].type.axis(op.axis)
    filled = [x for x in parts if x.shape[axis] != 0] or parts
    return filled[0] if len(filled) == 1 else call("concat", *filled, axis=axis)


@lowers(indexing.Split)
def _split(op: indexing.Split, x: Value) -> Sequence[Value]:
    if op.parts == 1:
        return [x]
    return call_for_all("split", x, parts=op.parts, axis=x.type.axis(op.axis))


@lowers(indexing.Slice)
def _slice(op: indexing.Slice, x: Value, starts: Value, stops: Value, steps: Value) -> Value:
    bounds = zip(op.axes, unpack(starts), unpack(stops), known(steps).tolist(), strict=True)
    for axis, start, stop, step in bounds:
        axis = x.type.axis(axis)
        if step < 0:  # which ND4J gets wrong
            x, start, stop, step = call("reverse", x, axes=(axis,)), -1 - start, -1 - stop, -step
        x = _forwards(x, axis, start, stop, min(step, _END))
    return x


def _forwards(x: Value, axis: int, start: int | Value, stop: int | Value, step: int) -> Value:
    size = ops.size(x, axis)
    start, stop = _clamped(start, size), _clamped(stop, size)
    if isinstance(start, int) and isinstance(stop, int):
        require(start < stop, "arrays with elements")
    if (start, stop) != (0, size):
        begin = [start if each == axis else 0 for each in range(x.rank)]
        counts = [stop - start if each == axis else -1 for each in range(x.rank)]
        if isinstance(count := counts[axis], Value):
            counts[axis] = ops.maximum(count, 0)
        x = call("slice", x, pack(begin, x), pack(counts, x))
    if step == 1:
        return x
    whole, steps = 2**x.rank - 1, [step if each == axis else 1 for each in range(x.rank)]
    bounds = *[0] * 2 * x.rank, *steps
    return call("strided_slice", x, bounds=bounds, begin_mask=whole, end_mask=whole)


def _clamped(bound: int | Value, size: int | Value) -> int | Value:
    """A bound of a slice, from 0 to `size`."""
    if isinstance(bound, int) and (bound == 0 or abs(bound) >= _END):
        return size if bound > 0 else 0
    if isinstance(bound, int) and isinstance(size, int):
        return min(max(bound + size * (bound < 0), 0), size)
    position = _from_start(bound, size) if isinstance(bound, Value) else size * (bound < 0) + bound
    return ops.maximum(ops.minimum(position, size), 0)


def _from_start(indices: Value, size: int | Value) -> Value:
    """ND4J takes no negative index."""
    if isinstance(constant := indices.producer.op, Constant):
        array = constant.array.astype("int64")
        if not (array < 0).any():
            return ops.cast(indices, "int64")
        if isinstance(size, int):
            return indices.graph.constant(array + size * (array < 0))
    indices = ops.cast(indices, "int64")
    return indices + ops.cast(ops.less(indices, 0), "int64") * size


@lowers(indexing.Gather)
def _gather(op: indexing.Gather, x: Value, indices: Value) -> Value:
    axis = x.type.axis(op.axis)
    is_plain = isinstance(indices.producer.op, Constant) and not (known(indices) < 0).any()
    picks = indices if is_plain else _from_start(indices, ops.size(x, axis))
    if picks.rank < 2:
        return call("gather", x, picks, axis=axis)
    sizes = ops.sizes(x)  # with more axes of indices, ND4J may write out of bounds
    rows = call("gather", x, ops.reshape(picks, [-1]), axis=axis)
    return ops.reshape(rows, [*sizes[:axis], *ops.sizes(picks), *sizes[axis + 1 :]])


@lowers(scattering.GatherElements)
def _gather_elements(op: scattering.GatherElements, x: Value, indices: Value) -> Value:
    axis, sizes = x.type.axis(op.axis), ops.sizes(x)
    flat = _within(_from_start(indices, sizes[axis]), sizes[axis]) * cells(sizes[axis + 1 :])
    for other in set(range(x.rank)) - {axis}:
        flat = flat + Positions(other)(indices) * cells(sizes[other + 1 :])
    return ops.gather(ops.reshape(x, [-1]), flat, 0)


def cells(sizes: Sizes) -> int | Value:
    return reduce(lambda a, b: a * b, sizes) if sizes else 1


@lowers(scattering.GatherND)
def _gather_nd(op: scattering.GatherND, x: Value, indices: Value) -> Value:
    sizes, depth = ops.sizes(x), known_size(indices, -1)
    require(depth, "coordinates")
    coordinates = [ops.gather(indices, position, -1) for position in range(depth)]
    batch = [Positions(axis)(coordinates[0]) for axis in range(op.batch_axes)]
    rows: Any = 0
    for coordinate, size in zip([*batch, *coordinates], sizes, strict=False):
        rows = rows * size + _within(_from_start(coordinate, size), size)
    return ops.gather(ops.reshape(x, [-1, *sizes[op.batch_axes + depth :]]), rows, 0)


@lowers(indexing.Pad)
def _pad(op: indexing.Pad, x: Value) -> Value:
    for axis, (before, after) in enumerate(op.pads):
        if min(before, after) < 0:
            x = _forwards(x, axis, max(-before, 0), after if after < 0 else _END, 1)
    if not (pads := np.maximum(np.array(op.pads, "int64"), 0)).any():
        return x
    return call("pad", x, pads, value=float(op.fill))


@lowers(Range)
def _range(op: Op, start: Value, stop: Value, step: Value) -> Value:
    """ND4J's is short by one where it runs towards 0, so this one only counts the steps."""
    match start.type.values, stop.type.values, step.type.values:
        case (0,), (int(length),), (1,) if length > 0:
            return start.graph.constant(np.arange(length), start.dtype)
    count = -ops.elementwise.floor_div(start - stop, step)
    zero, one = (start.graph.constant(n, start.dtype) for n in (0, 1))
    return call("range", zero, ops.maximum(count, 0), one) * step + start
