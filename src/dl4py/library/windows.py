"""How ND4J's spatial ops describe windows and layouts, in the terms of the core ops."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value
from dl4py.library.attributes import Attributes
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


class Sliding(Attributes):
    """Where an op's windows lie. Its subclasses fix the number of axes."""

    kernel: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int] = (0, 0)
    dilation: Sequence[int] = (1, 1)
    mode: str = "valid"

    def window(self, *, centre: bool = True) -> Window:
        """Without `centre`, "same" windows that leave cells over lie where TensorFlow's do."""
        for name in "kernel", "stride", "dilation":
            if min(values := getattr(self, name)) < 1:
                raise ConfigurationError(f"{name} must be at least 1, found {list(values)}")
        geometry = tuple(self.kernel), tuple(self.stride), tuple(self.dilation)
        if self.mode == "same":
            same = Window(*geometry, "same")
            return centred(same) if centre else same
        if self.mode == "causal":
            return Window(*geometry, tuple((n - 1, 0) for n in Window(*geometry).extent))
        if min(self.padding) < 0:
            raise ConfigurationError(f"padding cannot be negative, found {list(self.padding)}")
        return Window(*geometry, tuple((n, n) for n in self.padding))


class Sliding2D(Sliding):
    kernel: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    mode: Mode = "valid"


class Sliding3D(Sliding):
    kernel: Triple
    stride: Triple = (1, 1, 1)
    padding: Triple = (0, 0, 0)
    dilation: Triple = (1, 1, 1)
    mode: Mode = "valid"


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
