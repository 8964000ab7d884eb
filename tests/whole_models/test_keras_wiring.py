"""States, masks, operations and training settings, against Keras 3 and Keras 2."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import ops as k
from support.keras_files import (
    assert_same,
    both_versions,
    imported,
    normal,
    quietly,
    shaken,
    through_zip,
)

from dl4py import FormatError, UnsupportedError, nn

pytestmark = [pytest.mark.whole_model, quietly]


def states(K, x):
    L = K.layers
    _, h, c = L.LSTM(3, return_state=True)(L.Masking()(x))
    steps, last = L.GRU(3, return_sequences=True, return_state=True)(x, initial_state=c)
    both = L.Bidirectional(L.LSTM(3, return_state=True))(steps, initial_state=[h, c, last, h])
    return [*both, L.SimpleRNN(3)(x, initial_state=[h])]


def explicit_mask(K, x):
    positive = x[:, :, 0] > 0
    return [K.layers.LSTM(3)(y, mask=positive) for y in (x, K.layers.Masking()(x))]


def sublayers(K, x):
    L = K.layers
    x = L.Bidirectional(L.GRU(2, return_sequences=True))(x)
    x = L.MultiHeadAttention(2, 3)(x, value=L.Dense(5)(x), key=L.Dense(2)(x))
    return L.RNN([L.LSTMCell(3), L.GRUCell(2)])(L.TimeDistributed(L.Dense(5))(x))


def model_on_each_step(K, x):
    L = K.layers
    step = K.Sequential([L.Reshape((2, 2, 1)), L.Conv2D(3, (1, 2)), L.Flatten(), L.Dense(5)])
    return L.LSTM(2)(L.TimeDistributed(step)(x))


def mask_through_a_model(K, x):
    inner = K.Sequential([K.Input(x.shape[1:]), K.layers.Dense(3), K.layers.LSTM(2)])
    return inner(K.layers.Masking()(x))


def shared_across_models(K, x):
    shared, y = K.layers.Dense(4), K.Input(x.shape[1:])
    return K.layers.Dense(2)(K.Model(y, K.layers.Dense(4)(shared(y)))(shared(x)))


def mixed_formats(K, x):
    L = K.layers
    first = L.BatchNormalization(axis=1)(L.Conv1D(3, 2)(x))
    return L.Add()([L.Dense(3)(first), first]), L.Concatenate()([first, L.Dense(2)(first)])


def no_mask_after_an_operation(K, x):
    return K.layers.LSTM(2)(K.layers.Masking()(x) * 2.0)


WIRINGS = [
    states,
    explicit_mask,
    sublayers,
    model_on_each_step,
    mask_through_a_model,
    shared_across_models,
    mixed_formats,
    no_mask_after_an_operation,
]


@both_versions
@pytest.mark.parametrize("format", ["keras", "h5"])
@pytest.mark.parametrize("wiring", WIRINGS)
def test_wiring(K, format, wiring, tmp_path):
    x, given = normal(3, 6, 4), K.Input((6, 4))
    x[0, 4:] = x[1, 0] = x[1, 3] = 0
    model = shaken(K.Model(given, wiring(K, given)))
    if (K, format, wiring) == (tf_keras, "keras", explicit_mask):
        pytest.skip("Keras 2 cannot put a slice into a .keras file")
    if (K, format, wiring) == (tf_keras, "h5", shared_across_models):
        with pytest.raises(FormatError, match="cannot read them either"):
            imported(model, tmp_path, format)
        return
    net = imported(model, tmp_path, format)
    assert_same(net, model, x)
    assert_same(through_zip(net, tmp_path), model, x)


def test_the_masks_that_keras_passes_on_by_itself_add_no_vertices(tmp_path):
    words, L = keras.Input((5,), dtype="int32"), keras.layers
    embedded = L.Embedding(7, 3, mask_zero=True, name="embedding")(words)
    model = shaken(keras.Model(words, L.LSTM(2, name="lstm")(embedded)))
    net = imported(model, tmp_path)
    assert list(net.layers) == ["embedding", "lstm"]
    assert_same(net, model, np.array([[1, 0, 6, 2, 0], [3, 4, 0, 0, 0]]))


DECODERS = {
    "lstm": lambda L: (L.LSTM(3, return_sequences=True), 2),
    "backwards": lambda L: (L.GRU(3, return_sequences=True, go_backwards=True), 1),
    "last step": lambda L: (L.SimpleRNN(3), 1),
    "cells": lambda L: (L.RNN([L.GRUCell(3), L.GRUCell(3)], return_sequences=True), 2),
    "both ways": lambda L: (L.Bidirectional(L.LSTM(3, return_sequences=True)), 4),
}


@both_versions
@pytest.mark.parametrize("is_explicit", [False, True])
@pytest.mark.parametrize("name", DECODERS)
def test_a_masked_decoder_that_is_given_a_state(K, name, is_explicit, tmp_path):
    words, L = K.Input((4,), dtype="int32"), K.layers
    embedding, (decoder, count) = L.Embedding(7, 2, mask_zero=True), DECODERS[name](L)
    state = L.Dense(3)(L.Flatten()(L.Embedding(7, 2)(words)))
    mask = {"mask": embedding.compute_mask(words)} if is_explicit else {}
    steps = decoder(embedding(words), initial_state=[state] * count, **mask)
    model = shaken(K.Model(words, L.Dense(5)(steps)))
    x = np.array([[1, 0, 6, 0], [0, 0, 3, 4], [0, 0, 0, 0]])
    assert_same(through_zip(imported(model, tmp_path), tmp_path), model, x)


def test_time_major(tmp_path):
    x, L = tf_keras.Input((3, 4)), tf_keras.layers
    steps, h, _ = L.LSTM(5, time_major=True, return_sequences=True, return_state=True)(x)
    model = shaken(tf_keras.Model(x, [steps, L.GRU(5, time_major=True)(steps, initial_state=h)]))
    assert_same(imported(model, tmp_path, "h5"), model, normal(6, 3, 4))


def test_weights_of_a_twin_with_other_names_go_by_their_order(tmp_path):
    def twin():
        L = tf_keras.layers
        inner = tf_keras.Sequential(
            [L.BatchNormalization(), L.Dense(3, trainable=False), L.Dense(3)]
        )
        return shaken(tf_keras.Sequential([tf_keras.Input((3,)), inner, L.Dense(2)]))

    model, other = twin(), twin()
    model.to_json = other.to_json
    assert_same(imported(model, tmp_path, "weights.h5"), model, normal(2, 3))


@both_versions
def test_integer_inputs_keep_their_type(K, tmp_path):
    x, one = K.Input((3,), dtype="int32"), K.Input((), dtype="int32")
    model = shaken(K.Model([x, one], [x // 2 + one[:, None], K.layers.Embedding(4, 2)(one)]))
    given = np.array([[2**30 + 3, -5, 7]] * 2, "int32"), np.array([1, 3], "int32")
    assert_same(through_zip(imported(model, tmp_path, "h5"), tmp_path), model, *given)


def keras_ops(x):
    unary = (
        "abs negative sign square exp expm1 sin cos tan tanh sinh cosh arctan arcsinh ceil floor"
    )
    unary += " erf sigmoid silu softplus softsign selu elu gelu relu relu6 leaky_relu hard_sigmoid"
    unary += " hard_silu hard_tanh log_sigmoid celu softmax log_softmax glu trunc exp2 round isnan"
    unary += " squareplus soft_shrink tanh_shrink normalize stop_gradient zeros_like nan_to_num"
    reducing = "sum mean max min prod var std logsumexp argmax argmin cumsum cumprod flip sort"
    binary = (
        "add subtract multiply divide maximum minimum mod floor_divide arctan2 less equal hypot"
    )
    rows, whole = x[:, 0], k.cast(x * 3, "int32")
    return [
        *(getattr(k, name)(x) for name in unary.split()),
        *(getattr(k, name)(x * x + 1) for name in ("log", "log2", "log10", "sqrt", "rsqrt")),
        *(getattr(k, name)(x, axis=1) for name in [*reducing.split(), "argsort", "norm"]),
        *(getattr(k, name)(x, x[:, :1] + 5) for name in [*binary.split(), "logaddexp"]),
        *(2 - x, x * np.arange(4.0), whole / 2, whole + 0.5, whole * x, x**2, k.sum(x > 0, -1)),
        *(x[:, -1], x[..., ::-2], x[:, 1:4, None], k.where(x > 0, x, 0), k.where(x > 0, 1, 0)),
        *(k.clip(x, -1, 0.5), k.reshape(x, (-1, 3, 8)), k.transpose(x, (0, 2, 1)), k.round(x, 1)),
        *(k.moveaxis(x, 0, -1), k.swapaxes(x, 1, 2), k.squeeze(k.expand_dims(x, -1), 3)),
        *(k.concatenate([x, x], 1), k.stack([rows, rows], -1), k.tile(x, (2, 1)), k.roll(x, 2, 1)),
        *(k.repeat(x, 2, 1), k.pad(x, ((0, 0), (1, 2), (0, 1)), "reflect"), k.take(x, [-1, 2], 1)),
        *(*k.split(x, 2, -1), *k.split(x, [1, 4], 1), *k.unstack(x, axis=2), *k.top_k(x, 2)),
        *(x @ normal(4, 3), k.einsum("bij,bj->bi", x, rows), k.dot(x, normal(4, 2))),
        *(k.one_hot(k.abs(whole), 5), k.logical_and(x > 0, x < 1), k.mean(x), *k.moments(x, [1])),
        *(k.max_pool(x[..., None], 2), k.average_pool(x[..., None], (3, 2), 1, "same")),
        *(k.image.resize(x[..., None], (5, 7)), k.full_like(x, 3), k.layer_normalization(x)),
    ]


def tensorflow_ops(x):
    batch, rows = tf.shape(x)[0], x[:, 0]
    functions = tf.abs, tf.exp, tf.tanh, tf.nn.relu, tf.nn.gelu, tf.nn.swish, tf.nn.leaky_relu
    functions += tf.nn.elu, tf.nn.softmax, tf.math.log_sigmoid, tf.identity, tf.ones_like, tf.round
    reducing = tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.math.reduce_std, tf.argmax, tf.norm
    reducing += tf.reduce_logsumexp, tf.cumsum, tf.nn.l2_normalize, tf.expand_dims
    return [
        *(function(x) for function in functions),
        *(function(x, axis=1) for function in reducing),
        *(2 - x, x + x, x / [1.0, 2, 3, 4], x**2, -x, tf.maximum(x, 0.5), x > 0, x[..., 1::2]),
        *(tf.reshape(x, [batch, -1]), tf.reshape(x, [-1, 3, 8]), tf.transpose(x, [0, 2, 1])),
        *(tf.concat([x, x], -1), tf.stack([rows, rows], 1), *tf.split(x, [1, 3], -1), x[:, None]),
        *(tf.cast(x, tf.int32), tf.where(x > 0, x, 0.0), tf.clip_by_value(x, -1, 1), tf.shape(x)),
        *(tf.matmul(x, x, transpose_b=True), tf.add_n([x, x])),
        *(tf.pad(x, [[0, 0], [1, 2], [0, 1]]), tf.tile(x, [1, 2, 1]), tf.gather(x, [3, 0], axis=1)),
        *(tf.squeeze(x[:, :1], 1), tf.image.resize(x[..., None], (5, 7)), tf.zeros([batch, 2])),
        *(tf.one_hot(tf.argmax(x, -1), 4), tf.repeat(x, 2, axis=1), tf.range(batch)),
        *(tf.nn.max_pool2d(x[..., None], 2, 2, "VALID"), tf.tensordot(x, normal(4, 2), 1)),
    ]


@pytest.mark.parametrize(
    ("K", "calls", "format"),
    [(keras, keras_ops, "keras"), (keras, keras_ops, "h5"), (tf_keras, tensorflow_ops, "h5")],
)
def test_operations(K, calls, format, tmp_path):
    x = K.Input((6, 4))
    model = K.Model(x, calls(x))
    assert_same(through_zip(imported(model, tmp_path, format), tmp_path), model, normal(3, 6, 4))


def test_an_unknown_operation_is_refused_by_name(tmp_path):
    x = keras.Input((3, 3))
    with pytest.raises(UnsupportedError, match=r"keras\.ops\.Det \(1×"):
        imported(keras.Model(x, k.det(x)), tmp_path)


@both_versions
def test_a_model_called_for_inference_learns_but_keeps_its_statistics(K, tmp_path):
    L, x = K.layers, K.Input((4,))
    base = K.Sequential(
        [K.Input((4,)), L.BatchNormalization(name="bn"), L.Dropout(0.5)], name="base"
    )
    model = shaken(K.Model(x, L.Dense(2, "softmax")(base(x, training=False))))
    net, given = imported(model, tmp_path), normal(5, 4)
    assert isinstance(net, nn.ComputationGraph)
    np.testing.assert_allclose(net.output(given, train=True), model(given), atol=1e-5)
    assert net.gradients(given, [0, 1, 1, 0, 1])["base/bn_gamma"].any()


SETTINGS = {
    "logits": lambda K: (
        None,
        K.losses.CategoricalCrossentropy(True, 0.1),
        K.optimizers.SGD(0.1, 0.9),
    ),
    "binary": lambda K: (None, K.losses.BinaryCrossentropy(True), K.optimizers.AdamW(0.02, 0.5)),
    "huber": lambda K: (None, K.losses.Huber(0.4), K.optimizers.Adamax(0.02)),
    "schedule": lambda K: (
        "softmax",
        "kld",
        K.optimizers.SGD(K.optimizers.schedules.ExponentialDecay(0.5, 2, 0.5)),
    ),
    "pieces": lambda K: (
        "sigmoid",
        "poisson",
        K.optimizers.SGD(K.optimizers.schedules.PiecewiseConstantDecay([1], [0.5, 0.1])),
    ),
    "adadelta": lambda K: (None, "cosine_similarity", K.optimizers.Adadelta(1.0)),
}


@pytest.mark.parametrize(("K", "format"), [(keras, "keras"), (tf_keras, "h5"), (tf_keras, "keras")])
@pytest.mark.parametrize("name", SETTINGS)
def test_training_settings_carry_over(K, format, name, tmp_path):
    activation, loss, optimizer = SETTINGS[name](K)
    model = K.Sequential([K.Input((4,)), K.layers.Dense(5, "tanh"), K.layers.Dense(3, activation)])
    model.compile(optimizer, loss, loss_weights=[0.7], run_eagerly=True)
    net = through_zip(imported(model, tmp_path, format), tmp_path)
    x, y = normal(6, 4), np.eye(3, dtype="float32")[[0, 1, 2, 2, 1, 0]]
    expected = model.fit(x, y, epochs=5, verbose=0).history["loss"]
    scores = net.fit([(x, y)] * 5, progress=False).scores
    np.testing.assert_allclose(net.output(x), model(x), atol=1e-3)
    np.testing.assert_allclose(scores, expected, rtol=1e-3)
