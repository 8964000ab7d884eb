"""Embeddings and other gathers. Indices are checked once, and become positions along one axis."""

import math
from typing import Any

import numpy as np

from dl4py.compiler.native import Native, is_dense_tensor
from dl4py.compiler.patterns.matmul import GemmWeightGradient
from dl4py.compiler.patterns.table import pattern
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Node, Type, Value
from dl4py.kernels import gather
from dl4py.kernels.buffer import Buffer, empty_like, strides_for
from dl4py.kernels.gather import Axis
from dl4py.kernels.loops import copy
from dl4py.ops.elementwise import Binary, Cast
from dl4py.ops.indexing import Gather
from dl4py.ops.lookup import AsIndices
from dl4py.ops.scattering import GatherElements, GatherND
from dl4py.ops.shape import Reshape, Transpose, reshape


class Positions(Native):
    """(a coordinate for each of the axes, what to add to each position or None) → positions."""

    axes: tuple[Axis, ...]
    shape: tuple[int, ...]

    def infer(self, indices: Type, starts: Type | None) -> Type:
        return Type("int64", self.shape)

    def lower(self, node: Node, indices: Buffer, starts: Buffer | None) -> Buffer:
        is_listed = indices.ndim > len(self.shape)
        return gather.positions(indices if is_listed else indices[..., None], self.axes, starts)


class Lookup(Native):
    """`Gather` at `Positions`."""

    axis: int

    def infer(self, table: Type, at: Type) -> Type:
        return Gather(self.axis).infer(table.without_values(), at)

    def vjp(self, grad: Value, _: Value, table: Value, at: Value) -> tuple[Value]:
        return (ScatterAdd(self.axis)(grad, at, table),)

    def lower(self, node: Node, table: Buffer, at: Buffer) -> Buffer:
        return gather.gather(table, self.axis, at)


class ScatterAdd(Native):
    """(rows, their positions, a table) → their sums, in the memory order of the table."""

    axis: int
    in_place: bool = False
    """They are added to the table, which nothing else reads. If not, to zeros."""

    def infer(self, picked: Type, at: Type, table: Type) -> Type:
        return table

    def lower(self, node: Node, picked: Buffer, at: Buffer, table: Buffer) -> Buffer:
        if not self.in_place:
            table = empty_like(table)
        elif table.storage.source or not table.is_dense(table.order):
            table = copy(table, empty_like(table))
        return gather.scatter_add(picked, self.axis, at, table, clears=not self.in_place)


def accumulated_in_place(node: Node, uses: Uses) -> Value | None:
    """After differentiation: a table that is read twice, as tied weights are, has one gradient."""

    def is_spent(x: Value) -> bool:
        op, inputs = x.producer.op, list[Any](x.producer.inputs)
        if isinstance(op, Transpose | Reshape):
            return len(uses[x]) == 1 and is_spent(inputs[0])
        return len(uses[x]) == 1 and isinstance(op, GemmWeightGradient | ScatterAdd)

    for a, b in (node.inputs, node.inputs[::-1]) if node.op == Binary("add") else ():
        match a, b:
            case Value(producer=Node(ScatterAdd(axis, False), [picked, at, _])), Value():
                if a.shape == b.shape and len(uses[a]) == 1 and is_spent(b):
                    return ScatterAdd(axis, in_place=True)(picked, at, b)
    return None


def _suits(node: Node) -> bool:
    return all(map(is_dense_tensor, (*node.inputs, *node.outputs)))


def _positions(indices: Value, sizes: Any, strides: Any, shape: Any, starts: Any = None) -> Value:
    match indices.producer:
        case Node(Cast("int64"), [Value(dtype="int32") as narrow]):
            indices = narrow
    axes = tuple(Axis(-n, n, stride) for n, stride in zip(sizes, strides, strict=True))
    starts = None if starts is None else indices.graph.constant(starts, "int64")
    return Positions(axes, shape)(indices, starts)


@pattern(AsIndices)
def checked_indices(node: Node, _: Uses) -> Value | None:
    match node:
        case Node(AsIndices(count), [Value() as x]) if _suits(node):
            return Positions((Axis(0, count),), x.type.sizes)(x, None)
    return None


@pattern(Gather)
def lookup(node: Node, _: Uses) -> Value | None:
    match node:
        case Node(Gather(axis), [Value() as x, Value() as indices]) if _suits(node):
            size, at = x.type.sizes[axis], indices
            if indices.producer.op != Positions((Axis(0, size),), indices.type.sizes):
                at = _positions(indices, [size], [1], indices.type.sizes)
            return Lookup(x.type.axis(axis))(x, at)
    return None


def _row_major_starts(shape: Any, strides: Any) -> Any:
    grid = np.indices(shape, sparse=True)
    return sum(map(np.multiply, grid, strides), np.zeros(shape, "int64"))


@pattern(GatherElements)
def lookup_of_elements(node: Node, _: Uses) -> Value | None:
    match node:
        case Node(GatherElements(axis), [Value() as x, Value() as indices]) if _suits(node):
            shape, strides = indices.type.sizes, [*strides_for(x.type.sizes)]
            stride, strides[axis] = strides[axis], 0
            starts = _row_major_starts(shape, strides)
            at = _positions(indices, [x.shape[axis]], [stride], shape, starts)
            return Lookup(0)(reshape(x, [-1]), at)
    return None


@pattern(GatherND)
def lookup_by_coordinates(node: Node, _: Uses) -> Value | None:
    match node:
        case Node(GatherND(batch), [Value() as x, Value() as indices]) if _suits(node):
            *shape, depth = indices.type.sizes
            sizes, row = x.type.sizes[: batch + depth], x.type.sizes[batch + depth :]
            strides = strides_for(sizes)
            starts = _row_major_starts(shape, strides[:batch]) if batch else None
            at = _positions(indices, sizes[batch:], strides[batch:], tuple(shape), starts)
            return Lookup(0)(reshape(x, [math.prod(sizes), *row]), at)
    return None
