"""What an op's record holds besides its types and its kernel: samples and a decomposition.

tests/ops/test_records.py runs every sample against the record's NumPy or SciPy `reference`,
compares inferred with actual types, and checks gradients and decompositions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from dl4py.graph import Op, Type, Value

Array: TypeAlias = NDArray[Any]


class Sample:
    """An op with inputs to test it on. Give every axis another size, so that no swap can pass."""

    def __init__(
        self, op: "Primitive", *inputs: Any, constant: tuple[int, ...] = (), rejected: str = ""
    ) -> None:
        self.op = op
        self.inputs = tuple(None if x is None else np.asarray(x) for x in inputs)
        self.constant = constant
        """Positions of the float inputs that have no derivative."""
        self.rejected = rejected
        """Part of the message of the ShapeError that these inputs must raise."""


Samples: TypeAlias = Iterator[Sample]


@dataclass_transform(frozen_default=True)
class Primitive(Op):
    """An op with a kernel of its own. A subclass is a frozen dataclass of its attributes."""

    data_decides_sizes: ClassVar[bool] = False
    """The sizes of its outputs cannot be inferred from those of its inputs."""
    gives: ClassVar[tuple[str | int, ...]] = (0,)
    """Each output's dtype where a rank is unknown: a name, or the position of an input with it."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(frozen=True)(cls)

    @property
    def has_true_gradient(self) -> bool:
        """False where the gradient is, on purpose, not the derivative of the output."""
        return True

    def infer_unranked(self, *types: Any) -> Type | tuple[Type, ...]:
        return tuple(Type(x if isinstance(x, str) else types[x].dtype, None) for x in self.gives)

    def reference(self, *args: Any, **kwargs: Any) -> Any:
        """The outputs for these NumPy arrays, computed without torch."""
        raise NotImplementedError

    @classmethod
    def samples(cls) -> Samples:
        return iter(())


class Composite(Primitive):
    """An op that other ops can express. It stays one node for a fast kernel and a native export."""

    def decompose(self, *args: Any, **kwargs: Any) -> Value | tuple[Value, ...]:
        raise NotImplementedError

    def has_kernel(self, *types: Type | None) -> bool:
        """Whether `run` covers these inputs. Where it does not, the planner decomposes the op."""
        return True


def distinct(*shape: int, low: float = -2.0, high: float = 2.0) -> Array:
    """Seeded float64 values in (low, high): no ties, and none at the middle, where kinks are."""
    size = int(np.prod(shape))
    ranks = np.random.default_rng([size, *shape]).permutation(size)
    return np.asarray(low + (high - low) * (ranks + 0.37) / max(size, 1)).reshape(shape)
