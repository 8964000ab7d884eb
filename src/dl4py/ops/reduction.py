"""Ops that combine the elements along some axes."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from dl4py.errors import ShapeError
from dl4py.graph import Trait, Type, Value
from dl4py.ops.elementwise import WITHOUT_KERNELS, cast, equal, exp, is_nan, logical_or, where
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct
from dl4py.ops.shape import expand, reshape

_TOP_BIT = -(2**63)
_MOST_POSITIONS = 1 << 20


def comparable(x: Tensor) -> Tensor:
    """Elements that compare as those of `x` do, in a type that torch can compare."""
    return x.long() ^ _TOP_BIT if x.dtype in WITHOUT_KERNELS or x.dtype is torch.bool else x


def from_comparable(x: Tensor, unsigned: torch.dtype) -> Tensor:
    return (x ^ _TOP_BIT).to(unsigned)


def _mean(x: Tensor, axes: tuple[int, ...], keep: bool) -> Tensor:
    # The gradient of a sum is a broadcast view. That of torch.mean is a full-size tensor, and
    # in another memory order than a channels-last input.
    if x.requires_grad and x.element_size() >= 4:
        sums = x.sum(axes, keep)
        return sums / (x.numel() / max(sums.numel(), 1))
    return x.mean(axes, keep)


def _prod(x: Tensor, axes: tuple[int, ...], keep: bool) -> Tensor:
    for axis in sorted((axis % x.ndim for axis in axes), reverse=True):
        x = x.prod(axis, keep, dtype=x.dtype)
    return x


def _first_extreme(largest: bool, x: Tensor, axes: tuple[int, ...], keep: bool) -> Tensor:
    """Among equals the first gets the whole gradient, which torch.amax would share out."""
    if not x.requires_grad:
        return x.amax(axes, keep) if largest else x.amin(axes, keep)
    for axis in sorted((axis % x.ndim for axis in axes), reverse=True):
        x = (x.max(axis, keep) if largest else x.min(axis, keep)).values
    return x


_REDUCTIONS: dict[str, tuple[Callable[..., Tensor], Callable[..., Any]]] = {
    "sum": (lambda x, axes, keep: x.sum(axes, keep, dtype=x.dtype), np.sum),
    "mean": (_mean, np.mean),
    "max": (torch.amax, np.max),
    "min": (torch.amin, np.min),
    "first_max": (partial(_first_extreme, True), np.max),
    "first_min": (partial(_first_extreme, False), np.min),
    "prod": (_prod, np.prod),
    "logsumexp": (torch.logsumexp, lambda *args, **kw: scipy.special.logsumexp(*args, **kw)),
}


class Reduce(Primitive):
    kind: str
    axes: tuple[int, ...] | None = None
    """None for all axes."""
    keep_dims: bool = False

    @property
    def label(self) -> str:
        return f"reduce_{self.kind}"

    def infer(self, x: Type) -> Type:
        if self.axes is None and not self.keep_dims and x.dims is None:
            return x.with_shape()
        axes = range(x.rank) if self.axes is None else {x.axis(axis) for axis in self.axes}
        if self.kind.endswith(("max", "min")) and any(x.shape[axis] == 0 for axis in axes):
            raise ShapeError(f"an empty axis has no {self.kind.removeprefix('first_')}")
        kept = [i for i in range(x.rank) if self.keep_dims or i not in axes]
        return x.with_shape(*(1 if i in axes else x.shape[i] for i in kept))

    @property
    def traits(self) -> Trait:
        if self.kind == "prod":  # its gradient looks for zeros
            return Trait.ROWWISE
        traits = Trait.CAPTURABLE | Trait.ROWWISE
        return traits | Trait.BFLOAT16_SAFE if self.kind == "mean" else traits

    def run(self, x: Tensor) -> Tensor:
        axes = tuple(range(x.ndim)) if self.axes is None else self.axes
        if not axes:
            return x
        kernel = _REDUCTIONS[self.kind][0]
        if x.dtype not in WITHOUT_KERNELS:
            return kernel(x, axes, self.keep_dims)
        if self.kind in ("sum", "prod"):  # which wrap around alike, signed or not
            return kernel(x.long(), axes, self.keep_dims).to(x.dtype)
        return from_comparable(kernel(comparable(x), axes, self.keep_dims), x.dtype)

    def has_vjp(self, x: Value) -> bool:
        if self.kind.startswith("first_"):  # its rule holds a constant with every position
            return math.prod(x.type.sizes) <= _MOST_POSITIONS * math.prod(self.infer(x.type).sizes)
        return self.kind != "prod"

    def vjp(self, grad: Value, y: Value, x: Value) -> tuple[Value]:
        kept = replace(self, keep_dims=True)
        shape = kept.infer(x.type).sizes
        grad, y = (z if self.keep_dims else reshape(z, shape) for z in (grad, y))
        if self.kind == "logsumexp":
            return (grad * exp(x - y),)
        if self.kind in ("max", "min"):
            ties = cast(equal(x, y), x.dtype)
            return (grad / replace(kept, kind="sum")(ties) * ties,)
        count = math.prod(x.type.sizes) // math.prod(shape)
        if self.kind.startswith("first_"):
            along = [n // left for n, left in zip(x.type.sizes, shape, strict=True)]
            rank = np.arange(count, 0, -1, dtype=x.dtype).reshape(along)
            ties = where(logical_or(equal(x, y), is_nan(x)), x.graph.constant(rank), 0)
            return (where(equal(ties, replace(kept, kind="max")(ties)), grad, 0),)
        return (expand(grad if self.kind == "sum" else grad / count, x.type.sizes),)

    def reference(self, x: Array) -> Any:
        return _REDUCTIONS[self.kind][1](x, axis=self.axes, keepdims=self.keep_dims)

    @classmethod
    def samples(cls) -> Samples:
        for kind in _REDUCTIONS:
            yield Sample(cls(kind, (0, -1)), distinct(2, 3, 5))
            yield Sample(cls(kind, keep_dims=True), distinct(2, 3))
        for kind in "sum", "max":
            yield Sample(cls(kind, (0,)), np.array([5, 2**63 + 1, 7], "uint64"))
        yield Sample(cls("sum", ()), distinct(2, 3))
        yield Sample(cls("sum", (2,)), distinct(2, 3), rejected="no axis 2")
        yield Sample(cls("max"), distinct(2, 0), rejected="an empty axis has no max")


class ArgMax(Primitive):
    """The first position along an axis of its largest element, or of its smallest."""

    axis: int
    smallest: bool = False

    traits = Trait.ROWWISE
    gives = ("int64",)

    def infer(self, x: Type) -> Type:
        axis = x.axis(self.axis)
        if x.shape[axis] == 0:
            raise ShapeError("the axis is empty")
        return Type("int64", x.shape[:axis] + x.shape[axis + 1 :])

    def run(self, x: Tensor) -> Tensor:
        x = comparable(x)
        return x.argmin(self.axis) if self.smallest else x.argmax(self.axis)

    def reference(self, x: Array) -> Any:
        return x.argmin(self.axis) if self.smallest else x.argmax(self.axis)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(1), distinct(2, 3, 5))
        yield Sample(cls(-1, smallest=True), [[3, 1, 1], [0, 2, 0]])
        yield Sample(cls(0), np.array([5, 2**63 + 1, 7], "uint64"))


class Cumulative(Primitive):
    """Running sums along an axis, or running products. Each includes its own element."""

    axis: int
    product: bool = False

    traits = Trait.ALONG_AXIS

    def infer(self, x: Type) -> Type:
        x.axis(self.axis)
        if x.dtype == "bool":
            raise ShapeError("expected numbers, found bool. Cast first")
        return x.without_values()

    def run(self, x: Tensor) -> Tensor:
        # Integers of any type come back as int64.
        return (x.cumprod if self.product else x.cumsum)(self.axis).to(x.dtype)

    def reference(self, x: Array) -> Any:
        return (x.cumprod if self.product else x.cumsum)(self.axis, x.dtype)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(1), distinct(2, 3, 5))
        yield Sample(cls(-1, product=True), distinct(2, 3, 5))
        yield Sample(cls(0), np.array([3, 1, 4], "uint32"))


class CumulativeLogSumExp(Primitive):
    """The logarithms of the running sums of exponentials, which never overflow."""

    axis: int

    traits = Trait.ALONG_AXIS

    def infer(self, x: Type) -> Type:
        x.axis(self.axis)
        return x

    def run(self, x: Tensor) -> Tensor:
        return x.logcumsumexp(self.axis)

    def reference(self, x: Array) -> Any:
        return np.logaddexp.accumulate(x, self.axis)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(1), distinct(2, 3, 5))


class Softmax(Primitive):
    axis: int
    log: bool = False

    traits = Trait.CAPTURABLE | Trait.ALONG_AXIS

    def infer(self, x: Type) -> Type:
        x.axis(self.axis)
        return x

    def run(self, x: Tensor) -> Tensor:
        return x.log_softmax(self.axis) if self.log else x.softmax(self.axis)

    def vjp(self, grad: Value, y: Value, _: Value) -> tuple[Value]:
        if self.log:
            return (grad - exp(y) * reduce("sum", grad, [self.axis], keep_dims=True),)
        return (y * (grad - reduce("sum", grad * y, [self.axis], keep_dims=True)),)

    def reference(self, x: Array) -> Any:
        return (scipy.special.log_softmax if self.log else scipy.special.softmax)(x, self.axis)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(1), distinct(2, 3, 5))
        yield Sample(cls(-1, log=True), distinct(2, 3, 5) + 800)


def reduce(
    kind: str, x: Value, axes: Iterable[int] | None = None, *, keep_dims: bool = False
) -> Value:
    """The "sum", "mean", "max", "min", "prod" or "logsumexp" over `axes`, or over all."""
    return Reduce(kind, None if axes is None else tuple(axes), keep_dims)(x)


def cumsum(x: Value, axis: int) -> Value:
    return Cumulative(axis)(x)


def softmax(x: Value, axis: int) -> Value:
    """exp(x), divided by its sum along an axis."""
    return Softmax(axis)(x)


def log_softmax(x: Value, axis: int) -> Value:
    """The logarithm of `softmax`, without its underflow."""
    return Softmax(axis, log=True)(x)
