"""Trains one model in Keras and in dl4py, on the same batches."""

import keras
import numpy as np
import pytest
import tf_keras

from support.keras_files import imported, through_zip

libraries = pytest.mark.parametrize(
    ("K", "format"), [(keras, "keras"), (tf_keras, "h5")], ids=["keras3", "keras2"]
)


def compiled(K, shape, layers, optimizer, loss, **options):
    """With seeded weights."""
    model = K.Sequential([K.Input(shape), *layers])
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(rng.uniform(-0.6, 0.6, tuple(weight.shape)).astype("float32"))
    model.compile(optimizer, loss, jit_compile=False, **options)
    return model


def train(model, batches, **options):
    """The loss before each update."""
    losses = []
    for x, y in batches:
        model.reset_metrics()
        losses.append(float(np.ravel(model.train_on_batch(x, y, **options))[0]))
    return losses


def weights_of(model, folder):
    """In dl4py's names and layouts."""
    return imported(model, folder, "h5").param_table()


def assert_trains_alike(model, format, batches, folder, tolerance=2e-3, class_weights=None):
    """Each parameter's whole movement must agree, so that a wrong step size cannot hide behind
    the size of the weights. The network goes through a .zip first, and again halfway."""
    net = through_zip(imported(model, folder, format), folder)
    before, scores = net.param_table(), []
    for half in batches[: len(batches) // 2], batches[len(batches) // 2 :]:
        scores += net.fit(half, class_weights=class_weights, progress=False).scores
        net = through_zip(net, folder)
    options = {"class_weight": dict(enumerate(class_weights))} if class_weights else {}
    np.testing.assert_allclose(scores, train(model, batches, **options), tolerance, 1e-6)
    expected = weights_of(model, folder)
    assert any((expected[name] != start).any() for name, start in before.items())
    for name, ours in net.param_table().items():
        moved, rounding = abs(expected[name] - before[name]).max(), 4 * np.spacing(abs(ours).max())
        np.testing.assert_allclose(
            ours, expected[name], 0, tolerance * moved + rounding, err_msg=name
        )
    return net
