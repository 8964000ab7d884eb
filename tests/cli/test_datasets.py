import json
import zipfile

import numpy as np
import pytest
from typer.testing import CliRunner

import dl4py
from dl4py import DataError, nn
from dl4py.cli.app import app
from dl4py.data import NormalizerStandardize
from dl4py.jobs.datasets import for_evaluation, for_finetuning
from dl4py.jobs.targets import find_target
from dl4py.pipeline.features import ReadOptions

X = np.array([[1.5, 20], [2.5, 10], [4, 70], [0, 30], [3, 50]])
KINDS = ["oak", "fir", "oak", "fir", "oak"]


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = nn.MultiLayerNetwork([nn.OutputLayer(n_in=2, n_out=3)], seed=1)
    net.class_names, net.preprocessor = ["ash", "fir", "oak"], NormalizerStandardize().fit(X)
    dl4py.save(net, "m.zip")
    rows = [f"{a};{kind};{b}".replace(".", ",") for (a, b), kind in zip(X, KINDS, strict=True)]
    (tmp_path / "t.csv").write_text("\n".join(["a;Kind;b", *rows]))
    np.savez("texts.npz", x=X, y=KINDS)
    np.savez("numbers.npz", rows=X, kind=[0, 1, 0, 1, 0], class_names=["oak", "fir"])
    np.save("x.npy", X)
    return net


def predict(*arguments):
    return CliRunner().invoke(app, ["predict", *arguments, "--json"])


@pytest.mark.parametrize(
    "data",
    ["t.csv --label kind", "t.csv --label 1", "texts.npz", "numbers.npz --label kind", "x.npy"],
)
def test_predict_reads_tables_and_arrays_through_the_normaliser(net, data):
    rows = json.loads(predict("m.zip", *data.split()).stdout)
    expected = net.output((X - X.mean(0)) / X.std(0))
    assert [row["predictions"][0]["probability"] for row in rows] == pytest.approx(expected.max(1))
    assert rows[4]["input"] == f"{data.split()[0]}[4]"


def test_predict_names_what_does_not_fit(net, tmp_path):
    (tmp_path / "wide.csv").write_text("a,b,c\n1,2,3\n")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "texts.npz").read_bytes()[:200])
    for name, message in {
        "t.csv": "row 2, column 2 ('Kind'): expected a number",
        "wide.csv": "3 columns of features: a, b, c",
        "numbers.npz": "expected the features",
        "cut.npz": "cut.npz is not a .npy or .npz file",
    }.items():
        result = predict("m.zip", name)
        assert (result.exit_code, message in result.stderr) == (1, True), result.stderr


def test_predict_feeds_several_inputs_from_an_archive(tmp_path):
    sd = dl4py.SameDiff()
    (sd.placeholder("a", (None, 2), "float64") - sd.placeholder("b", (None, 1), "float64")).rename(
        "d"
    )
    dl4py.save(sd, tmp_path / "m.fb")
    np.savez(tmp_path / "x.npz", b=X[:, :1], a=X)
    rows = json.loads(predict(str(tmp_path / "m.fb"), str(tmp_path / "x.npz")).stdout)
    assert [row["output"] for row in rows] == (X - X[:, :1]).tolist()


@pytest.mark.parametrize(
    ("name", "label"), [("t.csv", ["kind"]), ("texts.npz", []), ("numbers.npz", ["kind"])]
)
def test_classes_are_the_models_to_evaluate_and_the_datas_to_finetune(net, tmp_path, name, label):
    evaluated = for_evaluation(net, tmp_path / name, ReadOptions(label))
    assert evaluated.data.labels.tolist() == [2, 1, 2, 1, 2]
    np.testing.assert_allclose(
        evaluated.preprocessed(net).data.features, (X - X.mean(0)) / X.std(0)
    )
    _, tuned = find_target(for_finetuning(net, tmp_path / name, ReadOptions(label)), None)
    assert [tuned.class_names[label] for label in tuned.data.labels] == KINDS
    training, held_out = tuned.split(0.2, seed=0)
    assert (len(tuned.class_names), len(training), len(held_out.names)) == (2, 3, 2)


def test_a_table_needs_its_label_named(net, tmp_path):
    with pytest.raises(DataError, match="label="):
        for_evaluation(net, tmp_path / "t.csv", ReadOptions())


