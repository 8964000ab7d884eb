"""Norms chosen by number, and clipping by a norm."""

from collections.abc import Callable
from typing import Annotated

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError, UnsupportedError
from dl4py.graph import Value
from dl4py.graph.types import same_dtype
from dl4py.library import derive_backward, distinct, named, sample, sd_method
from dl4py.library.gradients import only_if
from dl4py.library.reducing import Over, as_float, float_type, root
from dl4py.library.rules.reductions import norm1, norm2, norm_max, squared_norm

_X = distinct(2, 3, 5)
_NEVER_REACHED = 20.0
_NORMS: dict[int, Callable[[Value, Over], Value]] = {
    0: norm2,
    1: norm2,
    2: norm1,
    3: norm2,
    4: norm_max,
}


@named("norm", gives=float_type)
@sample(_X, axis=(0, 2), mode=0)
@sample(_X, axis=(1,), mode=1)
@sample(_X, np.array([1]), mode=2)
@sample(_X, axis=(2,), mode=3)
@sample(_X, axis=(1,), mode=4)
@sample(
    _X,
    mode=1,
    reference=np.linalg.norm,
    differs="Over all axes ND4J gives a float32 for any input; over some, the input's type.",
)
@sample(_X, mode=0, rejected="takes 2 axes")
@sample(_X, mode=5, rejected="from 0 to 4")
def norm(
    x: Value, axes: Value | None = None, *, axis: tuple[int, ...] = (), mode: Annotated[int, "t"]
) -> Value:
    """The Frobenius (mode 0), Euclidean (1 and 3), L1 (2) or maximum (4) norm."""
    if mode not in _NORMS:
        raise UnsupportedError(f"expected a mode from 0 to 4, found {mode}")
    over = Over.of(x, axis, axes=axes)
    if mode == 0 and (count := len(over.listed(x))) != 2:
        raise ShapeError(f"the Frobenius norm takes 2 axes, found {count}")
    return _NORMS[mode](x, over)


def _shrinkage(norm: Value, limit: float) -> Value:
    """The factor that brings a norm down to the limit."""
    if not limit >= 0:
        raise ConfigurationError(f"the limit of a norm cannot be {limit}")
    is_over = ops.greater(norm, limit)
    return ops.where(is_over, limit / ops.where(is_over, norm, 1), 1)


@named("clipbynorm", gives=float_type)
@sd_method("math.clip_by_norm(x, limit, axis: Axes = None)")
@sample(_X, limit=2.0)
@sample(_X, limit=_NEVER_REACHED)
@sample(_X, axis=(1,), limit=2.0)
def clip_by_norm(x: Value, *, axis: tuple[int, ...] = (), limit: float) -> Value:
    """x, scaled down where its L2 norm is above the limit."""
    return as_float(x) * _shrinkage(norm2(x, Over.of(x, axis, True)), limit)


@named("clipbyavgnorm", gives=float_type)
@sd_method("math.clip_by_avg_norm(x, limit, axis: Axes = None)")
@sample(_X, limit=0.1)
@sample(_X, limit=_NEVER_REACHED)
@sample(_X, axis=(1,), limit=0.6)
def clip_by_average_norm(x: Value, *, axis: tuple[int, ...] = (), limit: float) -> Value:
    """x, scaled down where its L2 norm over the number of elements is above the limit."""
    x, over = as_float(x), Over.of(x, axis, True)
    return x * _shrinkage(norm2(x, over) / ops.cast(over.count(x), x.dtype), limit)


@named(
    "clip_by_global_norm", gives=lambda *arrays, **_: [float_type(arrays[0])] * (len(arrays) + 1)
)
@sample(_X, distinct(4), limit=2.0)
@sample(_X, limit=_NEVER_REACHED)
def clip_by_global_norm(first: Value, *others: Value, limit: float) -> tuple[Value, ...]:
    """The arrays, scaled down alike if their joint L2 norm is above the limit; then that norm."""
    same_dtype(first.type, *(x.type for x in others))
    squares = [squared_norm(x, Over(None)) for x in (first, *others)]
    joint = root(sum(squares[1:], squares[0]))
    factor = _shrinkage(joint, limit)
    return *(as_float(x) * factor for x in (first, *others)), joint


@named("l2_loss", gives=float_type)
@sd_method("loss.l2_loss")
@sample(_X)
def l2_loss(x: Value) -> Value:
    """Σ x² / 2."""
    return squared_norm(x, Over(None)) / 2


_FAULT = only_if(
    lambda call: call.arguments["limit"] < _NEVER_REACHED,
    "Where it clips, ND4J's result is not the derivative, as central differences show.",
)
derive_backward("clipbynorm", differs=_FAULT)
derive_backward("clipbyavgnorm", differs=_FAULT)
