"""Ops that cut, join, repeat, surround or reorder regular parts of tensors."""

from itertools import accumulate, pairwise
from typing import Literal

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.formats.importing.rules import forward
from dl4py.formats.tensorflow import rule
from dl4py.formats.tensorflow.rules.operands import DType, constant
from dl4py.formats.tensorflow.rules.shapes import fill
from dl4py.graph import Shape, Value, known, known_size
from dl4py.library.indices import entries, flat
from dl4py.library.integers import checked_sizes, integer, integers
from dl4py.library.rules import indexing, manipulation, slicing
from dl4py.library.rules.scatter import SCATTERS
from dl4py.library.rules.slicing import Masks
from dl4py.ops.ranges import positions
from dl4py.ops.shape import Reshape, squeeze, stack


@rule("Pack", form="rearrange")
def pack(*parts: Value, axis: int = 0) -> Value:
    return stack(parts, axis)


@rule("Unpack", gives=lambda x, *, num, **_: [0] * num, form="rearrange")
def unpack(x: Value, *, num: int, axis: int = 0) -> list[Value]:
    axis = x.type.axis(axis)
    if x.shape[axis] != num:
        x = ops.ensure_shape(x, (*x.shape[:axis], num, *x.shape[axis + 1 :]))
    if x.type.values or not num:  # the sizes in a shape stay known
        return [ops.gather(x, position, axis) for position in range(num)]
    return [squeeze(part, axis) for part in ops.split(x, num, axis)]


@rule("Concat", gives=1, form="rearrange")
def concat(axis: Value, *parts: Value) -> Value:
    if not parts:
        raise ShapeError("expected values to join, found only the axis")
    return ops.concat(parts, integer(axis, "the axis"))


@rule("ConcatV2", form="rearrange")
def concat_v2(*parts_then_axis: Value) -> Value:
    return concat(parts_then_axis[-1], *parts_then_axis[:-1])


@rule("ParallelConcat")
def parallel_concat(*parts: Value, shape: Shape | None) -> Value:
    return ops.concat(parts, 0)


@rule("Split", gives=lambda axis, x, *, num_split: [1] * num_split, form="rearrange")
def split(axis: Value, x: Value, *, num_split: int) -> list[Value]:
    if num_split < 1:
        raise ShapeError(f"expected a num_split from 1 up, found {num_split}")
    return [*ops.split(x, num_split, integer(axis, "the axis"))]


@rule("SplitV", gives=lambda *_, num_split: [0] * num_split, form="rearrange")
def split_v(x: Value, sizes: Value, along: Value, *, num_split: int) -> list[Value]:
    axis, lengths = integer(along, "the axis"), integers(sizes, "the sizes")
    whole = known_size(x, axis)
    if lengths.count(-1) == 1:
        lengths[lengths.index(-1)] = whole - sum(lengths) - 1
    if sum(checked_sizes(lengths)) != whole or len(lengths) != num_split:
        raise ShapeError(f"expected {num_split} sizes that add up to {whole}, found {lengths}")
    bounds = pairwise(accumulate(lengths, initial=0))
    return [ops.slice_axis(x, axis, start, stop) for start, stop in bounds]


@rule("Slice", form="rearrange")
def slice_(x: Value, begin: Value, size: Value, *, Index: DType = "int32") -> Value:
    return slicing.slice_(x, begin, size)


@rule("StridedSlice", form="rearrange")
def strided_slice(x: Value, *bounds: Value, Index: DType = "int32", masks: Masks) -> Value:
    return slicing.strided_slice(x, *bounds, masks=masks)


@rule("TensorStridedSliceUpdate")
def update_slice(x: Value, *bounds_then_part: Value, Index: DType = "int32", masks: Masks) -> Value:
    *bounds, part = bounds_then_part
    places = strided_slice(Reshape()(positions(flat(x), 0), ops.shape_of(x)), *bounds, masks=masks)
    updates = flat(ops.expand(part, ops.sizes(places)))
    replaced = SCATTERS["update"](flat(x), ops.reshape(places, [-1, 1]), updates)
    return Reshape()(replaced, ops.shape_of(x))


@rule("StridedSliceGrad", gives=4)
def slice_gradient(shape: Value, *others: Value, Index: DType = "int32", masks: Masks) -> Value:
    return update_slice(fill(shape, constant(0, others[-1])), *others, masks=masks)


@rule("Tile", form="rearrange")
def tile(x: Value, multiples: Value) -> Value:
    times = entries(multiples, "the multiples")
    if len(times) != x.rank:
        raise ShapeError(f"expected a multiple for each of {x.rank} axes, found {len(times)}")
    return manipulation.tiled(x, times)


@rule("Pad", "PadV2")
def pad(x: Value, paddings: Value, value: Value | None = None) -> Value:
    return manipulation.pad(x, paddings, value) if x.rank else x


@rule("MirrorPad")
def mirror_pad(x: Value, paddings: Value, *, mode: Literal["REFLECT", "SYMMETRIC"]) -> Value:
    return manipulation.mirror_pad(
        x, paddings, mode="reflect" if mode == "REFLECT" else "symmetric"
    )


@rule("Reverse")
def reverse(x: Value, is_reversed: Value) -> Value:
    return manipulation.reverse(x, axes=tuple(known(is_reversed).nonzero()[0].tolist()))


@rule("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0) -> Value:
    return indexing.reverse_sequence(x, lengths, sequence_axis=seq_dim, batch_axis=batch_dim)


rule("ReverseV2")(forward(manipulation.reverse, "x axes"))
rule("Roll")(forward(manipulation.roll, "x shifts axes"))
