"""The activations that batch norm's kernels and the recurrent cells apply, in both passes."""

from collections.abc import Callable
from typing import NamedTuple

from dl4py.kernels import scalar
from dl4py.kernels.language import Vec, choose
from dl4py.kernels.scalar import RULES, sigmoid


def _through_swish(x: Vec, dy: Vec) -> Vec:
    share = sigmoid(x)
    return dy * (share * (1 + x * (1 - share)))


def _through_gelu(x: Vec, dy: Vec) -> Vec:
    return dy * scalar.erf_gelu_derivative(x)


class Activation(NamedTuple):
    forward: Callable[[Vec], Vec]
    backward: Callable[[Vec, Vec], Vec]
    """The input's gradient, from the input and the output's gradient."""
    reads_output: bool = False
    """`backward` takes the output in place of the input, which then need not be kept."""


ACTIVATIONS: dict[str | None, Activation] = {
    None: Activation(RULES["identity"], lambda _, dy: dy, True),
    "relu": Activation(RULES["relu"], lambda y, dy: choose(y <= 0, 0, dy), True),
    "relu6": Activation(RULES["relu6"], lambda y, dy: choose((y <= 0) | (y >= 6), 0, dy), True),
    "sigmoid": Activation(RULES["sigmoid"], lambda y, dy: dy * (y * (1 - y)), True),
    "tanh": Activation(RULES["tanh"], lambda y, dy: dy * (1 - y * y), True),
    "swish": Activation(RULES["swish"], _through_swish),
    "erf_gelu": Activation(RULES["erf_gelu"], _through_gelu),
}


def is_costly(activation: str | None) -> bool:
    return scalar.is_costly(ACTIVATIONS[activation].forward)


def through(activation: str | None, x: Vec, dy: Vec) -> Vec:
    """The gradient of an activation's input `x`."""
    row = ACTIVATIONS[activation]
    return row.backward(row.forward(x) if row.reads_output else x, dy)
