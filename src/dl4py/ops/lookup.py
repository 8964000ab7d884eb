"""Indices that arrive as a network's input, and so as floats."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dl4py.errors import DataError
from dl4py.graph import Trait, Type
from dl4py.ops.record import Array, Primitive, Sample, Samples


@dataclass(frozen=True)
class AsIndices(Primitive):
    """Its input as int64, refusing all but whole numbers from 0 to `count` - 1."""

    count: int

    traits = Trait.ROWWISE

    def infer(self, x: Type) -> Type:
        return Type("int64", x.dims)

    def infer_unranked(self, *types: Type) -> tuple[Type, ...]:
        return (self.infer(*types),)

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

    def reference(self, x: Array) -> Array:
        return x.astype("int64")

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(5), [[4.0, 0, 2], [1, 1, 3]], constant=(0,))
