"""Ops that pick, join or surround elements."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dl4py import limits
from dl4py.errors import DataError, ShapeError
from dl4py.graph import Constant, Dim, Trait, Type, Value, known
from dl4py.graph.types import MAX_TRACKED_VALUES, same_dtype, total, unify
from dl4py.graph.usage import TABLE, Usage
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct

END = 2**62
"""A slice bound past the end of any axis; -END is before the start of any."""


class Concat(Primitive):
    axis: int
    usage = Usage("rearrange")
    traits = Trait.CAPTURABLE | Trait.BFLOAT16_SAFE

    def infer(self, *parts: Type) -> Type:
        dtype, axis = same_dtype(*parts), parts[0].axis(self.axis)
        if len({part.rank for part in parts}) > 1:
            raise ShapeError("the ranks differ")
        dims = tuple(
            total(sizes) if i == axis else _common(sizes, i)
            for i, sizes in enumerate(zip(*(part.shape for part in parts), strict=True))
        )
        count = dims[0]
        small = len(dims) == 1 and isinstance(count, int) and count <= MAX_TRACKED_VALUES
        if small and any(part.values is not None for part in parts):
            return Type(dtype, dims, sum((part.elements for part in parts), ()))
        return Type(dtype, dims)

    def keeps_apart(self, position: int, axis: int, *inputs: Any) -> bool:
        return bool(inputs[position].axis(self.axis) != axis)

    def run(self, *parts: Tensor) -> Tensor:
        return torch.cat(parts, self.axis)

    def vjp(self, grad: Value, _: Value, *parts: Value) -> list[Value]:
        bounds = accumulate((part.type.sizes[self.axis] for part in parts), initial=0)
        return [slice_axis(grad, self.axis, *pair) for pair in pairwise(bounds)]

    def reference(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(-2), distinct(2, 3, 5), distinct(2, 4, 5), distinct(2, 1, 5))
        yield Sample(cls(0), [2, 3], [5])
        yield Sample(cls(0), distinct(2, 3), distinct(2, 4), rejected="axis 1 differ: 3 and 4")


def _common(sizes: Sequence[Dim], axis: int) -> Dim:
    return reduce(lambda a, b: unify(a, b, f"the sizes of axis {axis}"), sizes)


class Split(Primitive):
    """Cuts an axis into `parts` equal pieces."""

    axis: int
    parts: int
    usage = Usage("rearrange")
    traits = Trait.CAPTURABLE | Trait.BFLOAT16_SAFE | Trait.ALONG_AXIS | Trait.TAKES_POSITIONS

    def __post_init__(self) -> None:
        limits.spend("nodes", self.parts, "the parts of a split")

    def infer(self, x: Type) -> tuple[Type, ...]:
        dims = list(x.shape)
        whole = dims[x.axis(self.axis)]
        if isinstance(whole, int) and whole % self.parts:
            raise ShapeError(f"size {whole} does not divide into {self.parts} parts")
        dims[self.axis] = whole // self.parts if isinstance(whole, int) else None
        return (x.with_shape(*dims),) * self.parts

    def infer_unranked(self, *types: Type) -> tuple[Type, ...]:
        return (types[0],) * self.parts

    def run(self, x: Tensor) -> tuple[Tensor, ...]:
        return x.unflatten(self.axis, (self.parts, -1)).unbind(self.axis % x.ndim)  # type: ignore[no-untyped-call,no-any-return]

    def reference(self, x: Array) -> tuple[Array, ...]:
        return tuple(np.split(x, self.parts, self.axis))

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(-2, 3), distinct(4, 6, 5))
        yield Sample(cls(0, 1), distinct(4, 3))
        yield Sample(cls(0, 3), distinct(4, 6), rejected="size 4 does not divide into 3")


class Slice(Primitive):
    """Python's slicing along each of `axes`, with bounds and steps as inputs."""

    axes: tuple[int, ...]
    integer_inputs = (1, 2, 3)
    usage = Usage("rearrange")
    traits = Trait.CAPTURABLE | Trait.BFLOAT16_SAFE | Trait.TAKES_POSITIONS

    def infer(self, x: Type, starts: Type, stops: Type, steps: Type) -> Type:
        dims, values = list(x.shape), x.values
        for axis, *bounds in zip(
            self.axes, starts.elements, stops.elements, steps.elements, strict=True
        ):
            length = dims[x.axis(axis)]
            if bounds[2] == 0:
                raise ShapeError("a slice's step cannot be 0")
            given = [bound for bound in bounds if isinstance(bound, int)]
            if isinstance(length, int) and given == bounds:
                dims[axis] = len(range(length)[slice(*given)])
                values = values and values[slice(*given)]
            elif bounds not in ([0, END, 1], [END, -END, -1]):
                dims[axis] = values = None
        return Type(x.dtype, tuple(dims), values)

    def keeps_apart(self, position: int, axis: int, *inputs: Any) -> bool:
        bounds = zip(self.axes, *(x.elements for x in inputs[1:]), strict=True)
        return position == 0 and all(
            inputs[0].axis(a) != axis or rest == [0, END, 1] for a, *rest in bounds
        )

    def run(self, x: Tensor, starts: list[int], stops: list[int], steps: list[int]) -> Tensor:
        for axis, *bounds in zip(self.axes, starts, stops, steps, strict=True):
            picked = range(x.shape[axis])[slice(*bounds)]
            # torch has no negative steps: take the same elements forwards, then flip.
            forwards = picked if picked.step > 0 else picked[::-1]
            step = min(forwards.step, x.shape[axis])  # a larger one may overflow the stride
            window = slice(forwards.start, forwards.stop, step) if picked else slice(0)
            x = x[(slice(None),) * (axis % x.ndim) + (window,)]
            x = x if picked.step > 0 else x.flip(axis)
        return x

    def ranges(self, x: Value, *bounds: Value) -> list[range] | None:
        """What it takes of each axis, if that is known."""
        if not all(isinstance(bound.producer.op, Constant) for bound in bounds):
            return None
        taken = [*map(range, x.type.sizes)]
        for axis, *window in zip(self.axes, *(known(x).tolist() for x in bounds), strict=True):
            taken[axis] = taken[axis][slice(*window)]
        return taken

    def has_vjp(self, x: Value, *bounds: Value) -> bool:
        taken = self.ranges(x, *bounds)
        return taken is not None and all(abs(picked.step) == 1 for picked in taken)

    def vjp(self, grad: Value, _: Value, x: Value, *bounds: Value) -> tuple[Value | None, ...]:
        pads = []
        for axis, picked in enumerate(self.ranges(x, *bounds) or ()):
            grad, picked = (grad, picked) if picked.step > 0 else (flip(grad, axis), picked[::-1])
            pads.append((picked.start, x.type.sizes[axis] - picked.stop))
        return pad(grad, pads) if any(map(any, pads)) else grad, None, None, None

    def reference(self, x: Array, starts: Array, stops: Array, steps: Array) -> Array:
        index = [slice(None)] * x.ndim
        for axis, *bounds in zip(self.axes, starts, stops, steps, strict=True):
            index[axis] = slice(*bounds)
        return x[tuple(index)]

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls((2, 0)), distinct(4, 3, 7), [1, -3], [END, -1], [2, 1])
        yield Sample(cls((-1,)), distinct(2, 8), [-2], [-END], [-3])
        yield Sample(cls((0,)), distinct(3, 2), [1], [2], [-1])
        yield Sample(cls((0,)), [2, 3, 5, 7], [1], [3], [1])
        yield Sample(cls((0,)), distinct(3), [0], [3], [0], rejected="cannot be 0")


