"""Keras on TensorFlow: models that hold a dl4py parameter table, their files, and a traced loop."""

import os

os.environ.update(KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL="3")

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from peers import by_layer


def _take(layer, stored):
    arrays = list(stored.values())
    if isinstance(layer, layers.LSTM):
        blocks = (np.split(array, 4, -1) for array in arrays)
        arrays = [np.concatenate([i, f, g, o], -1) for g, f, o, i in blocks]
    elif isinstance(layer, layers.Conv2D):
        arrays = [stored["W"].transpose(2, 3, 1, 0), *[stored.get("b")] * layer.use_bias]
    layer.set_weights([x.reshape(w.shape) for x, w in zip(arrays, layer.weights, strict=True)])


def _by_name(model, table):
    for name, stored in by_layer(table).items():
        if name not in ("rescaling", "normalization"):
            _take(model.get_layer(name), stored)
    return model


def _in_order(stack, table):
    model = keras.Sequential(stack)
    weighted = [layer for layer in model.layers if layer.weights]
    for layer, stored in zip(weighted, by_layer(table).values(), strict=True):
        _take(layer, stored)
    return model


def efficientnet(table, dropout=True):
    model = keras.applications.EfficientNetB0(weights=None, classes=table["probs_b"].size)
    model.layers[-1].name = "probs"
    for layer in model.layers:
        if isinstance(layer, layers.Dropout):
            layer.rate *= dropout
    return _by_name(model, table)


def resnet(table, dropout=True):
    """Version 1.5, as in the zoo. That of keras.applications strides earlier and computes less."""

    def conv_norm(x, conv, norm, stride=1):
        channels, _, kernel, _ = table[f"{conv}_W"].shape
        x = layers.ZeroPadding2D(kernel // 2)(x) if kernel > 1 and stride > 1 else x
        padding = "same" if stride == 1 else "valid"
        x = layers.Conv2D(channels, kernel, stride, padding, use_bias=False, name=conv)(x)
        return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=norm)(x)

    def relu(x):
        return layers.Activation("relu")(x)

    images = keras.Input((224, 224, 3), name="input")
    x = relu(conv_norm(images, "conv1", "bn1", 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage, depth in enumerate((3, 4, 6, 3), 1):
        for index in range(depth):
            name, stride = f"layer{stage}.{index}", 2 if stage > 1 and not index else 1
            y = relu(conv_norm(x, f"{name}.conv1", f"{name}.bn1"))
            y = relu(conv_norm(y, f"{name}.conv2", f"{name}.bn2", stride))
            y = conv_norm(y, f"{name}.conv3", f"{name}.bn3")
            if not index:
                x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = relu(y + x)
    x = layers.GlobalAveragePooling2D(name="global_pool")(x)
    probabilities = layers.Dense(table["fc_b"].size, "softmax", name="fc")(x)
    return _by_name(keras.Model(images, probabilities), table)


def lenet(table):
    stack = [keras.Input((28, 28, 1))]
    for channels in 20, 50:
        stack += layers.Conv2D(channels, 5, padding="same", activation="relu"), layers.MaxPool2D()
    stack += layers.Permute((3, 1, 2)), layers.Flatten(), layers.Dense(500, "relu")
    return _in_order([*stack, layers.Dense(10, "softmax")], table)


def mlp(table):
    stack = [keras.Input((784,)), layers.Dense(256, "relu"), layers.Dense(10, "softmax")]
    return _in_order(stack, table)


def recurrent(table, masked):
    *cells, head = by_layer(table).values()
    units, classes = head["W"].shape
    stack = [keras.Input((None, len(cells[0]["W"]))), *[layers.Masking()] * masked]
    stack += (layers.LSTM(units, return_sequences=True) for _ in cells)
    return _in_order([*stack, layers.Dense(classes, "softmax")], table)


def freeze(model, path):
    fed = tf.TensorSpec(model.input_shape, "float32", "input")
    traced = tf.function(lambda x: model(x, training=False)).get_concrete_function(fed)
    graph = convert_variables_to_constants_v2(traced).graph
    path.write_bytes(graph.as_graph_def().SerializeToString())


def training(model, batches, rate=1e-3):
    """All steps run in one graph call, as with steps_per_execution. Negative labels are padding."""
    xs, ys = (tf.constant(np.stack(arrays)) for arrays in zip(*batches, strict=True))
    optimizer = keras.optimizers.Adam(rate, epsilon=1e-8)
    optimizer.build(model.trainable_variables)

    @tf.function
    def steps(count):
        scores = tf.TensorArray("float32", count)
        for i in tf.range(count):
            with tf.GradientTape() as tape:
                predicted = model(xs[i], training=True)
                losses = keras.ops.sparse_categorical_crossentropy(tf.maximum(ys[i], 0), predicted)
                loss = tf.reduce_sum(tf.where(ys[i] < 0, 0.0, losses)) / ys.shape[1]
            optimizer.apply(tape.gradient(loss, model.trainable_variables))
            scores = scores.write(i, loss)
        return scores.stack()

    return lambda count=None: steps(tf.constant(count or len(batches))).numpy().tolist()
