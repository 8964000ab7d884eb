"""Normalisation, scaling and frozen layers where DL4J is no reference, against PyTorch."""

import numpy as np
import pytest
import scipy
import torch
import torch.nn.functional as F

import dl4py
from dl4py import nn
from dl4py.errors import PortabilityWarning, ShapeError
from dl4py.runtime import to_numpy

ROWS = nn.InputType.feed_forward(4)
each_layout = pytest.mark.parametrize("channels_last", [False, True])


def network(input_type, *layers, **settings):
    built = nn.MultiLayerNetwork(layers, input_type=input_type, dtype="float64", **settings)
    built.set_params(np.random.default_rng(1).uniform(0.1, 0.9, built.num_params()))
    return built


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def assert_like_torch(net, function):
    """The training-time output, and the input's gradient, for a function on channels-first."""
    [input_type] = net._assembly.configuration.inputs.values()
    x = torch.tensor(normal(3, *input_type.shape), requires_grad=True)
    axis = -1 if input_type.channels_last else 1
    expected = function(x.movedim(axis, 1)).movedim(1, axis)
    [name], [output] = net.inputs, net.outputs
    np.testing.assert_allclose(net.output(to_numpy(x), train=True), to_numpy(expected))

    graph = net._assembly.graph
    loss = dl4py.ops.sigmoid(graph[output])
    executor, feeds = net._runner._prepare(net._runner.unlabelled(to_numpy(x), None))
    found = executor.gradients(feeds, loss.name, [name]).gradients[name]
    torch.testing.assert_close(found.cpu(), torch.autograd.grad(expected.sigmoid().sum(), x)[0])


@each_layout
def test_local_response_normalization(channels_last):
    layer = nn.LocalResponseNormalization(k=1.5, n=3, alpha=0.4, beta=0.6)
    net = network(nn.InputType(6, (5, 4), channels_last), layer)
    assert_like_torch(net, lambda x: F.local_response_norm(x, 3, 0.4 * 3, 0.6, 1.5))


@each_layout
@pytest.mark.parametrize("space", [(7,), (4, 6, 5)])
def test_batch_norm_on_sequences_and_volumes(space, channels_last):
    net = network(nn.InputType(2, space, channels_last), nn.BatchNormalization())
    gamma, beta = (torch.tensor(net.param_table()[key]) for key in ("0_gamma", "0_beta"))
    assert_like_torch(net, lambda x: F.batch_norm(x, None, None, gamma, beta, training=True))


@each_layout
def test_locked_batch_norm_applies_its_constants_only_as_a_pair(channels_last):
    images = nn.InputType(2, (5, 4), channels_last)
    for beta, scale in (0.3, 1.5), (0.0, 1.0):
        net = network(images, nn.BatchNormalization(lock_gamma_beta=True, gamma=1.5, beta=beta))
        assert_like_torch(
            net, lambda x, a=scale, b=beta: a * F.batch_norm(x, None, None, training=True) + b
        )


def test_layer_norm_of_equal_values_is_the_bias_and_has_a_gradient():
    dense = nn.DenseLayer(n_out=5, has_layer_norm=True, activation="identity")
    net, x = network(ROWS, dense, nn.OutputLayer(n_out=3)), np.zeros((1, 4))
    np.testing.assert_array_equal(net.output(x, ["0"])["0"][0], net.param_table()["0_b"])
    assert all(np.isfinite(gradient).all() for gradient in net.gradients(x, [1]).values())


def test_a_dropout_layer_zeroes_masked_steps():
    x, mask = normal(2, 4, 3), np.array([[1, 1, 0], [1, 0, 0]])
    net = network(nn.InputType.recurrent(4), nn.DropoutLayer())
    np.testing.assert_array_equal(net.output(x, features_mask=mask), x * mask[:, None])


def test_prelu_needs_the_sizes_that_it_does_not_share():
    any_size = nn.InputType.convolutional(None, None, 2)
    assert network(any_size, nn.PReLULayer(shared_axes=(2, 3))).num_params() == 2
    with pytest.raises(ShapeError, match="put the axes of unknown size in shared_axes"):
        network(any_size, nn.PReLULayer())
    with pytest.raises(ShapeError, match="shared_axes from 1 to 3"):
        network(any_size, nn.PReLULayer(shared_axes=(0,)))
    with pytest.raises(ShapeError, match="expected the shape"):
        network(any_size, nn.PReLULayer(input_shape=(2, 5, 4))).output(normal(3, 2, 1, 4))


def changed_by_training(net):
    before = net.param_table()
    net.fit(normal(6, 4), np.arange(6) % 3, epochs=2, progress=False)
    return {name for name, value in net.param_table().items() if (value != before[name]).any()}


def test_batch_norm_inside_frozen_layer_with_backprop_stays_while_earlier_layers_learn():
    frozen = nn.FrozenLayerWithBackprop(nn.BatchNormalization())
    net = network(ROWS, nn.DenseLayer(n_out=5), frozen, nn.OutputLayer(n_out=3))
    assert changed_by_training(net) == {"0_W", "0_b", "2_W", "2_b"}
    np.testing.assert_array_equal(net.output(normal(3, 4), train=True), net.output(normal(3, 4)))


def test_penalties_do_not_move_frozen_weights():
    frozen = nn.FrozenLayerWithBackprop(nn.OutputLayer(n_out=3))
    assert changed_by_training(network(ROWS, nn.DenseLayer(n_out=5), frozen, l2=0.1)) == {
        "0_W",
        "0_b",
    }


def test_a_frozen_layer_stops_only_the_gradient_that_passes_through_it():
    net = (
        nn.GraphBuilder()
        .add_input("in", ROWS)
        .add_layer("hidden", nn.DenseLayer(n_out=5), "in")
        .add_layer("beside", nn.DenseLayer(n_out=6), "in")
        .add_layer("frozen", nn.FrozenLayer(nn.DenseLayer(n_out=2)), "hidden")
        .add_vertex("both", nn.MergeVertex(), "frozen", "beside")
        .add_layer("out", nn.OutputLayer(n_out=3), "both")
        .set_outputs("out")
        .build()
    )
    assert changed_by_training(net) == {"beside_W", "beside_b", "out_W", "out_b"}


def test_softmax_runs_over_the_channels_unless_told_otherwise():
    x, sequences = normal(2, 4, 3), nn.InputType.recurrent(4)
    for last, axis in (False, 1), (True, 2):
        net = network(
            sequences, nn.ActivationLayer(activation="softmax", softmax_on_last_axis=last)
        )
        np.testing.assert_allclose(net.output(x), scipy.special.softmax(x, axis))


@pytest.mark.parametrize(
    ("input_type", "layer", "remark"),
    [
        (nn.InputType(4, (7,)), nn.ActivationLayer(activation="softmax"), "last axis"),
        (nn.InputType(4, (7,)), nn.BatchNormalization(), "NCW"),
        (nn.InputType(4, (2, 5, 6), True), nn.BatchNormalization(), "NDHWC"),
        (ROWS, nn.FrozenLayer(nn.OutputLayer(n_out=3)), "FrozenLayerWithBackprop"),
    ],
)
def test_saving_warns_of_what_dl4j_would_not_compute(input_type, layer, remark, tmp_path):
    net, x = network(input_type, nn.PReLULayer(), layer), normal(3, *input_type.shape)
    with pytest.warns(PortabilityWarning, match=remark):
        dl4py.save(net, tmp_path / "model.zip")
    np.testing.assert_array_equal(dl4py.load(tmp_path / "model.zip").output(x), net.output(x))
