"""Evenly spaced integers, between bounds or along an axis that may come with the data."""

import numpy as np
import torch
from torch import Tensor

from dl4py.errors import DataError, ShapeError
from dl4py.graph import Type, Value
from dl4py.graph.types import same_dtype
from dl4py.ops.record import Array, Composite, Primitive, Sample, Samples, distinct
from dl4py.ops.shape import size, unsqueeze


class Range(Primitive):
    """Python's `range`, of three integer scalars."""

    def infer(self, start: Type, stop: Type, step: Type) -> Type:
        bounds = start, stop, step
        dtype = same_dtype(*bounds)
        if "int" not in dtype or any(bound.dims for bound in bounds):
            raise ShapeError("the bounds of a range must be integer scalars")
        match [bound.values and bound.values[0] for bound in bounds]:
            case _, _, 0:
                raise ShapeError("a range's step cannot be 0")
            case int(first), int(last), int(stride):
                return Type(dtype, (len(range(first, last, stride)),))
            case 0, symbol, 1:
                return Type(dtype, (symbol if isinstance(symbol, str) else None,))
        return Type(dtype, (None,))

    def run(self, start: Tensor, stop: Tensor, step: Tensor) -> Tensor:
        first, last, stride = int(start), int(stop), int(step)
        if stride == 0:
            raise DataError("a range's step cannot be 0")
        last = last if range(first, last, stride) else first  # torch refuses an empty range
        return torch.arange(first, last, stride, dtype=start.dtype, device=start.device)

    def reference(self, start: Array, stop: Array, step: Array) -> Array:
        return np.array(range(start, stop, step), start.dtype)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), 2, 10, 3)
        yield Sample(cls(), *np.array([5, -2, -2], "int32"))
        yield Sample(cls(), 4, 1, 1)
        yield Sample(cls(), 0, 3, 0, rejected="cannot be 0")
        yield Sample(cls(), 0.0, 3.0, 1.0, rejected="integer scalars")


class Positions(Composite):
    """0, 1, 2, … along one axis of its input, shaped to broadcast against that input."""

    axis: int

    gives = ("int64",)

    def infer(self, x: Type) -> Type:
        axis = x.axis(self.axis)
        return Type("int64", (x.shape[axis], *[1] * (x.rank - axis - 1)))

    def run(self, x: Tensor) -> Tensor:
        later = x.ndim - self.axis % x.ndim - 1
        return torch.arange(x.shape[self.axis], device=x.device).reshape(-1, *[1] * later)

    def decompose(self, x: Value) -> Value:
        return unsqueeze(arange(size(x, self.axis), x), *range(1, x.rank - x.type.axis(self.axis)))

    def reference(self, x: Array) -> Array:
        length, *later = x.shape[self.axis :]
        return np.arange(length, dtype="int64").reshape(-1, *[1] * len(later))

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(1), distinct(2, 3, 5))
        yield Sample(cls(-1), distinct(2, 3, 5))


def positions(x: Value, axis: int) -> Value:
    return Positions(axis)(x)


def arange(count: int | Value, beside: Value) -> Value:
    """0, 1, … count - 1 as int64, in the graph of `beside`."""
    stop = count if isinstance(count, Value) else beside.graph.active.constant(count, "int64")
    return Range()(0, stop, 1)
