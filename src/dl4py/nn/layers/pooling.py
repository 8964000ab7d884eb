"""Pooling over windows and over whole axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError, UnsupportedError, check_name
from dl4py.graph import Value
from dl4py.graph.types import clash
from dl4py.nn.dropout import InputNoise
from dl4py.nn.input_type import InputType
from dl4py.nn.layer import Layer
from dl4py.nn.layers.sliding import PerAxis, SlidingLayer, per_axis
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal
from dl4py.ops.pooling import root, sum_pool


@dataclass(frozen=True, kw_only=True)
class _Pooling(Layer):
    pooling_type: str = "max"

    pooling_types: ClassVar[tuple[str, ...]] = ("max", "avg")
    keeps_size = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name("pooling_type", self.pooling_type, self.pooling_types)


@dataclass(frozen=True, kw_only=True)
class _PoolingWithSums(_Pooling):
    pnorm: int = 2

    pooling_types = ("max", "avg", "sum", "pnorm")

    def __post_init__(self) -> None:
        super().__post_init__()
        per_axis("pnorm", self.pnorm, 1, least=1)

    def _powers(self, x: Value) -> Value:
        return ops.absolute(x) ** self.pnorm if self.pooling_type == "pnorm" else x

    def _root(self, sums: Value) -> Value:
        return root(sums, self.pnorm) if self.pooling_type == "pnorm" else sums


@dataclass(frozen=True, kw_only=True)
class _Subsampling(SlidingLayer, _PoolingWithSums):
    avg_pool_include_pad_in_divisor: bool = False

    centres_windows = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        window = self.window(x)
        if self.pooling_type == "max":
            return self.slid(x, ops.max_pool(x.value, window))
        if self.pooling_type == "avg":
            count_padding = self.avg_pool_include_pad_in_divisor
            return self.slid(x, ops.avg_pool(x.value, window, count_padding=count_padding))
        return self.slid(x, self._root(sum_pool(self._powers(x.value), window)))


@dataclass(frozen=True, kw_only=True)
class Subsampling1DLayer(_Subsampling):
    """Pools over time. As in DL4J, the stride is 1 unless it is set."""

    input_rank = 3

    def build(self, scope: Scope, x: Signal) -> Signal:
        if self.convolution_mode == "causal":  # DL4J's pooling does not pad for it
            return replace(self, convolution_mode="truncate").build(scope, x)
        return super().build(scope, x)


@dataclass(frozen=True, kw_only=True)
class SubsamplingLayer(_Subsampling):
    """2D pooling. As in DL4J, the stride is 2 unless it is set."""

    stride: PerAxis = 2

    input_rank = 4


Pooling1D = Subsampling1DLayer
Pooling2D = SubsamplingLayer


@dataclass(frozen=True, kw_only=True)
class Subsampling3DLayer(SlidingLayer, _Pooling):
    """3D pooling by "max" or "avg". Padding is left out of both.

    As in DL4J, the stride is 2 and the mode "same" unless they are set on the layer itself.
    """

    stride: PerAxis = 2
    convolution_mode: str | None = "same"
    dropout: InputNoise | None = None

    input_rank = 5
    centres_windows = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        pool = ops.max_pool if self.pooling_type == "max" else ops.avg_pool
        return self.slid(x, pool(x.value, self.window(x)))


def space_axes(rank: int, channels_last: bool) -> tuple[int, ...]:
    """The axes of time or space, in an array as users see it."""
    return tuple(range(1, rank - 1) if channels_last else range(2, rank))


@dataclass(frozen=True, kw_only=True)
class GlobalPoolingLayer(_PoolingWithSums):
    """Pools over time or over all of space, leaving out what is masked."""

    pooling_dimensions: Sequence[int] | None = None
    """Other axes to pool over, counted in the input as it lies. () is all from 2 on."""
    collapse_dimensions: bool = True
    """False keeps the pooled axes, with size 1."""
    data_format: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pooling_dimensions is not None:
            object.__setattr__(self, "pooling_dimensions", tuple(self.pooling_dimensions))

    def takes(self) -> InputType | None:
        if (axes := self.pooling_dimensions) is None:
            return None
        return InputType(None, (None,) * (len(axes) or 1), channels_last=1 in axes)

    def fitted(self, *inputs: InputType) -> Self:
        [x], given = inputs, self.pooling_dimensions
        if given is None or x.rank == 2:
            return self
        if not all(0 < abs(axis) < x.rank for axis in given):
            raise ConfigurationError(
                f"pooling_dimensions must be axes from 1 to {x.rank - 1}, found {given}"
            )
        axes = tuple(sorted({axis % x.rank for axis in given or range(2, x.rank)}))
        is_space = axes == space_axes(x.rank, x.channels_last)
        return replace(self, pooling_dimensions=None if is_space else axes)

    def build(self, scope: Scope, x: Signal) -> Signal:
        if x.rank == 2:
            raise ShapeError("it takes sequences, images or volumes and is given rows")
        if not self.pooling_dimensions:
            pooled = self._pool_unmasked(x) if x.mask else self._pool(x.value, x.space_axes)
            return x.like(pooled).without_mask()
        if x.mask:
            raise UnsupportedError(
                f"a mask cannot be combined with pooling_dimensions={self.pooling_dimensions}. "
                "Leave them out to pool over time or space"
            )
        pooled = self._pool(x.to_array(), self.pooling_dimensions)
        if pooled.rank == 1:
            pooled = ops.unsqueeze(pooled, 1)
        return Signal.from_array(pooled, x.channels_last if pooled.rank == x.rank else None)

    def _pool(self, x: Value, axes: Sequence[int]) -> Value:
        kind = {"max": "max", "avg": "mean"}.get(self.pooling_type, "sum")
        keep_dims = not self.collapse_dimensions
        return self._root(ops.reduce(kind, self._powers(x), axes, keep_dims=keep_dims))

    def _pool_unmasked(self, x: Signal) -> Value:
        mask = x.broadcast_mask()
        if any(m != 1 and clash(m, n) for m, n in zip(mask.shape, x.value.shape, strict=True)):
            raise ShapeError(
                f"its mask covers {mask.shape[2:]} but its input {x.type.space}. Padding, cropping "
                "and upsampling leave masks as they are: resize the data and the mask beforehand"
            )
        if self.pooling_type == "max":
            return self._pool(ops.where(ops.equal(mask, 0), -math.inf, x.value), x.space_axes)
        if self.pooling_type != "avg":
            return self._pool(x.value * mask, x.space_axes)
        summing = replace(self, pooling_type="sum")
        if x.rank == 4 and x.mask is mask:
            # DL4J divides by the sum of an image's mask as given, even where that is broadcast.
            counted = ops.reduce("sum", mask, [1], keep_dims=True)
        else:
            counted = ops.expand(mask, [1, 1, *ops.sizes(x.value)[2:]])
        return summing._pool(x.value * mask, x.space_axes) / summing._pool(counted, x.space_axes)
