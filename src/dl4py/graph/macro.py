"""Ops that a function of other ops defines, and what such a function may ask of its inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dl4py.errors import ShapeError
from dl4py.graph.core import Constant, Graph, Op, Placeholder, Value
from dl4py.graph.types import Type, UnknownRank


class NotKnownYet(UnknownRank):
    """A macro asked for the elements of `value`, which only the data will tell."""

    def __init__(self, value: Value) -> None:
        self.value = value


class Macro(Op):
    """Stays one node in a model's graph, and is expanded once enough is known of its inputs.

    That is when a plan is made or, at the latest, when the data arrives. So `expand` may ask for
    any rank, size or constant, and an unknown still never blocks a run.
    """

    def expand(self, *inputs: Any) -> tuple[Value, ...]:
        raise NotImplementedError

    def infer_from(self, inputs: Sequence[Value | None]) -> tuple[Type, ...]:
        scratch = Graph()
        try:
            outputs = self.expand(*(x and stand_in(x, scratch) for x in inputs))
        except ShapeError as error:
            raise error.__cause__ or error from None  # without the inner op, which nobody wrote
        return tuple(value.type for value in outputs)


def stand_in(x: Value, graph: Graph) -> Value:
    op = x.producer.op
    return graph.apply(op if isinstance(op, Constant) else Placeholder(x.type))[0]


def known(x: Value) -> NDArray[Any]:
    """The elements of a macro's input. No gradient flows through them."""
    if isinstance(constant := x.producer.op, Constant):
        return constant.array
    if x.type.values is not None and all(isinstance(value, int) for value in x.type.values):
        return np.array(x.type.values, x.dtype).reshape(x.type.sizes)
    raise NotKnownYet(x)


def known_size(x: Value, axis: int) -> int:
    """The size of one axis of a value in a macro."""
    if not isinstance(size := x.shape[x.type.axis(axis)], int):
        raise UnknownRank
    return size


def known_shape(x: Value) -> tuple[int, ...]:
    return tuple(known_size(x, axis) for axis in range(x.rank))
