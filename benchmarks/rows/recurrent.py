"""Two LSTM layers that predict a symbol at each time step.

Every row is timed against a plain nn.LSTM, which has neither masks nor peepholes to pay for.
"""

from functools import partial

import numpy as np

from rows import files
from rows.row import KERAS, PYTORCH, Row

BATCH, TIME, SYMBOLS, UNITS, STEPS = 32, 50, 77, 200, 8
KINDS = {  # by the end of the row's name: the end of its title, its target and its group
    "": ("", 1.0, "table"),
    "-masked": (", masked", 0.7, "table"),
    "-peepholes": (", peepholes", 0.7, "table"),
    "-keras-masked": (", masked by Keras's rules", 0.7, "imports"),
}


def network(kind=""):
    from dl4py import nn
    from dl4py.train import Adam

    cell = (nn.GravesLSTM if kind == "-peepholes" else nn.LSTM)(n_out=UNITS, activation="tanh")
    # A bare LSTM layer runs over masked steps, so it would not show what a mask costs.
    cell = nn.MaskZeroLayer(cell) if kind == "-masked" else cell
    layers = [*[nn.Masking()] * (kind == "-keras-masked"), cell, cell]
    return nn.MultiLayerNetwork(
        [*layers, nn.RnnOutputLayer(n_out=SYMBOLS)],
        input_type=nn.InputType.recurrent(SYMBOLS),
        updater=Adam(1e-3),
        seed=1,
    )


def _load(kind, setup):
    return setup.load(files.network_file(f"lstm{kind}", partial(network, kind)))


def _batches(kind, setup):
    """[batch, symbols, time], one-hot. Masked sequences end early, in zeros."""
    random, batches = np.random.default_rng(0), []
    for _ in range(STEPS):
        text = random.zipf(1.5, (BATCH, TIME + 1)) % SYMBOLS
        x = np.eye(SYMBOLS, dtype="float32")[text[:, :-1]].transpose(0, 2, 1).copy()
        lengths = random.integers(TIME // 2, TIME + 1, (BATCH, 1))
        mask = (np.arange(TIME) < lengths).astype("float32")
        masked = x * mask[:, None], text[:, 1:], None, mask
        batches.append(masked if "masked" in kind else (x, text[:, 1:]))
    return batches


def _row(kind, title, target, group):
    def weights():
        return files.weights(f"lstm{kind}", partial(network, kind))

    def with_padding_labelled(label, setup):
        for x, y, *masks in _batches(kind, setup):
            yield x, np.where(masks[-1], y, label) if masks else y

    def in_pytorch(setup):
        from peers import pytorch, torch_models

        model = torch_models.Recurrent(weights(), peepholes=setup.checking)
        batches = with_padding_labelled(pytorch.IGNORED, setup)
        time_first = [(x.transpose(2, 0, 1), y.T) for x, y in batches]
        return pytorch.training(model, time_first, setup, batch_axis=1)

    def in_keras(setup):
        from peers import keras_tensorflow

        model = keras_tensorflow.recurrent(weights(), masked="masked" in kind)
        batches = [(x.transpose(0, 2, 1), y) for x, y in with_padding_labelled(-1, setup)]
        return keras_tensorflow.training(model, batches)

    first, others = 4 * UNITS * SYMBOLS, 3 * 4 * UNITS**2 + UNITS * SYMBOLS
    return Row(
        name=f"lstm{kind}",
        title=f"LSTM 2 × {UNITS} step, batch {BATCH}, {TIME} time steps{title}",
        group=group,
        target=target,
        flops=2 * BATCH * TIME * (2 * first + 3 * others),
        model=partial(_load, kind),
        data=partial(_batches, kind),
        peers={PYTORCH: in_pytorch} | ({} if kind == "-peepholes" else {KERAS: in_keras}),
        steps=STEPS,
        training=True,
        classes=SYMBOLS,
        checked_apart=kind == "-peepholes",
    )


def rows():
    return [_row(kind, *details) for kind, details in KINDS.items()]
