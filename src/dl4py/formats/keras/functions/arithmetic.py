"""Element-wise functions, comparisons and matmuls."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from dl4py import ops
from dl4py.errors import UnsupportedError
from dl4py.formats.keras.functions.table import alike, converted, function, listed, raw, value
from dl4py.graph import Value
from dl4py.library.rules.matmul import tensormmul
from dl4py.ops.einsum import einsum as contract

# TensorFlow's op: the classes in keras.ops, and TensorFlow's functions.
_OF_FLOATS = {
    **{
        op: (f"Arc{op[1:]}", op.lower())
        for op in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh")
    },
    **{
        op: (op, op.lower()) for op in ("Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh", "Exp", "Expm1")
    },
    **{op: (op, op.lower()) for op in ("Log", "Log1p", "Sqrt", "Rsqrt", "Reciprocal", "Lgamma")},
    **{op: (op, op.lower()) for op in ("Erf", "Erfc", "Erfinv", "Ceil", "Floor", "Sigmoid")},
    **{op: (op, op.lower()) for op in ("Selu", "Softplus", "Softsign")},
    "Digamma": ("", "digamma"),
    "IsFinite": ("Isfinite", "is_finite"),
    "IsInf": ("Isinf", "is_inf"),
    "IsNan": ("Isnan", "is_nan"),
    "RealDiv": ("Divide TrueDivide", "divide truediv realdiv"),
    "DivNoNan": ("DivideNoNan", "divide_no_nan"),
    "Atan2": ("Arctan2", "atan2"),
    "Xlogy": ("", "xlogy"),
    "Xdivy": ("", "xdivy"),
}
_OF_ANY = {
    "Abs": ("Abs Absolute Fabs", "abs"),
    "Neg": ("Negative", "negative"),
    "Identity": ("Copy", "identity"),
    "StopGradient": ("StopGradient", "stop_gradient"),
    **{op: (op, op.lower()) for op in ("Sign", "Square", "Relu", "Relu6", "Maximum", "Minimum")},
    "AddV2": ("Add", "add"),
    "Sub": ("Subtract", "subtract"),
    "Mul": ("Multiply", "multiply scalar_mul"),
    "MulNoNan": ("", "multiply_no_nan"),
    "Pow": ("Power", "pow"),
    "FloorDiv": ("FloorDivide", "floordiv floor_div"),
    "FloorMod": ("Mod", "floormod mod"),
    "TruncateMod": ("Fmod", "truncatemod"),
    "SquaredDifference": ("", "squared_difference"),
    "Equal": ("Equal", "equal eq"),
    "NotEqual": ("NotEqual", "not_equal ne"),
    "Less": ("Less", "less"),
    "LessEqual": ("LessEqual", "less_equal"),
    "Greater": ("Greater", "greater"),
    "GreaterEqual": ("GreaterEqual", "greater_equal"),
    "BitwiseAnd": ("BitwiseAnd", "bitwise.bitwise_and"),
    "BitwiseOr": ("BitwiseOr", "bitwise.bitwise_or"),
    "BitwiseXor": ("BitwiseXor", "bitwise.bitwise_xor"),
}
_OF_BOOLEANS = {
    "LogicalNot": ("LogicalNot", "logical_not"),
    "LogicalAnd": ("LogicalAnd", "logical_and"),
    "LogicalOr": ("LogicalOr", "logical_or"),
    "NotEqual": ("LogicalXor", "logical_xor"),
}
_COMPOSED: dict[tuple[str, str], Callable[..., Value]] = {
    ("Log2", ""): lambda x: ops.log(x) / math.log(2),
    ("Log10", ""): lambda x: ops.log(x) / math.log(10),
    ("Exp2", ""): lambda x: ops.exp(x * math.log(2)),
    ("Deg2rad", ""): lambda x: x * (math.pi / 180),
    ("Rad2deg", ""): lambda x: x * (180 / math.pi),
    ("Trunc", ""): lambda x: ops.sign(x) * raw("Floor", ops.absolute(x)),
    ("Hypot", ""): lambda x, y: ops.sqrt(x * x + y * y),
    ("Logaddexp", ""): lambda x, y: ops.maximum(x, y) + ops.softplus(-ops.absolute(x - y)),
    ("Silu", ""): ops.swish,
    ("LogSigmoid", "log_sigmoid"): lambda x: -ops.softplus(-x),
    ("HardSigmoid", ""): lambda x: ops.clip(x + 3, 0, 6) / 6,
    ("HardSilu", ""): lambda x: x * ops.clip(x + 3, 0, 6) / 6,
    ("HardTanh", ""): lambda x: ops.clip(x, -1, 1),
    ("TanhShrink", ""): lambda x: x - ops.tanh(x),
}


def _element_wise(compute: Callable[..., Value], *, floats: bool) -> Callable[..., Value]:
    """The operands go by several names, of which those of one call come in alphabetical order."""

    def apply(*operands: Any, **named: Any) -> Value:
        if unknown := named.keys() - {"x", "y", "x1", "x2", "other", "features", "input"}:
            raise UnsupportedError(f"with {min(unknown)}")
        return compute(*alike(*operands, *(named[key] for key in sorted(named)), floats=floats))

    return apply


def _op(op_type: str, dtype: str | None = None) -> Callable[..., Value]:
    return lambda *operands: raw(op_type, *(converted(x, dtype) for x in operands))


for _table, _dtype in (_OF_FLOATS, None), (_OF_ANY, None), (_OF_BOOLEANS, "bool"):
    for _op_type, _names in _table.items():
        function(*_names)(_element_wise(_op(_op_type, _dtype), floats=_table is _OF_FLOATS))
for _names, _compute in _COMPOSED.items():
    function(*_names)(_element_wise(_compute, floats=True))

function("Cast", "cast")(lambda x, dtype: converted(x, dtype))
function("ConvertToTensor Array", "convert_to_tensor")(
    lambda x, dtype=None, dtype_hint=None: ops.identity(converted(x, dtype))
)
function(tf="add_n")(lambda inputs: reduce(ops.add, alike(*inputs)))
function("CustomScaleLayer")(lambda x, y, scale: x + y * scale)


@function("Round", "round rint")
def round_(x: Value, decimals: int = 0) -> Value:
    if not decimals:
        return raw("Round", x) if x.type.is_float else ops.identity(x)
    return converted(
        raw("Round", alike(x, floats=True)[0] * 10.0**decimals) / 10.0**decimals, x.dtype
    )


@function("Clip")
def clip(x: Value, x_min: Any, x_max: Any) -> Value:
    return raw("ClipByValue", *alike(x, x_min, x_max))


function(tf="clip_by_value")(
    lambda t, clip_value_min, clip_value_max: clip(t, clip_value_min, clip_value_max)
)


@function("NanToNum")
def nan_to_num(x: Value, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Value:
    largest = float(np.finfo(x.dtype if x.dtype in ("float16", "float32") else "float64").max)
    for found, given, usual in (math.inf, posinf, largest), (-math.inf, neginf, -largest):
        x = where(ops.equal(x, found), usual if given is None else given, x)
    return where(raw("IsNan", x), nan, x)


@function("Where")
def where(condition: Any, x1: Any = None, x2: Any = None) -> Value:
    if x1 is None or x2 is None:
        raise UnsupportedError("with a condition alone")
    x, y = alike(x1, x2, beside=condition if isinstance(condition, Value) else None)
    return raw("SelectV2", value(condition, "bool", x), x, y)


function(tf="where")(lambda condition, x=None, y=None: where(condition, x, y))


@function(tf="compat.v1.where")
def where_by_rows(condition: Value, x: Any, y: Any) -> Value:
    return raw("Select", condition, *alike(x, y, beside=condition))


@function(tf="matmul")
def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Value:
    turned = {"adj_x": transpose_a or adjoint_a, "adj_y": transpose_b or adjoint_b}
    return raw("BatchMatMulV2", *alike(a, b), **turned)


function("Matmul")(lambda x1, x2: alike(x1, x2)[0] @ alike(x1, x2)[1])


@function("Tensordot")
def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Value:
    a, b = alike(x1, x2)
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(listed, axes)
    summed = [x % a.rank for x in left], [x % b.rank for x in right]
    return tensormmul(a, b, axes=(len(summed[0]), *summed[0], len(summed[1]), *summed[1]))


function(tf="tensordot")(lambda a, b, axes: tensordot(a, b, axes))


@function("Dot")
def dot(x1: Any, x2: Any) -> Value:
    a, b = alike(x1, x2)
    return tensordot(a, b, [-1, -min(b.rank, 2)]) if a.rank and b.rank else a * b


function("Einsum")(lambda *operands, subscripts: contract(subscripts, *alike(*operands)))
function(tf="einsum")(lambda equation, *inputs: contract(equation, *alike(*inputs)))
