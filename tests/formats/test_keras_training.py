"""A model from Keras trains as Keras trains it. The sweeps take every optimizer and loss."""

import keras
import numpy as np
import pytest
import tf_keras
from support.keras_files import imported, normal, quietly, shaken, through_zip
from support.keras_training import assert_trains_alike, compiled, libraries, train

import dl4py
from dl4py import UnsupportedError, nn
from dl4py.train import Adam, Sgd

pytestmark = quietly
SLOW = pytest.mark.whole_model


def quick(*names, of, others=pytest.mark.sweep):
    return [pytest.param(x, marks=() if x in names else others) for x in of]


def regression(updates, scale=1.0):
    some = [(normal(6, 4, seed=i) * scale, normal(6, 3, seed=i + 7) * scale) for i in range(7)]
    return [some[i % len(some)] for i in range(updates)]


def mlp(K):
    return [K.layers.Dense(5, "tanh"), K.layers.Dense(3)]


OPTIMIZERS = {
    "sgd": lambda o: o.SGD(0.02),
    "momentum": lambda o: o.SGD(0.01, 0.8),
    "nesterov": lambda o: o.SGD(0.01, 0.8, nesterov=True),
    "adam": lambda o: o.Adam(2e-3, 0.8, 0.99),
    "amsgrad": lambda o: o.Adam(2e-3, amsgrad=True),
    "adamax": lambda o: o.Adamax(2e-3),
    "nadam": lambda o: o.Nadam(2e-3),
    "rmsprop": lambda o: o.RMSprop(1e-3),
    "rmsprop with momentum": lambda o: o.RMSprop(3e-4, 0.8, 0.7),
    "centered rmsprop": lambda o: o.RMSprop(1e-3, centered=True),
    "centered rmsprop with momentum": lambda o: o.RMSprop(3e-4, momentum=0.5, centered=True),
    "adagrad": lambda o: o.Adagrad(0.02),
    "adagrad from 0": lambda o: o.Adagrad(0.01, 0.0),
    "adadelta": lambda o: o.Adadelta(0.7),
}
FAMILIES = {
    "keras3": (keras, keras.optimizers, "keras"),
    "keras2": (tf_keras, tf_keras.optimizers, "keras"),
    "legacy": (tf_keras, tf_keras.optimizers.legacy, "h5"),
}


@pytest.mark.parametrize("gradients", quick("tiny", of=["usual", "tiny"], others=SLOW))
@pytest.mark.parametrize("family", quick("keras3", of=FAMILIES))
@pytest.mark.parametrize("name", quick("rmsprop", "nadam", "adagrad from 0", of=OPTIMIZERS))
def test_an_optimizer_goes_on_from_its_file_for_hundreds_of_updates(
    name, family, gradients, tmp_path
):
    K, optimizers, format = FAMILIES[family]
    weight = 1e-5 if gradients == "tiny" else 1.0
    optimizer = OPTIMIZERS[name](optimizers)
    if weight < 1 and name in ("sgd", "momentum", "nesterov", "adagrad", "adadelta"):
        optimizer.learning_rate = float(optimizer.learning_rate) * 1e4  # or nothing would move
    model = compiled(K, (4,), mlp(K), optimizer, "mse", loss_weights=[weight])
    train(model, regression(5))
    net = assert_trains_alike(model, format, regression(200), tmp_path)
    assert net.iteration_count == 205


SCHEDULES = {
    "exponential": lambda s: s.ExponentialDecay(0.02, 10, 0.5),
    "staircase": lambda s: s.ExponentialDecay(0.02, 10, 0.5, staircase=True),
    "pieces": lambda s: s.PiecewiseConstantDecay([4, 22], [0.03, 0.01, 1e-3]),
    "inverse": lambda s: s.InverseTimeDecay(0.02, 5, 0.7),
    "cosine": lambda s: s.CosineDecay(0.02, 30, 0.1),
    "warm-up": lambda s: s.CosineDecay(1e-3, 15, 0.1, warmup_target=0.02, warmup_steps=20),
    "polynomial": lambda s: s.PolynomialDecay(0.02, 25, 1e-3, 2.0),
    "cycles": lambda s: s.PolynomialDecay(0.02, 11, 1e-3, cycle=True),
}


