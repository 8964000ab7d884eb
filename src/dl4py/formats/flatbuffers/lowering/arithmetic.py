"""Rules for element-wise functions and reductions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dl4py import ops
from dl4py.formats.flatbuffers.lowering.layout import alike
from dl4py.formats.flatbuffers.lowering.table import call, lowers, require
from dl4py.graph import Constant, Value
from dl4py.graph.types import clash
from dl4py.ops import elementwise, formulas, reduction
from dl4py.ops.randomness import Random
from dl4py.ops.shape import squeeze


def _as_named(same: str, **others: str) -> dict[str, Callable[..., Value]]:
    names = {name: name for name in same.split()} | others
    return {ours: partial(call, theirs) for ours, theirs in names.items()}


def _extreme(name: str, a: Value, b: Value) -> Value:
    """ND4J keeps a NaN only in its second operand."""
    if isinstance(b.producer.op, Constant) and not np.isnan(b.producer.op.array).any():
        return call(name, b, a)
    y = call(name, a, b)
    return ops.where(elementwise.is_nan(a), a, y) if a.type.is_float else y


def _floor_div(a: Value, b: Value) -> Value:
    """ND4J rounds a quotient of integers towards 0."""
    return call("floordiv", a if a.type.is_float else a - elementwise.floor_mod(a, b), b)


def _trunc_div(a: Value, b: Value) -> Value:
    return elementwise.trunc(a / b) if a.type.is_float else call("truncatediv", a, b)


def _floor_mod(a: Value, b: Value) -> Value:
    if a.type.is_float:
        is_whole = ops.logical_and(elementwise.is_inf(b), elementwise.is_finite(a))
        rest = ops.where(is_whole, a, call("floormod", a, b))  # ND4J's is NaN for an infinite b
    else:
        rest = a - _trunc_div(a, b) * b
    return ops.where(ops.less(ops.sign(rest) * ops.sign(b), 0), rest + b, rest)


def _trunc_mod(a: Value, b: Value) -> Value:
    return ops.sign(a) * _floor_mod(ops.absolute(a), ops.absolute(b))


def _asinh(x: Value) -> Value:
    """ND4J's loses its digits below 0."""
    side = 1 - 2 * ops.cast(ops.less(x, 0), x.dtype)
    return side * call("asinh", side * x)


def _softplus(x: Value) -> Value:
    """ND4J's overflows."""
    return ops.where(ops.greater(x, 30), x, elementwise.log1p(ops.exp(ops.clip(x, None, 30))))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **_as_named(
        """
        abs exp log sqrt rsqrt sign tanh relu sigmoid swish softsign elu selu ceil erf erfc
        expm1 sin cos tan asin acos atan sinh cosh acosh atanh lgamma
        add less less_equal greater greater_equal bitwise_and bitwise_or bitwise_xor
        """,
        floor="Floor",
        round_to_even="rint",
        log1p="Log1p",
        is_nan="isnan",
        is_inf="isinf",
        is_finite="isfinite",
        logical_not="boolean_not",
        logical_and="boolean_and",
        logical_or="boolean_or",
        logical_xor="boolean_xor",
        sub="subtract",
        mul="multiply",
        div="divide",
        pow="Pow",
        atan2="tf_atan2",
        equal="equals",
        not_equal="not_equals",
    ),
    "relu6": lambda x: ops.clip(x, 0, 6),  # ND4J's drops a NaN
    **formulas.SPELLED_OUT,
    "asinh": _asinh,
    "softplus": _softplus,
    "log_sigmoid": lambda x: -_softplus(-x),
    "mish": lambda x: x * ops.tanh(_softplus(x)),
    "trunc": lambda x: ops.sign(x) * elementwise.floor(ops.absolute(x)),
    "bitwise_not": lambda x: -1 - x,
    "maximum": partial(_extreme, "maximum"),
    "minimum": partial(_extreme, "minimum"),
    "floor_div": _floor_div,
    "floor_mod": _floor_mod,
    "trunc_div": _trunc_div,
    "trunc_mod": _trunc_mod,
}
_WITHOUT_BROADCASTING = ("atan2", "bitwise_and", "bitwise_or", "bitwise_xor")


