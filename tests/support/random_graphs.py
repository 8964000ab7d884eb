"""A Hypothesis strategy for float32 SameDiff graphs, rich in what the planner rewrites."""

import math

import numpy as np
from hypothesis import strategies as st

from dl4py import DataSet, SameDiff
from support.examples import Chooser, Example


class GraphSketch(Chooser):
    """Each step makes a value from `x`. Only the batch's size, wherever it has got to, is None."""

    def __init__(self, draw):
        super().__init__(draw)
        self.sd, self.values = SameDiff(), []

    def stored(self, array):
        make = self.pick(self.sd.var, self.sd.var, self.sd.constant)
        return make(f"w{len(self.sd.variables)}", np.asarray(array, "float32"))

    def weights(self, *shape, fan_in=1):
        return self.stored(self.floats(*shape) / math.sqrt(fan_in))

    def axis(self, x):
        rank = len(x.shape)
        return self.number(0, rank - 1) - self.pick(0, rank)

    def known_axis(self, x):
        return self.pick(*[axis for axis, size in enumerate(x.shape) if size] or [None])

    def twin(self, x):
        return self.pick(*[y for y in self.values if y.shape == x.shape])

    def activation(self, x):
        nn = self.sd.nn
        return self.pick(
            *(nn.tanh, nn.sigmoid, nn.swish, nn.relu, nn.relu6, nn.softplus, nn.gelu, nn.elu),
            *(self.sd.math.abs, self.sd.identity, lambda x: self.sd.math.clip_by_value(x, -1, 0.5)),
            lambda x: x * nn.sigmoid(self.pick(1.0, 2.0) * x),
            lambda x: x * nn.sigmoid(self.twin(x)),
        )(x)

    def arithmetic(self, x):
        kept = self.known_axis(x)
        vector = [size if axis == kept else 1 for axis, size in enumerate(x.shape)]
        block = [self.pick(1, size or 1) for size in x.shape]
        shape = self.pick(
            None, vector, vector[kept:], block, [], [1, *vector] if len(vector) < 5 else []
        )
        y = self.twin(x) if shape is None else self.weights(*shape)
        a, b = self.pick((x, y), (y, x))
        return self.pick(
            *(lambda: a + b, lambda: a * b, lambda: a - b, lambda: a / (b * b + 1)),
            *(lambda: self.sd.maximum(a, b), lambda: self.sd.where(a + b > 0.1, a, b * 0.5)),
        )()

    def permutation(self, x):
        return self.sd.permute(x, self.order(len(x.shape)))

    def reshaping(self, x):
        sizes = [size or -1 for size in x.shape]
        merged = [-1 if -1 in sizes[-2:] else math.prod(sizes[-2:])]
        options = sizes, sizes[::-1], sizes[:-2] + merged, [*sizes[:1], 1, *sizes[1:]]
        return self.sd.reshape(x, self.pick(*[shape for shape in options if len(shape) <= 5]))

    def reduction(self, x):
        axes = self.order(len(x.shape))[: self.number(1, 2)]
        reduce = self.pick(self.sd.mean, self.sd.sum, self.sd.max)
        return reduce(x, axes, keep_dims=len(axes) == len(x.shape) or self.maybe())

    def softmax(self, x):
        return self.pick(self.sd.nn.softmax, self.sd.nn.log_softmax)(x, self.axis(x))

    def joining(self, x):
        axis = self.known_axis(x)
        return x if axis is None else self.sd.concat([x, self.twin(x)], axis)

    def padding(self, x):
        pads = [(self.pick(0, 1), self.pick(0, 2)) if size else (0, 0) for size in x.shape]
        return self.sd.nn.pad(x, pads, value=self.pick(0.0, 0.5))

    def slicing(self, x):
        cuts = slice(None), slice(1, None), slice(None, None, 2), slice(None, None, -1)
        return x[tuple(self.pick(*cuts) if (size or 0) > 1 else cuts[0] for size in x.shape)]

    def product(self, x):
        if len(x.shape) < 2 or not (n_in := x.shape[-1]):
            return x
        n_out = self.pick(3, 1, 16)
        return x @ self.weights(n_in, n_out, fan_in=n_in) + self.weights(n_out)

    def branching(self, x):
        condition = self.sd.sum(self.pick(x, self.weights(2))) > 0.123
        return self.sd.if_cond(condition, lambda: self.sd.nn.tanh(x), lambda: x * 0.5)

    def dropout(self, x):
        return self.sd.nn.dropout(x, keep=0.7)

    def spatial(self, x):
        """A filter or a pooling, as importers leave them: between a pad and a bias or a scale."""
        if len(x.shape) != 4 or None in x.shape[1:]:
            return x
        axis, cnn = self.pick(1, 3), self.sd.cnn
        size, n_in = (self.pick(3, 1, 2), self.pick(3, 1, 2)), x.shape[axis]
        if self.maybe():
            pads = [(0, 0), *[(self.number(0, 2), self.number(0, 2)) for _ in size]]
            x = self.sd.nn.pad(x, [*pads[:axis], (0, 0), *pads[axis:]], value=self.pick(0, 0, 1.0))
        space = x.shape[2:] if axis == 1 else x.shape[1:3]
        window = {
            "stride": self.pick(1, 2, (1, 2)),
            "mode": self.pick("valid", "same") if min(space) >= max(size) else "same",
            "data_format": "NCHW" if axis == 1 else "NHWC",
        }
        kind = self.pick(cnn.conv2d, cnn.depthwise_conv2d, cnn.max_pooling2d, cnn.avg_pooling2d)
        if kind == cnn.conv2d:
            w = self.weights(*size, n_in, self.pick(4, 1, 17), fan_in=math.prod(size) * n_in)
        else:
            is_pooling = kind != cnn.depthwise_conv2d
            w = size if is_pooling else self.weights(*size, n_in, self.pick(1, 2), fan_in=4)
        self.values.append(y := kind(x, w, **window))
        channels = y.shape[axis]
        shape = (channels, 1, 1) if axis == 1 else (channels,)
        if self.maybe():
            mean, gamma, beta = (self.weights(channels) for _ in range(3))
            variance = self.stored(self.rng.uniform(0.5, 2, channels))
            return self.sd.nn.batch_norm(y, mean, variance, gamma, beta, axis=axis)
        return (y * self.weights(*shape) if self.maybe() else y) + self.weights(*shape)


