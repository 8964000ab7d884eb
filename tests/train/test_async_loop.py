"""The loop for a GPU must leave a model as the plain loop does. Here it runs on the CPU."""

import warnings

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dl4py import listeners, nn, train
from dl4py.errors import DataError, Dl4pyError
from dl4py.train import async_loop
from dl4py.train.progress import ProgressBar


@pytest.fixture(autouse=True)
def on_pytorchs_kernels(monkeypatch):
    """As on a GPU. The fused update rounds differently."""
    monkeypatch.setattr("dl4py.train.update.step.can_fuse", lambda weights: False)


def run_late(monkeypatch):
    monkeypatch.setattr("dl4py.train.model.may_run_async", lambda device, listeners: True)


def network(**options):
    layers = [
        nn.DenseLayer(n_in=4, n_out=5, activation="tanh", dropout=nn.Dropout(keep=0.8)),
        nn.BatchNormalization(),
        nn.OutputLayer(n_out=3),
    ]
    return nn.MultiLayerNetwork(
        layers,
        updater=train.Adam(0.05),
        l2=0.01,
        weight_decay=0.01,
        constraints=[nn.MinMaxNormConstraint(0.1, 0.2, rate=0.1)],
        gradient_normalization="clip_l2_per_layer",
        **options,
    )


def batches(*shape):
    rng = np.random.default_rng(0)
    return [(rng.normal(size=(6, 4, *shape)), rng.integers(3, size=(6, *shape))) for _ in range(19)]


def ending(model, data):
    try:
        outcome = vars(model.fit(data, epochs=2, progress=False))
    except (Dl4pyError, KeyboardInterrupt) as error:
        outcome = repr(error)
    return (
        outcome,
        model.params(),
        model.updater_state(),
        model.training_state.clock,
        model.training_state.position,
    )


@pytest.mark.parametrize("spoilt", [None, 0, 7, 10, 18])
@pytest.mark.parametrize("value", [np.nan, np.inf])  # tanh hides the second from the score
def test_it_ends_with_the_same_model_and_error(monkeypatch, spoilt, value):
    data = batches()
    if spoilt is not None:
        data[spoilt][0][:, 1] = value
    expected = ending(network(), data)
    assert expected[3].iteration == (38 if spoilt is None else spoilt)
    run_late(monkeypatch)
    np.testing.assert_equal(ending(network(), data), expected)


@pytest.mark.parametrize("error", [KeyboardInterrupt, DataError, None])
def test_queued_steps_are_counted_when_it_is_broken_off(monkeypatch, error):
    class Breaking:
        def __init__(self):
            self.model = network()

        def __iter__(self):
            yield from batches()[:10]
            if error:
                raise error
            self.model.stop_training()
            yield from batches()

    expected = ending((data := Breaking()).model, data)
    assert expected[4].batches == (10 if error else 11)
    run_late(monkeypatch)
    np.testing.assert_equal(ending((data := Breaking()).model, data), expected)


def test_truncated_bptt_carries_its_state(monkeypatch):
    layers = [nn.LSTM(n_in=4, n_out=5), nn.RnnOutputLayer(n_out=3)]
    expected = ending(nn.MultiLayerNetwork(layers, tbptt_length=3), batches(7)[:3])
    run_late(monkeypatch)
    found = ending(nn.MultiLayerNetwork(layers, tbptt_length=3), batches(7)[:3])
    np.testing.assert_equal(found, expected)


def test_a_step_reads_no_number_from_the_device(monkeypatch):
    class Reads(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, kernel, types, arguments=(), options=None):
            self.count += kernel is torch.ops.aten._local_scalar_dense.default
            return kernel(*arguments, **options or {})

    with Reads() as plain:
        network().fit(batches(), progress=False)
    run_late(monkeypatch)
    with Reads() as late:
        network().fit(batches(), progress=False)
    assert late.count == 0 < plain.count


def test_only_listeners_to_iterations_make_it_wait():
    gpu, patient = torch.device("cuda"), [ProgressBar(0, 1, 1), train.TrainingListener()]
    assert async_loop.may_run_async(gpu, patient)
    assert not async_loop.may_run_async(gpu, [*patient, listeners.ScoreIterationListener()])
    assert not async_loop.may_run_async(torch.device("cpu"), patient)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_gpu_is_waited_for_once_in_several_steps():
    model, data = network(device="cuda"), batches()[:8]
    model.fit(data[:1], progress=False)
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            model.fit(data, progress=False)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = sum("called a synchronizing" in str(x.message) for x in caught)
    assert waits == 1  # for the eight scores
