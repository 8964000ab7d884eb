"""Nested, shared and custom layers, and the kinds of files."""

from dataclasses import dataclass

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L
from support.foreign_damage import with_config
from support.keras_files import (
    assert_same,
    both_versions,
    imported,
    normal,
    quietly,
    shaken,
    through_zip,
)

import dl4py
from dl4py import FormatError, UnsupportedError, nn, ops

pytestmark = quietly


@both_versions
@pytest.mark.parametrize("format", ["keras", "h5", "model.weights.h5"])
def test_a_model_nested_in_a_model(K, format, tmp_path):
    L = K.layers
    deepest = K.Sequential([L.BatchNormalization(name="bn"), L.Dense(4, name="e")], name="deepest")
    a, b = K.Input((3,)), K.Input((4,))
    y = deepest(L.Dense(5, name="d", trainable=False)(a))
    inner = K.Model([a, b], [L.Subtract(name="less")([y, b]), y], name="inner")
    p, q = K.Input((3,)), K.Input((4,))
    first, _ = inner([p, q])
    model = shaken(K.Model([p, q], inner([L.Dense(3)(first), first])))
    net = imported(model, tmp_path, format)
    assert net.outputs == ["inner#2/less", "inner#2/deepest/e"]
    assert net.num_params() == model.count_params()
    assert_same(net, model, normal(2, 3), normal(2, 4))


def siamese():
    a, b, shared = keras.Input((3,)), keras.Input((3,)), L.Dense(4, "tanh", name="shared")
    norm = L.BatchNormalization(momentum=0.5, name="norm")
    left = norm(shared(L.Dense(3, name="before")(a)))
    joined = L.Subtract()([left, norm(shared(L.Activation("relu")(L.Dense(3)(b))))])
    return shaken(keras.Model([a, b], L.Dense(2, "softmax")(joined)))


def test_a_shared_layer_has_one_set_of_parameters_also_after_a_zip(tmp_path):
    model, x, y = siamese(), [normal(5, 3), normal(5, 3, seed=1)], np.array([0, 1, 1, 0, 1])
    net = through_zip(imported(model, tmp_path), tmp_path)
    assert net.num_params() == model.count_params()
    with tf.GradientTape() as tape:
        loss = keras.ops.mean(
            keras.losses.sparse_categorical_crossentropy(y, model(x, training=True))
        )
    expected = tape.gradient(loss, model.get_layer("shared").kernel)
    feeds = dict(zip(net.inputs, x, strict=True))
    np.testing.assert_allclose(net.gradients(feeds, y)["shared_W"], expected, atol=1e-5)
    net.fit(feeds, y, progress=False)
    np.testing.assert_allclose(
        net.param_table()["norm_mean"], model.get_layer("norm").moving_mean, atol=1e-5
    )
    frozen = dl4py.TransferLearning(net).set_feature_extractor("shared#2").build()
    np.testing.assert_array_equal(frozen.params(), net.params())
    assert "shared_W" not in frozen.gradients(feeds, y)


class Scaled(L.Layer):
    def __init__(self, shift, **settings):
        super().__init__(**settings)
        self.shift = shift

    def build(self, shape):
        self.factor = self.add_weight(shape=shape[-1:], name="factor")

    def call(self, x):
        return x * self.factor + self.shift

    def get_config(self):
        return super().get_config() | {"shift": self.shift}


@dataclass(frozen=True, kw_only=True)
class OurScaled(nn.Layer):
    shift: float

    def build(self, scope, x):
        return x.like(x.value * scope.parameter("factor", (x.size,), 1.0, "weight") + self.shift)


@pytest.mark.parametrize("format", ["keras", "h5"])
def test_code_is_refused_until_the_user_says_what_stands_for_it(format, tmp_path):
    squash = L.Lambda(lambda x, by: keras.ops.tanh(x) * by, arguments={"by": 3}, name="squash")
    model = shaken(keras.Sequential([keras.Input((4,)), squash, Scaled(0.5), L.Dense(2)]))
    with pytest.raises(UnsupportedError, match=r'custom_layers=\{"squash": .*"Scaled": '):
        imported(model, tmp_path, format)
    given = {"squash": lambda x, by: ops.tanh(x) * by, "Scaled": OurScaled}
    net = imported(model, tmp_path, format, custom_layers=given)
    assert_same(net, model, normal(2, 4))
    with pytest.raises(UnsupportedError, match="Give it again"):
        through_zip(net, tmp_path)
    again = through_zip(net, tmp_path, custom_layers=given | {"OurScaled": OurScaled})
    assert_same(again, model, normal(2, 4))


@both_versions
@pytest.mark.parametrize("format", ["keras", "h5"])
@pytest.mark.parametrize("is_functional", [False, True])
def test_a_layer_that_stores_only_its_own_settings(K, format, is_functional, tmp_path):
    class Terse(K.layers.Layer):
        build, call, shift = Scaled.build, Scaled.call, 0.5

        def get_config(self):
            return {"shift": self.shift}

    x, layers = K.Input((4,)), [Terse(), K.layers.Dense(4), Terse()]
    model = K.Sequential([x, *layers])
    if is_functional:
        model = K.Model(x, layers[2](layers[1](layers[0](x))))
    with pytest.raises(UnsupportedError, match=r'custom_layers=\{"Terse": '):
        imported(shaken(model), tmp_path, format)
    net = imported(model, tmp_path, format, custom_layers={"Terse": OurScaled})
    assert_same(net, model, normal(2, 4))


