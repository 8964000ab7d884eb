"""A file that dl4py wrote reopens as the same model, from raw input to the answer."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from scipy.special import expit

import dl4py
from dl4py import DataSet, data, nn
from dl4py.data.normalizers import Normalizer
from dl4py.pipeline import codec
from dl4py.pipeline.graph import Preprocessing
from dl4py.train import Adam, TrainingConfig

pytestmark = pytest.mark.filterwarnings("ignore::dl4py.PortabilityWarning")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal([100, -3, 0.1], [20, 1, 0.01], (12, 3)).astype("float32")
Y = X[:, :2] * 7 + 1000
STEPS = RANDOM.normal(5, [1, 2, 3], (12, 5, 3)).astype("float32")
STORED = Path(__file__).with_name("stored_preprocessors.json")
SUFFIXES = ".onnx", ".fb"


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def reopened(model, path, **options):
    dl4py.save(model, path, **options)
    return dl4py.load(path)


def preprocessors():
    """Each kind, with input for it."""
    rows, labels = np.array([[1.0, 20], [3, 60]]), np.array([[0.5], [4.5]])
    steps, image = np.stack([rows, rows * 2, rows + 1], 1), np.arange(36.0).reshape(1, 3, 3, 4)
    named = {"a": rows, "b": rows * 2}
    hybrid = data.MultiNormalizerHybrid(
        inputs={"a": data.NormalizerMinMaxScaler()}, all_outputs=data.NormalizerStandardize()
    )
    images = data.ImagePreprocessor(height=2, width=3, color="BGR", mean=(1, 2, 3), antialias=False)
    return [
        (images, image.transpose(0, 2, 3, 1).astype("uint8")),
        (data.NormalizerStandardize(fit_label=True, format="NWC").fit(steps, labels), steps),
        (data.NormalizerMinMaxScaler(-1, 2, fit_label=True).fit(rows, labels), rows),
        (data.ImagePreProcessingScaler(-1, 1, max_pixel_val=15), image),
        (data.VGG16ImagePreProcessor(), image),
        (data.MultiNormalizerStandardize(fit_label=True).fit(named, {"y": labels}), named),
        (data.MultiNormalizerMinMaxScaler(0, 2).fit(named), named),
        (hybrid.fit(named, {"y": labels}), named),
        (data.ImageMultiPreProcessingScaler(["b"], 0, 2), named),
    ]


def test_every_setting_of_every_preprocessor_is_stored():
    public = {x for x in vars(data).values() if isinstance(x, type) and dataclasses.is_dataclass(x)}
    kinds = {x for x in public if issubclass(x, Normalizer | data.ImagePreprocessor)}
    assert kinds == {cls for cls, _ in codec.STORED.values()}
    assert kinds == {type(x) for x, _ in preprocessors()}
    for cls, settings in codec.STORED.values():
        assert {*settings.split()} == {x.name for x in dataclasses.fields(cls)}


def test_what_files_hold_of_a_preprocessor_keeps_its_meaning():
    """The snapshot is not to be renewed: users' files have this form."""
    for (own, x), stored in zip(preprocessors(), json.loads(STORED.read_text()), strict=True):
        again = codec.read_preprocessor(stored)
        assert codec.write_preprocessor(again) == codec.write_preprocessor(own)
        np.testing.assert_equal(again(x), own(x))
        if getattr(own, "fit_label", False):
            np.testing.assert_equal(*(n.revert_labels({"y": [[1.0]]}) for n in (again, own)))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_logits_of_several_labels_get_no_softmax(tmp_path, suffix):
    sd = dl4py.SameDiff()
    x, y = sd.placeholder("x", (None, 3)), sd.placeholder("y", (None, 3))
    logits = (x @ sd.var("w", np.eye(3, dtype="float32"))).rename("logits")
    sd.set_loss_variables(sd.loss.sigmoid_cross_entropy(y, logits).name)
    sd.set_outputs("logits")
    sd.training_config = TrainingConfig(updater=Adam(), features=["x"], labels=["y"])
    sd.class_names, rows = ["a", "b", "c"], np.array([[2, 1, -1], [-1, -2, -3]], "float32")
    again = reopened(reopened(sd, tmp_path / "first.onnx"), tmp_path / f"m{suffix}")
    for model in sd, again, dl4py.TransferLearning(again).build():
        assert_close(model.predict(rows).probabilities, expit(rows))
        assert model.predict(rows).labels.tolist() == [["a", "b"], []]
    assert type(again.evaluate(rows, rows > 0)).__name__ == "EvaluationBinary"

    proto = onnx.load(tmp_path / "first.onnx")
    proto.graph.node[-1].output[0] = "inner"
    proto.graph.node.append(onnx.helper.make_node("Sigmoid", ["inner"], ["logits"]))
    onnx.save(proto, tmp_path / "edited.onnx")
    assert_close(dl4py.load(tmp_path / "edited.onnx").predict(rows).probabilities, expit(rows))