@st.composite
def graphs(draw):
    s = GraphSketch(draw)
    sizes = [2, *(s.pick(3, 1, 4, 7) for _ in range(s.pick(3, 3, 3, 1, 2, 4)))]
    sd, x = s.sd, s.floats(*sizes)
    s.values.append(sd.placeholder("in", (s.pick(2, None), *sizes[1:]), "float32"))
    steps = (
        *(s.activation, s.activation, s.arithmetic, s.arithmetic, s.permutation, s.permutation),
        *(s.spatial, s.spatial, s.spatial, s.reshaping, s.reduction, s.softmax, s.joining),
        *(s.padding, s.slicing, s.product, s.branching, s.dropout),
    )
    for _ in range(s.number(1, 9)):
        s.values.append(s.pick(*steps)(s.pick(*[s.values[-1]] * 12, *s.values)))
    results = s.values[-1], s.pick(*s.values[::-1])
    outputs = [sd.identity(value, name=f"out{n}") for n, value in enumerate(results)]
    sd.set_outputs(*outputs)
    weighted = (y * s.floats(*(size or 1 for size in y.shape)) for y in outputs)
    sd.set_loss_variables(*(sd.mean(y, name=f"loss{n}") for n, y in enumerate(weighted)))
    return Example(sd, DataSet({"in": x}, {}), [sd.summary()])