def index_outside(indices: Tensor, start: int, stop: int) -> int | None:
    """An index that is not in the range, if there is one."""
    extremes = map(int, indices.aminmax()) if indices.numel() else ()
    return next((index for index in extremes if not start <= index < stop), None)


def checked_indices(indices: Tensor, size: int) -> Tensor:
    """Counted from the front. CUDA would meet a bad one with an assertion that ends all work."""
    indices = indices.long()
    if (bad := index_outside(indices, -size, size)) is not None:
        raise DataError(f"index {bad} is outside an axis of size {size}")
    return indices.remainder(size)


class Gather(Primitive):
    """NumPy's `take`. A negative index counts from the end."""

    axis: int
    usage = Usage("lookup", TABLE)
    traits = Trait.TAKES_POSITIONS

    def infer(self, x: Type, indices: Type) -> Type:
        axis = x.axis(self.axis)
        if "int" not in indices.dtype:
            raise ShapeError(f"indices must be integers, found {indices.dtype}")
        picks = [index for index in indices.values or () if isinstance(index, int)]
        if isinstance(length := x.shape[axis], int):
            for index in picks:
                if not -length <= index < length:
                    raise ShapeError(f"index {index} is outside an axis of size {length}")
        are_known = x.values is not None and indices.values == tuple(picks)
        values = tuple(x.elements[index] for index in picks) if are_known else None
        return Type(x.dtype, x.shape[:axis] + indices.shape + x.shape[axis + 1 :], values)

    def keeps_apart(self, position: int, axis: int, *inputs: Any) -> bool:
        return position == 1 or inputs[0].axis(self.axis) != axis

    def run(self, x: Tensor, indices: Tensor) -> Tensor:
        axis = self.axis % x.ndim
        indices = checked_indices(indices, x.shape[axis]) if x.is_cuda else indices.long()
        try:
            return x[(slice(None),) * axis + (indices,)]
        except IndexError as error:
            raise DataError(str(error)) from None

    def reference(self, x: Array, indices: Array) -> Array:
        return np.take(x, indices, self.axis)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(1), distinct(2, 5, 7), [[4, 0, 4], [1, -1, 2], [0, 0, 3], [2, 2, 2]])
        yield Sample(cls(0), [2, 3, 5], -1)
        yield Sample(cls(0), distinct(2, 5), [2], rejected="index 2 is outside")


