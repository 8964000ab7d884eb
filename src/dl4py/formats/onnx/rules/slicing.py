"""Ops that cut a tensor, or surround it."""

from itertools import accumulate, pairwise
from typing import Literal

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.operands import fixed_float, listed, required, scalar
from dl4py.graph import Value, known_size
from dl4py.graph.types import clash
from dl4py.library.integers import as_shape, checked_sizes, distinct_axes
from dl4py.ops.elementwise import floor_mod
from dl4py.ops.indexing import END, Slice
from dl4py.ops.ranges import arange
from dl4py.ops.shape import pack

_OPEN_ENDS = 2**31 - 1, 2**63 - 1
"""Exporters write "to the end" as the largest integer."""


@rule("Slice", form="rearrange")
def slice_(
    x: Value,
    first: Value | None = None,
    last: Value | None = None,
    along: Value | None = None,
    steps: Value | None = None,
    *,
    starts: tuple[int, ...] | None = None,
    ends: tuple[int, ...] | None = None,
    axes: tuple[int, ...] | None = None,
) -> Value:
    begins, stops = _bounds(first, starts, "starts"), _bounds(last, ends, "ends")
    chosen = distinct_axes(x, listed(along, axes) or range(len(begins)))
    strides = listed(steps, None) or [1] * len(begins)
    if not len(begins) == len(stops) == len(chosen) == len(strides):
        raise ShapeError("expected as many starts as ends, axes and steps")
    for i, (axis, begin, stride) in enumerate(zip(chosen, begins, strides, strict=True)):
        # Going backwards from before the front gives the first element; Python gives none.
        if stride < 0 and (isinstance(begin, Value) or begin < -1):
            front = -ops.size(x, axis)
            is_fixed = isinstance(begin, int) and isinstance(front, int)
            begins[i] = max(begin, front) if is_fixed else ops.maximum(begin, front)  # type: ignore[type-var]
    begins, stops = [*map(_within_end, begins)], [*map(_stop, stops, strides)]
    return Slice(tuple(chosen))(x, pack(begins, x), pack(stops, x), strides)


def _bounds(given: Value | None, attribute: tuple[int, ...] | None, what: str) -> list[int | Value]:
    vector = given and as_shape(given)
    numbers = vector.type.elements if vector else required(listed(None, attribute), what)
    bounds: list[int | Value] = []
    for position, number in enumerate(numbers):
        if isinstance(number, int):
            bounds.append(number)
        elif vector:
            bounds.append(ops.gather(vector, position, 0))
    return bounds


def _within_end(bound: int | Value) -> int | Value:
    """As END, a bound keeps a symbolic size."""
    if isinstance(bound, Value):
        return bound
    return END if bound in _OPEN_ENDS else max(-END, min(bound, END))


def _stop(bound: int | Value, stride: int) -> int | Value:
    """In ONNX Runtime, an open end that is approached backwards is the front."""
    if stride > 0:
        return _within_end(bound)
    if isinstance(bound, int):
        return -END if bound in _OPEN_ENDS else _within_end(bound)
    wide = ops.cast(bound, "int64")
    return ops.where(ops.logical_or(*(ops.equal(wide, end) for end in _OPEN_ENDS)), -END, wide)


@rule("Split", form="rearrange")
def split(
    x: Value,
    given: Value | None = None,
    *,
    axis: int = 0,
    split: tuple[int, ...] | None = None,
    num_outputs: int | None = None,
    output_count: int,
) -> tuple[Value, ...]:
    length = x.shape[x.type.axis(axis)]
    if not (sizes := listed(given, split)):
        if num_outputs is None:
            return ops.split(x, output_count, axis)
        if num_outputs != output_count:
            raise ShapeError(f"num_outputs is {num_outputs}, but it has {output_count} outputs")
        length = known_size(x, axis)
        most = -(-length // max(num_outputs, 1))
        sizes = [max(0, min(most, length - i * most)) for i in range(num_outputs)]
    if len(checked_sizes(sizes)) != output_count or clash(length, sum(sizes)):
        raise ShapeError(f"expected {output_count} sizes that add up to {length}, found {sizes}")
    x = ops.ensure_shape(
        x, tuple(sum(sizes) if i == axis % x.rank else None for i in range(x.rank))
    )
    return tuple(ops.slice_axis(x, axis, *ends) for ends in pairwise([0, *accumulate(sizes)]))


@rule("Pad")
def pad(
    x: Value,
    amounts: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    pads: tuple[int, ...] | None = None,
    value: float = 0.0,
) -> Value:
    """A negative amount crops."""
    numbers = required(listed(amounts, pads), "pads")
    chosen = distinct_axes(x, listed(axes, range(x.rank)) or ())
    if len(numbers) != 2 * len(chosen):
        raise ShapeError(f"expected 2 pads for each of {len(chosen)} axes, found {numbers}")
    sides = {axis: (numbers[i], numbers[len(chosen) + i]) for i, axis in enumerate(chosen)}
    added = [(max(a, 0), max(b, 0)) for a, b in (sides.get(i, (0, 0)) for i in range(x.rank))]
    if mode == "constant":
        number = fixed_float(fill) if fill else value
        padded = (
            _filled(x, added, fill) if fill and number is None else ops.pad(x, added, number or 0)
        )
        return _cropped(padded, sides)
    x = _cropped(x, sides)
    for axis, (before, after) in enumerate(added):
        if before or after:
            x = ops.gather(x, _sources(x, axis, before, after, mode), axis)
    return x


def _cropped(x: Value, sides: dict[int, tuple[int, int]]) -> Value:
    for axis, (before, after) in sides.items():
        if min(before, after) < 0:
            x = ops.slice_axis(x, axis, max(-before, 0), after if after < 0 else END)
    return x


def _filled(x: Value, added: list[tuple[int, int]], fill: Value) -> Value:
    for axis, counts in enumerate(added):
        if any(counts):
            sizes = ops.sizes(x)
            before, after = (
                ops.expand(scalar(fill), [*sizes[:axis], count, *sizes[axis + 1 :]])
                for count in counts
            )
            x = ops.concat([before, x, after], axis)
    return x


def _sources(x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    """For each place along the padded axis, the place in `x` that it copies."""
    if x.shape[axis] == 0:
        raise ShapeError(f"axis {axis} is empty, so there is nothing to pad it with")
    length = ops.gather(ops.shape_of(x), axis, 0)
    places = arange(length + (before + after), x) - before
    if mode == "edge":
        return ops.minimum(ops.maximum(places, 0), length - 1)
    if mode == "wrap":
        return floor_mod(places, length)
    period = ops.maximum(2 * length - 2, 1)
    places = floor_mod(places, period)
    return ops.minimum(places, period - places)