@libraries
@pytest.mark.parametrize("name", quick("exponential", of=SCHEDULES))
def test_a_schedule_goes_on_from_its_step(K, format, name, tmp_path):
    rate = SCHEDULES[name](K.optimizers.schedules)
    model = compiled(K, (4,), mlp(K), K.optimizers.Adam(rate), "mse")
    train(model, regression(12))
    assert_trains_alike(model, format, regression(30), tmp_path)


@pytest.mark.parametrize("format", ["keras", "h5", "model.weights.h5"])
def test_a_lowered_rate_holds(format, tmp_path):
    model = compiled(keras, (4,), mlp(keras), "adam", "mse")
    train(model, regression(5))
    model.optimizer.learning_rate = 2e-5
    assert_trains_alike(model, format, regression(10), tmp_path)


@libraries
def test_the_moments_follow_weights_that_are_rearranged_shared_or_frozen(K, format, tmp_path):
    L = K.layers
    twice = L.Dense(4, "tanh")
    base = K.Sequential([K.Input((4,)), L.Dense(4, trainable=False), L.BatchNormalization()])
    x = K.Input((5, 6, 2))
    y = L.BatchNormalization(scale=False)(L.Conv2D(3, (2, 3), use_bias=False)(x))
    y = L.Bidirectional(L.LSTM(3, return_sequences=True))(L.Reshape((4, 12))(y))
    model = shaken(K.Model(x, L.Dense(3)(twice(base(twice(L.GRU(4)(y)))))))
    model.compile(K.optimizers.Adam(1e-3, epsilon=1e-4), "mse", run_eagerly=True)
    batches = [(normal(6, 5, 6, 2, seed=i), normal(6, 3, seed=i)) for i in range(4)]
    train(model, batches[:2])
    assert_trains_alike(model, format, batches, tmp_path)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["momentum", "adam", "rmsprop", "adagrad"])
@pytest.mark.parametrize("family", ["keras3", "keras2"])
def test_an_embedding_with_unused_rows(name, family, tmp_path):
    """No index repeats in a batch: Keras 3 would then square each use's gradient apart."""
    K, optimizers, format = FAMILIES[family]
    layers = [K.layers.Embedding(40, 2), K.layers.Flatten(), K.layers.Dense(3)]
    model = compiled(K, (4,), layers, OPTIMIZERS[name](optimizers), "mse")
    rng = np.random.default_rng(0)
    batches = [(rng.permutation(40)[:24].reshape(6, 4), y) for _, y in regression(14)]
    assert_trains_alike(model, format, batches, tmp_path)


def test_state_for_other_weights_is_dropped_as_keras_drops_it(tmp_path):
    model = compiled(keras, (4,), mlp(keras), "adam", "mse")
    train(model, regression(2))
    model.layers[0].trainable = False
    with pytest.warns(UserWarning, match="starts afresh"):
        net = imported(model, tmp_path)
    assert (net.iteration_count, net.updater_state().any()) == (0, False)


@libraries
def test_adamw_decays_every_weight_and_leaves_the_loss_alone(K, format, tmp_path):
    L, penalty = K.layers, K.regularizers.L2(0.01)
    layers = [L.Dense(5, "tanh"), L.BatchNormalization(gamma_regularizer=penalty), L.Dense(3)]
    model = compiled(K, (4,), layers, K.optimizers.AdamW(0.01, 0.5), "mse")
    net = assert_trains_alike(model, format, batches := regression(40), tmp_path)
    expected = model.evaluate(*batches[0], verbose=0)
    assert net.score(*batches[0]) == pytest.approx(expected, rel=1e-3)
    plain = dl4py.TransferLearning(net).fine_tune_configuration(updater=Adam()).build()
    assert plain.layers[plain.outputs[0]].updater == Adam()


