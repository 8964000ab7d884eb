"""Ops that pass a value on, some after a check. Data that dl4py refuses also fails in the file."""

from functools import reduce

import numpy as np

from dl4py import ops
from dl4py.formats.onnx.writing.native import NODE_NAME, native
from dl4py.formats.onnx.writing.table import exports, refuse
from dl4py.graph import Op, Value
from dl4py.graph.types import format_shape
from dl4py.ops import passthrough
from dl4py.ops.host import HostCall
from dl4py.ops.requiring import After, Require, require
from dl4py.ops.special import Special

refuse(HostCall, because="it calls Python")
refuse(Special, because="ONNX has no such function")


@exports(passthrough.Identity, passthrough.StopGradient, passthrough.WithGradientOf)
@exports(passthrough.Watch, passthrough.LoosenShape)
def _identity(op: Op, x: Value, *_: Value) -> Value:
    return x


@exports(Require)
def _require(op: Require, x: Value, condition: Value) -> Value:
    """ONNX has no assertion, but an index out of range is an error that names its node."""
    failures = ops.reduce("sum", ops.cast(ops.logical_not(ops.cast(condition, "bool")), "int64"))
    return _after(x, native("Gather", [0], failures, shape=(), **{NODE_NAME: op.message}))


@exports(After)
def _after_checks(op: After, x: Value, *checked: Value) -> Value:
    counts = [ops.reduce("sum", ops.cast(y, "int64")) for y in checked if y.type.is_tensor]
    return _after(x, ops.clip(reduce(ops.add, counts), 0, 0)) if counts else x


def _after(x: Value, zero: Value) -> Value:
    """`x`, in a way that needs `zero` to be computed."""
    if x.type.is_list:
        pair = native("SequenceInsert", x, ops.cast(zero, x.dtype.rpartition(" ")[2]), zero)
        return native("SequenceErase", pair, zero)
    return native("Reshape", x, native("Add", ops.shape_of(x), zero), allowzero=1)


@exports(passthrough.EnsureShape)
def _ensure_shape(op: passthrough.EnsureShape, x: Value) -> Value:
    dims = x.type.dims or (None,) * len(op.shape)
    axes = [i for i, size in enumerate(op.shape) if isinstance(size, int) and size != dims[i]]
    if not axes:
        return x
    found, wanted = ops.gather(ops.shape_of(x), axes, 0), np.array([op.shape[i] for i in axes])
    return require(x, ops.equal(found, wanted), f"expected the shape {format_shape(op.shape)}")
