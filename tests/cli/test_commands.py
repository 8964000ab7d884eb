import json
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest
from PIL import Image
from support.digits import write_digit_folder
from support.java_graphs import FIXTURES
from support.small_models import onnx_cnn, run_onnx
from typer.testing import CliRunner

import dl4py
from dl4py import nn
from dl4py.cli.app import app
from dl4py.jobs.head import find_cut

DIGITS = {"zero": 0, "[bold]one": 1, "två": 2}


def dl4py_command(*arguments, status=0):
    result = CliRunner().invoke(
        app, [str(argument) for argument in arguments], catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "new" / "folder"
    return folder, dl4py_command("demo", "--out", folder).stdout


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("digits")
    rows = {"train": slice(30), "unseen": slice(30, 50)}
    return [write_digit_folder(root / name, DIGITS, part, side=16) for name, part in rows.items()]


def small_cnn(*head):
    body = [
        nn.ConvolutionLayer(n_out=24, kernel_size=5, activation="identity"),
        nn.BatchNormalization(),
        nn.ActivationLayer(activation="relu", name="body"),
    ]
    return nn.MultiLayerNetwork(
        [*body, *head], input_type=nn.InputType.convolutional(10, 8, 3, format="NHWC")
    )


def test_the_demo_writes_a_model_and_a_chart(demo):
    folder, printed = demo
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", printed)[1]) > 95
    assert dl4py.load(folder / "model.zip").class_names == list("56789")
    images = np.random.default_rng(0).integers(256, size=(3, 8, 8, 1), dtype="uint8")
    [found] = run_onnx(folder / "model.onnx", {"raw_input": images})
    x = images.reshape(3, 1, 8, 8) / 255
    np.testing.assert_allclose(found, dl4py.load(folder / "model.zip").output(x), atol=1e-5)
    assert (folder / "training.png").read_bytes().startswith(b"\x89PNG")


def test_summary_shows_names_shapes_and_counts(demo):
    printed = dl4py_command("summary", demo[0] / "model.zip").stdout
    assert re.search(r"edges +FrozenLayer\(ConvolutionLayer\) +\[batch, 16, 8, 8\] +160", printed)
    assert "Parameters: 37,957 (37,797 trainable)" in printed


def test_finetune_stores_all_that_predict_needs(folders, tmp_path):
    head = nn.DenseLayer(n_out=64, activation="relu", name="features"), nn.OutputLayer(n_out=7)
    dl4py.save(small_cnn(*head), tmp_path / "source.zip")
    tuned = dl4py_command(
        "finetune", tmp_path / "source.zip", folders[0], "-o", tmp_path / "tuned.zip"
    )
    assert "72 images to train on, 18 held out\nNew head on 'features'" in tuned.stdout
    assert re.search(r"epoch 5/5  score .* accuracy", tuned.stderr)

    predicted = dl4py_command("predict", tmp_path / "tuned.zip", folders[1], "--json")
    results = json.loads(predicted.stdout)
    assert (len(results), predicted.stderr) == (60, "")
    assert np.mean([row["predictions"][0]["label"] in row["input"] for row in results]) >= 0.9
    probabilities = [entry["probability"] for entry in results[0]["predictions"]]
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1)


def test_cut_and_freeze_and_two_classes(demo, tmp_path):
    data = write_digit_folder(tmp_path / "data", {"a": 0, "b": 1}, slice(12))
    source, out = demo[0] / "model.zip", tmp_path / "tuned.zip"
    printed = dl4py_command(
        "finetune", source, data, "-o", out, "--cut", "2", "--freeze", "1"
    ).stdout
    assert "Accuracy: 100.0% of 6" in printed
    tuned = dl4py.load(out)
    assert list(tuned.layers) == ["edges", "1", "2", "head_pool", "head"]
    np.testing.assert_equal(tuned.param_table()["1_W"], dl4py.load(source).param_table()["1_W"])


POOL = nn.GlobalPoolingLayer(name="pool")


@pytest.mark.parametrize(
    ("head", "cut"),
    [
        ([], "body"),
        ([POOL], "pool"),
        ([POOL, nn.DenseLayer(n_out=3)], "pool"),
        ([POOL, nn.DenseLayer(n_out=3), nn.LossLayer(activation="softmax")], "pool"),
        ([nn.ConvolutionLayer(n_out=3, kernel_size=1), POOL, nn.LossLayer()], "body"),
    ],
)
def test_the_head_is_found(head, cut):
    assert find_cut(small_cnn(*head)) == cut


