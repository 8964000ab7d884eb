"""What many rules ask of their inputs."""

from collections.abc import Callable, Sequence

from dl4py import ops
from dl4py.errors import FormatError
from dl4py.graph import Constant, Value, known
from dl4py.library.integers import integers
from dl4py.ops.shape import Reshape


def listed(given: Value | None, attribute: Sequence[int] | None) -> list[int] | None:
    """Integers that are an attribute in older opsets, and an input in newer ones."""
    if given is not None:
        return integers(given, "its sizes or axes")
    return None if attribute is None else list(attribute)


def required(numbers: list[int] | None, what: str) -> list[int]:
    if numbers is None:
        raise FormatError(f"expected {what}, as an input or as an attribute")
    return numbers


def scalar(x: Value) -> Value:
    """Exporters often write a vector of one element where the standard asks for a scalar."""
    return x if x.type.dims == () else Reshape()(x, [])


def fixed_float(x: Value) -> float | None:
    """The number in a float constant, for the ops that are quicker with one."""
    op = x.producer.op
    is_fixed = isinstance(op, Constant) and x.type.is_float and op.array.size == 1
    return float(known(x).item()) if is_fixed else None


def in_floats(function: Callable[[Value], Value], x: Value) -> Value:
    """`function` in at least single precision, with the result in the type of `x`."""
    wide = "float32" if x.type.is_float and x.dtype != "float64" else "float64"
    return ops.cast(function(ops.cast(x, wide)), x.dtype)
