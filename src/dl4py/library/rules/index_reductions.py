"""Where extremes are, and where a condition holds. Several axes count as one, in C order."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.graph import Value
from dl4py.library import Legacy, distinct, named, sample, sd_method
from dl4py.library.arguments import DType
from dl4py.library.conditions import matches
from dl4py.library.reducing import Over, magnitude
from dl4py.ops.ranges import positions
from dl4py.ops.reduction import ArgMax

_X = distinct(2, 3, 5)


def _enter_extreme(
    name: str, number: int, smallest: bool, absolute: bool, fault: str = "", *, sd: str
) -> None:
    def pick(x: Any, **arguments: Any) -> Any:
        return (np.argmin if smallest else np.argmax)(abs(x) if absolute else x, **arguments)

    @sd_method(f"{sd}(x, axis: Axes = None, *, keep_dims=False)")
    @sample(_X, reference=pick, differs=fault)
    @sample(
        _X,
        axis=(0, -1),
        keep_dims=True,
        reference=lambda x: np.reshape([pick(x[:, i]) for i in range(3)], (1, 3, 1)),
        differs=fault,
    )
    @sample(
        _X.round().astype("int32"),
        np.array([2], "int32"),
        dtype="int32",
        reference=lambda x, _: pick(x, axis=2).astype("int32"),
        differs=fault,
    )
    @sample(
        _X,
        keep_dims=True,
        reference=lambda x: pick(x, keepdims=True),
        differs="Over all axes ND4J ignores keep_dims, which its other reductions and NumPy obey.",
    )
    def rule(
        x: Value,
        axes: Value | None = None,
        *,
        axis: tuple[int, ...] = (),
        keep_dims: bool = False,
        dtype: DType | None = None,
    ) -> Value:
        if dtype and "int" not in dtype:
            raise ShapeError(f"positions must be integers, found {dtype}")
        over = Over.of(x, axis, keep_dims, None if axis else axes)
        found = ArgMax(-1, smallest)(over.merged(magnitude(x) if absolute else x))
        return over.restored(ops.cast(found, dtype or "int64"), x)

    extreme = "smallest" if smallest else "largest"
    what = f"{extreme} {'|x|' if absolute else 'element'}"
    rule.__doc__ = f"The first position of the {what}. Several axes count as one, in C order."
    legacy = [Legacy("INDEX_REDUCE", number)]
    named(name, legacy=legacy, gives=lambda *_, dtype, **__: dtype or "int64")(rule)


_enter_extreme("argmax", 0, smallest=False, absolute=False, sd="sd.argmax")
_enter_extreme("argmin", 1, smallest=True, absolute=False, sd="sd.argmin")
_enter_extreme("argamax", 2, smallest=False, absolute=True, sd="math.argamax")
_MISSES = "ND4J can miss the smallest |x|: for (−3, −1, −2) it gives 0, where NumPy gives 1."
_enter_extreme("argamin", 3, smallest=True, absolute=True, fault=_MISSES, sd="math.argamin")


@named("ismax", "IsMax", gives=lambda x, *, dtype, **_: dtype or x.dtype)
@sample(_X)
@sample(_X, axis=(0, 2))
@sample(_X.round().astype("int32"), axis=(1,))
def is_max(x: Value, *, axis: tuple[int, ...] = (), dtype: DType | None = None) -> Value:
    """1 at the first largest element, and 0 elsewhere."""
    over = Over.of(x, axis)
    rows = over.merged(x)
    is_first = ops.equal(positions(rows, -1), ops.unsqueeze(ArgMax(-1)(rows), -1))
    return ops.cast(over.unmerged(is_first, x), dtype or x.dtype)


def _on_matches(
    name: str, legacy: Legacy, reference: Callable[[list[int]], int], sd: str
) -> Callable[[Callable[[Value], Value]], None]:
    """Enters a function that reduces the last axis of a mask. `reference` gets the positions."""

    def expected(mask: Any, axis: int) -> Any:
        return np.apply_along_axis(lambda row: reference([*np.flatnonzero(row)]), axis, mask)

    def enter(function: Callable[[Value], Value]) -> None:
        @sd_method(
            f"{sd}(x, condition: Condition, value=0.0, axis: Axes = None, *, epsilon, keep_dims)",
            mode="condition",
            eps="epsilon",
        )
        @sample(_X, value=1.0, mode=3, reference=lambda x: expected(x.ravel() > 1, 0))
        @sample(
            _X,
            axis=(1,),
            keep_dims=True,
            value=-0.5,
            mode=2,
            reference=lambda x: expected(x < -0.5, 1)[:, None],
        )
        def rule(
            x: Value,
            axes: Value | None = None,
            *,
            axis: tuple[int, ...] = (),
            keep_dims: bool = False,
            value: float,
            eps: float = 1e-5,
            mode: Annotated[int, "t"],
        ) -> Value:
            over = Over.of(x, axis, keep_dims, axes)
            return over.restored(function(over.merged(matches(x, mode, value, eps))), x)

        rule.__doc__ = function.__doc__
        named(name, legacy=[legacy], origin="legacy", gives="int64")(rule)

    return enter


@_on_matches("match_condition", Legacy("REDUCE_LONG", 2), len, sd="sd.match_condition_count")
def _count(mask: Value) -> Value:
    """How many elements meet a condition, such as being "less" than `value`."""
    return ops.reduce("sum", ops.cast(mask, "int64"), [-1])


@_on_matches(
    "first_index", Legacy("INDEX_REDUCE", 4), partial(min, default=-1), sd="math.first_index"
)
def _first(mask: Value) -> Value:
    """The position of the first element that is "less" than `value`, say; −1 if none is."""
    return ops.where(ops.reduce("max", mask, [-1]), ArgMax(-1)(mask), -1)


@_on_matches(
    "last_index", Legacy("INDEX_REDUCE", 5), partial(max, default=-1), sd="math.last_index"
)
def _last(mask: Value) -> Value:
    """The position of the last element that is "less" than `value`, say; −1 if none is."""
    return ops.reduce("max", ops.where(mask, positions(mask, -1), -1), [-1])
