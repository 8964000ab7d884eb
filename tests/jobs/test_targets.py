"""Regression and multi-label tables, from the raw file to ONNX Runtime."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics
from support.commands import command, figure
from support.small_models import onnx_cnn, run_onnx

import dl4py
from dl4py import DataError, nn
from dl4py.data import NormalizerMinMaxScaler, NormalizerStandardize
from dl4py.listeners import CheckpointListener

Z = np.random.default_rng(0).normal(size=(90, 3))
X = Z * [2000, 0.001, 1] + [50_000, 0.003, 0]
TABLE = pd.DataFrame(X, columns=["area", "dose", "tilt"]).assign(
    price=200_000 + 30_000 * (Z[:, 0] - Z[:, 1]),
    depth=0.02 * Z[:, 2] - 3,
    large=Z[:, 0] > 0,
    strong=(Z[:, 1] > 0.3).astype(int),
)
OTHERS = ["price", "depth", "large", "strong"]


def source(preprocessor=None):
    layers = [nn.DenseLayer(n_in=3, n_out=24, activation="relu"), nn.OutputLayer(n_out=5)]
    net = nn.MultiLayerNetwork(layers, seed=1)
    net.preprocessor = preprocessor
    return net


def finetune(*arguments, **options):
    return dl4py.finetune(*arguments, **{"epochs": 1, "progress": False} | options)


def labelled(*labels):
    others = [name for name in OTHERS if name not in labels]
    return [*(f"--label={x}" for x in labels), *(f"--ignore={x}" for x in others)]


@pytest.fixture(autouse=True)
def _with_the_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)


@pytest.mark.parametrize(
    ("preprocessor", "labels", "out"),
    [
        (None, ["price"], "m.onnx"),
        (NormalizerStandardize(fit_label=True).fit(X, Z), ["price", "depth"], "m.zip"),
        (NormalizerMinMaxScaler(-1, 2).fit(X), ["depth", "price"], "m.fb"),
    ],
)
def test_quantities_come_out_in_their_own_units(preprocessor, labels, out):
    dl4py.save(source(preprocessor), "source.zip")
    flags = "--regression", "--epochs", 2, "-o", out
    printed = command("finetune", "source.zip", "t.csv", *labelled(*labels), *flags)
    assert ("standardised columns" in printed) == (preprocessor is None)
    command("convert", out, "deployed.onnx")
    [found] = run_onnx("deployed.onnx", {"raw_input": X.astype("float32")})
    assert min(metrics.r2_score(TABLE[labels], found, multioutput="raw_values")) > 0.95
    error = metrics.mean_absolute_error(TABLE[labels], found)
    evaluated = command("evaluate", out, "t.csv", *labelled(*labels[::-1]), "--report", "r.html")
    assert figure("MAE", evaluated) == pytest.approx(error, rel=1e-2)
    assert error / 3 < figure("MAE", printed) < error * 3
    np.testing.assert_allclose(dl4py.load(out).predict("t.csv").values, found, rtol=1e-4)


def test_labels_too_small_for_a_normaliser_keep_their_units():
    tuned = finetune(source(), (Z, Z[:, 0] * 1e-9), regression=True)
    assert metrics.r2_score(Z[:, 0] * 1e-9, tuned.predict(Z).values) > 0.95


def test_a_table_that_the_caller_has_scaled_keeps_its_units():
    table = dl4py.data.read_csv("t.csv", "price", regression=True, ignore=OTHERS)
    net = source(NormalizerStandardize(fit_label=True).fit(table))
    tuned = finetune(net, net.preprocessor(table), regression=True)
    assert metrics.r2_score(TABLE["price"], tuned.predict(X).values) > 0.95


def test_a_sources_label_scaling_does_not_touch_classes():
    net = source(NormalizerStandardize(fit_label=True).fit(X, Z))
    tuned = finetune(net, (X, TABLE["large"]))
    assert (tuned.class_names, tuned.preprocessor.fit_label) == (["false", "true"], False)
    assert net.preprocessor.fit_label
    dl4py.save(tuned, "m.zip")
    np.savez("t.npz", x=X, y=TABLE["large"])
    table, arrays = ["t.csv", *labelled("large")], ["t.npz"]
    assert command("evaluate", "m.zip", *table) == command("evaluate", "m.zip", *arrays)


def test_several_labels_may_hold_at_once():
    labels = ["large", "strong"]
    frame = TABLE.drop(columns=["price", "depth"])
    tuned = finetune(source(), frame, label=labels, out="m.onnx")
    [found] = run_onnx("m.onnx", {"raw_input": X.astype("float32")})
    truth = TABLE[labels].to_numpy(bool)
    assert (tuned.class_names, (found.sum(1) > 1.5).any()) == (labels, True)
    assert (expected := metrics.accuracy_score(truth, found > 0.5)) > 0.85
    printed = command("evaluate", "m.onnx", "t.csv", *labelled("strong", "large"))
    assert figure("All labels right", printed) == pytest.approx(100 * expected, abs=0.1)
    refusal = command("evaluate", "m.onnx", "t.csv", *labelled("strong", "depth"), status=1)
    assert "no column 'large'" in refusal


def test_images_may_be_labelled_by_a_quantity(tmp_path):
    rng, shades = np.random.default_rng(0), np.repeat([40, 90, 140, 190], 6)
    images = (shades[:, None, None, None] + rng.integers(9, size=(24, 10, 8, 3))).astype("uint8")
    for number, (shade, image) in enumerate(zip(shades, images, strict=True)):
        (folder := tmp_path / "ages" / f"{shade}.5").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    model = onnx_cnn(tmp_path / "cnn.onnx")
    command("finetune", model, "ages", "--regression", "--pixels", "unit", "-o", "m.onnx")
    [found] = run_onnx("m.onnx", {"raw_x": images})
    assert (error := metrics.mean_absolute_error(shades + 0.5, found)) < 5
    assert figure("MAE", command("evaluate", "m.onnx", "ages")) == pytest.approx(error, rel=1e-2)
    tuned = finetune(model, (images, both := np.c_[shades, -shades]), regression=True)
    assert metrics.r2_score(both, tuned.predict(list(images)).values) > 0.95


@pytest.mark.parametrize(
    "labels",
    [np.arange(90) * 3 + 25, np.arange(90) % 30 + 18, Z[:, 0], Z[:, :2].round()],
    ids=["distinct", "ages", "fractions", "columns"],
)
def test_a_quantity_does_not_become_classes(labels):
    with pytest.raises(DataError, match="regression=True"):
        finetune(source(), (Z, labels))


def test_many_numbered_classes_stay_classes():
    assert len(finetune(source(), (Z, np.arange(90) % 30)).class_names) == 30
    dl4py.save(source(), "source.zip")
    TABLE.assign(price=np.arange(90) % 30 * 7).to_csv("t.csv", index=False)
    start = "finetune", "source.zip", "t.csv", *labelled("price"), "--epochs", 1, "-o", "m.zip"
    assert "Pass --regression if they are, or --no-regression" in command(*start, status=1)
    assert "30 classes" in command(*start, "--no-regression")


def test_a_model_that_scales_its_own_columns_gets_them_as_they_are():
    net = source()
    weights = net.param_table()["0_W"] / X.std(0)[:, None]
    net.set_param("0_W", weights)
    net.set_param("0_b", -X.mean(0) @ weights)
    assert finetune(net, (X, TABLE["large"])).preprocessor is None


def test_an_archives_class_numbers_are_found_by_name():
    np.savez("t.npz", x=Z, y=np.where(TABLE["large"], 7, 3))
    finetune(source(), "t.npz", out="m.zip")
    assert figure("Accuracy", command("evaluate", "m.zip", "t.npz")) > 90


def test_several_raw_inputs_are_standardised():
    graph = nn.GraphBuilder(seed=1)
    for name, size in ("a", 2), ("b", 1):
        graph.add_input(name, nn.InputType.feed_forward(size))
    graph.add_layer("hidden", nn.DenseLayer(n_out=16, activation="tanh"), "a", "b")
    net = graph.add_layer("out", nn.OutputLayer(n_out=3), "hidden").set_outputs("out").build()
    z = np.random.default_rng(0).normal(size=(80, 3))
    x, y = {"a": z[:, :2] * [1, 40] + [0, 900], "b": z[:, 2:]}, np.where(z[:, 0] > 0, "up", "down")
    tuned = finetune(net, (x, y), out="m.onnx", held_out=0)
    assert [*tuned.preprocessor.inputs] == ["a"]
    assert np.mean(dl4py.load("m.onnx").predict(x).labels == y) > 0.9


@pytest.mark.parametrize("as_graph", [False, True])
def test_checkpoints_give_the_labels_units_and_resume_exactly(as_graph, monkeypatch):
    layers = [nn.SimpleRnn(n_out=8), nn.RnnOutputLayer(n_out=2)]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(1), seed=1)
    net = net.to_samediff() if as_graph else net
    x = np.random.default_rng(0).normal(size=120) / 2
    frame = pd.DataFrame({"id": np.arange(120) // 4, "x": x, "load": 500 + 40 * x})
    options = {"label": "load", "sequence": "id", "regression": True, "epochs": 3, "out": "m.fb"}
    options["learning_rate"] = 0.002
    unbroken, save = finetune(net, frame, **options), CheckpointListener.on_epoch_end

    def save_and_stop(self, model, history):
        save(self, model, history)
        if model.epoch_count == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointListener, "on_epoch_end", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            finetune(net, frame, **options)
    folder = Path("m.fb.checkpoints")
    files = [*folder.glob("best.*"), *folder.glob("checkpoint_*")]
    assert len(files) == 2
    for file in files:
        found = dl4py.load(file).predict(frame, sequence="id").values
        assert np.abs(found.ravel() - frame.load).mean() < 8
    resumed = finetune(net, frame, **options, resume=True)
    np.testing.assert_equal(resumed.param_table(), unbroken.param_table())
    assert not folder.exists()


def test_evaluate_is_one_python_call_too():
    options = {"label": ["price", "depth"], "regression": True}
    ignore = [name for name in OTHERS if name not in options["label"]]
    tuned = finetune(source(), "t.csv", **options, ignore=ignore)
    expected = np.abs(tuned.predict(TABLE).values - TABLE[options["label"]]).mean()
    found = dl4py.evaluate(tuned, "t.csv", label=["depth", "price"])
    np.testing.assert_allclose([*map(found.mean_absolute_error, range(2))], expected, rtol=1e-3)
    with pytest.raises(DataError, match=r"gives \['price', 'depth'\]. Name each .* label="):
        dl4py.evaluate(tuned, "t.csv", label="depth")
    tuned.class_names = None
    dl4py.evaluate(tuned, "t.csv", **options, report="r.html", precision="bfloat16")
    assert "depth" in Path("r.html").read_text()
    assert (tuned.class_names, tuned.precision) == (None, "float32")
