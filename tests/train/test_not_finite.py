import numpy as np
import pytest
from support.runs import cnn, everything, lstm, pictures, sequences

import dl4py
from dl4py.train import Adam, Nesterovs, Sgd, TrainingConfig


def test_a_bad_batch_is_named_and_touches_nothing():
    data, spoilt, twin = pictures(), cnn(), cnn()
    data.features[13, 4, 2, 1] = np.inf
    message = r"nan at iteration 2 \(epoch 1, batch 3\).* as inf in input\[3, 4, 2, 1\] \(1 of 350"
    with pytest.raises(dl4py.Dl4pyError, match=message):
        spoilt.fit([data[:5], data[5:10], data[10:15]], progress=False)
    twin.fit([data[:5], data[5:10]], progress=False)
    assert everything(spoilt)[2:] == everything(twin)[2:]


def test_the_piece_of_a_sequence_is_run_again():
    data = sequences()
    data.features[0, 1, 9], data.features_mask[0] = np.nan, 1
    with pytest.raises(dl4py.Dl4pyError, match=r"iteration 2 .* as nan in input\[0, 1, 1\]"):
        lstm().fit([data], progress=False)


def test_a_statistic_that_overflows_is_not_stored():
    net = dl4py.nn.MultiLayerNetwork(
        [dl4py.nn.BatchNormalization(n_in=2, name="norm"), dl4py.nn.OutputLayer(n_out=3)]
    )
    before = net.params()
    with pytest.raises(dl4py.Dl4pyError, match="of layer 'norm'"):
        net.fit(np.array([[1e30, 1], [-1e30, 2], [0, 4]]), [0, 1, 2], progress=False)
    np.testing.assert_equal(net.params(), before)


@pytest.mark.parametrize(
    ("updater", "dtype", "scale"),
    [
        (Sgd(1e30), "float32", 1e6),
        (Nesterovs(1e30), "float32", 1e6),
        (Nesterovs(1e4), "float16", 3.0),
        (Sgd(1e300), "float64", 1e6),
    ],
)
@pytest.mark.parametrize("is_async", [False, True], ids=["at once", "as on a GPU"])
def test_an_update_that_overflows_is_not_made(updater, dtype, scale, is_async, monkeypatch):
    monkeypatch.setattr(dl4py.train.model, "may_run_async", lambda *_: is_async)
    layer = dl4py.nn.OutputLayer(n_in=2, n_out=1, activation="identity", loss="mse")
    net = dl4py.nn.MultiLayerNetwork([layer], updater=updater, dtype=dtype)
    before = net.params(), net.updater_state(), net.iteration_count
    with pytest.raises(dl4py.Dl4pyError, match=r"iteration 0 .* the step overflowed"):
        net.fit(np.full((1, 2), scale), np.full((1, 1), 7 * scale), progress=False)
    np.testing.assert_equal((net.params(), net.updater_state(), net.iteration_count), before)


@pytest.mark.parametrize("is_async", [False, True], ids=["at once", "as on a GPU"])
def test_an_empty_variable_cannot_overflow(is_async, monkeypatch):
    monkeypatch.setattr(dl4py.train.model, "may_run_async", lambda *_: is_async)
    sd = dl4py.SameDiff()
    y = sd.placeholder("x", (None, 2)) * sd.var("w", np.ones(2, "float32"))
    empty = sd.cast(sd.var("empty", np.ones(0, "float16")), "float32")
    sd.set_loss_variables(sd.sum(y) + sd.sum(empty))
    sd.training_config = TrainingConfig(updater=Sgd(0.25), features=["x"])
    sd.fit(np.ones((3, 2), "float32"), progress=False)
    np.testing.assert_array_equal(sd.param_table()["w"], [0.25, 0.25])


def graph(loss):
    """Its softmax has a mask of infinities, which do no harm."""
    sd = dl4py.SameDiff()
    x = sd.placeholder("x", (None, 3), "float32") * sd.var("w", np.ones(3, "float32"))
    attention = sd.nn.softmax(x + sd.constant("mask", np.array([0, 0, -np.inf], "float32")))
    sd.set_loss_variables(sd.sum(loss(sd, x)) + sd.sum(attention))
    sd.training_config = TrainingConfig(updater=Adam(), features=["x"])
    return sd


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (
            lambda sd, x: sd.math.log(x, name="culprit") * 2,
            r"score is -inf .* op log of .*test_not_finite.* -inf in culprit\[1, 2\] .* finite",
        ),
        (
            lambda sd, x: sd.math.sqrt(x) * 2,
            r"a gradient, .* nan in w\[2\] .* the derivative of op sqrt of .*test_not_finite",
        ),
    ],
)
def test_the_op_to_blame_is_found(loss, message):
    sd = graph(loss)
    with pytest.raises(dl4py.Dl4pyError, match=message) as caught:
        sd.fit([({"x": np.array([[1, 2, 3], [4, 5, 0]])}, {})], progress=False)
    assert "mask" not in str(caught.value)
    assert (sd.iteration_count, sd.output({}, "w")["w"].tolist()) == (0, [1, 1, 1])
