"""What is known about a value before it is computed, and arithmetic on that knowledge."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TypeAlias, cast

from numpy.typing import NDArray

from dl4py.errors import ShapeError

Dim: TypeAlias = int | str | None
"""A size: a number, a symbol such as "batch", or unknown."""
Shape: TypeAlias = tuple[Dim, ...]

MAX_TRACKED_VALUES = 16  # enough for any shape, or for two pads on each of its axes
_MAX_LISTED = 1 << 12  # a file may declare a vector of any length
_INT = {int}
_name_of = functools.cache(operator.attrgetter("name"))  # NumPy spells a dtype anew each time
LIST_OF = "list of "
"""Starts the dtype of a list of tensors, whose shape is its length and then its items' sizes."""


class UnknownRank(Exception):
    """Shape inference asked for the axes of a value whose rank is unknown."""


@dataclass(frozen=True, slots=True)
class Type:
    dtype: str
    dims: Shape | None
    """None where not even the rank is known."""
    values: Shape | None = None
    """The elements of a small integer scalar or vector, so that computed shapes stay known."""

    @staticmethod
    def of(array: NDArray[Any]) -> Type:
        tracked = array.dtype.kind == "i" and array.ndim <= 1 and array.size <= MAX_TRACKED_VALUES
        values = tuple(array.ravel().tolist()) if tracked else None
        return Type(_name_of(array.dtype), array.shape, values)

    @property
    def shape(self) -> Shape:
        if self.dims is None:
            raise UnknownRank
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_tensor(self) -> bool:
        return self != RANDOM_STATE and not self.is_list

    @property
    def is_list(self) -> bool:
        return self.dtype.startswith(LIST_OF)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype and not self.is_list

    @property
    def is_static(self) -> bool:
        return self.dims is not None and _INT.issuperset(map(type, self.dims))

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape of a static type."""
        assert self.is_static
        return cast("tuple[int, ...]", self.dims)

    @property
    def elements(self) -> Shape:
        """The values of an integer scalar or vector, each None where it is unknown."""
        if self.values is not None:
            return self.values
        if not isinstance(count := product(self.shape), int) or count > _MAX_LISTED:
            raise UnknownRank
        return (None,) * count

    def with_shape(self, *dims: Dim) -> Type:
        return Type(self.dtype, dims)

    def without_values(self) -> Type:
        return Type(self.dtype, self.dims)

    def without_shape(self) -> Type:
        return self if self == RANDOM_STATE else Type(self.dtype, None)

    def axis(self, axis: int) -> int:
        """`axis` counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise ShapeError(f"{self} has no axis {axis}")
        return axis % self.rank

    def admits(self, dims: Shape | None) -> bool:
        """Whether a value of this type could have the shape `dims`."""
        if self.dims is None or dims is None:
            return True
        return len(dims) == self.rank and not any(map(clash, self.dims, dims))

    def widened(self, other: Type) -> Type:
        """What is known of a value that has either this type or `other`."""
        same_dtype(self, other)
        if self.dims is None or other.dims is None or self.rank != other.rank:
            return Type(self.dtype, None)
        pairs = zip(self.dims, other.dims, strict=True)
        return self.with_shape(*(a if a == b else None for a, b in pairs))

    def __str__(self) -> str:
        return self.dtype + ("[...]" if self.dims is None else format_shape(self.dims))


RANDOM_STATE = Type("random_state", ())


def format_shape(dims: Iterable[Dim]) -> str:
    return f"[{', '.join('?' if dim is None else str(dim) for dim in dims)}]"


def clash(a: Dim, b: Dim) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b


def unify(a: Dim, b: Dim, what: str) -> Dim:
    """The better known of two sizes that must be equal."""
    if clash(a, b):
        raise ShapeError(f"{what} differ: {a} and {b}")
    return b if a is None or isinstance(b, int) else a


def product(dims: Iterable[Dim]) -> Dim:
    factors = [dim for dim in dims if dim != 1]
    if all(isinstance(dim, int) for dim in factors):
        return math.prod(dim for dim in factors if isinstance(dim, int))
    return factors[0] if len(factors) == 1 else None


def total(dims: Iterable[Dim]) -> Dim:
    terms = [dim for dim in dims if dim != 0]
    if all(isinstance(dim, int) for dim in terms):
        return sum(dim for dim in terms if isinstance(dim, int))
    return terms[0] if len(terms) == 1 else None


def broadcast(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    if len(distinct := {*map(tuple, shapes)} - {()}) == 1:
        return distinct.pop()
    result: list[Dim] = []
    for dims in zip_longest(*map(reversed, shapes), fillvalue=1):
        sizes = set(dims) - {1}
        numbers = {size for size in sizes if isinstance(size, int)}
        if len(numbers) > 1:
            raise ShapeError(f"shapes {' and '.join(map(format_shape, shapes))} do not broadcast")
        result.append(1 if not sizes else next(iter(numbers or sizes)))
        if not numbers and len(sizes) > 1:
            result[-1] = None  # either symbol may turn out to be 1
    return tuple(reversed(result))


def same_dtype(*types: Type | None) -> str:
    """The element type that all operands share. Nothing is ever promoted silently."""
    dtypes = list(dict.fromkeys(type.dtype for type in types if type is not None))
    if len(dtypes) > 1:
        raise ShapeError(f"element types differ: {' and '.join(dtypes)}. Cast one of them")
    return dtypes[0]
