"""EfficientNet-B0 and ResNet-50: from the zoo, and with the same weights from other formats."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from rows import files
from rows.row import KERAS, PYTORCH, ZOO, Row, onnx_peers

SIDE, CLASSES, CHECKED_BATCH = 224, 10, 4
FORMATS = {"keras": "Keras", "onnx": "ONNX", "pb": "TensorFlow"}


def pictures(count):
    """NHWC in 0…255: blocks of colour with noise, so that each picture has its own output."""
    random = np.random.default_rng(0)
    x = random.random((count, SIDE, SIDE, 3), "float32")
    x *= 55
    blocks = x.reshape(count, 7, SIDE // 7, 7, SIDE // 7, 3)
    blocks += 200 * random.random((count, 7, 1, 7, 1, 3), "float32")
    return x


def _rate(setup):
    """At 1e-3, ResNet's third score hangs on rounding: PyTorch's two layouts differ by 2% in it."""
    return 1e-4 if setup.checking else 1e-3


def _efficientnet():
    """With real statistics: through untrained ones the signal dies, and any two outputs agree."""
    from dl4py import nn, zoo

    net = zoo.EfficientNetB0()
    values = net.feed_forward(pictures(8), train=True)
    for before, name in pairwise(net.layers):
        if isinstance(net.layers[name], nn.BatchNormalization):
            net.set_param(f"{name}_mean", values[before].mean((0, 1, 2), "float64"))
            net.set_param(f"{name}_var", values[before].var((0, 1, 2), "float64"))
    return net


def _resnet():
    from dl4py import zoo

    return zoo.ResNet50(pretrained=True)


@dataclass(frozen=True)
class Classifier:
    name: str
    """Also that of its function in each peer's module."""
    title: str
    build: Callable
    layout: str
    pixel_scale: float
    multiply_adds: float
    features: int
    cut: str
    head: str

    def images(self, count, layout):
        x = pictures(count)
        x *= self.pixel_scale
        return x if layout == "NHWC" else np.ascontiguousarray(x.transpose(0, 3, 1, 2))

    def batches(self, count, layout, setup):
        count = CHECKED_BATCH if setup.checking else count
        return [(self.images(count, layout), np.arange(count) % CLASSES)]

    def new_head(self):
        w = np.random.default_rng(1).normal(0, 0.01, (self.features, CLASSES)).astype("float32")
        return {f"{self.head}_W": w, f"{self.head}_b": np.zeros(CLASSES, "float32")}

    def weights(self):
        return files.weights(self.name, self.build)

    def file(self, format):
        if format == "zip":
            return files.network_file(self.name, self.build)
        return files.prepared(f"{self.name}.{format}", self._write)

    def _write(self, path):
        if path.suffix == ".onnx":
            from peers import pytorch, torch_models

            return pytorch.export(getattr(torch_models, self.name)(self.weights()), SIDE, path)
        from peers import keras_tensorflow

        model = getattr(keras_tensorflow, self.name)(self.weights())
        return keras_tensorflow.freeze(model, path) if path.suffix == ".pb" else model.save(path)

    def to_fine_tune(self, format, frozen, setup):
        from dl4py import TransferLearning, nn
        from dl4py.train import Adam

        source = setup.load(self.file(format))
        transfer = TransferLearning(source)
        transfer.fine_tune_configuration(updater=Adam(_rate(setup)), seed=1)
        if frozen:
            transfer.set_feature_extractor(frozen)
        for before, name in pairwise(source.layers):
            if setup.checking and isinstance(source.layers[name], nn.DropoutLayer):
                transfer.remove_vertex_keep_connections(name)
                transfer.add_layer(name, nn.ActivationLayer(activation="identity"), before)
        transfer.remove_vertex_keep_connections(self.head)
        transfer.add_layer(self.head, nn.OutputLayer(n_out=CLASSES), self.cut)
        model = transfer.set_outputs(self.head).build()
        for name, array in self.new_head().items():
            model.set_param(name, array)
        return model


def _training(net, batch, target, frozen=None):
    def for_peer(module, setup):
        return getattr(module, net.name)(net.weights() | net.new_head(), not setup.checking)

    def in_pytorch(setup):
        from peers import pytorch, torch_models

        model = for_peer(torch_models, setup)
        model = pytorch.FrozenBase(model) if frozen else model
        return pytorch.training(model, net.batches(batch, "NCHW", setup), setup, rate=_rate(setup))

    def in_keras(setup):
        from peers import keras_tensorflow

        model = for_peer(keras_tensorflow, setup)
        for layer in model.layers[:-2]:
            layer.trainable = not frozen
        return keras_tensorflow.training(model, net.batches(batch, "NHWC", setup), _rate(setup))

    row = Row(
        name=f"{net.name}-{'frozen' if frozen else 'train'}",
        title=f"{net.title} step{', frozen base' if frozen else ''}, batch {batch}",
        target=target,
        flops=(2 if frozen else 6) * net.multiply_adds * batch,
        model=partial(net.to_fine_tune, "zip", frozen),
        data=partial(net.batches, batch, net.layout),
        peers={PYTORCH: in_pytorch, KERAS: in_keras},
        training=True,
        checked_apart=True,
    )
    yield from (row, row.in_bfloat16())
    # The other two formats hold their batch norms as constants.
    model, data = partial(net.to_fine_tune, "keras", frozen), partial(net.batches, batch, "NHWC")
    yield row.variant("imports", "keras", "from Keras", ZOO, model=model, data=data, target=0.9)


def _inference(net, batch):
    def source(format, layout):
        return {
            "model": lambda setup: setup.load(net.file(format)),
            "data": lambda setup: net.images(batch, layout),
        }

    def feeds():
        return {"input": net.images(batch, "NCHW")}

    def in_pytorch(setup):
        from peers import pytorch, torch_models

        model = getattr(torch_models, net.name)(net.weights())
        return pytorch.inference(model, net.images(batch, "NCHW"), setup)

    row = Row(
        name=f"{net.name}-infer-{batch}",
        title=f"{net.title} inference, batch {batch}",
        target=1.0,
        flops=2 * net.multiply_adds * batch,
        peers=onnx_peers(partial(net.file, "onnx"), feeds) | {PYTORCH: in_pytorch},
        **source("zip", net.layout),
    )
    yield from (row, row.in_bfloat16())
    for format, framework in FORMATS.items():
        imported = source(format, "NCHW" if format == "onnx" else "NHWC")
        variant = row.variant("imports", framework.lower(), f"from {framework}", ZOO, **imported)
        yield replace(variant, target=0.9)


EFFICIENTNET = Classifier(
    name="efficientnet",
    title="EfficientNet-B0",
    build=_efficientnet,
    layout="NHWC",
    pixel_scale=1,
    multiply_adds=0.386e9,
    features=1280,
    cut="top_dropout",
    head="probs",
)
RESNET = Classifier(
    name="resnet",
    title="ResNet-50",
    build=_resnet,
    layout="NCHW",
    pixel_scale=1 / 255,
    multiply_adds=4.089e9,
    features=2048,
    cut="global_pool",
    head="fc",
)


def rows():
    yield from _training(EFFICIENTNET, 20, target=2.2)
    yield from _training(EFFICIENTNET, 20, target=1.5, frozen="avg_pool")
    yield from _training(RESNET, 16, target=1.1)
    for net in EFFICIENTNET, RESNET:
        for batch in 1, 20:
            yield from _inference(net, batch)
