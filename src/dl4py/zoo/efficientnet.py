"""EfficientNet (Tan and Le, 2019) in NHWC, with the layers and names that Keras gives it."""

import math
from string import ascii_lowercase
from typing import Any, NamedTuple, Unpack

import numpy as np

from dl4py import nn
from dl4py.errors import ConfigurationError
from dl4py.nn.layer import LayerDefaults
from dl4py.pipeline.images import IMAGENET_MEAN, IMAGENET_STD
from dl4py.train import Adam
from dl4py.zoo.parts import (
    IMAGENET_CLASSES,
    INPUT,
    InputShape,
    Parts,
    check_classes,
    image_type,
    preprocessor_for,
)
from dl4py.zoo.trained import with_timm_weights


class _Stage(NamedTuple):
    repeats: int
    kernel: int
    stride: int
    expansion: int
    channels: int


_STAGES = (
    _Stage(1, 3, 1, 1, 16),
    _Stage(2, 3, 2, 6, 24),
    _Stage(2, 5, 2, 6, 40),
    _Stage(3, 3, 2, 6, 80),
    _Stage(3, 5, 1, 6, 112),
    _Stage(4, 5, 2, 6, 192),
    _Stage(1, 3, 1, 6, 320),
)
_STEM, _TOP = 32, 1280
_DEEPEST_DROP_RATE = 0.2


class _Scale(NamedTuple):
    width: float
    depth: float
    resolution: int
    top_dropout: float
    crop_fraction: float
    """The part of an image that the published weights were validated on."""


_SCALES = (
    _Scale(1.0, 1.0, 224, 0.2, 0.875),
    _Scale(1.0, 1.1, 240, 0.2, 0.882),
    _Scale(1.1, 1.2, 260, 0.3, 0.89),
    _Scale(1.2, 1.4, 300, 0.3, 0.904),
    _Scale(1.4, 1.8, 380, 0.4, 0.922),
    _Scale(1.6, 2.2, 456, 0.4, 0.934),
    _Scale(1.8, 2.6, 528, 0.5, 0.942),
    _Scale(2.0, 3.1, 600, 0.5, 0.949),
)


class _EfficientNet:
    """Call it for a network that takes NHWC pixels in 0…255 and ends in "top_dropout" and "probs".

    `pretrained` downloads timm/tf_efficientnet_bN.aa_in1k. With other than 1000 classes, "probs"
    is untrained. `input_shape` is (height, width, channels), by default the model's resolution.
    """

    def __init__(self, number: int) -> None:
        self._number = number

    def __repr__(self) -> str:
        return f"zoo.EfficientNetB{self._number}"

    def __call__(
        self,
        *,
        pretrained: bool = False,
        num_classes: int = IMAGENET_CLASSES,
        input_shape: InputShape | None = None,
        seed: int = 0,
        device: str = "cpu",
        precision: str = "float32",
        **defaults: Unpack[LayerDefaults],
    ) -> nn.ComputationGraph:
        check_classes(num_classes)
        scale = _SCALES[self._number]
        shape = (scale.resolution, scale.resolution, 3) if input_shape is None else input_shape
        images = image_type(shape, "NHWC", any_size=False)
        if pretrained and images.size != 3:
            raise ConfigurationError(f"the trained weights take 3 channels, found {input_shape=}")
        parts = _Parts(
            images, seed, device, precision, LayerDefaults(updater=Adam(1e-3)) | defaults
        )
        x = parts.dropout("top_dropout", parts.features(scale, images), scale.top_dropout)
        bound = 1 / math.sqrt(num_classes)
        x = parts.classify(
            "probs", x, num_classes, weight_init=nn.UniformDistribution(-bound, bound)
        )
        resizing: dict[str, Any] = {}
        if pretrained:
            repository = f"timm/tf_efficientnet_b{self._number}.aa_in1k"
            network = with_timm_weights(parts, x, repository, _timm_name)
            network.set_param("normalization_mean", IMAGENET_MEAN)
            network.set_param("normalization_var", np.square(IMAGENET_STD))
            resizing = {"crop_fraction": scale.crop_fraction, "interpolation": "bicubic"}
        else:
            network = parts.build(x)
        network.set_param("rescaling_gamma", np.full(images.size or 0, 1 / 255))
        network.preprocessor = preprocessor_for(images, **resizing)
        return network


EfficientNetB0 = _EfficientNet(0)
"""For 224 × 224 pixels in 0…255, in NHWC. Ends in "top_dropout" and "probs"."""
EfficientNetB1 = _EfficientNet(1)
"""For 240 × 240 pixels in 0…255, in NHWC. Ends in "top_dropout" and "probs"."""
EfficientNetB2 = _EfficientNet(2)
"""For 260 × 260 pixels in 0…255, in NHWC. Ends in "top_dropout" and "probs"."""
EfficientNetB3 = _EfficientNet(3)
"""For 300 × 300 pixels in 0…255, in NHWC. Ends in "top_dropout" and "probs"."""
EfficientNetB4 = _EfficientNet(4)
"""For 380 × 380 pixels in 0…255, in NHWC. Ends in "top_dropout" and "probs"."""
EfficientNetB5 = _EfficientNet(5)
"""For 456 × 456 pixels in 0…255, in NHWC. Ends in "top_dropout" and "probs"."""
EfficientNetB6 = _EfficientNet(6)
"""For 528 × 528 pixels in 0…255, in NHWC. Ends in "top_dropout" and "probs"."""
EfficientNetB7 = _EfficientNet(7)
"""For 600 × 600 pixels in 0…255, in NHWC. Ends in "top_dropout" and "probs"."""


