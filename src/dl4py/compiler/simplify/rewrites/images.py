"""Convolutions and pooling, and what joins them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dl4py.compiler.simplify.rewrites.patterns import is_plain
from dl4py.compiler.simplify.rewrites.table import Inputs, rewrite
from dl4py.graph import Graph, Node, Op, Value
from dl4py.ops.convolution import Conv, DepthwiseConv
from dl4py.ops.deconvolution import ConvTranspose
from dl4py.ops.elementwise import Binary, Unary
from dl4py.ops.indexing import Pad
from dl4py.ops.normalization import BatchNorm
from dl4py.ops.pooling import AvgPool, MaxPool
from dl4py.ops.reduction import Reduce, reduce
from dl4py.ops.shape import Reshape, Transpose, transpose
from dl4py.ops.window import Window


def _channel_vector(operand: Value, images: Value) -> Value | None:
    """`operand` as a vector, if it has one element for each channel of `images`."""
    if images.dtype not in ("float32", "float64") or len(images.type.dims or ()) not in (4, 5):
        return None
    shape = (1, channels := images.shape[1], *[1] * (images.rank - 2))
    fits = operand.type.dims in (shape, shape[1:]) and operand.dtype == images.dtype
    return Reshape()(operand, [channels]) if fits and isinstance(channels, int) else None


@rewrite(Binary, for_export=True)
def shift_channels_in_the_same_pass(op: Op, inputs: Inputs) -> Value | None:
    """TensorFlow has a node for a convolution's bias, and Keras two for a batch norm."""
    match op, inputs:
        case Binary("add"), [Value(producer=producer) as y, Value() as shift]:
            match producer:
                case Node((Conv() | DepthwiseConv() | ConvTranspose()) as conv, [x, w, None]):
                    return (bias := _channel_vector(shift, y)) and conv(x, w, bias)
                case Node(Binary("mul"), [Value() as x, Value() as scale]):
                    if (beta := _channel_vector(shift, x)) and (gamma := _channel_vector(scale, x)):
                        zeros = np.zeros(beta.type.sizes, x.dtype)
                        return BatchNorm(0.0)(x, gamma, beta, zeros, zeros + 1)
    return None


def _can_join(window: Window, outer: Sequence[tuple[int, int]]) -> bool:
    """A negative pad crops, and the window's own padding would bring those cells back."""
    return window.padding != "same" and all(min(pad) >= 0 for pad in outer)


def _padded(window: Window, outer: Sequence[tuple[int, int]]) -> Window:
    assert window.padding != "same"
    pairs = zip(outer, window.padding, strict=True)
    return replace(window, padding=tuple((a + c, b + d) for (a, b), (c, d) in pairs))


@rewrite(Conv, DepthwiseConv, for_export=True)
def pad_inside_convolution(op: Op, inputs: Inputs) -> Value | None:
    """A convolution pads with zeros for free, where a Pad copies its whole input."""
    match op, inputs:
        case (Conv() | DepthwiseConv()) as conv, [
            Value(producer=Node(Pad([(0, 0), (0, 0), *outer], 0), [Value() as x])),
            *weights,
        ] if _can_join(conv.window, outer):
            return replace(conv, window=_padded(conv.window, outer))(x, *weights)
    return None


@rewrite(Conv, DepthwiseConv)
def pad_channels_last_input_inside_convolution(op: Op, inputs: Inputs) -> Value | None:
    """An input is padded before its first transpose, so there is none to delay."""
    match op, inputs:
        case (Conv() | DepthwiseConv()) as conv, [
            Value(producer=Node(Transpose(order), [Value(producer=Node(Pad(pads, 0), [x]))])),
            *weights,
        ] if len(pads) == len(order):
            batch, channels, *outer = (pads[axis] for axis in order)
            if batch == channels == (0, 0) and _can_join(conv.window, outer):
                padded = replace(conv, window=_padded(conv.window, outer))
                return padded(Transpose(order)(x), *weights)
    return None


@rewrite(MaxPool)
def pad_inside_max_pool(op: Op, inputs: Inputs) -> Value | None:
    """After a relu, zeros beat nothing, provided that each window holds a real cell."""
    match op, inputs:
        case MaxPool(window), [
            Value(producer=Node(Pad([(0, 0), (0, 0), *outer], 0), [Value() as x]))
        ] if _can_join(window, outer) and x.producer.op == Unary("relu") and is_plain(x):
            Graph.infer(op, inputs)
            window = _padded(window, outer)
            sides = zip(window.pads(x.type.sizes[2:]), window.size, strict=True)
            if window.extent == window.size and all(0 <= min(p) <= max(p) < n for p, n in sides):
                return MaxPool(window)(x)
    return None


@rewrite(Conv)
def find_depthwise(op: Op, inputs: Inputs) -> Value | None:
    match op, inputs:
        case Conv(window, groups), [Value() as x, Value() as w, bias] if groups > 1:
            Graph.infer(op, inputs)
            if is_plain(w) and w.shape[1] == 1:
                by_channel = Reshape()(w, [groups, w.type.sizes[0] // groups, *window.size])
                filters = transpose(by_channel, [*range(2, w.rank), 0, 1])
                return DepthwiseConv(window)(x, filters, bias)
    return None


@rewrite(AvgPool)
def find_global_average(op: Op, inputs: Inputs) -> Value | None:
    match op, inputs:
        case AvgPool(window), [Value() as x] if is_plain(x) and x.shape[2:] == window.size:
            if window.extent == window.size and not any(map(any, window.pads(window.size))):
                return reduce("mean", x, range(2, x.rank), keep_dims=True)
    return None


@rewrite(Reduce)
def order_spatial_axes(op: Op, inputs: Inputs) -> Value | None:
    match op, inputs:
        case Reduce("mean", [*axes]) as mean, [Value() as x] if is_plain(x) and x.rank > 3:
            Graph.infer(op, inputs)
            space = [*range(2, x.rank)]
            if axes != space == sorted(map(x.type.axis, axes)):
                return replace(mean, axes=tuple(space))(x)
    return None


@rewrite(Conv, Reshape)
def average_to_a_matrix(op: Op, inputs: Inputs) -> Value | None:
    """A mean over space that a layer reads is [batch, channels], as global pooling gives it."""
    match inputs:
        case [Value(producer=Node(Reduce("mean", axes, True), [Value() as x])) as kept, *others]:
            if is_plain(x) and x.rank > 3 and axes == tuple(range(2, x.rank)):
                return op(Reshape()(reduce("mean", x, axes), kept.type.sizes), *others)
    return None


@rewrite(Binary)
def put_the_gate_second(op: Op, inputs: Inputs) -> Value | None:
    match op, inputs:
        case Binary("mul"), [Value() as gate, Value() as x] if is_plain(gate, x) and x.rank > 3:
            is_gate = gate.shape == (*x.shape[:2], *[1] * (x.rank - 2)) and gate.dtype == x.dtype
            return x * gate if is_gate and math.prod(x.type.sizes[2:]) > 1 else None
    return None
