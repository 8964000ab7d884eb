"""VGG-16 (Simonyan and Zisserman, 2014) in NHWC, with Keras's layer names."""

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

_BLOCKS = ((2, 64), (2, 128), (3, 256), (3, 512), (3, 512))  # convolutions, channels
_MEAN_BGR = (103.939, 116.779, 123.68)


def VGG16(
    *,
    pretrained: bool = False,
    num_classes: int = IMAGENET_CLASSES,
    input_shape: InputShape = (224, 224, 3),
    seed: int = 0,
    device: str = "cpu",
    precision: str = "float32",
    **defaults: Unpack[LayerDefaults],
) -> nn.ComputationGraph:
    """Takes NHWC pixels in BGR order, less ImageNet's mean. Ends in "fc2" and "predictions"."""
    check_untrained("VGG16", pretrained, num_classes)
    images = image_type(input_shape, "NHWC", any_size=False)
    # With no batch norm, it needs a lower rate than the others.
    own = LayerDefaults(updater=Adam(1e-4), weight_init="xavier_uniform")
    parts, x = Parts(images, seed, device, precision, own | defaults), INPUT
    for block, (depth, channels) in enumerate(_BLOCKS, 1):
        for index in range(1, depth + 1):
            x = parts.conv(
                f"block{block}_conv{index}", x, channels, 3, padding=1, activation="relu"
            )
        x = parts.max_pool(f"block{block}_pool", x)
    for name in "fc1", "fc2":
        x = parts.add(name, nn.DenseLayer(n_out=4096, activation="relu"), x)
    network = parts.build(parts.classify("predictions", x, num_classes))
    mean = _MEAN_BGR if images.size == len(_MEAN_BGR) else [sum(_MEAN_BGR) / len(_MEAN_BGR)]
    network.preprocessor = preprocessor_for(images, color="BGR", mean=mean)
    return network
