"""Ops that cut a regular part out of an array."""

from collections.abc import Sequence

from dl4py import ops
from dl4py.errors import ConfigurationError, ShapeError
from dl4py.graph import Value, known
from dl4py.library import derive_backward, distinct, named, sample, sd_method
from dl4py.library.attributes import Attributes
from dl4py.library.indices import entries
from dl4py.ops.control import backward
from dl4py.ops.indexing import END, Slice
from dl4py.ops.scattering import within_range
from dl4py.ops.shape import pack

Bound = int | Value
_STRIDED = "begin", "end", "strides"


class Masks(Attributes):
    begin_mask: int = 0
    ellipsis_mask: int = 0
    end_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0


def _known(bound: Bound) -> int:
    return bound if isinstance(bound, int) else int(known(bound))


def _bounds(
    names: Sequence[str], inputs: Sequence[Value | None], arguments: Sequence[int]
) -> list[Sequence[Bound]]:
    """A list for each name: from its input, or from an equal share of the arguments."""
    given, listing = [x for x in inputs if x is not None], ", ".join(names)
    count, rest = divmod(len(arguments), len(names))
    if rest or len(given) not in (0, len(names)) or (given and arguments):
        raise ConfigurationError(
            f"expected {listing}, either as inputs or as i_args, "
            f"found {len(given)} inputs and {len(arguments)} i_args for them"
        )
    if not given:
        return [arguments[i * count : (i + 1) * count] for i in range(len(names))]
    lists: list[Sequence[Bound]] = [*map(entries, given, names)]
    if len(set(lengths := [*map(len, lists)])) > 1:
        raise ShapeError(f"{listing} must be equally long, found the lengths {lengths}")
    return lists


def _cut(x: Value, axis: int, start: Bound, stop: Bound, step: int = 1) -> Value:
    if (start, stop, step) == (0, END, 1):
        return x
    return Slice((axis,))(x, pack([start], x), pack([stop], x), [step])


def _at_most(bound: Bound, most: Bound, what: str, beside: Value) -> Bound:
    if bound == 0:
        return 0
    value = bound if isinstance(bound, Value) else beside.graph.active.constant(bound, "int64")
    return within_range(value, most + 1, what)


