"""Functions of one array, element by element. Most are Java's legacy ops."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from dl4py import ops
from dl4py.graph import Value
from dl4py.library import Legacy, derive_backward, distinct, named, sample, sd_method
from dl4py.library.pairwise import computed
from dl4py.library.reducing import as_float, float_type
from dl4py.library.windows import floats
from dl4py.ops import elementwise as core
from dl4py.ops import formulas
from dl4py.ops.elementwise import POSITIVE, UNIT


class _Row(NamedTuple):
    names: str
    text: str
    build: Callable[[Value], Value]
    reference: Callable[..., Any] | None = None
    """None where libnd4j has the op by name, and so serves as the reference."""
    domain: tuple[float, float] = (-3.0, 4.0)
    sd: str = ""
    """Its methods in SameDiff. A namespace alone stands for one with the last of its names."""


def _rounded(x: Value) -> Value:
    whole = core.trunc(x)
    return ops.where(ops.less(ops.absolute(x - whole) * 2, 1), whole, whole + ops.sign(x))


def _softsign_derivative(x: Value) -> Value:
    return (1 + ops.absolute(x)) ** -2


def _hard_tanh_derivative(x: Value) -> Value:
    return ops.cast(ops.less_equal(ops.absolute(x), 1), x.dtype)


def _precise_gelu_reference(x: Any) -> Any:
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + (0.044715 * x) ** 3)))


_ON_ANY_NUMBERS = {
    0: _Row("abs", "|x|", ops.absolute, np.abs, sd="math"),
    1: _Row("sign", "−1, 0 or 1", ops.sign, np.sign, sd="math"),
    2: _Row("ones", "1 for each element", lambda x: ops.where(np.array(True), 1, x), np.ones_like),
    3: _Row("neg", "−x", lambda x: -x if x.type.is_float else 0 - x, np.negative, sd="math"),
    4: _Row(
        "round",
        "The nearest whole number. Halves go away from 0, where NumPy's go to the even one",
        _rounded,
        lambda x: np.trunc(x + np.copysign(0.5, x)).astype(x.dtype),
        sd="math",
    ),
    5: _Row("timesoneminus", "x · (1 − x)", lambda x: x * (1 - x), lambda x: x - x**2),
    6: _Row("cube", "x³", formulas.cube, sd="math"),
    7: _Row("oneminus", "1 − x", lambda x: 1 - x, lambda x: 1 - x),
    12: _Row("square", "x²", lambda x: x * x, sd="math"),
    17: _Row("ceil", "x rounded up", core.ceil, lambda x: np.ceil(x).astype(x.dtype), sd="math"),
    18: _Row("Floor floor", "x rounded down", core.floor, sd="math"),
}
_ON_FLOATS = {
    5: _Row(
        "hardtanhderivative",
        "The derivative of hardtanh: 1 in [−1, 1], and 0 outside",
        _hard_tanh_derivative,
        lambda x: 1.0 * (abs(x) <= 1),
        sd="nn.hard_tanh_derivative",
    ),
    7: _Row(
        "softsignderivative",
        "The derivative of softsign: 1 / (1 + |x|)²",
        _softsign_derivative,
        lambda x: 1 / (1 + abs(x)) ** 2,
        sd="nn.softsign_derivative",
    ),
    22: _Row("cos", "The cosine", core.cos, np.cos, sd="math"),
    23: _Row("exp", "e to the power of x", ops.exp, np.exp, sd="math"),
    24: _Row("log", "The natural logarithm", ops.log, np.log, POSITIVE),
    26: _Row("sigmoid", "1 / (1 + exp(−x))", ops.sigmoid, sd="nn"),
    27: _Row("sin", "The sine", core.sin, np.sin, sd="math"),
    28: _Row("softplus", "log(1 + exp(x))", ops.softplus, sd="nn"),
    29: _Row("tanh", "The hyperbolic tangent", ops.tanh, sd="math nn"),
    30: _Row("acos", "The inverse cosine", core.acos, np.arccos, UNIT, sd="math"),
    31: _Row("asin", "The inverse sine", core.asin, np.arcsin, UNIT, sd="math"),
    32: _Row("atan", "The inverse tangent", core.atan, np.arctan, sd="math"),
    33: _Row("hardtanh", "x clipped to [−1, 1]", formulas.hard_tanh, sd="nn.hard_tanh"),
    34: _Row("softsign", "x / (1 + |x|)", core.softsign, sd="nn"),
    36: _Row(
        "hardsigmoid hard_sigmoid", "0.2x + 0.5, clipped to [0, 1]", formulas.hard_sigmoid, sd="nn"
    ),
    37: _Row(
        "rationaltanh rational_tanh",
        "Nearly 1.7159 · tanh(2x / 3)",
        formulas.rational_tanh,
        sd="math",
    ),
    38: _Row("rectifiedtanh rectified_tanh", "max(tanh(x), 0)", formulas.rectified_tanh, sd="math"),
    39: _Row("sinh", "The hyperbolic sine", core.sinh, np.sinh, sd="math"),
    40: _Row("cosh", "The hyperbolic cosine", core.cosh, np.cosh, sd="math"),
    41: _Row("tan", "The tangent", core.tan, np.tan, UNIT, sd="math"),
    42: _Row("selu", "The scaled exponential linear unit", core.selu, sd="nn"),
    43: _Row("swish", "x · sigmoid(x)", ops.swish, lambda x: x / (1 + np.exp(-x)), sd="nn"),
    44: _Row("Log1p log1p", "log(1 + x), accurate near 0 too", core.log1p, domain=UNIT, sd="math"),
    45: _Row("erf", "The error function", core.erf, lambda x: scipy.special.erf(x), sd="math"),
    46: _Row(
        "acosh", "The inverse hyperbolic cosine", core.acosh, np.arccosh, (1.1, 4.0), sd="math"
    ),
    47: _Row("asinh", "The inverse hyperbolic sine", core.asinh, np.arcsinh, sd="math"),
    48: _Row("rint", "The nearest whole number, with halves to the even one", core.round_to_even),
    49: _Row(
        "logsigmoid",
        "log(sigmoid(x)), without overflow",
        core.log_sigmoid,
        lambda x: -np.log1p(np.exp(-x)),
        sd="nn.log_sigmoid",
    ),
    50: _Row(
        "erfc",
        "1 − erf(x), accurate for large x too",
        core.erfc,
        lambda x: scipy.special.erfc(x),
        sd="math",
    ),
    51: _Row("expm1", "exp(x) − 1, accurate near 0 too", core.expm1, np.expm1, sd="math"),
    52: _Row("atanh", "The inverse hyperbolic tangent", core.atanh, np.arctanh, UNIT, sd="math"),
    53: _Row(
        "gelu",
        "x · sigmoid(1.702x), which only approximates the GELU of Keras and PyTorch",
        formulas.gelu,
        lambda x: x / (1 + np.exp(-1.702 * x)),
        sd="nn",
    ),
    55: _Row(
        "precise_gelu",
        "x / 2 · (1 + tanh(√(2 / π) · (x + (0.044715x)³))), which is not the published GELU",
        formulas.precise_gelu,
        _precise_gelu_reference,
        sd="nn",
    ),
    57: _Row(
        "mish",
        "x · tanh(softplus(x))",
        core.mish,
        lambda x: x * np.tanh(np.log1p(np.exp(x))),
        sd="nn",
    ),
}
_RECIPROCAL = _Row(
    "Reciprocal reciprocal", "1 / x", lambda x: 1 / x, np.reciprocal, POSITIVE, sd="math"
)
_ROOTS = {
    1: _Row("sqrt", "The square root", ops.sqrt, np.sqrt, POSITIVE, sd="math"),
    3: _Row("rsqrt", "1 / √x", ops.rsqrt, lambda x: 1 / np.sqrt(x), POSITIVE, sd="math"),
}
_TESTS = {
    1: _Row("isinf", "Whether x is infinite", core.is_inf, np.isinf, sd="math.is_infinite"),
    2: _Row("isnan", "Whether x is NaN", core.is_nan, np.isnan, sd="math.is_nan"),
    3: _Row("isfinite", "Whether x is finite", core.is_finite, np.isfinite, sd="math.is_finite"),
    4: _Row(
        "isinf_or_nan",
        "Whether x is not finite",
        lambda x: ops.logical_not(core.is_finite(x)),
        lambda x: ~np.isfinite(x),
    ),
}


def _enter(row: _Row, rule: Callable[[Value], Value], address: Legacy, gives: Any = 0) -> None:
    low, high = row.domain
    sample(distinct(2, 3, 5, low=low, high=high), reference=row.reference)(rule)
    rule.__doc__ = f"{row.text}."
    name = row.names.split()[-1]
    sd_method(*(x if "." in x else f"{x}.{name}" for x in row.sd.split()))(rule)
    origin: Any = "legacy" if row.reference else "libnd4j"
    named(*row.names.split(), legacy=[address], origin=origin, gives=gives)(rule)


def _on_any_numbers(row: _Row, address: Legacy) -> None:
    @sample(np.array([-3, 0, 2], "int32"), reference=row.reference)
    @sample(np.array([0, 5], "uint8"), reference=row.reference)
    @sample(np.array([-2.5, -0.5, 0.5, 1.5], "float32"), reference=row.reference)
    def rule(x: Value) -> Value:
        return computed(row.build, x)

    _enter(row, rule, address)


def _on_floats(row: _Row, address: Legacy) -> None:
    @sample([1, 2], rejected="expected floats")
    def rule(x: Value) -> Value:
        return row.build(floats(x))

    _enter(row, rule, address)


def _root(row: _Row, address: Legacy) -> None:

    @sample([1, 4], reference=lambda x: row.reference and row.reference(x.astype("float32")))
    def rule(x: Value) -> Value:
        return row.build(as_float(x))

    _enter(row, rule, address, float_type)


def _test(row: _Row, address: Legacy) -> None:
    @sample(np.array([0, np.nan, np.inf, -np.inf], "float32"), reference=row.reference)
    def rule(x: Value) -> Value:
        return computed(row.build, x, any_sign=True)

    _enter(row, rule, address, "bool")


for _family, _rows, _add in (
    ("TRANSFORM_SAME", _ON_ANY_NUMBERS, _on_any_numbers),
    ("TRANSFORM_SAME", {11: _RECIPROCAL}, _on_floats),
    ("TRANSFORM_STRICT", _ON_FLOATS, _on_floats),
    ("TRANSFORM_FLOAT", _ROOTS, _root),
    ("TRANSFORM_BOOL", _TESTS, _test),
):
    for _number, _row in _rows.items():
        _add(_row, Legacy(_family, _number))

for _name in "cube", "sigmoid", "softplus", "tanh", "hardtanh", "softsign", "hardsigmoid", "selu":
    derive_backward(_name)
derive_backward("rationaltanh")
derive_backward("rectifiedtanh")
