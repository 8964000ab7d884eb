"""Resizing along any axes, as ONNX defines it, with TensorFlow's further filters."""

from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from functools import lru_cache
from typing import Any, get_args

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dl4py.errors import ShapeError
from dl4py.graph import Dim, Trait, Type, Value, known, known_size
from dl4py.graph.types import format_shape
from dl4py.ops.elementwise import cast, where
from dl4py.ops.indexing import gather
from dl4py.ops.record import Array, Composite, Sample, Samples, distinct
from dl4py.ops.reduction import reduce
from dl4py.ops.resampling import Axis, Coordinates, Mode, Resampling, Taps

_TORCH_MODES = {
    ("linear", 1): "linear",
    ("linear", 2): "bilinear",
    ("linear", 3): "trilinear",
    ("cubic", 2): "bicubic",
}


@lru_cache(256)
def _taps(resampling: Resampling, axis: Axis) -> Taps | None:
    """None where the axis stays as it is."""
    taps = resampling.taps(axis)
    is_copy = np.array_equal(taps.indices, np.arange(axis.old)[:, None])
    return None if is_copy and not taps.outside.any() else taps


class Resize(Composite):
    """Gives `axes` the sizes in its second input. Only the mode "nearest" takes integers."""

    axes: tuple[int, ...]
    resampling: Resampling = field(default_factory=Resampling)
    scales: tuple[float, ...] | None = None
    """For each axis, where a model gives these and the sizes are rounded down from them."""
    regions: tuple[tuple[float, float], ...] | None = None
    """For each axis, the start and end that "tf_crop_and_resize" reads, from 0 to 1."""
    extrapolation_value: float = 0.0

    integer_inputs = (1,)
    traits = Trait.TAKES_POSITIONS

    def infer(self, x: Type, sizes: Type) -> Type:
        if not x.is_float and self.resampling.mode != "nearest":
            raise ShapeError(f"{self.resampling.mode} resizing takes floats, found {x.dtype}")
        dims = list(x.shape)
        self._check([dims[x.axis(axis)] for axis in self.axes], sizes.elements)
        for axis, size in zip(self.axes, sizes.elements, strict=True):
            dims[axis] = size
        return x.with_shape(*dims)

    def _check(self, old: Sequence[Dim], new: Sequence[Dim]) -> None:
        if len(new) != len(old) or any(isinstance(n, int) and n < 1 for n in (*old, *new)):
            raise ShapeError(
                f"expected {len(old)} positive sizes before and after, found "
                f"{format_shape(old)} and {format_shape(new)}"
            )

    def keeps_apart(self, position: int, axis: int, *inputs: Any) -> bool:
        return position == 0 and axis not in map(inputs[0].axis, self.axes)

    def run(self, x: Tensor, sizes: list[int]) -> Tensor:
        self._check([x.shape[axis] for axis in self.axes], sizes)
        if mode := self._torch_mode(x):
            return self._interpolated(x, sizes, mode)
        masks = []
        for axis, taps in self.changes(x.shape, sizes):
            x = _weighted_sum(x, axis, taps)
            if taps.outside.any():
                masks.append(_along(axis, taps.outside, x))
        for mask in masks:
            x = x.masked_fill(mask, self.extrapolation_value)
        return x

    def decompose(self, x: Value, sizes: Value) -> Value:
        """Weighted sums of rows, for sizes that are fixed."""
        axes, dtype = [*map(x.type.axis, self.axes)], x.dtype
        old = [known_size(x, axis) if axis in axes else 1 for axis in range(x.rank)]
        masks = []
        for axis, taps in self.changes(old, known(sizes).tolist()):
            later = [1] * (x.rank - axis - 1)
            if taps.outside.any():
                masks.append(taps.outside.reshape(-1, *later))
            if taps.indices.shape[1] == 1:
                x = gather(x, taps.indices.ravel(), axis)
            else:
                wide = cast(x, "float64" if dtype == "float64" else "float32")
                weights = taps.weights.reshape(*taps.weights.shape, *later).astype(wide.dtype)
                terms = gather(wide, np.ascontiguousarray(taps.indices), axis) * weights
                x = cast(reduce("sum", terms, [axis + 1]), dtype)
        for mask in masks:
            x = where(mask, np.array(self.extrapolation_value).astype(dtype), x)
        return x

    def changes(self, shape: Sequence[int], sizes: Sequence[int]) -> Iterator[tuple[int, Taps]]:
        for i, (axis, size) in enumerate(zip(self.axes, sizes, strict=True)):
            scale = self.scales[i] if self.scales else None
            region = self.regions[i] if self.regions else (0.0, 1.0)
            if taps := _taps(self.resampling, Axis(shape[axis], size, scale, region)):
                yield axis % len(shape), taps

    def _torch_mode(self, x: Tensor) -> str | None:
        """The mode in which torch's `interpolate` computes the same, if there is one."""
        how = self.resampling
        if how.mode == "linear":  # torch finds positions in the type of the data
            same = how.arithmetic == "exact" or x.dtype == torch.float32
        else:
            same = how == Resampling("cubic", how.coordinates)
        plain = how.coordinates in ("half_pixel", "align_corners") and not how.antialias
        fits = x.ndim == len(self.axes) + 2 and x.numel() and x.element_size() >= 4
        if same and plain and fits and not self.scales:
            return _TORCH_MODES.get((how.mode, len(self.axes)))
        return None

    def _interpolated(self, x: Tensor, sizes: list[int], mode: str) -> Tensor:
        last, corners = tuple(range(2, x.ndim)), self.resampling.coordinates == "align_corners"
        resized: Tensor = F.interpolate(x.movedim(self.axes, last), sizes, None, mode, corners)
        return resized.movedim(last, self.axes)

    def reference(self, x: Array, sizes: Array) -> Array:
        """Checks the kernels only. The weights have tests of their own, against other libraries."""
        for axis, taps in list(self.changes(x.shape, sizes.tolist())):
            matrix = (np.eye(x.shape[axis])[taps.indices] * taps.weights[..., None]).sum(1)
            resized = np.moveaxis(x, axis, -1) @ matrix.T
            resized[..., taps.outside] = self.extrapolation_value
            x = np.moveaxis(resized, -1, axis).astype(x.dtype)
        return x

    @classmethod
    def samples(cls) -> Samples:
        images, linear = distinct(2, 3, 5, 7), Resampling("linear")
        for mode in get_args(Mode):
            yield Sample(cls((2, 3), Resampling(mode)), images, [8, 4])
        for coordinates in get_args(Coordinates):
            yield Sample(cls((-2, 1), Resampling("cubic", coordinates)), images, [1, 4])
        yield Sample(cls((1,), replace(linear, coordinates="align_corners")), images[0], [6])
        yield Sample(cls((2, 3, 4), linear), distinct(1, 2, 3, 4, 5), [4, 3, 7])
        yield Sample(cls((0, 1), replace(linear, antialias=True), (1.0, 0.5)), images[0, 0], [5, 3])
        cropping = replace(linear, coordinates="tf_crop_and_resize")
        yield Sample(cls((2, 3), cropping, None, ((0.4, 1.2), (-0.3, 0.8)), 9.0), images, [3, 4])
        yield Sample(cls((0,)), [2, 3, 5], [7])
        yield Sample(cls((0,), linear), [2, 3, 5], [7], rejected="takes floats")
        yield Sample(cls((2, 3)), images, [4, 0], rejected="found [5, 7] and [4, 0]")


def _along(axis: int, vector: Array, x: Tensor) -> Tensor:
    return torch.tensor(vector, device=x.device).reshape(-1, *[1] * (x.ndim - axis - 1))


def _weighted_sum(x: Tensor, axis: int, taps: Taps) -> Tensor:
    """A tap at a time. A matrix product would cost more, and spread one NaN over the whole axis."""
    indices = torch.tensor(taps.indices.T, device=x.device)
    if len(indices) == 1:
        return x.index_select(axis, indices[0])
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    total = wide.new_zeros(())
    for picks, weights in zip(indices, taps.weights.T, strict=True):
        total = total.addcmul(wide.index_select(axis, picks), _along(axis, weights, x).to(wide))
    return total.to(x.dtype)
