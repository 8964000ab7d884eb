"""Normalisation by each example's own statistics. DL4J has no such layers."""

from dataclasses import dataclass

from dl4py import ops
from dl4py.errors import ShapeError, check_name
from dl4py.graph import Value
from dl4py.nn.layer import TrainedLayer
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal

_STATISTICS = ("moments", "rms", "variance")


@dataclass(frozen=True, kw_only=True)
class _Normalization(TrainedLayer):
    n_in: int | None = None
    eps: float = 1e-5
    has_gamma: bool = True
    has_beta: bool = True
    data_format: str | None = None

    keeps_size = True

    def _scaled(self, scope: Scope, x: Signal, y: Value) -> Signal:
        if self.has_gamma:
            y *= ops.per_channel(scope.parameter("gamma", (x.size,), 1.0, "unregularized"), y)
        if self.has_beta:
            y += ops.per_channel(scope.parameter("beta", (x.size,), 0.0, "unregularized"), y)
        return x.like(y)

    def _inverse_root_mean_square(self, x: Value, axis: int) -> Value:
        return ops.rsqrt(ops.reduce("mean", x * x, [axis], keep_dims=True) + self.eps)


def _centred(x: Value, axis: int) -> Value:
    return x - ops.reduce("mean", x, [axis], keep_dims=True)


@dataclass(frozen=True, kw_only=True)
class LayerNormalization(_Normalization):
    """gamma·(x − mean)/√(variance + eps) + beta, over the features of each row, step or pixel."""

    statistics: str = "moments"
    """ "rms" divides x by its root mean square, and "variance" by its standard deviation."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name("statistics", self.statistics, _STATISTICS)

    def build(self, scope: Scope, x: Signal) -> Signal:
        measured = x.value if self.statistics == "rms" else _centred(x.value, 1)
        scaled = measured if self.statistics == "moments" else x.value
        return self._scaled(scope, x, scaled * self._inverse_root_mean_square(measured, 1))


@dataclass(frozen=True, kw_only=True)
class GroupNormalization(_Normalization):
    """Standardises each of `groups` runs of channels over all of time or space, masked or not."""

    groups: int

    def build(self, scope: Scope, x: Signal) -> Signal:
        if self.groups < 1 or x.size % self.groups:
            raise ShapeError(f"expected groups that divide {x.size} channels, found {self.groups}")
        groups = _centred(ops.reshape(x.value, [ops.size(x.value, 0), self.groups, -1]), 2)
        y = groups * self._inverse_root_mean_square(groups, 2)
        return self._scaled(scope, x, ops.reshape(y, ops.sizes(x.value)))
