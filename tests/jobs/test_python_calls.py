import inspect

import numpy as np
import pandas as pd
import pytest
import typer
from PIL import Image
from support.digits import write_digit_folder
from support.small_models import onnx_cnn, run_onnx
from typer.testing import CliRunner

import dl4py
from dl4py import ConfigurationError, DataError, nn
from dl4py.cli.app import app
from dl4py.data import DataSet, ImageFolder, NormalizerStandardize
from dl4py.jobs.head import find_cut

KINDS = np.array(["oak", "fir"] * 20)
X = np.random.default_rng(0).uniform(5, 10, (40, 2)) * np.where(KINDS == "oak", 1, -1)[:, None]
FRAME = pd.DataFrame({"id": range(40), "a": X[:, 0], "kind": KINDS, "b": X[:, 1]})


def finetune(*arguments, **options):
    return dl4py.finetune(*arguments, **{"epochs": 2, "progress": False} | options)


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layers = [nn.DenseLayer(n_in=2, n_out=9, activation="tanh"), nn.OutputLayer(n_out=5)]
    net = nn.MultiLayerNetwork(layers, seed=1)
    net.preprocessor = NormalizerStandardize().fit(X)
    return net


@pytest.mark.parametrize("name", ["finetune", "convert"])
def test_every_flag_is_a_keyword(name):
    options = typer.main.get_command(app).commands[name].params
    flags = {x.opts[0].lstrip("-").replace("-", "_") for x in options} - {"debug"}
    assert flags <= inspect.signature(getattr(dl4py, name)).parameters.keys()


def test_every_form_of_data_gives_the_commands_model(net, tmp_path, capsys):
    dl4py.save(net, "source.zip")
    FRAME.to_csv("t.csv", index=False)
    np.savez("t.npz", x=X, y=KINDS)
    flags = "--label", "kind", "--ignore", "id", "--epochs", "2", "-o", "out.zip"
    assert CliRunner().invoke(app, ["finetune", "source.zip", "t.csv", *flags]).exit_code == 0
    expected, files = dl4py.load("out.zip").params(), sorted(tmp_path.iterdir())
    table = dl4py.data.read_csv("t.csv", "kind", ignore="id")
    for data, options, columns in [
        ("t.csv", {"label": "kind", "ignore": "id"}, ["a", "b"]),
        (FRAME, {"label": "kind", "ignore": [0]}, ["a", "b"]),
        ((FRAME[["a", "b"]], FRAME["kind"]), {}, ["a", "b"]),
        (table, {}, ["a", "b"]),
        (tmp_path / "t.npz", {}, None),
        ((X, list(KINDS)), {}, None),
    ]:
        tuned = finetune(net, data, **options)
        np.testing.assert_allclose(tuned.params(), expected, atol=1e-6)
        assert (tuned.class_names, tuned.feature_names) == (["fir", "oak"], columns)
        assert tuned.output(tuned.preprocessor(X)).argmax(1).tolist() == [1, 0] * 20
    assert sorted(tmp_path.iterdir()) == files
    assert capsys.readouterr().out == ""


def test_the_source_stays_as_it_is(net, tmp_path):
    before = net.params()
    finetune(net, FRAME, label="kind", ignore="id", precision="bfloat16")
    np.testing.assert_equal(net.params(), before)
    assert (net.class_names, net.feature_names, net.precision) == (None, None, "float32")

    graph = dl4py.load(onnx_cnn(tmp_path / "cnn.onnx", 1))
    shape = graph[graph.inputs[0]].shape
    x = np.random.default_rng(0).random([12, *shape[1:]])
    assert finetune(graph, DataSet(x, np.arange(12) % 3)).output(x).shape == (12, 3)
    assert graph[graph.inputs[0]].shape == shape


def test_images_come_as_folders_paths_or_bytes(tmp_path):
    root = write_digit_folder(tmp_path / "digits", {"a": 0, "b": 1}, slice(10), side=16)
    source = onnx_cnn(tmp_path / "cnn.onnx", None)
    first = finetune(source, root, pixels="unit")
    folder = ImageFolder(root, first.preprocessor)
    names = [path.parent.name for path in folder.paths]
    pixels = np.stack([Image.open(path).convert("RGB") for path in folder.paths])
    for data in folder, (folder.paths, names), (pixels, names):
        tuned = finetune(source, data, pixels="unit")
        assert (tuned.preprocessor, tuned.class_names) == (first.preprocessor, ["a", "b"])
        np.testing.assert_allclose(tuned.output(folder), first.output(folder), atol=1e-6)


def two_towers():
    return (
        nn.GraphBuilder(seed=1, activation="tanh")
        .add_input("a", nn.InputType.feed_forward(1))
        .add_input("b", nn.InputType.feed_forward(1))
        .add_layer("left", nn.DenseLayer(n_out=3), "a")
        .add_layer("right", nn.DenseLayer(n_out=3), "b")
        .add_vertex("both", nn.MergeVertex(), "left", "right")
        .set_outputs("both")
        .build()
    )


@pytest.mark.parametrize("cut", [None, "right"])
@pytest.mark.parametrize("suffix", [".zip", ".fb"])
def test_a_model_with_several_inputs(suffix, cut, tmp_path):
    dl4py.save(two_towers(), source := tmp_path / f"source{suffix}")
    assert find_cut(dl4py.load(source)) == "both"
    x = {"a": X[:, :1], "b": X[:, 1:]}
    if suffix == ".fb":
        source = dl4py.load(source, input_shapes={"a": (1, 1), "b": (1, 1)})
    tuned = finetune(source, (x, KINDS), cut=cut)
    found = tuned.output({name: x[name] for name in x if name in tuned.inputs})["head"]
    assert found.argmax(1).tolist() == [1, 0] * 20


