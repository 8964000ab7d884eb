"""Models whose training depends on everything that a resumed run must get right."""

import numpy as np

import dl4py
from dl4py import DataSet, nn
from dl4py.train import Adam, ExponentialSchedule, StepSchedule, TrainingListener

RATE = StepSchedule(0.02, 0.5, 4)
BATCH_SIZE = 6


def pictures():
    """23 of them, so the last batch is short."""
    rng = np.random.default_rng(1)
    return DataSet(rng.normal(size=(23, 7, 5, 2)).astype("float32"), rng.integers(3, size=23))


def sequences():
    rng = np.random.default_rng(2)
    mask = np.arange(11) < rng.integers(4, 12, (23, 1))
    return DataSet(rng.normal(size=(23, 2, 11)), rng.integers(3, size=(23, 11)), mask, mask)


def cnn():
    layers = [
        nn.ConvolutionLayer(n_out=4, kernel_size=(3, 2), activation="identity"),
        nn.BatchNormalization(),
        nn.DenseLayer(n_out=9, activation="tanh", dropout=nn.Dropout(keep=0.7)),
        nn.OutputLayer(n_out=3, dropout=nn.Dropout(keep=0.8)),
    ]
    input_type = nn.InputType.convolutional(7, 5, 2, format="NHWC")
    return nn.MultiLayerNetwork(layers, input_type=input_type, updater=Adam(RATE), seed=5)


def lstm():
    """Each batch makes three iterations."""
    layers = [nn.LSTM(n_out=5), nn.RnnOutputLayer(n_out=3, dropout=nn.Dropout(keep=0.8))]
    updater = Adam(ExponentialSchedule(0.02, 0.5, schedule_type="epoch"))
    return nn.MultiLayerNetwork(
        layers, input_type=nn.InputType.recurrent(2), updater=updater, tbptt_length=4, seed=6
    )


KINDS = {
    "network": (cnn, pictures),
    "graph": (lambda: cnn().to_samediff(), pictures),
    "truncated": (lstm, sequences),
}


def everything(model):
    """All that training changes."""
    if isinstance(model, dl4py.SameDiff):
        names = [x.name for x in model.variables.values() if x.kind == "variable"]
        outputs = model.output(pictures().features)
        arrays = [outputs, *model.output({}, names).values()]
    else:
        arrays = [model.params(), model.updater_state()]
    return [model.iteration_count, model.epoch_count, *(x.tobytes() for x in arrays)]


class At(TrainingListener):
    """Calls `action` with the model after one iteration."""

    def __init__(self, iteration, action):
        self._iteration, self._action = iteration, action

    def iteration_done(self, model, score):
        if model.iteration_count == self._iteration:
            self._action(model)
