"""A batch norm with stored statistics, taken into the weights and the bias before it.

These are graph ops: hoisted if the parameters are frozen, and differentiated if they are not.
"""

from dl4py.compiler.native import is_float32
from dl4py.compiler.patterns.convolution import Convolution, TransposedConvolution
from dl4py.compiler.patterns.matmul import Gemm
from dl4py.compiler.patterns.table import pattern
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Node, Value
from dl4py.ops.elementwise import Binary, rsqrt
from dl4py.ops.normalization import BatchNorm
from dl4py.ops.shape import per_channel, reshape


def without_bias(y: Value, uses: Uses) -> tuple[Value, Value | None]:
    """The two terms, if `y` adds a vector along axis 1 to a value that nothing else reads."""
    match y.producer:
        case Node(Binary("add"), [Value() as x, Value() as bias]) if len(uses[x]) == 1:
            vector = 1, *y.shape[1:2], *[1] * (y.rank - 2)
            if x.shape == y.shape and bias.shape in (vector, vector[1:]):
                return x, bias
    return y, None


def _scaled(y: Value, scale: Value) -> Value | None:
    match y.producer:
        case Node(Convolution() as op, [x, Value() as w]):
            return op(x, w * reshape(scale, [-1, *[1] * (w.rank - 1)]))
        case Node(TransposedConvolution() as op, [x, Value() as w]) if op.geometry.groups == 1:
            return op(x, w * per_channel(scale, w))
        case Node(Gemm() as op, [x, Value() as w]) if y.rank == 2:
            return op(x, w * scale)
    return None


@pattern(BatchNorm)
def folded(node: Node, uses: Uses) -> Value | None:
    match node:
        case Node(BatchNorm(eps), [Value() as x, *vectors]) if is_float32(node):
            gamma, beta, mean, variance = filter(None, vectors)
            if len(uses[x]) > 1 or max(gamma.rank, beta.rank, mean.rank, variance.rank) > 1:
                return None
            x, bias = without_bias(x, uses)
            if y := _scaled(x, scale := gamma * rsqrt(variance + eps)):
                shift = reshape(bias, [-1]) - mean if bias else -mean
                return y + per_channel(shift * scale + beta, y)
    return None