def regression():
    layers = [
        nn.DenseLayer(n_in=3, n_out=2, name="hidden"),
        nn.OutputLayer(n_out=2, activation="identity", loss="mse", name="out"),
    ]
    return nn.MultiLayerNetwork(layers, seed=1)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_named_quantities_are_no_classes(tmp_path, suffix):
    net = regression()
    net.class_names = ["height", "weight"]
    found = reopened(net, tmp_path / f"m{suffix}").predict(X)
    assert found.probabilities is None
    assert_close(found.values, net.output(X))


def test_an_optimiser_makes_no_classifier_of_a_regression(tmp_path):
    net, options = regression(), onnxruntime.SessionOptions()
    net.class_names = ["height", "weight"]
    net.preprocessor = data.NormalizerStandardize(fit_label=True).fit(X, Y)
    dl4py.save(net, tmp_path / "m.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(tmp_path / "m.onnx", options)
    found = dl4py.load(tmp_path / "optimised.onnx").predict(X)
    assert found.labels is None
    assert_close(found.values, net.predict(X).values)


def test_a_float64_model_takes_float32_rows(tmp_path):
    net = nn.MultiLayerNetwork([nn.OutputLayer(n_in=3, n_out=2)], dtype="float64")
    net.preprocessor = data.NormalizerStandardize().fit(X)
    dl4py.convert(net, tmp_path / "m.fb", strict=True)
    dl4py.convert(net, tmp_path / "m.onnx", strict=True)
    [found] = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"raw_input": X})
    assert_close(found, net.predict(X).values)


def test_a_column_that_float32_cannot_resolve_is_refused(tmp_path):
    net, rows = regression(), X + np.array([0, 1.8e9, 0])
    net.preprocessor = data.NormalizerStandardize().fit(rows)
    with pytest.raises(dl4py.UnsupportedError, match=r"feature 1 varies by .* lie 128 apart"):
        dl4py.save(net, tmp_path / "m.onnx")
    with pytest.raises(dl4py.UnsupportedError, match="Java must preprocess by itself"):
        dl4py.save(net, tmp_path / "m.fb", strict=True)
    assert_close(reopened(net, tmp_path / "m.fb").predict(rows).values, net.predict(rows).values)


@pytest.mark.parametrize("stage", ["features", "labels"])
def test_convert_runs_the_nodes_that_java_runs(tmp_path, monkeypatch, stage):
    net, right = regression(), getattr(Preprocessing, stage)
    net.preprocessor = data.NormalizerStandardize(fit_label=True).fit(X, Y)
    assert dl4py.convert(net, tmp_path / "m.fb").differences["out"] < 1e-4
    monkeypatch.setattr(Preprocessing, stage, lambda *args, **named: right(*args, **named) + 1)
    with pytest.raises(dl4py.ValidationError, match="'out' differs"):
        dl4py.convert(net, tmp_path / "m.fb")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_hidden_output_is_never_taken_for_labels(tmp_path, suffix):
    net, path = regression(), tmp_path / f"m{suffix}"
    net.preprocessor = data.NormalizerStandardize(fit_label=True).fit(X, Y)
    hidden = net.feed_forward(net.preprocessor(X))["hidden"]
    both = reopened(net, path, outputs=["hidden", "out"])
    for model in both, reopened(both, path):
        assert model.outputs == ["hidden", "out"]
        assert_close(model.predict(X).values, net.predict(X).values)
    assert_close(reopened(net, path, outputs=["hidden"]).predict(X).values, hidden)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_declared_mask_stays_one(tmp_path, suffix):
    sd = dl4py.SameDiff()
    x, mask = sd.placeholder("x", (None, 5, 3)), sd.placeholder("mask", (None, 5))
    (x + sd.expand_dims(mask, axis=2)).rename("y")
    sd.training_config = TrainingConfig(updater=Adam(), features=["x"], features_masks=["mask"])
    sd.preprocessor = data.NormalizerStandardize(format="NWC").fit(STEPS)
    real = np.tri(12, 5, 1, "float32")
    standardised = (STEPS - STEPS.mean((0, 1))) / STEPS.std((0, 1))
    for _ in range(2):
        sd = reopened(sd, tmp_path / f"m{suffix}")
        found = sd.predict(DataSet(STEPS, {}, real)).values
        assert_close(found, (standardised + 1) * real[..., None])


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("format", ["NCW", "NWC"])
def test_a_head_for_each_step_is_found_again(tmp_path, suffix, format):
    layers = [nn.SimpleRnn(n_out=4), nn.RnnOutputLayer(n_out=5)]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(3, format=format), seed=1)
    rows = [[n, *step, "ab"[int(step[0] > 5)]] for n, steps in enumerate(STEPS) for step in steps]
    (csv := tmp_path / "t.csv").write_text(
        "\n".join(",".join(map(str, row)) for row in [["id", "x", "y", "z", "kind"], *rows])
    )
    options = {"label": "kind", "sequence": "id"}
    again = reopened(net, tmp_path / f"m{suffix}")
    assert (
        again.predict(csv, **options).labels.tolist() == net.predict(csv, **options).labels.tolist()
    )
    tuned = dl4py.finetune(again, csv, **options, epochs=1, held_out=0, progress=False)
    assert {"0_RW", "1_W"} & tuned.param_table().keys() == {"0_RW"}
    found = tuned.predict(csv, **options).labels
    assert np.mean(found == np.where(STEPS[..., 0] > 5, "b", "a")) > 0.7