class Pad(Primitive):
    """Surrounds a tensor with a constant. `pads` holds (before, after) for every axis."""

    pads: tuple[tuple[int, int], ...]
    fill: float = 0.0

    def infer(self, x: Type) -> Type:
        if x.rank != len(self.pads):
            raise ShapeError(f"expected {len(self.pads)} axes, found {x.rank}")
        return x.with_shape(*(total([d, *pad]) for d, pad in zip(x.shape, self.pads, strict=True)))

    @property
    def traits(self) -> Trait:
        return Trait.CAPTURABLE | Trait.BFLOAT16_SAFE if self.fill == 0 else Trait.CAPTURABLE

    def keeps_apart(self, position: int, axis: int, *inputs: Any) -> bool:
        return position == 0 and tuple(self.pads[axis]) == (0, 0)

    def run(self, x: Tensor) -> Tensor:
        return F.pad(x, [side for pad in reversed(self.pads) for side in pad], value=self.fill)

    def vjp(self, grad: Value, *_: Value) -> tuple[Value]:
        return (pad(grad, [(-before, -after) for before, after in self.pads]),)

    def reference(self, x: Array) -> Array:
        return np.pad(x, self.pads, constant_values=self.fill)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(((0, 0), (1, 2), (3, 0)), fill=1.5), distinct(2, 3, 5))
        yield Sample(cls(((1, 1),)), distinct(2, 3), rejected="expected 1 axes")


def concat(parts: Sequence[Value], axis: int) -> Value:
    """The parts, joined along an axis that they have."""
    return Concat(axis)(*parts)


def split(x: Value, parts: int, axis: int) -> tuple[Value, ...]:
    """x, cut along an axis into `parts` equal pieces."""
    return Split(axis, parts).outputs(x)


def slice_axis(x: Value, axis: int, start: int = 0, stop: int = END, step: int = 1) -> Value:
    """x[start:stop:step] along one axis."""
    return Slice((axis,))(x, [start], [stop], [step])


def flip(x: Value, axis: int) -> Value:
    """x, reversed along an axis."""
    return slice_axis(x, axis, END, -END, -1)


def gather(x: Value, indices: Value | int | Sequence[int] | Array, axis: int) -> Value:
    """NumPy's `take`. A negative index counts from the end."""
    picks = indices if isinstance(indices, Value) else np.asarray(indices, "int64")
    return Gather(axis)(x, picks)


def pad(x: Value, pads: Sequence[tuple[int, int]], fill: float = 0.0) -> Value:
    """Pad the last `len(pads)` axes."""
    return Pad(((0, 0),) * (x.rank - len(pads)) + tuple(pads), fill)(x)
