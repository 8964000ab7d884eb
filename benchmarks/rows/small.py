"""Networks whose steps are so short that the framework's own overhead shows."""

from functools import partial

import numpy as np

from rows import files
from rows.row import KERAS, PYTORCH, Row

BATCH = 64


def _lenet():
    from dl4py import zoo
    from dl4py.train import Adam

    return zoo.LeNet(updater=Adam(1e-3))


def _mlp():
    from dl4py import nn
    from dl4py.train import Adam

    layers = [nn.DenseLayer(n_in=784, n_out=256, activation="relu"), nn.OutputLayer(n_out=10)]
    return nn.MultiLayerNetwork(layers, updater=Adam(1e-3), seed=1)


def _load(name, build, setup):
    return setup.load(files.network_file(name, build))


def _batches(steps, shape, setup):
    random = np.random.default_rng(0)
    return [
        (random.random((BATCH, *shape), "float32"), random.integers(10, size=BATCH))
        for _ in range(steps)
    ]


def _row(name, title, build, shape, steps, multiply_adds):
    """`multiply_adds` are by layer. The first has no gradient to compute for its input."""

    def in_pytorch(setup):
        from peers import pytorch, torch_models

        model = getattr(torch_models, name)(files.weights(name, build))
        return pytorch.training(model, _batches(steps, shape, setup), setup)

    def in_keras(setup):
        from peers import keras_tensorflow

        model = getattr(keras_tensorflow, name)(files.weights(name, build))
        return keras_tensorflow.training(model, _batches(steps, model.input_shape[1:], setup))

    return Row(
        name=name,
        title=f"{title} step, batch {BATCH}",
        target=2.0 if name == "mlp" else 1.5,
        flops=2 * BATCH * (3 * sum(multiply_adds) - multiply_adds[0]),
        model=partial(_load, name, build),
        data=partial(_batches, steps, shape),
        peers={PYTORCH: in_pytorch, KERAS: in_keras},
        steps=steps,
        training=True,
    )


def rows():
    layers = 28**2 * 25 * 20, 14**2 * 25 * 20 * 50, 7**2 * 50 * 500, 500 * 10
    yield _row("lenet", "LeNet", _lenet, (1, 28, 28), 20, layers)
    yield _row("mlp", "MLP 784-256-10", _mlp, (784,), 200, (784 * 256, 256 * 10))
