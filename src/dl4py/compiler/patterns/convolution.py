"""Convolutions over one or two axes. Weights are [out, in / groups, *window] for all of them.

A convolution and its transpose are each other's input gradient. A bias is an addition of its own.
"""

from typing import Any, ClassVar, Literal

from dl4py.compiler.native import Anchor, Native, is_float32
from dl4py.compiler.patterns.table import pattern
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Node, Type, Value
from dl4py.kernels import convolution, depthwise, strips, winograd
from dl4py.kernels.buffer import Buffer, Sizes
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.images import Geometry, Sliding
from dl4py.ops.convolution import Conv, DepthwiseConv
from dl4py.ops.deconvolution import ConvTranspose
from dl4py.ops.shape import expand, move_axis, per_channel, reshape, transpose, unsqueeze
from dl4py.ops.window import Window

_LEAST_GROUP = 64  # weights for a tap. A matmul for each smaller group would be slower than PyTorch

Algorithm = Literal["direct", "winograd", "depthwise", "strips"]
_KERNELS: dict[Algorithm, Any] = {
    "direct": convolution,
    "winograd": winograd,
    "depthwise": depthwise,
    "strips": strips,
}


def _planar(geometry: Geometry, *images: Buffer) -> tuple[Any, ...]:
    """The images and then the geometry, with a sequence as one line: kernels go along lines."""
    (sliding, space, groups), lines = (
        geometry,
        [x if x.ndim == 4 else x[:, :, None] for x in images],
    )
    if not _is_column(geometry):
        return *lines, geometry
    turned = Sliding._make(field[::-1] for field in sliding)
    return *(x.transpose() for x in lines), Geometry(turned, space[::-1], groups)


def _is_column(geometry: Geometry) -> bool:
    return geometry.space[1] == geometry.sliding.windows[1] == 1


class Convolution(Anchor):
    geometry: Geometry
    algorithm: Algorithm
    columns: ClassVar[int] = 1

    @property
    def label(self) -> str:
        return f"{self.algorithm} convolution"

    def infer(self, x: Type, w: Type) -> Type:
        return x.with_shape(x.shape[0], w.shape[0], *self.geometry.sliding.windows[4 - x.rank :])

    def vjp(self, grad: Value, _: Value, x: Value, w: Value) -> tuple[Value, Value]:
        dx = TransposedConvolution(self.geometry, self.algorithm)(grad, w)
        return dx, ConvolutionWeightGradient(self.geometry, self.algorithm)(grad, x, w)

    def multiply(self, node: Node, epilogue: Epilogue, x: Buffer, w: Buffer) -> None:
        _KERNELS[self.algorithm].convolve(*_planar(self.geometry, x, w), epilogue)


class TransposedConvolution(Anchor):
    geometry: Geometry
    algorithm: Algorithm
    columns: ClassVar[int] = 1

    @property
    def label(self) -> str:
        return f"transposed {self.algorithm} convolution"

    def infer(self, x: Type, w: Type) -> Type:
        _, space, groups = self.geometry
        return x.with_shape(x.shape[0], groups * w.sizes[1], *space[4 - x.rank :])

    def vjp(self, grad: Value, _: Value, x: Value, w: Value) -> tuple[Value, Value]:
        dx = Convolution(self.geometry, self.algorithm)(grad, w)
        return dx, ConvolutionWeightGradient(self.geometry, self.algorithm)(x, grad, w)

    def multiply(self, node: Node, epilogue: Epilogue, x: Buffer, w: Buffer) -> None:
        _KERNELS[self.algorithm].convolve_transposed(*_planar(self.geometry, x, w), epilogue)


class ConvolutionWeightGradient(Native):
    geometry: Geometry
    algorithm: Algorithm

    @property
    def label(self) -> str:
        return f"weight gradient of {self.algorithm} convolution"

    def infer(self, grad: Type, x: Type, w: Type) -> Type:
        return w

    def lower(self, node: Node, grad: Buffer, x: Buffer, w: Buffer) -> Buffer:
        dw: Buffer = _KERNELS[self.algorithm].weight_gradient(*_planar(self.geometry, grad, x))
        return (dw.transpose() if _is_column(self.geometry) else dw).view(*w.shape)


def _geometry(window: Window, pads: Any, x: Value, y: Value, groups: int) -> Geometry:
    def planar(sizes: Any, neutral: int = 1) -> Sizes:
        return (neutral, *map(int, sizes))[-2:]

    before, windows = planar((n for n, _ in pads), 0), planar(y.shape[2:])
    sliding = Sliding(
        planar(window.size), planar(window.stride), before, windows, planar(window.dilation)
    )
    return Geometry(sliding, planar(x.shape[2:]), groups)


def _algorithm(geometry: Geometry, y: Value, w: Value, uses: Uses) -> Algorithm | None:
    [(sliding, _, groups)], (outputs, inputs, *_) = _planar(geometry), w.type.sizes
    if inputs == 1 < outputs == groups and depthwise.takes(sliding, groups):
        return "depthwise"
    if strips.takes(sliding, groups, inputs, outputs // groups):
        return "strips"
    if groups > 1:
        return "direct" if inputs * outputs >= _LEAST_GROUP * groups else None
    pays = winograd.pays(sliding, y.type.sizes[0], inputs, outputs, y in uses.trainable)
    return "winograd" if pays else "direct"


def _suits(node: Node) -> bool:
    """Shape inference looks only at the first axis of a bias."""
    op: Any = node.op
    is_plain = type(op.window) is Window and len(op.window.size) <= 2
    return is_plain and is_float32(node) and not ((b := node.inputs[2]) and b.rank != 1)


def _with_bias(y: Value, b: Value | None) -> Value:
    return y + per_channel(b, y) if b else y


def _repeated(x: Value, times: int) -> Value:
    """Each channel so many times in a row."""
    pixels = move_axis(x, 1, -1)
    copies = expand(unsqueeze(pixels, x.rank), [*pixels.type.sizes, times])
    return move_axis(reshape(copies, [*pixels.type.sizes[:-1], -1]), -1, 1)


@pattern(Conv, DepthwiseConv)
def convolution_(node: Node, uses: Uses) -> Value | None:
    match node:
        case Node(Conv(window) | DepthwiseConv(window), [Value() as x, Value() as w, b], _, [y]):
            if not _suits(node) or min(map(min, pads := window.pads(x.type.sizes[2:]))) < 0:
                return None
            if isinstance(node.op, DepthwiseConv):
                w = reshape(w, [*window.size, 1, y.type.sizes[1]])
                w = transpose(w, (w.rank - 1, w.rank - 2, *range(w.rank - 2)))
            channels, outputs = x.type.sizes[1], y.type.sizes[1]
            if w.shape[1] == 1 < channels < outputs:
                x, channels = _repeated(x, outputs // channels), outputs
            geometry = _geometry(window, pads, x, y, channels // w.type.sizes[1])
            if algorithm := _algorithm(geometry, y, w, uses):
                return _with_bias(Convolution(geometry, algorithm)(x, w), b)
    return None


@pattern(ConvTranspose)
def transposed_convolution(node: Node, uses: Uses) -> Value | None:
    match node:
        case Node(ConvTranspose() as op, [Value() as x, Value() as w, b], _, [y]) if _suits(node):
            geometry = _geometry(op.window, op.cuts, y, x, op.groups)
            if algorithm := _algorithm(geometry, y, w, uses):
                return _with_bias(TransposedConvolution(geometry, algorithm)(x, w), b)
    return None
