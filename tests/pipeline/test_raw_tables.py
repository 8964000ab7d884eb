"""fit, evaluate and output scale a table as it was read, and nothing twice."""

import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import mean_absolute_error
from sklearn.preprocessing import StandardScaler

import dl4py
from dl4py import DataError, DataSet, nn
from dl4py.data import (
    ImageFolder,
    ImagePreprocessor,
    NormalizerStandardize,
    read_csv,
    read_csv_sequences,
)
from dl4py.errors import Note
from dl4py.train import Sgd

X = np.random.default_rng(0).normal([100, -3, 0.1], [20, 1, 0.01], (24, 3)).round(4)
SCALED = StandardScaler().fit_transform(X)
PRICE = (X @ [2, 5, 100]).round(3)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


@pytest.fixture
def path(tmp_path):
    kinds = np.where(X[:, 0] > 100, "high", "low")
    FRAME.assign(kind=kinds, price=PRICE).to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


@pytest.fixture
def table(path):
    return read_csv(path, "kind", ignore="price")


def classifier(table, as_graph=False):
    net = nn.MultiLayerNetwork([nn.OutputLayer(n_in=3, n_out=2)], updater=Sgd(0.1), seed=1)
    net.preprocessor = NormalizerStandardize().fit(table)
    return net.to_samediff() if as_graph else net


def regression(table):
    layer = nn.OutputLayer(n_in=3, n_out=1, activation="identity", loss="mse")
    net = nn.MultiLayerNetwork([layer], seed=1)
    net.preprocessor = NormalizerStandardize(fit_label=True).fit(table)
    return net


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("as_graph", [False, True])
def test_a_table_as_read_and_its_rows_are_scaled(table, path, as_graph):
    model, rows = classifier(table, as_graph), np.array([5, 2, 2, 20])
    expected = model.output(SCALED)
    assert_close(model.output(table), expected)
    assert_close(model.output(table[2:][rows]), expected[rows + 2])
    assert_close(model.output([table[:5], table[5:]]), expected)
    assert_close(model.output(pickle.loads(pickle.dumps(table))), expected)
    assert_close(model.output(read_csv(path, features=["c", "price", "a", "b"])), expected)
    assert_close(model.output(replace(table, features=X.astype("float32"))), expected)
    assert np.array_equal(table.features, X)


@pytest.mark.parametrize("as_graph", [False, True])
def test_training_on_a_raw_table_equals_training_on_the_scaled_one(table, as_graph):
    results = []
    for by_hand in (False, True):
        model = classifier(table, as_graph)
        parts = [model.preprocessor(x) if by_hand else x for x in table.split(0.25)]
        history = model.fit(parts[0], epochs=2, validation_data=parts[1], progress=False)
        matrix = model.evaluate(parts[1]).stats()
        results.append((history.scores, history.validation_scores, matrix))
    assert results[0] == results[1]


def test_the_other_methods_scale_it_too(table):
    net = classifier(table)
    assert net.score(table) == pytest.approx(net.score(SCALED, table.labels))
    assert_close(net.gradients(table)["0_W"], net.gradients(SCALED, table.labels)["0_W"])
    assert_close(net.feed_forward(SCALED)["0"], net.output(table))


def test_pretraining_scales_it(table):
    def pretrained(data):
        layers = [nn.AutoEncoder(n_in=3, n_out=2), nn.OutputLayer(n_out=2)]
        net = nn.MultiLayerNetwork(layers, updater=Sgd(0.1), seed=1)
        net.preprocessor = NormalizerStandardize().fit(table)
        net.pretrain(data, progress=False)
        return net.params()

    assert_close(pretrained(table), pretrained(SCALED))


@pytest.mark.parametrize(
    "scale",
    [
        lambda table, normalizer: normalizer(table),
        lambda table, normalizer: DataSet(SCALED, table.labels),
        lambda table, normalizer: normalizer(normalizer.revert(normalizer(table))),
    ],
)
def test_what_the_caller_scaled_is_not_scaled_again(table, scale):
    net = classifier(table)
    assert_close(net.output(scale(table, net.preprocessor)), net.output(SCALED))


