"""Ops that find elements by their values."""

from collections.abc import Callable, Sequence

import numpy as np

from dl4py import ops
from dl4py.formats.tensorflow import rule
from dl4py.formats.tensorflow.rules.operands import DType, constant
from dl4py.graph import Value
from dl4py.library.indices import number
from dl4py.library.integers import integers, only
from dl4py.library.rules import search as named
from dl4py.ops.elementwise import is_finite
from dl4py.ops.ranges import positions
from dl4py.ops.scattering import gather_elements
from dl4py.ops.searching import SearchSorted, Unique, UnsortedTopK, nonzero, top_k
from dl4py.ops.shape import pack


@rule("Where", gives="int64")
def where(x: Value) -> Value:
    return nonzero(ops.cast(x, "bool"))


def _unique(outputs: int) -> Callable[..., Sequence[Value]]:
    def apply(x: Value, axis: Value | None = None, *, out_idx: DType = "int32") -> list[Value]:
        along = only((integers(axis, "the axis") if axis else None) or [0], "the axis")
        values, _, *numbers = Unique(x.type.axis(along)).outputs(x)
        return [values, *(ops.cast(vector, out_idx) for vector in numbers)][:outputs]

    return apply


rule("Unique", "UniqueV2", gives=(0, "out_idx"))(_unique(2))
rule("UniqueWithCounts", "UniqueWithCountsV2", gives=(0, "out_idx", "out_idx"))(_unique(3))


@rule("ListDiff", gives=(0, "out_idx"))
def list_diff(x: Value, y: Value, *, out_idx: DType = "int32") -> tuple[Value, Value]:
    values, places = named.listdiff(x, y)
    return values, ops.cast(places, out_idx)


@rule("TopKV2", gives=(0, "index_type"))
def top_k_v2(
    x: Value, k: Value, *, sorted: bool = True, index_type: DType = "int32"
) -> tuple[Value, Value]:
    count = number(k, None, "k")
    if sorted:
        values, places = top_k(x, count)
    else:
        places = UnsortedTopK()(x, pack([count], x))
        values = gather_elements(x, places, -1)
    return values, ops.cast(places, index_type)


@rule("TopK", gives=(0, "int32"))
def top_k_v1(x: Value, *, k: int, sorted: bool = True) -> tuple[Value, Value]:
    return top_k_v2(x, constant(k, x, "int64"), sorted=sorted)


@rule("InTopKV2", gives="bool")
def in_top_k_v2(predictions: Value, targets: Value, k: Value) -> Value:
    """Ties count in the target's favour. A row that is not finite, or lacks its target, fails."""
    is_target = ops.equal(positions(predictions, 1), ops.unsqueeze(ops.cast(targets, "int64"), 1))
    chosen = ops.reduce("sum", ops.where(is_target, predictions, 0), [1], keep_dims=True)
    better = ops.reduce("sum", ops.cast(ops.greater(predictions, chosen), "int64"), [1])
    can_tell = ops.logical_and(
        ops.reduce("max", is_target, [1]), ops.reduce("min", is_finite(predictions), [1])
    )
    return ops.logical_and(can_tell, ops.less(better, number(k, None, "k")))


@rule("InTopK", gives="bool")
def in_top_k(predictions: Value, targets: Value, *, k: int) -> Value:
    return in_top_k_v2(predictions, targets, constant(k, targets))


@rule("NthElement")
def nth_element(x: Value, n: Value, *, reverse: bool = False) -> Value:
    return named.nth_element(x, n, reverse=reverse)


def _bound(after_equals: bool) -> Callable[..., Value]:
    def apply(ordered: Value, x: Value, *, out_type: DType = "int32") -> Value:
        return ops.cast(SearchSorted(after_equals)(ordered, x), out_type)

    return apply


rule("LowerBound", gives="out_type")(_bound(after_equals=False))
rule("UpperBound", gives="out_type")(_bound(after_equals=True))


@rule("Bucketize", gives="int32")
def bucketize(x: Value, *, boundaries: Sequence[float]) -> Value:
    x = ops.cast(x, "float64" if x.dtype == "float64" else "float32")
    return ops.cast(SearchSorted(after_equals=True)(np.array(boundaries, x.dtype), x), "int32")
