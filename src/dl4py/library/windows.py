"""How ND4J's spatial ops describe windows and layouts, in the terms of the core ops."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value
from dl4py.ops.window import Window, centred

Pair: TypeAlias = tuple[int, int]
Triple: TypeAlias = tuple[int, int, int]
Mode: TypeAlias = Literal["valid", "same"]
"""With "same", the size is divided by the stride, rounding up, and `padding` has no effect."""
CausalMode: TypeAlias = Literal["valid", "same", "causal"]
Format1D: TypeAlias = Literal["NCW", "NWC"]
Format2D: TypeAlias = Literal["NCHW", "NHWC"]
Format3D: TypeAlias = Literal["NCDHW", "NDHWC"]
WeightsFormat: TypeAlias = Literal["YXIO", "OIYX", "OYXI"]
"""The order of the window's axes (YX, however many they are), the inputs and the outputs."""


def window(
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    mode: str,
    *,
    centre: bool = True,
) -> Window:
    """Without `centre`, "same" windows that leave cells over lie where TensorFlow's do."""
    for name, values in ("kernel", kernel), ("stride", stride), ("dilation", dilation):
        if min(values) < 1:
            raise ConfigurationError(f"{name} must be at least 1, found {list(values)}")
    geometry = tuple(kernel), tuple(stride), tuple(dilation)
    if mode == "same":
        same = Window(*geometry, "same")
        return centred(same) if centre else same
    if mode == "causal":
        return Window(*geometry, tuple((n - 1, 0) for n in Window(*geometry).extent))
    if min(padding) < 0:
        raise ConfigurationError(f"padding cannot be negative, found {list(padding)}")
    return Window(*geometry, tuple((n, n) for n in padding))


def channels_first(x: Value, data_format: str) -> Value:
    if x.rank != len(data_format):
        raise ShapeError(f"expected the {len(data_format)} axes {data_format}, found {x.type}")
    return ops.move_axis(x, data_format.index("C"), 1)


def laid_out(x: Value, data_format: str) -> Value:
    """The inverse of `channels_first`."""
    return ops.move_axis(x, 1, data_format.index("C"))


def floats(x: Value) -> Value:
    if not x.type.is_float:
        raise ShapeError(f"expected floats, found {x.type}. Cast it first")
    return x


def vector(x: Value) -> Value:
    """ND4J takes a matrix of one row or column wherever it takes a vector."""
    if not any(x.type.admits(dims) for dims in [(None,), (1, None), (None, 1)]):
        raise ShapeError(f"expected a vector, found {x.type}")
    return x if x.rank == 1 else ops.reshape(x, [-1])
