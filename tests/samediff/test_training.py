"""Graphs in the one training loop."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris

from dl4py import ConfigurationError, DataError, DataSet, SameDiff, nn
from dl4py.train import Adam, Nesterovs, Sgd, TrainingConfig

X, CLASSES = load_iris(return_X_y=True)
Y = np.eye(3)[CLASSES]
W, B = np.random.default_rng(0).normal(size=(4, 3)) / 10, np.array([0.1, 0.0, -0.1])


def classifier(updater, **settings):
    sd = SameDiff()
    x, labels = sd.placeholder("x", (None, 4), float), sd.placeholder("labels", (None, 3), float)
    with sd.name_scope("dense"):
        logits = x @ sd.var("w", W) + sd.var("b", B)
    sd.nn.softmax(logits, name="probs")
    sd.loss.softmax_cross_entropy(labels, logits, name="loss")
    sd.training_config = TrainingConfig(updater=updater, features="x", labels="labels", **settings)
    return sd


def steps(sd, count=1):
    return sd.fit([(X, Y)] * count, progress=False).scores


def test_steps_and_scores_are_those_of_torch_with_l2_on_biases_too():
    sd = classifier(Sgd(0.05), l2=0.3)
    w, b = torch.tensor(W, requires_grad=True), torch.tensor(B, requires_grad=True)
    optimizer, scores = torch.optim.SGD([w, b], 0.05, weight_decay=0.3), []
    for _ in range(4):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(torch.tensor(X) @ w + b, torch.tensor(CLASSES))
        scores.append((loss + 0.15 * (w.square().sum() + b.square().sum())).item())
        loss.backward()
        optimizer.step()
    np.testing.assert_allclose(steps(sd, 4), scores)
    np.testing.assert_allclose(sd["dense/b"].eval(), b.detach())
    assert (sd.iteration_count, sd.epoch_count) == (4, 1)


def test_it_learns_from_class_numbers_and_predicts_without_labels():
    sd = classifier(Adam(0.05))
    history = sd.fit(X, CLASSES, epochs=25, validation_data=(X, Y), progress=False)
    accuracy = np.mean(sd.output(X).argmax(1) == CLASSES)
    assert sd.evaluate(X, CLASSES).accuracy == history.validation_accuracies[-1] == accuracy > 0.9
    with pytest.raises(DataError, match="from 0 to 2, found 3 in example 100"):
        sd.fit(X, CLASSES + 1)


def test_a_constant_stays_and_learns_again_as_a_variable():
    sd = classifier(Adam(0.05))
    sd["dense/w"].convert_to_constant()
    steps(sd)
    np.testing.assert_array_equal(sd["dense/w"].eval(), W)
    sd["dense/w"].convert_to_variable()
    steps(sd)
    assert (sd["dense/w"].eval() != W).all()
    for name in "dense/w", "dense/b":
        sd[name].convert_to_constant()
    with pytest.raises(ConfigurationError, match="nothing is left to train"):
        steps(sd)


def test_renaming_in_the_middle_of_training_changes_nothing():
    plain, renamed = classifier(Nesterovs(0.01)), classifier(Nesterovs(0.01))
    steps(plain, 2), steps(renamed, 2)
    for old, new in ("dense/w", "kernel"), ("x", "flowers"), ("loss", "cost"):
        renamed[old].rename(new)
    assert steps(renamed, 3) == steps(plain, 3)
    assert renamed.training_config.features == ("flowers",)


def test_learning_rates_by_variable_and_by_scope():
    sd = classifier(Sgd(0.1))
    sd.set_learning_rate(0.2, "dense")
    sd.set_learning_rate(0.5, "dense/b")
    gradients = sd.calculate_gradients({"x": X, "labels": Y})
    steps(sd)
    np.testing.assert_allclose(sd["dense/w"].eval(), W - 0.2 * gradients["dense/w"])
    np.testing.assert_allclose(sd["dense/b"].eval(), B - 0.5 * gradients["dense/b"])
    sd.set_learning_rate(0.3)
    assert sd.get_learning_rate("dense/b") == 0.3


def test_maximising_adds_the_step():
    sd = classifier(Sgd(0.1), minimize=False)
    gradient = sd.calculate_gradients({"x": X, "labels": Y})["dense/w"]
    steps(sd)
    np.testing.assert_allclose(sd["dense/w"].eval(), W + 0.1 * gradient)


def test_masks_reach_their_placeholders_and_are_never_dropped():
    sd, mask = SameDiff(), np.array([[1.0, 0.0], [1.0, 1.0], [0.0, 1.0]])
    x, y, m = (sd.placeholder(name, (None, 2), float) for name in "xym")
    sd.set_loss_variables((x * sd.var("w", np.ones(2)) - y) * m)
    data = DataSet(X[:3, :2], X[:3, 2:], labels_mask=mask)
    sd.training_config = TrainingConfig(updater=Sgd(1), features="x", labels="y")
    with pytest.raises(DataError, match="'y' has a mask"):
        sd.fit(data)
    sd.training_config = TrainingConfig(updater=Sgd(1), features="x", labels="y", labels_masks="m")
    sd.fit(data, progress=False)
    np.testing.assert_allclose(sd["w"].eval(), 1 - (X[:3, :2] * mask).sum(0))
    errors = np.abs(X[:3, :2] * sd["w"].eval() - X[:3, 2:])
    assert sd.evaluate(data).mean_absolute_error(0) == pytest.approx(errors[:2, 0].mean())


def test_what_is_missing_is_named():
    sd = classifier(Sgd())
    with pytest.raises(ConfigurationError, match="no placeholder 'probs'"):
        sd.training_config = TrainingConfig(updater=Sgd(), features="probs")
    sd.set_loss_variables()
    with pytest.raises(ConfigurationError, match="set_loss_variables"):
        steps(sd)
    sd.training_config = None
    with pytest.raises(ConfigurationError, match="no training_config"):
        steps(sd)


def network(**settings):
    layers = [
        nn.DenseLayer(n_out=6, activation="tanh", name="hidden"),
        nn.BatchNormalization(),
        nn.OutputLayer(n_out=3, dropout=nn.Dropout(keep=0.8), name="out"),
    ]
    return nn.MultiLayerNetwork(layers, input_type=nn.InputType.feed_forward(4), seed=1, **settings)


def test_a_network_as_a_graph_predicts_and_trains_on_alike():
    net = network(updater=Adam(0.01))
    steps(net, 2)
    sd = net.to_samediff()
    assert steps(sd, 3) == steps(net, 3)
    np.testing.assert_array_equal(sd.output(X), net.output(X))
    assert sd.evaluate(X, CLASSES).accuracy == net.evaluate(X, CLASSES).accuracy


def test_settings_that_one_configuration_cannot_hold_are_not_approximated():
    assert network(l2=0.1).to_samediff().training_config is None


def test_a_graph_without_labels_trains_on_features_alone():
    sd = SameDiff()
    x = sd.placeholder("x", (None, 4))
    sd.loss.mean_squared_error(x, x * sd.var("gain", 0.0))
    sd.training_config = TrainingConfig(updater=Sgd(0.02), features="x")
    sd.fit(X, epochs=3, progress=False)
    assert sd["gain"].eval() == pytest.approx(1, abs=1e-3)
