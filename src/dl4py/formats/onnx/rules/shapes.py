"""Ops that read a shape, or give the same elements another."""

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.formats.importing.rules import forward
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.operands import listed, required
from dl4py.graph import Value, known_shape
from dl4py.library.integers import as_shape
from dl4py.library.rules import manipulation, shapes
from dl4py.ops import shape as core
from dl4py.ops.indexing import END


@rule("Shape")
def shape(x: Value, *, start: int = 0, end: int = END) -> Value:
    sizes = ops.shape_of(x)
    return sizes if (start, end) == (0, END) else ops.slice_axis(sizes, 0, start, end)


@rule("Reshape", form="rearrange")
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    """Without `allowzero`, a 0 stands for the size that `x` has there."""
    wanted = shape.type.elements
    if allowzero or not {0, None} & set(wanted):
        return core.Reshape()(x, shape)
    if 0 in wanted[x.rank :]:
        raise ShapeError(f"a 0 in the shape {list(wanted)} stands for an axis that {x.type} lacks")

    def size_of(axis: int) -> int | Value:
        if wanted[axis] == 0:
            return ops.size(x, axis)
        given = ops.gather(shape, axis, 0)
        if wanted[axis] is None and axis < x.rank:
            return ops.where(ops.equal(given, 0), ops.size(x, axis), given)
        return given

    return ops.reshape(x, [*map(size_of, range(len(wanted)))])


@rule("Flatten", form="rearrange")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return shapes.flatten_2d(x, axis=axis)


@rule("Squeeze", form="rearrange")
def squeeze(x: Value, at: Value | None = None, *, axes: tuple[int, ...] | None = None) -> Value:
    ones = listed(at, axes) or [axis for axis, size in enumerate(known_shape(x)) if size == 1]
    return core.squeeze(x, *ones)


@rule("Unsqueeze", form="rearrange")
def unsqueeze(x: Value, at: Value | None = None, *, axes: tuple[int, ...] | None = None) -> Value:
    new = required(listed(at, axes), "axes")
    if len({axis % (x.rank + len(new)) for axis in new}) < len(new):
        raise ShapeError(f"the axes {new} name one of them twice")
    return ops.unsqueeze(x, *new)


@rule("Transpose", form="rearrange")
def transpose(x: Value, *, perm: tuple[int, ...] | None = None) -> Value:
    return ops.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@rule("Expand", form="rearrange")
def expand(x: Value, shape: Value) -> Value:
    return core.Expand()(x, as_shape(shape))


@rule("Concat", form="rearrange")
def concat(first: Value, *others: Value, axis: int) -> Value:
    return ops.concat([first, *others], axis)


@rule("dl4py.MoveAxis")
def move_axis(x: Value, *, source: int, destination: int) -> Value:
    """No op of ONNX's. Scan needs it as a rule, which can wait until the rank is known."""
    return ops.move_axis(x, source, destination)


rule("Size")(forward(shapes.size))
rule("Tile", form="rearrange")(forward(manipulation.tile, "x repeats"))
