"""The activation functions that have parameters."""

from typing import Literal

from dl4py import ops
from dl4py.formats.onnx import rule
from dl4py.formats.onnx.operands import in_floats
from dl4py.graph import Value
from dl4py.ops import formulas
from dl4py.ops.elementwise import expm1


@rule("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return formulas.leaky(x, alpha, sloped_at_zero=True)


@rule("PRelu", roles={1: "weight"})
def prelu(x: Value, slope: Value) -> Value:
    return formulas.leaky(x, slope, sloped_at_zero=True)


@rule("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return formulas.thresholded(x, alpha)


@rule("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return formulas.elu(x, alpha, sloped_at_zero=True)


@rule("Selu")
def selu(
    x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return gamma * elu(x, alpha=alpha)


@rule("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(ops.less(x, 0), alpha * expm1(ops.clip(x, high=0) / alpha), x)


@rule("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.clip(alpha * x + beta, 0, 1)


@rule("HardSwish")
def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x, alpha=1 / 6)


@rule("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.swish(x) if alpha == 1 else x * ops.sigmoid(alpha * x)


@rule("Gelu")
def gelu(x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return in_floats(formulas.SPELLED_OUT["erf_gelu" if approximate == "none" else "tanh_gelu"], x)


@rule("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    def compute(x: Value) -> Value:
        above = ops.where(ops.greater(x, lambd), x - bias, 0)
        return ops.where(ops.less(x, -lambd), x + bias, above)

    return in_floats(compute, x)
