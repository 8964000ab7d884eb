"""A sparse linear map along each axis of an image: average pooling, resizing, and their gradients.

For each line of the output, lines of the input are combined into one that stays in the cache. Its
pixels are then combined likewise.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from dl4py.kernels.buffer import Buffer, Held
from dl4py.kernels.compiling import Kernel
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.language import (
    Int,
    Pointer,
    Register,
    floats,
    grouped_lanes,
    least,
    loop,
    scratch,
)
from dl4py.kernels.loops import channels_last
from dl4py.kernels.tiles import ceil_div, tasks_for


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """In coordinate format. It takes an axis of `shape[1]` positions to one of `shape[0]`."""

    shape: tuple[int, int]
    rows: NDArray[Any]
    columns: NDArray[Any]
    values: NDArray[Any]

    @classmethod
    def identity(cls, size: int) -> "SparseMatrix":
        return cls((size, size), np.arange(size), np.arange(size), np.ones(size))

    def transposed(self) -> "SparseMatrix":
        return SparseMatrix(self.shape[::-1], self.columns, self.rows, self.values)


class _CompressedRows(NamedTuple):
    count: Any
    starts: Any
    offsets: Any
    """Each entry's column, times the stride of what the matrix is applied to."""
    values: Any

    @classmethod
    def of(cls, matrix: SparseMatrix, stride: int) -> "_CompressedRows":
        order = np.argsort(matrix.rows, kind="stable")
        starts = np.searchsorted(matrix.rows[order], np.arange(matrix.shape[0] + 1))
        arrays = starts, matrix.columns[order] * stride, matrix.values[order].astype("float32")
        held = (Held(torch.from_numpy(x), (matrix, stride, n)) for n, x in enumerate(arrays))
        return cls(matrix.shape[0], *(Buffer.like(x.tensor, x) for x in held))

    def combine(self, row: Int, source: Pointer, target: Pointer, channels: Int) -> None:
        start, stop = ((self.starts + row + n).index() for n in range(2))
        for group in grouped_lanes(channels):
            totals = {at: Register(floats(-0.0)) for at in group}
            for entry in loop(stop, start=start):
                pixel, weight = source + (self.offsets + entry).index(), self.values + entry
                for at, total in totals.items():
                    total.value += weight.broadcast() * at.stream(pixel)
            for at, total in totals.items():
                at.store(target, total.value)


@Kernel
def _resample(
    task: Int,
    x: Pointer,
    strides: tuple[Int, Int],
    down: _CompressedRows,
    across: _CompressedRows,
    epilogue: Epilogue,
    width: Int,
    channels: Int,
    lines: Int,
    share: Int,
) -> None:
    combined, result = scratch(width * channels), scratch(channels)
    for line in loop(least(task * share + share, lines), start=task * share):
        image, row = line.split(down.count)
        for column in loop(width):
            source = x + image * strides[0] + column * strides[1]
            down.combine(row, source, combined + column * channels, channels)
        for column in loop(across.count):
            across.combine(column, combined, result, channels)
            epilogue.finish(result, line * across.count + column, 0, channels)


def resample(x: Buffer, down: SparseMatrix, across: SparseMatrix, epilogue: Epilogue) -> None:
    batch, channels, _, width = x.shape
    x = x if x.strides[1] == 1 else channels_last(x)
    lines = batch * down.shape[0]
    share = ceil_div(lines, tasks_for(8 * lines * channels * max(across.shape)))
    matrices = _CompressedRows.of(down, x.strides[2]), _CompressedRows.of(across, channels)
    sizes = width, channels, lines, share
    _resample(
        ceil_div(lines, share), x, x.strides[::3], *matrices, epilogue.streamed(channels), *sizes
    )