def test_commands_find_the_columns_that_finetune_saw(net, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    rows = [f"{kind}|{b}|é|{a}" for (a, b), kind in zip(X, KINDS, strict=True)]
    (tmp_path / "my data.CSV").write_text("\n".join(["kind|B|note|A", *rows]), "cp1252")
    np.savetxt("bare.csv", X, delimiter=",")
    (tmp_path / "short.csv").write_text("a,c\n1,2\n")
    other = "my data.CSV", "--encoding", "cp1252", "--delimiter", "|"
    run("finetune", "m.zip", "t.csv", "--label", "kind", "-o", "t.fb", "--epochs", "1")

    expected, *found = (
        [row["predictions"] for row in json.loads(predict("t.fb", *data).stdout)]
        for data in (["x.npy"], ["t.csv"], ["bare.csv"], other)
    )
    assert found == [expected] * 3
    first, second = (run("evaluate", "t.fb", *x, "--label", "kind") for x in (["t.csv"], other))
    assert (first.stdout, first.exit_code) == (second.stdout, 0)
    assert "short.csv has no column 'b'" in predict("t.fb", "short.csv").stderr


def test_predict_gives_quantities_in_their_own_units_and_strict_json(net):
    net = nn.MultiLayerNetwork([nn.OutputLayer(n_in=2, n_out=1, activation="identity", loss="mse")])
    prices = X[:, 1:] * 1000
    net.preprocessor = NormalizerStandardize(fit_label=True).fit(X, prices)
    dl4py.save(net, "m.zip")
    np.save("x.npy", [*X, [np.nan, 0]])
    *found, missing = (row["output"] for row in json.loads(predict("m.zip", "x.npy").stdout))
    scaled = net.output((X - X.mean(0)) / X.std(0))
    np.testing.assert_allclose(found, scaled * prices.std() + prices.mean(), rtol=1e-5)
    assert missing == [None]


@pytest.mark.parametrize(
    ("arrays", "label"),
    [
        ({"x": X, "y": [name.encode() for name in "éfééf"]}, []),
        ({"x": X, "y": [0, 1, 0, 0, 1], "class_names": ["é".encode(), b"f"]}, []),
        ({"x_train": X, "y_train": [*"éfééf"], "x_test": -X, "y_test": [*"fffff"]}, ["y_train"]),
    ],
)
def test_archives_as_people_save_them(net, tmp_path, arrays, label):
    np.savez(path := tmp_path / "data.npz", **arrays)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("README", "notes")
    found = for_finetuning(net, path, ReadOptions(label))
    assert [found.class_names[number] for number in found.data.labels] == [*"éfééf"]
    np.testing.assert_allclose(found.preprocessed(net).data.features, net.preprocessor(X))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y": [0, 1, 0, 1, np.inf]}, "labels must be finite"),
        ({"x": np.where(X == 30, np.nan, X)}, "finite numbers, found nan in example 3"),
        ({"y": np.array(KINDS, object)}, r"y.npy holds Python objects.*astype\(str\)"),
        ({"class_names": "oak,fir"}, "one name for each class"),
    ],
)
def test_a_faulty_archive_is_named(net, tmp_path, arrays, message):
    np.savez(path := tmp_path / "data.npz", **{"x": X, "y": [0, 1, 0, 1, 0]} | arrays)
    with pytest.raises(DataError, match=f"data.npz: .*{message}"):
        find_target(for_finetuning(net, path, ReadOptions()), None)


def test_no_message_advises_to_unpickle(net, tmp_path):
    (tmp_path / "text.npy").write_text("1,2\n3,4\n5,6\n")
    np.save("objects.npy", np.array([{}]))
    for name, message in ("text.npy", "is not a .npy"), ("objects.npy", "holds Python objects"):
        printed = predict("m.zip", name).stderr
        assert (message in printed, "pickle" in printed) == (True, False), printed


def test_columns_are_ignored(net, tmp_path):
    lines = [f"tree {a},{a},{kind},{b},fine" for (a, b), kind in zip(X, KINDS, strict=True)]
    (path := tmp_path / "more.csv").write_text("\n".join(["id,a,kind,b,remarks", *lines]))
    found = for_finetuning(net, path, ReadOptions(["kind"], ignore=["id", "-1"]))
    np.testing.assert_allclose(found.preprocessed(net).data.features, net.preprocessor(X))
    flags = "--label", "kind", "--ignore", "id", "--ignore", "remarks"
    for command in ["predict"], ["evaluate"], ["finetune", "-o", "out.zip", "--epochs", "1"]:
        assert CliRunner().invoke(app, [*command, "m.zip", "more.csv", *flags]).exit_code == 0
    assert dl4py.load("out.zip").feature_names == ["a", "b"]
