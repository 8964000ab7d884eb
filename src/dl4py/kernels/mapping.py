"""A formula over each element of some flat vectors, in one pass and in place."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from torch import Tensor

from dl4py.kernels import machine
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.language import Int, Pointer, Vec, lanes, least
from dl4py.kernels.tiles import ceil_div

Formula: TypeAlias = Callable[..., tuple[Any, ...]]
"""From the vectors and then some numbers to the new vectors, by operators that a Tensor and a
`Vec` both have."""

_TASK_FLOATS = 16 * 1024


@Kernel
def _map(
    task: Int, vectors: Sequence[Pointer], numbers: Sequence[Vec], length: int, *, formula: Formula
) -> None:
    start = task * _TASK_FLOATS
    for at in lanes(least(length - start, _TASK_FLOATS)):
        results = formula(*(at.load(vector + start) for vector in vectors), *numbers)
        for vector, result in zip(vectors, results, strict=True):
            at.store(vector + start, result)


def rewrite(formula: Formula, vectors: tuple[Tensor, ...], numbers: tuple[float, ...]) -> None:
    first = vectors[0]
    if first.is_cpu and first.element_size() == 4 and machine.is_supported():
        tasks, numbers = ceil_div(len(first), _TASK_FLOATS), tuple(map(float, numbers))
        _map(tasks, vectors, numbers, len(first), formula=formula)
    else:
        for vector, result in zip(vectors, formula(*vectors, *numbers), strict=True):
            vector.copy_(result)
