"""model.predict, against scikit-learn, SciPy, Pillow and ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import expit, softmax
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support.onnx_text import loaded
from support.small_models import onnx_cnn, run_onnx
from typer.testing import CliRunner

import dl4py
from dl4py import DataError, DataSet, UnsupportedError, nn
from dl4py.cli.app import app
from dl4py.data import (
    ImageFolder,
    ImagePreProcessingScaler,
    ImagePreprocessor,
    MultiNormalizerStandardize,
    NormalizerMinMaxScaler,
    NormalizerStandardize,
    read_csv,
    read_csv_sequences,
)

WINE = load_wine(as_frame=True)
FRAME, KINDS = WINE.data.iloc[:, :4], np.array(["barolo", "grignolino", "nebbiolo"])[WINE.target]
PIXELS = np.random.default_rng(0).integers(256, size=(19, 9, 7, 3), dtype="uint8")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def command(*arguments):
    result = CliRunner().invoke(app, ["predict", *arguments])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def linear(reference, normalizer, **layer):
    """A network with the weights of a linear model from scikit-learn."""
    weights = np.atleast_2d(reference.coef_).T
    net = nn.MultiLayerNetwork([nn.OutputLayer(n_in=4, n_out=weights.shape[1], **layer)])
    net.set_param("0_W", weights)
    net.set_param("0_b", np.reshape(reference.intercept_, net.param_table()["0_b"].shape))
    net.preprocessor = normalizer
    return net


@pytest.fixture(scope="module")
def wine():
    reference = make_pipeline(StandardScaler(), LogisticRegression()).fit(FRAME, KINDS)
    net = linear(reference[-1], NormalizerStandardize().fit(FRAME))
    net.class_names = reference.classes_
    return net, reference


def as_csv(frame, name="t.csv"):
    frame.to_csv(name, index=False)
    return name


TABLES = {
    "frame": lambda net: FRAME.assign(kind=KINDS).iloc[:, ::-1],
    "csv": lambda net: as_csv(FRAME.assign(kind=KINDS).iloc[:, ::-1]),
    "two files": lambda net: [as_csv(FRAME[:50], "a.csv"), Path(as_csv(FRAME[50:], "b.csv"))],
    "table": lambda net: read_csv(as_csv(FRAME.iloc[:, ::-1])),
    "scaled table": lambda net: net.preprocessor(read_csv(as_csv(FRAME))),
    "array": lambda net: FRAME.to_numpy(),
    "lists": lambda net: FRAME.to_numpy().tolist(),
    "tensor": lambda net: torch.tensor(FRAME.to_numpy()),
    "dict": lambda net: {"input": FRAME},
    "npy": lambda net: np.save("x.npy", FRAME) or "x.npy",
    "npz": lambda net: np.savez("x.npz", x=FRAME, y=KINDS) or "x.npz",
    "stream": lambda net: (DataSet(FRAME[at : at + 100], {}) for at in (0, 100)),
}


@pytest.mark.parametrize("kind", TABLES)
def test_each_kind_of_table_gives_the_answers_of_scikit_learn(wine, kind):
    net, reference = wine
    answers = net.predict(TABLES[kind](net), batch_size=16)
    assert answers.labels.tolist() == reference.predict(FRAME).tolist()
    assert_close(answers.probabilities, reference.predict_proba(FRAME))
    assert len(answers) == len(set(answers.inputs)) == len(FRAME)


@pytest.mark.parametrize("suffix", ["zip", "fb", "onnx"])
def test_a_reopened_model_gives_the_same_answers(wine, suffix):
    net, reference = wine
    dl4py.save(net, f"m.{suffix}")
    answers = dl4py.load(f"m.{suffix}").predict(as_csv(FRAME))
    assert answers.labels.tolist() == reference.predict(FRAME).tolist()
    assert answers.inputs[:2] == ["t.csv[0]", "t.csv[1]"]


def test_one_row_is_one_example(wine):
    net, reference = wine
    for row in FRAME.assign(kind=KINDS).iloc[70][::-1], FRAME.iloc[70].tolist():
        assert_close(net.predict(row).probabilities, reference.predict_proba(FRAME[70:71]))


def test_one_sigmoid_gives_two_classes_and_nan_gives_none():
    kinds = np.where(WINE.target == 1, "yes", "no")
    reference = make_pipeline(StandardScaler(), LogisticRegression()).fit(FRAME, kinds)
    net = linear(
        reference[-1], NormalizerStandardize().fit(FRAME), activation="sigmoid", loss="xent"
    )
    net.class_names = reference.classes_
    for model in net, net.to_samediff():
        answers = model.predict(FRAME)
        assert answers.labels.tolist() == reference.predict(FRAME).tolist()
        assert_close(answers.probabilities, reference.predict_proba(FRAME))
        assert model.predict(np.full((1, 4), np.nan)).labels.tolist() == [None]


def test_a_regression_answers_in_the_units_of_its_labels():
    y = WINE.data[["proline", "magnesium"]].to_numpy()
    reference = Ridge().fit(*(StandardScaler().fit_transform(x) for x in (FRAME, y)))
    normalizer = NormalizerStandardize(fit_label=True).fit(FRAME, y)
    net = linear(reference, normalizer, activation="identity", loss="mse")
    net.class_names = ["proline", "magnesium"]
    expected = make_pipeline(StandardScaler(), Ridge()).fit(FRAME, y).predict(FRAME)
    dl4py.save(net, "m.onnx")
    for model in net, net.to_samediff(), dl4py.load("m.onnx"):
        answers = model.predict(FRAME)
        assert_close(answers.values, expected)
        assert answers.labels is None
        assert answers.probabilities is None
    assert f"proline  {expected[0, 0]:.1f}"[:-1] in command("m.onnx", as_csv(FRAME[:1]))


def test_a_sigmoid_with_scaled_labels_gives_a_quantity():
    net = nn.MultiLayerNetwork([nn.OutputLayer(n_in=1, n_out=1, activation="sigmoid", loss="mse")])
    net.preprocessor = NormalizerMinMaxScaler(fit_label=True).fit([[0], [1]], [[100], [300]])
    dl4py.save(net, "m.onnx")
    for model in net, dl4py.load("m.onnx"):
        assert model.predict([[0.0]]).values.tolist() == [[200]]


def graph(body, shape="N,3"):
    return loaded(f"m (float[{shape}] x) => (float[{shape}] y) {{ {body} }}", Path())


def test_logits_become_probabilities_once_the_classes_have_names():
    model, x = graph("y = Neg(x)"), np.array([[1, -2, 0.5], [-3, 0, 1]], "float32")
    assert model.predict(x).labels is None
    model.class_names = "abc"
    answers = model.predict(x)
    assert answers.labels.tolist() == ["b", "a"]
    assert_close(answers.probabilities, softmax(-x, 1))
    assert_close(answers.values, -x)
    assert_close(graph("y = LogSoftmax(x)").predict(x).probabilities, softmax(x, 1))


def test_several_sigmoids_give_each_example_a_list():
    model, x = graph("y = Sigmoid(x)"), np.array([[1, -2, 0.5], [-3, -1, -1]], "float32")
    model.class_names = "abc"
    answers = model.predict(x)
    assert answers.labels.tolist() == [["a", "c"], []]
    assert_close(answers.probabilities, expit(x))
    dl4py.save(model, "m.fb")
    np.save("x.npy", x)
    first = command("m.fb", "x.npy", "--json", "--top", "1")[0]
    assert first["labels"] == [x["label"] for x in first["predictions"]] == ["a", "c"]
    assert_close(first["output"], expit(x[0]))


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis=1>(x)",
        "y = Identity(x)",
        "t = Transpose<perm=[0,2,3,1]>(x) s = Softmax(t) y = Transpose<perm=[0,3,1,2]>(s)",
    ],
)
def test_a_segmenter_names_each_pixel(body):
    model, x = graph(body, "N,3,4,2"), np.random.default_rng(0).normal(size=(5, 3, 4, 2))
    model.class_names = "abc"
    answers = model.predict(x)
    assert answers.labels.tolist() == np.take([*"abc"], x.argmax(1)).tolist()
    assert_close(answers.probabilities, softmax(x, 1))


def test_a_binary_segmenter_names_each_pixel():
    x = np.random.default_rng(0).normal(size=(2, 1, 4, 5))
    answers = graph("y = Sigmoid(x)", "N,1,4,5").predict(x)
    assert answers.labels.tolist() == np.where(x[:, 0] > 0, "1", "0").tolist()


def test_several_inputs_and_outputs_go_by_name():
    text = "m (float[N,2] a, float[N,2] b) => (float[N,2] p, float[N,2] d) {%s}"
    model = loaded(text % "d = Sub(a, b) p = Softmax(d)", Path())
    a, b = np.random.default_rng(0).normal(50, 9, (2, 6, 2))
    model.preprocessor = MultiNormalizerStandardize().fit({"a": a, "b": b})
    expected = StandardScaler().fit_transform(a) - StandardScaler().fit_transform(b)
    answers = model.predict({"b": b, "a": a})
    assert_close(answers.values["d"], expected)
    assert answers.labels["p"].tolist() == [*map(str, expected.argmax(1))]
    assert [*answers.probabilities] == ["p"]


@pytest.mark.parametrize("format", ["NCW", "NWC"])
def test_each_sequence_gets_the_answer_that_it_gets_alone(format):
    frame = FRAME[:9].assign(walk=[*"bbbabcccb"])
    layers = [nn.SimpleRnn(n_out=3), nn.RnnOutputLayer(n_out=2)]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(4, format=format))
    table = read_csv_sequences(as_csv(frame), sequence="walk", format=format)
    net.preprocessor, net.class_names = NormalizerStandardize().fit(table), ["run", "walk"]
    rows, expected = StandardScaler().fit_transform(FRAME[:9]), []
    for walk in "bac":
        steps = rows[frame.walk == walk]
        scores = net.output(steps[None])[0] if format == "NWC" else net.output(steps.T[None])[0].T
        expected.append([*np.take(net.class_names, scores.argmax(1)), *[None] * (5 - len(steps))])
    for model in net, net.to_samediff():
        assert model.predict(frame, sequence="walk").labels.tolist() == expected
        assert model.predict(table).labels.tolist() == expected
        answers = model.predict("t.csv", sequence="walk")
        assert answers.labels.tolist() == expected
        assert answers.inputs == ["t.csv[b]", "t.csv[a]", "t.csv[c]"]
        assert np.isnan(answers.values).sum() == 2 * (4 + 2)
    with pytest.raises(DataError, match=r"takes sequences.*t\.csv.*sequence="):
        net.predict("t.csv")


def test_rows_are_scaled_by_column_before_they_become_images():
    net = nn.MultiLayerNetwork(
        [nn.OutputLayer(n_out=2)], input_type=nn.InputType.convolutional(2, 2, 1)
    )
    net.preprocessor = NormalizerStandardize().fit(FRAME)
    images = StandardScaler().fit_transform(FRAME).reshape(-1, 1, 2, 2)
    assert_close(net.predict(FRAME).probabilities, net.output(images))


def photos():
    for at, pixels in enumerate(PIXELS):
        (folder := Path("photos", "ab"[at // 10])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{at:02}.png")
    return sorted(Path("photos").glob("*/*"))


def cnn():
    net = nn.MultiLayerNetwork(
        [nn.OutputLayer(n_out=3)], input_type=nn.InputType.convolutional(5, 4, 3)
    )
    net.preprocessor = ImagePreprocessor(height=5, width=4, scale=1 / 255)
    return net


def by_pillow(height, width):
    resized = [Image.fromarray(x).resize((width, height), Image.BILINEAR) for x in PIXELS]
    return np.moveaxis(np.array(resized, "float32") / 255, -1, 1)


IMAGES = {
    "folder": lambda paths: "photos",
    "paths": lambda paths: paths,
    "folder and paths": lambda paths: ["photos/a", *map(str, paths[10:])],
    "iterator": iter,
    "column": lambda paths: pd.Series(map(str, paths)),
    "ImageFolder": lambda paths: ImageFolder("photos", ImagePreprocessor(height=1, width=1)),
    "Pillow": lambda paths: [*map(Image.fromarray, PIXELS)],
    "arrays": lambda paths: [*PIXELS],
    "array": lambda paths: PIXELS,
    "floats": lambda paths: PIXELS.astype(float),
    "channels first": lambda paths: np.moveaxis(PIXELS, -1, 1),
    "npy": lambda paths: np.save("x.npy", PIXELS) or "x.npy",
}


@pytest.mark.parametrize("kind", IMAGES)
def test_each_kind_of_images_gives_the_same_answers(kind):
    net = cnn()
    assert_close(net.predict(IMAGES[kind](photos())).probabilities, net.output(by_pillow(5, 4)))


def test_one_image_is_a_batch_of_one():
    net, paths = cnn(), photos()
    for image in paths[0], str(paths[0]), PIXELS[0], Image.fromarray(PIXELS[0]):
        assert_close(net.predict(image).probabilities, net.output(by_pillow(5, 4)[:1]))
    assert net.predict("photos").inputs == [*map(str, paths)]


def test_pixel_arrays_reach_a_dl4j_model_as_their_files_do():
    net = cnn()
    net.preprocessor = ImagePreProcessingScaler()
    assert_close(net.predict(PIXELS).probabilities, net.predict(photos()).probabilities)
    in_its_layout = np.moveaxis(PIXELS[:, :5, :4], -1, 1)
    assert_close(net.predict(in_its_layout).probabilities, net.output(in_its_layout / 255))


def test_flat_rows_of_pixels_are_images():
    net = nn.MultiLayerNetwork(
        [nn.OutputLayer(n_out=2)], input_type=nn.InputType.convolutional_flat(9, 7, 1)
    )
    net.preprocessor = ImagePreprocessor(height=9, width=7, color="L", scale=1 / 255)
    rows = PIXELS[..., 0].reshape(19, -1)
    assert_close(net.predict(rows).probabilities, net.output(rows / 255))


@pytest.mark.parametrize("pinned", [1, 4])
def test_an_export_keeps_its_pinned_batch_size(pinned):
    onnx_cnn(Path("free.onnx"))
    onnx_cnn(Path("pinned.onnx"), pinned)
    model = dl4py.load("pinned.onnx")
    [name] = model.inputs
    shape = model[name].shape
    answers = model.predict(photos(), pixels="unit")
    assert_close(answers.values, run_onnx("free.onnx", {name: by_pillow(*shape[2:])})[0])
    assert model[name].shape == shape
    assert model.preprocessor is None


def test_mistakes_name_the_file_and_the_cause(wine):
    net, paths = wine[0], photos()
    paths[17].write_bytes(paths[17].read_bytes()[:60])
    np.save("wide.npy", np.ones((2, 5)))
    for model, raw, message in [
        (net, as_csv(FRAME.iloc[:, 1:]), r"t\.csv has no column 'alcohol'"),
        (net, FRAME.iloc[:, 1:], "no column 'alcohol'"),
        (net, "wide.npy", r"wide\.npy: .*takes 4 features.*\[2, 5\]"),
        (net, paths[0], r"00\.png: images need a model with one grey or colour image input"),
        (net, [], "the input is empty"),
        (net, "Oil prices rose. " * 30, "found nothing"),
        (cnn(), [paths[0], None], "expected a path or an image, found None"),
        (cnn(), "photos", r"cannot read the image photos/b/17\.png"),
        (cnn(), "absent.jpg", r"at absent\.jpg, found nothing"),
        (cnn(), by_pillow(5, 4), "whole numbers in 0…255"),
    ]:
        with pytest.raises(DataError, match=message):
            model.predict(raw)
    with pytest.raises(DataError, match=r"size=\(6, 8\): the model takes images of 5 × 4"):
        cnn().predict(paths[0], size=(6, 8))
    with pytest.raises(UnsupportedError, match="no row for each example"):
        loaded("m (float[N,3] x) => (float[3,N] y) {y = Transpose(x)}", Path()).predict(
            np.eye(3)[:2]
        )
