"""Normalisation, softmax and attention."""

import math

from dl4py import ops
from dl4py.formats.onnx.writing.native import native
from dl4py.formats.onnx.writing.table import exports
from dl4py.graph import Value
from dl4py.ops.attention import Attention
from dl4py.ops.layer_norm import LayerNorm
from dl4py.ops.normalization import BatchNorm
from dl4py.ops.reduction import Softmax


@exports(BatchNorm)
def _batch_norm(op: BatchNorm, *inputs: Value) -> Value:
    return native("BatchNormalization", *inputs, epsilon=float(op.eps))


@exports(LayerNorm)
def _layer_norm(op: LayerNorm, x: Value, gamma: Value | None, beta: Value | None) -> Value | None:
    if x.dtype == "float64":
        return None  # the node keeps its statistics in float32
    gamma = gamma or ops.full(ops.sizes(x)[op.axis :], 1, like=x)
    return native("LayerNormalization", x, gamma, beta, axis=op.axis, epsilon=float(op.eps))


@exports(Softmax)
def _softmax(op: Softmax, x: Value) -> Value:
    return native("LogSoftmax" if op.log else "Softmax", x, axis=op.axis)


@exports(Attention)
def _attention(
    op: Attention, q: Value, k: Value, v: Value, bias: Value | None, *masks: Value | None
) -> Value | None:
    if not bias or not bias.rank:
        return None
    # For a query that may see no key, the kernel gives zeros and a softmax NaN.
    is_blind = ops.equal(ops.reduce("max", bias, [-1], keep_dims=True), -math.inf)
    return ops.where(is_blind, 0, op.decompose(q, k, v, bias, *masks))
