"""The main job for Java, with default settings: a folder of photos to answers in DL4J."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.digits import write_digit_folder
from support.java_answers import from_zip

import dl4py

pytestmark = [pytest.mark.whole_model, pytest.mark.filterwarnings("error:.*NativeImageLoader")]

DIGITS = {"three": 3, "eight": 8, "nine": 9}


def tinted(folder, rows):
    """Larger than the model's input, and in a colour that a wrong channel order would change."""
    files = sorted(write_digit_folder(folder, DIGITS, rows, side=300).glob("*/*.png"))
    for file in files:
        ImageOps.colorize(Image.open(file), "navy", "orange").resize((400, 300)).save(file)
    return files


def test_a_tuned_resnet_gives_the_same_answers_in_dl4j(jvm, tmp_path):
    tinted(seen := tmp_path / "seen", slice(0, 171, 9))
    unseen, path = tinted(tmp_path / "unseen", slice(4, 171, 35)), tmp_path / "tuned.zip"
    tuned = dl4py.finetune("zoo:resnet18", seen, out=path, progress=False)
    found = np.concatenate(from_zip(jvm, path, "photo.jpg", unseen, sizes=(224, 224, 3)))
    np.testing.assert_allclose(found, dl4py.load(path).predict(unseen).probabilities, atol=1e-4)
    names = [tuned.class_names[index] for index in found.argmax(1)]
    assert np.mean([name == x.parent.name for name, x in zip(names, unseen, strict=True)]) >= 0.8
