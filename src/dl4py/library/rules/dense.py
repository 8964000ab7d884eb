"""Dense layers, biases and softmax."""

from dl4py import ops
from dl4py.errors import ShapeError
from dl4py.graph import Value
from dl4py.graph.types import unify
from dl4py.library import derive_backward, distinct, named, sample, sd_method
from dl4py.library.arguments import Flag
from dl4py.library.windows import floats, vector


@named("softmax")
@sd_method("nn.softmax(x, axis=-1)")
@sample(distinct(2, 3, 5))
@sample(distinct(2, 3, 5), axis=1)
@sample(distinct(4))
@sample(distinct(2, 3), axis=2, rejected="no axis 2")
def softmax(x: Value, *, axis: int = -1) -> Value:
    """exp(x), scaled to sum to 1 along an axis."""
    return ops.softmax(floats(x), axis)


@named("log_softmax")
@sd_method("nn.log_softmax(x, axis=-1)")
@sample(distinct(2, 3, 5))
@sample(distinct(2, 3, 5), axis=1)
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    """The logarithm of the softmax, computed without underflow."""
    return ops.log_softmax(floats(x), axis)


def along_channels(parameter: Value, x: Value, channels_first: bool) -> Value:
    """A vector, shaped to broadcast along axis 1 of `x` or along its last."""
    parameter, channels = vector(parameter), x.shape[x.type.axis(1 if channels_first else -1)]
    unify(channels, parameter.shape[0], "the channels of input and parameters")
    return ops.per_channel(parameter, x) if channels_first else parameter


@named("biasadd")
@sd_method("nn.bias_add")
@sample(distinct(2, 3, 4, 5), distinct(5))
@sample(distinct(2, 3, 4, 5), distinct(3), channels_first=True)
@sample(distinct(2, 3), distinct(1), rejected="differ: 3 and 1")
def biasadd(x: Value, bias: Value, *, channels_first: bool = False) -> Value:
    """Adds a vector along the last axis, or along axis 1."""
    return x + along_channels(bias, x, channels_first)


@named("xw_plus_b")
@sd_method("nn.linear(x, weights, bias)")
@sample(distinct(2, 3), distinct(3, 5), distinct(5))
@sample(distinct(2, 3), distinct(5, 3), distinct(5), transpose_weights=True)
@sample(distinct(2, 3), distinct(3), distinct(5), rejected="must be a matrix")
def xw_plus_b(x: Value, weights: Value, bias: Value, *, transpose_weights: Flag = False) -> Value:
    """x · weights + bias, for weights [inputs, outputs]."""
    if weights.rank != 2:
        raise ShapeError(f"the weights must be a matrix, found {weights.type}")
    weights = ops.transpose(weights, (1, 0)) if transpose_weights else weights
    return ops.linear(floats(x), weights, vector(bias))


@named("relu_layer")
@sd_method("nn.relu_layer(x, weights, bias)", doc="relu(x · weights + bias).")
@sample(distinct(2, 3), distinct(3, 5), distinct(5))
@sample(distinct(2, 3), distinct(3, 5), distinct(5), cutoff=0.5)
def relu_layer(x: Value, weights: Value, bias: Value, *, cutoff: float = 0.0) -> Value:
    """max(x · weights + bias, cutoff)."""
    y = xw_plus_b(x, weights, bias)
    return ops.maximum(y, cutoff) if cutoff else ops.relu(y)


for _name in "softmax", "log_softmax", "biasadd", "xw_plus_b":
    derive_backward(_name)
