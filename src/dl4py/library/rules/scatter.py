"""Ops that change the elements at given positions, in a copy.

Updates that meet at one position all count, in their order. So `lock` changes nothing, and the
indices are always checked.
"""

from collections.abc import Callable

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, UnsupportedError
from dl4py.graph import Value, known_shape
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.indices import checked_coordinates, checked_rows, entries, flat, quotient
from dl4py.ops.scattering import ScatterND

Scatter = Callable[[Value, Value, Value], Value]
"""Takes an array, checked coordinates in it, and updates."""


def _divide(x: Value, at: Value, updates: Value) -> Value:
    return quotient(x, ScatterND("mul")(ops.full(ops.sizes(x), 1, like=x), at, updates))


SCATTERS: dict[str, Scatter] = {
    "update": ScatterND("none"),
    "add": ScatterND("add"),
    "sub": lambda x, at, by: ScatterND("add")(x, at, -by if by.type.is_float else 0 - by),
    "mul": ScatterND("mul"),
    "div": _divide,
    "max": ScatterND("max"),
    "min": ScatterND("min"),
}
_OPERATIONS = {0: "add", 1: "sub", 2: "mul", 3: "div", 6: "update"}


def _on_rows(kind: str, x: Value, indices: Value, updates: Value) -> Value:
    if indices.rank == 2 and updates.rank == x.rank and 1 in known_shape(indices):
        indices = flat(indices)  # to ND4J a single row or column is a vector too
    return SCATTERS[kind](x, ops.unsqueeze(checked_rows(indices, x), -1), updates)


def _by_rows(name: str, kind: str, effect: str) -> None:
    @named(
        name, f"Scatter{kind.title()}", doc=f"x with the rows at the indices {effect} the updates."
    )
    @sd_method(f"sd.{name}(x, indices: Indices, updates)" if kind != "update" else "")
    @sample(distinct(5, 3), [4, 0, 4, 1], distinct(4, 3))
    @sample(distinct(5, 2), [[4, 0, 3], [1, 2, 2]], distinct(2, 3, 2))
    @sample(distinct(5, 3), [[4], [0]], distinct(2, 3), lock=True)
    @sample([7, -7, 9], [1, 0], [2, 3])
    @sample(distinct(5, 3), [5], distinct(1, 3), rejected="indices from 0 to 4, found 5")
    @sample(distinct(5, 3), [1], distinct(1, 2), rejected="updates of the shape [1, 3]")
    def rule(
        x: Value, indices: Value, updates: Value, *, lock: bool = False, check_indices: bool = True
    ) -> Value:
        return _on_rows(kind, x, indices, updates)


_by_rows("scatter_add", "add", "increased by")
_by_rows("scatter_sub", "sub", "decreased by")
_by_rows("scatter_mul", "mul", "multiplied by")
_by_rows("scatter_div", "div", "divided by")
_by_rows("scatter_max", "max", "raised to at least")
_by_rows("scatter_min", "min", "lowered to at most")
_by_rows("scatter_upd", "update", "replaced by")

_AT = [[2, 0], [1, 3], [2, 0], [0, 1]]


def _by_coordinates(kind: str, effect: str) -> None:
    @named(f"scatter_nd_{kind}", doc=f"x with the slices at the coordinates {effect} the updates.")
    @sample(distinct(3, 4, 5), _AT, distinct(4, 5))
    @sample(distinct(3, 4), _AT, distinct(4), lock=True)
    @sample(distinct(3, 3), _AT, distinct(4), rejected="axis 1 from 0 to 2, found 3")
    def rule(
        x: Value, indices: Value, updates: Value, *, lock: bool = False, check_indices: bool = True
    ) -> Value:
        return SCATTERS[kind](x, checked_coordinates(indices, x), updates)


_by_coordinates("add", "increased by")
_by_coordinates("sub", "decreased by")
_by_coordinates("update", "replaced by")


@named("scatter_nd", gives=1)
@sample(_AT, distinct(4, 5), [3, 4, 5])
def scatter_nd(
    indices: Value, updates: Value, shape: Value, *, lock: bool = False, check_indices: bool = True
) -> Value:
    """Zeros of this shape, with the updates added at the coordinates."""
    zeros = ops.full(entries(shape, "sizes"), 0, like=updates)
    return ScatterND("add")(zeros, checked_coordinates(indices, zeros), updates)


@named("scatter_update", "scatterupdate")
@sd_method(
    "sd.scatter_update(x, indices: Indices, updates)",
    doc="x with the rows at the indices replaced by the updates.",
)
@sample(
    distinct(3, 2),
    [2, 0],
    distinct(2, 2),
    reference=lambda x, indices, updates: np.stack([updates[1], x[1], updates[0]]),
    differs="ND4J fails on the three inputs that Java's `scatterUpdate` gives it; "
    "we replace the rows, as its documentation says.",
)
@sample(
    distinct(4, 3),
    distinct(4, 2),
    plan=(1, 1, 0, 2, 2, 0),
    reference=lambda x, updates: x - updates @ np.eye(3)[[2, 0]],
    differs="ND4J writes the result into its first input and leaves the output unset; "
    "we return it.",
)
@sample(distinct(4, 3), distinct(4, 2), plan=(1, 1, 0, 3, 2, 0), rejected="expected the i_args")
@sample(distinct(4, 3), distinct(4, 1), plan=(4, 1, 0, 1, 2), rejected="the operation 4")
def scatter_update(
    x: Value,
    indices_or_updates: Value,
    updates: Value | None = None,
    *,
    plan: tuple[int, ...] = (),
    lock: bool = False,
    check_indices: bool = True,
) -> Value:
    """x with some slices changed: `scatter_upd` for three inputs, and by a plan for two.

    The plan is an operation (0 add, 1 subtract, 2 multiply, 3 divide, 6 replace), the number of
    axes that a slice spans, those axes, the number of slices, and the slices' numbers.
    """
    if updates is not None and not plan:
        return _on_rows("update", x, indices_or_updates, updates)
    operation, rank, *rest = plan if len(plan) > 2 else (0, 0)
    axes, counted = rest[:rank], rest[rank:]
    if updates is not None or not counted or counted[0] != len(counted) - 1:
        raise ConfigurationError(
            "expected the i_args operation, count, axes…, count, indices… with two inputs, "
            f"or none with three, found {list(plan)}"
        )
    if operation not in _OPERATIONS:
        raise UnsupportedError(f"the operation {operation} is none of {list(_OPERATIONS)}")
    inner = sorted(map(x.type.axis, axes))
    order = [axis for axis in range(x.rank) if axis not in inner] + inner

    def as_rows(array: Value) -> Value:
        sizes = [ops.size(array, axis) for axis in inner]
        return ops.reshape(ops.transpose(array, order), [-1, *sizes])

    indices = x.graph.active.constant(counted[1:], "int64")
    rows = _on_rows(_OPERATIONS[operation], as_rows(x), indices, as_rows(indices_or_updates))
    moved = ops.reshape(rows, [ops.size(x, axis) for axis in order])
    return ops.transpose(moved, [*map(order.index, range(x.rank))])
