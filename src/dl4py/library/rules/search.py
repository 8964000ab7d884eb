"""Ops that find elements by their values."""

import numpy as np

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Type, Value, known_shape
from dl4py.graph.types import same_dtype
from dl4py.library import distinct, named, sample, sd_method
from dl4py.library.arguments import Flag
from dl4py.library.conditions import matches
from dl4py.library.indices import check_leading, checked_rows, flat, number, whole
from dl4py.library.table import DTypes
from dl4py.ops import searching
from dl4py.ops.ranges import positions
from dl4py.ops.requiring import require
from dl4py.ops.scattering import ScatterND, gather_elements, within_range
from dl4py.ops.searching import Unique, nonzero


@named("top_k", gives=(0, "int64"))
@sd_method(
    "nn.top_k(x, k, *, sorted)",
    doc="The k largest elements along the last axis, largest first, and their positions.\n\n"
    "Unless they are `sorted`, they keep their order in x.",
    is_sorted="sorted",
)
@sample(distinct(2, 3, 5), k=3)
@sample(distinct(2, 7), 4, is_sorted=False)
@sample(
    distinct(5),
    k=1,
    k_after_flag=3,
    reference=lambda x: (np.sort(x)[:-4:-1], np.argsort(-x)[:3]),
    differs="Java's `TopK` passes `sorted` and then k, of which ND4J takes the first for k; "
    "we give the k elements that were asked for.",
)
@sample(
    [1, 2, 2, 1, 2],
    k=4,
    reference=lambda x: (np.sort(x)[:-5:-1], np.argsort(-x, kind="stable")[:4]),
    differs="ND4J loses elements that are equal and repeats positions; "
    "we give what NumPy's stable sort does.",
)
@sample(distinct(3), k=4, rejected="cannot take 4 elements")
def top_k(
    x: Value,
    k_input: Value | None = None,
    *,
    k: int = 1,
    k_after_flag: int | None = None,
    is_sorted: bool = True,
) -> tuple[Value, Value]:
    """The k largest elements along the last axis, and their positions.

    They come largest first, or else in their order in x. Two i_args are Java's `sorted` and k.
    """
    if k_after_flag is not None:
        k, is_sorted = k_after_flag, is_sorted and bool(k)
    values, places = searching.top_k(x, number(k_input, k, "k"))
    if not is_sorted:
        places, _ = searching.sort(places)
        values = gather_elements(x, places, -1)
    return values, places


@named("in_top_k", gives="bool")
@sd_method("sd.in_top_k(predictions, targets, k)")
@sample(distinct(4, 5), [0, 4, 2, 1], k=2)
@sample([[1.0, 2, 2], [1, 2, 2]], [1, 2], k=1, constant=(0,))
@sample(distinct(2, 5), [0, 5], k=2, rejected="from 0 to 4, found 5")
def in_top_k(
    predictions: Value, targets: Value, k_input: Value | None = None, *, k: int | None = None
) -> Value:
    """Whether each row's target is among its k largest. Of equal ones the first counts."""
    predictions = ops.ensure_shape(predictions, (None, None))
    targets = ops.ensure_shape(whole(targets, "targets"), predictions.shape[:1])
    _, places = searching.top_k(predictions, number(k_input, k, "k"))
    hits = ops.equal(places, ops.unsqueeze(checked_rows(targets, predictions, 1), 1))
    return ops.greater(ops.reduce("sum", ops.cast(hits, "int64"), [1]), 0)


@named("nth_element")
@sample(distinct(2, 3, 5), 1)
@sample(distinct(7), 2, reverse=True)
@sample(distinct(2, 3), 3, rejected="n from 0 to 2, found 3")
def nth_element(x: Value, n: Value, *, reverse: Flag = False) -> Value:
    """What would be at position n of the last axis if that were sorted, or sorted in reverse."""
    place = within_range(whole(ops.reshape(n, []), "n"), ops.size(x, x.type.axis(-1)), "n")
    values, _ = searching.top_k(x, place + 1, smallest=not reverse)
    return ops.gather(values, -1, -1)


@named("unique", gives=(0, "int64"), data_decides_sizes=True)
@sd_method("sd.unique")
@sample([[3.0, 1.0, 3.0], [2.0, 1.0, -4.0]], constant=(0,))
@sample(distinct(4))
def unique(x: Value) -> tuple[Value, Value]:
    """The distinct elements in the order of their first appearance, and which each element is."""
    return unique_with_counts(x)[:2]


@named("unique_with_counts", gives=(0, "int64", "int64"), data_decides_sizes=True)
@sd_method("sd.unique_with_counts")
@sample(np.array([5, 2, 5, 9, 2, 2], "int32"))
def unique_with_counts(x: Value) -> tuple[Value, Value, Value]:
    """What `unique` gives, and how often each distinct element occurs."""
    values, _, inverse, counts = Unique().outputs(flat(x))
    return values, inverse, counts


def _where_true(condition: Value) -> Value:
    return ops.gather(nonzero(flat(condition)), 0, 1)


