"""What Keras's saving code reorders, leaves out or stores as it was written."""

import json

import keras
import numpy as np
import pytest
import tf_keras
from keras import layers as L
from support.keras_files import assert_same, both_versions, imported, normal, quietly, shaken

import dl4py
from dl4py import UnsupportedError

pytestmark = quietly


def model_of(function, shape=(5, 4), K=keras, **settings):
    x = K.Input(shape, **settings)
    return K.Model(x, function(x))


def steps(x):
    return keras.ops.any(x > 0.8, axis=-1)


@both_versions
@pytest.mark.parametrize("format", ["keras", "model.weights.h5"])
def test_a_layer_that_a_nested_model_uses_first_stays_shared(K, format, tmp_path):
    shared = K.layers.Dense(4)
    a, b = (model_of(lambda x: K.layers.Dense(4)(shared(x)), K=K) for _ in range(2))
    model = shaken(model_of(lambda x: K.layers.Dense(3)(shared(b(a(x)))), K=K))
    net = imported(model, tmp_path, format)
    assert net.num_params() == 3 * 20 + 15
    assert_same(net, model, normal(2, 5, 4))


@both_versions
def test_the_frozen_part_of_a_layer_is_stored_last(K, tmp_path):
    both, L = K.layers.Bidirectional(K.layers.GRU(2, return_sequences=True)), K.layers
    cells = L.RNN([L.GRUCell(4, trainable=False), L.GRUCell(4)])
    model = shaken(model_of(lambda x: L.Dense(3, "softmax")(cells(both(x))), K=K))
    both.forward_layer.trainable = False
    assert_same(net := imported(model, tmp_path, "h5"), model, x := normal(2, 5, 4))
    with pytest.raises(dl4py.Dl4pyError, match="frozen only in part"):
        net.fit(x, [0, 2], progress=False)


def test_a_frozen_model_with_an_unfrozen_layer(tmp_path):
    a, b = (keras.Sequential([keras.Input((4,)), L.Dense(4, name="same")]) for _ in range(2))
    inner = model_of(lambda x: b(a(x)), (4,))
    inner.trainable, b.layers[0].trainable = False, True
    model = shaken(model_of(inner, (4,)))
    assert_same(imported(model, tmp_path, "h5"), model, normal(2, 4))


def several_outputs(x):
    heads = model_of(lambda y: [L.Dense(3)(y), L.Dense(2)(y)])
    return keras.Sequential([heads, L.Concatenate()])(x)


def positional_masks(x):
    attended = L.Attention()([x, x], [steps(x), steps(x)])
    return [L.GlobalAveragePooling1D()(x, steps(x)), L.LSTM(5)(x, None, steps(x)), attended]


def repeated_rescaling(x):
    rescaling = L.Rescaling(0.5, 2.0)
    return L.RMSNormalization()(x=rescaling(rescaling(x)))


@pytest.mark.parametrize("wiring", [several_outputs, positional_masks, repeated_rescaling])
def test_calls(wiring, tmp_path):
    model = shaken(model_of(wiring))
    assert_same(imported(model, tmp_path), model, normal(3, 5, 4))


def test_one_key_in_two_dicts(tmp_path):
    a, b = keras.Input((4,)), keras.Input((4,))
    net = imported(keras.Model({"p": {"x": a}, "q": {"x": b}}, L.Subtract()([a, b])), tmp_path)
    x, y = normal(2, 4), normal(2, 4, seed=1)
    np.testing.assert_allclose(*net.output({"p/x": x, "q/x": y}).values(), x - y)


class Dense(L.Dense):
    __module__ = "__main__"


REFUSED = {
    "Softmax on a masked": lambda: model_of(lambda x: L.Softmax()(x, mask=x > 0), (4,)),
    "ConvLSTM1D on a masked": lambda: model_of(
        lambda x: L.ConvLSTM1D(2, 1)(L.Reshape((5, 2, 2))(x), mask=steps(x))
    ),
    "casts float32 to int32": lambda: model_of(model_of(L.Dense(2), dtype="int32")),
    "casts int32 to float32": lambda: model_of(model_of(lambda x: x * x), dtype="int32"),
    "takes 3 axes and is given 2": lambda: model_of(model_of(L.Softmax(), (4, 1)), (4,)),
    "rounded to float16": lambda: model_of(L.Dense(2), dtype="float16"),
    "several outputs": lambda: keras.Sequential([keras.Input((5, 4)), L.GRU(2, return_state=True)]),
    "around Dense": lambda: model_of(L.TimeDistributed(Dense(2))),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message, tmp_path):
    with pytest.raises(UnsupportedError, match=message):
        imported(REFUSED[message](), tmp_path)