def assigned(where, value):
    def edit(table):
        table[:].features[where] = value  # through a view
        return table

    return edit


def finetuned(net, table):
    return dl4py.finetune(net, table, epochs=1, held_out=0, learning_rate=0.01, progress=False)


@pytest.mark.parametrize(
    "edit",
    [
        assigned(np.s_[3, 1], 0),
        assigned(np.s_[:, 1], 0),
        assigned(np.s_[:], SCALED),
        lambda table: replace(table, features=X + 1e-3),
        lambda table: replace(table, features=X[:20], labels=table.labels[:20]),
    ],
)
def test_every_call_refuses_an_edited_table_and_its_remedy_holds(table, edit):
    net, edited = classifier(table), edit(table)
    for use in net.evaluate, net.output, net.predict, partial(finetuned, net):
        with pytest.raises(DataError, match=r"features were edited.*preprocessor\(table"):
            use(edited)
    with pytest.raises(DataError, match="features were edited"):
        net.predict([edited[:2], edited[2:]])
    expected = net.output(StandardScaler().fit(X).transform(edited.features))
    assert_close(net.predict(net.preprocessor(edited)).values, expected)
    assert_close(net.output(net.preprocessor(edited)), expected)


def test_the_calls_agree_on_what_a_normaliser_has_scaled_or_reverted(table, path):
    net = classifier(table)
    scaled, turned = net.preprocessor(table), read_csv(path, "kind", features=["c", "a", "b"])
    expected = finetuned(net, table).predict(X).values
    for given in scaled, net.preprocessor.revert(scaled), turned:
        assert_close(net.output(given), net.output(SCALED))
        assert_close(net.predict(given).values, net.output(SCALED))
        np.testing.assert_allclose(finetuned(net, given).predict(X).values, expected, atol=1e-3)
    assert_close(net.predict([table[:5], turned[5:]]).values, net.output(SCALED))


def test_edited_labels_are_refused_if_they_would_be_scaled(path):
    prices = read_csv(path, "price", ignore="kind", regression=True)
    prices.labels[:] = np.log(prices.labels)
    with pytest.raises(DataError, match="labels were edited"):
        regression(prices).evaluate(prices)


@pytest.mark.parametrize(
    "use",
    [
        lambda model, y: model.output(FRAME),
        lambda model, y: model.output({"input": FRAME}),
        lambda model, y: model.evaluate(FRAME, y),
        lambda model, y: model.evaluate(DataSet(FRAME, y)[:4]),
        lambda model, y: model.fit([(FRAME, y)], progress=False),
        lambda model, y: model.fit(SCALED, y, validation_data=(FRAME, y), progress=False),
    ],
)
@pytest.mark.parametrize("as_graph", [False, True])
def test_a_frame_is_refused_with_both_remedies(table, use, as_graph):
    model = classifier(table, as_graph)
    with pytest.raises(DataError, match=r"model.preprocessor\(frame\).*frame.to_numpy\(\)"):
        use(model, table.labels)
    assert model.iteration_count == 0
    assert_close(model.output(model.preprocessor(DataSet(FRAME, {}))), model.output(SCALED))


@pytest.mark.parametrize("as_graph", [False, True])
def test_errors_are_in_the_units_of_the_labels_that_were_given(path, as_graph):
    table = read_csv(path, "price", ignore="kind", regression=True)
    model = regression(table).to_samediff() if as_graph else regression(table)
    predicted = model.output(SCALED)[:, 0] * PRICE.std() + PRICE.mean()
    expected = mean_absolute_error(PRICE, predicted)
    assert_close(model.evaluate(table).mean_absolute_error(0), expected)
    by_hand = model.evaluate(model.preprocessor(table))
    assert_close(by_hand.mean_absolute_error(0), expected / PRICE.std())


