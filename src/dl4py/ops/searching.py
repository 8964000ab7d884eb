"""Ops that find elements by their values: the largest, those that are not zero, the distinct."""

import heapq
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dl4py.errors import ShapeError
from dl4py.graph import Trait, Type, Value
from dl4py.graph.types import same_dtype
from dl4py.ops.elementwise import WITHOUT_KERNELS
from dl4py.ops.record import Array, Primitive, Sample, Samples, distinct
from dl4py.ops.reduction import comparable
from dl4py.ops.shape import pack, size


class TopK(Primitive):
    """The `k` largest elements along an axis, or the smallest, in order, and their positions.

    Of equal elements the earlier comes first. NaN is larger than any number.
    """

    axis: int
    smallest: bool = False
    integer_inputs = (1,)
    traits = Trait.ALONG_AXIS
    gives = 0, "int64"

    def infer(self, x: Type, k: Type) -> tuple[Type, Type]:
        dims, [count] = list(x.shape), k.values or [None]
        length = dims[x.axis(self.axis)]
        if isinstance(count, int) and (count < 0 or (isinstance(length, int) and count > length)):
            raise ShapeError(f"cannot take {count} elements from an axis of size {length}")
        dims[self.axis] = count
        return x.with_shape(*dims), Type("int64", tuple(dims))

    def run(self, x: Tensor, k: list[int]) -> tuple[Tensor, Tensor]:
        [count], length = k, x.shape[self.axis]
        self.infer(Type("", tuple(x.shape)), Type("int64", (1,), (count,)))
        keys = comparable(x.detach())
        order = self._without_ties(keys, count + 1) if count < length else None
        if order is None:
            order = keys.argsort(dim=self.axis, descending=not self.smallest, stable=True)
        order = order.narrow(self.axis, 0, count)
        signed = x.long() if x.dtype in WITHOUT_KERNELS else x
        return signed.gather(self.axis, order).to(x.dtype), order

    def _without_ties(self, x: Tensor, count: int) -> Tensor | None:
        """torch.topk is far quicker than a sort, but orders equal elements as it likes."""
        values, order = x.topk(count, self.axis, largest=not self.smallest)
        earlier, later = (values.narrow(self.axis, start, count - 1) for start in (0, 1))
        return order if (earlier < later if self.smallest else earlier > later).all() else None

    def reference(self, x: Array, k: Array) -> tuple[Array, Array]:
        order = np.argsort(x if self.smallest else -x, self.axis, kind="stable")
        order = order.take(range(k[0]), self.axis)
        return np.take_along_axis(x, order, self.axis), order

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(1), distinct(2, 5, 3), [2])
        yield Sample(cls(-1, smallest=True), distinct(2, 5), [5])
        yield Sample(cls(0), np.arange(40) % 3, [4])
        yield Sample(cls(0), distinct(3), [4], rejected="cannot take 4 elements")


class UnsortedTopK(Primitive):
    """The positions of the `k` largest elements of each row, as TensorFlow's CPU kernel lists them.

    That is their order in a heap that took the row one element after another, so the host does it.
    """

    integer_inputs = (1,)
    gives = ("int64",)

    def infer(self, x: Type, k: Type) -> Type:
        return TopK(-1).infer(x, k)[1]

    def run(self, x: Tensor, k: list[int]) -> Tensor:
        [count] = k
        if not 1 < count < x.shape[-1]:
            return TopK(-1).run(x, k)[1]
        places = [self._heap(row, count) for row in x.reshape(-1, x.shape[-1]).tolist()]
        return torch.tensor(places, device=x.device).long().reshape(*x.shape[:-1], count)

    @staticmethod
    def _heap(row: Any, count: int) -> list[int]:
        entries = [*zip(row, range(0, -len(row), -1), strict=True)]  # the earlier of equals wins
        heapq.heapify(heap := entries[: count + 1])
        heapq.heappop(heap)
        for entry in entries[count + 1 :]:
            if entry > heap[0]:  # heapreplace would leave another order
                heapq.heappop(heap)
                heapq.heappush(heap, entry)
        return [-place for _, place in heap]

    def reference(self, x: Array, k: Array) -> Any:
        return np.apply_along_axis(self._heap, -1, x, k[0])

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), np.arange(42).reshape(2, 3, 7) * 5 % 11, [4])


