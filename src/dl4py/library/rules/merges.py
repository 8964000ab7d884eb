"""Ops that combine any number of arrays of one shape, element by element."""

from functools import reduce

import numpy as np

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.graph import Value
from dl4py.library import derive_backward, distinct, named, pairwise, sample, sd_method
from dl4py.library.arguments import DTypeCode
from dl4py.library.windows import floats

_ARRAYS = tuple(distinct(3, 2, 5))
_TIED = np.array([1, 5, 2], "int32"), np.array([1, 6, 0], "int32")


def _alike(first: Value, others: tuple[Value, ...]) -> list[Value]:
    for other in others:
        if not first.type.admits(other.shape):
            raise ShapeError(f"expected arrays of one shape, found {first.type} and {other.type}")
    return [first, *(ops.cast(other, first.dtype) for other in others)]


@named("mergeadd", "mergesum", "add_n", "addn", "accumulaten", "accumulate_n")
@sd_method("math.merge_add(inputs: Alike)")
@sample(*_ARRAYS)
@sample(*_TIED)
@sample(distinct(2, 3), distinct(3), rejected="one shape")
def merge_add(first: Value, *others: Value) -> Value:
    """The sum of arrays of one shape, element by element."""
    return reduce(pairwise.ADD, _alike(first, others))


@named("mergeavg")
@sd_method("math.merge_avg(inputs: Alike)")
@sample(*_ARRAYS)
@sample(distinct(1))
@sample(*_TIED, rejected="expected floats")
def merge_average(first: Value, *others: Value) -> Value:
    """The mean of arrays of one shape, element by element."""
    return merge_add(floats(first), *others) / (1 + len(others))


@named("mergemax", "MergeMax")
@sd_method("math.merge_max(inputs: Alike)")
@sample(*_ARRAYS)
@sample(*_TIED)
def merge_max(first: Value, *others: Value) -> Value:
    """The largest of arrays of one shape. Of equals, the first has a gradient."""
    return reduce(lambda x, y: ops.where(pairwise.GREATER(y, x), y, x), _alike(first, others))


@named("mergemaxindex", "MergeMaxIndex", gives="dtype")
@sd_method("math.merge_max_index(inputs: Alike, dtype='int32')")
@sample(*_ARRAYS)
@sample(*_TIED, dtype="int64")
def merge_max_index(first: Value, *others: Value, dtype: DTypeCode = "int32") -> Value:
    """For each element, the position of the first array in which it is largest."""
    largest, *rest = _alike(first, others)
    index = ops.expand(first.graph.active.constant(0, "int64"), ops.sizes(first))
    for position, x in enumerate(rest, 1):
        is_larger = pairwise.GREATER(x, largest)
        largest, index = ops.where(is_larger, x, largest), ops.where(is_larger, position, index)
    return ops.cast(index, dtype)


for _name in "mergeadd", "mergeavg", "mergemax":
    derive_backward(_name)
