import numpy as np
import pytest
from sklearn import metrics
from support.distributed_cases import lstm
from support.runs import sequences

from dl4py import DataError, DataSet, Dl4pyError, ShapeError, nn
from dl4py.train import Adam, TrainingListener

RNG = np.random.default_rng(0)
X = RNG.normal(size=(50, 4))
Y = X[:, :3].argmax(1)


def mlp(seed=0, **head):
    layers = [
        nn.DenseLayer(n_in=4, n_out=8, activation="tanh"),
        nn.OutputLayer(**{"n_out": 3} | head),
    ]
    return nn.MultiLayerNetwork(layers, updater=Adam(0.05), seed=seed)


def scores(*data, seed=0, **options):
    return mlp(seed).fit(*data, progress=False, **options).scores


def test_fit_learns_and_reports(capsys):
    net = mlp()
    before = net.score(X, Y)
    history = net.fit(X, Y, epochs=12, batch_size=50, validation_data=(X[:20], Y[:20]))
    assert history.scores[0] == pytest.approx(before)
    assert history.validation_scores[-1] == pytest.approx(net.score(X[:20], Y[:20]))
    assert history.validation_accuracies[-1] >= 0.9
    assert len(history.plot().axes) == 2
    printed = capsys.readouterr()
    assert not printed.out
    assert f"epoch 12/12  score {history.scores[-1]:.4f}  held-out score" in printed.err


def test_arrays_are_shuffled_by_the_seed_and_batches_keep_their_order():
    assert scores(X, Y, batch_size=16) == scores(DataSet(X, Y), batch_size=16)
    batches = [(X[i : i + 16], Y[i : i + 16]) for i in range(0, 50, 16)]
    assert len(scores(X, Y, batch_size=16)) == len(batches)
    assert scores(batches)[0] == pytest.approx(mlp().score(*batches[0]))
    assert scores(batches)[0] != scores(X, Y, batch_size=16)[0]
    assert scores(iter(batches)) == scores(batches)
    assert scores(tuple(batches[:2])) == scores(batches[:2])


def test_two_calls_train_as_one_of_two_epochs():
    net = mlp()
    apart = [s for _ in range(2) for s in net.fit(X, Y, batch_size=8, progress=False).scores]
    assert apart == scores(X, Y, batch_size=8, epochs=2)


@pytest.mark.parametrize("labels", [np.eye(3)[Y], Y[:, None], Y.astype(float), Y.tolist()])
def test_labels_are_one_hot_or_class_numbers(labels):
    assert scores(X, labels) == scores(X, Y)


def test_class_weights_scale_each_example():
    net, weights = mlp(), np.array([3.0, 1.0, 0.5])
    expected = metrics.log_loss(Y, net.output(X), sample_weight=weights[Y], normalize=False) / 50
    assert scores(X, Y, batch_size=50, class_weights=weights) == [pytest.approx(expected)]


def test_evaluation_matches_scikit_learn():
    net = mlp()
    predicted, found = net.output(X).argmax(1), net.evaluate(X, Y, batch_size=7)
    np.testing.assert_equal(found.confusion_matrix, metrics.confusion_matrix(Y, predicted))
    binary = mlp(n_out=1, activation="sigmoid", loss="xent")
    expected = metrics.accuracy_score(Y == 0, binary.output(X) > 0.5)
    assert binary.evaluate(X, Y == 0).accuracy == expected


def test_listeners_are_added_and_removed_by_type():
    class Scores(TrainingListener, list):
        def iteration_done(self, model, score):
            self.append(score)

    class Epochs(TrainingListener, list):
        def on_epoch_end(self, model, history):
            self.append(model.epoch_count)

    net, seen, epochs = mlp(), Scores(), Epochs()
    net.add_listeners(seen, epochs)
    first = net.fit(X, Y, progress=False).scores
    net.remove_listeners(Scores)
    net.fit(X, Y, progress=False)
    assert (seen, epochs, len(net.listeners)) == (first, [1, 2], 1)


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ((X, np.r_[Y[:-1], 3]), {}, DataError, "from 0 to 2, found 3 in example 49"),
        ((X, Y + 0.5), {}, DataError, "whole numbers"),
        ((X, Y.astype(str)), {}, DataError, "labels must be numbers"),
        ((X, np.eye(4)[Y]), {}, ShapeError, r"\[batch, 3\], or class numbers as \[batch\]"),
        ((X, Y[:-1]), {}, DataError, "50 in features, 49 in labels"),
        ((X[:0], Y[:0]), {}, DataError, "no examples"),
        (([],), {}, DataError, "no batches"),
        ((X,), {}, DataError, "labels are missing"),
        ((iter([(X, Y)]),), {"epochs": 2}, DataError, "lasts for one epoch"),
        ((X, Y), {"class_weights": [1, 2]}, DataError, "expected 3 class weights"),
        ((X, Y), {"validation_data": (X[:, :2], Y)}, ShapeError, "wrong shape"),
        ((X * np.nan, Y), {}, Dl4pyError, "score is nan at iteration 0"),
    ],
)
def test_bad_data_is_named_and_changes_nothing(data, options, error, message):
    net = mlp()
    with pytest.raises(error, match=message):
        net.fit(*data, batch_size=8, progress=False, **options)
    np.testing.assert_equal(net.params(), mlp().params())


def test_evaluation_takes_any_class_names_and_no_nan():
    net = mlp()
    net.class_names = np.array([7, 8, 9])
    assert "\n  9 " in net.evaluate(X, Y).stats()
    with pytest.raises(DataError, match="NaN"):
        net.evaluate(X * np.nan, Y)


def test_a_sigmoid_takes_no_class_beyond_1():
    with pytest.raises(DataError, match="from 0 to 1, found 2"):
        mlp(n_out=1, activation="sigmoid", loss="xent").fit(X, Y)


@pytest.mark.parametrize("as_graph", [False, True])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation_data": []}, "holds no batches"),
        ({"validation_data": (np.zeros((2, 9)), [0, 1])}, "wrong shape"),
        ({"batch_size": 2.5}, "a whole number, found 2.5"),
        ({"batch_size": None}, "a whole number, found None"),
    ],
)
def test_what_would_fail_later_is_refused_before_the_first_step(as_graph, options, message):
    model = mlp().to_samediff() if as_graph else mlp()
    with pytest.raises(Dl4pyError, match=message):
        model.fit(X, Y, **options)
    assert model.iteration_count == 0


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_class_weights_are_finite_and_not_negative(weight):
    with pytest.raises(DataError, match="class weights must be finite"):
        mlp().fit(X, Y, class_weights=[1, weight, 2])


@pytest.mark.parametrize("length", [None, 2])
def test_the_progress_line_tells_a_pieces_score_from_a_sequences(length, capsys):
    lstm(tbptt_length=length).fit(sequences(), validation_data=sequences())
    line = capsys.readouterr().err
    assert ("per piece  held-out" in line, "per sequence" in line) == (bool(length),) * 2


def test_a_launch_that_lacks_a_setting_is_explained(monkeypatch):
    monkeypatch.delenv("MASTER_PORT", raising=False)
    for name, value in {"MASTER_ADDR": "127.0.0.1", "WORLD_SIZE": "2", "RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(Dl4pyError, match=r"MASTER_PORT.*Start it with torchrun"):
        mlp().fit(X, Y)
