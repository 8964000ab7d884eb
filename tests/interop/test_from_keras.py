"""What DL4J makes of a model from Keras that is saved in the middle of training."""

import keras
import numpy as np
import pytest
from support.keras_files import imported, normal, quietly
from support.keras_training import compiled, train

import dl4py

pytestmark = quietly
X, Y = normal(6, 4), np.eye(3, dtype="float32")[[0, 1, 2, 2, 1, 0]]
O = keras.optimizers  # noqa: E741


def trained(activation, loss, optimizer, folder):
    layers = [keras.layers.Dense(5, "tanh"), keras.layers.Dense(3, activation)]
    model = compiled(keras, (4,), layers, optimizer, loss, loss_weights=[0.7], run_eagerly=True)
    train(model, [(X, Y)] * 3)
    return model, imported(model, folder)


@pytest.mark.parametrize(
    ("activation", "loss", "optimizer"),
    [
        ("softmax", "categorical_crossentropy", lambda: O.Adam(0.02)),
        (None, "mse", lambda: O.SGD(O.schedules.ExponentialDecay(0.1, 2, 0.5), 0.8, True)),
        ("tanh", "mae", lambda: O.Adam(0.02, amsgrad=True)),
    ],
)
def test_what_strict_accepts_goes_on_as_in_keras(activation, loss, optimizer, jvm, tmp_path):
    model, net = trained(activation, loss, optimizer(), tmp_path)
    dl4py.save(net, tmp_path / "model.zip", strict=True)
    scores = jvm.load(tmp_path / "model.zip").fit(dl4py.DataSet(X, Y), 5)
    np.testing.assert_allclose(scores, train(model, [(X, Y)] * 5), rtol=1e-4)


@pytest.mark.parametrize(
    "optimizer",
    [
        O.AdamW,
        O.Adadelta,
        O.Adagrad,
        O.Adamax,
        O.Nadam,
        O.RMSprop,
        lambda: O.RMSprop(momentum=0.5),
        lambda: O.RMSprop(O.schedules.CosineDecay(0.01, 9), centered=True),
    ],
)
def test_dl4j_opens_the_rest_with_its_state_and_stays_finite(optimizer, jvm, tmp_path):
    model, net = trained(None, keras.losses.CategoricalCrossentropy(True), optimizer(), tmp_path)
    with pytest.warns(dl4py.PortabilityWarning, match="predicts the same"):
        dl4py.save(net, tmp_path / "model.zip")
    theirs = jvm.load(tmp_path / "model.zip")
    np.testing.assert_allclose(theirs.output(X), model(X), rtol=1e-4, atol=1e-6)
    np.testing.assert_equal(theirs.updater_state(), net.updater_state())
    assert np.isfinite(theirs.fit(dl4py.DataSet(X, Y), 3)).all()
