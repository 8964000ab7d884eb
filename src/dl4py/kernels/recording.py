"""Records a function's launches once, and then repeats them with no Python in between.

At batch 1 a kernel takes some 50 µs, and getting it started would take a third as long again.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dl4py.kernels.compiling import LAUNCHES, Launch
from dl4py.kernels.machine import openmp
from dl4py.kernels.tiles import padded

ALLOCATORS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_ALIGNMENT = 64


def _span(x: Tensor) -> tuple[int, int]:
    storage = x.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


class _Observer(TorchFunctionMode):
    """Sees what is allocated, and whether PyTorch computes anything, which a replay would miss."""

    def __init__(self) -> None:
        self.allocations: list[tuple[int, int]] = []
        self.has_computed = False

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function.__name__ in ALLOCATORS:
            self.allocations.append(_span(result))
        elif isinstance(result, Tensor):
            is_view = isinstance(args[0], Tensor) and _span(result) == _span(args[0])
            self.has_computed |= not is_view or function.__name__.endswith("_")
        return result


def _merged(spans: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    (start, end), *rest = sorted(spans)
    for next_start, next_end in rest:
        if next_start >= end:
            yield start, end
            start = next_start
        end = max(end, next_end)
    yield start, end


class Recording:
    """Each replay gets one block for all that was allocated, laid out as the allocator did it."""

    def __init__(
        self,
        launches: Sequence[Launch],
        allocations: Sequence[tuple[int, int]],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
    ) -> None:
        places: list[tuple[int, int, int, int]] = []  # from, to, which base, and how far from it
        self._size = 0
        for start, end in _merged(allocations):
            places.append((start, end, 1, self._size - start))
            self._size += padded(end - start, _ALIGNMENT)
        places += [(*_span(x), base, -x.data_ptr()) for base, x in enumerate(inputs, 2)]
        places.sort()

        def locate(address: int) -> tuple[int, int]:
            start, end, base, shift = places[bisect_right(places, (address + 1,)) - 1]
            return (base, address + shift) if start <= address < end else (0, address)

        self._cells = np.frombuffer(b"".join(launch.cells for launch in launches), "int64").copy()
        self._bases = np.zeros(len(self._cells), "int64")
        self._calls, first = [], 0
        for launch in launches:
            for cell in (first + n for n in launch.pointers):
                self._bases[cell], self._cells[cell] = locate(int(self._cells[cell]))
            self._calls.append((launch.entry, 8 * first, launch.threads))
            first += len(launch.cells) // 8
        self._outputs = [(x.shape, x.stride(), locate(x.data_ptr())[1] // 4) for x in outputs]

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        block = inputs[0].new_empty(self._size // 4)
        bases = np.array([0, block.data_ptr(), *(x.data_ptr() for x in inputs)])
        cells = self._cells + bases[self._bases]
        address, (parallel, thread_number) = cells.ctypes.data, openmp()
        for entry, offset, threads in self._calls:
            entry(address + offset, threads, parallel, thread_number)
        # Copied, since a view would hold the whole block.
        return tuple(block.as_strided(*place).clone() for place in self._outputs)


def record(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]
) -> tuple[tuple[Tensor, ...], Recording | None]:
    """Its results, and a recording if kernels did all the work.

    That holds for float32 inputs of these shapes and strides, while whatever else the kernels
    read stays where it is.
    """
    token = LAUNCHES.set(launches := list[Launch]())
    try:
        with _Observer() as seen:
            outputs = tuple(function(*inputs))
    finally:
        LAUNCHES.reset(token)
    spans = sorted(map(_span, inputs))
    are_apart = all(a[1] <= b[0] for a, b in pairwise(spans))
    if seen.has_computed or not are_apart or any(_span(x) not in seen.allocations for x in outputs):
        return outputs, None
    return outputs, Recording(launches, seen.allocations, inputs, outputs)
