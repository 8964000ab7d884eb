"""The same bytes as another element type."""

import numpy as np
import torch
from torch import Tensor

from dl4py.errors import ShapeError
from dl4py.graph import Type
from dl4py.graph.types import clash
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct


def _width(dtype: str) -> int:
    return int(vars(torch)[dtype].itemsize)  # getattr would import a submodule that a file names


class Bitcast(Primitive):
    """A narrower type adds a last axis, and a wider one uses the last axis up."""

    dtype: str

    def infer(self, x: Type) -> Type:
        old, new = _width(x.dtype), _width(self.dtype)
        if old >= new:
            return Type(self.dtype, x.shape if old == new else (*x.shape, old // new))
        if not x.rank or clash(x.shape[-1], new // old):
            raise ShapeError(f"expected a last axis of {new // old} for {self.dtype}, found {x}")
        return Type(self.dtype, x.shape[:-1])

    def infer_unranked(self, *types: Type) -> Type:
        return Type(self.dtype, None)

    def run(self, x: Tensor) -> Tensor:
        result = self.infer(Type(str(x.dtype).removeprefix("torch."), tuple(x.shape)))
        # A fresh vector, since a view needs an aligned start and a stride of 1.
        flat = x.detach().reshape(-1).clone(memory_format=torch.contiguous_format)
        return flat.view(getattr(torch, self.dtype)).reshape(result.sizes)

    def reference(self, x: Array) -> Array:
        return np.frombuffer(x.tobytes(), self.dtype).reshape(self.infer(Type.of(x)).sizes)

    @classmethod
    def samples(cls) -> Samples:
        x = distinct(3, 2).astype("float32")
        yield from (Sample(cls(dtype), x) for dtype in ("uint8", "int32", "int64"))
        yield Sample(cls("int64"), x.T, rejected="a last axis of 2")
