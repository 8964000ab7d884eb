"""1-D convolution and pooling run as 2-D, on images of one row: [batch, channels, 1, steps].

The reshape back is delayed past the ops in between, where it cancels with the next layer's.
"""

from dataclasses import replace

from dl4py.compiler.simplify.rewrites.patterns import is_plain, is_sized
from dl4py.compiler.simplify.rewrites.table import Inputs, rewrite
from dl4py.graph import Graph, Node, Op, Value
from dl4py.ops.convolution import Conv, DepthwiseConv
from dl4py.ops.deconvolution import ConvTranspose
from dl4py.ops.elementwise import Binary, Clip, Unary, Where
from dl4py.ops.indexing import Concat, Pad
from dl4py.ops.normalization import BatchNorm, BatchNormTraining
from dl4py.ops.passthrough import StopGradient
from dl4py.ops.pooling import AvgPool, MaxPool
from dl4py.ops.reduction import Reduce
from dl4py.ops.shape import Reshape, Transpose

_WINDOWED = Conv, DepthwiseConv, ConvTranspose, MaxPool, AvgPool
_NORMS = BatchNorm, BatchNormTraining
_BETWEEN = *_NORMS, Unary, Binary, Clip, Where, StopGradient, Concat, Pad, Reduce


def _with_row_axis(x: Value, axis: int) -> Value:
    sizes = (1,) * (3 - x.rank) + x.type.sizes
    return Reshape()(x, [*sizes[:axis], 1, *sizes[axis:]])


@rewrite(*_WINDOWED)
def slide_over_one_row(op: Op, inputs: Inputs) -> Value | None:
    x, *parameters = inputs
    if not isinstance(op, _WINDOWED) or len(op.window.size) != 1 or not x or not is_plain(x):
        return None
    if not is_plain(*filter(None, parameters)):
        return None
    [result], old = Graph.infer(op, inputs), op.window
    window = replace(
        old,
        size=(1, *old.size),
        stride=(1, *old.stride),
        dilation=(1, *old.dilation),
        padding="same" if old.padding == "same" else ((0, 0), *old.padding),
    )
    if parameters and (w := parameters[0]):
        parameters[0] = _with_row_axis(w, 0 if isinstance(op, DepthwiseConv) else 2)
    return Reshape()(replace(op, window=window)(_with_row_axis(x, 2), *parameters), result.sizes)


def _dropped_row_axis(x: Value) -> int | None:
    """2, or 1 where the channels are last, if x is an image of one row without that axis."""
    match x.producer:
        case Node(Reshape(), [Value() as image, _]) if is_plain(image, x) and image.rank == 4:
            source = image.producer.op
            axis = 1 if isinstance(source, Transpose) and image.shape[1] == 1 else 2
            is_dropped = image.shape == (*x.shape[:axis], 1, *x.shape[axis:])
            if is_dropped and isinstance(source, (*_WINDOWED, *_BETWEEN, Transpose)):
                return axis
    return None


@rewrite(*_BETWEEN)
def stay_on_one_row(op: Op, inputs: Inputs) -> tuple[Value, ...] | None:
    data = [x for x in (inputs[:1] if isinstance(op, _NORMS) else inputs) if x]
    rows = [(x, axis) for x in data if (axis := _dropped_row_axis(x))]
    if not rows or not is_sized(*data) or any(x.rank > 3 for x in data):
        return None
    (x, axis), (result, *_) = rows[0], Graph.infer(op, inputs)
    match op:
        case Binary() | Where() if x.shape != result.shape:
            return None  # it is only broadcast against another kind of tensor
        case BatchNorm() | BatchNormTraining() if axis == 1:
            return None
        case Concat(along):
            op = Concat(x.type.axis(along) + (x.type.axis(along) >= axis))
        case Pad(pads):
            op = replace(op, pads=(*pads[:axis], (0, 0), *pads[axis:]))
        case Reduce(_, [*axes]):
            old = {*map(x.type.axis, axes)}
            op = replace(op, axes=tuple(i for i in range(4) if i - (i > axis) in old))
        case Reduce():
            return None
    images = [_with_row_axis(y, axis) if y.rank else y for y in data]
    y, *statistics = op.outputs(*images, *inputs[len(data) :])
    return Reshape()(y, result.sizes), *statistics