@lowers(elementwise.Unary, elementwise.Binary)
def _function(op: elementwise.Unary | elementwise.Binary, *operands: Value) -> Value:
    require(op.name in FUNCTIONS, f"an op for {op.name}")
    if op.name in _WITHOUT_BROADCASTING:
        return FUNCTIONS[op.name](*alike(*operands))
    if len(operands) == 2 and all(x.rank for x in operands):
        # ND4J takes any array of one element for a scalar, and would drop its leading axes.
        few, many = sorted(operands, key=lambda x: x.rank)
        if many.type.admits((1,) * many.rank):
            wide = ops.unsqueeze(few, *range(many.rank - few.rank))
            operands = tuple(wide if x is few else x for x in operands)
    return FUNCTIONS[op.name](*operands)


@lowers(elementwise.Clip)
def _clip(op: elementwise.Clip, x: Value) -> Value:
    low, high = -np.inf if op.low is None else op.low, np.inf if op.high is None else op.high
    if x.type.is_float and low < high:
        return call("clipbyvalue", x, low=float(low), high=float(high))
    x = x if op.low is None else ops.maximum(x, op.low)
    return x if op.high is None else ops.minimum(x, op.high)


@lowers(elementwise.Cast)
def _cast(op: elementwise.Cast, x: Value) -> Value:
    if x.dtype == op.dtype:
        return x
    return ops.not_equal(x, 0) if op.dtype == "bool" else call("cast", x, dtype=op.dtype)


@lowers(reduction.Reduce)
def _reduce(op: reduction.Reduce, x: Value) -> Value:
    axes = tuple(sorted(range(x.rank) if op.axes is None else map(x.type.axis, op.axes)))
    if not axes:
        return x
    if x.dtype == "bool":
        return ops.cast(op(ops.cast(x, "int32")), "bool")
    if op.kind == "logsumexp":  # ND4J shifts by the largest element of all, and so underflows
        limit = float(np.finfo(x.dtype).max)
        top = ops.clip(ops.stop_gradient(reduction.Reduce("max", axes, True)(x)), -limit, limit)
        y = ops.log(reduction.Reduce("sum", axes, True)(ops.exp(x - top))) + top
        return y if op.keep_dims else squeeze(y, *axes)
    if x.rank == 2 and len(axes) == 1 and not clash(x.shape[axes[0]], 1):
        # Java fails on a matrix of one row or column if there is nothing to combine.
        return squeeze(replace(op, axes=(axes[0] + 1,))(ops.unsqueeze(x, 0)), 0)
    name = f"reduce_{op.kind.removeprefix('first_')}"
    return call(name, x, axis=axes, keep_dims=op.keep_dims)


@lowers(reduction.ArgMax)
def _arg_max(op: reduction.ArgMax, x: Value) -> Value:
    return call("argmin" if op.smallest else "argmax", x, axis=(x.type.axis(op.axis),))


@lowers(reduction.Cumulative)
def _cumulative(op: reduction.Cumulative, x: Value) -> Value:
    return call("cumprod" if op.product else "cumsum", x, axis=(x.type.axis(op.axis),))


@lowers(reduction.Softmax)
def _softmax(op: reduction.Softmax, x: Value) -> Value:
    if op.log:  # ND4J takes the logarithm of the softmax, which underflows
        shifted = x - ops.stop_gradient(reduction.Reduce("max", (op.axis,), True)(x))
        return shifted - ops.log(reduction.Reduce("sum", (op.axis,), True)(ops.exp(shifted)))
    return ops.move_axis(call("softmax", ops.move_axis(x, op.axis, -1)), -1, op.axis)


@lowers(Random)
def _random(op: Random, state: Value, sizes: Value, *parameters: Value) -> Value:
    require(op.distribution == "uniform" and not (op.seed or op.source), "other numbers")
    return call("randomuniform", sizes, dtype=op.dtype)
