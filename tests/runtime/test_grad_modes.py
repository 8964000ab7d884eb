"""A model trains under `torch.inference_mode` and `torch.no_grad`, and after them."""

import copy
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support.small_models import onnx_cnn

import dl4py
from dl4py import nn, train

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(24, 3, 10, 8)).astype("float32"), RNG.integers(5, size=24)
MODES = pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])


def network(_):
    layers = [
        nn.FrozenLayer(nn.ConvolutionLayer(n_out=4, kernel_size=3, activation="relu")),
        nn.ConvolutionLayer(n_out=4, kernel_size=2, dilation=2, activation="tanh"),
        nn.BatchNormalization(),
        nn.AutoEncoder(n_out=6),
        nn.OutputLayer(n_out=5),
    ]
    input_type = nn.InputType.convolutional(10, 8, 3)
    return nn.MultiLayerNetwork(layers, input_type=input_type, updater=train.Adam(0.01))


def loaded(folder):
    (model := network(folder)).fit(X, Y, progress=False)
    dl4py.save(model, folder / "model.zip")
    return dl4py.load(folder / "model.zip")


def imported(folder):
    sd = dl4py.load(onnx_cnn(folder / "cnn.onnx"))
    transfer = dl4py.TransferLearning(sd).fine_tune_configuration(updater=train.Adam(0.01))
    return transfer.add_layer("out", nn.OutputLayer(n_out=5), "logits").set_outputs("out").build()


def life(make, folder, modes):
    """Its outputs after each stage, which runs in that stage's mode."""
    stages = iter(modes)
    with next(stages)():
        model = copy.deepcopy(make(folder))
    with next(stages)():
        outputs = [model.output(X)]
    for mode in stages:
        with mode():
            model.fit(X, Y, batch_size=2, progress=False)  # enough steps to be taped
        outputs.append(model.output(X))
    return outputs


@MODES
@pytest.mark.parametrize("make", [network, loaded, imported])
@pytest.mark.parametrize("stage", ["made", "first run", "first fit", "later fit", "all"])
def test_a_model_trains_alike_whatever_happened_without_gradients(make, stage, mode, tmp_path):
    stages = "made", "first run", "first fit", "later fit"
    expected = life(make, tmp_path, [nullcontext] * 4)
    found = life(make, tmp_path, [mode if stage in (x, "all") else nullcontext for x in stages])
    np.testing.assert_equal(found, expected)
    with pytest.raises(AssertionError):
        np.testing.assert_equal(found[0], found[1])


@MODES
def test_pretraining_and_a_networks_gradients(mode):
    def results(model):
        model.pretrain(X, progress=False)
        return model.params(), model.gradients(X, Y)

    with mode():
        found = results(network(None))
    np.testing.assert_equal(found, results(network(None)))
    assert not np.array_equal(found[0], network(None).params())


@MODES
def test_calculate_gradients(mode):
    sd, x = dl4py.SameDiff(), np.array([1, 2, 3], "float32")
    w, axes = sd.var("w", np.ones(3, "float32")), sd.placeholder("axes", (1,), "int64")
    scaled = sd.permute(w * sd.placeholder("x", (3,)) * x, axes)  # planned when the data arrives
    sd.set_loss_variables(sd.sum(scaled))
    for context in mode, nullcontext:
        with context():
            found = sd.calculate_gradients({"x": x, "axes": [0]}, ["w"])
        np.testing.assert_array_equal(found["w"], x * x)


@MODES
def test_the_callers_own_module_feeds_fit_without_gradients(mode):
    scale = torch.ones(1, requires_grad=True)
    with mode():
        batches = (((torch.tensor(X) * scale).numpy(), Y) for _ in range(2))
        assert len(network(None).fit(batches, progress=False).scores) == 2
        assert not torch.is_grad_enabled()
