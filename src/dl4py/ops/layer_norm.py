"""Normalisation of each example by its own mean and variance."""

from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from dl4py.errors import ShapeError
from dl4py.graph import Trait, Type, Value
from dl4py.graph.types import format_shape, same_dtype
from dl4py.graph.usage import NORM, Usage
from dl4py.ops.elementwise import rsqrt
from dl4py.ops.record import Array, Composite, Sample, Samples, distinct
from dl4py.ops.reduction import reduce


class LayerNorm(Composite):
    """gamma·(x − mean)/√(variance + eps) + beta, over the axes from `axis` to the last.

    gamma and beta, where given, have the shape of those axes.
    """

    eps: float
    axis: int = -1
    usage = Usage(roles=NORM, channels=-1)
    traits = Trait.CAPTURABLE

    def infer(self, x: Type, gamma: Type | None, beta: Type | None) -> Type:
        if "float" not in same_dtype(x, gamma, beta):
            raise ShapeError(f"expected floats, found {x.dtype}. Cast first")
        dims = x.shape[x.axis(self.axis) :]
        if not all(given.admits(dims) for given in (gamma, beta) if given):
            raise ShapeError(f"expected a scale and a shift of shape {format_shape(dims)}")
        return x

    def keeps_apart(self, position: int, axis: int, *inputs: Any) -> bool:
        return position == 0 and axis < inputs[0].axis(self.axis)

    def run(self, x: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
        return F.layer_norm(x, x.shape[self.axis :], gamma, beta, self.eps)

    def vjp(
        self, grad: Value, _: Value, x: Value, gamma: Value | None, __: Value | None
    ) -> tuple[Value, ...]:
        """The statistics are computed again, while the row is in the cache anyway."""
        mean, scale = self.statistics(x)
        normalized, pulled = (x - mean) * scale, grad * gamma if gamma else grad
        axes = range(x.type.axis(self.axis), x.rank)
        shift, tilt = (
            reduce("mean", z, axes, keep_dims=True) for z in (pulled, pulled * normalized)
        )
        return (pulled - shift - normalized * tilt) * scale, grad * normalized, grad

    def statistics(self, x: Value) -> tuple[Value, Value]:
        """The mean and 1/√(variance + eps), with the rank of `x`."""
        axes = range(x.type.axis(self.axis), x.rank)
        mean = reduce("mean", x, axes, keep_dims=True)
        return mean, rsqrt(reduce("mean", (x - mean) ** 2, axes, keep_dims=True) + self.eps)

    def decompose(self, x: Value, gamma: Value | None, beta: Value | None) -> Value:
        mean, scale = self.statistics(x)
        y = (x - mean) * (scale * gamma if gamma else scale)
        return y + beta if beta else y

    def reference(self, x: Array, gamma: Array | None, beta: Array | None) -> Any:
        axes = tuple(range(x.ndim)[self.axis :])
        y = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + self.eps)
        return y * (1 if gamma is None else gamma) + (0 if beta is None else beta)

    @classmethod
    def samples(cls) -> Samples:
        x = distinct(2, 3, 5)
        yield Sample(cls(1e-3), x, distinct(5), distinct(5) + 1)
        yield Sample(cls(1e-3, axis=1), x, distinct(3, 5), None)
        yield Sample(cls(1e-3, axis=0), x, None, None)
        yield Sample(cls(1e-3), x, distinct(3), None, rejected="shift of shape [5]")
