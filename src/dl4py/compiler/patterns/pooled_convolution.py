"""A convolution that max pooling follows. Its own gradient is mostly zeros, and is never made."""

from dl4py.compiler.native import Native
from dl4py.compiler.patterns.convolution import Convolution
from dl4py.compiler.patterns.folding import without_bias
from dl4py.compiler.patterns.pooling import MaxPool2D
from dl4py.compiler.patterns.table import pattern
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Node, Type, Value
from dl4py.kernels import sparse
from dl4py.kernels.buffer import Buffer, empty_like
from dl4py.kernels.epilogue import Epilogue
from dl4py.kernels.images import new_image
from dl4py.ops.elementwise import Unary

_LEAST_DENSE = 32  # from so many channels on, Winograd's gradients are faster than sparse ones
_MONOTONE = Unary("relu"), Unary("relu6"), Unary("tanh"), Unary("sigmoid")
"""Where one of them ties different inputs, its derivative is zero. So pooling can come first."""


class PooledConvolution(Native):
    """It also gives the argmax indices."""

    convolution: Convolution
    pool: MaxPool2D

    def infer(self, x: Type, w: Type) -> tuple[Type, ...]:
        return self.pool.infer(self.convolution.infer(x, w))

    def vjp(
        self, grads: tuple[Value, None], ys: tuple[Value, Value], x: Value, w: Value
    ) -> tuple[Value, Value]:
        gradient = SparseGradient(self, x.type.sizes)
        return gradient(grads[0], ys[1], w, None), gradient(grads[0], ys[1], w, x)

    def lower(self, node: Node, x: Buffer, w: Buffer) -> tuple[Buffer, ...]:
        y = new_image(x.shape[0], w.shape[0], *self.convolution.geometry.sliding.windows)
        self.convolution.multiply(node, Epilogue.of([y], 1), x, w)
        return self.pool.lower(node, y)


class SparseGradient(Native):
    """Of the weights if it is given the input, and else of the input."""

    forward: PooledConvolution
    shape: tuple[int, ...]

    def infer(self, grad: Type, argmax: Type, w: Type, x: Type | None) -> Type:
        return w if x else w.with_shape(*self.shape)

    def lower(self, _: Node, grad: Buffer, argmax: Buffer, w: Buffer, x: Buffer | None) -> Buffer:
        op, sliding = self.forward, self.forward.convolution.geometry.sliding
        gradients = sparse.Gradients(grad, argmax, self.shape, sliding, op.pool.sliding)
        return gradients.of_weights(x, empty_like(w)) if x else gradients.of_input(w)


@pattern(MaxPool2D)
def pooled_convolution(node: Node, uses: Uses) -> list[Value] | None:
    match node:
        case Node(MaxPool2D(pooling, True) as pool, [Value() as y]) if len(uses[y]) == 1:
            activation = y.producer.op if y.producer.op in _MONOTONE else None
            if activation and len(uses[y := y.producer.inputs[0] or y]) > 1:
                return None
            y, bias = without_bias(y, uses)
            match y.producer:
                case Node(Convolution((sliding, _, 1), algorithm) as op, [x, Value() as w]) if (
                    y in uses.trainable
                    and (algorithm != "winograd" or min(w.type.sizes[:2]) < _LEAST_DENSE)
                    and sliding.dilation == (1, 1)
                    and sparse.pays(pooling, y.type.sizes[0])
                ):
                    y, argmax = PooledConvolution(op, pool).outputs(x, w)
                    y = y + bias if bias else y
                    return [activation(y) if activation else y, argmax]
    return None
