"""The README's first steps, and the examples that download a model or take long."""

import shlex
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support.digits import write_digit_folder
from support.scripts import ROOT, blocks, run_example, run_page

import dl4py

pytestmark = pytest.mark.whole_model
README = ROOT / "README.md"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def photos(tmp_path):
    digits = {"four": 4, "zero": 0}
    write_digit_folder(tmp_path / "photos", digits, slice(20))
    return write_digit_folder(tmp_path / "unseen", digits, slice(20, 30))


def runtime_accuracy(path, feeds, labels):
    [probabilities] = onnxruntime.InferenceSession(path).run(None, feeds)
    return np.mean(probabilities.argmax(axis=1) == labels)


def raw_images(paths):
    return {"raw_input": np.stack([Image.open(path).convert("RGB") for path in paths])}


def test_the_readmes_commands(photos):
    shutil.copy(photos / "zero" / "0.png", "new.jpg")
    install, *lines = blocks(README, "sh")[0].splitlines()
    assert install == "pip install ."
    _, predicted, _ = (
        subprocess.check_output([sys.executable, "-m", *shlex.split(line, True)], text=True)
        for line in lines
    )
    assert predicted.index("zero") < predicted.index("four")
    unseen = dl4py.data.ImageFolder(photos, dl4py.load("tuned.zip").preprocessor)
    assert runtime_accuracy("tuned.onnx", raw_images(unseen.paths), unseen.labels) >= 0.9


def test_the_readmes_python(photos):
    run_page(README)
    saved = dl4py.load("tuned.onnx")
    assert saved.class_names == ["four", "zero"]
    assert saved.evaluate(dl4py.data.ImageFolder(photos, saved.preprocessor)).accuracy >= 0.9


def test_photos():
    run = run_example("photos.py")
    feeds = raw_images(run.held_out.paths)
    assert runtime_accuracy(run.out / "model.onnx", feeds, run.held_out.labels) > 0.85


def test_text():
    run = run_example("text.py")
    assert run.word_pieces("embeddings") == ["em", "##bed", "##ding", "##s"]  # as BERT splits it
    assert runtime_accuracy(run.out / "model.onnx", run.encode(run.held_texts), run.held_y) > 0.85


def test_characters_beats_counting_pairs():
    run = run_example("characters.py")
    counts = np.full((len(run.alphabet),) * 2, 0.1)
    np.add.at(counts, (run.training.features, run.training.labels), 1)
    chances = counts / counts.sum(axis=1, keepdims=True)
    pair_bits = -np.log2(chances[run.held_out.features, run.held_out.labels]).mean()
    assert 1 < run.bits < pair_bits - 1
