"""The trained ResNets, which come from Hugging Face."""

import json
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_image
from support.digits import write_digit_folder

import dl4py

pytestmark = pytest.mark.whole_model


def dl4py_command(*arguments):
    return subprocess.check_output([sys.executable, "-m", "dl4py", *arguments], text=True)


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_preprocessing_and_probabilities_are_timms(name):
    theirs, ours = (
        timm.create_model(f"{name}.a1_in1k", pretrained=True).eval(),
        dl4py.load(f"zoo:{name}"),
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    wide = Image.fromarray(load_sample_image("flower.jpg"))
    pictures = [wide, wide.crop((100, 0, 333, 427))]
    batch = torch.stack([transform(picture) for picture in pictures])
    np.testing.assert_allclose(ours.preprocessor(pictures), batch, atol=1e-5)
    with torch.no_grad():
        np.testing.assert_allclose(
            ours.output(batch.numpy()), theirs(batch).softmax(1), rtol=1e-3, atol=1e-8
        )


def test_the_golden_retriever(corpus):
    printed = dl4py_command(
        "predict", "zoo:resnet50", corpus / "images" / "goldenretriever.jpg", "--json"
    )
    best = json.loads(printed)[0]["predictions"][0]
    assert best == {"label": "golden retriever", "probability": pytest.approx(0.9985, abs=1e-4)}


def test_the_defaults_learn_from_forty_pictures_a_class(tmp_path):
    digits = {"three": 3, "eight": 8, "nine": 9}  # the three that are most alike
    seen = write_digit_folder(tmp_path / "seen", digits, slice(40))
    unseen = write_digit_folder(tmp_path / "unseen", digits, slice(40, 140))
    tuned, right = tmp_path / "tuned.zip", []
    for seed in "012":  # after 18 steps, 1% more of the rate can move one run by six points
        dl4py_command("finetune", "zoo:resnet18", seen, "-o", tuned, "--epochs=3", "--seed", seed)
        results = json.loads(dl4py_command("predict", tuned, unseen, "--json"))
        right += [f"/{row['predictions'][0]['label']}/" in row["input"] for row in results]
    assert np.mean(right) >= 0.9
