"""Ops that read the elements at given positions."""

from typing import Literal

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError, UnsupportedError
from dl4py.graph import Value, known
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.indices import checked_coordinates, checked_rows, flat, single, whole
from dl4py.ops.ranges import positions
from dl4py.ops.requiring import require
from dl4py.ops.scattering import GatherND, gather_elements, scatter_rows, within_range


@named("gather")
@sd_method("sd.gather(x, indices: Indices, axis=0)")
@sample(distinct(2, 5, 3), [[4, 0, 4], [1, 3, 2], [0, 0, 3], [2, 2, 2]], axis=1)
@sample(distinct(2, 5), np.int32(3), [-1])
@sample(distinct(2, 5), [4, 1], axis=1, picks=(4, 1))
@sample(distinct(4, 3), picks=(3, 0))
@sample(distinct(4, 3), picks=(2,))
@sample(
    distinct(3),
    [2.0, 0.0],
    constant=(1,),
    reference=lambda x, at: x[at.astype(int)],
    differs="ND4J can hang on indices that are floats; we take them as whole numbers.",
)
@sample([7, 8, 9], [2, 0])
@sample(distinct(4, 3), [4], rejected="expected indices from 0 to 3, found 4")
@sample(distinct(4, 3), [-1], rejected="expected indices from 0 to 3, found -1")
@sample(distinct(4, 3), [0.5], rejected="must be whole numbers")
def gather(
    x: Value,
    indices: Value | None = None,
    axis_input: Value | None = None,
    *,
    axis: int = 0,
    picks: tuple[int, ...] = (),
    check_indices: bool = True,
) -> Value:
    """The slices of x at these indices of one axis, whose place the indices' axes take."""
    # Inputs go before arguments, since Java gives both. The indices are always checked.
    if axis_input is not None:
        axis = int(known(single(axis_input, "the axis")))
    if indices is None:
        if not picks:
            raise ConfigurationError("give the indices as an input or as i_args after the axis")
        indices = x.graph.active.constant(picks if len(picks) > 1 else picks[0], "int64")
    return ops.gather(x, checked_rows(whole(indices, "indices"), x, axis), axis)


@named("gather_nd")
@sd_method("sd.gather_nd(x, indices: Indices)")
@sample(distinct(3, 4, 5), [[[2, 0]], [[1, 3]], [[2, 0]], [[0, 1]]])
@sample(distinct(3, 4), [2, 1])
@sample(distinct(3, 4), [[0, 4]], rejected="indices of axis 1 from 0 to 3, found 4")
@sample(distinct(3), [[0, 1]], rejected="at most 1 coordinates")
def gather_nd(x: Value, indices: Value, *, check_indices: bool = True) -> Value:
    """The slices of x at the coordinates that the last axis of the indices holds."""
    return GatherND()(x, checked_coordinates(indices, x))


@named("embedding_lookup")
@sample(distinct(5, 3), [4, 0, 4, 1])
@sample(
    distinct(5, 3),
    [[4, 0], [4, 1]],
    partition_mode="div",
    reference=lambda table, indices: table[indices],
    differs="ND4J fails unless the indices are a vector; the result is NumPy's `table[indices]`.",
)
@sample(distinct(5, 3), distinct(5, 3), [1], rejected="several tables")
def embedding_lookup(
    table: Value, indices: Value, *more: Value, partition_mode: Literal["mod", "div"] = "mod"
) -> Value:
    """The rows of a table. Both ways to partition a single table are the same."""
    if more:
        raise UnsupportedError("cannot look up in several tables, at which ND4J crashes too")
    return gather(table, indices)


@named("reverse_sequence")
@sd_method("sd.reverse_sequence(x, lengths, *, sequence_axis=-1, batch_axis)")
@sample(distinct(3, 5, 2), [2, 5, 0], sequence_axis=1)
@sample(distinct(4, 3, 2), np.array([3, 4], "int32"), sequence_axis=0, batch_axis=2)
@sample(distinct(2, 3), [1, 4], sequence_axis=-1, rejected="lengths from 0 to 3, found 4")
@sample(distinct(2, 3), [1, 2], sequence_axis=0, rejected="must differ")
def reverse_sequence(x: Value, lengths: Value, *, sequence_axis: int, batch_axis: int = 0) -> Value:
    """x with the first `lengths[i]` steps of sequence i in reverse."""
    time, batch = x.type.axis(sequence_axis), x.type.axis(batch_axis)
    if time == batch:
        raise ShapeError(f"the sequence axis and the batch axis must differ, found {time} twice")
    lengths = ops.ensure_shape(whole(lengths, "lengths"), (x.shape[batch],))
    lengths = within_range(lengths, ops.size(x, time) + 1, "lengths")
    ends, steps = ops.unsqueeze(lengths, *range(1, x.rank - batch)), positions(x, time)
    sources = ops.where(ops.less(steps, ends), ends - 1 - steps, steps)
    return gather_elements(x, ops.expand(sources, ops.sizes(x)), time)


@named("invert_permutation", "InvertPermutation")
@sd_method("sd.invert_permutation")
@sample(np.array([3, 0, 4, 1, 2], "int32"))
@sample([0, 2, 2], rejected="each position once")
def invert_permutation(permutation: Value) -> Value:
    """The permutation that undoes this one."""
    order = checked_rows(whole(flat(permutation), "positions"), flat(permutation))
    inverse = scatter_rows(ops.full(ops.sizes(order), -1, order), order, positions(order, 0))
    inverse = require(inverse, ops.greater_equal(inverse, 0), "expected each position once")
    return ops.cast(ops.reshape(inverse, ops.sizes(permutation)), permutation.dtype)
