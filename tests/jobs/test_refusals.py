"""What a model does not state is tried, and what cannot end well stops before training."""

import numpy as np
import pytest
from PIL import Image
from support.commands import command, figure
from support.small_models import onnx_cnn, onnx_model

import dl4py


@pytest.fixture(autouse=True)
def _with_images(tmp_path, monkeypatch):
    """Two shades, which only pixels in 0…255 tell apart behind the model's threshold."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for number in range(20):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(9, size=(10, 8, 3)) + 40 + number % 2 * 30
        Image.fromarray(pixels.astype("uint8")).save(folder / f"{number}.png")


def thresholded(shape):
    nodes = [("Conv", "x w b", "c"), ("Relu", "c", "y")]
    arrays = {"w": np.ones((2, 3, 1, 1)), "b": [-100.0, -150.0]}
    return onnx_model("source.onnx", nodes, {"x": ("float32", shape)}, ["y"], arrays)


def test_the_scaling_that_works_is_chosen_and_stored():
    source = thresholded([None, 3, None, None])
    printed = command("finetune", source, "photos", "--size", "6x4", "--epochs", 1, "-o", "m.onnx")
    assert "chose --pixels raw" in printed
    stored = dl4py.load("m.onnx").preprocessor
    assert (stored.height, stored.width, stored.scale) == (6, 4, 1)
    assert figure("Accuracy", command("evaluate", "m.onnx", "photos")) == 100
    assert "--pixels" in command("evaluate", source, "photos", status=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--size", "9x9"], "--size 9x9"),
        (["--size", "large"], "such as 224x224, found 'large'"),
        (["--sequence", "run"], "--sequence names a column of a table"),
        (["--regression"], "--regression needs numbers as labels"),
    ],
)
def test_a_flag_that_does_not_fit_is_refused(flags, message, tmp_path):
    printed = command("finetune", onnx_cnn("cnn.onnx"), "photos", *flags, "-o", "m.onnx", status=1)
    assert (message in printed, "epoch" in printed) == (True, False), printed
    assert not list(tmp_path.glob("m.onnx*"))


def test_an_unreadable_image_is_named_before_training(tmp_path):
    path = tmp_path / "photos" / "a" / "6.png"
    path.write_bytes(path.read_bytes()[:60])
    printed = command("finetune", onnx_cnn("cnn.onnx"), "photos", "-o", "m.onnx", status=1)
    assert ("6.png" in printed, "to train on" in printed) == (True, False)