def walks(path, lengths):
    rows = [
        f"{n},{','.join(map(str, step))},{'ab'[n % 2]}"
        for n, length in enumerate(lengths)
        for step in STEPS[n, :length]
    ]
    path.write_text("\n".join(["id,x,y,z,kind", *rows]))
    return path


def recurrent(format="NCW"):
    layers = [nn.LastTimeStep(nn.LSTM(n_out=4)), nn.OutputLayer(n_out=2)]
    return nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(3, format=format), seed=1)


class Keeping(dl4py.evaluation.Evaluation):
    def eval(self, labels, predictions, *args, **options):
        self.seen = [*getattr(self, "seen", []), *predictions]
        return super().eval(labels, predictions, *args, **options)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_graph_is_not_evaluated_on_the_padding(tmp_path, suffix):
    csv, net = walks(tmp_path / "t.csv", [2, 5, 5, 1, 2, 4]), recurrent()
    table = data.read_csv_sequences(csv, "kind", sequence="id")
    net.preprocessor = data.NormalizerStandardize().fit(table)
    again, expected = reopened(net, tmp_path / f"m{suffix}"), net.output(table)
    assert_close(again.evaluate(table, evaluations=Keeping()).seen, expected)
    if suffix == ".onnx":
        assert_close(again.output(table), expected)
    else:
        with pytest.raises(dl4py.DataError, match="predict and evaluate run a table"):
            again.output(table)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_graph_that_declares_a_mask_takes_a_file_of_sequences(tmp_path, suffix):
    sd, lengths = dl4py.SameDiff(), [2, 5, 2]
    x, mask = sd.placeholder("x", (None, 3, None)), sd.placeholder("mask", (None, None))
    sd.sum(x * sd.expand_dims(mask, 1), 2).rename("y")
    sd.training_config = TrainingConfig(updater=Adam(), features=["x"], features_masks=["mask"])
    found = reopened(sd, tmp_path / f"m{suffix}").predict(
        walks(tmp_path / "t.csv", lengths), sequence="id", label="kind"
    )
    assert_close(found.values, [STEPS[n, :length].sum(0) for n, length in enumerate(lengths)])


@pytest.mark.parametrize("as_graph", [False, True])
@pytest.mark.parametrize(("own", "other"), [("NWC", "NCW"), ("NCW", "NWC")])
def test_the_other_layout_is_refused_where_it_has_the_same_shape(tmp_path, as_graph, own, other):
    csv, net = walks(tmp_path / "t.csv", [3, 3]), recurrent(own)
    model = net.to_samediff() if as_graph else net
    wrong, right = (
        data.read_csv_sequences(csv, "kind", sequence="id", format=x) for x in (other, own)
    )
    for use in model.evaluate, model.predict, model.output:
        with pytest.raises(dl4py.DataError, match=f"Read it with format='{own}'"):
            use(wrong)
    assert_close(model.predict(right).values, net.output(right.features))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_graph_that_declares_a_mask_is_fine_tuned_on_a_file(tmp_path, suffix):
    sd = dl4py.SameDiff()
    x, mask = sd.placeholder("x", (None, 3, None)), sd.placeholder("mask", (None, None))
    total = sd.sum(x * sd.expand_dims(mask, 1), 2)
    sd.nn.softmax(total @ sd.var("w", np.ones((3, 4), "float32")), name="p")
    sd.training_config = TrainingConfig(updater=Adam(), features=["x"], features_masks=["mask"])
    csv, out = walks(tmp_path / "t.csv", [1, 5] * 6), tmp_path / f"m{suffix}"  # a is short
    options = {"epochs": 1, "held_out": 0, "progress": False}
    dl4py.finetune(reopened(sd, out), csv, label="kind", sequence="id", out=out, **options)
    assert dl4py.load(out).predict(csv, sequence="id").labels.tolist() == ["a", "b"] * 6
