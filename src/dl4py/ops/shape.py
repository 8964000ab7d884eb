"""Ops that read or change a shape and leave the elements as they are."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dl4py.errors import ShapeError
from dl4py.graph import Dim, Shape, Trait, Type, Value
from dl4py.graph.types import MAX_TRACKED_VALUES, broadcast, clash, format_shape, product
from dl4py.graph.usage import Usage
from dl4py.ops.elementwise import cast
from dl4py.ops.indexing import concat, gather
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct


def check_sizes(dims: Sequence[Dim], least: int = 0) -> None:
    if any(isinstance(dim, int) and dim < least for dim in dims):
        raise ShapeError(f"sizes must be at least {least}, found {format_shape(dims)}")


class ShapeOf(Primitive):
    def infer(self, x: Type) -> Type:
        return Type("int64", (None,)) if x.dims is None else Type("int64", (x.rank,), x.dims)

    def run(self, x: Tensor) -> Tensor:
        return torch.tensor(x.shape, dtype=torch.int64, device=x.device)

    def reference(self, x: Array) -> Array:
        return np.array(x.shape, "int64")

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), distinct(2, 3, 5))
        yield Sample(cls(), 1.5)


class Reshape(Primitive):
    """Row-major. One size may be -1."""

    integer_inputs = (1,)
    usage = Usage("rearrange")
    traits = Trait.CAPTURABLE | Trait.BFLOAT16_SAFE | Trait.KEEPS_ORDER

    def infer(self, x: Type, shape: Type) -> Type:
        wanted = shape.elements
        check_sizes(wanted, least=-1)
        given = [dim for dim in wanted if dim != -1]
        if len(wanted) - len(given) > 1:
            raise ShapeError(f"only one size may be -1, found {format_shape(wanted)}")
        rest = None if x.dims is None else _quotient(x.dims, given)
        if rest == -1 or (len(given) == len(wanted) and clash(rest, 1)):
            raise ShapeError(f"cannot reshape {format_shape(x.shape)} to {format_shape(wanted)}")
        dims = tuple(rest if dim == -1 else dim for dim in wanted)
        return Type(x.dtype, dims, x.values if len(dims) <= 1 else None)

    def run(self, x: Tensor, shape: list[int]) -> Tensor:
        return x.reshape(shape)

    def vjp(self, grad: Value, _: Value, x: Value, __: Value) -> tuple[Value, None]:
        return reshape(grad, x.type.sizes), None

    def reference(self, x: Array, shape: Array) -> Array:
        return x.reshape(shape)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), distinct(2, 3, 10), [5, -1, 4])
        yield Sample(cls(), 7, [1])
        yield Sample(cls(), distinct(0, 3), [3, 0, 2])
        yield Sample(cls(), distinct(2, 3), [4, -1], rejected="cannot reshape [2, 3] to [4, -1]")
        yield Sample(cls(), distinct(2, 3), [3, 1], rejected="cannot reshape")


def _quotient(dividend: Shape, divisor: Sequence[Dim]) -> Dim:
    """One product of sizes over another, with common symbols cancelled; -1 if it is not whole."""
    if None in dividend or None in divisor:
        return None
    above, below = (Counter(d for d in dims if isinstance(d, str)) for dims in (dividend, divisor))
    top, bottom = (product(d for d in dims if isinstance(d, int)) for dims in (dividend, divisor))
    assert isinstance(top, int)
    assert isinstance(bottom, int)
    if below - above or top == bottom == 0:
        return None
    symbols = list((above - below).elements())
    if bottom == 0 or top % bottom:
        return None if symbols else -1
    return product([*symbols, top // bottom])


class Unsqueeze(Primitive):
    """Inserts axes of size 1 at these positions of the result."""

    axes: tuple[int, ...]
    usage = Usage("rearrange")
    traits = Trait.LAYOUT | Trait.KEEPS_ORDER

    def infer(self, x: Type) -> Type:
        result = x.with_shape(*[1] * (x.rank + len(self.axes)))
        new, old = {result.axis(axis) for axis in self.axes}, iter(x.shape)
        dims = tuple(1 if axis in new else next(old) for axis in range(result.rank))
        return Type(x.dtype, dims, x.values if len(dims) <= 1 else None)

    def run(self, x: Tensor) -> Tensor:
        rank = x.ndim + len(self.axes)
        for axis in sorted(axis % rank for axis in self.axes):
            x = x.unsqueeze(axis)
        return x

    def vjp(self, grad: Value, _: Value, x: Value) -> tuple[Value]:
        return (reshape(grad, x.type.sizes),)

    def reference(self, x: Array) -> Array:
        return np.expand_dims(x, self.axes)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls((-1, 1)), distinct(2, 3))
        yield Sample(cls((0,)), 5)
        yield Sample(cls((3,)), distinct(2, 3), rejected="no axis 3")


class Transpose(Primitive):
    permutation: tuple[int, ...]
    usage = Usage("rearrange")
    traits = Trait.LAYOUT

    def infer(self, x: Type) -> Type:
        dims = x.dims if x.dims is not None else (None,) * len(self.permutation)
        if sorted(self.permutation) != list(range(len(dims))):
            raise ShapeError(f"{self.permutation} is not an order of {len(dims)} axes")
        return x.with_shape(*(dims[axis] for axis in self.permutation))

    def run(self, x: Tensor) -> Tensor:
        return x.permute(self.permutation)

    def vjp(self, grad: Value, *_: Value) -> tuple[Value]:
        return (transpose(grad, np.argsort(self.permutation).tolist()),)

    def reference(self, x: Array) -> Array:
        return x.transpose(self.permutation)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls((2, 0, 1)), distinct(2, 3, 5))
        yield Sample(cls((1, 0)), distinct(2, 3, 5), rejected="not an order of 3 axes")


class Expand(Primitive):
    """Broadcasts a tensor against a shape."""

    integer_inputs = (1,)
    usage = Usage("rearrange")
    traits = Trait.LAYOUT

    def infer(self, x: Type, shape: Type) -> Type:
        check_sizes(shape.elements)
        dims = broadcast(x.shape, shape.elements)
        count = product(dims)
        small = len(dims) <= 1 and isinstance(count, int) and count <= MAX_TRACKED_VALUES
        return Type(x.dtype, dims, x.values if small and count == product(x.shape) else None)

    def run(self, x: Tensor, shape: list[int]) -> Tensor:
        return x.expand(np.broadcast_shapes(tuple(x.shape), shape))

    def vjp(self, grad: Value, *_: Value) -> tuple[Value, None]:
        return grad, None

    def reference(self, x: Array, shape: Array) -> Array:
        return x * np.ones(shape, x.dtype)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), distinct(3, 1), [2, 1, 5])
        yield Sample(cls(), distinct(3, 2), [3, 5], rejected="do not broadcast")


Sizes = Sequence[int | Value]
"""A shape of which some sizes are known only when the graph runs."""

shape_of = ShapeOf()


def size(x: Value, axis: int) -> int | Value:
    """The size of one axis: a number if it is known by now."""
    known = x.type.dims and x.shape[axis]
    return known if isinstance(known, int) else gather(shape_of(x), axis, axis=0)


def sizes(x: Value) -> list[int | Value]:
    """Each axis's size: a number where it is known, and otherwise a value."""
    return [size(x, axis) for axis in range(x.rank)]