@libraries
@pytest.mark.parametrize("kind", quick("clipnorm", of=["clipnorm", "clipvalue", "global_clipnorm"]))
def test_clipping_takes_in_the_penalties(K, format, kind, tmp_path):
    layers = [K.layers.GRU(4), K.layers.Dense(3, kernel_regularizer=K.regularizers.L2(0.1))]
    optimizer = K.optimizers.SGD(0.3, **{kind: 0.02})
    model = compiled(K, (5, 2), layers, optimizer, "mse", run_eagerly=True)
    assert_trains_alike(model, format, examples(model, "real", 4), tmp_path)


def one_hot(shape, rng):
    return np.eye(shape[-1], dtype="float32")[rng.integers(shape[-1], size=shape[:-1])]


LABELS = {
    "real": lambda shape, rng: rng.normal(size=shape),
    "counts": lambda shape, rng: rng.poisson(1.0, shape),
    "positive": lambda shape, rng: rng.uniform(0.5, 2, shape),
    "binary": lambda shape, rng: rng.integers(2, size=shape),
    "signs": lambda shape, rng: rng.choice([-1, 1], shape),
    "one-hot": one_hot,
    "numbers": lambda shape, rng: rng.integers(shape[-1], size=shape[:-1]),
}
LOSSES = {
    "mse": (None, "real", lambda _: "mse"),
    "mae": ("tanh", "real", lambda k: k.MeanAbsoluteError()),
    "mape": (None, "positive", lambda _: "mape"),
    "msle": (None, "counts", lambda _: "msle"),
    "huber": (None, "real", lambda k: k.Huber(0.4)),
    "hinge": (None, "binary", lambda _: "hinge"),
    "squared hinge": (None, "signs", lambda k: k.SquaredHinge()),
    "poisson": ("exponential", "counts", lambda _: "poisson"),
    "poisson on a relu": ("relu", "counts", lambda _: "poisson"),
    "kld": ("softmax", "one-hot", lambda _: "kld"),
    "cosine": (None, "real", lambda _: "cosine_similarity"),
    "binary": ("sigmoid", "binary", lambda _: "binary_crossentropy"),
    "binary logits": (None, "binary", lambda k: k.BinaryCrossentropy(True, 0.2)),
    "binary, clipped": ("hard_sigmoid", "binary", lambda _: "binary_crossentropy"),
    "binary on a softmax": ("softmax", "one-hot", lambda _: "binary_crossentropy"),
    "categorical": ("softmax", "one-hot", lambda _: "categorical_crossentropy"),
    "categorical logits": (None, "one-hot", lambda k: k.CategoricalCrossentropy(True, 0.1)),
    "categorical, clipped": ("softplus", "one-hot", lambda _: "categorical_crossentropy"),
    "categorical on a sigmoid": ("sigmoid", "one-hot", lambda _: "categorical_crossentropy"),
    "sparse": ("softmax", "numbers", lambda _: "sparse_categorical_crossentropy"),
    "sparse logits": (None, "numbers", lambda k: k.SparseCategoricalCrossentropy(True)),
    "sparse, clipped": ("softplus", "numbers", lambda _: "sparse_categorical_crossentropy"),
}
HEADS = {
    "rows": ((4,), lambda L, f: [L.Dense(3, f)]),
    "steps": ((7, 4), lambda L, f: [L.Dense(3, f)]),
    "masked steps": ((7, 4), lambda L, f: [L.Masking(), L.Dense(3, f)]),
    "pixels": ((5, 6, 2), lambda L, f: [L.Conv2D(3, (2, 3), padding="same", activation=f)]),
}


def examples(model, labels, updates, scale=1.0):
    rng, some = np.random.default_rng(1), []
    for _ in range(5):
        x = rng.normal(size=(6, *model.input_shape[1:])) * scale
        if x.ndim == 3:
            x *= (np.arange(x.shape[1]) < rng.integers(1, x.shape[1], (6, 1)))[..., None]
        y = LABELS[labels]((6, *model.output_shape[1:]), rng)
        some.append((x.astype("float32"), y.astype("float32")))
    return [some[i % len(some)] for i in range(updates)]


