"""What ND4J's reductions share: their ways to name axes, and one signature for most of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np

from dl4py import ops
from dl4py.errors import ShapeError, UnsupportedError
from dl4py.graph import Type, Value, known
from dl4py.library.samples import sample
from dl4py.library.sd_methods import sd_method
from dl4py.library.table import DTypes, Legacy, named
from dl4py.ops.record import Array, distinct

ALL_AXES = 2**31 - 1
"""Java's other way to name every axis, besides naming none."""
OldFlag: TypeAlias = Annotated[bool, "t"]
"""A switch where ND4J put it before it had boolean arguments. A boolean one overrides it."""

_SAMPLE = distinct(2, 3, 5)


@dataclass(frozen=True)
class Over:
    """The axes of a reduction, or None for all. Calling it reduces over them."""

    axes: tuple[int, ...] | None
    keep_dims: bool = False

    @staticmethod
    def of(
        x: Value, axis: Sequence[int], keep_dims: bool | None = False, axes: Value | None = None
    ) -> "Over":
        """From ND4J's arguments. An input that holds the axes overrides `axis`."""
        if axes is not None:
            if "int" not in axes.dtype:
                raise ShapeError(f"axes must be integers, found {axes.dtype}")
            if not (axis := known(axes).ravel().tolist()) and x.rank:
                raise UnsupportedError(
                    "an empty input of axes means all axes to libnd4j, and none to Java's SameDiff"
                )
        if list(axis) in ([], [ALL_AXES]) or (x.rank == 0 and set(axis) <= {0, -1}):
            return Over(None, bool(keep_dims))
        return Over(tuple(sorted({x.type.axis(i) for i in axis})), bool(keep_dims))

    def __call__(self, kind: str, x: Value) -> Value:
        return ops.reduce(kind, x, self.axes, keep_dims=self.keep_dims)

    @property
    def kept(self) -> "Over":
        """For results that broadcast against the input."""
        return Over(self.axes, True)

    def listed(self, x: Value) -> tuple[int, ...]:
        return tuple(range(x.rank)) if self.axes is None else self.axes

    def count(self, x: Value) -> Value:
        """How many elements go into each result, as a float64."""
        return ops.cast(self._length(x), "float64")

    def _length(self, x: Value) -> Value:
        length = x.graph.active.constant(1, "int64")
        for axis in self.listed(x):
            length *= ops.size(x, axis)
        return length

    def merged(self, x: Value) -> Value:
        """`x` with these axes made into one, in C order, which comes last."""
        axes = self.listed(x)
        others = [axis for axis in range(x.rank) if axis not in axes]
        if len(axes) == 1:
            return ops.move_axis(x, axes[0], -1)
        sizes = [ops.size(x, axis) for axis in others]
        return ops.reshape(ops.transpose(x, [*others, *axes]), [*sizes, self._length(x)])

    def unmerged(self, rows: Value, x: Value) -> Value:
        """Undoes `merged`."""
        axes = self.listed(x)
        if len(axes) == 1:
            return ops.move_axis(rows, -1, axes[0])
        order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
        split = ops.reshape(rows, [ops.size(x, axis) for axis in order])
        return ops.transpose(split, np.argsort(order).tolist())

    def restored(self, result: Value, x: Value) -> Value:
        """A result that lacks these axes of `x`, with them back in if they are to be kept."""
        return ops.unsqueeze(result, *self.listed(x)) if self.keep_dims else result


def either(flag: bool | None, old_flag: bool | None) -> bool:
    return bool(old_flag if flag is None else flag)


def float_type(x: Value | Type, *_: Any, **__: Any) -> str:
    """Of a result that cannot be an integer. It can serve as an op's `gives`."""
    return x.dtype if "float" in x.dtype else "float32"


def as_float(x: Value) -> Value:
    return ops.cast(x, float_type(x))


def magnitude(x: Value) -> Value:
    return x if x.dtype.startswith(("uint", "bool")) else ops.absolute(x)


def root(x: Value) -> Value:
    """The square root with the gradient 0 at 0, so that a norm of zeros gives no NaN."""
    is_zero = ops.equal(x, 0)
    return ops.where(is_zero, x * 0, ops.sqrt(ops.where(is_zero, 1, x)))


def quotient(x: Value, y: Value, otherwise: float = 0.0) -> Value:
    """x / y, but `otherwise`, and no gradient, where y is 0."""
    is_zero = ops.equal(y, 0)
    return ops.where(is_zero, otherwise, x / ops.where(is_zero, 1, y))


def check_same_shape(**inputs: Value) -> None:
    (first, a), (second, b) = inputs.items()
    if not a.type.admits(b.shape):
        raise ShapeError(f"{first} and {second} must have one shape, found {a.type} and {b.type}")


Reduction: TypeAlias = Callable[[Value, Over], Value]


def reduction(
    family: str,
    number: int,
    name: str,
    *synonyms: str,
    reference: Callable[..., Any] | None = None,
    gives: DTypes | Callable[..., DTypes] = 0,
    x: Array = _SAMPLE,
    sd: str = "",
    operand: str = "x",
) -> Callable[[Reduction], Reduction]:
    """Enters a function of an input and its axes as an op, with samples of `x`.

    One that libnd4j has no name for needs a `reference`, with NumPy's `axis` and `keepdims`.
    `sd` names its method in SameDiff, and `operand` declares the first parameter of that.
    """

    def enter(function: Reduction) -> Reduction:
        @sd_method(sd and f"{sd}({operand}, axis: Axes = None, *, keep_dims=False)")
        def rule(
            x: Value,
            axes: Value | None = None,
            *,
            axis: tuple[int, ...] = (),
            keep_dims: bool | None = None,
            old_keep_dims: OldFlag | None = None,
        ) -> Value:
            return function(x, Over.of(x, axis, either(keep_dims, old_keep_dims), axes))

        def expect(axis: Any, keepdims: bool = False) -> Callable[..., Any] | None:
            return reference and (lambda x, *_: reference(x, axis=axis, keepdims=keepdims))

        rule.__doc__, rule.__module__ = function.__doc__, function.__module__
        sample(x, np.array([1], "int32"), old_keep_dims=True, reference=expect(1, True))(rule)
        sample(x, axis=(0, -1), keep_dims=True, reference=expect((0, -1), True))(rule)
        sample(x, reference=expect(None))(rule)
        origin: Any = "legacy" if reference else "libnd4j"
        named(name, *synonyms, legacy=[Legacy(family, number)], origin=origin, gives=gives)(rule)
        return function

    return enter
