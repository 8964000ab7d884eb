import numpy as np
import pytest
from support.digits import write_digit_folder
from support.runs import cnn, lstm, sequences
from support.small_models import onnx_cnn

import dl4py
from dl4py import DataSet, nn
from dl4py.data import ImageFolder, ImagePreprocessor
from dl4py.jobs import feature_cache

RNG, Y = np.random.default_rng(0), np.arange(23) % 3
IMAGES = RNG.normal(size=(23, 7, 5, 2)) + Y[:, None, None, None]


def stacked_lstms():
    transfer = dl4py.TransferLearning(lstm()).remove_output_layer()
    return transfer.add_layer(nn.LSTM(n_out=4)).add_layer(nn.RnnOutputLayer(n_out=2)).build()


def beside_a_raw_input():
    """The rest reads an input directly, and takes a shape from the base."""
    sd = dl4py.SameDiff()
    a, b = (sd.placeholder(name, (None, 4)) for name in "ab")
    first, second = (sd.var(name, RNG.normal(size=(4, 4)).astype("float32")) for name in "vw")
    base = sd.math.tanh(a @ first, name="base")
    sd.set_outputs(sd.math.tanh(sd.reshape(base @ second, sd.shape(base)) + b))
    return sd


def cases(folder):
    steps = sequences()
    return {
        "network": (cnn(), (IMAGES, Y), "0"),
        "whole network": (cnn(), (IMAGES, Y), "2"),
        "graph": (cnn().to_samediff(), (IMAGES, Y), "0"),
        "whole graph": (onnx_cnn(folder / "m.onnx", 1), (RNG.random((23, 3, 10, 8)), Y), "rows"),
        "masks": (stacked_lstms(), DataSet(steps.features, Y, steps.features_mask), "0"),
        "inputs": (beside_a_raw_input(), ({x: RNG.normal(size=(23, 4)) for x in "ab"}, Y), "base"),
    }


@pytest.mark.parametrize(
    "case", ["network", "whole network", "graph", "whole graph", "masks", "inputs"]
)
def test_the_cache_changes_no_result(case, tmp_path, monkeypatch, capsys):
    model, data, freeze = cases(tmp_path)[case]
    options = {"freeze": freeze, "epochs": 3, "batch_size": 5, "held_out": 0}
    cached = dl4py.finetune(model, data, **options)
    assert "The frozen base runs once" in capsys.readouterr().out
    monkeypatch.setattr(feature_cache, "MAX_BYTES", 0)
    plain = dl4py.finetune(model, data, **options)
    assert "The frozen base runs in each epoch" in capsys.readouterr().out
    for name, expected in plain._variables.items():
        np.testing.assert_allclose(
            cached._variables[name].cpu(), expected.cpu(), rtol=1e-4, atol=1e-5
        )


@pytest.mark.parametrize("flip", [False, True])
def test_images_are_read_once_unless_they_are_augmented(flip, tmp_path, monkeypatch):
    root = write_digit_folder(tmp_path / "digits", {"a": 0, "b": 1}, slice(10), side=16)
    folder = ImageFolder(root, ImagePreprocessor(height=10, width=8, scale=1 / 255), flip=flip)
    decoded, decode = [], ImageFolder._decode
    monkeypatch.setattr(ImageFolder, "_decode", lambda *x: decoded.append(x) or decode(*x))
    counts = []
    for epochs in 1, 3:
        decoded.clear()
        source = onnx_cnn(tmp_path / "m.onnx")
        dl4py.finetune(source, folder, freeze="rows", epochs=epochs, progress=False)
        counts.append(len(decoded))
    assert counts[1] - counts[0] == (2 * len(folder) if flip else 0)
    assert flip or counts[0] == len(folder) + 4  # two pairs show what can be cached


def test_without_frozen_weights_nothing_is_cached(tmp_path, capsys):
    """The file starts by scaling its input, which is not worth the memory."""
    dl4py.finetune(onnx_cnn(tmp_path / "m.onnx"), (RNG.random((23, 3, 10, 8)), Y), held_out=0)
    assert "frozen base" not in capsys.readouterr().out


def test_a_base_that_mixes_its_examples_is_not_cached(capsys):
    sd = dl4py.SameDiff()
    x = sd.placeholder("x", (None, 70))
    weights = sd.var("w", RNG.normal(size=(70, 4)).astype("float32"))
    sd.set_outputs(sd.math.tanh((x - sd.mean(x, axis=0)) @ weights, name="base"))
    dl4py.finetune(sd, (IMAGES.reshape(23, -1), Y), cut="base", freeze="base", held_out=0)
    assert "frozen base" not in capsys.readouterr().out
