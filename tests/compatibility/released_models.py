"""Models with dl4py's own extensions, to be saved once by each release and never again.

Run `python -m compatibility.released_models` in tests/ when the version has changed.
"""

import tempfile
import warnings
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from support.runs import At
from support.small_models import onnx_cnn

import dl4py
from dl4py import nn, ops
from dl4py.data import ImagePreprocessor, NormalizerStandardize
from dl4py.train import Adam, StepSchedule, TrainingConfig

FILES = Path(__file__).with_name("files")
CLASS_NAMES = ["ant", "bée", "cat"]
UPDATER = Adam(StepSchedule(0.05, 0.5, 3))


@dataclass(frozen=True, kw_only=True)
class Damped(nn.Layer):
    strength: float

    def build(self, scope, x):
        return x.like(ops.tanh(x.value) * self.strength)


@dl4py.register_op("released_scaling", gradient=lambda x, dy, *, factor: dy * factor)
def scaling(x, *, factor: float):
    return x * factor


def load(path):
    return dl4py.load(path, custom_layers={"Damped": Damped})


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def images(_):
    layers = [
        nn.FixedNormalization(),
        nn.ConvolutionLayer(n_out=4, kernel_size=(3, 2), activation="identity", has_bias=False),
        nn.BatchNormalization(),
        Damped(strength=1.5),
        nn.GroupNormalization(groups=2),
        nn.GlobalPoolingLayer(),
        nn.OutputLayer(n_out=3),
    ]
    input_type = nn.InputType.convolutional(6, 5, 3, format="NHWC")
    net = nn.MultiLayerNetwork(layers, input_type=input_type, updater=UPDATER)
    net.preprocessor = ImagePreprocessor(
        height=6, width=5, format="NHWC", scale=0.5, mean=(1, 2, 3)
    )
    return net, floats(4, 6, 5, 3)


def sequences(_):
    layers = [
        nn.Masking(),
        nn.GRU(n_out=4, activation="tanh"),
        nn.LayerNormalization(),
        nn.LastTimeStep(nn.LSTM(n_out=3, activation="tanh")),
        nn.OutputLayer(n_out=3),
    ]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(2), updater=UPDATER)
    x = floats(4, 2, 5) * np.tri(4, 5, 1, "float32")[:, None]
    net.preprocessor = NormalizerStandardize().fit(x)
    return net.to_computation_graph(), x


def from_keras(folder):
    import keras

    ids = keras.Input((5,), dtype="int32")
    x = keras.layers.Embedding(7, 4, mask_zero=True)(ids)
    x = keras.layers.Bidirectional(keras.layers.GRU(2))(x)
    model = keras.Model(ids, keras.layers.Dense(3, "softmax")(keras.ops.sin(x) * 2))
    model.compile(keras.optimizers.SGD(0.1, momentum=0.9), "categorical_crossentropy")
    model.save(folder / "model.keras")
    return dl4py.load(folder / "model.keras"), np.arange(20).reshape(4, 5) % 7


def graph(_):
    sd = dl4py.SameDiff(seed=7)
    x, labels = sd.placeholder("x", (None, 3)), sd.placeholder("labels", (None, 3))
    w = sd.var("w", floats(3, 3))
    _, y = sd.while_loop([0, x], lambda i, _: i < 2, lambda i, y: (i + 1, sd.nn.tanh(y @ w)))
    logits = scaling(y, factor=2.5) + sd.var("b", floats(3))
    sd.set_outputs(sd.nn.softmax(logits, name="probs"))
    sd.loss.softmax_cross_entropy(labels, logits, name="loss")
    sd.training_config = TrainingConfig(updater=UPDATER, features=["x"], labels=["labels"])
    sd.set_learning_rate(0.2, "b")
    return sd, floats(4, 3)


def from_onnx(folder):
    tuned = (
        dl4py.TransferLearning(dl4py.load(onnx_cnn(folder / "cnn.onnx")))
        .fine_tune_configuration(updater=Adam(0.01))
        .add_layer("out", nn.OutputLayer(n_out=3), "logits")
        .set_outputs("out")
        .build()
    )
    return tuned, floats(4, 3, 10, 8)


MODELS = {
    "images.zip": images,
    "images.fb": images,
    "sequences.zip": sequences,
    "from_keras.zip": from_keras,
    "graph.fb": graph,
    "from_onnx.fb": from_onnx,
}


def behaviour(model, x, y):
    """The later scores depend on the updater's state, the counters and the schedule."""
    before = model.output(x)
    scores = model.fit([(x, y)] * 3, progress=False).scores
    return {"output": before, "scores": np.array(scores), "trained output": model.output(x)}


def preprocessed(model, x):
    if isinstance(model.preprocessor, ImagePreprocessor):
        return model.preprocessor(np.arange(90).reshape(6, 5, 3))
    return model.preprocessor(x) if model.preprocessor else x


def sequence_rows():
    """Two batches of two sequences, each of which truncated BPTT cuts in two."""
    return dl4py.DataSet(floats(4, 2, 5), np.arange(20).reshape(4, 5) % 3, feature_names=["a", "b"])


def finished(model):
    return model.fit(sequence_rows(), until_epoch=2, batch_size=2, progress=False).scores


def record_checkpoint(folder):
    """From between two pieces of the second batch, with the scores that an unbroken run gives."""
    layers = [nn.LSTM(n_in=2, n_out=3, dropout=nn.Dropout(keep=0.8)), nn.RnnOutputLayer(n_out=3)]
    net = nn.MultiLayerNetwork(layers, updater=UPDATER, tbptt_length=3, seed=1)
    net.add_listeners(At(3, lambda model: dl4py.save(model, folder / "checkpoint.zip")))
    np.save(folder / "checkpoint.npy", finished(net)[3:])


def record():
    (folder := FILES / version("dl4py")).mkdir(parents=True)  # a release's files never change
    for name, make in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch:
            model, x = make(Path(scratch))
        if name.endswith(".fb") and not isinstance(model, dl4py.SameDiff):
            model = model.to_samediff()
        model.class_names, y = CLASS_NAMES, np.eye(3, dtype="float32")[[0, 2, 1, 2]]
        model.fit([(x, y)] * 2, progress=False)
        with warnings.catch_warnings(action="ignore", category=dl4py.PortabilityWarning):
            dl4py.save(model, folder / name)
        expected = behaviour(model, x, y)
        np.savez(folder / f"{name}.npz", x=x, y=y, preprocessed=preprocessed(model, x), **expected)
    record_checkpoint(folder)


if __name__ == "__main__":
    record()
