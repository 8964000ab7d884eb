"""Tiny YOLOv2 (Redmon and Farhadi, 2016), as DL4J's zoo has it."""

from collections.abc import Sequence
from typing import Unpack

from dl4py import nn
from dl4py.nn.detected_objects import BOX_FIELDS
from dl4py.nn.layer import LayerDefaults
from dl4py.train import Adam
from dl4py.zoo.parts import INPUT, InputShape, Parts, check_untrained, image_type, preprocessor_for

_PASCAL_VOC_BOXES = ((1.08, 1.19), (3.42, 4.41), (6.63, 11.38), (9.42, 5.11), (16.62, 10.52))
_WIDTHS = (16, 32, 64, 128, 256, 512, 1024, 1024)
_POOL_STRIDES = (2, 2, 2, 2, 2, 1, None, None)


def TinyYOLO(
    *,
    pretrained: bool = False,
    num_classes: int = 20,
    input_shape: InputShape = (3, 416, 416),
    bounding_boxes: Sequence[Sequence[float]] = _PASCAL_VOC_BOXES,
    seed: int = 0,
    device: str = "cpu",
    precision: str = "float32",
    **defaults: Unpack[LayerDefaults],
) -> nn.ComputationGraph:
    """Takes NCHW pixels in 0…1, and ends in the Yolo2OutputLayer "outputs".

    `bounding_boxes` holds each prior's (width, height) in grid cells, which are 32 pixels wide.
    """
    check_untrained("TinyYOLO", pretrained, num_classes)
    detector = nn.Yolo2OutputLayer(bounding_boxes=bounding_boxes)
    images = image_type(input_shape, "NCHW")
    own = LayerDefaults(
        updater=Adam(1e-3),
        weight_init="xavier",
        l2=1e-5,
        gradient_normalization="renormalize_l2_per_layer",
        convolution_mode="same",
    )
    parts, x = Parts(images, seed, device, precision, own | defaults), INPUT
    for i, (width, stride) in enumerate(zip(_WIDTHS, _POOL_STRIDES, strict=True), 1):
        x = parts.conv(f"convolution2d_{i}", x, width, 3, has_bias=False)
        x = parts.add(f"batchnormalization_{i}", nn.BatchNormalization(), x)
        x = parts.activate(f"activation_{i}", x, nn.ActivationLReLU(0.1))
        if stride:
            x = parts.max_pool(f"maxpooling2d_{i}", x, stride=stride)
    channels = len(detector.bounding_boxes) * (BOX_FIELDS + num_classes)
    x = parts.conv("convolution2d_9", x, channels, weight_init="relu")
    network = parts.build(parts.add("outputs", detector, x))
    network.preprocessor = preprocessor_for(images, scale=1 / 255)
    return network
