"""ResNet (He et al., 2015) in NCHW, with timm's layer names and timm's weights."""

from collections.abc import Sequence
from typing import Unpack

from dl4py import nn
from dl4py.data import ImagePreprocessor
from dl4py.nn.layer import LayerDefaults
from dl4py.pipeline.images import IMAGENET_MEAN, IMAGENET_STD
from dl4py.train import Adam
from dl4py.zoo.parts import IMAGENET_CLASSES, INPUT, Parts, check_classes
from dl4py.zoo.trained import with_timm_weights

_ANY_IMAGE = nn.InputType.convolutional(None, None, 3)
_DEFAULTS = LayerDefaults(updater=Adam(1e-3), weight_init="relu")


def ResNet18(
    *,
    pretrained: bool = False,
    num_classes: int = IMAGENET_CLASSES,
    seed: int = 0,
    device: str = "cpu",
    precision: str = "float32",
    **defaults: Unpack[LayerDefaults],
) -> nn.ComputationGraph:
    """Ends in "global_pool" and the OutputLayer "fc". Takes images of any size.

    `pretrained` downloads timm/resnet18.a1_in1k. With other than 1000 classes, "fc" is untrained.
    """
    repository = "timm/resnet18.a1_in1k" if pretrained else None
    parts = _Parts(_ANY_IMAGE, seed, device, precision, _DEFAULTS | defaults)
    return _resnet(parts, (2, 2, 2, 2), False, repository, num_classes)


def ResNet50(
    *,
    pretrained: bool = False,
    num_classes: int = IMAGENET_CLASSES,
    seed: int = 0,
    device: str = "cpu",
    precision: str = "float32",
    **defaults: Unpack[LayerDefaults],
) -> nn.ComputationGraph:
    """As ResNet18, with the weights of timm/resnet50.a1_in1k."""
    repository = "timm/resnet50.a1_in1k" if pretrained else None
    parts = _Parts(_ANY_IMAGE, seed, device, precision, _DEFAULTS | defaults)
    return _resnet(parts, (3, 4, 6, 3), True, repository, num_classes)


def _resnet(
    parts: "_Parts", depths: Sequence[int], bottleneck: bool, repository: str | None, classes: int
) -> nn.ComputationGraph:
    check_classes(classes)
    x = parts.activate("act1", parts.conv_norm("conv1", "bn1", INPUT, 64, 7, 2), "relu")
    x = parts.max_pool("maxpool", x, 3, padding=1)
    for stage, depth in enumerate(depths):
        for index in range(depth):
            width, stride = 64 << stage, 2 if stage and not index else 1
            # (channels, kernel, stride). As in ResNet v1.5, the 3 × 3 convolution has the stride.
            narrow = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            convolutions = narrow if bottleneck else [(width, 3, stride), (width, 3, 1)]
            project = not index and (bottleneck or stage > 0)
            x = parts.block(f"layer{stage + 1}.{index}", x, convolutions, stride, project)
    x = parts.classify("fc", parts.average("global_pool", x), classes)
    network = with_timm_weights(parts, x, repository, str) if repository else parts.build(x)
    network.preprocessor = ImagePreprocessor(
        height=224,
        width=224,
        crop_fraction=0.95,
        interpolation="bicubic",
        scale=1 / 255,
        mean=IMAGENET_MEAN,
        std=IMAGENET_STD,
    )
    return network


class _Parts(Parts):
    def conv_norm(
        self, conv: str, norm: str, x: str, channels: int, kernel: int, stride: int
    ) -> str:
        x = self.conv(conv, x, channels, kernel, stride=stride, padding=kernel // 2, has_bias=False)
        return self.add(norm, nn.BatchNormalization(use_log_std=False), x)

    def block(
        self,
        name: str,
        x: str,
        convolutions: list[tuple[int, int, int]],
        stride: int,
        project: bool,
    ) -> str:
        y = x
        for i, shape in enumerate(convolutions, 1):
            y = self.conv_norm(f"{name}.conv{i}", f"{name}.bn{i}", y, *shape)
            y = self.activate(f"{name}.act{i}", y, "relu") if i < len(convolutions) else y
        if project:
            names = f"{name}.downsample.0", f"{name}.downsample.1"
            x = self.conv_norm(*names, x, convolutions[-1][0], 1, stride)
        total = self.add(f"{name}.add", nn.ElementWiseVertex("add"), y, x)
        return self.activate(name, total, "relu")
