"""ResNet with pre-activation (He et al., 2016) in NHWC, with Keras's layer names."""

from typing import Unpack

from dl4py import nn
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

_DEPTHS = (3, 4, 6, 3)


def ResNet50V2(
    *,
    pretrained: bool = False,
    num_classes: int = IMAGENET_CLASSES,
    input_shape: InputShape = (224, 224, 3),
    seed: int = 0,
    device: str = "cpu",
    precision: str = "float32",
    **defaults: Unpack[LayerDefaults],
) -> nn.ComputationGraph:
    """Takes NHWC pixels in −1…1, and ends in "avg_pool" and the OutputLayer "predictions"."""
    check_untrained("ResNet50V2", pretrained, num_classes)
    images = image_type(input_shape, "NHWC")
    own = LayerDefaults(updater=Adam(1e-3), weight_init="relu")
    parts = _Parts(images, seed, device, precision, own | defaults)
    x = parts.conv("conv1_conv", parts.pad("conv1_pad", INPUT, 3, 3, 3, 3), 64, 7, stride=2)
    x = parts.max_pool("pool1_pool", parts.pad("pool1_pad", x, 1, 1, 1, 1), 3)
    for stage, depth in enumerate(_DEPTHS):
        for index in range(1, depth + 1):
            stride = 2 if index == depth and stage < len(_DEPTHS) - 1 else 1
            x = parts.block(f"conv{stage + 2}_block{index}", x, 64 << stage, stride, index == 1)
    x = parts.average("avg_pool", parts.norm_relu("post", x))
    network = parts.build(parts.classify("predictions", x, num_classes))
    network.preprocessor = preprocessor_for(images, scale=2 / 255, mean=[1])
    return network


class _Parts(Parts):
    def norm_relu(self, name: str, x: str) -> str:
        return self.activate(f"{name}_relu", self.keras_norm(f"{name}_bn", x, 1.001e-5), "relu")

    def block(self, name: str, shortcut: str, width: int, stride: int, project: bool) -> str:
        x = self.norm_relu(f"{name}_preact", shortcut)
        if project:
            shortcut = self.conv(f"{name}_0_conv", x, 4 * width)
        elif stride > 1:
            shortcut = self.max_pool(f"{name}_0_pool", shortcut, 1, stride)
        x = self.norm_relu(f"{name}_1", self.conv(f"{name}_1_conv", x, width, has_bias=False))
        x = self.pad(f"{name}_2_pad", x, 1, 1, 1, 1)
        x = self.conv(f"{name}_2_conv", x, width, 3, stride=stride, has_bias=False)
        x = self.conv(f"{name}_3_conv", self.norm_relu(f"{name}_2", x), 4 * width)
        return self.add(f"{name}_out", nn.ElementWiseVertex("add"), shortcut, x)
