"""Activation functions that a file spells out, as one op each."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from dl4py.compiler.simplify.rewrites.patterns import (
    argument,
    factors,
    is_close,
    is_plain,
    is_power,
    operands,
    other_than,
    unscaled,
)
from dl4py.compiler.simplify.rewrites.table import Inputs, rewrite
from dl4py.graph import Constant, Node, Op, Value
from dl4py.ops.elementwise import (
    Binary,
    Clip,
    Unary,
    erf_gelu,
    hard_swish,
    mish,
    relu6,
    swish,
    tanh_gelu,
)


@rewrite(Binary, for_export=True)
def find_swish(op: Op, inputs: Inputs) -> Value | None:
    """ONNX writes it as x·sigmoid(x), and TensorFlow as x·sigmoid(1·x)."""
    match op, inputs:
        case Binary("mul"), [Value() as x, Value(producer=Node(Unary("sigmoid"), [inner]))]:
            match inner:
                case Value(producer=Node(Binary("mul"), [Value(producer=Node(Constant(k))), y])):
                    inner = y if not k.ndim and k == 1 else inner
            return swish(x) if inner is x and x.type.is_float else None
    return None


class _Gated(NamedTuple):
    """function(x) = k·x·gate."""

    function: Unary
    x: Value | None
    k: float


def _gated_by(gate: Value) -> Iterator[_Gated]:
    yield _Gated(swish, argument(gate, "sigmoid"), 1)
    if inner := argument(gate, "tanh"):
        yield _Gated(mish, argument(inner, "softplus"), 1)
    if inner := argument(gate, "erfc"):
        yield _Gated(erf_gelu, unscaled(inner, -math.sqrt(0.5)), 0.5)
    if odd := other_than(gate.producer, "add", 1):
        if inner := argument(odd, "erf"):
            yield _Gated(erf_gelu, unscaled(inner, math.sqrt(0.5)), 0.5)
        if (inner := argument(odd, "tanh")) and (cubic := unscaled(inner, math.sqrt(2 / math.pi))):
            for x, cube in operands(cubic.producer, "add"):
                yield _Gated(tanh_gelu, x if is_power(cube, x, 3, 0.044715) else None, 0.5)
    match gate.producer:
        case Node(Unary("relu6") | Clip(0, 6), [Value() as inner]):
            yield _Gated(hard_swish, other_than(inner.producer, "add", 3), 1 / 6)
        case Node(Clip(0, 1), [Value() as inner]):
            sixth = other_than(inner.producer, "add", 0.5)
            yield _Gated(hard_swish, sixth and unscaled(sixth, 1 / 6), 1)


@rewrite(Binary)
def find_gated_activation(op: Op, inputs: Inputs) -> Value | None:
    """GELU, mish and the swishes are x times a gate, which tells both the function and x."""
    product = Node(op, inputs)
    if op.label not in ("mul", "div") or not is_plain(*inputs):
        return None
    for gate in factors(product)[0]:
        for function, x, k in _gated_by(gate):
            if x:
                parts, found = factors(product, whole=x)
                if parts in ([x, gate], [gate, x]) and is_close(found, k, x):
                    return function(x)
    return None


@rewrite(Binary, Unary, Clip)
def find_relu6(op: Op, inputs: Inputs) -> Value | None:
    """Only forms with a relu in them: the others have another slope at 0, where values gather."""
    if not is_plain(*inputs):
        return None
    match op, inputs:
        case Binary("minimum"), _:
            rectified = other_than(Node(op, inputs), "minimum", 6)
            x = rectified and argument(rectified, "relu")
        case Clip(None | 0, 6), [Value() as rectified]:
            x = argument(rectified, "relu")
        case Unary("relu"), [Value() as capped]:
            x = other_than(capped.producer, "minimum", 6)
        case _:
            return None
    return x and relu6(x)
