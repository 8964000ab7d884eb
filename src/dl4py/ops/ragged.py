"""Lists whose items may differ in shape. Their type holds the sizes that all items share."""

from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from dl4py.errors import DataError
from dl4py.graph import Op, Type
from dl4py.ops.indexing import Concat
from dl4py.ops.lists import TensorList, item_type, list_type
from dl4py.ops.shape import Unsqueeze


def _holding(items: tuple[Tensor | None, ...], like: Tensor) -> TensorList:
    return TensorList(items, None, like, grows=False)


def _from_front(position: int, count: int, last: int) -> int:
    if not -count <= position <= last:
        raise DataError(f"position {position} is outside a list of length {count}")
    return position + count if position < 0 else position


@dataclass(frozen=True)
class ListOf(Op):
    def infer(self, *items: Type) -> Type:
        common = reduce(Type.widened, items)
        return list_type(common.dtype, len(items), common.dims)

    def run(self, *items: Tensor) -> TensorList:
        return _holding(items, items[0])


@dataclass(frozen=True)
class InsertInList(Op):
    """(list, position, item) → list. A negative position counts from the end."""

    integer_inputs = (1,)

    def infer(self, list: Type, position: Type, x: Type) -> Type:
        return list_type(list.dtype, None, item_type(list).widened(x).dims)

    def run(self, list: TensorList, position: int, x: Tensor) -> TensorList:
        at = _from_front(position, len(list.items), len(list.items))
        return _holding((*list.items[:at], x, *list.items[at:]), list.like)


@dataclass(frozen=True)
class EraseFromList(Op):
    integer_inputs = (1,)

    def infer(self, list: Type, position: Type) -> Type:
        return list_type(list.dtype, None, item_type(list).dims)

    def run(self, list: TensorList, position: int) -> TensorList:
        at = _from_front(position, len(list.items), len(list.items) - 1)
        return _holding(list.items[:at] + list.items[at + 1 :], list.like)


@dataclass(frozen=True)
class CutIntoList(Op):
    """(x, lengths) → pieces of an axis. A scalar is the length of all but a shorter last one."""

    axis: int
    drops_axis: bool = False
    """For pieces of length 1."""
    integer_inputs = (1,)

    def infer(self, x: Type, lengths: Type) -> Type:
        if x.dims is None:
            return list_type(x.dtype, None, None)
        axis, count = x.axis(self.axis), None
        whole = x.shape[axis]
        length = lengths.values[0] if lengths.dims == () and lengths.values else None
        if isinstance(whole, int) and isinstance(length, int) and length > 0 and not whole % length:
            count = whole // length
        middle = () if self.drops_axis else (length if count or length == 1 else None,)
        return list_type(x.dtype, count, (*x.shape[:axis], *middle, *x.shape[axis + 1 :]))

    def run(self, x: Tensor, lengths: int | list[int]) -> TensorList:
        whole = x.shape[Type("tensor", tuple(x.shape)).axis(self.axis)]
        if isinstance(lengths, int):
            starts = range(0, whole, lengths) if lengths > 0 else ()
            lengths = [min(lengths, whole - start) for start in starts] or [lengths] * (whole > 0)
        if min(lengths, default=0) < 0 or sum(lengths) != whole:
            raise DataError(f"cannot cut an axis of size {whole} into the lengths {lengths}")
        pieces = x.unbind(self.axis) if self.drops_axis else x.split_with_sizes(lengths, self.axis)
        return _holding(tuple(pieces), x)


@dataclass(frozen=True)
class JoinList(Op):
    """The items concatenated along an axis, or stacked along a new one."""

    axis: int
    is_new: bool = False

    def infer(self, list: Type) -> Type:
        item = item_type(list)
        item = Unsqueeze((self.axis,)).infer(item) if self.is_new else item
        dims = [*item.shape]
        dims[item.axis(self.axis)] = list.shape[0] if self.is_new else None
        return item.with_shape(*dims)

    def infer_unranked(self, *types: Type) -> Type:
        return item_type(types[0])

    def run(self, list: TensorList) -> Tensor:
        if not (items := [x for x in list.items if x is not None]):
            raise DataError("an empty list cannot be joined")
        types = [Type("tensor", tuple(x.shape)) for x in items]
        parts = map(Unsqueeze((self.axis,)).infer, types) if self.is_new else types
        Concat(self.axis).infer(*parts)  # says which sizes clash
        return (torch.stack if self.is_new else torch.cat)(items, self.axis)
