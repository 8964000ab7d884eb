"""The peer: EfficientNet-B0 as a PyTorch user would write it, with in-place activations."""

import torch
import torch.nn.functional as F
from torch import nn

from peers import by_layer

STAGES = [  # repeats, kernel, stride, expansion, channels
    (1, 3, 1, 1, 16),
    (2, 3, 2, 6, 24),
    (2, 5, 2, 6, 40),
    (3, 3, 2, 6, 80),
    (3, 5, 1, 6, 112),
    (4, 5, 2, 6, 192),
    (1, 3, 1, 6, 320),
]


def conv_norm(n_in, n_out, kernel=1, stride=1, groups=1, activate=True):
    half = kernel // 2
    # TensorFlow's padding is uneven at stride 2.
    layers = [nn.ZeroPad2d((half - 1, half) * 2)] if stride > 1 else []
    layers.append(nn.Conv2d(n_in, n_out, kernel, stride, 0 if layers else half, 1, groups, False))
    layers.append(nn.BatchNorm2d(n_out, eps=1e-3, momentum=0.01))
    return nn.Sequential(*layers, *[nn.SiLU(inplace=True)] * activate)


class Block(nn.Module):
    def __init__(self, n_in, n_out, kernel, stride, expansion, drop_rate):
        super().__init__()
        wide, narrow = n_in * expansion, n_in // 4
        self.expand = conv_norm(n_in, wide) if expansion > 1 else nn.Identity()
        self.depthwise = conv_norm(wide, wide, kernel, stride, groups=wide)
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(wide, narrow, 1),
            nn.SiLU(inplace=True),
            nn.Conv2d(narrow, wide, 1),
            nn.Sigmoid(),
        )
        self.project = conv_norm(wide, n_out, activate=False)
        self.residual, self.drop_rate = stride == 1 and n_in == n_out, drop_rate

    def forward(self, x):
        y = self.depthwise(self.expand(x))
        y = self.project(y * self.gate(y))
        if not self.residual:
            return y
        return x + y * F.dropout(y.new_ones(len(y), 1, 1, 1), self.drop_rate, self.training)


class EfficientNetB0(nn.Module):
    def __init__(self, classes, dropout=0.2):
        super().__init__()
        layers, channels = [conv_norm(3, 32, 3, 2)], 32
        for repeats, kernel, stride, expansion, n_out in STAGES:
            for index in range(repeats):
                rate = dropout * (len(layers) - 1) / 16
                layers.append(
                    Block(channels, n_out, kernel, 1 if index else stride, expansion, rate)
                )
                channels = n_out
        self.features = nn.Sequential(
            *layers, conv_norm(320, 1280), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        )
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(1280, classes))

    def forward(self, x):
        return self.head(self.features(x / 255))

    @torch.no_grad()
    def take(self, table):
        """Copy dl4py's parameters, which come in the same order of layers."""
        layers = by_layer({name: torch.from_numpy(array) for name, array in table.items()})
        del layers["rescaling"], layers["normalization"]
        kinds = nn.Conv2d, nn.BatchNorm2d, nn.Linear
        modules = [module for module in self.modules() if isinstance(module, kinds)]
        for module, stored in zip(modules, layers.values(), strict=True):
            weight = stored.get("W", stored.get("gamma"))
            if getattr(module, "groups", 1) > 1:
                weight = weight.permute(2, 3, 0, 1)
            module.weight.copy_(weight.T if isinstance(module, nn.Linear) else weight)
            if module.bias is not None:
                module.bias.copy_(stored.get("b", stored.get("beta")))
            if isinstance(module, nn.BatchNorm2d):
                module.running_mean.copy_(stored["mean"])
                module.running_var.copy_(stored["var"])
