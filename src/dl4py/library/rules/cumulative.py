"""Running sums and products, and tests of order. Several axes are walked as one, in C order."""

import numpy as np

from dl4py import ops
from dl4py.graph import Op, Value
from dl4py.library import derive_backward, distinct, named, sample, sd_method
from dl4py.library.arguments import Flag
from dl4py.library.gradients import only_if
from dl4py.library.reducing import Over
from dl4py.library.rules.reductions import reduce_all
from dl4py.ops.reduction import Cumulative

_X = distinct(2, 3, 5)


def running(scan: Op, x: Value, axis: int, start: float, exclusive: bool, reverse: bool) -> Value:
    """`scan` accumulates along `axis`. `start` is its result for no elements."""
    x = ops.flip(x, axis) if reverse else x
    if exclusive:
        pads = [(1, 0), *[(0, 0)] * (x.rank - 1 - x.type.axis(axis))]
        x = ops.slice_axis(ops.pad(x, pads, start), axis, stop=-1)
    return ops.flip(scan(x), axis) if reverse else scan(x)


def _enter_running(name: str, product: bool, operand: str) -> None:
    @sd_method(f"sd.{name}({operand}, axis: Axes = None, *, exclusive, reverse)")
    @sample(_X)
    @sample(_X, exclusive=True, axis=(1,))
    @sample(_X, reverse=True, axis=(-1,))
    @sample(_X, exclusive=True, reverse=True, axis=(0, 2))
    @sample(_X, np.array([1], "int32"))
    def rule(
        x: Value,
        axes: Value | None = None,
        *,
        exclusive: Flag = False,
        reverse: Flag = False,
        axis: tuple[int, ...] = (),
    ) -> Value:
        over = Over.of(x, axis, axes=axes)
        totals = running(
            Cumulative(-1, product), over.merged(x), -1, int(product), exclusive, reverse
        )
        return over.unmerged(totals, x)

    kind = "products" if product else "sums"
    rule.__doc__ = (
        f"Running {kind}, in the shape of x. An `exclusive` one leaves out its own element."
    )
    named(name)(rule)


_enter_running("cumsum", product=False, operand="x: Summed")
_enter_running("cumprod", product=True, operand="x")
derive_backward(
    "cumsum",
    differs=only_if(
        lambda call: len(call.inputs) == 2,
        "Given the axes as an input, ND4J adds ones as their gradient; integers have none.",
    ),
)
derive_backward(
    "cumprod", differs="ND4J's result is not the derivative, as central differences show."
)


def _neighbours(x: Value) -> tuple[Value, Value]:
    flat = ops.reshape(ops.cast(x, "int64") if x.dtype in ("uint16", "uint32") else x, [-1])
    return ops.slice_axis(flat, 0, stop=-1), ops.slice_axis(flat, 0, start=1)


@named("is_non_decreasing", gives="bool")
@sd_method("math.is_non_decreasing")
@sample([[1, 1], [2, 5]])
@sample([[1, 3], [2, 5]])
def is_non_decreasing(x: Value) -> Value:
    """Whether no element is less than the one before it, in C order."""
    return reduce_all(ops.less_equal(*_neighbours(x)), Over(None))


@named("is_strictly_increasing", gives="bool")
@sd_method("math.is_strictly_increasing")
@sample([[1, 1], [2, 5]])
@sample([[0.5, 1], [2, 5]])
@sample(3)
def is_strictly_increasing(x: Value) -> Value:
    """Whether every element is greater than the one before it, in C order."""
    return reduce_all(ops.less(*_neighbours(x)), Over(None))
