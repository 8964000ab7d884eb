"""Seeded random graphs of core ops, rich in what the compiler differentiates and fuses."""

import math
import random

import numpy as np

from dl4py import ops
from dl4py.graph import Graph, Type
from dl4py.ops import elementwise as e
from dl4py.ops import formulas, lists
from dl4py.ops.cross_entropy import SoftmaxCrossEntropy
from dl4py.ops.layer_norm import LayerNorm
from dl4py.ops.searching import NonZero, top_k

SIZES = 1, 1, 2, 3, 3, 4, 5, 7, 8, 15, 16, 17, 31, 33, 48, 64, 70, 130, 1100, 2500
MOST_ELEMENTS = 60_000


class Sketch:
    """Each step makes a float32 value from `x`, and keeps it finite."""

    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.graph, self.weights, self.feeds = Graph(), {}, {}
        low, high = self.pick((1, 300), (2000, 6000), (4096, 20_000), (4096, 50_000))
        self.values = [self.fed(*self.shape(low, high))]
        steps = (
            *[self.activation, self.arithmetic, self.arithmetic] * 4,
            *[self.reduction, self.statistic, self.matmul, self.transposition] * 2,
            *(self.selection, self.casting, self.softmax, self.norm, self.cross_entropy),
            *(self.reshaping, self.slicing, self.padding, self.joining, self.splitting),
            *(self.broadcast, self.steering, self.without_rule, self.without_rule),
        )
        for _ in range(self.random.randint(1, self.pick(6, 10, 24))):
            y = self.pick(*steps)(self.pick(*[self.values[-1]] * 8, *self.values))
            if math.prod(y.shape) <= MOST_ELEMENTS:
                self.values.append(y)
        self.outputs = self.names([self.values[-1], *self.some(self.values, 0.15)])
        ends = [self.values[-1], *self.some(self.values, 0.15)]
        self.losses = self.names(self.pick(x, *[x * self.floats(*x.shape)] * 5) for x in ends)
        floats = [name for name, x in (self.feeds | self.weights).items() if x.dtype == "float32"]
        sources = self.some(floats, self.pick(1, 1, 0.5))
        inner = self.names(self.some(self.values, self.pick(0, 0, 0.3)))
        self.watched = [*dict.fromkeys([*sources, *inner] or floats)]

    def __str__(self):
        lines = [
            f"{x.name}{list(x.type.dims or ())} = {node.op.label}"
            f"({', '.join(x.name for x in node.inputs if x)}) {node.op.arguments!s:.80}"
            for node in self.graph.nodes
            for x in node.outputs
        ]
        return "\n".join([*lines, f"{self.outputs=} {self.losses=} {self.watched=}"])

    def pick(self, *options):
        return self.random.choice(options)

    def maybe(self):
        return self.pick(False, True)

    def some(self, options, chance):
        return [x for x in options if self.random.random() < chance]

    def order(self, count):
        return self.random.sample(range(count), count)

    def names(self, values):
        return [*dict.fromkeys(x.name for x in values)]

    def shape(self, low, high):
        while True:
            sizes = self.random.choices(SIZES, k=self.pick(1, 2, 2, 3, 3, 3, 4, 4, 5))
            if low <= math.prod(sizes) <= high:
                return sizes

    def floats(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), "float32")

    def with_odd_strides(self, x):
        order = self.order(x.ndim)
        permuted = x.transpose(order).copy().transpose(np.argsort(order))
        spaced = np.stack([x, x], -1)[..., 1]
        repeated = np.broadcast_to(x[:1], x.shape)
        return self.pick(x, x, x, permuted, spaced, x[::-1], repeated)

    def fed(self, *shape, array=None):
        x, name = self.floats(*shape) if array is None else array, f"in{len(self.feeds)}"
        self.feeds[name] = self.with_odd_strides(x) if x.ndim else x
        return self.graph.placeholder(name, Type(x.dtype.name, x.shape))

    def stored(self, *shape, scale=1.0):
        x = np.asarray(self.floats(*shape) * np.float32(scale))
        if self.pick(False, False, False, True):
            return self.graph.constant(x)
        self.weights[name := f"w{len(self.weights)}"] = x
        return self.graph.variable(name, Type("float32", shape))

    def axis(self, x):
        return self.pick(*range(-x.rank, x.rank), -1, -1)

    def axes(self, x):
        some = self.order(x.rank)[: self.random.randint(1, x.rank)]
        return self.pick(some, some, [self.axis(x)], None)

    def twin(self, x):
        return self.pick(*[y for y in (x, *self.values) if y.shape == x.shape])

    def partner(self, x):
        """A value that broadcasts against `x`."""
        kept = self.axis(x) % x.rank
        vector = [n if axis == kept else 1 for axis, n in enumerate(x.shape)]
        block = [self.pick(1, n) for n in x.shape]
        shape = self.pick(vector, vector[kept:], x.shape[-1:], block, x.shape, [])
        earlier = [y for y in self.values if is_broadcast_to(y.shape, x.shape)] or [x]
        return self.pick(
            *[lambda: self.stored(*shape), lambda: self.pick(*earlier)] * 3,
            lambda: self.fed(*shape),
            lambda: self.graph.constant(self.pick(0.5, -2.0, 1.0), "float32"),
        )()

    def activation(self, x):
        return self.pick(
            *(e.tanh, e.sigmoid, e.swish, e.relu, e.relu, e.relu6, e.softplus, e.elu, e.selu),
            *(e.erf_gelu, e.tanh_gelu, e.mish, e.hard_swish, e.softsign, e.absolute, e.erf),
            *(e.log_sigmoid, e.sin, e.cos, e.erfc, formulas.hard_sigmoid, formulas.hard_tanh),
            *formulas.SPELLED_OUT.values(),
            lambda x: formulas.leaky(x, 0.1, self.maybe()),
            lambda x: self.pick(e.floor, e.sign, e.round_to_even)(x) + self.pick(x, 0.5),
            lambda x: self.pick(e.exp, e.expm1)(e.clip(x, high=2)),
            lambda x: self.pick(e.log, e.log1p, e.sqrt, e.rsqrt)(x * x + 0.5),
            lambda x: (e.absolute(e.clip(x, -3, 3)) + 0.5) ** self.pick(2, 3, -1, 0.5, -0.75, 4),
            lambda x: e.sigmoid(x) ** e.tanh(self.partner(x)),
        )(x)

    def arithmetic(self, x):
        a, b = self.random.sample([x, self.partner(x)], 2)
        return self.pick(
            *(e.add, e.add, e.mul, e.mul, e.sub, e.maximum, e.minimum),
            lambda a, b: a / (b * b + 1),
        )(a, b)

    def condition(self, x):
        compare = self.pick(e.less, e.greater, e.less_equal, e.greater_equal, e.not_equal)
        whole_numbers = self.rng.integers(-3, 3, x.shape[-1:], self.pick("int32", "int64"))
        return self.pick(
            lambda: compare(x, 0.3),
            lambda: compare(x + 0.1, self.partner(x)),
            lambda: self.fed(array=self.floats(*(self.pick(1, n) for n in x.shape)) > 0),
            lambda: compare(self.fed(array=whole_numbers), 1),
            lambda: e.logical_not(self.condition(x)),
            lambda: self.pick(e.logical_and, e.logical_or, e.logical_xor)(
                self.condition(x), self.condition(x)
            ),
        )()

    def selection(self, x):
        return ops.where(self.condition(x), *self.random.sample([x, self.partner(x)], 2))

    def casting(self, x):
        return self.pick(
            lambda: x * e.cast(self.condition(x), "float32"),
            lambda: x + e.cast(e.cast(x, self.pick("int32", "int64", "bool")), "float32"),
            lambda: e.cast(e.cast(x, "float64") * 0.5, "float32"),
        )()

    def reduced(self, x, keep_dims):
        kind = self.pick("sum", "mean", "mean", "max", "min", "logsumexp", "first_max")
        y = ops.reduce(kind, x, self.axes(x), keep_dims=keep_dims)
        return y * math.sqrt(math.prod(y.shape) / math.prod(x.shape)) if kind == "sum" else y

    def reduction(self, x):
        y = self.reduced(x, self.maybe())
        return y if y.rank else ops.unsqueeze(y, 0)

    def statistic(self, x):
        y = self.reduced(self.twin(x), keep_dims=True)
        return self.pick(e.sub, e.mul)(x, self.activation(y) if self.maybe() else y)

    def softmax(self, x):
        return self.pick(ops.softmax, ops.log_softmax)(x, self.axis(x))

    def norm(self, x):
        def layer():
            axis = self.axis(x)
            vectors = (self.stored(*x.shape[axis:]) if self.pick(0, 1, 1) else None for _ in "gb")
            return LayerNorm(1e-2, axis)(x, *vectors)

        def rms():
            squares = ops.reduce("mean", x**2, self.axes(x), keep_dims=True)
            return x * ops.rsqrt(squares + 1e-2) * self.partner(x)

        def group():
            groups = self.pick(*[n for n in (1, 2, 3, 4) if x.shape[1] % n == 0])
            y = LayerNorm(1e-2)(ops.reshape(x, [x.shape[0], groups, -1]), None, None)
            return ops.reshape(y, x.shape) * ops.per_channel(self.stored(x.shape[1]), x)

        return self.pick(layer, layer, rms, group if x.rank > 1 else rms)()

    def cross_entropy(self, x):
        if x.rank < 2:
            return x
        labels = self.pick(self.fed(array=abs(self.floats(*x.shape))), e.sigmoid(self.twin(x)))
        return SoftmaxCrossEntropy(self.pick(0, 1e-3), self.maybe())(labels, x)

    def matmul(self, x):
        depth, columns = x.shape[-1], self.pick(1, 3, 16, 33, 70, min(x.shape[-1], 130))
        scale = depth**-0.5
        return self.pick(
            lambda: ops.linear(x, self.stored(depth, columns, scale=scale), self.stored(columns)),
            lambda: x @ self.stored(*x.shape[:-2], depth, columns, scale=scale),
            lambda: x @ ops.transpose(self.stored(columns, depth, scale=scale), [1, 0]),
            lambda: x @ ops.move_axis(self.twin(x), -1, -2) * scale if x.rank > 1 else x,
        )()

    def transposition(self, x):
        return ops.transpose(x, self.order(x.rank))

    def reshaping(self, x):
        sizes = x.shape
        options = sizes[::-1], [*sizes[:-2], -1], [-1, sizes[-1]], [sizes[0], 1, *sizes[1:]]
        return ops.reshape(x, self.pick(*options))

    def slicing(self, x):
        n = x.shape[axis := self.axis(x)]
        if x.rank > 1 and self.pick(0, 0, 0, 1):
            return ops.gather(x, self.random.randrange(-n, n), axis)
        start, step = self.random.randrange(min(n, 3)), self.pick(1, 1, 2, 3)
        return self.pick(
            lambda: ops.slice_axis(x, axis, start, max(n - self.pick(0, 1), start + 1), step),
            lambda: ops.slice_axis(x, axis, n - 1 - start, -n - 1, -step),
        )()

    def padding(self, x):
        pads = [(self.pick(0, 0, 1, -(n > 2)), self.pick(0, 0, 2, -(n > 2))) for n in x.shape]
        return ops.pad(x, pads, self.pick(0.0, 0.5))

    def joining(self, x):
        parts = [x, self.twin(x), self.activation(x), self.stored(*x.shape)]
        return ops.concat(self.random.sample(parts, self.pick(1, 2, 2, 3)), self.axis(x))

    def splitting(self, x):
        n = x.shape[axis := self.axis(x)]
        parts = ops.split(x, next((k for k in (3, 2) if n % k == 0), 1), axis)
        self.values += parts[1:-1]
        return parts[0] * e.sigmoid(parts[-1])

    def broadcast(self, x):
        return ops.expand(
            x, [self.pick(1, 2), *(self.pick(1, 5) if n == 1 else n for n in x.shape)]
        )

    def steering(self, x):
        return self.pick(
            lambda: ops.stop_gradient(x) * self.twin(x),
            lambda: ops.stop_gradient(x),
            lambda: ops.with_gradient_of(self.twin(x), self.activation(x)),
            lambda: ops.identity(x),
        )()

    def without_rule(self, x):
        """Ops that autograd may have to differentiate."""
        other, axis = self.twin(x), self.axis(x)

        def branch():
            condition = e.greater(ops.reduce("sum", self.fed(2)), 0)
            return ops.if_else(condition, lambda: [e.tanh(x)], lambda: [other * 0.5])[0]

        def loop():
            state = [self.graph.constant(0, "int64"), x]
            step = lambda n, y: [n + 1, e.tanh(y) * 0.5 + other]  # noqa: E731
            return ops.while_loop(lambda n, _: e.less(n, 2), step, state)[1]

        def through_a_list():
            items = lists.NewList()(x, [*x.shape], np.array(2))
            for n, item in enumerate((x, other * 2)):
                items = lists.WriteList()(items, np.array(n), item)
            self.values.append(self.pick(self.arithmetic, self.matmul)(x))
            read = lambda: lists.ReadList()(items, np.array(self.pick(0, 1)), [*x.shape])  # noqa: E731
            return read() if self.maybe() else e.tanh(read()) * read()

        def unknown_size():
            mask = self.rng.permutation(x.shape[0]) < max(x.shape[0] // 2, 1)
            rows = ops.gather(x, ops.reshape(NonZero()(self.fed(array=mask)), [-1]), 0)
            self.values.append(self.pick(self.arithmetic, self.matmul)(x))
            return ops.ensure_shape(ops.reduce("sum", e.tanh(rows), [0], keep_dims=True), kept) + x

        kept = 1, *x.shape[1:]
        return self.pick(
            *(branch, loop, through_a_list, unknown_size),
            *(lambda: e.atan(x), lambda: e.atan2(x, other * other + 1), lambda: e.asinh(e.atan(x))),
            lambda: ops.reduction.cumsum(x, axis) / math.sqrt(x.shape[axis]),
            lambda: ops.gather(x, self.rng.integers(x.shape[axis], size=5), axis),
            lambda: top_k(x + self.floats(*x.shape), 1, axis)[0],
        )()


def is_broadcast_to(shape, target):
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(a in (1, b) for a, b in pairs)
