"""Whatever holds the data, networks and graphs give the results that they give on arrays."""

import random
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from torch.utils import data as torch_data

import dl4py
from dl4py import DataError, DataSet, nn
from dl4py.data import MultiDataSet, NormalizerStandardize
from dl4py.data.dataset import Batches
from dl4py.train import Sgd, TrainingConfig

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(23, 4)).astype("float32"), RNG.integers(3, size=23)
PAIRS = [(X[at : at + 5], Y[at : at + 5]) for at in range(0, 23, 5)]


def network(n_in=4):
    return nn.MultiLayerNetwork([nn.OutputLayer(n_in=n_in, n_out=3)], updater=Sgd(0.1), seed=1)


def graph(n_in=4):
    return network(n_in).to_samediff()


both = pytest.mark.parametrize("make", [network, graph])


class Rows(torch_data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return torch.from_numpy(X[row]), int(Y[row])


class Noisy(Rows):
    def __getitem__(self, row):
        return X[row] + [torch.rand(()).item(), random.random(), np.random.rand(), 0], Y[row]


class Stream(torch_data.IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


def mapped(path, array):
    np.save(path, array)
    return np.load(path, "r")


EXAMPLES = {
    "frame": lambda _: (pd.DataFrame(X), pd.Series(Y)),
    "nullable": lambda _: (pd.DataFrame(X).astype("Float64"), pd.Series(Y, dtype="Int64")),
    "tensors": lambda _: (torch.tensor(X, requires_grad=True), torch.tensor(Y)),
    "maps": lambda folder: (mapped(folder / "x.npy", X), mapped(folder / "y.npy", Y)),
    "DataSet": lambda _: (DataSet(X, Y),),
    "Dataset": lambda _: (Rows(),),
    "TensorDataset": lambda _: (torch_data.TensorDataset(torch.tensor(X), torch.tensor(Y)),),
}
STREAMS = {
    "list": lambda _: (PAIRS,),
    "generator": lambda _: ((DataSet(*pair) for pair in PAIRS),),
    "frames": lambda _: ([(pd.DataFrame(x), pd.Series(y)) for x, y in PAIRS],),
    "DataLoader": lambda _: (torch_data.DataLoader(Rows(), 5),),
    "IterableDataset": lambda _: (Stream(),),
    "loader without length": lambda _: (torch_data.DataLoader(Stream(), 5),),
}


def scores(model, *data, **options):
    return model.fit(*data, **{"batch_size": 5, "progress": False} | options).scores


@both
@pytest.mark.parametrize("kind", EXAMPLES | STREAMS)
def test_every_holder_gives_the_results_of_arrays(make, kind, tmp_path):
    model, data = make(), (EXAMPLES | STREAMS)[kind]
    weights = network().param_table()
    expected = softmax(X @ weights["0_W"] + weights["0_b"], axis=1)
    np.testing.assert_allclose(model.output(data(tmp_path)[0], batch_size=5), expected, atol=1e-6)
    np.testing.assert_allclose(model.output(data(tmp_path)[0]), expected, atol=1e-6)
    assert model.evaluate(*data(tmp_path)).accuracy == np.mean(expected.argmax(1) == Y)
    reference = (X, Y) if kind in EXAMPLES else (PAIRS,)
    assert scores(model, *data(tmp_path)) == pytest.approx(scores(make(), *reference))
    fitted = NormalizerStandardize().fit(*data(tmp_path))
    np.testing.assert_allclose(fitted.std, X.std(0), rtol=1e-5)


def test_output_takes_streams_without_labels_and_nested_lists_as_one_array():
    net = network()
    expected = net.output(X)
    unlabelled = torch_data.TensorDataset(torch.tensor(X))
    for x in (x for x, _ in PAIRS), unlabelled, torch_data.DataLoader(X, 4), X.tolist(), list(X):
        np.testing.assert_allclose(net.output(x), expected, atol=1e-6)
    named = net.output([{net.inputs[0]: x} for x, _ in PAIRS])
    np.testing.assert_allclose(named[net.outputs[0]], expected, atol=1e-6)
    with pytest.raises(DataError, match="no row for each example"):
        net.output(PAIRS, ["0_W"])


def test_a_frame_may_mix_kinds_of_numbers_and_names_a_column_of_text():
    frame = pd.DataFrame({"a": [1, 2], "b": [True, False], "c": [0.5, 3], "d": [4, 5]})
    np.testing.assert_equal(network().output(frame), network().output(frame.values.astype(float)))
    with pytest.raises(DataError, match="column 'd' must hold numbers"):
        network().output(frame.assign(d=["x", "y"]))


@both
def test_a_memory_map_is_never_read_whole(make, tmp_path):
    x = mapped(tmp_path / "x.npy", np.broadcast_to(RNG.normal(size=1000), (2000, 1000)))
    model, y = make(1000), np.arange(2000) % 3

    def work(x, y):
        scores(model, x, y, batch_size=100)
        model.evaluate(x, y, batch_size=100)
        NormalizerStandardize().fit(x)
        return model.output(x)

    work(x[:100], y[:100])  # what is imported on first use does not count
    tracemalloc.start()
    try:
        output, peak = work(x, y), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 4
    np.testing.assert_allclose(output, model.output(x, batch_size=2000), atol=1e-5)


def test_a_large_array_is_cut_only_where_rows_are_independent():
    x = RNG.normal(size=(300, 2100))
    sd = dl4py.SameDiff()
    fed = sd.placeholder("x", (None, 2100), "float32")
    fed[:, 7].rename("rows")
    (fed - sd.mean(fed, 0)).rename("centred")
    sd.sum(fed).rename("total")
    sd.output(x[:1], "rows")
    tracemalloc.start()
    try:
        rows, peak = sd.output(x, "rows")["rows"], tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 4  # converting all of it to float32 would take half
    np.testing.assert_allclose(rows, x[:, 7], atol=1e-5)
    np.testing.assert_allclose(sd.output(x, "centred")["centred"], x - x.mean(0), atol=1e-5)
    assert sd.output(x, "total")["total"] == pytest.approx(x.sum(), abs=0.01)


def test_a_multi_data_set_goes_by_name_with_its_masks():
    net = (
        nn.GraphBuilder(seed=1)
        .add_input("steps", nn.InputType.recurrent(2))
        .add_input("row", nn.InputType.feed_forward(4))
        .add_layer("pool", nn.GlobalPoolingLayer(pooling_type="avg"), "steps")
        .add_layer("out", nn.OutputLayer(n_out=3), "pool", "row")
        .set_outputs("out")
        .build()
    )
    steps = RNG.normal(size=(23, 2, 6))
    mask = np.broadcast_to(np.arange(6) < 4, (23, 6))
    data = MultiDataSet({"steps": steps, "row": X}, {"out": Y}, {"steps": mask})
    short = {"steps": steps[..., :4], "row": X}
    found = net.output(data, batch_size=5)["out"]
    np.testing.assert_allclose(found, net.output(short)["out"], atol=1e-6)
    with pytest.raises(DataError, match="dict by name"):
        MultiDataSet([X, X], [Y, Y])


def features_of(data, seed=1, **options):
    shares = Batches(data, None, 11).epoch(np.random.default_rng(seed), **options)
    return [
        (share.data.features if share.data else np.empty((0, 4)), share.total) for share in shares
    ]


@pytest.mark.parametrize(
    "data", [DataSet(X, Y), Noisy(), torch_data.DataLoader(Noisy(), 11, shuffle=True)]
)
def test_an_epoch_depends_on_its_seed_alone_however_it_is_skipped_or_shared(data):
    states = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()
    whole = features_of(data)
    assert states == (
        torch.get_rng_state().tolist(),
        random.getstate(),
        np.random.get_state()[1].tolist(),
    )
    assert [total for _, total in whole] == [11, 11, 1]
    assert not np.array_equal(features_of(data, seed=2)[0][0], whole[0][0])
    ranks = [features_of(data, skip=1, shard=(rank, 3)) for rank in range(3)]
    for (expected, total), *shares in zip(whole[1:], *ranks, strict=True):
        np.testing.assert_equal(np.concatenate([x for x, _ in shares]), expected)
        assert {count for _, count in shares} == {total}
    assert features_of(data, skip=3) == []


@both
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (([*PAIRS, (X[:2], [0, 3])],), "batch 5.*from 0 to 2, found 3 in example 1"),
        (([*PAIRS, (X[:2], [0])],), "batch 5.*2 in features, 1 in labels"),
        (([*PAIRS, (X[:0], Y[:0])],), "batch 5.*no examples"),
        ((np.zeros((200_000, 4)), np.arange(200_000) // 199_999 * -1), "-1 in example 199999"),
        ((pd.DataFrame(X), pd.Series(Y).astype(str)), "labels must be numbers"),
        ((pd.DataFrame(X),), "labels are missing"),
        ((torch_data.Subset(Rows(), []),), "no examples"),
        ((Rows(), Y), "holds its own labels"),
        (("flowers/",), "is a path"),
    ],
)
def test_bad_data_is_refused_before_anything_trains(make, data, message):
    model = make()
    with pytest.raises(DataError, match=message):
        scores(model, *data)
    assert model.iteration_count == 0


def test_missing_labels_and_sparse_ones_out_of_range_are_refused_first():
    labels = np.eye(3)[Y]
    labels[21, 1] = np.nan
    with pytest.raises(DataError, match="found nan in example 21"):
        scores(network(), X, labels)
    sd = dl4py.SameDiff()
    logits = sd.placeholder("x", (None, 4), "float32") @ sd.var("w", np.ones((4, 3), "float32"))
    y = sd.placeholder("y", (None,), "int64")
    sd.loss.sparse_softmax_cross_entropy(logits=logits, labels=y)
    sd.training_config = TrainingConfig(updater=Sgd(), features=["x"], labels=["y"])
    with pytest.raises(DataError, match="from 0 to 2, found 3 in example 22"):
        scores(sd, X, np.r_[Y[:-1], 3])
    assert sd.iteration_count == 0


def test_a_list_of_labels_for_two_outputs_is_told_to_be_a_dict():
    with pytest.raises(DataError, match=r"4 in features, 2 in labels.*dict by name"):
        DataSet(np.zeros((4, 3)), [np.zeros((4, 2)), np.ones((4, 2))])
