"""A formula over each element of some flat vectors, in one pass and in place."""

from collections.abc import Callable
from typing import Any, TypeAlias

from torch import Tensor

Formula: TypeAlias = Callable[..., tuple[Any, ...]]
"""From the vectors and then some numbers to the new vectors, by operators that a Tensor and a
`Vec` both have."""


def rewrite(formula: Formula, vectors: tuple[Tensor, ...], numbers: tuple[float, ...]) -> None:
    for vector, result in zip(vectors, formula(*vectors, *numbers), strict=True):
        vector.copy_(result)
