"""A formula's operands as a loop nest, whose axes are reordered and merged until a kernel fits."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dl4py.kernels.buffer import Buffer

Operand = Buffer | float


class Nest(NamedTuple):
    """Every buffer has its `shape`, with the stride 0 along any axis of size 1."""

    shape: tuple[int, ...]
    inputs: Sequence[Operand]
    outputs: Sequence[Buffer]
    sums: Sequence[Buffer]

    @classmethod
    def of(
        cls,
        shape: Sequence[int],
        inputs: Sequence[Operand],
        outputs: Sequence[Buffer],
        sums: Sequence[Buffer],
    ) -> "Nest":
        return cls(tuple(shape), inputs, outputs, sums).map(lambda x: spread(x, shape))

    @property
    def buffers(self) -> list[Buffer]:
        return [x for x in (*self.inputs, *self.outputs, *self.sums) if isinstance(x, Buffer)]

    def map(self, function: Callable[[Buffer], Buffer]) -> "Nest":
        inputs = [function(x) if isinstance(x, Buffer) else x for x in self.inputs]
        outputs, sums = [*map(function, self.outputs)], [*map(function, self.sums)]
        return Nest([*outputs, *sums][0].shape, inputs, outputs, sums)

    def runs(self, axes: Sequence[int]) -> list[list[int]]:
        return runs_of(self.buffers, axes)

    def over(self, runs: Sequence[Sequence[int]]) -> "Nest":
        """With one axis for each run of its axes. An empty run gives an axis of size 1."""
        shape = [math.prod(self.shape[axis] for axis in run) for run in runs]
        return self.map(
            lambda x: x.as_strided(shape, [x.strides[run[-1]] if run else 0 for run in runs])
        )


def runs_of(buffers: Sequence[Buffer], axes: Sequence[int]) -> list[list[int]]:
    """These axes in their order, cut wherever one of the buffers cannot step on evenly."""
    runs: list[list[int]] = []
    for axis in axes:
        if runs and all(
            x.strides[runs[-1][-1]] == x.strides[axis] * x.shape[axis] for x in buffers
        ):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def spread(x: Buffer, shape: Sequence[int]) -> Buffer:
    x = x.expand(*shape)
    return x.as_strided(shape, [step * (n > 1) for n, step in zip(shape, x.strides, strict=True)])


def compact(x: Buffer) -> Buffer:
    """Without the repeats of a broadcast."""
    sizes = [n if step else 1 for n, step in zip(x.shape, x.strides, strict=True)]
    return x.as_strided(sizes, x.strides)


def order_of(operands: Sequence[Operand], shape: Sequence[int]) -> tuple[int, ...]:
    """The memory order of the first operand that is not broadcast, or else row-major."""
    tensors = (x.expand(*shape) for x in operands if isinstance(x, Buffer))
    whole = next((x for x in tensors if compact(x).shape == x.shape), None)
    return whole.order if whole else tuple(range(len(shape)))
