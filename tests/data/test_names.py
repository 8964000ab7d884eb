"""A model learns what its columns and classes are called, and finds columns by those names."""

import copy

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import softmax

import dl4py
from dl4py import ConfigurationError, DataError, DataSet, TransferLearning, nn
from dl4py.data import NormalizerStandardize, read_csv, read_csv_sequences
from dl4py.train import Sgd

RNG = np.random.default_rng(0)
NAMES, KINDS = ["Petal length", "width", "age", "mass"], np.array(["ash", "fir", "oak"])
X, Y = RNG.normal([0, 5, 9, 2], [1, 2, 3, 4], (11, 4)), np.arange(11) % 3
FRAME = pd.DataFrame(X, columns=NAMES)
SHUFFLED = FRAME.iloc[:, [2, 0, 3, 1]].rename(columns={"Petal length": "PETAL_LENGTH"})


def network(classes=3):
    return nn.MultiLayerNetwork([nn.OutputLayer(n_in=4, n_out=classes)], updater=Sgd(0.1), seed=1)


both = pytest.mark.parametrize("make", [network, lambda *n: network(*n).to_samediff()])


def fitted(model, *data, **options):
    model.fit(*data, progress=False, **options)
    return model


@pytest.fixture
def table(tmp_path):
    def read(frame, kinds=KINDS[Y], **options):
        frame.assign(kind=kinds).to_csv(tmp_path / "t.csv", index=False, **options)
        return read_csv(tmp_path / "t.csv", -1)

    return read


@both
def test_columns_are_found_in_any_order_and_letter_case(make, table):
    model, plain = fitted(make(), table(FRAME)), fitted(make(), X, Y)
    assert (model.feature_names, model.class_names) == (NAMES, [*KINDS])
    assert (plain.feature_names, plain.class_names) == (None, None)
    wider, expected = SHUFFLED.assign(note="text"), plain.output(X)
    for x in wider, table(SHUFFLED), DataSet(SHUFFLED, Y), [(wider, Y)], X, pd.DataFrame(X):
        np.testing.assert_allclose(model.output(x), expected, atol=1e-6)
    [by_name] = model.output({model.inputs[0]: wider}).values()
    np.testing.assert_allclose(by_name, expected, atol=1e-6)
    np.testing.assert_allclose(model.output(table(FRAME, header=False)), expected, atol=1e-6)
    assert model.evaluate(wider, Y).stats() == model.evaluate(X, Y).stats()
    history = model.fit(wider, Y, validation_data=table(SHUFFLED), progress=False)
    assert history.scores == pytest.approx(plain.fit(X, Y, progress=False).scores)


def test_every_method_of_a_network_finds_its_columns():
    net = fitted(network(), FRAME, Y)
    assert net.score(SHUFFLED, Y) == net.score(DataSet(SHUFFLED, Y)) == net.score(X, Y)
    np.testing.assert_equal(net.gradients(SHUFFLED, Y), net.gradients(X, Y))
    np.testing.assert_equal(net.feed_forward(SHUFFLED), net.feed_forward(X))


def test_the_first_batch_of_a_stream_sets_the_order():
    net = fitted(network(), iter([(FRAME, Y), (SHUFFLED, Y)]))
    assert net.feature_names == NAMES
    np.testing.assert_equal(net.params(), fitted(network(), [(X, Y)] * 2).params())


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.rename(columns={"age": "years"}), "no column 'age', only .*'years'"),
        (FRAME.iloc[:, :2], r"no columns \['age', 'mass'\]"),
        (FRAME.drop(columns="age").assign(Age=1, AGE=2), "2 columns named 'age'"),
    ],
)
def test_a_missing_or_ambiguous_column_is_refused(frame, message):
    net = fitted(network(), FRAME, Y)
    for use in net.output, lambda x: net.evaluate(x, Y), lambda x: net.fit(x, Y):
        with pytest.raises(DataError, match=message):
            use(frame)


def test_one_column_never_stands_for_two():
    net = fitted(network(), pd.DataFrame(X, columns=[*"aAbc"]), Y)
    with pytest.raises(DataError, match="no column 'A'"):
        net.output(pd.DataFrame(X, columns=[*"abcd"]))


@pytest.mark.parametrize("suffix", [".zip", ".fb", ".onnx"])
@pytest.mark.parametrize("named", ["model", "normaliser", "both"])
def test_names_are_saved_and_also_guide_the_normaliser(suffix, named, table, tmp_path):
    net, scaled = network(), (X - X.mean(0)) / X.std(0)
    net.preprocessor = NormalizerStandardize().fit(X if named == "model" else FRAME)
    fitted(net, *((scaled, Y) if named == "normaliser" else (net.preprocessor(table(FRAME)),)))
    weights, path = net.param_table(), tmp_path / f"m{suffix}"
    expected = softmax(scaled @ weights["0_W"] + weights["0_b"], axis=1)
    dl4py.save(net, path, preprocessing=suffix == ".onnx")
    for model in net, dl4py.load(path):
        assert model.feature_names == NAMES
        for raw in SHUFFLED, table(SHUFFLED):
            x = model.preprocessor(raw) if model.preprocessor else raw
            np.testing.assert_allclose(model.output(x), expected, atol=1e-5)
    if suffix == ".onnx":
        metadata = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
        assert metadata["feature_names"] == '["Petal length", "width", "age", "mass"]'


def test_a_normaliser_for_another_order_is_refused(tmp_path):
    net = fitted(network(), FRAME, Y)
    net.preprocessor = NormalizerStandardize().fit(SHUFFLED)
    with pytest.raises(ConfigurationError, match="normaliser was fitted to"):
        dl4py.save(net, tmp_path / "m.zip")


def test_names_follow_a_model_while_its_input_stays():
    net = network()
    net.preprocessor = NormalizerStandardize().fit(FRAME)
    tuned = TransferLearning(net).n_out_replace(0, 5).build()
    copies = tuned, net.to_samediff(), net.to_computation_graph(), copy.deepcopy(net)
    assert [model.feature_names for model in copies] == [NAMES] * 4
    assert TransferLearning(net).n_in_replace(0, 6).build().feature_names is None
    tuned.feature_names = None
    assert (tuned.feature_names, net.feature_names) == (None, NAMES)


@pytest.mark.parametrize("format", ["NCW", "NWC"])
def test_the_columns_of_sequences_are_found_too(format, tmp_path):
    def read(frame):
        frame.assign(id=Y, kind=Y % 2).to_csv(tmp_path / "t.csv")
        return read_csv_sequences(tmp_path / "t.csv", "kind", sequence="id", format=format)

    layers = [nn.GlobalPoolingLayer(), nn.OutputLayer(n_out=2)]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(4, format=format))
    fitted(net, read(FRAME))
    np.testing.assert_equal(net.output(read(SHUFFLED)), net.output(read(FRAME)))


@both
def test_class_names_are_taken_only_if_they_name_every_output(make, table):
    assert fitted(make(5), table(FRAME)).class_names is None


def test_other_classes_do_not_pass_under_the_models_names(table):
    net = fitted(network(), table(FRAME))
    with pytest.raises(DataError, match="class 2 is 'oak' for the model and 'yew' in the data"):
        net.evaluate(table(FRAME, np.array(["ash", "fir", "yew"])[Y]))
