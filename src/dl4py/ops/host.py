"""Values that Python computes from a few integers while a graph runs, as for a schedule."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dl4py.graph import Type
from dl4py.ops.record import Array, Primitive, Sample, Samples


class HostCall(Primitive):
    """A pure function of the elements of an integer vector. It has no gradient."""

    function: Callable[..., ArrayLike]
    result: Type

    def infer(self, integers: Type) -> Type:
        return self.result

    def run(self, integers: Tensor) -> Tensor:
        values = np.asarray(self.function(*integers.tolist()), self.result.dtype)
        return torch.as_tensor(values, device=integers.device)

    def reference(self, integers: Array) -> Array:
        return np.asarray(self.function(*integers), self.result.dtype)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(max, Type("float32", ())), [3, 5])
        yield Sample(cls(np.eye, Type("float64", (2, 3))), [2, 3])
