"""Runs that must end alike in one process and in two."""

import numpy as np

import dl4py
from dl4py import DataSet, nn
from dl4py.nn.keras.losses import KerasLoss
from dl4py.train import Adam, Nesterovs, Sgd, TrainingConfig
from support.runs import pictures, sequences

# Unlike Adam, it shows a gradient of the wrong scale.
UPDATER = Nesterovs(0.05)


def rows(count=23):
    rng = np.random.default_rng(3)
    return DataSet(rng.normal(size=(count, 4)), rng.integers(3, size=count))


def mlp(seed=1, width=7, **settings):
    layers = [nn.DenseLayer(n_in=4, n_out=width, activation="tanh"), nn.OutputLayer(n_out=3)]
    return nn.MultiLayerNetwork(layers, **{"updater": UPDATER, "l2": 0.01} | settings, seed=seed)


def cnn():
    layers = [nn.ConvolutionLayer(n_out=4, kernel_size=(3, 2)), nn.OutputLayer(n_out=3)]
    input_type = nn.InputType.convolutional(7, 5, 2, format="NHWC")
    return nn.MultiLayerNetwork(layers, input_type=input_type, updater=Adam(0.01))


def lstm(**settings):
    layers = [nn.LSTM(n_in=2, n_out=5), nn.RnnOutputLayer(n_out=3)]
    return nn.MultiLayerNetwork(layers, updater=UPDATER, **settings)


def like_keras():
    """Its loss is a mean over the unmasked steps, of which the processes have unequal numbers."""
    head = nn.RnnOutputLayer(n_out=3, loss=KerasLoss("categorical_crossentropy"))
    return nn.MultiLayerNetwork([nn.LSTM(n_in=2, n_out=5), head], updater=UPDATER)


def graph(*losses):
    sd = dl4py.SameDiff()
    x, y, mask = (sd.placeholder(name, (None, 4), "float32") for name in ("x", "y", "mask"))
    z = x @ sd.var("w", np.linspace(-1, 1, 16, dtype="float32").reshape(4, 4))
    sd.set_loss_variables(*[loss(sd, z, y, mask) for loss in losses])
    sd.training_config = TrainingConfig(
        updater=Sgd(0.01), features=["x"], labels=["y"], labels_masks=["mask"]
    )
    return sd


def weighted_rows():
    """Some rows have no weight at all."""
    rng = np.random.default_rng(4)
    mask = rng.integers(3, size=(23, 4)) * (np.arange(23) % 3 > 0)[:, None]
    return DataSet(rng.normal(size=(23, 4)), rng.normal(size=(23, 4)), labels_mask=mask)


def by_op(reduction):
    return lambda sd, z, y, mask: sd.loss.mean_squared_error(y, z, mask, reduction=reduction)


def by_hand(sd, z, y, mask):
    return 0.5 * (sd.sum((z - y) * (z - y) * mask) / sd.sum(mask))


def plain_mean(sd, z, y, mask):
    return sd.mean(sd.math.abs(z - y))


def given_batches():
    """In the first, the second process's rows are all masked."""
    data = weighted_rows()
    return [data[np.array([1, 2, 0, 3])], data[4:11], data[11:12]]


# 23 examples in batches of 11 end with one row, and in batches of 6 with five.
CASES = {
    "uneven": (mlp, rows, {"batch_size": 6, "class_weights": [1, 2, 0.5]}),
    "no rows": (cnn, pictures, {"batch_size": 11}),
    "summed": (lambda: mlp(mini_batch=False), rows, {"batch_size": 11}),
    "clipped": (
        lambda: mlp(
            gradient_normalization="clip_l2_per_layer", gradient_normalization_threshold=0.1
        ),
        rows,
        {"batch_size": 6},
    ),
    "masks": (lstm, sequences, {"batch_size": 11}),
    "mean over steps": (like_keras, sequences, {"batch_size": 11, "class_weights": [1, 2, 0]}),
    "accumulated": (mlp, rows, {"batch_size": 11, "gradient_accumulation": 3}),
    "accumulated steps": (like_keras, sequences, {"batch_size": 11, "gradient_accumulation": 2}),
    "truncated": (lambda: lstm(tbptt_length=4), sequences, {"batch_size": 11}),
    "as a graph": (lambda: mlp(l2=0).to_samediff(), rows, {"batch_size": 11}),
    "loss ops": (
        lambda: graph(*map(by_op, ["sum", "mean_by_weight", "mean_by_nonzero_weight_count"])),
        weighted_rows,
        {"batch_size": 11},
    ),
    "own mean": (lambda: graph(by_hand), given_batches, {}),
    "plain mean": (lambda: graph(plain_mean), weighted_rows, {"batch_size": 6}),
}


def parameters(model):
    if isinstance(model, dl4py.SameDiff):
        names = [x.name for x in model.variables.values() if x.kind == "variable"]
        return np.concatenate([x.ravel() for x in model.output({}, names).values()]).tolist()
    return model.params().tolist()


def run_case(name):
    make, data, options = CASES[name]
    model = make()
    history = model.fit(data(), epochs=2, validation_data=data(), progress=False, **options)
    return [*parameters(model), *history.scores, *history.validation_scores]
