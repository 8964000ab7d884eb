"""Hypothesis strategies for float32 networks, each with a batch to train on."""

import math
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from dl4py import DataSet, nn
from dl4py.nn.keras.spatial import GroupedConvolution
from dl4py.train import Adam
from support.examples import Chooser, Example

CHANNELS = 3, 1, 2, 6, 8, 16, 17, 24, 35, 48, 67  # below, at and beyond a vector register's width
ACTIVATIONS = (
    *("identity", "swish", "relu", "relu6", "sigmoid", "tanh", "hardsigmoid"),
    *("gelu", "elu", "leakyrelu", "softplus", "mish"),
)


class Flow(NamedTuple):
    name: str
    channels: int
    space: tuple[int, ...]


class Sketch(Chooser):
    def __init__(self, draw):
        super().__init__(draw)
        self._builder, self._recipe = nn.GraphBuilder(updater=Adam(1e-3), weight_init="xavier"), []
        self.batch, self.channels_last = self.pick(2, 1, 3, 5), self.maybe()

    def start(self, input_type, channels, space):
        self._builder.add_input("in", input_type)
        self._recipe.append(f"in = {input_type}")
        return Flow("in", channels, space)

    def add(self, layer, x, *others, **changes):
        name, inputs = f"v{len(self._recipe)}", [flow.name for flow in (x, *others)]
        self._builder.add_layer(name, layer, *inputs)
        settings = {key: value for key, value in vars(layer).items() if value is not None}
        self._recipe.append(f"{name} = {type(layer).__name__}({settings}) of {inputs}")
        return x._replace(name=name, **changes)

    def array(self, x):
        shape = (*x.space, x.channels) if self.channels_last else (x.channels, *x.space)
        return self.floats(self.batch, *shape)

    def finished(self, source, output, mask=None):
        net = self._builder.set_outputs(output.name).build()
        for name, value in net.param_table().items():
            if value.ndim == 1 or len(value) == 1 == value.ndim - 1:  # all start as constants
                spread = 0.1 if name.endswith(("var", "log10stdev")) else 0.4
                net.set_param(name, value + spread * self.floats(*value.shape))
        self._recipe.append(f"a batch of {self.batch}, with the mask {mask}")
        features = self.array(source) + self.pick(0, 3)
        labels = (self.array(output) > 0).astype("float32")
        return Example(net, DataSet(features, labels, mask), self._recipe)

    def activation(self):
        return self.pick(*ACTIVATIONS)

    def activated(self, x):
        return self.add(nn.ActivationLayer(activation=self.activation()), x)

    def normalized(self, x):
        layer = nn.BatchNormalization(eps=self.pick(1e-3, 1e-5), use_log_std=self.maybe())
        return self.add(self.perhaps_frozen(layer), x)

    def perhaps_frozen(self, layer):
        return self.pick(layer, layer, layer, nn.FrozenLayerWithBackprop(layer))

    def dense(self, x):
        n_out = self.pick(*CHANNELS)
        layer = nn.DenseLayer(n_out=n_out, activation=self.activation(), has_bias=self.maybe())
        return self.add(layer, x, channels=n_out, space=())

    def pooled(self, x, kinds=("avg", "max", "sum")):
        return self.add(nn.GlobalPoolingLayer(pooling_type=self.pick(*kinds)), x, space=())

    def scored(self, x, layer=nn.OutputLayer):
        activation, loss = self.pick(("identity", "mse"), ("softmax", "mcxent"))
        return self.add(layer(n_out=4, activation=activation, loss=loss), x, channels=4)


