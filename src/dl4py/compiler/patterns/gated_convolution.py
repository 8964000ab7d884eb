"""A squeeze-and-excite gate, taken into the weights of the 1 × 1 convolution that follows it.

Each example then has weights of its own, which in a network's early layers are far fewer than its
pixels. The gated image is never made.
"""

import math
import operator

from dl4py.compiler.native import Anchor
from dl4py.compiler.patterns.convolution import Convolution
from dl4py.compiler.patterns.normalization import gate_of
from dl4py.compiler.patterns.table import pattern
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Node, Type, Value
from dl4py.kernels import matmul
from dl4py.kernels.buffer import Buffer, empty
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.loops import channels_last, mapped

_LEAST_PIXELS_PER_OUTPUT = 4


class GatedConvolution(Anchor):
    columns = 1

    def infer(self, x: Type, gate: Type, w: Type) -> Type:
        return x.with_shape(x.shape[0], w.shape[0], *x.shape[2:])

    def multiply(self, node: Node, epilogue: Epilogue, x: Buffer, gate: Buffer, w: Buffer) -> None:
        batch, (outputs, inputs, *_) = x.shape[0], w.shape
        factors = gate.view(batch, 1, inputs), w.view(outputs, inputs)
        own = mapped(operator.mul, *factors, out=empty(batch, outputs, inputs))
        packed = matmul.pack(own.transpose()[:, None, None])
        matmul.multiply(channels_last(x), math.prod(x.shape[2:]), packed, epilogue)


@pattern(Convolution)
def gated_convolution(node: Node, uses: Uses) -> Value | None:
    match node:
        case Node(Convolution((sliding, space, 1)), [Value() as gated, Value() as w], _, [y]):
            is_pointwise = sliding[:4] == ((1, 1), (1, 1), (0, 0), space)
            pays = math.prod(space) >= _LEAST_PIXELS_PER_OUTPUT * w.type.sizes[0]
            if is_pointwise and pays and y not in uses.trainable and len(uses[gated]) == 1:
                for x in filter(None, gated.producer.inputs):
                    if x.shape == gated.shape and (gate := gate_of(gated.producer, x)):
                        return GatedConvolution()(x, gate, w)
    return None
