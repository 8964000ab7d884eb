import numpy as np
import pytest
from sklearn import metrics
from support import commands
from support.digits import write_digit_folder
from support.small_models import onnx_model
from typer.testing import CliRunner

import dl4py
from dl4py import nn
from dl4py.cli.app import app
from dl4py.data import ImagePreprocessor

X = np.random.default_rng(3).normal(size=(21, 4)).astype("float32")


def evaluate(net, file, *arguments):
    dl4py.save(net, file)
    return CliRunner().invoke(
        app, ["evaluate", *map(str, (file, *arguments))], catch_exceptions=False
    )


def dense(**head):
    return nn.MultiLayerNetwork(
        [nn.OutputLayer(**head)], input_type=nn.InputType.feed_forward(4), seed=1
    )


def table(folder, labels):
    rows = (f"{','.join(map(str, row))},{label}" for row, label in zip(X, labels, strict=True))
    (folder / "t.csv").write_text("\n".join(["a,b,c,d,truth", *rows]))
    return folder / "t.csv"


@pytest.mark.parametrize("file", ["m.zip", "m.onnx"])
def test_classes_are_matched_by_name(file, tmp_path):
    net, classes = dense(n_out=3), np.arange(21) % 2
    net.class_names = ["rose", "[bold]iris", "absent"]
    data = table(tmp_path, np.take(net.class_names, classes))
    printed = evaluate(net, tmp_path / file, data, "--label", "truth").stdout
    assert (
        f"Accuracy: {metrics.accuracy_score(classes, net.output(X).argmax(1)):.1%} of 21" in printed
    )
    assert "[bold]iris" in printed


def test_a_single_number_is_a_quantity(tmp_path):
    net, counts = dense(n_out=1, activation="identity", loss="mse"), np.arange(21)
    printed = evaluate(net, tmp_path / "m.zip", table(tmp_path, counts), "--label", "truth").stdout
    assert f"MAE: {metrics.mean_absolute_error(counts, net.output(X)):.4f}" in printed


@pytest.mark.sweep
def test_a_report_on_a_folder_shows_the_wrong_pictures(tmp_path):
    net = nn.MultiLayerNetwork(
        [nn.OutputLayer(n_out=3)], input_type=nn.InputType.convolutional(8, 8, 1), seed=1
    )
    net.class_names = ["c", "a", "b"]
    net.preprocessor = ImagePreprocessor(height=8, width=8, color="L", format="NCHW", scale=1 / 255)
    write_digit_folder(tmp_path / "photos", {"a": 0, "b": 1, "c": 2}, slice(5))
    result = evaluate(net, tmp_path / "m.zip", tmp_path / "photos", "--report", tmp_path / "r.html")
    paths = sorted((tmp_path / "photos").glob("*/*"))
    said = np.take(net.class_names, net.output(net.preprocessor(paths)).argmax(1))
    wrong = [path for path, name in zip(paths, said, strict=True) if path.parent.name != name]
    page = (tmp_path / "r.html").read_text("utf-8")
    assert f"Accuracy: {1 - len(wrong) / 15:.1%} of 15" in result.stdout
    assert page.count('alt="The example"') == len(wrong) > 0
    assert all(path.name in page for path in wrong)


def test_a_report_that_cannot_be_written_is_refused_first(tmp_path):
    result = evaluate(dense(n_out=3), tmp_path / "m.zip", "absent.csv", "--report", tmp_path)
    assert (result.exit_code, result.stderr) == (
        1,
        f"error: cannot save {tmp_path}: it is a folder\n",
    )


@pytest.mark.parametrize("file", ["m.zip", "m.fb", "m.onnx"])
def test_one_output_is_evaluated_on_its_labels_alone(file, tmp_path):
    net = (
        nn.GraphBuilder(seed=1)
        .add_input("in", nn.InputType.feed_forward(4))
        .add_layer("kind", nn.OutputLayer(n_out=3), "in")
        .add_layer("hidden", nn.DenseLayer(n_out=2), "in")
        .add_layer("size", nn.OutputLayer(n_out=1, activation="identity", loss="mse"), "hidden")
        .set_outputs("kind", "size")
        .build()
    )
    labels, (kinds, sizes) = np.arange(21) % 3, net.output(X)
    arguments = net, tmp_path / file, table(tmp_path, labels), "--label", "truth"
    accuracy = metrics.accuracy_score(labels, kinds.argmax(1))
    assert f"Accuracy: {accuracy:.1%}" in evaluate(*arguments, "--output", "kind").stdout
    error = metrics.mean_absolute_error(labels, sizes)
    assert f"MAE: {error:.4f}" in evaluate(*arguments, "--output", "size").stdout
    assert "Say which with --output" in evaluate(*arguments).stderr
    assert "Did you mean 'size'" in evaluate(*arguments, "--output", "sizes").stderr


def test_an_imported_segmenter_gets_its_iou(tmp_path):
    nodes, inputs = [("Identity", "x", "y")], {"x": ("float32", [None, 3, None, None])}
    model = onnx_model(tmp_path / "m.onnx", nodes, inputs, ["y"], {})
    rng = np.random.default_rng(0)
    logits, classes = rng.normal(size=(5, 3, 4, 6)), rng.integers(3, size=(5, 4, 6))
    np.savez(tmp_path / "data.npz", x=logits, y=classes)
    expected = metrics.jaccard_score(classes.ravel(), logits.argmax(1).ravel(), average="macro")
    printed = commands.command("evaluate", model, tmp_path / "data.npz")
    assert f"Mean IoU: {expected:.4f}" in printed