def test_a_model_that_does_not_classify_prints_its_output(tmp_path):
    net = nn.MultiLayerNetwork([nn.OutputLayer(n_in=3, n_out=2, activation="identity", loss="mse")])
    dl4py.save(net, tmp_path / "m.zip")
    np.save(tmp_path / "x.npy", np.eye(3))
    results = json.loads(
        dl4py_command("predict", tmp_path / "m.zip", tmp_path / "x.npy", "--json").stdout
    )
    np.testing.assert_allclose([row["output"] for row in results], net.output(np.eye(3)))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("summary absent.zip", "absent.zip: cannot read it: No such file"),
        ("summary zoo:resnet51", "Did you mean 'resnet50'"),
        ("summary {data}/zero/0.png", "expected a DL4J .zip"),
        ("summary {model} --device cuda:99", "not available"),
        ("predict {model} absent.jpg", "at absent.jpg, found nothing"),
        ("finetune {model} {data}/zero -o m.zip", "one subfolder of images for each"),
        ("finetune {model} {data} -o absent/m.zip", "absent is missing"),
        ("finetune {model} {data} -o m.pt", "ends in .zip"),
        ("finetune {model} {data} -o m.zip --cut feature", "Did you mean 'features'"),
    ],
)
def test_a_mistake_is_one_clear_line(command, message, demo, folders, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    arguments = command.format(model=demo[0] / "model.zip", data=folders[0]).split()
    [line] = dl4py_command(*arguments, status=1).stderr.splitlines()
    assert message in line
    with pytest.raises(dl4py.Dl4pyError):
        dl4py_command(*arguments, "--debug")


def test_help_does_not_wait_for_torch():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dl4py", "--help"],
        capture_output=True,
        text=True,
    )
    assert "finetune" in run.stdout
    assert "torch" not in run.stderr


def test_a_dl4j_normalizer_and_flat_input_get_images_as_dl4j_would_feed_them(tmp_path):
    flat = nn.InputType.convolutional_flat(5, 4, 3)
    layers = [nn.ConvolutionLayer(n_out=2, kernel_size=2), nn.OutputLayer(n_out=2)]
    net, rgb = (
        nn.MultiLayerNetwork(layers, input_type=flat),
        np.arange(60, dtype="uint8").reshape(5, 4, 3) * 4,
    )
    net.preprocessor = dl4py.data.ImagePreProcessingScaler(-1, 1)
    dl4py.save(net, tmp_path / "m.zip")
    Image.fromarray(rgb).save(tmp_path / "a.png")
    [result] = json.loads(
        dl4py_command("predict", tmp_path / "m.zip", tmp_path / "a.png", "--json").stdout
    )
    expected = net.output(rgb.transpose(2, 0, 1)[None, ::-1] / 127.5 - 1)
    assert result["predictions"][0]["probability"] == pytest.approx(expected.max())


def test_finetune_never_saves_a_model_worse_than_the_new_head_alone(demo, folders, tmp_path):
    options = "-o", tmp_path / "m.zip", "--epochs", 1, "--learning-rate", 5
    printed = dl4py_command("finetune", demo[0] / "model.zip", folders[0], *options).stdout
    assert "Keeping the new head alone" in printed
    assert "Accuracy: 100.0%" in printed


def test_a_graph_has_a_summary_and_predictions(tmp_path):
    assert "head_bias" in dl4py_command("summary", FIXTURES / "mlp.fb").stdout
    np.save(tmp_path / "x.npy", x := np.linspace(0, 1, 8).reshape(2, 4))
    printed = dl4py_command("predict", FIXTURES / "mlp.fb", tmp_path / "x.npy", "--json").stdout
    best = [row["predictions"][0]["probability"] for row in json.loads(printed)]
    np.testing.assert_allclose(best, dl4py.load(FIXTURES / "mlp.fb").output(x).max(axis=1))


@pytest.mark.parametrize("batch", [1, 2, None])
def test_finetune_takes_an_onnx_model_whose_batch_size_may_be_pinned(batch, folders, tmp_path):
    (train, unseen), tuned = folders, tmp_path / "tuned.fb"
    source = onnx_cnn(tmp_path / "cnn.onnx", batch)
    assert "Pass --pixels" in dl4py_command("predict", source, unseen, status=1).output
    printed = dl4py_command("predict", source, unseen / "zero", "--json", "--pixels", "unit").stdout
    assert len(json.loads(printed)) == 20
    refusal = dl4py_command("finetune", source, train, "-o", tmp_path / "tuned.zip", status=1)
    assert "must end in .fb" in refusal.output
    with warnings.catch_warnings(action="ignore", category=dl4py.PortabilityWarning):
        printed = dl4py_command("finetune", source, train, "-o", tuned, "--pixels", "unit").stdout
    assert "New head on 'rows'" in printed
    rows = json.loads(dl4py_command("predict", tuned, unseen / "två", "--json").stdout)
    assert np.mean([row["predictions"][0]["label"] == "två" for row in rows]) > 0.7
