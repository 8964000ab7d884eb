"""Reductions of two arrays: distances, similarities and the dot product.

One of the two may be a single vector, which is then compared with each vector of the other.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import scipy

from dl4py import ops
from dl4py.errors import ShapeError, UnsupportedError
from dl4py.graph import Value
from dl4py.graph.types import clash, same_dtype
from dl4py.library import Legacy, distinct, named, sample, sd_method
from dl4py.library.gradients import derive_reduction_backward, only_if
from dl4py.library.reducing import Over, as_float, float_type, quotient, root
from dl4py.ops.record import Array

Measure: TypeAlias = Callable[[Value, Value, Over], Value]

_X, _Y = distinct(2, 3, 5, low=0.1), distinct(5, 3, 2, low=0.2).T


def _paired(
    x: Value, y: Value, axis: tuple[int, ...], keep_dims: bool, axes: Value | None
) -> tuple[Value, Value, Over]:
    """Both with one rank, so that they broadcast along the axes that stay."""
    same_dtype(x.type, y.type)
    found, larger = f"found {x.type} and {y.type}", x if x.rank >= y.rank else y
    over = Over.of(larger, axis, keep_dims, axes)
    reduced = over.listed(larger)
    others = [i for i in range(larger.rank) if i not in reduced]
    x, y = (
        ops.unsqueeze(z, *others) if z.rank == len(reduced) < larger.rank else z for z in (x, y)
    )
    if x.rank != y.rank or any(clash(x.shape[i], y.shape[i]) for i in reduced):
        raise ShapeError(f"expected equal sizes along the axes {list(reduced)}, {found}")
    return x, y, over


def _check_unused(accumulators: tuple[float, ...]) -> None:
    if any(accumulators):
        raise UnsupportedError(f"the accumulators must start at 0, found {list(accumulators)}")


def _scipy(metric: str) -> Callable[[Array, Array], Any]:
    """Looked up late, as `scipy.spatial` is slow to import."""
    return lambda u, v: getattr(scipy.spatial.distance, metric)(u, v)


def _measure(
    name: str,
    number: int,
    reference: Callable[[Array, Array], Any],
    x: Array = _X,
    y: Array = _Y,
    *,
    sd: str,
) -> Callable[[Measure], Measure]:
    """Enters a REDUCE_3 op. `reference` takes two vectors."""
    rows = np.vectorize(lambda u, v: float(reference(u, v)), signature="(n),(n)->()")
    dtype = x.dtype if x.dtype.kind == "f" else "float32"

    def enter(function: Measure) -> Measure:
        @sd_method(f"{sd}(x, y, axis: Axes = None, *, keep_dims=False)")
        @sample(x, y, reference=lambda x, y: rows(x.ravel(), y.ravel()).astype(dtype))
        @sample(x, y, np.array([2]), reference=lambda x, y, _: rows(x, y).astype(dtype))
        @sample(
            x,
            y[0, :, 0],
            axis=(1,),
            keep_dims=True,
            reference=lambda x, y: rows(x.swapaxes(1, 2), y).astype(dtype)[:, None],
        )
        @sample(x, y[:, :1], axis=(1,), rejected="expected equal sizes along the axes [1]")
        def rule(
            x: Value,
            y: Value,
            axes: Value | None = None,
            *,
            axis: tuple[int, ...] = (),
            keep_dims: bool = False,
            accumulators: tuple[float, ...] = (),
        ) -> Value:
            _check_unused(accumulators)
            x, y, over = _paired(x, y, axis, keep_dims, axes)
            return function(as_float(x), as_float(y), over)

        rule.__doc__ = function.__doc__
        named(name, legacy=[Legacy("REDUCE_3", number)], origin="legacy", gives=float_type)(rule)
        return function

    return enter


@_measure("manhattan", 0, _scipy("cityblock"), sd="math.manhattan_distance")
def manhattan(x: Value, y: Value, over: Over) -> Value:
    """Σ |x − y|."""
    return over("sum", ops.absolute(x - y))


@_measure("euclidean", 1, _scipy("euclidean"), sd="math.euclidean_distance")
def euclidean(x: Value, y: Value, over: Over) -> Value:
    """√Σ (x − y)². Where that is 0, so is the gradient."""
    difference = x - y
    return root(dot(difference, difference, over))


@_measure(
    "cosinesimilarity", 2, lambda u, v: 1 - _scipy("cosine")(u, v), sd="math.cosine_similarity"
)
def cosine_similarity(x: Value, y: Value, over: Over) -> Value:
    """The cosine of the angle between x and y. A vector of zeros gives NaN, with gradient 0."""
    return quotient(dot(x, y, over), root(dot(x, x, over)) * root(dot(y, y, over)), math.nan)


@_measure("reduce_dot", 3, np.dot, sd="sd.dot")
def dot(x: Value, y: Value, over: Over) -> Value:
    """Σ x · y along the axes, which is not a matmul."""
    return over("sum", x * y)


@_measure("cosinedistance", 5, _scipy("cosine"), sd="math.cosine_distance")
def cosine_distance(x: Value, y: Value, over: Over) -> Value:
    """1 − the cosine similarity. A vector of zeros gives NaN, with gradient 0."""
    return 1 - cosine_similarity(x, y, over)


# The weighted Jaccard distance is 2b / (1 + b) for the Bray-Curtis distance b.
@_measure(
    "jaccarddistance",
    6,
    lambda u, v: 2 - 2 / (1 + _scipy("braycurtis")(u, v)),
    sd="math.jaccard_distance",
)
def jaccard(x: Value, y: Value, over: Over) -> Value:
    """1 − Σ min(x, y) / Σ max(x, y). A divisor of 0 gives NaN, with gradient 0."""
    return 1 - quotient(over("sum", ops.minimum(x, y)), over("sum", ops.maximum(x, y)), math.nan)


@_measure(
    "hammingdistance",
    7,
    _scipy("hamming"),
    *(z.round().astype("int32") for z in (_X, _Y)),
    sd="math.hamming_distance",
)
def hamming(x: Value, y: Value, over: Over) -> Value:
    """The share of the positions at which x and y differ."""
    return over("mean", ops.cast(ops.not_equal(x, y), x.dtype))


@named("equals_with_eps", legacy=[Legacy("REDUCE_3", 4)], origin="legacy", gives=float_type)
@sample(
    [[0.0, 1000.0], [0.0, 1.0], [np.inf, 1.0]],
    [[0.005, 1005.0], [0.02, 1.0], [np.inf, 1.0]],
    axis=(1,),
    eps=0.01,
    constant=(0, 1),
    reference=lambda x, y: np.all(np.isclose(x, y, 0.01, 0.01), 1) * 1.0,
)
def equals_with_eps(
    x: Value,
    y: Value,
    axes: Value | None = None,
    *,
    axis: tuple[int, ...] = (),
    keep_dims: bool = False,
    accumulators: tuple[float, float] = (0.0, 0.0),
    eps: float = 1e-5,
) -> Value:
    """1 if every x is within `eps` of its y, absolutely or relatively, and otherwise 0."""
    _check_unused(accumulators)
    x, y, over = _paired(as_float(x), as_float(y), axis, keep_dims, axes)
    scale = ops.clip(ops.maximum(ops.absolute(x), ops.absolute(y)), low=1)
    close = ops.logical_or(ops.equal(x, y), ops.less_equal(ops.absolute(x - y) / scale, eps))
    return over("prod", ops.cast(close, x.dtype))


derive_reduction_backward(
    "reduce_dot",
    count=2,
    differs=only_if(
        lambda call: call.inputs[0].shape != call.inputs[1].shape,
        "ND4J refuses a single vector, though the product takes one.",
    ),
)