def test_tokens_are_averaged_without_their_padding():
    sd, rng = dl4py.SameDiff(), np.random.default_rng(0)
    ids = sd.placeholder("input_ids", (None, None), "int64")
    mask = sd.placeholder("attention_mask", (None, None))
    tokens = sd.gather(sd.var("table", rng.normal(size=(4, 6)).astype("float32")), ids, axis=0)
    sd.set_outputs(tokens + sd.expand_dims(mask, 2))
    y = np.arange(20) % 2
    real = np.arange(5) < rng.integers(1, 4, (20, 1))
    x = {"input_ids": np.where(real, y[:, None], 2), "attention_mask": real.astype("float32")}
    tuned = finetune(sd, (x, y))
    found = tuned.output(x)["head"]
    assert found.argmax(1).tolist() == y.tolist()
    np.testing.assert_equal(tuned.output(x | {"input_ids": x["input_ids"] + ~real})["head"], found)


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        (X, {}, DataError, r"a frame, a DataSet or \(x, y\), found ndarray"),
        (FRAME, {}, DataError, "with label="),
        (FRAME, {"label": "kinds"}, DataError, "the frame has no column 'kinds'"),
        (FRAME, {"label": "kind"}, DataError, "3 columns of features: id, a, b"),
        ((X, [*KINDS[1:], None]), {}, DataError, "name in example 39, found None"),
        ((X, X[:, 0]), {}, DataError, "one class for each example.*regression=True"),
        ((X, KINDS), {"resume": True}, ConfigurationError, "beside `out`"),
        ((X, KINDS), {"epochs": 0}, ConfigurationError, "epochs must be"),
        ((X, KINDS), {"pixels": "imagnet"}, ConfigurationError, "Did you mean 'imagenet'"),
    ],
)
def test_a_mistake_is_named(net, data, options, error, message):
    with pytest.raises(error, match=message):
        finetune(net, data, **options)


def test_convert_takes_a_loaded_model_and_arrays(net):
    net.precision = "bfloat16"
    check = dl4py.convert(net, "net.onnx", input=X, preprocessing=True)
    assert (check.runtime, net.precision) == ("ONNX Runtime", "bfloat16")
    assert check.differences["1"] < 1e-5
    net.precision = "float32"
    [found] = run_onnx("net.onnx", {"raw_input": X.astype("float32")})
    np.testing.assert_allclose(found, net.output(net.preprocessor(X)), atol=1e-6)
    with pytest.raises(DataError, match=r"expected the arrays \['input'\] in the input"):
        dl4py.convert(net, "net.fb", input={"x": X})


@pytest.mark.parametrize("form", ["channels-first", "list", "npz"])
def test_bytes_are_preprocessed_however_they_lie(form, tmp_path):
    source = dl4py.zoo.LeNet(input_shape=(3, 8, 9))
    images, y = np.random.default_rng(0).integers(256, size=(20, 8, 9, 3), dtype="u1"), KINDS[:20]
    np.savez(tmp_path / "data.npz", x=images.transpose(0, 3, 1, 2), y=y)
    given = {"list": (list(images), y), "npz": tmp_path / "data.npz"}
    data = given.get(form, (images.transpose(0, 3, 1, 2), y))
    ours, expected = (
        finetune(source, x, pixels="imagenet", held_out=0) for x in (data, (images, y))
    )
    assert ours.preprocessor == expected.preprocessor
    np.testing.assert_array_equal(ours.params(), expected.params())


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((X, KINDS), {"pixels": "unit"}, "uint8 images"),
        ((X, KINDS), {"freeze": ["0", "1"]}, "one layer"),
        ((X, KINDS), {"held_out": None}, "held_out"),
        (FRAME, {"label": ["kind", "id"]}, "must hold numbers"),
        ((X, np.arange(40).astype("datetime64[D]")), {}, "datetime"),
    ],
)
def test_what_would_be_passed_over_is_refused(data, options, message, net):
    with pytest.raises(dl4py.Dl4pyError, match=message):
        finetune(net, data, **options)


def test_class_numbers_may_be_python_objects(net):
    labels = pd.Series([7, 3] * 20, dtype=object)
    assert finetune(net, (X, labels), held_out=0).class_names == ["3", "7"]


def test_one_hot_columns_name_the_classes(net):
    assert finetune(net, (X, pd.get_dummies(KINDS)), held_out=0).class_names == ["fir", "oak"]


def test_the_sources_frozen_layers_train_and_its_layer_decay_ends(net):
    frozen = dl4py.TransferLearning(net).set_feature_extractor(0).build()
    for source in frozen, frozen.to_samediff():
        for freeze in None, "0":
            tuned = finetune(source, (X, KINDS), held_out=0, freeze=freeze)
            is_same = np.array_equal(*(x.param_table()["0_W"] for x in (tuned, net)))
            assert is_same == bool(freeze)
    decayed = dl4py.TransferLearning(net).fine_tune_configuration(layer_decay=0.1).build()
    results = [finetune(x, (X, KINDS), held_out=0).params() for x in (net, decayed)]
    np.testing.assert_array_equal(*results)
