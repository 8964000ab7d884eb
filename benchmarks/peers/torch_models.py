"""PyTorch's modules, holding the weights of a dl4py parameter table. They give logits."""

import numpy as np
import torch
from torch import nn

from peers import by_layer
from peers.torch_efficientnet import EfficientNetB0

KEYS = {"W": "weight", "gamma": "weight", "b": "bias", "beta": "bias"}
KEYS |= {"mean": "running_mean", "var": "running_var"}


@torch.no_grad()
def _take(module, stored):
    for key, array in stored.items():
        getattr(module, KEYS[key]).copy_(torch.from_numpy(array.T if array.ndim == 2 else array))
    return module


def _in_order(model, table):
    weighted = [module for module in model if hasattr(module, "weight")]
    for module, stored in zip(weighted, by_layer(table).values(), strict=True):
        _take(module, stored)
    return model


def efficientnet(table, dropout=True):
    model = EfficientNetB0(table["probs_b"].size, 0.2 * dropout)
    model.take(table)
    return model


def resnet(table, dropout=True):
    from torchvision.models import resnet50

    model = resnet50(num_classes=table["fc_b"].size)
    for name, stored in by_layer(table).items():
        _take(model.get_submodule(name), stored)
    return model


def lenet(table):
    layers = []
    for n_in, n_out in (1, 20), (20, 50):
        layers += nn.Conv2d(n_in, n_out, 5, padding=2), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    layers += nn.Flatten(), nn.Linear(50 * 7 * 7, 500), nn.ReLU(inplace=True), nn.Linear(500, 10)
    return _in_order(nn.Sequential(*layers), table)


def mlp(table):
    layers = nn.Linear(784, 256), nn.ReLU(inplace=True), nn.Linear(256, 10)
    return _in_order(nn.Sequential(*layers), table)


class Recurrent(nn.Module):
    """[time, batch, features] → [time, batch, classes].

    nn.LSTM has no peepholes. With them the cells run in a slow loop, to check numbers only.
    """

    def __init__(self, table, peepholes=False):
        super().__init__()
        *layers, head = by_layer(table).values()
        units, classes = head["W"].shape
        self.lstm = nn.LSTM(len(layers[0]["W"]), units, len(layers))
        self.head = _take(nn.Linear(units, classes), head)
        self.peepholes = nn.ParameterList(
            torch.tensor(layer["RW"][:, 4 * units :].T) for layer in layers if peepholes
        )
        for stored, (*weights, second_bias) in zip(layers, self.lstm.all_weights, strict=True):
            arrays = stored["W"], stored["RW"][:, : 4 * units], stored["b"].ravel()
            for weight, array in zip(weights, arrays, strict=True):
                g, f, o, i = np.split(array.T, 4)
                weight.detach().copy_(torch.from_numpy(np.concatenate([i, f, g, o])))
            second_bias.requires_grad_(False).zero_()

    def forward(self, x):
        return self.head(self._with_peepholes(x) if self.peepholes else self.lstm(x)[0])

    def _with_peepholes(self, x):
        for (w, r, b, _), peeps in zip(self.lstm.all_weights, self.peepholes, strict=True):
            h = c = x.new_zeros(x.shape[1], r.shape[1])
            steps = []
            for projected in x @ w.T + b:
                i, f, g, o = (projected + h @ r.T).chunk(4, 1)
                c = (f + peeps[0] * c).sigmoid() * c + (i + peeps[2] * c).sigmoid() * g.tanh()
                steps.append(h := (o + peeps[1] * c).sigmoid() * c.tanh())
            x = torch.stack(steps)
        return x
