"""A squeeze-and-excite gate, taken into the weights of the 1 × 1 convolution that follows it.

Each example then has weights of its own, which in a network's early layers are far fewer than its
pixels. The gated image is never made.
"""

import math

from dl4py.compiler.native import Anchor
from dl4py.compiler.patterns.convolution import Convolution
from dl4py.compiler.patterns.matmul import GemmWeightGradient
from dl4py.compiler.patterns.normalization import ungated
from dl4py.compiler.patterns.table import pattern
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Node, Type, Value
from dl4py.kernels import matmul
from dl4py.kernels.buffer import Buffer
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.loops import channels_last
from dl4py.ops.shape import move_axis, reshape

_LEAST_PIXELS_PER_OUTPUT = 4


class ConvolutionByExample(Anchor):
    """A 1 × 1 one, with weights of [examples, in, out]."""

    columns = 1

    def infer(self, x: Type, w: Type) -> Type:
        return x.with_shape(x.shape[0], w.shape[2], *x.shape[2:])

    def vjp(self, grad: Value, _: Value, x: Value, w: Value) -> tuple[Value, Value]:
        pixels = (move_axis(reshape(z, [*z.type.sizes[:2], -1]), 1, 2) for z in (x, grad))
        return self(grad, move_axis(w, 1, 2)), GemmWeightGradient()(*pixels, w)

    def multiply(self, node: Node, epilogue: Epilogue, x: Buffer, w: Buffer) -> None:
        pixels = math.prod(x.shape[2:])
        matmul.multiply(channels_last(x), pixels, matmul.pack(w[:, None, None]), epilogue)


@pattern(Convolution)
def gated_convolution(node: Node, uses: Uses) -> Value | None:
    match node:
        case Node(Convolution(geometry), [Value() as gated, Value() as w]) if geometry.is_pointwise:
            outputs, inputs, *_ = w.type.sizes
            pays = math.prod(geometry.space) >= _LEAST_PIXELS_PER_OUTPUT * outputs
            if pays and len(uses[gated]) == 1 and (parts := ungated(gated, uses)):
                matrix = move_axis(reshape(w, [outputs, inputs]), 0, 1)
                return ConvolutionByExample()(parts[0], reshape(parts[1], [-1, inputs, 1]) * matrix)
    return None