def test_half_a_model_says_what_is_missing(tmp_path):
    imported(keras.Sequential([keras.Input((4,)), L.Dense(2)]), tmp_path, "w.weights.h5")
    for name, missing in ("model.json", "no weights"), ("w.weights.h5", "not its layers"):
        with pytest.raises(FormatError, match=f"{missing}.*weights="):
            dl4py.load(tmp_path / name)


def test_a_cell_in_two_layers_is_refused(tmp_path):
    layers = L.RNN(cell := L.LSTMCell(3), return_sequences=True), L.RNN(cell)
    with pytest.raises(UnsupportedError, match="cell that another layer has too"):
        imported(keras.Sequential([keras.Input((4, 3)), *layers]), tmp_path)


@pytest.mark.parametrize("key", ["filters", "units"])
def test_sizes_that_the_weights_do_not_have_take_no_memory(key, tmp_path):
    layers = L.ConvLSTM1D(5, 2), L.GRU(5)
    keras.Sequential([keras.Input((3, 4, 2)), *layers]).save(path := tmp_path / "model.keras")
    sizes = f'"{key}": 5'.encode(), f'"{key}": {2**40}'.encode()
    with pytest.raises(FormatError, match="has the shape"):
        dl4py.load(with_config(path, tmp_path / "huge.keras", lambda text: text.replace(*sizes)))


def test_an_unzipped_model(tmp_path):
    model = shaken(keras.Sequential([keras.Input((4,)), L.Dense(3), L.Dense(2)]))
    model.save(str(tmp_path / "model"), zipped=False)
    assert_same(dl4py.load(tmp_path / "model"), model, normal(5, 4))


def test_sharded_weights(tmp_path):
    model = shaken(keras.Sequential([keras.Input((4,)), L.Dense(6), L.Dense(5), L.Dense(3)]))
    (layers := tmp_path / "m.json").write_text(model.to_json())
    model.save_weights(index := tmp_path / "m.weights.json", max_shard_size=125 / 2**30)
    assert_same(dl4py.load(layers, weights=index), model, normal(2, 4))
    with pytest.raises(FormatError, match=r"list of a model's shards.*weights="):
        dl4py.load(index)
    (tmp_path / "m_00001.weights.h5").unlink()
    with pytest.raises(FormatError, match=r"m_00001\.weights\.h5, found no file"):
        dl4py.load(layers, weights=index)
    index.write_text(index.read_text().replace('"m_', '"../m_'))
    with pytest.raises(FormatError, match="must lie under the model's folder"):
        dl4py.load(layers, weights=index)


@quietly
@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda: L.Dense(2, dtype="int8_from_float32"), "int8_from_float32.*not quantised"),
        (lambda: L.Dense(2, dtype=keras.dtype_policies.DTypePolicyMap()), "DTypePolicyMap"),
        (lambda: L.Bidirectional(L.LSTM(2, dtype="mixed_float16")), "mixed_float16"),
        (lambda: L.TimeDistributed(L.Dense(2), dtype="mixed_float16"), "mixed_float16"),
        (lambda: L.RNN([L.GRUCell(2, dtype="mixed_float16")]), "mixed_float16"),
        (lambda: L.Flatten(dtype="int32"), "Flatten dtype=int32"),
    ],
)
def test_a_dtype_policy_that_changes_the_numbers_is_refused(layer, message, tmp_path):
    with pytest.raises(UnsupportedError, match=message):
        imported(keras.Sequential([keras.Input((4, 3)), layer()]), tmp_path)


@pytest.mark.parametrize("how", ["link", "storage", "virtual"])
def test_nothing_outside_the_file_is_read(how, tmp_path):
    imported(keras.Sequential([keras.Input((4,)), L.Dense(2, name="d")]), tmp_path, "h5")
    other = str(tmp_path / "other.h5")
    with h5py.File(other, "w") as file:
        file["values"] = normal(4, 2)
    with h5py.File(tmp_path / "model.h5", "a") as file:
        group = file["model_weights/d"]
        del group[key := group.attrs["weight_names"][0]]
        if how == "link":
            group[key] = h5py.ExternalLink(other, "values")
        elif how == "storage":
            group.create_dataset(key, (4, 2), "float32", external=[(other, 0, 32)])
        else:
            layout = h5py.VirtualLayout((4, 2), "float32")
            layout[:] = h5py.VirtualSource(other, "values", (4, 2))
            group.create_virtual_dataset(key, layout)
    with pytest.raises(FormatError, match=r"not followed|not read"):
        dl4py.load(tmp_path / "model.h5")


def test_a_cut_file_is_a_format_error(tmp_path):
    imported(keras.Sequential([keras.Input((4,)), L.Dense(2)]), tmp_path, "h5")
    path = tmp_path / "model.h5"
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(FormatError, match="cut short"):
        dl4py.load(path)