@named("slice")
@sd_method(
    "sd.slice(x, begin, size)",
    doc="The block of this size at `begin`. A size of -1 takes all that is left.",
    inputs="x, *converters.as_inputs(begin, size)",
    bounds="converters.as_bounds(begin, size)",
)
@sample(distinct(4, 3, 5), bounds=(1, 0, 2, 2, -1, 3))
@sample(distinct(4, 3), [1, 1], [-1, 2])
@sample(distinct(4, 3), bounds=(1, 0, 4, 1), rejected="a size for axis 0 from 0 to 3, found 4")
@sample(distinct(4, 3), bounds=(-1, 0, 1, 1), rejected="a begin for axis 0 from 0 to 4, found -1")
@sample(distinct(4, 3), bounds=(1, 2), rejected="for each of 2 axes")
def slice_(
    x: Value, begin: Value | None = None, size: Value | None = None, *, bounds: tuple[int, ...] = ()
) -> Value:
    """The block of this size at `begin`. A size of -1 takes all that is left.

    The bounds are every axis's begin and then every axis's size.
    """
    starts, counts = _bounds(("begin", "size"), (begin, size), bounds)
    if len(starts) != x.rank:
        raise ShapeError(f"expected bounds for each of {x.rank} axes, found {len(starts)}")
    for axis, (start, count) in enumerate(zip(starts, counts, strict=True)):
        start = _at_most(start, length := ops.size(x, axis), f"a begin for axis {axis}", x)
        if count == -1:
            x = _cut(x, axis, start, END)
            continue
        taken = count
        if isinstance(count, Value):
            taken = ops.where(ops.equal(count, -1), length - start, count)
        taken = _at_most(taken, length - start, f"a size for axis {axis}", x)
        x = _cut(x, axis, start, start + taken)
        if isinstance(count, int):
            x = ops.ensure_shape(x, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    return x


@named("strided_slice", "stridedslice")
@sd_method(
    "sd.strided_slice(x, begin, end, strides, *, begin_mask, end_mask, ellipsis_mask, "
    "new_axis_mask, shrink_axis_mask)",
    inputs="x, *converters.as_inputs(begin, end, strides)",
    bounds="converters.as_bounds(begin, end, strides)",
)
@sample(distinct(4, 3, 7), bounds=(1, 0, -6, 3, 2, -1, 1, 1, 2))
@sample(distinct(4, 3, 7), begin_mask=1, end_mask=4, bounds=(2, 1, 2, 3, 3, 0, 1, 1, 3))
@sample(distinct(4, 3, 7), new_axis_mask=2, shrink_axis_mask=4, bounds=(1, 0, -1, 3, 0, 0, 1, 1, 1))
@sample(distinct(4, 3, 7), [0, 1], [0, 2], [2, 1], begin_mask=1, end_mask=1, shrink_axis_mask=2)
@sample(
    distinct(4, 3, 7),
    ellipsis_mask=1,
    shrink_axis_mask=2,
    bounds=(0, 1, 0, 2, 1, 1),
    reference=lambda x: x[..., 1],
    differs="ND4J misplaces the bounds that follow an ellipsis; NumPy's slicing gives our result.",
)
@sample(
    distinct(4, 7),
    begin_mask=1,
    end_mask=1,
    bounds=(0, 5, 0, 0, -1, -2),
    reference=lambda x: x[::-1, 5:0:-2],
    differs="With a negative stride ND4J gives wrong elements or none; we slice as NumPy does.",
)
@sample(distinct(4), shrink_axis_mask=1, bounds=(4, 5, 1), rejected="index 4 is outside")
@sample(distinct(4), bounds=(0, 0, 1, 1, 1, 1), rejected="too many indices")
@sample(distinct(4), bounds=(0, 1), rejected="expected begin, end, strides")
def strided_slice(
    x: Value,
    begin: Value | None = None,
    end: Value | None = None,
    strides: Value | None = None,
    *,
    masks: Masks,
    bounds: tuple[int, ...] = (),
) -> Value:
    """`x[begin[0]:end[0]:strides[0], begin[1]:end[1]:strides[1], …]`, as TensorFlow spells it.

    Bit i of a mask makes entry i lose its begin, lose its end, be `...`, be `None`, or be the
    single index `begin[i]`. As ND4J's arguments, every begin comes before every end and stride.
    """
    starts, stops, steps = _bounds(_STRIDED, (begin, end, strides), bounds)
    used = (1 << len(starts)) - 1
    if (masks.ellipsis_mask & used).bit_count() > 1:
        raise ConfigurationError("only one entry can be an ellipsis")
    indexed = (used & ~(masks.ellipsis_mask | masks.new_axis_mask)).bit_count()
    if (skipped := x.rank - indexed) < 0:
        raise ShapeError(f"too many indices: expected at most {x.rank}, found {indexed}")
    axis = 0
    for entry, (start, stop, stride) in enumerate(zip(starts, stops, steps, strict=True)):
        bit = 1 << entry
        if masks.ellipsis_mask & bit:
            axis += skipped
        elif masks.new_axis_mask & bit:
            x, axis = ops.unsqueeze(x, axis), axis + 1
        elif masks.shrink_axis_mask & bit:
            x = ops.gather(x, start, axis)
        else:
            step = _known(stride)
            first, last = (0, END) if step > 0 else (END, -END)
            start = first if masks.begin_mask & bit else start
            stop = last if masks.end_mask & bit else stop
            x, axis = _cut(x, axis, start, stop, step), axis + 1
    return x


@named("strided_slice_bp")
@sample(distinct(4, 7), distinct(2, 3), bounds=(1, -6, 3, -1, 1, 2))
@sample(distinct(4, 7), distinct(2), [0, 1], [3, 2], [2, 1], shrink_axis_mask=2)
def strided_slice_bp(
    x: Value,
    gradient: Value,
    begin: Value | None = None,
    end: Value | None = None,
    strides: Value | None = None,
    *,
    masks: Masks,
    bounds: tuple[int, ...] = (),
) -> Value:
    """The backward pass of `strided_slice`."""
    lists = _bounds(_STRIDED, (begin, end, strides), bounds)
    numbers = tuple(_known(bound) for listed in lists for bound in listed)
    return backward(lambda x: [strided_slice(x, masks=masks, bounds=numbers)], [x], [gradient])[0]


derive_backward("slice", of=[0])
