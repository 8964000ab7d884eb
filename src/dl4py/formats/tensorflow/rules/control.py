"""Defaults, checks and conditions, and what is left of variables in a frozen graph."""

from dl4py import ops
from dl4py.formats.tensorflow import rule
from dl4py.graph import Shape, Value, known_shape
from dl4py.ops.passthrough import LoosenShape
from dl4py.ops.requiring import require


@rule("PlaceholderWithDefault")
def placeholder_with_default(default: Value, *, dtype: str, shape: Shape | None) -> Value:
    """It is no input, but can be fed like any other value."""
    return LoosenShape(shape)(default)


@rule("Assert", gives="bool")
def assertion(condition: Value, *, message: str = "", summarize: int = 3) -> Value:
    """The reader makes the message from the text among the node's inputs."""
    return require(condition, condition, f"assertion failed: {message}".removesuffix(": "))


@rule("Print")
def printing(
    x: Value, *, U: object = (), message: str = "", first_n: int = -1, summarize: int = 3
) -> Value:
    """Prints nothing."""
    return ops.identity(x)


@rule("ToBool", gives="bool")
def to_bool(x: Value) -> Value:
    """A scalar is true unless it is zero, and any other tensor unless it is empty."""
    if x.rank:
        return x.graph.active.constant(0 not in known_shape(x))
    return ops.cast(x, "bool")


@rule("ReadVariableOp", form="rearrange")
def read_variable(frozen: Value, *, dtype: str) -> Value:
    return ops.identity(frozen)


# An op that would change a variable gives its new value, and stores nothing.


@rule("Assign", gives=1)
def assign(
    old: Value, new: Value, *, validate_shape: bool = True, use_locking: bool = True
) -> Value:
    return ops.identity(new)


@rule("AssignAdd")
def assign_add(old: Value, change: Value, *, use_locking: bool = False) -> Value:
    return old + change


@rule("AssignSub")
def assign_sub(old: Value, change: Value, *, use_locking: bool = False) -> Value:
    return old - change
