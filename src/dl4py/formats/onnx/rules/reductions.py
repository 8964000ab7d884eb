"""Ops that combine the elements along some axes."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from dl4py import ops
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.operands import in_floats, listed
from dl4py.graph import Value
from dl4py.library.integers import integer
from dl4py.library.reducing import root
from dl4py.library.rules.cumulative import running
from dl4py.library.rules.shapes import element_count
from dl4py.ops.elementwise import trunc_div
from dl4py.ops.reduction import ArgMax, Cumulative

Reducer: TypeAlias = Callable[[Value, list[int], bool], Value]
"""Takes a tensor, the axes, and whether to keep them."""


def _plain(kind: str, x: Value, axes: list[int], keep: bool) -> Value:
    return ops.reduce(kind, x, axes, keep_dims=keep)


_sum = partial(_plain, "sum")


def _mean(x: Value, axes: list[int], keep: bool) -> Value:
    if x.type.is_float:
        return _plain("mean", x, axes, keep)
    count = element_count([ops.size(x, axis) for axis in axes])
    return ops.cast(trunc_div(_sum(ops.cast(x, "int64"), axes, keep), count), x.dtype)


def _extreme(kind: str, x: Value, axes: list[int], keep: bool) -> Value:
    """The maximum of nothing is the type's least, so an axis that may be empty is given that."""
    if x.type.is_float or x.dtype == "bool":
        least, most = (-np.inf, np.inf) if x.type.is_float else (0, 1)
    else:
        least, most = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    for axis in axes:
        if x.shape[axis] in (0, None):
            sizes = [1 if i == axis else size for i, size in enumerate(ops.sizes(x))]
            x = ops.concat([x, ops.full(sizes, least if kind == "max" else most, x)], axis)
    return _plain(kind, x, axes, keep)


def _in_floats(reducer: Reducer) -> Reducer:
    return lambda x, axes, keep: in_floats(lambda wide: reducer(wide, axes, keep), x)


_REDUCERS: dict[str, Reducer] = {
    "ReduceL1": lambda x, axes, keep: _sum(ops.absolute(x), axes, keep),
    "ReduceL2": _in_floats(lambda x, axes, keep: root(_sum(x * x, axes, keep))),
    "ReduceLogSum": _in_floats(lambda x, axes, keep: ops.log(_sum(x, axes, keep))),
    "ReduceLogSumExp": _in_floats(partial(_plain, "logsumexp")),
    "ReduceMax": partial(_extreme, "max"),
    "ReduceMean": _mean,
    "ReduceMin": partial(_extreme, "min"),
    "ReduceProd": partial(_plain, "prod"),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes, keep: _sum(x * x, axes, keep),
}


def _enter_reduction(name: str, reducer: Reducer) -> None:
    @rule(name)
    def reduction(
        x: Value,
        along: Value | None = None,
        *,
        axes: tuple[int, ...] | None = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        chosen = listed(along, axes) or ([] if noop_with_empty_axes else range(x.rank))
        return reducer(x, sorted({*map(x.type.axis, chosen)}), bool(keepdims))


def _enter_position(name: str, smallest: bool) -> None:
    @rule(name)
    def position(
        x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        find = ArgMax(axis, smallest)
        found = ops.size(x, axis) - 1 - find(ops.flip(x, axis)) if select_last_index else find(x)
        return ops.unsqueeze(found, axis) if keepdims else found


def _enter_running(name: str, product: bool) -> None:
    @rule(name)
    def cumulative(x: Value, along: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        axis = x.type.axis(integer(along, "the axis"))
        scan = Cumulative(axis, product)
        return running(scan, x, axis, int(product), bool(exclusive), bool(reverse))


for _name, _reducer in _REDUCERS.items():
    _enter_reduction(_name, _reducer)
_enter_position("ArgMax", smallest=False)
_enter_position("ArgMin", smallest=True)
_enter_running("CumSum", product=False)
_enter_running("CumProd", product=True)
