"""Reading arithmetic, in whichever order and grouping it was written."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from dl4py.graph import Constant, Node, Value
from dl4py.ops.elementwise import Binary, Unary
from dl4py.ops.shape import Reshape

_COMMUTATIVE = "add", "mul", "minimum", "logical_and", "logical_or"
_DEPTH = 4  # no pattern has longer products, and a limit keeps planning linear


def is_sized(*values: Value | None) -> bool:
    """Whether these are tensors with known sizes and at least one element."""
    return all(x and x.type.is_tensor and x.type.is_static and 0 not in x.shape for x in values)


def is_plain(*values: Value | None) -> bool:
    """Whether these are sized floats of full precision."""
    return all(x and x.dtype in ("float32", "float64") for x in values) and is_sized(*values)


def number(x: Value) -> float | None:
    """The element of a constant whose elements are all equal."""
    match x.producer.op:
        case Constant(array) if array.size and array.flat[0] == array.flat[-1]:
            return float(array.flat[0]) if (array == array.flat[0]).all() else None
    return None


def is_close(found: float | None, wanted: float, like: Value) -> bool:
    """Whether two numbers differ only by a few roundings to the type of `like`."""
    tolerance = 4 * float(np.finfo(like.dtype).eps)
    return found is not None and math.isclose(found, wanted, rel_tol=tolerance)


def argument(x: Value, name: str) -> Value | None:
    """y, if x is the function of this name applied to y."""
    op = x.producer.op
    return x.producer.inputs[0] if isinstance(op, Unary) and op.name == name else None


def operands(node: Node, name: str) -> Sequence[tuple[Value, Value]]:
    """Those of a binary function of this name, and in both orders if that makes no difference."""
    if not isinstance(node.op, Binary) or node.op.name != name:
        return ()
    a, b = node.inputs
    assert a
    assert b
    return ((a, b), (b, a)) if name in _COMMUTATIVE else ((a, b),)


def with_number(node: Node, name: str) -> tuple[Value, float] | None:
    """(x, k), if the node is the function of x and a constant k, and has the shape of x."""
    for x, constant in operands(node, name):
        if (k := number(constant)) is not None and constant.rank <= len(dims := x.type.dims or ()):
            pairs = zip(constant.shape[::-1], dims[::-1], strict=False)
            return (x, k) if all(n in (1, m) for n, m in pairs) else None
    return None


def other_than(node: Node, name: str, k: float) -> Value | None:
    """x, if the node is the function of x and the number k."""
    found = with_number(node, name)
    return found[0] if found and is_close(found[1], k, found[0]) else None


def scaled(node: Node) -> tuple[Value, float] | None:
    """(x, k), if the node is k·x."""
    if (quotient := with_number(node, "div")) and quotient[1]:
        return quotient[0], 1 / quotient[1]
    return with_number(node, "mul")


def scalings(x: Value) -> Iterator[tuple[Value, float]]:
    """Each (y, k) for which x is k·y, from (x, 1) inwards."""
    k = 1.0
    for _ in range(_DEPTH):
        yield x, k
        if not (inner := scaled(x.producer)):
            return
        x, k = inner[0], k * inner[1]


def unscaled(x: Value, k: float) -> Value | None:
    """y, if x is k·y."""
    return next((y for y, found in scalings(x) if is_close(found, k, x)), None)


def factors(
    node: Node, whole: Value | None = None, depth: int = _DEPTH
) -> tuple[list[Value], float]:
    """A product as its tensors, in no order, and its coefficient. `whole` is not taken apart."""
    parts: list[Value] = []
    k = 1.0
    if factor := scaled(node):
        parts, k = [factor[0]], factor[1]
    elif pairs := operands(node, "mul"):
        parts = [*pairs[0]]
    elif (power := with_number(node, "pow")) and power[1] in (2, 3):
        parts = [power[0]] * int(power[1])
    found = []
    for part in parts:
        is_split = depth and part is not whole
        inner, scale = factors(part.producer, whole, depth - 1) if is_split else ([], 1.0)
        found += inner or [part]
        k *= scale
    return found, k


def is_power(x: Value, base: Value, exponent: int, k: float = 1.0) -> bool:
    """Whether x is k·base^exponent."""
    parts, found = factors(x.producer, whole=base)
    return parts == [base] * exponent and is_close(found, k, x)


def vector_along(operand: Value, x: Value, axis: int) -> Value | None:
    """`operand` as a vector, if it broadcasts against x with one element for each along `axis`."""
    if not is_plain(operand, x) or operand.dtype != x.dtype or not x.rank:
        return None
    axis = x.type.axis(axis)
    wanted = tuple(n if i == axis else 1 for i, n in enumerate(x.shape))
    fits = (1,) * (x.rank - operand.rank) + operand.shape == wanted
    return Reshape()(operand, [x.type.sizes[axis]]) if fits else None