@named("listdiff", "ListDiff", gives=(0, "int64"), data_decides_sizes=True)
@sd_method("sd.list_diff")
@sample([3, 9, 1, 7, 3, 9], [9, 4, 1])
@sample(distinct(4), [7.0])
def listdiff(x: Value, y: Value) -> tuple[Value, Value]:
    """The elements of the vector x that are not in the vector y, and their positions."""
    x, y = (ops.ensure_shape(vector, (None,)) for vector in (x, y))
    # Behind y, an element is new if its first appearance is not within y.
    _, first, inverse, _ = Unique().outputs(ops.concat([y, x], 0))
    is_new = ops.greater_equal(ops.gather(first, inverse, 0), ops.size(y, 0))
    places = _where_true(is_new) - ops.size(y, 0)
    return ops.gather(x, places, 0), places


@named("choose", gives=(0, "int64"), data_decides_sizes=True)
@sample(distinct(3, 4), mode=3, value=0.5)
@sample([1.000001, 1.0001, -1.0], mode=0, value=1, constant=(0,))
@sample(distinct(3, 4), distinct(3, 4).T.reshape(3, 4) + 0.01, mode=2)
@sample(distinct(7), 1.0, mode=7)
@sample(0.5, distinct(7), mode=3)
def choose(
    x: Value, other: Value | None = None, *, mode: int, value: float = 0.0
) -> tuple[Value, Value]:
    """The elements that meet a condition against a value or another array, and their number.

    `mode` is the condition's number, as in `match_condition`.
    """
    if other is not None:
        x, other = flat(x), flat(other)
        if known_shape(x) == (1,):
            x, other = other, x
    places = _where_true(matches(x, mode, value if other is None else other, eps=1e-5))
    return ops.gather(flat(x), places, 0), ops.gather(ops.shape_of(places), 0, 0)


def _rows_from_either(condition: Value, x: Value, y: Value) -> Value:
    if not x.type.admits(y.shape):
        raise ShapeError(f"x and y must have one shape, found {x.type} and {y.type}")
    check_leading(x, condition, "the condition")
    return ops.where(ops.unsqueeze(condition, *range(condition.rank, x.rank)), x, y)


def _refuse_x_alone(x: Value | None) -> None:
    if x is not None:
        raise ConfigurationError("expected a condition alone or with both x and y, found 2 inputs")


_MASK = distinct(3, 4) > 0


@named("Where", gives=lambda _, *x: 1 if x else "int64", data_decides_sizes=True)
@sd_method(
    "sd.argwhere(x)",
    doc="A row of coordinates for each element that is not zero: DL4J's `where(condition)`.",
)
@sample(distinct(2, 3, 4) > 0)
@sample([0, 3, 0, -1])
@sample(_MASK, distinct(3, 4), distinct(3, 4) * 3)
@sample([True, False, True], distinct(3, 4), distinct(3, 4) * 3)
@sample(
    [[False, False]],
    reference=np.argwhere,
    differs="Where nothing holds, ND4J's result has no axes; ours has no rows, as NumPy's.",
)
@sample(_MASK, distinct(3, 4), rejected="found 2 inputs")
def where(condition: Value, x: Value | None = None, y: Value | None = None) -> Value:
    """The coordinates at which the condition holds; or x there and y elsewhere.

    The condition may be a vector, which then chooses whole rows.
    """
    if x is not None and y is not None:
        return _rows_from_either(ops.cast(condition, "bool"), x, y)
    _refuse_x_alone(x)
    return nonzero(condition)


def _where_np_gives(condition: Type, *others: Type) -> DTypes:
    if not others and condition.dims is None:
        raise ShapeError("there is an output for each axis, so the rank must be known")
    return 1 if others else ["int64"] * condition.rank


@named("where_np", gives=_where_np_gives, data_decides_sizes=True, counts_outputs_by_shape=True)
@sample(_MASK)
@sample(_MASK, distinct(3, 4), distinct(3, 4) * 3)
@sample(_MASK, distinct(3, 4), 1.5)
@sample([True, False, True], distinct(3, 4), distinct(3, 4) * 3)
@sample(_MASK, distinct(3, 4), distinct(2), rejected="fewer elements")
def where_np(condition: Value, x: Value | None = None, y: Value | None = None) -> list[Value]:
    """NumPy's `nonzero`; or x with y's elements, one after another, where the condition holds.

    The second is NumPy's `place`, not its `where`. A vector chooses whole rows, as in `Where`.
    """
    at = nonzero(condition)
    if x is None or y is None:
        _refuse_x_alone(x)
        return [ops.gather(at, axis, 1) for axis in range(condition.rank)]
    same_dtype(x.type, y.type)
    condition = ops.cast(condition, "bool")
    if known_shape(condition) != known_shape(x):
        return [_rows_from_either(condition, x, y)]
    if known_shape(y := flat(y)) == (1,):
        return [ops.where(condition, ops.reshape(y, []), x)]
    turns = flat(positions(at, 0))
    enough = ops.less(turns, ops.size(y, 0))
    turns = require(turns, enough, "y has fewer elements than the condition has true ones")
    return [ScatterND()(x, at, ops.gather(y, turns, 0))]
