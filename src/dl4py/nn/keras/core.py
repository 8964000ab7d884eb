"""Keras's dense and encoding layers that DL4J has no equal for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dl4py import ops
from dl4py.graph import Value
from dl4py.nn.activations import activate
from dl4py.nn.initializers import Fans
from dl4py.nn.layer import Layer, WeightedLayer
from dl4py.nn.layers.dense import AffineLayer
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal
from dl4py.ops.einsum import einsum
from dl4py.ops.elementwise import floor_mod
from dl4py.ops.lookup import AsIndices
from dl4py.ops.ranges import arange
from dl4py.ops.scattering import scatter_elements


@dataclass(frozen=True, kw_only=True)
class EinsumDense(WeightedLayer):
    """activation(einsum(equation, x, W) + b) on the array as it lies. b broadcasts from the end."""

    equation: str
    kernel_shape: Sequence[int]
    bias_shape: Sequence[int] | None = None

    infers_n_in = False
    is_element_wise = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        *rest, last = shape = tuple(self.kernel_shape)
        w = scope.weight("W", shape, Fans(math.prod(rest), last))
        z = einsum(self.equation, x.to_array(), w)
        if self.bias_shape:
            z += scope.parameter("b", tuple(self.bias_shape), self.bias_init or 0.0, "bias")
        y = Signal.from_array(z, True)
        y = y.like(activate(self.activation, y.value))
        if x.mask and y.rank == 3:
            return replace(x, value=y.value, channels_last=True)
        return Signal.from_array(y.to_array(), None)


@dataclass(frozen=True, kw_only=True)
class TernaryDense(AffineLayer):
    """Computes with the signs of those weights that exceed a threshold, and trains W as if not."""

    threshold: float | None = None
    """None is half the weights' mean size, and scales the matmul by that mean."""
    data_format: str | None = None

    input_rank = None  # type: ignore[assignment]

    def weight_and_bias(self, scope: Scope, n_in: int) -> tuple[Value, Value | None]:
        w, b = super().weight_and_bias(scope, n_in)
        mean = ops.reduce("mean", ops.absolute(w))
        least = mean / 2 if self.threshold is None else self.threshold
        signs = ops.with_gradient_of(
            ops.where(ops.greater(ops.absolute(w), least), ops.sign(w), 0), w
        )
        return signs * mean if self.threshold is None else signs, b

    def build(self, scope: Scope, x: Signal) -> Signal:
        return x.like(activate(self.activation, self.affine(scope, x).value))


@dataclass(frozen=True, kw_only=True)
class Unembedding(WeightedLayer):
    """The dot product of the features with each row of an embedding's table W."""

    n_out: int
    cap: float | None = None
    """The logits approach it by a tanh."""
    data_format: str | None = None

    def build(self, scope: Scope, x: Signal) -> Signal:
        table = scope.weight("W", (self.n_out, x.size), Fans(1, x.size), order="F")
        z = ops.linear(ops.move_axis(x.value, 1, -1), ops.transpose(table, (1, 0)))
        return x.like(ops.move_axis(ops.tanh(z / self.cap) * self.cap if self.cap else z, -1, 1))


@dataclass(frozen=True, kw_only=True)
class AutoContrast(Layer):
    """Stretches each channel of each image from `low` to `high`, unless it is of one value."""

    low: float
    high: float
    data_format: str | None = None

    input_rank = 4
    keeps_size = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        least, most = (ops.reduce(k, x.value, x.space_axes, keep_dims=True) for k in ("min", "max"))
        is_flat = ops.equal(least, most)
        shares = (x.value - least) / ops.where(is_flat, 1, most - least)
        return x.like(ops.where(is_flat, x.value, self.low + shares * (self.high - self.low)))


@dataclass(frozen=True, kw_only=True)
class Encoding(Layer):
    """Turns indices, or the bins that numbers fall in, into indicators along a new last axis."""

    count: int
    mode: str
    """ "one_hot"; "multi_hot" and "count", which take rows; or "int", for the indices alone."""
    boundaries: Sequence[float] | None = None
    """Ascending. Each belongs to the bin above it."""
    vocabulary: Sequence[int] | None = None
    """These get the last indices, and all other whole numbers share the rest by their remainder."""

    takes_integers = True
    is_element_wise = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        array = x.to_array()
        if self.vocabulary is not None:
            array = self._looked_up(scope, ops.cast(array, "int64"), np.array(self.vocabulary, int))
        array = ops.cast(array, scope.dtype)
        if self.boundaries is not None:
            edges = scope.graph.constant(np.array(self.boundaries, float), array.dtype)
            is_below = ops.less(ops.unsqueeze(array, array.rank), edges)
            array = ops.reduce("sum", ops.cast(ops.logical_not(is_below), array.dtype), [-1])
        if self.mode == "int":
            return Signal.from_array(array, None)
        indices = AsIndices(self.count)(array)
        if self.mode == "one_hot":
            column = indices if array.shape[-1] == 1 else ops.unsqueeze(indices, array.rank)
            hits = ops.equal(column, arange(self.count, array))
            return Signal.from_array(ops.cast(hits, array.dtype), None)
        zeros = ops.full([ops.size(array, 0), self.count], 0, like=array)
        ones = ops.full(ops.sizes(array), 1, like=array)
        counts = scatter_elements(zeros, indices, ones, 1, "add")
        return Signal(counts if self.mode == "count" else ops.minimum(counts, 1))

    def _looked_up(self, scope: Scope, numbers: Value, known: NDArray[np.int64]) -> Value:
        shared, order = self.count - len(known), np.argsort(known)
        ascending, indices = (
            scope.graph.constant(x, "int64") for x in (known[order], order + shared)
        )
        places = ops.full(ops.sizes(numbers), 0, like=numbers)
        for bit in reversed(range(len(known).bit_length())):  # a binary search
            further = ops.minimum(places + 2**bit, len(known) - 1)
            is_reached = ops.less_equal(ops.gather(ascending, further, axis=0), numbers)
            places = ops.where(is_reached, further, places)
        is_known = ops.equal(ops.gather(ascending, places, axis=0), numbers)
        return ops.where(is_known, ops.gather(indices, places, axis=0), floor_mod(numbers, shared))
