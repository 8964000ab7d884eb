"""Layers that rescale each channel."""

import math
from dataclasses import dataclass

from dl4py import ops
from dl4py.errors import ConfigurationError
from dl4py.graph import Value
from dl4py.nn.layer import Layer, TrainedLayer
from dl4py.nn.scope import Scope
from dl4py.nn.signal import Signal
from dl4py.ops.normalization import MovingAverage, local_response_norm

_LN_100 = math.log(100)  # variance = 100^log10(standard deviation)


@dataclass(frozen=True, kw_only=True)
class BatchNormalization(TrainedLayer):
    """Each step sets the running statistics to decay·running + (1 − decay)·the batch's.

    As in DL4J, masks neither keep values out of the statistics nor zero the output. One by
    Keras's rules does the first.
    """

    n_in: int | None = None
    decay: float = 0.9
    eps: float = 1e-5
    gamma: float = 1.0
    beta: float = 0.0
    """With `gamma`, the initial value; or the constant one, with `lock_gamma_beta`."""
    lock_gamma_beta: bool = False
    """DL4J applies the constants only if gamma ≠ 1 and beta ≠ 0 both hold, and so does this."""
    use_log_std: bool = True
    """Store "log10stdev" in place of "var"."""
    unbiased_variance: bool = False
    """The running variance takes the batch's times n / (n − 1), as in PyTorch and tf.keras."""
    data_format: str | None = None

    keeps_size = True
    is_batch_norm = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        shape = (x.size,)
        if self.lock_gamma_beta:
            constants = (self.gamma, self.beta) if self.gamma != 1 and self.beta != 0 else (1, 0)
            gamma, beta = (ops.full(shape, value, like=x.value) for value in constants)
        else:
            gamma = scope.parameter("gamma", shape, self.gamma, "unregularized")
            beta = scope.parameter("beta", shape, self.beta, "unregularized")
        mean = scope.parameter("mean", shape, 0.0, "state")
        if self.use_log_std:
            spread = scope.parameter("log10stdev", shape, 0.0, "state")
            variance = ops.exp(spread * _LN_100)
        else:
            spread = variance = scope.parameter("var", shape, 1.0, "state")

        by_batch, batch_mean, batch_variance = ops.BatchNormTraining(self.eps).outputs(
            x.value, gamma, beta
        )
        if x.mask and x.keras_masking:
            batch_mean, batch_variance = _moments_of_real_steps(x)
            by_batch = ops.BatchNorm(self.eps)(x.value, gamma, beta, batch_mean, batch_variance)
        if self.unbiased_variance:
            count = ops.reduce("prod", ops.cast(ops.shape_of(x.value), "float32")) / x.size
            batch_variance *= ops.cast(count / ops.clip(count - 1, 1), scope.dtype)
        batch_mean = ops.named(batch_mean, f"{scope.vertex}/batch_mean")
        batch_variance = ops.named(batch_variance, f"{scope.vertex}/batch_variance")
        average = MovingAverage(self.decay)
        scope.update(mean, average(mean, batch_mean))
        next_variance = average(variance, batch_variance)
        scope.update(
            spread, ops.log(next_variance) / _LN_100 if self.use_log_std else next_variance
        )
        by_running = ops.BatchNorm(self.eps)(x.value, gamma, beta, mean, variance)
        return x.like(scope.by_mode(by_batch, by_running))


def _moments_of_real_steps(x: Signal) -> tuple[Value, Value]:
    mask, axes = x.broadcast_mask(), (0, *x.space_axes)
    shares = mask / (ops.reduce("sum", mask) + 1e-7)
    mean = ops.reduce("sum", x.value * shares, axes)
    return mean, ops.reduce("sum", (x.value - ops.per_channel(mean, x.value)) ** 2 * shares, axes)


@dataclass(frozen=True, kw_only=True)
class FixedNormalization(Layer):
    """gamma·(x − mean)/√var + beta for each channel, with parameters that never learn.

    It stands for Keras's Rescaling and Normalization. DL4J reads it as a frozen batch norm.
    """

    n_in: int | None = None
    data_format: str | None = None

    keeps_size = True

    def build(self, scope: Scope, x: Signal) -> Signal:
        initial = {"gamma": 1.0, "beta": 0.0, "mean": 0.0, "var": 1.0}
        gamma, beta, mean, variance = (
            scope.parameter(key, (x.size,), value, "state") for key, value in initial.items()
        )
        return x.like(ops.BatchNorm(eps=0.0)(x.value, gamma, beta, mean, variance))


@dataclass(frozen=True, kw_only=True)
class LocalResponseNormalization(Layer):
    """x / (k + alpha·Σx²)^beta, summed over the channel and n // 2 on either side of it.

    Unlike PyTorch and ONNX, DL4J does not divide alpha by n.
    """

    k: float = 2.0
    n: float = 5
    alpha: float = 1e-4
    beta: float = 0.75
    data_format: str | None = None

    input_rank = 4
    keeps_size = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.n < math.inf:
            raise ConfigurationError(f"n counts channels and must be at least 1, found {self.n}")

    def build(self, scope: Scope, x: Signal) -> Signal:
        reach = int(self.n) // 2
        return x.like(local_response_norm(x.value, reach, self.k, self.alpha, self.beta))
