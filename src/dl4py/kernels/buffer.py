"""Tensors as the compiler sees them: shapes and strides over memory that has no address yet."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Protocol, TypeAlias

from torch import Tensor

Sizes: TypeAlias = tuple[int, ...]

ITEM_BYTES = {"bool": 1, "int32": 4, "int64": 8, "float32": 4}
"""The element types that kernels can read."""


class Source(Protocol):
    """What fills a storage, if no step of the program does."""

    @property
    def key(self) -> Hashable:
        """Equal keys mean equal contents. None if they change from run to run."""


@dataclass(eq=False, slots=True)
class Storage:
    """Without a source it lies in the arena, from the first step that names it to the last."""

    size: int
    """In bytes."""
    source: Source | None = None


@dataclass(frozen=True, eq=False)
class Held:
    """A tensor that outlives every run: a variable or a constant."""

    tensor: Tensor
    key: Hashable = None
    is_variable: bool = False


@dataclass(frozen=True)
class Argument:
    """The tensor that each run is given at this position."""

    position: int
    key = None


def strides_for(shape: Sequence[int], order: Sequence[int] | None = None) -> Sizes:
    """Without gaps. `order` lists the axes from the outermost in memory to the innermost."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def last(axis: int, rank: int) -> Sizes:
    """The order that is row-major but for one axis, as channels-last is for axis 1."""
    return *(n for n in range(rank) if n != axis % rank), axis % rank


def empty(*shape: int, order: Sequence[int] | None = None, dtype: str = "float32") -> Buffer:
    storage = Storage(math.prod(shape) * ITEM_BYTES[dtype])
    return Buffer(storage, dtype, shape, strides_for(shape, order))


def empty_strided(shape: Sizes, strides: Sizes, dtype: str = "float32") -> Buffer:
    extent = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    return Buffer(Storage(extent * ITEM_BYTES[dtype]), dtype, shape, strides)


def empty_like(x: Buffer) -> Buffer:
    return empty(*x.shape, order=x.order, dtype=x.dtype)


@dataclass(eq=False, slots=True)
class Buffer:
    """Never empty. Its methods give views, like PyTorch's of these names, and launch nothing."""

    storage: Storage
    dtype: str
    shape: Sizes
    strides: Sizes
    offset: int = 0
    """In elements, like the strides."""

    @staticmethod
    def like(tensor: Tensor, source: Source) -> Buffer:
        dtype = str(tensor.dtype).removeprefix("torch.")
        x = empty_strided(tuple(tensor.shape), tensor.stride(), dtype)
        x.storage.source = source
        return x

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Sizes:
        """The axes from the outermost in memory to the innermost. Broadcast ones come first."""
        steps = [
            abs(stride) if stride and n > 1 else math.inf
            for n, stride in zip(self.shape, self.strides, strict=True)
        ]
        return tuple(sorted(range(self.ndim), key=steps.__getitem__, reverse=True))

    @property
    def key(self) -> Hashable:
        """What tells its contents from all others, if they are the same in every run."""
        contents = source.key if (source := self.storage.source) else None
        return contents and (contents, self.dtype, self.shape, self.strides, self.offset)

    def has_strides(self, strides: Sequence[int]) -> bool:
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, strides, strict=True)
        )

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        return self.has_strides(strides_for(self.shape, order))

    def as_strided(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> Buffer:
        return Buffer(self.storage, self.dtype, tuple(shape), tuple(strides), self.offset + skip)

    def permute(self, *axes: int) -> Buffer:
        return self.as_strided([self.shape[n] for n in axes], [self.strides[n] for n in axes])

    def transpose(self, a: int = -2, b: int = -1) -> Buffer:
        axes = list(range(self.ndim))
        axes[a], axes[b] = axes[b], axes[a]
        return self.permute(*axes)

    def expand(self, *shape: int) -> Buffer:
        if shape == self.shape:
            return self
        own = (0 if n == 1 else step for n, step in zip(self.shape, self.strides, strict=True))
        return self.as_strided(shape, (*[0] * (len(shape) - self.ndim), *own))

    def viewed(self, *shape: int) -> Buffer | None:
        """The same elements in row-major order, if strides can reach them so."""
        runs: list[list[int]] = []  # the size and the stride of each run of axes that merge
        for n, stride in zip(self.shape, self.strides, strict=True):
            if runs and n > 1 and runs[-1][1] == n * stride:
                runs[-1] = [runs[-1][0] * n, stride]
            elif n > 1:
                runs.append([n, stride])
        strides = []
        for n in reversed(shape):
            left, stride = runs.pop() if runs else (1, 1)
            if left % n:
                return None
            strides.append(stride)
            if left > n:
                runs.append([left // n, stride * n])
        return None if runs else self.as_strided(shape, strides[::-1])

    def view(self, *shape: int) -> Buffer:
        result = self.viewed(*shape)
        assert result, f"strides {self.strides} over {self.shape} cannot be seen as {shape}"
        return result

    def __getitem__(
        self, index: int | slice | tuple[int | slice | EllipsisType | None, ...] | None
    ) -> Buffer:
        parts = index if isinstance(index, tuple) else (index,)
        if ... not in parts:
            parts = *parts, ...
        named = sum(part is not None and part is not ... for part in parts)
        axes, skip = iter(zip(self.shape, self.strides, strict=True)), 0
        kept: list[tuple[int, int]] = []
        for part in parts:
            if part is None or part is ...:
                kept += [(1, 1)] if part is None else [next(axes) for _ in range(self.ndim - named)]
                continue
            n, stride = next(axes)
            picked = range(n)[part]
            if isinstance(picked, range):
                kept.append((len(picked), stride * picked.step if len(picked) > 1 else stride))
            skip += stride * (picked.start if isinstance(picked, range) else picked)
        return self.as_strided([n for n, _ in kept], [stride for _, stride in kept], skip)
