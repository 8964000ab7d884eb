"""Common architectures in PyTorch, as classifiers with seeded random weights."""

import warnings

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

CLASSES = 10
BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d


class _Text(nn.Module):
    """A transformer, and a head on the mean of the tokens that are not padding."""

    def __init__(self, config):
        from transformers import AutoModel

        super().__init__()
        self.base = AutoModel.from_config(config, attn_implementation="sdpa")
        self.base.pooler = None
        self.head = nn.Linear(config.hidden_size, CLASSES)

    def forward(self, input_ids, attention_mask):
        tokens = self.base(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask[..., None].to(tokens.dtype)
        return self.head((tokens * mask).sum(1) / mask.sum(1))


def bert(layers=12, dropout=0.0):
    from transformers import BertConfig

    rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    return _Text(BertConfig(num_hidden_layers=layers, use_cache=False, **rates))


def albert():
    from transformers import AlbertConfig

    sizes = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}
    model = _Text(AlbertConfig(**sizes))
    model.base.pooler_activation = None
    return model


def distilgpt2(layers=6, dropout=0.0):
    from transformers import GPT2Config

    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    return _Text(GPT2Config(n_layer=layers, use_cache=False, **rates))


class _Speech(nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder, self.head = encoder, nn.Linear(encoder.config.d_model, CLASSES)

    def forward(self, features):
        return self.head(self.encoder(features).last_hidden_state.mean(1))


def whisper(layers=4):
    from transformers.models.whisper.modeling_whisper import WhisperConfig, WhisperEncoder

    config = WhisperConfig(encoder_layers=layers, attn_implementation="sdpa")  # tiny by default
    return _Speech(WhisperEncoder(config))


def deit(layers=12):
    import timm

    return timm.create_model("deit_small_patch16_224", num_classes=CLASSES, depth=layers)


def mobilenet(**settings):
    from torchvision import models

    return models.mobilenet_v2(num_classes=CLASSES, dropout=0.0, **settings)


def convmixer():
    from timm.models.convmixer import ConvMixer

    return ConvMixer(dim=256, depth=8, kernel_size=9, patch_size=7, num_classes=CLASSES)


def resnext():
    from torchvision import models

    return models.resnext50_32x4d(num_classes=CLASSES)


def regnet():
    from torchvision import models

    return models.regnet_y_800mf(num_classes=CLASSES)


def inception():
    from torchvision import models

    return models.inception_v3(
        num_classes=CLASSES, aux_logits=False, init_weights=False, dropout=0.0
    )


def _convolutions(n_in, n_out, dilations=(1, 1)):
    layers = []
    for d in dilations:
        conv = nn.Conv2d(n_out if layers else n_in, n_out, 3, padding=d, dilation=d, bias=False)
        layers += conv, nn.BatchNorm2d(n_out), nn.ReLU(inplace=True)
    return nn.Sequential(*layers)


class _UNet(nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.down = nn.ModuleList(map(_convolutions, [3, *widths], widths))
        self.bottom = _convolutions(widths[-1], 2 * widths[-1], dilations=(2, 4))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in widths[::-1])
        self.merge = nn.ModuleList(_convolutions(2 * n, n) for n in widths[::-1])
        self.head = nn.Conv2d(widths[0], CLASSES, 1)

    def forward(self, x):
        skips = []
        for down in self.down:
            skips.append(down(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skips.pop()], 1))
        return self.head(x).permute(0, 2, 3, 1)


def unet(layers=3):
    return _UNet([32 << level for level in range(layers)])


def cnn1d(layers=4):
    """For twelve leads of an electrocardiogram."""
    modules, n_in = [], 12
    for n in (64, 128, 256, 256)[:layers]:
        for size, dilation in (7, 1), (3, 2):
            padding = size // 2 * dilation
            conv = nn.Conv1d(n_in, n, size, padding=padding, dilation=dilation, bias=False)
            modules += conv, nn.BatchNorm1d(n), nn.ReLU(inplace=True)
            n_in = n
        modules.append(nn.MaxPool1d(2))
    return nn.Sequential(*modules, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(n, CLASSES))


class _Recurrent(nn.Module):
    def __init__(self, cells):
        super().__init__()
        self.cells, self.head = cells, nn.Linear(2 * cells.hidden_size, CLASSES)

    def forward(self, x):
        return self.head(self.cells(x)[0].mean(1))


def gru(layers=2):
    return _Recurrent(nn.GRU(128, 256, layers, batch_first=True, bidirectional=True))


def _tensors(feeds):
    return tuple(map(torch.from_numpy, feeds.values()))


@torch.no_grad()
def build(name, settings, feeds):
    """In inference mode, and like a trained model in what an exporter may look at.

    No two vectors are equal, or they would be stored once. The batch norms have the statistics of
    the feeds: through untrained ones the signal dies, and any two outputs agree.
    """
    torch.manual_seed(0)
    model = globals()[name](**settings)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += 0.02 * torch.randn_like(parameter)
    if any(isinstance(module, BATCH_NORMS) for module in model.modules()):
        torch.optim.swa_utils.update_bn([_tensors(feeds)], model)
    return model.eval()


def with_folded_batch_norms(model):
    """What both exporters make of a model in inference mode."""
    from torch.fx.experimental.optimization import fuse

    return fuse(model, inplace=True)


def forward_flops(model, feeds):
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(*_tensors(feeds))
    return counter.get_total_flops()


def export(model, feeds, path, *, dynamo, training, free_length):
    """With the exporter's defaults, a free batch size and, if asked, a free second axis."""
    axes = {0: "batch", 1: "length"} if free_length else {0: "batch"}
    if dynamo:
        settings = {"dynamic_shapes": [axes] * len(feeds), "external_data": False, "verbose": False}
    else:
        settings = {"dynamic_axes": dict.fromkeys(feeds, axes)}
        if training:
            settings |= {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.train(training),
            _tensors(feeds),
            path,
            input_names=list(feeds),
            output_names=["logits"],
            dynamo=dynamo,
            **settings,
        )
