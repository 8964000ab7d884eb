"""Indices that arrive as a network's input, and so as floats."""

import torch
from torch import Tensor

from dl4py.errors import DataError
from dl4py.graph import Trait, Type, Value
from dl4py.ops.elementwise import cast, equal, logical_and
from dl4py.ops.record import Array, Composite, Sample, Samples
from dl4py.ops.requiring import is_below, require


class AsIndices(Composite):
    """Its input as int64, refusing all but whole numbers from 0 to `count` - 1."""

    count: int

    traits = Trait.ROWWISE

    def infer(self, x: Type) -> Type:
        return Type("int64", x.dims)

    def run(self, x: Tensor) -> Tensor:
        indices = x.long()
        if (bad := (indices != x) | (indices < 0) | (indices >= self.count)).any():
            position = torch.nonzero(bad)[0].tolist()
            raise DataError(
                f"expected whole indices from 0 to {self.count - 1}, found "
                f"{x[tuple(position)].item():.10g} at {position}. Give unknown items and padding "
                "an index of their own"
            )
        return indices

    def decompose(self, x: Value) -> Value:
        indices = cast(x, "int64")
        fits = logical_and(equal(cast(indices, x.dtype), x), is_below(indices, self.count))
        return require(indices, fits, f"expected whole indices from 0 to {self.count - 1}")

    def reference(self, x: Array) -> Array:
        return x.astype("int64")

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(5), [[4.0, 0, 2], [1, 1, 3]], constant=(0,))
