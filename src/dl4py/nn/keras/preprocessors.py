"""The preprocessors that DL4J's Keras importer leaves in the networks that it makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from dl4py import ops
from dl4py.graph import Value
from dl4py.nn.input_type import InputType, is_channels_last
from dl4py.nn.preprocessors import CnnToFeedForwardPreProcessor, InputPreProcessor
from dl4py.nn.signal import Signal


@dataclass(frozen=True)
class ReshapePreprocessor(InputPreProcessor):
    """Reshapes each example as it lies, row-major. The next layer says which axis is which."""

    input_shape: Sequence[int]
    target_shape: Sequence[int]
    has_mini_batch_dimension: bool = False
    """Whether both shapes start with a size for the batch, which is then ignored."""
    format: str | None = None
    """The input's layout, where nothing before it tells."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "input_shape", tuple(self.input_shape))
        object.__setattr__(self, "target_shape", tuple(self.target_shape))

    def takes(self) -> InputType | None:
        sizes = [size if size > 0 else None for size in self._of_example(self.input_shape)]
        if not sizes:
            return None
        rank, format = len(sizes) + 1, self.format or ""
        if len(format) == rank and is_channels_last(format, rank):
            return InputType(sizes[-1], tuple(sizes[:-1]), channels_last=True)
        return InputType(sizes[0], tuple(sizes[1:]))

    def apply(self, x: Signal, batch_size: Value) -> Signal:
        array = ops.reshape(x.to_array(), [batch_size, *self._of_example(self.target_shape)])
        return Signal.from_array(array, None, x.mask)

    def _of_example(self, shape: Sequence[int]) -> Sequence[int]:
        return shape[1:] if self.has_mini_batch_dimension else shape


@dataclass(frozen=True)
class PermutePreprocessor(InputPreProcessor):
    """Reorders the axes as they lie. As in Keras, the batch's 0 may be left out."""

    permutation_indices: Sequence[int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "permutation_indices", tuple(self.permutation_indices))

    def takes(self) -> InputType:
        return InputType(None, (None,) * (len(self._order) - 2))

    def apply(self, x: Signal, batch_size: Value) -> Signal:
        return Signal.from_array(ops.transpose(x.to_array(), self._order), None, x.mask)

    @property
    def _order(self) -> Sequence[int]:
        order = self.permutation_indices
        return order if 0 in order else (0, *order)


@dataclass(frozen=True)
class KerasFlattenRnnPreprocessor(InputPreProcessor):
    """Flattens each sequence as it lies into one row.

    `depth` and `ts_length` are the sizes of axes 1 and 2, so for NWC the steps come first.
    """

    depth: int
    ts_length: int

    def takes(self) -> InputType:
        return InputType.recurrent(self.depth, self.ts_length)

    def fitted(self, x: InputType) -> Self:
        if x.rank != 3:
            return self
        return type(self)(x.shape[0] or self.depth, x.shape[1] or self.ts_length)

    def apply(self, x: Signal, batch_size: Value) -> Signal:
        shape = [ops.size(x.value, 0), self.depth * self.ts_length]
        return Signal(ops.reshape(x.to_array(), shape))


@dataclass(frozen=True)
class TensorFlowCnnToFeedForwardPreProcessor(CnnToFeedForwardPreProcessor):
    """Flattens NCHW images in TensorFlow's order, (H, W, C)."""

    def takes(self) -> InputType:
        return self._image()

    def apply(self, x: Signal, batch_size: Value) -> Signal:
        if x.rank == 2:
            return x
        # DL4J checks none of its sizes, and its importer stores them in any order.
        turned = Signal(self._array(x, InputType(None, (None, None))), True, x.mask)
        rows = CnnToFeedForwardPreProcessor(0, 0, 0, "NHWC").apply(turned, batch_size)
        return rows.like(ops.ensure_shape(rows.value, (None, self._size or None)))
