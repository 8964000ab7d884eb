"""On CUDA, float32 is not rounded to TF32 unasked. Without a GPU, the CPU is taken for one."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch
from torch import backends

import dl4py
from dl4py import nn
from dl4py.runtime import tf32

SETTINGS = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul
SEEN = []


def in_force():
    return [setting.fp32_precision for setting in SETTINGS]


def noting(x, *gradient):
    SEEN.append(in_force())
    if x.min() < 0:
        raise ArithmeticError
    return x


@pytest.fixture
def graph(monkeypatch):
    """It notes the settings in its forward and in its backward pass."""
    monkeypatch.setattr(tf32, "DEVICES", ["cpu"])
    SEEN.clear()
    sd, op = dl4py.SameDiff(), dl4py.register_op("noting", gradient=noting)(lambda x: noting(x))
    sd.set_loss_variables(
        sd.sum(op(sd.var("w", np.ones(3, "float32")) * sd.placeholder("x", (3,))))
    )
    return sd


@pytest.mark.parametrize(
    ("precision", "mode"), [("float32", "ieee"), ("bfloat16", "ieee"), ("tf32",) * 2]
)
def test_both_passes_follow_the_models_precision(graph, precision, mode):
    before, graph.precision = in_force(), precision
    graph.calculate_gradients({"x": np.ones(3, "float32")})
    forward, backward = SEEN
    assert forward == backward == [mode] * 3
    assert in_force() == before
    with pytest.raises(ArithmeticError):
        graph.output({"x": -np.ones(3, "float32")})
    assert (SEEN[-1], in_force()) == ([mode] * 3, before)


@pytest.mark.parametrize("setting", [backends, backends.cudnn, backends.cuda.matmul])
def test_what_the_caller_has_set_holds_for_its_own_code_alone(graph, setting):
    defaults = in_force()
    setting.fp32_precision = "tf32"
    try:
        own = in_force()
        graph.output({"x": np.ones(3, "float32")})
        assert (SEEN, in_force()) == ([["ieee"] * 3], own)
    finally:
        setting.fp32_precision = "none"
    assert in_force() == defaults  # so nothing that inherited has got a value of its own
    assert backends.cudnn.allow_tf32  # which raises if the old and the new settings disagree


@pytest.mark.parametrize("first", [False, True])
def test_float32_wins_while_runs_overlap(first):
    before = in_force()
    with ExitStack() as earlier, ExitStack() as later:
        earlier.enter_context(tf32.allowing(first))
        later.enter_context(tf32.allowing(not first))
        assert in_force() == ["ieee"] * 3
        earlier.close()
        assert in_force() == ["ieee" if first else "tf32"] * 3
    assert in_force() == before


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(
    "layer", [nn.Convolution1DLayer(n_out=64, kernel_size=3), nn.LSTM(n_out=64)]
)
def test_cuda_has_the_cpus_accuracy(layer):
    """TF32 keeps 11 bits, so it would be off by some 3e-4 of the largest value."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(32, 64, 16)).astype("float32"), rng.integers(3, size=32)

    def results(device):
        layers = [layer, layer, nn.GlobalPoolingLayer(pooling_type="avg"), nn.OutputLayer(n_out=3)]
        model = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(64), device=device)
        return model.output(x), *model.gradients(x, y).values()

    for found, expected in zip(results("cuda"), results("cpu"), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * np.abs(expected).max())