@libraries
@pytest.mark.parametrize("head", quick("masked steps", of=HEADS, others=SLOW))
@pytest.mark.parametrize("name", quick("sparse", of=LOSSES))
def test_a_loss_on_each_kind_of_output(K, format, name, head, tmp_path):
    (activation, labels, loss), (shape, layers) = LOSSES[name], HEADS[head]
    optimizer = K.optimizers.SGD(1e-4 if name in ("mape", "poisson on a relu") else 0.02)
    model = compiled(
        K, shape, layers(K.layers, activation), optimizer, loss(K.losses), loss_weights=[0.7]
    )
    assert_trains_alike(model, format, examples(model, labels, 20), tmp_path)


ENDS = {
    "dense": ((4,), lambda L, f: [L.Dense(3, f)]),
    "activation": ((4,), lambda L, f: [L.Dense(3), L.Activation(f)]),
    "activation on steps": ((7, 4), lambda L, f: [L.Dense(3), L.Activation(f)]),
    "dense on pixels": ((5, 6, 2), lambda L, f: [L.Dense(3, f)]),
    "convolution": HEADS["pixels"],
    "convolution in 1D": ((7, 4), lambda L, f: [L.Conv1D(3, 2, activation=f)]),
    "time distributed": ((7, 4), lambda L, f: [L.TimeDistributed(L.Dense(3, f))]),
    "reshaped": ((4,), lambda L, f: [L.Dense(3, f), L.Reshape((1, 3))]),
}


@libraries
@pytest.mark.parametrize("name", ["binary", pytest.param("sparse", marks=SLOW)])
@pytest.mark.parametrize("end", quick("dense", of=ENDS))
def test_saturated_outputs(K, format, name, end, tmp_path):
    (activation, labels, loss), (shape, layers) = LOSSES[name], ENDS[end]
    model = compiled(K, shape, layers(K.layers, activation), K.optimizers.SGD(1e-4), loss(K.losses))
    assert_trains_alike(model, format, examples(model, labels, 4, scale=1000), tmp_path)


@pytest.mark.parametrize("logit", [12.0, 15.0, 18.0, 90.0])
def test_a_confident_mistake_has_the_full_gradient(logit, tmp_path):
    layer = keras.layers.Dense(1, "sigmoid", name="out")
    model = compiled(keras, (1,), [layer], keras.optimizers.SGD(1.0), "binary_crossentropy")
    layer.bias.assign([logit])
    (net := imported(model, tmp_path)).fit(np.zeros((1, 1)), [0], progress=False)
    assert net.param_table()["out_b"] == pytest.approx(logit - 1, abs=1e-4)


MASKED = {
    "recurrent": lambda L: [L.Masking(), L.GRU(3, return_sequences=True)],
    "dense after recurrent": lambda L: [L.Masking(), L.LSTM(2, return_sequences=True), L.Dense(3)],
    "time distributed": lambda L: [L.Masking(), L.TimeDistributed(L.Dense(3))],
    "activation": lambda L: [L.Masking(), L.Dense(3), L.Activation("tanh")],
    "convolution": lambda L: [L.Masking(), L.Conv1D(3, 1)],
}


@libraries
@pytest.mark.parametrize("name", quick("time distributed", of=MASKED))
def test_a_mask_reaches_the_loss_where_it_does_in_keras(K, format, name, tmp_path):
    model = compiled(K, (7, 4), MASKED[name](K.layers), K.optimizers.SGD(0.05), "mse")
    assert_trains_alike(model, format, examples(model, "real", 6), tmp_path)


@pytest.mark.parametrize("head", ["rows", "masked steps"])
def test_class_weights_scale_the_loss_and_not_its_divisor(head, tmp_path):
    shape, layers = HEADS[head]
    loss = "categorical_crossentropy"
    model = compiled(keras, shape, layers(keras.layers, "softmax"), "sgd", loss)
    batches, weights = examples(model, "one-hot", 6), np.float32([0, 1, 3])
    net = imported(model, tmp_path)
    scores = net.fit(batches, class_weights=weights, progress=False).scores
    expected = [train(model, [(x, y)], sample_weight=y @ weights)[0] for x, y in batches]
    np.testing.assert_allclose(scores, expected, rtol=1e-4)


