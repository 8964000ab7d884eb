"""Ops that move blocks of pixels into the channels or into the batch, and back."""

from collections.abc import Callable
from typing import Literal

from dl4py.formats.importing.rules import forward
from dl4py.formats.tensorflow import rule
from dl4py.graph import Value
from dl4py.library.rules import space_to_depth


def _add_depth_move(op_type: str, move: Callable[..., Value]) -> None:
    @rule(op_type)
    def moved(x: Value, *, block_size: int, data_format: Literal["NHWC", "NCHW"] = "NHWC") -> Value:
        return move(x, block_size=block_size, channels_last=data_format == "NHWC")


def _add_batch_moves(op_type: str, square: Callable[..., Value], nd: Callable[..., Value]) -> None:
    @rule(op_type)
    def by_squares(x: Value, margins: Value, *, block_size: int) -> Value:
        return square(x, margins, block_size=(block_size,))

    rule(f"{op_type}ND")(forward(nd, "x block_shape margins"))


_add_depth_move("SpaceToDepth", space_to_depth.space_to_depth)
_add_depth_move("DepthToSpace", space_to_depth.depth_to_space)
_add_batch_moves("SpaceToBatch", space_to_depth.space_to_batch, space_to_depth.space_to_batch_nd)
_add_batch_moves("BatchToSpace", space_to_depth.batch_to_space, space_to_depth.batch_to_space_nd)
