"""DL4J's activation functions that have no kernel of their own, for layers and named ops alike."""

import math
from collections.abc import Callable

from dl4py.graph import Value
from dl4py.ops import elementwise
from dl4py.ops.elementwise import absolute, clip, greater, less, relu, sigmoid, tanh, where


def cube(x: Value) -> Value:
    return x * x * x


def leaky(x: Value, slope: Value | float, sloped_at_zero: bool = False) -> Value:
    """The derivative at exactly 0 is 1 in DL4J, and the slope in PyTorch and TensorFlow."""
    if sloped_at_zero:
        return where(greater(x, 0), x, x * slope)
    return where(less(x, 0), x * slope, x)


def thresholded(x: Value, threshold: float) -> Value:
    return where(greater(x, threshold), x, 0)


def elu(x: Value, alpha: float, sloped_at_zero: bool = False) -> Value:
    y = elementwise.elu(x)
    return y if alpha == 1 else leaky(y, alpha, sloped_at_zero)


def gelu(x: Value) -> Value:
    return x * sigmoid(1.702 * x)


def precise_gelu(x: Value) -> Value:
    # The published formula has the constant outside the cube.
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + cube(0.044715 * x))))


def hard_sigmoid(x: Value) -> Value:
    return clip(0.2 * x + 0.5, 0, 1)


def hard_tanh(x: Value) -> Value:
    return clip(x, -1, 1)


def rectified_tanh(x: Value) -> Value:
    return relu(tanh(x))


def rational_tanh(x: Value) -> Value:
    """1.7159·sign(z)·(1 − 1/(1 + |z| + z² + 1.41645·z⁴)), in a form that has its slope at 0."""
    z = x * (2 / 3)
    size = absolute(z)
    factor = 1 + size + 1.41645 * cube(size)
    return 1.7159 * z * factor / (1 + size * factor)


SPELLED_OUT: dict[str, Callable[[Value], Value]] = {
    "hard_swish": lambda x: x * clip(x / 6 + 0.5, 0, 1),
    "erf_gelu": lambda x: 0.5 * x * (1 + elementwise.erf(x * math.sqrt(0.5))),
    "tanh_gelu": lambda x: 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * cube(x)))),
}
"""The functions that the planner makes one op of, for the formats that have no such op."""
