"""Ops that cut, join, repeat, surround or reorder regular parts of tensors."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Literal

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.formats.tensorflow import rule
from dl4py.formats.tensorflow.rules.indexing import SCATTERS
from dl4py.formats.tensorflow.rules.operands import DType, constant
from dl4py.formats.tensorflow.rules.shapes import fill
from dl4py.graph import Shape, Value, known, known_size
from dl4py.library.indices import entries, flat
from dl4py.library.integers import checked_sizes, integer, integers
from dl4py.library.rules import indexing, manipulation, slicing
from dl4py.ops.positions import positions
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


def _with_masks(function: Callable[..., Value]) -> Callable[..., Value]:
    """`function` first gets a function that cuts a tensor, given begin, end and strides."""

    def apply(
        *inputs: Value,
        Index: DType = "int32",
        begin_mask: int = 0,
        end_mask: int = 0,
        ellipsis_mask: int = 0,
        new_axis_mask: int = 0,
        shrink_axis_mask: int = 0,
    ) -> Value:
        cut = partial(
            slicing.strided_slice,
            begin_mask=begin_mask,
            end_mask=end_mask,
            ellipsis_mask=ellipsis_mask,
            new_axis_mask=new_axis_mask,
            shrink_axis_mask=shrink_axis_mask,
        )
        return function(cut, *inputs)

    return apply


def _replaced(cut: Callable[..., Value], x: Value, *bounds_then_part: Value) -> Value:
    *bounds, part = bounds_then_part
    places = cut(Reshape()(positions(flat(x), 0), ops.shape_of(x)), *bounds)
    updates = flat(ops.expand(part, ops.sizes(places)))
    replaced = SCATTERS["Update"](flat(x), ops.reshape(places, [-1, 1]), updates)
    return Reshape()(replaced, ops.shape_of(x))


def _among_zeros(cut: Callable[..., Value], shape: Value, *bounds_then_part: Value) -> Value:
    return _replaced(cut, fill(shape, constant(0, bounds_then_part[-1])), *bounds_then_part)


rule("StridedSlice", form="rearrange")(_with_masks(lambda cut, *inputs: cut(*inputs)))
rule("TensorStridedSliceUpdate")(_with_masks(_replaced))
rule("StridedSliceGrad", gives=4)(_with_masks(_among_zeros))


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


@rule("ReverseV2")
def reverse_v2(x: Value, axes: Value) -> Value:
    return manipulation.reverse(x, axes)


@rule("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0) -> Value:
    return indexing.reverse_sequence(x, lengths, sequence_axis=seq_dim, batch_axis=batch_dim)


@rule("Roll")
def roll(x: Value, shifts: Value, axes: Value) -> Value:
    return manipulation.roll(x, shifts, axes)