class NonZero(Primitive):
    """NumPy's `argwhere`: a row of coordinates for each element that is not zero."""

    data_decides_sizes = True

    def infer(self, x: Type) -> Type:
        return Type("int64", (None, None if x.dims is None else x.rank))

    def run(self, x: Tensor) -> Tensor:
        return x.nonzero()

    def reference(self, x: Array) -> Array:
        return np.argwhere(x)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), distinct(2, 3, 5) > 0)
        yield Sample(cls(), [0, 0])


class Unique(Primitive):
    """The distinct slices along an axis, where each first is, which each slice is, and how often.

    They are sorted, or else in the order of their first appearance.
    """

    axis: int = 0
    is_sorted: bool = False
    data_decides_sizes = True

    def infer(self, x: Type) -> tuple[Type, ...]:
        dims = list(x.shape)
        length, dims[self.axis] = dims[x.axis(self.axis)], None
        return x.with_shape(*dims), *(Type("int64", (count,)) for count in (None, length, None))

    def infer_unranked(self, x: Type) -> tuple[Type, ...]:
        return x, *[Type("int64", (None,))] * 3

    def run(self, x: Tensor) -> tuple[Tensor, ...]:
        axis = None if x.ndim == 1 else self.axis  # torch's path for a vector is much the quicker
        _, inverse, counts = torch.unique(x.detach(), True, True, True, axis)
        places = torch.arange(len(inverse), device=x.device)
        first = torch.full_like(counts, len(inverse)).scatter_reduce(0, inverse, places, "amin")
        if not self.is_sorted:
            first, order = first.sort()
            inverse, counts = order.argsort()[inverse], counts[order]
        return x.index_select(self.axis, first), first, inverse, counts

    def reference(self, x: Array) -> tuple[Array, ...]:
        values, first, inverse, counts = np.unique(x, True, True, True, self.axis)
        order = np.arange(len(first)) if self.is_sorted else first.argsort()
        inverse = order.argsort()[inverse.ravel()]
        return values.take(order, self.axis), first[order], inverse, counts[order]

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), [5, 2, 5, 9, 2, 2, -1])
        yield Sample(cls(1, is_sorted=True), [[3, 1, 3, 1], [0, 2, 0, 1]])


class SearchSorted(Primitive):
    """Where each element of `x` would go in an ordered vector, or in its row of ordered ones."""

    after_equals: bool = False

    def infer(self, ordered: Type, x: Type) -> Type:
        same_dtype(ordered, x)
        if ordered.rank != 1 and not x.admits((*ordered.shape[:-1], None)):
            raise ShapeError("expected one ordered vector, or one for each row")
        return Type("int64", x.dims)

    def infer_unranked(self, ordered: Type, x: Type) -> Type:
        return Type("int64", x.dims)

    def run(self, ordered: Tensor, x: Tensor) -> Tensor:
        ordered, x = comparable(ordered).contiguous(), comparable(x).contiguous()
        return torch.searchsorted(ordered, x, right=self.after_equals)

    def reference(self, ordered: Array, x: Array) -> Any:
        is_before = np.less_equal if self.after_equals else np.less
        return is_before(ordered[..., None, :], x[..., None]).sum(-1)

    @classmethod
    def samples(cls) -> Samples:
        yield Sample(cls(), [1, 3, 3, 7], [[3, 0, 9], [7, 4, 1]])
        yield Sample(cls(after_equals=True), [[1, 3, 3, 7], [0, 2, 4, 6]], [[3, 0, 9], [7, 4, 1]])
        yield Sample(cls(), [[1, 3]], [[1], [2]], rejected="one for each row")


def top_k(x: Value, k: int | Value, axis: int = -1, *, smallest: bool = False) -> tuple[Value, ...]:
    """The values and their positions."""
    return TopK(axis, smallest).outputs(x, pack([k], x))


def sort(x: Value, axis: int = -1, *, descending: bool = False) -> tuple[Value, ...]:
    """The values and their positions."""
    return top_k(x, size(x, axis), axis, smallest=not descending)


nonzero = NonZero()
