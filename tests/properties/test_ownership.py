"""The caller's arrays and the model's never share memory, in either direction."""

import copy

import numpy as np
import pytest

import dl4py
from dl4py import DataSet, nd4j, nn
from dl4py.train import Adam, TrainingConfig


class Ledger:
    """Remembers arrays as they were, to tell later whether anything wrote to them."""

    def __init__(self, writeable=True):
        self._writeable, self._entries = writeable, []
        self._rng = np.random.default_rng(0)

    def keep(self, arrays):
        self._entries.append((arrays, copy.deepcopy(arrays)))
        return arrays

    def give(self, array):
        array.flags.writeable = self._writeable
        return self.keep(array)

    def floats(self, *shape):
        return self.give(self._rng.normal(size=shape).astype("float32"))

    def check(self):
        for arrays, as_they_were in self._entries:
            np.testing.assert_equal(arrays, as_they_were)


@pytest.fixture(params=[True, False], ids=["writeable", "read-only"])
def ledger(request, recwarn):
    yield (ledger := Ledger(request.param))
    ledger.check()
    assert not recwarn.list  # PyTorch warns of read-only memory


def spoil(arrays):
    for array in arrays.values() if isinstance(arrays, dict) else [arrays]:
        array.fill(np.nan)


def image_network(first):
    """The first layer gets the caller's memory as it is, and could work in place."""
    layers = [
        first,
        nn.ConvolutionLayer(n_out=8, kernel_size=1, activation="identity"),
        nn.BatchNormalization(),
        nn.ActivationLayer(activation="swish"),
        nn.OutputLayer(n_out=3),
    ]
    input_type = nn.InputType.convolutional(4, 5, 8, format="NHWC")
    return nn.MultiLayerNetwork(layers, input_type=input_type, updater=Adam(0.1), l2=0.1)


@pytest.mark.parametrize(
    "first",
    [
        nn.ActivationLayer(activation="relu"),
        nn.ActivationLayer(activation="identity"),
        nn.BatchNormalization(),
        nn.DropoutLayer(dropout=nn.Dropout(keep=0.5)),
    ],
    ids=["relu", "identity", "batch norm", "dropout"],
)
def test_a_network_changes_no_array_that_it_took_or_gave(first, ledger):
    net, y = image_network(first), ledger.give(np.eye(3, dtype="float32"))
    net.set_params(ledger.give(net.params() + 0.5))
    net.set_param("1_W", ledger.floats(8, 8, 1, 1))
    net.set_updater_state(ledger.give(net.updater_state() + 1))
    for _ in range(2):
        x = ledger.floats(3, 4, 5, 8)
        ledger.keep([net.output(x), net.output(x, train=True), net.output(x, ["input", "1_W"])])
        ledger.keep([net.feed_forward(x), net.gradients(x, y)])
        ledger.keep([net.params(), net.param_table(), net.updater_state()])
        net.fit(x, y, progress=False)
        net.fit([(x, y)], class_weights=ledger.give(np.arange(1.0, 4)), progress=False)
        net.evaluate(x, y)


def test_masks_and_recurrent_state_are_left_alone(ledger):
    layers = [nn.MaskLayer(), nn.LSTM(n_out=4), nn.RnnOutputLayer(n_out=2)]
    net = nn.MultiLayerNetwork(layers, input_type=nn.InputType.recurrent(3), tbptt_length=2)
    x, mask = ledger.floats(2, 3, 5), ledger.give(np.tri(2, 5, 2, "float32"))
    data = DataSet(x, ledger.give(np.full((2, 2, 5), 0.5, "float32")), mask, mask)
    for _ in range(2):
        ledger.keep([net.output(x, features_mask=mask), net.rnn_time_step(x)])
        net.fit([data], progress=False)
        net.evaluate(data)


def linear_graph(w, shift, scale):
    sd = dl4py.SameDiff()
    x, y = sd.placeholder("x", (None, 3)), sd.placeholder("y", (None, 2))
    z = (sd.nn.relu(x) @ sd.var("w", w) + sd.constant("shift", shift)) * scale
    sd.loss.softmax_cross_entropy(y, z.rename("z"), name="loss")
    sd.training_config = TrainingConfig(updater=Adam(0.1), features=["x"], labels=["y"])
    return sd


def test_a_graph_changes_no_array_that_it_took_or_gave(ledger):
    sd = linear_graph(ledger.floats(3, 2), ledger.floats(2), ledger.floats(2))
    y = ledger.give(np.eye(2, dtype="float32"))
    for _ in range(2):
        x = ledger.floats(2, 3)
        ledger.keep([sd.output({"x": x}, ["x", "w", "shift", "z"]), sd["w"].eval()])
        ledger.keep(sd.calculate_gradients({"x": x, "y": y}, ["x", "w", "shift"]))
        sd.fit([(x, y)], progress=False)
        sd["shift"].set_array(ledger.floats(2))
        sd["shift"].convert_to_variable()


@pytest.mark.parametrize("name", ["identity", "transpose", "softmax", "reverse", "cumsum", "abs"])
def test_an_op_gives_new_arrays(name, ledger):
    x = ledger.floats(2, 3)
    i_args = {"reverse": [0], "cumsum": [0, 0, 1]}.get(name, [])
    spoil(*nd4j.exec_op(name, [x], i_args=i_args))


def test_a_scatter_leaves_its_first_input(ledger):
    x, updates = ledger.floats(3, 2), ledger.floats(1, 2)
    [y] = nd4j.exec_op("scatter_add", [x, ledger.give(np.array([1])), updates])
    np.testing.assert_array_equal(y[1], x[1] + updates[0])


def test_the_caller_may_overwrite_what_a_network_took_or_gave():
    net, twin = (image_network(nn.BatchNormalization()) for _ in range(2))
    x, y = Ledger().floats(3, 4, 5, 8), np.eye(3)
    for model, then in (net, spoil), (twin, id):
        params, state = model.params() + 0.5, model.updater_state() + 1
        model.set_params(params)
        model.set_updater_state(state)
        given = model.params(), model.param_table(), model.updater_state()
        for arrays in params, state, *given, model.output(x, ["1_W", "4"]), model.gradients(x, y):
            then(arrays)
        model.fit(x, y, progress=False)
    np.testing.assert_array_equal(net.params(), twin.params())
    assert np.isfinite(net.params()).all()


def test_the_caller_may_overwrite_what_a_graph_took_or_gave():
    floats = Ledger().floats
    x, given = floats(2, 3), (floats(3, 2), floats(2), floats(2))
    sd, expected = linear_graph(*given), (np.maximum(x, 0) @ given[0] + given[1]) * given[2]
    for arrays in *given, sd.output({"x": x}, ["w", "shift", "z"]), sd["shift"].eval():
        spoil(arrays)
    np.testing.assert_allclose(sd.output({"x": x}, ["z"])["z"], expected, rtol=1e-5)
    for name in "w", "shift":
        sd[name].set_array(array := sd[name].eval())
        spoil(array)
    np.testing.assert_allclose(sd.output({"x": x}, ["z"])["z"], expected, rtol=1e-5)
