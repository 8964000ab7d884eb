"""A source that refills one buffer gives the results of one that makes new arrays."""

import numpy as np
import pytest
import torch

import dl4py
from dl4py import nn
from dl4py.data import NormalizerMinMaxScaler, NormalizerStandardize
from dl4py.evaluation import ROC, EvaluationCalibration, RegressionEvaluation
from dl4py.train import Sgd

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 6, 4)).astype("float32")
Y = np.eye(2, dtype="float32")[RNG.integers(2, size=(5, 6))]


def refilled(*arrays):
    buffers = [np.empty_like(array[0]) for array in arrays]
    for parts in zip(*arrays, strict=True):
        for buffer, part in zip(buffers, parts, strict=True):
            buffer[...] = part
        yield tuple(buffers) if buffers[1:] else buffers[0]


class Refilling:
    def __init__(self, *arrays):
        self._arrays = arrays

    def __iter__(self):
        return refilled(*self._arrays)


def network(autoencoders=1):
    layers = [nn.AutoEncoder(n_in=4, n_out=4) for _ in range(autoencoders)]
    return nn.MultiLayerNetwork([*layers, nn.OutputLayer(n_out=2)], updater=Sgd(0.1), seed=1)


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize(("source", "epochs"), [(refilled, 1), (Refilling, 2)])
def test_pretraining(layers, source, epochs):
    found, expected = network(layers), network(layers)
    found.pretrain(source(X), epochs=epochs, progress=False)
    expected.pretrain(list(X), epochs=epochs, progress=False)
    np.testing.assert_array_equal(found.params(), expected.params())


def trained(data):
    history = (net := network()).fit(data, epochs=3, validation_data=data, progress=False)
    return net.params(), vars(history)


def evaluated(data):
    kinds = [ROC(), RegressionEvaluation(), EvaluationCalibration()]
    return [x.stats() for x in network().evaluate(data, evaluations=kinds)]


@pytest.mark.parametrize(
    "use",
    [
        trained,
        evaluated,
        lambda data: network().output(data),
        lambda data: network().to_samediff().output(data),
        lambda data: NormalizerStandardize().fit(data)(X[0]),
        lambda data: NormalizerMinMaxScaler().fit(data)(X[0]),
    ],
)
def test_batches(use):
    np.testing.assert_equal(use(Refilling(X, Y)), use(list(zip(X, Y, strict=True))))


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return refilled(X[0], Y[0])


class Indexed(torch.utils.data.Dataset):
    x, y = torch.empty(4), np.empty(2, "float32")

    def __len__(self):
        return len(X[0])

    def __getitem__(self, row):
        self.x[:], self.y[:] = torch.from_numpy(X[0, row]), Y[0, row]
        return self.x, self.y


@pytest.mark.parametrize(
    ("source", "plain"), [(Stream(), [(X[0], Y[0])]), (Indexed(), dl4py.DataSet(X[0], Y[0]))]
)
def test_the_examples_of_a_torch_data_set(source, plain):
    np.testing.assert_equal(trained(source), trained(plain))


def test_featurized_batches_keep_their_labels():
    frozen = dl4py.TransferLearning(network()).set_feature_extractor(0).build()
    helper = dl4py.TransferLearningHelper(frozen)
    np.testing.assert_array_equal([helper.featurize(*x).labels for x in refilled(X, Y)], Y)


def test_the_loop_for_a_gpu_finds_the_cause_in_the_batch_that_failed(monkeypatch):
    monkeypatch.setattr("dl4py.train.model.may_run_async", lambda device, listeners: True)
    spoilt = X.copy()
    spoilt[1, 3, 2] = np.nan
    with pytest.raises(dl4py.Dl4pyError, match=r"iteration 1 .* as nan in input\[3, 2\]"):
        network().fit(refilled(spoilt, Y), progress=False)