class ImageSketch(Sketch):
    def window(self, x, *, keeps_size=False, sizes=(3, 1, 2, 5, 7), dilations=(1, 1, 1, 2)):
        """A layer's settings, and the space that it leaves."""

        def pair(*options):
            first = self.pick(*options)
            return first, self.pick(first, first, first, *options)

        size, dilation = pair(*sizes), pair(*dilations)
        stride = (1, 1) if keeps_size else pair(1, 2, 2, 3)
        settings = {"kernel_size": size, "stride": stride, "dilation": dilation}
        padding = tuple(self.pick(0, k // 2, k - 1) for k in size)
        axes = zip(x.space, size, stride, dilation, padding, strict=True)
        space = tuple((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, d, p in axes)
        if keeps_size or min(space) < 1 or self.maybe():
            space = tuple(-(-n // s) for n, s in zip(x.space, stride, strict=True))
            return settings | {"convolution_mode": "same"}, space
        return settings | {"padding": padding}, space

    def filtered(self, kind, x, channels, window, **settings):
        plain = {"activation": self.pick("identity", self.activation()), "has_bias": self.maybe()}
        layer = kind(**window[0], **plain | settings)
        return self.add(self.perhaps_frozen(layer), x, channels=channels, space=window[1])

    def convolution(self, x, n_out=None, **window):
        n_out = n_out or self.pick(*CHANNELS)
        return self.filtered(nn.ConvolutionLayer, x, n_out, self.window(x, **window), n_out=n_out)

    def pointwise(self, x, n_out=None, **settings):
        n_out, window = n_out or self.pick(*CHANNELS), ({"kernel_size": 1}, x.space)
        return self.filtered(nn.ConvolutionLayer, x, n_out, window, n_out=n_out, **settings)

    def depthwise(self, x, **window):
        times = self.pick(1, 1, 1, 2) if x.channels < 40 else 1
        kind, window = nn.DepthwiseConvolution2D, self.window(x, **window)
        return self.filtered(kind, x, x.channels * times, window, depth_multiplier=times)

    def separable(self, x):
        n_out = self.pick(*CHANNELS)
        return self.filtered(nn.SeparableConvolution2D, x, n_out, self.window(x), n_out=n_out)

    def grouped(self, x):
        groups = self.pick(*(n for n in range(x.channels, 0, -1) if x.channels % n == 0))
        (window, space), n_out = self.window(x), groups * self.pick(1, 2, 3)
        mode = window.pop("convolution_mode", None)
        window["padding"] = mode or tuple(np.repeat(window["padding"], 2).tolist())
        window = window, space
        return self.filtered(GroupedConvolution, x, n_out, window, n_out=n_out, groups=groups)

    def subsampled(self, x):
        window, space = self.window(x, sizes=(2, 3), dilations=(1,))
        layer = nn.SubsamplingLayer(pooling_type=self.pick("max", "avg"), **window)
        return self.add(layer, x, space=space)

    def padded(self, x):
        top, bottom, left, right = padding = [self.number(0, 2) for _ in range(4)]
        space = x.space[0] + top + bottom, x.space[1] + left + right
        x = self.add(nn.ZeroPaddingLayer(padding=padding), x, space=space)
        return self.pick(self.depthwise, self.convolution)(x)

    def dropped(self, x):
        noise = self.pick(nn.Dropout, nn.SpatialDropout, nn.StochasticDepth)(keep=0.8)
        return self.add(nn.DropoutLayer(dropout=noise), x)

    def unit(self, x):
        x = self.pick(self.pointwise, self.depthwise, self.convolution, self.padded)(x)
        return self.activated(self.normalized(x))

    def gated(self, x):
        """Squeeze and excite."""
        shape = (-1, 1, 1, x.channels) if self.channels_last else (-1, x.channels, 1, 1)
        gate = self.add(nn.ReshapeVertex(shape), self.pooled(x, ["avg"]), space=(1, 1))
        gate = self.pointwise(gate, activation=self.pick("swish", "relu"))
        gate = self.pointwise(gate, x.channels, activation=self.pick("sigmoid", "hardsigmoid"))
        return self.add(nn.ElementWiseVertex("product"), x, gate)

    def residual(self, x):
        y = self.normalized(self.convolution(x, x.channels, keeps_size=True))
        op = self.pick("add", "add", "subtract", "product", "average", "max")
        y = self.add(nn.ElementWiseVertex(op), *self.pick((x, y), (y, x), (y, y)))
        return self.activated(y) if self.maybe() else y

    def inverted_residual(self, x):
        """The block of MobileNet and EfficientNet."""
        activation = nn.ActivationLayer(activation=self.pick("swish", "relu6", "relu"))
        y = self.add(activation, self.normalized(self.pointwise(x, activation="identity")))
        window = self.window(y, sizes=(3, 5), dilations=(1,))
        y = self.filtered(nn.DepthwiseConvolution2D, y, y.channels, window, activation="identity")
        y = self.add(activation, self.normalized(y))
        y = self.gated(y) if self.maybe() else y
        y = self.normalized(self.pointwise(y, x.channels, activation="identity"))
        if y.space != x.space:
            return y
        return self.add(nn.ElementWiseVertex("add"), self.dropped(y) if self.maybe() else y, x)

    def merged(self, x):
        y = self.depthwise(x, keeps_size=True)
        return self.add(nn.MergeVertex(), x, y, channels=x.channels + y.channels)


class SequenceSketch(Sketch):
    def recurrent(self, x):
        n_out = self.pick(*CHANNELS[:7])
        layer = self.pick(nn.LSTM, nn.GRU, nn.SimpleRnn, nn.GravesLSTM)(
            n_out=n_out, activation=self.pick("tanh", "softsign")
        )
        if mode := self.pick(None, None, "concat", "add"):
            layer = nn.Bidirectional(layer, mode=mode)
        return self.add(layer, x, channels=n_out * (2 if mode == "concat" else 1))

    def convolution(self, x):
        n_out = self.pick(*CHANNELS)
        layer = nn.Convolution1DLayer(
            n_out=n_out,
            kernel_size=self.pick(3, 1, 2),
            dilation=self.pick(1, 2),
            convolution_mode="same",
            activation=self.activation(),
        )
        return self.add(layer, x, channels=n_out)

    def residual(self, x):
        y = self.add(nn.LSTM(n_out=x.channels, activation="tanh"), x)
        return self.add(nn.ElementWiseVertex(self.pick("add", "product")), x, y)

    def last(self, x):
        layer = nn.LastTimeStep(nn.LSTM(n_out=5, activation="tanh"))
        return self.add(layer, x, channels=5, space=())

    def mask(self, steps):
        """Every sequence has a real step."""
        lengths = self.rng.integers(1, steps + 1, (self.batch, 1))
        real = np.arange(steps) < lengths
        mask = self.pick(None, real, real[:, ::-1], self.rng.permuted(real, axis=1))
        return None if mask is None else mask.astype("float32")


@st.composite
def image_networks(draw):
    s = ImageSketch(draw)
    space, channels = (s.pick(7, 1, 4, 9, 14, 19), s.pick(5, 2, 8, 11, 17)), s.pick(*CHANNELS)
    layout = "NHWC" if s.channels_last else "NCHW"
    x = source = s.start(
        nn.InputType.convolutional(*space, channels, format=layout), channels, space
    )
    blocks = (
        *(s.unit, s.unit, s.inverted_residual, s.inverted_residual, s.residual, s.gated),
        *(s.convolution, s.depthwise, s.grouped, s.separable, s.normalized, s.activated),
        *(s.subsampled, s.dropped, s.merged),
    )
    for _ in range(s.number(1, 4)):
        x = s.pick(*blocks)(x)
    x = s.dense(x) if math.prod(x.space) * x.channels < 2000 and s.maybe() else s.pooled(x)
    x = s.activated(s.normalized(x)) if s.pick(False, False, True) else x
    return s.finished(source, s.scored(x))


@st.composite
def sequence_networks(draw):
    s = SequenceSketch(draw)
    steps, size = s.pick(4, 1, 7), s.pick(*CHANNELS[:7])
    layout = "NWC" if s.channels_last else "NCW"
    input_type = nn.InputType.recurrent(size, s.pick(None, steps), format=layout)
    x = source = s.start(input_type, size, (steps,))
    for _ in range(s.number(1, 3)):
        x = s.pick(s.recurrent, s.recurrent, s.convolution, s.residual, s.normalized, s.activated)(
            x
        )
    if ending := s.pick(None, s.last, s.pooled):
        x = ending(x)
        x = s.scored(s.dense(x) if s.maybe() else x)
    else:
        x = s.scored(x, nn.RnnOutputLayer)
    return s.finished(source, x, s.mask(steps))
