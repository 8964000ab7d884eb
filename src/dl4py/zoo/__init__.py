"""Ready-made architectures, some with trained weights."""

from dl4py.zoo.efficientnet import (
    EfficientNetB0,
    EfficientNetB1,
    EfficientNetB2,
    EfficientNetB3,
    EfficientNetB4,
    EfficientNetB5,
    EfficientNetB6,
    EfficientNetB7,
)
from dl4py.zoo.lenet import LeNet
from dl4py.zoo.mobilenet import MobileNetV1
from dl4py.zoo.resnet import ResNet18, ResNet50
from dl4py.zoo.resnet_v2 import ResNet50V2
from dl4py.zoo.text import TextGenerationLSTM
from dl4py.zoo.unet import UNet
from dl4py.zoo.vgg import VGG16
from dl4py.zoo.yolo import TinyYOLO

__all__ = [
    "VGG16",
    "EfficientNetB0",
    "EfficientNetB1",
    "EfficientNetB2",
    "EfficientNetB3",
    "EfficientNetB4",
    "EfficientNetB5",
    "EfficientNetB6",
    "EfficientNetB7",
    "LeNet",
    "MobileNetV1",
    "ResNet18",
    "ResNet50",
    "ResNet50V2",
    "TextGenerationLSTM",
    "TinyYOLO",
    "UNet",
]
