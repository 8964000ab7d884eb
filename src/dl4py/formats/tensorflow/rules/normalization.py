"""Batch and local response normalisation, softmax and the losses."""

from functools import partial

from dl4py import ops
from dl4py.errors import FormatError, ShapeError
from dl4py.formats.importing.rules import forward
from dl4py.formats.tensorflow import rule
from dl4py.formats.tensorflow.layouts import Format, channel_axis, from_core, to_core
from dl4py.graph import Value
from dl4py.graph.usage import NORM
from dl4py.ops.normalization import bessels_correction, local_response_norm
from dl4py.ops.ranges import arange
from dl4py.ops.scattering import gather_elements, within_range


def _add_batch_norm(*op_types: str, reserves: int) -> None:
    """The versions differ in how many outputs they keep for a backward op."""

    @rule(*op_types, gives=(0, *[1] * (2 + reserves)), roles=NORM, statistics=(3, 4))
    def batch_norm(
        x: Value,
        scale: Value,
        offset: Value,
        mean: Value,
        variance: Value,
        *,
        epsilon: float = 1e-4,
        exponential_avg_factor: float = 1.0,
        data_format: Format = "NHWC",
        is_training: bool = True,
    ) -> list[Value]:
        axis = channel_axis(data_format)
        wide = ops.move_axis(ops.cast(x, scale.dtype), axis, 1)
        if is_training:
            y, *used = ops.BatchNormTraining(epsilon).outputs(wide, scale, offset)
            running = [used[0], used[1] * bessels_correction(wide)]
            if (share := exponential_avg_factor) != 1:
                pairs = zip((mean, variance), running, strict=True)
                running = [(1 - share) * old + share * new for old, new in pairs]
        else:
            y = ops.BatchNorm(epsilon)(wide, scale, offset, mean, variance)
            running = used = [mean, variance]
        reserved = [*used, ops.full([], 0, scale)][:reserves]
        return [ops.cast(ops.move_axis(y, 1, axis), x.dtype), *running, *reserved]


_add_batch_norm("FusedBatchNorm", "FusedBatchNormV2", reserves=2)
_add_batch_norm("FusedBatchNormV3", reserves=3)


@rule(
    "BatchNormWithGlobalNormalization", roles={3: "norm_shift", 4: "norm_scale"}, statistics=(1, 2)
)
def first_batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    beta: Value,
    gamma: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    scale = gamma if scale_after_normalization else ops.full(ops.sizes(beta), 1, beta)
    y = ops.BatchNorm(variance_epsilon)(to_core(x, "NHWC"), scale, beta, mean, variance)
    return from_core(y, "NHWC")


@rule("LRN")
def lrn(
    x: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    if depth_radius < 0:
        raise FormatError(f"depth_radius cannot be negative, found {depth_radius}")
    y = local_response_norm(to_core(x, "NHWC"), depth_radius, bias, alpha, beta)
    return from_core(y, "NHWC")


@rule("L2Loss")
def l2_loss(x: Value) -> Value:
    return ops.reduce("sum", x * x * 0.5)


@rule("SoftmaxCrossEntropyWithLogits")
def cross_entropy(logits: Value, labels: Value) -> tuple[Value, Value]:
    """Each example's loss, and its gradient by the logits. The inputs broadcast."""
    logs = ops.log_softmax(ops.expand(logits, ops.sizes(labels)), -1)
    return -ops.reduce("sum", labels * logs, [-1]), ops.exp(logs) - labels


@rule("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(logits: Value, labels: Value) -> tuple[Value, Value]:
    if logits.rank != 2 or not labels.type.admits(logits.shape[:1]):
        raise ShapeError("expected logits [batch, classes] and labels [batch]")
    logs, count = ops.log_softmax(logits, -1), ops.size(logits, 1)
    classes = ops.unsqueeze(within_range(ops.cast(labels, "int64"), count, "labels"), 1)
    one_hot = ops.cast(ops.equal(classes, arange(count, logits)), logits.dtype)
    return -ops.reshape(gather_elements(logs, classes, 1), [-1]), ops.exp(logs) - one_hot


rule("Softmax")(forward(partial(ops.softmax, axis=-1), "logits"))
rule("LogSoftmax")(forward(partial(ops.log_softmax, axis=-1), "logits"))
