"""The README's commands, with their defaults: from a folder of scans to ONNX Runtime."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support.digits import write_digit_folder

import dl4py

pytestmark = pytest.mark.whole_model

DIGITS = {"three": 3, "eight": 8, "nine": 9}  # the three that are most alike


def command(*arguments):
    return subprocess.check_output([sys.executable, "-m", "dl4py", *arguments], text=True)


def test_a_tuned_resnet_knows_new_scans_in_onnx_runtime(tmp_path):
    # The scans are sorted by writer, so each folder takes every ninth.
    seen = write_digit_folder(tmp_path / "seen", DIGITS, slice(0, 171, 9))
    unseen = write_digit_folder(tmp_path / "unseen", DIGITS, slice(4, 171, 9))
    tuned, deployed = tmp_path / "tuned.zip", tmp_path / "tuned.onnx"
    command("finetune", "zoo:resnet18", seen, "-o", tuned)
    command("convert", tuned, deployed)
    rows = json.loads(command("predict", tuned, unseen, "--json"))
    stems = [dl4py.load(model).param_table()["conv1_W"] for model in ("zoo:resnet18", tuned)]
    stems[1] = stems[1][:, ::-1]  # a .zip takes BGR, as Java's loader gives it
    assert 0 < np.linalg.norm(stems[1] - stems[0]) < np.linalg.norm(stems[0]) / 2

    session = onnxruntime.InferenceSession(deployed)
    names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
    images = np.stack([Image.open(row["input"]).convert("RGB") for row in rows])
    [found] = session.run(None, {"raw_input": images})

    assert (len(rows), sorted(names)) == (57, sorted(DIGITS))
    right = [f"/{names[n]}/" in row["input"] for n, row in zip(found.argmax(1), rows, strict=True)]
    assert np.mean(right) >= 0.8
    predicted = [{x["label"]: x["probability"] for x in row["predictions"]} for row in rows]
    np.testing.assert_allclose(found, [[x[name] for name in names] for x in predicted], atol=1e-4)
