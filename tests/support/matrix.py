"""A tiny classifier in each source format for each kind of data, and raw files of that data."""

from typing import NamedTuple

import numpy as np
from PIL import Image

import dl4py
from dl4py import data, nn
from support.archives import as_java_writes
from support.small_models import onnx_model

HEIGHT, WIDTH, COLUMNS, HIDDEN, CLASSES = 10, 14, 3, 6, 4
_UNITS = np.array([[1, 30, 900], [-5, 200, 4000]])
"""The columns' deviations and means, far from what a network takes."""


class Files(NamedTuple):
    training: object
    options: dict
    """What `finetune` must be told of the columns."""
    new: list
    """Each goes to a deployed model on its own."""


def images(folder):
    """Red and blue classes, so that the channels' order matters. None has the model's size."""
    random = np.random.default_rng(0)

    def write(path, channel):
        pixels = random.integers(0, 160, (*random.integers(15, 50, 2), 3), "uint8")
        pixels[..., channel] += np.uint8(random.integers(20, 90))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
        return path

    for index in range(24):
        name = f"{('red', 'blue')[index % 2]}/{index}.{('png', 'jpg')[index % 3 % 2]}"
        write(folder / "photos" / name, index % 2 * 2)
    new = [write(folder / name, i) for i, name in enumerate(["a.png", "b.jpg", "c.jpg"])]
    return Files(folder / "photos", {}, new)


def tables(folder):
    random = np.random.default_rng(0)
    x = random.normal(size=(45, COLUMNS))
    rows = np.column_stack([_in_units(x), 200 + 40 * x @ [1, -2, 0.5]])
    training = _csv(folder / "table.csv", "a,b,c,price", rows[5:])
    new = [_csv(folder / "new.csv", "a,b,c", rows[:5, :-1])]
    return Files(training, {"label": "price", "regression": True}, new)


def sequences(folder):
    random = np.random.default_rng(0)

    def steps(index):
        return _in_units(random.normal(index % 2 - 0.5, size=(5 + index % 3, COLUMNS)))

    rows = [[index, *step, index % 2] for index in range(24) for step in steps(index)]
    training = _csv(folder / "runs.csv", "run,a,b,c,kind", rows)
    new = [_csv(folder / f"{index}.csv", "a,b,c", steps(index)) for index in range(3)]
    return Files(training, {"label": "kind", "sequence": "run"}, new)


def read_rows(path):
    return np.loadtxt(path, "float32", delimiter=",", skiprows=1)


def _in_units(x):
    return x * _UNITS[0] + _UNITS[1]


def _csv(path, header, rows):
    np.savetxt(path, rows, "%.6g", ",", header=header, comments="")
    return path


def preprocessor(kind, source):
    """For a source whose format has no place for one."""
    channels_last = source in CHANNELS_LAST
    if (kind, source) == ("images", "keras"):  # which scales the pixels itself
        as_keras = {"format": "NHWC", "antialias": False, "rounded": False}
        return data.ImagePreprocessor(height=HEIGHT, width=WIDTH, **as_keras)
    if kind == "images":
        return data.ImagePreprocessor(
            height=HEIGHT,
            width=WIDTH,
            format="NHWC" if channels_last else "NCHW",
            crop_fraction=0.875,
            interpolation="bicubic",
            scale=1 / 255,
            mean=(0.485, 0.456, 0.406),
            std=(0.229, 0.224, 0.225),
        )
    format = "NWC" if kind == "sequences" and channels_last else None
    return data.NormalizerStandardize(std=_UNITS[0], mean=_UNITS[1], format=format)


def _network(kind):
    body, type = {
        "images": (
            [nn.ConvolutionLayer(n_out=2, kernel_size=3), nn.DenseLayer(n_out=HIDDEN)],
            nn.InputType.convolutional(HEIGHT, WIDTH, 3),
        ),
        "tables": ([nn.DenseLayer(n_out=HIDDEN)], nn.InputType.feed_forward(COLUMNS)),
        "sequences": ([nn.LastTimeStep(nn.LSTM(n_out=HIDDEN))], nn.InputType.recurrent(COLUMNS)),
    }[kind]
    head = nn.OutputLayer(n_out=CLASSES, activation="softmax")
    network = nn.MultiLayerNetwork([*body, head], input_type=type, activation="tanh")
    network.preprocessor = preprocessor(kind, "dl4j")
    return network


def dl4j(kind, folder):
    """With the entries that DL4J writes."""
    network = _network(kind)
    if kind == "images":
        network.preprocessor = data.ImagePreProcessingScaler()
    return as_java_writes(network, folder / "m.zip")


def samediff(kind, folder):
    dl4py.save(_network(kind), path := folder / "m.fb", updater=False)
    return path


def keras(kind, folder):
    from keras import Input, Sequential, layers, utils

    utils.set_random_seed(0)
    body = {
        "images": [
            Input((HEIGHT, WIDTH, 3)),
            layers.Rescaling(1 / 255),
            layers.Conv2D(HIDDEN, 3, activation="tanh"),
            layers.GlobalMaxPooling2D(),
        ],
        "tables": [Input((COLUMNS,)), layers.Dense(HIDDEN, "tanh")],
        "sequences": [Input((None, COLUMNS)), layers.LSTM(HIDDEN)],
    }[kind]
    Sequential([*body, layers.Dense(CLASSES, "softmax")]).save(path := folder / "m.keras")
    return path


def onnx(kind, folder):
    space = {"images": [HEIGHT, WIDTH], "tables": [], "sequences": ["steps"]}[kind]
    pooled = [("Conv", "x w", "z"), ("GlobalMaxPool", "z", "most"), ("Flatten", "most", "h")]
    nodes = [
        *(pooled if space else [("Gemm", "x w", "h", {"transB": 1})]),
        ("Tanh", "h", "features"),
        ("Gemm", "features head bias", "logits"),
        ("Softmax", "logits", "probabilities"),
    ]
    inputs = {"x": ("float32", ["batch", 3, *space])}
    weights = _weights(w=(HIDDEN, 3, *[3] * len(space)))
    return onnx_model(folder / "m.onnx", nodes, inputs, ["probabilities"], weights)


def tensorflow(kind, folder):
    import tensorflow as tf

    space = {"images": [HEIGHT, WIDTH], "tables": [], "sequences": [None]}[kind]
    weights = _weights(w=(*[3] * len(space), 3, HIDDEN))
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", [None, *space, 3], "x")
        w, head, bias = (tf.constant(array, name=name) for name, array in weights.items())
        h = tf.reduce_max(tf.nn.convolution(x, w), [1, 2][: len(space)]) if space else x @ w
        tf.nn.softmax(tf.nn.bias_add(tf.tanh(h) @ head, bias), name="probabilities")
    (path := folder / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return path


def _weights(w):
    random, shapes = np.random.default_rng(0), {"w": w, "head": (HIDDEN, CLASSES), "bias": CLASSES}
    return {name: random.normal(0, 0.2, shape).astype("float32") for name, shape in shapes.items()}


KINDS = {make.__name__: make for make in (images, tables, sequences)}
SOURCES = {make.__name__: make for make in (dl4j, samediff, keras, onnx, tensorflow)}
CHANNELS_LAST = "keras", "tensorflow"
