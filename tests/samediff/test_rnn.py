"""`sd.rnn` against TensorFlow's cells and loops in NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit
from support.namespaces import Call, each_call

import dl4py
from dl4py import SameDiff
from dl4py.library.recurrence import small
from dl4py.ops.record import distinct
from dl4py.train import Adam, TrainingConfig

STEPS, H, C = distinct(5, 2, 4), small(2, 3), distinct(2, 3)
W, R, B, PEEPHOLES = small(4, 12), small(3, 12), small(12), small(3, 3)


def single(*arrays):
    """TensorFlow's cells have no float64."""
    return [x.astype("float32") for x in arrays]


def block_call(method, raw_op, x, peepholes=None, forget_bias=0.0, cell_clip=0.0, **others):
    x, c, h, w, b, *three = single(x, C, H, small(7, 12), B, *PEEPHOLES)
    given = dict(zip(("wci", "wcf", "wco"), three, strict=True), x=x, cs_prev=c, h_prev=h, w=w, b=b)
    options = {"forget_bias": forget_bias, "cell_clip": cell_clip}
    expected = raw_op(**given, **options, **others, use_peephole=bool(peepholes))
    options["peepholes"] = three if peepholes else None
    return Call(method, x, c, h, w, b, expected=tuple(map(np.array, expected)), **options)


def gru_block_cell(x, h, w_ru, w_c, b_ru, b_c):
    found = tf.raw_ops.GRUBlockCell(x=x, h_prev=h, w_ru=w_ru, w_c=w_c, b_ru=b_ru, b_c=b_c)
    return tuple(map(np.array, found))


def lstm(steps, h, c, squash=np.tanh):
    outputs = []
    for x in steps:
        i, f, g, o = np.split(x @ W + h @ R + B, 4, axis=-1)
        c = expit(f) * c + expit(i) * np.tanh(g)
        outputs.append(h := expit(o) * squash(c))
    return np.stack(outputs), h, c


def gru(steps, h, w, r, b):
    outputs = []
    for x in steps:
        seen, recalled = np.split(x @ w + b, 3, 1), np.split(h @ r, 3, 1)
        reset, update = expit(seen[0] + recalled[0]), expit(seen[1] + recalled[1])
        outputs.append(h := update * h + (1 - update) * np.tanh(seen[2] + reset * recalled[2]))
    return np.stack(outputs)


def sru_cell(x, c, w, b):
    forget, reset = np.split(expit(x @ w[:, 3:] + b), 2, 1)
    c = forget * c + (1 - forget) * (x @ w[:, :3])
    return reset * np.tanh(c) + (1 - reset) * x, c


def masked_sru(x, c, w, b):
    states = [(None, c)]
    for step in np.moveaxis(x, 2, 0):
        states.append(sru_cell(step * H, states[-1][1], w.T, b))
    return tuple(np.stack(each, 2) for each in zip(*states[1:], strict=True))


LAST = {"return_last_h": True, "return_last_c": True}
CALLS = [
    Call(
        "lstm_layer", STEPS, W, R, B, initial_h=H, initial_c=C, **LAST, expected=lstm(STEPS, H, C)
    ),
    Call(
        *("lstm_layer", STEPS, W, R, B),
        direction="backward",
        output_activation="sigmoid",
        expected=lstm(STEPS[::-1], 0 * H, 0 * C, expit)[0][::-1],
    ),
    Call(
        *("lstm_layer", np.where(np.arange(5)[:, None, None] < 3, STEPS, np.nan), W, R, B),
        lengths=np.array([3, 3]),
        return_sequence=False,
        **LAST,
        expected=lstm(STEPS[:3], 0 * H, 0 * C)[1:],
    ),
    *(
        block_call("lstm_cell", tf.raw_ops.LSTMBlockCell, STEPS[0], peepholes, forget_bias, clip)
        for peepholes in (False, True)
        for forget_bias in (0.0, 1.0)
        for clip in (0.0, 0.4)
    ),
    block_call("lstm_block", tf.raw_ops.BlockLSTM, STEPS, True, 1.0, 0.4, seq_len_max=5),
    block_call("lstm_block", tf.raw_ops.BlockLSTM, STEPS, seq_len_max=5),
    Call(
        "gru_cell",
        *single(STEPS[0], H, small(7, 6), small(7, 3), small(6), small(3)),
        expected=gru_block_cell,
    ),
    Call("gru", STEPS, H, small(4, 9), small(3, 9), small(9), expected=gru),
    Call("sru_cell", H, C, small(3, 9), small(6), expected=sru_cell),
    Call("sru", distinct(2, 3, 5), C, small(9, 3), small(6), mask=H, expected=masked_sru),
]


@each_call(CALLS)
def test_values(call):
    call.check("rnn")


@pytest.mark.parametrize("options", [{}, {"direction": "backward", "cell_clip": 0.5}])
def test_training_goes_on_from_a_checkpoint(tmp_path, options):
    sd = SameDiff()
    x, y = sd.placeholder("x", (None, None, 4), float), sd.placeholder("y", (None, None, 3), float)
    weights = (sd.var(name, array) for name, array in zip("wrb", (W, R, B), strict=True))
    [h] = sd.rnn.lstm_layer(x, *weights, data_format="NTS", **options)
    sd.set_loss_variables((h - y) * (h - y))
    sd.training_config = TrainingConfig(updater=Adam(0.05), features="x", labels="y")
    batches = [(distinct(2, 5, 4), small(2, 5, 3))] * 3
    before = sd.fit(batches, progress=False).scores
    dl4py.save(sd, tmp_path / "lstm.fb")
    resumed = dl4py.load(tmp_path / "lstm.fb")
    after = sd.fit(batches, progress=False).scores
    assert after[-1] < before[0]
    np.testing.assert_allclose(resumed.fit(batches, progress=False).scores, after, rtol=1e-12)
    np.testing.assert_allclose(resumed["r"].eval(), sd["r"].eval(), rtol=1e-12)
