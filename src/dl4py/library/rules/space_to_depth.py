"""Ops that move blocks of pixels into the channels or into the batch, and back."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.arguments import Flag
from dl4py.library.integers import either, integers, pairs
from dl4py.ops import blocks
from dl4py.ops.indexing import END


def _check(x: Value, block: Sequence[int], *, is_image: bool) -> None:
    if min(block, default=0) < 1:
        raise ConfigurationError(f"a block's sizes must be at least 1, found {list(block)}")
    if is_image and x.rank != 4:
        raise ShapeError(f"expected images with 4 axes, found {x.type}")
    if len(block) >= x.rank:
        raise ShapeError(f"{x.type} has too few axes for blocks of {list(block)}")


def _in_layout(move: Callable[[Value, int], Value], x: Value, size: int, last: bool) -> Value:
    _check(x, [size], is_image=True)
    return ops.move_axis(move(ops.move_axis(x, 3, 1), size), 1, 3) if last else move(x, size)


_sd_in_layout = partial(
    sd_method, channels_last="not converters.is_channels_first(data_format, Format2D)"
)


@named("space_to_depth")
@_sd_in_layout("cnn.space_to_depth(x, block_size, *, data_format: Format2D = 'NCHW')")
@sample(distinct(2, 4, 6, 3), block_size=2, channels_last=True)
@sample(distinct(2, 5, 3, 6), block_size=3, channels_last=False)
@sample(distinct(2, 3, 4, 5), block_size=2, channels_last=False, rejected="do not tile size 5")
def space_to_depth(x: Value, *, block_size: int, channels_last: Flag) -> Value:
    """Makes each square block one pixel, with channels in the order (row, column, channel)."""
    return _in_layout(blocks.space_to_depth, x, block_size, channels_last)


@named("depth_to_space")
@_sd_in_layout("cnn.depth_to_space(x, block_size, *, data_format: Format2D = 'NCHW')")
@sample(distinct(2, 3, 5, 8), block_size=2, channels_last=True)
@sample(distinct(1, 18, 2, 4), block_size=3, channels_last=False)
@sample(distinct(2, 6, 4, 5), block_size=2, channels_last=False, rejected="does not divide")
def depth_to_space(x: Value, *, block_size: int, channels_last: Flag) -> Value:
    """Spreads each pixel's channels over a square block: the inverse of `space_to_depth`."""
    return _in_layout(blocks.depth_to_space, x, block_size, channels_last)


def _to_batch(x: Value, block: Sequence[int], padding: Value) -> Value:
    pads = [*pairs(padding, len(block), "padding"), *[(0, 0)] * (x.rank - 1 - len(block))]
    return blocks.space_to_batch(ops.pad(x, pads), block, first=1)


def _to_space(x: Value, block: Sequence[int], crops: Value) -> Value:
    x = blocks.batch_to_space(x, block, first=1)
    for axis, (before, after) in enumerate(pairs(crops, len(block), "crops"), 1):
        if isinstance(size := x.shape[axis], int) and before + after > size:
            raise ShapeError(f"cannot crop {before} and {after} from size {size} on axis {axis}")
        x = ops.slice_axis(x, axis, before, -after or END)
    return x


def _square(x: Value, given: Value | None, block_size: Sequence[int]) -> list[int]:
    block = either(given, block_size, "the block size")
    _check(x, block, is_image=True)
    if len(set(block)) > 1 or len(block) > 2:
        raise ConfigurationError(f"expected square blocks, found {block}. The _nd op takes any")
    return block[:1] * 2


@named("space_to_batch")
@sd_method(
    "cnn.space_to_batch(x, block_size: int, padding=((0, 0), (0, 0)))",
    doc="Makes an image of each position in the square blocks of NHWC images.\n\n"
    "`padding` is added first, as ((top, bottom), (left, right)).",
)
@sample(distinct(2, 3, 6, 5), [[1, 0], [0, 2]], block_size=2)
@sample(
    distinct(1, 2, 2, 3),
    [2, 2],
    [[0, 0], [0, 0]],
    reference=lambda x, *_: x.reshape(4, 1, 1, 3),
    differs="ND4J takes the block size only as an argument. dl4py also takes it as an input.",
)
@sample(distinct(1, 2, 2, 3), [[0, 0]], block_size=2, rejected="of the shape [2, 2]")
def space_to_batch(
    x: Value, second: Value, third: Value | None = None, *, block_size: tuple[int, ...] = ()
) -> Value:
    """Pads NHWC images, and makes an image of each position in their square blocks.

    The last input is the padding, [[top, bottom], [left, right]]. The block size is an argument, or
    an input before the padding.
    """
    return _to_batch(x, _square(x, third and second, block_size), third or second)


@named("batch_to_space")
@sd_method("cnn.batch_to_space(x, block_size: int, crops=((0, 0), (0, 0)))")
@sample(distinct(8, 2, 3, 5), [[1, 0], [0, 2]], block_size=2)
@sample(distinct(9, 1, 2, 4), [[0, 0], [1, 1]], block_size=(3, 3))
@sample(distinct(6, 1, 2, 4), [[0, 0], [0, 0]], block_size=(2, 3), rejected="square blocks")
@sample(distinct(4, 1, 2, 3), [[2, 1], [0, 0]], block_size=2, rejected="cannot crop")
def batch_to_space(
    x: Value, second: Value, third: Value | None = None, *, block_size: tuple[int, ...] = ()
) -> Value:
    """The inverse of `space_to_batch`, with crops in the place of its padding."""
    return _to_space(x, _square(x, third and second, block_size), third or second)


def _any_block(x: Value, block: Value, margins: Value, repeated: Sequence[int]) -> list[int]:
    sizes = integers(block, "the block's sizes")
    _check(x, sizes, is_image=False)
    if repeated and list(repeated) != sizes + integers(margins, "the margins"):
        raise ConfigurationError(f"the arguments {list(repeated)} contradict the inputs")
    return sizes


@named("space_to_batch_nd")
@sample(distinct(2, 3, 7, 5), [2, 3], [[1, 0], [0, 2]])
@sample(distinct(2, 6, 4, 5), np.array([3], "int32"), [[0, 0]], repeated=(3, 0, 0))
def space_to_batch_nd(
    x: Value, block: Value, padding: Value, *, repeated: tuple[int, ...] = ()
) -> Value:
    """`space_to_batch` for blocks of any shape, on the axes that follow the batch.

    Java repeats the block's sizes and the padding as arguments.
    """
    return _to_batch(x, _any_block(x, block, padding, repeated), padding)


@named("batch_to_space_nd")
@sample(distinct(12, 2, 3, 5), [2, 3], [[1, 0], [0, 2]])
@sample(distinct(6, 2, 4, 5), [3], [[0, 1]])
def batch_to_space_nd(
    x: Value, block: Value, crops: Value, *, repeated: tuple[int, ...] = ()
) -> Value:
    """The inverse of `space_to_batch_nd`, with crops in the place of its padding."""
    return _to_space(x, _any_block(x, block, crops, repeated), crops)