def test_accuracy_leaves_out_the_steps_that_the_network_masks(tmp_path):
    words, layers = keras.Input((4,), dtype="int32"), keras.layers
    embedded = layers.Embedding(7, 3, mask_zero=True)(words)
    model = shaken(keras.Model(words, layers.Dense(5, "softmax")(embedded)))
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    x = np.array([[1, 2, 0, 0], [3, 0, 0, 0], [4, 5, 6, 0]])
    y = (np.argmax(model(x), -1) + (x < 3)) % 5
    net = imported(model, tmp_path)
    assert net.evaluate(x, y).accuracy == pytest.approx(model.evaluate(x, y, verbose=0)[1])
    assert net.evaluate(dl4py.DataSet(x, y, labels_mask=x != 1)).accuracy == pytest.approx(4 / 5)


@pytest.mark.parametrize("classes", [1, 3])
def test_a_loss_on_logits_still_classifies_in_a_graph(classes, tmp_path):
    kind = "SparseCategoricalCrossentropy" if classes > 1 else "BinaryCrossentropy"
    loss = getattr(keras.losses, kind)(from_logits=True)
    net = imported(compiled(keras, (4,), [keras.layers.Dense(classes)], "sgd", loss), tmp_path)
    dl4py.save(net, tmp_path / "model.fb")
    graph, x, y = dl4py.load(tmp_path / "model.fb"), normal(6, 4), np.arange(6) % 2
    assert graph.evaluate(x, y).accuracy == net.evaluate(x, y).accuracy
    assert graph.fit(x, y, progress=False).scores == pytest.approx(net.fit(x, y).scores)


def test_a_graph_does_not_drop_the_updaters_state_in_silence(tmp_path):
    layers = [keras.layers.Dense(3, kernel_regularizer="l2")]
    model = compiled(keras, (4,), layers, "adam", "mse")
    train(model, regression(1))
    net = imported(model, tmp_path)
    with pytest.warns(dl4py.PortabilityWarning, match="updater's state are left out"):
        dl4py.save(net, tmp_path / "model.fb")
    with pytest.raises(UnsupportedError, match="updater=False"):
        dl4py.save(net, tmp_path / "model.fb", strict=True)


def test_a_labels_mask_gives_the_mean_over_the_steps_that_it_keeps(tmp_path):
    model = compiled(keras, (7, 4), [keras.layers.Dense(3)], "sgd", "mse")
    [(x, y)] = examples(model, "real", 1)
    mask = x.any(axis=-1)
    expected = np.mean((np.asarray(model(x)) - y)[mask] ** 2)
    data = dl4py.DataSet(x, y, labels_mask=mask)
    assert imported(model, tmp_path).score(data) == pytest.approx(expected, rel=1e-5)


@libraries
@pytest.mark.parametrize(
    "shape",
    [(2, 2, 3), *(pytest.param(x, marks=pytest.mark.sweep) for x in [(4, 3), (2, 1, 2, 3)])],
)
def test_the_running_variance_of_a_few_values(K, format, shape, tmp_path):
    layers = [K.layers.BatchNormalization(momentum=0.5), K.layers.Flatten(), K.layers.Dense(3)]
    model = compiled(K, shape, layers, "sgd", "mse")
    batches = [(normal(2, *shape, seed=i) * 3, normal(2, 3)) for i in range(6)]
    assert_trains_alike(model, format, batches, tmp_path)


@libraries
def test_a_base_called_for_inference_stays_so_when_it_is_unfrozen(K, format, tmp_path):
    L = K.layers
    base = K.Sequential([K.Input((4,)), L.Dense(5), L.BatchNormalization(), L.Dropout(0.5)])
    x = K.Input((4,))
    model = shaken(K.Model(x, L.Dense(3)(base(x, training=False))))
    base.trainable = False
    model.compile(K.optimizers.SGD(0.05), "mse")
    net = dl4py.TransferLearning(through_zip(imported(model, tmp_path, format), tmp_path))
    base.trainable = True
    model.compile(K.optimizers.SGD(0.05), "mse")
    scores = net.unfreeze().build().fit(regression(8), progress=False).scores
    np.testing.assert_allclose(scores, train(model, regression(8)), rtol=1e-4)


