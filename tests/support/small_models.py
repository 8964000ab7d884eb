"""Small models in other frameworks' files."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper


def onnx_model(path, nodes, inputs, outputs, arrays):
    """A node is (op, "its inputs", "its output", attributes); an input is (dtype, shape)."""

    def info(name, dtype, shape):
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
        )

    def stored(array):
        return np.asarray(array, "float32" if np.asarray(array).dtype.kind == "f" else None)

    graph = helper.make_graph(
        [
            helper.make_node(op, x.split(), y.split(), f"{y.split()[0]}_node", **dict(*rest))
            for op, x, y, *rest in nodes
        ],
        "model",
        [info(name, *type) for name, type in inputs.items()],
        [info(name, "float32", None) for name in outputs],
        [onnx.numpy_helper.from_array(stored(array), name) for name, array in arrays.items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )
    return path


def run_onnx(path, feeds):
    return onnxruntime.InferenceSession(path).run(None, feeds)


def onnx_cnn(path, batch=None):
    """[batch, 3, 10, 8] → 5 classes, with every kind of constant."""
    rng = np.random.default_rng(0)
    arrays = {
        "pixel_mean": np.full((1, 3, 1, 1), 0.3),
        "pixel_scale": np.full((3, 1, 1), 2.0),
        "kernel": rng.normal(size=(6, 3, 3, 3)) / 4,
        **{name: rng.uniform(0.5, 1.5, 6) for name in ("gamma", "variance")},
        **{name: rng.normal(size=6) / 4 for name in ("beta", "mean")},
        "shape": [batch or 0, -1],
        "temperature": 0.5,
        "stored_matrix": rng.normal(size=(5, 6 * 4 * 3)) / 8,
        "bias": rng.normal(size=5),
    }
    nodes = [
        ("Sub", "x pixel_mean", "centred"),
        ("Mul", "centred pixel_scale", "scaled"),
        ("Conv", "scaled kernel", "conv", {"strides": [2, 2]}),
        ("BatchNormalization", "conv gamma beta mean variance", "norm"),
        ("Relu", "norm", "maps"),
        ("Reshape", "maps shape", "rows"),
        ("Transpose", "stored_matrix", "matrix"),
        ("MatMul", "rows matrix", "product"),
        ("Add", "product bias", "logits"),
        ("Mul", "logits temperature", "cooled"),
        ("Softmax", "cooled", "probs"),
    ]
    return onnx_model(path, nodes, {"x": ("float32", [batch, 3, 10, 8])}, ["probs"], arrays)


def keras_cnn(shape):
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    body = [
        layers.Conv2D(12, 3),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.Conv2D(20, 3, 2, activation="relu"),
    ]
    model = keras.Sequential(
        [keras.Input(shape), *body, layers.Flatten(), layers.Dense(3, "softmax")]
    )
    rng = np.random.default_rng(0)
    for variable in body[1].weights:
        variable.assign(variable + rng.uniform(0, 0.2, 12).astype("float32"))
    return model


def keras_norms(steps):
    """Token ids → 3 numbers in their own units, through norms whose names mislead."""
    import keras

    layers = [
        keras.Input((steps,), dtype="int32"),
        keras.layers.Embedding(11, 8, name="words"),
        keras.layers.LayerNormalization(name="batch_norm_like"),
        keras.layers.LSTM(6, name="lstm"),
        keras.layers.BatchNormalization(name="stats"),
        keras.layers.Dense(3, name="dense"),
        keras.layers.Normalization(mean=[1.0, 2, 3], variance=[2.0, 3, 4], invert=True),
    ]
    return keras.Sequential(layers, name="net")
