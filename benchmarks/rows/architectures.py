"""Common architectures, as each of PyTorch's two ONNX exporters writes them.

All files are default exports but one kind: a model with batch norms trains from TorchScript's
export in training mode, on the batch's statistics. From dynamo's it trains with them folded into
the convolutions. PyTorch does the same in each case, and neither side has dropout.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from rows import files
from rows.row import PYTORCH, Row, onnx_peers

EXPORTERS = {"torchscript": "TorchScript", "dynamo": "dynamo"}
CLASSES = 10
RATE = 1e-5  # folded batch norms make larger steps hang on rounding
EXAMPLES = 2  # in an export's example, and behind the batch norms' statistics


def _tokens(batch, length=128):
    random = np.random.default_rng(0)
    mask = np.arange(length) <= random.integers(length // 2, length, (batch, 1))
    ids = random.integers(1, 30_000, (batch, length))
    return {"input_ids": ids, "attention_mask": mask.astype("int64")}


def _floats(*shape):
    return partial(_normal, shape)


def _normal(shape, batch, length=None):
    shape = batch, length or shape[0], *shape[1:]
    return {"input": np.random.default_rng(0).standard_normal(shape, "float32")}


@dataclass(frozen=True)
class Architecture:
    name: str
    """Also that of its function in `peers.torch_architectures`, which takes the `settings`."""
    title: str
    batch: int
    feeds: Callable
    """From a batch size and, if that is free, a length."""
    free_length: bool = False
    has_batch_norm: bool = False
    labels: tuple[int, ...] = ()
    """The shape of one example's."""
    settings: dict = field(default_factory=dict)
    group: str = "architectures"

    def module(self):
        from peers import torch_architectures

        return torch_architectures.build(self.name, self.settings, self.feeds(EXAMPLES))

    def _file_name(self, ending):
        return "-".join([self.name, *(f"{k}{v}" for k, v in self.settings.items()), ending])

    def file(self, exporter, training_mode=False):
        name = self._file_name(f"{exporter}{'-training' * training_mode}.onnx")
        return files.prepared(name, self._export, exporter == "dynamo", training_mode)

    def _export(self, path, dynamo, training):
        from peers import torch_architectures

        settings = {"dynamo": dynamo, "training": training, "free_length": self.free_length}
        torch_architectures.export(self.module(), self.feeds(EXAMPLES), path, **settings)

    def flops(self, passes):
        path = files.prepared(self._file_name("flops.txt"), self._count_flops)
        return passes * self.batch * int(path.read_text())

    def _count_flops(self, path):
        from peers import torch_architectures

        path.write_text(str(torch_architectures.forward_flops(self.module(), self.feeds(1))))

    def batches(self, setup=None):
        y = np.random.default_rng(1).integers(CLASSES, size=(self.batch, *self.labels))
        return [(self.feeds(self.batch), {"loss": y})]

    def uses_batch_statistics(self, exporter):
        return self.has_batch_norm and exporter == "torchscript"

    def with_loss(self, source):
        from dl4py import TransferLearning, nn
        from dl4py.train import Adam

        transfer = TransferLearning(source).fine_tune_configuration(updater=Adam(RATE), seed=1)
        if self.labels:
            pixels = nn.InputType.convolutional(*self.labels, CLASSES, format="NHWC")
            transfer.declare("logits", pixels)
        loss = (nn.CnnLossLayer if self.labels else nn.LossLayer)(activation="softmax")
        return transfer.add_layer("loss", loss, "logits").set_outputs("loss").build()

    def training(self, exporter):
        in_training_mode = self.uses_batch_statistics(exporter)

        def in_pytorch(setup):
            from peers import pytorch, torch_architectures

            model = self.module()
            if self.has_batch_norm and not in_training_mode:
                model = torch_architectures.with_folded_batch_norms(model)
            batches = [(*x.values(), *y.values()) for x, y in self.batches()]
            return pytorch.training(model.train(), batches, setup, rate=RATE)

        return Row(
            name=f"{self.name}-{exporter}-train",
            title=f"{self.title} step, batch {self.batch}, {EXPORTERS[exporter]}",
            group=self.group,
            target=1.3,
            flops=partial(self.flops, 3),
            model=lambda setup: self.with_loss(setup.load(self.file(exporter, in_training_mode))),
            data=self.batches,
            peers={PYTORCH: in_pytorch},
            training=True,
        )

    def inference(self, exporter):
        file, feeds = partial(self.file, exporter), partial(self.feeds, self.batch)
        return Row(
            name=f"{self.name}-{exporter}-infer",
            title=f"{self.title} inference, batch {self.batch}, {EXPORTERS[exporter]}",
            group=self.group,
            target=1.0,
            flops=partial(self.flops, 1),
            model=lambda setup: setup.load(file()),
            data=lambda setup: feeds(),
            peers=onnx_peers(file, feeds),
        )


_Sequences = partial(Architecture, free_length=True)
_Convolutional = partial(Architecture, has_batch_norm=True)
ARCHITECTURES = {
    x.name: x
    for x in (
        _Sequences("bert", "BERT-base, 128 tokens,", 8, _tokens),
        _Sequences("distilgpt2", "DistilGPT-2, 128 tokens,", 8, _tokens),
        Architecture("deit", "DeiT-small", 8, _floats(3, 224, 224)),
        Architecture("whisper", "Whisper-tiny's encoder", 2, _floats(80, 3000)),
        _Convolutional("mobilenet", "MobileNetV2", 16, _floats(3, 224, 224)),
        _Convolutional("regnet", "RegNetY-800MF", 16, _floats(3, 224, 224)),
        _Convolutional("inception", "Inception-v3", 8, _floats(3, 299, 299)),
        _Convolutional("unet", "U-Net, 128 × 128,", 8, _floats(3, 128, 128), labels=(128, 128)),
        _Convolutional("cnn1d", "1-D CNN, 2,048 samples,", 16, _floats(12, 2048)),
        _Sequences("gru", "Bidirectional GRU 2 × 256, 100 time steps,", 16, _floats(100, 128)),
        # No pass or kernel was tuned on these three. Put others in their place when one is.
        _Sequences("albert", "ALBERT-base, 128 tokens,", 8, _tokens, group="held-out"),
        _Convolutional("convmixer", "ConvMixer-256/8", 8, _floats(3, 224, 224), group="held-out"),
        _Convolutional("resnext", "ResNeXt-50", 8, _floats(3, 224, 224), group="held-out"),
    )
}


def rows():
    for kind in Architecture.training, Architecture.inference:
        for architecture in ARCHITECTURES.values():
            for exporter in EXPORTERS:
                yield kind(architecture, exporter)
