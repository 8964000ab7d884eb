"""Group and instance norm of channels-last images, which files spell as a layer norm.

A group is no row in memory there, so each channel's moments are taken and then combined. The
reshapes around the norm would copy: what lies between them moves inside, and they cancel.
"""

from dl4py.compiler.native import Anchor, is_float32
from dl4py.compiler.patterns.folding import without_bias
from dl4py.compiler.patterns.normalization import Moments, Normalize
from dl4py.compiler.patterns.table import pattern
from dl4py.compiler.rewriting import Uses
from dl4py.graph import Node, Value
from dl4py.ops.elementwise import Binary, rsqrt
from dl4py.ops.layer_norm import LayerNorm
from dl4py.ops.reduction import reduce
from dl4py.ops.shape import Reshape, expand, full, reshape


def _ungrouped(y: Value) -> Value:
    """The images that `y` is a reshape of, if its axis 1 counts runs of their channels."""
    match y.producer:
        case Node(Reshape(), [Value() as x, _]) if x.type.is_static and min(x.rank, y.rank) > 2:
            if x.shape[0] == y.shape[0] and x.type.sizes[1] % y.type.sizes[1] == 0:
                return x
    return y


def _by_channel(vector: Value, x: Value) -> Value:
    """From [examples or 1, groups, 1, ...], for the images `x`."""
    (examples, groups, *_), channels = vector.type.sizes, x.type.sizes[1]
    repeated = expand(reshape(vector, [examples, groups, 1]), [1, 1, channels // groups])
    return reshape(repeated, [examples, channels, *[1] * (x.rank - 2)])


def _shaped_as(x: Value, y: Value) -> Value:
    return x if x.shape == y.shape else reshape(x, y.type.sizes)


@pattern(LayerNorm)
def group_norm(node: Node, uses: Uses) -> Value | None:
    match node:
        case Node(LayerNorm(eps, axis), [Value() as y, None, None]) if is_float32(node):
            if y.type.axis(axis) != 2:
                return None
            x, (batch, groups, *_) = _ungrouped(y), y.type.sizes
            source = without_bias(x, uses)[0].producer.op
            is_convolved = isinstance(source, Anchor) and source.columns == 1
            if not is_convolved and (x.rank < 4 or x.shape[1] == groups):
                return None
            moments = Moments((*range(2, x.rank),)).outputs(x)
            means, variances = (reshape(z, [batch, groups, -1]) for z in moments)
            mean = reduce("mean", means, [2], keep_dims=True)
            variance = reduce("mean", variances + (means - mean) ** 2, [2], keep_dims=True)
            vectors = mean, rsqrt(variance + eps), full([1, groups], 0, x)
            return _shaped_as(Normalize()(x, *(_by_channel(z, x) for z in vectors)), y)
    return None


@pattern(Binary, Normalize)
def scale_or_shift_after_a_norm(node: Node, uses: Uses) -> Value | None:
    """By group or by channel. Both in a row arrive as a batch norm."""
    y, *vectors = filter(None, node.inputs)
    if not is_float32(node) or (norm := _ungrouped(y)).producer.op != Normalize():
        return None
    by_group = 1, y.shape[1], *[1] * (y.rank - 2)
    is_affine = node.op in (Binary("mul"), Binary("add"), Normalize())
    fits = all(vector.shape in (by_group, by_group[1:]) for vector in vectors)
    if not is_affine or not fits or len(uses[y]) > 1 or len(uses[norm]) > 1:
        return None
    x, mean, scale, shift = filter(None, norm.producer.inputs)
    match [_by_channel(reshape(vector, [1, -1]), x) for vector in vectors]:
        case [centre, factor, term]:
            scale, shift = scale * factor, (shift - centre) * factor + term
        case [factor] if node.op == Binary("mul"):
            scale, shift = scale * factor, shift * factor
        case [term]:
            shift += term
    return _shaped_as(Normalize()(x, mean, scale, shift), y)


@pattern(Reshape)
def reshapes_after_a_norm(node: Node, _: Uses) -> Value | None:
    match node:
        case Node(_, [Value(producer=Node(Reshape(), [Value() as x, _])), _], _, [y]):
            return (
                _shaped_as(x, y)
                if isinstance(x.producer.op, Normalize) and y.type.is_static
                else None
            )
    return None