KINKS = {
    "leaky": lambda L: L.LeakyReLU(),
    "sloped": lambda L: L.ReLU(negative_slope=0.1),
    "prelu": lambda L: L.PReLU("ones"),
    "elu": lambda L: L.ELU(0.5),
}


@libraries
@pytest.mark.parametrize("name", quick("leaky", of=KINKS))
def test_the_gradient_at_exactly_zero(K, format, name, tmp_path):
    layers = [K.layers.Dense(5), KINKS[name](K.layers), K.layers.Dense(3)]
    model = compiled(K, (4,), layers, "sgd", "mse")
    layers[0].set_weights([0 * x for x in layers[0].get_weights()])
    assert_trains_alike(model, format, regression(2), tmp_path)


def test_a_frozen_layer_still_drops_out(tmp_path):
    layer = keras.layers.SimpleRNN(3, dropout=0.5, trainable=False, name="rnn")
    model = compiled(keras, (5, 40), [layer, keras.layers.Dense(3)], "sgd", "mse")
    net, x = through_zip(imported(model, tmp_path), tmp_path), normal(2, 5, 40)
    assert not np.allclose(model(x, training=True), model(x))
    assert not np.allclose(net.output(x, train=True), net.output(x))


def test_an_output_layer_that_cannot_train_as_in_keras_is_refused(tmp_path):
    model = compiled(keras, (4,), [keras.layers.Dense(3, activity_regularizer="l2")], "sgd", "mse")
    with pytest.raises(dl4py.Dl4pyError, match="lacks activity_regularizer"):
        imported(model, tmp_path).fit(regression(1), progress=False)


def test_a_loss_on_a_convolution_keeps_its_name_and_follows_a_new_width(tmp_path):
    layer = keras.layers.Conv2D(3, 1, activation="softmax", name="classes")
    net = imported(compiled(keras, (5, 6, 2), [layer], "sgd", "categorical_crossentropy"), tmp_path)
    tuned = dl4py.TransferLearning(net).n_out_replace("classes", 4).build()
    x, y = normal(8, 5, 6, 2), np.arange(240).reshape(8, 5, 6) % 4
    expected = -np.log(np.take_along_axis(tuned.output(x), y[..., None], -1)).mean()
    assert (tuned.outputs, tuned.score(x, y)) == (["classes"], pytest.approx(expected, rel=1e-5))
    assert tuned.evaluate(x, y).accuracy == np.mean(tuned.output(x).argmax(-1) == y)


@pytest.mark.parametrize(
    ("shape", "activation", "loss", "optimizer", "cause"),
    [
        ((4,), None, keras.losses.CategoricalCrossentropy(True), "sgd", "of logits"),
        ((4,), "sigmoid", "binary_crossentropy", "sgd", "binary_crossentropy"),
        ((7, 4), None, "mse", "sgd", "sum the loss"),
        ((4,), None, "mse", "rmsprop", "RmsProp"),
        ((4,), None, "mse", "adamw", "weight decay"),
    ],
)
def test_strict_refuses_what_dl4j_would_train_otherwise(
    shape, activation, loss, optimizer, cause, tmp_path
):
    model = compiled(keras, shape, [keras.layers.Dense(3, activation)], optimizer, loss)
    with pytest.raises(UnsupportedError, match=cause):
        dl4py.save(imported(model, tmp_path), tmp_path / "model.zip", strict=True)


def test_dl4js_own_layers_and_updaters_keep_dl4js_arithmetic(tmp_path):
    model = compiled(keras, (7, 4), [keras.layers.Dense(5, name="base")], "rmsprop", "mse")
    transfer = dl4py.TransferLearning(imported(model, tmp_path))
    head = nn.RnnOutputLayer(n_out=3, activation="identity", loss="mse")
    net = transfer.fine_tune_configuration(updater=Sgd()).add_layer(head).build()
    x, y = normal(6, 7, 4), normal(6, 7, 3)
    assert net.score(x, y) == pytest.approx(7 * np.mean((net.output(x) - y) ** 2), rel=1e-5)
