"""Max pooling over one or two axes."""

from dl4py.compiler.native import Native, is_float32
from dl4py.compiler.patterns.table import pattern
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Node, Type, Value
from dl4py.kernels import pooling
from dl4py.kernels.buffer import Buffer, Sizes
from dl4py.kernels.images import Sliding
from dl4py.ops.pooling import MaxPool
from dl4py.ops.shape import reshape


class MaxPool2D(Native):
    """With `with_argmax`, it has a gradient, and the argmax indices are a second output."""

    sliding: Sliding
    with_argmax: bool

    def infer(self, x: Type) -> tuple[Type, ...]:
        return (x.with_shape(*x.shape[:2], *self.sliding.windows),) * (1 + self.with_argmax)

    def vjp(self, grads: tuple[Value, None], ys: tuple[Value, Value], x: Value) -> tuple[Value]:
        return (MaxPool2DGradient(self.sliding, x.type.sizes)(grads[0], ys[1]),)

    def lower(self, node: Node, x: Buffer) -> tuple[Buffer, ...]:
        y, argmax = pooling.max_pool(x, self.sliding, with_argmax=self.with_argmax)
        return (y, argmax) if argmax else (y,)


class MaxPool2DGradient(Native):
    sliding: Sliding
    shape: Sizes

    def infer(self, grad: Type, argmax: Type) -> Type:
        return grad.with_shape(*self.shape)

    def lower(self, node: Node, grad: Buffer, argmax: Buffer) -> Buffer:
        return pooling.max_pool_gradient(grad, argmax, self.sliding, self.shape)


@pattern(MaxPool)
def max_pool(node: Node, uses: Uses) -> Value | None:
    match node:
        case Node(MaxPool(window), [Value() as x], _, [y]) if is_float32(node) and x.rank <= 4:
            space, windows, unit = x.type.sizes[2:], y.type.sizes[2:], (1,) * (4 - x.rank)
            before = [0] * len(unit) + [int(lead) for lead, _ in window.margins(space, windows)]
            size, stride = ((*unit, *map(int, field)) for field in (window.size, window.stride))
            sliding = Sliding(size, stride, tuple(before), unit + windows)
            is_cropped = min(map(min, window.pads(space))) < 0
            if window.extent != window.size or is_cropped or min(before) < 0:
                return None
            if sliding.always_touches(unit + space):
                images = reshape(x, [*x.type.sizes[:2], 1, *space]) if unit else x
                pooled = MaxPool2D(sliding, x in uses.trainable).outputs(images)[0]
                return reshape(pooled, y.type.sizes) if unit else pooled
    return None
