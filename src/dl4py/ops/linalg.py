"""Matrix products."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dl4py.errors import ShapeError
from dl4py.graph import Trait, Type, Value
from dl4py.graph.types import broadcast, same_dtype, unify
from dl4py.graph.usage import BILINEAR, LINEAR, Usage
from dl4py.ops.record import Array, Composite, Primitive, Sample, Samples, distinct


class MatMul(Primitive):
    """NumPy's `matmul`."""

    usage = Usage("matmul", BILINEAR)
    traits = Trait.CAPTURABLE | Trait.MATMUL | Trait.ROWWISE

    def infer(self, a: Type, b: Type) -> Type:
        if not a.rank or not b.rank:
            raise ShapeError("a scalar is not a matrix")
        if a.dtype == "bool":
            raise ShapeError("expected numbers, found bool. Cast first")
        unify(a.shape[-1], b.shape[-min(b.rank, 2)], "the inner sizes")
        rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
        return Type(same_dtype(a, b), broadcast(a.shape[:-2], b.shape[:-2]) + rows + columns)

    def run(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b

    def reference(self, a: Array, b: Array) -> Any:
        return a @ b

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), distinct(2, 1, 3, 4), distinct(5, 4, 6))
        yield Sample(cls(), distinct(4), distinct(2, 4, 3))
        yield Sample(cls(), distinct(3, 4), distinct(4))
        yield Sample(cls(), distinct(3, 4), distinct(3, 4), rejected="inner sizes differ: 4 and 3")


class Linear(Composite):
    """x·W + b over the last axis, for W [in, out]."""

    usage = Usage(roles=LINEAR, channels=-1)
    traits = Trait.CAPTURABLE | Trait.MATMUL | Trait.ROWWISE

    def infer(self, x: Type, w: Type, b: Type | None) -> Type:
        same_dtype(x, w, b)
        unify(w.shape[1], b.shape[0] if b else None, "the sizes of output and bias")
        return MatMul().infer(x, w)

    def run(self, x: Tensor, w: Tensor, b: Tensor | None) -> Tensor:
        return torch.addmm(b, x, w) if b is not None and x.ndim == 2 else F.linear(x, w.T, b)

    def decompose(self, x: Value, w: Value, b: Value | None) -> Value:
        return x @ w + b if b else x @ w

    def reference(self, x: Array, w: Array, b: Array | None) -> Any:
        return x @ w + (0 if b is None else b)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), distinct(2, 3), distinct(3, 5), distinct(5))
        yield Sample(cls(), distinct(2, 4, 3), distinct(3, 5), distinct(5))
        yield Sample(cls(), distinct(2, 3), distinct(3, 5), None)
        yield Sample(cls(), distinct(2, 3), distinct(3, 5), distinct(3), rejected="bias differ")


def linear(x: Value, w: Value, b: Value | None = None) -> Value:
    """x·w + b over the last axis, for w [in, out]."""
    return Linear()(x, w, b)
