"""Takes ops apart into element-wise ones, sums and maxima, which the fuser joins again at will.

It comes after differentiation, as these ops have better derivatives than their parts would give.
"""

import math
from typing import Any

from dl4py.compiler.native import is_float32
from dl4py.compiler.patterns.basic import small_power
from dl4py.compiler.patterns.control import TapedScan
from dl4py.compiler.patterns.embedding import accumulated_in_place
from dl4py.compiler.patterns.normalization import Excite, Normalize, Squeeze
from dl4py.compiler.rewriting import Rules, Uses
from dl4py.graph import Node, Value
from dl4py.ops.cross_entropy import SoftmaxCrossEntropy
from dl4py.ops.elementwise import Binary, Clip, exp, is_inf, log, maximum, minimum, where
from dl4py.ops.layer_norm import LayerNorm
from dl4py.ops.passthrough import Identity, StopGradient, Watch, WithGradientOf
from dl4py.ops.reduction import Reduce, Softmax, reduce
from dl4py.ops.shape import reshape

_rule = Rules()
_rule(Binary)(small_power)
_rule(Binary)(accumulated_in_place)
decompose = _rule.apply


@_rule(Identity, StopGradient, Watch, WithGradientOf)
def first_input(node: Node, _: Uses) -> Value | None:
    return node.inputs[0]


@_rule(LayerNorm, SoftmaxCrossEntropy, Normalize, Squeeze, Excite)
def by_its_record(node: Node, _: Uses) -> Any:
    op: Any = node.op
    return op.decompose(*node.inputs) if is_float32(node) else None


@_rule(TapedScan)
def its_op(node: Node, _: Uses) -> Any:
    op: Any = node.op
    return op.op.outputs(*node.inputs)


@_rule(Clip)
def clip(node: Node, _: Uses) -> Value | None:
    match node:
        case Node(Clip(low, high), [Value() as x]) if is_float32(node):
            x = x if low is None else maximum(x, low)
            return x if high is None else minimum(x, high)
    return None


@_rule(Softmax)
def softmax(node: Node, _: Uses) -> Value | None:
    match node:
        case Node(Softmax(axis, is_log), [Value() as x]) if is_float32(node):
            shifted = x - reduce("max", x, [axis], keep_dims=True)
            total = reduce("sum", weights := exp(shifted), [axis], keep_dims=True)
            return shifted - log(total) if is_log else weights * (1 / total)
    return None


@_rule(Reduce)
def reduction(node: Node, _: Uses) -> Value | None:
    """What is left is a sum or a maximum that keeps its axes, which are in order and above 1."""
    op: Any = node.op
    [x], [y] = node.inputs, node.outputs
    if not x or not is_float32(node) or op.kind == "prod":
        return None
    named = range(x.rank) if op.axes is None else {*map(x.type.axis, op.axes)}
    axes = tuple(axis for axis in sorted(named) if x.shape[axis] != 1)
    if not axes:
        return reshape(x, y.type.sizes)
    if op in (total := Reduce("sum", axes, True), peak := Reduce("max", axes, True)):
        return None
    match op.kind.removeprefix("first_"):
        case "mean":
            x = total(x) / math.prod(x.type.sizes[axis] for axis in axes)
        case "min":
            x = -peak(-x)
        case "logsumexp":
            shift = where(is_inf(largest := peak(x)), 0, largest)
            x = log(total(exp(x - shift))) + shift
        case _:
            x = total(x) if op.kind == "sum" else peak(x)
    return x if x.shape == y.shape else reshape(x, y.type.sizes)
