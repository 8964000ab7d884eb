"""Sequences of tensors."""

from dl4py import ops
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.element_types import dtype_of
from dl4py.formats.onnx.operands import scalar
from dl4py.graph import Value
from dl4py.library.table import Context
from dl4py.ops import lists, ragged


def _open(beside: Value) -> Value:
    """The item shape that says nothing."""
    return beside.graph.active.constant(-1, "int64")


@rule("SequenceEmpty")
def empty(context: Context, *, dtype: int = 1) -> Value:
    like = context.constant(0, dtype_of(dtype))
    return lists.NewList()(like, _open(like), context.constant(0, "int64"))


@rule("SequenceConstruct")
def construct(first: Value, *others: Value) -> Value:
    return ragged.ListOf()(first, *others)


@rule("SequenceLength")
def length(sequence: Value) -> Value:
    return lists.ListLength()(sequence)


@rule("SequenceAt")
def at(sequence: Value, position: Value) -> Value:
    index = ops.cast(scalar(position), "int64")
    index = ops.where(ops.less(index, 0), index + length(sequence), index)
    return lists.ReadList()(sequence, index, _open(index))


@rule("SequenceInsert")
def insert(sequence: Value, x: Value, position: Value | None = None) -> Value:
    return ragged.InsertInList()(sequence, scalar(position) if position else length(sequence), x)


@rule("SequenceErase")
def erase(sequence: Value, position: Value | None = None) -> Value:
    return ragged.EraseFromList()(sequence, scalar(position) if position else length(sequence) - 1)


@rule("SplitToSequence")
def split(x: Value, lengths: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Value:
    cut = ragged.CutIntoList(axis, drops_axis=not lengths and not keepdims)
    return cut(x, lengths or x.graph.active.constant(1, "int64"))


@rule("ConcatFromSequence")
def concat(sequence: Value, *, axis: int, new_axis: int = 0) -> Value:
    return ragged.JoinList(axis, bool(new_axis))(sequence)
