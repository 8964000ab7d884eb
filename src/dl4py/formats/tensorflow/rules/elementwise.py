"""Functions of one tensor, element by element, and the ops that pass a tensor on."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from dl4py import ops
from dl4py.formats.importing.rules import forward
from dl4py.formats.tensorflow import rule
from dl4py.formats.tensorflow.rules.operands import DType, constant
from dl4py.graph import Shape, Value
from dl4py.graph.usage import Form
from dl4py.library.pairwise import DIVIDE
from dl4py.ops import elementwise as core
from dl4py.ops import formulas, special
from dl4py.ops.bitcast import Bitcast
from dl4py.ops.requiring import require


def _sign(x: Value) -> Value:
    return ops.where(core.is_nan(x), x, ops.sign(x)) if x.type.is_float else ops.sign(x)


def _reciprocal(x: Value) -> Value:
    return DIVIDE.build(constant(1, x), x)


_SAME_NAME = """Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Log
Log1p Relu Relu6 Rsqrt Selu Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh"""
_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    **{name: core.Unary(name.lower()) for name in _SAME_NAME.split()},
    "Abs": ops.absolute,
    "BesselI0": lambda x: special.bessel_i0e(x) * ops.exp(ops.absolute(x)),
    "BesselI0e": special.bessel_i0e,
    "BesselI1": lambda x: special.bessel_i1e(x) * ops.exp(ops.absolute(x)),
    "BesselI1e": special.bessel_i1e,
    "Digamma": special.digamma,
    "Erfinv": special.erfinv,
    "Inv": _reciprocal,
    "Invert": core.bitwise_not,
    "Lgamma": special.lgamma,
    "LogicalNot": ops.logical_not,
    "Ndtri": special.ndtri,
    "Neg": lambda x: -x if x.type.is_float else 0 - x,
    "Reciprocal": _reciprocal,
    "Rint": core.round_to_even,
    "Round": core.round_to_even,
    "Sign": _sign,
    "Square": lambda x: x * x,
}
_FORMS: dict[str, Form] = {"Neg": "adjust", "Reciprocal": "invert", "Rsqrt": "root", "Sqrt": "root"}
_IDENTITIES = "Identity RefIdentity Snapshot DeepCopy GuaranteeConst DebugGradientIdentity"
_TESTS = {"IsFinite": core.is_finite, "IsInf": core.is_inf, "IsNan": core.is_nan}


for _name, _function in _FUNCTIONS.items():
    rule(_name, form=_FORMS.get(_name))(forward(_function))
for _name, _function in _TESTS.items():
    rule(_name, gives="bool")(forward(_function))


@rule("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.2) -> Value:
    return formulas.leaky(x, alpha, sloped_at_zero=True)


@rule("PopulationCount", gives="uint8")
def population_count(x: Value) -> Value:
    places = np.arange(np.iinfo(x.dtype).bits)
    bits = core.bitwise_and(core.shift_right(ops.unsqueeze(ops.cast(x, "int64"), -1), places), 1)
    return ops.cast(ops.reduce("sum", bits, [-1]), "uint8")


@rule("Cast", gives="DstT", form="rearrange")
def cast(x: Value, *, SrcT: DType, DstT: DType, Truncate: Literal[False] = False) -> Value:
    return ops.cast(x, DstT)


@rule("Bitcast", gives="type")
def bitcast(x: Value, *, type: DType) -> Value:
    return Bitcast(type)(x)


@rule("IdentityN", gives=lambda *inputs: range(len(inputs)))
def identity_n(*inputs: Value) -> list[Value]:
    return [*map(ops.identity, inputs)]


@rule("PreventGradient")
def prevent_gradient(x: Value, *, message: str = "") -> Value:
    return ops.stop_gradient(x)


@rule("EnsureShape")
def ensure_shape(x: Value, *, shape: Shape | None) -> Value:
    return x if shape is None else ops.ensure_shape(x, shape)


@rule("CheckNumerics", "CheckNumericsV2")
def check_numerics(x: Value, *, message: str) -> Value:
    return require(x, core.is_finite(x), f"{message}: found NaN or infinity")


rule("StopGradient")(forward(ops.stop_gradient))
rule(*_IDENTITIES.split(), form="rearrange")(forward(ops.identity))
