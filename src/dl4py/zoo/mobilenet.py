"""MobileNet V1 (Howard et al., 2017) in NHWC, with Keras's layer names."""

from typing import Unpack

from dl4py import nn
from dl4py.errors import ConfigurationError
from dl4py.nn.layer import LayerDefaults
from dl4py.train import Adam
from dl4py.zoo.parts import (
    IMAGENET_CLASSES,
    INPUT,
    InputShape,
    Parts,
    check_untrained,
    image_type,
    preprocessor_for,
)

_STEM = 32
_WIDTHS = (64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024)
_HALVING_BLOCKS = (2, 4, 6, 12)


def MobileNetV1(
    *,
    pretrained: bool = False,
    num_classes: int = IMAGENET_CLASSES,
    input_shape: InputShape = (224, 224, 3),
    alpha: float = 1.0,
    seed: int = 0,
    device: str = "cpu",
    precision: str = "float32",
    **defaults: Unpack[LayerDefaults],
) -> nn.ComputationGraph:
    """Takes NHWC pixels in −1…1, and ends in "dropout" and the OutputLayer "predictions".

    `alpha` scales the width of every layer.
    """
    check_untrained("MobileNetV1", pretrained, num_classes)
    if not _STEM * alpha >= 1:
        raise ConfigurationError(f"alpha must be at least 1/{_STEM}, found {alpha}")
    images = image_type(input_shape, "NHWC")
    own = LayerDefaults(updater=Adam(1e-3), weight_init="relu")
    parts = Parts(images, seed, device, precision, own | defaults)

    def norm_relu(x: str) -> str:
        return parts.activate(f"{x}_relu", parts.keras_norm(f"{x}_bn", x), "relu6")

    stem = int(_STEM * alpha)
    x = parts.conv("conv1", INPUT, stem, 3, stride=2, convolution_mode="same", has_bias=False)
    x = norm_relu(x)
    for block, width in enumerate(_WIDTHS, 1):
        stride = 2 if block in _HALVING_BLOCKS else 1
        if stride > 1:
            x = parts.pad(f"conv_pad_{block}", x, 0, 1, 0, 1)
        x = norm_relu(parts.depthwise(f"conv_dw_{block}", x, 3, stride))
        x = norm_relu(parts.conv(f"conv_pw_{block}", x, int(width * alpha), has_bias=False))
    x = parts.dropout("dropout", parts.average("avg_pool", x), 1e-3)
    # Keras's head is a 1 × 1 convolution on one pixel, which is the same product.
    network = parts.build(parts.classify("predictions", x, num_classes))
    network.preprocessor = preprocessor_for(images, scale=2 / 255, mean=[1])
    return network