class _Parts(Parts):
    _sides: list[int]
    """The height and the width after the last layer added."""

    def features(self, scale: _Scale, images: nn.InputType) -> str:
        self._sides, channels = list(filter(None, images.space)), _widened(_STEM, scale)
        x = self.add("rescaling", nn.FixedNormalization(), INPUT)
        x = self.add("normalization", nn.FixedNormalization(), x)
        x = self.he_conv("stem_conv", self.pad_to_halve("stem_conv_pad", x, 3), channels, 3, 2)
        x = self.norm_swish("stem_", x)
        blocks = [
            (number, index, stage._replace(channels=_widened(stage.channels, scale)))
            for number, stage in enumerate(_STAGES, 1)
            for index in range(math.ceil(stage.repeats * scale.depth))
        ]
        for depth, (number, index, stage) in enumerate(blocks):
            shape = stage._replace(stride=1) if index else stage
            drop_rate = _DEEPEST_DROP_RATE * depth / len(blocks)
            x = self.block(f"block{number}{ascii_lowercase[index]}_", x, channels, shape, drop_rate)
            channels = stage.channels
        x = self.norm_swish("top_", self.he_conv("top_conv", x, _widened(_TOP, scale)))
        return self.average("avg_pool", x)

    def he_conv(
        self, name: str, x: str, channels: int, kernel: int = 1, stride: int = 1, gate: str = ""
    ) -> str:
        """Only the squeeze-and-excite convolutions have a bias and an activation, their `gate`."""
        return self.conv(
            name,
            x,
            channels,
            kernel,
            stride=stride,
            has_bias=bool(gate),
            activation=gate or "identity",
            weight_init=_he_fan_out(channels * kernel**2),
        )

    def pad_to_halve(self, name: str, x: str, kernel: int) -> str:
        """TensorFlow's "same" padding for stride 2, which has one less in front of an even size."""
        top, left = (kernel // 2 - 1 + side % 2 for side in self._sides)
        self._sides = [math.ceil(side / 2) for side in self._sides]
        return self.pad(name, x, top, kernel // 2, left, kernel // 2)

    def norm_swish(self, name: str, x: str) -> str:
        return self.activate(f"{name}activation", self.keras_norm(f"{name}bn", x), "swish")

    def block(self, name: str, source: str, channels: int, stage: _Stage, drop_rate: float) -> str:
        x, wide = source, channels * stage.expansion
        if stage.expansion > 1:
            x = self.norm_swish(f"{name}expand_", self.he_conv(f"{name}expand_conv", x, wide))
        if stage.stride > 1:
            x = self.pad_to_halve(f"{name}dwconv_pad", x, stage.kernel)
        init = _he_fan_out(stage.kernel**2)
        x = self.depthwise(f"{name}dwconv", x, stage.kernel, stage.stride, weight_init=init)
        x = self.norm_swish(name, x)

        gate = self.average(f"{name}se_squeeze", x)
        gate = self.add(f"{name}se_reshape", nn.ReshapeVertex((-1, 1, 1, wide)), gate)
        gate = self.he_conv(f"{name}se_reduce", gate, max(channels // 4, 1), gate="swish")
        gate = self.he_conv(f"{name}se_expand", gate, wide, gate="sigmoid")
        x = self.add(f"{name}se_excite", nn.ElementWiseVertex("product"), x, gate)

        x = self.he_conv(f"{name}project_conv", x, stage.channels)
        x = self.keras_norm(f"{name}project_bn", x)
        if stage.stride > 1 or channels != stage.channels:
            return x
        if drop_rate:
            skipping = nn.DropoutLayer(dropout=nn.StochasticDepth(rate=drop_rate))
            x = self.add(f"{name}drop", skipping, x)
        return self.add(f"{name}add", nn.ElementWiseVertex("add"), x, source)


def _widened(channels: int, scale: _Scale) -> int:
    """The nearest multiple of 8, or the next one if that loses more than a tenth."""
    exact = channels * scale.width
    nearest = int(exact + 4) // 8 * 8
    return nearest if nearest >= 0.9 * exact else nearest + 8


def _he_fan_out(fan_out: int) -> nn.TruncatedNormalDistribution:
    spread_left_by_truncation = 0.8796
    return nn.TruncatedNormalDistribution(0, math.sqrt(2 / fan_out) / spread_left_by_truncation)


_TIMM_NAMES = {
    "stem_conv": "conv_stem",
    "stem_bn": "bn1",
    "top_conv": "conv_head",
    "top_bn": "bn2",
    "probs": "classifier",
}
_TIMM_SHARED = {"dwconv": "conv_dw", "se_reduce": "se.conv_reduce", "se_expand": "se.conv_expand"}
_TIMM_PLAIN = _TIMM_SHARED | {"bn": "bn1", "project_conv": "conv_pw", "project_bn": "bn2"}
_TIMM_EXPANDING = _TIMM_SHARED | {
    "expand_conv": "conv_pw",
    "expand_bn": "bn1",
    "bn": "bn2",
    "project_conv": "conv_pwl",
    "project_bn": "bn3",
}


def _timm_name(layer: str) -> str | None:
    """None for the scaling of the input, which timm does outside the model."""
    if not layer.startswith("block"):
        return _TIMM_NAMES.get(layer)
    block, part = layer.split("_", 1)
    stage, index = int(block[-2]) - 1, ascii_lowercase.index(block[-1])
    names = _TIMM_EXPANDING if _STAGES[stage].expansion > 1 else _TIMM_PLAIN
    return f"blocks.{stage}.{index}.{names[part]}"
