"""Vertices: the parts of a graph that join, split or reshape, and have no parameters."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError, check_name
from dl4py.graph import Value
from dl4py.library.rules.shapes import reversed_axes
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import GraphVertex
from dl4py.nn.layers.frozen import FrozenLayer
from dl4py.nn.preprocessors import InputPreProcessor
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal


@dataclass(frozen=True, kw_only=True)
class AnyLayoutVertex(GraphVertex):
    """Works on the array as it lies, and leaves it to later layers which axis is which."""

    is_element_wise = True


def lying_as(x: Signal, array: Value) -> Signal:
    """Another array with the layout and mask of `x`."""
    return x.like(Signal.from_array(array, x.channels_last).value)


def joined(inputs: Sequence[Signal], value: Value) -> Signal:
    """A step is real if it is in any input, and all are in an input without a mask."""
    masks = [x.mask for x in inputs if x.mask]
    mask = reduce(ops.maximum, masks) if len(masks) == len(inputs) else None
    return replace(inputs[0].like(value), mask=mask)


@dataclass(frozen=True, kw_only=True)
class MergeVertex(GraphVertex):
    """Concatenates the features or channels, or else along `merge_axis` of the array as it lies."""

    merge_axis: int | None = None
    data_format: str | None = None

    @property
    def is_element_wise(self) -> bool:
        return self.merge_axis is not None

    def fitted(self, *inputs: InputType) -> Self:
        """A file names the channels by their axis. Forget that, so that an edit can move them."""
        format = "NC" if inputs[0].rank == 2 else self.data_format
        is_channels = format and self.merge_axis == format.index("C")
        return replace(self, merge_axis=None) if is_channels else self

    def build(self, scope: Scope, *inputs: Signal) -> Signal:
        if self.merge_axis is None:
            return joined(inputs, ops.concat([x.value for x in inputs], axis=1))
        array = ops.concat([x.to_array() for x in inputs], self.merge_axis)
        return joined(inputs, lying_as(inputs[0], array).value)


COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "product": operator.mul,
    "average": operator.add,
    # A tie's gradient goes to the first.
    "max": lambda a, b: ops.where(ops.greater_equal(a, b), a, b),
}


@dataclass(frozen=True)
class ElementWiseVertex(AnyLayoutVertex):
    """ "add", "subtract", "product", "average" or "max". Axes of size 1 broadcast."""

    op: str

    keeps_size = True

    def __post_init__(self) -> None:
        check_name("element-wise op", self.op, COMBINE)

    def build(self, scope: Scope, *inputs: Signal) -> Signal:
        if self.op == "subtract" and len(inputs) != 2:
            raise ConfigurationError(f"subtract takes 2 inputs, found {len(inputs)}")
        if len({x.rank for x in inputs}) > 1:
            found = " and ".join(str(x.to_array().type) for x in inputs)
            raise ShapeError(f"its inputs must have the same rank, found {found}. Reshape one")
        value = reduce(COMBINE[self.op], (x.value for x in inputs))
        return joined(inputs, value / len(inputs) if self.op == "average" else value)


@dataclass(frozen=True)
class ReshapeVertex(GraphVertex):
    """Reshapes the array as it lies. `new_shape` starts with the batch, usually as -1."""

    new_shape: Sequence[int]
    reshape_order: str = "c"
    """ "c" is row-major and "f" column-major."""
    mask_shape: Sequence[int] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "new_shape", tuple(self.new_shape))
        object.__setattr__(self, "mask_shape", tuple(self.mask_shape) if self.mask_shape else None)
        check_name("reshape order", self.reshape_order, ("c", "f"))
        if len(self.new_shape) < 2:
            raise ConfigurationError(
                f"new_shape needs the batch and at least one more size, found {self.new_shape}"
            )

    def takes(self) -> InputType:
        """Any rank would do, and what comes after it tells nothing."""
        return InputType(None)

    def build(self, scope: Scope, x: Signal) -> Signal:
        return Signal.from_array(self._reshaped(x.to_array(), self.new_shape), None, self._mask(x))

    def _reshaped(self, array: Value, shape: Sequence[int]) -> Value:
        if self.reshape_order == "c":
            return ops.reshape(array, shape)
        return reversed_axes(ops.reshape(reversed_axes(array), shape[::-1]))

    def _mask(self, x: Signal) -> Value | None:
        if x.mask is None or x.keras_masking:  # in Keras, a reshape ends the mask
            return None
        if self.mask_shape:
            return self._reshaped(x.mask, self.mask_shape)
        to_sequence = len(self.new_shape) == 3
        if x.mask.rank == 2 and (x.rank == 3) == to_sequence:
            return x.mask
        if x.mask.rank == 2 and to_sequence:
            return self._reshaped(x.mask, self.new_shape[::2])
        raise ShapeError("the new shape of its input's mask is not known. Give mask_shape")


@dataclass(frozen=True)
class SubsetVertex(AnyLayoutVertex):
    """Keeps `from_` to `to`, inclusive, of axis 1 as it lies: the features or channels of a
    channels-first input, but the steps of NWC and the rows of NHWC.
    """

    from_: int
    to: int

    def __post_init__(self) -> None:
        if not 0 <= self.from_ <= self.to:
            raise ConfigurationError(f"expected 0 <= from_ <= to, found {self.from_} and {self.to}")

    def build(self, scope: Scope, x: Signal) -> Signal:
        array = x.to_array()
        if isinstance(size := array.shape[1], int) and self.to >= size:
            raise ShapeError(f"it keeps up to index {self.to} of axis 1, but is given {array.type}")
        kept = ops.slice_axis(array, 1, self.from_, self.to + 1)
        shape = None, self.to + 1 - self.from_, *[None] * (x.rank - 2)
        subset = lying_as(x, ops.ensure_shape(kept, shape))
        if x.mask and x.rank == 3 and x.channels_last:
            return replace(subset, mask=ops.slice_axis(x.mask, 1, self.from_, self.to + 1))
        return subset


@dataclass(frozen=True, kw_only=True)
class PoolHelperVertex(AnyLayoutVertex):
    """Drops index 0 of the last two axes, as Caffe's pooling does: NCHW's first row and column."""

    def build(self, scope: Scope, x: Signal) -> Signal:
        if x.rank != 4:
            raise ShapeError(f"it takes images, and is given {x.to_array().type}")
        return lying_as(x, ops.slice_axis(ops.slice_axis(x.to_array(), 2, 1), 3, 1))


@dataclass(frozen=True)
class PreprocessorVertex(AnyLayoutVertex):
    """A preprocessor with a name of its own."""

    preprocessor: InputPreProcessor

    def __post_init__(self) -> None:
        if not isinstance(self.preprocessor, InputPreProcessor):
            raise ConfigurationError(f"expected a preprocessor, found {self.preprocessor!r}")

    def takes(self) -> InputType:
        return self.preprocessor.takes() or InputType(None)

    def build(self, scope: Scope, x: Signal) -> Signal:
        first_input = scope.graph.nodes[0].outputs[0]  # a network starts with its inputs
        return self.preprocessor.apply(x, ops.gather(ops.shape_of(first_input), 0, axis=0))


@dataclass(frozen=True)
class FrozenVertex(FrozenLayer):
    """DL4J's name for a FrozenLayer around a vertex."""