def pack(dims: Sizes, beside: Value) -> Value:
    """Sizes as one integer vector, in the graph of `beside`."""
    graph = beside.graph.active
    if not any(isinstance(dim, Value) for dim in dims):
        return graph.constant(dims, "int64")
    parts = [
        unsqueeze(d, 0) if isinstance(d, Value) else graph.constant([d], "int64") for d in dims
    ]
    return concat(parts, axis=0)


def unpack(vector: Value) -> list[int | Value]:
    """The inverse of `pack`: a number for each element that is known, and otherwise a value."""
    elements = enumerate(vector.type.elements)
    return [n if isinstance(n, int) else gather(cast(vector, "int64"), i, 0) for i, n in elements]


def reshape(x: Value, shape: Sizes) -> Value:
    """x in another shape, row-major. One size may be -1."""
    return Reshape()(x, pack(shape, x))


def flatten(x: Value) -> Value:
    """[batch, everything else]."""
    rest = product(x.shape[1:])
    return reshape(x, [size(x, 0), rest if isinstance(rest, int) else -1])


def expand(x: Value, shape: Sizes) -> Value:
    """x, broadcast against a shape."""
    return Expand()(x, pack(shape, x))


def full(shape: Sizes, fill: float, like: Value) -> Value:
    """A constant tensor with the element type of `like`."""
    return expand(like.graph.active.constant(fill, like.dtype), shape)


def unsqueeze(x: Value, *axes: int) -> Value:
    """x with new axes of size 1."""
    return Unsqueeze(axes)(x) if axes else x


def squeeze(x: Value, *axes: int) -> Value:
    dropped = {x.type.axis(axis) for axis in axes}
    if wide := [axis for axis in dropped if clash(x.shape[axis], 1)]:
        raise ShapeError(f"axis {wide[0]} has the size {x.shape[wide[0]]}, not 1")
    return reshape(x, [size(x, axis) for axis in range(x.rank) if axis not in dropped])


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([unsqueeze(part, axis) for part in parts], axis)


def transpose(x: Value, permutation: Sequence[int]) -> Value:
    """x with its axes in the order of `permutation`."""
    return Transpose(tuple(permutation))(x)


def move_axis(x: Value, source: int, destination: int) -> Value:
    """NumPy's `moveaxis`, for one axis."""
    source, destination = x.type.axis(source), x.type.axis(destination)
    order = [axis for axis in range(x.rank) if axis != source]
    order.insert(destination, source)
    return x if source == destination else transpose(x, order)


def per_channel(vector: Value, like: Value) -> Value:
    """A vector shaped to broadcast along axis 1 of `like`."""
    return unsqueeze(vector, *range(1, like.rank - 1))