def test_a_subclass_may_compute_otherwise(tmp_path):
    class Distiller(keras.Model):
        pass

    x = keras.Input((4,))
    with pytest.warns(UserWarning, match="class Distiller is code"):
        imported(Distiller(x, L.Dense(2)(x)), tmp_path)


def test_masks_need_the_version_that_the_json_lacks(tmp_path):
    layers = L.Masking(), L.LSTM(3, return_sequences=True), L.LSTM(2)
    model = shaken(keras.Sequential([keras.Input((3, 4)), *layers]))
    with pytest.raises(UnsupportedError, match='add the "keras_version"'):
        imported(model, tmp_path, "m.weights.h5")
    stored = json.loads(model.to_json()) | {"keras_version": keras.__version__}
    model.to_json = lambda: json.dumps(stored)
    x = normal(2, 3, 4) * np.float32([[1], [0], [1]])
    assert_same(imported(model, tmp_path, "m.weights.h5"), model, x)


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_an_optimizer_by_name_and_two_losses_on_one_nested_model(optimizer, tmp_path):
    K = tf_keras
    inner = model_of(lambda x: [K.layers.Dense(3)(x), K.layers.Dense(2)(x)], (4,), K)
    model = shaken(model_of(inner, (4,), K))
    model.compile(optimizer, {inner.name: "mse", f"{inner.name}_1": "mae"}, run_eagerly=True)
    net, x, y = imported(model, tmp_path), normal(6, 4), [normal(6, 3), normal(6, 2)]
    expected = model.fit(x, y, epochs=3, verbose=0).history["loss"]
    batch = x, dict(zip(net.outputs, y, strict=True))
    np.testing.assert_allclose(net.fit([batch] * 3, progress=False).scores, expected, rtol=1e-4)


def test_a_list_of_losses_goes_to_the_sorted_keys(tmp_path):
    model = shaken(model_of(lambda x: {"z": L.Dense(3)(x), "a": L.Dense(2)(x)}, (4,)))
    model.compile("sgd", ["mse", "mae"], [0.3, 2.0], run_eagerly=True)
    x, y = normal(6, 4), {"z": normal(6, 3), "a": normal(6, 2)}
    expected = float(model.compute_loss(x, y, model(x)))
    assert imported(model, tmp_path).score(x, y) == pytest.approx(expected, rel=1e-5)


def huber_loss(labels, predictions):
    return labels - predictions


@both_versions
def test_a_users_loss_is_not_taken_for_its_namesake(K, tmp_path):
    model = model_of(K.layers.Dense(2), (4,), K)
    model.compile("sgd", huber_loss)
    with pytest.raises(dl4py.Dl4pyError, match="has a loss"):
        imported(model, tmp_path).fit(normal(3, 4), normal(3, 2))


@both_versions
@pytest.mark.parametrize("format", ["keras", "h5"])
def test_an_activation_with_weights_is_refused_by_its_name(K, format, tmp_path):
    with pytest.raises(UnsupportedError, match="activation=PReLU"):
        imported(model_of(K.layers.Dense(3, K.layers.PReLU()), K=K), tmp_path, format)


def test_weights_of_another_kind_are_not_called_damaged(tmp_path):
    imported(model := model_of(tf_keras.layers.Dense(2), K=tf_keras), tmp_path, "weights.h5")
    model.save_weights(str(tmp_path / "trained"))  # without a suffix, it writes a checkpoint
    model.save(str(tmp_path / "model.keras"))
    for first, second, message in [
        ("model.json", "trained.index", "found a TensorFlow checkpoint"),
        ("model.json", "model.keras", "expected Keras's weights in HDF5, found .*PK"),
        ("weights.h5", "model.json", "weights= goes with the JSON"),
    ]:
        with pytest.raises(dl4py.FormatError, match=message):
            dl4py.load(tmp_path / first, weights=tmp_path / second)
