"""Ready-made architectures, some with trained weights."""

from dl4py.zoo.efficientnet import EfficientNetB0
from dl4py.zoo.lenet import LeNet
from dl4py.zoo.resnet import ResNet18, ResNet50

__all__ = ["EfficientNetB0", "LeNet", "ResNet18", "ResNet50"]
