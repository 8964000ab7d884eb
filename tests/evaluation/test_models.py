"""`evaluate` finds out what each output is."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics

import dl4py
from dl4py import ConfigurationError, DataError, DataSet, SameDiff, nn
from dl4py.evaluation import ROC, Evaluation, EvaluationCalibration, RegressionEvaluation, ROCBinary
from dl4py.train import Sgd, TrainingConfig

approx, rng = pytest.approx, np.random.default_rng(1)
X, W = rng.normal(size=(45, 4)).astype("float32"), rng.normal(size=(4, 3)).astype("float32")
LABELS = {
    "kind": rng.integers(3, size=45),
    "tags": rng.integers(2, size=(45, 5)),
    "size": rng.normal(size=(45, 2)),
}


def three_heads():
    return (
        nn.GraphBuilder(seed=1)
        .add_input("in", nn.InputType.feed_forward(4))
        .add_layer("kind", nn.OutputLayer(n_out=3), "in")
        .add_layer("tags", nn.OutputLayer(n_out=5, activation="sigmoid", loss="xent"), "in")
        .add_layer("size", nn.OutputLayer(n_out=2, activation="identity", loss="mse"), "in")
        .set_outputs(*LABELS)
        .build()
    )


def linear():
    sd = SameDiff()
    return sd, (sd.placeholder("x", (None, 4)) @ sd.var("w", W)).rename("logits")


@pytest.mark.parametrize("as_graph", [False, True])
def test_each_output_gets_its_own_kind(as_graph):
    net = three_heads()
    kind, tags, size = net.output(X)
    found = (net.to_samediff() if as_graph else net).evaluate(X, LABELS, batch_size=11)
    assert found["kind"].accuracy == metrics.accuracy_score(LABELS["kind"], kind.argmax(1))
    assert found["tags"].f1() == approx(
        metrics.f1_score(LABELS["tags"], tags > 0.5, average="macro")
    )
    assert found["size"].r_squared() == approx(metrics.r2_score(LABELS["size"], size), rel=1e-5)


def test_the_callers_evaluations_are_filled_in_one_pass():
    net, given = three_heads(), {"tags": [ROCBinary(), RegressionEvaluation()]}
    assert net.evaluate(iter([(X, LABELS)]), evaluations=given) is given
    (roc, errors), tags = given["tags"], net.output(X)[1]
    assert roc.calculate_auc() == approx(metrics.roc_auc_score(LABELS["tags"], tags))
    assert errors.mean_squared_error() == approx(metrics.mean_squared_error(LABELS["tags"], tags))
    for wrong, message in (
        (ROC(), "dict by"),
        ({"tag": ROC()}, "'tags'"),
        ({"tags": ROC}, "such as"),
    ):
        with pytest.raises(ConfigurationError, match=message):
            net.evaluate(X, LABELS, evaluations=wrong)


@pytest.mark.parametrize("format", ["NCW", "NWC"])
@pytest.mark.parametrize(("activation", "loss"), [("softmax", "mcxent"), ("identity", "mse")])
def test_sequences_in_either_layout(format, activation, loss):
    layers = [nn.RnnOutputLayer(n_out=3, activation=activation, loss=loss)]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(4, format=format))
    axis, classes = format.index("C"), LABELS["kind"].reshape(9, 5)
    labels = np.eye(3)[classes] * (1 if activation == "softmax" else 2.5)
    x, y = (np.moveaxis(a, 2, axis) for a in (X.reshape(9, 5, 4), labels))
    rows, mask = np.moveaxis(net.output(x), axis, 2), LABELS["tags"][:9] == 1
    for model, given in (net, mask), (net.to_samediff(), None):
        kept = mask | (given is None)
        found = model.evaluate(DataSet(x, y, labels_mask=given), batch_size=4)
        if activation == "softmax":
            assert found.accuracy == metrics.accuracy_score(classes[kept], rows[kept].argmax(1))
        else:
            assert found.r_squared() == approx(metrics.r2_score(labels[kept], rows[kept]), 1e-5)


@pytest.mark.parametrize("loss", ["softmax_cross_entropy", "sigmoid_cross_entropy", None])
def test_logits_become_probabilities(loss, tmp_path):
    (sd, logits), one_hot = linear(), np.eye(3)[LABELS["kind"]]
    if loss:
        getattr(sd.loss, loss)(sd.placeholder("y", (None, 3)), logits)
        sd.training_config = TrainingConfig(updater=Sgd(), features="x", labels="y")
    else:
        dl4py.save(sd, tmp_path / "m.onnx")
        sd = dl4py.load(tmp_path / "m.onnx")
    chances = special.expit(X @ W) if loss and "sigm" in loss else special.softmax(X @ W, 1)
    found = sd.evaluate(X, one_hot, evaluations=EvaluationCalibration())
    assert found.brier_score() == approx(metrics.mean_squared_error(one_hot, chances), rel=1e-5)


def test_a_network_without_a_loss():
    layers = [nn.DenseLayer(n_out=3, activation="softmax")]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.feed_forward(4))
    net.class_names = "abc"
    expected = metrics.recall_score(LABELS["kind"] == 1, net.output(X).argmax(1) == 1)
    assert net.evaluate(X, LABELS["kind"]).recall("b") == approx(expected)


def test_a_graph_trained_by_squared_error_is_a_regression():
    (sd, output), one_hot = linear(), np.eye(3)[LABELS["kind"]]
    sd.loss.mean_squared_error(sd.placeholder("y", (None, 3)), output)
    sd.training_config = TrainingConfig(updater=Sgd(), features="x", labels="y")
    assert sd.evaluate(X, one_hot).r_squared() == approx(metrics.r2_score(one_hot, X @ W), rel=1e-5)
    accuracy = metrics.accuracy_score(LABELS["kind"], (X @ W).argmax(1))
    assert sd.evaluate(X, one_hot, evaluations=Evaluation()).accuracy == accuracy


def test_labels_that_leave_the_task_in_doubt_are_refused():
    sd, tags = linear()[0], LABELS["tags"][:, :3]
    with pytest.raises(ConfigurationError, match="no softmax or sigmoid"):
        sd.evaluate(X, tags)
    with pytest.raises(DataError, match="later ones are not"):
        sd.evaluate([(X[:3], np.eye(3)), (X, tags)])
    found = sd.evaluate(X, tags, evaluations=ROCBinary())
    assert found.calculate_auc() == approx(metrics.roc_auc_score(tags, X @ W))
