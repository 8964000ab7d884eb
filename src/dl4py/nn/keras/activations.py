"""Keras's activations that DL4J lacks, or computes by another formula."""

from collections.abc import Callable
from dataclasses import dataclass

from dl4py import ops
from dl4py.errors import check_name
from dl4py.graph import Value
from dl4py.nn.activations import Activation
from dl4py.ops import elementwise
from dl4py.ops.formulas import SPELLED_OUT
from dl4py.ops.ranges import arange
from dl4py.ops.reduction import cumsum
from dl4py.ops.searching import sort


def _hard_sigmoid(x: Value) -> Value:
    return elementwise.relu6(x + 3) / 6


def _sparse_plus(x: Value) -> Value:
    return ops.where(ops.less(x, 1), ops.relu(x + 1) ** 2 / 4, x)


def _glu(x: Value, axis: int) -> Value:
    values, gates = ops.split(x, 2, axis)
    return values * ops.sigmoid(gates)


def _sparsemax(x: Value, axis: int) -> Value:
    """The nearest point of the simplex. It lies lower by the most that any top k values ask for."""
    x = ops.move_axis(x, axis, -1)
    counts = ops.cast(arange(ops.size(x, -1), x), x.dtype) + 1
    shifts = (cumsum(sort(x, descending=True)[0], -1) - 1) / counts
    return ops.move_axis(ops.relu(x - ops.reduce("max", shifts, [-1], keep_dims=True)), -1, axis)


ELEMENT_WISE: dict[str, Callable[[Value], Value]] = {
    "exponential": ops.exp,
    "gelu": SPELLED_OUT["erf_gelu"],
    "hard_shrink": lambda x: ops.where(ops.greater(ops.absolute(x), 0.5), x, 0),
    "hard_sigmoid": _hard_sigmoid,
    "hard_silu": lambda x: x * _hard_sigmoid(x),
    "log_sigmoid": elementwise.log_sigmoid,
    "soft_shrink": lambda x: x - ops.clip(x, -0.5, 0.5),
    "sparse_plus": _sparse_plus,
    "sparse_sigmoid": lambda x: ops.clip(0.5 * (x + 1), 0, 1),
    "squareplus": lambda x: (x + ops.sqrt(x * x + 4)) / 2,
    "tanh_shrink": lambda x: x - ops.tanh(x),
}
ALONG_AN_AXIS: dict[str, Callable[[Value, int], Value]] = {
    "glu": _glu,
    "log_softmax": ops.log_softmax,
    "softmax": ops.softmax,
    "sparsemax": _sparsemax,
}


@dataclass(frozen=True)
class KerasActivation(Activation):
    function: str
    axis: int = 1
    """For those that run along one: 1 is the features, and -1 time or width."""

    def __post_init__(self) -> None:
        check_name("activation", self.function, ELEMENT_WISE | ALONG_AN_AXIS)

    def __call__(self, x: Value) -> Value:
        if self.function in ALONG_AN_AXIS:
            return ALONG_AN_AXIS[self.function](x, self.axis)
        return ELEMENT_WISE[self.function](x)


@dataclass(frozen=True)
class KerasReLU(Activation):
    """Unlike ActivationReLU, it counts the threshold itself as below, and never caps the slope."""

    threshold: float
    negative_slope: float = 0.0
    max: float | None = None

    def __call__(self, x: Value) -> Value:
        above = x if self.max is None else ops.clip(x, 0, self.max)
        below = (x - self.threshold) * self.negative_slope
        return ops.where(ops.greater(x, self.threshold), above, below)