def test_sequences_as_read_are_scaled(tmp_path):
    FRAME.assign(walk=np.arange(24) // 7).to_csv(tmp_path / "t.csv", index=False)
    walks = read_csv_sequences(tmp_path / "t.csv", sequence="walk")
    layers = [nn.SimpleRnn(n_out=2), nn.GlobalPoolingLayer()]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(3))
    net.preprocessor = NormalizerStandardize().fit(walks)
    assert_close(net.output(walks)[3:], net.output(SCALED[21:].T[None]))


def test_a_model_reads_images_as_the_folder_that_it_learnt_from(tmp_path):
    for name, grey in ("dark", 20), ("light", 220):
        (tmp_path / name).mkdir()
        Image.new("L", (6, 5), grey).save(tmp_path / name / "0.png")
    net = nn.MultiLayerNetwork(
        [nn.OutputLayer(n_out=2)], input_type=nn.InputType.convolutional(3, 4, 1)
    )
    net.preprocessor = ImagePreprocessor(height=3, width=4, color="L")
    folder = ImageFolder(tmp_path, replace(net.preprocessor, scale=1 / 255))
    with pytest.warns(Note, match="the folder is read with its own"):
        net.evaluate(folder)
    net.fit(folder, progress=False)
    dl4py.save(net, tmp_path / "m.onnx")
    found = dl4py.load(tmp_path / "m.onnx").predict(folder.paths)
    assert_close(found.probabilities, net.output(folder))


def test_finetuning_keeps_the_normaliser_that_the_caller_used(table):
    net, normalizer = classifier(table), NormalizerStandardize().fit(table)
    expected, net.preprocessor = finetuned(net, table).predict(X).values, None
    scaled = normalizer(table)
    np.testing.assert_allclose(finetuned(net, scaled).predict(X).values, expected, atol=1e-3)
    assert net.preprocessor is None
    with pytest.raises(DataError, match="scaled the data already"):
        normalizer(scaled)
    with pytest.raises(DataError, match="several normalisers"):
        finetuned(net, NormalizerStandardize().fit(scaled)(scaled))


def test_label_columns_in_another_order_are_refused(path):
    table, turned = (read_csv(path, x, ignore="kind") for x in (["c", "price"], ["price", "c"]))
    for activation, names in ("sigmoid", None), ("identity", ["c", "price"]):
        layer = nn.OutputLayer(n_in=2, n_out=2, activation=activation, loss="mse")
        net = nn.MultiLayerNetwork([layer], updater=Sgd(1e-6))
        net.fit(table, progress=False)
        assert net.class_names == names
        assert net.predict(table).labels is None
    for use in net.evaluate, net.fit:
        with pytest.raises(DataError, match=r"gives \['c', 'price'\].*are \['price', 'c'\]"):
            use(turned)
    assert_close(net.output(turned), net.output(table))


def test_the_scaling_of_labels_goes_with_the_head(path, table):
    prices = read_csv(path, "price", ignore="kind", regression=True)
    head = nn.OutputLayer(n_out=1, activation="identity", loss="mse")
    net = nn.MultiLayerNetwork([nn.DenseLayer(n_in=3, n_out=4), head], updater=Sgd(0.1))
    net.preprocessor = NormalizerStandardize(fit_label=True).fit(prices)
    body = dl4py.TransferLearning(net).remove_output_layer().build()
    assert_close(body.predict(X).values, net.feed_forward(SCALED)["0"])
    tuned = dl4py.TransferLearning(net).remove_output_layer().add_layer(nn.OutputLayer(n_out=2))
    tuned = tuned.build()
    assert tuned.score(table) == pytest.approx(tuned.score(SCALED, table.labels))
    again = dl4py.TransferLearning(net).remove_output_layer().add_layer(head).build()
    assert net.preprocessor.fit_label
    assert again.preprocessor.fit_label


def test_a_frame_without_names_goes_by_position(table):
    net = classifier(table)
    assert_close(net.predict(pd.DataFrame(X)).values, net.output(SCALED))
